//! Brings the core up to date, and asks for a pass.

use std::collections::BTreeSet;
use std::mem;

use ebbtide_core::{AdoptionError, Decision, JobId, NodeId};
use ebbtide_energy::{Duration, Time};

use super::draft::Draft;
use super::excuse::HELD;
use super::inventory::Inventory;
use super::workloads::Reread;
use super::{Driver, Key};
use crate::objects::Stage;

/// How often owners are forgotten that have no pod left, and those that could not be read are asked
/// for again.
const TIDYING: Duration = Duration::from_seconds(30);
/// Pods whose claims got nothing on their nodes look for others so often before anything else is done.
const MOST_PASSES: usize = 16;
/// A waiting pod is told why only after this long, since its gang or its room is often on the way.
const QUIET: Duration = Duration::from_milliseconds(500);

impl Driver<'_> {
    /// Does nothing unless something has changed or has come due. The prices are looked at only if
    /// it `is_tick`.
    pub(crate) fn schedule(&mut self, now: Time, is_tick: bool) {
        self.now = self.now.max(now);
        if !self.objects.are_current() || !self.workloads.cover_all_seated_pods() {
            return;
        }
        let now = self.now;
        let is_new_site = mem::take(&mut self.is_site_outdated);
        self.outdated.extend(
            self.alarms
                .extract_if(..=(now, JobId(u64::MAX)), |_| true)
                .map(|(_, id)| id),
        );
        if is_new_site {
            self.follow_site();
        }
        if let Some((gate, prices)) = self.gate.as_mut()
            && (is_tick || is_new_site)
        {
            if prices.supply(now, gate) {
                self.outdated.extend(&self.waiting);
            }
            let decisions = gate.review(now);
            self.outdated
                .extend(decisions.iter().filter_map(Decision::job));
        }
        self.review_preparations();
        self.follow_changes();
        if now - self.tidied > TIDYING {
            self.tidy();
        }
        let is_due = self
            .scheduler
            .next_wake_up()
            .is_some_and(|time| time <= now);
        let has_service_changed = mem::take(&mut self.has_service_changed);
        if is_new_site || has_service_changed || is_due || !self.outdated.is_empty() {
            self.pass();
            for _ in 1..MOST_PASSES {
                if !self.wants_another_pass {
                    break;
                }
                self.follow_changes();
                self.pass();
            }
        }
    }

    fn pass(&mut self) {
        self.wants_another_pass = false;
        self.are_statuses_outdated = true;
        self.update_jobs();
        if let Some(memory) = self.unrecalled.take().and_then(|own| own.scheduler) {
            self.scheduler.recall(self.now, &memory);
        }
        let mut decisions = Vec::new();
        self.scheduler.pass(self.now, &mut decisions);
        self.carry_out(&decisions);
    }

    fn follow_site(&mut self) {
        self.inventory = Inventory::new(&self.objects, &self.models, &self.file.cluster.sharing);
        // Every job is adopted again below, so it does not matter which the core has dropped.
        let _ = self
            .scheduler
            .set_cluster(self.now, &self.inventory.cluster);
        if let Some((gate, _)) = &mut self.gate {
            gate.set_cluster(self.now, &self.inventory.cluster);
            if let Some(memory) = self.unrecalled.as_mut().and_then(|own| own.planner.take()) {
                gate.recall(self.now, &memory);
            }
        }
        self.unfit.clear();
        self.queries.keep_those_of(&self.objects);
        self.overfilled.clear();
        self.nominated.clear();
        self.log_unhonoured_of_site();
        (0..self.inventory.names.len() as NodeId).for_each(|node| self.set_service(node));
        self.outdated.extend(self.jobs.keys());
    }

    fn tidy(&mut self) {
        self.tidied = self.now;
        self.queries.keep_those_of(&self.objects);
        self.free_unused_devices();
        self.workloads
            .keep_those_of(self.objects.pods.items.values().map(Box::as_ref));
        for (uid, pod) in &self.objects.pods.items {
            // The owner of a pod that is held may have been given a deadline since.
            let hold = self
                .gate
                .as_ref()
                .zip(self.pods.get(uid))
                .and_then(|((gate, _), pod)| gate.hold(self.now, pod.job));
            // That of a gang may have been scaled, or given another part.
            let is_at_odds = self
                .pods
                .get(uid)
                .and_then(|pod| self.jobs.get(&pod.job)?.draft.as_ref())
                .is_some_and(Draft::is_at_odds_with_owner);
            let when = if hold.is_some() || is_at_odds {
                Reread::Always
            } else {
                Reread::IfFailed
            };
            self.orders.lookups.extend(
                self.workloads
                    .need(uid, pod, when)
                    .map(|owner| (pod.namespace.clone(), owner.clone())),
            );
        }
    }

    pub(super) fn set_service(&mut self, node: NodeId) {
        let name = &self.inventory.names[node as usize];
        let is_awaited = self
            .nominated
            .values()
            .any(|own| own.as_ref() == Some(name));
        let is_open = self.objects.nodes.items[name].closed_by.is_empty()
            || self.inventory.tolerated.contains(name);
        match is_open && !self.overfilled.contains(name) && !is_awaited {
            true => self.scheduler.open(self.now, node, true),
            false => self.scheduler.close(self.now, node),
        }
    }

    fn update_jobs(&mut self) {
        let now = self.now;
        let scheduler = &self.scheduler;
        let mut drafts = Vec::new();
        // The room that a job waits to take over may turn out to be in use, so it asks again.
        self.outdated.extend(
            self.waiting
                .iter()
                .filter(|&&id| scheduler.placed(id) != scheduler.running(id)),
        );
        // Nominated pods take their room last, so that those that are there never seem to overfill
        // a node.
        for (id, closed) in mem::take(&mut self.nominated) {
            self.outdated.insert(id);
            if let Some(node) = closed.and_then(|name| self.inventory.names.get_index_of(&name)) {
                self.set_service(node as NodeId);
            }
        }
        for id in mem::take(&mut self.outdated) {
            // The core does not have a job without tasks.
            let _ = self.scheduler.end(now, id);
            if self.jobs.get(&id).is_some_and(|job| !job.pods.is_empty()) {
                let draft = self.draft(now, id, None);
                self.alarms.extend(draft.evicts_from.map(|time| (time, id)));
                self.tell_of_unhonoured(id);
                self.tell_gate(&draft);
                drafts.push(draft);
            } else if let Some(job) = self.jobs.remove(&id) {
                self.ids.remove(&job.key);
                let least = |name: &String| {
                    Some(
                        self.objects
                            .groups
                            .items
                            .get(name)?
                            .spec
                            .as_ref()
                            .ok()?
                            .min_member,
                    )
                };
                match (&job.key, job.excused) {
                    (Key::Uid(owner), 1..) => self.workloads.forget(owner),
                    (Key::Group(name), excused @ 1..) if least(name) > Some(excused) => {
                        self.excused.insert(job.key.clone(), excused);
                    }
                    _ => {}
                }
                self.waiting.remove(&id);
                self.gate.iter_mut().for_each(|(gate, _)| gate.end(now, id));
            }
        }
        let reviewed = self
            .gate
            .as_mut()
            .map(|(gate, _)| gate.review(now))
            .unwrap_or_default();
        self.outdated
            .extend(reviewed.iter().filter_map(Decision::job));
        drafts.sort_by_key(|draft| self.is_nominated(draft.job.id));
        for mut draft in drafts {
            self.outdated.remove(&draft.job.id);
            if self
                .gate
                .as_ref()
                .is_some_and(|(gate, _)| gate.hold(now, draft.job.id).is_some())
            {
                draft.set_all_aside(&(HELD, String::new()));
            }
            self.adopt(draft);
        }
    }

    fn is_nominated(&self, id: JobId) -> bool {
        self.jobs[&id]
            .pods
            .first()
            .is_some_and(|uid| self.objects.pods.items[uid].stage == Stage::Nominated)
    }

    fn tell_gate(&mut self, draft: &Draft) {
        let (Some((gate, _)), Draft { job, existing, .. }) = (&mut self.gate, draft) else {
            return;
        };
        let runs = draft.seated.iter().any(|pods| !pods.is_empty());
        if job.groups.iter().all(|tasks| tasks.count == 0) {
            return gate.end(self.now, job.id);
        }
        if !runs || !gate.knows(job.id) {
            gate.waits(job, existing.submitted);
        }
        // A job that has begun is not held in the middle.
        if runs || !existing.succeeded.is_empty() {
            gate.runs(job.id, existing.started);
        }
    }

    fn adopt(&mut self, mut draft: Draft) {
        let now = self.now;
        let id = draft.job.id;
        let mut fault = None;
        while draft.has_tasks() {
            let nodes: BTreeSet<NodeId> = draft
                .existing
                .residents
                .iter()
                .map(|resident| resident.node)
                .collect();
            let outcome = self.scheduler.adopt(now, &draft.job, &draft.existing);
            if self.is_nominated(id) {
                let closed = if outcome.is_err() {
                    nodes.first()
                } else {
                    None
                };
                self.nominated.insert(
                    id,
                    closed.map(|&node| self.inventory.names[node as usize].clone()),
                );
                nodes.into_iter().for_each(|node| self.set_service(node));
                break;
            }
            let overfilled = match outcome {
                Ok(()) => Vec::new(),
                Err(
                    AdoptionError::Overfilled(at, _)
                    | AdoptionError::WrongDevices(at)
                    | AdoptionError::Foreign(at),
                ) => {
                    vec![draft.existing.residents[at].node]
                }
                Err(error)
                    if fault
                        .replace(format!("It cannot be scheduled: {error}."))
                        .is_none() =>
                {
                    Vec::new()
                }
                Err(_) => nodes.iter().copied().collect(),
            };
            for name in overfilled
                .into_iter()
                .map(|node| &self.inventory.names[node as usize])
            {
                tracing::warn!(
                    "the pods on {name} ask for more than it has, so it takes no other until one has gone"
                );
                self.overfilled.insert(name.clone());
            }
            nodes.into_iter().for_each(|node| self.set_service(node));
            if outcome.is_ok() {
                break;
            }
            draft = self.draft(now, id, fault.clone());
        }
        if draft.has_waiting_pods() {
            self.waiting.insert(id)
        } else {
            self.waiting.remove(&id)
        };
        let job = self.jobs.get_mut(&id).expect("it was just drafted");
        job.excused = draft.excused;
        job.has_unseen_past = false;
        job.explain_at = if job.draft.replace(draft).is_none() {
            now + QUIET
        } else {
            job.explain_at.min(now + QUIET)
        };
    }
}
