//! Seeded histories of a small cluster, in which writes are taken, refused or overtaken in any
//! order.

use std::collections::BTreeMap;

use ebbtide_energy::{Duration, Time};
use ebbtide_formats::{ClusterFile, Placement};
use k8s_openapi::api::core::v1;
use kube::api::DynamicObject;
use rand::seq::IteratorRandom;
use rand::{RngExt, SeedableRng};
use rand_chacha::ChaCha8Rng;
use serde_json::{Value, json};

use super::{Driver, Reserving};
use crate::names;
use crate::objects::{Change, Delta, Pod};
use crate::writes::{Outcome, Refusal, Target, Write};

const CORES: u64 = 8;
const GPUS: u64 = 2;

struct History<'a> {
    driver: Driver<'a>,
    random: ChaCha8Rng,
    now: Time,
    /// Each with whether it is open.
    nodes: BTreeMap<String, bool>,
    pods: BTreeMap<String, Value>,
    unanswered: Vec<Vec<(Target, Write)>>,
    bindings: u32,
    evictions: u32,
}

fn parsed<T: serde::de::DeserializeOwned>(value: &Value) -> T {
    T::deserialize(value).unwrap()
}

fn custom(spec: Value) -> DynamicObject {
    parsed(&json!({ "metadata": {}, "spec": spec }))
}

