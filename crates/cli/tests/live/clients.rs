//! Workflow tools that were written for Slurm, as they come. `EBBTIDE_TEST_CLIENTS` is a Python
//! environment with them.

use crate::support::{Lab, NODES};

/// Runs `command` with that environment's programs on the path, after the lab's own.
fn run_client(lab: &Lab, files: &[(&str, &str)], command: &str) -> String {
    files.iter().for_each(|(name, text)| lab.write(name, text));
    let programs = std::env::var("EBBTIDE_TEST_CLIENTS")
        .expect("EBBTIDE_TEST_CLIENTS names a Python environment")
        + "/bin";
    lab.sh(&format!("export PATH=$PWD/bin:{programs}:$PATH HOME=$PWD USER=$(id -un); {command} 2> client.log || cat client.log"))
}

#[test]
#[ignore = "needs EBBTIDE_TEST_CLIENTS"]
fn submitit_runs_an_array_and_requeues_a_job_that_times_out() {
    let lab = Lab::up(NODES);
    let output = run_client(
        &lab,
        &[("flow.py", include_str!("clients/with_submitit.py"))],
        "python flow.py",
    );
    assert_eq!(output, "[0, 1, 4, 9, 16]\nresumed in run 1");
    lab.wait_for("sacct -nXPD --name resume -o State", "REQUEUED\nCOMPLETED");
}

#[test]
#[ignore = "needs EBBTIDE_TEST_CLIENTS"]
fn dask_computes_on_workers_that_are_jobs_and_then_cancels_them() {
    let lab = Lab::up(NODES);
    assert_eq!(
        run_client(
            &lab,
            &[("flow.py", include_str!("clients/with_dask.py"))],
            "python flow.py"
        ),
        "328350 on 2 jobs"
    );
    lab.wait_for(
        "squeue -h; sacct -nXP -o JobName",
        "dask-worker\ndask-worker",
    );
}

#[test]
#[ignore = "needs EBBTIDE_TEST_CLIENTS"]
fn snakemake_runs_each_rule_as_a_job_in_the_users_account() {
    let lab = Lab::up(NODES);
    lab.sh("sacctmgr -i add account physics && sacctmgr -i add user $(id -un) account=physics");
    let command = "snakemake --executor slurm --jobs 3 --slurm-init-seconds-before-status-checks 2 --seconds-between-status-checks 1 \
                   --default-resources slurm_account=physics mem_mb=1000 runtime=5 > out.log && cat total.txt";
    assert_eq!(
        run_client(
            &lab,
            &[("Snakefile", include_str!("clients/Snakefile"))],
            &format!("({command})")
        ),
        "14"
    );
    assert_eq!(
        lab.sh("sacct -nXP -o Account,State,NCPUS | sort"),
        "physics|COMPLETED|1\nphysics|COMPLETED|2\nphysics|COMPLETED|2\nphysics|COMPLETED|2"
    );
}

/// Nextflow downloads itself at its first start, so these are the calls of its Slurm executor.
#[test]
fn the_calls_of_nextflow_are_answered_as_it_expects() {
    let lab = Lab::up(NODES);
    let header = "#SBATCH -J nf-align_(1)\n#SBATCH -o task.log\n#SBATCH --no-requeue\n#SBATCH --signal B:USR2@30\n#SBATCH -c 2\n#SBATCH --mem 512M\n#SBATCH -p all";
    lab.write(
        ".command.run",
        &format!(
            "#!/bin/bash\n{header}\n#SBATCH -t 00:00:31\ntrap 'echo warned; exit 140' USR2\nsleep 600 & wait"
        ),
    );
    assert_eq!(
        lab.sh("sbatch .command.run; sed s/00:00:31/01:00:00/ .command.run | sbatch -o other.log"),
        "Submitted batch job 1\nSubmitted batch job 2"
    );
    let status = "squeue --noheader -o '%i %t' -t all -p all -u $(id -un)";
    lab.wait_for(&format!("{status}; cat task.log"), "1 F\n2 R\nwarned");
    lab.wait_for(&format!("scancel 2; {status}"), "2 CA\n1 F");
}
