//! MPI programs that `srun` starts, with Debian's Open MPI and MPICH.

use crate::support::{Lab, NODES};

pub(crate) const PROGRAMS: [&str; 2] = ["./openmpi", "./mpich"];

pub(crate) fn build(lab: &Lab) {
    lab.write("sum.c", include_str!("sum.c"));
    lab.sh("mpicc.openmpi -o openmpi sum.c && mpicc.mpich -o mpich sum.c");
}

#[test]
#[ignore = "needs Open MPI and MPICH"]
fn srun_starts_one_communicator_however_its_ranks_lie() {
    let lab = Lab::up(NODES);
    build(&lab);
    for program in PROGRAMS {
        let run = |options: &str| lab.sh(&format!("srun -Q {options} {program}"));
        assert_eq!(run(""), "1 ranks sum to 0");
        assert_eq!(run("-N2 -n5"), "5 ranks sum to 10");
        assert_eq!(run("-N3 -n4 -m cyclic"), "4 ranks sum to 6");
        assert_eq!(run(&format!("-n1 {program} : -n2")), "3 ranks sum to 3");
    }
    assert_eq!(
        lab.sh("srun -Q --mpi=none -n2 ./mpich | uniq -c | xargs"),
        "2 1 ranks sum to 0"
    );
}

#[test]
#[ignore = "needs Open MPI and MPICH"]
fn a_rank_that_aborts_or_dies_ends_the_step_with_its_status() {
    let lab = Lab::up(NODES);
    build(&lab);
    for program in PROGRAMS {
        let status = |options: &str, how: &str| {
            lab.run(&format!("srun -Q -N2 -n2 {options} {program} {how}"))
                .0
        };
        assert_eq!(status("", "abort"), 7, "{program}");
        assert_eq!(status("", "die"), 3, "{program}");
        assert_eq!(status("-K1", "die"), 143, "{program}");
    }
    let kept = lab.run("timeout 4 srun -Q -N2 -n2 -K0 ./mpich die");
    assert_eq!(kept.0, 124, "{}", kept.1);
}

#[test]
#[ignore = "needs Slurm's libpmi2"]
fn slurms_own_client_of_pmi2_is_served() {
    let lab = Lab::up(NODES);
    lab.write("pmi2.c", include_str!("pmi2.c"));
    assert_eq!(
        lab.sh("cc pmi2.c -lpmi2 && srun -Q --mpi=pmi2 -N2 -n3 ./a.out | sort"),
        "0 a;b=1 (vector,(0,1,2),(1,1,1))\n1 a;b=2 (vector,(0,1,2),(1,1,1))\n2 a;b=0 (vector,(0,1,2),(1,1,1))"
    );
}

/// Two nodes with networks and names of their own, on a bridge to the controller's.
#[test]
#[ignore = "needs root, Open MPI, MPICH and EBBTIDE_TEST_CLIENTS"]
fn ranks_meet_across_networks_while_the_controller_is_frozen() {
    let mut lab = Lab::isolated("true");
    build(&lab);
    lab.sh("ebbtide link bin && ip link add lan type bridge && ip addr add 10.9.0.1/24 dev lan && ip link set lan up");
    lab.write(
        "cluster.toml",
        "name = 'lab'\n[[nodes]]\nnames = 'n[2-3]'\nresources = { cpu = 2 }\n",
    );
    lab.start(
        "controller",
        "ebbtide controller --cluster cluster.toml --listen 10.9.0.1:7817",
    );
    lab.wait_for("scontrol ping | grep -c 'is UP'", "1");
    lab.write(
        "node.sh",
        "hostname n$1; ip link set lo up; touch made$1; until ip addr add 10.9.0.$1/24 dev eth0 2>/dev/null; do sleep 0.05; done
         ip link set eth0 up; mount -t tmpfs none /dev/shm
         exec ebbtide agent --state n$1 --controller 10.9.0.1:7817 --token $(ebbtide token)",
    );
    for node in [2, 3] {
        let name = format!("agent{node}");
        lab.start(
            &name,
            &format!("unshare --net --uts --mount --ipc sh node.sh {node}"),
        );
        lab.wait_for(&format!("ls made{node}"), &format!("made{node}"));
        let process = lab.process_id(&name);
        lab.sh(&format!("ip link add to{node} type veth peer eth0 netns {process} && ip link set to{node} master lan up"));
    }
    lab.wait_for("sinfo -h -o '%N %t'", "n[2-3] idle");
    // Between real machines UCX would not try shared memory.
    let srun = "UCX_TLS=tcp,self srun -Q -N2 -n4";
    let python = std::env::var("EBBTIDE_TEST_CLIENTS").unwrap() + "/bin/python";
    lab.write("sum.py", "from mpi4py import MPI\nnames = MPI.COMM_WORLD.gather(MPI.Get_processor_name())\nif names: print(*names)");
    assert_eq!(lab.sh(&format!("{srun} {python} sum.py")), "n2 n2 n3 n3");

    let controller = lab.process_id("controller");
    for program in PROGRAMS {
        lab.sh("rm -f go ready* sum");
        lab.write("task.sh", &format!("touch ready$SLURM_PROCID; until [ -e go ]; do sleep 0.05; done; exec {program} >> sum"));
        lab.start(
            program.trim_start_matches("./"),
            &format!("env {srun} sh task.sh"),
        );
        lab.wait_for("ls | grep -c ready", "4");
        lab.sh(&format!("kill -STOP {controller}; touch go"));
        let printed = lab
            .run("timeout 30 sh -c 'until grep -s ranks sum; do sleep 0.05; done'")
            .1;
        lab.sh(&format!("kill -CONT {controller}"));
        assert_eq!(printed, "4 ranks sum to 6", "{program}");
        lab.wait_for("squeue -h", "");
    }
}
