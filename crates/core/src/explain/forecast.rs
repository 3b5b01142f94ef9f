//! When waiting jobs will start, if they go in their order and every job runs to its limit.
//!
//! It is list scheduling on a pool's sums of cores, memory and GPUs. Sums ignore which nodes are
//! free, so no job is expected before the time at which it would fit if it went first.

use std::cmp::Reverse;
use std::collections::BinaryHeap;

use ebbtide_energy::{Duration, Time};
use rustc_hash::FxHashMap;

use crate::backfill::BackfillStage;
use crate::model::declared::planned_run;
use crate::place::View;
use crate::state::layout::PoolId;
use crate::{JobId, Resources, Slot};

/// A job that is further back in its pool gets no forecast.
const MOST_AHEAD: usize = 100_000;

/// When a job that waits for room is expected to start.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Forecast {
    /// Then. Jobs that end early bring it forward, and new ones of higher priority put it back.
    At(Time),
    /// Only after a job that has no time limit.
    AfterUnlimitedJob,
    /// The nodes that are in service would not hold it even if they were empty.
    NeedsClosedNodes,
}

/// Cores, memory and GPUs. A node's memory may be unlimited, so the sums need more than 64 bits.
type Sums = [i128; 3];

fn sums_of(amounts: Resources) -> Sums {
    [Slot::CPU, Slot::MEMORY, Slot::GPU].map(|slot| amounts[slot].into())
}

fn add(sums: &mut Sums, other: Sums, times: i128) {
    for (sum, amount) in sums.iter_mut().zip(other) {
        *sum += amount * times;
    }
}

/// For those of `wanted` that wait for room in this pool, and are at no limit.
pub(crate) fn forecast(
    view: &View,
    pool: PoolId,
    backfill: &BackfillStage,
    wanted: &[JobId],
) -> Vec<(JobId, Forecast)> {
    let mut free = free_now(view, pool);
    let placed = view.pool.placed.iter().map(|(&(deadline, _), job)| {
        let held = view.nodes.charge(&view.pool.shapes, job.allocation.spans());
        Reverse((deadline, sums_of(held)))
    });
    let mut ends: BinaryHeap<_> = placed.collect();
    let unlimited = view.now + planned_run(Duration::FOREVER).scaled(0.5);
    let mut fits_at = FxHashMap::default();
    let mut time = view.now;
    let mut forecasts = Vec::new();
    let backlog = view.pool.backlog.jobs().take(MOST_AHEAD);
    for job in backlog.filter(|job| !view.state.is_at_a_limit(job)) {
        let kind = (job.shape, job.tasks, job.form);
        let is_wanted = wanted.contains(&job.rank.id);
        // Any job that needs closed nodes must be found, since it takes no turn.
        if is_wanted || view.nodes.closed > 0 && fits_at.len() < wanted.len() {
            let work_out = || backfill.shadow_time(pool, view, *job);
            fits_at.entry(kind).or_insert_with(work_out);
        }
        let earliest = fits_at.get(&kind).copied().unwrap_or(view.now);
        if earliest != Time::NEVER {
            let needed = sums_of(view.pool.claim(job).charge);
            add(&mut free, needed, -1);
            while free.iter().any(|&left| left < 0)
                && let Some(Reverse((end, held))) = ends.pop()
            {
                time = time.max(end).min(unlimited);
                add(&mut free, held, 1);
            }
            let start = time.max(earliest).min(unlimited);
            ends.push(Reverse((start + job.planned_run(), needed)));
        }
        if is_wanted {
            let forecast = match time.max(earliest) {
                Time::NEVER => Forecast::NeedsClosedNodes,
                start if start >= unlimited => Forecast::AfterUnlimitedJob,
                start => Forecast::At(start),
            };
            forecasts.push((job.rank.id, forecast));
        }
        if forecasts.len() == wanted.len() {
            break;
        }
    }
    forecasts
}

fn free_now(view: &View, pool: PoolId) -> Sums {
    let mut free = Sums::default();
    for &class in &view.nodes.layout.pools[pool].classes {
        for (kind, nodes) in view.nodes.kinds_in(class) {
            let own = view.nodes.layout.charge(&kind.space.total());
            add(&mut free, sums_of(own), nodes.count().into());
        }
    }
    free
}
