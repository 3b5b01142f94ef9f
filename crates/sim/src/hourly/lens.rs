//! What an hourly agent sees. It is the same in the environment, in a replay and on a live cluster.

use ebbtide_core::{Cluster, NodeGroup, Occupancy, Resources, Slot, Switch, Waiting};
use ebbtide_energy::{Duration, Interval, Price, Time};
use ebbtide_formats::parse_zone;
use jiff::tz::TimeZone;
use serde::{Deserialize, Serialize};

use super::prices::{self, Outlook};
use crate::agent::squash;

const IDLE: usize = 1;
const FIRST_LEVEL: usize = 4;
const QUEUE_FEATURES: usize = 25;
/// The upper ends of the classes by which waiting work is shown, in hours.
const LIMITS: [i64; 4] = [2, 6, 16, 48];

/// All that an observation depends on besides the cluster's state.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct HourlyLens {
    /// How many nodes there are.
    pub nodes: u32,
    /// The cores of each.
    pub cores_per_node: u32,
    /// Every level has room for the jobs that have waited this many hours.
    pub patience: u32,
    /// By whose clocks the day and the week are shown.
    pub timezone: String,
}

impl HourlyLens {
    /// The length of an observation.
    pub const FEATURES: usize = QUEUE_FEATURES + prices::FEATURES;
    /// The feature that says how much dearer than usual this hour is. Those of the coming hours
    /// follow it.
    pub const PRESENT_PRICE: usize = HourlyLens::FEATURES - prices::HOURS_SHOWN;
    /// No feature is further from 0.
    pub const BOUND: f32 = prices::BOUND;
    /// How many choices [`HourlyLens::switch_for`] has.
    pub const LEVELS: usize = 6;

    /// The switch that leaves empty nodes for none of the queue (level 0), for its older quarter or
    /// half, for all of it packed tightly (3), or for all of it with half or all the jobs on nodes
    /// of their own.
    pub fn switch_for(&self, observation: &[f32], level: usize) -> Switch {
        let [idle, wanted] = [IDLE, FIRST_LEVEL + level]
            .map(|index| (observation[index] * self.nodes as f32).round() as u32);
        match wanted.cmp(&idle) {
            std::cmp::Ordering::Less => Switch::Off(idle - wanted),
            std::cmp::Ordering::Equal => Switch::Stay,
            std::cmp::Ordering::Greater => Switch::On(wanted - idle),
        }
    }

    /// The observation of a cluster that runs without end.
    pub fn observe(
        &self,
        now: Time,
        published: &[Interval<Price>],
        occupancy: &Occupancy,
    ) -> Vec<f32> {
        let zone = parse_zone(&self.timezone).unwrap_or(TimeZone::UTC);
        let mut observation = vec![0.0; HourlyLens::FEATURES];
        self.write(
            now,
            &Outlook::new(now, published, &zone),
            occupancy,
            u32::MAX,
            &mut observation,
        );
        observation
    }

    /// Why an agent that has learned through this lens cannot run on `cluster`, if it cannot.
    pub fn misfit(&self, cluster: &Cluster) -> Option<String> {
        let sizes = like_nodes(cluster)
            .map(|group| (group.count, group.capacity[Slot::CPU] / Resources::WHOLE));
        match sizes {
            Ok(own) if own == (self.nodes, self.cores_per_node.into()) => None,
            Ok((nodes, cores)) => Some(format!(
                "it was trained on {} nodes of {} cores, and the cluster has {nodes} of {cores}",
                self.nodes, self.cores_per_node
            )),
            Err(cause) => Some(cause),
        }
    }

    /// `hours_left` counts those after this one.
    pub(super) fn write(
        &self,
        now: Time,
        outlook: &Outlook,
        occupancy: &Occupancy,
        hours_left: u32,
        out: &mut [f32],
    ) {
        let Occupancy {
            used,
            idle,
            parked,
            gaps,
            waiting,
            ..
        } = occupancy;
        let nodes = self.nodes as f32;
        let node = u64::from(self.cores_per_node) * Resources::WHOLE;
        // Patience runs out with the episode, or more work could be left for its last hour than the
        // nodes hold.
        let patience = Duration::HOUR * self.patience.min(hours_left).into();
        let mut by_limit = [0.0; LIMITS.len() + 1];
        let mut by_age = [0.0; 4];
        let mut work = 0.0;
        let quarter = (patience.milliseconds() / 4).max(1);
        for job in waiting {
            let size = (u64::from(job.tasks) * job.millicores) as f32 / node as f32;
            by_limit[LIMITS
                .iter()
                .filter(|&&hours| job.limit > Duration::HOUR * hours)
                .count()] += size;
            by_age[(1..4)
                .filter(|quarters| (now - job.submitted).milliseconds() >= quarters * quarter)
                .count()] += size;
            work += size;
        }
        let levels = levels(occupancy, node, now - patience);
        let unused: u64 = gaps
            .iter()
            .map(|&(free, count)| free * u64::from(count))
            .sum();
        let shares = |amount: f32| if work > 0.0 { amount / work } else { 0.0 };
        let (queue, prices) = out.split_at_mut(QUEUE_FEATURES);
        queue[..FIRST_LEVEL].copy_from_slice(
            &[
                *used as f32,
                *idle as f32,
                *parked as f32,
                unused as f32 / node as f32,
            ]
            .map(|count| count / nodes),
        );
        queue[FIRST_LEVEL..10].copy_from_slice(&levels.map(|count| count as f32 / nodes));
        queue[10..15].copy_from_slice(&by_limit.map(shares));
        queue[15..19].copy_from_slice(&by_age.map(shares));
        queue[19..].copy_from_slice(&[
            squash(waiting.len() as f32, 4.0),
            squash(work, 0.05 * nodes),
            squash(levels[3] as f32, 4.0),
            // How full the nodes would be that were switched on for it.
            if levels[3] > 0 {
                (work / levels[3] as f32).min(2.0)
            } else {
                0.0
            },
            if levels[5] > 0 {
                levels[0] as f32 / levels[5] as f32
            } else {
                0.0
            },
            (hours_left as f32 / self.patience.max(1) as f32).min(1.0),
        ]);
        prices.copy_from_slice(&outlook.features);
    }
}

