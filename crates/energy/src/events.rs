//! The grid's calls for less power.

use std::collections::VecDeque;
use std::ops::Range;

use serde::{Deserialize, Serialize};

use crate::time::{Duration, Time};
use crate::units::{Energy, Watts};

/// A time in which the site must keep its draw down.
#[derive(Clone, Debug, PartialEq, Deserialize, Serialize)]
pub struct GridEvent {
    /// When the site learns of it.
    pub announced: Time,
    /// When the limit holds.
    pub during: Range<Time>,
    /// What is asked.
    pub target: Target,
}

/// What an event asks of the site's meter.
#[derive(Clone, Copy, Debug, PartialEq, Deserialize, Serialize)]
pub enum Target {
    /// No more than this.
    Limit(Watts),
    /// This share less than its baseline.
    Cut(f64),
}

impl GridEvent {
    /// The baseline is the mean draw of this time.
    pub fn baseline_span(&self) -> Range<Time> {
        self.announced - Duration::HOUR..self.announced
    }

    /// The most that the meter may show.
    pub fn limit(&self, baseline: Watts) -> Watts {
        match self.target {
            Target::Limit(watts) => watts,
            Target::Cut(share) => baseline * (1.0 - share),
        }
    }
}

/// The last hour's readings, from which an event gets its baseline.
#[derive(Clone, Debug, Default, Deserialize, Serialize)]
pub struct RecentDraw {
    /// Each stands for the time since the one before.
    readings: VecDeque<(Time, Watts)>,
}

impl RecentDraw {
    /// From readings in the order of their times.
    pub fn of(readings: &[(Time, Watts)]) -> RecentDraw {
        RecentDraw {
            readings: readings.iter().copied().collect(),
        }
    }

    /// Later readings are dropped, since the clock must have been set back.
    pub fn note(&mut self, now: Time, watts: Watts) {
        let readings = &mut self.readings;
        while readings.pop_back_if(|(time, _)| *time > now).is_some() {}
        while readings
            .get(1)
            .is_some_and(|&(time, _)| now - time > Duration::HOUR)
        {
            readings.pop_front();
        }
        readings.push_back((now, watts));
    }

    /// Of the hour up to the last reading, or of as much of it as is known.
    pub fn mean(&self) -> Watts {
        let readings = &self.readings;
        let Some((&(first, _), &(last, present))) = readings.front().zip(readings.back()) else {
            return Watts::ZERO;
        };
        let from = first.max(last - Duration::HOUR);
        let pairs = readings.iter().zip(readings.iter().skip(1));
        let used = pairs.map(|(&(before, _), &(time, watts))| watts * (time - before.max(from)));
        match last - from {
            Duration::ZERO => present,
            length => used.sum::<Energy>() / length,
        }
    }
}
