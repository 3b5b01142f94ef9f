//! A job as `squeue`, `sacct` and `scontrol` show it.

use clap::Args;
use ebbtide_cluster::protocol::{Filter, Reply, Row, Spec, State, Status};
use ebbtide_formats::{MAX_NODES, hostlist};
use itertools::Itertools;

use crate::printing::{self, or};
use crate::values;

/// The filters that several commands spell alike.
#[derive(Args)]
pub(crate) struct Selection {
    /// Only these users' jobs
    #[arg(short, long, alias = "users", value_name = "NAMES", value_delimiter = ',')]
    user: Vec<String>,
    /// Only your own jobs
    #[arg(long)]
    me: bool,
    /// Only jobs of these accounts
    #[arg(short = 'A', long, alias = "accounts", value_name = "NAMES", value_delimiter = ',')]
    account: Vec<String>,
    /// Only jobs of these qualities of service
    #[arg(short, long, value_name = "NAMES", value_delimiter = ',')]
    qos: Vec<String>,
    /// There is only one cluster
    #[arg(short = 'M', long, value_parser = ["all"])]
    clusters: Option<String>,
}

impl Selection {
    pub(crate) fn filter(self, nodes: Option<&str>) -> anyhow::Result<Filter> {
        let users = self.user.into_iter().chain(self.me.then(|| nix::unistd::getuid().to_string())).collect();
        let nodes = nodes
            .map(|list| hostlist::expand(list, MAX_NODES as usize))
            .transpose()
            .map_err(anyhow::Error::msg)?;
        Ok(Filter {
            users,
            accounts: self.account,
            qos: self.qos,
            nodes: nodes.unwrap_or_default(),
            ..Filter::default()
        })
    }
}

pub(crate) struct Job<'a> {
    pub(crate) spec: &'a Spec,
    pub(crate) row: &'a Row,
    pub(crate) status: &'a Status,
    /// Several, if it stands for pending tasks of an array.
    tasks: Vec<u32>,
    pub(crate) now: i64,
}

/// Unless `expands`, an array's pending tasks that wait for the same reason are one job.
pub(crate) fn of(reply: &Reply, expands: bool) -> Vec<Job<'_>> {
    let (now, mut jobs) = (ebbtide_cluster::now(), Vec::<Job>::with_capacity(reply.rows.len()));
    // Where this submission's merged rows are.
    let mut merged: Vec<usize> = Vec::new();
    for row in &reply.rows {
        let (status, Some(spec)) = (row.status(), reply.specs.get(&row.status().submission)) else {
            continue;
        };
        let merges = !expands && status.task.is_some() && status.state() == State::Pending;
        merged.retain(|&position| jobs[position].status.submission == status.submission);
        // The task that is next in line has another reason than those behind it.
        let kind = |row: &'_ Row| (row.reason.replace("Priority", "Resources"), row.release);
        match merged.iter().find(|&&position| merges && kind(jobs[position].row) == kind(row)) {
            Some(&position) => jobs[position].tasks.extend(status.task),
            None => {
                merged.extend(merges.then_some(jobs.len()));
                jobs.push(Job {
                    spec,
                    row,
                    status,
                    tasks: status.task.filter(|_| merges).into_iter().collect(),
                    now,
                });
            }
        }
    }
    jobs
}

