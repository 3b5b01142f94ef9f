//! Changes to what the scheduler was first told: the cluster, the configuration, limits, prices and
//! a job's own settings. None of them costs it anything that it has learned.

use std::mem;

use ebbtide_energy::{Duration, Interval, Price, Time};
use itertools::Itertools;

use super::{Config, Scheduler};
use crate::model::names::Names;
use crate::model::translation::Translation;
use crate::state::record::Record;
use crate::{
    AdoptionError, Cluster, Existing, Job, JobId, LimitId, QueueId, Rejection, Reservation, Slot,
    UnknownJob,
};

impl Scheduler {
    /// Nodes, partitions or queues have changed. Each is known again by its name, and ids are the
    /// new cluster's from now on. A new node is on and idle. A job that had a place and had not
    /// started there waits for one again.
    ///
    /// Returns the jobs that it no longer has, because they name something that is gone or overfill
    /// a node. The driver may [adopt](Scheduler::adopt) them as something else.
    #[must_use]
    pub fn set_cluster(&mut self, now: Time, cluster: &Cluster) -> Vec<JobId> {
        self.state.advance(now);
        self.index_anew(cluster, self.config.clone(), Duration::ZERO)
    }

    /// The stages are to work otherwise from now on. A planner that is new knows no prices yet.
    pub fn set_config(&mut self, now: Time, config: Config) {
        self.state.advance(now);
        self.index_anew(&self.present_cluster(), config, Duration::ZERO);
    }

    /// Both at once, since each may name nodes that only the other has.
    #[must_use]
    pub fn reconfigure(&mut self, now: Time, cluster: &Cluster, config: Config) -> Vec<JobId> {
        self.state.advance(now);
        self.index_anew(cluster, config, Duration::ZERO)
    }

    /// The driver's clock has jumped by `step` since the last event. Run times, waits and timers
    /// go on as before, while prices and reservations keep their times.
    pub fn follow_clock_step(&mut self, step: Duration) {
        self.index_anew(&self.present_cluster(), self.config.clone(), step);
    }

    /// These take the place of all the prices that have been published. The next pass plans afresh.
    pub fn correct_prices(&mut self, now: Time, prices: &[Interval<Price>]) {
        if let Some(planner) = &mut self.gate.planner {
            planner.forget_prices();
        }
        self.power.forget_prices(now);
        self.publish_prices(prices);
    }

    /// Replaces all reservations. Jobs that already have their place keep it.
    pub fn set_reservations(&mut self, now: Time, reservations: Vec<Reservation>) {
        self.gate.reservations.replace(now, reservations);
    }

    /// Jobs that already hold more than this run on.
    pub fn set_limit_size(&mut self, id: LimitId, size: u64) {
        self.state.set_limit_size(id, size);
    }

    /// For a driver that keeps the usage history itself: what leaves have held on average, as
    /// shares of the cluster.
    pub fn set_past_usage(&mut self, now: Time, leaves: &[(QueueId, Slot, f64)]) {
        self.state.advance(now);
        self.state.set_past_usage(leaves);
        self.order.on_usage_replaced(&mut self.state);
    }

    /// A job's time limit has been changed, counting from its start.
    pub fn set_time_limit(&mut self, id: JobId, limit: Option<Duration>) -> Result<(), UnknownJob> {
        self.state.find(id)?;
        self.state.set_time_limit(id, limit);
        self.gate.reservations.review_at(self.state.now());
        Ok(())
    }

