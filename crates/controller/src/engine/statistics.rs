//! What the controller counts of its own work, for `sdiag`.

use std::time::Instant;

use ebbtide_manager::model::{News, State};
use ebbtide_protocol::messages::{self as wire, Timing};

pub(super) struct Statistics(pub(super) wire::Statistics);

impl Statistics {
    pub(super) fn begin() -> Statistics {
        Statistics(wire::Statistics {
            since: ebbtide_host::now(),
            ..wire::Statistics::default()
        })
    }

    pub(super) fn count_pass(&mut self, begun: Instant) {
        count(self.0.passes.get_or_insert_default(), begun);
    }

    pub(super) fn count_commit(&mut self, begun: Instant) {
        count(self.0.commits.get_or_insert_default(), begun);
    }

    pub(super) fn count_request(&mut self, kind: &'static str, uid: u32, begun: Instant) {
        count(self.0.requests.entry(kind.into()).or_default(), begun);
        count(self.0.callers.entry(uid).or_default(), begun);
    }

    pub(super) fn count_news(&mut self, news: &News) {
        let counts = &mut self.0;
        match news {
            News::Submitted(_, spec) => counts.submitted += spec.job_count(),
            News::Job(_, run) => match run.state {
                State::Running if run.suspensions.is_empty() => counts.started += 1,
                State::Completed => counts.completed += 1,
                State::Cancelled => counts.cancelled += 1,
                state if state.is_final() && !run.runs_again => counts.failed += 1,
                _ => {}
            },
            _ => {}
        }
    }
}

fn count(timing: &mut Timing, begun: Instant) {
    timing.last = begun.elapsed().as_micros() as u64;
    timing.count += 1;
    timing.total += timing.last;
    timing.longest = timing.longest.max(timing.last);
}
