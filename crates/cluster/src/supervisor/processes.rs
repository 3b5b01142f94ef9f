//! The processes beneath the supervisor, and what the kernel says of them.

use std::fs;
use std::os::unix::process::ExitStatusExt;
use std::process::ExitStatus;

use itertools::Itertools;
use nix::sys::resource::{UsageWho, getrusage};
use nix::sys::signal::{Signal, kill};
use nix::sys::time::TimeValLike;
use nix::unistd::Pid;

use crate::protocol::Exit;

/// The children that have ended, and whether any is left.
#[allow(unsafe_code, reason = "nix loses the status of a child that a real-time signal has killed")]
pub(super) fn reap() -> (Vec<(i32, Exit)>, bool) {
    let (mut ended, mut status) = (Vec::new(), 0);
    loop {
        // SAFETY: the pointer is to a live integer.
        match unsafe { nix::libc::waitpid(-1, &raw mut status, nix::libc::WNOHANG) } {
            child @ 1.. => ended.push((child, ExitStatus::from_raw(status).into())),
            none => return (ended, none == 0),
        }
    }
}

/// Parents get it before their children, so that a shell cannot go on to its next command.
pub(super) fn signal_descendants(signal: Signal) {
    let parent_and_child = |entry: fs::DirEntry| {
        let process: i32 = entry.file_name().to_str()?.parse().ok()?;
        let stat = fs::read(entry.path().join("stat")).ok()?;
        // The name before it is the process's own choice, and may hold anything.
        let after_name = str::from_utf8(stat.rsplit(|&byte| byte == b')').next()?).ok()?;
        Some((after_name.split_whitespace().nth(1)?.parse::<i32>().ok()?, process))
    };
    let mut children =
        fs::read_dir("/proc").into_iter().flatten().flatten().filter_map(parent_and_child).into_group_map();
    let mut next = children.remove(&Pid::this().as_raw()).unwrap_or_default();
    while let Some(process) = next.pop() {
        let _ = kill(Pid::from_raw(process), signal);
        next.extend(children.remove(&process).unwrap_or_default());
    }
}

/// The milliseconds of CPU of all that have been reaped, those of them in the kernel, and the most memory that one of them had.
pub(super) fn usage() -> (i64, i64, u64) {
    getrusage(UsageWho::RUSAGE_CHILDREN).map_or((0, 0, 0), |usage| {
        (
            (usage.user_time() + usage.system_time()).num_milliseconds(),
            usage.system_time().num_milliseconds(),
            usage.max_rss() as u64 * 1024,
        )
    })
}

pub(super) fn oom_kills(file: &str) -> u64 {
    let counts = fs::read_to_string(file).unwrap_or_default();
    counts.lines().find_map(|line| line.strip_prefix("oom_kill ")?.parse().ok()).unwrap_or(0)
}
