//! Keeps each job off the booked nodes that its limit would take it into.

use ebbtide_energy::{Duration, Time};

use super::Scheduler;
use super::record::Record;
use crate::placement::{Site, Supply};
use crate::state::nodes::Nodes;
use crate::{Allocation, Booking, JobId, NodeSet};

/// What bookings forbid a job for now.
#[derive(Debug, PartialEq)]
pub(super) struct Barred {
    pub(super) nodes: NodeSet,
    /// Whether the other nodes could never hold it. It then waits without being in anyone's way.
    pub(super) is_shut_out: bool,
}

impl Scheduler {
    /// Replaces all bookings. Jobs that already have their place keep it.
    pub fn set_bookings(&mut self, now: Time, bookings: Vec<Booking>) {
        self.bookings = bookings;
        self.bookings_review = now;
    }

    pub(super) fn review_bookings(&mut self, now: Time) {
        if now < self.bookings_review {
            return;
        }
        self.bookings.retain(|booking| booking.during.end > now);
        self.bookings_review = Time::NEVER;
        let mut changes = Vec::new();
        for record in self.jobs.values() {
            let (nodes, until) = self.booked_for(now, record);
            self.bookings_review = self.bookings_review.min(until);
            if nodes
                != *record
                    .barred
                    .as_ref()
                    .map_or(&NodeSet::EMPTY, |barred| &barred.nodes)
            {
                changes.push((record.current_rank(), nodes));
            }
        }
        changes.sort_unstable_by_key(|&(rank, _)| rank);
        for (rank, nodes) in changes {
            let barred = self.judge(&self.jobs[&rank.id], nodes);
            self.update(rank.id, |record, _, _| record.barred = barred);
        }
    }

    /// For a job that is in no index yet.
    pub(super) fn bar(&mut self, now: Time, record: &mut Record) {
        if !self.bookings.is_empty() || self.allowances.terms[record.terms].booking.is_some() {
            let (nodes, until) = self.booked_for(now, record);
            record.barred = self.judge(record, nodes);
            self.bookings_review = self.bookings_review.min(until);
        }
    }

    pub(super) fn is_shut_out(&self, id: JobId) -> bool {
        self.jobs[&id]
            .barred
            .as_ref()
            .is_some_and(|barred| barred.is_shut_out)
    }

    /// The nodes that the job may not take, and until when that holds.
    fn booked_for(&self, now: Time, record: &Record) -> (NodeSet, Time) {
        let own = self.allowances.terms[record.terms].booking;
        let count = self.nodes.count();
        let boots = self
            .nodes
            .layout
            .classes
            .iter()
            .map(|class| class.group.boot);
        let boot = if self.config.power.sleeps() {
            boots.max().unwrap_or_default()
        } else {
            Duration::ZERO
        };
        let length = record.limit + boot;
        let is_open = |booking: &&Booking| Some(booking.id) == own && booking.during.contains(&now);
        let allowed = self
            .bookings
            .iter()
            .find(is_open)
            .map(|booking| booking.nodes.clone())
            .unwrap_or_default();
        let mut barred = own.map(|_| allowed.complement(count)).unwrap_or_default();
        let mut until = Time::NEVER;
        for Booking { id, nodes, during } in self
            .bookings
            .iter()
            .filter(|booking| booking.during.end > now)
        {
            let change = match Some(*id) == own {
                true if now < during.start => during.start,
                true => during.end,
                false if now + length <= during.start => {
                    during.start - length + Duration::MILLISECOND
                }
                false => {
                    nodes
                        .ranges()
                        .iter()
                        .for_each(|&range| barred.insert(range));
                    during.end
                }
            };
            until = until.min(change);
        }
        (barred, until)
    }

    fn judge(&self, record: &Record, nodes: NodeSet) -> Option<Box<Barred>> {
        if nodes.is_empty() {
            return None;
        }
        let shapes = &self.pools[record.pool].shapes;
        let layout = &self.nodes.layout;
        let vacant = self.vacant_nodes.get_or_init(|| Nodes::new(layout.clone()));
        let site = Site {
            nodes: vacant,
            shapes,
            placer: &self.placer,
            avoids_leavers: false,
        };
        let step =
            record
                .gang
                .with_only(&[])
                .next_step(&Allocation::default(), shapes, &layout.topology);
        let is_shut_out = step.is_some_and(|step| {
            site.place(&step.avoiding(&nodes), Supply::Present, None)
                .is_none()
        });
        Some(Barred { nodes, is_shut_out }.into())
    }
}
