//! Slurm's options that change where, when and how tasks run.

use crate::support::{Lab, NODES, WAIT};

#[test]
fn a_job_starts_in_whichever_of_its_partitions_has_room_first() {
    let partitions =
        "[[partitions]]\nname = 'a'\nnodes = 'n1'\n[[partitions]]\nname = 'b'\nnodes = 'n[2-3]'\n";
    let mut lab = Lab::up(&format!("{NODES}{partitions}"));
    lab.submit(&format!("-p a --exclusive {WAIT}"));
    let second = lab.submit(&format!("-p b -N2 --exclusive {WAIT}"));
    lab.submit(&format!("-p a,b --exclusive -a 1-3 {WAIT}"));
    assert_eq!(lab.sh("squeue -h -p b -t PD -o %P"), "a,b");
    lab.sh(&format!("scancel {second}"));
    let expected = "3_1 b n2\n3_2 b n3\n3_3 a,b";
    lab.wait_for("squeue -hr -j 3 -S i -o '%i %P %N'", expected);
    lab.kill_up();
    lab.start_up("");
    lab.wait_for("squeue -hr -j 3 -S i -o '%i %P %N'", expected);
    lab.wait_for("scancel 1; sacct -nXP -j 3 -o Partition | xargs", "b b a");
}

#[test]
fn a_range_of_nodes_takes_what_is_free_and_a_shorter_limit_what_is_left() {
    let lab = Lab::up(NODES);
    let nodes = |options: &str| {
        lab.sh(&format!(
            "salloc -Q {options} sh -c 'echo $SLURM_NNODES $(srun echo | wc -l)'"
        ))
    };
    assert_eq!(nodes("-N 1-8"), "3 3");
    assert_eq!(nodes("-N 1-8 --use-min-nodes"), "1 1");
    lab.submit(&format!("--exclusive -t 60 {WAIT}"));
    assert_eq!(nodes("-N 1-8"), "2 2");

    lab.submit("-N3 --exclusive -t 10 --wrap true");
    let job = lab.submit(&format!("-t 130 --time-min=10 {WAIT}"));
    lab.wait_for(&format!("squeue -h -j {job} -o '%t %l'"), "R 40:00");
}

#[test]
fn tasks_get_their_submitters_limits_unless_told_otherwise() {
    let lab = Lab::up(NODES);
    assert_eq!(
        lab.sh("ulimit -Ss 4000; sbatch -QW -o out --wrap 'srun sh -c \"ulimit -s\"'; cat out"),
        "4000"
    );
    assert_eq!(
        lab.sh("ulimit -Ss 4000; srun -Q --propagate=NOFILE sh -c 'ulimit -s'"),
        lab.sh("ulimit -s")
    );
}

#[test]
fn several_programs_share_a_step_and_wait_ends_it() {
    let lab = Lab::up(NODES);
    lab.write(
        "programs",
        "# ranks\r\n0 echo first\r\n2-3 echo 'worker %o' of %t\r\n* echo other",
    );
    assert_eq!(
        lab.sh("srun -Q -l -n4 --multi-prog programs | sort"),
        "0: first\n1: other\n2: worker 0 of 2\n3: worker 1 of 3"
    );
    assert_eq!(
        lab.sh(
            "salloc -Q -N2 -n4 srun -l -n1 echo a : -n2 printenv SLURMD_NODENAME | sort | xargs"
        ),
        "0: a 1: n2 2: n2"
    );
    let (status, output) =
        lab.run("srun -Q -n2 --wait=1 sh -c '[ $SLURM_PROCID = 0 ] || sleep 600'");
    assert!(
        status == 143 && output.contains("First task exited 1s ago"),
        "{output}"
    );
}

#[test]
fn an_allocation_can_outlast_salloc_or_be_given_up_at_once() {
    let lab = Lab::up(NODES);
    lab.sh("salloc -Q --no-shell -N3 --exclusive");
    lab.refuses("srun -I1 true", "Requested nodes are busy");
    assert_eq!(
        lab.sh("srun --jobid=1 -N1 echo in; squeue -h -o '%j %t'"),
        "in\nno-shell R"
    );
}

#[test]
fn a_task_has_its_prolog_and_a_job_without_variables_has_a_logins() {
    let lab = Lab::up(NODES);
    lab.write(
        "before",
        "#!/bin/sh\necho export WORD=set; echo print hello",
    );
    lab.write("after", "#!/bin/sh\necho done");
    let ran = lab.run("chmod +x before after; srun -Q --task-prolog=./before --task-epilog=./after sh -c 'echo $WORD; exit 4' 2> /dev/null");
    assert_eq!(ran, (4, "hello\nset\ndone".into()));
    assert_eq!(
        lab.sh("WORD=mine sbatch -QW -o out --export=NONE --wrap 'echo $HOME$WORD; squeue -ho %t'; cat out"),
        lab.sh("getent passwd $(id -u) | cut -d: -f6; echo R")
    );
}

#[test]
fn the_forms_that_real_tools_use_are_taken() {
    let lab = Lab::up(NODES);
    assert_eq!(
        lab.sh(&format!(
            "sbatch --parsable -M lab --tmp=1M --tres-per-task=cpu=2 {WAIT}"
        )),
        "1;lab"
    );
    lab.refuses("sbatch -M other --wrap true", "No cluster 'other'");
    lab.refuses(
        "sbatch --tmp=900000T --wrap true",
        "Requested node configuration is not available",
    );
    lab.refuses("sbatch --reboot --wrap true", "--reboot is not supported");
    assert_eq!(
        lab.sh(
            "sbatch -Q --test-only --gres-flags=enforce-binding -C '(a100|a100)&a100' --wrap true"
        ),
        "sbatch: warning: --gres-flags has no effect on this cluster\nsbatch: the job would be accepted"
    );
    lab.wait_for(
        "squeue -h --noconvert -t R,RS,SI,SO -o %C; squeue -hs --sort=-i -o %i",
        "2\n1.batch",
    );
    assert_eq!(
        lab.sh("sacct -nXP -S1970-01-01-00:00:01 --ncpus=2 -o JobID"),
        "1"
    );
    assert_eq!(
        lab.sh("scontrol show part | head -1; sinfo -h -S -N -o %N"),
        "PartitionName=all\nn[1-3]"
    );
}
