//! What the readers of JSON share: limits that hold while a file streams by, and errors with their
//! place.

use std::io::{self, Read};

use serde_json::error::Category;

use crate::Error;
use crate::source::{MAX_LINE_BYTES, MAX_TEXT_BYTES, TOO_LARGE, unreadable};

/// For JSON and XML alike. Slurm's replies, the deepest that are read, go to about ten.
pub(crate) const MAX_DEPTH: usize = 64;
pub(crate) const TOO_DEEP: &str = "the nesting is deeper than the limit of 64 levels";

/// Fails where JSON is nested too deeply or has too long a string. serde_json skips either without
/// limit.
pub(crate) struct Limited<R> {
    inner: R,
    depth: usize,
    /// The length so far of the string that is open.
    string: Option<u64>,
    is_escaped: bool,
    bytes_read: u64,
    fault: Option<String>,
}

impl<R: Read> Limited<R> {
    pub(crate) fn new(inner: R) -> Limited<R> {
        Limited {
            inner,
            depth: 0,
            string: None,
            is_escaped: false,
            bytes_read: 0,
            fault: None,
        }
    }

    fn check(&mut self, byte: u8) -> Result<(), &'static str> {
        match (self.string, byte) {
            (Some(MAX_LINE_BYTES..), _) => {
                return Err("a string is longer than the limit of 1 MiB");
            }
            (Some(_), b'"') if !self.is_escaped => self.string = None,
            (Some(length), _) => {
                self.string = Some(length + 1);
                self.is_escaped = byte == b'\\' && !self.is_escaped;
            }
            (None, b'"') => self.string = Some(0),
            (None, b'[' | b'{') if self.depth == MAX_DEPTH => return Err(TOO_DEEP),
            (None, b'[' | b'{') => self.depth += 1,
            (None, b']' | b'}') => self.depth = self.depth.saturating_sub(1),
            _ => {}
        }
        Ok(())
    }
}

impl<R: Read> Read for Limited<R> {
    /// The bytes before a fault come first, so that the parser knows its line.
    fn read(&mut self, buffer: &mut [u8]) -> io::Result<usize> {
        if self.bytes_read > MAX_TEXT_BYTES {
            self.fault = Some(TOO_LARGE.into());
        }
        if let Some(fault) = &self.fault {
            return Err(io::Error::other(fault.clone()));
        }
        let length = self
            .inner
            .read(buffer)
            .map_err(|error| io::Error::other(unreadable(&error)))?;
        self.bytes_read += length as u64;
        for (position, &byte) in buffer[..length].iter().enumerate() {
            if let Err(fault) = self.check(byte) {
                self.fault = Some(fault.into());
                return if position == 0 {
                    self.read(buffer)
                } else {
                    Ok(position)
                };
            }
        }
        Ok(length)
    }
}

pub(crate) fn located(file: &str, error: &serde_json::Error) -> Error {
    let message = error.to_string();
    let column = error.column();
    let cause = message
        .rsplit_once(" at line ")
        .map_or(message.as_str(), |(cause, _)| cause);
    let cause = match error.classify() {
        Category::Eof => "the JSON is cut off".into(),
        Category::Syntax => format!("the JSON is faulty at character {column}: {cause}"),
        Category::Io | Category::Data => cause.to_owned(),
    };
    Error::at(file, error.line().max(1) as u64, cause)
}
