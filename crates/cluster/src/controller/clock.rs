//! Steps of the wall clock.
//!
//! Times that people give, like `--begin`, a reservation's or a price's, are on the wall clock and stay put. Times from
//! which a span is measured move with a step, so that no timeout or run time changes.

use ebbtide_core::Duration;
use itertools::Itertools;

use super::Controller;
use super::power::Power;
use crate::protocol::Status;

impl Controller {
    pub(super) fn follow_step(&mut self, step: Duration) {
        tracing::warn!(
            "the clock has been stepped by {:+.0} s; timers and run times go on as before",
            step.as_seconds()
        );
        self.now = self.now + step;
        if self.stalled.is_some() {
            return;
        }
        for node in &mut self.nodes {
            node.silent_since = node.silent_since + step;
            node.spared_until = node.spared_until + step;
            if let Power::Off { since: time } | Power::Booting { until: time, .. } = &mut node.power {
                *time = *time + step;
            }
        }
        self.alarms.clear();
        self.jobs.shift_finished(step);
        let live = self.jobs.from(0).map(|(_, job)| &job.status);
        let live = live.filter(|job| !job.state().is_final() || !job.strays.is_empty());
        for id in live.map(|job| job.id).collect_vec() {
            self.jobs.edit(id).shift(step);
            let job = self.jobs.get_mut(id);
            job.attended = job.attended + step;
            for running in &mut job.steps {
                running.started += step.milliseconds();
                self.store.put_step(running);
            }
            self.track_strays(id);
        }
        for id in 0..self.nodes.len() {
            let node = &self.nodes[id];
            let due = if let Power::Booting { until, .. } = node.power { until } else { node.spared_until };
            self.set_node_alarm(id as u32, due);
        }
        // The core's time never runs backwards.
        self.restart_core();
        self.start_meter();
    }
}

impl Status {
    fn shift(&mut self, step: Duration) {
        let Status {
            submitted,
            eligible,
            started,
            ended,
            suspended_since,
            held_since,
            suspensions,
            strays,
            ..
        } = self;
        let times = [submitted, eligible, started, ended, suspended_since, held_since].into_iter();
        let times = times.chain(suspensions.iter_mut().flat_map(|own| [&mut own.from, &mut own.until]));
        for time in times.chain(strays.iter_mut().map(|stray| &mut stray.over_by)).filter(|time| **time != 0)
        {
            *time += step.milliseconds();
        }
    }
}
