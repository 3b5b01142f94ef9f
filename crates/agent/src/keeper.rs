//! A process that only stays, so that a service manager keeps a cgroup for this node's jobs.
//!
//! In cgroups v2 a cgroup that limits its children can hold no process. So systemd before 254 cannot
//! start a service again while jobs run beneath it, and the agent's own will not do.

use std::fs::{self, File};
use std::path::Path;

use anyhow::Result;
use ebbtide_protocol::messages::{Instruction, State, instruction};
use ebbtide_protocol::state_dir::{self, StateDir};
use procfs::process::Process;
use prost::Message;

use crate::journal::{self, JOURNALS, StepFiles};

const ROLE: &str = "keep-jobs";

/// Runs until SIGTERM or SIGINT, and then stops the node's jobs to be requeued. Otherwise a shutdown
/// would kill their tasks first, and they would count as failed.
pub fn keep_jobs(state: &Path) -> Result<()> {
    let directory = StateDir::open(state, ROLE)?;
    let journals = directory.subdirectory(JOURNALS, 0o700)?;
    crate::claim_unified();
    ebbtide_host::block_on(async {
        let stop = ebbtide_host::termination()?;
        ebbtide_host::report_readiness();
        stop.await;
        Ok(())
    })?;
    let keys = StepFiles::keys(state)?;
    for &key in &keys {
        let stop = Instruction {
            key: Some(key),
            kind: Some(instruction::Kind::Stop(State::NodeFail.into())),
            ..Instruction::default()
        };
        if let Ok(mut socket) = state_dir::connect_blocking(&journals, &journal::socket_name(key)) {
            let _ = std::io::Write::write_all(&mut socket, &stop.encode_to_vec());
        }
    }
    for key in keys {
        // A supervisor holds the lock for as long as it lives.
        let _ = File::open(StepFiles::of(state, key).journal).and_then(|own| own.lock());
    }
    Ok(())
}

/// The one that runs in this state directory, if any does.
pub(crate) fn find(state: &Path) -> Option<Process> {
    let path = state.join(format!("{ROLE}.pid"));
    File::open(&path).ok()?.try_lock_shared().err()?;
    Process::new(fs::read_to_string(path).ok()?.trim().parse().ok()?).ok()
}
