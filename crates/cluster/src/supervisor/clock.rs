//! A step's timers. Those that count its run time stand still while it is suspended.

use std::time::Duration;

use tokio::time::Instant;

use crate::protocol::{BATCH_STEP, Launch};

pub(super) enum Due {
    Warning(i32),
    Limit,
    Kill,
}

pub(super) struct Clock {
    warning: Option<(Instant, i32)>,
    limit: Option<Instant>,
    kill: Option<Instant>,
    paused_since: Option<Instant>,
}

fn after(milliseconds: i64) -> Instant {
    Instant::now() + Duration::from_millis(milliseconds.clamp(0, 1 << 40) as u64)
}

impl Clock {
    pub(super) fn new(launch: &Launch) -> Clock {
        let warning =
            launch.spec().warning.filter(|warning| warning.batch == (launch.key().step == BATCH_STEP));
        // A step that starts within the warning time gets none, since it could not yet handle it.
        let warning = warning.zip(launch.time_left).filter(|(warning, left)| *left > warning.lead);
        Clock {
            warning: warning.map(|(warning, left)| (after(left - warning.lead), warning.signal)),
            limit: launch.time_left.into_iter().chain(launch.step().request().limit).min().map(after),
            kill: None,
            paused_since: None,
        }
    }

    /// Returns whether that is a change.
    pub(super) fn set_paused(&mut self, paused: bool) -> bool {
        if paused == self.paused_since.is_some() || self.is_counting_down() {
            return false;
        }
        if let Some(since) = std::mem::replace(&mut self.paused_since, paused.then(Instant::now)) {
            let timers = self.limit.iter_mut().chain(self.warning.iter_mut().map(|(time, _)| time));
            timers.for_each(|time| *time += since.elapsed());
        }
        true
    }

    /// It never puts off a kill that is already set.
    pub(super) fn kill_after(&mut self, milliseconds: i64) {
        self.kill = self.kill.into_iter().chain([after(milliseconds)]).min();
    }

    pub(super) fn is_counting_down(&self) -> bool {
        self.kill.is_some()
    }

    /// It may be dropped and called again.
    pub(super) async fn next(&mut self) -> Due {
        let running = self
            .warning
            .map(|(time, _)| time)
            .into_iter()
            .chain(self.limit)
            .min()
            .filter(|_| self.paused_since.is_none());
        let Some(time) = self.kill.or(running) else { return std::future::pending().await };
        tokio::time::sleep_until(time).await;
        match (self.kill.take(), self.warning.take_if(|(due, _)| *due == time)) {
            (Some(_), _) => Due::Kill,
            (None, Some((_, signal))) => Due::Warning(signal),
            (None, None) => Due::Limit,
        }
    }
}
