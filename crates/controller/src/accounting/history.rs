//! Jobs of any age, from the store.

use std::collections::{BTreeMap, BTreeSet};
use std::ops::Range;

use anyhow::Result;
use ebbtide_protocol::messages::{BATCH_STEP, Filter, Reply, Row};
use itertools::Itertools;

use crate::jobs::ids_of;
use crate::jobs::listing::{PAGE, PAGE_BYTES};
use crate::store::Store;

/// A page of the jobs of any age. It reads the store alone, beside the controller's thread.
pub(crate) fn page(store: &Store, filter: &Filter) -> Result<Reply> {
    let mut page = Reply::default();
    let mut rows = 0;
    let mut bytes = 0;
    let targets: BTreeSet<_> = filter
        .targets
        .iter()
        .map(|target| (target.job, target.task))
        .collect();
    for range in ranges(store, filter, &targets)? {
        let start = range.start.max(filter.from);
        let end = range.end;
        if start >= end {
            continue;
        } else if rows >= PAGE || bytes >= PAGE_BYTES {
            return Ok(Reply {
                next: start,
                ..page
            });
        }
        let extent = store.extent(start..end, filter.steps, PAGE, PAGE_BYTES)?;
        rows += extent.rows;
        bytes += extent.bytes;
        let looked_at = start..extent.end;
        let runs = store.runs(looked_at.clone())?;
        let first = runs.first().map_or(looked_at.end, |run| run.submission);
        let specs: BTreeMap<_, _> = store
            .submissions(first..looked_at.end)?
            .into_iter()
            .collect();
        let steps = if filter.steps {
            store.steps(looked_at.clone())?
        } else {
            Vec::new()
        };
        let mut steps = steps
            .into_iter()
            .filter(|step| !step.key().is_hook())
            .into_group_map_by(|step| (step.key().job, step.key().run));
        let mut runs = runs.into_iter().peekable();
        while let Some(status) = runs.next() {
            let is_superseded =
                !filter.earlier_runs && runs.peek().is_some_and(|next| next.id == status.id);
            let is_named = targets.is_empty()
                || [
                    (status.id, None),
                    (status.submission, None),
                    (status.submission, status.task),
                ]
                .iter()
                .any(|name| targets.contains(name));
            let spec = specs.get(&status.submission).filter(|spec| {
                is_named && !is_superseded && filter.admits(spec, &status, status.state())
            });
            if let Some(spec) = spec {
                let mut steps = steps.remove(&(status.id, status.run)).unwrap_or_default();
                steps.iter_mut().for_each(|step| step.request = None);
                steps.sort_by_key(|step| step.key().step != BATCH_STEP);
                page.specs
                    .entry(status.submission)
                    .or_insert_with(|| spec.clone());
                page.rows.push(Row {
                    status: Some(status),
                    steps,
                    ..Row::default()
                });
            }
        }
        if looked_at.end < end {
            return Ok(Reply {
                next: looked_at.end,
                ..page
            });
        }
    }
    Ok(page)
}

/// The ids that can match, in order.
fn ranges(
    store: &Store,
    filter: &Filter,
    targets: &BTreeSet<(u64, Option<u32>)>,
) -> Result<Vec<Range<u64>>> {
    if targets.is_empty() {
        let first = if filter.from > 0 {
            Some(filter.from)
        } else {
            store.first_job_since(filter.since)?
        };
        let end = store.last_job()? + 1;
        return Ok(first.map(|first| first..end).into_iter().collect());
    }
    let mut ranges = Vec::new();
    for job in targets.iter().map(|&(job, _)| job).dedup() {
        let ids = |(id, spec)| {
            if id == job {
                ids_of(id, &spec)
            } else {
                job..job + 1
            }
        };
        ranges.extend(store.submission_of(job)?.map(ids));
    }
    ranges.sort_by_key(|range| range.start);
    let merge = |one: Range<u64>, next: Range<u64>| {
        if next.start < one.end {
            Ok(one.start..one.end.max(next.end))
        } else {
            Err((one, next))
        }
    };
    Ok(ranges.into_iter().coalesce(merge).collect())
}
