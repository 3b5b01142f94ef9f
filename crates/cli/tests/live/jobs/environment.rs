//! What a task is told about its job.

use std::collections::BTreeMap;

use crate::support::{Lab, NODES};

#[track_caller]
fn assert_variables(lab: &Lab, file: &str, expected: &str) {
    let text = lab.sh(&format!("cat {file}"));
    let found: BTreeMap<&str, &str> = text
        .lines()
        .filter_map(|line| line.split_once('='))
        .collect();
    for entry in expected.split_whitespace() {
        let (name, value) = entry
            .split_once('=')
            .map_or((entry, None), |(name, value)| (name, Some(value)));
        assert_eq!(found.get(name).copied(), value, "{name} in {file}");
    }
}

#[test]
fn each_task_of_a_two_node_job_has_its_own_values_and_none_that_were_inherited() {
    let lab = Lab::up(NODES);
    lab.sh("mkdir work; sbatch -w n3 --gres=gpu:1 -c1 --wrap 'sleep 100'");
    lab.sh(
        "CRANE_TIMELIMIT=x CRANE_PROCID=9 SLURM_ARRAY_TASK_ID=9 SLURM_MEM_PER_CPU=9 CUDA_VISIBLE_DEVICES=9 KEPT=yes sbatch -W -D work -J probe \
         -A physics -q green -N2 -n3 -c2 --mem=1G -t 26:00:00 --gpus=a100:3 -x n2 --wrap 'env > batch; srun -o task%t env'",
    );
    let submit_dir = lab.sh("pwd -P");
    let common = format!(
        "KEPT=yes SLURM_ARRAY_TASK_ID SLURM_MEM_PER_CPU CRANE_ARRAY_JOB_ID CRANE_JOB_ID=2 SLURM_JOB_ID=2 SLURM_JOBID=2 CRANE_JOB_NAME=probe
         CRANE_JOB_ACCOUNT=physics SLURM_JOB_QOS=green CRANE_JOB_PARTITION=all CRANE_JOB_NODELIST=n1;n3 SLURM_NODELIST=n[1,3] SLURM_NNODES=2
         CRANE_TIMELIMIT=26:00:00 CRANE_CLUSTER_NAME=lab CRANE_SUBMIT_DIR={submit_dir} SLURM_SUBMIT_DIR={submit_dir} CRANE_NTASKS=3
         SLURM_NPROCS=3 CRANE_NTASKS_PER_NODE=2 SLURM_NTASKS_PER_NODE SLURM_TASKS_PER_NODE=2,1 CRANE_CPUS_PER_TASK=2.00 SLURM_CPUS_PER_TASK=2
         SLURM_JOB_CPUS_PER_NODE=4,2 CRANE_MEM_PER_NODE=1024M SLURM_MEM_PER_NODE=1024 SLURM_GPUS=a100:3 CRANE_GPUS_PER_NODE=1 CRANE_EXCLUDES=n2"
    );
    let first = "SLURMD_NODENAME=n1 CRANE_NODEID=0 CRANE_CPUS_ON_NODE=4.00 CRANE_MEM_PER_CPU=256.00 CRANE_GPUS=2 CUDA_VISIBLE_DEVICES=0,1";
    assert_variables(
        &lab,
        "work/batch",
        &format!("{common} {first} CRANE_PROCID=0 SLURM_PROCID=0 SLURM_STEP_ID CRANE_STEP_ID"),
    );
    assert_variables(
        &lab,
        "work/task1",
        &format!("{common} {first} CRANE_PROC_ID=1 SLURM_LOCALID=1 SLURM_GTIDS=0,1 SLURM_STEPID=0"),
    );
    let second = "SLURMD_NODENAME=n3 CRANE_NODEID=1 SLURM_NODEID=1 SLURM_CPUS_ON_NODE=2 CRANE_MEM_PER_CPU=512.00 CRANE_GPUS=1 SLURM_GPUS_ON_NODE=1
                  CUDA_VISIBLE_DEVICES=1 SLURM_STEP_GPUS=1 SLURM_PROCID=2 SLURM_LOCALID=0 CRANE_STEP_ID=0";
    assert_variables(&lab, "work/task2", &format!("{common} {second}"));
    let left: i64 = lab
        .sh("echo $(( $(sed -n s/CRANE_JOB_END_TIME=//p work/task2) / 1000000000 - $(date +%s) ))")
        .parse()
        .unwrap();
    assert!((26 * 3600 - 120..=26 * 3600).contains(&left), "{left}");
}

