//! A job as `squeue`, `sacct` and `scontrol` show it.

use std::borrow::Cow;

use clap::Args;
use ebbtide_protocol::messages::{Amounts, BATCH_STEP, Filter, Row, Spec, State, Status, Step};
use ebbtide_protocol::pattern::{self, Names};
use itertools::Itertools;

use crate::printing::{self, Units, or};
use crate::values;

/// The filters that several commands spell alike.
#[derive(Args)]
pub(crate) struct Selection {
    /// Only these users' jobs
    #[arg(
        short,
        long,
        aliases = ["users", "uid"],
        value_name = "NAMES",
        value_delimiter = ','
    )]
    user: Vec<String>,
    /// Only your own jobs
    #[arg(long)]
    me: bool,
    /// Only jobs of these accounts
    #[arg(
        short = 'A',
        long,
        alias = "accounts",
        value_name = "NAMES",
        value_delimiter = ','
    )]
    account: Vec<String>,
    /// Only jobs of these qualities of service
    #[arg(short, long, value_name = "NAMES", value_delimiter = ',')]
    pub(super) qos: Vec<String>,
    /// Refuse unless this cluster is among these
    #[arg(short = 'M', long, alias = "cluster", value_name = "NAMES")]
    pub(crate) clusters: Option<String>,
}

impl Selection {
    pub(crate) fn filter(&self, nodes: Option<&str>) -> anyhow::Result<Filter> {
        let users = self
            .user
            .iter()
            .cloned()
            .chain(self.me.then(|| nix::unistd::getuid().to_string()))
            .collect();
        let nodes = values::node_names(nodes)?;
        Ok(Filter {
            users,
            accounts: self.account.clone(),
            qos: self.qos.clone(),
            nodes: nodes.unwrap_or_default(),
            ..Filter::default()
        })
    }
}

pub(crate) struct Job<'a> {
    /// These three are cut down to the component, if it is one.
    pub(crate) spec: Cow<'a, Spec>,
    pub(crate) status: Cow<'a, Status>,
    pub(crate) steps: Vec<&'a Step>,
    pub(crate) row: &'a Row,
    pub(crate) cluster: &'a str,
    /// Of a heterogeneous job.
    pub(crate) component: Option<u32>,
    /// Several, if it stands for pending tasks of an array.
    tasks: Vec<u32>,
    pub(crate) now: i64,
}

