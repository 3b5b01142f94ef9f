//! Ordinary workloads, under the real controller manager and beside the real kube-scheduler.

use serde_json::{Value, json};

use super::{Kubernetes, cores, labelled, node, object, pod, with, workload};
use crate::support::REPOSITORY;

/// The first letter of a node's name is its zone.
fn cluster_of(nodes: &[&str]) -> Kubernetes {
    let mut cluster = Kubernetes::new();
    cluster.create(
        nodes
            .iter()
            .map(|name| node(name, 16, 0, json!({ "host": name, "zone": &name[..1] }))),
    );
    cluster.start_controllers();
    cluster.start("scheduler", "");
    cluster
}

fn term(key: &str, workload: &str) -> Value {
    json!({ "topologyKey": key, "labelSelector": { "matchLabels": { "of": workload } } })
}

fn required(kind: &str, term: Value) -> Value {
    json!({ "affinity": { kind: { "requiredDuringSchedulingIgnoredDuringExecution": [term] } } })
}

fn preferred(kind: &str, term: Value) -> Value {
    json!({ "affinity": { kind: { "preferredDuringSchedulingIgnoredDuringExecution": [with(json!({ "weight": 50 }), term)] } } })
}

#[test]
#[ignore = "needs root, and EBBTIDE_TEST_KUBERNETES"]
fn deployments_keep_apart_together_and_spread_as_they_ask_or_prefer() {
    let cluster = cluster_of(&["a1", "a2", "b1"]);
    let deployment = |name: &str, replicas: u32, pod| {
        workload("Deployment", name, json!({ "replicas": replicas }), pod)
    };
    let spread = |name, how| json!({ "topologySpreadConstraints": [with(term("zone", name), json!({ "maxSkew": 1, "whenUnsatisfiable": how }))] });
    let on_a2 = json!({ "preference": { "matchExpressions": [{ "key": "host", "operator": "In", "values": ["a2"] }] } });
    cluster.create([
        deployment(
            "apart",
            4,
            required("podAntiAffinity", term("host", "apart")),
        ),
        deployment("near", 2, required("podAffinity", term("host", "anchor"))),
        deployment("even", 4, spread("even", "DoNotSchedule")),
        deployment("soft", 2, spread("soft", "ScheduleAnyway")),
        deployment(
            "shy",
            3,
            preferred(
                "podAntiAffinity",
                json!({ "podAffinityTerm": term("host", "shy") }),
            ),
        ),
        deployment("fond", 2, preferred("nodeAffinity", on_a2)),
    ]);
    cluster.wait_for_sorted_nodes("-l of=apart", "- a1 a2 b1");
    cluster.wait_for_sorted_nodes("-l of=shy", "a1 a2 b1");
    cluster.wait_for_sorted_nodes("-l of=fond", "a2 a2");
    let zones = |name| {
        format!(
            "{} | cut -c1 | sort | xargs",
            super::column(&format!("-l of={name}"), ".spec.nodeName")
        )
    };
    cluster.lab.wait_for(&zones("even"), "a a b b");
    cluster.lab.wait_for(&zones("soft"), "a b");
    cluster.lab.wait_for(
        "kubectl get events | grep -c 'no neighbour that its affinity asks for on 3 nodes'",
        "2",
    );
    cluster.create([deployment(
        "anchor",
        1,
        json!({ "nodeName": "b1", "schedulerName": "other" }),
    )]);
    cluster.wait_for_sorted_nodes("-l of=near", "b1 b1");

    // A pod is evicted for the anti-affinity of a more urgent one, which is bound once it has gone.
    cluster.create([with(
        pod("noisy", cores(1), json!({ "spec": { "nodeName": "a1" } })),
        labelled(json!({ "of": "noise" })),
    )]);
    let quiet = with(
        required("podAntiAffinity", term("zone", "noise")),
        json!({ "nodeSelector": { "host": "a2" } }),
    );
    cluster.create([with(
        pod("quiet", cores(1), json!({ "spec": quiet })),
        labelled(json!({ "priorityClassName": "build" })),
    )]);
    cluster.wait_for_evicted("noisy");
    cluster.wait_for_reason("quiet", "WaitingForEviction", "in its way");
    cluster.delete("noisy");
    cluster.wait_for_nodes("quiet", "a2");

    cluster.lab.sh("kubectl cordon b1");
    cluster.create([
        workload("DaemonSet", "everywhere", json!({}), json!({})),
        deployment("barred", 1, json!({ "nodeSelector": { "zone": "b" } })),
    ]);
    cluster.wait_for_sorted_nodes("-l of=everywhere", "a1 a2 b1");
    cluster.wait_for_sorted_nodes("-l of=barred", "-");
}

