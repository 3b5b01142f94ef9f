//! CraneSched's commands.

use crate::support::{Lab, NODES, WAIT};

#[test]
fn jobs_are_submitted_listed_changed_and_cancelled() {
    let lab = Lab::up(NODES);
    lab.write("job.sh", "#CBATCH -J first --mem 20M -c 1.0\n#CBATCH --time 00:30:00\necho $CRANE_JOB_NAME ${BASH_VERSION:+bash}\n");
    assert_eq!(
        lab.sh("cbatch -W -p=all job.sh; cat Crane-1.out"),
        "Job id allocated: 1.\nfirst bash"
    );
    assert_eq!(
        lab.sh(&format!(
            "cbatch --repeat 2 -H -J held {WAIT}; cbatch --json -J runs -N1 -w n1,n2 -x n2 {WAIT}"
        )),
        "Job id allocated: 2, 3.\n{\"job_id_list\":[4]}"
    );
    lab.wait_for("cqueue -N -t r -o '%j:%.6n:%State'", "4:  runs:Running");
    assert_eq!(
        lab.sh("cqueue -m 1 | head -1 | xargs; cqueue --self -Nn held | wc -l"),
        "JOBID PARTITION NAME USER ACCOUNT STATUS TYPE TIME TIMELIMIT NODES NODELIST/REASON\n2"
    );
    assert_eq!(
        lab.sh("cinfo -N -t mix | xargs"),
        "all* up infinite 1 mix n1"
    );
    lab.sh("ccontrol update jobid=2 timelimit=01:00:00 comment='a b' mailuser=someone mailtype=TIMELIMIT");
    let shown = lab.sh("ccontrol show job 2; ccontrol --json show node n1");
    for part in ["TimeLimit=01:00:00", "Comment=a b", r#""AllocCPU":"1.00""#] {
        assert!(shown.contains(part), "{shown}");
    }
    lab.refuses("ccancel", "name a job");
    lab.refuses("ccancel 1", "not pending or running");
    assert_eq!(
        lab.sh("ccancel -t Pending | sort; ccancel -w n1"),
        "Job 2 cancelled successfully.\nJob 3 cancelled successfully.\nJob 4 cancelled successfully."
    );
    lab.wait_for("cacct -N -t x -o %j | xargs", "4 4.batch 3 2");
    assert_eq!(
        lab.sh("cacct -m=1 -t c -E=2020-01-01T00:00:00~ -o '%n %c %t %e' | xargs; cacct -N -S=~2020-01-01T00:00:00"),
        "JOBNAME ALLOCCPUS STATE EXITCODE first 1.00 Completed 0:0"
    );
    assert!(lab.sh("ceff 1").contains("of 20.00 MB (20.00 MB/node)"));
    lab.refuses("cqueue -o %nothing", "is not a field");
    lab.refuses("cbatch --pod job.sh", "--container-image");
}

#[test]
fn steps_run_in_allocations_and_reservations() {
    let lab = Lab::up(NODES);
    lab.sh("ccontrol create reservation mine startTime=now duration=01:00:00 partition=ALL nodes=n2 user=$(id -un)");
    assert!(
        lab.sh("ccontrol show reservation mine")
            .contains("Nodes=n2")
    );
    assert_eq!(
        lab.sh("crun -Q -r mine --get-user-env --debug-level trace 'echo $CRANE_JOB_NODELIST'"),
        "n2"
    );
    lab.sh("ccontrol delete reservation mine");
    assert_eq!(
        lab.sh("echo 'crun -N 1 -- echo -r' | SHELL=/bin/sh calloc -Q -N=2 --get-user-env"),
        "Job id allocated: 2\nAllocated craned nodes: n[1-2].\n-r"
    );
}

#[test]
fn accounts_are_made_limited_and_blocked() {
    let lab = Lab::up(NODES);
    lab.sh("set -e
        cacctmgr add qos high Priority=5 MaxJobsPerUser=20 MaxCpusPerUser=200 MaxTimeLimitPerTask=86400
        cacctmgr add account uni Description='A university' Partition=all QosList=normal,high
        cacctmgr add account dept Name=cs,math Parent=uni
        cacctmgr add user $(id -un) Account=cs
        cacctmgr modify account where Name=cs Partition=all set MaxTresPerJob=cpu:2,mem:32G MaxWallPerJob=7200");
    assert_eq!(
        lab.sh("cacctmgr show qos high | tail -1 | xargs"),
        "high high 5 20 200 1-00:00:00"
    );
    assert_eq!(
        lab.sh("cacctmgr show account cs -P | tail -1 | xargs"),
        "cs all unlimited unlimited unlimited cpu=2,mem=32G unlimited 02:00:00"
    );
    lab.sh("cbatch -A cs -t 5 --mem 1G -W --wrap true; cacctmgr block account uni");
    lab.refuses("cbatch -A cs -t 5 --mem 1G --wrap true", "blocked");
    lab.sh("cacctmgr unblock account uni && cbatch -A cs -t 5 --mem 1G -W --wrap true && cacctmgr delete account math");
    lab.refuses("cacctmgr show account math", "there is no account math");
    lab.refuses("cacctmgr delete user '' Account=cs", "a name is empty");
    lab.refuses("cacctmgr delete user $(id -un) Account=", "is empty");
    lab.refuses("cacctmgr delete account cs Account=uni", "is for a user");
    lab.refuses("cacctmgr delete account cs Partition=all", "only a user");
    lab.sh("cbatch -A cs -t 5 --mem 1G -H -J late --wrap true; cacctmgr block account cs; ccontrol release 3");
    lab.wait_for("cqueue -N -n late -o %R", "AccountNotAllowed");
    lab.refuses("cacctmgr add wckey key", "not supported");
}

#[test]
fn its_configuration_becomes_a_cluster() {
    let mut lab = Lab::new();
    lab.write("config.yaml", include_str!("../../fixtures/crane.yaml"));
    assert!(
        lab.sh("ebbtide import config.yaml --out cluster.toml")
            .contains("ControlMachine")
    );
    lab.start_up("");
    assert_eq!(
        lab.sh("sinfo -h -o '%P %N %c %m %G' | sort; crun -Q printenv CRANE_MEM_PER_NODE"),
        "CPU* cn[01-02] 4 8192 (null)\nGPU gn01 8 16384 gpu:a100:2\n512M"
    );
    lab.refuses("cbatch -p GPU --wrap true", "account");
}