    /// The job is to be as described from now on, and its tasks that run go on. A new policy
    /// changes nothing else. After any other change, a job that had a place and had not
    /// started there waits for one again.
    ///
    /// After an error the driver must [end](Scheduler::end) the job, which may be gone already.
    pub fn update_job(&mut self, now: Time, job: &Job) -> Result<(), AdoptionError> {
        let limit = self.admission().check_form(job)?;
        let record = self.state.find(job.id).map_err(Rejection::from)?;
        let (before, existing) = self.state.describe(record);
        let partition = &self.cluster.partitions[job.partition.0 as usize];
        let but_for_policy = Job {
            queue: self.state.tree().map_or(before.queue, |_| job.queue),
            policy: before.policy.clone(),
            limit,
            pause_cost: job.pause_cost.or(partition.pause_cost),
            least_speed: Some(
                job.least_speed
                    .or(partition.least_speed)
                    .unwrap_or_default(),
            ),
            ..job.clone()
        };
        self.state.advance(now);
        if but_for_policy == before {
            self.set_policy(job);
            return Ok(());
        }
        let old = self.state.remove(job.id).map_err(Rejection::from)?;
        let history = self.gate.withdraw(&old);
        let adopted = self.adopt_in_place_of(&old, job, limit, &existing);
        self.power.follow_nodes(&mut self.state);
        adopted?;
        self.gate.restore(&self.state.jobs()[&job.id], history);
        Ok(())
    }

    fn set_policy(&mut self, job: &Job) {
        self.state.set_policy(job.id, job.policy.as_deref());
        self.gate.reservations.review_at(self.state.now());
        let record = &self.state.jobs()[&job.id];
        let precedence = self.order.precedence_of(&self.state, record);
        if record.placed.is_empty() && precedence != record.precedence {
            self.state.set_precedences(vec![(job.id, precedence)]);
        }
    }

    fn adopt_in_place_of(
        &mut self,
        old: &Record,
        job: &Job,
        limit: Option<Duration>,
        existing: &Existing,
    ) -> Result<(), AdoptionError> {
        let mut record = self.state.adopted_record(job, limit, existing)?;
        record.is_viable = self.admission().check_fit(job, limit).is_ok();
        record.succeed(old);
        self.add(record);
        Ok(())
    }

    /// With the past usage that the driver has set since.
    fn present_cluster(&self) -> Cluster {
        let mut cluster = self.cluster.clone();
        if let Some(tree) = self.state.tree() {
            cluster.sharing = tree.rules.clone();
        }
        cluster
    }

    /// Every index follows from the cluster's layout, so a change of that builds them again, in
    /// time proportional to the nodes and the jobs. Returns the jobs that could not be kept.
    fn index_anew(&mut self, cluster: &Cluster, config: Config, step: Duration) -> Vec<JobId> {
        let now = self.state.now() + step;
        let memory = self.memory().later_by(step);
        let old = mem::replace(self, Scheduler::new(cluster, config, now));
        let translation = Translation::between(&Names::of(&old.cluster), &Names::of(cluster));
        for (id, size) in old.state.limits().sizes() {
            self.state.set_limit_size(id, size);
        }
        let mut dropped = Vec::new();
        for record in old
            .state
            .jobs()
            .values()
            .sorted_unstable_by_key(|job| job.id)
        {
            if self
                .take_over_job(&old, record, &translation, step)
                .is_none()
            {
                dropped.push(record.id);
            }
        }
        self.state.take_over_nodes(&old.state, &translation);
        self.gate.take_over(old.gate, now, &translation);
        self.power.take_over(old.power, now, &translation);
        self.throttle.take_over(old.throttle, now, step);
        self.recall(now, &memory);
        dropped
    }

    fn take_over_job(
        &mut self,
        old: &Scheduler,
        record: &Record,
        translation: &Translation,
        step: Duration,
    ) -> Option<()> {
        let (job, existing) = old.state.describe(record);
        let job = translation.job(job)?;
        let mut existing = translation.existing(existing)?;
        existing.submitted = existing.submitted + step;
        existing.started = existing.started + step;
        if self
            .state
            .tree()
            .is_some_and(|tree| !tree.is_leaf(job.queue))
        {
            return None;
        }
        self.adopt_in_place_of(record, &job, job.limit, &existing)
            .ok()?;
        if let Some(since) = old.below_minimum_since(job.id) {
            self.evict
                .stale
                .on_adopted(&self.state.jobs()[&job.id], since + step);
        }
        Some(())
    }
}
