//! What becomes of jobs while the controller is away, or when its file has changed.

use crate::support::{Lab, NODES};

#[test]
fn a_job_that_ended_in_time_has_not_timed_out_because_the_controller_was_away() {
    let lab = Lab::up(NODES);
    lab.submit("-t 0:02 --wrap 'touch begun; until [ -e go ]; do sleep 0.02; done'");
    let controller = "$(cat state/controller.pid)";
    lab.sh(&format!("until [ -e begun ]; do sleep 0.02; done; kill -STOP {controller}; touch go; sleep 2.5; kill -KILL {controller}"));
    lab.wait_for_job(1, "State", "COMPLETED");
}

#[test]
fn running_jobs_outlast_a_new_partition_and_a_lower_limit() {
    let lab = Lab::up(NODES);
    lab.submit("-t 120 -w n2 --wrap 'until [ -e go ]; do sleep 0.05; done'");
    lab.wait_for("squeue -h -o %t", "R");
    lab.write(
        "cluster.toml",
        &format!("{NODES}[[partitions]]\nname = 'batch'\nnodes = 'n[1-3]'\nmax_time = '1h'"),
    );
    lab.sh("kill -KILL $(cat state/controller.pid)");
    lab.submit("-w n2 -c4 --wrap true");
    assert_eq!(
        lab.sh("squeue -h -o '%P %t %l'"),
        "all R 2:00:00\nbatch PD 1:00:00"
    );
    lab.sh("touch go");
    lab.wait_for("sacct -nXPD -o State", "COMPLETED\nCOMPLETED");
}

#[test]
fn a_requeue_does_not_stretch_the_limit_to_the_deadline() {
    let lab = Lab::up(&format!("{NODES}[controller]\ndefault_limit = '2h'"));
    lab.sh("sbatch --deadline now+30days --wrap 'sleep 100' && scontrol requeue 1");
    lab.wait_for_job(1, "State,Timelimit", "REQUEUED|02:00:00\nRUNNING|02:00:00");
}

#[test]
fn an_srun_of_an_earlier_run_starts_nothing_in_the_next() {
    let lab = Lab::up(NODES);
    lab.sh("sbatch --wrap 'sleep 100' && scontrol requeue 1");
    lab.wait_for_job(1, "State", "REQUEUED\nRUNNING");
    lab.refuses("SLURM_JOB_ID=1 srun true", "this is an earlier run");
    lab.sh("SLURM_JOB_ID=1 SLURM_RESTART_COUNT=1 srun true");
}
