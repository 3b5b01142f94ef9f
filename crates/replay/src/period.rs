//! The one stretch of time that every figure of a replay is for.

use std::ops::Range;

use ebbtide_energy::{Duration, Ledger, Sums, Time};
use ebbtide_formats::{JobLog, LoggedJob};
use ebbtide_sim::LONGEST_REPLAY_YEARS;

use crate::ReplayError;

/// A log with fewer jobs in its period is replayed whole, unless it has stragglers.
const FEWEST_JOBS: usize = 100;
/// Without starts, the warm-up lasts as long as the jobs that do this share of the work, at most.
/// By then nearly all work that was running before the log began would have ended.
const WARM_UP_WORK_SHARE: f64 = 0.9;
/// Up to this share of an export's runs may have ended long before its first day, such as the
/// earlier runs of requeued jobs.
const STRAY_SHARE: f64 = 0.005;
/// For this share of its length past its last submission, a log still has nearly all that ran.
const TAIL_SHARE: f64 = 0.01;

/// The share of a given period that may lie before the log's first start and after its last end.
const MOST_EMPTY_SHARE: f64 = 0.1;

/// When a log shows all that the cluster did.
#[derive(Clone, Debug, PartialEq)]
pub struct Period {
    /// From its first instant to its last.
    pub span: Range<Time>,
    /// Set for a log that is too short to have such a time. Each run then counts from the first
    /// submission to its own last end.
    pub is_whole: bool,
    /// What it would be without `--from` and `--to`.
    pub covered: Range<Time>,
    goes_by_starts: bool,
}

impl Period {
    /// The user's `from` and `to` go before what the log shows. A ledger can be read only in whole
    /// steps, so they are rounded unless it `is_exact`: begun and ended with the period.
    pub(crate) fn of(
        log: &JobLog,
        from: Option<Time>,
        to: Option<Time>,
        is_exact: bool,
    ) -> Result<Period, ReplayError> {
        let first = log
            .jobs
            .iter()
            .map(|job| job.submit)
            .min()
            .unwrap_or_default();
        let last = log
            .jobs
            .iter()
            .map(LoggedJob::end)
            .max()
            .unwrap_or_default();
        let covered = match log.has_starts {
            true => between_the_edges(&log.jobs, first),
            false => after_the_warm_up(&log.jobs, first),
        };
        let mut period = Period {
            is_whole: covered.is_none() && from.is_none() && to.is_none(),
            span: first..last,
            covered: first..last,
            goes_by_starts: log.has_starts,
        };
        if period.is_whole {
            return Ok(period);
        }
        let whole = first.floor(Ledger::PERIOD)..rounded_up(last);
        let found = covered.unwrap_or(whole);
        period.covered = found.clone();
        let given = |time| if is_exact { time } else { rounded(time) };
        period.span = from.map_or(found.start, given)..to.map_or(found.end, given);
        let is_too_long = period.length() > Duration::DAY * 366 * LONGEST_REPLAY_YEARS;
        let runs_in_it = |job: &LoggedJob| period.part_of(job.start..job.end()) > Duration::ZERO;
        if from.or(to).is_some() && (is_too_long || !log.jobs.iter().any(runs_in_it)) {
            return Err(ReplayError::Period {
                given: period.span,
                found,
            });
        }
        Ok(period)
    }

    /// Refuses one that reaches far beyond the jobs, since that time would count as an idle machine.
    pub(crate) fn check_against(&self, ran: Range<Time>) -> Result<(), ReplayError> {
        match self.span == self.covered || self.share_outside(ran) <= MOST_EMPTY_SHARE {
            true => Ok(()),
            false => Err(ReplayError::Period {
                given: self.span.clone(),
                found: self.covered.clone(),
            }),
        }
    }

    /// How much of it lies outside this stretch.
    pub fn share_outside(&self, stretch: Range<Time>) -> f64 {
        1.0 - self.part_of(stretch).as_hours() / self.length().as_hours()
    }

