//! Which limits bind an owner's jobs.

use ebbtide_energy::Duration;

use super::Request;
use super::bounds::{Bound, Subject};
use super::directory::Directory;
use super::model::{Measure, Owner, Scope};

impl Directory {
    /// All must hold. A limit of the partition's QoS replaces a like one of the job's. An
    /// association's limits for a job or a user are those of the nearest account that has any.
    pub(super) fn bounds(&self, owner: Owner) -> Vec<Bound> {
        let mut bounds = Vec::<Bound>::new();
        for qos in self.qualities_of(owner) {
            for &limit in &qos.limits {
                let only = |scope, name: &str| {
                    (limit.scope == scope && !name.is_empty()).then(|| name.into())
                };
                let subject = Subject::Qos {
                    name: qos.name.clone(),
                    user: only(Scope::User, owner.user),
                    account: only(Scope::Account, owner.account),
                };
                if !bounds.iter().any(|nearer| nearer.limit.is_like(limit)) {
                    bounds.push(Bound { subject, limit });
                }
            }
        }
        let of_qos = bounds.len();
        for own in self.payers(owner) {
            let access = own.access(owner.partition).into_iter();
            let in_partition = access.flat_map(|access| &access.limits);
            let in_partition = in_partition.map(|&limit| (limit, Some(owner.partition.into())));
            for (limit, partition) in in_partition.chain(own.limits.iter().map(|&own| (own, None)))
            {
                let is_replaced = || {
                    bounds[of_qos..]
                        .iter()
                        .any(|nearer| nearer.limit.is_like(limit))
                };
                let (account, user) = match limit.scope {
                    Scope::Group => (own.account.clone(), own.user.clone()),
                    _ if is_replaced() => continue,
                    _ => (owner.account.into(), Some(owner.user.into())),
                };
                let subject = Subject::Association {
                    account,
                    user,
                    partition,
                };
                bounds.push(Bound { subject, limit });
            }
        }
        bounds
    }

    /// What the job counts for. A budget is drawn on as its usage will be.
    pub(super) fn draw(&self, bound: &Bound, request: Request) -> u64 {
        let factor = self.usage_factor(request.owner);
        let is_budget = bound.limit.is_timed && bound.limit.scope == Scope::Group;
        let amount = bound.draw(request.held, request.time_limit);
        match is_budget && factor != 1.0 {
            true => (amount as f64 * factor) as u64,
            false => amount,
        }
    }

    /// Whether the bound counts the owner's jobs.
    pub fn covers(&self, bound: &Bound, owner: Owner) -> bool {
        match &bound.subject {
            Subject::Association {
                partition: Some(partition),
                ..
            } if partition != owner.partition => false,
            Subject::Association { account, user, .. } => {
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
                self.qualities_of(owner).any(|qos| qos.name == *name)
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
