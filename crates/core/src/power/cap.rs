//! A ceiling on what the nodes draw, and which starts it allows.
//!
//! A job may start only if the cap holds for its whole limit, going by the limits of those that
//! run. The first job that the cap stops gets a reservation of watts, or smaller ones would take
//! each watt that comes free.

use std::cell::{LazyCell, Ref, RefCell};
use std::ops::Range;

use ebbtide_energy::{Dates, Duration, Rates, Time, Watts};
use jiff::tz::TimeZone;
use jiff::{SignedDuration, Span as Calendar};

use crate::state::State;
use crate::state::layout::PoolId;
use crate::state::nodes::Nodes;
use crate::state::pool::Pool;
use crate::state::shape::Shapes;
use crate::state::ticket::Ticket;
use crate::{Allocation, JobId, NodeSet};

/// A week, and a day for the clocks to change in. After that the caps repeat.
const PERIOD: Duration = Duration::from_seconds(8 * 86_400);
const STEPS_PER_WEEK: usize = 7 * Rates::STEPS_PER_DAY;
/// A job with a limit must fit under the caps of this many days, if any have dates.
const DATED_PERIOD: Duration = Duration::from_seconds(64 * 86_400);
/// Sums of watts that equal the cap must pass despite rounding.
const ROUNDING: Watts = Watts(1e-6);

/// The most that the nodes may draw together.
#[derive(Clone, Debug)]
pub struct PowerCap {
    watts: Vec<Watts>,
    /// Lower caps of the same form, each for some days.
    dated: Vec<(Vec<Dates>, Vec<Watts>)>,
    /// The quarter hours of the week in which it may differ from the one before.
    changes: Vec<usize>,
    zone: TimeZone,
}

impl PowerCap {
    /// `watts` has one value for all times, or one for each quarter hour of the week from Monday
    /// 00:00 by the clocks of `zone`. Infinity is no cap. `None` if there is none at any time.
    pub fn new(watts: Vec<Watts>, zone: TimeZone) -> Option<PowerCap> {
        PowerCap::with_dates(watts, Vec::new(), zone)
    }

    /// The same, but no higher on some days than further caps of that form.
    pub fn with_dates(
        watts: Vec<Watts>,
        dated: Vec<(Vec<Dates>, Vec<Watts>)>,
        zone: TimeZone,
    ) -> Option<PowerCap> {
        let weeks = || dated.iter().map(|(_, week)| week).chain([&watts]);
        let may_differ = |&step: &usize| {
            let is_new_day = !dated.is_empty() && step % Rates::STEPS_PER_DAY == 0;
            is_new_day
                || weeks().any(|week| {
                    week[step % week.len()] != week[(step + STEPS_PER_WEEK - 1) % week.len()]
                })
        };
        let changes = (0..STEPS_PER_WEEK).filter(may_differ).collect();
        let is_any = weeks().flatten().any(|watts| watts.0.is_finite());
        is_any.then_some(PowerCap {
            watts,
            dated,
            changes,
            zone,
        })
    }

    /// The cap at that time.
    pub fn at(&self, time: Time) -> Watts {
        if self.changes.is_empty() {
            return self.watts[0];
        }
        let step = Rates::step_of_week(time, &self.zone);
        let day = || self.zone.to_datetime(time.timestamp()).date();
        let dated =
            (self.dated.iter()).filter(|(dates, _)| dates.iter().any(|own| own.contains(day())));
        let caps = dated.map(|(_, week)| week[step % week.len()]);
        caps.fold(self.watts[step % self.watts.len()], Watts::min)
    }

    /// When it changes, after the start of `during` and for at most one period.
    fn changes(&self, during: Range<Time>) -> impl Iterator<Item = Time> {
        let varies = !self.changes.is_empty();
        varies
            .then(|| self.changes_by_the_clock(during))
            .into_iter()
            .flatten()
    }

