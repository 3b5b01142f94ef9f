//! Fits each job's delay, by running the scheduler in step with the log.
//!
//! Whenever it would start a job well before the log does, something that the fit lacks held that
//! job back. The job is turned back, and tried again when half of its remaining wait is over.

use std::ops::Range;
use std::sync::Arc;

use ebbtide_core::Decision;
use ebbtide_energy::{Duration, Time};
use ebbtide_formats::{Error, LoggedJob};

use super::Simulation;
use crate::method::{Fit, Method};
use crate::scenario::{Role, Scenario};

/// A job that is turned back no longer keeps others waiting, so those may then start early in
/// their turn. Each round mends most of what the last has left.
const MOST_ROUNDS: usize = 4;
/// No further round is needed if the last has added less than this share of all waiting.
const SETTLED_SHARE: f64 = 0.01;
/// Late starts are not made up for until they come to this share of all waiting.
const BORNE_SHARE: f64 = 0.02;
/// If starts are off by more than this share of all waiting, a limit or an outage may be false.
const DOUBTFUL_SHARE: f64 = 0.1;
/// A job that finds room at once has waited for no job's epilog.
const LONGEST_LAG_IF_FREE: Duration = Duration::MINUTE;
/// Whatever held a job back is taken to have begun this long before that showed. With much less,
/// any boot lets jobs escape it, and switching nodes off seems to shorten waits.
const LEAD: Duration = Duration::from_seconds(6 * 3600);

/// Compares the starts of one round with those of the log.
struct Referee {
    longest_lag: Duration,
    mean_work: f64,
    /// Jobs that the replay packs worse start late. Small ones, which disturb the least, may be
    /// early by as much in all.
    lateness: Duration,
    /// By how many seconds the starts are off, in all.
    error: f64,
}

enum Verdict {
    /// After this lag.
    Starts(Duration),
    IsAbsent(Range<Time>),
}

impl Referee {
    fn judge(&mut self, job: &LoggedJob, now: Time, has_waited_for_room: bool) -> Verdict {
        let early = job.start - now;
        let longest_lag = match has_waited_for_room {
            true => self.longest_lag,
            false => self.longest_lag.min(LONGEST_LAG_IF_FREE),
        };
        let makes_up = job.replayed_core_hours() <= self.mean_work && early <= self.lateness;
        let lag = match () {
            _ if early <= longest_lag => early.max(Duration::ZERO),
            _ if makes_up => Duration::ZERO,
            _ if early <= self.longest_lag * 2 => return Verdict::IsAbsent(now - LEAD..job.start),
            _ => {
                let halfway = (now + early.scaled(0.5)).floor(Duration::SECOND);
                return Verdict::IsAbsent(now - LEAD..halfway);
            }
        };
        self.lateness = self.lateness + (lag - early);
        self.error += (lag - early).as_seconds().abs();
        Verdict::Starts(lag)
    }
}

impl Scenario {
    /// Does nothing unless the method is to be fitted.
    pub(crate) fn fit(&mut self) -> Result<(), Error> {
        if self.method.fit().is_none() {
            return Ok(());
        }
        let jobs = self.workload.jobs().iter();
        let replayed = jobs.filter(|job| self.role_of(job) == Role::Replayed);
        let all_waiting = replayed
            .map(|job| (job.start - job.submit).as_seconds())
            .sum();
        let mut fit = Fit::from_log(&self.workload.log, &self.site, &self.period.span);
        let simplified = fit.simplified();
        let error = self.fit_delays(&mut fit, all_waiting)?;
        if let Some(mut simplified) = simplified
            && error > DOUBTFUL_SHARE * all_waiting
            && self.fit_delays(&mut simplified, all_waiting)? < error
        {
            fit = simplified;
        }
        self.method = Method::Fitted(Arc::new(fit));
        Ok(())
    }

    /// Returns by how many seconds the starts are still off.
    fn fit_delays(&mut self, fit: &mut Fit, all_waiting: f64) -> Result<f64, Error> {
        let unexplained = |fit: &Fit| -> f64 {
            let each = fit.delays.iter().map(|own| own.unexplained(Duration::ZERO));
            each.map(Duration::as_seconds).sum()
        };
        let mut error = 0.0;
        for _ in 0..MOST_ROUNDS {
            let before = unexplained(fit);
            self.method = Method::Fitted(Arc::new(fit.clone()));
            let mut referee = Referee {
                longest_lag: fit.longest_lag,
                mean_work: self.workload.core_hours() / self.workload.jobs().len() as f64,
                lateness: Duration::SECOND.scaled(-BORNE_SHARE * all_waiting),
                error: 0.0,
            };
            self.run_in_step(fit, &mut referee)?;
            error = referee.error;
            if unexplained(fit) - before <= SETTLED_SHARE * all_waiting {
                break;
            }
        }
        Ok(error)
    }

    fn run_in_step(&self, fit: &mut Fit, referee: &mut Referee) -> Result<(), Error> {
        let jobs = self.workload.jobs();
        let mut simulation = Simulation::new(
            self,
            self.site.present_policy(),
            self.settings.placements[0],
        );
        let mut decisions = Vec::new();
        while let Some(now) = simulation.next_pass(&mut decisions)? {
            for decision in decisions.drain(..) {
                if let (Decision::Start { job, .. }, Some(steered)) =
                    (&decision, &mut simulation.steered)
                    && let index = job.0 as usize
                    && self.role_of(&jobs[index]) == Role::Replayed
                {
                    match referee.judge(&jobs[index], now, steered.queued_since(index) < now) {
                        Verdict::Starts(lag) => steered.delays[index].lag = lag,
                        Verdict::IsAbsent(absence) => {
                            steered.turn_back(now, index, absence, &mut simulation.scheduler);
                            simulation.is_due_again = true;
                            continue;
                        }
                    }
                }
                simulation.carry_out(decision);
            }
        }
        let delays = simulation.steered.into_iter().flat_map(|own| own.delays);
        for (job, delay) in jobs.iter().zip(delays) {
            fit.delays[job.number as usize] = delay;
        }
        Ok(())
    }
}
