//! Submitting, listing and steering jobs.

use crate::support::{Lab, NODES};

#[test]
fn without_a_file_this_machine_is_the_cluster() {
    let mut lab = Lab::new();
    lab.refuses("squeue", "no cluster is running");
    lab.start("up", "ebbtide up");
    lab.wait_for("sinfo -h -N -o '%t %T %P'", "idle idle all*");
    assert_eq!(
        lab.run("ebbtide sbatch --wait --wrap 'echo out; echo err >&2; exit 5'"),
        (5, "Submitted batch job 1".into())
    );
    assert_eq!(lab.sh("cat slurm-1.out"), "out\nerr");
    lab.refuses("ebbtide up", "another `ebbtide up` is running");
}

#[test]
fn a_missing_name_and_a_blank_one_are_told_apart() {
    let lab = Lab::new();
    for (name, cause) in [("", "name is missing"), ("name = ' '", "name is blank")] {
        lab.write("cluster.toml", &NODES.replace("name = 'lab'", name));
        lab.refuses("ebbtide up --cluster cluster.toml", cause);
    }
}

#[test]
fn directives_count_up_to_the_first_command_and_yield_to_the_command_line() {
    let lab = Lab::up(NODES);
    lab.write("job.sh", "#!/bin/sh\n#SBATCH -J 'a b' --time=1-2 # why\n\n#SBATCH -o %x-%j.out\n#SBATCH -c 3\necho \"$@\"\n#SBATCH -N 9\n");
    lab.sh("sbatch -W -c2 job.sh -x 'y z' && sbatch -W < job.sh");
    assert_eq!(
        lab.sh("cat 'a b-1.out'; sacct -nXP -o JobName,NCPUS,Timelimit"),
        "-x y z\na b|2|1-02:00:00\na b|3|1-02:00:00"
    );
}

#[test]
fn what_is_unsupported_or_could_never_run_is_refused_by_name() {
    let lab = Lab::up(NODES);
    lab.write("bb.sh", "#!/bin/sh\n\n#SBATCH --bb=capacity=1T\ntrue\n");
    lab.write("dos.sh", "#!/bin/sh\r\ntrue\r\n");
    lab.write("huge.sh", &format!("#!/bin/sh\n{}", " ".repeat(4 << 20)));
    for (arguments, cause) in [
        ("bb.sh", "bb.sh, line 3: the option --bb is not supported"),
        ("dos.sh", "DOS line breaks"),
        ("huge.sh", "limited to 4 MiB"),
        ("cluster.toml", "does not look like a batch script"),
        ("-N3 -x n1 --wrap true", "too few nodes"),
        ("-C fast --wrap true", "feature `fast`"),
        ("-t 5 --deadline now+60 --wrap true", "deadline"),
        ("-N1-2 -n9 --wrap true", "not available"),
        (
            "-a 1-20000 -d 'afterok:1_[1-1000]' --wrap true",
            "at most 1000000",
        ),
        ("-a 0-100000 --wrap true", "at most 100000 tasks"),
    ] {
        lab.refuses(&format!("sbatch {arguments}"), cause);
    }
    assert_eq!(lab.run("sbatch -t abc --wrap true").0, 255);
    lab.refuses("squeue -j 99999", "Invalid job id specified");
    lab.refuses("squeue -O Colour", "Colour");
    // As in Slurm, a job that is refused for its size is on record.
    assert_eq!(
        lab.sh("scancel 99999 && squeue -h && sacct -nP -o State | uniq"),
        "FAILED"
    );
}

