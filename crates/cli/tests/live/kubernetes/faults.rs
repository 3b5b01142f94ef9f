//! Refusals, broken watches and dead leaders.

use serde_json::{Value, json};

use super::{Kubernetes, cores, member, node, pod, pod_group, with};
use crate::support::REPOSITORY;

/// Makes the API server refuse each binding of which `condition` holds, and waits until it does.
fn refuse_bindings(cluster: &Kubernetes, condition: &str) {
    let rule = json!({ "apiGroups": [""], "apiVersions": ["v1"], "operations": ["CREATE"], "resources": ["pods/binding"] });
    let object = |kind: &str, spec: Value| json!({ "apiVersion": "admissionregistration.k8s.io/v1", "kind": kind, "metadata": { "name": "veto" }, "spec": spec });
    let validation = json!({ "expression": format!("!(request.name == 'probe' || {condition})"), "message": "vetoed" });
    cluster.create([
        object(
            "ValidatingAdmissionPolicy",
            json!({ "matchConstraints": { "resourceRules": [rule] }, "validations": [validation] }),
        ),
        object(
            "ValidatingAdmissionPolicyBinding",
            json!({ "policyName": "veto", "validationActions": ["Deny"] }),
        ),
    ]);
    cluster.lab.write("probe.json", r#"{"apiVersion": "v1", "kind": "Binding", "metadata": {"name": "probe"}, "target": {"name": "none"}}"#);
    cluster.lab.wait_for("kubectl create --raw /api/v1/namespaces/default/pods/probe/binding -f probe.json 2>&1 | grep -c vetoed", "1");
}

#[test]
#[ignore = "needs root, and EBBTIDE_TEST_KUBERNETES"]
fn refusals_block_nobody_and_another_replica_finishes_half_a_gang() {
    let mut cluster = Kubernetes::new();
    cluster.install_objects();
    cluster.create([node("bad", 4, 0, json!({})), node("good", 8, 0, json!({}))]);
    let halves = "!request.dryRun && request.name in ['half-2', 'half-3']";
    refuse_bindings(
        &cluster,
        &format!("object.target.name == 'bad' || request.name in ['cursed', 'pair-1'] || {halves}"),
    );
    cluster.create([
        pod("cursed", cores(8), json!({})),
        pod("second", cores(8), json!({})),
    ]);
    cluster.start("first", "--lease-duration 4s");
    cluster.wait_for_nodes("cursed second", "- good");
    cluster.delete("cursed second");
    // The tighter node is tried first.
    cluster.create([pod("unlucky", cores(1), json!({}))]);
    cluster.wait_for_nodes("unlucky", "good");
    cluster.lab.sh(
        "grep 'binding default/unlucky to bad was refused' first.log && kubectl delete node bad",
    );
    cluster.create([
        pod_group("pair", json!({ "minMember": 2 })),
        member("pair", 0, cores(1)),
        member("pair", 1, cores(1)),
    ]);
    cluster
        .lab
        .wait_for("grep -c 'default/pair-1 .* waits for 4s' first.log", "1");
    cluster.wait_for_reason("pair-1", "BindRefused", "vetoed");
    cluster.wait_for_nodes("-l of=pair", "- -");
    cluster.delete("--all");

    // Nobody is evicted for a pod that could not be bound, and a gang that is evicted goes whole.
    let urgent = |name: &str| {
        pod(
            name,
            cores(8),
            json!({ "metadata": { "labels": { "priorityClassName": "build" } } }),
        )
    };
    let seated = |index: u32| {
        with(
            member("whole", index, cores(2)),
            json!({ "spec": { "nodeName": "good" } }),
        )
    };
    cluster.create(
        [pod_group("whole", json!({ "minMember": 3 }))]
            .into_iter()
            .chain((0..3).map(seated))
            .chain([urgent("cursed")]),
    );
    cluster.wait_for_reason("cursed", "BindRefused", "vetoed");
    cluster.wait_for_evicted("");
    cluster.create([urgent("welcome")]);
    cluster.wait_for_evicted("whole-0 whole-1 whole-2");
    cluster.delete("--all");

    // This one has a service account, as in a pod.
    let secrets = "/run/secrets/kubernetes.io/serviceaccount";
    cluster.lab.write("in-pod.sh", &format!(
        "mount -t tmpfs none /run; mkdir -p {secrets}; cp token {secrets}; cp rig/server.crt {secrets}/ca.crt; printf ebbtide-system >{secrets}/namespace
         exec env -u KUBECONFIG KUBERNETES_SERVICE_HOST=127.0.0.1 KUBERNETES_SERVICE_PORT=6443 ebbtide steer kubernetes"
    ));
    cluster
        .lab
        .start("second", "unshare --mount sh -e in-pod.sh");
    cluster.lab.wait_for("grep -c 'stands by' second.log", "1");
    cluster.create(
        [pod_group("half", json!({ "minMember": 4 }))]
            .into_iter()
            .chain((0..4).map(|index| member("half", index, cores(2)))),
    );
    cluster.wait_for_nodes("-l of=half", "good good - -");
    assert_eq!(cluster.lab.sh("grep -c leading second.log; true"), "0");
    cluster.lab.signal("first", "KILL");
    cluster
        .lab
        .sh("kubectl delete validatingadmissionpolicybinding veto");
    cluster.create([pod("latecomer", cores(4), json!({}))]);
    cluster.wait_for_nodes("-l of=half", "good good good good");
    cluster.wait_for_reason("latecomer", "Unschedulable", "too little cpu");

    // The service account may keep what the scheduler has learned.
    cluster.lab.signal("second", "TERM");
    let stored = "kubectl -n ebbtide-system get configmap ebbtide-memory -o 'jsonpath={.binaryData.scheduler\\.json\\.gz}'";
    cluster.lab.wait_for(
        &format!("{stored} | base64 -d | gunzip | cut -c -12"),
        "{\"version\":1",
    );
}

#[test]
#[ignore = "needs root, and EBBTIDE_TEST_KUBERNETES"]
fn what_was_missed_in_an_expired_watch_or_an_outage_is_caught_up() {
    let mut cluster = Kubernetes::new();
    let rig = |cluster: &Kubernetes, action: &str| {
        cluster
            .lab
            .sh(&format!("{REPOSITORY}/rigs/kubernetes.sh rig {action}"))
    };
    cluster.lab.refuses(
        "KUBECONFIG=own ebbtide steer kubernetes --scheduler-name other",
        "cannot take the Lease other",
    );
    cluster.start("scheduler", "--lease-duration 1m");
    cluster.create([node("n1", 4, 0, json!({})), pod("old", cores(4), json!({}))]);
    cluster.wait_for_nodes("old", "n1");

    // A new API server remembers no change from before its start.
    let signal = |cluster: &Kubernetes, name: &str| {
        cluster.lab.sh(&format!(
            "kill -{name} {}",
            cluster.lab.process_id("scheduler")
        ))
    };
    signal(&cluster, "STOP");
    rig(&cluster, "stop-api");
    rig(&cluster, "start-api");
    cluster.delete("old");
    cluster.create([pod("new", cores(4), json!({}))]);
    signal(&cluster, "CONT");
    cluster.wait_for_nodes("new", "n1");
    cluster
        .lab
        .wait_for("grep -c 'watch of pods .* has expired' scheduler.log", "1");

    cluster.lab.signal("scheduler", "TERM");
    cluster.start("brief", "--lease-duration 3s");
    cluster.lab.wait_for("grep -c leading brief.log", "1");
    rig(&cluster, "stop-api");
    cluster
        .lab
        .wait_for("grep -c 'no longer leads' brief.log", "1");
    rig(&cluster, "start-api");
    cluster.create([pod("last", cores(4), json!({}))]);
    cluster.wait_for_reason("last", "Unschedulable", "too little cpu");
    cluster.delete("new");
    cluster.wait_for_nodes("last", "n1");
}
