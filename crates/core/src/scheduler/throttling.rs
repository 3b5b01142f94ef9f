//! Grid events, the meter's readings, and the jobs that are slowed or paused.

use ebbtide_energy::{Speed, Time, Watts};

use super::Scheduler;
use crate::throttle::Leeway;
use crate::{Config, Curtailment, Decision, JobId, Throttled};

impl Scheduler {
    /// These take the place of all the events that have been announced.
    pub fn set_events(&mut self, now: Time, events: Vec<Curtailment>) {
        self.power.set_events(now, events.clone());
        self.throttle.set_events(now, events);
    }

    /// What the nodes really draw, once all decisions so far have taken effect. Events are then met
    /// by that, and not by the stated watts alone. A pass should follow.
    pub fn report_draw(&mut self, now: Time, measured: Watts) {
        let before = self.throttle.error;
        self.throttle
            .on_reading(now, measured, self.state.nodes().draw());
        // The stated watts have those of jobs that are about to start.
        if self.state.starting_count() > 0 {
            self.throttle.error = self.throttle.error.max(before);
        }
        self.power.set_error(now, self.throttle.error);
    }

    /// For a planner that stands in front of this scheduler: the job should pause until then.
    pub fn ask_pause(&mut self, now: Time, id: JobId, until: Time) {
        self.throttle.ask_pause(now, id, until);
    }

    /// The same for its speed.
    pub fn ask_speed(&mut self, id: JobId, speed: Speed) {
        self.throttle.ask_speed(id, speed);
    }

    /// How a running job is really held back: after it has been adopted, or after someone has ended its pause.
    pub fn restore_throttled(&mut self, now: Time, id: JobId, present: Throttled) {
        if !self.throttle.knows(id) && present != Throttled::default() {
            self.introduce_to_throttle(id);
        }
        self.throttle.restore(now, id, present);
    }

    /// If it runs.
    pub(super) fn introduce_to_throttle(&mut self, id: JobId) {
        let record = self.state.find(id).ok().filter(|own| own.started.is_some());
        if let Some(record) = record {
            let Config {
                power, throttle, ..
            } = self.config;
            let leeway = Leeway::in_any_case(record, &self.state, power, throttle);
            self.throttle.on_start(self.state.now(), id, leeway);
        }
    }

    #[inline]
    pub(super) fn throttle_jobs(&mut self, decisions: &mut Vec<Decision>) {
        let Scheduler {
            state,
            gate,
            throttle,
            ..
        } = self;
        let now = state.now();
        if throttle.is_due(now) {
            for (id, lost) in throttle.review(now, || state.nodes().draw(), decisions) {
                gate.set_back(state, id, lost);
            }
        }
    }
}
