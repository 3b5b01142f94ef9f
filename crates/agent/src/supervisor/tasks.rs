//! Starts a step's tasks, each with its environment and its streams. No shell sees any of it.

use std::collections::BTreeMap;
use std::ffi::{OsStr, OsString};
use std::fs::{self, File, OpenOptions};
use std::io::{self, Write};
use std::os::fd::OwnedFd;
use std::os::unix::ffi::OsStrExt;
use std::os::unix::fs::OpenOptionsExt;
use std::path::{Path, PathBuf};
use std::process::Command;

use anyhow::{Context, Result};
use ebbtide_protocol::environment::Environment;
use ebbtide_protocol::messages::{BATCH_STEP, Confinement, Launch, Setting, State, frame};
use ebbtide_protocol::pattern::{self, Names};
use nix::fcntl::{FcntlArg, FdFlag, OFlag, fcntl};
use nix::sys::signal::{Signal, kill, killpg};
use nix::sys::stat::{Mode, umask};
use nix::unistd::Pid;

use super::owner::Owner;
use super::streams::Streams;
use crate::journal::StepFiles;

pub(super) struct Tasks<'a> {
    launch: &'a Launch,
    confinement: &'a Confinement,
    /// The rank of each process that has not ended.
    running: BTreeMap<i32, u32>,
    /// Tasks that name the same file write to it through one descriptor.
    files: BTreeMap<PathBuf, File>,
    /// Where the first task's errors go: to a file, or else to `srun`.
    error_file: Option<File>,
    streams: Streams,
}

