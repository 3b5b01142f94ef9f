//! How the whole cluster stands: what it draws, what it has saved, and what the next day holds.

use ebbtide_core::{JobId, WaitReason};
use ebbtide_energy::{DrawSource, Duration, Price, Time, Watts};

use super::Views;
use crate::meter;
use crate::model::{State, Totals};

pub struct Overview<'a> {
    pub currency: &'a str,
    /// What the site pays in each quarter hour around now that has a price.
    pub prices: Vec<(Time, Price)>,
    pub plan: Vec<PlannedHour>,
    pub watts: Watts,
    /// The same by the surest source that there is.
    pub present: (Watts, DrawSource),
    pub totals: &'a Totals,
    pub running: u64,
    pub suspended: u64,
    /// Those that the planner holds are not among these.
    pub pending: u64,
    pub held: u64,
}

#[derive(Default)]
pub struct PlannedHour {
    pub start: Time,
    /// Of the jobs that run now, and whose limits reach into it.
    pub running_cpus: u64,
    pub released_jobs: u64,
    pub released_cpus: u64,
}

impl<'a> Views<'a> {
    pub fn overview(self) -> Overview<'a> {
        let now = self.now();
        let hour = now.floor(Duration::HOUR);
        let planned = |ahead| PlannedHour {
            start: hour + Duration::HOUR * ahead,
            ..PlannedHour::default()
        };
        let file = &self.site().file;
        let sighting = self.0.meter.gauge.look(&self.0.runner);
        let mut overview = Overview {
            currency: meter::currency(self.site(), self.prices()),
            prices: self.prices().around(&file.rates, &file.zone_or_utc(), hour),
            plan: (0..24).map(planned).collect(),
            watts: meter::draw(&self.0.runner).watts,
            present: (sighting.watts, sighting.source),
            totals: &self.0.meter.totals,
            running: 0,
            suspended: 0,
            pending: 0,
            held: 0,
        };
        for (submission, job) in self.0.runner.jobs.from(0) {
            let run = &job.run;
            match run.state {
                State::Pending if run.held_since.is_some() => overview.held += 1,
                State::Pending => overview.pending += 1,
                State::Suspended => overview.suspended += 1,
                State::Running | State::Completing => overview.running += 1,
                _ => {}
            }
            if run.state.is_active() {
                let cpus = submission.spec.held_by(run).cpus;
                let end = run.time_left(now).map_or(Time::NEVER, |left| now + left);
                for own in overview.plan.iter_mut().take_while(|own| own.start < end) {
                    own.running_cpus += cpus;
                }
            } else if run.held_since.is_some()
                && let Ok(Some(WaitReason::HeldForPrice { release })) =
                    self.0.scheduler.wait_reason(JobId(run.id))
                && let Some(own) = overview
                    .plan
                    .get_mut((release - hour).whole(Duration::HOUR).max(0) as usize)
            {
                own.released_jobs += 1;
                own.released_cpus += self.site().surely_held(&submission.spec).cpus;
            }
        }
        overview
    }
}
