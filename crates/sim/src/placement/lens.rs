//! What a placing agent sees, and may do. It is the same in the environment, in a replay and on a
//! live cluster.

use ebbtide_core::{Affinity, Bid, Cluster, PlacementRequest, Resources, Slot};
use ebbtide_energy::Duration;
use serde::{Deserialize, Serialize};

use crate::agent::squash;

/// One node, as far as an agent knows it.
#[derive(Clone, Copy, Debug, PartialEq, Serialize, Deserialize)]
struct Node {
    millicores: u64,
    /// Absent if it is not limited.
    memory: Option<u64>,
    price_per_hour: f64,
}

impl std::fmt::Display for Node {
    fn fmt(&self, formatter: &mut std::fmt::Formatter) -> std::fmt::Result {
        let memory = self
            .memory
            .map(|bytes| format!(" and {:.1} GiB", bytes as f64 / f64::from(1 << 30)))
            .unwrap_or_default();
        write!(
            formatter,
            "{} cores{memory} at {} an hour",
            self.millicores as f64 / 1000.0,
            self.price_per_hour
        )
    }
}

/// All that an observation depends on besides the cluster's state.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct PlacementLens {
    nodes: Vec<Node>,
    /// The most that any node has of each, by which all are scaled.
    largest: Node,
    /// The seconds by which times are scaled.
    mean_duration: f64,
    pub(super) longest_hold: u32,
}

/// A placement that is made one executor at a time.
#[derive(Clone, Debug, Default)]
pub struct Draft {
    counts: Vec<u32>,
    left: u32,
    nodes: u32,
    is_slowed: bool,
}

impl Draft {
    /// Starts again, for the job of `request`.
    pub fn begin(&mut self, request: &PlacementRequest) {
        self.counts.clear();
        self.counts.resize(request.nodes.len(), 0);
        self.left = request.bid.tasks;
        self.nodes = 0;
        self.is_slowed = false;
    }

    /// Whether `action` is legal. Waiting is not, midway through a job or once its hold has run
    /// out.
    pub fn allows(&self, request: &PlacementRequest, action: usize) -> bool {
        match action.checked_sub(1) {
            None => self.nodes == 0 && request.may_wait > Duration::ZERO,
            Some(node) => request
                .nodes
                .get(node)
                .is_some_and(|vacancy| self.counts[node] < vacancy.room),
        }
    }

    /// Puts one more executor on a node with room.
    pub fn add(&mut self, request: &PlacementRequest, node: usize) {
        self.is_slowed |= self.would_slow(&request.bid, node);
        self.nodes += u32::from(self.counts[node] == 0);
        self.counts[node] += 1;
        self.left -= 1;
    }

    /// How many executors each node has, once all have one.
    pub fn finished(&self) -> Option<&[u32]> {
        (self.left == 0).then_some(&self.counts)
    }

    fn would_slow(&self, bid: &Bid, node: usize) -> bool {
        match bid.affinity {
            Some(Affinity::Apart) => self.counts[node] > 0,
            Some(Affinity::Together) => self.counts[node] == 0 && self.nodes > 0,
            None => false,
        }
    }

    /// What the executors so far add to the rent.
    pub(super) fn rent(&self, request: &PlacementRequest) -> f64 {
        let run = run_times(&request.bid)[usize::from(self.is_slowed)];
        request
            .nodes
            .iter()
            .zip(&self.counts)
            .filter(|&(_, &count)| count > 0)
            .map(|(node, _)| node.rent_for(run))
            .sum()
    }
}

/// At full speed, and slowed. No job is both on no nodes and as its affinity wants.
fn run_times(bid: &Bid) -> [Duration; 2] {
    [bid.duration, bid.run_time(0)]
}

impl PlacementLens {
    /// How many features come first, about the job and the queue.
    pub const SHARED: usize = 22;
    /// How many follow for each node.
    pub const PER_NODE: usize = 10;
    /// No feature is greater, and none is negative.
    pub const BOUND: f32 = 4.0;

