//! On which kinds of node each logged job ran: on those of its node list, or else spread over those
//! of its partition that can hold it.

use ebbtide_core::{NodeGroup, NodeRange, NodeSet, Resources, Slot};
use ebbtide_energy::{PowerModel, Watts};
use ebbtide_formats::{ClusterFile, JobLog, LoggedJob, MAX_NODES, hostlist};
use ebbtide_sim::requests::{match_partitions, tasks_of};
use itertools::Itertools;
use rustc_hash::FxHashMap;
use smallvec::SmallVec;

use crate::pools::groups_in;

/// Node lists are used if no more than this share of the work lacks one that the cluster knows.
const UNLISTED_SHARE: f64 = 0.01;

/// Nodes that are alike, in any of the cluster's groups.
#[derive(Clone)]
pub(super) struct Kind {
    /// Its count is that of all these nodes.
    pub(super) group: NodeGroup,
    /// How many of them are never switched off.
    pub(super) kept_on: u32,
}

/// Each kind that a job ran on, with the share of the job that was there.
pub(super) type Spread = SmallVec<[(usize, f64); 2]>;

pub(super) struct Places {
    pub(super) kinds: Vec<Kind>,
    pub(super) kind_of_node: Vec<u32>,
    pub(super) kept_on: NodeSet,
    /// For each of the log's node lists. Empty unless they are used.
    lists: Vec<Option<NodeSet>>,
    /// For each of the log's partitions, its kinds with how many nodes of each.
    partitions: Vec<Vec<(usize, u32)>>,
    /// By partition, and by a task's cores and GPUs.
    spreads: FxHashMap<(u32, u64, u64), Spread>,
}

impl Places {
    pub(super) fn new(log: &JobLog, site: &ClusterFile) -> Places {
        let kept_on = site.kept_on();
        let mut kinds = Vec::<Kind>::new();
        let mut kind_of_group = Vec::new();
        let mut kind_of_node = Vec::new();
        for (group, nodes) in site.cluster.group_ranges() {
            let traits = |own: &NodeGroup| (own.capacity, own.power, own.boot, own.price_per_hour);
            let known = kinds
                .iter()
                .position(|kind| traits(&kind.group) == traits(group));
            let kind = known.unwrap_or_else(|| {
                let group = NodeGroup {
                    count: 0,
                    ..group.clone()
                };
                kinds.push(Kind { group, kept_on: 0 });
                kinds.len() - 1
            });
            kinds[kind].group.count += group.count;
            if kept_on.meets(nodes) {
                kinds[kind].kept_on += group.count;
            }
            kind_of_group.push(kind);
            kind_of_node.resize(nodes.end as usize, kind as u32);
        }
        let kinds_in = |nodes: &NodeSet| {
            let groups = groups_in(&site.cluster, nodes);
            let by_kind = groups.map(|(position, _, count)| (kind_of_group[position], count));
            let sums = by_kind
                .sorted_unstable()
                .coalesce(|one, next| match one.0 == next.0 {
                    true => Ok((one.0, one.1 + next.1)),
                    false => Err((one, next)),
                });
            sums.collect()
        };
        let partitions = (match_partitions(log, site).0.into_iter())
            .map(|id| {
                id.map_or(Vec::new(), |id| {
                    kinds_in(&site.cluster.partitions[id.0 as usize].nodes)
                })
            })
            .collect();
        Places {
            kinds,
            kind_of_node,
            kept_on,
            lists: resolve_lists(log, site),
            partitions,
            spreads: FxHashMap::default(),
        }
    }

    /// Whether the log's node lists are used.
    pub(super) fn are_real(&self) -> bool {
        !self.lists.is_empty()
    }

    pub(super) fn nodes_of(&self, job: &LoggedJob) -> Option<&NodeSet> {
        self.lists.get(job.node_list as usize)?.as_ref()
    }

