//! Accounts, qualities of service and licences: who may submit what, and what the core is told of
//! that.

mod bounds;
mod directory;
pub(crate) mod energy;
pub(crate) mod history;
pub(crate) mod overview;
mod usage;

use ebbtide_core::{JobPolicy, LimitId, ReservationId};
use ebbtide_protocol::messages::limit::{Measure, Scope};
use ebbtide_protocol::messages::user::Level;
use ebbtide_protocol::messages::{
    Accounting, Caller, LicenseView, Reply, SetAccounting, Spec, Usage,
};
use indexmap::IndexSet;
use rustc_hash::FxHashMap;
use tonic::Status;

use crate::jobs::ids_of;
use crate::store::Shelf;
use crate::{Controller, refusal};
use bounds::{Bound, Subject};

pub(crate) use directory::Directory;

pub(crate) const RECORD: &str = "accounting";
const VIOLATION: &str =
    "Job violates accounting/QOS policy (job submit limit, user's size and/or time limits)";

#[derive(Default)]
pub(crate) struct Books {
    /// By the subject's key.
    pub(crate) usage: FxHashMap<String, Usage>,
    /// The core's allowances, which are numbered after the licences.
    bounds: IndexSet<Bound>,
}

/// Root, and whoever runs the controller. Only they can act as somebody else.
pub(crate) fn is_root(caller: Caller) -> bool {
    caller.uid == 0 || caller.uid == nix::unistd::geteuid().as_raw()
}

impl Controller {
    pub(crate) fn level_of(&mut self, caller: Caller) -> Level {
        let name = self.user_name(caller.uid);
        if is_root(caller) {
            Level::Administrator
        } else {
            self.site.directory.level(&name)
        }
    }

    pub(crate) fn require(
        &mut self,
        caller: Caller,
        level: Level,
        action: &str,
    ) -> Result<(), Status> {
        let who = if level == Level::Operator {
            "an operator"
        } else {
            "an administrator"
        };
        let denial = || {
            Status::permission_denied(format!("Access/permission denied: only {who} may {action}"))
        };
        (self.level_of(caller) >= level)
            .then_some(())
            .ok_or_else(denial)
    }

    /// The reply has the present accounting if the change did not build on that.
    pub(crate) fn set_accounting(
        &mut self,
        caller: Caller,
        request: SetAccounting,
    ) -> Result<Reply, Status> {
        self.require(caller, Level::Operator, "change accounts")?;
        let new = request.accounting.unwrap_or_default();
        let old = &self.site.directory;
        if new.revision != old.accounting.revision {
            return Ok(Reply {
                accounting: Some(old.accounting.clone()).filter(|old| old.nonce != new.nonce),
                ..Reply::default()
            });
        }
        let new = Directory::new(Accounting {
            revision: new.revision + 1,
            ..new
        })
        .map_err(refusal)?;
        let is_dropped = |[account, user, qos]: &&[String; 3]| {
            old.position(account, user).is_some() && new.position(account, user).is_none()
                || old.qos(qos).is_some() && new.qos(qos).is_none()
        };
        if let Some([account, user, qos]) = self.jobs.by_origin.keys().filter(is_dropped).min() {
            return Err(refusal(format!(
                "{user} still has jobs in the account {account} with the QoS {qos}"
            )));
        }
        let mut users = old.accounting.users.iter().chain(&new.accounting.users);
        if users.any(|user| old.level(&user.name) != new.level(&user.name)) {
            self.require(caller, Level::Administrator, "change who is an operator")?;
        }
        let is_kept = |key: &str| match key.split_once('/') {
            Some((account, user)) => {
                new.position(account, user).is_some()
                    && !new
                        .payers(account, user)
                        .any(|own| request.resets.contains(&Subject::of(own).key()))
            }
            None => new.qos(key).is_some() && !request.resets.iter().any(|reset| reset == key),
        };
        self.books
            .usage
            .extract_if(|key, _| !is_kept(key))
            .for_each(|(key, _)| self.store.remove(Shelf::Usage, &key));
        self.store.put(Shelf::Cluster, RECORD, &new.accounting);
        self.site.set_directory(new);
        self.follow_site();
        Ok(Reply::default())
    }