impl Job<'_> {
    /// Like `7`, `7_2` or `7_[3-9%2]`.
    pub(crate) fn label(&self) -> String {
        if self.tasks.is_empty() {
            self.status.label()
        } else {
            format!("{}_[{}]", self.status.submission, self.task_list())
        }
    }

    pub(crate) fn raw_id(&self) -> u64 {
        if self.tasks.len() > 1 { self.status.submission } else { self.status.id }
    }

    pub(crate) fn task_list(&self) -> String {
        if self.tasks.is_empty() {
            return self.status.task.map_or("N/A".into(), |task| task.to_string());
        }
        let run = |run: ebbtide_cluster::protocol::array::Range| {
            if run.first == run.last { run.first.to_string() } else { format!("{}-{}", run.first, run.last) }
        };
        let throttle = self
            .spec
            .array
            .as_ref()
            .filter(|array| array.throttle > 0)
            .map(|array| format!("%{}", array.throttle));
        values::runs(self.tasks.iter().copied()).into_iter().map(run).join(",")
            + &throttle.unwrap_or_default()
    }

    pub(crate) fn state_code(&self) -> &'static str {
        values::STATES.iter().find(|(state, _)| *state == self.status.state()).map_or("?", |(_, code)| code)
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

    /// When it started, or else the earliest that it is known to.
    pub(crate) fn start(&self) -> i64 {
        let begin =
            if self.spec.begin > self.now && !self.status.state().is_final() { self.spec.begin } else { 0 };
        if self.status.started != 0 { self.status.started } else { self.row.release.max(begin) }
    }

    /// When it ended, or else will at the latest.
    pub(crate) fn end(&self) -> i64 {
        let planned = self
            .status
            .limit
            .filter(|_| self.start() != 0)
            .map(|limit| self.start() + self.status.suspended_for + limit);
        if self.status.ended != 0 { self.status.ended } else { planned.unwrap_or(0) }
    }

    pub(crate) fn requested(&self) -> Amounts {
        let portions = self.spec.portions.iter();
        let sum = |each: fn(&ebbtide_cluster::protocol::Portion) -> u64| {
            portions.clone().map(|portion| each(portion).saturating_mul(portion.count.into())).sum()
        };
        let nodes =
            if self.spec.portions.iter().any(|portion| portion.distinct_nodes) { sum(|_| 1) } else { 1 };
        let (tasks, cpus, memory) = (
            sum(|portion| portion.tasks.into()),
            sum(|portion| portion.cpus.into()),
            sum(|portion| portion.memory),
        );
        Amounts { nodes, tasks, cpus, memory, gpus: sum(|portion| portion.gpus) as f64 / 1000.0 }
    }

    /// What it has or had, or else asks for.
    pub(crate) fn amounts(&self) -> Amounts {
        match &self.status.shares[..] {
            [] => self.requested(),
            shares => Amounts {
                nodes: shares.len() as u64,
                cpus: shares.iter().map(|share| u64::from(share.cpus)).sum(),
                ..self.requested()
            },
        }
    }

    pub(crate) fn dependency(&self) -> String {
        let dependency = self.spec.dependency();
        let unmet = dependency.terms.iter().filter(|_| !self.status.dependency_met).map(|term| {
            let (kind, target) =
                (term.kind().as_str_name()["KIND_".len()..].to_lowercase(), term.target.unwrap_or_default());
            format!("{kind}:{target}")
        });
        let unmet =
            unmet.chain((dependency.singleton && !self.status.dependency_met).then(|| "singleton".into()));
        or(&unmet.collect_vec().join(if dependency.any { "?" } else { "," }), "(null)")
    }

    pub(crate) fn gpus_per_node(&self) -> Option<String> {
        let shape = self.spec.shape();
        (shape.gpus_per_node > 0).then(|| {
            format!("gres:{}", printing::gres(&shape.gpu_model, shape.gpus_per_node as f64 / 1000.0))
        })
    }
}

#[derive(Default)]
pub(crate) struct Amounts {
    pub(crate) nodes: u64,
    pub(crate) tasks: u64,
    pub(crate) cpus: u64,
    pub(crate) memory: u64,
    pub(crate) gpus: f64,
}

impl Amounts {
    /// Slurm's list of trackable resources. Its counts are whole, so a share of a GPU counts as one.
    pub(crate) fn tres(&self, gpu_model: &str) -> String {
        let (Amounts { nodes, cpus, memory, .. }, gpus) = (self, self.gpus.ceil());
        let typed = (gpus > 0.0 && !gpu_model.is_empty()).then(|| format!("gres/gpu:{gpu_model}={gpus}"));
        let optional = [
            typed,
            (gpus > 0.0).then(|| format!("gres/gpu={gpus}")),
            (*memory > 0).then(|| format!("mem={}", printing::memory(*memory))),
        ];
        [format!("billing={cpus},cpu={cpus}")]
            .into_iter()
            .chain(optional.into_iter().flatten())
            .chain([format!("node={nodes}")])
            .join(",")
    }
}