#[test]
#[ignore = "needs root, and EBBTIDE_TEST_KUBERNETES"]
fn a_claim_that_waits_for_its_pod_gets_a_volume_or_has_one_made() {
    let cluster = cluster_of(&["a1", "a2", "b1"]);
    let class = |name: &str, provisioner: &str| {
        json!({
            "apiVersion": "storage.k8s.io/v1", "kind": "StorageClass", "metadata": { "name": name },
            "provisioner": provisioner, "volumeBindingMode": "WaitForFirstConsumer",
        })
    };
    let sort = |class: &str| json!({ "storageClassName": class, "accessModes": ["ReadWriteOnce"] });
    let volume = |name: &str, class: &str, host: &str| {
        let reach = json!({ "required": { "nodeSelectorTerms": [{ "matchExpressions": [{ "key": "host", "operator": "In", "values": [host] }] }] } });
        let spec = json!({ "capacity": { "storage": "1Gi" }, "local": { "path": "/data" }, "nodeAffinity": reach });
        object("v1", "PersistentVolume", name, with(sort(class), spec))
    };
    let claim = |class| {
        with(
            sort(class),
            json!({ "resources": { "requests": { "storage": "1Gi" } } }),
        )
    };
    let scratch = |class| json!({ "volumes": [{ "name": "scratch", "ephemeral": { "volumeClaimTemplate": { "spec": claim(class) } } }] });
    let in_b = json!({ "allowedTopologies": [{ "matchLabelExpressions": [{ "key": "zone", "values": ["b"] }] }] });
    cluster.create([
        class("local", "kubernetes.io/no-provisioner"),
        with(class("made", "disks.test"), in_b),
    ]);
    cluster.create(["a1", "a2", "b1"].map(|host| volume(host, "local", host)));
    let templates = json!([{ "metadata": { "name": "data" }, "spec": claim("local") }]);
    let stateful = json!({ "replicas": 4, "podManagementPolicy": "Parallel", "volumeClaimTemplates": templates });
    cluster.create([workload("StatefulSet", "db", stateful, json!({}))]);
    cluster.wait_for_sorted_nodes("-l of=db", "- a1 a2 b1");

    cluster.create([pod("fresh", cores(1), json!({ "spec": scratch("made") }))]);
    let selected = r".metadata.annotations.volume\.kubernetes\.io/selected-node";
    cluster.wait_for_field("pvc fresh-scratch", selected, "b1");
    cluster.wait_for_reason("fresh", "Preparing", "volumes and devices");
    // That is how a provisioner says that it cannot.
    cluster
        .lab
        .sh("kubectl annotate pvc fresh-scratch volume.kubernetes.io/selected-node-");
    cluster.lab.wait_for(
        "grep -c 'fresh-scratch could not be given a volume' scheduler.log",
        "1",
    );
    cluster.wait_for_field("pvc fresh-scratch", selected, "b1");
    let kept =
        json!({ "spec": { "claimRef": { "namespace": "default", "name": "fresh-scratch" } } });
    cluster.create([with(volume("new", "made", "b1"), kept)]);
    cluster.wait_for_nodes("fresh", "b1");

    // A gang that fills two nodes has one volume made for both.
    let both = json!({ "containers": [super::container("main", cores(10))], "volumes": [{ "name": "data", "persistentVolumeClaim": { "claimName": "both" } }] });
    let gang = super::annotated(json!({ "kai.scheduler/batch-min-member": "2" }));
    cluster.create([
        class("anywhere", "disks.test"),
        object("v1", "PersistentVolumeClaim", "both", claim("anywhere")),
        with(
            workload("Job", "gang", json!({ "parallelism": 2 }), both),
            gang,
        ),
    ]);
    cluster
        .lab
        .wait_for("kubectl get pvc both -o yaml | grep -c selected-node", "1");
}

