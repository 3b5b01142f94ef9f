//! What a driver reports as it happens: to jobs, to nodes, and to prices.

use ebbtide_energy::{Conditions, Duration, Interval, Price, Time};

use super::Scheduler;
use crate::gate::admission::Admission;
use crate::state::record::Record;
use crate::state::starts::Progress;
use crate::{
    AdoptionError, Existing, Job, JobId, NodeId, NodeRange, Rejection, Resources, UnknownJob,
};

impl Scheduler {
    /// The limit that `job` would run under, or why [`Scheduler::submit`] would refuse it.
    pub fn check(&self, job: &Job) -> Result<Option<Duration>, Rejection> {
        self.admission().check(job)
    }

    /// A job has been submitted. It is refused if it could never run.
    pub fn submit(&mut self, now: Time, job: &Job) -> Result<(), Rejection> {
        let limit = self.check(job)?;
        if self.state.find(job.id).is_ok() {
            return Err(Rejection::DuplicateId);
        }
        self.state.advance(now);
        let record = self.state.new_record(now, job, limit);
        self.add(record);
        Ok(())
    }

    /// Takes the job as it is. Unlike [`Scheduler::submit`], it keeps a job that could never start,
    /// which then waits without being in anyone's way. Selectors, localities and caps bind only
    /// further tasks.
    pub fn adopt(
        &mut self,
        now: Time,
        job: &Job,
        existing: &Existing,
    ) -> Result<(), AdoptionError> {
        let limit = self.admission().check_form(job)?;
        if self.state.find(job.id).is_ok() {
            return Err(Rejection::DuplicateId.into());
        }
        self.state.advance(now);
        let mut record = self.state.adopted_record(job, limit, existing)?;
        // A gang of which some tasks have succeeded is finishing, and is not judged as a whole.
        if existing.succeeded.is_empty() {
            record.is_viable = self.admission().check_fit(job, limit).is_ok();
            let since = existing.below_minimum_since.unwrap_or(now);
            self.evict.stale.on_adopted(&record, since);
        }
        self.add(record);
        Ok(())
    }

    /// A job has ended, or was cancelled at any stage. None of its tasks is left on any node.
    pub fn end(&mut self, now: Time, id: JobId) -> Result<(), UnknownJob> {
        self.state.advance(now);
        let record = self.state.remove(id)?;
        self.gate.on_end(now, &record);
        self.evict.on_end(id);
        self.throttle.on_stop(id);
        self.power.follow_nodes(&mut self.state);
        Ok(())
    }

    /// The job's tasks that were evicted, or adopted on their way out, have all stopped.
    pub fn stopped(&mut self, now: Time, id: JobId) -> Result<(), UnknownJob> {
        self.state.advance(now);
        self.state.let_leavers_go(id)?;
        self.power.follow_nodes(&mut self.state);
        Ok(())
    }

    /// A job that has been suspended for `pause` runs on. It has kept its room, and may end that
    /// much later.
    pub fn resumed(&mut self, id: JobId, pause: Duration) -> Result<(), UnknownJob> {
        self.state.find(id)?;
        self.gate.set_back(&mut self.state, id, pause);
        Ok(())
    }

    /// Nodes that were switched on are ready for work. Any others in the range are left alone.
    pub fn booted(&mut self, now: Time, nodes: NodeRange) {
        self.state.advance(now);
        self.state.finish_booting(nodes);
        self.power.follow_nodes(&mut self.state);
    }

    /// The node takes no more tasks, and is not switched off: it is down, draining or out of reach.
    /// Its tasks run on until they are ended. Jobs that were waiting to start there look for
    /// another place.
    pub fn close(&mut self, now: Time, node: NodeId) {
        self.state.advance(now);
        for id in self.state.close(node) {
            let record = &self.state.jobs()[&id];
            self.gate.on_progress(now, Progress::Evicted, record);
        }
        self.power.follow_nodes(&mut self.state);
    }

    /// A closed node is in service again. It is on or, if it has no tasks, perhaps switched off.
    pub fn open(&mut self, now: Time, node: NodeId, is_on: bool) {
        self.state.advance(now);
        if self.state.open(node, is_on) {
            self.power.on_node_opened(now);
            self.power.follow_nodes(&mut self.state);
        }
    }

    /// Whether the node must stay on however long it is idle. Its idle time starts anew when that
    /// ends.
    pub fn keep_on(&mut self, now: Time, node: NodeId, keep: bool) {
        if node < self.state.nodes().count() {
            self.power.keep_on(now, node, keep);
        }
    }

    /// Another scheduler's jobs take this much of the node from now on, or all that is free there
    /// if that is less. A node that they use is on.
    pub fn set_outside_use(&mut self, now: Time, node: NodeId, used: Resources) {
        self.state.advance(now);
        self.state.set_outside_use(node, used);
        self.power.follow_nodes(&mut self.state);
    }

    /// Prices have been published. They come in order, and any that are already known are ignored.
    pub fn publish_prices(&mut self, prices: &[Interval<Price>]) {
        if let Some(planner) = &mut self.gate.planner {
            planner.on_prices(prices);
        }
        self.power.on_prices(prices);
    }

    /// All that is now known of carbon intensity and of the rest of the site's meter, in place of what
    /// was known before. Once an hour is enough.
    pub fn publish_conditions(&mut self, now: Time, conditions: &Conditions) {
        if let Some(planner) = &mut self.gate.planner {
            planner.on_conditions(now, conditions);
        }
    }

    pub(super) fn admission(&self) -> Admission<'_> {
        Admission {
            state: &self.state,
            rule: self.place.rule(),
            limiter: self.power.limiter(),
            default_limit: self.config.default_limit,
        }
    }

    /// Tells each stage of a new job, and enters it in the state.
    pub(super) fn add(&mut self, mut record: Box<Record>) {
        record.precedence = self.order.precedence_of(&self.state, &record);
        self.gate
            .on_submit(&self.state, self.place.rule(), &mut record);
        self.place.on_submit(&self.state, &record);
        self.power.on_submit(&record);
        // One that no longer allows anything may have to be let go.
        let id = record.id;
        let concerns_throttle = record.is_flexible() || self.throttle.knows(id);
        self.state.add(record);
        if concerns_throttle {
            self.introduce_to_throttle(id);
        }
    }
}
