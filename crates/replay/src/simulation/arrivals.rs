//! When each job comes before the planner and the scheduler: at its submission, and once the jobs
//! that it follows have ended.

use ebbtide_energy::Time;
use ebbtide_formats::{Link, LoggedJob};

use crate::scenario::{Role, Scenario};

pub(super) struct Arrivals<'a> {
    scenario: &'a Scenario,
    start: Time,
    submitted: usize,
    /// By link.
    links: Vec<Followers>,
    /// Those whose link has just opened.
    freed: Vec<usize>,
}

#[derive(Clone, Default)]
struct Followers {
    /// How many of the jobs that they follow have yet to end.
    unended: u32,
    jobs: Vec<usize>,
}

impl<'a> Arrivals<'a> {
    pub(super) fn new(scenario: &'a Scenario) -> Arrivals<'a> {
        let mut links = Vec::new();
        for job in scenario.workload.jobs() {
            if let Some(link) = job
                .precedes
                .filter(|_| scenario.role_of(job) != Role::Outside)
            {
                links.resize(links.len().max(position(link) + 1), Followers::default());
                links[position(link)].unended += 1;
            }
        }
        Arrivals {
            scenario,
            start: scenario.start(),
            submitted: 0,
            links,
            freed: Vec::new(),
        }
    }

    pub(super) fn next_submission(&self) -> Option<Time> {
        let job = self.scenario.workload.jobs().get(self.submitted)?;
        Some(job.submit.max(self.start))
    }

    pub(super) fn on_end(&mut self, job: &LoggedJob) {
        if let Some(link) = job.precedes {
            let followers = &mut self.links[position(link)];
            followers.unended -= 1;
            if followers.unended == 0 {
                self.freed.append(&mut followers.jobs);
            }
        }
    }

    /// A job that arrives by `now`, with the time from which its wait counts.
    pub(super) fn take(&mut self, now: Time) -> Option<(usize, Time)> {
        if let Some(index) = self.freed.pop() {
            return Some((index, now));
        }
        let jobs = self.scenario.workload.jobs();
        loop {
            let index = self.submitted;
            let job = jobs.get(index).filter(|job| job.submit <= now)?;
            self.submitted += 1;
            match job
                .awaits
                .and_then(|link| self.links.get_mut(position(link)))
            {
                _ if self.scenario.role_of(job) == Role::Outside => {}
                Some(followers) if followers.unended > 0 => followers.jobs.push(index),
                _ => return Some((index, job.submit)),
            }
        }
    }
}

fn position(link: Link) -> usize {
    link.get() as usize - 1
}
