//! What each queue has held over a window of time, with older usage counting less.

use std::collections::VecDeque;

use ebbtide_energy::{Duration, Time};
use jiff::ToSpan;
use serde::{Deserialize, Serialize};

use super::Holdings;
use crate::model::names::{Names, QueuePath};
use crate::{History, QueueId, Slot, Window};

/// Usage is summed in periods, and only whole ones count. A week has this many, of an hour each.
const PERIODS_IN_A_WINDOW: i64 = 168;

/// Amounts times seconds, by queue and within that by slot, and last the seconds themselves.
type Sums = Vec<f64>;

#[derive(Debug)]
pub(super) struct Usage {
    window: Window,
    slots: usize,
    period: Duration,
    /// What a period counts for against the next.
    decay: f64,
    now: Time,
    window_end: Time,
    open: Sums,
    /// The whole periods of a sliding window, oldest first.
    closed: VecDeque<Sums>,
    decayed: Sums,
}

/// Each list has a sum for each whole period, oldest first, and last for the open one.
#[derive(Clone, Debug, Deserialize, PartialEq, Serialize)]
pub(crate) struct UsageMemory {
    seconds: Vec<f64>,
    /// By queue and by the name of the resource. Lists of nothing but zeros are left out.
    held: Vec<(QueuePath, String, Vec<f64>)>,
}

impl Usage {
    pub(super) fn new(
        History { window, half_life }: History,
        queues: usize,
        slots: usize,
        now: Time,
    ) -> Usage {
        let period = match window {
            Window::Sliding(length) | Window::Tumbling(length) => {
                length.scaled(1.0 / PERIODS_IN_A_WINDOW as f64)
            }
            Window::Monthly(_) => Duration::HOUR,
            Window::Cron(..) => Duration::MINUTE,
        };
        let period = period.max(Duration::SECOND);
        let none = vec![0.0; queues * slots + 1];
        Usage {
            window_end: end_of_window(&window, now),
            window,
            slots,
            period,
            decay: half_life.map_or(1.0, |half_life| {
                0.5_f64.powf(period.as_seconds() / half_life.as_seconds())
            }),
            now,
            open: none.clone(),
            closed: VecDeque::new(),
            decayed: none,
        }
    }

    /// What the queue has held on average.
    pub(super) fn mean(&self, queue: QueueId, slot: Slot) -> f64 {
        let seconds = self.decayed[self.decayed.len() - 1];
        if seconds > 0.0 {
            self.decayed[queue.index() * self.slots + slot.index()] / seconds
        } else {
            0.0
        }
    }

    pub(super) fn next_refresh(&self) -> Time {
        (self.now.floor(self.period) + self.period).min(self.window_end)
    }

    /// Counts `holdings` as held until `until`, and says whether the means have changed.
    pub(super) fn advance(&mut self, until: Time, holdings: &Holdings) -> bool {
        let changes = until >= self.next_refresh();
        while self.now < until {
            let refresh = self.next_refresh();
            let seconds = (until.min(refresh) - self.now).as_seconds();
            let held = holdings.each().flat_map(|all| {
                Slot::all()
                    .take(self.slots)
                    .map(move |slot| all[slot] as f64)
            });
            self.open
                .iter_mut()
                .zip(held.chain([1.0]))
                .for_each(|(sum, held)| *sum += held * seconds);
            self.now = until.min(refresh);
            if self.now == refresh {
                self.close_period();
            }
        }
        changes
    }

    pub(super) fn memory(&self, names: &Names) -> UsageMemory {
        // Only a sliding window needs its periods apart.
        let mut periods: Vec<&Sums> = match self.window {
            Window::Sliding(_) => self.closed.iter().collect(),
            Window::Tumbling(_) | Window::Monthly(_) | Window::Cron(..) => vec![&self.decayed],
        };
        periods.push(&self.open);
        let list = |index: usize| periods.iter().map(|sums| sums[index]).collect::<Vec<_>>();
        let sharing = &names.cluster.sharing;
        let mut held = Vec::new();
        for queue in (0..sharing.queues.len() as u32).map(QueueId) {
            for (slot, resource) in sharing.resource_names.iter() {
                let sums = list(queue.index() * self.slots + slot.index());
                if sums.iter().any(|&sum| sum > 0.0) {
                    held.push((names.queue_path(queue), resource.into(), sums));
                }
            }
        }
        UsageMemory {
            seconds: list(self.open.len() - 1),
            held,
        }
    }

