//! Keeps to a rate limit. Requests are counted in a file, so that the limit holds across runs and
//! processes.

use std::fs::File;
use std::io::{self, Read, Seek, Write};
use std::path::Path;

use ebbtide_energy::{Duration, Time};

/// Counts a request at `now` if fewer than `most` were made in the last `window`. Else says how
/// long to wait.
pub(crate) fn take_turn(
    path: &Path,
    now: Time,
    (most, window): (usize, Duration),
) -> io::Result<Option<Duration>> {
    let mut file = File::options()
        .read(true)
        .write(true)
        .create(true)
        .truncate(false)
        .open(path)?;
    file.lock()?;
    let mut bytes = Vec::new();
    file.read_to_end(&mut bytes)?;
    let text = String::from_utf8_lossy(&bytes);
    let times = text
        .lines()
        .filter_map(|line| line.parse().ok())
        .map(Time::from_milliseconds);
    // The service's own window begins a little later, when the request reaches it.
    let window = window + Duration::SECOND;
    let recent: Vec<Time> = times
        .filter(|&time| now - window < time && time < now + window)
        .collect();
    if let Some(first) = recent.len().checked_sub(most) {
        return Ok(Some(recent[first] + window - now));
    }
    file.set_len(0)?;
    file.rewind()?;
    let lines: String = recent
        .iter()
        .chain([&now])
        .map(|time| format!("{}\n", time.milliseconds()))
        .collect();
    file.write_all(lines.as_bytes()).map(|()| None)
}
