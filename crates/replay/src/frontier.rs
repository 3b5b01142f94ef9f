//! What each setting of the delay and the idle timeout saves, and for how much waiting.

use ebbtide_core::PowerPolicy;
use ebbtide_energy::{Duration, Money, Time};
use ebbtide_formats::{Operation, Policy};
use ebbtide_sim::workload::move_log;
use rayon::prelude::*;

use crate::results::{Frontier, FrontierPoint};
use crate::simulation::Simulation;
use crate::{Pass, Pricing, Replay, Run, Scenario};

/// As shares of the maximum delay.
const DELAYS: [f64; 5] = [0.0, 0.125, 0.25, 0.5, 1.0];
const TIMEOUT_MINUTES: [i64; 3] = [0, 15, 60];
/// The furthest that the prices cover are used.
const WEEKS: [i64; 12] = [1, -1, 2, -2, 4, -4, 8, -8, 13, -13, 26, -26];
const MOST_MOVES: usize = 6;

impl Frontier {
    /// At most.
    pub(crate) const RUNS: usize = DELAYS.len() * (TIMEOUT_MINUTES.len() + 2) + 2 * MOST_MOVES;

    /// `always_on` is that run of `replay`.
    pub(crate) fn of(
        replay: &Replay,
        always_on: &Run,
        most_wait: Duration,
        watch: &(dyn Fn(&Pass) + Sync),
    ) -> Frontier {
        // It goes by money alone, so emissions need not cover what it tries.
        let scenario = &Scenario {
            carbon: None,
            ..replay.scenario.clone()
        };
        let longest = scenario.settings.max_delay.min(Operation::LONGEST_DELAY);
        let mut timeouts: Vec<_> = TIMEOUT_MINUTES
            .map(|minutes| PowerPolicy::OffWhenIdle(Duration::MINUTE * minutes))
            .into();
        timeouts.extend([scenario.site.power.idle_timeout, PowerPolicy::Adaptive]);
        timeouts.sort();
        timeouts.dedup();
        let mut settings: Vec<(Duration, PowerPolicy)> = timeouts
            .iter()
            .flat_map(|&timeout| {
                DELAYS.map(|share| {
                    (
                        Duration::from_seconds(longest.scaled(share).seconds()),
                        timeout,
                    )
                })
            })
            .collect();
        settings.dedup();

        let base = always_on.ledger.total().cost();
        let point = |&(delay, idle_timeout): &(Duration, PowerPolicy)| {
            let run = run_with(scenario.clone(), delay, idle_timeout, watch)?;
            let cost = run.ledger.total().cost();
            let added_waits = replay.waits_between(always_on, &run, |_| true);
            Some(FrontierPoint {
                delay,
                idle_timeout,
                cost,
                saving_share: share_saved(base, cost),
                added_waits,
                boots: run.boots(),
            })
        };
        let points: Vec<FrontierPoint> = settings
            .par_iter()
            .with_max_len(1)
            .filter_map(point)
            .collect();
        let bearable = (0..points.len()).filter(|&index| {
            points[index].added_waits.mean_s <= most_wait.as_seconds() && points[index].cost < base
        });
        let best =
            bearable.min_by(|&one, &other| points[one].cost.0.total_cmp(&points[other].cost.0));
        Frontier {
            moved: best.map_or(Vec::new(), |best| {
                in_other_weeks(scenario, always_on.end, &points[best], watch)
            }),
            bound_share: replay.bound.map(|bound| share_saved(base, bound.cost)),
            points,
            most_wait,
            best,
        }
    }
}

/// `None` if it runs past the prices.
fn run_with(
    mut scenario: Scenario,
    delay: Duration,
    idle_timeout: PowerPolicy,
    watch: &dyn Fn(&Pass),
) -> Option<Run> {
    scenario.settings.max_delay = delay;
    scenario.site.power.idle_timeout = idle_timeout;
    let policy = if delay == Duration::ZERO {
        Policy::PowerDown
    } else {
        Policy::Planner
    };
    Simulation::new(&scenario, policy, scenario.settings.placements[0])
        .run(watch)
        .ok()
}

/// `end` is when the unmoved replay ends. A move that runs out of prices after all is left out.
fn in_other_weeks(
    scenario: &Scenario,
    end: Time,
    point: &FrontierPoint,
    watch: &(dyn Fn(&Pass) + Sync),
) -> Vec<(i64, f64)> {
    let start = scenario.workload.start();
    let series = scenario.pricing.as_ref().and_then(Pricing::series);
    let is_covered = |&weeks: &i64| {
        let shift = Duration::DAY * 7 * weeks;
        series.is_some_and(|series| {
            scenario.settings.repeat_prices
                || series.start() <= start + shift && end + shift <= series.end()
        })
    };
    let mut moves: Vec<i64> = WEEKS.into_iter().filter(is_covered).collect();
    moves.drain(..moves.len().saturating_sub(MOST_MOVES));
    moves.sort_unstable();
    let saving = |&weeks: &i64| {
        let mut moved = scenario.clone();
        let date = scenario
            .zone
            .to_datetime(start.timestamp())
            .date()
            .saturating_add(jiff::Span::new().weeks(weeks));
        move_log(&mut moved.workload.log, date, &scenario.zone);
        let always_on = Simulation::new(&moved, Policy::AlwaysOn, moved.settings.placements[0])
            .run(watch)
            .ok()?;
        let run = run_with(moved, point.delay, point.idle_timeout, watch)?;
        Some((
            weeks,
            share_saved(always_on.ledger.total().cost(), run.ledger.total().cost()),
        ))
    };
    moves
        .par_iter()
        .with_max_len(1)
        .filter_map(saving)
        .collect()
}

fn share_saved(before: Money, after: Money) -> f64 {
    crate::comparison::share_saved(before, after).unwrap_or(0.0)
}
