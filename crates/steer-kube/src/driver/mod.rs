//! Keeps the core in step with the cluster's objects. It does no I/O, and reads no clock.
//!
//! Whenever anything about a job changes, the core ends it and adopts it as it now is. When nodes
//! or queues change, that goes for every job. So where the core has jobs follows from the objects,
//! and never from the order of events.

mod describe;
mod draft;
mod excuse;
mod explain;
mod inventory;
mod neighbours;
mod orders;
mod outcomes;
mod pass;
mod refusals;
mod tasks;
mod terms;
#[cfg(test)]
mod tests;
mod unhonoured;
mod workloads;

use std::cell::RefCell;
use std::collections::{BTreeMap, BTreeSet};
use std::mem;

use ebbtide_core::{Backfill, Devices, JobId, PowerPolicy, PriceGate, Scheduler, Selector};
use ebbtide_energy::{Duration, Time};
use ebbtide_feeds::PriceWatch;
use ebbtide_formats::{ClusterFile, NodeModels, Placement};
use ebbtide_site::Stages;
use rustc_hash::FxHashMap;

use crate::memory::Memories;
use crate::names;
use crate::objects::{Change, Delta, Node, Objects, Owner, Pod, Stage};
use crate::workload::Workload;
use crate::writes::{Remark, Target, Write};
use draft::Draft;
use inventory::Inventory;
use neighbours::Neighbours;
use refusals::Refusals;
use workloads::{Reread, Workloads};

/// What the driver wants done.
#[derive(Default)]
pub(crate) struct Orders {
    /// Each list is for all or none.
    pub(crate) writes: Vec<Vec<(Target, Write)>>,
    /// With the namespace of each.
    pub(crate) lookups: Vec<(String, Owner)>,
    pub(crate) remarks: Vec<Remark>,
}

/// What makes pods one job.
#[derive(Clone, Debug, PartialEq, Eq, Hash)]
enum Key {
    /// A PodGroup, as `NAMESPACE/NAME`.
    Group(String),
    /// The uid of a gang's owner, or of a pod on its own.
    Uid(String),
}

struct JobEntry {
    key: Key,
    pods: BTreeSet<String>,
    submitted: Time,
    /// What the core has of it.
    draft: Option<Draft>,
    /// After an eviction was refused, it is not preemptible until then.
    protected_until: Time,
    /// How long that lasted the last time.
    protection: Duration,
    /// When its pods are next told why they wait.
    explain_at: Time,
    /// How many of its pods have been deleted after they succeeded. They still count for its gang.
    excused: u32,
    /// Set while no watch has shown how its missing pods ended. They may have succeeded, so it is
    /// not evicted for them.
    has_unseen_past: bool,
}

/// What the API server does not show of a pod yet, or at all.
struct PodEntry {
    job: JobId,
    /// The binding that is on its way.
    assumed: Option<(String, Devices, Time)>,
    is_evicted: bool,
    refusals: Option<Box<Refusals>>,
    /// The message that is on its way.
    told: Option<String>,
    /// What it has been told is not honoured.
    unhonoured: BTreeSet<String>,
}

pub(crate) struct Driver<'a> {
    file: &'a ClusterFile,
    models: NodeModels,
    objects: Objects,
    workloads: Workloads,
    inventory: Inventory,
    scheduler: Scheduler,
    /// The planner learns from every end, so it is kept apart from a scheduler that ends jobs to
    /// adopt them again.
    gate: Option<(PriceGate, &'a mut PriceWatch)>,
    /// What an earlier leader had learned, until the core has been told of every job.
    unrecalled: Option<Memories>,
    /// By uid.
    pods: FxHashMap<String, PodEntry>,
    neighbours: Neighbours,
    ids: FxHashMap<Key, JobId>,
    jobs: FxHashMap<JobId, JobEntry>,
    /// The `excused` of each PodGroup that has no pod at present, and has yet to finish.
    excused: FxHashMap<Key, u32>,
    next_id: u64,
    /// The jobs with a pod that has no node.
    waiting: BTreeSet<JobId>,
    /// The jobs that the core has otherwise than they are, and those that will be so at some time.
    outdated: BTreeSet<JobId>,
    alarms: BTreeSet<(Time, JobId)>,
    is_site_outdated: bool,
    has_service_changed: bool,
    /// The nodes whose pods ask for more than there is. They are closed, and the core knows nothing
    /// of their pods.
    overfilled: BTreeSet<String>,
    /// The pods that another scheduler is making room for. One that has none yet has its node here,
    /// which is closed.
    nominated: BTreeMap<JobId, Option<String>>,
    /// What the log has said is not honoured.
    logged: BTreeSet<String>,
    /// For each set of wishes, as JSON.
    selectors: RefCell<FxHashMap<String, Selector>>,
    /// The core's time must never run backwards.
    now: Time,
    tidied: Time,
    orders: Orders,
}

