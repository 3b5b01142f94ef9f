//! A file as a stream of numbered lines, unzipped and with limits on size.

use std::collections::VecDeque;
use std::fmt::Display;
use std::fs::File;
use std::io::{self, BufRead, BufReader, Cursor, Read};
use std::path::{Path, PathBuf};

use encoding_rs::Encoding;
use encoding_rs_io::DecodeReaderBytesBuilder;
use flate2::bufread::MultiGzDecoder;

use crate::{Error, archive};

pub(crate) const LONE_RETURNS: &str =
    "its lines end in a lone carriage return; save it with Unix or Windows line ends";
pub(crate) const MAX_LINE_BYTES: u64 = 1 << 20;
pub(crate) const MAX_TEXT_BYTES: u64 = 16 << 30;
const GZIP_MAGIC: [u8; 2] = [0x1f, 0x8b];
const BUFFER_BYTES: usize = 1 << 16;
pub(crate) const CUT_OFF_HINT: &str = "; the file ends in this line, so it may be cut off";
pub(crate) const TOO_LARGE: &str = "the text is larger than the limit of 16 GiB";

/// An input that has been opened but not yet read.
pub struct Source {
    name: String,
    /// Where the paths in it begin.
    folder: PathBuf,
    /// What was left out of a workbook.
    note: Option<String>,
    /// Stands for [`Source::UNIT_SEPARATOR`] in its lines, if it is not empty.
    delimiter: Vec<u8>,
    head: Vec<u8>,
    reader: BufReader<Box<dyn Read>>,
    /// Lines that were looked at early, with their line breaks.
    ahead: VecDeque<Vec<u8>>,
    /// The current line, with its line break.
    line: Vec<u8>,
    /// The memory of a line that has been passed, for the next one that is looked at early.
    spare: Vec<u8>,
    line_number: u64,
    ends_mid_line: bool,
    bytes_read: u64,
}

impl Source {
    /// ASCII's own mark between fields.
    pub(crate) const UNIT_SEPARATOR: u8 = 0x1f;

    /// Opens a file.
    pub fn open(path: &Path) -> Result<Source, Error> {
        let name = path.display().to_string();
        let file = File::open(path)
            .map_err(|error| Error::in_file(&name, format!("cannot open it: {error}")))?;
        Ok(Source {
            folder: path.with_file_name(""),
            ..Source::new(&name, file)?
        })
    }

    /// Reads what the file at `path` has held. Paths in it begin at that file's folder.
    pub fn copy_of(path: &Path, bytes: Vec<u8>) -> Result<Source, Error> {
        Ok(Source {
            folder: path.with_file_name(""),
            ..Source::new(&path.display().to_string(), Cursor::new(bytes))?
        })
    }

    /// Reads from `bytes`, which errors call `name`.
    pub fn new(name: &str, bytes: impl Read + 'static) -> Result<Source, Error> {
        let mut bytes = BufReader::with_capacity(BUFFER_BYTES, bytes);
        let start = bytes
            .fill_buf()
            .map_err(|error| Error::in_file(name, format!("cannot read it: {error}")))?;
        if start.starts_with(archive::MAGIC) {
            let unpacked = archive::unpack(bytes).map_err(|cause| Error::in_file(name, cause))?;
            return Ok(Source {
                note: unpacked.note,
                ..Source::decoding(name, Cursor::new(unpacked.text), None)?
            });
        }
        match start.starts_with(&GZIP_MAGIC) {
            true => Source::decoding(name, MultiGzDecoder::new(bytes), None),
            false => Source::decoding(name, bytes, None),
        }
    }

    /// The same file, if it is not UTF-8. No line may have been looked at.
    pub(crate) fn in_encoding(self, encoding: Option<&'static Encoding>) -> Result<Source, Error> {
        match encoding {
            None => Ok(self),
            Some(_) => Ok(Source {
                folder: self.folder,
                note: self.note,
                ..Source::decoding(&self.name, self.reader, encoding)?
            }),
        }
    }

