//! The steps on this node, each with its journal and its supervisor.
//!
//! A journal is locked before its supervisor exists, and the supervisor inherits the lock. So a journal that
//! is locked has a live supervisor, and one that is not says whether any task was ever started.

use std::collections::BTreeMap;
use std::fs::{self, File};
use std::io::Write;
use std::os::fd::OwnedFd;
use std::os::unix::process::CommandExt;
use std::path::PathBuf;
use std::process::{Child, Command, Stdio};

use anyhow::{Context, Result};
use itertools::Itertools;
use prost::Message;
use tokio::io::{AsyncReadExt, AsyncWriteExt};
use tokio::sync::mpsc::{UnboundedReceiver, UnboundedSender};

use super::Event;
use super::cgroups::{self, Cgroups};
use super::hardware::Gpu;
use crate::protocol::{
    Answer, Confinement, Instruction, Journal, Launch, Output, Report, State, StepKey, StepResult,
    instruction, report,
};
use crate::state_dir::{self, StateDir};

pub(super) struct Steps {
    state: PathBuf,
    journals: PathBuf,
    cgroups: Cgroups,
    /// By job, run and step. Each has its result once its supervisor has gone.
    known: BTreeMap<(u64, u32, u32), Option<StepResult>>,
    pub(super) gpus: Vec<Gpu>,
    events: UnboundedSender<Event>,
}

impl StepKey {
    pub(crate) fn file_name(&self) -> String {
        format!("{}.{}.{}", self.job, self.run, self.step)
    }

    fn order(&self) -> (u64, u32, u32) {
        (self.job, self.run, self.step)
    }

    fn socket_name(&self) -> String {
        self.file_name() + ".sock"
    }
}

impl Steps {
    /// Takes over what earlier agents have left.
    pub(super) fn find(directory: &StateDir, node: &str, events: UnboundedSender<Event>) -> Result<Steps> {
        directory.subdirectory("scripts", 0o711)?;
        let (state, journals) = (directory.path.clone(), directory.subdirectory("steps", 0o700)?);
        let mut steps = Steps {
            cgroups: Cgroups::open(node, &state),
            state,
            journals,
            known: BTreeMap::new(),
            gpus: Vec::new(),
            events,
        };
        for entry in fs::read_dir(&steps.journals)? {
            let name = entry?.file_name();
            let numbers =
                name.to_string_lossy().split('.').map(|number| number.parse::<u64>().ok()).collect_tuple();
            let Some((Some(job), Some(run), Some(step))) = numbers else { continue };
            let (key, is_abandoned) = (
                StepKey { job, run: run as u32, step: step as u32 },
                File::open(steps.journals.join(name))?.try_lock().is_ok(),
            );
            match steps.journal(key) {
                // The controller orders it again.
                Some(journal) if is_abandoned && !journal.begun => steps.remove_files(key),
                _ => steps.follow(key, None),
            }
        }
        Ok(steps)
    }

    pub(super) fn keys(&self) -> Vec<StepKey> {
        self.known.keys().map(|&(job, run, step)| StepKey { job, run, step }).collect()
    }

    pub(super) fn results(&self) -> impl Iterator<Item = &StepResult> {
        self.known.values().flatten()
    }

    pub(super) fn is_busy(&self) -> bool {
        self.known.values().any(Option::is_none)
    }

    pub(super) fn isolation(&self) -> String {
        self.cgroups.to_string()
    }

    /// Returns the result if it could not be started. A step that is known is never started again.
    pub(super) fn launch(&mut self, launch: Launch) -> Option<StepResult> {
        let key = launch.key();
        if self.known.contains_key(&key.order()) {
            return None;
        }
        match self.start_supervisor(launch) {
            Ok(supervisor) => self.follow(key, Some(supervisor)),
            Err(error) => {
                self.known.insert(
                    key.order(),
                    Some(StepResult { is_node_at_fault: true, ..lost(key, &format!("{error:#}")) }),
                );
                self.clear_job_if_idle(key, self.cgroups.directories(key));
            }
        }
        self.known[&key.order()].clone()
    }

