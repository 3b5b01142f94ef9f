//! Which limits bind an owner's jobs.

use ebbtide_energy::Duration;

use super::bounds::{Bound, Subject};
use super::directory::Directory;
use super::model::{Limit, Measure, Owner, Scope};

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
