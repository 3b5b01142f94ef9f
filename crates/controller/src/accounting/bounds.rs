//! The limits that bind a job, and Slurm's names for them.

use ebbtide_protocol::messages::limit::{Measure, Scope};
use ebbtide_protocol::messages::{Amounts, Association, Limit, Spec};

use super::Directory;

pub(super) const MINUTE: u64 = 60_000;

/// Whose jobs count together.
#[derive(Clone, Debug, PartialEq, Eq, Hash)]
pub(super) enum Subject {
    /// With all under it. The user is empty for an account.
    Association { account: String, user: String },
    /// Of one user or one account, unless both are empty.
    Qos {
        name: String,
        user: String,
        account: String,
    },
}

/// A limit, with the jobs that it counts.
#[derive(Clone, Debug, PartialEq, Eq, Hash)]
pub(super) struct Bound {
    pub(super) subject: Subject,
    pub(super) limit: Limit,
}

impl Subject {
    pub(super) fn of(own: &Association) -> Subject {
        Subject::Association {
            account: own.account.clone(),
            user: own.user.clone(),
        }
    }

    pub(super) fn qos(name: &str) -> Subject {
        Subject::Qos {
            name: name.into(),
            user: String::new(),
            account: String::new(),
        }
    }

    /// What its usage is stored under.
    pub(super) fn key(&self) -> String {
        match self {
            Subject::Association { account, user } => format!("{account}/{user}"),
            Subject::Qos { name, .. } => name.clone(),
        }
    }
}

impl Directory {
    /// From the job's own association up to root.
    pub(super) fn payers(
        &self,
        account: &str,
        user: &str,
    ) -> impl Iterator<Item = &Association> + Clone {
        self.path(&self.accounting.associations[self.payer(account, user)])
    }

    /// All must hold. An association's limits for a job or a user are those of the nearest account
    /// that has any.
    pub(super) fn bounds(&self, spec: &Spec) -> Vec<Bound> {
        let mut bounds = Vec::<Bound>::new();
        for &limit in self.qos(&spec.qos).iter().flat_map(|qos| &qos.limits) {
            let only = |scope, name: &String| {
                if limit.scope() == scope {
                    name.clone()
                } else {
                    String::new()
                }
            };
            let user = only(Scope::User, &spec.user);
            let account = only(Scope::Account, &spec.account);
            bounds.push(Bound {
                subject: Subject::Qos {
                    name: spec.qos.clone(),
                    user,
                    account,
                },
                limit,
            });
        }
        for own in self.payers(&spec.account, &spec.user) {
            for &limit in &own.limits {
                let subject = match limit.scope() {
                    Scope::Group => Subject::of(own),
                    _ => Subject::Association {
                        account: spec.account.clone(),
                        user: spec.user.clone(),
                    },
                };
                if !bounds
                    .iter()
                    .any(|nearer| nearer.subject == subject && nearer.limit.is_like(limit))
                {
                    bounds.push(Bound { subject, limit });
                }
            }
        }
        bounds
    }

    /// Whether the subject takes in the jobs of this account, user and QoS.
    pub(super) fn covers(
        &self,
        subject: &Subject,
        [own_account, own_user, own_qos]: &[String; 3],
    ) -> bool {
        match subject {
            Subject::Association { account, user } => {
                (account, user) == (own_account, own_user)
                    || self
                        .payers(own_account, own_user)
                        .any(|own| (&own.account, &own.user) == (account, user))
            }
            Subject::Qos {
                name,
                user,
                account,
            } => {
                name == own_qos
                    && (user.is_empty() || user == own_user)
                    && (account.is_empty() || account == own_account)
            }
        }
    }

    pub(crate) fn has_budget(&self, spec: &Spec) -> bool {
        self.bounds(spec)
            .iter()
            .any(|Bound { limit, .. }| limit.is_timed && limit.scope() == Scope::Group)
    }

    /// The longest time limit that the job may have, in milliseconds.
    pub(crate) fn longest_limit(&self, spec: &Spec) -> Option<i64> {
        let walls = self.bounds(spec).into_iter().filter(|Bound { limit, .. }| {
            (limit.scope(), limit.measure(), limit.is_timed) == (Scope::Job, Measure::Jobs, true)
        });
        walls
            .map(|bound| bound.size().min(i64::MAX as u64 >> 8) as i64)
            .min()
    }
}

impl Bound {
    /// Timed ones are in milliseconds.
    pub(super) fn size(&self) -> u64 {
        self.limit
            .amount
            .saturating_mul(if self.limit.is_timed {
                MINUTE
            } else {
                self.unit()
            })
            .saturating_mul(if self.limit.is_timed { self.unit() } else { 1 })
    }

    /// GPUs are counted in thousandths.
    pub(super) fn unit(&self) -> u64 {
        if self.limit.measure() == Measure::Gpus {
            1000
        } else {
            1
        }
    }

    /// What a job with this time limit counts for. Without one, it is too much for any timed limit.
    pub(super) fn draw(&self, held: Amounts, limit: Option<i64>) -> u64 {
        let amount = match self.limit.measure() {
            Measure::Jobs | Measure::Submitted => 1,
            Measure::Cpus => held.cpus,
            Measure::Memory => held.memory >> 20,
            Measure::Gpus => held.gpus,
            Measure::Nodes => held.nodes,
        };
        amount.saturating_mul(if self.limit.is_timed {
            limit.map_or(u64::MAX, |limit| limit as u64)
        } else {
            1
        })
    }

    /// As Slurm spells it.
    pub(super) fn reason(&self) -> String {
        let is_qos = matches!(self.subject, Subject::Qos { .. });
        let owner = if is_qos { "QOS" } else { "Assoc" };
        let limit = self.limit;
        // What it is called, and whether its names end in "Limit".
        let (what, is_old) = match limit.measure() {
            Measure::Jobs => ("Jobs", true),
            Measure::Submitted => ("SubmitJobs", true),
            Measure::Cpus => ("Cpu", true),
            Measure::Nodes => ("Node", !limit.is_timed),
            Measure::Memory => (if is_qos { "Memory" } else { "Mem" }, false),
            Measure::Gpus => ("GRES", false),
        };
        let minutes = if limit.is_timed { "Minutes" } else { "" };
        let end = if is_old { "Limit" } else { "" };
        match (limit.scope(), limit.measure(), limit.is_timed) {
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
