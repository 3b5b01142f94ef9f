//! The supervisor's entries in its step's journal.

use std::fs::{self, File};
use std::io::{self, Read, Seek, Write};
use std::os::fd::AsFd;
use std::os::unix::fs::MetadataExt;
use std::path::Path;
use std::time::Duration;

use anyhow::{Context, Result};
use ebbtide_protocol::messages::{Confinement, Journal, Launch, StepResult};
use ebbtide_protocol::state_dir;
use prost::Message;

use crate::journal::StepFiles;

pub(super) struct OpenJournal {
    file: File,
    files: StepFiles,
    /// All that the file should hold.
    bytes: Vec<u8>,
}

impl OpenJournal {
    /// Reads the order from standard input, and puts on record that the step begins.
    pub(super) fn begin() -> Result<(OpenJournal, Launch, Confinement)> {
        let mut file = File::from(io::stdin().as_fd().try_clone_to_owned()?);
        let mut bytes = Vec::new();
        file.rewind()?;
        file.read_to_end(&mut bytes)?;
        let order = Journal::decode(&*bytes)?;
        let (launch, confinement) = order
            .launch
            .zip(order.confinement)
            .context("the journal has no launch")?;
        let files = StepFiles::of(Path::new(&confinement.state_dir), launch.key());
        let mut journal = OpenJournal { file, files, bytes };
        journal.append(&Journal {
            begun: true,
            ..Journal::default()
        })?;
        state_dir::private()
            .write(true)
            .create(true)
            .open(&journal.files.script)?;
        Ok((journal, launch, confinement))
    }

    /// A full disk delays the result, and does not lose it.
    pub(super) fn end(mut self, result: StepResult) {
        while self.write_result(result.clone()).is_err() {
            std::thread::sleep(Duration::from_secs(1));
        }
        let _ = fs::rename(&self.files.script, &self.files.ended);
    }

    fn write_result(&mut self, result: StepResult) -> io::Result<()> {
        let is_linked = self.file.metadata()?.nlink() > 0;
        if is_linked && fs::read(&self.files.journal).is_ok_and(|found| found == self.bytes) {
            return self.append(&Journal {
                result: Some(result),
                ..Journal::default()
            });
        }
        let result = Some(StepResult {
            has_mended_journal: true,
            ..result
        });
        let whole = [
            &self.bytes[..],
            &Journal {
                result,
                ..Journal::default()
            }
            .encode_to_vec(),
        ]
        .concat();
        match state_dir::private()
            .write(true)
            .create(true)
            .truncate(true)
            .open(&self.files.journal)
        {
            // The whole directory has been removed, so nobody is left to tell.
            Err(error) if error.kind() == io::ErrorKind::NotFound => Ok(()),
            file => file?.write_all(&whole),
        }
    }

    /// All of it, or nothing.
    fn append(&mut self, entry: &Journal) -> io::Result<()> {
        let entry = entry.encode_to_vec();
        self.file
            .write_all(&entry)
            .inspect_err(|_| drop(self.file.set_len(self.bytes.len() as u64)))?;
        self.bytes.extend(entry);
        Ok(())
    }
}
