//! Real users, and real cgroups.

use crate::support::{FIRST, Lab, NODES, SECOND};

#[test]
#[ignore = "needs root"]
fn a_job_runs_as_its_submitter_and_is_closed_to_other_users() {
    let lab = Lab::up(NODES);
    lab.sh(&format!("SECRET=hunter2 {FIRST} sbatch --wrap 'id -un; id -G; srun id -un; echo $$ > pid; sleep 100 # hunter2'"));
    lab.wait_for(
        "test -s pid && cat slurm-1.out && stat -c %U slurm-1.out",
        &format!("daemon\n{}\ndaemon\ndaemon", lab.sh("id -G daemon")),
    );
    for command in [
        "scancel 1",
        "scancel -s USR1 1",
        "scancel -u daemon",
        "scontrol hold 1",
        "scontrol requeue 1",
        "srun --jobid 1 env",
        "scontrol drain n1",
    ] {
        lab.refuses(&format!("{SECOND} {command}"), "ermission denied");
    }
    // Each agent's socket asks the kernel too.
    lab.refuses(
        &format!("EBBTIDE_STATE=state/nodes/n2 {SECOND} scancel 1"),
        "ermission denied",
    );
    lab.refuses(&format!("{SECOND} ebbtide token"), "only root");
    let visible = "scontrol show job 1; sacct -a -P -o ALL; cat /proc/$(cat pid)/environ; grep -ra hunter state/; cat state/nodes/n1/scripts/1.0.4294967295";
    assert!(
        !lab.run(&format!("{SECOND} sh -c '{visible}'"))
            .1
            .contains("hunter2")
    );
    assert_eq!(lab.sh("squeue -h -o '%u %t'"), "daemon R");

    lab.sh(&format!("{FIRST} sbatch -H --wrap true && scontrol hold 2"));
    lab.refuses(&format!("{FIRST} scontrol release 2"), "ermission denied");
    lab.sh(&format!(
        "echo kept > roots; ! {FIRST} sbatch -W -o roots --wrap true && {FIRST} scancel 1 2"
    ));
    assert_eq!(lab.sh("cat roots"), "kept");
}

#[test]
#[ignore = "needs root"]
fn a_cluster_without_root_says_what_it_cannot_do() {
    let mut lab = Lab::new();
    lab.write("cluster.toml", NODES);
    lab.start_up(FIRST);
    assert!(lab.sh("cat up.log").contains("limits are not enforced"));
    assert_eq!(lab.sh(&format!("{FIRST} srun -Q id -un")), "daemon");
    lab.refuses(
        &format!("{SECOND} sbatch --wrap true"),
        "runs only the jobs of daemon",
    );
}

#[test]
#[ignore = "needs root"]
fn cgroups_limit_memory_cores_and_devices() {
    let lab = Lab::up(&format!(
        "{NODES}gpu_devices = ['/dev/full', '/dev/random']"
    ));
    let hog = "head -c 100000000 /dev/zero | tail -n 1 > /dev/null";
    lab.run(&format!("sbatch -W --mem=30M --wrap '{hog}'; sbatch -W --mem=30M --wrap 'srun sh -c \"{hog}\"; true'; sbatch -W --wrap '{hog}'"));
    assert_eq!(
        lab.sh("sacct -nXP -o State | xargs"),
        "OUT_OF_MEMORY OUT_OF_MEMORY COMPLETED"
    );
    let readable = "sh -c 'for device in full random zero; do head -c 1 /dev/$device > /dev/null 2>&1 && echo $device; done' | xargs";
    assert_eq!(
        ["0", "1", "2"].map(|gpus| lab.sh(&format!("srun -Q -G {gpus} {readable}"))),
        ["zero", "full zero", "full random zero"]
    );
    let quota = "cd /sys/fs/cgroup; cat cpu*$(grep :cpu[:,] /proc/self/cgroup | cut -d: -f3)/cpu.cfs_quota_us .$(sed -n s/^0:://p /proc/self/cgroup)/cpu.max 2>/dev/null; true";
    assert!(
        lab.sh(&format!("srun -Q -c1 sh -c '{quota}'"))
            .starts_with("100000")
    );
}

