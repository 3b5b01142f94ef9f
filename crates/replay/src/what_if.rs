//! Changes to the jobs of a log, and to which of them the planner may hold.

use ebbtide_energy::Duration;
use ebbtide_formats::{ClusterFile, JobLog, Link, LoggedJob, user_id};
use rand::{RngExt, SeedableRng};
use rand_chacha::ChaCha8Rng;

use crate::{Period, ReplayError};

/// The most jobs that a changed log may have, unless it had more before.
const MOST_JOBS: f64 = 2e7;

/// How the jobs differ from those of the log.
#[derive(Clone, Copy, Debug, PartialEq)]
pub struct WhatIf {
    /// How many jobs are submitted for each one of the log.
    pub demand: f64,
    /// By what run times and limits are multiplied.
    pub run_scale: f64,
    /// A job that runs longer becomes a chain of jobs with this limit.
    pub split_at: Option<Duration>,
}

impl Default for WhatIf {
    fn default() -> WhatIf {
        WhatIf {
            demand: 1.0,
            run_scale: 1.0,
            split_at: None,
        }
    }
}

impl WhatIf {
    /// Whether the jobs are those of the log.
    pub fn changes_nothing(&self) -> bool {
        *self == WhatIf::default()
    }

    /// Jobs that had started when the period began stay as they are. A copy or a piece has its
    /// job's number and logged times.
    pub(crate) fn apply(&self, log: &mut JobLog, period: &Period) -> Result<(), ReplayError> {
        let pieces = |job: &LoggedJob| {
            let hours = job.run.as_hours() * self.run_scale;
            self.split_at
                .map_or(1.0, |limit| (hours / limit.as_hours()).ceil())
        };
        let count = self.demand * log.jobs.iter().map(pieces).sum::<f64>();
        if count > MOST_JOBS.max(log.jobs.len() as f64) {
            return Err(ReplayError::TooManyJobs(MOST_JOBS as u64));
        }
        let mut random = ChaCha8Rng::seed_from_u64(0);
        let last_link = log.jobs.iter().filter_map(|job| job.precedes).max();
        let mut next_link = last_link.map_or(Link::MIN, |link| link.saturating_add(1));
        for mut job in std::mem::take(&mut log.jobs) {
            if log.has_starts && job.start < period.span.start {
                log.jobs.push(job);
                continue;
            }
            job.set_run(job.run.scaled(self.run_scale).max(Duration::SECOND));
            job.limit = job.limit.map(|limit| self.scaled_limit(limit));
            let copies =
                self.demand as usize + usize::from(random.random_bool(self.demand.fract()));
            for _ in 0..copies {
                self.split(job.clone(), &mut next_link, &mut log.jobs);
            }
        }
        Ok(())
    }

    /// Lets the partitions take the jobs that have grown longer.
    pub(crate) fn make_room(&self, site: &mut ClusterFile) {
        for partition in &mut site.cluster.partitions {
            partition.max_time = partition
                .max_time
                .map(|most| most.max(self.scaled_limit(most)));
        }
    }

    fn scaled_limit(&self, limit: Duration) -> Duration {
        limit.scaled(self.run_scale).max(Duration::SECOND)
    }

    fn split(&self, mut job: LoggedJob, next_link: &mut Link, jobs: &mut Vec<LoggedJob>) {
        if let Some(most) = self.split_at {
            job.limit = Some(job.limit.map_or(most, |limit| limit.min(most)));
        }
        while let Some(most) = self.split_at.filter(|&most| job.run > most) {
            let mut piece = job.clone();
            piece.set_run(most);
            piece.precedes = Some(*next_link);
            jobs.push(piece);
            job.set_run(job.run - most);
            job.submit = job.submit + most;
            job.start = job.start + most;
            job.awaits = Some(*next_link);
            *next_link = next_link.saturating_add(1);
        }
        jobs.push(job);
    }
}

/// The jobs that the planner may hold or pause. Any one match is enough, and with no choice at all
/// every job may be.
#[derive(Clone, Debug, Default, PartialEq)]
pub struct OptIn {
    /// Those in these partitions.
    pub partitions: Vec<String>,
    /// Those with these QoS.
    pub qos: Vec<String>,
    /// Those of these accounts.
    pub accounts: Vec<String>,
    /// Those of this share of the users, who are picked by a checksum of their names.
    pub user_share: Option<f64>,
}

impl OptIn {
    /// Whether every job may be held.
    pub fn is_everyone(&self) -> bool {
        *self == OptIn::default()
    }

    /// Whether this job of the log may be.
    pub fn includes(&self, job: &LoggedJob, log: &JobLog) -> bool {
        let is_picked = |share| is_drawn(log.users.get(job.user), share);
        self.is_everyone()
            || lists(&self.partitions, log.partitions.get(job.partition))
            || lists(&self.qos, log.qos.get(job.qos))
            || lists(&self.accounts, log.accounts.get(job.account))
            || self.user_share.is_some_and(is_picked)
    }

    /// Refuses a choice that can only be a slip.
    pub(crate) fn check(&self, log: &JobLog) -> Result<(), ReplayError> {
        for (kind, chosen, logged) in [
            ("partition", &self.partitions, &log.partitions),
            ("QoS", &self.qos, &log.qos),
            ("account", &self.accounts, &log.accounts),
        ] {
            let is_unknown =
                |name: &&String| !logged.iter().any(|own| own.eq_ignore_ascii_case(name));
            if let Some(name) = chosen.iter().find(is_unknown) {
                return Err(ReplayError::UnknownName(kind, name.clone()));
            }
        }
        if self.user_share.is_some() && log.users.iter().all(str::is_empty) {
            return Err(ReplayError::NeedsUsers);
        }
        Ok(())
    }
}

/// Whether a lottery that takes this share of all names takes this one. It is the same every time.
pub fn is_drawn(name: &str, share: f64) -> bool {
    // Names that differ in one digit have checksums that are alike.
    let seed = user_id(name).0.into();
    rand::rngs::Xoshiro256PlusPlus::seed_from_u64(seed).random::<f64>() < share
}

fn lists(names: &[String], name: &str) -> bool {
    names.iter().any(|own| own.eq_ignore_ascii_case(name))
}
