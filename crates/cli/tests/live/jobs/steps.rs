//! `srun` and `salloc`.

use crate::support::{Lab, NODES};

#[test]
fn a_failed_step_does_not_fail_its_job() {
    let lab = Lab::up(NODES);
    lab.sh("sbatch -W -N2 --wrap 'srun -l printenv SLURMD_NODENAME | sort; srun -n1 -J second sh -c \"exit 3\"; echo $?'");
    assert_eq!(
        lab.sh("cat slurm-1.out"),
        "0: n1\n1: n2\nsrun: error: n1: task 0: Exited with exit code 3\n3"
    );
    let rows = "1|wrap|COMPLETED|0:0\n1.batch|batch|COMPLETED|0:0\n1.0|printenv|COMPLETED|0:0\n1.1|second|FAILED|3:0";
    assert_eq!(lab.sh("sacct -nP -o JobID,JobName,State,ExitCode"), rows);
}

#[test]
fn steps_side_by_side_get_different_cores_and_wait_when_there_are_none() {
    let lab = Lab::up(NODES);
    let step =
        "srun -n1 sh -c \"mkdir \\$SLURMD_NODENAME && sleep 0.3 && rmdir \\$SLURMD_NODENAME\"";
    lab.sh(&format!(
        "salloc -Q -N2 sh -c 'for i in 1 2 3 4 5; do {step} & done; wait'"
    ));
    assert_eq!(
        lab.sh("sacct -nP -o State | uniq -c | xargs; sacct -nP -o NodeList | sort -u | xargs"),
        "6 COMPLETED\nn1 n2 n[1-2]"
    );
    lab.refuses("salloc -Q srun -n2 true", "More processors");
    assert!(
        lab.sh("salloc -Q srun -p all true")
            .contains("--partition is for a new job")
    );
}

#[test]
fn input_reaches_every_task_and_much_output_comes_back_whole() {
    let lab = Lab::up(NODES);
    let sum = lab.sh("seq 1000000 | cksum");
    assert_eq!(lab.sh("seq 1000000 | srun -Q cat | cksum"), sum);
    assert_eq!(
        lab.sh("seq 1000000 | srun -Q -N2 cksum"),
        format!("{sum}\n{sum}")
    );
    assert_eq!(
        lab.sh("srun -Q -n3 seq 100000 | sort -n | uniq -c | awk '$1 != 3' | wc -l"),
        "0"
    );
    assert_eq!(lab.sh("srun -Q yes 2>/dev/null | head -1"), "y");
    lab.wait_for("squeue -h", "");
}

#[test]
fn a_task_with_a_terminal_controls_it() {
    let lab = Lab::up(NODES);
    let (status, output) = lab.run("echo 'stty size < /dev/tty; exit 4' | srun -Q --pty sh");
    assert!(
        status == 4 && output.contains("24 80\r\n"),
        "{status}: {output}"
    );
}

#[test]
fn an_interactive_job_ends_with_its_command_however_that_ends() {
    let mut lab = Lab::up(NODES);
    for (job, signal) in [(1, "KILL"), (2, "INT")] {
        lab.start(
            "srun",
            &format!("srun sh -c 'echo $$ > pid{job}; exec sleep 100'"),
        );
        lab.wait_for(&format!("test -s pid{job} && echo yes"), "yes");
        lab.signal("srun", signal);
        lab.wait_for(
            &format!("squeue -h; kill -0 $(cat pid{job}) 2>/dev/null && echo alive"),
            "",
        );
    }
    let (status, output) = lab.run("salloc -t 0:01 sleep 100");
    assert!(
        status != 0 && output.contains("revoked: TIMEOUT"),
        "{status}: {output}"
    );
}

#[test]
fn one_bad_task_stops_the_others_if_asked() {
    let lab = Lab::up(NODES);
    assert_eq!(
        lab.run("srun -Q -K -N2 sh -c '[ $SLURM_PROCID = 1 ] && exit 200; sleep 100'")
            .0,
        200
    );
}

#[test]
fn no_process_outlives_its_job_or_the_cluster() {
    let mut lab = Lab::up(NODES);
    let escape = |file: &str| {
        format!(
            "setsid sh -c \"echo \\$\\$ > {file}; exec sleep 100\" & until [ -s {file} ]; do sleep 0.05; done"
        )
    };
    lab.sh(&format!(
        "sbatch -W --wrap '{}' && ! kill -0 $(cat first) 2>/dev/null",
        escape("first")
    ));
    lab.submit(&format!(
        "--wrap '[ $SLURM_RESTART_COUNT ] && exit; {}; sleep 100'",
        escape("second")
    ));
    lab.wait_for("test -s second && echo yes", "yes");
    assert!(lab.signal("up", "TERM"));
    lab.sh("for process in $(cat second state/*.pid state/nodes/*/*.pid); do ! kill -0 $process 2>/dev/null || exit 1; done");
    lab.start_up("");
    lab.wait_for_job(
        2,
        "State,Reason",
        "NODE_FAIL|its node was shut down\nCOMPLETED|None",
    );
}

#[test]
#[ignore = "needs Open MPI"]
fn mpirun_starts_a_rank_for_each_task() {
    let lab = Lab::up(NODES);
    let program = "#include <mpi.h>\n#include <stdio.h>\nint main(void) { int rank, sum; MPI_Init(0, 0); MPI_Comm_rank(MPI_COMM_WORLD, &rank);\n\
        MPI_Allreduce(&rank, &sum, 1, MPI_INT, MPI_SUM, MPI_COMM_WORLD); printf(\"%d\\n\", sum); return MPI_Finalize(); }";
    lab.write("sum.c", program);
    let flags = "--allow-run-as-root --bind-to none --mca btl self,tcp --mca btl_tcp_if_include lo --mca oob_tcp_if_include lo";
    let status = lab
        .run(&format!(
            "mpicc sum.c && HOME=$PWD sbatch -QW -N2 -n4 -e errors --wrap 'mpirun {flags} ./a.out'"
        ))
        .0;
    assert_eq!(
        (status, lab.sh("xargs < slurm-1.out")),
        (0, "6 6 6 6".into()),
        "{}",
        lab.sh("cat errors")
    );
}

#[test]
fn a_task_that_a_real_time_signal_kills_has_failed() {
    let lab = Lab::up(NODES);
    assert_eq!(lab.run("srun sh -c 'kill -35 $$'").0, 128 + 35);
}

#[test]
fn output_that_nobody_reads_does_not_put_off_the_limit() {
    let lab = Lab::up(NODES);
    lab.sh("mkfifo pipe; exec 3<>pipe; ! sbatch -W -t 0:01 -o pipe --wrap yes");
    lab.wait_for_job(1, "State", "TIMEOUT");
}

#[test]
fn a_wide_step_with_a_slow_reader_loses_nothing_under_the_usual_limit_on_descriptors() {
    let mut lab = Lab::new();
    lab.write(
        "cluster.toml",
        "name = 'wide'\n[[nodes]]\nnames = 'n1'\nresources = { cpu = 400 }",
    );
    lab.start_up("prlimit --nofile=1024:");
    assert_eq!(
        lab.sh("srun -n400 -u head -c 100000 /dev/zero | (sleep 3; wc -c)"),
        "40000000"
    );
    assert_eq!(lab.sh("srun --propagate=NONE sh -c 'ulimit -n'"), "1024");
}
