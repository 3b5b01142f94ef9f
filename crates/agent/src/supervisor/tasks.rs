//! Starts a step's tasks, each with its environment and its streams. No shell sees any of it.

use std::collections::BTreeMap;
use std::fs::{self, File, OpenOptions};
use std::io::{self, Write};
use std::os::fd::OwnedFd;
use std::os::unix::fs::OpenOptionsExt;
use std::path::{Path, PathBuf};
use std::process::Command;

use anyhow::{Context, Result};
use ebbtide_protocol::messages::launching::Mpi;
use ebbtide_protocol::messages::{
    BATCH_STEP, Confinement, Frame, Launch, Setting, State, TaskUsage, frame,
};
use ebbtide_protocol::pattern::{self, Names};
use nix::fcntl::{FcntlArg, FdFlag, OFlag, fcntl};
use nix::sys::resource::Resource;
use nix::sys::signal::{Signal, kill, killpg};
use nix::sys::stat::{Mode, umask};
use nix::unistd::Pid;

use super::mpi::{Contact, MpiServer};
use super::owner::{Entry, Owner};
use super::recipe::Recipe;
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
    /// Once the tasks have started.
    owner: Option<Owner>,
    pub(super) mpi: Option<MpiServer>,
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
            owner: None,
            mpi: None,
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
        let owner = Owner::of(launch, self.confinement.most_processes)?;
        let payload = launch
            .payload
            .as_ref()
            .or(launch.step().request().payload.as_ref())
            .context("the job's script is lost")?;
        let script = match self.is_batch() {
            true => Some(self.write_script(&payload.script, &owner)?),
            false => None,
        };
        let ranks = launch.ranks();
        let prepared = self
            .enter_work_dir(&owner)
            .and_then(|()| Recipe::of(launch, payload, script, self.confinement));
        let mut recipe = prepared.inspect_err(|_| {
            // The output may be somewhere else, and is where its owner will look.
            let _ = owner.act(|| self.open_streams(ranks[0], true));
        })?;
        recipe.environment.set("PWD", &self.setting().work_dir);
        let mut contacts = self
            .start_mpi(&recipe, &owner)
            .context("cannot start the server for MPI")?
            .into_iter();
        for (local_rank, &rank) in ranks.iter().enumerate() {
            let terminal = launch.step().request().terminal.filter(|_| rank == 0);
            let gets_input = recipe.launching.input_rank.is_none_or(|own| own == rank);
            let [stdin, stdout, stderr] = owner.act(|| match terminal {
                Some(window) => self.open_terminal(window),
                None => self.open_streams(rank, gets_input),
            })?;
            let (mut command, mut entry) =
                recipe.task(rank, local_rank, contacts.next().unwrap_or_default())?;
            entry.has_terminal = terminal.is_some();
            command.stdin(stdin).stdout(stdout).stderr(stderr);
            owner.confine(&mut command, entry);
            let what = match self.is_batch() {
                true => "the script, or the interpreter after its #!".into(),
                false => command.get_program().to_string_lossy().into_owned(),
            };
            let child = command
                .spawn()
                .with_context(|| format!("cannot run {what}"))?;
            self.running.insert(child.id() as i32, rank);
        }
        self.owner = Some(owner);
        Ok(())
    }

    fn enter_work_dir(&self, owner: &Owner) -> Result<()> {
        let setting = self.setting();
        let node = &self.launch.own_part().node;
        umask(Mode::from_bits_truncate(setting.umask));
        owner.act(|| {
            std::env::set_current_dir(&setting.work_dir).with_context(|| {
                format!(
                    "cannot enter the working directory {} on {node}",
                    setting.work_dir
                )
            })
        })
    }

    fn start_mpi(&mut self, recipe: &Recipe, owner: &Owner) -> Result<Vec<Contact>> {
        if recipe.launching.mpi() == Mpi::None {
            return Ok(Vec::new());
        }
        let confine = |command: &mut Command, inherited| {
            let entry = Entry {
                inherited,
                limits: vec![(Resource::RLIMIT_NOFILE, u64::MAX)],
                ..recipe.entry(&recipe.environment)?
            };
            owner.confine(command, entry);
            Ok(())
        };
        let (server, contacts) = MpiServer::start(
            self.launch,
            &recipe.launching,
            &self.mpi_directory(),
            confine,
        )?;
        self.mpi = Some(server);
        Ok(contacts)
    }

    fn mpi_directory(&self) -> String {
        let name = format!("mpi.{}.{}", self.launch.key().step, self.launch.part);
        match self.confinement.temporary_dir.as_str() {
            "" => format!("/tmp/ebbtide-{name}-{:x}", self.launch.step().nonce),
            of_job => format!("{of_job}/.{name}"),
        }
    }

    /// Removes what MPI has left.
    pub(super) fn clear_up(&self) {
        if let (Some(owner), Some(_)) = (&self.owner, &self.mpi) {
            let _ = owner.act(|| Ok(fs::remove_dir_all(self.mpi_directory())?));
        }
    }

    pub(super) fn measure(&self) -> Vec<TaskUsage> {
        super::usage::measure(&self.running)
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

    fn open_streams(&mut self, rank: u32, gets_input: bool) -> Result<[OwnedFd; 3]> {
        let launch = self.launch;
        let setting = self.setting();
        if launch.key().is_hook() {
            let output = self.open_output(None, rank, frame::Kind::Stdout)?;
            return Ok([File::open("/dev/null")?.into(), output.try_clone()?, output]);
        }
        let names = Names::new(launch.spec(), launch.status(), launch.key().step);
        let names = names.for_task(&launch.own_part().node, launch.part as usize, rank);
        let path =
            |pattern: &str| (!pattern.is_empty()).then(|| names.path(&setting.work_dir, pattern));
        let output = path(if self.is_batch() {
            pattern::batch_output(launch.spec())
        } else {
            &setting.stdout
        });
        // These would be the supervisor's own.
        let is_standard = |path: &PathBuf| pattern::standard_stream(path).is_some();
        let output = output.map(|own| {
            if is_standard(&own) {
                "/dev/null".into()
            } else {
                own
            }
        });
        let errors = match path(&setting.stderr).filter(|own| !is_standard(own)) {
            None if self.is_batch() => output.clone(),
            named => named,
        };
        let stderr = self.open_output(errors.as_deref(), rank, frame::Kind::Stderr)?;
        if errors.is_some() && self.error_file.is_none() {
            self.error_file = Some(stderr.try_clone()?.into());
        }
        let stdout = self.open_output(output.as_deref(), rank, frame::Kind::Stdout)?;
        let stdin = match path(&setting.stdin)
            .filter(|own| !is_standard(own))
            .or((self.is_batch() || !gets_input).then(|| "/dev/null".into()))
        {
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
            None => self.streams.report(Frame {
                rank: self.launch.ranks()[0],
                kind: Some(frame::Kind::Stderr(format!("{line}\n").into())),
                ..Frame::default()
            }),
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
