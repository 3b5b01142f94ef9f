//! Keeps the core in step when the site changes, and keeps what it has learned in the store.

use anyhow::Result;
use ebbtide_core::{JobId, Memory, NodeId};
use ebbtide_feeds::Update;
use ebbtide_formats::{read_memory, write_memory};
use ebbtide_protocol::messages::State;
use itertools::Itertools;

use crate::Controller;
use crate::store::{Shelf, Store};

const RECORD: &str = "learned";

pub(crate) fn load_memory(store: &Store) -> Result<Option<Memory>> {
    let bytes: Option<Vec<u8>> = store.get(Shelf::Cluster, RECORD)?;
    let memory = bytes.map(|bytes| read_memory("the controller's state", &bytes));
    Ok(memory.transpose().unwrap_or_else(|error| {
        tracing::warn!("{error}; it is learned afresh");
        None
    }))
}

impl Controller {
    /// Tells a new core all that stands.
    pub(crate) fn start_core(&mut self) {
        self.reset_allowances();
        self.book_reservations();
        self.report_usage();
        self.scheduler
            .publish_prices(self.prices.for_planner(self.now));
        self.renumber_shared_gpus();
        let all = self.jobs.from(0).map(|(_, job)| &job.status);
        let live = all.filter(|job| !job.state().is_final()).map(|job| job.id);
        for id in live.collect_vec() {
            self.take_up(id);
        }
        (0..self.nodes.len() as NodeId).for_each(|node| self.introduce_node(node));
        self.start_meter();
    }

    pub(crate) fn store_memory(&mut self) {
        if self.unrecalled.is_none() {
            let bytes = write_memory(&self.scheduler.memory());
            self.store.put(Shelf::Cluster, RECORD, &bytes);
        }
    }

    pub(crate) fn follow_series(&mut self, update: Update) {
        let had_prices = self.prices.end().is_some();
        let is_correction = self.prices.take_in(update, self.now);
        if self.stalled.is_some() {
            return;
        }
        let has_prices = self.prices.end().is_some();
        if has_prices != had_prices {
            self.scheduler
                .set_config(self.now, self.site.config(has_prices));
        }
        let prices = self.prices.for_planner(self.now);
        if is_correction {
            self.scheduler.correct_prices(self.now, prices);
        } else {
            self.scheduler.publish_prices(prices);
        }
    }

    /// The site has other nodes or other accounts, which may change what any job may do.
    pub(crate) fn follow_site(&mut self) {
        let dropped = self.scheduler.set_cluster(self.now, &self.site.cluster);
        self.reset_allowances();
        self.book_reservations();
        self.report_usage();
        for JobId(id) in dropped {
            self.note_left_core(id);
        }
        let all = self.jobs.from(0).map(|(_, job)| &job.status);
        let live = all.filter(|job| !job.state().is_final()).map(|job| job.id);
        for id in live.collect_vec() {
            self.describe_again(id);
        }
    }

    /// Tells the core what has become of the job's limits, priority or choice of nodes.
    pub(crate) fn describe_again(&mut self, id: u64) {
        let is_updated = self.jobs[id].is_in_core
            && (self.job_for_core(id, &self.jobs.spec(id)))
                .is_ok_and(|job| self.scheduler.update_job(self.now, &job).is_ok());
        if is_updated {
            self.to_review.push(id);
        } else {
            self.leave_core(id);
            self.take_up(id);
        }
    }

    /// The core takes a new node to be on, so it is closed and then opened as what it is.
    pub(crate) fn introduce_node(&mut self, id: NodeId) {
        self.scheduler.close(self.now, id);
        self.nodes[id as usize].is_open = false;
        self.review_node(id);
    }

    /// For a job that has not ended, and is not in the core.
    fn take_up(&mut self, id: u64) {
        self.jobs.get_mut(id).is_evicted = false;
        self.set_held(id, false);
        self.to_review.push(id);
        if self.jobs[id].status.state().is_active()
            && let Err(cause) = self.enter_core(id, &self.jobs.spec(id))
        {
            let note = format!("the cluster has changed: {cause}");
            tracing::warn!("job {id} is stopped, as {note}");
            let nodes = self.jobs[id].status.shares.iter().map(|share| &share.node);
            let gone = nodes.filter(|node| self.site.node(node).is_none());
            for node in gone.cloned().collect_vec() {
                self.give_up(&node, id, &note);
            }
            self.interrupt(id, State::NodeFail, &note);
        }
    }
}
