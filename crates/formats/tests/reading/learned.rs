//! What a scheduler has learned, as drivers store it.

use std::io::{Read, Write};

use ebbtide_formats::{read_memory, write_memory};
use flate2::Compression;
use flate2::read::GzDecoder;
use flate2::write::GzEncoder;
use serde_json::Value;

use crate::fixture;

fn gzipped(json: &[u8]) -> Vec<u8> {
    let mut encoder = GzEncoder::new(Vec::new(), Compression::default());
    encoder.write_all(json).unwrap();
    encoder.finish().unwrap()
}

/// Whether `new` has all of `old`. It may have more fields.
fn keeps(new: &Value, old: &Value) -> bool {
    match (new, old) {
        (Value::Object(_), Value::Object(old)) => old
            .iter()
            .all(|(key, old)| new.get(key).is_some_and(|new| keeps(new, old))),
        (Value::Array(new), Value::Array(old)) => {
            new.len() == old.len() && new.iter().zip(old).all(|(new, old)| keeps(new, old))
        }
        _ => new == old,
    }
}

#[test]
fn a_memory_of_version_1_opens_whole() {
    let stored = fixture("memory-1.json");
    let memory = read_memory("file", &gzipped(&stored)).unwrap();
    let mut written = Vec::new();
    GzDecoder::new(&write_memory(&memory)[..])
        .read_to_end(&mut written)
        .unwrap();
    let [new, old] = [written, stored].map(|json| serde_json::from_slice::<Value>(&json).unwrap());
    assert!(keeps(&new["memory"], &old["memory"]), "{new}");
}

#[test]
fn a_memory_that_is_cut_or_altered_is_called_damaged() {
    const HEADER_BYTES: usize = 10;
    let whole = gzipped(&fixture("memory-1.json"));
    let sound = read_memory("file", &whole).unwrap();
    for position in 0..whole.len() {
        let error = read_memory("file", &whole[..position]).unwrap_err();
        assert!(error.to_string().contains("is damaged"), "{error}");
    }
    for position in HEADER_BYTES..whole.len() {
        let mut altered = whole.clone();
        altered[position] ^= 1;
        // A bit of padding, or a reference to an equal stretch, changes nothing.
        assert!(
            read_memory("file", &altered)
                .ok()
                .is_none_or(|read| read == sound),
            "at {position}"
        );
    }
}

#[test]
fn a_later_version_is_refused_by_its_number() {
    let error = read_memory("file", &gzipped(br#"{"version": 2, "memory": []}"#)).unwrap_err();
    assert!(
        error.to_string().contains("version 1 of its format, not 2"),
        "{error}"
    );
}
