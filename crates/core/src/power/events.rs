//! What grid events mean for starts and for idle nodes. The throttle sees to running jobs.

use ebbtide_energy::{Time, Watts};

use super::sleep::unused;
use crate::state::State;
use crate::state::nodes::Power;
use crate::state::record::Record;
use crate::state::shape::Shapes;
use crate::state::ticket::Ticket;
use crate::throttle::curtailment::{self, Curtailment};
use crate::throttle::{Leeway, ThrottleConfig};
use crate::{Allocation, Decision, NodeSet, PowerPolicy};

/// Sums of watts that equal a limit must pass despite rounding.
const ROUNDING: Watts = Watts(1e-6);

#[derive(Debug)]
pub(crate) struct Events {
    /// Those that have been announced, until the cluster has recovered from them.
    pub(super) known: Vec<Curtailment>,
    /// How much more the nodes draw than their stated watts come to.
    pub(super) error: Watts,
    /// When waiting jobs must be looked at again, even if nothing ends.
    pub(super) review: Time,
    pub(super) kept_on: NodeSet,
    /// Whether nodes have gone off that the policy would have left on.
    pub(super) owes_waking: bool,
    config: ThrottleConfig,
}

impl Events {
    pub(super) fn new(config: ThrottleConfig) -> Events {
        Events {
            known: Vec::new(),
            error: Watts::ZERO,
            review: Time::NEVER,
            kept_on: NodeSet::EMPTY,
            owes_waking: false,
            config,
        }
    }

    pub(super) fn review(&mut self, now: Time) {
        self.known.retain(|event| event.recovered() > now);
        self.review = curtailment::next_change(&self.known, now);
    }

    /// While an event holds, a job starts only if all could then run at full speed. Before one, it
    /// starts only if the limit could still be met by slowing and pausing.
    pub(crate) fn admit(
        &self,
        state: &State,
        shapes: &Shapes,
        job: &Ticket,
        place: &Allocation,
    ) -> bool {
        if self.known.is_empty() {
            return true;
        }
        let now = state.now();
        let nodes = state.nodes();
        let present = nodes.draw() + nodes.draw_added(shapes, place.spans()) + self.error;
        let end = now + nodes.boot_wait(place.spans()).unwrap_or_default() + job.limit;
        self.known.iter().all(|event| match event.ceiling_at(now) {
            Some(ceiling) => present <= ceiling + ROUNDING,
            None if !(now..end).contains(&event.during.start) || present <= event.limit => true,
            None => {
                let own = self.least_draw(state, &state.jobs()[&job.rank.id], place, event);
                own + self.least_of_all(state, event) <= event.limit + ROUNDING
            }
        })
    }

    /// With the jobs that have a place, and may still run as the event begins.
    fn least_of_all(&self, state: &State, event: &Curtailment) -> Watts {
        let placed = state.pools().iter().flat_map(|pool| pool.placed.iter());
        let lasting = placed.filter(|&(&(deadline, _), _)| deadline > event.during.start);
        let jobs = lasting.map(|((_, id), placed)| {
            self.least_draw(state, &state.jobs()[id], &placed.allocation, event)
        });
        state.nodes().floor(self.config.switches_nodes) + jobs.sum() + self.error.max(Watts::ZERO)
    }

    fn least_draw(
        &self,
        state: &State,
        record: &Record,
        place: &Allocation,
        event: &Curtailment,
    ) -> Watts {
        let shapes = &state.pool(record.pool).shapes;
        let full = state
            .nodes()
            .draw_shared(shapes, place.spans(), self.config.switches_nodes);
        let length = event.during.end - event.during.start;
        let leeway = Leeway::of(record, state, PowerPolicy::AlwaysOn, self.config);
        full - Watts(leeway.map_or(0.0, |own| own.relief(length)))
    }

    /// The idle nodes that must go off at once, if an event holds and has any use for their watts.
    pub(super) fn idle_in_the_way(&self, state: &State) -> Option<NodeSet> {
        let event = curtailment::strictest(&self.known, state.now())
            .filter(|_| self.config.switches_nodes)?;
        let has_queue = (state.pools().iter()).any(|pool| pool.backlog.jobs().next().is_some());
        let is_over = state.nodes().draw() + self.error > event.limit + ROUNDING;
        (has_queue || is_over).then(|| all_unused(state, Power::On).without(&self.kept_on))
    }

    /// Whether an event or the recovery from one is under way.
    pub(super) fn hold(&self, now: Time) -> bool {
        self.known
            .iter()
            .any(|event| event.ceiling_at(now).is_some())
    }

    /// Under a policy that leaves idle nodes on. Returns whether any has gone off.
    pub(super) fn switch_nodes(
        &mut self,
        state: &mut State,
        decisions: &mut Vec<Decision>,
    ) -> bool {
        if let Some(idle) = self.idle_in_the_way(state) {
            let any_went_off = state.switch_off(idle.ranges(), decisions);
            self.owes_waking |= any_went_off;
            return any_went_off;
        }
        if self.owes_waking && !self.hold(state.now()) {
            self.owes_waking = false;
            state.wake(&all_unused(state, Power::Off), |_| true, decisions);
        }
        false
    }
}

fn all_unused(state: &State, power: Power) -> NodeSet {
    let classes = 0..state.layout().classes.len();
    classes
        .flat_map(|class| unused(state.nodes(), class, power))
        .collect()
}
