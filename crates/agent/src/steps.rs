//! The steps on this node, each with its journal and its supervisor.
//!
//! A journal is locked before its supervisor exists, and the supervisor inherits the lock. So a
//! journal that is locked has a live supervisor, and one that is not says whether any task was ever
//! started.

use std::collections::{BTreeMap, BTreeSet};
use std::fs::File;
use std::io::Write;
use std::os::fd::OwnedFd;
use std::path::PathBuf;
use std::process::Stdio;

use anyhow::{Context, Result};
use ebbtide_host::processes;
use ebbtide_protocol::messages::{
    Answer, BATCH_STEP, Confinement, Instruction, Journal, Launch, Output, Report, State, StepKey,
    StepResult, Tenancy, instruction, report,
};
use ebbtide_protocol::state_dir::{self, StateDir};
use nix::sys::signal::{Signal, kill};
use nix::unistd::Pid;
use prost::Message;
use tokio::io::{AsyncReadExt, AsyncWriteExt};
use tokio::process::{Child, Command};
use tokio::sync::mpsc::{UnboundedReceiver, UnboundedSender};

use crate::cgroups::{self, Cgroups};
use crate::event::Event;
use crate::gpus::Gpus;
use crate::journal::{self, JOURNALS, SCRIPTS, Stage, StepFiles};
use crate::processors::Processors;
use crate::tenants::{Tenants, run_of};

/// What the cgroups of a job's logins go by, in place of a step's number.
const LOGINS: u32 = u32::MAX - 3;

pub(crate) struct Steps {
    state: PathBuf,
    journals: PathBuf,
    cgroups: Cgroups,
    /// By job, run and step. Each has its result once its supervisor has gone.
    known: BTreeMap<StepKey, Option<StepResult>>,
    /// The supervisors whose journals have been removed from under them.
    orphans: BTreeMap<StepKey, Pid>,
    pub(crate) tenants: Tenants,
    /// The runs that are over, and have a step here that is not.
    leaving: BTreeSet<StepKey>,
    pub(crate) gpus: Gpus,
    /// As the node is declared.
    pub(crate) cpus: u32,
    events: UnboundedSender<Event>,
}

impl Steps {
    /// Takes over what earlier agents have left.
    pub(crate) fn find(
        directory: &StateDir,
        node: &str,
        shares_host: bool,
        events: UnboundedSender<Event>,
    ) -> Result<Steps> {
        directory.subdirectory(SCRIPTS, 0o711)?;
        let state = directory.path.clone();
        let journals = directory.subdirectory(JOURNALS, 0o700)?;
        let mut steps = Steps {
            cgroups: Cgroups::open(node, &state),
            state,
            journals,
            known: BTreeMap::new(),
            orphans: BTreeMap::new(),
            tenants: Tenants::find(directory, shares_host)?,
            leaving: BTreeSet::new(),
            gpus: Gpus::default(),
            cpus: 0,
            events,
        };
        for (process, name, journal) in processes::with_removed_input(&steps.journals) {
            let Some(key) = journal::key_of_file(&name) else {
                continue;
            };
            tracing::warn!(
                "the journal {} has been removed; its step runs on",
                steps.files(key).journal.display()
            );
            steps.orphans.insert(key, process);
            steps.adopt(key, Some(journal));
        }
        for key in StepFiles::keys(&steps.state)? {
            if steps.known.contains_key(&key) {
                continue;
            }
            let files = steps.files(key);
            let locked = File::open(&files.journal)
                .ok()
                .filter(|journal| journal.try_lock().is_err());
            if locked.is_none() && matches!(files.stage(), Stage::Ordered) {
                // The controller orders it again.
                files.remove();
            } else {
                steps.tenants.note_step(key, files.own_cpus());
                steps.adopt(key, locked);
            }
        }
        Ok(steps)
    }

    pub(crate) fn keys(&self) -> Vec<StepKey> {
        self.known.keys().copied().collect()
    }

    pub(crate) fn results(&self) -> impl Iterator<Item = &StepResult> {
        self.known.values().flatten()
    }

    pub(crate) fn is_busy(&self) -> bool {
        self.known.values().any(Option::is_none)
    }

    pub(crate) fn isolation(&self) -> String {
        self.cgroups.to_string()
    }

    /// Returns the result if it could not be started. A step that is known is never started again.
    pub(crate) fn launch(&mut self, launch: Launch) -> Option<StepResult> {
        let key = launch.key();
        if self.known.contains_key(&key) {
            return None;
        }
        match self.start_supervisor(launch) {
            Ok(supervisor) => self.follow(key, supervisor),
            Err(error) => {
                self.known.insert(
                    key,
                    Some(StepResult {
                        is_node_at_fault: true,
                        ..lost(key, &format!("{error:#}"))
                    }),
                );
                self.cgroups.remove_step(key);
                self.tenants.forget_step(key);
                self.clear_job_if_idle(key);
            }
        }
        self.known[&key].clone()
    }

