//! Keeps each job off the reserved nodes that its time limit would take it into.

use ebbtide_energy::{Duration, Time};

use crate::model::translation::Translation;
use crate::place::{Packer, Rule, Supply};
use crate::state::State;
use crate::state::layout::Layout;
use crate::state::record::{Barred, Record};
use crate::{Allocation, NodeSet, PowerPolicy, Reservation};

#[derive(Debug)]
pub(crate) struct Reservations {
    all: Vec<Reservation>,
    /// When they next bar some job from other nodes than now.
    next_review: Time,
    /// The longest that a job may have to wait for its nodes to boot.
    longest_boot: Duration,
}

impl Reservations {
    pub(super) fn new(layout: &Layout, power: PowerPolicy) -> Reservations {
        let boots = layout.classes.iter().map(|class| class.group.boot);
        Reservations {
            all: Vec::new(),
            next_review: Time::NEVER,
            longest_boot: match power.sleeps() {
                true => boots.max().unwrap_or_default(),
                false => Duration::ZERO,
            },
        }
    }

    pub(crate) fn replace(&mut self, now: Time, reservations: Vec<Reservation>) {
        self.all = reservations;
        self.review_at(now);
    }

    pub(super) fn take_over(
        &mut self,
        mut old: Reservations,
        now: Time,
        translation: &Translation,
    ) {
        for reservation in &mut old.all {
            reservation.nodes = translation.nodes(&reservation.nodes);
        }
        self.replace(now, old.all);
    }

    pub(crate) fn is_empty(&self) -> bool {
        self.all.is_empty()
    }

    pub(crate) fn review_at(&mut self, now: Time) {
        self.next_review = now;
    }

    pub(super) fn next_review(&self) -> Time {
        self.next_review
    }

    pub(super) fn review(&mut self, state: &mut State, rule: &Rule) {
        let now = state.now();
        if now < self.next_review {
            return;
        }
        self.all.retain(|reservation| reservation.during.end > now);
        self.next_review = Time::NEVER;
        let mut changes = Vec::new();
        for record in state.jobs().values() {
            let (nodes, until) = self.barred_nodes(state, record);
            self.next_review = self.next_review.min(until);
            let before = record.barred.as_ref().map(|barred| &barred.nodes);
            if nodes != *before.unwrap_or(&NodeSet::EMPTY) {
                changes.push((record.rank(), judge(state, rule, record, nodes)));
            }
        }
        changes.sort_unstable_by_key(|&(rank, _)| rank);
        for (rank, barred) in changes {
            state.set_barred(rank.id, barred);
        }
    }

    /// For a job that is in no index yet.
    pub(super) fn bar(&mut self, state: &State, rule: &Rule, record: &mut Record) {
        if !self.all.is_empty() || state.policy_of(record).reservation.is_some() {
            let (nodes, until) = self.barred_nodes(state, record);
            record.barred = judge(state, rule, record, nodes);
            self.next_review = self.next_review.min(until);
        }
    }

    /// The nodes that the job may not take, and until when that holds.
    fn barred_nodes(&self, state: &State, record: &Record) -> (NodeSet, Time) {
        let now = state.now();
        let own = state.policy_of(record).reservation;
        let mut barred = NodeSet::default();
        if own.is_some() {
            let is_open = |each: &&Reservation| Some(each.id) == own && each.during.contains(&now);
            let open = self.all.iter().find(is_open).map(|each| &each.nodes);
            barred = open
                .unwrap_or(&NodeSet::EMPTY)
                .complement(state.nodes().count());
        }
        let length = record.limit + self.longest_boot;
        let mut until = Time::NEVER;
        let ahead = self.all.iter().filter(|each| each.during.end > now);
        for Reservation { id, nodes, during } in ahead {
            let change = match Some(*id) == own {
                true if now < during.start => during.start,
                true => during.end,
                false if now + length <= during.start => {
                    during.start - length + Duration::MILLISECOND
                }
                false => {
                    for &range in nodes.ranges() {
                        barred.insert(range);
                    }
                    during.end
                }
            };
            until = until.min(change);
        }
        (barred, until)
    }
}

fn judge(state: &State, rule: &Rule, record: &Record, nodes: NodeSet) -> Option<Box<Barred>> {
    if nodes.is_empty() {
        return None;
    }
    let shapes = &state.pool(record.pool).shapes;
    let packer = Packer {
        nodes: state.vacant_nodes(),
        shapes,
        rule,
        avoids_leavers: false,
    };
    let unplaced = record.gang.with_only(&[]);
    let first = unplaced.next_increment(&Allocation::default(), shapes, &state.layout().topology);
    let is_shut_out = first.is_some_and(|first| {
        let place = packer.place(&first.avoiding(&nodes), Supply::Present, None);
        place.is_none()
    });
    Some(Barred { nodes, is_shut_out }.into())
}