    pub(super) fn new(cluster: &Cluster, mean_duration: f64, longest_hold: u32) -> PlacementLens {
        let nodes = nodes_of(cluster);
        let larger = |one: Node, other: Node| Node {
            millicores: one.millicores.max(other.millicores),
            memory: one.memory.max(other.memory),
            price_per_hour: one.price_per_hour.max(other.price_per_hour),
        };
        let largest = nodes.iter().copied().fold(
            Node {
                millicores: 1,
                memory: None,
                price_per_hour: 0.0,
            },
            larger,
        );
        PlacementLens {
            nodes,
            largest,
            mean_duration,
            longest_hold,
        }
    }

    /// The length of an observation.
    pub fn features(&self) -> usize {
        PlacementLens::SHARED + self.nodes.len() * PlacementLens::PER_NODE
    }

    /// Waiting, and one for each node.
    pub fn actions(&self) -> usize {
        self.nodes.len() + 1
    }

    /// For how long a job that could start may be kept waiting.
    pub fn longest_hold(&self) -> Duration {
        Duration::from_seconds(self.longest_hold.into())
    }

    /// Why an agent that has learned through this lens cannot run on `cluster`, if it cannot.
    pub fn misfit(&self, cluster: &Cluster) -> Option<String> {
        let nodes = nodes_of(cluster);
        if nodes.len() != self.nodes.len() {
            return Some(format!(
                "it was trained on {} nodes, and the cluster has {}",
                self.nodes.len(),
                nodes.len()
            ));
        }
        let (position, (own, other)) = (1..)
            .zip(self.nodes.iter().zip(&nodes))
            .find(|(_, (own, other))| own != other)?;
        Some(format!(
            "its node {position} had {own}, and the cluster's has {other}"
        ))
    }

    /// What one node of the mean price costs for a job of the mean duration, and that duration in
    /// seconds.
    pub(super) fn units(&self) -> (f64, f64) {
        let price = self
            .nodes
            .iter()
            .map(|node| node.price_per_hour)
            .sum::<f64>()
            / self.nodes.len() as f64;
        (price * self.mean_duration / 3600.0, self.mean_duration)
    }

    /// For one executor's share of a node, at full speed.
    pub(super) fn least_rent(&self, bid: &Bid) -> f64 {
        let price = |node: &Node| {
            let memory = node
                .memory
                .map_or(0.0, |bytes| bid.memory as f64 / bytes as f64);
            node.price_per_hour * memory.max(bid.millicores as f64 / node.millicores as f64)
        };
        self.nodes.iter().map(price).fold(f64::INFINITY, f64::min) * bid.duration.as_hours()
    }

