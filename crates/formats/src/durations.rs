//! A list of run times to draw from, one on each line.

use ebbtide_energy::Duration;

use crate::error::quoted;
use crate::values::{LONGEST_DURATION, clock_duration};
use crate::{Error, Source};

const MOST: usize = 10_000_000;

/// Reads lines like `02:30:00` or `1-12:00:00`, as `sacct --format Elapsed` prints them. There is
/// at least one.
pub fn read_durations(mut source: Source) -> Result<Vec<Duration>, Error> {
    let mut durations = Vec::new();
    while source.advance()? {
        let line = String::from_utf8_lossy(source.line());
        let text = line
            .trim_matches(|letter: char| letter.is_whitespace() || "|,;\"\x1a".contains(letter));
        let is_heading =
            durations.is_empty() && !text.contains(|letter: char| letter.is_ascii_digit());
        match clock_duration(text).filter(|&duration| duration <= LONGEST_DURATION) {
            Some(_) if durations.len() == MOST => {
                return Err(source.error(format!("the limit is {MOST} durations")));
            }
            Some(duration) => durations.push(duration),
            None if text.is_empty() || is_heading => {}
            None => {
                return Err(source.error(format!(
                    "{} is not a duration like 02:30:00 or 1-12:00:00",
                    quoted(text)
                )));
            }
        }
    }
    if durations.is_empty() {
        Err(Error::at(source.name(), 1, "the file has no durations"))
    } else {
        Ok(durations)
    }
}
