//! Keeps what steering has learned in the cache directory, for its next start.

use std::path::{Path, PathBuf};
use std::{fs, io};

use ebbtide_core::Memory;
use ebbtide_formats::{read_memory, write_memory};

/// Where steering keeps a file of this cluster's.
pub(crate) fn path_of(cache: &Path, cluster: &str, name: &str) -> PathBuf {
    let cluster = cluster.replace(|letter: char| !letter.is_alphanumeric(), "_");
    cache.join(format!("steering/{cluster}-{name}"))
}

/// The file of one part's memory.
pub(crate) struct MemoryFile {
    path: PathBuf,
    /// Whether it has been said that it cannot be written.
    has_failed: bool,
}

impl MemoryFile {
    pub(crate) fn new(cache: &Path, cluster: &str, part: &str) -> MemoryFile {
        MemoryFile {
            path: path_of(cache, cluster, &format!("{part}.json.gz")),
            has_failed: false,
        }
    }

    pub(crate) fn load(&self) -> Option<Memory> {
        let place = self.path.display().to_string();
        let memory = match fs::read(&self.path) {
            Ok(bytes) => read_memory(&place, &bytes).map_err(|error| error.to_string()),
            Err(error) if error.kind() == io::ErrorKind::NotFound => return None,
            Err(error) => Err(format!("cannot read {place}: {error}")),
        };
        memory
            .inspect_err(|error| tracing::warn!("{error}; it is learned afresh"))
            .ok()
    }

    /// Steering numbers Slurm's jobs anew at each start, so what concerns single jobs is left out.
    pub(crate) fn save(&mut self, memory: Memory) {
        let outcome = self.write(&write_memory(&memory.without_jobs()));
        if !std::mem::replace(&mut self.has_failed, outcome.is_err())
            && let Err(error) = outcome
        {
            let place = self.path.display();
            tracing::warn!("cannot write {place}: {error}; a restart will forget what is learned");
        }
    }

    fn write(&self, bytes: &[u8]) -> io::Result<()> {
        let directory = self.path.parent().expect("it is in the cache");
        fs::create_dir_all(directory)?;
        let draft = tempfile::NamedTempFile::new_in(directory)?;
        fs::write(&draft, bytes)?;
        draft.persist(&self.path)?;
        Ok(())
    }
}
