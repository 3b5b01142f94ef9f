//! Keeps a held job's place in Slurm's multifactor priority.
//!
//! Slurm counts a job's age from its start time, and has no way to set that age. So the age that a
//! hold takes is given back, point for point, as a lower nice value.

use ebbtide_energy::{Duration, Time};
use ebbtide_formats::{Operation, parse_time_limit};

use crate::note::Nice;
use crate::queue::{Listed, Stage};
use crate::settings::Settings;

/// By default Slurm works out priorities no more often than this.
const PRIORITY_PERIOD: Duration = Duration::from_seconds(300);

/// How Slurm's jobs gain priority by waiting.
#[derive(Clone, Copy, Debug)]
pub(crate) struct Ageing {
    /// 0 where a start time costs a job no priority.
    weight: f64,
    max_age: Duration,
    /// Whether each new start time sets the age back to nothing. Otherwise only the first one
    /// counts.
    restarts: bool,
}

impl Ageing {
    pub(crate) fn of(settings: &Settings) -> Ageing {
        let counts = settings.get("PriorityType").ends_with("multifactor")
            && !settings.get("PriorityFlags").contains("ACCRUE_ALWAYS");
        Ageing {
            weight: if counts {
                settings.get("PriorityWeightAge").parse().unwrap_or(0.0)
            } else {
                0.0
            },
            max_age: parse_time_limit(settings.get("PriorityMaxAge"))
                .unwrap_or_default()
                .max(Duration::SECOND),
            restarts: settings.get("AccountingStorageEnforce").contains("limits"),
        }
    }

    /// For a job whose priority an operator has fixed.
    pub(crate) fn without_weight(self) -> Ageing {
        Ageing {
            weight: 0.0,
            ..self
        }
    }

    /// Whether what a hold would take from the job can be given back, and nothing more.
    pub(crate) fn allows_a_hold(self, job: &Listed, now: Time) -> bool {
        // An eligible job without an `AccrueTime` is over a limit like `MaxJobsAccrue`.
        let is_limited = job.stage == Stage::Pending
            && job.accrues_from.is_none()
            && job.eligible.is_some_and(|eligible| eligible <= now);
        self.weight == 0.0 || !self.restarts || (job.nice.own >= 0 && !is_limited)
    }

    /// What the job's nice value should be once steering has given it this start time.
    pub(crate) fn nice_for(self, job: &Listed, start: Time, now: Time) -> Nice {
        let aged_from = if self.restarts {
            start
        } else {
            job.accrues_from.unwrap_or(start)
        };
        let then = now.max(aged_from);
        let submitted = job.submitted.max(aged_from - Operation::LONGEST_DELAY);
        let lost = self.points(then - submitted) - self.points(then - aged_from);
        // Anyone can write a note, so a privilege that only the note vouches for is never built on.
        if job.nice.own < 0 {
            return job.nice;
        }
        Nice {
            set: job.nice.own - (lost.round() as i32).clamp(0, i32::MAX - 2) as i64,
            own: job.nice.own,
        }
    }

    /// What it should be with the start time as it stands. The credit fades as the job nears the
    /// greatest age.
    pub(crate) fn nice_of(self, job: &Listed, now: Time) -> Nice {
        let plain = Nice {
            set: job.nice.own,
            own: job.nice.own,
        };
        let (Some(note), Some(eligible)) = (job.comment.note, job.eligible) else {
            return plain;
        };
        let due = self.nice_for(job, eligible, now);
        match note.agrees_with(eligible) {
            _ if job.nice.own < 0 => job.nice,
            _ if job.is_held => plain,
            true => due,
            // Waiting that someone else has chosen earns nothing.
            false if eligible > now && self.restarts => plain,
            false => Nice {
                set: due.set.max(job.nice.set),
                ..due
            },
        }
    }

    /// Whether the pending job's nice value is off by enough to be worth a request.
    pub(crate) fn is_off(self, job: &Listed, now: Time) -> bool {
        let due = self.nice_of(job, now);
        let period = PRIORITY_PERIOD.min(self.max_age.scaled(0.01));
        let excess = (job.nice.credit() - due.credit()) as f64;
        job.stage == Stage::Pending
            && job.comment.note.is_some()
            && job.comment.has_room()
            && (excess < 0.0 || excess > self.points(period) || (excess > 0.0 && due.credit() == 0))
    }

    fn points(self, age: Duration) -> f64 {
        self.weight * (age.as_seconds() / self.max_age.as_seconds()).clamp(0.0, 1.0)
    }
}
