//! The limits that bind a job, and Slurm's names for them.

use ebbtide_energy::Duration;

use super::directory::Directory;
use super::model::{Amounts, Limit, Measure, Owner, Scope};

/// Whose jobs count together.
#[derive(Clone, Debug, PartialEq, Eq, Hash)]
enum Subject {
    /// With all under it.
    Association {
        account: String,
        user: Option<String>,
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
    subject: Subject,
    pub(super) limit: Limit,
}

impl Directory {
    /// All must hold. An association's limits for a job or a user are those of the nearest account
    /// that has any.
    pub(super) fn bounds(&self, owner: Owner) -> Vec<Bound> {
        let mut bounds = Vec::<Bound>::new();
        for &limit in self.qos(owner.qos).iter().flat_map(|qos| &qos.limits) {
            let only =
                |scope, name: &str| (limit.scope == scope && !name.is_empty()).then(|| name.into());
            let subject = Subject::Qos {
                name: owner.qos.into(),
                user: only(Scope::User, owner.user),
                account: only(Scope::Account, owner.account),
            };
            bounds.push(Bound { subject, limit });
        }
        for own in self.payers(owner) {
            for &limit in &own.limits {
                let (account, user) = match limit.scope {
                    Scope::Group => (own.account.clone(), own.user.clone()),
                    _ => (owner.account.into(), Some(owner.user.into())),
                };
                let subject = Subject::Association { account, user };
                let overrides = |nearer: &Bound| {
                    nearer.subject == subject
                        && Limit {
                            amount: limit.amount,
                            ..nearer.limit
                        } == limit
                };
                if !bounds.iter().any(overrides) {
                    bounds.push(Bound { subject, limit });
                }
            }
        }
        bounds
    }

    /// Whether the bound counts the owner's jobs.
    pub(super) fn covers(&self, bound: &Bound, owner: Owner) -> bool {
        match &bound.subject {
            Subject::Association { account, user } => {
                let subject = (account.as_str(), user.as_deref());
                let mut payers = self.payers(owner);
                subject == (owner.account, Some(owner.user))
                    || payers.any(|own| (own.account.as_str(), own.user.as_deref()) == subject)
            }
            Subject::Qos {
                name,
                user,
                account,
            } => {
                name == owner.qos
                    && user.as_ref().is_none_or(|user| user == owner.user)
                    && account
                        .as_ref()
                        .is_none_or(|account| account == owner.account)
            }
        }
    }

    /// Whether the owner's jobs draw on a sum of minutes.
    pub fn has_budget(&self, owner: Owner) -> bool {
        let mut limits = self.bounds(owner).into_iter().map(|bound| bound.limit);
        limits.any(|limit| limit.is_timed && limit.scope == Scope::Group)
    }

    /// The longest time limit that the owner's jobs may have.
    pub fn longest_limit(&self, owner: Owner) -> Option<Duration> {
        let is_wall = |Bound { limit, .. }: &Bound| {
            limit.is_timed && limit.scope == Scope::Job && limit.measure == Measure::Jobs
        };
        let walls = self.bounds(owner).into_iter().filter(is_wall);
        // Far short of overflowing when it is added to a time.
        let least = walls
            .map(|bound| bound.size().min(i64::MAX as u64 >> 8))
            .min()?;
        Some(Duration::from_milliseconds(least as i64))
    }
}

impl Bound {
    /// What its subject's usage is kept under.
    pub(super) fn key(&self) -> String {
        match &self.subject {
            Subject::Association { account, user } => {
                format!("{account}/{}", user.as_deref().unwrap_or(""))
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
