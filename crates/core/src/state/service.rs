//! How nodes change: they are claimed and released, boot and sleep, are parked, and leave service.
//!
//! A closed node moves to the twin of its class that is in no partition. No task suits it there, so
//! every search and count of room passes it by without knowing why.

use std::mem;

use super::State;
use super::layout::PoolId;
use super::nodes::{Change, Nodes, Power};
use super::pool::PoolEvent;
use super::record::Phase;
use super::space::Space;
use super::transaction::{Transaction, Workbench};
use crate::model::translation::Translation;
use crate::{Decision, JobId, NodeId, NodeRange, NodeSet, Resources, Span, UnknownJob};

impl State {
    /// From now on, nodes that become idle are kept for [`State::take_idled`].
    pub(crate) fn log_idle_nodes(&mut self) {
        self.log.idled = Some(Vec::new());
    }

    pub(crate) fn take_idled(&mut self) -> impl Iterator<Item = NodeRange> {
        self.log.idled.iter_mut().flat_map(|idled| idled.drain(..))
    }

    pub(crate) fn announce_wake_ups(&mut self, decisions: &mut Vec<Decision>) {
        if !self.log.woken.is_empty() {
            decisions.extend(self.log.woken.drain(..).map(Decision::PowerOn));
        }
    }

    pub(super) fn claim(&mut self, pool: PoolId, spans: &[Span]) {
        let mut transaction = Transaction::begin(&mut self.nodes, &mut self.log.changes);
        transaction
            .claim(&self.pools[pool].shapes, spans)
            .expect("placement offers only free room");
        transaction.commit();
        self.pools[pool].follow(&self.log.changes, &self.nodes);
        self.note_woken();
    }

    pub(super) fn release(&mut self, pool: PoolId, spans: &[Span]) {
        let mut transaction = Transaction::begin(&mut self.nodes, &mut self.log.changes);
        transaction.release(&self.pools[pool].shapes, spans);
        transaction.commit();
        self.pools[pool].follow(&self.log.changes, &self.nodes);
        self.note_idled();
    }

    /// Lets `search` try transactions on the pool's nodes. If it finds something, it has committed
    /// its last one, and the caller must [reassign](State::reassign) the jobs that this has moved.
    pub(crate) fn rearrange<T>(
        &mut self,
        pool: PoolId,
        search: impl FnOnce(Workbench) -> Option<T>,
    ) -> Option<T> {
        let found = search(Workbench {
            nodes: &mut self.nodes,
            log: &mut self.log.changes,
            pool: &self.pools[pool],
            jobs: &self.jobs,
            tree: self.tree.as_ref()?,
            policies: &self.limits.policies,
        })?;
        self.pools[pool].follow(&self.log.changes, &self.nodes);
        self.note_woken();
        self.note_idled();
        Some(found)
    }

    /// The job's tasks that were on their way out have all stopped.
    pub(crate) fn let_leavers_go(&mut self, id: JobId) -> Result<(), UnknownJob> {
        let record = self.jobs.get_mut(&id).ok_or(UnknownJob(id))?;
        let leaving = mem::take(&mut record.leaving);
        record.is_being_evicted = false;
        Transaction::begin(&mut self.nodes, &mut self.log.changes)
            .commit_departure(id, leaving.spans());
        self.note_idled();
        if !leaving.is_empty() {
            self.starting.look_again();
        }
        Ok(())
    }

    pub(crate) fn finish_booting(&mut self, nodes: NodeRange) {
        let end = nodes.end.min(self.nodes.count());
        let start = nodes.start.min(end);
        let mut transaction = Transaction::begin(&mut self.nodes, &mut self.log.changes);
        transaction.finish_booting(NodeRange { start, end });
        transaction.commit();
        // Placement prefers nodes that are on, so a search for victims may now end otherwise.
        if self.tree.is_some() && self.has_backlog() {
            self.review_by(self.now);
        }
        self.note_idled();
        self.starting.look_again();
    }