#[test]
fn what_was_not_asked_for_is_absent_or_zero() {
    let lab = Lab::up(NODES);
    lab.sh("SECRET=1 WANTED=2 sbatch -W --export=WANTED,NEW=3 -a 1-7:2 -o %a --wrap env");
    let expected = "SECRET WANTED=2 NEW=3 SLURM_NTASKS SLURM_JOB_ACCOUNT SLURM_MEM_PER_NODE SLURM_GPUS_ON_NODE CRANE_GPUS=0 CUDA_VISIBLE_DEVICES=
                    SLURM_JOB_NAME=wrap SLURM_JOB_ID=3 CRANE_ARRAY_JOB_ID=1 CRANE_ARRAY_TASK_ID=3 SLURM_ARRAY_TASK_COUNT=4 SLURM_ARRAY_TASK_MIN=1
                    SLURM_ARRAY_TASK_MAX=7 SLURM_ARRAY_TASK_STEP=2 CRANE_EXCLUDES=";
    assert_variables(&lab, "3", expected);
}

#[test]
fn shares_of_a_gpu_fill_one_device_even_across_a_restart() {
    let lab = Lab::up(NODES);
    let start = |name: &str, gpus: &str| {
        lab.submit(&format!(
            "-w n1 -o {name} --gres=gpu:{gpus} --wrap 'echo $CUDA_VISIBLE_DEVICES; sleep 100'"
        ))
    };
    assert_eq!([start("a", "1"), start("b", "0.5")], [1, 2]);
    lab.sh("kill -KILL $(cat state/controller.pid)");
    assert_eq!([start("c", "0.5"), start("d", "0.5")], [3, 4]);
    lab.wait_for("cat a b c; squeue -h -t PD -o %i", "0\n1\n1\n4");
}

#[test]
fn names_paths_and_comments_stay_text() {
    let lab = Lab::up(NODES);
    let text = "$(touch x); `touch x` \"q\" %s";
    lab.sh(&format!("mkdir '{text}' && sbatch -W -J '{text}' --comment '{text}' -D '{text}' -o '%x' --wrap 'printenv SLURM_JOB_NAME'"));
    assert_eq!(
        lab.sh(&format!(
            "cat '{text}/{text}'; squeue -h -t all -o '%j%k'; find . -name x"
        )),
        format!("{text}\n{text}{text}")
    );
    assert_eq!(
        lab.sh("sbatch -QH -J \"$(printf 'a\\nb\\033')\" --wrap true; squeue -h -o %j"),
        "a?b?"
    );
}

#[test]
fn a_missing_working_directory_fails_the_job_with_that_cause() {
    let lab = Lab::up(NODES);
    assert_eq!(
        lab.run("sbatch -QW -D /no/such -o $PWD/out --wrap true").0,
        1
    );
    let cause =
        "cannot enter the working directory /no/such on n1: No such file or directory (os error 2)";
    assert_eq!(
        lab.sh("sacct -nXP -o State,Reason; cat out"),
        format!("FAILED|{cause}\nebbtide: error: {cause}")
    );
}

#[test]
fn each_task_gets_its_own_gpu_and_a_step_may_ask_for_none() {
    let lab = Lab::up(NODES);
    let show = "printenv CUDA_VISIBLE_DEVICES";
    lab.sh(&format!(
        "sbatch -W -n2 --gpus-per-task=1 --wrap 'srun -l {show} | sort; srun -n1 -l --gres=none {show}'"
    ));
    assert_eq!(lab.sh("cat slurm-1.out"), "0: 0\n1: 1\n0:");
}

#[test]
fn a_users_own_variables_and_quoted_commas_are_passed_on() {
    let lab = Lab::up(NODES);
    assert_eq!(
        lab.sh("SLURM_TMPDIR=/x srun --export='ALL,LIST=\"a,b\"' printenv SLURM_TMPDIR LIST"),
        "/x\na,b"
    );
}

#[test]
fn a_job_has_the_gpu_variables_of_its_own_vendor_alone() {
    let amd = "[[nodes]]\nnames = 'amd'\nresources = { cpu = 1, gpu = 2 }\ngpu_model = 'mi210'";
    let lab = Lab::up(&format!("{NODES}{amd}"));
    lab.sh("export HIP_VISIBLE_DEVICES=7 CUDA_VISIBLE_DEVICES=7; for node in n1 amd; do srun -w $node -G2 -o $node.env env; done");
    assert_variables(
        &lab,
        "n1.env",
        "CUDA_VISIBLE_DEVICES=0,1 ROCR_VISIBLE_DEVICES HIP_VISIBLE_DEVICES ASCEND_RT_VISIBLE_DEVICES",
    );
    assert_variables(
        &lab,
        "amd.env",
        "ROCR_VISIBLE_DEVICES=0,1 HIP_VISIBLE_DEVICES=0,1 CUDA_VISIBLE_DEVICES NVIDIA_VISIBLE_DEVICES",
    );
}
