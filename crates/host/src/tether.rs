//! Runs an outside command on a tether: when its caller gives up or dies, the command dies with all
//! that it has started.
//!
//! A process of this binary stands between the two. It is the subreaper of the command, so no
//! descendant escapes it by a new session or a double fork, and it learns of the caller's end when
//! the socket on its standard input closes. A command that ends by itself may leave a daemon
//! behind.

use std::ffi::{OsStr, OsString};
use std::fs::File;
use std::io::{self, Read, Seek, Write};
use std::os::fd::{AsFd, OwnedFd};
use std::os::unix::net::UnixStream;
use std::path::{Path, PathBuf};
use std::process::{ExitCode, ExitStatus, Output, Stdio};
use std::sync::Mutex;

use nix::sys::memfd::{MFdFlags, memfd_create};
use tokio::io::AsyncReadExt;
use tokio::process::Command;

use crate::processes;
use std::os::unix::process::ExitStatusExt;

/// The first argument by which the binary acts as the process in between.
pub const WORD: &str = "tether";

/// To be run by [`status`] or [`output`]. It gets none of the daemons' secrets.
pub fn command(program: impl AsRef<OsStr>) -> Command {
    let mut command = Command::new("/proc/self/exe");
    command.arg0("ebbtide").arg(WORD).arg(program);
    command
        .env_remove("EBBTIDE_TOKEN")
        .env_remove(crate::DATABASE_VARIABLE);
    // A signal to the caller's group must not end the one process that can clear up.
    command.process_group(0);
    command
}

/// The same for the words of a command in a file that lies in `folder`. No shell is involved.
pub fn command_in(folder: &Path, words: &[String]) -> Command {
    let mut command = command(program_in(folder, &words[0]));
    command.args(&words[1..]).current_dir(folder);
    command
}

/// A path counts from `folder`, and a bare name is left to the `PATH`.
pub fn program_in(folder: &Path, word: &str) -> PathBuf {
    match word.contains('/') {
        true => folder.join(word),
        false => PathBuf::from(word),
    }
}

/// Dropping the future kills the command.
pub async fn status(mut command: Command) -> io::Result<ExitStatus> {
    let (own_end, other_end) = UnixStream::pair()?;
    own_end.set_nonblocking(true)?;
    let mut tether = tokio::net::UnixStream::from_std(own_end)?;
    let mut child = command.stdin(OwnedFd::from(other_end)).spawn()?;
    drop(command);
    let mut failure = String::new();
    tether.read_to_string(&mut failure).await?;
    let status = child.wait().await?;
    if failure.is_empty() {
        Ok(status)
    } else {
        Err(io::Error::other(failure))
    }
}

/// The start of what a command has printed, for a log.
pub fn text_of(output: &Output) -> String {
    const LONGEST: usize = 4096;
    let bytes = output.stdout.iter().chain(&output.stderr).take(LONGEST);
    String::from_utf8_lossy(&bytes.copied().collect::<Vec<_>>())
        .trim()
        .into()
}

/// The streams go to files in memory, since a daemon that the command leaves would keep a pipe
/// open.
pub async fn output(mut command: Command) -> io::Result<Output> {
    let new_file = || memfd_create("output", MFdFlags::MFD_CLOEXEC).map(File::from);
    let stdout = new_file()?;
    let stderr = new_file()?;
    command
        .stdout(stdout.try_clone()?)
        .stderr(stderr.try_clone()?);
    let status = status(command).await?;
    let read = |mut file: File| {
        let mut bytes = Vec::new();
        file.rewind()?;
        file.read_to_end(&mut bytes).map(|_| bytes)
    };
    Ok(Output {
        status,
        stdout: read(stdout)?,
        stderr: read(stderr)?,
    })
}

/// Is the process in between. It exits as a shell would report the command.
pub fn run(words: &[OsString]) -> ExitCode {
    static CLEARING: Mutex<()> = Mutex::new(());
    let supervise = || {
        let (program, arguments) = words.split_first().ok_or(io::ErrorKind::InvalidInput)?;
        nix::sys::prctl::set_child_subreaper(true)?;
        let mut child = std::process::Command::new(program)
            .args(arguments)
            .stdin(Stdio::null())
            .spawn()?;
        std::thread::spawn(|| {
            let _ = io::copy(&mut io::stdin(), &mut io::sink());
            let _clearing = CLEARING.lock();
            processes::kill_descendants();
        });
        let status = child.wait();
        let _cleared = CLEARING.lock();
        status
    };
    match supervise() {
        Ok(status) => {
            let code = status
                .signal()
                .map_or(status.code().unwrap_or(0), |signal| 128 + signal);
            ExitCode::from(code as u8)
        }
        Err(error) => {
            let tether = io::stdin().as_fd().try_clone_to_owned().map(File::from);
            let _ = tether.and_then(|mut tether| write!(tether, "{error}"));
            ExitCode::FAILURE
        }
    }
}
