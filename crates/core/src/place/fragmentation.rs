//! How much of a node's free GPU is likely to go to waste.
//!
//! For one shape of task, that is the mean of two amounts: the free GPU that one such task could
//! not use, and the GPU that is left when the node is filled with such tasks. The first alone
//! misses nodes whose cores or memory will run out before their GPUs do.

use std::cell::RefCell;
use std::cmp::Reverse;
use std::collections::BTreeMap;

use itertools::Itertools;
use rustc_hash::FxHashMap;
use serde::{Deserialize, Serialize};

use crate::model::names::Names;
use crate::state::layout::{Class, ClassId, Layout};
use crate::state::shape::{GpuUse, Shape};
use crate::state::space::{DEVICE, Space};
use crate::{Devices, Resources, Selector, Slot, TaskGroup};

/// Rarer shapes are left out of the score, which bounds its cost.
const MOST_TYPICAL_SHAPES: usize = 512;
/// The weights are brought up to date when the tasks seen have grown by this factor. Until then
/// every score can be remembered.
const GROWTH_BETWEEN_REFRESHES: f64 = 1.05;
const MOST_SCORES_REMEMBERED: usize = 1 << 18;

#[derive(Debug, Default)]
pub(super) struct Fragmentation {
    /// For each shape with a GPU, its tasks so far and its turn among the first arrivals.
    seen: FxHashMap<Shape, (u64, usize)>,
    tasks_seen: u64,
    tasks_at_refresh: u64,
    /// Each with its share of those tasks.
    typical: Vec<(Shape, f64)>,
    scores: RefCell<FxHashMap<(ClassId, Space), f64>>,
}

/// All the tasks of one shape that have been seen.
#[derive(Clone, Debug, Deserialize, PartialEq, Serialize)]
pub(super) struct SeenTasks {
    count: u64,
    partition: String,
    request: BTreeMap<String, u64>,
    gpu_memory_mib: u32,
    devices: u8,
    labels: BTreeMap<String, Vec<String>>,
}

impl Fragmentation {
    /// In the order of their first arrivals.
    pub(super) fn memory(&self, names: &Names) -> Vec<SeenTasks> {
        let describe = |(shape, &(count, _)): (&Shape, &(u64, usize))| {
            let tasks = shape.tasks(1);
            let resources = names.cluster.resource_names.iter();
            let asked = resources.filter(|&(slot, _)| tasks.request[slot] > 0);
            SeenTasks {
                count,
                partition: names.partition_name(shape.partition).into(),
                request: asked
                    .map(|(slot, name)| (name.into(), tasks.request[slot]))
                    .collect(),
                gpu_memory_mib: tasks.gpu_memory_mib,
                devices: tasks.devices,
                labels: tasks.selector.labels(),
            }
        };
        let seen = self
            .seen
            .iter()
            .sorted_unstable_by_key(|&(_, &(_, turn))| turn);
        seen.map(describe).collect()
    }

    pub(super) fn recall(&mut self, memory: &[SeenTasks], names: &Names, layout: &Layout) {
        let shape_of = |seen: &SeenTasks| {
            let mut request = Resources::default();
            for (name, &amount) in &seen.request {
                request[names.cluster.resource_names.slot(name).ok()?] = amount;
            }
            let tasks = TaskGroup {
                gpu_memory_mib: seen.gpu_memory_mib,
                devices: seen.devices,
                selector: Selector::new(seen.labels.clone()),
                ..TaskGroup::anywhere(1, request)
            };
            Some(Shape::of(&tasks, names.partition(&seen.partition)?, layout))
        };
        *self = Fragmentation::default();
        for seen in memory {
            if let Some(shape) = shape_of(seen) {
                self.note_arrival(&shape, seen.count);
            }
        }
    }

    /// A task without a GPU can use none on any node, and so tells no two nodes apart.
    pub(super) fn note_arrival(&mut self, shape: &Shape, tasks: u64) {
        if matches!(
            shape.gpu,
            GpuUse::Whole | GpuUse::Fraction(_) | GpuUse::Memory(_)
        ) {
            let turn = self.seen.len();
            let mut shape = shape.clone();
            shape.distinct_nodes = false;
            self.seen.entry(shape).or_insert((0, turn)).0 += tasks;
            self.tasks_seen += tasks;
        }
    }

    pub(super) fn refresh(&mut self) {
        if self.tasks_seen as f64 > self.tasks_at_refresh as f64 * GROWTH_BETWEEN_REFRESHES {
            let mut seen: Vec<_> = self.seen.iter().collect();
            seen.sort_unstable_by_key(|&(_, &(tasks, turn))| (Reverse(tasks), turn));
            let weighted = seen
                .into_iter()
                .map(|(shape, &(tasks, _))| (shape.clone(), tasks as f64 / self.tasks_seen as f64));
            self.typical = weighted.take(MOST_TYPICAL_SHAPES).collect();
            self.tasks_at_refresh = self.tasks_seen;
            self.scores.get_mut().clear();
        }
    }

    /// How the waste changes if a task goes on `devices`, as a number that sorts the least first.
    pub(super) fn growth(
        &self,
        id: ClassId,
        class: &Class,
        space: &Space,
        shape: &Shape,
        devices: Devices,
    ) -> u32 {
        let mut after = space.clone();
        if !after.take(&shape.load(class, 1, devices)) {
            return u32::MAX;
        }
        let thousandths = self.score(id, class, after) - self.score(id, class, space.clone());
        (f64::from(u32::MAX / 2) + (1000.0 * thousandths).round()) as u32
    }

    /// The expected waste, in thousandths of a GPU.
    fn score(&self, id: ClassId, class: &Class, space: Space) -> f64 {
        let mut scores = self.scores.borrow_mut();
        if scores.len() >= MOST_SCORES_REMEMBERED {
            scores.clear();
        }
        *scores
            .entry((id, space.anonymous()))
            .or_insert_with_key(|(_, space)| {
                let free = space.idle_gpus() + space.gpu_remainders();
                let typical = self.typical.iter().take_while(|_| free > 0);
                typical
                    .map(|(shape, weight)| weight * waste(class, space, free, shape))
                    .sum()
            })
    }
}

fn waste(class: &Class, space: &Space, free: u64, shape: &Shape) -> f64 {
    let tasks = u64::from(shape.room_on(class, space));
    if tasks == 0 {
        return free as f64;
    }
    let share = shape.share_on(class);
    let thousandth = DEVICE / Resources::WHOLE;
    let remainders = space.shared.iter().map(|shared| DEVICE - shared.used);
    let unusable: u64 = remainders.filter(|&left| share == 0 || left < share).sum();
    let each = shape.amounts[Slot::GPU] + share * u64::from(shape.devices) / thousandth;
    (unusable / thousandth + free.saturating_sub(tasks * each)) as f64 / 2.0
}
