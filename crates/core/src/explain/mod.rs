//! Why a job waits. It is worked out when asked, so that a pass pays nothing for it.

mod filling;
pub(crate) mod forecast;

use itertools::Itertools;

use crate::evict::EvictStage;
use crate::gate::GateStage;
use crate::order::OrderStage;
use crate::place::{Packer, PlaceStage, Supply, View};
use crate::state::gang::Increment;
use crate::state::record::{Phase, Record};
use crate::{Backfill, Breach, Misfit, Resources, Shortfall, WaitReason};
use filling::{Filling, describe_topology, tally};

/// One job, and the stages that may be keeping it waiting.
pub(crate) struct Inquiry<'a> {
    pub(crate) record: &'a Record,
    pub(crate) view: View<'a>,
    pub(crate) gate: &'a GateStage,
    pub(crate) order: &'a OrderStage,
    pub(crate) place: &'a PlaceStage,
    pub(crate) backfill: Backfill,
    pub(crate) evict: &'a EvictStage,
}

impl Inquiry<'_> {
    pub(crate) fn wait_reason(&self) -> Option<WaitReason> {
        let record = self.record;
        if record.phase == Phase::Held {
            return Some(match self.gate.planned_release(record) {
                Some(release) => WaitReason::HeldForPrice { release },
                None => WaitReason::AwaitingPass,
            });
        }
        if let Some(limit) = self.view.state.limit_reached_by(record) {
            return Some(WaitReason::AtLimit(limit));
        }
        let boot_wait = || self.view.nodes.boot_wait(record.placed.spans());
        match self.next_increment() {
            Some(_) if record.is_shut_out() => Some(WaitReason::Reserved),
            Some(increment) => Some(self.why_unplaced(&increment)),
            None if record.gang.has_too_few_tasks() => Some(WaitReason::TooFewTasks),
            None if record.phase != Phase::Starting => None,
            None if boot_wait().is_some() => Some(WaitReason::NodesBooting),
            None => Some(WaitReason::Pipelined),
        }
    }

    /// Whether its next tasks would fit, if nobody else had a claim.
    pub(crate) fn has_room(&self) -> bool {
        let fits = |increment| {
            let place = self.packer().place(&increment, Supply::Present, None);
            place.is_some()
        };
        self.next_increment().is_some_and(fits)
    }

    pub(crate) fn shortfall(&self) -> Option<Shortfall> {
        let record = self.record;
        let packer = self.packer();
        let increment = self.next_increment()?;
        if packer.place(&increment, Supply::Present, None).is_some() {
            return None;
        }
        let filling = Filling::of(packer, &increment);
        let mut shortfall = Shortfall {
            beyond_share: None,
            victims_protected_until: self.evict.more_victims_at(record.id),
            is_hopeless: !record.is_viable,
            needed: increment.tasks(),
            room: filling.room,
            group: increment.parts[0].group.into(),
            obstacles: Vec::new(),
            required: None,
            domains: (0, Vec::new()),
        };
        let mut evictable = self.view.pool.evictable.keys();
        if let Some(tree) = self.view.tree()
            && evictable.any(|&queue| queue != record.queue)
        {
            let claim = record.claim(increment.estimated_charge(packer.shapes));
            shortfall.beyond_share = tree.beyond_share(&claim);
        }
        if let Some(part) = filling.stuck {
            shortfall.group = part.group.into();
            shortfall.obstacles = tally(packer, part, &filling.sketch);
        }
        let mut localities = increment.scopes.iter().map(|(scope, _)| scope.locality);
        if filling.stuck.is_none() || localities.any(|own| own.required.is_some()) {
            describe_topology(packer, &increment, &mut shortfall);
        }
        Some(shortfall)
    }

    pub(crate) fn misfits(&self) -> Option<Vec<Misfit>> {
        let nodes = self.view.nodes;
        let increment = self.next_increment()?;
        let filling = Filling::of(self.packer(), &increment);
        let shape = &self.view.pool.shapes[filling.stuck?.shape];
        let classes = nodes.layout.classes_of(shape.partition);
        let misfit = |node| {
            let space = filling.sketch.space(nodes, node);
            Misfit {
                node,
                obstacles: shape.obstacles(nodes.class_of(node), &space),
                free: space.unshared(),
            }
        };
        let all = classes.flat_map(|class| class.nodes.nodes());
        Some(all.sorted_unstable().map(misfit).collect())
    }

    fn why_unplaced(&self, increment: &Increment) -> WaitReason {
        let Inquiry { record, view, .. } = *self;
        let packer = self.packer();
        if let Some(breach) = self.breach(|| increment.estimated_charge(packer.shapes)) {
            return WaitReason::Capped(breach);
        }
        let Some(place) = packer.place(increment, Supply::Present, None) else {
            if !view.state.parked().is_empty() {
                return WaitReason::NodesKeptOff;
            }
            return WaitReason::NoRoom {
                needed: increment.tasks(),
                room: Filling::of(packer, increment).room,
            };
        };
        if let Some(release) = self.place.chosen_wait(record.pool)
            && self.order.blocked(record.pool) == Some(record.id)
        {
            return WaitReason::HeldForPrice { release };
        }
        if record
            .ticket
            .is_some_and(|job| !view.can_power(&job, &place))
        {
            return WaitReason::PowerCapped;
        }
        let model_room = view
            .tree()
            .and_then(|tree| tree.gpu_model_room(&tree.holdings, record.queue, record.preemptible));
        if let Some(breach) = self.breach(|| view.nodes.charge(packer.shapes, place.spans()))
            && packer
                .place(increment, Supply::Present, model_room)
                .is_none()
        {
            return WaitReason::Capped(breach);
        }
        if view.pool.has_changed() {
            return WaitReason::AwaitingPass;
        }
        match (
            self.order.ahead_of(view.state, record).next(),
            self.backfill,
        ) {
            (None, _) => WaitReason::AwaitingPass,
            (Some(job), Backfill::None) => WaitReason::Behind { job },
            (Some(first), _) => WaitReason::WouldDelayReservation { first },
        }
    }

    fn breach(&self, charge: impl FnOnce() -> Resources) -> Option<Breach> {
        let tree = self.view.tree()?;
        tree.breach(&tree.holdings, &self.record.claim(charge()))
    }

    fn next_increment(&self) -> Option<Increment> {
        let topology = &self.view.nodes.layout.topology;
        self.record.next_increment(&self.view.pool.shapes, topology)
    }

    fn packer(&self) -> Packer<'_> {
        Packer {
            avoids_leavers: false,
            ..self.view.packer()
        }
    }
}
