//! The record of how one of the grid's events was answered.

use std::ops::Range;

use serde::{Deserialize, Serialize};

use crate::{Duration, Energy, GridEvent, Speed, Target, Time, Watts};

/// Utilities settle by intervals of this length, or by multiples of it.
const INTERVAL: Duration = Duration::from_seconds(300);
/// A limit counts as met if it was reached within this time, and no more of the event than this has no
/// readings.
const GRACE: Duration = Duration::MINUTE;

/// Its watts are the cluster's, at the site's meter.
#[derive(Clone, Debug, Default, PartialEq, Deserialize, Serialize)]
pub struct GridRecord {
    /// Events are numbered from 1.
    pub id: u64,
    /// Chosen at random by the caller, so that a retry announces nothing twice.
    pub nonce: Option<u64>,
    /// What names it at the service from which it came. Empty if an operator announced it.
    pub origin: String,
    /// When the site learned of it.
    pub announced: Time,
    /// When the limit begins to hold,
    pub start: Time,
    /// and when it ceases to.
    pub end: Time,
    /// Set if the limit follows from the baseline.
    pub cut: Option<f64>,
    /// The mean draw in the hour before the announcement.
    pub baseline: Watts,
    /// The most that the meter may show.
    pub limit: Watts,
    /// If it had begun by then, that was its end.
    pub is_cancelled: bool,
    /// The least sure of those that its readings have had.
    pub source: DrawSource,
    /// When the draw was first within the limit.
    pub reached: Option<Time>,
    /// The highest reading since then, or else of all.
    pub peak: Watts,
    /// The draw of each five minutes.
    pub intervals: Vec<MeteredInterval>,
    /// In the order of their ids.
    pub jobs: Vec<Yielder>,
}

/// Where a figure for the draw comes from, the surest first.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, PartialOrd, Ord, Deserialize, Serialize)]
pub enum DrawSource {
    /// The site's own.
    #[default]
    Meter,
    /// The nodes' counters.
    Agents,
    /// The cluster file's watts.
    Stated,
}

/// A part of an event.
#[derive(Clone, Copy, Debug, Default, PartialEq, Deserialize, Serialize)]
pub struct MeteredInterval {
    /// On a full five minutes, or with the event.
    pub start: Time,
    /// Of the time that the readings cover.
    pub energy: Energy,
    /// How much of it the readings cover.
    pub duration: Duration,
}

/// A job that was paused or slowed in an event.
#[derive(Clone, Debug, Default, PartialEq, Deserialize, Serialize)]
pub struct Yielder {
    /// Its id.
    pub job: u64,
    /// Its owner.
    pub user: String,
    /// At any time in the event.
    pub was_paused: bool,
    /// Of the speeds that it had in the event.
    pub slowest: Speed,
}

/// Why a limit counts as missed.
#[derive(Clone, Copy, Debug, PartialEq)]
pub enum Miss {
    /// This much of the event has no readings.
    Unread(Duration),
    /// The draw never came down to it, and passed it by this much at most.
    NeverReached(Watts),
    /// The draw came down to it, and then passed it by this much.
    PassedAgain(Watts),
    /// The draw came down to it only after this long.
    ReachedLate(Duration),
}

impl MeteredInterval {
    /// `None` without readings.
    pub fn mean(&self) -> Option<Watts> {
        (self.duration > Duration::ZERO).then(|| self.energy / self.duration)
    }
}

impl GridRecord {
    /// For an event that has just been announced. A start that has passed counts as that time.
    pub fn new(id: u64, event: &GridEvent, baseline: Watts) -> GridRecord {
        GridRecord {
            id,
            announced: event.announced,
            start: event.during.start.max(event.announced),
            end: event.during.end,
            cut: match event.target {
                Target::Cut(share) => Some(share),
                Target::Limit(_) => None,
            },
            baseline,
            limit: event.limit(baseline),
            ..GridRecord::default()
        }
    }

    /// Whether its limit holds at `now` or is yet to.
    pub fn is_open(&self, now: Time) -> bool {
        self.end > now && !self.is_void()
    }

    /// Calls it off, or ends it `now`.
    pub fn cancel(&mut self, now: Time) {
        self.end = now.max(self.start);
        self.is_cancelled = true;
    }

    /// All its intervals as one.
    pub fn whole(&self) -> MeteredInterval {
        let mut whole = MeteredInterval {
            start: self.start,
            ..MeteredInterval::default()
        };
        for interval in &self.intervals {
            whole.energy += interval.energy;
            whole.duration = whole.duration + interval.duration;
        }
        whole
    }

    /// How it stands at `now`. `None` before its first reading.
    pub fn verdict(&self, now: Time) -> Option<Result<(), Miss>> {
        let covered = self.whole().duration;
        let unread = self.end.min(now) - self.start - covered;
        let excess = self.peak - self.limit;
        Some(match self.reached {
            _ if unread > GRACE => Err(Miss::Unread(unread)),
            _ if covered == Duration::ZERO => return None,
            None => Err(Miss::NeverReached(excess)),
            Some(_) if excess > Watts::ZERO => Err(Miss::PassedAgain(excess)),
            Some(reached) if reached - self.start > GRACE => {
                Err(Miss::ReachedLate(reached - self.start))
            }
            Some(_) => Ok(()),
        })
    }

    /// Whether it was cancelled before it began.
    pub fn is_void(&self) -> bool {
        self.end <= self.start
    }

    /// The reading stands for `span`.
    pub fn note_draw(&mut self, span: Range<Time>, watts: Watts, source: DrawSource) {
        let mut from = span.start.max(self.start).max(self.announced);
        let until = span.end.min(self.end);
        if from >= until {
            return;
        }
        self.source = self.source.max(source);
        self.peak = self.peak.max(watts);
        if self.reached.is_none() && watts <= self.limit {
            self.reached = Some(until);
            self.peak = watts;
        }
        while from < until {
            let start = from.floor(INTERVAL).max(self.start);
            let duration = until.min(from.floor(INTERVAL) + INTERVAL) - from;
            if self.intervals.last().is_none_or(|last| last.start != start) {
                self.intervals.push(MeteredInterval {
                    start,
                    ..MeteredInterval::default()
                });
            }
            let interval = self.intervals.last_mut().expect("there is one now");
            interval.energy += watts * duration;
            interval.duration = interval.duration + duration;
            from = from + duration;
        }
    }

    /// The job is held back at present.
    pub fn note_job(&mut self, job: u64, user: &str, is_paused: bool, speed: Speed) {
        let position = self.jobs.partition_point(|own| own.job < job);
        if self.jobs.get(position).is_none_or(|own| own.job != job) {
            let user = user.into();
            self.jobs.insert(
                position,
                Yielder {
                    job,
                    user,
                    ..Yielder::default()
                },
            );
        }
        let own = &mut self.jobs[position];
        own.was_paused |= is_paused;
        own.slowest = own.slowest.min(speed);
    }
}