    /// Fills `observation` and `legal`. The request has one vacancy for each of the lens's nodes.
    pub fn observe(
        &self,
        request: &PlacementRequest,
        draft: &Draft,
        observation: &mut [f32],
        legal: &mut [bool],
    ) {
        let bid = &request.bid;
        let left = draft.left.max(1) as f32;
        let per_core = 1.0 / self.largest.millicores as f32;
        let per_byte = self.largest.memory.map_or(0.0, |bytes| 1.0 / bytes as f32);
        let per_price = 1.0 / self.largest.price_per_hour as f32;
        let per_run = 1.0 / bid.duration.milliseconds().max(1) as f32;
        let slowed = run_times(bid)[1].milliseconds() as f32 * per_run;
        let run = if draft.is_slowed { slowed } else { 1.0 };
        // In runs of the job at full speed, on the dearest node.
        let rent = |node: usize, run: f32| {
            let paid = request.nodes[node].paid_for.milliseconds() as f32 * per_run;
            self.nodes[node].price_per_hour as f32 * per_price * (run - paid).max(0.0)
        };
        let drafted = (0..self.nodes.len()).filter(|&node| draft.counts[node] > 0);
        let penalty: f32 = drafted
            .map(|node| rent(node, slowed) - rent(node, run))
            .sum();

        let (shared, rows) = observation.split_at_mut(PlacementLens::SHARED);
        let mut all_room = 0.0;
        let mut paid_room = 0.0;
        let mut unslowed_room = 0.0_f32;
        for (node, (row, vacancy)) in rows
            .as_chunks_mut::<{ PlacementLens::PER_NODE }>()
            .0
            .iter_mut()
            .zip(&request.nodes)
            .enumerate()
        {
            let count = draft.counts[node];
            let slows = !draft.is_slowed && draft.would_slow(bid, node);
            let room = (vacancy.room - count) as f32;
            let paid = vacancy.paid_for.milliseconds() as f32 * per_run;
            let own = if count == 0 {
                rent(node, if slows { slowed } else { run })
            } else {
                0.0
            };
            let taken = |each: u64| each * u64::from(count);
            legal[node + 1] = room > 0.0;
            all_room += room;
            paid_room += if count > 0 {
                room
            } else {
                room * paid.min(1.0)
            };
            unslowed_room = match bid.affinity {
                _ if slows => unslowed_room,
                Some(Affinity::Together) => unslowed_room.max(room),
                _ => unslowed_room + room.min(1.0),
            };
            *row = [
                (room / left).min(1.0),
                (own + if slows { penalty } else { 0.0 }).min(PlacementLens::BOUND),
                own / room.clamp(1.0, left),
                paid.min(2.0),
                f32::from(count > 0),
                f32::from(slows),
                (vacancy.millicores - taken(bid.millicores)) as f32 * per_core,
                (vacancy.memory.saturating_sub(taken(bid.memory)) as f32 * per_byte).min(1.0),
                self.nodes[node].price_per_hour as f32 * per_price,
                f32::from(vacancy.is_on),
            ];
        }
        legal[0] = draft.allows(request, 0);
        let time = |duration: Duration| {
            squash(
                duration.milliseconds() as f32,
                1000.0 * self.mean_duration as f32,
            )
        };
        let next = request.next.unwrap_or_default();
        shared.copy_from_slice(&[
            time(bid.duration),
            squash(bid.tasks as f32, 4.0),
            squash(left, 4.0),
            f32::from(draft.nodes > 0),
            f32::from(bid.affinity == Some(Affinity::Together)),
            f32::from(draft.is_slowed),
            f32::from(!draft.is_slowed && unslowed_room >= left),
            (bid.millicores as f32 * per_core).min(1.0),
            (bid.memory as f32 * per_byte).min(1.0),
            squash(all_room, left),
            (paid_room / left).min(2.0),
            time(request.waited),
            request.may_wait.milliseconds() as f32 / (1000 * self.longest_hold).max(1) as f32,
            request.next_end.map_or(1.0, time),
            request
                .next_end
                .map_or(2.0, |end| (end.milliseconds() as f32 * per_run).min(2.0)),
            squash(request.queued as f32, 1.0),
            squash(request.queued as f32, 10.0),
            time(next.duration),
            squash(next.tasks as f32, 4.0),
            (next.millicores as f32 * per_core).min(1.0),
            (next.memory as f32 * per_byte).min(1.0),
            f32::from(next.affinity == Some(Affinity::Together)),
        ]);
    }
}

fn nodes_of(cluster: &Cluster) -> Vec<Node> {
    let nodes = cluster.groups.iter().flat_map(|group| {
        let memory =
            Some(group.capacity[Slot::MEMORY]).filter(|&bytes| bytes != Resources::UNLIMITED);
        let node = Node {
            millicores: group.capacity[Slot::CPU],
            memory,
            price_per_hour: group.price_per_hour,
        };
        std::iter::repeat_n(node, group.count as usize)
    });
    nodes.collect()
}
