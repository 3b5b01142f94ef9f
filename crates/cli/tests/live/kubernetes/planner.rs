//! The planner alone, with the rights that the chart gives it.

use serde_json::{Value, json};

use super::{Kubernetes, annotated, container, cores, labelled, node, object, pod, with, workload};
use crate::dashboard::monitoring::check_names;
use crate::support::{REPOSITORY, dear_until, unix_seconds};

const KUEUE: &str = "kueue.x-k8s.io/v1beta2";
const STATES: &str = ".status.admissionChecks[*].state";
const HELD_UNTIL: &str = ".metadata.annotations.ebbtide/held-until";

/// Kueue does not run here, so this does what it would once it has found quota.
fn reserve_quota(cluster: &Kubernetes, name: &str) {
    let pending = |name: &str| json!({ "name": name, "state": "Pending", "message": "" });
    let status = json!({ "conditions": [{ "type": "QuotaReserved", "status": "True" }], "admissionChecks": [pending("other"), pending("prices")] });
    cluster.lab.sh(&format!(
        "kubectl patch workload {name} --subresource status --type merge -p '{}'",
        json!({ "status": status })
    ));
}

/// A Job, a pod and a Workload.
fn submit(cluster: &Kubernetes, name: &str, delay: &str) {
    let own = json!({ "schedulerName": "default-scheduler", "activeDeadlineSeconds": 7200, "containers": [container("main", cores(8))] });
    let gates =
        json!({ "schedulingGates": [{ "name": "ebbtide/prices" }, { "name": "other.test/gate" }] });
    let objects: [Value; 3] = [
        with(
            workload("Job", name, json!({ "suspend": true }), own.clone()),
            labelled(json!({ "ebbtide/hold": "true" })),
        ),
        pod(name, cores(8), json!({ "spec": with(own.clone(), gates) })),
        object(
            KUEUE,
            "Workload",
            name,
            json!({ "podSets": [{ "name": "main", "count": 2, "template": { "spec": own } }] }),
        ),
    ];
    cluster.create(objects.map(|own| with(own, annotated(json!({ "ebbtide/max-delay": delay })))));
    reserve_quota(cluster, name);
}

#[track_caller]
fn wait_for_release(cluster: &Kubernetes, name: &str) {
    cluster.wait_for_field(
        &format!("job {name}"),
        ".spec.suspend}{.metadata.labels.ebbtide/hold",
        "false",
    );
    cluster.wait_for_field(
        &format!("pod {name}"),
        ".spec.schedulingGates[*].name",
        "other.test/gate",
    );
    cluster.wait_for_field(
        &format!("workload {name}"),
        &format!("{STATES}}}{{{HELD_UNTIL}"),
        "Pending Ready",
    );
}

#[test]
#[ignore = "needs root, curl, and EBBTIDE_TEST_KUBERNETES"]
fn jobs_gated_pods_and_kueue_workloads_wait_for_cheaper_hours_and_one_command_frees_them() {
    let chart = format!("{REPOSITORY}/deploy/kubernetes/chart");
    let mut cluster = Kubernetes::with_rights_from(&format!(
        "helm install ebbtide {chart} -n ebbtide-system --create-namespace --set plannerOnly=true"
    ));
    cluster.install_kinds("Namespaced", &[["kueue.x-k8s.io", "v1beta2", "Workload"]]);
    cluster.install_kinds(
        "Cluster",
        &[["kueue.x-k8s.io", "v1beta2", "AdmissionCheck"]],
    );
    cluster.create([
        node("only", 128, 0, json!({})),
        object(
            KUEUE,
            "AdmissionCheck",
            "prices",
            json!({ "controllerName": "ebbtide/prices" }),
        ),
        with(
            workload("Job", "by-hand", json!({ "suspend": true }), json!({})),
            labelled(json!({ "ebbtide/hold": "false" })),
        ),
    ]);
    let cheap_from = (unix_seconds() / 3600 + 3) * 3600;
    let dear = dear_until(cheap_from);
    cluster.lab.write("prices.csv", &dear);
    cluster
        .lab
        .refuses("ebbtide steer kubernetes --planner-only", "needs prices");
    cluster.start("planner", "--planner-only --prices prices.csv");
    cluster.wait_for_field(
        "admissioncheck prices",
        ".status.conditions[0].type",
        "Active",
    );

    submit(&cluster, "patient", "12h");
    submit(&cluster, "urgent", "0");
    wait_for_release(&cluster, "urgent");
    cluster.wait_for_field(
        "workload patient",
        &format!(".spec.active}} {{{HELD_UNTIL}"),
        &format!(
            "false {}",
            jiff::Timestamp::from_second(cheap_from).unwrap()
        ),
    );
    cluster.lab.wait_for("ebbtide steer status | grep -c -e '^Jobs: 3 held' -e 'held 3 jobs, for an expected saving of .*[1-9]'", "2");
    check_names(&cluster.lab.sh("curl -s 127.0.0.1:7819/metrics"), true);
    cluster
        .lab
        .write("prices.csv", &dear_until(unix_seconds() / 3600 * 3600));
    wait_for_release(&cluster, "patient");
    cluster.wait_for_field("workload patient", ".spec.active", "true");

    cluster.lab.signal("planner", "KILL");
    submit(&cluster, "orphan", "12h");
    assert_eq!(
        cluster.lab.sh("ebbtide steer kubernetes --release-all"),
        "Released 3."
    );
    wait_for_release(&cluster, "orphan");
    cluster.wait_for_field("job by-hand", ".spec.suspend", "true");
}