/// How many empty nodes each level wants. They are estimates: where jobs really go is for the
/// scheduler.
fn levels(occupancy: &Occupancy, node: u64, overdue: Time) -> [u32; HourlyLens::LEVELS] {
    let most = occupancy.idle + occupancy.parked;
    if occupancy.waiting.is_empty() {
        return [0; HourlyLens::LEVELS];
    }
    let mut gaps = occupancy.gaps.clone();
    let mut tight = 0_u32;
    let mut roomy = 0_u32;
    let mut least = 0;
    let mut opened = Vec::with_capacity(occupancy.waiting.len());
    for job in &occupancy.waiting {
        let each = if job.distinct_nodes {
            1
        } else {
            (node / job.millicores.max(1)).max(1) as u32
        };
        roomy = roomy.saturating_add(job.tasks.div_ceil(each));
        least = if job.submitted <= overdue {
            roomy
        } else {
            least
        };
        if tight < most {
            tight += pack(
                &mut gaps,
                job.tasks.div_ceil(each),
                millicores_on_a_node(job, each),
                node,
            );
            opened.push(tight);
        }
    }
    let part = |share: u32| {
        opened
            .iter()
            .copied()
            .find(|&count| count >= tight.div_ceil(share))
            .unwrap_or(0)
    };
    [0, part(4), part(2), tight, tight.midpoint(roomy), roomy]
        .map(|count| count.max(least).min(most))
}

fn millicores_on_a_node(job: &Waiting, tasks: u32) -> u64 {
    job.millicores * u64::from(tasks.min(job.tasks))
}

/// Takes `size` from each of `count` nodes, the smallest gaps first, and returns how many must be
/// empty ones.
fn pack(gaps: &mut Vec<(u64, u32)>, mut count: u32, size: u64, node: u64) -> u32 {
    let note = |gaps: &mut Vec<(u64, u32)>, free: u64, count: u32| match gaps
        .binary_search_by_key(&free, |gap| gap.0)
    {
        Ok(position) => gaps[position].1 += count,
        Err(position) if free > 0 && count > 0 => gaps.insert(position, (free, count)),
        Err(_) => {}
    };
    let mut from = size;
    while count > 0
        && let Some((free, nodes)) = gaps
            .iter_mut()
            .find(|(free, nodes)| *free >= from && *nodes > 0)
    {
        let taken = (*nodes).min(count);
        let rest = *free - size;
        // What is left of them is smaller, so the job does not meet them again.
        *nodes -= taken;
        count -= taken;
        from = *free;
        note(gaps, rest, taken);
    }
    note(gaps, node.saturating_sub(size), count);
    count
}

/// The nodes that run jobs, as one group with nothing but cores. An agent only counts them, so they
/// must be alike.
pub(super) fn like_nodes(cluster: &Cluster) -> Result<NodeGroup, String> {
    let members = match &cluster.partitions[..] {
        [first, others @ ..] if others.iter().all(|other| other.nodes == first.nodes) => {
            &first.nodes
        }
        _ => {
            return Err(
                "the cluster's partitions have different nodes, and an hourly agent only counts nodes".into(),
            );
        }
    };
    let mut groups = cluster
        .group_ranges()
        .filter(|&(_, nodes)| members.meets(nodes))
        .map(|(group, _)| group);
    let first = groups
        .next()
        .filter(|first| first.capacity[Slot::CPU] >= Resources::WHOLE)
        .ok_or("the cluster has no node with a whole core")?;
    if groups.any(|other| other.capacity != first.capacity || other.power != first.power) {
        return Err(
            "the cluster has several kinds of node, and an hourly agent only counts nodes".into(),
        );
    }
    let cores = Resources::cores(first.capacity[Slot::CPU] / Resources::WHOLE);
    Ok(NodeGroup {
        power: first.power,
        boot: Duration::ZERO,
        ..NodeGroup::new(members.count(), cores)
    })
}