    fn decoding(
        name: &str,
        bytes: impl Read + 'static,
        encoding: Option<&'static Encoding>,
    ) -> Result<Source, Error> {
        let mut text = DecodeReaderBytesBuilder::new()
            .encoding(encoding)
            .utf8_passthru(true)
            .strip_bom(true)
            .build(bytes);
        let mut head = Vec::new();
        if let Err(error) = (&mut text).take(BUFFER_BYTES as u64).read_to_end(&mut head) {
            return Err(Error::at(
                name,
                Lines::of(&head).at(head.len()),
                unreadable(&error),
            ));
        }
        Ok(Source {
            head: head.clone(),
            ..Source::of_text(name, Cursor::new(head).chain(text), 0)
        })
    }

    /// Lines that another source has read, which keep their numbers.
    pub(crate) fn of_lines(name: &str, lines: Vec<u8>, lines_before: u64) -> Source {
        Source::of_text(name, Cursor::new(lines), lines_before)
    }

    fn of_text(name: &str, text: impl Read + 'static, line_number: u64) -> Source {
        Source {
            name: name.into(),
            folder: PathBuf::new(),
            note: None,
            delimiter: Vec::new(),
            head: Vec::new(),
            reader: BufReader::with_capacity(BUFFER_BYTES, Box::new(text)),
            ahead: VecDeque::new(),
            line: Vec::new(),
            spare: Vec::new(),
            line_number,
            ends_mid_line: false,
            bytes_read: 0,
        }
    }

    pub(crate) fn name(&self) -> &str {
        &self.name
    }

    pub(crate) fn folder(&self) -> &Path {
        &self.folder
    }

    pub(crate) fn note(&self) -> Option<String> {
        self.note.clone()
    }

    /// From the next line on, each `delimiter` reads as one [`Source::UNIT_SEPARATOR`].
    pub(crate) fn shorten(&mut self, delimiter: &str) {
        self.delimiter = delimiter.into();
        for line in &mut self.ahead {
            shorten(line, &self.delimiter);
        }
    }

    /// The first 64 KiB, however long its lines are.
    pub(crate) fn head(&self) -> &[u8] {
        &self.head
    }

    /// For a format whose lines have no meaning. No line may have been looked at.
    pub(crate) fn into_stream(self) -> impl Read {
        self.reader
    }

    /// Moves to the next line, or says that there is none.
    pub(crate) fn advance(&mut self) -> Result<bool, Error> {
        let mut line = std::mem::take(&mut self.line);
        match self.ahead.pop_front() {
            Some(next) => self.spare = std::mem::replace(&mut line, next),
            None => self.read_line(&mut line)?,
        }
        self.line = line;
        self.line_number += u64::from(!self.line.is_empty());
        Ok(!self.line.is_empty())
    }

    /// The current line, without its line break.
    pub(crate) fn line(&self) -> &[u8] {
        without_break(&self.line)
    }

    pub(crate) fn line_with_break(&self) -> &[u8] {
        &self.line
    }

    pub(crate) fn line_number(&self) -> u64 {
        self.line_number
    }

    pub(crate) fn bytes_read(&self) -> u64 {
        self.bytes_read
    }

    /// The line `distance` after the next one, without moving.
    pub(crate) fn peek(&mut self, distance: usize) -> Result<Option<&[u8]>, Error> {
        while self.ahead.len() <= distance {
            let mut line = std::mem::take(&mut self.spare);
            self.read_line(&mut line)?;
            if line.is_empty() {
                return Ok(None);
            }
            self.ahead.push_back(line);
        }
        Ok(Some(without_break(&self.ahead[distance])))
    }

    /// As many of the next lines as it is safe to hold, without moving.
    pub(crate) fn peek_far(&mut self) -> Result<Vec<&[u8]>, Error> {
        const MOST_BYTES: u64 = 16 << 20;
        const MOST_LINES: usize = 100_000;
        let start = self.bytes_read;
        while self.ahead.len() < MOST_LINES
            && self.bytes_read - start < MOST_BYTES
            && self.peek(self.ahead.len())?.is_some()
        {}
        Ok(self.ahead.iter().map(|line| without_break(line)).collect())
    }