    /// Returns the files by which a login enters the run's cgroups, which then last until its end.
    pub(crate) fn admit_login(
        &mut self,
        key: StepKey,
        mut tenancy: Tenancy,
    ) -> Result<Confinement> {
        let key = StepKey {
            step: LOGINS,
            ..key
        };
        let cpus = self.tenants.machine.among(&tenancy.used);
        let confinement = self.confine(key, &tenancy, cpus)?;
        tenancy.has_logins = true;
        self.tenants.save(key, tenancy)?;
        Ok(confinement)
    }

    fn confine(&self, key: StepKey, tenancy: &Tenancy, cpus: Processors) -> Result<Confinement> {
        let all = self.tenants.machine.0.len();
        let shares_cpus = self.tenants.shares_host || self.cpus as usize > all;
        let needs_quota = shares_cpus || !self.cgroups.has_cpusets();
        let prepared =
            self.cgroups
                .prepare(key, tenancy.share(), self.cpus, needs_quota, &self.gpus);
        let mut confinement = prepared.context("cannot make the job's cgroup")?;
        if !self.tenants.shares_host {
            let added = self
                .cgroups
                .add_cpuset(key, &tenancy.used, &cpus.ids(), &mut confinement);
            added.context("cannot make the job's cpuset")?;
        }
        Ok(Confinement {
            cpus: cpus.0,
            shares_cpus,
            temporary_dir: tenancy.temporary_dir.clone(),
            ..confinement
        })
    }

    fn start_supervisor(&mut self, launch: Launch) -> Result<Child> {
        let key = launch.key();
        let (_, share) = launch.own_share();
        let mut confinement = if key.is_hook() {
            Confinement {
                gpus: self.gpus.as_seen(&[]),
                ..Confinement::default()
            }
        } else {
            let tenancy = self
                .tenants
                .admit(key, launch.spec(), share, self.cpus, &self.gpus)?;
            let cpus = self.tenants.cpus_of_step(&launch, &tenancy, &self.gpus);
            self.confine(key, &tenancy, cpus)?
        };
        if launch.may_pause && !key.is_hook() {
            let added = self.cgroups.add_freezer(key, &mut confinement);
            added.context("cannot make the step's freezer")?;
        }
        let confinement = Confinement {
            state_dir: self.state.to_string_lossy().into(),
            vendor: self.gpus.vendor.into(),
            has_unlike_gpus: self.gpus.are_unlike,
            ..confinement
        };
        let path = self.files(key).journal;
        let entry = Journal {
            launch: Some(launch),
            confinement: Some(confinement),
            ..Journal::default()
        };
        let write = || {
            let mut journal = state_dir::private()
                .read(true)
                .append(true)
                .create_new(true)
                .open(&path)?;
            journal.lock()?;
            journal.write_all(&entry.encode_to_vec())?;
            Ok::<_, std::io::Error>((
                journal,
                state_dir::listen(&self.journals, &journal::socket_name(key))?,
            ))
        };
        let (journal, socket) =
            write().with_context(|| format!("cannot write {}", path.display()))?;
        // This path is the running binary, even after an upgrade has replaced its file.
        let mut command = Command::new("/proc/self/exe");
        command
            .arg0("ebbtide")
            .args(["supervise", &journal::file_name(key)])
            .env_remove("EBBTIDE_TOKEN")
            .current_dir("/");
        command
            .stdin(journal)
            .stdout(OwnedFd::from(socket))
            .stderr(Stdio::null())
            .spawn()
            .context("cannot start a supervisor")
    }

    fn follow(&mut self, key: StepKey, mut supervisor: Child) {
        self.known.insert(key, None);
        let events = self.events.clone();
        tokio::spawn(async move {
            let _ = supervisor.wait().await;
            let _ = events.send(Event::Ended(key));
        });
    }

    /// Follows an earlier agent's step by the lock on its journal, if it still has a supervisor.
    fn adopt(&mut self, key: StepKey, locked: Option<File>) {
        self.known.insert(key, None);
        let events = self.events.clone();
        std::thread::spawn(move || {
            let _ = locked.map(|journal| journal.lock());
            let _ = events.send(Event::Ended(key));
        });
    }

    fn files(&self, key: StepKey) -> StepFiles {
        StepFiles::of(&self.state, key)
    }

