//! Keeps the core in step with the cluster's objects. It does no I/O, and reads no clock.
//!
//! Whenever anything about a job changes, the core ends it and adopts it as it now is. When nodes
//! or queues change, that goes for every job. So where the core has jobs follows from the objects,
//! and never from the order of events.

mod binding;
mod changes;
mod claim_users;
mod describe;
mod devices;
mod draft;
mod excuse;
mod explain;
pub(crate) mod inventory;
mod orders;
mod outcomes;
mod pass;
mod queries;
mod refusals;
mod remembered;
mod shares;
mod statuses;
pub(crate) mod tasks;
mod terms;
#[cfg(test)]
mod tests;
mod ties;
mod unhonoured;
mod volumes;
mod workloads;

use std::collections::{BTreeMap, BTreeSet};
use std::mem;

use ebbtide_core::{Backfill, Devices, JobId, NodeSet, PowerPolicy, PriceGate, Scheduler};
use ebbtide_energy::{Duration, Time};
use ebbtide_feeds::PriceWatch;
use ebbtide_formats::{ClusterFile, NodeModels, Placement};
use ebbtide_site::Stages;
use rustc_hash::{FxHashMap, FxHashSet};

use crate::errand::Errand;
use crate::memory::Memories;
use crate::objects::{DeviceId, Objects, Owner};
use crate::status::{Held, Standing};
use crate::writes::{Remark, Target, Write};
use binding::{Picks, Preparation};
use claim_users::ClaimUsers;
use draft::Draft;
use inventory::Inventory;
use queries::Queries;
use refusals::Refusals;
use shares::Shares;
use workloads::Workloads;

pub(crate) use shares::Reserving;

/// What the driver wants done.
#[derive(Default)]
pub(crate) struct Orders {
    /// Each list is for all or none.
    pub(crate) writes: Vec<Vec<(Target, Write)>>,
    /// With the namespace of each.
    pub(crate) lookups: Vec<(String, Owner)>,
    pub(crate) remarks: Vec<Remark>,
    /// Those that no binding waits for.
    pub(crate) errands: Vec<Errand>,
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
    queries: Queries,
    claim_users: ClaimUsers,
    shares: Shares,
    /// By uid.
    picks: BTreeMap<String, Picks>,
    preparations: Vec<Preparation>,
    /// Each with its claim.
    allocated_devices: FxHashMap<DeviceId, String>,
    picked_devices: FxHashSet<DeviceId>,
    /// By uid: the nodes on which a waiting pod's claims have turned out to get nothing.
    unfit: BTreeMap<String, NodeSet>,
    /// Set when that has just happened.
    wants_another_pass: bool,
    /// Since the last pass, as is the next.
    changed_claims: BTreeSet<String>,
    has_storage_changed: bool,
    /// As they were last written, by a queue's name or a group's `NAMESPACE/NAME`.
    statuses: BTreeMap<String, Errand>,
    are_statuses_outdated: bool,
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
        reserving: Reserving,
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
            queries: Queries::default(),
            claim_users: ClaimUsers::default(),
            shares: Shares::new(reserving),
            picks: BTreeMap::new(),
            preparations: Vec::new(),
            allocated_devices: FxHashMap::default(),
            picked_devices: FxHashSet::default(),
            unfit: BTreeMap::new(),
            wants_another_pass: false,
            changed_claims: BTreeSet::new(),
            has_storage_changed: false,
            statuses: BTreeMap::new(),
            are_statuses_outdated: false,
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

    /// `None` while a watch is broken.
    pub(crate) fn standing(&self) -> Option<Standing<'_>> {
        let gate = self.gate.as_ref();
        let held = |&id: &JobId| {
            let pod = self
                .objects
                .pods
                .items
                .get(self.jobs.get(&id)?.pods.first()?)?;
            Some(Held {
                id,
                name: pod.name.clone(),
                namespace: pod.namespace.clone(),
                hold: gate?.0.hold(self.now, id)?,
            })
        };
        self.objects.are_current().then(|| Standing {
            prices: gate.map(|(_, prices)| &**prices),
            held: self.waiting.iter().filter_map(held).collect(),
            waiting: self.waiting.len(),
            running: self.jobs.len().saturating_sub(self.waiting.len()),
        })
    }

    pub(crate) fn take_orders(&mut self) -> Orders {
        mem::take(&mut self.orders)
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
            .map(|node| (node, pod.grant.devices, pod.bound))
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
