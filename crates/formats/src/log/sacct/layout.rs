//! How the lines of a `sacct` file divide into fields.

use std::borrow::Cow;
use std::ops::Range;

use super::columns::Columns;

/// sacct's own, then those of `--delimiter` and of spreadsheets.
const SEPARATORS: [char; 4] = ['|', '\t', ';', ','];

#[derive(Debug)]
pub(super) enum Layout {
    Separated(char),
    /// The bytes of each column. sacct pads by bytes, not by characters.
    FixedWidth(Vec<Range<usize>>),
}

impl Layout {
    /// The separator under which `line` is a header, and its columns.
    pub(super) fn separated_header(line: &str) -> Option<(char, Columns)> {
        let candidates =
            SEPARATORS.into_iter().map(|separator| (separator, Columns::new(line.split(separator))));
        candidates.into_iter().find(|(_, columns)| columns.are_from_sacct())
    }

    /// The layout that a row of dashes under a header draws.
    pub(super) fn from_ruler(line: &[u8]) -> Option<Layout> {
        let (mut ranges, mut start) = (Vec::new(), 0);
        for run in line.trim_ascii_end().chunk_by(|one, next| one == next) {
            match run[0] {
                b'-' => ranges.push(start..start + run.len()),
                b' ' => {}
                _ => return None,
            }
            start += run.len();
        }
        (ranges.len() > 1).then_some(Layout::FixedWidth(ranges))
    }

    pub(super) fn split<'a>(&self, line: &'a [u8]) -> Result<Vec<Cow<'a, str>>, String> {
        match self {
            // A spreadsheet quotes fields that hold its separator. sacct never quotes.
            Layout::Separated(separator)
                if line.starts_with(b"\"") || *separator != '|' && line.contains(&b'"') =>
            {
                let mut reader = csv::ReaderBuilder::new()
                    .has_headers(false)
                    .delimiter(*separator as u8)
                    .from_reader(line);
                let record = reader.byte_records().next().and_then(Result::ok).unwrap_or_default();
                Ok(record.iter().map(|field| String::from_utf8_lossy(field).into_owned().into()).collect())
            }
            Layout::Separated(separator) => Ok(match String::from_utf8_lossy(line) {
                Cow::Borrowed(line) => line.split(*separator).map(Cow::Borrowed).collect(),
                Cow::Owned(line) => line.split(*separator).map(|field| field.to_owned().into()).collect(),
            }),
            Layout::FixedWidth(ranges) => {
                if let Some(range) =
                    ranges.iter().find(|range| line.get(range.end).is_some_and(|&byte| byte != b' '))
                {
                    // Exports of other widths get pasted under one header. A row with one word for
                    // each column still has only one reading.
                    let words = line.split(u8::is_ascii_whitespace).filter(|word| !word.is_empty());
                    let words: Vec<Cow<str>> = words.map(String::from_utf8_lossy).collect();
                    let cause =
                        || format!("the row does not line up with the header at character {}", range.end + 1);
                    return if words.len() == ranges.len() { Ok(words) } else { Err(cause()) };
                }
                let cell =
                    |range: &Range<usize>| &line[range.start.min(line.len())..range.end.min(line.len())];
                Ok(ranges.iter().map(|range| String::from_utf8_lossy(cell(range))).collect())
            }
        }
    }

    /// Whether `line` ends before or within a column that sacct always fills, the last of which is
    /// at `position`. Editors strip the padding of blank columns after that.
    pub(super) fn ends_early(&self, line: &[u8], position: usize) -> bool {
        match self {
            Layout::Separated(_) => false,
            Layout::FixedWidth(ranges) => {
                let range = &ranges[position];
                let cell = line.get(range.start..).unwrap_or_default();
                // A value that starts its cell may be aligned to the left, and so be whole.
                cell.first().is_none_or(|&first| first == b' ' && line.len() < range.end)
            }
        }
    }
}
