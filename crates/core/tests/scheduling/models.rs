//! Slow and obvious models of the rules. They share no scheduling code with the core.

use ebbtide_core::{Backfill, Cluster, Packing, Resources, Slot};

use crate::driver::Case;

/// Later than any time in a test.
const FAR: i64 = 1 << 40;

/// Each job's start on a pool of processors, found by trying every second.
pub(crate) fn starts_on_a_pool(size: u32, backfill: Backfill, jobs: &[Case]) -> Vec<i64> {
    let mut starts: Vec<Option<i64>> = vec![None; jobs.len()];
    let mut now = 0;
    while starts.contains(&None) {
        let ends_now = |id: usize| starts[id].is_some_and(|start| start + jobs[id].run == now);
        if (0..jobs.len()).any(|id| jobs[id].submit == now || ends_now(id)) {
            // Each is (from, until, processors).
            let running = (0..jobs.len())
                .filter_map(|id| Some((starts[id]?, &jobs[id])))
                .filter(|(start, job)| start + job.run > now);
            let mut bookings: Vec<_> = running
                .map(|(start, job)| (start, start + job.limit.unwrap(), job.tasks.count))
                .collect();
            let mut blocked = false;
            for (job, start) in jobs
                .iter()
                .zip(&mut starts)
                .filter(|(job, start)| job.submit <= now && start.is_none())
            {
                let width = job.tasks.count;
                let limit = job.limit.unwrap();
                let used = |time| {
                    bookings
                        .iter()
                        .filter(|(from, until, _)| (*from..*until).contains(&time))
                        .map(|(.., width)| width)
                        .sum::<u32>()
                };
                let fits = |from| (from..from + limit).all(|time| used(time) + width <= size);
                let earliest = (now..).find(|&from| fits(from)).unwrap();
                if earliest == now && !(blocked && backfill == Backfill::None) {
                    *start = Some(now);
                    bookings.push((now, now + limit, width));
                    continue;
                }
                if backfill == Backfill::Conservative || backfill == Backfill::Easy && !blocked {
                    bookings.push((earliest, earliest + limit, width));
                }
                blocked = true;
            }
        }
        now += 1;
    }
    starts.into_iter().flatten().collect()
}

/// What is in use on each node, and when.
#[derive(Clone)]
pub(crate) struct Bookings<'a> {
    cluster: &'a Cluster,
    capacities: Vec<Resources>,
    /// Each is (from, until, node, one task's request).
    tasks: Vec<(i64, i64, u32, Resources)>,
}

impl<'a> Bookings<'a> {
    pub(crate) fn new(cluster: &'a Cluster) -> Bookings<'a> {
        let capacities = cluster
            .groups
            .iter()
            .flat_map(|group| vec![group.capacity; group.count as usize])
            .collect();
        Bookings {
            cluster,
            capacities,
            tasks: Vec::new(),
        }
    }

    pub(crate) fn book(&mut self, from: i64, until: i64, job: &Case, nodes: &[u32]) {
        self.tasks.extend(
            nodes
                .iter()
                .map(|&node| (from, until, node, job.tasks.request)),
        );
    }

    /// Negative if the node is overfilled.
    fn free(&self, node: u32, time: i64, slot: Slot) -> i128 {
        let there = self
            .tasks
            .iter()
            .filter(|&&(from, until, on, _)| on == node && (from..until).contains(&time));
        i128::from(self.capacities[node as usize][slot])
            - there
                .map(|(.., request)| i128::from(request[slot]))
                .sum::<i128>()
    }

    fn slots(&self) -> [Slot; 4] {
        [
            Slot::CPU,
            Slot::MEMORY,
            Slot::GPU,
            self.cluster.resource_names.slot("fpga").unwrap(),
        ]
    }

    pub(crate) fn overfills_a_node(&self) -> bool {
        self.tasks.iter().any(|&(from, _, node, _)| {
            self.slots()
                .iter()
                .any(|&slot| self.free(node, from, slot) < 0)
        })
    }

    /// The nodes for a run from `from` to `until`, chosen task by task, if there is room.
    pub(crate) fn place(
        &self,
        packing: Packing,
        job: &Case,
        from: i64,
        until: i64,
    ) -> Option<Vec<u32>> {
        let mut trial = self.clone();
        let mut chosen = Vec::new();
        let request = job.tasks.request;
        let key = if request[Slot::GPU] > 0 {
            Slot::GPU
        } else {
            Slot::CPU
        };
        let mut times: Vec<i64> = self
            .tasks
            .iter()
            .map(|task| task.0)
            .filter(|time| (from..until).contains(time))
            .chain([from])
            .collect();
        times.sort_unstable();
        times.dedup();
        for _ in 0..job.tasks.count {
            let fits = |&node: &u32| {
                let enough = |&time: &i64| {
                    self.slots()
                        .iter()
                        .all(|&slot| trial.free(node, time, slot) >= request[slot].into())
                };
                times.iter().all(enough) && !(job.tasks.distinct_nodes && chosen.contains(&node))
            };
            let score = |&node: &u32| {
                let capacity = self.capacities[node as usize];
                let free = trial.free(node, from, key);
                let strands_gpus = key == Slot::CPU && capacity[Slot::GPU] > 0;
                match packing {
                    Packing::BestFit => (strands_gpus, free),
                    // 720720 is a multiple of every capacity in the tests, so equal shares tie.
                    Packing::Spread => (strands_gpus, -free * 720_720 / i128::from(capacity[key])),
                    _ => (false, 0),
                }
            };
            let node = self.cluster.partitions[job.partition as usize]
                .nodes
                .nodes()
                .filter(fits)
                .min_by_key(score)?;
            trial.book(from, until, job, &[node]);
            chosen.push(node);
        }
        chosen.sort_unstable();
        Some(chosen)
    }

    /// Books each job in turn, at its earliest on the first nodes with room, and returns those
    /// times.
    pub(crate) fn reserve(mut self, now: i64, jobs: &[&Case]) -> Vec<i64> {
        let reserve = |job: &&Case| {
            let mut times: Vec<i64> = self
                .tasks
                .iter()
                .map(|task| task.1)
                .filter(|&end| end > now)
                .chain([now])
                .collect();
            times.sort_unstable();
            times.dedup();
            let length = planned_run(job);
            let (start, nodes) = times
                .iter()
                .find_map(|&from| {
                    Some((
                        from,
                        self.place(
                            Packing::InOrder,
                            job,
                            from,
                            job.limit.map_or(i64::MAX, |limit| from + limit),
                        )?,
                    ))
                })
                .unwrap();
            self.book(start, start + length, job, &nodes);
            start
        };
        jobs.iter().map(reserve).collect()
    }
}

pub(crate) fn planned_run(job: &Case) -> i64 {
    job.limit.unwrap_or(FAR)
}