    /// The nodes must be idle. Returns whether there were any.
    pub(crate) fn switch_off(
        &mut self,
        nodes: &[NodeRange],
        decisions: &mut Vec<Decision>,
    ) -> bool {
        let mut transaction = Transaction::begin(&mut self.nodes, &mut self.log.changes);
        for &range in nodes {
            transaction.switch_off(range);
        }
        transaction.commit();
        let changes = &self.log.changes;
        decisions.extend(changes.iter().map(|own| Decision::PowerOff(own.nodes)));
        !changes.is_empty()
    }

    /// Boots sleeping nodes for no job in particular, if `allows` agrees to the result.
    pub(crate) fn wake(
        &mut self,
        asleep: &NodeSet,
        allows: impl FnOnce(&Nodes) -> bool,
        decisions: &mut Vec<Decision>,
    ) {
        let mut transaction = Transaction::begin(&mut self.nodes, &mut self.log.changes);
        transaction.update_all(asleep.ranges(), |kind, _| kind.power = Power::Booting);
        if !asleep.is_empty() && allows(transaction.nodes()) {
            transaction.commit();
            let changes = self.log.changes.iter();
            decisions.extend(changes.map(|own| Decision::PowerOn(own.nodes)));
        }
    }

    /// Keeps unused nodes from jobs, and returns those of them that were on.
    pub(crate) fn park(&mut self, nodes: &NodeSet) -> impl Iterator<Item = NodeRange> {
        let mut transaction = Transaction::begin(&mut self.nodes, &mut self.log.changes);
        transaction.update_all(nodes.ranges(), |kind, _| {
            kind.power = Power::Off;
            kind.space = Space::default();
        });
        transaction.commit();
        for &range in nodes.ranges() {
            self.parked.insert(range);
        }
        self.follow_in_all_pools();
        let was_on = |change: &&Change| self.nodes.kind(change.before).power == Power::On;
        self.log.changes.iter().filter(was_on).map(|own| own.nodes)
    }

    pub(crate) fn unpark(&mut self, nodes: &[NodeRange], power: Power) {
        let mut transaction = Transaction::begin(&mut self.nodes, &mut self.log.changes);
        transaction.update_all(nodes, |kind, class| {
            kind.power = power;
            kind.space = class.vacant.clone();
        });
        transaction.commit();
        for &range in nodes {
            self.parked.remove(range);
        }
        self.follow_in_all_pools();
    }

    /// Another scheduler's jobs take this much of the node, or else all that is free there.
    pub(crate) fn set_outside_use(&mut self, node: NodeId, used: Resources) {
        if node >= self.nodes.count() {
            return;
        }
        if self.parked.contains(node) {
            self.unpark(&[NodeRange::single(node)], Power::On);
        }
        let before = self.outside_use.remove(&node).unwrap_or_default();
        let used = used.min(&(self.nodes.kind_of(node).space.unshared() + before));
        let is_used = used != Resources::default();
        if is_used {
            self.outside_use.insert(node, used);
        }
        let mut transaction = Transaction::begin(&mut self.nodes, &mut self.log.changes);
        transaction.update(NodeRange::single(node), |kind| {
            kind.space.free = kind.space.free + before - used;
            if is_used {
                kind.power = Power::On;
            }
        });
        transaction.commit();
        self.follow_in_all_pools();
        self.note_idled();
        self.starting.look_again();
    }

    /// Takes the node out of service. Returns the jobs that were waiting to start there, which
    /// have lost their places.
    pub(crate) fn close(&mut self, node: NodeId) -> Vec<JobId> {
        if node >= self.nodes.count() || self.nodes.class_of(node).is_closed {
            return Vec::new();
        }
        if self.parked.contains(node) {
            self.unpark(&[NodeRange::single(node)], Power::On);
        }
        let waits_for_it = |id: &JobId| {
            let record = &self.jobs[id];
            let mut spans = record.placed.spans().iter();
            record.running.is_empty() && spans.any(|span| span.nodes.nodes().contains(&node))
        };
        let stranded: Vec<JobId> = self.starting.jobs().filter(waits_for_it).collect();
        for &id in &stranded {
            self.take_place_from(id);
            self.starting.remove(id);
            self.update(id, |record, _, _| record.phase = Phase::Queued);
        }
        self.move_to_twin(node, Power::On);
        stranded
    }

