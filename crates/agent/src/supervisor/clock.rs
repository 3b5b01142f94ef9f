//! A step's timers. Those that count its run time stand still while it is suspended.

use std::time::Duration;

use ebbtide_protocol::messages::{BATCH_STEP, Launch};
use tokio::time::Instant;

pub(super) enum Due {
    Warning(i32),
    Limit,
    Kill,
}

pub(super) struct Clock {
    /// When the step began, moved on by its suspensions.
    origin: Instant,
    /// These two are milliseconds from then.
    warning: Option<(i64, i32)>,
    limit: Option<i64>,
    /// The job's, as it was last set.
    job_limit: Option<i64>,
    kill: Option<Instant>,
    paused_since: Option<Instant>,
}

fn span(milliseconds: i64) -> Duration {
    Duration::from_millis(milliseconds.clamp(0, 1 << 40) as u64)
}

impl Clock {
    pub(super) fn new(launch: &Launch) -> Clock {
        let mut clock = Clock {
            origin: Instant::now(),
            warning: None,
            limit: None,
            job_limit: Some(-1),
            kill: None,
            paused_since: None,
        };
        clock.set_limit(launch, launch.status().limit);
        clock
    }

    /// From the job's limit, which may have been changed since the launch.
    pub(super) fn set_limit(&mut self, launch: &Launch, limit: Option<i64>) {
        if std::mem::replace(&mut self.job_limit, limit) == limit {
            return;
        }
        let left = if !launch.key().is_hook() {
            limit.map(|limit| limit - launch.elapsed)
        } else {
            None
        };
        let warning = launch
            .spec()
            .warning
            .filter(|warning| warning.batch == (launch.key().step == BATCH_STEP));
        // A step that starts within the warning time gets none, since it could not yet handle it.
        let warning = warning
            .zip(left)
            .filter(|(warning, left)| *left > warning.lead);
        self.warning = warning.map(|(warning, left)| (left - warning.lead, warning.signal));
        self.limit = left.into_iter().chain(launch.step().request().limit).min();
    }

    /// Returns whether that is a change.
    pub(super) fn set_paused(&mut self, paused: bool) -> bool {
        if paused == self.paused_since.is_some() || self.is_counting_down() {
            return false;
        }
        if let Some(since) = std::mem::replace(&mut self.paused_since, paused.then(Instant::now)) {
            self.origin += since.elapsed();
        }
        true
    }

    /// It never puts off a kill that is already set.
    pub(super) fn kill_after(&mut self, milliseconds: i64) {
        self.kill = self
            .kill
            .into_iter()
            .chain([Instant::now() + span(milliseconds)])
            .min();
    }

    pub(super) fn is_counting_down(&self) -> bool {
        self.kill.is_some()
    }

    /// It may be dropped and called again.
    pub(super) async fn next(&mut self) -> Due {
        let running = if self.paused_since.is_none() {
            self.warning
                .map(|(time, _)| time)
                .into_iter()
                .chain(self.limit)
                .min()
        } else {
            None
        };
        let Some(time) = self.kill.or(running.map(|due| self.origin + span(due))) else {
            return std::future::pending().await;
        };
        tokio::time::sleep_until(time).await;
        match (
            self.kill.take(),
            self.warning.take_if(|(due, _)| Some(*due) == running),
        ) {
            (Some(_), _) => Due::Kill,
            (None, Some((_, signal))) => Due::Warning(signal),
            (None, None) => Due::Limit,
        }
    }
}
