//! A count of commits, kept both in the store and in a file beside it.
//!
//! A database whose log has been emptied or cut is still a sound one, only older. The file is
//! written after each commit and never synced, so it can be behind the store, and is ahead only if
//! the store has lost something.

use std::fs::{self, File};
use std::os::unix::fs::FileExt;
use std::path::Path;

use anyhow::{Context, Result, ensure};
use ebbtide_protocol::state_dir;

pub(super) struct Witness {
    file: File,
    pub(super) commits: u64,
}

impl Witness {
    pub(super) fn open(path: &Path, commits: u64) -> Result<Witness> {
        if !path.exists() {
            state_dir::write_secret(path, format!("{commits:020}\n").as_bytes())?;
        }
        let file = state_dir::private().write(true).open(path);
        let file = file.with_context(|| format!("cannot write {}", path.display()))?;
        let witness = Witness { file, commits };
        witness.write();

        Ok(witness)
    }

    /// In place, so that a full disk does not hinder it. If it fails all the same, the file is only
    /// behind.
    pub(super) fn write(&self) {
        let _ = self
            .file
            .write_all_at(format!("{:020}\n", self.commits).as_bytes(), 0);
    }
}

/// Fails if the store of this name, with its count of `commits`, has lost some.
pub(super) fn check(path: &Path, store: &str, commits: u64) -> Result<()> {
    let Ok(text) = fs::read_to_string(path) else {
        return Ok(());
    };
    let made = text
        .strip_suffix('\n')
        .and_then(|count| count.parse::<u64>().ok());
    let made = made.with_context(|| {
        format!(
            "{} is damaged, so nothing says whether {} is whole; remove the first if you know that it is",
            path.display(),
            store
        )
    })?;
    let lost = made.saturating_sub(commits);
    ensure!(
        lost == 0,
        "{} is damaged: it lacks its last {lost} commits, so it or its write-ahead log has been cut, or replaced by an older one",
        store
    );
    Ok(())
}
