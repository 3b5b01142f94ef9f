//! However a job asks for something, it gets it or is refused.

use crate::support::{Lab, NODES, WAIT};

#[test]
fn an_exclusive_job_has_every_core_and_gpu_of_its_nodes() {
    let lab = Lab::up(NODES);
    lab.sh("sbatch -W -N2 --exclusive --wrap 'printenv SLURM_TASKS_PER_NODE SLURM_GPUS_ON_NODE CUDA_VISIBLE_DEVICES'");
    assert_eq!(lab.sh("xargs < slurm-1.out"), "4(x2) 2 0,1");
}

#[test]
fn a_job_that_asks_for_all_memory_leaves_none() {
    let lab = Lab::up(NODES);
    lab.submit(&format!("-w n1 --mem=0 {WAIT}"));
    lab.submit("-w n1 --mem=1M --wrap true");
    lab.wait_for("squeue -h -S i -o '%t %r' | xargs", "R None PD Resources");
}

#[test]
fn the_lines_of_other_schedulers_are_read_or_refused() {
    let lab = Lab::up(NODES);
    let submit = |lines: &str, flags: &str| {
        lab.write("job.sh", &format!("#!/bin/sh\n{lines}\ntrue"));
        format!("squeue -h -j $(sbatch --parsable -H {flags} job.sh) -o '%j %l %C'")
    };
    assert_eq!(
        lab.sh(&submit("#CBATCH -J crane\n#CBATCH --time 5 -c 2", "")),
        "crane 5:00 2"
    );
    assert_eq!(
        lab.sh(&submit(
            "#PBS -N pbs\n#PBS -l walltime=1:00:00,nodes=2:ppn=3",
            ""
        )),
        "pbs 1:00:00 6"
    );
    assert_eq!(
        lab.sh(&submit("#SLURM -J old\nset -e\n#PBS-l walltime=60", "")),
        "old 1:00 1"
    );
    assert_eq!(
        lab.sh(&submit("#BSUB -J lsf\n#BSUB -W 1:30 -n 4", "")),
        "lsf 1:30:00 4"
    );
    assert_eq!(
        lab.sh(&submit("#PBS -l place=scatter", "--ignore-pbs")),
        "job.sh UNLIMITED 1"
    );
    lab.refuses(
        "sbatch job.sh",
        "job.sh, line 2: the resource place is not supported",
    );
}

#[test]
fn a_variable_that_stands_for_an_option_acts_or_is_refused() {
    let lab = Lab::up(NODES);
    assert_eq!(
        lab.sh("SECRET=1 SLURM_EXPORT_ENV=NONE srun -Q /bin/sh -c 'echo ${SECRET:-none}'"),
        "none"
    );
    assert_eq!(
        lab.sh("SLURM_LABELIO=1 SLURM_NTASKS=3 srun -Q -n2 echo a | sort | xargs"),
        "0: a 1: a"
    );
    // Without the variable, the other task would sleep on, and the second step would wait for the
    // first.
    lab.run(
        "SLURM_KILL_BAD_EXIT=1 srun -n2 sh -c '[ $SLURM_PROCID = 0 ] && exit 3; sleep 30; touch survived'",
    );
    lab.sh("test ! -e survived");
    let steps = "srun sh -c \"touch first; until [ -e second ]; do sleep 0.05; done\" & until [ -e first ]; do sleep 0.05; done; srun touch second; wait";
    lab.sh(&format!("SLURM_OVERLAP=1 sbatch -W -n1 --wrap '{steps}'"));
    lab.refuses(
        "SBATCH_CORE_SPEC=1 sbatch --wrap true",
        "the variable SBATCH_CORE_SPEC: the option --core-spec is not supported",
    );
}

#[test]
fn variables_narrow_what_is_listed_and_cancelled() {
    let lab = Lab::up(NODES);
    lab.sh(&format!(
        "sbatch -J running {WAIT}; sbatch -J held -H {WAIT}"
    ));
    assert_eq!(
        lab.sh(
            "SQUEUE_STATES=PD SQUEUE_FORMAT2=Name squeue -h; SQUEUE_NAMES=held squeue -h -n running -o %i"
        )
        .split_whitespace()
        .collect::<Vec<_>>(),
        ["held", "1"]
    );
    lab.sh("yes n | SCANCEL_INTERACTIVE=true scancel --me");
    lab.sh("SCANCEL_NAME=other scancel --me; SCANCEL_INTERACTIVE=false SCANCEL_STATE=PENDING scancel --me");
    assert_eq!(
        lab.sh("squeue -h -o %j; SLURM_UMASK=0077 srun -Q sh -c umask"),
        "running\n0077"
    );
    assert_eq!(
        lab.run("SLURM_EXIT_ERROR=42 SLURM_HOSTFILE=hosts srun true")
            .0,
        42
    );
}

#[test]
fn an_imported_cluster_keeps_its_partitions_states_and_gains_no_default() {
    let mut lab = Lab::new();
    lab.write(
        "slurm.conf",
        include_str!("../../fixtures/no-default-partition.conf"),
    );
    lab.sh("ebbtide import slurm.conf --out cluster.toml");
    lab.start_up("");
    lab.refuses(
        "sbatch --wrap true",
        "No partition specified or system default partition",
    );
    lab.refuses("sbatch -p repair --wrap true", "QoS");
    lab.sh("sacctmgr -i add qos admin; sacctmgr -i modify account root set qos+=admin");
    lab.sh("sbatch -p repair -q admin --wrap true; sbatch -W -p work --wrap true");
    assert_eq!(lab.sh("squeue -h -o '%P %r'"), "repair PartitionDown");
}
