//! The grid's events, on real processes. NVML and the kernel's files for power are stand-ins.

use serde_json::Value;

use crate::support::{Lab, NODES, REPOSITORY, WAIT};

/// Each job that is neither stopped nor frozen draws 0.1 kW, and the nodes 0.5 kW.
const METER: &str = r#"for job in $(cat pid* 2> /dev/null); do
    own=$(grep -o '/[^:]*step-[0-9]*$' /proc/$job/cgroup)
    cat /proc/$job/status /sys/fs/cgroup/freezer$own/freezer.state /sys/fs/cgroup$own/cgroup.freeze 2> /dev/null |
        grep -qE '^(State:.T|FROZEN|1$)' || echo
done | wc -l | awk '{ print 0.5 + $1 / 10 }'"#;
const BUSY: &str = "--wrap 'until [ -e go ]; do echo >> busy$SLURM_JOB_ID; sleep 0.1; done'";

fn grows(lab: &Lab) -> bool {
    lab.sh("a=$(cat busy* | wc -l); sleep 0.6; echo $(($(cat busy* | wc -l) > a))") == "1"
}

#[test]
fn a_cut_is_met_by_the_sites_meter_though_the_stated_watts_are_wrong() {
    let mut lab = Lab::new();
    lab.write("meter", METER);
    lab.write("cluster.toml", &format!("{NODES}draw = 'linear'\nwatts = {{ busy = 900, idle = 100 }}\n[power]\nmeter_command = 'sh meter'"));
    lab.start_up("");
    let array =
        lab.submit("-a 1-12 --pause-cost 0 --wrap 'echo $$ > pid$SLURM_JOB_ID; exec sleep 100'");
    lab.wait_for("sh meter", "1.7");
    assert_eq!(
        lab.sh("sleep 1; ebbtide event add --for 10m --limit-kw 1.19"),
        "1"
    );
    lab.wait_for("ebbtide event show 1 --json | grep -c '\"met\": true'", "1");
    // Six are enough. A seventh goes on only once there is room for its stated watts.
    lab.wait_for(
        "squeue -h -r -o %r | grep -c PausedForGrid | grep -c '^[67]$'",
        "1",
    );
    lab.sh("ebbtide event cancel 1");
    lab.wait_for("sh meter", "1.7");

    let record: Value = serde_json::from_str(&lab.sh("ebbtide event show 1 --json")).unwrap();
    println!("{record}");
    assert_eq!(record["source"], "meter");
    assert!((0.5..=1.19).contains(&record["peak_kw"].as_f64().unwrap()));
    assert!(record["jobs"].as_array().unwrap().len() >= 6);
    assert!(lab.sh("ebbtide event list").contains("1 cancelled"));
    lab.refuses("ebbtide event show 2", "there is no such event");
    lab.sh(&format!("scancel {array}"));
}

#[test]
fn a_pause_ends_by_itself_without_a_controller() {
    let mut lab = Lab::up(NODES);
    let job = lab.submit(&format!("-c4 --pause-cost 0 {BUSY}"));
    lab.wait_for("ls busy*", "busy1");
    lab.sh("ebbtide event add --for 6s --limit-kw 0; sleep 0.5");
    lab.kill_up();
    assert!(!grows(&lab));
    lab.wait_for(
        "a=$(wc -l < busy1); sleep 0.3; echo $(($(wc -l < busy1) > a))",
        "1",
    );
    lab.sh("touch go");
    lab.start_up("");
    lab.wait_for_job(job, "State", "COMPLETED");
}

#[test]
#[ignore = "needs root"]
fn a_frozen_job_cannot_be_woken_by_a_signal_and_can_still_be_cancelled() {
    // Where a machine has both versions of cgroups, an agent takes the second only without the first.
    const WITHOUT_VERSION_1: &str = r#"unshare --mount sh -c '! mountpoint -q /sys/fs/cgroup/freezer || umount /sys/fs/cgroup/freezer; exec "$@"' sh"#;
    for (prefix, hierarchy) in [("", ""), (WITHOUT_VERSION_1, "^0::")] {
        let mut lab = Lab::new();
        lab.write("cluster.toml", NODES);
        lab.start_up(prefix);
        let job = lab.submit(
            "--pause-cost 0 --wrap 'echo $$ > pid; while :; do echo >> busy; sleep 0.1; done'",
        );
        lab.wait_for("ls busy", "busy");
        lab.sh(&format!(
            "grep '{hierarchy}.*ebbtide' /proc/$(cat pid)/cgroup"
        ));
        lab.sh("ebbtide event add --for 10m --limit-kw 0; sleep 1; kill -CONT $(cat pid)");
        assert!(!grows(&lab));
        lab.sh("ebbtide event cancel 1; sleep 1");
        assert!(grows(&lab));
        lab.sh("ebbtide event add --for 10m --limit-kw 0; sleep 1");
        lab.sh(&format!("scancel {job}"));
        lab.wait_for("squeue -h; test -e /proc/$(cat pid) && echo alive", "");
    }
}

const KNOBS: &str = "awk 1 gpu0.limit gpu1.limit gpu0.clock cpu/cpufreq/policy0/scaling_max_freq class/powercap/intel-rapl:0/constraint_0_power_limit_uw | xargs";

pub(crate) const USUAL: &str = "400000 400000 0 2250000 200000000";

