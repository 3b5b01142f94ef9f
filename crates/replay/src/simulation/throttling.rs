//! What pauses and speeds do to a job's end and to the meter.

use std::cmp::Reverse;

use ebbtide_energy::{Duration, Speed, Time, Watts};

use super::Simulation;
use super::events::Standing;

/// A scheduler that steers by the meter gets this many further passes at one instant.
const MOST_CORRECTIONS: u32 = 12;

impl Simulation<'_> {
    /// For a job that is paused already, or has yet to begin, this moves the time at which it works.
    pub(super) fn pause(&mut self, index: usize, until: Time, cost: Duration) {
        let now = self.now;
        let outcome = &mut self.outcomes[index];
        let until = until.max(outcome.start);
        let earlier = self.paused.get(&index).copied();
        outcome.pauses += u32::from(earlier.is_none_or(|earlier| earlier == outcome.start));
        outcome.set_back = outcome.set_back + (until - earlier.unwrap_or(now)) + cost;
        self.move_end(index);
        let lost = self.size_of(index) * cost.as_hours();
        self.losses.add(lost, self.scenario.period.contains(now));
        for event in self.events.holding(now).filter(|_| until > now) {
            event.lost = event.lost + lost;
            event.paused.insert(index);
        }
        if earlier.is_none() {
            self.set_working(index, false);
        }
        self.stall(index, true);
        match until > now {
            true => self.work_from(until, index),
            false => self.resume(index),
        }
    }

    pub(super) fn resume(&mut self, index: usize) {
        self.paused.remove(&index);
        self.stall(index, false);
        self.set_working(index, true);
    }

    pub(super) fn set_speed(&mut self, index: usize, speed: Speed) {
        let resumption = self.paused.get(&index).copied();
        let before = self.speeds.get(&index).copied().unwrap_or_default();
        if resumption.is_none() {
            self.set_working(index, false);
        }
        self.speeds.insert(index, speed);
        if resumption.is_none() {
            self.set_working(index, true);
        }
        let outcome = &mut self.outcomes[index];
        let left =
            outcome.end(&self.scenario.workload.jobs()[index]) - resumption.unwrap_or(self.now);
        outcome.slowed_by = outcome.slowed_by + left.scaled(before.share() / speed.share() - 1.0);
        outcome.was_slowed = true;
        self.move_end(index);
        for event in self.events.holding(self.now).filter(|_| speed < before) {
            event.slowed.insert(index);
        }
    }

    /// After the meter has taken the job on at full speed or, with a `sign` of -1, off.
    pub(super) fn apply_speed(&mut self, index: usize, sign: f64) {
        let Some(&speed) = self.speeds.get(&index) else {
            return;
        };
        let job = &self.scenario.workload.jobs()[index];
        let place = self.allocations[index].as_ref().expect("it is running");
        let full = self.meter.watts_of(place, job);
        let saved = full * self.meter.share_saved(place, job, speed);
        let stalled = self.size_of(index) * (sign * speed.slowdown());
        self.meter.hold_back(saved * sign, stalled.cores);
        self.losses.stalled = self.losses.stalled + stalled;
        self.losses.sparing += (saved - full * speed.slowdown()) * sign;
    }

    /// Whether the whole of the job stands still in a pause from now on.
    pub(super) fn stall(&mut self, index: usize, is_stalled: bool) {
        let sign = match is_stalled {
            true if self.stalled.insert(index) => 1.0,
            false if self.stalled.remove(&index) => -1.0,
            _ => return,
        };
        self.losses.stalled = self.losses.stalled + self.size_of(index) * sign;
    }

    /// Before each pass: tells the scheduler of new events, and of what the meter shows.
    pub(super) fn follow_events(&mut self, now: Time) {
        let standing = Standing {
            reading: &self.meter.reading,
            held: self.held,
            stalled: self.losses.stalled,
        };
        if let Some(events) = self.events.announce(now, standing) {
            self.scheduler.set_events(now, events);
        }
        if self.events.is_any_known() {
            // The scheduler counts the jobs that are on their way to a start.
            let starting = self
                .paused
                .keys()
                .filter(|index| !self.stalled.contains(index));
            let starting = starting.map(|&index| {
                let place = self.allocations[index].as_ref().expect("it has its nodes");
                self.meter
                    .watts_of(place, &self.scenario.workload.jobs()[index])
            });
            let draw = self.meter.reading.watts.total() + starting.sum::<Watts>();
            self.scheduler.report_draw(now, draw);
        }
    }

    /// After a pass that has decided something, the meter may show what the scheduler did not expect.
    pub(super) fn look_at_the_meter_again(&mut self) {
        if self.events.holding(self.now).next().is_some() {
            let (time, count) = self.corrections;
            self.corrections = (self.now, if time == self.now { count + 1 } else { 0 });
            self.is_due_again |= self.corrections.1 < MOST_CORRECTIONS;
        }
    }

    fn move_end(&mut self, index: usize) {
        let end = self.outcomes[index].end(&self.scenario.workload.jobs()[index]);
        self.ends.push(Reverse((end, index)));
    }
}
