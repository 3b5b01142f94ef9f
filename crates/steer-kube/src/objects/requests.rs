//! What a pod takes of its node, as the kubelet counts it.

use std::collections::BTreeMap;

use k8s_openapi::api::core::v1::{
    Container, PodCondition, PodSpec, PodStatus, ResourceRequirements,
};
use k8s_openapi::apimachinery::pkg::api::resource::Quantity;

use super::quantity::amount;

/// By the name of each resource, in the core's units.
pub(crate) type Amounts = BTreeMap<String, u64>;

/// A port of the node. An empty address stands for all of them.
#[derive(Clone, Debug, PartialEq)]
pub(crate) struct Port {
    pub(crate) number: i32,
    pub(crate) protocol: String,
    pub(crate) address: String,
}

pub(super) fn amounts(quantities: Option<&BTreeMap<String, Quantity>>) -> Amounts {
    quantities
        .into_iter()
        .flatten()
        .map(|(name, quantity)| (name.clone(), amount(name, quantity)))
        .collect()
}

/// The most at any time, plus the overhead. Init containers run one by one, beside the sidecars
/// that came before them.
pub(crate) fn requests(spec: &PodSpec, status: &PodStatus) -> Amounts {
    let requested = |resources: &Option<ResourceRequirements>| {
        amounts(resources.as_ref().and_then(|all| all.requests.as_ref()))
    };
    let is_infeasible = |condition: &PodCondition| {
        condition.type_ == "PodResizePending" && condition.reason.as_deref() == Some("Infeasible")
    };
    let keeps_its_size = status.conditions.iter().flatten().any(is_infeasible);
    let of = |container: &Container| {
        let mut own = requested(&container.resources);
        // While it is being resized, it holds the larger of both sizes, unless the kubelet has
        // refused the new one.
        let statuses = status
            .container_statuses
            .iter()
            .chain(&status.init_container_statuses)
            .flatten();
        for status in statuses.filter(|status| status.name == container.name) {
            combine(
                &mut own,
                &requested(&status.resources),
                if keeps_its_size {
                    |_, held| held
                } else {
                    u64::max
                },
            );
        }
        own
    };
    let mut total = Amounts::new();
    let mut peak = Amounts::new();
    for container in spec.init_containers.iter().flatten() {
        let mut during = of(container);
        combine(&mut during, &total, u64::saturating_add);
        combine(&mut peak, &during, u64::max);
        if is_sidecar(container) {
            total = during;
        }
    }
    spec.containers
        .iter()
        .for_each(|container| combine(&mut total, &of(container), u64::saturating_add));
    combine(&mut total, &peak, u64::max);
    combine(&mut total, &requested(&spec.resources), u64::max);
    combine(
        &mut total,
        &amounts(spec.overhead.as_ref()),
        u64::saturating_add,
    );
    total.retain(|_, amount| *amount > 0);
    total
}

pub(super) fn host_ports(spec: &PodSpec) -> Vec<Port> {
    let lasting = spec
        .init_containers
        .iter()
        .flatten()
        .filter(|container| is_sidecar(container))
        .chain(&spec.containers);
    let ports = lasting
        .flat_map(|container| container.ports.iter().flatten())
        .filter_map(|port| {
            Some(Port {
                number: port.host_port.filter(|&number| number > 0)?,
                protocol: port.protocol.clone().unwrap_or("TCP".into()),
                address: port
                    .host_ip
                    .clone()
                    .filter(|address| address != "0.0.0.0" && address != "::")
                    .unwrap_or_default(),
            })
        });
    ports.collect()
}

fn is_sidecar(container: &Container) -> bool {
    container.restart_policy.as_deref() == Some("Always")
}

fn combine(own: &mut Amounts, other: &Amounts, operation: fn(u64, u64) -> u64) {
    for (name, &amount) in other {
        let own = own.entry(name.clone()).or_default();
        *own = operation(*own, amount);
    }
}

#[cfg(test)]
mod tests {
    use serde_json::{Value, json};

    use super::*;

    fn cores(init_containers: &[(u64, &str)], containers: &[u64], mut spec: Value) -> u64 {
        let asking = |cores: u64| json!({ "requests": { "cpu": cores.to_string() } });
        let init = |&(cores, policy): &(u64, &str)| json!({ "name": "", "resources": asking(cores), "restartPolicy": policy });
        spec["initContainers"] = init_containers.iter().map(init).collect();
        spec["containers"] = containers
            .iter()
            .map(|&cores| json!({ "name": "", "resources": asking(cores) }))
            .collect();
        requests(
            &serde_json::from_value(spec).unwrap(),
            &PodStatus::default(),
        )["cpu"]
            / 1000
    }

    #[test]
    fn an_init_container_counts_beside_earlier_sidecars_only() {
        assert_eq!(cores(&[(5, ""), (2, "Always")], &[1, 1], json!({})), 5);
        assert_eq!(cores(&[(2, "Always"), (5, "")], &[1, 1], json!({})), 7);
        assert_eq!(cores(&[(2, "Always"), (1, "")], &[1, 1], json!({})), 4);
    }

    #[test]
    fn overhead_comes_on_top_of_the_pods_own_request() {
        let spec =
            json!({ "overhead": { "cpu": "1" }, "resources": { "requests": { "cpu": "8" } } });
        assert_eq!(cores(&[], &[2], spec), 9);
    }
}
