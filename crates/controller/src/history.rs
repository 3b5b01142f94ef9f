//! Jobs of any age. They are read from the store alone, beside the engine's thread.

use std::collections::{BTreeMap, BTreeSet};
use std::ops::Range;

use anyhow::Result;
use ebbtide_manager::model::{Filter, Run, Spec};
use ebbtide_protocol::messages::{self as wire, BATCH_STEP, Reply, Row};
use itertools::Itertools;

use crate::store::Store;
use crate::wire::replies::{PAGE, PAGE_BYTES};
use crate::wire::{Wire, requests};

struct Query {
    filter: Filter,
    /// The filter's, each a job and perhaps a task.
    targets: BTreeSet<(u64, Option<u32>)>,
    /// The first job of the page, unless it is the first page.
    from: Option<u64>,
    with_steps: bool,
    with_earlier_runs: bool,
}

pub(crate) fn page(store: &Store, request: wire::Filter) -> Result<Reply> {
    let query = Query {
        targets: request
            .targets
            .iter()
            .map(|target| (target.job, target.task))
            .collect(),
        from: Wire::from_wire(request.from),
        with_steps: request.steps,
        with_earlier_runs: request.earlier_runs,
        filter: requests::filter(request),
    };
    let mut page = Reply::default();
    let mut rows = 0;
    let mut bytes = 0;
    for range in query.ranges(store)? {
        let start = range.start.max(query.from.unwrap_or(0));
        if start >= range.end {
            continue;
        } else if rows >= PAGE || bytes >= PAGE_BYTES {
            page.next = start;
            break;
        }
        let extent = store.extent(start..range.end, query.with_steps, PAGE, PAGE_BYTES)?;
        rows += extent.rows;
        bytes += extent.bytes;
        query.add_rows(store, start..extent.end, &mut page)?;
        if extent.end < range.end {
            page.next = extent.end;
            break;
        }
    }
    Ok(page)
}

impl Query {
    /// The ids that can match, in order.
    fn ranges(&self, store: &Store) -> Result<Vec<Range<u64>>> {
        if self.targets.is_empty() {
            let first = match self.from {
                None => store.first_job_since(self.filter.since.to_wire())?,
                from => from,
            };
            let end = store.last_job()? + 1;
            return Ok(first.map(|first| first..end).into_iter().collect());
        }
        let mut ranges = Vec::new();
        for job in self.targets.iter().map(|&(job, _)| job).dedup() {
            match store.submission_of(job)? {
                Some((id, spec)) if id == job => ranges.push(spec.ids(id)),
                Some(_) => ranges.push(job..job + 1),
                None => {}
            }
        }
        ranges.sort_by_key(|range| range.start);
        let merge = |one: Range<u64>, next: Range<u64>| match next.start < one.end {
            true => Ok(one.start..one.end.max(next.end)),
            false => Err((one, next)),
        };
        Ok(ranges.into_iter().coalesce(merge).collect())
    }

    fn add_rows(&self, store: &Store, jobs: Range<u64>, page: &mut Reply) -> Result<()> {
        let runs: Vec<Run> = Wire::from_wire(store.runs(jobs.clone())?);
        let first = runs.first().map_or(jobs.end, |run| run.submission);
        let specs = store.submissions(first..jobs.end)?.into_iter();
        let specs: BTreeMap<u64, Spec> = specs
            .map(|(id, spec)| (id, Wire::from_wire(spec)))
            .collect();
        let steps = if self.with_steps {
            store.steps(jobs)?
        } else {
            Vec::new()
        };
        let listed = steps.into_iter().filter(|step| !step.key().is_hook());
        let mut steps = listed.into_group_map_by(|step| (step.key().job, step.key().run));

        for (position, run) in runs.iter().enumerate() {
            let is_last = runs.get(position + 1).is_none_or(|next| next.id != run.id);
            if let Some(spec) = specs.get(&run.submission)
                && (is_last || self.with_earlier_runs)
                && self.names(run)
                && self.filter.admits(spec, run, run.state)
            {
                let mut steps = steps.remove(&(run.id, run.number)).unwrap_or_default();
                steps.iter_mut().for_each(|step| step.request = None);
                steps.sort_by_key(|step| step.key().step != BATCH_STEP);
                page.specs
                    .entry(run.submission)
                    .or_insert_with(|| spec.to_wire());
                page.rows.push(Row {
                    status: run.to_wire(),
                    steps,
                    ..Row::default()
                });
            }
        }
        Ok(())
    }

    fn names(&self, run: &Run) -> bool {
        let names = [
            (run.id, None),
            (run.submission, None),
            (run.submission, run.task),
        ];
        self.targets.is_empty() || names.iter().any(|name| self.targets.contains(name))
    }
}
