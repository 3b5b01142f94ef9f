//! The site's prolog, epilog and health check.

use crate::support::{Lab, NODES};

/// Each hook notes its run, and fails on a node for which a file like `prolog-n1` exists.
fn with_hooks(hooks: &[&str]) -> Lab {
    let mut lab = Lab::new();
    let script = "cd $(dirname $0); echo $1 $SLURM_JOB_ID $SLURMD_NODENAME >> runs; ! cat $1-$SLURMD_NODENAME";
    lab.write("hook.sh", script);
    let lines = hooks
        .iter()
        .map(|hook| format!("{hook} = 'sh {} {hook}'\n", lab.path("hook.sh").display()));
    lab.write(
        "cluster.toml",
        &format!(
            "{NODES}[hooks]\nhealth_check_every = '1s'\n{}",
            lines.collect::<String>()
        ),
    );
    lab.start_up("");
    lab
}

#[test]
fn the_prolog_and_the_epilog_run_once_on_each_node_around_the_job() {
    let lab = with_hooks(&["prolog", "epilog"]);
    lab.sh("sbatch -W -w n[1-2] --wrap 'echo job >> runs' && srun -w n3 sh -c 'echo job >> runs'");
    lab.wait_for(
        "cut -d ' ' -f 1,2 runs | uniq -c | tr -s ' '",
        " 2 prolog 1\n 1 job\n 2 epilog 1\n 1 prolog 2\n 1 job\n 1 epilog 2",
    );
    lab.wait_for(
        "sacct -nP -o JobID,State",
        "1|COMPLETED\n1.batch|COMPLETED\n2|COMPLETED\n2.0|COMPLETED",
    );
}

#[test]
fn a_failed_hook_drains_its_node_and_after_a_prolog_the_job_runs_elsewhere() {
    let lab = with_hooks(&["prolog", "epilog"]);
    lab.sh("touch prolog-n1 epilog-n2; sbatch -W --wrap 'echo $SLURMD_NODENAME >> ran'");
    lab.wait_for(
        "cat ran; sinfo -hR -o '%N %E'",
        "n2\nn1 Prolog error for job 1: status 1\nn2 Epilog error for job 1: status 1",
    );
    lab.wait_for_job(1, "State", "NODE_FAIL\nCOMPLETED");
}

#[test]
fn a_node_is_drained_while_its_health_check_fails_and_an_operators_drain_stands() {
    let lab = with_hooks(&["health_check"]);
    lab.sh("echo disk is full > health_check-n2; scontrol drain n3 mine");
    lab.wait_for(
        "sinfo -hR -o '%N %E'",
        "n2 Health check: disk is full\nn3 mine",
    );
    lab.sh("rm health_check-n2");
    lab.wait_for("sinfo -hR -o '%N %E'", "n3 mine");
}
