//! Statistics of how jobs fared.

use ebbtide_energy::Duration;
use ebbtide_formats::LoggedJob;

/// How long some jobs waited, or how much longer than in another run. All zero without jobs.
#[derive(Clone, Copy, Debug, Default, PartialEq)]
pub struct Waits {
    /// The sum.
    pub total: Duration,
    /// The mean, in seconds.
    pub mean_s: f64,
    /// The mean in which each job counts by its core-hours, in seconds.
    pub weighted_mean_s: f64,
    /// The least that is not exceeded by 95% of the jobs.
    pub p95: Duration,
    /// The longest.
    pub max: Duration,
    /// The share of jobs for which it is over the maximum delay.
    pub late_share: f64,
}

impl Waits {
    /// The statistics of jobs, each with its wait.
    pub fn of<'a>(
        jobs: impl Iterator<Item = (&'a LoggedJob, Duration)>,
        max_delay: Duration,
    ) -> Waits {
        let mut work = 0.0;
        let mut weighted = 0.0;
        let mut waits: Vec<Duration> = jobs
            .map(|(job, wait)| {
                work += job.replayed_core_hours();
                weighted += job.replayed_core_hours() * wait.as_seconds();
                wait
            })
            .collect();
        let Some(&max) = waits.iter().max() else {
            return Waits::default();
        };
        let total = waits.iter().fold(Duration::ZERO, |sum, &wait| sum + wait);
        let count = waits.len();
        let late = waits.iter().filter(|&&wait| wait > max_delay).count();
        Waits {
            total,
            mean_s: total.as_seconds() / count as f64,
            weighted_mean_s: weighted / work,
            p95: *waits.select_nth_unstable((count * 95).div_ceil(100) - 1).1,
            max,
            late_share: late as f64 / count as f64,
        }
    }
}