#[test]
fn an_array_is_throttled_and_its_pending_tasks_are_one_row() {
    let lab = Lab::up(NODES);
    lab.submit(
        "-a 1-9:2%2 --wrap 'until [ -e go ]; do sleep 0.05; done; exit $((SLURM_ARRAY_TASK_ID == 3))'",
    );
    lab.sh("scancel 1_7");
    assert_eq!(
        lab.sh("squeue -h -o '%i %t %r'"),
        "1_[5,9%2] PD JobArrayTaskLimit\n1_1 R None\n1_3 R None"
    );
    lab.sh("touch go");
    lab.wait_for(
        "sacct -nXP -j 1 -o JobID,JobIDRaw,State | cut -d' ' -f1",
        "1_1|2|COMPLETED\n1_3|3|FAILED\n1_5|4|COMPLETED\n1_7|5|CANCELLED\n1_9|6|COMPLETED",
    );
    lab.sh("test -e slurm-1_9.out");
    assert_eq!(
        lab.run("sbatch -W -a 0-2 --wrap 'exit $SLURM_ARRAY_TASK_ID'")
            .0,
        2
    );
}

#[test]
fn each_form_of_dependency_reaches_the_controller() {
    let lab = Lab::up(NODES);
    lab.sh("sbatch -H --wrap false; sbatch -H -J one --wrap true");
    let dependencies = [
        "afterok:1",
        "afternotok:1",
        "afterok:1?afterok:2",
        "afterany:1:2",
        "afterok:1 --kill-on-invalid-dep=yes",
        "singleton -J one",
    ];
    dependencies
        .into_iter()
        .for_each(|dependency| _ = lab.submit(&format!("-d {dependency} --wrap true")));
    assert_eq!(
        lab.sh("squeue -h -S i -o %r | uniq -c | tr -s ' '"),
        " 2 JobHeldUser\n 6 Dependency"
    );
    lab.sh("scontrol release 1 2");
    lab.wait_for("squeue -h -t all -o %t | xargs", "CA CD CD CD CD CD F PD");
    assert_eq!(lab.sh("squeue -h -o '%i %r'"), "3 DependencyNeverSatisfied");
    assert!(
        lab.sh("sbatch -W -d afterok:999 --wrap true")
            .contains("there is no job 999")
    );
}

#[test]
fn a_job_waits_for_its_begin_time_and_gives_up_at_its_deadline() {
    let lab = Lab::up(NODES);
    lab.sh("sbatch --begin now+1day --wrap true; sbatch --begin now+1 --wrap true; sbatch -H -t 0:01 --deadline now+3 --wrap true");
    lab.wait_for(
        "squeue -h -t all -o '%i %T %r'",
        "2 COMPLETED None\n3 DEADLINE DeadLine\n1 PENDING BeginTime",
    );
}

#[test]
fn a_warning_comes_before_the_limit_and_a_deaf_job_is_killed_after_it() {
    let lab = Lab::up(&format!("{NODES}[controller]\nkill_wait = '1s'"));
    let job = lab.submit("-t 0:03 --signal B:USR2@1 --wrap 'trap \"echo warned\" USR2; trap \"\" TERM; while :; do sleep 0.1; done'");
    lab.wait_for(
        &format!("sacct -nP -j {job} -o JobID,State,ExitCode"),
        "1|TIMEOUT|0:0\n1.batch|CANCELLED|0:9",
    );
    let output = lab.sh("cat slurm-1.out");
    assert!(
        output.starts_with("warned\n") && output.contains("DUE TO TIME LIMIT"),
        "{output}"
    );
}

#[test]
fn a_job_is_signalled_suspended_resumed_and_requeued() {
    let lab = Lab::up(NODES);
    lab.submit("--wrap 'trap \"echo got\" USR1; echo run $SLURM_RESTART_COUNT; echo $$ > pid; while :; do sleep 0.05; done'");
    lab.wait_for("test -s pid && cat slurm-1.out", "run");
    lab.sh("scancel -b -s USR1 1");
    lab.wait_for("tail -1 slurm-1.out", "got");
    // A shell that is stopped just as it forks waits for its child in the kernel.
    let is_stopped = "cat /proc/$(cat pid)/stat /proc/$(xargs < /proc/$(cat pid)/task/$(cat pid)/children)/stat 2>&1 | grep -q ') T' && echo yes || echo no";
    for (command, state, stopped) in [("suspend", "S", "yes"), ("resume", "R", "no")] {
        assert_eq!(
            lab.sh(&format!("scontrol {command} 1 && squeue -h -o %t")),
            state
        );
        lab.wait_for(is_stopped, stopped);
    }
    lab.sh("scontrol requeue 1");
    lab.wait_for("tail -1 slurm-1.out", "run 1");
    lab.wait_for_job(1, "State", "REQUEUED\nRUNNING");
    assert!(lab.sh("scontrol show job 1").contains("Restarts=1"));
}

