//! Where a pod's resource claims let it run, and which devices they get there.
//!
//! The core counts their GPUs with all others. Which devices they are is settled with the binding.

use ebbtide_core::{NodeSet, Resources};
use itertools::Itertools;
use k8s_openapi::api::resource::v1::AllocationResult;
use serde_json::json;

use super::Driver;
use super::volumes::name_in;
use crate::errand::{Errand, Verb};
use crate::objects::{
    Demand, DeviceId, Node, Pod, ResourceClaim, devices_of, fulfils_any, is_gpu_driver,
};

const API: &str = "resource.k8s.io/v1";
/// A claim can be reserved for so many pods.
const MOST_USERS: usize = 256;

/// How some claims would fare if every device were free.
#[derive(Clone, Default)]
pub(super) struct Prospect {
    refused: NodeSet,
    /// The fewest GPUs that they would take on any node, in thousandths.
    gpus: u64,
    is_for_one_node: bool,
    /// Whether they would take any device that the core does not count.
    takes_others: bool,
}

#[derive(Default)]
pub(super) struct DeviceNeeds<'a> {
    allocated: Vec<&'a AllocationResult>,
    /// Those that have no devices yet, each with its demand.
    open: Vec<(&'a String, &'a ResourceClaim)>,
    demands: Vec<Demand<'a>>,
}

fn is_for_one_node(allocation: &AllocationResult) -> bool {
    let mut terms = allocation
        .node_selector
        .iter()
        .flat_map(|own| &own.node_selector_terms);
    terms.any(|term| term.match_fields.iter().flatten().next().is_some())
}

fn gpus_in(allocation: &AllocationResult) -> u64 {
    let gpus = devices_of(allocation)
        .filter(|(driver, ..)| is_gpu_driver(driver) && is_for_one_node(allocation));
    gpus.count() as u64 * Resources::WHOLE
}

fn is_in_reach(allocation: &AllocationResult, name: &str, node: &Node) -> bool {
    let selector = allocation.node_selector.as_ref();
    selector.is_none_or(|own| fulfils_any(&own.node_selector_terms, name, node))
}