#[test]
#[ignore = "needs root"]
fn a_killed_supervisor_leaves_no_process_and_its_job_is_requeued() {
    let lab = Lab::up(NODES);
    lab.submit(
        "--wrap '[ $SLURM_RESTART_COUNT ] && exit; setsid sleep 100 & echo $! $PPID > ids; wait'",
    );
    lab.wait_for("wc -w < ids", "2");
    lab.sh("kill -KILL $(cut -d' ' -f2 ids)");
    lab.wait_for_job(
        1,
        "State,Reason",
        "NODE_FAIL|its supervisor has gone without a result\nCOMPLETED|None",
    );
    lab.sh("! grep -q '(sleep) S' /proc/$(cut -d' ' -f1 ids)/stat 2>/dev/null");
}

#[test]
#[ignore = "needs root"]
fn a_full_disk_refuses_new_jobs_and_loses_no_old_one() {
    let mut lab = Lab::new();
    lab.write("cluster.toml", NODES);
    lab.write(
        "mount.sh",
        "mkdir -p state/controller && mount -t tmpfs -o size=8m none state/controller && exec \"$@\"",
    );
    lab.start_up("unshare --mount sh mount.sh");
    let filler = format!("/proc/{}/cwd/state/controller/filler", lab.process_id("up"));
    lab.submit(
        "-a 1-40 --wrap 'until [ -e go ]; do sleep 0.1; done; echo $SLURM_JOB_ID >> ran; exit 7'",
    );
    lab.run(&format!("cat /dev/zero > {filler}"));
    lab.refuses("sbatch --wrap true", "is full");
    lab.sh("touch go");
    lab.wait_for(
        "grep -m1 -o 'cannot write its state' up.log",
        "cannot write its state",
    );
    lab.refuses("sbatch --wrap true", "is full");
    assert_ne!(lab.sh("squeue -h"), "");
    lab.sh(&format!("rm {filler}"));
    lab.wait_for(
        "sacct -nXPD -o State,ExitCode | uniq -c | xargs",
        "40 FAILED|7:0",
    );
    assert_eq!(
        lab.sh("wc -l < ran; sort -u ran | wc -l; sbatch -W --parsable --wrap true"),
        "40\n40\n42"
    );
}

#[test]
fn a_descriptor_that_the_daemons_inherited_is_closed_to_jobs() {
    let mut lab = Lab::new();
    lab.write("cluster.toml", NODES);
    lab.write("wrapper.sh", "exec 9>> private; exec \"$@\"");
    lab.start_up("sh wrapper.sh");
    lab.sh("sbatch -W --wrap 'ls /proc/self/fd; srun --mpi=none ls /proc/self/fd'");
    // The fourth is the directory that ls is reading.
    assert_eq!(lab.sh("xargs < slurm-1.out"), "0 1 2 3 0 1 2 3");
}

#[test]
#[ignore = "needs root"]
fn a_job_may_have_only_its_share_of_the_nodes_processes() {
    let lab = Lab::up(NODES);
    let cap = "cd /sys/fs/cgroup; cat pids$(grep :pids: /proc/self/cgroup | cut -d: -f3)/pids.max .$(sed -n s/^0:://p /proc/self/cgroup)/pids.max 2>/dev/null | head -1";
    let [small, whole] = [1, 4].map(|cores| {
        lab.sh(&format!("srun -Q -c{cores} sh -c '{cap}'"))
            .parse::<u64>()
            .unwrap()
    });
    let all: u64 = lab.sh("cat /proc/sys/kernel/pid_max").parse().unwrap();
    assert!(
        small <= whole && whole <= all * 3 / 4,
        "{small} and {whole} of {all}"
    );
}
