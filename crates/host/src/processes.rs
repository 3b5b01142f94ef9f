//! The processes beneath this one, and what the kernel says of them.

use std::ffi::OsStr;
use std::fs::{self, File};
use std::io;
use std::os::unix::process::ExitStatusExt;
use std::path::Path;
use std::process::ExitStatus;
use std::time::Duration;

use itertools::Itertools;
use nix::sys::resource::{Resource, UsageWho, getrusage};
use nix::sys::signal::{Signal, kill};
use nix::sys::time::TimeValLike;
use nix::unistd::Pid;
use procfs::process::{FDTarget, Process, all_processes};

/// The limits that a job takes over from its submitter, by Slurm's names.
pub const LIMITS: [(&str, Resource); 10] = [
    ("AS", Resource::RLIMIT_AS),
    ("CORE", Resource::RLIMIT_CORE),
    ("CPU", Resource::RLIMIT_CPU),
    ("DATA", Resource::RLIMIT_DATA),
    ("FSIZE", Resource::RLIMIT_FSIZE),
    ("MEMLOCK", Resource::RLIMIT_MEMLOCK),
    ("NOFILE", Resource::RLIMIT_NOFILE),
    ("NPROC", Resource::RLIMIT_NPROC),
    ("RSS", Resource::RLIMIT_RSS),
    ("STACK", Resource::RLIMIT_STACK),
];

/// How often to look again for processes that were killed, since one may have forked meanwhile.
const KILL_ROUNDS: u32 = 100;
const KILL_PAUSE: Duration = Duration::from_millis(10);

fn all() -> impl Iterator<Item = Process> {
    all_processes().into_iter().flatten().flatten()
}

/// What a daemon has inherited, say from `flock`, would otherwise be open in every user's job.
#[allow(unsafe_code, reason = "nothing in this process owns the descriptors")]
pub fn keep_descriptors_from_children() -> io::Result<()> {
    for entry in fs::read_dir("/proc/self/fd")? {
        if let Ok(descriptor @ 3..) = entry?.file_name().to_string_lossy().parse::<i32>() {
            // SAFETY: the call takes no pointer, and leaves the descriptor open.
            unsafe { nix::libc::fcntl(descriptor, nix::libc::F_SETFD, nix::libc::FD_CLOEXEC) };
        }
    }
    Ok(())
}

/// The children that have ended, and whether any is left.
#[allow(
    unsafe_code,
    reason = "nix loses the status of a child that a real-time signal has killed"
)]
pub fn reap() -> (Vec<(i32, ExitStatus)>, bool) {
    let mut ended = Vec::new();
    let mut status = 0;
    loop {
        // SAFETY: the pointer is to a live integer.
        match unsafe { nix::libc::waitpid(-1, &raw mut status, nix::libc::WNOHANG) } {
            child @ 1.. => ended.push((child, ExitStatus::from_raw(status))),
            none => return (ended, none == 0),
        }
    }
}

/// Parents get it before their children, so that a shell cannot go on to its next command.
pub fn signal_descendants(signal: Signal) {
    let stats = all().filter_map(|process| process.stat().ok());
    let mut children = stats.map(|stat| (stat.ppid, stat.pid)).into_group_map();
    let mut next = children.remove(&Pid::this().as_raw()).unwrap_or_default();
    while let Some(process) = next.pop() {
        let _ = kill(Pid::from_raw(process), signal);
        next.extend(children.remove(&process).unwrap_or_default());
    }
}

/// For a subreaper.
pub(crate) fn kill_descendants() {
    for _ in 0..KILL_ROUNDS {
        signal_descendants(Signal::SIGKILL);
        std::thread::sleep(KILL_PAUSE);
        if let (_, false) = reap() {
            return;
        }
    }
}

/// Kills the processes that were started with all these variables. A mark that ends in `=` stands
/// for any value.
pub fn kill_marked(marks: &[String]) {
    let is_marked = |process: &Process| {
        let environment = process.environ().unwrap_or_default();
        marks.iter().all(|mark| {
            let (name, wanted) = mark.split_once('=').unwrap_or((mark, ""));
            let value = environment.get(OsStr::new(name));
            value.is_some_and(|value| wanted.is_empty() || value == wanted)
        })
    };
    for _ in 0..KILL_ROUNDS {
        let mut has_killed = false;
        for process in all().filter(is_marked) {
            has_killed |= kill(Pid::from_raw(process.pid), Signal::SIGKILL).is_ok();
        }
        if !has_killed {
            return;
        }
        std::thread::sleep(KILL_PAUSE);
    }
}

/// The processes whose standard input is a file that has been removed from `directory`, each with
/// its name and the file.
pub fn with_removed_input(directory: &Path) -> Vec<(Pid, String, File)> {
    let removed = |process: Process| {
        let FDTarget::Path(path) = process.fd_from_fd(0).ok()?.target else {
            return None;
        };
        let name = path
            .strip_prefix(directory)
            .ok()?
            .to_str()?
            .strip_suffix(" (deleted)")?;
        Some((
            Pid::from_raw(process.pid),
            name.into(),
            process.open_relative("fd/0").ok()?,
        ))
    };
    all().filter_map(removed).collect()
}

/// The milliseconds of CPU of all that have been reaped, those of them in the kernel, and the most
/// memory that one of them had.
pub fn usage() -> (i64, i64, u64) {
    getrusage(UsageWho::RUSAGE_CHILDREN).map_or((0, 0, 0), |usage| {
        (
            (usage.user_time() + usage.system_time()).num_milliseconds(),
            usage.system_time().num_milliseconds(),
            usage.max_rss() as u64 * 1024,
        )
    })
}

/// A counter in one of a cgroup's files.
pub fn cgroup_events(file: &str, name: &str) -> u64 {
    let counts = fs::read_to_string(file).unwrap_or_default();
    counts
        .lines()
        .find_map(|line| line.strip_prefix(name)?.strip_prefix(' ')?.parse().ok())
        .unwrap_or(0)
}
