//! A limit with the jobs that it counts, and Slurm's name for it.

use ebbtide_energy::Duration;

use super::model::{Amounts, Limit, Measure, Scope};

/// Whose jobs count together.
#[derive(Clone, Debug, PartialEq, Eq, Hash)]
pub(super) enum Subject {
    /// With all under it, and perhaps only in one partition.
    Association {
        account: String,
        user: Option<String>,
        partition: Option<String>,
    },
    /// Perhaps only those of one user, or of one account.
    Qos {
        name: String,
        user: Option<String>,
        account: Option<String>,
    },
}

/// A limit, with the jobs that it counts.
#[derive(Clone, Debug, PartialEq, Eq, Hash)]
pub struct Bound {
    pub(super) subject: Subject,
    pub(super) limit: Limit,
}

impl Bound {
    /// What its subject's usage is kept under.
    pub(super) fn key(&self) -> String {
        match &self.subject {
            Subject::Association {
                account,
                user,
                partition,
            } => {
                let key = format!("{account}/{}", user.as_deref().unwrap_or(""));
                match partition {
                    Some(partition) => format!("{key}/{partition}"),
                    None => key,
                }
            }
            Subject::Qos { name, .. } => name.clone(),
        }
    }

    /// Timed ones are in milliseconds.
    pub(super) fn size(&self) -> u64 {
        let amount = self.limit.amount.saturating_mul(self.unit());
        match self.limit.is_timed {
            true => amount.saturating_mul(Duration::MINUTE.milliseconds() as u64),
            false => amount,
        }
    }

    /// GPUs are counted in thousandths.
    pub(super) fn unit(&self) -> u64 {
        if self.limit.measure == Measure::Gpus {
            1000
        } else {
            1
        }
    }

    /// What a job with this time limit counts for. Without one, it is too much for any timed limit.
    pub(super) fn draw(&self, held: Amounts, time_limit: Option<Duration>) -> u64 {
        let amount = match self.limit.measure {
            Measure::Jobs | Measure::Submitted => 1,
            Measure::Cpus => held.cpus,
            Measure::Memory => held.memory >> 20,
            Measure::Gpus => held.gpus,
            Measure::Nodes => held.nodes,
        };
        match (self.limit.is_timed, time_limit) {
            (false, _) => amount,
            (true, Some(limit)) => amount.saturating_mul(limit.milliseconds() as u64),
            (true, None) => amount.saturating_mul(u64::MAX),
        }
    }

    /// Like "at most 2 running jobs for ann in the QoS normal".
    pub fn in_words(&self) -> String {
        let Limit {
            amount, measure, ..
        } = self.limit;
        let (one, many) = match (measure, self.limit.is_timed) {
            (Measure::Jobs, false) => ("running job", "running jobs"),
            (Measure::Jobs, true) => ("minute of run time", "minutes of run time"),
            (Measure::Submitted, _) => ("submitted job", "submitted jobs"),
            (Measure::Cpus, false) => ("core", "cores"),
            (Measure::Cpus, true) => ("core-minute", "core-minutes"),
            (Measure::Memory, false) => ("MiB of memory", "MiB of memory"),
            (Measure::Memory, true) => ("MiB-minute", "MiB-minutes"),
            (Measure::Gpus, false) => ("GPU", "GPUs"),
            (Measure::Gpus, true) => ("GPU-minute", "GPU-minutes"),
            (Measure::Nodes, false) => ("node", "nodes"),
            (Measure::Nodes, true) => ("node-minute", "node-minutes"),
        };
        let (user, account, place) = match &self.subject {
            Subject::Association {
                account,
                user,
                partition,
            } => {
                let place = partition.as_ref().map(|own| format!("the partition {own}"));
                (user, Some(account), place)
            }
            Subject::Qos {
                name,
                user,
                account,
            } => (user, account.as_ref(), Some(format!("the QoS {name}"))),
        };
        let each = (self.limit.scope == Scope::Job).then(|| "each job".into());
        let account = account.map(|own| format!("the account {own}"));
        let whose: Vec<String> = [each, user.clone(), account, place]
            .into_iter()
            .flatten()
            .collect();
        let unit = if amount == 1 { one } else { many };
        format!("at most {amount} {unit} for {}", whose.join(" in "))
    }

    /// Whether it counts what has been used, so that the end of a job may not free it.
    pub fn is_a_budget(&self) -> bool {
        self.limit.is_timed
    }

    /// The reason of a job that it stops, as Slurm spells it.
    pub fn reason(&self) -> String {
        let is_qos = matches!(self.subject, Subject::Qos { .. });
        let owner = if is_qos { "QOS" } else { "Assoc" };
        let limit = self.limit;
        // What it is called, and whether its names end in "Limit".
        let (what, is_old) = match limit.measure {
            Measure::Jobs => ("Jobs", true),
            Measure::Submitted => ("SubmitJobs", true),
            Measure::Cpus => ("Cpu", true),
            Measure::Nodes => ("Node", !limit.is_timed),
            Measure::Memory => (if is_qos { "Memory" } else { "Mem" }, false),
            Measure::Gpus => ("GRES", false),
        };
        let minutes = if limit.is_timed { "Minutes" } else { "" };
        let end = if is_old { "Limit" } else { "" };
        match (limit.scope, limit.measure, limit.is_timed) {
            (Scope::Group, Measure::Jobs, true) => format!("{owner}GrpWallLimit"),
            (Scope::Group, Measure::Cpus, true) => format!("{owner}GrpCPUMinutesLimit"),
            (Scope::Group, Measure::Memory, false) => format!("{owner}GrpMemLimit"),
            (Scope::Group, ..) => format!("{owner}Grp{what}{minutes}{end}"),
            (Scope::Job, Measure::Jobs, _) => format!("{owner}MaxWallDurationPerJobLimit"),
            (Scope::Job, ..) => format!("{owner}Max{what}{minutes}PerJob{end}"),
            (Scope::User, Measure::Submitted, _) => {
                format!(
                    "{owner}MaxSubmitJob{}Limit",
                    if is_qos { "PerUser" } else { "" }
                )
            }
            (Scope::User, ..) => format!(
                "{owner}Max{what}{}{end}",
                if is_qos { "PerUser" } else { "" }
            ),
            (Scope::Account, ..) => format!("Max{what}PerAccount"),
        }
    }
}