impl History<'_> {
    fn new(file: &ClusterFile, seed: u64) -> History<'_> {
        let now = Time::from_seconds(1_800_000_000);
        let unbounded = json!({ "quota": -1, "limit": -1 });
        let mut driver = Driver::new(file, Placement::default(), None, Reserving::default(), now);
        let resources = json!({ "gpu": { "quota": 2, "limit": -1, "overQuotaWeight": 1 }, "cpu": unbounded, "memory": unbounded });
        let queues = (0..2).map(|index| {
            (
                format!("q{index}"),
                custom(json!({ "resources": resources })).into(),
            )
        });
        let groups = (0..4).map(|index| {
            (
                format!("default/g{index}"),
                custom(json!({ "minMember": 1 + index % 3, "queue": format!("q{}", index % 2) }))
                    .into(),
            )
        });
        let changes = [
            Change::Queues(Delta::All(queues.collect())),
            Change::Groups(Delta::All(groups.collect())),
        ];
        Change::of_nothing()
            .into_iter()
            .chain(changes)
            .for_each(|change| driver.take_in(now, change));
        History {
            driver,
            random: ChaCha8Rng::seed_from_u64(seed),
            now,
            nodes: BTreeMap::new(),
            pods: BTreeMap::new(),
            unanswered: Vec::new(),
            bindings: 0,
            evictions: 0,
        }
    }

    fn below(&mut self, end: u64) -> u64 {
        self.random.random_range(0..end)
    }

    fn change_node(&mut self) {
        let name = format!("n{}", self.below(4));
        let fate = self.below(6);
        let size =
            json!({ "cpu": CORES.to_string(), "pods": "20", "nvidia.com/gpu": GPUS.to_string() });
        let status =
            json!({ "allocatable": size, "conditions": [{ "type": "Ready", "status": "True" }] });
        let node: v1::Node = parsed(
            &json!({ "metadata": {}, "spec": { "unschedulable": fate == 1 }, "status": status }),
        );
        self.nodes.insert(name.clone(), fate > 1);
        self.driver.take_in(
            self.now,
            Change::Nodes(Delta::One(name, (fate > 0).then(|| node.into()))),
        );
    }

    fn add_pod(&mut self, name: String) {
        let container = json!({ "name": "main", "resources": { "requests": { "cpu": self.below(4).to_string() } } });
        let labels = json!({ names::QUEUE: format!("q{}", self.below(2)), names::PRIORITY_CLASS: (["train", "build-preemptible"][self.below(2) as usize]) });
        let metadata = json!({ "name": name, "namespace": "default", "resourceVersion": "1", "labels": labels });
        let mut pod = json!({ "metadata": metadata, "spec": { "schedulerName": "ebbtide", "containers": [container] } });
        match self.below(5) {
            0 => pod["metadata"]["annotations"][names::GPU_FRACTION] = "0.4".into(),
            1 => {
                pod["spec"]["containers"][0]["ports"] =
                    json!([{ "containerPort": 80, "hostPort": 80 }])
            }
            _ => {
                pod["spec"]["containers"][0]["resources"]["requests"]["nvidia.com/gpu"] =
                    self.below(3).to_string().into()
            }
        }
        match self.below(10) {
            0 => {
                pod["spec"]["schedulerName"] = "other".into();
                pod["spec"]["nodeName"] = format!("n{}", self.below(4)).into();
            }
            1..5 => {
                pod["metadata"]["annotations"][names::POD_GROUP] =
                    format!("g{}", self.below(5)).into()
            }
            _ => {}
        }
        self.pods.insert(name.clone(), pod);
        self.report(name);
    }

    fn report(&mut self, name: String) {
        let pod = self
            .pods
            .get(&name)
            .and_then(|pod| Pod::read(parsed(pod), "ebbtide"))
            .map(Box::new);
        self.driver
            .take_in(self.now, Change::Pods(Delta::One(name, pod)));
    }

    fn answer(&mut self) {
        let Some(index) = (0..self.unanswered.len()).choose(&mut self.random) else {
            return;
        };
        let is_refused = self.below(8) == 0;
        let mut outcomes = Vec::new();
        for (target, write) in self.unanswered.swap_remove(index) {
            let pod = if !is_refused {
                self.pods.get_mut(&target.uid)
            } else {
                None
            };
            let outcome = if pod.is_some() {
                Outcome::Done
            } else {
                Outcome::Refused(Refusal {
                    code: 403,
                    message: String::new(),
                })
            };
            match (pod, &write) {
                (Some(pod), Write::Bind { node, grant }) => {
                    pod["metadata"]["annotations"][names::GPU_DEVICES] = grant.ids.as_str().into();
                    assert_eq!(
                        pod["spec"]["nodeName"].take(),
                        Value::Null,
                        "a pod is bound twice"
                    );
                    pod["spec"]["nodeName"] = node.as_str().into();
                }
                (Some(pod), Write::Evict { .. }) => {
                    assert_eq!(pod["spec"]["schedulerName"], "ebbtide");
                    pod["metadata"]["deletionTimestamp"] = self.now.to_string().into();
                    // One without a node goes at once.
                    if pod["spec"]["nodeName"].is_null() {
                        self.pods.remove(&target.uid);
                    }
                }
                _ => {}
            }
            self.report(target.uid.clone());
            outcomes.push((target, write, outcome));
        }
        self.driver.on_written(self.now, outcomes);
    }

    fn schedule(&mut self) {
        self.driver.schedule(self.now, true);
        self.driver.explain(self.now);
        self.driver.scheduler.audit().unwrap();
        let writes = self.driver.take_orders().writes;
        self.unanswered.extend(writes.iter().cloned());
        for (target, write) in writes.iter().flatten() {
            match write {
                Write::Bind { node, .. } => self.check_room(node, &target.uid),
                Write::Evict { .. } => self.evictions += 1,
                Write::Probe { .. } | Write::Prepare { .. } => {}
            }
        }
    }

    /// Counts all that is on the node or on its way there, as the kubelet would.
    fn check_room(&mut self, node: &String, newcomer: &str) {
        self.bindings += 1;
        assert!(self.nodes[node], "{node} is closed");
        let coming = self
            .unanswered
            .iter()
            .flatten()
            .filter_map(|(target, write)| match write {
                Write::Bind { node: own, grant } if own == node => {
                    Some((self.pods.get(&target.uid)?, grant.devices.iter().next()))
                }
                _ => None,
            });
        let device = |pod: &Value| {
            pod["metadata"]["annotations"][names::GPU_DEVICES]
                .as_str()?
                .parse()
                .ok()
        };
        let there = self
            .pods
            .values()
            .filter(|pod| pod["spec"]["nodeName"] == **node)
            .map(|pod| (pod, device(pod)));
        let mut cores = 0;
        let mut gpus = 0;
        let mut ports = 0;
        let mut shares = BTreeMap::<u8, u32>::new();
        for (pod, device) in coming
            .chain(there)
            .filter(|(pod, _)| pod["status"]["phase"] != "Succeeded")
        {
            let container = &pod["spec"]["containers"][0];
            let amount = |name: &str| {
                container["resources"]["requests"][name]
                    .as_str()
                    .map_or(0, |text| text.parse().unwrap())
            };
            cores += amount("cpu");
            gpus += amount("nvidia.com/gpu");
            ports += u32::from(container["ports"].is_array());
            device
                .into_iter()
                .for_each(|device| *shares.entry(device).or_default() += 1);
        }
        assert!(
            cores <= CORES
                && gpus + shares.len() as u64 <= GPUS
                && shares.values().all(|&pods| pods <= 2),
            "{node} is overfilled"
        );
        assert!(
            ports <= 1 || !self.pods[newcomer]["spec"]["containers"][0]["ports"].is_array(),
            "a port is taken twice"
        );
    }
}

#[test]
fn no_history_overfills_a_node_or_breaks_the_core() {
    let file = ClusterFile::assumed();
    let mut bindings = 0;
    let mut evictions = 0;
    for seed in 0..60 {
        let mut history = History::new(&file, seed);
        for step in 0..400 {
            let some_pod = history.pods.keys().choose(&mut history.random).cloned();
            match (history.below(20), some_pod) {
                (0, _) => history.change_node(),
                (1, _) => history.now = history.now + Duration::SECOND * 25,
                (2..7, _) => history.add_pod(format!("p{step}")),
                (7, Some(name)) if history.pods[&name]["spec"]["nodeName"].is_string() => {
                    history
                        .pods
                        .entry(name.clone())
                        .and_modify(|pod| pod["status"]["phase"] = "Succeeded".into());
                    history.report(name);
                }
                (8..12, Some(name)) => {
                    history.pods.remove(&name);
                    history.report(name);
                }
                _ => history.answer(),
            }
            if history.below(3) > 0 {
                history.schedule();
            }
        }
        bindings += history.bindings;
        evictions += history.evictions;
    }
    assert!(
        bindings > 2000 && evictions > 200,
        "the histories are too tame: {bindings} bindings, {evictions} evictions"
    );
}