/// Writes a script of this name, which runs the command among the stand-ins. Returns what starts it.
pub(crate) fn among_stand_ins(lab: &Lab, name: &str, command: &str) -> String {
    // The lab's own system may have no compiler.
    let mut compiler = std::process::Command::new("cc");
    compiler.args([
        "-shared",
        "-fPIC",
        &format!("{REPOSITORY}/rigs/nvml.c"),
        "-o",
    ]);
    assert!(
        compiler
            .arg(lab.path("libnvidia-ml.so.1"))
            .status()
            .unwrap()
            .success()
    );
    lab.sh(
        "echo 400000 | tee gpu0.limit > gpu1.limit; echo 0 > gpu0.clock
         mkdir -p cpu/cpufreq/policy0 class/powercap/intel-rapl:0
         cd cpu/cpufreq/policy0; echo 1500000 > cpuinfo_min_freq; echo 2250000 > scaling_max_freq
         cd ../../../class/powercap/intel-rapl:0; echo package-0 > name; echo 200000000 > constraint_0_power_limit_uw"
    );
    lab.write(
        name,
        &format!(
            "mount --bind cpu /sys/devices/system/cpu && mount --bind class /sys/class &&
             NVML_STAND_IN=$PWD LD_LIBRARY_PATH=$PWD exec {command} \"$@\""
        ),
    );
    format!("unshare --mount sh {name}")
}

/// A node whose agent finds the stand-ins. Returns the command that starts that again.
fn stand_ins(lab: &mut Lab, power: &str) -> String {
    let address = lab.start_controller(&format!(
        "name = 'lab'\n[[nodes]]\nnames = 'n1'\nresources = {{ cpu = 2, gpu = 2 }}\nwatts = {{ busy = 400, idle = 100, per_gpu = 400 }}\n\
         [controller]\npolicy = 'slow'\n[power]\n{power}"
    ));
    let agent = among_stand_ins(
        lab,
        "agent",
        &format!("ebbtide agent --state node --name n1 --controller {address}"),
    );
    lab.start("agent", &format!("{agent} --token $(ebbtide token)"));
    lab.wait_for("sinfo -h -o %t", "idle");
    agent
}

pub(crate) fn knobs(lab: &Lab, expected: &str) {
    lab.wait_for(KNOBS, expected);
}

#[test]
#[ignore = "needs root"]
fn limits_are_put_back_after_a_job_a_crash_and_a_lost_controller() {
    let mut lab = Lab::new();
    let agent = stand_ins(&mut lab, "set_speeds = true");
    for (options, held) in [
        ("--max-slowdown 10%", "400000 400000 0 2000250 200000000"),
        (
            "--cpu-freq low --gpus 1 --gpu-freq 1200",
            "400000 400000 1200 1500000 200000000",
        ),
    ] {
        let job = lab.submit(&format!("{options} {WAIT}"));
        knobs(&lab, held);
        lab.sh(&format!("scancel {job}"));
        knobs(&lab, USUAL);
    }

    lab.sh("mv cpu/cpufreq/policy0/cpuinfo_min_freq .");
    let job = lab.submit(&format!("--max-slowdown 10% {WAIT}"));
    knobs(&lab, "400000 400000 0 2250000 161000000");
    lab.sh(&format!("scancel {job}"));
    knobs(&lab, USUAL);

    const SLOW: &str = "300000 400000 0 2250000 200000000";
    lab.submit(&format!("--gpus 1 --max-slowdown 9.7% {WAIT}"));
    lab.sh("ebbtide event add --for 10m --limit-kw 0");
    knobs(&lab, SLOW);
    assert!(lab.sh("scontrol show job").contains(" Slowdown=9.7%"));
    lab.signal("controller", "KILL");
    knobs(&lab, USUAL);

    let address = lab.sh("grep -o '127[0-9.:]*' agent");
    lab.start(
        "controller",
        &format!("ebbtide controller --cluster cluster.toml --listen {address}"),
    );
    knobs(&lab, SLOW);
    lab.signal("agent", "KILL");
    lab.signal("controller", "KILL");
    knobs(&lab, SLOW);
    lab.start("agent", &agent);
    knobs(&lab, USUAL);
    lab.sh("touch go");
}

#[test]
#[ignore = "needs root"]
fn no_limit_is_touched_unless_the_site_turns_that_on() {
    let mut lab = Lab::new();
    stand_ins(&mut lab, "");
    let told = lab.sh(&format!(
        "sbatch --gpus 1 --gpu-freq low --cpu-freq low --max-slowdown 20% {WAIT}"
    ));
    assert!(told.contains("runs every job at full speed"), "{told}");
    lab.sh("ebbtide event add --for 10m --limit-kw 0; sleep 1");
    knobs(&lab, "400000 400000 0 2250000 200000000");
    lab.sh("touch go");
}

#[test]
fn a_slowed_jobs_time_limit_stretches() {
    let curve = "cpu_curve = [{ setting = 0.5, speed = 0.1, draw = 0.05 }]";
    let lab = Lab::up(&format!(
        "{NODES}{curve}\nwatts = {{ busy = 500, idle = 0 }}\n[controller]\npolicy = 'slow'\n[power]\nset_speeds = true"
    ));
    // The warning, which is fatal, comes after two seconds of the limit.
    let run = |options| {
        lab.run(&format!(
            "sbatch -W {options} -t 1 --signal B:USR1@58 --wrap 'sleep 4'"
        ))
        .0
    };
    assert_eq!(
        [run("--max-slowdown 90%") == 0, run("") == 0],
        [true, false]
    );
}
