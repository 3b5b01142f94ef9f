//! Errors that say where the fault is.

use std::fmt;

/// A fault in an input file.
#[derive(Clone, Debug, PartialEq, Eq, thiserror::Error)]
pub struct Error {
    file: String,
    line: Option<u64>,
    cause: String,
}

impl Error {
    /// A fault on a line, counted from 1.
    pub fn at(file: &str, line: u64, cause: impl fmt::Display) -> Error {
        Error { file: file.into(), line: Some(line), cause: cause.to_string() }
    }

    /// A fault of the file as a whole.
    pub fn in_file(file: &str, cause: impl fmt::Display) -> Error {
        Error { file: file.into(), line: None, cause: cause.to_string() }
    }
}

impl fmt::Display for Error {
    fn fmt(&self, formatter: &mut fmt::Formatter) -> fmt::Result {
        match self.line {
            Some(line) => write!(formatter, "{}, line {line}: {}", self.file, self.cause),
            None => write!(formatter, "{}: {}", self.file, self.cause),
        }
    }
}

/// Text from a file, made short and harmless enough to quote in a message.
pub(crate) fn quoted(text: impl AsRef<[u8]>) -> String {
    const LONGEST: usize = 60;
    let text = String::from_utf8_lossy(text.as_ref());
    let shown: String = text.chars().take(LONGEST).map(|c| if c.is_control() { ' ' } else { c }).collect();
    format!("`{shown}{}`", if text.chars().nth(LONGEST).is_some() { "..." } else { "" })
}
