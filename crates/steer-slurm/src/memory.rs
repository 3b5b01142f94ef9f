//! Keeps what steering has learned in the cache directory, for its next start.

use std::fs::Permissions;
use std::os::unix::fs::PermissionsExt;
use std::path::{Path, PathBuf};
use std::{fs, io};

use ebbtide_core::Memory;
use ebbtide_formats::{read_memory, write_memory};

/// Where steering keeps a file of this cluster's.
pub(crate) fn path_of(cache: &Path, cluster: &str, name: &str) -> PathBuf {
    let cluster = cluster.replace(|letter: char| !letter.is_alphanumeric(), "_");
    cache.join(format!("steering/{cluster}-{name}"))
}

/// A file that is replaced whole, so that a reader never sees a part.
pub(crate) struct KeptFile {
    path: PathBuf,
    mode: u32,
    /// What follows if it cannot be written.
    loss: &'static str,
    /// Whether that has been said.
    has_failed: bool,
}

impl KeptFile {
    /// Only its owner can read it.
    pub(crate) fn private(path: PathBuf, loss: &'static str) -> KeptFile {
        KeptFile {
            path,
            mode: 0o600,
            loss,
            has_failed: false,
        }
    }

    /// Anyone can, since root may be nobody on a shared file system.
    pub(crate) fn public(path: PathBuf, loss: &'static str) -> KeptFile {
        KeptFile {
            mode: 0o644,
            ..KeptFile::private(path, loss)
        }
    }

    /// One that is damaged counts as none. `parse` is given its name too, and puts that in an error.
    pub(crate) fn load<T>(
        &self,
        parse: impl FnOnce(&str, &[u8]) -> Result<T, String>,
    ) -> Option<T> {
        let place = self.path.display().to_string();
        let content = match fs::read(&self.path) {
            Ok(bytes) => parse(&place, &bytes),
            Err(error) if error.kind() == io::ErrorKind::NotFound => return None,
            Err(error) => Err(format!("cannot read {place}: {error}")),
        };
        content
            .inspect_err(|error| tracing::warn!("{error}; it is learned afresh"))
            .ok()
    }

    /// Returns whether that has worked.
    pub(crate) fn save(&mut self, bytes: &[u8]) -> bool {
        let outcome = self.write(bytes);
        if let Err(error) = &outcome
            && !self.has_failed
        {
            tracing::warn!(
                "cannot write {}: {error}; {}",
                self.path.display(),
                self.loss
            );
        }
        self.has_failed = outcome.is_err();
        outcome.is_ok()
    }

    fn write(&self, bytes: &[u8]) -> io::Result<()> {
        let directory = std::path::absolute(&self.path)?.with_file_name("");
        fs::create_dir_all(&directory)?;
        let draft = tempfile::NamedTempFile::new_in(directory)?;
        fs::write(&draft, bytes)?;
        fs::set_permissions(&draft, Permissions::from_mode(self.mode))?;
        draft.persist(&self.path)?;
        Ok(())
    }
}

/// The file of one part's memory.
pub(crate) struct MemoryFile(KeptFile);

impl MemoryFile {
    pub(crate) fn new(cache: &Path, cluster: &str, part: &str) -> MemoryFile {
        let path = path_of(cache, cluster, &format!("{part}.json.gz"));
        MemoryFile(KeptFile::private(
            path,
            "a restart will forget what is learned",
        ))
    }

    pub(crate) fn load(&self) -> Option<Memory> {
        self.0
            .load(|place, bytes| read_memory(place, bytes).map_err(|error| error.to_string()))
    }

    /// Steering numbers Slurm's jobs anew at each start, so what concerns single jobs is left out.
    pub(crate) fn save(&mut self, memory: Memory) {
        self.0.save(&write_memory(&memory.without_jobs()));
    }
}
