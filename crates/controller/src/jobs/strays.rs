//! Runs that were given up while their node was out of reach.
//!
//! Such a run may still be at work, so its job waits until it is known to be over: the node's agent
//! says so, the node has rebooted or been switched off by the site's command, the run's time limit
//! has passed, or an operator says so. After a restore the controller does not know where a job may
//! be running, and every node must say.

use ebbtide_core::NodeId;
use ebbtide_energy::{Duration, Time};
use ebbtide_protocol::messages::node_record::Service;
use ebbtide_protocol::messages::{BATCH_STEP, State, Status, StepKey, StepResult, Stray};
use itertools::Itertools;

use crate::nodes::power::Power;
use crate::{Alarm, Controller, instant};

/// A node counts a run's time from when the order reached it. Its agent drops a link that has been
/// silent for longer.
const LONGEST_DELIVERY: Duration = Duration::from_seconds(20);

impl Controller {
    /// Interrupts a job without waiting for the node's word that it has stopped there.
    pub(crate) fn give_up(&mut self, node: &str, id: u64, note: &str) {
        self.add_stray(node, id, false);
        self.interrupt(id, State::NodeFail, note);
        self.lose_parts(node, id, note);
    }

    /// Puts the job's run on record as a stray, if it has a step on the node.
    pub(crate) fn add_stray(&mut self, node: &str, id: u64, is_beyond_agent: bool) {
        let job = &self.jobs[id];
        let steps = job.steps.iter().filter(|step| !step.key().is_hook());
        let is_at_work = steps
            .flat_map(|step| &step.parts)
            .any(|part| part.node == node && !part.ended);
        if is_at_work && !self.site.file.operation.requeue_on_timeout {
            let is_alone = job.status.shares.len() == 1 && job.steps.len() == 1;
            let stray = Stray {
                node: node.into(),
                run: job.status.run,
                over_by: self.latest_end(&job.status).map_or(0, Time::milliseconds),
                is_undisturbed: is_alone && job.status.state() != State::Completing,
                is_beyond_agent,
            };
            self.jobs.edit(id).strays.push(stray);
            self.track_strays(id);
        }
    }

    /// By when its supervisors have killed it. Their clocks stand still while it is suspended.
    fn latest_end(&self, run: &Status) -> Option<Time> {
        let limit = run.limit?.max(run.former_limit);
        if limit == i64::MAX || run.suspended_since != 0 {
            return None;
        }
        let left = Duration::from_milliseconds(limit - run.elapsed(self.now.milliseconds()));
        Some(self.now + left + self.site.file.operation.kill_wait + LONGEST_DELIVERY)
    }

    /// Enters a job's strays in the indexes, and sets their alarms.
    pub(crate) fn track_strays(&mut self, id: u64) {
        for stray in self.jobs[id].status.strays.clone() {
            self.jobs.with_strays.insert(id);
            if let Some(node) = self.site.node(&stray.node) {
                self.nodes[node as usize].strays.insert(id);
            }
            if stray.over_by != 0 {
                self.alarms
                    .insert((instant(stray.over_by), Alarm::Stray(id)));
            }
        }
    }

    /// Drops those of the job's strays that are known to be over.
    pub(crate) fn settle_strays(&mut self, id: u64, is_over: impl Fn(&Stray) -> bool) {
        if !self
            .jobs
            .get(id)
            .is_some_and(|job| job.status.strays.iter().any(&is_over))
        {
            return;
        }
        let settled = self
            .jobs
            .edit(id)
            .strays
            .extract_if(.., |stray| is_over(stray))
            .collect_vec();
        for node in settled
            .iter()
            .filter_map(|stray| self.site.node(&stray.node))
        {
            self.nodes[node as usize].strays.remove(&id);
        }
        if self.jobs[id].status.strays.is_empty() {
            self.jobs.with_strays.remove(&id);
            // This wakes the job itself, and those that depend on it.
            self.set_state(id, self.jobs[id].status.state());
        }
    }

    pub(crate) fn expire_strays(&mut self, id: u64) {
        let now = self.now.milliseconds();
        self.settle_strays(id, |stray| stray.over_by != 0 && stray.over_by <= now);
    }

    /// Nothing that was given up runs on the node any more.
    pub(crate) fn settle_node(&mut self, node: NodeId) {
        let name = self.site.names[node as usize].clone();
        for id in self.nodes[node as usize].strays.clone() {
            self.settle_strays(id, |stray| stray.node == name);
        }
        self.note_checked(node);
    }

    /// Takes the agent's word for all that it does not have among its unwanted steps.
    pub(crate) fn settle_by_agent(&mut self, node: NodeId) {
        let name = self.site.names[node as usize].clone();
        for id in self.nodes[node as usize].strays.clone() {
            if self.nodes[node as usize]
                .unwanted
                .iter()
                .all(|key| key.job != id)
            {
                self.settle_strays(id, |stray| stray.node == name && !stray.is_beyond_agent);
            }
        }
        if self.nodes[node as usize].unwanted.is_empty() {
            self.note_checked(node);
        }
    }

