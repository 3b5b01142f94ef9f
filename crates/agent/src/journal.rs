//! A step's files on its node, which its agent and its supervisor share.
//!
//! The journal says what was ordered, that the tasks were started, and how they ended. A journal
//! that has been cut short could pass for one of an earlier stage, and the step would run again. So
//! the supervisor also leaves a mark of each stage in another directory. A batch script is its own
//! mark.

use std::collections::HashSet;
use std::path::{Path, PathBuf};
use std::{fs, io};

use ebbtide_protocol::messages::{Journal, StepKey, StepResult};
use itertools::Itertools;
use prost::Message;

/// The directories of the journals and of the marks, within an agent's own.
pub(crate) const JOURNALS: &str = "steps";
pub(crate) const SCRIPTS: &str = "scripts";

pub(crate) struct StepFiles {
    pub(crate) journal: PathBuf,
    /// It is there from before the first task starts, until it becomes `ended`.
    pub(crate) script: PathBuf,
    /// It is there once the journal has the result.
    pub(crate) ended: PathBuf,
    socket: PathBuf,
}

/// How far a step got, as its files tell once its supervisor has gone.
pub(crate) enum Stage {
    /// No task was ever started.
    Ordered,
    Begun,
    Ended(StepResult),
    Damaged,
}

pub(crate) fn file_name(key: StepKey) -> String {
    format!("{}.{}.{}", key.job, key.run, key.step)
}

pub(crate) fn socket_name(key: StepKey) -> String {
    file_name(key) + ".sock"
}

/// Of any of a step's files.
pub(crate) fn key_of_file(name: &str) -> Option<StepKey> {
    let (job, run, step) = name.split(['.', ' ']).next_tuple()?;
    Some(StepKey {
        job: job.parse().ok()?,
        run: run.parse().ok()?,
        step: step.parse().ok()?,
    })
}

impl StepFiles {
    pub(crate) fn of(state: &Path, key: StepKey) -> StepFiles {
        let script = state.join(SCRIPTS).join(file_name(key));
        StepFiles {
            journal: state.join(JOURNALS).join(file_name(key)),
            socket: state.join(JOURNALS).join(socket_name(key)),
            ended: script.with_added_extension("ended"),
            script,
        }
    }

    /// The steps that have left any file.
    pub(crate) fn keys(state: &Path) -> io::Result<HashSet<StepKey>> {
        let mut keys = HashSet::new();
        for entry in fs::read_dir(state.join(JOURNALS))?.chain(fs::read_dir(state.join(SCRIPTS))?) {
            keys.extend(key_of_file(&entry?.file_name().to_string_lossy()));
        }
        Ok(keys)
    }

    pub(crate) fn stage(&self) -> Stage {
        let journal = fs::read(&self.journal)
            .ok()
            .and_then(|bytes| Journal::decode(&*bytes).ok());
        match journal {
            Some(Journal {
                result: Some(result),
                ..
            }) => Stage::Ended(result),
            _ if self.ended.exists() => Stage::Damaged,
            Some(Journal {
                begun: true,
                launch: Some(_),
                ..
            }) => Stage::Begun,
            _ if self.script.exists() => Stage::Damaged,
            Some(Journal {
                confinement: Some(_),
                ..
            }) => Stage::Ordered,
            // The socket is made after the order is written, and before there is a supervisor.
            Some(_) if !self.socket.exists() => Stage::Ordered,
            _ => Stage::Damaged,
        }
    }

    /// Those of a step that has only some of its job's.
    pub(crate) fn own_cpus(&self) -> Vec<u32> {
        let bytes = fs::read(&self.journal).unwrap_or_default();
        let journal = Journal::decode(&*bytes).unwrap_or_default();
        let is_exact = journal
            .launch
            .is_some_and(|own| own.step().request().is_exact);
        let cpus = journal
            .confinement
            .filter(|_| is_exact)
            .unwrap_or_default()
            .cpus;
        cpus.iter().map(|cpu| cpu.id).collect()
    }

    /// The journal goes last, so that what a crash leaves is still whole.
    pub(crate) fn remove(&self) {
        for path in [&self.script, &self.ended, &self.socket, &self.journal] {
            let _ = fs::remove_file(path);
        }
    }
}
