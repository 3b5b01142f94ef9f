//! The scheduler does no harm to other schedulers' pods, to owners' deadlines or to gangs that are
//! winding down.

use serde_json::{Value, json};

use super::{Kubernetes, annotated, container, cores, member, node, pod, pod_group, with};
use crate::support::{dear_until, unix_seconds};

fn set_status(cluster: &Kubernetes, pod: &str, status: Value) {
    let patch = json!({ "status": status });
    cluster.lab.sh(&format!(
        "kubectl patch pod {pod} --subresource status --type merge -p '{patch}'"
    ));
}

#[test]
#[ignore = "needs root, and EBBTIDE_TEST_KUBERNETES"]
fn the_room_that_another_scheduler_makes_is_left_to_it() {
    let mut cluster = Kubernetes::new();
    cluster.create([
        node("only", 8, 0, json!({})),
        pod("first", cores(4), json!({})),
        pod("second", cores(4), json!({})),
    ]);
    // No proxy listens there, and none is needed for loopback.
    cluster.lab.start(
        "scheduler",
        "env HTTPS_PROXY=http://127.0.0.1:9 KUBECONFIG=own ebbtide steer kubernetes",
    );
    cluster.wait_for_nodes("first second", "only only");
    cluster.create([pod(
        "theirs",
        cores(6),
        json!({ "spec": { "schedulerName": "other" } }),
    )]);
    set_status(&cluster, "theirs", json!({ "nominatedNodeName": "only" }));
    cluster.delete("first");
    cluster.create([
        pod("refill", cores(4), json!({})),
        pod("small", cores(2), json!({})),
    ]);
    cluster.wait_for_reason("small", "Unschedulable", "");
    cluster.delete("second");
    cluster.wait_for_nodes("refill small", "- only");
    cluster.delete("theirs");
    cluster.wait_for_nodes("refill", "only");
    assert_eq!(
        cluster
            .lab
            .run("grep -c 'more than it has' scheduler.log")
            .1,
        "0"
    );
}

#[test]
#[ignore = "needs root, and EBBTIDE_TEST_KUBERNETES"]
fn no_hold_makes_a_job_miss_its_deadline() {
    let mut cluster = Kubernetes::new();
    cluster.create([node("only", 64, 0, json!({}))]);
    cluster.lab.write(
        "prices.csv",
        &dear_until((unix_seconds() / 3600 + 3) * 3600),
    );
    for (name, deadline, limit) in [
        ("tight", 7200, Some(3600)),
        ("vague", 30_000, None),
        ("roomy", 90_000, Some(3600)),
    ] {
        let template = json!({ "spec": { "restartPolicy": "Never", "containers": [container("main", cores(1))] } });
        let spec = json!({ "activeDeadlineSeconds": deadline, "template": template });
        cluster.create([
            json!({ "apiVersion": "batch/v1", "kind": "Job", "metadata": { "name": name }, "spec": spec }),
        ]);
        let uid = cluster.lab.sh(&format!(
            "kubectl get job {name} -o jsonpath='{{.metadata.uid}}'"
        ));
        let owner = json!({ "apiVersion": "batch/v1", "kind": "Job", "name": name, "uid": uid, "controller": true });
        let changes = json!({ "metadata": { "ownerReferences": [owner] }, "spec": { "activeDeadlineSeconds": limit } });
        cluster.create([with(
            pod(name, cores(16), changes),
            annotated(json!({ "ebbtide/max-delay": "12h" })),
        )]);
    }
    cluster.start("scheduler", "--prices prices.csv");
    cluster.wait_for_nodes("tight vague", "only only");
    cluster.wait_for_reason("roomy", "HeldForPrice", "until");
    cluster
        .lab
        .sh(r#"kubectl patch job roomy -p '{"spec": {"activeDeadlineSeconds": 3700}}'"#);
    cluster.wait_for_nodes("roomy", "only");
}

#[test]
#[ignore = "needs root, and EBBTIDE_TEST_KUBERNETES"]
fn a_gang_outlives_the_deletion_of_its_succeeded_pod() {
    let mut cluster = Kubernetes::new();
    cluster.install_objects();
    let gang = |name: &str, grace: &str| {
        let group = pod_group(
            name,
            json!({ "minMember": 2, "stalenessGracePeriod": grace }),
        );
        [group, member(name, 0, cores(1)), member(name, 1, cores(1))]
    };
    cluster.create([node("only", 16, 0, json!({}))]);
    cluster.create(
        [
            gang("done", "1s"),
            gang("broken", "2s"),
            gang("patient", "-1s"),
        ]
        .concat(),
    );
    cluster.start("first", "");
    cluster.wait_for_nodes("done-1 broken-1 patient-1", "only only only");
    set_status(&cluster, "done-0", json!({ "phase": "Succeeded" }));
    cluster.delete("done-0 broken-0 patient-0");
    cluster.wait_for_evicted("broken-1");

    // Nor does a new leader, which has not seen how the pod ended, evict the other.
    cluster.lab.signal("first", "TERM");
    cluster.start("second", "");
    cluster.create(gang("later", "2s"));
    cluster.wait_for_nodes("later-1", "only");
    cluster.delete("later-0");
    cluster.wait_for_evicted("broken-1 later-1");
    cluster.create([member("done", 2, cores(1))]);
    cluster.wait_for_nodes("done-2", "only");

    // A gang that has no pod for a while still counts the one that succeeded.
    cluster.create(gang("empty", "2s"));
    cluster.wait_for_nodes("empty-0 empty-1", "only only");
    set_status(&cluster, "empty-0", json!({ "phase": "Succeeded" }));
    cluster.delete("empty-0 empty-1");
    cluster.lab.sh("sleep 1");
    cluster.create([member("empty", 2, cores(1))]);
    cluster.wait_for_nodes("empty-2", "only");
}

#[test]
#[ignore = "needs root, and EBBTIDE_TEST_KUBERNETES"]
fn what_is_asked_of_kai_is_honoured_or_named() {
    let mut cluster = Kubernetes::new();
    cluster.install_objects();
    cluster.create([
        node("only", 4, 0, json!({})),
        pod_group("odd", json!({ "minMember": 1, "schedulingBackoff": 1 })),
    ]);
    cluster.create([with(
        member("odd", 0, cores(4)),
        annotated(json!({ "kai.scheduler/of-tomorrow": "yes" })),
    )]);
    cluster.start("scheduler", "");
    cluster.wait_for_nodes("odd-0", "only");
    let events = "kubectl get events --field-selector reason=NotHonoured";
    cluster.lab.wait_for(
        &format!(
            "{events} | grep -c 'annotation kai.scheduler/of-tomorrow.*spec.schedulingBackoff of the PodGroup'"
        ),
        "1",
    );

    cluster.create([with(
        pod("lone", json!({}), json!({})),
        annotated(json!({ "kai.scheduler/batch-min-member": "5" })),
    )]);
    cluster.lab.wait_for(
        &format!("{events} | grep -c 'batch-min-member where it stands'"),
        "1",
    );
    cluster.delete("lone");

    let urgent = pod(
        "urgent",
        cores(4),
        json!({ "metadata": { "labels": { "priorityClassName": "build" } } }),
    );
    let created = unix_seconds();
    cluster.create([with(
        urgent,
        annotated(json!({ "kai.scheduler/preemption-delay": "5s" })),
    )]);
    cluster.lab.wait_for(
        "kubectl get events | grep -c -m 1 'By its preemption delay'",
        "1",
    );
    cluster.wait_for_evicted("odd-0");
    assert!(unix_seconds() >= created + 5);
}
