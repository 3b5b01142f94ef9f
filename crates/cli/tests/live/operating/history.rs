//! How long records are kept, and what becomes of them.

use crate::support::{Lab, NODES};

const SHIFTED: &str = "env LD_PRELOAD=$PWD/clock.so";
const ALL: &str = "sacct -nXP -S 2020-01-01 -E now+1week -o JobID,State";
const STORED_BYTES: &str = "cat state/controller/*.db* | wc -c";

/// Runs `commands`, and starts the cluster again three days later.
fn three_days_after(commands: &str, settings: &str) -> Lab {
    let mut lab = Lab::new();
    lab.make_shifted_clock();
    lab.write("offset", "259200");
    lab.write("cluster.toml", NODES);
    lab.start_up("");
    lab.sh(commands);
    assert!(lab.signal("up", "TERM"));
    lab.write("cluster.toml", &format!("{NODES}{settings}"));
    lab.start_up(SHIFTED);
    lab
}

#[test]
fn old_records_go_to_the_archive_only_once_the_site_says_so() {
    let mut lab = three_days_after(
        "sbatch -H --wrap true; scontrol drain n3 fan; scontrol update NodeName=n3 State=RESUME; sbatch -W -a 1-2 --wrap 'srun true'",
        "",
    );
    let ended = "2_1|COMPLETED\n2_2|COMPLETED";
    assert_eq!(lab.sh(&format!("{ALL} -j 2")), ended);
    let record = "sacct -P -S 2020-01-01 -j 2 -o JobID,User,Start,End,ConsumedEnergyRaw,ExitCode";
    let before = lab.sh(record);

    lab.write(
        "cluster.toml",
        &format!("{NODES}[history]\nkeep = '2d'\narchive = 'old'"),
    );
    lab.sh("scontrol reconfigure");
    lab.wait_for("grep -c 'have been archived' up.log", "1");
    assert_eq!(lab.sh(&format!("{ALL} -j 1,2")), "1|PENDING");
    assert_eq!(
        lab.sh("sacctmgr -nP show transaction format=Action"),
        "Reconfigure"
    );
    assert_eq!(
        lab.sh(&format!("ebbtide archive old/*.db {record}")),
        before
    );
    assert_eq!(
        lab.sh("ebbtide archive old/*.db sacctmgr -nP show event all_time format=Reason"),
        "fan"
    );
    assert_eq!(lab.sh("stat -c %a old old/*.db | xargs"), "700 600");

    lab.kill_up();
    lab.start_up(SHIFTED);
    assert_eq!(lab.submit("--wrap true"), 5);
}

#[test]
fn nothing_is_purged_that_cannot_be_archived() {
    let lab = three_days_after(
        "sbatch -W --wrap true; touch old",
        "[history]\nkeep = '1d'\narchive = 'old/ones'",
    );
    lab.wait_for(
        "grep -c 'ERROR old records stay for now: cannot create' up.log",
        "1",
    );
    assert_eq!(lab.sh(ALL), "1|COMPLETED");
}

#[test]
fn a_dropped_script_and_environment_leave_the_file_which_shrinks() {
    let lab = three_days_after(
        "export KEY=hunter2$(head -c 100000 /dev/zero | tr '\\0' x); \
         for job in $(seq 40); do sbatch -H --wrap 'echo swordfish'; done; scancel -u $(id -un); \
         cat state/controller/*.db* | grep -ac hunter2 > held",
        "",
    );
    assert_eq!(lab.sh(&format!("{ALL} | wc -l")), "40");
    lab.wait_for(
        "cat state/controller/*.db* | grep -ac -e hunter2 -e swordfish",
        "0",
    );
    assert_ne!(lab.sh("cat held"), "0");
    lab.wait_for(&format!("expr $({STORED_BYTES}) / 2000000"), "0");
}
