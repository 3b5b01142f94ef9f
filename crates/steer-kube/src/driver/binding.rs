//! From a place in the core to a binding. A pod may first need volumes, devices or a reserved GPU,
//! and the rest of its gang waits with it.

use std::mem;

use ebbtide_core::{Allocation, JobId, NodeRange, NodeSet};
use ebbtide_energy::{Duration, Time};
use itertools::Itertools;
use k8s_openapi::api::resource::v1::AllocationResult;

use super::Driver;
use super::volumes::VolumePick;
use crate::objects::{Node, devices_of};
use crate::writes::{Target, Write};

/// As long as kube-scheduler waits for a volume.
const LONGEST_PREPARATION: Duration = Duration::from_seconds(600);
/// A reservation cannot be made while an earlier one of its name is still leaving.
const REMINDER: Duration = Duration::from_seconds(2);

type Bindings = Vec<(Target, Write)>;

/// What a pod's claims are to get, from when it has its place until it is bound.
pub(super) struct Picks {
    pub(super) volumes: Vec<VolumePick>,
    pub(super) devices: Vec<(String, AllocationResult)>,
}

/// Pods that have their places, and are bound together once all are ready.
pub(super) struct Preparation {
    pods: Vec<String>,
    deadline: Time,
    reminded: Time,
}

