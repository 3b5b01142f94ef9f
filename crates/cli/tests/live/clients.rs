//! Workflow tools that were written for Slurm, as they come. `EBBTIDE_TEST_CLIENTS` is a Python
//! environment with them.

use crate::support::{Lab, NODES};

/// Runs `command` with that environment's programs on the path, after the lab's own.
pub(crate) fn run_client(lab: &Lab, files: &[(&str, &str)], command: &str) -> String {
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

#[test]
#[ignore = "needs EBBTIDE_TEST_CLIENTS"]
fn parsl_and_psij_run_and_cancel_jobs() {
    let lab = Lab::up(NODES);
    let run = |script| run_client(&lab, &[("flow.py", script)], "python flow.py");
    assert_eq!(
        run(include_str!("clients/with_parsl.py")),
        "[0, 1, 4, 9] in job 1"
    );
    assert_eq!(
        run(include_str!("clients/with_psij.py")),
        "COMPLETED n1 n2\nFAILED 3\nCANCELED"
    );
    lab.wait_for("squeue -h", "");
}

#[test]
#[ignore = "needs EBBTIDE_TEST_CLIENTS"]
fn batchspawner_starts_finds_and_stops_a_server_with_its_stock_template() {
    let lab = Lab::up(NODES);
    let files = [("flow.py", include_str!("clients/with_batchspawner.py"))];
    assert_eq!(run_client(&lab, &files, "python flow.py"), "n1 runs\nended");
}

#[test]
#[ignore = "needs R's batchtools"]
fn batchtools_maps_a_function_with_its_own_template() {
    let lab = Lab::up(NODES);
    lab.write("flow.R", include_str!("clients/with_batchtools.R"));
    assert_eq!(
        lab.sh("USER=$(id -un) Rscript flow.R 2> client.log || cat client.log"),
        "14 0"
    );
}

/// From their Slurm adapters, each of which needs a server or a database of its own.
#[test]
fn the_calls_of_ondemand_aiida_and_torchx_are_answered() {
    let lab = Lab::up(NODES);
    lab.write("job.sh", "#!/bin/bash\n#SBATCH --no-requeue\n#SBATCH --get-user-env\nuntil [ -e go ]; do sleep 0.05; done");
    assert_eq!(
        lab.sh("sbatch -D $PWD -J desktop --export NONE --parsable -M lab < job.sh"),
        "1;lab"
    );
    let fields = "Account:0|,JobID:0|,BatchHost:0|,MinCpus:0|,NumCPUs:0|,MinTmpDisk:0|,NumNodes:0|,StateCompact:0|,tres-alloc:0";
    lab.wait_for(
        &format!("squeue --all --states=all --noconvert -h -O '{fields}' -j 1 -M lab"),
        "(null)|1|n1|1|1|0|1|R|cpu=1,node=1,billing=1",
    );
    lab.sh("squeue --all --states=all --noconvert -o '%a%A%B%c%C%d%D%e%E%f%F%g%G%h%H%i%I%j%J%k%K%l%L%m%M%n%N%o%O%q%P%Q%r%S%t%T%u%U%v%V%w%W%x%X%y%Y%z%Z%b'");
    assert_eq!(
        lab.sh("sinfo -aho %A/%D/%C; sinfo -ahN -O nodehost:3,gres:11,gresused:10 -n n1"),
        "1/2/3/1/11/0/12\nn1 gpu:a100:2 gpu:a100:0"
    );
    lab.sh("scontrol show part -o -M lab && sacctmgr -nP show users withassoc format=account,cluster,partition,qos where user=$(id -un)");

    let aiida = "SLURM_TIME_FORMAT=standard squeue --noheader -o '%i^^^%t^^^%r^^^%B^^^%D^^^%C^^^%R^^^%P^^^%l^^^%j' --jobs=1,1";
    assert_eq!(
        lab.sh(aiida),
        "1^^^R^^^None^^^n1^^^1^^^1^^^n1^^^all^^^UNLIMITED^^^desktop"
    );
    lab.sh(
        "sacct --format=$(sacct --helpformat | tr -s '\n' ' ' | tr ' ' ',') --parsable --jobs=1",
    );

    assert_eq!(
        lab.sh("sinfo --format %P,%m --noconvert"),
        "PARTITION,MEMORY\nall*,8192"
    );
    assert!(
        lab.sh("sacct --json -S1970-01-01-00:00:01")
            .contains("\"current\"")
    );
    lab.write("torchx.sh", "#!/bin/bash
#SBATCH --job-name=w-0 --requeue --ntasks-per-node=1 --cpus-per-task=2 --mem=1024 --gpus-per-task=1
#SBATCH hetjob
#SBATCH --job-name=w-1 --requeue --ntasks-per-node=1 --cpus-per-task=1 --mem=1024
srun --output=slurm-$SLURM_JOB_ID-w-0.out --wait=60 --kill-on-bad-exit=1 --export=ALL,ROLE=a printenv ROLE : \\
     --output=slurm-$SLURM_JOB_ID-w-1.out --wait=60 --kill-on-bad-exit=1 --export=ALL,ROLE=b printenv ROLE");
    assert_eq!(
        lab.sh("sbatch --parsable -W torchx.sh; cat slurm-2.out slurm-2-w-0.out slurm-2-w-1.out"),
        "2\na\nb"
    );
    assert_eq!(
        lab.sh("sacct --parsable2 -nX -j 2 -o JobID,State"),
        "2+0|COMPLETED\n2+1|COMPLETED"
    );
}