    /// Changes each stray of the node, given its job.
    pub(crate) fn amend_strays(&mut self, node: NodeId, amend: impl Fn(u64, &mut Stray)) {
        let name = self.site.names[node as usize].clone();
        for id in self.nodes[node as usize].strays.clone() {
            let strays = self.jobs.edit(id).strays.iter_mut();
            strays
                .filter(|stray| stray.node == name)
                .for_each(|stray| amend(id, stray));
            self.track_strays(id);
        }
    }

    /// Does what is due for a node that is out of reach and may run what it should not.
    pub(crate) fn review_strays(&mut self, id: NodeId) {
        let node = &self.nodes[id as usize];
        if node.link.is_some() {
            return;
        }
        let operation = &self.site.file.operation;
        let lost_at = node.silent_since + operation.node_timeout;
        // One that the backup has as off, or not at all, would have been heard from by then, had it
        // come up since.
        let was_absent = node.record.is_off || node.record.fingerprint.is_empty();
        if node.record.is_unchecked && (was_absent || operation.requeue_on_timeout) {
            if self.now >= lost_at {
                self.note_checked(id)
            } else {
                self.set_node_alarm(id, lost_at)
            }
        }
        let node = &self.nodes[id as usize];
        let holds_up_a_job = node
            .strays
            .iter()
            .any(|&job| !self.jobs[job].status.state().is_final());
        let may_be_switched_off =
            self.site.switches_nodes() && !self.is_kept_on(id) && !node.record.was_kept_on;
        if holds_up_a_job
            && may_be_switched_off
            && node.power == Power::On
            && node.record.service() == Service::Lost
        {
            self.put_to_sleep(id);
        }
    }

    fn note_checked(&mut self, node: NodeId) {
        if !self.unchecked.remove(&node) {
            return;
        }
        let record = &mut self.nodes[node as usize].record;
        record.is_unchecked = false;
        self.store.put_node(record);
        if self.unchecked.is_empty() {
            let waiting = self
                .jobs
                .from(0)
                .map(|(_, job)| &job.status)
                .filter(|job| job.awaits_nodes);
            self.to_review.extend(waiting.map(|job| job.id));
        }
    }

    pub(crate) fn may_still_run(&self, job: &Status) -> bool {
        !job.strays.is_empty()
            || job.awaits_nodes && job.state() == State::Pending && !self.unchecked.is_empty()
    }

    /// The reason of a job that [may still run](Controller::may_still_run).
    pub(crate) fn stray_reason(&self, job: &Status) -> String {
        let (first, count) = match (job.strays.first(), self.unchecked.first()) {
            (Some(stray), _) => (stray.node.as_str(), job.strays.len()),
            (None, node) => (
                node.map_or("", |&node| &self.site.names[node as usize]),
                self.unchecked.len(),
            ),
        };
        let others = if count > 1 {
            format!(" and {} more", count - 1)
        } else {
            String::new()
        };
        let remedy = match self.site.node(first) {
            Some(_) => format!("scontrol update NodeName={first} State=DOWN Reason=off"),
            None => format!("scontrol release {}", job.label()),
        };
        format!(
            "MayStillRun on {first}{others}; once it is stopped there, an operator can: {remedy}"
        )
    }

    /// A run that has ended by itself meanwhile has done the job's work, which must not be done
    /// again.
    pub(crate) fn take_late_result(&mut self, result: &StepResult) -> anyhow::Result<()> {
        let key @ StepKey {
            job: id,
            run,
            step: BATCH_STEP,
        } = *result.key()
        else {
            return Ok(());
        };
        let Some(present) = self.jobs.get(id).map(|job| job.status.clone()) else {
            return Ok(());
        };
        let exit = result.exit.unwrap_or_default();
        // A signal may have come from the node's own shutdown.
        let is_own_end =
            result.stopped_for.is_none() && result.failure.is_empty() && exit.status() < 128;
        let is_undisturbed = present
            .strays
            .iter()
            .any(|stray| stray.run == run && stray.is_undisturbed);
        let given_up = match present.state() {
            _ if !is_own_end || !is_undisturbed => None,
            State::NodeFail if present.run == run => Some(present.clone()),
            State::Pending if present.run == run + 1 => self
                .store
                .runs(id..id + 1)?
                .into_iter()
                .find(|own| own.run == run),
            _ => None,
        };
        let (Some(given_up), Some(mut step)) = (given_up, self.store.step(key)?) else {
            return Ok(());
        };
        let outcome = result.outcome();
        let ended = result.ended.clamp(
            given_up.started.min(self.now.milliseconds()),
            self.now.milliseconds(),
        );
        step.set_state(outcome);
        step.note.clear();
        step.exit = Some(exit);
        step.ended = ended;
        step.count_usage(result);
        self.store.put_step(&step);
        self.store.remove_run(id, run + 1);
        let mut status = Status {
            ended,
            exit: Some(exit),
            outcome: outcome.into(),
            note: String::new(),
            runs_again: false,
            state: present.state,
            strays: present.strays,
            ..given_up
        };
        status.energy = self.energy(&status);
        *self.jobs.edit(id) = status;
        self.set_state(id, outcome);
        Ok(())
    }
}