    /// The step's supervisor has gone. Nothing of the step runs when this returns.
    pub(crate) fn conclude(&mut self, key: StepKey) -> Option<StepResult> {
        let files = self.files(key);
        let path = files.journal.display();
        let stage = files.stage();
        self.cgroups.remove_step(key);
        self.tenants.forget_step(key);
        if !matches!(stage, Stage::Ended(_)) {
            self.kill_leftovers(key);
        }
        let gone = lost(key, "its supervisor has gone without a result");
        let result = match stage {
            Stage::Ended(result) => result,
            Stage::Ordered => StepResult {
                is_node_at_fault: true,
                ..gone
            },
            Stage::Begun => gone,
            Stage::Damaged => {
                let failure =
                    format!("the journal {path} is damaged, so how the step ended is not known");
                tracing::warn!("{failure}");
                StepResult {
                    is_unknown: true,
                    ..lost(key, &failure)
                }
            }
        };
        if result.has_mended_journal {
            tracing::warn!(
                "the journal {path} was damaged while its step ran, and has been written again"
            );
        }
        *self.known.get_mut(&key)? = Some(result.clone());
        self.orphans.remove(&key);
        self.clear_job_if_idle(key);
        Some(result)
    }

    /// Without a supervisor, and maybe without cgroups, the step's processes are known only by
    /// their variables.
    fn kill_leftovers(&self, key: StepKey) {
        let mut marks = vec![
            format!("SLURM_JOB_ID={}", key.job),
            format!(
                "{}={}",
                ebbtide_protocol::STATE_VARIABLE,
                self.state.display()
            ),
            "SLURMD_NODENAME=".into(),
        ];
        // The end of the script is that of all the job's steps.
        if key.step != BATCH_STEP {
            marks.push(format!("SLURM_STEP_ID={}", key.step));
        }
        processes::kill_marked(&marks);
    }

    /// The controller knows the run to be over.
    pub(crate) fn vacate(&mut self, key: StepKey) {
        if self.tenants.get(key).is_some() {
            self.leaving.insert(run_of(key));
            self.clear_job_if_idle(key);
        }
    }

    fn clear_job_if_idle(&mut self, key: StepKey) {
        let mut of_run = self.known.range(
            run_of(key)..=StepKey {
                step: u32::MAX,
                ..key
            },
        );
        if of_run.any(|(_, result)| result.is_none()) {
            return;
        }
        let is_over = self.leaving.remove(&run_of(key));
        let has_logins = self.tenants.get(key).is_some_and(|own| own.has_logins);
        if is_over && has_logins {
            self.cgroups.remove_step(StepKey {
                step: LOGINS,
                ..key
            });
        }
        if is_over || !has_logins {
            for directory in self.cgroups.directories(key) {
                cgroups::clear(&directory);
            }
        }
        if is_over {
            self.tenants.remove(key);
        }
    }

    pub(crate) fn forget(&mut self, key: StepKey) {
        if self.known.get(&key).is_some_and(Option::is_some) {
            self.known.remove(&key);
            self.files(key).remove();
        }
    }

    /// An answer, if one is wanted, goes to `reports`.
    pub(crate) fn instruct(
        &self,
        instruction: Instruction,
        reports: Option<UnboundedSender<Report>>,
    ) {
        let key = instruction.key.unwrap_or_default();
        let connection = state_dir::connect(&self.journals, &journal::socket_name(key));
        // Its socket may have gone with its journal.
        if let (Err(_), Some(instruction::Kind::Stop(_)), Some(&supervisor)) =
            (&connection, &instruction.kind, self.orphans.get(&key))
        {
            let _ = kill(supervisor, Signal::SIGTERM);
        }
        tokio::spawn(async move {
            let exchange = async {
                let mut connection = connection?;
                let mut answer = Vec::new();
                connection.write_all(&instruction.encode_to_vec()).await?;
                connection.shutdown().await?;
                connection.read_to_end(&mut answer).await?;
                anyhow::Ok(Output::decode_length_delimited(&*answer)?)
            };
            let answer = Answer {
                id: instruction.id,
                output: exchange.await.ok(),
            };
            if let Some(reports) = reports
                && answer.id != 0
            {
                let _ = reports.send(Report {
                    kind: Some(report::Kind::Answer(answer)),
                });
            }
        });
    }

    /// Their journals stay, and the controller requeues the jobs when it next hears of them.
    pub(crate) async fn stop_all(&mut self, inbox: &mut UnboundedReceiver<Event>) {
        for key in self.keys() {
            self.instruct(
                Instruction {
                    key: Some(key),
                    kind: Some(instruction::Kind::Stop(State::NodeFail.into())),
                    ..Instruction::default()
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
        let runs: Vec<StepKey> = self.tenants.iter().map(|(&key, _)| key).collect();
        runs.into_iter().for_each(|key| self.vacate(key));
    }
}

fn lost(key: StepKey, failure: &str) -> StepResult {
    StepResult {
        ended: ebbtide_host::now(),
        age: Some(0),
        ..StepResult::lost(key, failure)
    }
}
