//! The planner alone, in front of any scheduler. It only ever lets go of what others have made wait.

mod waiters;

use std::collections::{BTreeMap, BTreeSet};
use std::mem;

use ebbtide_core::{Job, JobId, PowerPolicy, PriceGate};
use ebbtide_energy::{Duration, Time};
use ebbtide_feeds::PriceWatch;
use ebbtide_formats::{ClusterFile, Operation, parse_duration, user_id};
use ebbtide_site::Stages;
use k8s_openapi::api::core::v1;
use kube::api::DynamicObject;
use kube::{Client, ResourceExt};
use rustc_hash::FxHashMap;
use serde_json::json;
use tokio::sync::mpsc::UnboundedSender;

use crate::driver::inventory::Inventory;
use crate::driver::tasks::task_asking;
use crate::errand::{Errand, Verb};
use crate::memory::Memories;
use crate::names;
use crate::objects::{Delta, Node, Objects, Pod, Stage, Store};
use crate::status::{Held, Standing};
use crate::watch::{custom, every, filed, follow, pod, to};
use waiters::{BatchJob, KUEUE, Kind, Waiter};

/// A write that has changed nothing is made again after this long.
const REPEAT: Duration = Duration::from_seconds(10);

pub(crate) enum Change {
    Nodes(Delta<Node>),
    Pods(Delta<Box<Pod>>),
    Jobs(Delta<BatchJob>),
    Workloads(Delta<Waiter>),
    Checks(Delta<Check>),
}

/// One of Kueue's AdmissionChecks that names the planner as its controller.
#[derive(PartialEq)]
pub(crate) struct Check {
    is_active: bool,
}

/// It never ends.
pub(crate) async fn watch(client: &Client, changes: UnboundedSender<Change>) {
    let job = |own: DynamicObject| (own.uid().unwrap_or_default(), Some(BatchJob::read(&own)));
    let workload = |own: DynamicObject| (own.uid().unwrap_or_default(), Waiter::of_workload(&own));
    let check = |own: DynamicObject| {
        let mut conditions = own.data["status"]["conditions"]
            .as_array()
            .into_iter()
            .flatten();
        let is_active = conditions.any(|each| each["type"] == "Active" && each["status"] == "True");
        (
            own.name_any(),
            (own.data["spec"]["controllerName"] == names::PRICES).then_some(Check { is_active }),
        )
    };
    tokio::join!(
        follow(
            every::<v1::Node>(client),
            filed,
            to(&changes, Change::Nodes)
        ),
        follow(every(client), pod(""), to(&changes, Change::Pods)),
        follow(
            custom(client, "batch/v1", "Job", "jobs"),
            job,
            to(&changes, Change::Jobs)
        ),
        follow(
            custom(client, KUEUE, "Workload", "workloads"),
            workload,
            to(&changes, Change::Workloads)
        ),
        follow(
            custom(client, KUEUE, "AdmissionCheck", "admissionchecks"),
            check,
            to(&changes, Change::Checks)
        ),
    );
}

/// It does no I/O, and reads no clock.
pub(crate) struct Planner<'a> {
    file: &'a ClusterFile,
    /// Without any, it lets all go.
    prices: Option<&'a mut PriceWatch>,
    gate: PriceGate,
    unrecalled: Option<Memories>,
    inventory: Inventory,
    /// Only its nodes and pods.
    objects: Objects,
    /// By uid, as are all below but the checks.
    jobs: Store<BatchJob>,
    workloads: Store<Waiter>,
    checks: Store<Check>,
    waiters: BTreeMap<String, Waiter>,
    /// Those that the gate knows: the waiters, and the pods that run.
    ids: FxHashMap<String, JobId>,
    next_id: u64,
    changed: BTreeSet<String>,
    have_nodes_changed: bool,
    /// For each path, the last write to it and when that was.
    sent: FxHashMap<String, (String, Time)>,
    now: Time,
}

