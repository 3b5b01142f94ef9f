//! KAI's newer fields, the statuses of its objects, and the gangs of other operators' workloads.

use serde_json::{Value, json};

use super::sharing::queue;
use super::{Kubernetes, cores, labelled, member, node, object, pod, pod_group, with};

#[test]
#[ignore = "needs root, and EBBTIDE_TEST_KUBERNETES"]
fn a_group_needs_only_some_subgroups_each_in_its_own_topology_and_says_how_it_stands() {
    let mut cluster = Kubernetes::new();
    cluster.install_objects();
    cluster.create(["ax", "ay", "bx", "by", "cx"].map(|name| {
        node(
            name,
            1,
            0,
            json!({ "rack": &name[..1], "rail": &name[1..] }),
        )
    }));
    let topology = |label: &str| {
        object(
            "kai.scheduler/v1alpha1",
            "Topology",
            label,
            json!({ "levels": [{ "nodeLabel": label, "alias": "close" }] }),
        )
    };
    let part = |name: &str, topology: &str| json!({ "name": name, "minMember": 2, "topologyConstraint": { "topology": topology, "requiredTopologyLevel": "close" } });
    let parts = [
        part("first", "rack"),
        part("second", "rail"),
        part("spare", "rack"),
    ];
    cluster.create([
        topology("rack"),
        topology("rail"),
        queue("lab", None, -1, -1),
        queue("team", Some("lab"), -1, -1),
    ]);
    cluster.create([pod_group(
        "some",
        json!({ "queue": "team", "minSubGroup": 2, "subGroups": parts }),
    )]);
    cluster.start("scheduler", "");
    let pair = |first: u32, part: &str| {
        [first, first + 1].map(|index| {
            with(
                member("some", index, cores(1)),
                labelled(json!({ "kai.scheduler/subgroup-name": part })),
            )
        })
    };
    cluster.create(pair(0, "first"));
    let message = ".status.schedulingConditions[0].message";
    cluster.wait_for_field(
        "podgroup some",
        message,
        "Its gang needs 4 pods, and 2 can be scheduled so far.",
    );
    cluster.create([pair(2, "second"), pair(4, "spare")].concat());
    cluster.wait_for_nodes("-l of=some", "ax ay bx cx - -");
    cluster.wait_for_field(
        "podgroup some",
        ".status.resourcesStatus",
        r#"{"allocated":{"cpu":"4"},"allocatedNonPreemptible":{},"requested":{"cpu":"6"}}"#,
    );
    cluster.wait_for_field(
        "queue lab",
        ".status.childQueues[0]}{.status.allocated.cpu",
        "team4",
    );
    cluster.create([node("bz", 1, 0, json!({ "rack": "b" }))]);
    cluster.wait_for_nodes("some-4 some-5", "by bz");
}

#[test]
#[ignore = "needs root, and EBBTIDE_TEST_KUBERNETES"]
fn room_is_kept_for_a_gang_that_small_pods_would_starve() {
    let mut cluster = Kubernetes::new();
    cluster.install_objects();
    cluster.lab.write(
        "cluster.toml",
        "name = 'lab'\n[[nodes]]\nnames = 'only'\nresources = { cpu = 4 }\n[sharing]\nkeep_room_after = '1s'",
    );
    cluster.start("scheduler", "--cluster cluster.toml");
    cluster.create([
        node("only", 4, 0, json!({})),
        pod("early", cores(1), json!({})),
    ]);
    cluster.wait_for_nodes("early", "only");
    cluster.create([
        pod_group("wide", json!({ "minMember": 2 })),
        member("wide", 0, cores(2)),
        member("wide", 1, cores(2)),
    ]);
    cluster.wait_for_reason("wide-0", "Unschedulable", "Room for 1 of the 2");
    cluster.lab.sh("sleep 1");
    cluster.create([pod("late", cores(1), json!({}))]);
    cluster.wait_for_reason("late", "RoomKeptForGang", "default.wide");
    cluster.delete("early");
    cluster.wait_for_nodes("wide-0 wide-1 late", "only only -");
}

fn owned_by(owner: &Value) -> Value {
    let name = &owner["metadata"]["name"];
    let reference = json!({ "apiVersion": owner["apiVersion"], "kind": owner["kind"], "name": name, "uid": name, "controller": true });
    json!({ "metadata": { "ownerReferences": [reference] } })
}

