//! A wall clock that is stepped under the daemons.

use crate::support::{Lab, NODES, WAIT};

#[test]
fn time_limits_and_run_times_go_by_the_time_that_has_passed() {
    let mut lab = Lab::new();
    lab.write("cluster.toml", NODES);
    lab.make_shifted_clock();
    lab.start_up("env LD_PRELOAD=$PWD/clock.so");
    let long = lab.submit(&format!("-t 10 {WAIT}"));
    lab.wait_for_job(long, "State", "RUNNING");
    for (steps, offset) in (1..).zip([7200, -7200, 0]) {
        lab.sh(&format!("echo {offset} > next; mv next offset"));
        lab.wait_for(
            "scontrol ping > /dev/null; grep -c 'clock has been stepped' up.log",
            &steps.to_string(),
        );
    }
    lab.kill_up();
    lab.sh("echo 7200 > offset");
    lab.start_up("env LD_PRELOAD=$PWD/clock.so");
    lab.sh("echo 0 > next; mv next offset");
    lab.wait_for(
        "scontrol ping > /dev/null; grep -c 'clock has been stepped' up.log",
        "2",
    );
    let later = lab.submit("--begin now+600 --wrap true");
    lab.run("sbatch -W -J short -t 0:02 --wrap 'sleep 100'; touch go");
    lab.wait_for(
        "sacct -nXPD -S 2020-01-01 -o State | xargs",
        "COMPLETED TIMEOUT",
    );
    assert_eq!(lab.sh(&format!("squeue -h -j {later} -o %r")), "BeginTime");
    for elapsed in lab
        .sh("sacct -nXP -S 2020-01-01 -s CD,TO -E now+1 -o ElapsedRaw")
        .lines()
    {
        assert!(
            (2..600).contains(&elapsed.parse::<i64>().unwrap()),
            "{elapsed}"
        );
    }
}
