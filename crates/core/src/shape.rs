//! Task shapes: all about a task that decides where it fits. Jobs of one shape share their answers.

use std::ops::Index;

use rustc_hash::FxHashMap;

use crate::{Job, PartitionId, Resources};

#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub(crate) struct Shape {
    pub(crate) partition: PartitionId,
    pub(crate) request: Resources,
    pub(crate) distinct_nodes: bool,
}

impl Shape {
    pub(crate) fn of(job: &Job) -> Shape {
        let tasks = &job.tasks;
        Shape { partition: job.partition, request: tasks.request, distinct_nodes: tasks.distinct_nodes }
    }

    /// How many tasks of one job fit on a node of the partition that has `free` left.
    pub(crate) fn room(&self, free: &Resources) -> u32 {
        let most = if self.distinct_nodes { 1 } else { u32::MAX };
        free.holds(&self.request).min(most.into()) as u32
    }
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub(crate) struct ShapeId(u32);

/// The shapes of a pool's jobs, each kept for as long as a job has it.
#[derive(Debug, Default)]
pub(crate) struct Shapes {
    ids: FxHashMap<Shape, ShapeId>,
    /// Each shape with its number of jobs.
    entries: Vec<(Shape, u32)>,
    vacant: Vec<ShapeId>,
}

impl Shapes {
    pub(crate) fn acquire(&mut self, shape: Shape) -> ShapeId {
        let id = *self.ids.entry(shape).or_insert_with(|| match self.vacant.pop() {
            Some(id) => {
                self.entries[id.0 as usize].0 = shape;
                id
            }
            None => {
                self.entries.push((shape, 0));
                ShapeId(self.entries.len() as u32 - 1)
            }
        });
        self.entries[id.0 as usize].1 += 1;
        id
    }

    pub(crate) fn release(&mut self, id: ShapeId) {
        let (shape, jobs) = &mut self.entries[id.0 as usize];
        *jobs -= 1;
        if *jobs == 0 {
            self.ids.remove(shape);
            self.vacant.push(id);
        }
    }

    /// Whether every task in the pool is like those of `id`, and could take any other's place.
    /// Room is then a plain count, and no question about the future needs to name a node.
    pub(crate) fn all_interchangeable_with(&self, id: ShapeId) -> bool {
        self.ids.len() == 1 && !self[id].distinct_nodes
    }
}

impl Index<ShapeId> for Shapes {
    type Output = Shape;

    fn index(&self, id: ShapeId) -> &Shape {
        &self.entries[id.0 as usize].0
    }
}