    fn start_supervisor(&self, launch: Launch) -> Result<Child> {
        let (key, (_, share)) = (launch.key(), launch.own_share());
        let cgroups = (!key.is_hook()).then(|| self.cgroups.prepare(key, share, &self.gpus)).transpose();
        let (cgroup_files, oom_file) = cgroups.context("cannot make the job's cgroup")?.unwrap_or_default();
        let gpu_names = self.gpus.iter().map(|gpu| gpu.name.clone()).collect();
        let confinement =
            Confinement { cgroup_files, oom_file, gpu_names, state_dir: self.state.to_string_lossy().into() };
        let (path, entry) = (
            self.journals.join(key.file_name()),
            Journal { launch: Some(launch), confinement: Some(confinement), ..Journal::default() },
        );
        let write = || {
            let mut journal = state_dir::private().read(true).append(true).create_new(true).open(&path)?;
            journal.lock()?;
            journal.write_all(&entry.encode_to_vec())?;
            Ok::<_, std::io::Error>((journal, state_dir::listen(&self.journals, &key.socket_name())?))
        };
        let (journal, socket) = write().with_context(|| format!("cannot write {}", path.display()))?;
        // This path is the running binary, even after an upgrade has replaced its file.
        let mut command = Command::new("/proc/self/exe");
        command
            .arg0("ebbtide")
            .args(["supervise", &key.file_name()])
            .env_remove("EBBTIDE_TOKEN")
            .current_dir("/");
        command
            .stdin(journal)
            .stdout(OwnedFd::from(socket))
            .stderr(Stdio::null())
            .spawn()
            .context("cannot start a supervisor")
    }

    fn follow(&mut self, key: StepKey, child: Option<Child>) {
        self.known.insert(key.order(), None);
        let (path, events) = (self.journals.join(key.file_name()), self.events.clone());
        std::thread::spawn(move || {
            let _ = child.map_or_else(|| File::open(path)?.lock(), |mut child| child.wait().map(drop));
            let _ = events.send(Event::Ended(key));
        });
    }

    fn journal(&self, key: StepKey) -> Option<Journal> {
        Journal::decode(&*fs::read(self.journals.join(key.file_name())).ok()?).ok()
    }

    /// The step's supervisor has gone.
    pub(super) fn conclude(&mut self, key: StepKey) -> Option<StepResult> {
        let journal = self.journal(key).unwrap_or_default();
        let directories = cgroups::directories_of(&journal.confinement.unwrap_or_default());
        let result = journal.result.unwrap_or_else(|| {
            if directories.is_empty() {
                cgroups::kill_groups(&journal.process_groups, key.job);
            }
            StepResult {
                is_node_at_fault: !journal.begun,
                ..lost(key, "its supervisor has gone without a result")
            }
        });
        *self.known.get_mut(&key.order())? = Some(result.clone());
        self.clear_job_if_idle(key, directories);
        Some(result)
    }

    fn clear_job_if_idle(&self, StepKey { job, run, .. }: StepKey, directories: Vec<PathBuf>) {
        if self.known.range((job, run, 0)..=(job, run, u32::MAX)).all(|(_, result)| result.is_some()) {
            directories.iter().for_each(|directory| cgroups::clear(directory));
        }
    }

    pub(super) fn forget(&mut self, key: StepKey) {
        if self.known.get(&key.order()).is_some_and(Option::is_some) {
            self.known.remove(&key.order());
            self.remove_files(key);
        }
    }

    fn remove_files(&self, key: StepKey) {
        for path in [
            self.state.join("scripts").join(key.file_name()),
            self.journals.join(key.socket_name()),
            self.journals.join(key.file_name()),
        ] {
            let _ = fs::remove_file(path);
        }
    }

    /// An answer, if one is wanted, goes to `reports`.
    pub(super) fn instruct(&self, instruction: Instruction, reports: Option<UnboundedSender<Report>>) {
        let connection =
            state_dir::connect(&self.journals, &instruction.key.unwrap_or_default().socket_name());
        tokio::spawn(async move {
            let exchange = async {
                let (mut connection, mut answer) = (connection?, Vec::new());
                connection.write_all(&instruction.encode_to_vec()).await?;
                connection.shutdown().await?;
                connection.read_to_end(&mut answer).await?;
                anyhow::Ok(Output::decode_length_delimited(&*answer)?)
            };
            let answer = Answer { id: instruction.id, output: exchange.await.ok() };
            if let Some(reports) = reports.filter(|_| answer.id != 0) {
                let _ = reports.send(Report { kind: Some(report::Kind::Answer(answer)) });
            }
        });
    }

    /// Their journals stay, and the controller requeues the jobs when it next hears of them.
    pub(super) async fn stop_all(&mut self, inbox: &mut UnboundedReceiver<Event>) {
        for key in self.keys() {
            self.instruct(
                Instruction {
                    key: Some(key),
                    id: 0,
                    kind: Some(instruction::Kind::Stop(State::NodeFail.into())),
                },
                None,
            );
        }
        while self.is_busy()
            && let Some(event) = inbox.recv().await
        {
            if let Event::Ended(key) = event {
                self.conclude(key);
            }
        }
    }
}

fn lost(key: StepKey, failure: &str) -> StepResult {
    StepResult {
        key: Some(key),
        stopped_for: Some(State::NodeFail.into()),
        failure: failure.into(),
        ended: crate::now(),
        ..StepResult::default()
    }
}
