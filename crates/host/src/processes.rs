//! The processes beneath this one, and what the kernel says of them.

use std::fs::{self, File};
use std::io;
use std::os::unix::process::ExitStatusExt;
use std::path::{Path, PathBuf};
use std::process::ExitStatus;
use std::time::Duration;

use itertools::Itertools;
use nix::sys::resource::{UsageWho, getrusage};
use nix::sys::signal::{Signal, kill};
use nix::sys::time::TimeValLike;
use nix::unistd::Pid;

/// How often to look again for processes that were killed, since one may have forked meanwhile.
const KILL_ROUNDS: u32 = 100;
const KILL_PAUSE: Duration = Duration::from_millis(10);

/// Each process with its directory in `/proc`.
fn all() -> impl Iterator<Item = (i32, PathBuf)> {
    let entries = fs::read_dir("/proc").into_iter().flatten().flatten();
    entries.filter_map(|entry| Some((entry.file_name().to_str()?.parse().ok()?, entry.path())))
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
    let parent_and_child = |(process, directory): (i32, PathBuf)| {
        let stat = fs::read(directory.join("stat")).ok()?;
        // The name before it is the process's own choice, and may hold anything.
        let after_name = str::from_utf8(stat.rsplit(|&byte| byte == b')').next()?).ok()?;
        Some((
            after_name.split_whitespace().nth(1)?.parse::<i32>().ok()?,
            process,
        ))
    };
    let mut children = all().filter_map(parent_and_child).into_group_map();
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
    let is_marked = |(_, directory): &(i32, PathBuf)| {
        let environment = fs::read(directory.join("environ")).unwrap_or_default();
        let entries = environment.split(|&byte| byte == 0);
        let has = |mark: &String| {
            let fits = |entry: &[u8]| {
                if mark.ends_with('=') {
                    entry.starts_with(mark.as_bytes())
                } else {
                    entry == mark.as_bytes()
                }
            };
            entries.clone().any(fits)
        };
        marks.iter().all(has)
    };
    for _ in 0..KILL_ROUNDS {
        let marked = all().filter(is_marked);
        if marked
            .filter(|&(process, _)| kill(Pid::from_raw(process), Signal::SIGKILL).is_ok())
            .count()
            == 0
        {
            return;
        }
        std::thread::sleep(KILL_PAUSE);
    }
}

/// The processes whose standard input is a file that has been removed from `directory`, each with
/// its name and the file.
pub fn with_removed_input(directory: &Path) -> Vec<(Pid, String, File)> {
    let removed = |(process, own): (i32, PathBuf)| {
        let input = own.join("fd/0");
        let target = input.read_link().ok()?;
        let name = target
            .strip_prefix(directory)
            .ok()?
            .to_str()?
            .strip_suffix(" (deleted)")?;
        Some((Pid::from_raw(process), name.into(), File::open(input).ok()?))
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