    /// The same, but with every job and all of each run in it.
    pub fn whole(&self) -> Period {
        Period {
            is_whole: true,
            ..self.clone()
        }
    }

    /// How long it lasts.
    pub fn length(&self) -> Duration {
        self.span.end - self.span.start
    }

    /// Whether the job's wait counts: it started in the period or, if the log does not say when,
    /// was submitted in it.
    pub fn has(&self, job: &LoggedJob) -> bool {
        let time = if self.goes_by_starts {
            job.start
        } else {
            job.submit
        };
        self.is_whole || (self.span.start..=self.span.end).contains(&time)
    }

    /// Whether what happens at this instant counts.
    pub fn contains(&self, time: Time) -> bool {
        self.is_whole || self.span.contains(&time)
    }

    /// How much of this stretch is in it.
    pub fn part_of(&self, stretch: Range<Time>) -> Duration {
        if self.is_whole {
            return stretch.end - stretch.start;
        }
        (stretch.end.min(self.span.end) - stretch.start.max(self.span.start)).max(Duration::ZERO)
    }

    /// What the ledger has for it.
    pub fn sums(&self, ledger: &Ledger) -> Sums {
        match self.is_whole {
            true => ledger.total(),
            false => ledger.between(&(self.span.start..rounded_up(self.span.end))),
        }
    }
}

/// An export has no job that ended before its first day, and none that was submitted after its
/// last.
fn between_the_edges(jobs: &[LoggedJob], first_submit: Time) -> Option<Range<Time>> {
    let mut ends: Vec<Time> = jobs.iter().map(LoggedJob::end).collect();
    let strays = (jobs.len() as f64 * STRAY_SHARE) as usize;
    if strays < ends.len() {
        ends.select_nth_unstable(strays);
    }
    ends.truncate(strays + 1);
    ends.sort_unstable();
    let after_a_gap = ends
        .array_windows()
        .rfind(|[one, next]| *next - *one > Duration::DAY);
    let start = after_a_gap
        .map(|&[_, next]| next)
        .or(ends.first().copied())?;

    let last_submit = jobs.iter().map(|job| job.submit).max()?;
    let last_start = jobs.iter().map(|job| job.start).max()?;
    let tail = (last_submit - start).scaled(TAIL_SHARE).max(Duration::ZERO);
    let span = rounded(start)..rounded(last_start.min(last_submit + tail));

    let started = jobs.iter().filter(|job| span.contains(&job.start)).count();
    let has_stragglers = start - first_submit > Duration::DAY;
    let is_long_enough = span.end - span.start >= Duration::HOUR;
    (is_long_enough && (started >= FEWEST_JOBS || has_stragglers)).then_some(span)
}

/// Before it, the jobs that were running when the log began are missing. It ends at the last
/// submission, and less than a day says nothing about prices with a daily rhythm.
fn after_the_warm_up(jobs: &[LoggedJob], first_submit: Time) -> Option<Range<Time>> {
    let mut runs: Vec<(Duration, u64)> =
        jobs.iter().map(|job| (job.run, job.millicores())).collect();
    runs.sort_unstable();
    let work = |&(run, millicores): &(Duration, u64)| run.as_hours() * millicores as f64;
    let mut left = WARM_UP_WORK_SHARE * runs.iter().map(work).sum::<f64>();
    let &(warm_up, _) = runs.iter().find(|run| {
        left -= work(run);
        left <= 0.0
    })?;
    let last_submit = jobs.iter().map(|job| job.submit).max()?;
    let span = rounded_up(first_submit + warm_up)..last_submit.floor(Ledger::PERIOD);
    (span.end - span.start >= Duration::DAY && jobs.len() >= FEWEST_JOBS).then_some(span)
}

fn rounded(time: Time) -> Time {
    (time + Ledger::PERIOD.scaled(0.5)).floor(Ledger::PERIOD)
}

fn rounded_up(time: Time) -> Time {
    (time + Ledger::PERIOD - Duration::MILLISECOND).floor(Ledger::PERIOD)
}
