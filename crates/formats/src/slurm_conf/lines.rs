//! The lines of a `slurm.conf` or a `gres.conf`, with those of the files that it includes.

use std::fmt::Display;
use std::path::Path;

use crate::error::quoted;
use crate::{Error, Source};

const MOST_BYTES: u64 = 16 << 20;
const DEEPEST_INCLUDE: usize = 8;

/// A line's settings. The first says what the line is about.
#[derive(Clone)]
pub(super) struct Line {
    file: String,
    number: u64,
    pub(super) settings: Vec<(String, String)>,
}

impl Line {
    /// Settings that stand on no one line of `file`.
    pub(super) fn made_of(file: &str, settings: Vec<(String, String)>) -> Self {
        Self {
            file: file.into(),
            number: 0,
            settings,
        }
    }

    pub(super) fn is(&self, key: &str) -> bool {
        self.settings[0].0.eq_ignore_ascii_case(key)
    }

    /// Takes out every setting with one of these keys, and returns the last one's value.
    pub(super) fn take(&mut self, keys: &[&str]) -> Option<String> {
        let named = self.settings.extract_if(.., |(key, _)| {
            keys.iter().any(|own| own.eq_ignore_ascii_case(key))
        });
        named.last().map(|(_, value)| value)
    }

    /// The same, read by `read` as `what`.
    pub(super) fn take_as<T>(
        &mut self,
        key: &str,
        what: &str,
        read: fn(&str) -> Option<T>,
    ) -> Result<Option<T>, Error> {
        let Some(text) = self.take(&[key]) else {
            return Ok(None);
        };
        read(&text)
            .map(Some)
            .ok_or_else(|| self.error(format!("{key}: {} is not {what}", quoted(&text))))
    }

    pub(super) fn take_number(&mut self, key: &str) -> Result<Option<u32>, Error> {
        self.take_as(key, "a whole number", |text| text.parse().ok())
    }

    pub(super) fn error(&self, cause: impl Display) -> Error {
        match self.number {
            0 => Error::in_file(&self.file, cause),
            number => Error::at(&self.file, number, cause),
        }
    }
}

pub(super) fn read(path: &Path, depth: usize) -> Result<Vec<Line>, Error> {
    let mut source = Source::open(path)?;
    let mut lines = Vec::new();
    let mut text = String::new();
    loop {
        let is_last = !source.advance()?;
        if source.bytes_read() > MOST_BYTES {
            return Err(source.error("a Slurm configuration is limited to 16 MiB"));
        }
        if !is_last {
            if source.line().trim_ascii().contains(&b'\r') {
                return Err(source.error(crate::source::LONE_RETURNS));
            }
            // A backslash keeps a `#` as text.
            let own = String::from_utf8_lossy(source.line()).replace("\\#", "\0");
            text += own
                .split('#')
                .next()
                .unwrap_or_default()
                .replace('\0', "#")
                .trim_end();
            if let Some(start) = text.strip_suffix('\\') {
                text.truncate(start.len());
                continue;
            }
        }
        match std::mem::take(&mut text).trim() {
            "" => {}
            text => match text
                .split_once(char::is_whitespace)
                .filter(|(word, _)| word.eq_ignore_ascii_case("include"))
            {
                Some(_) if depth == DEEPEST_INCLUDE => {
                    return Err(source.error("Include goes over 8 files deep, or in a circle"));
                }
                Some((_, name)) => {
                    let included = read(&path.with_file_name("").join(name.trim()), depth + 1);
                    lines.extend(included.map_err(|error| {
                        if depth == 0 {
                            source.error(format!("in this Include, {error}"))
                        } else {
                            error
                        }
                    })?);
                }
                None => lines.push(Line {
                    file: source.name().into(),
                    number: source.line_number(),
                    settings: settings(text).map_err(|cause| source.error(cause))?,
                }),
            },
        }
        if is_last {
            return Ok(lines);
        }
    }
}

/// Like `Key=value Other = "two words"`.
fn settings(mut text: &str) -> Result<Vec<(String, String)>, String> {
    let mut settings = Vec::new();
    while !text.is_empty() {
        let is_key = |key: &str| {
            !key.is_empty()
                && key
                    .trim_end()
                    .chars()
                    .all(|letter| letter.is_ascii_alphanumeric() || letter == '_')
        };
        let (key, rest) = text
            .split_once('=')
            .filter(|(key, _)| is_key(key))
            .ok_or_else(|| format!("{} is not a setting like Key=value", quoted(text)))?;
        let (value, rest) = match rest.trim_start().strip_prefix('"') {
            Some(rest) => rest.split_once('"').ok_or("a quote is left open")?,
            None => rest
                .trim_start()
                .split_once(char::is_whitespace)
                .unwrap_or((rest.trim_start(), "")),
        };
        settings.push((key.trim_end().into(), value.into()));
        text = rest.trim_start();
    }
    Ok(settings)
}
