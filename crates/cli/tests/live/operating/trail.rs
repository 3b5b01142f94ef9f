//! The log, `sacctmgr show event` and `transaction`, and `sdiag`.

use serde_json::Value;

use crate::support::{Lab, NODES};

fn logged(lab: &Lab) -> Vec<Value> {
    let lines = lab.sh("grep '^{' up.log");
    lines
        .lines()
        .map(|line| serde_json::from_str(line).unwrap())
        .collect()
}

#[test]
fn the_log_has_each_change_of_a_job_and_what_a_failed_epilog_has_printed() {
    let mut lab = Lab::new();
    lab.write("epilog.sh", "echo $SLURM_JOB_STATE $SLURM_JOB_EXIT_CODE $SLURM_JOB_EXIT_CODE2; echo no scratch >&2; exit 1");
    lab.write(
        "cluster.toml",
        &format!(
            "{NODES}[hooks]\nepilog = 'sh {}'",
            lab.path("epilog.sh").display()
        ),
    );
    lab.start_up("env EBBTIDE_LOG_FORMAT=json");
    lab.run("sbatch -W -J 'say \"hi\"' -w n2 --wrap 'exit 3'");
    lab.wait_for("grep -c '\"FAILED\"' up.log", "1");

    let lines = logged(&lab);
    let of_job: Vec<_> = lines.iter().filter(|line| line["job"] == 1).collect();
    let states: Vec<_> = of_job
        .iter()
        .filter_map(|line| line["state"].as_str())
        .collect();
    assert!(states.ends_with(&["RUNNING", "FAILED"]), "{states:?}");
    assert_eq!(of_job[0]["name"], "say \"hi\"");
    let end = of_job
        .iter()
        .find(|line| line["state"] == "FAILED")
        .unwrap();
    assert_eq!((&end["exit"], &end["nodes"]), (&3.into(), &"n2".into()));
    let hook = of_job.iter().find(|line| line["level"] == "ERROR").unwrap();
    assert_eq!(hook["output"], "FAILED 768 3:0\nno scratch");
    assert!(
        lines.iter().any(|line| line["node"] == "n2"
            && line["state"] == "DRAIN"
            && line["level"] == "WARN")
    );
}

#[test]
fn a_level_leaves_out_what_is_below_it_and_a_users_text_makes_no_line() {
    let mut lab = Lab::new();
    lab.write("cluster.toml", NODES);
    lab.start("up", "ebbtide up --cluster cluster.toml --log-level warn");
    lab.wait_for("sinfo -h -o %t", "idle");
    lab.sh("sbatch -W --wrap true && scontrol update NodeName=n1 State=DRAIN Reason='fan\nERROR forged'");
    lab.wait_for("grep -c 'WARN node n1 is DRAIN' up.log", "1");
    assert_eq!(lab.run("grep -c -e INFO -e '^ERROR' up.log").1, "0");
}

#[test]
fn events_and_transactions_outlast_a_restart() {
    let mut lab = Lab::up(NODES);
    let me = lab.sh("id -un");
    lab.sh("scontrol drain n1 fan && scontrol update NodeName=n1 State=RESUME && scontrol update NodeName=n2 State=DOWN Reason=disk");
    lab.sh("sacctmgr -i add account team && sacctmgr -i modify account team set MaxJobs=3");
    lab.kill_up();
    lab.start_up("");
    assert_eq!(
        lab.sh(
            "sacctmgr -nP show event format=NodeName,State,Reason,User,End | sed 's/|20.*/|over/'"
        ),
        format!("n1|DRAIN|fan|{me}|over\nn2|DOWN|disk|{me}|Unknown")
    );
    assert_eq!(
        lab.sh("sacctmgr -nP show event nodes=n2 format=Reason"),
        "disk"
    );
    assert_eq!(
        lab.sh("sacctmgr -nP show transaction actor=$(id -un) action=Nodes format=Where | xargs"),
        "nodes=n1 nodes=n1 nodes=n2"
    );
    let changes = lab.sh("sacctmgr -nP show transaction accounts=team format=Action,Info");
    assert!(
        changes.starts_with("Add ")
            && changes.contains("\nModify ")
            && changes.contains("MaxJobsPerUser=3"),
        "{changes}"
    );
    assert_eq!(lab.sh("sacctmgr -nP show transaction start=now+1hour"), "");
}

#[test]
fn sdiag_counts_jobs_and_times_passes() {
    let lab = Lab::up(NODES);
    lab.run("sbatch -W -a 1-3 --wrap true; sbatch -W --wrap false; sbatch -H --wrap true");
    let counts = "sdiag | grep ^Jobs | tr -dc '0-9\n' | xargs";
    lab.wait_for(counts, "5 4 3 0 1 1 0");
    let longest = lab.sh("sdiag | grep -m 1 'Max cycle' | tr -dc 0-9");
    assert!(longest.parse::<u64>().unwrap() > 0);
    lab.sh("sdiag | grep -i 'submit.*count:3 ' && sdiag --reset");
    assert_eq!(lab.sh(counts), "0 0 0 0 0 1 0");
}