impl<'a> Planner<'a> {
    pub(crate) fn new(
        file: &'a ClusterFile,
        prices: Option<&'a mut PriceWatch>,
        now: Time,
    ) -> Planner<'a> {
        let inventory = Inventory::default();
        Planner {
            gate: PriceGate::new(
                &inventory.cluster,
                Stages::live(file).planner(file),
                PowerPolicy::AlwaysOn,
                now,
            ),
            file,
            prices,
            unrecalled: None,
            inventory,
            objects: Objects::default(),
            jobs: Store::default(),
            workloads: Store::default(),
            checks: Store::default(),
            waiters: BTreeMap::new(),
            ids: FxHashMap::default(),
            next_id: 0,
            changed: BTreeSet::new(),
            have_nodes_changed: true,
            sent: FxHashMap::default(),
            now,
        }
    }

    /// It must come before the first review.
    pub(crate) fn recall(&mut self, memories: Memories) {
        self.unrecalled = Some(memories);
    }

    pub(crate) fn memories(&self) -> Option<Memories> {
        let has_begun = self.unrecalled.is_none() && !self.inventory.cluster.partitions.is_empty();
        has_begun.then(|| Memories {
            scheduler: None,
            planner: Some(self.gate.memory(self.now).without_jobs()),
        })
    }

    pub(crate) fn take_in(&mut self, change: Change) {
        fn keys<T>(changed: Vec<(String, T)>) -> impl Iterator<Item = String> {
            changed.into_iter().map(|(key, _)| key)
        }
        match change {
            Change::Nodes(delta) => {
                self.have_nodes_changed |= !self.objects.nodes.apply(delta).is_empty()
            }
            Change::Pods(delta) => self.changed.extend(keys(self.objects.pods.apply(delta))),
            Change::Workloads(delta) => self.changed.extend(keys(self.workloads.apply(delta))),
            Change::Jobs(delta) => {
                let jobs: BTreeSet<String> = keys(self.jobs.apply(delta)).collect();
                let theirs = self
                    .waiters
                    .iter()
                    .filter(|(_, own)| own.owner.as_ref().is_some_and(|uid| jobs.contains(uid)));
                self.changed.extend(theirs.map(|(uid, _)| uid.clone()));
                self.changed.extend(jobs);
            }
            Change::Checks(delta) => {
                self.checks.apply(delta);
                self.changed.extend(self.workloads.items.keys().cloned());
            }
        }
    }

    fn is_current(&self) -> bool {
        let Objects { pods, nodes, .. } = &self.objects;
        [
            pods.is_current,
            nodes.is_current,
            self.jobs.is_current,
            self.workloads.is_current,
            self.checks.is_current,
        ] == [true; 5]
    }

    fn own_checks(&self) -> Vec<&str> {
        self.checks.items.keys().map(String::as_str).collect()
    }

    /// Returns what is to be written.
    pub(crate) fn review(&mut self, now: Time) -> Vec<Errand> {
        self.now = self.now.max(now);
        if !self.is_current() {
            return Vec::new();
        }
        if mem::take(&mut self.have_nodes_changed) {
            self.follow_nodes();
        }
        if let Some(prices) = &mut self.prices {
            prices.supply(self.now, &mut self.gate);
        }
        mem::take(&mut self.changed)
            .iter()
            .for_each(|uid| self.tell_gate(uid));
        self.gate.review(self.now);
        let mut errands = self.errands();
        self.sent.retain(|_, (_, time)| now < *time + REPEAT);
        errands.retain(|errand| {
            let version = errand.body["metadata"]["resourceVersion"].to_string();
            let is_new = self
                .sent
                .get(&errand.path)
                .is_none_or(|(earlier, _)| *earlier != version);
            if is_new {
                self.sent.insert(errand.path.clone(), (version, now));
            }
            is_new
        });
        errands
    }

    fn follow_nodes(&mut self) {
        self.inventory = Inventory::new(
            &self.objects,
            &self.file.node_models(),
            &self.file.cluster.sharing,
        );
        self.gate.set_cluster(self.now, &self.inventory.cluster);
        if let Some(memory) = self.unrecalled.take().and_then(|own| own.planner) {
            self.gate.recall(self.now, &memory);
        }
        self.changed.extend(self.ids.keys().cloned());
    }

    fn tell_gate(&mut self, uid: &String) {
        let pod = self.objects.pods.items.get(uid);
        let runs = pod.filter(|pod| {
            pod.node.is_some() && matches!(pod.stage, Stage::Live | Stage::Terminating)
        });
        let gated = pod
            .filter(|pod| pod.spec.has_price_gate)
            .map(|pod| Waiter::of_pod(pod));
        let other = self
            .jobs
            .items
            .get(uid)
            .and_then(|job| job.waiter.as_ref())
            .or(self.workloads.items.get(uid));
        let waiter = gated
            .or(other.cloned())
            .filter(|own| own.waits_for(&self.own_checks()));
        self.waiters.remove(uid);
        let Some(described) = waiter.clone().or(runs.map(|pod| Waiter::of_pod(pod))) else {
            return self
                .ids
                .remove(uid)
                .into_iter()
                .for_each(|id| self.gate.end(self.now, id));
        };
        let id = *self.ids.entry(uid.clone()).or_insert_with(|| {
            self.next_id += 1;
            JobId(self.next_id)
        });
        let sets = described.pods.iter().filter(|(count, _)| *count > 0);
        let groups = sets.map(|(count, requests)| ebbtide_core::TaskGroup {
            count: *count,
            ..task_asking(requests, &self.inventory)
        });
        let mut job = Job::new(id, groups.collect());
        job.user = user_id(&described.namespace);
        job.limit = described.limit;
        job.max_delay = Some(
            waiter
                .as_ref()
                .map_or(Duration::ZERO, |own| self.delay_of(own)),
        );
        if !job.groups.is_empty() && (runs.is_none() || !self.gate.knows(id)) {
            self.gate.waits(&job, described.created);
        }
        runs.into_iter()
            .for_each(|pod| self.gate.runs(id, pod.bound));
        self.waiters.extend(waiter.map(|own| (uid.clone(), own)));
    }

    fn delay_of(&self, waiter: &Waiter) -> Duration {
        let job = waiter
            .owner
            .as_ref()
            .and_then(|uid| self.jobs.items.get(uid));
        let text = job
            .and_then(|job| job.delay.as_ref())
            .or(waiter.delay.as_ref());
        let agreed = text.map_or(Ok(self.file.operation.max_delay), |text| {
            parse_duration(text)
        });
        let agreed = agreed.unwrap_or_else(|cause| {
            tracing::warn!(
                "{}/{} is not held, since its {} is faulty: {cause}",
                waiter.namespace,
                waiter.name,
                names::MAX_DELAY
            );
            Duration::ZERO
        });
        let agreed = agreed.min(Operation::LONGEST_DELAY);
        // The deadline of a Job runs while its pods are gated, but not while it is suspended.
        match job.filter(|_| waiter.kind == Kind::Pod) {
            Some(job) => job
                .progress
                .safe_delay(agreed, waiter.created, waiter.limit),
            None => agreed,
        }
    }

    fn held(&self) -> impl Iterator<Item = (&Waiter, Option<Held>)> {
        self.waiters.iter().map(|(uid, own)| {
            let id = self.ids[uid];
            let hold = self
                .gate
                .hold(self.now, id)
                .filter(|_| self.prices.is_some());
            (
                own,
                hold.map(|hold| Held {
                    id,
                    name: own.name.clone(),
                    namespace: own.namespace.clone(),
                    hold,
                }),
            )
        })
    }

    fn errands(&self) -> Vec<Errand> {
        let checks = self.own_checks();
        let answers = self
            .held()
            .filter_map(|(waiter, held)| match (held, &waiter.kind) {
                (Some(Held { hold, .. }), _) => waiter.hold(hold.release),
                // By the time that it has quota, prices may be higher.
                (
                    None,
                    Kind::Workload {
                        has_quota: false, ..
                    },
                ) if self.prices.is_some() => None,
                (None, _) => Some(waiter.release(&checks, self.now)),
            });
        // Kueue admits nothing to a queue with a check that is not active.
        let inactive = self
            .checks
            .items
            .iter()
            .filter(|(_, check)| !check.is_active);
        let activations = inactive.map(|(name, _)| {
            let since = self.now.floor(Duration::SECOND).to_string();
            let condition = json!({ "type": "Active", "status": "True", "reason": "Active", "message": "ebbtide answers it.", "lastTransitionTime": since });
            Errand::new(Verb::Merge, KUEUE, "admissionchecks", name, json!({ "status": { "conditions": [condition] } })).of_status()
        });
        answers.chain(activations).collect()
    }

    /// `None` while a watch is broken.
    pub(crate) fn standing(&self) -> Option<Standing<'_>> {
        self.is_current().then(|| Standing {
            prices: self.prices.as_deref(),
            held: self.held().filter_map(|(_, held)| held).collect(),
            waiting: self.waiters.len(),
            running: self.ids.len() - self.waiters.len(),
        })
    }
}
