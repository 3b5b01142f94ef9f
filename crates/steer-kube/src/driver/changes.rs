//! Takes in what the watches report, and notes which jobs the core then has otherwise than they are.

use std::collections::BTreeSet;
use std::mem;

use ebbtide_energy::{Duration, Time};

use super::shares::config_maps_for;
use super::workloads::Reread;
use super::{Driver, JobEntry, JobId, Key, PodEntry};
use crate::names;
use crate::objects::{Change, Delta, Node, Pod, Stage, Store};
use crate::workload::Workload;

fn changes<T: PartialEq>(store: &mut Store<T>, delta: Delta<T>) -> bool {
    !store.apply(delta).is_empty()
}

impl Driver<'_> {
    pub(crate) fn take_in(&mut self, now: Time, change: Change) {
        self.now = self.now.max(now);
        let objects = &mut self.objects;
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
                for (uid, old) in changed {
                    self.on_pod(uid, old.as_deref(), is_listing);
                }
            }
            Change::Nodes(delta) => {
                for (name, old) in objects.nodes.apply(delta) {
                    self.on_node(&name, old);
                }
            }
            Change::Groups(delta) => {
                for (name, _) in objects.groups.apply(delta) {
                    self.statuses.remove(&name);
                    self.outdated.extend(self.ids.get(&Key::Group(name)));
                    self.are_statuses_outdated = true;
                }
                self.excused.retain(|key, _| matches!(key, Key::Group(name) if objects.groups.items.contains_key(name)));
            }
            Change::Claims(delta) => self
                .changed_claims
                .extend(objects.claims.apply(delta).into_iter().map(|(key, _)| key)),
            Change::Volumes(delta) => {
                for (name, old) in objects.volumes.apply(delta) {
                    let both = [old.as_ref(), objects.volumes.items.get(&name)];
                    let claims = both
                        .into_iter()
                        .flatten()
                        .filter_map(|volume| volume.claim.as_ref());
                    self.changed_claims
                        .extend(claims.map(|(key, _)| key.clone()));
                    self.has_storage_changed = true;
                }
            }
            Change::ResourceClaims(delta) => {
                let changed = objects.resource_claims.apply(delta);
                self.follow_allocations(&changed);
                self.changed_claims
                    .extend(changed.into_iter().map(|(key, _)| key));
            }
            Change::CsiDrivers(delta) => {
                self.has_storage_changed |= changes(&mut objects.csi_drivers, delta)
            }
            Change::Capacities(delta) => {
                self.has_storage_changed |= changes(&mut objects.capacities, delta)
            }
            Change::Namespaces(delta) => {
                self.is_site_outdated |=
                    changes(&mut objects.namespaces, delta) && self.queries.span_namespaces
            }
            Change::StorageClasses(delta) => {
                self.is_site_outdated |= changes(&mut objects.storage_classes, delta)
            }
            Change::VolumeLimits(delta) => {
                self.is_site_outdated |= changes(&mut objects.volume_limits, delta)
            }
            Change::Slices(delta) => self.is_site_outdated |= changes(&mut objects.slices, delta),
            Change::DeviceClasses(delta) => {
                self.is_site_outdated |= changes(&mut objects.device_classes, delta)
            }
            Change::PriorityClasses(delta) => {
                self.is_site_outdated |= changes(&mut objects.priority_classes, delta)
            }
            Change::Topologies(delta) => {
                self.is_site_outdated |= changes(&mut objects.topologies, delta)
            }
            Change::Queues(delta) => {
                for (name, _) in objects.queues.apply(delta) {
                    self.statuses.remove(&name);
                    self.is_site_outdated = true;
                }
            }
        }
    }

    pub(crate) fn on_workload(&mut self, owner: String, workload: Result<Workload, String>) {
        for uid in self.workloads.answer(owner, workload) {
            if self.pods.contains_key(&uid) {
                self.file_pod(&uid);
            }
        }
    }

    /// Finds the jobs that a change of something else than their own pods concerns.
    pub(super) fn follow_changes(&mut self) {
        if mem::take(&mut self.shares.have_changed) {
            self.review_reservations();
        }
        let claims = mem::take(&mut self.changed_claims);
        let has_storage_changed = mem::take(&mut self.has_storage_changed);
        // Within a run of passes, only the scheduler's own picks have changed.
        let is_news = !self.wants_another_pass && (has_storage_changed || !claims.is_empty());
        let unfit = if is_news {
            mem::take(&mut self.unfit)
        } else {
            Default::default()
        };
        let users = claims.iter().flat_map(|key| self.claim_users.of(key));
        let pods = self
            .queries
            .take_newly_met(&self.objects)
            .into_iter()
            .chain(users)
            .chain(unfit.keys());
        self.outdated
            .extend(pods.filter_map(|uid| Some(self.pods.get(uid)?.job)));
        if has_storage_changed {
            let has_claims = |uid: &String| self.objects.pods.items[uid].claims().next().is_some();
            self.outdated.extend(
                self.waiting
                    .iter()
                    .filter(|id| self.jobs[id].pods.iter().any(has_claims)),
            );
        }
    }

    fn on_node(&mut self, name: &str, old: Option<Node>) {
        let new = self.objects.nodes.items.get(name);
        let is_alike = old.zip(new).is_some_and(|(old, new)| {
            Node {
                closed_by: new.closed_by.clone(),
                ..old
            } == *new
        });
        // Some pods may go to a closed node, and then all others must be told to keep off.
        let has_guests = !self.inventory.tolerated.is_empty()
            || new.is_some_and(|node| self.objects.is_tolerated(name, node));
        self.is_site_outdated |= !is_alike || has_guests;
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
            self.is_site_outdated |= new.is_some_and(|pod| self.needs_another_inventory(pod));
            self.changed_claims.extend(
                [old, new]
                    .into_iter()
                    .flatten()
                    .flat_map(Pod::claims)
                    .cloned(),
            );
            self.claim_users.follow(&uid, old, new);
            self.shares.follow(&uid, old, new);
            new.into_iter().for_each(|pod| self.queries.note(pod));
        }
        if new.is_none_or(|pod| pod.node.is_some()) {
            if let Some(pod) = new.filter(|_| old.is_none_or(|old| old.node.is_none())) {
                self.orders.errands.extend(config_maps_for(&uid, pod));
            }
            self.drop_picks(&uid);
            self.unfit.remove(&uid);
        }
        let Some(pod) = self.objects.pods.items.get(&uid) else {
            return self.on_pod_gone(&uid, old, is_listing);
        };
        if let Some(entry) = self.pods.get_mut(&uid)
            && pod.node.is_some()
        {
            entry.assumed = None;
            entry.refusals = None;
            entry.told = None;
        }
        if !is_alike {
            let owner = self.workloads.need(&uid, pod, Reread::Never);
            self.orders
                .lookups
                .extend(owner.map(|owner| (pod.namespace.clone(), owner.clone())));
            self.file_pod(&uid);
        }
    }

    fn needs_another_inventory(&self, pod: &Pod) -> bool {
        let inventory = &self.inventory;
        let lacks_a_slot =
            |name: &String| inventory.offered.contains(name) && !inventory.slots.contains_key(name);
        let opens = |(name, node): (&String, &Node)| {
            pod.may_enter_closed(name, node) && !inventory.tolerated.contains(name)
        };
        pod.spec.is_ours && pod.spec.requests.keys().any(lacks_a_slot)
            || pod.tolerates_closing() && self.objects.nodes.items.iter().any(opens)
    }

    fn on_pod_gone(&mut self, uid: &str, old: Option<&Pod>, is_listing: bool) {
        let Some(PodEntry { job, .. }) = self.pods.remove(uid) else {
            return;
        };
        if let Some(entry) = self.jobs.get_mut(&job) {
            entry.excused += u32::from(old.is_some_and(|old| old.stage == Stage::Succeeded));
            entry.has_unseen_past |= is_listing;
        }
        self.leave_job(uid, job);
    }

    /// Puts the pod into its job.
    fn file_pod(&mut self, uid: &String) {
        let pod = &self.objects.pods.items[uid];
        let key = match (
            pod.spec.annotations.get(names::POD_GROUP),
            self.workloads.of(pod),
        ) {
            (Some(name), _) => Key::Group(format!("{}/{name}", pod.namespace)),
            (None, Ok(Some(workload))) if let Some(gang) = workload.gang_of(pod) => Key::Uid(gang),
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
}
