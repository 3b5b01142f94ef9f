//! The chart and its image on a real kubelet, where pods really run.

use serde_json::{Value, json};

use super::{Kubernetes, annotated, gpus, pod, with, workload};
use crate::support::REPOSITORY;

/// It writes down the GPUs that it is told of, and stays.
fn reporter(amounts: Value) -> Value {
    let script = "echo $NVIDIA_VISIBLE_DEVICES $GPU_PORTION; trap exit TERM; sleep 600 & wait";
    json!({ "name": "main", "image": "busybox:glibc", "command": ["sh", "-c", script], "resources": { "limits": amounts } })
}

fn report_of(cluster: &Kubernetes, pod: &str) -> String {
    cluster.wait_for_field(&format!("pod {pod}"), ".status.phase", "Running");
    cluster
        .lab
        .wait_for(&format!("kubectl logs {pod} | grep -c GPU-"), "1");
    cluster.lab.sh(&format!("kubectl logs {pod}"))
}

#[test]
#[ignore = "needs root, cgroups v1, busybox, EBBTIDE_TEST_KUBERNETES, EBBTIDE_TEST_CONTAINERD and EBBTIDE_TEST_CLIENTS"]
fn the_chart_runs_jobs_and_shares_a_gpu_that_no_whole_pod_gets() {
    let [runtime, clients] = ["EBBTIDE_TEST_CONTAINERD", "EBBTIDE_TEST_CLIENTS"]
        .map(|name| std::env::var(name).expect(name));
    let mut cluster = Kubernetes::bare("FOR_PODS=1");
    let deploy = format!("{REPOSITORY}/deploy/kubernetes");
    cluster.lab.sh(&format!(
        "{deploy}/manifest.sh | diff - {deploy}/scheduler.yaml"
    ));
    cluster.lab.sh(&format!(
        "{deploy}/image.sh bin/ebbtide ebbtide:test >rig/ebbtide.tar"
    ));
    cluster.lab.start(
        "kubelet",
        &format!("env PYTHON={clients}/bin/python {REPOSITORY}/rigs/kubelet/up.sh rig {runtime}"),
    );
    cluster.start_controllers();
    cluster.wait_for_field("node real", r".status.allocatable.nvidia\.com/gpu", "2");
    // No proxy leads from a service's address to its servers here.
    let port = json!([{ "name": "KUBERNETES_SERVICE_PORT", "value": "6443" }]);
    cluster.lab.sh(&format!(
        "helm install ebbtide {deploy}/chart -n ebbtide-system --create-namespace --set image=ebbtide:test --set-json 'extraEnv={port}'"
    ));
    // Some scheduler must place the scheduler.
    cluster.lab.sh(&format!(
        "{REPOSITORY}/rigs/kubernetes.sh rig start-scheduler"
    ));
    cluster.wait_for_field(
        "deployment ebbtide -n ebbtide-system",
        ".status.readyReplicas",
        "2",
    );

    let brief = json!({ "containers": [{ "name": "main", "image": "busybox:glibc", "command": ["true"] }] });
    let gang = workload(
        "Job",
        "gang",
        json!({ "parallelism": 2, "completions": 2 }),
        brief,
    );
    cluster.create([with(
        gang,
        annotated(json!({ "kai.scheduler/batch-min-member": "2" })),
    )]);
    cluster.wait_for_field("job gang", ".status.succeeded", "2");

    let running = |name: &str, amounts| {
        pod(
            name,
            json!({}),
            json!({ "spec": { "containers": [reporter(amounts)] } }),
        )
    };
    let half = |name: &str| {
        with(
            running(name, json!({})),
            annotated(json!({ "gpu-fraction": "0.5" })),
        )
    };
    // This one is as KAI's webhook leaves it.
    let variable = |name| json!({ "name": name, "valueFrom": { "configMapKeyRef": { "name": "kai-0", "key": name } } });
    let reading = json!({ "env": [variable("NVIDIA_VISIBLE_DEVICES"), variable("GPU_PORTION")], "envFrom": [{ "configMapRef": { "name": "kai-0-evar" } }] });
    let by_kai = json!({ "containers": [with(reporter(json!({})), reading)], "volumes": [{ "name": "kai", "configMap": { "name": "kai-0" } }] });
    let by_kai = with(
        annotated(json!({ "runai/shared-gpu-configmap": "kai" })),
        json!({ "spec": by_kai }),
    );
    cluster.create([
        half("plain"),
        with(half("kai"), by_kai),
        running("whole", gpus(1)),
    ]);
    let [plain, kai, whole] = ["plain", "kai", "whole"].map(|pod| report_of(&cluster, pod));
    assert!(
        plain == kai && plain.ends_with(" 0.50") && !plain.contains(&whole),
        "{plain}, {kai}, {whole}"
    );

    cluster.create([running("next", gpus(1))]);
    cluster.wait_for_reason("next", "Unschedulable", "too little gpu");
    cluster.lab.sh("kubectl delete pod plain kai");
    assert!(plain.starts_with(&report_of(&cluster, "next")));
}
