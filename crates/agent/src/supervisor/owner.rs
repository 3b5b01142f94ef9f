//! The user whose job it is. Every path that the job names is opened with that user's rights.

use std::ffi::{CString, c_char};
use std::fs::File;
use std::io::{self, Write};
use std::os::fd::OwnedFd;
use std::os::unix::process::CommandExt;
use std::process::Command;

use anyhow::{Context, Result, ensure};
use ebbtide_protocol::messages::Launch;
use nix::fcntl::{FcntlArg, FdFlag, fcntl};
use nix::sys::resource::{Resource, getrlimit, setrlimit};
use nix::sys::signal::{SigHandler, Signal, signal};
use nix::unistd::{self, Gid, Pid, Uid, User};

use super::placement::Place;
use crate::processors::cpu_set;

#[derive(Clone)]
pub(super) struct Owner {
    pub(super) uid: Uid,
    gid: Gid,
    /// `None` if the supervisor is that user already.
    groups: Option<Vec<Gid>>,
    /// The soft and hard limits on descriptors that its tasks get.
    descriptors: (u64, u64),
}

/// What a process of the job is given as it starts.
#[derive(Default)]
pub(super) struct Entry {
    pub(super) environment: Vec<CString>,
    /// The files by which it enters them.
    pub(super) cgroups: Vec<File>,
    /// Beside its three streams.
    pub(super) inherited: Vec<OwnedFd>,
    pub(super) place: Place,
    /// Soft ones. None goes above the agent's hard one.
    pub(super) limits: Vec<(Resource, u64)>,
    /// Lines for its standard error, each with what goes before and after its process id.
    pub(super) announcements: Vec<(String, String)>,
    pub(super) has_terminal: bool,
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
        // Each task takes up to five of the supervisor's.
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

    /// The command will run in a session of its own, and as the owner for good. It gets just the
    /// entry's environment and its own process id, so it must have been given none.
    #[allow(
        unsafe_code,
        reason = "the standard library has no other way to act between fork and exec"
    )]
    pub(super) fn confine(&self, command: &mut Command, mut entry: Entry) {
        unsafe extern "C" {
            static mut environ: *const *const c_char;
        }
        let owner = self.clone();
        let prepare = move || -> io::Result<()> {
            let process = unistd::getpid();
            entry
                .environment
                .push(CString::new(format!("SLURM_TASK_PID={process}"))?);
            let variables = entry.environment.iter().map(|own| own.as_ptr());
            let variables = variables.chain([std::ptr::null()]);
            // SAFETY: this process has one thread, and the list and its entries last until the
            // exec.
            unsafe { environ = variables.collect::<Vec<_>>().leak().as_ptr() };
            for mut file in &entry.cgroups {
                file.write_all(b"0")?;
            }
            for descriptor in &entry.inherited {
                fcntl(descriptor, FcntlArg::F_SETFD(FdFlag::empty()))?;
            }
            unistd::setsid()?;
            take_place(&entry.place)?;
            for (before, after) in &entry.announcements {
                unistd::write(
                    io::stderr(),
                    format!("{before} [{process}]: {after}\n").as_bytes(),
                )?;
            }
            let (soft, hard) = owner.descriptors;
            setrlimit(Resource::RLIMIT_NOFILE, soft, hard)?;
            for &(resource, soft) in &entry.limits {
                let (_, hard) = getrlimit(resource)?;
                setrlimit(resource, soft.min(hard), hard)?;
            }
            // A signal that the daemon was started to ignore could not even be trapped.
            for ignored in Signal::iterator() {
                // SAFETY: the default is no handler.
                let _ = unsafe { signal(ignored, SigHandler::SigDfl) };
            }
            if entry.has_terminal {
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

#[allow(unsafe_code, reason = "no library wraps set_mempolicy")]
fn take_place(place: &Place) -> io::Result<()> {
    use nix::libc::{MPOL_BIND, MPOL_PREFERRED, SYS_set_mempolicy, syscall};
    if !place.cpus.is_empty() {
        nix::sched::sched_setaffinity(Pid::from_raw(0), &cpu_set(&place.cpus)?)?;
    }
    if let Some(&last) = place.memory_nodes.iter().max() {
        let mut mask = vec![0_u64; last as usize / 64 + 1];
        for &node in &place.memory_nodes {
            mask[node as usize / 64] |= 1 << (node % 64);
        }
        let mode = if place.only_prefers_memory {
            MPOL_PREFERRED
        } else {
            MPOL_BIND
        };
        // SAFETY: the kernel reads one bit less than it is told, and so just the mask.
        nix::Error::result(unsafe {
            syscall(SYS_set_mempolicy, mode, mask.as_ptr(), mask.len() * 64 + 1)
        })?;
    }
    Ok(())
}