impl Driver<'_> {
    pub(super) fn bind(&mut self, id: JobId, allocation: &Allocation) {
        let is_gang = self.draft_of(id).job.minimum != Some(1);
        let mut seated = Vec::new();
        let mut is_whole = true;
        for (group, uid, node, devices) in self.seats(id, allocation) {
            let draft = self
                .jobs
                .get_mut(&id)
                .and_then(|job| job.draft.as_mut())
                .expect("it has just been read");
            draft.seated[group].extend(draft.waiting[group].pop());
            if !self.pick(&uid, &node) {
                is_whole = false;
                continue;
            }
            self.shares.have_changed |= !devices.is_empty();
            self.pods
                .entry(uid.clone())
                .and_modify(|pod| pod.assumed = Some((node, devices, self.now)));
            seated.push(uid);
        }
        if !is_whole {
            self.outdated.insert(id);
            self.wants_another_pass = true;
            if is_gang {
                return seated.iter().for_each(|uid| _ = self.give_up_seat(uid));
            }
        } else if !self.draft_of(id).has_waiting_pods() {
            self.waiting.remove(&id);
        }
        if !seated.is_empty() {
            self.gate
                .iter_mut()
                .for_each(|(gate, _)| gate.runs(id, self.now));
        }
        match is_gang {
            true => self.prepare(seated),
            false => seated.into_iter().for_each(|uid| self.prepare(vec![uid])),
        }
    }

    /// The core counts devices and sees no volumes, so a node that it has chosen may lack the right
    /// ones. The pod then avoids such nodes until claims or volumes change.
    fn pick(&mut self, uid: &String, name: &str) -> bool {
        let pod = &self.objects.pods.items[uid];
        if pod.claims().next().is_none() {
            return true;
        }
        let needs = self
            .volume_needs(uid, pod)
            .ok()
            .zip(self.device_needs(uid, pod).ok());
        let pick_on = |name: &str, node: &Node| {
            let (volumes, devices) = needs.as_ref()?;
            Some(Picks {
                volumes: self.pick_volumes(volumes, name, node)?,
                devices: self.pick_devices(devices, name, node)?,
            })
        };
        if let Some(picks) = pick_on(name, &self.objects.nodes.items[name]) {
            let devices = picks
                .devices
                .iter()
                .flat_map(|(_, allocation)| devices_of(allocation));
            self.picked_devices.extend(devices);
            // A claim that is shared binds its other pods too, and its GPUs may be more than were counted.
            self.changed_claims.extend(pod.claims().cloned());
            self.picks.insert(uid.clone(), picks);
            return true;
        }
        // A node whose GPUs are all taken stays in question, since they can be reclaimed.
        let unfit: NodeSet = match self.claimed_gpus(uid, pod) {
            0 => self.nodes_where(|name, node| pick_on(name, node).is_none()),
            _ => self
                .inventory
                .names
                .get_index_of(name)
                .map(|node| NodeRange::single(node as u32))
                .into_iter()
                .collect(),
        };
        let known = self.unfit.entry(uid.clone()).or_default();
        unfit.ranges().iter().for_each(|&range| known.insert(range));
        false
    }

    pub(super) fn drop_picks(&mut self, uid: &str) {
        let devices = self
            .picks
            .remove(uid)
            .into_iter()
            .flat_map(|picks| picks.devices);
        for (_, allocation) in devices {
            devices_of(&allocation).for_each(|id| _ = self.picked_devices.remove(&id));
        }
    }

    fn prepare(&mut self, pods: Vec<String>) {
        if let Ok(Some(bindings)) = self.bindings(&pods) {
            return self.orders.writes.push(bindings);
        }
        let mut writes = Vec::new();
        for uid in &pods {
            let (node, devices, _) = self.seat_of(uid).expect("it has just been given one");
            let picks = self
                .picks
                .get(uid)
                .into_iter()
                .flat_map(|picks| &picks.volumes);
            let mut errands = picks
                .map(|pick| self.errand_for_volume(pick, node))
                .collect_vec();
            errands.extend(self.errands_for_devices(uid, &self.objects.pods.items[uid]));
            errands.extend(self.errands_for_shares(node, devices));
            // Nothing is taken for a pod whose binding would be refused.
            writes.push((self.target(uid), Write::Probe { node: node.clone() }));
            writes.push((
                self.target(uid),
                Write::Prepare {
                    node: node.clone(),
                    errands,
                },
            ));
        }
        self.orders.writes.push(writes);
        self.preparations.push(Preparation {
            pods,
            deadline: self.now + LONGEST_PREPARATION,
            reminded: self.now,
        });
    }

    /// `None` while any is not ready. The error has a pod that never will be, and why.
    fn bindings(&self, pods: &[String]) -> Result<Option<Bindings>, (String, String)> {
        let bindings = pods.iter().map(|uid| {
            let binding = self.binding(uid).map_err(|cause| (uid.clone(), cause))?;
            Ok(binding.map(|write| (self.target(uid), write)))
        });
        bindings
            .try_collect::<_, Vec<_>, _>()
            .map(Option::from_iter)
    }

    fn binding(&self, uid: &String) -> Result<Option<Write>, String> {
        let pod = &self.objects.pods.items[uid];
        let (name, devices, _) = self.seat_of(uid).ok_or("it has lost its place")?;
        let node = self
            .objects
            .nodes
            .items
            .get(name)
            .filter(|node| pod.spec.wishes.tolerate(&node.closed_by));
        let node = node.ok_or("the node has gone out of service")?;
        let picks = self.picks.get(uid).map_or(&[][..], |picks| &picks.volumes);
        let is_ready =
            self.has_its_volumes(pod, picks, name, node)? && self.has_its_devices(uid, pod);
        let grant = self.grant(pod, name, devices)?.filter(|_| is_ready);
        Ok(grant.map(|grant| Write::Bind {
            node: name.clone(),
            grant,
        }))
    }

    pub(super) fn review_preparations(&mut self) {
        for mut own in mem::take(&mut self.preparations) {
            let is_intact = own
                .pods
                .iter()
                .all(|uid| self.pods.get(uid).is_some_and(|pod| pod.assumed.is_some()));
            let failure = match is_intact.then(|| self.bindings(&own.pods)) {
                Some(Ok(Some(bindings))) => {
                    self.orders.writes.push(bindings);
                    continue;
                }
                Some(Ok(None)) if self.now < own.deadline => {
                    self.remind(&mut own);
                    self.preparations.push(own);
                    continue;
                }
                Some(Ok(None)) => {
                    let late = own
                        .pods
                        .iter()
                        .find(|uid| !matches!(self.binding(uid), Ok(Some(_))));
                    late.map(|uid| {
                        (
                            uid.clone(),
                            "its volumes or devices were not ready in time".into(),
                        )
                    })
                }
                Some(Err(failure)) => Some(failure),
                None => None,
            };
            if let Some((uid, cause)) = failure
                && let Some((node, ..)) = self.seat_of(&uid)
            {
                self.back_off(self.now, &uid, node.clone(), &cause);
            }
            own.pods.iter().for_each(|uid| _ = self.give_up_seat(uid));
        }
    }

    fn remind(&mut self, own: &mut Preparation) {
        if self.now < own.reminded + REMINDER {
            return;
        }
        own.reminded = self.now;
        for uid in &own.pods {
            if let Some((node, devices, _)) = self.seat_of(uid) {
                let errands = self.errands_for_shares(node, devices);
                self.orders.errands.extend(errands);
            }
            let message = "It has its place, and is bound when the volumes and devices for it and its gang are ready.";
            self.tell(uid, ("Preparing", message.into()));
        }
    }
}
