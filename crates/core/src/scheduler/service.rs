//! Nodes that leave service and come back.
//!
//! A closed node moves to the twin of its class that is in no partition. No task suits it there, so
//! every search, reservation and count of room passes it by without knowing why.

use ebbtide_energy::{Duration, Time};

use super::record::Record;
use super::{Scheduler, UnknownJob};
use crate::state::nodes::Power;
use crate::state::transaction::Transaction;
use crate::{JobId, NodeId, NodeRange};

impl Scheduler {
    /// The node takes no more tasks, and is not switched off: it is down, draining or out of reach.
    /// Its tasks run on until they are ended. Jobs that were waiting to start there look for
    /// another place.
    pub fn close(&mut self, now: Time, node: NodeId) {
        if node >= self.nodes.count() || self.nodes.class_of(node).is_closed {
            return;
        }
        if self.is_parked(node) {
            self.unpark(now, &[NodeRange::single(node)]);
        }
        let waits_for_it = |id: &&JobId| {
            let record = &self.jobs[id];
            record.running.is_empty()
                && record
                    .placed
                    .spans()
                    .iter()
                    .any(|span| span.nodes.nodes().contains(&node))
        };
        let stranded: Vec<JobId> = self.awaiting.iter().filter(waits_for_it).copied().collect();
        self.advance(now);
        for id in stranded {
            self.begin_pass(now, &mut Vec::new()).take_place_from(id);
            self.awaiting.retain(|&other| other != id);
            let &mut Record { pool, rank, .. } =
                self.update(id, |record, _, _| record.is_awaiting = false);
            self.planner
                .iter_mut()
                .for_each(|planner| planner.on_evicted(pool, rank));
        }
        self.change_service(now, node, Power::On);
    }

    /// A closed node is in service again, and either on or, if it has no tasks, perhaps switched
    /// off.
    pub fn open(&mut self, now: Time, node: NodeId, is_on: bool) {
        if node < self.nodes.count() && self.nodes.class_of(node).is_closed {
            let kind = self.nodes.kind_of(node);
            let is_off = !is_on && kind.space == self.nodes.class(kind).vacant && !kind.has_leavers;
            self.advance(now);
            self.change_service(now, node, if is_off { Power::Off } else { Power::On });
            self.governor
                .iter_mut()
                .for_each(|governor| governor.on_node_opened(now));
        }
    }

    /// Whether the node must stay on however long it is idle. Its idle time starts anew when that
    /// ends.
    pub fn keep_on(&mut self, now: Time, node: NodeId, keep: bool) {
        if let Some(timers) = self.idle_timers.as_mut()
            && node < self.nodes.count()
        {
            timers.pin(now, node, keep);
        }
    }

    /// A job that has been suspended for `pause` runs on. It has kept its room, and may end that
    /// much later.
    pub fn resumed(&mut self, id: JobId, pause: Duration) -> Result<(), UnknownJob> {
        let pool = self.jobs.get(&id).ok_or(UnknownJob(id))?.pool;
        self.pools[pool].reservation = None;
        let rank = self
            .update(id, |record, _, _| record.deadline = record.deadline + pause)
            .rank;
        self.planner
            .iter_mut()
            .for_each(|planner| planner.on_set_back(pool, rank, pause));
        Ok(())
    }

    /// A job's time limit has been changed, counting from its start.
    pub fn set_limit(&mut self, id: JobId, limit: Option<Duration>) -> Result<(), UnknownJob> {
        let pool = self.jobs.get(&id).ok_or(UnknownJob(id))?.pool;
        self.pools[pool].reservation = None;
        self.bookings_review = self.last_pass;
        self.update(id, |record, _, _| {
            let start = record.deadline - record.planned_run_on(&record.placed);
            record.limit =
                limit.map_or(Duration::FOREVER, |limit| limit.max(Duration::MILLISECOND));
            if !record.placed.is_empty() {
                record.deadline = start + record.planned_run_on(&record.placed);
            }
        });
        Ok(())
    }

    /// Closes an open node, or opens a closed one.
    fn change_service(&mut self, now: Time, node: NodeId, power: Power) {
        let layout = self.nodes.layout.clone();
        let class = self.nodes.class_of(node);
        let opens = class.is_closed;
        let twin = class.twin;
        let open_class = &layout.classes[if opens {
            twin
        } else {
            self.nodes.kind_of(node).class
        }];
        let mut transaction = Transaction::begin(&mut self.nodes, &mut self.changes);
        transaction.update(NodeRange::single(node), |kind| {
            kind.class = twin;
            kind.power = power;
        });
        transaction.commit();
        self.nodes.closed = if opens {
            self.nodes.closed - 1
        } else {
            self.nodes.closed + 1
        };
        self.start_idle_timers(now);
        let Some(partition) = open_class
            .partitions
            .first()
            .and_then(|&id| layout.partition(id))
        else {
            return;
        };
        let pool = &mut self.pools[partition.pool];
        for demand in pool.backlog.demands_mut() {
            let room = u64::from(
                pool.shapes[demand.shape].room_on(open_class, &self.nodes.kind_of(node).space),
            );
            demand.room = if opens {
                demand.room + room
            } else {
                demand.room - room
            };
        }
        pool.reservation = None;
        pool.changed = true;
        if let Some(tree) = &mut self.tree {
            tree.resize(
                &layout.charge_on(open_class, &open_class.group.capacity),
                opens,
            );
        }
    }
}
