//! Whether each node may be used: its service, its link and its power, and what the core is told.

mod links;
mod power;

use std::mem;

use ebbtide_core::{NodeId, Scheduler};
use ebbtide_energy::Time;

use crate::alarms::Alarm;
use crate::jobs::Job;
use crate::model::{Service, State};
use crate::nodes::Power;
use crate::runner::Runner;

const HEALTH_CHECK: &str = "health-check";

pub(crate) struct Fleet<'a> {
    pub(crate) runner: &'a mut Runner,
    pub(crate) scheduler: &'a mut Scheduler,
}

impl Fleet<'_> {
    /// The core takes a new node to be on, so it is closed and then opened as what it is.
    pub(crate) fn introduce(&mut self, id: NodeId) {
        self.scheduler.close(self.runner.now, id);
        self.runner.nodes[id].is_open = false;
        self.review(id);
    }

    /// Does what is due for the node, and tells the core whether it may be used.
    pub(crate) fn review(&mut self, id: NodeId) {
        self.advance_power(id);
        if self.runner.nodes[id].link.is_none() {
            self.review_silence(id);
        }
        let Runner {
            now, nodes, site, ..
        } = self.runner;
        let node = &mut nodes[id];
        let is_on = node.power == Power::On;
        let is_usable = node.record.service == Service::Up && (node.link.is_some() || !is_on);
        match (mem::replace(&mut node.is_open, is_usable), is_usable) {
            (true, false) => {
                node.is_wanted = false;
                self.scheduler.close(*now, id);
            }
            (false, true) => self.scheduler.open(*now, id, is_on),
            _ => {}
        }
        self.scheduler
            .keep_on(*now, id, nodes.is_kept_on(*now, id, site));
    }

    /// On an operator's word.
    pub(crate) fn set_service(&mut self, id: NodeId, service: Service, reason: &str, by: &str) {
        let runner = &mut *self.runner;
        runner
            .nodes
            .set_service(runner.now, id, service, reason, by);
        let node = &mut runner.nodes[id];
        match (service, &node.link) {
            (Service::Up, None) => node.silent_since = runner.now,
            (Service::Down, None) => self.lose(id, reason),
            (Service::Down, Some(_)) => {
                let note = format!("{}: {reason}", node.record.name);
                for job in node.jobs.clone() {
                    runner.interrupt(job, State::NodeFail, &note);
                }
                runner.settle_strays_on(id, |_, stray| stray.is_beyond_agent);
            }
            _ => {}
        }
    }

    /// The site's health check has passed, or failed as the text says. It lifts only a drain of its
    /// own.
    pub(crate) fn note_health(&mut self, id: NodeId, failure: Option<&str>) {
        let Runner { now, nodes, .. } = self.runner;
        let record = &nodes[id].record;
        match (record.service, failure) {
            (Service::Drain, None) if record.reason_by == HEALTH_CHECK => {
                nodes.set_service(*now, id, Service::Up, "", "");
            }
            (Service::Up, Some(cause)) => {
                nodes.set_service(*now, id, Service::Drain, cause, HEALTH_CHECK)
            }
            _ => {}
        }
    }

    /// For a node that is out of reach.
    fn review_silence(&mut self, id: NodeId) {
        let operation = &self.runner.site.file.operation;
        let node = &self.runner.nodes[id];
        let lost_at = node.silent_since + operation.node_timeout;
        let is_missed = node.power == Power::On
            && (node.record.service == Service::Up || !node.jobs.is_empty());
        // One that a backup has as off, or not at all, would have been heard from by then, had it
        // come up since.
        let was_absent = node.record.is_off || node.record.fingerprint.is_none();
        let can_be_vouched_for =
            node.record.is_unchecked && (was_absent || operation.requeue_on_timeout);
        if self.runner.now >= lost_at {
            if is_missed {
                self.lose(id, "Not responding");
            }
            if can_be_vouched_for {
                self.runner.note_checked(id);
            }
        } else if is_missed || can_be_vouched_for {
            self.review_at(id, lost_at);
        }
        if self.should_be_fenced(id) {
            self.put_to_sleep(id);
        }
    }

    /// Switching a lost node off is the one way to be sure that its strays have stopped.
    fn should_be_fenced(&self, id: NodeId) -> bool {
        let Runner {
            now,
            jobs,
            nodes,
            site,
            ..
        } = &*self.runner;
        let node = &nodes[id];
        let is_live = |job: &Job| match job.run.state {
            State::Completing => job.run.runs_again || !job.steps.is_empty(),
            state => !state.is_final(),
        };
        node.strays.iter().any(|&job| is_live(&jobs[job]))
            && node.power == Power::On
            && node.record.service == Service::Lost
            && site.stages.lets_nodes_sleep()
            && !nodes.is_kept_on(*now, id, site)
            && !node.record.was_kept_on
    }

    /// Marks it down until its agent is heard from, and gives up what ran there.
    fn lose(&mut self, id: NodeId, reason: &str) {
        let runner = &mut *self.runner;
        if runner.nodes[id].record.service == Service::Up {
            runner
                .nodes
                .set_service(runner.now, id, Service::Lost, reason, "ebbtide");
        }
        runner.give_up_all(id, reason);
        // An operator has already said that nothing runs there.
        if runner.nodes[id].record.service == Service::Down {
            runner.settle_strays_on(id, |_, _| true);
            runner.note_checked(id);
        }
    }

    fn review_at(&mut self, id: NodeId, time: Time) {
        self.runner.alarms.set(time, Alarm::Node(id));
    }
}
