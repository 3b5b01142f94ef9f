//! What plain Kubernetes asks of a scheduler, on a cluster without KAI's objects.

use serde_json::{Value, json};

use super::{Kubernetes, container, cores, gpus, node, pod, with};
use crate::support::{dear_until, unix_seconds};

/// Each case has nodes of its own, with the label `case`.
fn pod_in(case: &str, name: &str, amounts: Value, spec: Value) -> Value {
    pod(
        name,
        amounts,
        json!({ "spec": with(json!({ "nodeSelector": { "case": case } }), spec) }),
    )
}

#[test]
#[ignore = "needs root, and EBBTIDE_TEST_KUBERNETES"]
fn a_pod_goes_only_where_kubernetes_allows_and_is_told_why_it_waits() {
    let mut cluster = Kubernetes::new();
    cluster.lab.write(
        "prices.csv",
        &dear_until((unix_seconds() / 3600 + 3) * 3600),
    );
    cluster.start("scheduler", "--prices prices.csv");
    let of = |case: &str, name: &str, size: u32| {
        node(name, size, 0, json!({ "case": case, "host": name }))
    };
    let taint = json!({ "spec": { "taints": [{ "key": "reserved", "value": "yes", "effect": "NoSchedule" }] } });
    let class = |name: &str, policy: &str| json!({ "apiVersion": "scheduling.k8s.io/v1", "kind": "PriorityClass", "metadata": { "name": name }, "value": 1000, "preemptionPolicy": policy });
    cluster.create([
        of("size", "small", 4),
        of("size", "large", 5),
        with(of("taint", "tainted", 4), taint),
        with(of("cordon", "cordoned", 4), json!({ "spec": { "unschedulable": true } })),
        of("port", "port-a", 4),
        of("port", "port-b", 8),
        of("foreign", "shared", 4),
        of("repel", "lonely", 4),
        of("priority", "contested", 4),
        of("price", "metered", 4),
        of("overfull", "overfull", 4),
        class("urgent", "PreemptLowerPriority"),
        class("polite", "Never"),
        json!({ "apiVersion": "node.k8s.io/v1", "kind": "RuntimeClass", "metadata": { "name": "heavy" }, "handler": "vm", "overhead": { "podFixed": cores(1) } }),
    ]);
    let theirs = |name: &str, node: &str, size: u32, spec: Value| {
        pod(
            name,
            cores(size),
            json!({ "spec": with(json!({ "schedulerName": "default-scheduler", "nodeName": node }), spec) }),
        )
    };
    let shy = json!({ "affinity": { "podAntiAffinity": { "requiredDuringSchedulingIgnoredDuringExecution": [
        { "topologyKey": "host", "labelSelector": { "matchLabels": { "app": "noisy" } } }] } } });
    let port = |number: u32| json!({ "containers": [with(container("main", cores(1)), json!({ "ports": [{ "containerPort": 80, "hostPort": number }] }))] });
    let by_host = json!({ "affinity": { "nodeAffinity": { "requiredDuringSchedulingIgnoredDuringExecution": { "nodeSelectorTerms": [
        { "matchExpressions": [{ "key": "host", "operator": "In", "values": ["small", "nowhere"] }] }] } } } });
    cluster.create([
        theirs("tenant", "shared", 3, json!({})),
        theirs("shy", "lonely", 1, shy),
        theirs("too-large", "overfull", 9, json!({})),
        pod("not-ours", cores(1), json!({ "spec": { "schedulerName": "default-scheduler" } })),
        pod_in(
            "size",
            "init",
            cores(1),
            json!({ "initContainers": [container("first", cores(4))], "runtimeClassName": "heavy" }),
        ),
        pod("affine", cores(1), json!({ "spec": by_host })),
        pod_in("taint", "intolerant", cores(1), json!({})),
        pod_in(
            "taint",
            "tolerant",
            cores(1),
            json!({ "tolerations": [{ "key": "reserved", "operator": "Exists" }] }),
        ),
        pod_in("cordon", "locked-out", cores(1), json!({})),
        pod_in("port", "web-1", cores(1), port(8080)),
        pod_in("port", "web-2", cores(1), port(8080)),
        pod_in("port", "web-3", cores(1), port(8080)),
        pod_in("port", "other-port", cores(1), port(9090)),
        pod_in("foreign", "crowded", cores(2), json!({})),
        pod_in("overfull", "weightless", json!({}), json!({})),
        with(
            pod_in("repel", "noisy", cores(1), json!({})),
            json!({ "metadata": { "labels": { "app": "noisy" } } }),
        ),
        pod_in("repel", "gated", cores(1), json!({ "schedulingGates": [{ "name": "example.com/gate" }] })),
        pod(
            "claim",
            cores(1),
            json!({ "spec": { "resourceClaims": [{ "name": "gpu", "resourceClaimName": "gpu" }] } }),
        ),
        pod("exotic", gpus(1), json!({})),
        pod_in("priority", "humble", cores(4), json!({})),
        with(
            pod_in("price", "thrifty", cores(4), json!({ "activeDeadlineSeconds": 7200 })),
            json!({ "metadata": { "annotations": { "ebbtide/max-delay": "12h" } } }),
        ),
    ]);
    cluster.wait_for_nodes(
        "init affine tolerant other-port web-1 web-2 humble",
        "large small tainted port-a port-a port-b contested",
    );
    for pod in ["intolerant", "locked-out", "web-3", "noisy", "weightless"] {
        cluster.wait_for_reason(pod, "Unschedulable", "rule it out");
    }
    cluster.wait_for_reason("crowded", "Unschedulable", "too little cpu");
    cluster.wait_for_reason("exotic", "Unschedulable", "No node offers nvidia.com.gpu");

    cluster.wait_for_reason(
        "claim",
        "DevicesNotUsable",
        "resource claim gpu does not exist",
    );
    cluster.wait_for_reason("thrifty", "HeldForPrice", "cheaper electricity until");
    cluster.wait_for_nodes("gated not-ours", "- -");

    cluster.delete("tenant web-1 shy too-large");
    cluster.lab.sh(
        r#"kubectl uncordon cordoned && kubectl patch pod gated -p '{"spec": {"schedulingGates": null}}'"#,
    );
    cluster.create([node("new", 4, 1, json!({}))]);
    cluster
        .lab
        .write("prices.csv", &dear_until(unix_seconds() / 3600 * 3600));
    let freed = "crowded web-3 noisy weightless locked-out gated exotic thrifty";
    cluster.wait_for_nodes(
        freed,
        "shared port-a lonely overfull cordoned lonely new metered",
    );

    let reach = json!({ "required": { "nodeSelectorTerms": [{ "matchExpressions": [{ "key": "host", "operator": "In", "values": ["port-b"] }] }] } });
    let size = json!({ "storage": "1Gi" });
    let modes = json!(["ReadWriteOnce"]);
    cluster.create([
        json!({ "apiVersion": "v1", "kind": "PersistentVolume", "metadata": { "name": "disk" },
            "spec": { "capacity": size, "accessModes": modes, "local": { "path": "/data" }, "nodeAffinity": reach } }),
        json!({ "apiVersion": "v1", "kind": "PersistentVolumeClaim", "metadata": { "name": "data" },
            "spec": { "resources": { "requests": size }, "accessModes": modes, "volumeName": "disk" } }),
        pod("stateful", cores(1), json!({ "spec": { "volumes": [{ "name": "data", "persistentVolumeClaim": { "claimName": "data" } }] } })),
    ]);
    cluster.wait_for_reason("stateful", "VolumeNotUsable", "claim data is not bound");
    cluster
        .lab
        .sh(r#"kubectl patch pvc data --subresource=status -p '{"status": {"phase": "Bound"}}'"#);
    cluster.wait_for_nodes("stateful", "port-b");

    cluster.create([pod_in(
        "priority",
        "polite",
        cores(4),
        json!({ "priorityClassName": "polite" }),
    )]);
    cluster.wait_for_reason("polite", "Unschedulable", "too little cpu");
    cluster.wait_for_evicted("");
    cluster.delete("polite");
    cluster.create([pod_in(
        "priority",
        "urgent",
        cores(4),
        json!({ "priorityClassName": "urgent" }),
    )]);
    cluster.wait_for_evicted("humble");
    cluster.wait_for_reason("urgent", "WaitingForEviction", "in its way");
    cluster.delete("humble");
    cluster.wait_for_nodes("urgent", "contested");
    assert_eq!(
        cluster
            .lab
            .sh("grep WARN scheduler.log | grep -v overfull; true"),
        ""
    );
}