    /// Returns whether the node was closed. One that has tasks is on, whatever `is_on` says.
    pub(crate) fn open(&mut self, node: NodeId, is_on: bool) -> bool {
        let was_closed = node < self.nodes.count() && self.nodes.class_of(node).is_closed;
        if was_closed {
            let kind = self.nodes.kind_of(node);
            let is_empty = kind.space == self.nodes.class(kind).vacant && !kind.has_leavers;
            let is_off = is_empty && !is_on;
            self.move_to_twin(node, if is_off { Power::Off } else { Power::On });
        }
        was_closed
    }

    /// Puts each node as it was in `old`. The jobs must have been adopted first.
    pub(crate) fn take_over_nodes(&mut self, old: &State, translation: &Translation) {
        let mut parked = NodeSet::default();
        for before in 0..old.nodes.count() {
            let Some(node) = translation.node(before) else {
                continue;
            };
            let outside_use = old.outside_use.get(&before);
            if let Some(used) = outside_use.and_then(|used| translation.resources(used)) {
                self.set_outside_use(node, used);
            }
            let power = old.nodes.kind_of(before).power;
            if old.nodes.class_of(before).is_closed {
                self.move_to_twin(node, power);
            } else if old.parked.contains(before) {
                parked.insert(NodeRange::single(node));
            } else if power != Power::On {
                let mut transaction = Transaction::begin(&mut self.nodes, &mut self.log.changes);
                transaction.update(NodeRange::single(node), |kind| kind.power = power);
                transaction.commit();
            }
        }
        self.park(&parked).for_each(drop);
    }

    pub(crate) fn forget_unused_kinds(&mut self) {
        self.nodes.forget_unused_kinds();
    }

    /// Closes an open node, or opens a closed one.
    fn move_to_twin(&mut self, node: NodeId, power: Power) {
        let layout = self.nodes.layout.clone();
        let class = &layout.classes[self.nodes.kind_of(node).class];
        let opens = class.is_closed;
        let mut transaction = Transaction::begin(&mut self.nodes, &mut self.log.changes);
        transaction.update(NodeRange::single(node), |kind| {
            kind.class = class.twin;
            kind.power = power;
        });
        transaction.commit();
        self.note_idled();

        let open_class = if opens {
            self.nodes.closed -= 1;
            &layout.classes[class.twin]
        } else {
            self.nodes.closed += 1;
            class
        };
        let first_partition = open_class.partitions.first();
        let Some(partition) = first_partition.and_then(|&id| layout.partition(id)) else {
            return;
        };
        let space = &self.nodes.kind_of(node).space;
        self.pools[partition.pool].follow_service(open_class, space, opens);
        if let Some(tree) = &mut self.tree {
            let capacity = layout.charge_on(open_class, &open_class.group.capacity);
            tree.resize(&capacity, opens);
        }
    }

    fn follow_in_all_pools(&mut self) {
        if !self.log.changes.is_empty() {
            for pool in &mut self.pools {
                pool.follow(&self.log.changes, &self.nodes);
                pool.note(PoolEvent::NodesChanged);
            }
        }
    }

    fn note_woken(&mut self) {
        if self.nodes.are_all_on() {
            return;
        }
        let is_off = |kind| self.nodes.kind(kind).power == Power::Off;
        let changes = self.log.changes.iter();
        let woken = changes.filter(|change| is_off(change.before) && !is_off(change.after));
        self.log.woken.extend(woken.map(|change| change.nodes));
    }

    fn note_idled(&mut self) {
        if let Some(idled) = &mut self.log.idled {
            let is_idle = |change: &&Change| self.nodes.is_idle(self.nodes.kind(change.after));
            let changes = self.log.changes.iter();
            idled.extend(changes.filter(is_idle).map(|change| change.nodes));
        }
    }
}