    /// All of a file whose lines have no meaning, and so no limit on their length.
    pub(crate) fn read_whole(&mut self, most_mebibytes: u64) -> Result<Vec<u8>, Error> {
        let mut text = Vec::new();
        let cause = match (&mut self.reader)
            .take((most_mebibytes << 20) + 1)
            .read_to_end(&mut text)
        {
            Err(error) => unreadable(&error),
            Ok(length) if length as u64 > most_mebibytes << 20 => {
                format!("the text is larger than the limit of {most_mebibytes} MiB")
            }
            Ok(_) => return Ok(text),
        };
        Err(Error::in_file(&self.name, cause))
    }

    /// A fault on the current line. If the file ends within that line, that is the likely reason.
    pub(crate) fn error(&self, cause: impl Display) -> Error {
        let hint = if self.line.ends_with(b"\n") {
            ""
        } else {
            CUT_OFF_HINT
        };
        Error::at(&self.name, self.line_number, format!("{cause}{hint}"))
    }

    /// For a file that has been read to its end without fault. A number that is cut short is still
    /// a number, so a missing line break is the only sign.
    pub(crate) fn unfinished_line_note(&self) -> Option<String> {
        let Source {
            name, line_number, ..
        } = self;
        self.ends_mid_line.then(|| format!("{name} ends without a line break. Its line {line_number} is taken to be whole, and not cut off."))
    }

    fn read_line(&mut self, line: &mut Vec<u8>) -> Result<(), Error> {
        line.clear();
        let read = append_line(&mut self.reader, line);
        self.bytes_read += line.len() as u64;
        if !self.delimiter.is_empty() {
            shorten(line, &self.delimiter);
        }
        self.ends_mid_line |= line.last().is_some_and(|&last| last != b'\n');
        let cause = match read {
            Err(error) => unreadable(&error),
            Ok(()) if line.len() as u64 > MAX_LINE_BYTES => {
                "the line is longer than the limit of 1 MiB".into()
            }
            Ok(()) if self.bytes_read > MAX_TEXT_BYTES => TOO_LARGE.into(),
            Ok(()) => return Ok(()),
        };
        Err(Error::at(
            &self.name,
            self.line_number + self.ahead.len() as u64 + 1,
            cause,
        ))
    }
}

fn shorten(line: &mut Vec<u8>, delimiter: &[u8]) {
    let mut short = Vec::with_capacity(line.len());
    let mut start = 0;
    for found in memchr::memmem::find_iter(line, delimiter) {
        short.extend(&line[start..found]);
        short.push(Source::UNIT_SEPARATOR);
        start = found + delimiter.len();
    }
    short.extend(&line[start..]);
    *line = short;
}

/// As `read_until`, but with a faster search, and it stops once the line is past its limit.
fn append_line(reader: &mut impl BufRead, line: &mut Vec<u8>) -> io::Result<()> {
    loop {
        let buffer = reader.fill_buf()?;
        let length = memchr::memchr(b'\n', buffer).map_or(buffer.len(), |at| at + 1);
        line.extend(&buffer[..length]);
        reader.consume(length);
        if length == 0 || line.ends_with(b"\n") || line.len() as u64 > MAX_LINE_BYTES {
            return Ok(());
        }
    }
}

/// Finds the line of a place in a text.
pub(crate) struct Lines<'a> {
    text: &'a [u8],
    offset: usize,
    line: u64,
}

impl<'a> Lines<'a> {
    pub(crate) fn of(text: &'a [u8]) -> Lines<'a> {
        Lines {
            text,
            offset: 0,
            line: 1,
        }
    }

    /// Counts from the place last asked for, so that a walk through the text stays linear.
    pub(crate) fn at(&mut self, offset: usize) -> u64 {
        let offset = offset.min(self.text.len());
        let between = &self.text[offset.min(self.offset)..offset.max(self.offset)];
        let breaks = memchr::memchr_iter(b'\n', between).count() as u64;
        self.line = if offset < self.offset {
            self.line - breaks
        } else {
            self.line + breaks
        };
        self.offset = offset;
        self.line
    }
}

pub(crate) fn unreadable(error: &io::Error) -> String {
    match error.kind() {
        io::ErrorKind::UnexpectedEof => "the gzip data is cut off".into(),
        _ => format!("cannot read it: {error}"),
    }
}

fn without_break(line: &[u8]) -> &[u8] {
    let line = line.strip_suffix(b"\n").unwrap_or(line);
    line.strip_suffix(b"\r").unwrap_or(line)
}