#[test]
#[ignore = "needs root, and EBBTIDE_TEST_KUBERNETES"]
fn resource_claims_get_devices_that_count_for_queues_and_are_reclaimed() {
    let cluster = cluster_of(&["a1", "b1"]);
    cluster.install_objects();
    let resource = |kind: &str, name: &str, spec| object("resource.k8s.io/v1", kind, name, spec);
    let slice = |host: &str, memory: &str| {
        let device = |name| json!({ "name": name, "capacity": { "memory": { "value": memory } } });
        let pool = json!({ "name": host, "generation": 1, "resourceSliceCount": 1 });
        resource(
            "ResourceSlice",
            host,
            json!({ "driver": "gpu.test", "nodeName": host, "pool": pool, "devices": [device("one"), device("two")] }),
        )
    };
    let selecting =
        |expression: &str| json!({ "selectors": [{ "cel": { "expression": expression } }] });
    let claim = |more| json!({ "devices": { "requests": [{ "name": "gpu", "exactly": with(json!({ "deviceClassName": "gpu" }), more) }] } });
    let large = selecting("device.capacity['gpu.test'].memory.compareTo(quantity('40Gi')) >= 0");
    cluster.create([
        slice("a1", "16Gi"),
        slice("b1", "80Gi"),
        resource(
            "DeviceClass",
            "gpu",
            selecting("device.driver == 'gpu.test'"),
        ),
        resource(
            "ResourceClaimTemplate",
            "large",
            json!({ "spec": claim(large) }),
        ),
        resource("ResourceClaim", "shared", claim(json!({ "count": 2 }))),
        super::sharing::queue("default-queue", None, 4, 4),
    ]);
    let using =
        |kind: &str, name: &str| json!({ "resourceClaims": [{ "name": "gpu", kind: name }] });
    let job = |name, pod| workload("Job", name, json!({ "parallelism": 2 }), pod);
    cluster.create([job("train", using("resourceClaimTemplateName", "large"))]);
    cluster.wait_for_sorted_nodes("-l of=train", "b1 b1");
    cluster.create([job("pair", using("resourceClaimName", "shared"))]);
    cluster.wait_for_sorted_nodes("-l of=pair", "a1 a1");
    cluster.wait_for_field(
        "resourceclaim shared",
        ".status.allocation.devices.results[*].device",
        "one two",
    );
    cluster.wait_for_field(
        "queue default-queue",
        r".status.allocated.nvidia\.com/gpu",
        "4",
    );

    let urgent = pod(
        "urgent",
        cores(1),
        json!({ "spec": using("resourceClaimTemplateName", "large") }),
    );
    cluster.create([with(
        urgent,
        labelled(json!({ "priorityClassName": "build" })),
    )]);
    let leaving = "kubectl get pods --no-headers | grep Terminating | cut -d ' ' -f 1";
    cluster
        .lab
        .wait_for(&format!("{leaving} | cut -c -5"), "train");
    cluster.lab.sh(&format!(
        "kubectl delete pod --force --wait=false $({leaving})"
    ));
    cluster.wait_for_nodes("urgent", "b1");
    cluster.wait_for_evicted("");
}

#[test]
#[ignore = "needs root, python3, and EBBTIDE_TEST_KUBERNETES"]
fn kube_scheduler_agrees_on_every_random_pod() {
    let cluster = cluster_of(&["unused"]);
    cluster.lab.sh(&format!(
        "{REPOSITORY}/rigs/kubernetes.sh rig start-scheduler"
    ));
    let seeds = std::env::var("EBBTIDE_TEST_SEEDS").unwrap_or("0 12".into());
    println!(
        "{}",
        cluster.lab.sh(&format!(
            "python3 {REPOSITORY}/crates/cli/tests/live/kubernetes/judge.py {seeds}"
        ))
    );
}
