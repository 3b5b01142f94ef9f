//! Jobs in images, through the real Apptainer and Podman. `EBBTIDE_TEST_APPTAINER` is the directory
//! of the former.

use crate::mpi;
use crate::support::{Lab, NODES};

/// Of BusyBox, MPICH and a program, with all that those load.
const BUILD: &str = r#"mkdir -p image/bin image/etc image/tmp image/proc image/sys image/dev image/data image/var/tmp data
    cp /bin/busybox mpich image/bin && for name in $(busybox --list); do ln -s busybox image/bin/$name 2>/dev/null; done
    for file in $(ldd mpich /bin/busybox 2>/dev/null | grep -o '/[^ :]*\.so[^ :]*'); do cp --parents -L $file image; done
    echo inside > image/etc/mark && touch image/etc/passwd image/etc/group && echo shared > data/file && chmod -R a+rX image data"#;

fn runs_jobs_as_their_owner(runtime: &str, mut lab: Lab, image: &str) {
    lab.write("cluster.toml", NODES);
    lab.start_up("");
    lab.sh("mkdir -m 700 home run && chown guest home run");
    let user = format!(
        "setpriv --reuid=4321 --regid=4321 --clear-groups env HOME=$PWD/home XDG_RUNTIME_DIR=$PWD/run EBBTIDE_CONTAINER_RUNTIME={runtime}"
    );
    let srun = format!("{user} srun -Q --container-image={image}");
    let run = |line: &str| lab.sh(&format!("{line} 2> errors || cat errors"));
    assert_eq!(
        run(&format!(
            "{srun} --gres=gpu:1 --container-mounts=$PWD/data:/data:ro /bin/sh -c 'cat /etc/mark /data/file; id -u; echo $CUDA_VISIBLE_DEVICES; touch /data/new || echo kept'"
        )),
        "inside\nshared\n4321\n0\nkept"
    );
    assert_eq!(
        run(&format!("{srun} -N2 -n3 /bin/mpich")),
        "3 ranks sum to 3"
    );
    let hog = "/bin/dd if=/dev/zero of=/dev/null bs=900M count=1";
    assert_ne!(lab.run(&format!("{srun} -J hog --mem=400M {hog}")).0, 0);
    lab.wait_for("sacct -anXP --name hog -o State", "OUT_OF_MEMORY");
    run(&format!(
        "{user} sbatch -QW -o out --container-image={image} --wrap 'cat /etc/mark; touch $TMPDIR/file && echo scratch'"
    ));
    assert_eq!(
        lab.sh("grep -x 'inside\\|scratch' out || cat out"),
        "inside\nscratch"
    );
}

fn lab() -> Lab {
    let lab = Lab::isolated("true");
    mpi::build(&lab);
    lab.sh(BUILD);
    lab.sh("ebbtide link bin && cp /etc/passwd passwd && cp /etc/group group
            echo \"guest:*:4321:4321::$PWD/home:/bin/sh\" >> passwd && echo guest:x:4321: >> group && echo guest:200000:65536 > ids
            mount --bind passwd /etc/passwd && mount --bind group /etc/group && mount --bind ids /etc/subuid && mount --bind ids /etc/subgid");
    lab
}

#[test]
#[ignore = "needs root, MPICH, BusyBox and EBBTIDE_TEST_APPTAINER"]
fn apptainer_runs_jobs_as_their_owner_with_their_limits_and_mpi() {
    let directory = std::env::var("EBBTIDE_TEST_APPTAINER").unwrap();
    runs_jobs_as_their_owner(&format!("{directory}/apptainer"), lab(), "./image");
}

#[test]
#[ignore = "needs root, MPICH, BusyBox and Podman"]
fn podman_runs_jobs_as_their_owner_with_their_limits_and_mpi() {
    let lab = lab();
    // Podman makes its mount points in the directory.
    lab.sh("chown -R guest:guest image");
    // crun refuses a host with both versions of cgroups, so the lab's own mounts lack the second.
    lab.sh("! mountpoint -q /sys/fs/cgroup/unified || umount -l /sys/fs/cgroup/unified");
    runs_jobs_as_their_owner("podman", lab, "./image");
}
