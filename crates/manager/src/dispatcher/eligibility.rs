//! Which pending jobs the core gets to see: those without a hold, a begin time, a dependency, a
//! throttle, a closed partition or a rule of the site's against them.

use ebbtide_formats::PartitionState;
use ebbtide_site::Restriction;

use crate::jobs::dependencies::Verdict;
use crate::jobs::{Blocker, InCore};
use crate::model::{Hold, Run, Spec};
use crate::outbox::Lookup;
use crate::runner::Runner;
use crate::site::Site;

/// A job is checked when it is submitted, but its own limit and the site's rules can change while
/// it waits.
pub(crate) enum Objection {
    PartitionTimeLimit,
    Reservation,
    Accounts(Restriction),
}

impl Objection {
    pub(crate) fn to(run: &Run, spec: &Spec, site: &Site) -> Option<Objection> {
        let mut limit = site.limit_of(spec);
        if run.has_own_limit {
            limit = run.limit;
            let is_over = |most| limit.is_none_or(|limit| limit > most);
            if site.max_time(&spec.partition).is_some_and(is_over) {
                return Some(Objection::PartitionTimeLimit);
            }
        }
        if site
            .reservation_of(spec)
            .is_some_and(|own| !site.may_use(own, spec))
        {
            return Some(Objection::Reservation);
        }
        if !site.accounts.restricts_any() {
            return None;
        }
        site.accounts
            .restriction(site.request(spec, limit))
            .map(Objection::Accounts)
    }
}

pub(super) fn blocker(
    runner: &mut Runner,
    id: u64,
    spec: &Spec,
    lookup: &dyn Lookup,
) -> Option<Blocker> {
    match runner.jobs[id].run.hold {
        Some(Hold::User) => return Some(Blocker::HeldByUser),
        Some(Hold::Admin) => return Some(Blocker::HeldByAdmin),
        None => {}
    }
    if let Some(dependency) = &spec.dependency {
        match runner.jobs.judge(runner.now, id, dependency, lookup) {
            Verdict::Never => return Some(Blocker::DependencyNeverSatisfied),
            Verdict::NotYet => return Some(Blocker::Dependency),
            Verdict::Met => {}
        }
    }
    let site = &runner.site;
    let job = &runner.jobs[id];
    let partition = site.partition_state(&spec.partition);
    let has_a_turn = || {
        job.standing != InCore::No
            || runner
                .jobs
                .submission(id)
                .is_some_and(|own| own.has_a_turn())
    };
    if spec.begin.is_some_and(|begin| begin > runner.now) {
        Some(Blocker::BeginTime)
    } else if runner.may_still_run(&job.run) {
        Some(Blocker::MayStillRun)
    } else if partition == PartitionState::Down {
        Some(Blocker::PartitionDown)
    } else if partition == PartitionState::Inactive {
        Some(Blocker::PartitionInactive)
    } else if spec.reservation.is_some() && site.reservation_of(spec).is_none() {
        Some(Blocker::ReservationDeleted)
    } else if Objection::to(&job.run, spec, site).is_some() {
        Some(Blocker::Objection)
    } else if !has_a_turn() {
        Some(Blocker::Throttle)
    } else {
        None
    }
}
