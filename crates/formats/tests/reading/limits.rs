//! Input past a limit is refused. Most of these inputs never end, so passing shows that none is
//! read whole.

use std::io::{Cursor, Read, repeat};

use ebbtide_formats::{ReadOptions, Source, read_any};

use crate::assert_refused;
use crate::publishers::ENTSOE_XML;

#[track_caller]
fn assert_endless_refused(start: &'static str, filler: u8, cause: &str) {
    let source = Source::new("file", Cursor::new(start).chain(repeat(filler))).unwrap();
    let message = read_any(source, &ReadOptions::default())
        .unwrap_err()
        .to_string();
    assert!(message.contains(cause), "{message}");
}

#[test]
fn a_line_or_a_string_has_a_limit() {
    assert_endless_refused(
        "JobID|Submit|ElapsedRaw|NCPUS\n",
        b'1',
        "line 2: the line is longer than the limit of 1 MiB",
    );
    assert_endless_refused(
        "{\"jobs\": [\n{\"name\": \"",
        b'a',
        "line 2: a string is longer than the limit of 1 MiB",
    );
}

#[test]
fn nesting_has_a_limit() {
    assert_endless_refused("{\"jobs\": [{\"steps\": ", b'[', "64 levels");
    assert_refused("[".repeat(100_000), 1, "64 levels");
    assert_refused(
        format!("<Publication_MarketDocument>{}", "<a>".repeat(100_000)),
        1,
        "64 levels",
    );
}

#[test]
fn a_series_has_a_limit_on_its_size() {
    assert_endless_refused("{\"data\": [", b' ', "the limit of 256 MiB");
    assert_refused(
        ENTSOE_XML
            .replace("<end>2025", "<end>2199")
            .replace("PT60M", "PT1M"),
        1,
        "larger than the limit",
    );
    assert_refused(
        format!("time,price\n1700000000{}\n", ",1".repeat(1000)),
        2,
        "1000 columns",
    );
}
