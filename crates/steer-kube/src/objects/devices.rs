//! The devices that ResourceSlices offer, and which of them would serve a resource claim.

use std::cell::{LazyCell, RefCell};
use std::rc::Rc;

use itertools::Itertools;
use k8s_openapi::api::core::v1::{NodeSelector, NodeSelectorRequirement, NodeSelectorTerm};
use k8s_openapi::api::resource::v1::{
    self, AllocationResult, DeviceAllocationConfiguration, DeviceAllocationResult, DeviceAttribute,
    DeviceClaim, DeviceClassSpec, DeviceRequestAllocationResult, DeviceSelector,
};
use rustc_hash::FxHashMap;

use super::selectors::{Evaluator, qualified};
use super::wishes::fulfils_any;
use super::{Node, Objects};

/// A search for devices that meet a claim's constraints gives up on a node after so many steps.
const MOST_STEPS: u32 = 20_000;
/// Past this many expressions, all are worked out anew.
const MOST_REMEMBERED: usize = 1000;

/// Its driver, its pool and its name.
pub(crate) type DeviceId = (String, String, String);

/// Such as NVIDIA's `gpu.nvidia.com`. Its devices count as the GPUs of their nodes.
pub(crate) fn is_gpu_driver(driver: &str) -> bool {
    driver.starts_with("gpu.")
}

#[derive(Debug, PartialEq)]
pub(crate) struct ResourceClaim {
    pub(crate) uid: String,
    pub(crate) version: String,
    pub(crate) is_deleted: bool,
    pub(crate) wanted: DeviceClaim,
    pub(crate) allocation: Option<AllocationResult>,
    /// The uids of the pods that may use it.
    pub(crate) reserved_for: Vec<String>,
}

impl From<v1::ResourceClaim> for ResourceClaim {
    fn from(claim: v1::ResourceClaim) -> ResourceClaim {
        let status = claim.status.unwrap_or_default();
        ResourceClaim {
            uid: claim.metadata.uid.unwrap_or_default(),
            version: claim.metadata.resource_version.unwrap_or_default(),
            is_deleted: claim.metadata.deletion_timestamp.is_some(),
            wanted: claim.spec.devices.unwrap_or_default(),
            allocation: status.allocation,
            reserved_for: status
                .reserved_for
                .into_iter()
                .flatten()
                .map(|pod| pod.uid)
                .collect(),
        }
    }
}

/// Those that nobody else may have. An administrator's access takes none.
pub(crate) fn devices_of(allocation: &AllocationResult) -> impl Iterator<Item = DeviceId> {
    let results = allocation
        .devices
        .iter()
        .flat_map(|all| all.results.iter().flatten());
    let taken = results.filter(|own| own.admin_access != Some(true));
    taken.map(|own| (own.driver.clone(), own.pool.clone(), own.device.clone()))
}

struct Offered {
    id: DeviceId,
    device: v1::Device,
    /// Neither is set for a device that all nodes reach.
    node: Option<String>,
    nodes: Option<NodeSelector>,
}

impl Offered {
    fn attribute(&self, wanted: &str) -> Option<&DeviceAttribute> {
        let mut all = self.device.attributes.iter().flatten();
        let is_it = |name: &str| Some(qualified(name, &self.id.0)) == wanted.split_once('/');
        all.find(|(name, _)| is_it(name)).map(|(_, value)| value)
    }
}

#[derive(Default)]
pub(crate) struct Catalogue {
    devices: Vec<Offered>,
    /// Positions in those. The ones under `None` belong to no one node.
    by_node: FxHashMap<Option<String>, Vec<usize>>,
    /// Most clusters have no selector to evaluate.
    evaluator: LazyCell<Evaluator>,
    /// For each expression, whether it selects each device.
    selected: RefCell<FxHashMap<String, Rc<[bool]>>>,
}

/// A claim, ready to be tried on nodes.
pub(crate) struct Demand<'a> {
    claim: &'a DeviceClaim,
    /// For each request, its alternatives from the best on.
    requests: Vec<Vec<Want<'a>>>,
}

struct Want<'a> {
    /// Like `gpu`, or `gpu/large` for an alternative.
    name: String,
    class: &'a DeviceClassSpec,
    selected: Vec<Rc<[bool]>>,
    /// `None` for all that it selects.
    count: Option<usize>,
    is_admin: bool,
}

impl Want<'_> {
    /// An empty list stands for all requests, and a request for all its alternatives.
    fn is_among(&self, names: &Option<Vec<String>>) -> bool {
        let request = self.name.split('/').next();
        let names = names.as_deref().unwrap_or_default();
        names.is_empty()
            || names
                .iter()
                .any(|name| *name == self.name || Some(name.as_str()) == request)
    }
}