    /// Empty for a job that cannot have run on this cluster.
    pub(super) fn spread_of(&mut self, job: &LoggedJob) -> Spread {
        if let Some(nodes) = self.nodes_of(job) {
            let each = 1.0 / f64::from(nodes.count());
            let kinds = nodes
                .nodes()
                .map(|node| self.kind_of_node[node as usize] as usize);
            let runs = kinds.dedup_with_count();
            return runs
                .map(|(count, kind)| (kind, count as f64 * each))
                .collect();
        }
        let request = tasks_of(job).request;
        let Places {
            kinds,
            partitions,
            spreads,
            ..
        } = self;
        let key = (job.partition, request[Slot::CPU], request[Slot::GPU]);
        let spread = spreads.entry(key).or_insert_with(|| {
            let capacity = |kind: usize, slot| kinds[kind].group.capacity[slot];
            let mut fitting = partitions[job.partition as usize].clone();
            fitting.retain(|&(kind, _)| {
                [Slot::CPU, Slot::GPU]
                    .iter()
                    .all(|&slot| capacity(kind, slot) >= request[slot])
            });
            // Sites keep their GPU nodes for the jobs that need them.
            if fitting
                .iter()
                .any(|&(kind, _)| capacity(kind, Slot::GPU) == 0)
            {
                fitting.retain(|&(kind, _)| capacity(kind, Slot::GPU) == 0);
            }
            let cores =
                |&(kind, count): &(usize, u32)| capacity(kind, Slot::CPU) as f64 * f64::from(count);
            let all: f64 = fitting.iter().map(cores).sum();
            fitting
                .iter()
                .map(|own| (own.0, cores(own) / all))
                .collect()
        });
        spread.clone()
    }

    /// What the nodes that the job fills would draw if they were idle.
    pub(super) fn idle_watts(&mut self, job: &LoggedJob) -> Watts {
        let spread = self.spread_of(job);
        let of_kind = |&(kind, share): &(usize, f64)| {
            let group = &self.kinds[kind].group;
            group.power.idle * (filled(&held_by(job), group) * share)
        };
        spread.iter().map(of_kind).sum()
    }

    /// A node's counter measures all the jobs on it. This leaves each job its own part.
    pub(super) fn share_out_readings(&mut self, log: &mut JobLog) {
        let mut implausible = 0;
        for job in &mut log.jobs {
            let Some(reading) = job.measured_watts() else {
                continue;
            };
            let Some(&(kind, _)) = self.spread_of(job).first() else {
                continue;
            };
            let group = &self.kinds[kind].group;
            let filled = filled(&held_by(job), group);
            let nodes = job.nodes.map_or(filled.ceil(), f64::from);
            let of_a_node = reading / nodes;
            let own = group
                .power
                .own_part_of(of_a_node, (filled / nodes).min(1.0));
            if !PowerModel::is_plausible(of_a_node) {
                implausible += 1;
                job.joules = 0;
            } else if own != of_a_node {
                job.joules = (job.joules as f64 * (own / of_a_node)) as u64;
            }
        }
        if implausible > 0 {
            log.assumptions.push(format!(
                "The energy of {implausible} of the jobs comes to under 1 W or over 30 kW for a node, and counts as not measured."
            ));
        }
    }
}

/// The cores and the GPUs that the site gave the job.
pub(super) fn held_by(job: &LoggedJob) -> Resources {
    let millicores = match job.cores == job.allocated_cores {
        true => job.millicores(),
        false => u64::from(job.allocated_cores) * Resources::WHOLE,
    };
    Resources::default()
        .with(Slot::CPU, millicores)
        .with(Slot::GPU, job.milligpus())
}

/// How many of the group's nodes these resources fill.
pub(super) fn filled(held: &Resources, group: &NodeGroup) -> f64 {
    held.dominant_share(&group.capacity)
}

fn resolve_lists(log: &JobLog, site: &ClusterFile) -> Vec<Option<NodeSet>> {
    if log.node_lists.iter().all(str::is_empty) {
        return Vec::new();
    }
    let names = site.node_names();
    let node = |name: &String| Some(NodeRange::single(names.get_index_of(name)? as u32));
    let resolve = |list: &str| {
        let members = hostlist::expand(list, names.len().min(MAX_NODES as usize)).ok()?;
        let nodes: NodeSet = members.iter().map(node).collect::<Option<_>>()?;
        (!nodes.is_empty()).then_some(nodes)
    };
    let lists: Vec<_> = log.node_lists.iter().map(resolve).collect();
    let unlisted = log
        .jobs
        .iter()
        .filter(|job| lists[job.node_list as usize].is_none());
    let unlisted: f64 = unlisted.map(LoggedJob::replayed_core_hours).sum();
    if unlisted <= UNLISTED_SHARE * log.core_hours() {
        lists
    } else {
        Vec::new()
    }
}