    /// Refuses what could never start under the limits, and what is one submission too many.
    pub(crate) fn check_bounds(&self, spec: &Spec, earlier: Option<&Spec>) -> Result<(), String> {
        let directory = &self.site.directory;
        let limit = self.site.limit_of(spec);
        let earlier = earlier.map(|own| [&own.account, &own.user, &own.qos].map(String::clone));
        for bound in directory.bounds(spec) {
            let asked = match bound.limit.measure() {
                Measure::Memory if spec.requested().memory == 0 => {
                    return Err(format!("{VIOLATION}: {} needs a --mem", bound.reason()));
                }
                Measure::Submitted
                    if earlier
                        .as_ref()
                        .is_some_and(|own| directory.covers(&bound.subject, own)) =>
                {
                    continue;
                }
                Measure::Submitted => {
                    let others = self
                        .jobs
                        .by_origin
                        .iter()
                        .filter(|(origin, _)| directory.covers(&bound.subject, origin));
                    others.map(|(_, count)| count).sum::<u64>() + ids_of(0, spec).count() as u64
                }
                _ => bound.draw(self.site.surely_held(spec), limit),
            };
            // A limit of 0 for a group is how a site closes an account for a while.
            let is_pause = bound.limit.amount == 0
                && bound.limit.scope() != Scope::Job
                && bound.limit.measure() == Measure::Jobs;
            match asked > bound.size() && !is_pause {
                true if bound.limit.is_timed && limit.is_none() => {
                    return Err(format!("{VIOLATION}: {} needs a --time", bound.reason()));
                }
                true => {
                    return Err(format!(
                        "{VIOLATION}: {} is {}",
                        bound.reason(),
                        bound.limit.amount
                    ));
                }
                false => {}
            }
        }
        for (name, seats) in &spec.licenses {
            let total = self.site.file.operation.licenses.get(name).unwrap_or(&0);
            if seats > total {
                return Err(format!(
                    "Invalid license specification: the cluster has {total} of {name}"
                ));
            }
        }
        Ok(())
    }

    /// Slurm's reason, if a change to the job or to the accounts has left it with what a new one
    /// could not have.
    pub(crate) fn breach(&self, spec: &Spec, limit: Option<i64>) -> Option<String> {
        let directory = Some(&self.site.directory).filter(|directory| directory.is_in_use())?;
        if directory.qos(&spec.qos).is_some() && !directory.allowed_qos(spec).contains(&spec.qos) {
            return Some("InvalidQOS".into());
        }
        let is_exceeded = |bound: &Bound| {
            bound.limit.scope() == Scope::Job
                && bound.draw(self.site.surely_held(spec), limit) > bound.size()
        };
        directory
            .bounds(spec)
            .into_iter()
            .find(is_exceeded)
            .map(|bound| bound.reason())
    }

    /// For a run with this time limit. `None` if nothing binds it.
    pub(crate) fn terms(&mut self, spec: &Spec, limit: Option<i64>) -> Option<Box<JobPolicy>> {
        let operation = &self.site.file.operation;
        let directory = &self.site.directory;
        let mut terms = JobPolicy::default();
        for (name, &seats) in &spec.licenses {
            let position = operation.licenses.keys().position(|own| own == name);
            terms
                .draws
                .extend(position.map(|position| (LimitId(position as u32), seats.into())));
        }
        terms.reservation = self
            .reservation(&spec.reservation)
            .map(|own| ReservationId(own.id));
        let qos = directory.qos(&spec.qos);
        terms.class = directory.classes([&spec.qos]);
        terms.preempts = qos.map_or(0, |qos| directory.classes(&qos.preempts));
        if operation.weights.is_some() {
            let merit = |own: u32, highest: Option<u32>| {
                (1e6 * f64::from(own) / f64::from(highest.unwrap_or(0).max(1))) as u32
            };
            let partition = self.site.partition_operation(&spec.partition).priority;
            terms.partition_priority = merit(
                partition,
                operation.partitions.iter().map(|own| own.priority).max(),
            );
            terms.class_priority = merit(
                qos.map_or(0, |qos| qos.priority),
                directory
                    .accounting
                    .qos
                    .iter()
                    .map(|qos| qos.priority)
                    .max(),
            );
            terms.nice = spec.nice;
        }
        for bound in directory.bounds(spec) {
            if bound.limit.scope() != Scope::Job && bound.limit.measure() != Measure::Submitted {
                let amount = bound.draw(self.site.surely_held(spec), limit);
                terms
                    .draws
                    .extend((amount > 0).then(|| (self.allowance(bound), amount)));
            }
        }
        (terms != JobPolicy::default()).then(|| terms.into())
    }

    /// Its number in the core, which is told how much of it is left.
    fn allowance(&mut self, bound: Bound) -> LimitId {
        let left = self.left_of(&bound);
        let id = LimitId(
            (self.site.file.operation.licenses.len() + self.books.bounds.insert_full(bound).0)
                as u32,
        );
        self.scheduler.set_limit_size(id, left);
        id
    }

    /// For a new core.
    pub(crate) fn reset_allowances(&mut self) {
        self.books.bounds.clear();
        for (id, &seats) in (0..)
            .map(LimitId)
            .zip(self.site.file.operation.licenses.values())
        {
            self.scheduler.set_limit_size(id, seats.into());
        }
    }

    /// Slurm's reason for a job that waits for it.
    pub(crate) fn allowance_name(&self, id: LimitId) -> String {
        let position = (id.0 as usize).checked_sub(self.site.file.operation.licenses.len());
        position.map_or("Licenses".into(), |position| {
            self.books.bounds[position].reason()
        })
    }

    pub(crate) fn license_views(&self) -> Vec<LicenseView> {
        let view = |(id, (name, &total)): (u32, (&String, &u32))| LicenseView {
            name: name.clone(),
            total,
            used: self.scheduler.limit_in_use(LimitId(id)) as u32,
        };
        (0..)
            .zip(&self.site.file.operation.licenses)
            .map(view)
            .collect()
    }
}