impl Catalogue {
    pub(crate) fn new(objects: &Objects) -> Catalogue {
        let slices = objects.slices.items.values();
        let pools = slices.into_group_map_by(|slice| (&slice.driver, &slice.pool.name));
        let mut catalogue = Catalogue::default();
        for (_, pool) in pools.into_iter().sorted_by_key(|(key, _)| *key) {
            for slice in pool
                .into_iter()
                .max_set_by_key(|slice| slice.pool.generation)
            {
                for device in slice.devices.iter().flatten().filter(|own| is_plain(own)) {
                    let node = device.node_name.clone().or(slice.node_name.clone());
                    catalogue
                        .by_node
                        .entry(node.clone())
                        .or_default()
                        .push(catalogue.devices.len());
                    catalogue.devices.push(Offered {
                        id: (
                            slice.driver.clone(),
                            slice.pool.name.clone(),
                            device.name.clone(),
                        ),
                        nodes: device.node_selector.clone().or(slice.node_selector.clone()),
                        device: device.clone(),
                        node,
                    });
                }
            }
        }
        catalogue
    }

    pub(crate) fn gpus_on(&self, node: &str) -> usize {
        let own = self.by_node.get(&Some(node.into())).into_iter().flatten();
        own.filter(|&&at| is_gpu_driver(&self.devices[at].id.0))
            .count()
    }

    /// The error goes on from the claim's name, in a sentence for the pod's owner.
    pub(crate) fn demand<'a>(
        &self,
        claim: &'a DeviceClaim,
        objects: &'a Objects,
    ) -> Result<Demand<'a>, String> {
        let want = |name,
                    class: &String,
                    selectors: &Option<Vec<DeviceSelector>>,
                    mode: &Option<String>,
                    count: Option<i64>| {
            let class = (objects.device_classes.items.get(class)).ok_or(format!(
                "needs the DeviceClass {class}, which does not exist"
            ))?;
            let all = class.selectors.iter().chain(selectors).flatten();
            let expressions = all.filter_map(|selector| selector.cel.as_ref());
            Ok::<_, String>(Want {
                name,
                class,
                selected: expressions
                    .map(|own| self.selected_by(&own.expression))
                    .try_collect()?,
                count: (mode.as_deref() != Some("All")).then(|| count.unwrap_or(1) as usize),
                is_admin: false,
            })
        };
        let mut requests = Vec::new();
        for request in claim.requests.iter().flatten() {
            let mut wants = Vec::new();
            if let Some(own) = &request.exactly {
                wants.push(Want {
                    is_admin: own.admin_access == Some(true),
                    ..want(
                        request.name.clone(),
                        &own.device_class_name,
                        &own.selectors,
                        &own.allocation_mode,
                        own.count,
                    )?
                });
            }
            for own in request.first_available.iter().flatten() {
                let name = format!("{}/{}", request.name, own.name);
                wants.push(want(
                    name,
                    &own.device_class_name,
                    &own.selectors,
                    &own.allocation_mode,
                    own.count,
                )?);
            }
            requests.push(wants);
        }
        Ok(Demand { claim, requests })
    }

    fn selected_by(&self, expression: &str) -> Result<Rc<[bool]>, String> {
        let mut known = self.selected.borrow_mut();
        if let Some(selected) = known.get(expression) {
            return Ok(selected.clone());
        }
        if known.len() > MOST_REMEMBERED {
            known.clear();
        }
        let program = self.evaluator.compile(expression);
        let program =
            program.map_err(|cause| format!("has a selector that cannot be read: {cause}"))?;
        let selects = |own: &Offered| self.evaluator.selects(&program, &own.id.0, &own.device);
        let selected: Rc<[bool]> = self.devices.iter().map(selects).collect();
        known.insert(expression.into(), selected.clone());
        Ok(selected)
    }

    /// An allocation for each demand, of devices that the node reaches and that are not taken.
    pub(crate) fn allocate(
        &self,
        demands: &[Demand],
        name: &str,
        node: &Node,
        is_taken: &dyn Fn(&DeviceId) -> bool,
    ) -> Option<Vec<AllocationResult>> {
        let listed = |node: Option<String>| self.by_node.get(&node).into_iter().flatten().copied();
        let is_in_reach = |&at: &usize| {
            let nodes = self.devices[at].nodes.as_ref();
            nodes.is_none_or(|nodes| fulfils_any(&nodes.node_selector_terms, name, node))
        };
        let mut search = Search {
            devices: &self.devices,
            in_reach: listed(Some(name.into()))
                .chain(listed(None).filter(is_in_reach))
                .collect(),
            demands,
            is_taken,
            chosen: Vec::new(),
            steps_left: MOST_STEPS,
        };
        search.serve(0, 0).then(|| {
            (0..demands.len())
                .map(|demand| search.allocation(demand, name))
                .collect()
        })
    }
}

/// The other kinds need features of Kubernetes that are off by default.
fn is_plain(device: &v1::Device) -> bool {
    device.consumes_counters.iter().flatten().next().is_none()
        && device.binding_conditions.iter().flatten().next().is_none()
        && device
            .taints
            .iter()
            .flatten()
            .all(|taint| taint.effect == "None")
}

/// Tries devices request by request, and goes back when one finds none.
struct Search<'a> {
    devices: &'a [Offered],
    in_reach: Vec<usize>,
    demands: &'a [Demand<'a>],
    is_taken: &'a dyn Fn(&DeviceId) -> bool,
    /// Each device with the demand and the want that it serves.
    chosen: Vec<(usize, &'a Want<'a>, usize)>,
    steps_left: u32,
}