impl<'a> Driver<'a> {
    pub(crate) fn new(
        file: &'a ClusterFile,
        placement: Placement,
        prices: Option<&'a mut PriceWatch>,
        now: Time,
    ) -> Driver<'a> {
        let inventory = Inventory::default();
        // Few pods give a time limit, which the other rules need.
        let stages = Stages {
            placement,
            backfill: Backfill::Greedy,
            ..Stages::default()
        };
        Driver {
            file,
            models: file.node_models(),
            scheduler: Scheduler::new(&inventory.cluster, stages.config(None), now),
            gate: prices.map(|prices| {
                (
                    PriceGate::new(
                        &inventory.cluster,
                        Stages::live(file).planner(file),
                        PowerPolicy::AlwaysOn,
                        now,
                    ),
                    prices,
                )
            }),
            unrecalled: None,
            inventory,
            objects: Objects::default(),
            workloads: Workloads::default(),
            pods: FxHashMap::default(),
            neighbours: Neighbours::default(),
            ids: FxHashMap::default(),
            jobs: FxHashMap::default(),
            excused: FxHashMap::default(),
            next_id: 0,
            waiting: BTreeSet::new(),
            outdated: BTreeSet::new(),
            alarms: BTreeSet::new(),
            is_site_outdated: true,
            has_service_changed: false,
            overfilled: BTreeSet::new(),
            nominated: BTreeMap::new(),
            logged: BTreeSet::new(),
            selectors: RefCell::default(),
            now,
            tidied: now,
            orders: Orders::default(),
        }
    }

    /// It must come before the first pass.
    pub(crate) fn recall(&mut self, memories: Memories) {
        self.unrecalled = Some(memories);
    }

    /// `None` until the first pass. Jobs are numbered anew by each leader, so they are left out.
    pub(crate) fn memories(&self) -> Option<Memories> {
        let has_begun = self.unrecalled.is_none() && !self.inventory.cluster.partitions.is_empty();
        has_begun.then(|| Memories {
            scheduler: Some(self.scheduler.memory().without_jobs()),
            planner: (self.gate.as_ref()).map(|(gate, _)| gate.memory(self.now).without_jobs()),
        })
    }

    pub(crate) fn take_orders(&mut self) -> Orders {
        mem::take(&mut self.orders)
    }

    pub(crate) fn take_in(&mut self, now: Time, change: Change) {
        self.now = self.now.max(now);
        let objects = &mut self.objects;
        let mut has_storage_changed = false;
        match change {
            Change::Pods(delta) => {
                let is_listing = matches!(delta, Delta::All(_));
                let mut changed = objects.pods.apply(delta);
                // Of jobs from one second, the one that is heard of first goes first.
                changed.sort_by_key(|(uid, _)| {
                    objects
                        .pods
                        .items
                        .get(uid)
                        .map(|pod| (pod.name.len(), &pod.name))
                });
                changed
                    .into_iter()
                    .for_each(|(uid, old)| self.on_pod(uid, old.as_deref(), is_listing));
            }
            Change::Nodes(delta) => objects
                .nodes
                .apply(delta)
                .into_iter()
                .for_each(|(name, old)| self.on_node(&name, old)),
            Change::Groups(delta) => {
                let changed = objects.groups.apply(delta).into_iter();
                for key in changed.map(|(name, _)| Key::Group(name)) {
                    self.outdated.extend(self.ids.get(&key));
                }
                self.excused.retain(
                    |key, _| matches!(key, Key::Group(name) if objects.groups.items.contains_key(name)),
                );
            }
            Change::PriorityClasses(delta) => {
                self.is_site_outdated |= !objects.priority_classes.apply(delta).is_empty()
            }
            Change::Claims(delta) => has_storage_changed = !objects.claims.apply(delta).is_empty(),
            Change::Volumes(delta) => {
                has_storage_changed = !objects.volumes.apply(delta).is_empty()
            }
            Change::LimitedDrivers(delta) => {
                has_storage_changed = !objects.limited_drivers.apply(delta).is_empty()
            }
            Change::Queues(delta) => {
                self.is_site_outdated |= !objects.queues.apply(delta).is_empty()
            }
            Change::Topologies(delta) => {
                self.is_site_outdated |= !objects.topologies.apply(delta).is_empty()
            }
        }
        if has_storage_changed {
            self.outdated.extend(&self.waiting);
        }
    }

    pub(crate) fn on_workload(&mut self, owner: String, workload: Result<Workload, String>) {
        for uid in self.workloads.answer(owner, workload) {
            if self.pods.contains_key(&uid) {
                self.file_pod(&uid);
            }
        }
    }

    fn on_node(&mut self, name: &str, old: Option<Node>) {
        let new = self.objects.nodes.items.get(name);
        let is_alike = old.zip(new).is_some_and(|(old, new)| {
            Node {
                is_open: new.is_open,
                ..old
            } == *new
        });
        self.is_site_outdated |= !is_alike;
        if let Some(node) = self.inventory.names.get_index_of(name)
            && !self.is_site_outdated
        {
            self.set_service(node as u32);
            self.has_service_changed = true;
        }
    }

    fn on_pod(&mut self, uid: String, old: Option<&Pod>, is_listing: bool) {
        let new = self.objects.pods.items.get(&uid).map(Box::as_ref);
        let assumed = self
            .pods
            .get(&uid)
            .and_then(|entry| entry.assumed.as_ref())
            .map(|(node, ..)| node);
        let [old_node, new_node] =
            [old, new].map(|pod| pod.and_then(|pod| pod.node.as_ref().or(assumed)));
        let is_alike = old_node == new_node
            && old
                .zip(new)
                .is_some_and(|(old, new)| old.stage == new.stage && old.spec == new.spec);
        if !is_alike {
            self.is_site_outdated |= old_node.is_some_and(|node| self.overfilled.contains(node));
            for pod in [old_node.and(old), new_node.and(new)].into_iter().flatten() {
                self.outdated.extend(self.jobs_kept_off_by(pod));
            }
            self.neighbours.follow(&uid, new);
        }
        let Some(pod) = new else {
            let Some(PodEntry { job, .. }) = self.pods.remove(&uid) else {
                return;
            };
            if let Some(entry) = self.jobs.get_mut(&job) {
                entry.excused += u32::from(old.is_some_and(|old| old.stage == Stage::Succeeded));
                entry.has_unseen_past |= is_listing;
            }
            return self.leave_job(&uid, job);
        };
        if let Some(entry) = self.pods.get_mut(&uid)
            && pod.node.is_some()
        {
            entry.assumed = None;
            entry.refusals = None;
            entry.told = None;
        }
        if !is_alike {
            let lacks_a_slot = |name: &String| {
                self.inventory.offered.contains(name) && !self.inventory.slots.contains_key(name)
            };
            self.is_site_outdated |= pod.spec.is_ours && pod.spec.requests.keys().any(lacks_a_slot);
            self.orders.lookups.extend(
                self.workloads
                    .need(&uid, pod, Reread::Never)
                    .map(|owner| (pod.namespace.clone(), owner.clone())),
            );
            self.file_pod(&uid);
        }
    }

    /// Puts the pod into its job.
    fn file_pod(&mut self, uid: &String) {
        let pod = &self.objects.pods.items[uid];
        let key = match (
            pod.spec.annotations.get(names::POD_GROUP),
            self.workloads.of(pod),
        ) {
            (Some(name), _) => Key::Group(format!("{}/{name}", pod.namespace)),
            (
                None,
                Ok(Some(Workload {
                    gang: Some((owner, _)),
                    ..
                })),
            ) => Key::Uid(owner.clone()),
            _ => Key::Uid(uid.clone()),
        };
        let id = *self.ids.entry(key).or_insert_with_key(|key| {
            self.next_id += 1;
            let entry = JobEntry {
                key: key.clone(),
                pods: BTreeSet::new(),
                submitted: pod.created,
                draft: None,
                protected_until: Time::default(),
                protection: Duration::ZERO,
                explain_at: Time::default(),
                excused: self.excused.remove(key).unwrap_or(0),
                has_unseen_past: false,
            };
            self.jobs.insert(JobId(self.next_id), entry);
            JobId(self.next_id)
        });
        let job = self.jobs.get_mut(&id).expect("every key has a job");
        job.submitted = job.submitted.min(pod.created);
        job.pods.insert(uid.clone());
        job.has_unseen_past |= pod.node.is_some() && job.draft.is_none();
        self.outdated.insert(id);
        let new = PodEntry {
            job: id,
            assumed: None,
            is_evicted: false,
            refusals: None,
            told: None,
            unhonoured: BTreeSet::new(),
        };
        let earlier = mem::replace(&mut self.pods.entry(uid.clone()).or_insert(new).job, id);
        if earlier != id {
            self.leave_job(uid, earlier);
        }
    }

    fn leave_job(&mut self, uid: &str, id: JobId) {
        self.jobs
            .entry(id)
            .and_modify(|job| _ = job.pods.remove(uid));
        self.outdated.insert(id);
    }

    /// The node that the pod has or is about to have, with its shared devices there, and since
    /// when.
    fn seat_of(&self, uid: &str) -> Option<(&String, Devices, Time)> {
        let pod = &self.objects.pods.items[uid];
        let assumed = || {
            self.pods[uid]
                .assumed
                .as_ref()
                .map(|(node, devices, since)| (node, *devices, *since))
        };
        pod.node
            .as_ref()
            .map(|node| (node, pod.devices, pod.bound))
            .or_else(assumed)
    }

    fn target(&self, uid: &str) -> Target {
        let pod = &self.objects.pods.items[uid];
        Target {
            namespace: pod.namespace.clone(),
            name: pod.name.clone(),
            uid: uid.into(),
        }
    }

    /// The job as people know it.
    fn name_of(&self, id: JobId) -> String {
        match self.jobs.get(&id).map(|job| (&job.key, job.pods.first())) {
            Some((Key::Group(name), _)) => name.clone(),
            Some((_, Some(uid))) => self.objects.pods.items[uid].full_name(),
            _ => "another job".into(),
        }
    }
}
