//! A daemon's directory: its lock, its private files and its sockets.

use std::fs::{self, DirBuilder, File, OpenOptions, Permissions};
use std::io::{self, Write};
use std::os::fd::AsRawFd;
use std::os::unix::fs::{DirBuilderExt, OpenOptionsExt, PermissionsExt};
use std::os::unix::net::{UnixListener, UnixStream};
use std::path::{Path, PathBuf};

use anyhow::{Context, Result, bail};

/// The variable by which commands find the cluster.
pub const STATE_VARIABLE: &str = "EBBTIDE_STATE";
/// Where the packaged services keep their state, and so where commands look without that.
pub const USUAL_STATE: &str = "/var/lib/ebbtide";
/// The names under which the binary acts as one of Slurm's commands.
pub const COMMANDS: [&str; 28] = [
    "sbatch", "srun", "salloc", "squeue", "sinfo", "scancel", "scontrol", "sacct", "sacctmgr",
    "sshare", "sprio", "sattach", "sbcast", "scrontab", "sdiag", "seff", "sreport", "sstat",
    "cbatch", "crun", "calloc", "cqueue", "cinfo", "ccancel", "ccontrol", "cacct", "cacctmgr",
    "ceff",
];
/// The name of the socket that commands connect to.
pub const SOCKET: &str = "ebbtide.sock";

/// Anyone may pass through it to the socket. All else in it is for the daemon alone.
pub struct StateDir {
    /// The absolute path.
    pub path: PathBuf,
    _lock: File,
}

impl StateDir {
    /// Creates it if need be, and keeps any other process in the same `role` out.
    pub fn open(path: &Path, role: &str) -> Result<StateDir> {
        let cannot = || format!("cannot use {} as the state directory", path.display());
        make_dir(path, 0o755).with_context(cannot)?;
        let mut lock = private()
            .write(true)
            .create(true)
            .open(path.join(format!("{role}.pid")))
            .with_context(cannot)?;
        if lock.try_lock().is_err() {
            bail!("another `ebbtide {role}` is running in {}", path.display());
        }
        // The id is for people and scripts, so a full disk need not stop the daemon here.
        let _ = lock
            .set_len(0)
            .and_then(|()| writeln!(lock, "{}", std::process::id()));
        Ok(StateDir {
            path: path.canonicalize().with_context(cannot)?,
            _lock: lock,
        })
    }

    /// Jobs find the commands here, whatever is installed on the node.
    pub fn link_commands(&self) -> Result<()> {
        link_commands(
            &self.path.join("bin"),
            &[&COMMANDS[..], &["ebbtide"]].concat(),
        )
    }

    /// Creates it with `mode` if it is missing.
    pub fn subdirectory(&self, name: &str, mode: u32) -> Result<PathBuf> {
        let path = self.path.join(name);
        make_dir(&path, mode).with_context(|| format!("cannot create {}", path.display()))?;
        Ok(path)
    }
}

/// A new directory gets exactly `mode`, whatever the umask.
fn make_dir(path: &Path, mode: u32) -> io::Result<()> {
    if path.is_dir() {
        return Ok(());
    }
    path.parent()
        .filter(|parent| *parent != Path::new(""))
        .map_or(Ok(()), |parent| make_dir(parent, 0o755))?;
    DirBuilder::new().recursive(true).mode(mode).create(path)?;
    fs::set_permissions(path, Permissions::from_mode(mode))
}

/// Options that create a file for its owner alone.
pub fn private() -> OpenOptions {
    let mut options = OpenOptions::new();
    options.mode(0o600);
    options
}

/// After a crash, the file is whole or absent.
pub fn write_secret(path: &Path, contents: &[u8]) -> Result<()> {
    let directory = path.parent().unwrap_or(path);
    let write = || {
        let mut draft = tempfile::NamedTempFile::new_in(directory)?;
        draft.write_all(contents)?;
        draft.as_file().sync_all()?;
        draft.persist(path)?;
        File::open(directory)?.sync_all()
    };
    write().with_context(|| format!("cannot write {}", path.display()))
}

/// A socket's address has room for only 107 bytes, so it is reached through its open directory.
fn by_short_path<T>(
    directory: &Path,
    name: &str,
    act: impl FnOnce(&str) -> io::Result<T>,
) -> io::Result<T> {
    let directory = OpenOptions::new()
        .read(true)
        .custom_flags(nix::libc::O_PATH)
        .open(directory)?;
    act(&format!("/proc/self/fd/{}/{name}", directory.as_raw_fd()))
}

/// Binds a socket in `directory`, in place of any that is there.
pub fn listen(directory: &Path, name: &str) -> io::Result<UnixListener> {
    by_short_path(directory, name, |path| {
        let _ = fs::remove_file(path);
        UnixListener::bind(path)
    })
}

/// Connects to a socket in `directory`.
pub fn connect(directory: &Path, name: &str) -> io::Result<tokio::net::UnixStream> {
    let stream = connect_blocking(directory, name)?;
    stream.set_nonblocking(true)?;
    tokio::net::UnixStream::from_std(stream)
}

/// The same, outside a runtime.
pub fn connect_blocking(directory: &Path, name: &str) -> io::Result<UnixStream> {
    by_short_path(directory, name, |path| UnixStream::connect(path))
}

/// Puts links to this binary in `directory`, and replaces nothing but other links.
pub fn link_commands(directory: &Path, names: &[&str]) -> Result<()> {
    let binary = std::env::current_exe()?;
    make_dir(directory, 0o755).with_context(|| format!("cannot create {}", directory.display()))?;
    let paths = names.iter().map(|name| directory.join(name));
    if let Some(path) = paths
        .clone()
        .find(|path| path.exists() && !path.is_symlink())
    {
        bail!(
            "{} exists and is not a link; remove it or choose another directory",
            path.display()
        );
    }
    for path in paths.filter(|path| path.read_link().ok().as_ref() != Some(&binary)) {
        // A job may run the command at any moment, so the link must never be missing.
        let draft = path.with_extension("new");
        let _ = fs::remove_file(&draft);
        let linked =
            std::os::unix::fs::symlink(&binary, &draft).and_then(|()| fs::rename(&draft, &path));
        linked.with_context(|| format!("cannot create {}", path.display()))?;
    }
    Ok(())
}
