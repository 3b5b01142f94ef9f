//! Finds jobs of any age from the newest down, with each array as one entry. It reads the store alone.

use std::collections::BTreeMap;
use std::ops::Range;

use anyhow::Result;
use ebbtide_manager::model::{Filter, Run, Spec};
use ebbtide_protocol::messages::{self as wire, Reply};
use itertools::Itertools;

use crate::store::Store;
use crate::wire::groups::{self, MOST_GROUPS};
use crate::wire::{Wire, requests};

/// One call looks at so many submissions at most, and stops after the one that takes it past so
/// many jobs.
const SUBMISSIONS: u64 = 2000;
const JOBS: u64 = 20_000;

/// The ids of the submissions that have a job that passes. With a target, those of its jobs that do.
pub(crate) fn find(store: &Store, request: wire::Filter) -> Result<Reply> {
    let below = Some(request.from)
        .filter(|&own| own > 0)
        .unwrap_or(u64::MAX);
    let filter = requests::filter(request);
    let mut reply = Reply::default();
    if let Some(target) = filter.targets.first() {
        if let Some((spec, ids)) = named(store, target.job)? {
            let runs = passing(store, &filter, &spec, ids)?.into_iter();
            let meant = runs.filter(|run| target.task.is_none() || run.task == target.task);
            reply.found = meant.map(|run| run.id).collect();
        }
        return Ok(reply);
    }
    let mut specs = BTreeMap::new();
    let mut jobs = 0;
    for (id, spec) in store.submissions_below(below, SUBMISSIONS)? {
        let spec: Spec = Wire::from_wire(spec);
        jobs += spec.job_count();
        reply.next = id;
        if filter.may_admit(&spec) {
            specs.insert(id, spec);
        }
        if jobs > JOBS {
            break;
        }
    }
    if let (Some(&first), Some((&last, spec))) = (specs.keys().next(), specs.last_key_value()) {
        let runs = latest_runs(store, first..spec.ids(last).end)?
            .into_iter()
            .rev();
        let passes = |run: &Run| {
            let spec = specs.get(&run.submission);
            spec.is_some_and(|spec| filter.admits(spec, run, run.state))
        };
        reply.found = runs
            .filter(passes)
            .map(|run| run.submission)
            .dedup()
            .collect();
    }
    Ok(reply)
}

/// A group for each target that has a job that passes, in their order.
pub(crate) fn recount(store: &Store, request: wire::Filter) -> Result<Reply> {
    let filter = requests::filter(request);
    let mut reply = Reply::default();
    for target in filter.targets.iter().take(MOST_GROUPS) {
        let Some((spec, ids)) = named(store, target.job)? else {
            continue;
        };
        let runs = passing(store, &filter, &spec, ids)?;
        let states = runs.iter().counts_by(|run| run.state).into_iter();
        let states = states.map(|(state, jobs)| (state, jobs as u32)).collect();
        if let Some(shown) = runs.iter().min_by_key(|run| run.state) {
            reply.groups.push(wire::Group {
                spec: spec.to_wire(),
                row: Some(wire::Row {
                    status: shown.to_wire(),
                    ..wire::Row::default()
                }),
                counts: groups::counts(states),
                ..wire::Group::default()
            });
        }
    }
    Ok(reply)
}

/// The job with this id, or all tasks of the array with it.
fn named(store: &Store, id: u64) -> Result<Option<(Spec, Range<u64>)>> {
    let with_ids = |(submission, spec): (u64, wire::Spec)| {
        let ids = if submission == id {
            spec.ids(id)
        } else {
            id..id + 1
        };
        (Wire::from_wire(spec), ids)
    };
    Ok(store.submission_of(id)?.map(with_ids))
}

fn passing(store: &Store, filter: &Filter, spec: &Spec, ids: Range<u64>) -> Result<Vec<Run>> {
    let mut runs = latest_runs(store, ids)?;
    runs.retain(|run| filter.admits(spec, run, run.state));
    Ok(runs)
}

fn latest_runs(store: &Store, jobs: Range<u64>) -> Result<Vec<Run>> {
    let runs = store.runs(jobs)?.into_iter().rev();
    let latest = runs
        .dedup_by(|one, next| one.id == next.id)
        .collect_vec()
        .into_iter()
        .rev();
    Ok(latest.map(Wire::from_wire).collect())
}
