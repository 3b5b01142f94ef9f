//! The user whose job it is. Every path that the job names is opened with that user's rights.

use std::ffi::{CString, c_char};
use std::fs::File;
use std::io::{self, Write};
use std::os::unix::process::CommandExt;
use std::process::Command;

use anyhow::{Context, Result, ensure};
use ebbtide_protocol::messages::Launch;
use nix::sys::resource::{Resource, getrlimit, setrlimit};
use nix::sys::signal::{SigHandler, Signal, signal};
use nix::unistd::{self, Gid, Uid, User};

#[derive(Clone)]
pub(super) struct Owner {
    pub(super) uid: Uid,
    gid: Gid,
    /// `None` if the supervisor is that user already.
    groups: Option<Vec<Gid>>,
    /// The soft and hard limits on descriptors that its tasks get.
    descriptors: (u64, u64),
}

impl Owner {
    /// The site's own hooks run as the agent does.
    pub(super) fn of(launch: &Launch, most_processes: u64) -> Result<Owner> {
        if most_processes > 0 {
            let (soft, hard) = getrlimit(Resource::RLIMIT_NPROC)?;
            setrlimit(
                Resource::RLIMIT_NPROC,
                soft.min(most_processes),
                hard.min(most_processes),
            )?;
        }
        let spec = launch.spec();
        let own = unistd::geteuid();
        let (uid, gid) = if launch.key().is_hook() {
            (own, unistd::getegid())
        } else {
            (spec.uid.into(), spec.gid.into())
        };
        // Each task takes three of the supervisor's.
        let descriptors @ (_, most) = getrlimit(Resource::RLIMIT_NOFILE)?;
        setrlimit(Resource::RLIMIT_NOFILE, most, most)?;
        if uid == own {
            return Ok(Owner {
                uid,
                gid,
                groups: None,
                descriptors,
            });
        }
        ensure!(
            own.is_root(),
            "this node's agent does not run as root, so it cannot run a job of {}",
            spec.user
        );
        let groups = match User::from_uid(uid).context("cannot look up the job's owner")? {
            Some(user) => unistd::getgrouplist(&CString::new(user.name)?, gid)?,
            None => vec![gid],
        };
        Ok(Owner {
            uid,
            gid,
            groups: Some(groups),
            descriptors,
        })
    }

    /// The process has one thread, so nothing else runs with these rights meanwhile.
    pub(super) fn act<T>(&self, action: impl FnOnce() -> Result<T>) -> Result<T> {
        let Some(groups) = &self.groups else {
            return action();
        };
        unistd::setgroups(groups)
            .and_then(|()| unistd::setegid(self.gid))
            .and_then(|()| unistd::seteuid(self.uid))?;
        let outcome = action();
        unistd::seteuid(unistd::getuid()).and_then(|()| unistd::setegid(unistd::getgid()))?;
        outcome
    }

    /// The command will run in a session of its own, in the cgroups of these files, and as the
    /// owner for good. It gets just this environment and its own process id, so it must have been
    /// given none.
    #[allow(
        unsafe_code,
        reason = "the standard library has no other way to act between fork and exec"
    )]
    pub(super) fn confine(
        &self,
        command: &mut Command,
        cgroups: Vec<File>,
        has_terminal: bool,
        mut environment: Vec<CString>,
    ) {
        unsafe extern "C" {
            static mut environ: *const *const c_char;
        }
        let owner = self.clone();
        let prepare = move || -> io::Result<()> {
            environment.push(CString::new(format!(
                "SLURM_TASK_PID={}",
                unistd::getpid()
            ))?);
            let entries = environment
                .iter()
                .map(|entry| entry.as_ptr())
                .chain([std::ptr::null()]);
            // SAFETY: this process has one thread, and the list and its entries last until the
            // exec.
            unsafe { environ = entries.collect::<Vec<_>>().leak().as_ptr() };
            cgroups
                .iter()
                .try_for_each(|mut file| file.write_all(b"0"))?;
            unistd::setsid()?;
            setrlimit(
                Resource::RLIMIT_NOFILE,
                owner.descriptors.0,
                owner.descriptors.1,
            )?;
            // A signal that the daemon was started to ignore could not even be trapped.
            for ignored in Signal::iterator() {
                // SAFETY: the default is no handler.
                let _ = unsafe { signal(ignored, SigHandler::SigDfl) };
            }
            if has_terminal {
                // SAFETY: the request takes no pointer.
                nix::Error::result(unsafe { nix::libc::ioctl(0, nix::libc::TIOCSCTTY, 0) })?;
            }
            if let Some(groups) = &owner.groups {
                unistd::setgroups(groups)
                    .and_then(|()| unistd::setgid(owner.gid))
                    .and_then(|()| unistd::setuid(owner.uid))?;
            }
            Ok(())
        };
        // SAFETY: the process that forks has one thread, so no lock is held that `prepare` could
        // need.
        unsafe { command.pre_exec(prepare) };
    }
}