    fn changes_by_the_clock(&self, during: Range<Time>) -> impl Iterator<Item = Time> {
        let date = self.zone.to_datetime(during.start.timestamp()).date();
        let monday =
            date.saturating_sub(Calendar::new().days(date.weekday().to_monday_zero_offset()));
        let has_end = during.end - during.start < Duration::DAY * 3650;
        let period = if has_end && !self.dated.is_empty() {
            DATED_PERIOD
        } else {
            PERIOD
        };
        let weeks = period.whole(Duration::DAY * 7) as usize + 2;
        let steps = (0..weeks).flat_map(move |week| {
            self.changes
                .iter()
                .map(move |step| week * STEPS_PER_WEEK + step)
        });
        let locals = steps.map(move |step| {
            monday
                .at(0, 0, 0, 0)
                .saturating_add(SignedDuration::from_mins(15 * step as i64))
        });
        let times = locals.filter_map(|local| self.zone.to_timestamp(local).ok().map(Time::from));
        let end = during.end.min(during.start + period);
        times
            .skip_while(move |&time| time <= during.start)
            .take_while(move |&time| time < end)
    }

    fn lowest(&self, during: Range<Time>) -> Watts {
        let first = self.at(during.start);
        self.changes(during)
            .map(|time| self.at(time))
            .fold(first, Watts::min)
    }

    /// The highest that holds for `length` on end, in a week in which the clocks do not change.
    fn best_for(&self, length: Duration) -> Watts {
        let steps = (length.min(PERIOD) - Duration::MILLISECOND).whole(Rates::STEP) as usize + 1;
        let lowest = |first: usize| {
            self.watts
                .iter()
                .cycle()
                .skip(first)
                .take(steps)
                .copied()
                .fold(Watts(f64::INFINITY), Watts::min)
        };
        self.changes
            .iter()
            .copied()
            .chain([0])
            .map(lowest)
            .fold(Watts::ZERO, Watts::max)
    }
}

/// Watts that are kept for the first job that the cap has stopped.
#[derive(Clone, Debug)]
pub(super) struct Earmark {
    pub(super) pool: PoolId,
    pub(super) job: JobId,
    /// The nodes that it was offered.
    pub(super) nodes: NodeSet,
    pub(super) during: Range<Time>,
    watts: Watts,
}

#[derive(Debug)]
pub(crate) struct Limiter {
    cap: PowerCap,
    /// Whether nodes without work go off.
    sleeps: bool,
    pub(super) earmark: Option<Earmark>,
    /// When waiting jobs must be looked at again, even if nothing ends.
    pub(super) review: Time,
    /// With the sum of the pools' revisions at which they were worked out.
    ends: RefCell<(Option<u64>, Ends)>,
}

impl Limiter {
    pub(super) fn new(cap: PowerCap, sleeps: bool, now: Time) -> Limiter {
        Limiter {
            cap,
            sleeps,
            earmark: None,
            review: now,
            ends: RefCell::default(),
        }
    }

    pub(super) fn budget<'a>(&'a self, state: &'a State) -> Budget<'a> {
        Budget {
            now: state.now(),
            limiter: self,
            nodes: state.nodes(),
            pools: state.pools(),
        }
    }

    pub(super) fn next_change(&self, now: Time) -> Time {
        self.cap
            .changes(now..Time::NEVER)
            .next()
            .unwrap_or(Time::NEVER)
    }

    /// Whether the nodes could go on drawing what they do for this long.
    pub(crate) fn bears(&self, nodes: &Nodes, now: Time, length: Duration) -> bool {
        nodes.draw() <= self.cap.lowest(now..now + length) + ROUNDING
    }

    /// Whether tasks that are placed like this on the empty cluster can run for `limit` at some
    /// time of the week.
    pub(crate) fn could_ever_admit(
        &self,
        nodes: &Nodes,
        shapes: &Shapes,
        place: &Allocation,
        limit: Duration,
    ) -> bool {
        let boots = place
            .spans()
            .iter()
            .map(|span| nodes.class_of(span.nodes.start).group.boot);
        let boot = if self.sleeps {
            boots.max().unwrap_or_default()
        } else {
            Duration::ZERO
        };
        nodes.floor(self.sleeps) + nodes.draw_alone(shapes, place.spans(), self.sleeps)
            <= self.cap.best_for(limit.min(PERIOD) + boot) + ROUNDING
    }
}

/// The cap, beside all that draws on it.
#[derive(Clone, Copy)]
pub(crate) struct Budget<'a> {
    now: Time,
    limiter: &'a Limiter,
    nodes: &'a Nodes,
    pools: &'a [Pool],
}

