//! Jobs of any age, from the store.

use std::collections::BTreeMap;
use std::ops::Range;

use anyhow::Result;
use itertools::Itertools;

use super::jobs::ids_of;
use super::listing::PAGE;
use super::store::Store;
use crate::protocol::{BATCH_STEP, Filter, Reply, Row};

/// A page of the jobs of any age. It reads the store alone, beside the controller's thread.
pub(super) fn page(store: &Store, filter: &Filter) -> Result<Reply> {
    let (mut page, mut left) = (Reply::default(), PAGE as u64);
    for range in ranges(store, filter)? {
        let (start, end) = (range.start.max(filter.from), range.end);
        let looked_at = start..end.min(start + left).max(start);
        let runs = store.runs(looked_at.clone())?;
        let first = runs.first().map_or(looked_at.end, |run| run.submission);
        let specs: BTreeMap<_, _> = store.submissions(first..looked_at.end)?.into_iter().collect();
        let steps = if filter.steps { store.steps(looked_at.clone())? } else { Vec::new() };
        let mut steps = steps
            .into_iter()
            .filter(|step| !step.key().is_hook())
            .into_group_map_by(|step| (step.key().job, step.key().run));
        let mut runs = runs.into_iter().peekable();
        while let Some(status) = runs.next() {
            let is_superseded = !filter.earlier_runs && runs.peek().is_some_and(|next| next.id == status.id);
            let is_named =
                filter.targets.is_empty() || filter.targets.iter().any(|target| target.names(&status));
            let spec = specs
                .get(&status.submission)
                .filter(|spec| is_named && !is_superseded && filter.admits(spec, &status, status.state()));
            if let Some(spec) = spec {
                let mut steps = steps.remove(&(status.id, status.run)).unwrap_or_default();
                steps.iter_mut().for_each(|step| step.request = None);
                steps.sort_by_key(|step| step.key().step != BATCH_STEP);
                page.specs.entry(status.submission).or_insert_with(|| spec.clone());
                page.rows.push(Row { status: Some(status), steps, ..Row::default() });
            }
        }
        if looked_at.end < end {
            return Ok(Reply { next: looked_at.end, ..page });
        }
        left -= looked_at.end - looked_at.start;
    }
    Ok(page)
}

/// The ids that can match, in order.
fn ranges(store: &Store, filter: &Filter) -> Result<Vec<Range<u64>>> {
    if filter.targets.is_empty() {
        let first = if filter.from > 0 { Some(filter.from) } else { store.first_job_since(filter.since)? };
        let end = store.last_job()? + 1;
        return Ok(first.map(|first| first..end).into_iter().collect());
    }
    let mut ranges = Vec::new();
    for target in &filter.targets {
        ranges.extend(
            store.submission_of(target.job)?.map(|(id, spec)| {
                if id == target.job { ids_of(id, &spec) } else { target.job..target.job + 1 }
            }),
        );
    }
    ranges.sort_by_key(|range| range.start);
    let merge = |one: Range<u64>, next: Range<u64>| {
        if next.start < one.end { Ok(one.start..one.end.max(next.end)) } else { Err((one, next)) }
    };
    Ok(ranges.into_iter().coalesce(merge).collect())
}