#[test]
fn a_draining_node_finishes_its_job_and_takes_no_other() {
    let lab = Lab::up(NODES);
    lab.submit("-w n2 --wrap 'sleep 100'");
    lab.sh("scontrol update NodeName=n[2-3] State=DRAIN Reason='fan swap'; sbatch -N2 --wrap true");
    assert_eq!(
        lab.sh("sinfo -h -N -o '%N %t %T %P'"),
        "n1 idle idle all*\nn2 drng draining all*\nn3 drain drained all*"
    );
    assert_eq!(
        lab.sh("sinfo -hR -o '%E|%N'; squeue -h -j 2 -o %R"),
        "fan swap|n[2-3]\n(Resources)"
    );
    lab.sh("scontrol update NodeName=n3 State=RESUME");
    lab.wait_for_job(2, "State,NodeList", "COMPLETED|n[1,3]");
    lab.sh("scontrol update NodeName=n2 State=DOWN Reason=fire");
    lab.wait_for_job(1, "State,Reason", "NODE_FAIL|n2: fire\nPENDING|None");
}

#[test]
fn a_queue_reclaims_its_gpus_and_the_borrower_runs_again() {
    let queues = "[[queues]]\nname = 'owner'\nquota = { gpu = 6 }\naccounts = ['cv']\n[[queues]]\nname = 'guest'\ndefault = true";
    let lab = Lab::up(&format!("{NODES}{queues}"));
    lab.sh("sbatch -N3 --gres=gpu:2 --wrap '[ $SLURM_RESTART_COUNT ] || sleep 100'; sbatch -W -A cv -G1 --wrap true");
    lab.wait_for_job(
        1,
        "State,Reason",
        "PREEMPTED|reclaim for job 2\nCOMPLETED|None",
    );
}

#[test]
fn a_replay_reads_the_clusters_own_accounting() {
    let lab = Lab::up(NODES);
    lab.sh("sbatch -W -N2 -c2 --gres=gpu:1 --mem 1G -t 5 -J 'a|b' --wrap 'sleep 1.1'; sbatch -H --wrap true; scancel 2");
    let fields = "JobID,User,Account,QOS,Partition,Submit,Eligible,Start,End,ElapsedRaw,Timelimit,NCPUS,NNodes,AllocTRES,State";
    for export in [
        format!(
            "--allusers --allocations --duplicates --parsable2 --starttime 2025-01-01 --endtime now --format {fields}"
        ),
        "-P -o ALL".into(),
    ] {
        let result = lab.sh(&format!(
            "sacct {export} > log.txt && ebbtide replay log.txt --cluster cluster.toml --json 2>/dev/null"
        ));
        let workload = &serde_json::from_str::<serde_json::Value>(&result).unwrap()["workload"];
        assert_eq!(
            (&workload["jobs"], &workload["skipped"]),
            (&1.into(), &1.into()),
            "{result}"
        );
    }
}

#[test]
fn both_kinds_of_memory_are_refused_unless_the_command_line_replaces_the_scripts() {
    let lab = Lab::up(NODES);
    lab.refuses(
        "sbatch --mem=1G --mem-per-cpu=10M --wrap true",
        "mutually exclusive",
    );
    lab.write(
        "job.sh",
        "#!/bin/sh\n#SBATCH --mem=1G\nprintenv CRANE_MEM_PER_NODE",
    );
    assert_eq!(
        lab.sh("sbatch -QW --mem-per-cpu=100M job.sh; cat slurm-1.out"),
        "100M"
    );
}
