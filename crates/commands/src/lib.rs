//! The commands of Slurm and CraneSched, on an ebbtide controller. `docs/reference/commands.md` lists what each one takes.

#![cfg(target_os = "linux")]
// A job in JSON has many keys.
#![recursion_limit = "256"]

mod allocation;
mod anatomy;
mod arguments;
mod clusters;
mod crane;
mod directives;
pub mod events;
mod frequency;
mod idle_options;
mod jobs;
mod json;
mod launching;
mod listing;
mod mail;
mod nodes;
mod options;
mod printing;
mod relay;
mod sacct;
mod sacctmgr;
mod salloc;
mod sattach;
mod sbatch;
mod sbcast;
mod scancel;
mod scontrol;
mod scrontab;
mod sdiag;
mod seff;
mod sinfo;
mod sprio;
mod squeue;
mod sreport;
mod srun;
mod sshare;
mod sstat;
mod table;
mod template;
mod values;
mod variables;
mod verdict;

use std::ffi::OsString;
use std::io::{self, Write};
use std::process::ExitCode;

use ebbtide_host::block_on;

pub use sbatch::batch_job;

/// The options of each command, for manual pages and completions.
pub fn commands() -> Vec<clap::Command> {
    use arguments::command;
    let mut all = vec![
        command::<sacct::Sacct>(),
        command::<sacctmgr::Sacctmgr>(),
        command::<salloc::Salloc>(),
        command::<sbatch::Sbatch>(),
        command::<scancel::Scancel>(),
        command::<scontrol::Scontrol>(),
        command::<sinfo::Sinfo>(),
        command::<sprio::Sprio>(),
        command::<squeue::Squeue>(),
        command::<srun::Srun>(),
        command::<sshare::Sshare>(),
        command::<sattach::Sattach>(),
        command::<sbcast::Sbcast>(),
        command::<scrontab::Scrontab>(),
        command::<sdiag::Sdiag>(),
        command::<seff::Seff>(),
        command::<sreport::Sreport>(),
        command::<sstat::Sstat>(),
    ];
    all.extend(crane::commands());
    // `--version` says ebbtide, but a page is named after its command.
    let named = |own: clap::Command| {
        let name = own.get_name().to_owned();
        own.display_name(name)
    };
    all.into_iter().map(named).collect()
}

/// Runs the command of this name, if there is one.
pub fn run(name: &str, words: &[OsString]) -> Option<ExitCode> {
    let outcome = match name {
        "sacct" => block_on(sacct::run(words)),
        "sacctmgr" => block_on(sacctmgr::run(words)),
        "sprio" => block_on(sprio::run(words)),
        "sshare" => block_on(sshare::run(words)),
        "salloc" => block_on(salloc::run(words)),
        "sbatch" => block_on(sbatch::run(words)),
        "scancel" => block_on(scancel::run(words)),
        "scontrol" => block_on(scontrol::run(words)),
        "sinfo" => block_on(sinfo::run(words)),
        "squeue" => block_on(squeue::run(words)),
        "srun" => block_on(srun::run(words)),
        "sattach" => block_on(sattach::run(words)),
        "sbcast" => block_on(sbcast::run(words)),
        "scrontab" => block_on(scrontab::run(words)),
        "sdiag" => block_on(sdiag::run(words)),
        "seff" => block_on(seff::run(words)),
        "sreport" => block_on(sreport::run(words)),
        "sstat" => block_on(sstat::run(words)),
        _ => crane::run(name, words)?,
    };
    let status = outcome.unwrap_or_else(|error| match error.downcast_ref() {
        Some(arguments::Exit::Help(text)) => printing::print(text).map_or(1, |()| 0),
        Some(arguments::Exit::NotFound(text)) => {
            printing::print(&format!("{text}\n")).map_or(1, |()| 1)
        }
        Some(arguments::Exit::ReaderGone) => 0,
        // Whoever read the tasks' output has had enough of it.
        _ if error.downcast_ref().map(io::Error::kind) == Some(io::ErrorKind::BrokenPipe) => {
            128 + nix::libc::SIGPIPE
        }
        exit => {
            tell(name, format_args!("error: {error:#}"));
            if matches!(exit, Some(arguments::Exit::BadTime(_))) {
                255
            } else {
                error_status(name)
            }
        }
    });
    Some(ExitCode::from(status as u8))
}

/// Gives the running cluster the accounts of a `sacctmgr dump`.
pub fn load_accounts(dump: &std::path::Path) -> anyhow::Result<()> {
    let words = [
        "--immediate".into(),
        "load".into(),
        "--".into(),
        dump.into(),
    ];
    block_on(sacctmgr::run(&words)).map(drop)
}

/// The commands that run jobs can be told to tell their own errors from a job's.
fn error_status(command: &str) -> i32 {
    let chosen = std::env::var("SLURM_EXIT_ERROR")
        .ok()
        .and_then(|text| text.parse().ok());
    match chosen {
        Some(status @ 1..=255) if ["salloc", "sbatch", "srun"].contains(&command) => status,
        _ => 1,
    }
}

/// Writes a line to standard error. If that fails, there is nowhere left to say so.
fn tell(command: &str, message: impl std::fmt::Display) {
    let _ = io::stderr().write_all(format!("{command}: {message}\n").as_bytes());
}