/// The owners' operators do not run here, so this makes what they would.
#[test]
#[ignore = "needs root, and EBBTIDE_TEST_KUBERNETES"]
fn a_ray_cluster_a_job_set_and_each_group_of_a_leader_worker_set_are_gangs() {
    let mut cluster = Kubernetes::new();
    cluster.install_kinds(
        "Namespaced",
        &[
            ["ray.io", "v1", "RayCluster"],
            ["jobset.x-k8s.io", "v1alpha2", "JobSet"],
            ["leaderworkerset.x-k8s.io", "v1", "LeaderWorkerSet"],
        ],
    );
    cluster.create([node("only", 64, 0, json!({}))]);
    cluster.start("scheduler", "");
    let add = |owner: &Value, name: &str, labels: Value| {
        cluster.create([with(pod(name, cores(1), owned_by(owner)), labelled(labels))])
    };

    let workers =
        json!([{ "groupName": "small", "replicas": 5, "minReplicas": 1, "numOfHosts": 2 }]);
    let ray = object(
        "ray.io/v1",
        "RayCluster",
        "ray",
        json!({ "workerGroupSpecs": workers }),
    );
    cluster.create([ray.clone()]);
    add(&ray, "head", json!({ "ray.io/group": "headgroup" }));
    add(&ray, "small-0", json!({ "ray.io/group": "small" }));
    cluster.wait_for_reason("head", "WaitingForGang", "needs 3 pods, and 2 can");
    add(&ray, "small-1", json!({ "ray.io/group": "small" }));
    cluster.wait_for_nodes("head small-0 small-1", "only only only");
    let nameless = object(
        "ray.io/v1",
        "RayCluster",
        "nameless",
        json!({ "workerGroupSpecs": [{}] }),
    );
    cluster.create([nameless.clone()]);
    add(&nameless, "lost", json!({ "ray.io/group": "headgroup" }));
    cluster.wait_for_reason("lost", "Invalid", "without a name of its own");

    let part = |name: &str| json!({ "name": name, "template": { "spec": { "parallelism": 2 } } });
    let in_order = json!({ "replicatedJobs": [part("prepare"), part("train")], "startupPolicy": { "startupPolicyOrder": "InOrder" } });
    let set = object("jobset.x-k8s.io/v1alpha2", "JobSet", "set", in_order);
    cluster.create([set.clone()]);
    for name in ["prepare", "train"] {
        let job = with(
            super::workload("Job", name, json!({}), json!({})),
            owned_by(&set),
        );
        cluster.create([job.clone()]);
        let labels = json!({ "jobset.sigs.k8s.io/replicatedjob-name": name, "jobset.sigs.k8s.io/job-index": "0" });
        add(&job, &format!("{name}-0"), labels.clone());
        cluster.wait_for_reason(&format!("{name}-0"), "WaitingForGang", "gang");
        add(&job, &format!("{name}-1"), labels);
        cluster.wait_for_nodes(&format!("{name}-0 {name}-1"), "only only");
    }

    let serving = object(
        "leaderworkerset.x-k8s.io/v1",
        "LeaderWorkerSet",
        "serve",
        json!({ "leaderWorkerTemplate": { "size": 2 } }),
    );
    let of_set = labelled(json!({ "leaderworkerset.sigs.k8s.io/name": "serve" }));
    let [leaders, workers] = ["serve", "serve-0"].map(|name| {
        with(
            super::workload("StatefulSet", name, json!({}), json!({})),
            of_set.clone(),
        )
    });
    cluster.create([serving, leaders.clone(), workers.clone()]);
    let indices = |group: &str, worker: &str| json!({ "leaderworkerset.sigs.k8s.io/group-index": group, "leaderworkerset.sigs.k8s.io/worker-index": worker });
    add(&leaders, "serve-0", indices("0", "0"));
    add(&leaders, "serve-1", indices("1", "0"));
    add(&workers, "serve-0-1", indices("0", "1"));
    cluster.wait_for_nodes("serve-0 serve-0-1", "only only");
    cluster.wait_for_reason("serve-1", "WaitingForGang", "needs 2 pods, and 1 can");
}
