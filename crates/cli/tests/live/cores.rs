//! Which CPUs jobs, steps and tasks get. These need a machine with at least two.

use crate::support::{Lab, NODES};

const OWN_CPUS: &str = "grep Cpus_allowed_list /proc/self/status | cut -f2";

fn lab() -> Lab {
    let lab = Lab::of_this_machine();
    lab.write("cpus.sh", OWN_CPUS);
    lab.write(
        "stay.sh",
        "sh cpus.sh > cpus.$1; until [ -e go ]; do sleep 0.05; done",
    );
    lab
}

#[test]
fn two_jobs_get_a_cpu_each_even_from_two_agents_in_turn() {
    let mut lab = lab();
    lab.submit("--wrap 'nproc > count; sh stay.sh first'");
    lab.wait_for("cat count; cat cpus.first | wc -l", "1\n1");
    lab.signal("agent", "KILL");
    lab.start("agent", "ebbtide agent --state here");
    lab.submit("--wrap 'sh stay.sh second'");
    lab.wait_for("cat cpus.* | sort -u | grep -cx '[0-9]*'", "2");
}

#[test]
fn tasks_and_exact_steps_are_kept_apart_within_their_job() {
    let lab = lab();
    let distinct = |line: &str| lab.sh(&format!("{line} | sort -u | wc -l"));
    assert_eq!(distinct("srun -Q -n2 sh cpus.sh"), "2");
    assert_eq!(
        lab.sh("srun -Q -n2 --cpu-bind=none nproc; srun -Q -c2 nproc"),
        "2\n2\n2"
    );
    let told = lab.sh("srun -Q -n2 --cpu-bind=verbose,threads true");
    assert_eq!(
        told.matches("cpu-bind=MASK - here, task").count(),
        2,
        "{told}"
    );
    lab.refuses(
        "srun -Q --cpu-bind=map_cpu:8000 true",
        "CPU binding outside of job step allocation",
    );
    lab.submit("-n2 --wrap 'srun -n1 --exact sh stay.sh a & srun -n1 --exact sh stay.sh b; wait'");
    lab.wait_for("cat cpus.a cpus.b | sort -u | grep -cx '[0-9]*'", "2");
}

#[test]
#[ignore = "needs root, and a kernel with NUMA"]
fn a_job_cannot_leave_its_cpuset_and_its_memory_can_be_bound() {
    let lab = lab();
    assert_eq!(lab.sh("srun -Q taskset -c 0-1023 nproc"), "1");
    assert_eq!(
        lab.sh("salloc -Q -n2 srun -n1 --exact taskset -c 0-1023 nproc"),
        "1"
    );
    assert_eq!(
        lab.sh("srun -Q --mem-bind=local grep -om1 ' bind:' /proc/self/numa_maps"),
        " bind:"
    );
}

#[test]
fn nodes_that_are_only_pretended_share_the_hosts_cpus() {
    let lab = Lab::up(NODES);
    lab.write("cpus.sh", OWN_CPUS);
    assert_eq!(
        lab.sh("srun -Q -N2 -n2 sh cpus.sh | uniq"),
        lab.sh("sh cpus.sh")
    );
}

#[test]
fn ranks_and_gpus_are_dealt_as_the_options_say() {
    let lab = Lab::up(NODES);
    let by_rank = |options: &str, variable: &str| {
        lab.sh(&format!(
            "{options} -l printenv {variable} | sort | cut -c4- | xargs"
        ))
    };
    let nodes = |options: &str| by_rank(&format!("srun -Q {options}"), "SLURMD_NODENAME");
    assert_eq!(nodes("-N2 -n5 -m cyclic"), "n1 n2 n1 n2 n1");
    assert_eq!(nodes("-N2 -n6 -m plane=2"), "n1 n1 n2 n2 n1 n2");
    assert_eq!(nodes("-m arbitrary -w n3,n1,n3"), "n3 n1 n3");
    assert_eq!(nodes("-N1 -n6 -O"), "n1 n1 n1 n1 n1 n1");
    assert_eq!(
        by_rank("salloc -Q -N2 -n4 -m cyclic srun", "SLURMD_NODENAME"),
        "n1 n2 n1 n2"
    );
    assert_eq!(
        by_rank("salloc -Q -N3 srun -r1 -N2", "SLURMD_NODENAME"),
        "n2 n3"
    );
    let gpus = |options: &str| {
        by_rank(
            &format!("srun -Q -N1 -n4 --gres=gpu:2 {options}"),
            "CUDA_VISIBLE_DEVICES",
        )
    };
    assert_eq!(gpus(""), "0,1 0,1 0,1 0,1");
    assert_eq!(gpus("--gpu-bind=single:2"), "0 0 1 1");
    assert_eq!(gpus("--gpu-bind=map_gpu:1,0"), "1 0 1 0");
    assert_eq!(gpus("--tres-bind=gres/gpu:mask:0x3,0x1"), "0,1 0 0,1 0");
}