impl<'a> Tasks<'a> {
    pub(super) fn new(
        launch: &'a Launch,
        confinement: &'a Confinement,
        streams: Streams,
    ) -> Tasks<'a> {
        Tasks {
            launch,
            confinement,
            running: BTreeMap::new(),
            files: BTreeMap::new(),
            error_file: None,
            streams,
        }
    }

    fn is_batch(&self) -> bool {
        self.launch.key().step == BATCH_STEP
    }

    fn setting(&self) -> &'a Setting {
        self.launch
            .step()
            .request()
            .setting
            .as_ref()
            .unwrap_or(self.launch.spec().setting())
    }

    pub(super) fn start(&mut self) -> Result<()> {
        let launch = self.launch;
        let setting = self.setting();
        let owner = Owner::of(launch, self.confinement.most_processes)?;
        let payload = launch
            .payload
            .as_ref()
            .or(launch.step().request().payload.as_ref())
            .context("the job's script is lost")?;
        let mut words: Vec<OsString> = payload
            .arguments
            .iter()
            .map(|word| OsStr::from_bytes(word).into())
            .collect();
        if self.is_batch() {
            words.insert(0, self.write_script(&payload.script, &owner)?.into());
        }
        let mut environment = Environment::inherit(&payload.environment);
        environment.describe_launch(launch);
        environment.use_state(&self.confinement.state_dir);
        environment.set("PWD", &setting.work_dir);

        umask(Mode::from_bits_truncate(setting.umask));
        let entered = owner.act(|| {
            let entered = std::env::set_current_dir(&setting.work_dir);
            entered.with_context(|| {
                format!(
                    "cannot enter the working directory {} on {}",
                    setting.work_dir,
                    launch.own_part().node
                )
            })
        });
        if let Err(error) = entered {
            // The output may be somewhere else, and is where its owner will look.
            let _ = owner.act(|| self.open_streams(launch.ranks().start));
            return Err(error);
        }
        for (local_rank, rank) in launch.ranks().enumerate() {
            let terminal = if rank == 0 {
                launch.step().request().terminal
            } else {
                None
            };
            let [stdin, stdout, stderr] = owner.act(|| match terminal {
                Some(window) => self.open_terminal(window),
                None => self.open_streams(rank),
            })?;
            environment.describe_task(launch, local_rank, self.confinement);
            let mut command = Command::new(words.first().context("the step has no command")?);
            command
                .args(&words[1..])
                .stdin(stdin)
                .stdout(stdout)
                .stderr(stderr);
            let cgroups = self
                .confinement
                .cgroup_files
                .iter()
                .map(|file| OpenOptions::new().write(true).open(file));
            owner.confine(
                &mut command,
                cgroups
                    .collect::<io::Result<_>>()
                    .context("cannot enter the job's cgroup")?,
                terminal.is_some(),
                environment.entries().context("a variable holds a NUL")?,
            );
            let what = if self.is_batch() {
                "the script, or the interpreter after its #!".into()
            } else {
                words[0].to_string_lossy()
            };
            let child = command
                .spawn()
                .with_context(|| format!("cannot run {what}"))?;
            self.running.insert(child.id() as i32, rank);
        }
        Ok(())
    }

    /// The agent removes it with the journal.
    fn write_script(&self, script: &[u8], owner: &Owner) -> Result<PathBuf> {
        let path = StepFiles::of(Path::new(&self.confinement.state_dir), self.launch.key()).script;
        let write = || {
            let _ = fs::remove_file(&path);
            let mut file = OpenOptions::new()
                .write(true)
                .create_new(true)
                .mode(0o500)
                .open(&path)?;
            file.write_all(script)?;
            std::os::unix::fs::fchown(file, Some(owner.uid.as_raw()), None)
        };
        write().with_context(|| format!("cannot write the script to {}", path.display()))?;
        Ok(path)
    }

    fn open_streams(&mut self, rank: u32) -> Result<[OwnedFd; 3]> {
        let launch = self.launch;
        let setting = self.setting();
        let names = Names::new(launch.spec(), launch.status(), launch.key().step);
        let names = names.for_task(&launch.own_part().node, launch.part as usize, rank);
        let path =
            |pattern: &str| (!pattern.is_empty()).then(|| names.path(&setting.work_dir, pattern));
        let output = path(if self.is_batch() {
            pattern::batch_output(launch.spec())
        } else {
            &setting.stdout
        });
        let errors = match path(&setting.stderr) {
            None if self.is_batch() => output.clone(),
            named => named,
        };
        let stderr = self.open_output(errors.as_deref(), rank, frame::Kind::Stderr)?;
        if errors.is_some() && self.error_file.is_none() {
            self.error_file = Some(stderr.try_clone()?.into());
        }
        let stdout = self.open_output(output.as_deref(), rank, frame::Kind::Stdout)?;
        let stdin = match path(&setting.stdin).or(self.is_batch().then(|| "/dev/null".into())) {
            Some(path) => open(OpenOptions::new().read(true), &path)?.into(),
            None => io::pipe().and_then(|(reader, writer)| {
                self.streams.feed(writer.into()).map(|()| reader.into())
            })?,
        };
        Ok([stdin, stdout, stderr])
    }

    fn open_output(
        &mut self,
        path: Option<&Path>,
        rank: u32,
        kind: fn(Vec<u8>) -> frame::Kind,
    ) -> Result<OwnedFd> {
        let Some(path) = path else {
            let (reader, writer) = io::pipe()?;
            self.streams.collect(reader.into(), rank, kind)?;
            return Ok(writer.into());
        };
        if !self.files.contains_key(path) {
            let file = open(OpenOptions::new().append(true).create(true), path)?;
            if !self.setting().append
                && !self.launch.status().may_have_run_before()
                && file.metadata()?.is_file()
            {
                file.set_len(0)?;
            }
            self.files.insert(path.into(), file);
        }
        Ok(self.files[path].try_clone()?.into())
    }

    fn open_terminal(&self, window: ebbtide_protocol::messages::Window) -> Result<[OwnedFd; 3]> {
        let terminal = nix::pty::openpty(None, None).context("cannot open a terminal")?;
        for end in [&terminal.master, &terminal.slave] {
            fcntl(end, FcntlArg::F_SETFD(FdFlag::FD_CLOEXEC))?;
        }
        self.streams.attach_terminal(terminal.master, window)?;
        Ok([
            terminal.slave.try_clone()?,
            terminal.slave.try_clone()?,
            terminal.slave,
        ])
    }

    pub(super) fn have_all_ended(&self) -> bool {
        self.running.is_empty()
    }

    /// The rank of the task, if the process was one.
    pub(super) fn note_exit(&mut self, process: i32) -> Option<u32> {
        self.running.remove(&process)
    }

    /// As in Slurm, a batch script's signal is for its shell alone.
    pub(super) fn signal(&self, signal: Signal) {
        for &process in self.running.keys() {
            let _ = if self.is_batch() {
                kill(Pid::from_raw(process), signal)
            } else {
                killpg(Pid::from_raw(process), signal)
            };
        }
    }

    pub(super) fn announce_stop(&self, cause: State) {
        let key = self.launch.key();
        let node = &self.launch.own_part().node;
        let now = jiff::ZonedDateTime::now();
        let subject = if self.is_batch() {
            format!("JOB {}", key.job)
        } else {
            format!("STEP {}.{}", key.job, key.step)
        };
        let why = match cause {
            State::Timeout => " DUE TO TIME LIMIT",
            State::Preempted => " DUE TO PREEMPTION",
            State::Requeued => " DUE TO JOB REQUEUE",
            State::NodeFail => " DUE TO NODE FAILURE",
            _ => "",
        };
        if self.launch.part == 0 {
            self.say(&format!(
                "ebbtide: error: *** {subject} ON {node} CANCELLED AT {}{why} ***",
                now.strftime("%FT%T")
            ));
        }
    }

    /// Adds a line to the first task's standard error.
    pub(super) fn say(&self, line: &str) {
        match self.error_file.as_ref() {
            // A full pipe would hold up the supervisor, and with it the time limit.
            Some(file) if !file.metadata().is_ok_and(|file| file.is_file()) => {}
            Some(mut file) => drop(file.write_all(format!("{line}\n").as_bytes())),
            None => self
                .streams
                .report_error(self.launch.ranks().start, format!("{line}\n")),
        }
    }
}

/// A named pipe with nobody at its other end must not hang the supervisor.
fn open(options: &mut OpenOptions, path: &Path) -> Result<File> {
    let file = options
        .custom_flags(OFlag::O_NONBLOCK.bits())
        .open(path)
        .with_context(|| format!("cannot open {}", path.display()))?;
    fcntl(&file, FcntlArg::F_SETFL(OFlag::O_APPEND))?;
    Ok(file)
}