impl<'a> Search<'a> {
    /// Serves this request and all after it.
    fn serve(&mut self, demand: usize, request: usize) -> bool {
        let Some(own) = self.demands.get(demand) else {
            return true;
        };
        let Some(wants) = own.requests.get(request) else {
            return self.serve(demand + 1, 0);
        };
        wants.iter().any(|want| {
            let all = self.in_reach.iter().copied();
            let selected: Vec<usize> = all
                .filter(|&at| want.selected.iter().all(|own| own[at]))
                .collect();
            let count = want.count.unwrap_or(selected.len());
            count > 0 && self.choose((demand, request), want, &selected, count)
        })
    }

    fn choose(
        &mut self,
        (demand, request): (usize, usize),
        want: &'a Want,
        candidates: &[usize],
        count: usize,
    ) -> bool {
        if count == 0 {
            return self.serve(demand, request + 1);
        }
        for first in 0..(candidates.len() + 1).saturating_sub(count) {
            let Some(steps_left) = self.steps_left.checked_sub(1) else {
                break;
            };
            self.steps_left = steps_left;
            if self.may_serve(demand, want, candidates[first]) {
                self.chosen.push((demand, want, candidates[first]));
                if self.choose((demand, request), want, &candidates[first + 1..], count - 1) {
                    return true;
                }
                self.chosen.pop();
            }
        }
        false
    }

    fn may_serve(&self, demand: usize, want: &Want, at: usize) -> bool {
        let device = &self.devices[at];
        let is_free =
            || !(self.is_taken)(&device.id) && self.chosen.iter().all(|&(.., other)| other != at);
        let constraints = self.demands[demand].claim.constraints.iter().flatten();
        let mut binding = constraints.filter(|own| want.is_among(&own.requests));
        (want.is_admin || is_free())
            && binding.all(|constraint| {
                let Some(name) = &constraint.match_attribute else {
                    return false;
                };
                let mut peers = self
                    .chosen
                    .iter()
                    .filter(|(own, want, _)| *own == demand && want.is_among(&constraint.requests));
                let value = device.attribute(name);
                value.is_some()
                    && peers.all(|&(.., other)| self.devices[other].attribute(name) == value)
            })
    }

    fn allocation(&self, demand: usize, node: &str) -> AllocationResult {
        let chosen = self.chosen.iter().filter(|(own, ..)| *own == demand);
        let chosen = chosen.map(|&(_, want, at)| (want, &self.devices[at]));
        let results = chosen.clone().map(|(want, offered)| {
            let (driver, pool, device) = offered.id.clone();
            DeviceRequestAllocationResult {
                request: want.name.clone(),
                admin_access: want.is_admin.then_some(true),
                driver,
                pool,
                device,
                ..DeviceRequestAllocationResult::default()
            }
        });
        let wants = chosen
            .clone()
            .map(|(want, _)| want)
            .unique_by(|want| &want.name);
        let of_classes = wants.clone().flat_map(|want| {
            want.class
                .config
                .iter()
                .flatten()
                .map(|own| DeviceAllocationConfiguration {
                    source: "FromClass".into(),
                    requests: Some(vec![want.name.clone()]),
                    opaque: own.opaque.clone(),
                })
        });
        let of_claim = self.demands[demand].claim.config.iter().flatten();
        let of_claim =
            of_claim.filter(|own| wants.clone().any(|want| want.is_among(&own.requests)));
        let of_claim = of_claim.map(|own| DeviceAllocationConfiguration {
            source: "FromClaim".into(),
            requests: own.requests.clone(),
            opaque: own.opaque.clone(),
        });
        AllocationResult {
            devices: Some(DeviceAllocationResult {
                config: Some(of_classes.chain(of_claim).collect()),
                results: Some(results.collect()),
            }),
            node_selector: reaching(chosen.map(|(_, offered)| offered), node),
            ..AllocationResult::default()
        }
    }
}

/// The nodes that reach all these devices, of which `node` is one.
fn reaching<'a>(
    devices: impl Iterator<Item = &'a Offered> + Clone,
    node: &str,
) -> Option<NodeSelector> {
    let mut term = NodeSelectorTerm::default();
    if devices.clone().any(|own| own.node.is_some()) {
        term.match_fields = Some(vec![NodeSelectorRequirement {
            key: "metadata.name".into(),
            operator: "In".into(),
            values: Some(vec![node.into()]),
        }]);
    } else {
        // A slice's selector has exactly one term.
        let selectors = devices.filter_map(|own| own.nodes.as_ref()).dedup();
        for own in selectors.flat_map(|selector| selector.node_selector_terms.clone()) {
            term.match_expressions
                .get_or_insert_default()
                .extend(own.match_expressions.into_iter().flatten());
            term.match_fields
                .get_or_insert_default()
                .extend(own.match_fields.into_iter().flatten());
        }
    }
    (term != NodeSelectorTerm::default()).then(|| NodeSelector {
        node_selector_terms: vec![term],
    })
}
