//! Steering as a service: what it tells, who opts in, and the rights that it needs.

use super::{JOB, slurm, very_dear_until};
use crate::dashboard::monitoring::check_names;
use crate::support::{FIRST, NODES};

const OPERATOR: &str = "setpriv --reuid=bin --regid=bin --clear-groups";

#[test]
#[ignore = "needs root, curl, and Slurm with its accounting"]
fn an_operator_steers_by_the_cluster_file_alone_and_says_how_it_stands() {
    let (mut lab, cheap_from) = slurm(
        true,
        "PartitionName=thrifty Nodes=ALL\nPrivateData=nodes",
        Some(""),
    );
    lab.write("prices.csv", &very_dear_until(cheap_from));
    let file = |choice: &str| {
        format!(
            "{NODES}[controller]\nprices = 'prices.csv'\n[steering]\nopt_in_file = 'opt-in'\n{choice}"
        )
    };
    lab.write("cluster.toml", &file("partitions = ['thrifty']"));
    let steer = format!("{OPERATOR} ebbtide steer slurm --cluster cluster.toml");
    let doctor = format!("{OPERATOR} ebbtide doctor --slurm --cluster cluster.toml");
    lab.refuses(
        &format!("{steer} --all --once"),
        "[steering] says who opts in",
    );
    lab.refuses(
        &doctor,
        "sacctmgr add user bin Account=root AdminLevel=Operator",
    );
    lab.refuses(&doctor, "PrivateData hides nodes from bin");

    lab.sh("sacctmgr -i add user bin Account=root AdminLevel=Operator");
    lab.wait_for(
        &format!("{doctor} 2>&1 | grep -c 'job_submit.lua has other choices'"),
        "1",
    );
    lab.sh(&format!(
        "sleep 1; {steer} --print-job-submit > rig/etc/job_submit.lua"
    ));
    lab.wait_for(
        &format!("{doctor} 2>&1 | grep -c '^ok *\\(submission\\|rights\\|privacy\\|clocks\\)'"),
        "4",
    );

    lab.refuses("ebbtide steer status", "steering does not answer");
    lab.start("steer", &format!("{steer} --apply --interval 1s"));
    lab.wait_for("curl -s 127.0.0.1:7819/health", r#"{"status":"ok"}"#);
    let submit =
        |options: &str| format!("{FIRST} sbatch --parsable {options} {JOB} 2>&1 >/dev/null");
    assert_eq!(lab.sh(&submit("")), "");
    let told = lab.sh(&submit("-p thrifty"));
    assert!(
        told.contains("may be held for up to 24h for cheaper electricity"),
        "{told}"
    );
    lab.wait_for(
        "ebbtide steer status | grep -c -e 'Jobs: 1 held' -e ' daemon  *until '",
        "2",
    );
    let metrics = lab.sh("curl -s 127.0.0.1:7819/metrics");
    check_names(&metrics, true);
    assert!(
        metrics.contains("ebbtide_steering_jobs{state=\"held\"} 1.0"),
        "{metrics}"
    );
    let page = lab.sh("curl -s 127.0.0.1:7819/parts/cluster");
    assert!(
        ["1 put off", "<td>daemon</td>", "Expected saving", "900,000"]
            .iter()
            .all(|part| page.contains(part)),
        "{page}"
    );
    assert_eq!(
        lab.sh(
            "curl -so /dev/null -w '%{http_code}' -H 'Host: elsewhere.test' 127.0.0.1:7819/metrics"
        ),
        "401"
    );

    // Slurm's script follows another choice with no change to Slurm.
    assert!(lab.signal("steer", "TERM"));
    lab.write("cluster.toml", &file("all = true"));
    lab.start("steer", &format!("{steer} --apply --interval 1s"));
    lab.wait_for("grep all opt-in", "all true");
    assert!(lab.sh(&submit("")).contains("may be held"));

    lab.wait_for("ebbtide steer status > /dev/null && echo works", "works");
    lab.sh("scontrol shutdown slurmctld");
    lab.wait_for(
        "curl -so /dev/null -w '%{http_code}' 127.0.0.1:7819/health",
        "503",
    );
    lab.refuses("ebbtide steer status", "Slurm does not answer");
}
