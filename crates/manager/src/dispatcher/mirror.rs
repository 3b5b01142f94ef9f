//! Keeps the core in step with the jobs, the site and the prices.

use ebbtide_core::{AdoptionError, Existing, Job, JobId, Reservation, ReservationId, Throttled};
use ebbtide_energy::{Duration, KnownPrices, SeriesUpdate};
use itertools::Itertools;

use super::Dispatcher;
use super::review::last_start;
use crate::alarms::Alarm;
use crate::jobs::InCore;
use crate::meter;
use crate::model::{Run, Spec, State};
use crate::refusal::Refusal;
use crate::runner::Runner;

/// Why the cluster no longer has a place for a job.
#[derive(Debug, thiserror::Error)]
pub(super) enum Misfit {
    #[error("the node {0} is gone")]
    NodeGone(String),
    #[error("no partition has its nodes")]
    NoPartition,
    #[error(transparent)]
    Described(#[from] Refusal),
    #[error(transparent)]
    Adopted(#[from] AdoptionError),
}

impl Dispatcher {
    /// Tells a new core all that stands.
    pub(crate) fn start_core(&mut self) {
        self.tell_of_site();
        self.scheduler
            .publish_prices(self.prices.for_planner(self.runner.now));
        self.tell_of_conditions();
        self.tell_of_events();
        for id in self.runner.jobs.ids_where(|_, run| !run.state.is_final()) {
            self.take_up(id);
        }
        for node in self.runner.site.node_ids() {
            self.fleet().introduce(node);
        }
    }

    /// The site has other nodes or other accounts, which may change what any job may do.
    pub(crate) fn follow_site(&mut self) {
        let dropped = self
            .scheduler
            .set_cluster(self.runner.now, &self.runner.site.cluster);
        self.describe_all_again(dropped);
    }

    /// The site has another cluster file, with these prices.
    pub(crate) fn follow_configuration(&mut self, prices: KnownPrices) {
        let Runner { now, site, .. } = &self.runner;
        let config = site.config(prices.end().is_some());
        let dropped = self.scheduler.reconfigure(*now, &site.cluster, config);
        self.scheduler
            .correct_prices(*now, prices.for_planner(*now));
        self.prices = prices;
        self.tell_of_conditions();
        self.tell_of_events();
        self.describe_all_again(dropped);
    }

    fn describe_all_again(&mut self, dropped: Vec<JobId>) {
        self.tell_of_site();
        for JobId(id) in dropped {
            self.leave_core(id);
        }
        for id in self.runner.jobs.ids_where(|_, run| !run.state.is_final()) {
            self.runner.jobs.submission_mut(id).variants = None;
            self.describe_again(id);
        }
    }

    pub(crate) fn follow_series(&mut self, update: SeriesUpdate) {
        let now = self.runner.now;
        let had_prices = self.prices.end().is_some();
        let is_correction = self.prices.take_in(update, now);
        let has_prices = self.prices.end().is_some();
        if has_prices != had_prices {
            self.scheduler
                .set_config(now, self.runner.site.config(has_prices));
        }
        let prices = self.prices.for_planner(now);
        if is_correction {
            self.scheduler.correct_prices(now, prices);
        } else {
            self.scheduler.publish_prices(prices);
        }
        self.tell_of_conditions();
    }

    pub(super) fn tell_of_conditions(&mut self) {
        let Runner { now, site, .. } = &self.runner;
        let conditions = self.prices.conditions(&site.file.rates, *now);
        self.scheduler.publish_conditions(*now, &conditions);
    }

    pub(crate) fn tell_of_reservations(&mut self) {
        let Runner {
            now, site, alarms, ..
        } = &mut self.runner;
        let mut reservations = Vec::new();
        for own in &site.arrangements.reservations {
            let nodes = site.reserved_nodes(own);
            reservations.push(Reservation::new(
                ReservationId(own.id),
                nodes,
                own.start..own.end,
            ));
            alarms.set(own.end, Alarm::Reservations);
        }
        self.scheduler.set_reservations(*now, reservations);
        self.flexible.note_room();
    }

    /// Tells the core what has become of the job's limits, priority or choice of nodes.
    pub(crate) fn describe_again(&mut self, id: u64) {
        let is_updated = self.runner.jobs[id].standing != InCore::No
            && self
                .describe(id)
                .is_ok_and(|job| self.scheduler.update_job(self.runner.now, &job).is_ok());
        if is_updated {
            self.runner.jobs.to_review.push(id);
        } else {
            self.leave_core(id);
            self.take_up(id);
        }
    }

    pub(crate) fn leave_core(&mut self, id: u64) {
        let jobs = &mut self.runner.jobs;
        jobs.submission_mut(id).throttled.remove(&id);
        if jobs[id].standing != InCore::No {
            // The core may have dropped it, because it did not suit a change.
            let _ = self.scheduler.end(self.runner.now, JobId(id));
            jobs.set_standing(id, InCore::No);
            if jobs[id].run.choice.is_none() {
                jobs.get_mut(id).variant = None;
            }
            self.set_held(id, false);
        }
    }

    /// Tells the core of a pending job, or of one that already runs.
    pub(super) fn enter_core(&mut self, id: u64) -> Result<(), Misfit> {
        let now = self.runner.now;
        if self.runner.jobs[id].run.eligible.is_none() {
            self.runner.jobs.edit(id).eligible = Some(now);
        }
        let existing = self.existing(id)?;
        let described = self.describe(id).map_err(Misfit::from);
        let adopted = described.and_then(|job| Ok(self.scheduler.adopt(now, &job, &existing)?));
        let Runner { site, jobs, .. } = &mut self.runner;
        let run = &jobs[id].run;
        if adopted.is_err() && run.state.is_active() {
            let spec = jobs.spec(id);
            let mut job = site.outdated_job(spec, run).ok_or(Misfit::NoPartition)?;
            job.policy = site
                .accounts
                .policy(site.request(spec, run.limit), &mut self.scheduler);
            self.scheduler.adopt(now, &job, &existing)?;
        } else {
            adopted?;
        }
        jobs.set_standing(id, InCore::Yes);
        if jobs[id].run.state.is_under_way() {
            self.tell_of_throttling(id);
        }
        Ok(())
    }

    pub(super) fn tell_of_throttling(&mut self, id: u64) {
        let run = &self.runner.jobs[id].run;
        let present = Throttled {
            speed: run.pace.speed,
            paused_until: run.paused_until,
            paused_for: if run.was_paused {
                standing_still(run)
            } else {
                Duration::ZERO
            },
        };
        self.scheduler
            .restore_throttled(self.runner.now, JobId(id), present);
    }

    pub(super) fn report_usage(&mut self) {
        let Runner { now, site, .. } = &self.runner;
        let running = meter::running_charges(&self.runner);
        site.accounts
            .report_usage(*now, running, site.cluster.capacity(), &mut self.scheduler);
    }

    fn tell_of_site(&mut self) {
        self.runner.site.accounts.introduce(&mut self.scheduler);
        self.tell_of_reservations();
        self.report_usage();
    }

    /// For a job that has not ended, and is not in the core. A pending one enters by its review.
    fn take_up(&mut self, id: u64) {
        self.set_held(id, false);
        self.runner.jobs.to_review.push(id);
        if self.runner.jobs[id].run.state.is_active()
            && let Err(cause) = self.enter_core(id)
        {
            let runner = &mut self.runner;
            let note = format!("the cluster has changed: {cause}");
            tracing::warn!("job {id} is stopped, as {note}");
            let nodes = runner.jobs[id].run.shares.iter().map(|share| &share.node);
            let gone = nodes.filter(|node| runner.site.node(node).is_none());
            for node in gone.cloned().collect_vec() {
                runner.give_up(&node, id, &note);
            }
            runner.interrupt(id, State::NodeFail, &note);
        }
    }

    pub(super) fn describe(&mut self, id: u64) -> Result<Job, Refusal> {
        let Runner { site, jobs, .. } = &mut self.runner;
        // The site may have changed the limit of a job that gave none.
        let usual_limit = site.limit_of(jobs.spec(id));
        let run = &jobs[id].run;
        if run.state == State::Pending && !run.has_own_limit && run.limit != usual_limit {
            jobs.edit(id).limit = usual_limit;
        }
        let spec = jobs.spec(id).clone();
        self.describe_as(id, &spec)
    }

    pub(super) fn describe_as(&mut self, id: u64, spec: &Spec) -> Result<Job, Refusal> {
        let Runner { site, jobs, .. } = &mut self.runner;
        let run = &jobs[id].run;
        let mut job = site.job(spec, id)?;
        job.limit = match run.state {
            State::Pending => site.limit_as(spec, run),
            _ => run.limit,
        };
        job.policy = site
            .accounts
            .policy(site.request(spec, job.limit), &mut self.scheduler);
        if run.is_urgent {
            job.max_delay = Some(Duration::ZERO);
        } else if let Some((last, eligible)) = last_start(spec, run).zip(run.eligible) {
            // The other half of the slack is left for waiting in the queue.
            let usual = job.max_delay.unwrap_or(site.stages.max_delay);
            job.max_delay = Some(usual.min((last - eligible).scaled(0.5)));
        }
        Ok(job)
    }

    fn existing(&self, id: u64) -> Result<Existing, Misfit> {
        let Runner {
            now,
            site,
            jobs,
            nodes,
            ..
        } = &self.runner;
        let run = &jobs[id].run;
        let residents = nodes.residents(run, jobs.spec(id), site);
        let lost = standing_still(run) + run.elapsed(*now) - run.worked(*now);
        Ok(Existing {
            submitted: run.eligible.map_or(*now, |eligible| eligible.min(*now)),
            started: run.started.unwrap_or(*now) + lost,
            residents: residents.map_err(|node| Misfit::NodeGone(node.into()))?,
            ..Existing::default()
        })
    }
}

/// What its suspensions last and cost, with all of a pause that it is in.
fn standing_still(run: &Run) -> Duration {
    let pause = run.paused_until.zip(run.suspended_since);
    run.suspended_for
        + run.pause_costs
        + pause.map_or(Duration::ZERO, |(until, since)| until - since)
}
