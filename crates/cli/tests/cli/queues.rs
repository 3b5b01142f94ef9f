//! Replays with queues, and Alibaba's lists of pods and nodes.

use serde_json::json;

use crate::support::{Sandbox, number};

const CLUSTER: &str = r#"name = "lab"
[[nodes]]
names = "g1"
resources = { cpu = 8, gpu = 4 }
watts = { busy = 500, idle = 100, per_gpu = 250 }
draw = "linear"
[[queues]]
name = "owner"
quota = { gpu = 4 }
accounts = ["vision"]
[[queues]]
name = "guest"
default = true
"#;

/// The guest runs for two of its three hours before the owner comes for one.
const LOG: &str = "JobID|User|Account|Submit|ElapsedRaw|TimelimitRaw|AllocTRES
1|u1|speech|2025-01-06T00:00:00Z|10800|600|cpu=8,node=1,gres/gpu=4
2|u2|vision|2025-01-06T02:00:00Z|3600|600|cpu=8,node=1,gres/gpu=4
";

pub(crate) fn lab() -> Sandbox {
    let sandbox = Sandbox::new();
    sandbox.write("lab.toml", CLUSTER);
    sandbox.write("log.txt", LOG);
    sandbox
}

#[test]
fn an_evicted_job_starts_again_and_its_lost_work_and_energy_are_counted() {
    let sandbox = lab();
    let result =
        sandbox.json("replay log.txt --cluster lab.toml --policy always-on --jobs-csv jobs.csv");
    let run = &result["runs"][0];
    let figures = [
        "completed",
        "makespan_s",
        "evictions",
        "lost_gpu_hours",
        "lost_core_hours",
        "lost_energy_kwh",
        "energy_kwh",
    ];
    let rounded = figures.map(|key| (number(&run[key]) * 1e6).round() / 1e6);
    assert_eq!(rounded, [2.0, 6.0 * 3600.0, 1.0, 8.0, 16.0, 2.8, 9.0]);
    assert_eq!(
        (
            &run["queues"]["guest"]["evictions"],
            &run["queues"]["owner"]["mean_wait_s"]
        ),
        (&json!(1), &json!(0.0))
    );
    assert_eq!(
        sandbox.read("jobs.csv").lines().count(),
        4,
        "a row for each run of a job"
    );
    assert!(
        sandbox
            .succeed("replay log.txt --cluster lab.toml")
            .stdout
            .contains("Evictions")
    );
}

#[test]
fn a_job_that_no_queue_takes_is_reported_and_not_replayed() {
    let sandbox = lab();
    sandbox.write("lab.toml", CLUSTER.replace("default = true", ""));
    let output = sandbox.succeed("replay log.txt --cluster lab.toml --json");
    assert!(output.stderr.contains("queue"), "{}", output.stderr);
    assert_eq!(
        serde_json::from_str::<serde_json::Value>(&output.stdout).unwrap()["runs"][0]["completed"],
        1
    );
}

#[test]
fn a_fault_in_the_queues_is_named_with_its_line() {
    let sandbox = lab();
    for (from, to, message) in [
        (
            "default = true",
            "parent = \"guest\"",
            "line 11: the parents of queues form a cycle: `guest` is under `guest`",
        ),
        (
            "default = true",
            "parent = \"owner\"",
            "only a leaf holds jobs and `guest` is under this queue",
        ),
        ("default = true", "accounts = [\"vision\"]", "`vision`"),
        (
            "{ gpu = 4 }",
            "{ \"gpu:H100\" = 4 }",
            "no node has the gpu_model `H100`",
        ),
        (
            "{ gpu = 4 }",
            "{ gpus = 4 }",
            "`gpus` is not cpu, memory, gpu or a model",
        ),
    ] {
        sandbox.write("lab.toml", CLUSTER.replace(from, to));
        let output = sandbox.run("replay log.txt --cluster lab.toml");
        assert!(
            output.code == Some(1) && output.stderr.contains(message),
            "{message}: {}",
            output.stderr
        );
    }
}

#[test]
fn pods_keep_their_gpu_shares_and_models() {
    let sandbox = Sandbox::new();
    sandbox.write(
        "nodes.csv",
        "sn,cpu_milli,memory_mib,gpu,model\na,8000,1024,1,T4\nb,8000,1024,1,P100\n",
    );
    let header = "name,cpu_milli,memory_mib,num_gpu,gpu_milli,gpu_spec,qos,pod_phase,creation_time,deletion_time,scheduled_time\n";
    let pods: String = (0..3)
        .map(|pod| format!("p{pod},500,10,1,500,T4|V100,LS,Running,0,3600,0\n"))
        .collect();
    sandbox.write("pods.csv", header.to_owned() + &pods);
    let result = sandbox.json("replay pods.csv --cluster nodes.csv --policy always-on");
    assert_eq!(
        (
            &result["runs"][0]["total_wait_s"],
            &result["runs"][0]["completed"]
        ),
        (&json!(3600), &json!(3))
    );
    assert_eq!(sandbox.json("inspect pods.csv")["gpu_hours"], 1.5);
    assert_eq!(
        sandbox.json("pack pods.csv --cluster nodes.csv")["runs"][1]["allocated"],
        0.5
    );
}

#[test]
#[ignore = "needs EBBTIDE_TEST_DATA"]
fn least_fragmentation_packs_alibabas_pods_tighter_than_the_published_rule() {
    let inputs =
        "$DATA/gpu/openb_pod_list_default.csv.gz --cluster $DATA/gpu/openb_node_list_gpu_node.csv";
    let result = Sandbox::new().json(&format!("pack {inputs} --placement least-fragmentation"));
    assert_eq!(
        (&result["nodes"], &result["gpus"], &result["pods"]),
        (&json!(1213), &json!(6212), &json!(8152))
    );
    assert!(number(&result["runs"][0]["allocated"]) >= 0.955, "{result}");
}

#[test]
#[ignore = "needs EBBTIDE_TEST_DATA"]
fn alibabas_pods_all_finish_on_a_crowded_cluster_with_queues() {
    let sandbox = Sandbox::new();
    let queues = "[[queues]]\nname = 'serving'\nquota = { gpu = 24 }\nqos = ['LS']\n[[queues]]\nname = 'rest'\ndefault = true";
    sandbox.write(
        "few.toml",
        format!("name = 'few'\n[[nodes]]\nnames = 'g[1-5]'\nresources = {{ cpu = 128, gpu = 8 }}\n{queues}"),
    );
    let result = sandbox.json("replay $DATA/gpu/openb_pod_list_default.csv.gz --cluster few.toml");
    for run in result["runs"].as_array().unwrap() {
        assert!(
            run["completed"] == result["workload"]["jobs"] && number(&run["evictions"]) > 0.0,
            "{run}"
        );
    }
}