impl Budget<'_> {
    /// Whether the step may take this place now.
    pub(crate) fn admits(&self, shapes: &Shapes, job: &Ticket, place: &Allocation) -> bool {
        let Budget {
            now,
            limiter,
            nodes,
            ..
        } = *self;
        let cap = &self.limiter.cap;
        let present = nodes.draw() + nodes.draw_added(shapes, place.spans());
        if present > cap.at(now) + ROUNDING {
            return false;
        }
        let end = now + nodes.boot_wait(place.spans()).unwrap_or_default() + job.limit;
        let alone = nodes.draw_alone(shapes, place.spans(), limiter.sleeps);
        let ends = LazyCell::new(|| self.ends());
        // Jobs that share a node each count all of it, so what is drawn now may be the lower
        // ceiling.
        let holds = |time: Time, kept: Watts| {
            let left = cap.at(time) - kept + ROUNDING;
            present <= left || ends.draw_at(time) + alone <= left
        };
        let earmark = limiter
            .earmark
            .as_ref()
            .filter(|earmark| earmark.job != job.rank.id && earmark.during.start < end);
        cap.changes(now..end).all(|time| holds(time, Watts::ZERO))
            && earmark.is_none_or(|Earmark { during, watts, .. }| {
                let start = during.start.max(now);
                cap.changes(start..during.end.min(end))
                    .chain([start])
                    .all(|time| holds(time, *watts))
            })
    }

    /// From the first time at which the cap would allow the step, if there is one.
    pub(super) fn earmark(
        &self,
        pool: PoolId,
        job: &Ticket,
        place: &Allocation,
    ) -> Option<Earmark> {
        let Budget {
            now,
            limiter,
            nodes,
            pools,
        } = *self;
        let cap = &self.limiter.cap;
        let ends = self.ends();
        let watts = nodes.draw_alone(&pools[pool].shapes, place.spans(), limiter.sleeps);
        let boot = nodes.boot_wait(place.spans()).unwrap_or_default();
        let fits = |&start: &Time| {
            let mut times = [start]
                .into_iter()
                .chain(cap.changes(start..start + boot + job.limit));
            times.all(|time| ends.draw_at(time) + watts <= cap.at(time) + ROUNDING)
        };
        // Between two ends only the cap changes.
        let deadlines = || {
            ends.0
                .iter()
                .map(|&(deadline, _)| deadline)
                .filter(|&deadline| deadline > now)
        };
        let spells = [now]
            .into_iter()
            .chain(deadlines())
            .zip(deadlines().chain([Time::NEVER]));
        let start = spells
            .flat_map(|(from, until)| [from].into_iter().chain(cap.changes(from..until)))
            .find(fits)?;
        Some(Earmark {
            pool,
            job: job.rank.id,
            nodes: place.nodes(),
            during: start..start + boot + job.limit,
            watts,
        })
    }

    fn ends(&self) -> Ref<'_, Ends> {
        let revision = Some(self.pools.iter().map(|pool| pool.revision).sum());
        let kept = &self.limiter.ends;
        if kept.borrow().0 != revision {
            kept.replace((
                revision,
                Ends::new(self.nodes, self.pools, self.limiter.sleeps),
            ));
        }
        Ref::map(kept.borrow(), |(_, ends)| ends)
    }
}

/// The deadlines of the jobs with a place, in order, each with the most that is drawn just before
/// it.
#[derive(Debug, Default)]
struct Ends(Vec<(Time, Watts)>);

impl Ends {
    fn new(nodes: &Nodes, pools: &[Pool], sleeps: bool) -> Ends {
        let mut ends = Vec::new();
        for pool in pools {
            ends.extend(pool.placed.iter().map(|(&(deadline, _), placed)| {
                let alone = || nodes.draw_alone(&pool.shapes, placed.allocation.spans(), sleeps);
                (deadline, *placed.watts.get_or_init(alone))
            }));
        }
        ends.push((Time::NEVER, nodes.floor(sleeps)));
        ends.sort_by_key(|&(deadline, _)| deadline);
        for index in (1..ends.len()).rev() {
            let later = ends[index].1;
            ends[index - 1].1 += later;
        }
        Ends(ends)
    }

    fn draw_at(&self, time: Time) -> Watts {
        self.0[self
            .0
            .partition_point(|&(deadline, _)| deadline <= time)
            .min(self.0.len() - 1)]
        .1
    }
}