impl Driver<'_> {
    /// The error is a sentence for the pod's owner.
    pub(super) fn device_needs<'a>(
        &'a self,
        uid: &str,
        pod: &'a Pod,
    ) -> Result<DeviceNeeds<'a>, String> {
        let mut needs = DeviceNeeds::default();
        for key in pod.spec.device_claims.iter().unique() {
            let key = key
                .as_ref()
                .ok_or("Its resource claim is yet to be made from its template.")?;
            let fault = |words: &str| format!("Its resource claim {} {words}.", name_in(key));
            let claim = self
                .objects
                .resource_claims
                .items
                .get(key)
                .ok_or_else(|| fault("does not exist"))?;
            let is_full = claim.reserved_for.len() >= MOST_USERS
                && !claim.reserved_for.iter().any(|own| own == uid);
            match self.allocation_of(key) {
                _ if claim.is_deleted => return Err(fault("is being deleted")),
                _ if is_full => return Err(fault("has as many pods as it may")),
                Some(allocation) => needs.allocated.push(allocation),
                None => {
                    let demand = self
                        .inventory
                        .catalogue
                        .demand(&claim.wanted, &self.objects);
                    needs.demands.push(demand.map_err(|words| fault(&words))?);
                    needs.open.push((key, claim));
                }
            }
        }
        Ok(needs)
    }

    /// That which it has, or is about to have.
    fn allocation_of(&self, key: &str) -> Option<&AllocationResult> {
        let picked = || {
            let picks = self
                .claim_users
                .of(key)
                .iter()
                .filter_map(|uid| self.picks.get(uid));
            picks
                .flat_map(|own| &own.devices)
                .find(|(own, _)| own == key)
                .map(|(_, allocation)| allocation)
        };
        self.objects
            .resource_claims
            .items
            .get(key)?
            .allocation
            .as_ref()
            .or_else(picked)
    }

    /// The nodes that are out of the question, however many pods were evicted.
    pub(super) fn nodes_without_devices(&self, needs: &DeviceNeeds) -> NodeSet {
        let Prospect {
            mut refused,
            takes_others,
            ..
        } = self.prospect(&needs.open, &needs.demands);
        if takes_others {
            let stays_taken =
                |id: &DeviceId| !is_gpu_driver(&id.0) && self.allocated_devices.contains_key(id);
            let catalogue = &self.inventory.catalogue;
            refused = self.nodes_where(|name, node| {
                catalogue
                    .allocate(&needs.demands, name, node, &stays_taken)
                    .is_none()
            });
        }
        for allocation in &needs.allocated {
            let out_of_reach = self.nodes_where(|name, node| !is_in_reach(allocation, name, node));
            out_of_reach
                .ranges()
                .iter()
                .for_each(|&range| refused.insert(range));
        }
        refused
    }

    fn prospect(&self, claims: &[(&String, &ResourceClaim)], demands: &[Demand]) -> Prospect {
        if claims.is_empty() {
            return Prospect::default();
        }
        let wanted = claims.iter().map(|(_, claim)| &claim.wanted).collect_vec();
        let question = serde_json::to_string(&wanted).expect("they are plain data");
        self.inventory.prospects.recall(question, || {
            let mut fewest = None;
            let mut is_local = true;
            let mut takes_others = false;
            let refused = self.nodes_where(|name, node| {
                let Some(found) = self
                    .inventory
                    .catalogue
                    .allocate(demands, name, node, &|_| false)
                else {
                    return true;
                };
                fewest = fewest
                    .into_iter()
                    .chain([found.iter().map(gpus_in).sum()])
                    .min();
                is_local &= found.iter().all(is_for_one_node);
                takes_others |= found
                    .iter()
                    .flat_map(devices_of)
                    .any(|(driver, ..)| !is_gpu_driver(&driver));
                false
            });
            Prospect {
                refused,
                gpus: fewest.unwrap_or(0),
                is_for_one_node: is_local,
                takes_others,
            }
        })
    }

    fn prospect_of(&self, key: &String) -> Option<Prospect> {
        let claim = self.objects.resource_claims.items.get(key)?;
        let demand = self
            .inventory
            .catalogue
            .demand(&claim.wanted, &self.objects)
            .ok()?;
        Some(self.prospect(&[(key, claim)], &[demand]))
    }

    /// Whether the claim has no devices yet, and will get those of one node.
    pub(super) fn is_for_one_node(&self, key: &String) -> bool {
        self.allocation_of(key).is_none()
            && self.prospect_of(key).is_some_and(|own| own.is_for_one_node)
    }

    /// The GPUs of its claims, in thousandths. Those of a shared claim count for one of its pods.
    pub(super) fn claimed_gpus(&self, uid: &str, pod: &Pod) -> u64 {
        let is_charged = |key: &&String| {
            let users = self.claim_users.of(key);
            let seated = users.iter().find(|user| self.seat_of(user).is_some());
            seated.or(users.first()).is_some_and(|first| first == uid)
        };
        let gpus = |key: &String| match self.allocation_of(key) {
            Some(allocation) => gpus_in(allocation),
            None => self.prospect_of(key).map_or(0, |own| own.gpus),
        };
        pod.spec
            .device_claims
            .iter()
            .flatten()
            .unique()
            .filter(is_charged)
            .map(gpus)
            .sum()
    }

    /// An allocation for each claim that has none. `None` if the pod cannot have them all there.
    pub(super) fn pick_devices(
        &self,
        needs: &DeviceNeeds,
        name: &str,
        node: &Node,
    ) -> Option<Vec<(String, AllocationResult)>> {
        needs
            .allocated
            .iter()
            .all(|own| is_in_reach(own, name, node))
            .then_some(())?;
        let is_taken = |id: &DeviceId| {
            self.allocated_devices.contains_key(id) || self.picked_devices.contains(id)
        };
        let allocations =
            self.inventory
                .catalogue
                .allocate(&needs.demands, name, node, &is_taken)?;
        Some(
            needs
                .open
                .iter()
                .map(|(key, _)| key.to_string())
                .zip(allocations)
                .collect(),
        )
    }

    pub(super) fn errands_for_devices(&self, uid: &str, pod: &Pod) -> Vec<Errand> {
        let mut errands = Vec::new();
        for key in pod.spec.device_claims.iter().flatten().unique() {
            let claim = &self.objects.resource_claims.items[key];
            let patch = |body| Errand::new(Verb::MergeLists, API, "resourceclaims", key, body);
            let mut status =
                json!({ "reservedFor": [{ "resource": "pods", "name": pod.name, "uid": uid }] });
            if claim.allocation.is_none() {
                // The API server lets nobody replace an allocation, so a rival's cannot be lost.
                status["allocation"] = json!(self.allocation_of(key));
                let finalizers = ["resource.kubernetes.io/delete-protection"];
                errands.push(patch(
                    json!({ "metadata": { "uid": claim.uid, "finalizers": finalizers } }),
                ));
            }
            errands.push(
                patch(json!({ "metadata": { "uid": claim.uid }, "status": status })).of_status(),
            );
        }
        errands
    }

    pub(super) fn has_its_devices(&self, uid: &String, pod: &Pod) -> bool {
        let is_reserved = |claim: &ResourceClaim| claim.reserved_for.contains(uid);
        let mut keys = pod.spec.device_claims.iter().flatten();
        keys.all(|key| {
            self.objects
                .resource_claims
                .items
                .get(key)
                .is_some_and(is_reserved)
        })
    }

    pub(super) fn follow_allocations(&mut self, changed: &[(String, Option<ResourceClaim>)]) {
        let devices = |claim: Option<&ResourceClaim>| {
            claim
                .and_then(|own| own.allocation.as_ref())
                .into_iter()
                .flat_map(devices_of)
                .collect_vec()
        };
        for (key, old) in changed {
            for id in devices(old.as_ref()) {
                if self.allocated_devices.get(&id) == Some(key) {
                    self.allocated_devices.remove(&id);
                    self.has_storage_changed |= !is_gpu_driver(&id.0)
                        && self
                            .objects
                            .resource_claims
                            .items
                            .get(key)
                            .is_none_or(|own| own.allocation.is_none());
                }
            }
            for id in devices(self.objects.resource_claims.items.get(key)) {
                self.allocated_devices.insert(id, key.clone());
            }
        }
    }

    /// Frees the devices of pods whose bindings have come to nothing, since they may go elsewhere.
    pub(super) fn free_unused_devices(&mut self) {
        let is_unseated = |uid: &String| {
            self.objects
                .pods
                .items
                .get(uid)
                .is_some_and(|pod| pod.spec.is_ours)
                && self.seat_of(uid).is_none()
        };
        let claims = self.objects.resource_claims.items.iter();
        let unused = claims.filter(|(_, claim)| {
            !claim.reserved_for.is_empty() && claim.reserved_for.iter().all(is_unseated)
        });
        let errands = unused.map(|(key, claim)| {
            let patch = json!({ "metadata": { "resourceVersion": claim.version }, "status": { "allocation": null, "reservedFor": null } });
            Errand::new(Verb::Merge, API, "resourceclaims", key, patch).of_status()
        });
        let errands = errands.collect_vec();
        self.orders.errands.extend(errands);
    }
}
