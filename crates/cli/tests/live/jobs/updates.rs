//! `scontrol update`, and heterogeneous jobs.

use crate::support::{Lab, NODES, WAIT};

#[test]
fn a_running_jobs_limit_can_be_raised_and_lowered() {
    let lab = Lab::up(NODES);
    let job = lab.submit(&format!("-t 0:04 {WAIT}"));
    lab.sh(&format!(
        "scontrol update JobId={job} TimeLimit=+10 && sleep 5"
    ));
    assert_eq!(lab.sh("squeue -h -o '%T %l'"), "RUNNING 10:04");
    lab.refuses(
        &format!("scontrol update JobId={job} NumNodes=2"),
        "no longer pending",
    );
    lab.sh(&format!("scontrol update JobId={job} TimeLimit=0:01"));
    lab.wait_for_job(job, "State", "TIMEOUT");
}

#[test]
fn a_pending_job_runs_as_it_was_last_changed() {
    let lab = Lab::up(NODES);
    let first = lab.submit("-H --wrap true");
    let job = lab.submit(&format!(
        "-d afterok:{first} --wrap 'echo $SLURM_JOB_NAME $SLURM_JOB_NODELIST $SLURM_CPUS_ON_NODE > ran'"
    ));
    lab.refuses(
        &format!("scontrol update JobId={job} CPUsPerTask=9"),
        "not available",
    );
    lab.sh(&format!(
        "scontrol update JobId={job} Name=new ReqNodeList=n3 CPUsPerTask=2 Dependency="
    ));
    lab.wait_for("cat ran", "new n3 2");
}

#[test]
fn the_components_of_a_heterogeneous_job_start_together_on_nodes_of_their_own() {
    let lab = Lab::up(NODES);
    let steps = "srun printenv SLURM_CPUS_PER_TASK\nsrun --het-group=1 printenv CUDA_VISIBLE_DEVICES\necho $SLURM_HET_SIZE";
    lab.write(
        "job.sh",
        &format!(
            "#!/bin/sh\n#SBATCH -c3 -o out\n#SBATCH hetjob\n#SBATCH -N2 --gres=gpu:1\n{steps}"
        ),
    );
    assert_eq!(lab.sh("sbatch -QW job.sh; cat out"), "3\n0\n0\n2");
    assert_eq!(
        lab.sh("sacct -nP -o JobID,NCPUS,NNodes"),
        "1+0|3|1\n1+0.batch|3|1\n1+0.0|3|1\n1+1|2|2\n1+1.1|2|2"
    );
    assert_eq!(
        lab.sh("sbatch -QH -n1 : -N2 --wrap true; squeue -h -o '%i %D'; scancel 2+0; squeue -h"),
        "2+0 1\n2+1 2"
    );
}