    pub(super) fn recall(&mut self, memory: &UsageMemory, then: Time, names: &Names) {
        let size = self.open.len();
        let mut periods = vec![vec![0.0; size]; memory.seconds.len()];
        let mut fill = |index: usize, list: &[f64]| {
            for (sums, &sum) in periods.iter_mut().zip(list) {
                sums[index] = sum;
            }
        };
        fill(size - 1, &memory.seconds);
        for (path, resource, list) in &memory.held {
            let slot = names.cluster.sharing.resource_names.slot(resource);
            if let (Some(queue), Ok(slot)) = (names.queue(path), slot) {
                fill(queue.index() * self.slots + slot.index(), list);
            }
        }
        self.now = then;
        self.window_end = end_of_window(&self.window, then);
        self.open = periods.pop().unwrap_or_else(|| vec![0.0; size]);
        self.closed.clear();
        self.decayed.fill(0.0);
        periods.into_iter().for_each(|sums| self.add_period(sums));
    }

    fn close_period(&mut self) {
        let newest = std::mem::replace(&mut self.open, vec![0.0; self.decayed.len()]);
        self.add_period(newest);
        if self.now >= self.window_end {
            self.decayed.fill(0.0);
            self.window_end = end_of_window(&self.window, self.now);
        }
    }

    fn add_period(&mut self, newest: Sums) {
        self.decayed
            .iter_mut()
            .zip(&newest)
            .for_each(|(sum, new)| *sum = *sum * self.decay + new);
        if let Window::Sliding(length) = self.window {
            self.closed.push_back(newest);
            let periods = length.whole(self.period).max(1);
            if self.closed.len() as i64 > periods
                && let Some(oldest) = self.closed.pop_front()
            {
                let worth = self.decay.powi(periods as i32);
                self.decayed
                    .iter_mut()
                    .zip(oldest)
                    .for_each(|(sum, old)| *sum = (*sum - old * worth).max(0.0));
            }
        }
    }
}

fn end_of_window(window: &Window, now: Time) -> Time {
    match window {
        Window::Sliding(_) => Time::NEVER,
        Window::Tumbling(length) => {
            now.floor((*length).max(Duration::SECOND)) + (*length).max(Duration::SECOND)
        }
        Window::Cron(times, zone) => {
            let local = now
                .floor(Duration::SECOND)
                .timestamp()
                .to_zoned_datetime(zone.clone());
            let next = times.find_next_occurrence(&local, false);
            next.map_or(Time::NEVER, |start| start.timestamp().into())
        }
        Window::Monthly(zone) => {
            let next = zone
                .to_datetime(now.timestamp())
                .date()
                .first_of_month()
                .checked_add(1.month());
            next.and_then(|first| first.to_zoned_datetime(zone.clone()))
                .map_or(Time::NEVER, |start| start.timestamp().into())
        }
    }
}

#[cfg(test)]
mod tests {
    use jiff::tz::TimeZone;

    use super::*;
    use crate::{Queue, Resources, Sharing};

    /// The mean after holding one core from the epoch for `busy` hours, and nothing until `until`.
    fn mean(window: Window, half_life: Option<Duration>, busy: i64, until: i64) -> f64 {
        let rules = Sharing {
            queues: vec![Queue::new("only")],
            ..Sharing::default()
        };
        let mut holdings = Holdings::none(1);
        holdings.count(&rules, QueueId(0), true, &Resources::cores(1), true);
        let mut usage = Usage::new(History { window, half_life }, 1, 3, Time::default());
        usage.advance(Time::default() + Duration::HOUR * busy, &holdings);
        usage.advance(Time::default() + Duration::HOUR * until, &Holdings::none(1));
        (usage.mean(QueueId(0), Slot::CPU) * 1e3).round() / 1e6
    }

    #[test]
    fn usage_slides_out_of_its_window() {
        let means = [84, 168, 210, 252]
            .map(|until| mean(Window::Sliding(Duration::DAY * 7), None, 84, until));
        assert_eq!(means, [1.0, 0.5, 0.25, 0.0]);
    }

    #[test]
    fn usage_counts_half_after_a_half_life() {
        assert_eq!(
            mean(
                Window::Sliding(Duration::DAY * 7),
                Some(Duration::DAY),
                24,
                48
            ),
            0.333333
        );
    }

    #[test]
    fn a_tumbling_window_forgets_all_at_once() {
        assert_eq!(
            [160, 169].map(|until| mean(Window::Tumbling(Duration::DAY * 7), None, 80, until)),
            [0.5, 0.0]
        );
        assert_eq!(
            [740, 745].map(|until| mean(Window::Monthly(TimeZone::UTC), None, 370, until)),
            [0.5, 0.0]
        );
        // The epoch was on a Thursday.
        let on_mondays = || Window::Cron(Box::new("0 0 * * 1".parse().unwrap()), TimeZone::UTC);
        assert_eq!(
            [90, 97].map(|until| mean(on_mondays(), None, 45, until)),
            [0.5, 0.0]
        );
    }
}
