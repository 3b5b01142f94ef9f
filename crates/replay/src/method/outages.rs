//! Finds the times at which a site could not use some or all of its nodes: jobs of several users
//! waited, and nodes that would have held them stood empty.

use std::ops::Range;

use ebbtide_core::{NodeRange, NodeSet, Resources};
use ebbtide_energy::{Duration, Time};
use ebbtide_formats::LoggedJob;
use itertools::Itertools;

use super::usage::{Usage, amounts_of, share_of};

/// Nodes also stand empty while they are gathered for a wide job, which seldom lasts a day.
const SOME_NODES_HOURS: usize = 24;
/// That never empties nearly all of them for long.
const MOST_NODES_HOURS: usize = 2;
const MOST_NODES: f64 = 0.9;
/// The shortest stop of all nodes that is taken for an outage.
const SHORTEST_STOP: Duration = Duration::HOUR;
/// Lets the last job that fitted in before a planned stop do so again, even after a boot.
const SLACK: Duration = Duration::from_seconds(900);

/// Nodes that take no job for a time.
#[derive(Clone, Debug)]
pub(crate) struct Outage {
    pub(crate) nodes: NodeSet,
    pub(crate) during: Range<Time>,
    /// From then on, no job starts there that could run into it.
    pub(crate) announced: Time,
}

/// The same for any cluster that has the partition.
#[derive(Clone, Debug)]
pub(super) struct LoggedOutage {
    /// One of the log's, in the pool that it struck.
    pub(super) partition: u32,
    /// `None` for all.
    nodes: Option<u32>,
    pub(super) during: Range<Time>,
    announced: Time,
}

impl LoggedOutage {
    /// On the pool's last nodes, which are used last.
    pub(super) fn in_pool(&self, pool: &NodeSet) -> Outage {
        let spared = self
            .nodes
            .map_or(0, |nodes| pool.count().saturating_sub(nodes).max(1));
        Outage {
            nodes: pool
                .nodes()
                .skip(spared as usize)
                .map(NodeRange::single)
                .collect(),
            during: self.during.clone(),
            announced: self.announced,
        }
    }
}

/// The jobs of one pool, and what they ran on.
pub(super) struct PoolLog<'a> {
    pub(super) jobs: Vec<&'a LoggedJob>,
    pub(super) usage: Usage,
    pub(super) capacity: Resources,
    pub(super) nodes: u32,
}

impl PoolLog<'_> {
    /// The times in which nothing ran, although a job waited from before until after.
    pub(super) fn stops(&self) -> Vec<LoggedOutage> {
        let by_start: Vec<_> = self
            .jobs
            .iter()
            .sorted_unstable_by_key(|job| job.start)
            .collect();
        let longest_limit = self
            .jobs
            .iter()
            .filter_map(|job| job.limit)
            .max()
            .unwrap_or_default();
        let mut earliest_submits: Vec<Time> = by_start.iter().map(|job| job.submit).collect();
        for index in (1..earliest_submits.len()).rev() {
            earliest_submits[index - 1] = earliest_submits[index - 1].min(earliest_submits[index]);
        }
        let mut started = 0;
        let mut last_deadline = Time::default();
        let mut stops = Vec::new();
        for &[(from, held), (until, _)] in self.usage.0.array_windows() {
            if held[0] > 0 || until - from < SHORTEST_STOP {
                continue;
            }
            for job in by_start[started..]
                .iter()
                .take_while(|job| job.start < from)
            {
                last_deadline = last_deadline.max(job.start + job.limit.unwrap_or(job.run));
                started += 1;
            }
            if earliest_submits[started] > until - SHORTEST_STOP {
                continue;
            }
            // Before a planned stop, no job starts whose limit would take it into that.
            let planned = (last_deadline + SLACK).max(from);
            let (start, announced) = match planned < until && earliest_submits[started] < planned {
                true => (planned, planned - longest_limit),
                false => (
                    from.max(earliest_submits[started]),
                    from.max(earliest_submits[started]),
                ),
            };
            stops.push(LoggedOutage {
                partition: self.jobs[0].partition,
                nodes: None,
                during: start..until,
                announced,
            });
        }
        stops
    }

    /// The times in `span` in which some nodes were not used. A job that `has_a_limit` may have
    /// waited for that, and shows nothing.
    pub(super) fn shortfalls(
        &self,
        span: &Range<Time>,
        has_a_limit: impl Fn(&LoggedJob) -> bool,
    ) -> Vec<LoggedOutage> {
        let hours = (span.end - span.start).whole(Duration::HOUR) as usize;
        let hour_of =
            |time: Time| ((time - span.start).whole(Duration::HOUR).max(0) as usize).min(hours);
        let mut free = vec![1.0_f64; hours];
        for &[(from, held), (until, _)] in self.usage.0.array_windows() {
            let end = (hour_of(until - Duration::MILLISECOND) + 1).min(hours);
            for free in &mut free[hour_of(from)..end] {
                *free = free.min(1.0 - share_of(held, &self.capacity));
            }
        }

        // For each hour, the first user whose job would have fitted, and whether another's would.
        let has_users = !self.jobs.iter().map(|job| job.user).all_equal();
        let mut witnesses = vec![(None, false); hours];
        for job in self.jobs.iter().filter(|job| !has_a_limit(job)) {
            let share = share_of(amounts_of(job), &self.capacity);
            for hour in hour_of(job.submit) + 1..hour_of(job.start) {
                let (first, is_confirmed) = &mut witnesses[hour];
                if share <= free[hour] {
                    *is_confirmed |= *first.get_or_insert(job.user) != job.user || !has_users;
                }
            }
        }

        let mut down = vec![0; hours];
        for (length, least) in [(SOME_NODES_HOURS, 0.0), (MOST_NODES_HOURS, MOST_NODES)] {
            for (first, window) in free.windows(length).enumerate() {
                let unused = window.iter().copied().fold(1.0, f64::min);
                let witnessed = witnesses[first..][..length]
                    .iter()
                    .filter(|own| own.1)
                    .count();
                if unused >= least && 2 * witnessed > length {
                    let nodes = (unused * f64::from(self.nodes) + 1e-6) as u32;
                    for down in &mut down[first..][..length] {
                        *down = nodes.max(*down);
                    }
                }
            }
        }
        let mut start = span.start;
        let runs = down
            .into_iter()
            .dedup_with_count()
            .filter_map(|(hours, nodes)| {
                let during = start..start + Duration::HOUR * hours as i64;
                start = during.end;
                (1..self.nodes).contains(&nodes).then(|| LoggedOutage {
                    partition: self.jobs[0].partition,
                    nodes: Some(nodes),
                    announced: during.start,
                    during,
                })
            });
        runs.collect()
    }
}
