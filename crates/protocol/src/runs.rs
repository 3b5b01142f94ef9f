//! How the records of a run and of its steps change as it goes on.

use std::mem;

use ebbtide_energy::{Duration, Time};

use crate::messages::{State, Status, Step, StepResult, Suspension};

impl Status {
    /// Returns how long the suspension has lasted.
    pub fn end_suspension(&mut self, until: i64) -> Duration {
        let from = mem::take(&mut self.suspended_since);
        self.suspended_for += until - from;
        self.suspensions.push(Suspension { from, until });
        Duration::from_milliseconds(until - from)
    }

    /// Until its limit, in milliseconds.
    pub fn time_left(&self, now: Time) -> Option<i64> {
        self.limit
            .map(|limit| limit - self.elapsed(now.milliseconds()))
    }

    /// Moves all its times, after the wall clock has been stepped.
    pub fn shift(&mut self, step: Duration) {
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
        let times = [
            submitted,
            eligible,
            started,
            ended,
            suspended_since,
            held_since,
        ]
        .into_iter();
        let times = times.chain(
            suspensions
                .iter_mut()
                .flat_map(|own| [&mut own.from, &mut own.until]),
        );
        for time in times
            .chain(strays.iter_mut().map(|stray| &mut stray.over_by))
            .filter(|time| **time != 0)
        {
            *time += step.milliseconds();
        }
    }
}

impl Step {
    /// Adds one node's CPU time and memory.
    pub fn count_usage(&mut self, result: &StepResult) {
        self.cpu_time = self.cpu_time.saturating_add(result.cpu_time);
        self.system_time = self.system_time.saturating_add(result.system_time);
        self.max_rss = self.max_rss.max(result.max_rss);
    }

    /// Takes in the result of one node's part.
    pub fn absorb(&mut self, part: usize, result: &StepResult) {
        self.parts[part].ended = true;
        self.exit = Some(self.exit().worst(result.exit.unwrap_or_default()));
        self.count_usage(result);
        if self.note.is_empty() {
            self.note.clone_from(&result.failure);
        }
        // The first part to fare badly says why. The others may only have been stopped for it.
        if self.state() == State::Running {
            self.set_state(match result.stopped_for.map(|_| result.stopped_for()) {
                Some(State::NodeFail) => State::NodeFail,
                Some(_) => State::Cancelled,
                None if result.out_of_memory => State::OutOfMemory,
                None if self.exit().signal != 0 => State::Cancelled,
                None if self.exit().code != 0 => State::Failed,
                None => State::Running,
            });
        }
    }

    /// Ends the step, whose last part has this result.
    pub fn conclude(&mut self, now: i64, last: &StepResult) {
        self.ended = if last.ended == 0 {
            now
        } else {
            last.ended.clamp(self.started.min(now), now)
        };
        if self.state() == State::Running {
            self.set_state(State::Completed);
        }
        self.request = None;
    }
}

impl StepResult {
    /// Of a script that has ended by itself.
    pub fn outcome(&self) -> State {
        match self.exit.unwrap_or_default().status() {
            _ if self.out_of_memory => State::OutOfMemory,
            0 => State::Completed,
            _ => State::Failed,
        }
    }
}