impl<'a> Job<'a> {
    pub(crate) fn new(
        spec: &'a Spec,
        row: &'a Row,
        cluster: &'a str,
        tasks: Vec<u32>,
        now: i64,
    ) -> Job<'a> {
        Job {
            spec: spec.of_run(row.status()),
            status: Cow::Borrowed(row.status()),
            steps: row.steps.iter().collect(),
            row,
            cluster,
            component: None,
            tasks,
            now,
        }
    }

    /// A step belongs to the component of its first node.
    pub(crate) fn component(&self, component: u32) -> Job<'a> {
        let mut spec = self.spec.clone().into_owned();
        let mut status = self.status.clone().into_owned();
        status
            .shares
            .retain(|share| spec.component_of(share) == component);
        spec.portions
            .retain(|portion| portion.component == component);
        spec.shape = self.spec.shapes().nth(component as usize).cloned();
        let steps = self
            .steps
            .iter()
            .copied()
            .filter(|step| {
                status
                    .shares
                    .iter()
                    .any(|share| share.node == step.parts[0].node)
            })
            .collect();
        Job {
            spec: Cow::Owned(spec),
            status: Cow::Owned(status),
            steps,
            component: Some(component),
            tasks: Vec::new(),
            ..*self
        }
    }

    pub(crate) fn is_merged(&self) -> bool {
        !self.tasks.is_empty()
    }

    /// Like `7`, `7_2`, `7_[3-9%2]` or `7+1`.
    pub(crate) fn label(&self) -> String {
        if let Some(component) = self.component {
            format!("{}+{component}", self.status.id)
        } else if self.tasks.is_empty() {
            self.status.label()
        } else {
            format!("{}_[{}]", self.status.submission, self.task_list())
        }
    }

    pub(crate) fn raw_id(&self) -> u64 {
        if self.tasks.len() > 1 {
            self.status.submission
        } else {
            self.status.id
        }
    }

    pub(crate) fn task_list(&self) -> String {
        if self.tasks.is_empty() {
            return self
                .status
                .task
                .map_or("N/A".into(), |task| task.to_string());
        }
        let throttle = self
            .spec
            .array
            .as_ref()
            .filter(|array| array.throttle > 0)
            .map(|array| format!("%{}", array.throttle));
        ebbtide_formats::hostlist::spell_runs(self.tasks.iter().copied())
            + &throttle.unwrap_or_default()
    }

    pub(crate) fn state_code(&self) -> &'static str {
        values::STATES
            .iter()
            .find(|(state, _)| *state == self.status.state())
            .map_or("?", |(_, code)| code)
    }

    pub(crate) fn reason(&self) -> String {
        let usual = match self.status.state() {
            State::Failed => "NonZeroExitCode",
            State::Timeout => "TimeLimit",
            State::OutOfMemory => "OutOfMemory",
            State::Deadline => "DeadLine",
            _ => "None",
        };
        or(&self.row.reason, &or(&self.status.note, usual))
    }

    /// When it started, or else is expected to.
    pub(crate) fn start(&self) -> i64 {
        let begin = if self.spec.begin > self.now && !self.status.state().is_final() {
            self.spec.begin
        } else {
            0
        };
        if self.status.started != 0 {
            self.status.started
        } else {
            self.row.release.max(begin).max(self.row.expected_start)
        }
    }

    /// When it ended, or else will at the latest.
    pub(crate) fn end(&self) -> i64 {
        let planned = if self.start() != 0 {
            self.status
                .limit
                .map(|limit| self.start() + self.status.suspended_for + limit)
        } else {
            None
        };
        if self.status.ended != 0 {
            self.status.ended
        } else {
            planned.unwrap_or(0)
        }
    }

    /// When nothing but room kept it waiting any longer, if that is known.
    pub(crate) fn eligible(&self) -> Option<i64> {
        let is_ahead = self.status.eligible == 0 && self.status.state() == State::Pending;
        Some(if is_ahead {
            self.spec.begin
        } else {
            self.status.eligible
        })
        .filter(|&time| time != 0)
    }

    /// What it has or had, or else asks for.
    pub(crate) fn amounts(&self) -> Amounts {
        self.spec.held_by(&self.status)
    }

    /// Without weights, an earlier job has a higher one, as under Slurm's basic priority.
    pub(crate) fn priority(&self) -> u64 {
        match self.row.score.first() {
            _ if self.status.hold != 0 => 0,
            _ if let Some(fixed) = self.spec.priority => fixed.into(),
            Some(total) => total.max(1.0) as u64,
            None => 0xffff_0000_u64
                .saturating_sub(self.status.id + u64::from(self.spec.nice))
                .max(1),
        }
    }

    /// All in which it may start, until it has.
    pub(crate) fn partitions(&self) -> String {
        let others = self
            .spec
            .other_partitions
            .iter()
            .filter(|_| self.status.started == 0);
        [&self.spec.partition].into_iter().chain(others).join(",")
    }

    /// With its times cut to a period.
    pub(crate) fn truncated(&self, since: i64, until: i64) -> Job<'a> {
        let mut status = self.status.clone().into_owned();
        if status.started != 0 {
            let end = if status.ended == 0 {
                self.now
            } else {
                status.ended
            };
            status.started = status.started.max(since).min(end);
            status.ended = if end > until {
                until.max(status.started)
            } else {
                status.ended
            };
        }
        Job {
            spec: self.spec.clone(),
            status: Cow::Owned(status),
            steps: self.steps.clone(),
            tasks: self.tasks.clone(),
            ..*self
        }
    }

    pub(crate) fn group(&self) -> String {
        let group = nix::unistd::Group::from_gid(self.spec.gid.into())
            .ok()
            .flatten();
        group.map_or(self.spec.gid.to_string(), |group| group.name)
    }

    pub(crate) fn least_cpus(&self) -> u32 {
        self.spec
            .shape()
            .cpus_per_task
            .max(1)
            .saturating_mul(self.spec.shape().tasks_per_node.max(1))
            .max(self.spec.shape().cpus_per_node)
    }

    pub(crate) fn least_disk(&self) -> String {
        match self.spec.shape().anatomy().temporary_disk {
            0 => "0".into(),
            bytes => printing::memory(bytes),
        }
    }

    pub(crate) fn oversubscribe(&self) -> &'static str {
        if self.spec.shape().exclusive {
            "NO"
        } else {
            "OK"
        }
    }

    /// The files for its script's standard error, input and output.
    pub(crate) fn streams(&self) -> [String; 3] {
        let setting = self.spec.setting();
        let output = pattern::batch_output(&self.spec);
        let path = |pattern: String| {
            Names::new(&self.spec, &self.status, BATCH_STEP)
                .path(&setting.work_dir, &pattern)
                .display()
                .to_string()
        };
        [
            or(&setting.stderr, output),
            or(&setting.stdin, "/dev/null"),
            output.into(),
        ]
        .map(path)
    }

    pub(crate) fn step_elapsed(&self, step: &Step) -> i64 {
        (if step.ended == 0 {
            self.now
        } else {
            step.ended
        }) - step.started
    }

    /// As trackable resources. Their counts are whole, so a share of a GPU counts as one.
    pub(crate) fn tres(
        &self,
        Amounts {
            nodes,
            cpus,
            memory,
            gpus,
            ..
        }: Amounts,
        units: Units,
    ) -> Vec<(String, String)> {
        let gpus = gpus.div_ceil(1000);
        let model = &self.spec.shape().gpu_model;
        let typed = (
            format!("gres/gpu:{model}"),
            if model.is_empty() { 0 } else { gpus },
        );
        let counts = [
            ("cpu", cpus),
            ("mem", memory),
            ("node", nodes),
            ("billing", cpus),
            ("gres/gpu", gpus),
        ];
        let counts = counts
            .map(|(name, count)| (name.to_string(), count))
            .into_iter()
            .chain([typed])
            .filter(|&(_, count)| count > 0);
        counts
            .map(|(name, count)| {
                if name == "mem" {
                    (name, units.show(count))
                } else {
                    (name, count.to_string())
                }
            })
            .collect()
    }

    pub(crate) fn dependency(&self) -> String {
        let dependency = self.spec.dependency();
        let outlook = if self.row.reason == "DependencyNeverSatisfied" {
            "failed"
        } else {
            "unfulfilled"
        };
        let terms = if self.status.dependency_met {
            &[]
        } else {
            &dependency.terms[..]
        };
        let unmet = terms
            .iter()
            .map(|term| format!("{}({outlook})", term.label()));
        let unmet = unmet.chain(
            (dependency.singleton && !self.status.dependency_met)
                .then(|| "singleton(unfulfilled)".into()),
        );
        unmet
            .collect_vec()
            .join(if dependency.any { "?" } else { "," })
    }

    pub(crate) fn gpus_per_node(&self) -> Option<String> {
        let shape = self.spec.shape();
        (shape.gpus_per_node > 0).then(|| {
            format!(
                "gres:{}",
                printing::gres(&shape.gpu_model, shape.gpus_per_node as f64 / 1000.0)
            )
        })
    }
}
