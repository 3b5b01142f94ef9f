//! Asks the state what an advisor is to be shown.

use std::borrow::Cow;

use ebbtide_energy::Duration;

use super::advised::{Bid, PlacementRequest, Vacancy};
use super::{Supply, View};
use crate::state::nodes::Power;
use crate::state::ticket::Ticket;
use crate::{Declared, Slot};

impl View<'_> {
    /// Whether a count for each node says all about the increment's place.
    pub(super) fn is_for_an_advisor(&self, job: &Ticket) -> bool {
        job.is_plain()
            && self.pool.shapes[job.shape].devices == 0
            && self.gpu_model_room(job).is_none()
    }

    pub(super) fn bid(&self, job: &Ticket) -> Bid {
        let amounts = &self.pool.shapes[job.shape].amounts;
        let longest = job.planned_run();
        Bid {
            tasks: job.tasks,
            millicores: amounts[Slot::CPU],
            memory: amounts[Slot::MEMORY],
            duration: job.affinity.map_or(longest, |affinity| {
                Declared::with_longest(longest, affinity).duration
            }),
            affinity: job.affinity,
        }
    }

    /// Fills in the job and the nodes.
    pub(super) fn survey(&self, job: &Ticket, supply: Supply, request: &mut PlacementRequest) {
        let shape = &self.pool.shapes[job.shape];
        let nodes = self.nodes;
        let vacancy = |node| {
            let kind = nodes.kind_of(node);
            let class = nodes.class(kind);
            let (space, is_offered) = match supply {
                Supply::Sketched(sketch) | Supply::Only(sketch) if sketch.contains(node) => {
                    (sketch.space(nodes, node), true)
                }
                _ => (
                    Cow::Borrowed(&kind.space),
                    !matches!(supply, Supply::Only(_)),
                ),
            };
            let idles_until = if nodes.is_idle(kind) {
                self.power.idles_until(node)
            } else {
                None
            };
            let paid_for = idles_until.map_or(Duration::ZERO, |until| {
                (until - self.now).max(Duration::ZERO)
            });
            let is_binary = class.group.capacity[Slot::MEMORY].is_multiple_of(1 << 20);
            Vacancy {
                room: if is_offered {
                    shape.room_on(class, &space)
                } else {
                    0
                },
                millicores: space.free[Slot::CPU],
                memory: space.free[Slot::MEMORY],
                paid_for,
                is_on: paid_for > Duration::ZERO
                    || kind.power < Power::Off && class.group.boot > Duration::ZERO,
                price: (class.group.price_per_hour * 1e6 + 0.5) as u64,
                gigabyte: if is_binary { 1 << 30 } else { 1_000_000_000 },
            }
        };
        request.bid = self.bid(job);
        request.nodes.clear();
        request.nodes.extend((0..nodes.count()).map(vacancy));
        // They come by deadline, so each node is left with its latest.
        for (&(deadline, _), placed) in &self.pool.placed {
            for span in placed.allocation.spans() {
                for node in &mut request.nodes[span.nodes.indices()] {
                    node.paid_for = (deadline - self.now).max(Duration::ZERO);
                    node.is_on = true;
                }
            }
        }
    }
}
