//! KAI's objects, labels and annotations.

use serde_json::{Value, json};

use super::{Kubernetes, column, cores, gpus, member, node, pod, pod_group, with};

pub(super) fn queue(name: &str, parent: Option<&str>, quota: i32, limit: i32) -> Value {
    let unbounded = json!({ "quota": -1, "limit": -1, "overQuotaWeight": 1 });
    let resources = json!({ "gpu": { "quota": quota, "limit": limit, "overQuotaWeight": 1 }, "cpu": unbounded, "memory": unbounded });
    json!({ "apiVersion": "scheduling.run.ai/v2", "kind": "Queue", "metadata": { "name": name }, "spec": { "parentQueue": parent, "resources": resources } })
}

fn in_queue(queue: &str, name: &str, amounts: Value) -> Value {
    pod(
        name,
        amounts,
        json!({ "metadata": { "labels": { "kai.scheduler/queue": queue, "of": queue } } }),
    )
}

#[test]
#[ignore = "needs root, and EBBTIDE_TEST_KUBERNETES"]
fn queues_share_gpus_and_reclaim_them_within_disruption_budgets() {
    let mut cluster = Kubernetes::new();
    cluster.install_objects();
    cluster.create([
        queue("lab", None, -1, -1),
        queue("red", Some("lab"), 1, -1),
        queue("blue", Some("lab"), 3, 3),
    ]);
    cluster.create([
        queue("loop", Some("loop"), 1, -1),
        node("n1", 16, 4, json!({ "nvidia.com/gpu.memory": "40000" })),
    ]);
    cluster.create(["red", "blue"].into_iter().flat_map(|team| {
        (0..4).map(move |index| in_queue(team, &format!("{team}-{index}"), gpus(1)))
    }));
    cluster.create([
        pod("stray", cores(1), json!({})),
        in_queue("lab", "too-high", cores(1)),
        in_queue("loop", "looped", cores(1)),
    ]);
    cluster.start("scheduler", "");
    cluster.wait_for_nodes("-l of=red", "n1 - - -");
    cluster.wait_for_nodes("-l of=blue", "n1 n1 n1 -");
    cluster.wait_for_reason(
        "blue-3",
        "OverQuota",
        "The queue blue would pass its limit of 3 gpu",
    );
    cluster.wait_for_reason("stray", "Invalid", "there is no default-queue");
    cluster.wait_for_reason("too-high", "Invalid", "only a leaf holds pods");
    cluster.wait_for_reason("looped", "Invalid", "form a cycle");

    cluster.delete("-l of=blue");
    cluster.wait_for_nodes("-l of=red", "n1 n1 n1 n1");
    // A budget counts only pods that run.
    let running =
        r#"{"status": {"phase": "Running", "conditions": [{"type": "Ready", "status": "True"}]}}"#;
    cluster.lab.sh(&format!(
        "kubectl patch pod red-3 --subresource=status -p '{running}' && kubectl label pod red-3 guarded=yes && \
         kubectl create pdb guard --selector=guarded=yes --min-available=1"
    ));
    cluster.create([
        pod_group("gang", json!({ "minMember": 2, "queue": "blue" })),
        member("gang", 0, gpus(1)),
    ]);
    cluster.wait_for_reason("gang-0", "WaitingForGang", "needs 2 pods, and 1 can");
    cluster.create([member("gang", 1, gpus(1))]);
    cluster.wait_for_evicted("red-1 red-2");
    cluster.lab.wait_for(
        "kubectl get events | grep -c 'another queue reclaims room for default/gang'",
        "2",
    );
    cluster.delete("red-1");
    cluster.wait_for_reason("gang-1", "WaitingForEviction", "in its way");
    cluster.wait_for_nodes("-l of=gang", "- -");
    cluster.delete("red-2");
    cluster.wait_for_nodes("-l of=gang", "n1 n1");

    // This needs both of the others gone, so neither goes.
    cluster.delete("-l of=gang");
    cluster.lab.sh(r#"kubectl patch queue blue --type=merge -p '{"spec": {"resources": {"gpu": {"quota": 4, "limit": 4}}}}'"#);
    cluster
        .lab
        .sh(r#"kubectl patch queue red --type=merge -p '{"spec": {"resources": {"gpu": {"quota": 0}}}}'"#);
    // A new leader has forgotten the refusal.
    assert!(cluster.lab.signal("scheduler", "TERM"));
    cluster.start("scheduler", "");
    cluster.create([in_queue("blue", "greedy", gpus(4))]);
    cluster.lab.wait_for(
        "grep -c 'eviction of default/red-3 was refused' scheduler.log",
        "2",
    );
    cluster.wait_for_reason("greedy", "Unschedulable", "too little gpu");
    cluster.wait_for_evicted("");

    // Which shares are on which device outlasts a restart.
    cluster.delete("--all");
    let share = |name: &str, key: &str, amount: &str| {
        with(
            in_queue("red", name, cores(1)),
            json!({ "metadata": { "annotations": { key: amount } } }),
        )
    };
    cluster.create([
        in_queue("red", "whole", gpus(2)),
        share("a", "gpu-fraction", "0.6"),
        share("b", "gpu-fraction", "0.7"),
    ]);
    cluster.wait_for_nodes("a b whole", "n1 n1 n1");
    assert!(cluster.lab.signal("scheduler", "TERM"));
    cluster.start("scheduler", "");
    cluster.create([
        share("c", "gpu-fraction", "0.5"),
        share("d", "gpu-memory", "16000"),
        share("e", "gpu-fraction", "half"),
    ]);
    cluster.wait_for_reason("c", "Unschedulable", "no gpu with that share free");
    cluster.wait_for_reason("e", "Invalid", "not a number from 0.001 to 1");
    cluster.wait_for_nodes("d", "n1");
    let devices = cluster.lab.sh(&column(
        "a b d",
        ".metadata.annotations.ebbtide/gpu-devices",
    ));
    let devices: Vec<&str> = devices.lines().collect();
    assert!(
        devices[0] == devices[2] && devices[0] != devices[1],
        "{devices:?}"
    );
}

#[test]
#[ignore = "needs root, and EBBTIDE_TEST_KUBERNETES"]
fn gangs_keep_to_their_topology_whether_a_group_or_an_owner_makes_them() {
    let mut cluster = Kubernetes::new();
    cluster.start("scheduler", "");
    cluster.install_objects();
    let racked = |name: &str| node(name, 16, 2, json!({ "zone": "z", "rack": &name[..1] }));
    cluster.create(["a1", "b1", "b2", "c1", "c2", "c3"].map(racked));
    let levels = json!({ "levels": [{ "nodeLabel": "zone" }, { "nodeLabel": "rack" }] });
    cluster.install_kinds("Namespaced", &[["kubeflow.org", "v1", "PyTorchJob"]]);
    cluster.create([
        json!({ "apiVersion": "kai.scheduler/v1alpha1", "kind": "Topology", "metadata": { "name": "hall" }, "spec": levels }),
        queue("default-queue", None, -1, -1),
        ]);
    let racks = |cluster: &Kubernetes, pods: &str, expected: &str| {
        cluster.lab.wait_for(
            &format!("{} | cut -c1 | xargs", column(pods, ".spec.nodeName")),
            expected,
        );
    };
    let in_a_rack = json!({ "topology": "hall", "requiredTopologyLevel": "rack" });
    cluster.create([pod_group(
        "wide",
        json!({ "minMember": 4, "topologyConstraint": in_a_rack }),
    )]);
    cluster.create((0..4).map(|index| member("wide", index, gpus(2))));
    cluster.wait_for_reason(
        "wide-0",
        "Unschedulable",
        "It needs one rack with room for 4 tasks",
    );
    cluster
        .lab
        .sh(r#"kubectl patch podgroup wide --type=merge -p '{"spec": {"minMember": 3}}'"#);
    racks(&cluster, "-l of=wide", "c c c <");
    cluster.delete("--all");

    let part = |name: &str, size: u32| json!({ "name": name, "minMember": size, "parent": "all", "topologyConstraint": in_a_rack });
    let in_part = |(index, part): (u32, &str)| {
        with(
            member("parts", index, gpus(2)),
            json!({ "metadata": { "labels": { "kai.scheduler/subgroup-name": part } } }),
        )
    };
    cluster.create([pod_group(
        "parts",
        json!({ "minMember": 5, "subGroups": [part("two", 2), part("three", 3), { "name": "all" }] }),
    )]);
    cluster.create(
        (0..)
            .zip(["two", "three", "two", "three", "three"])
            .map(in_part),
    );
    racks(&cluster, "-l of=parts", "b c b c c");
    cluster.delete("--all");

    let annotations = json!({ "kai.scheduler/topology": "hall", "kai.scheduler/segment-size": "2", "kai.scheduler/segment-topology-required-placement": "rack" });
    let roles = json!({ "pytorchReplicaSpecs": { "Master": {}, "Worker": { "replicas": 4 } } });
    let template = json!({ "spec": { "restartPolicy": "Never", "containers": [{ "name": "main", "image": "none" }] } });
    let batch = json!({ "name": "batch", "annotations": { "kai.scheduler/batch-min-member": "2" }, "labels": { "kai.scheduler/queue": "late" } });
    cluster.create([
        json!({ "apiVersion": "kubeflow.org/v1", "kind": "PyTorchJob", "metadata": { "name": "torch", "annotations": annotations }, "spec": roles }),
        json!({ "apiVersion": "batch/v1", "kind": "Job", "metadata": batch, "spec": { "template": template } }),
    ]);
    let owned = |[version, kind, owner]: [&str; 3], name: &str, amounts: Value, labels: Value| {
        let reference = json!({ "apiVersion": version, "kind": kind, "name": owner, "uid": owner, "controller": true });
        pod(
            name,
            amounts,
            json!({ "metadata": { "ownerReferences": [reference], "labels": labels } }),
        )
    };
    let replica = |role: &str, index: u32| {
        let labels = json!({ "training.kubeflow.org/replica-type": role, "training.kubeflow.org/replica-index": index.to_string(), "of": role });
        owned(
            ["kubeflow.org/v1", "PyTorchJob", "torch"],
            &format!("{role}-{index}"),
            gpus(2),
            labels,
        )
    };
    cluster.create((0..4).map(|index| replica("worker", index)));
    cluster.wait_for_reason("worker-3", "WaitingForGang", "needs 5 pods, and 4 can");
    cluster.create([replica("master", 0)]);
    cluster.lab.wait_for(
        &format!(
            "{} | cut -c1 | uniq -c | xargs -n2 | sort | xargs",
            column("-l of=worker", ".spec.nodeName")
        ),
        "2 b 2 c",
    );

    let of_batch = |name: &str| owned(["batch/v1", "Job", "batch"], name, cores(1), json!({}));
    cluster.create([of_batch("batch-0")]);
    cluster.wait_for_reason("batch-0", "Invalid", "The queue late does not exist");
    cluster.create([queue("late", None, 0, -1)]);
    cluster.wait_for_reason("batch-0", "WaitingForGang", "needs 2 pods");
    cluster.create([of_batch("batch-1")]);
    cluster.lab.wait_for(
        "kubectl get events | grep -c 'Assigned default/batch-'",
        "2",
    );
}
