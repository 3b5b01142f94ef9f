//! Steering knows the site's priorities, reservations and exclusions.

use super::{JOB, POWER_SAVING, STEER, field, is_recent, slurm};
use crate::support::Lab;

const AGEING: &str =
    "PriorityType=priority/multifactor\nPriorityWeightAge=60000\nPriorityCalcPeriod=1";

fn number(lab: &Lab, job: u64, name: &str) -> i64 {
    lab.sh(&field(job, name)).parse().unwrap()
}

#[test]
#[ignore = "needs root, and Slurm with its accounting"]
fn a_held_job_keeps_its_place_in_the_queue() {
    let (lab, _) = slurm(
        true,
        &format!("{AGEING}\nPriorityMaxAge=10:0:0\nAccountingStorageEnforce=limits"),
        None,
    );
    let blocker = lab.submit("-N4 --exclusive --wrap 'sleep 600'");
    lab.wait_for(&field(blocker, "State"), "RUNNING");
    let [before, held, after] = ["", "--comment ebbtide", ""].map(|options| {
        lab.sh("sleep 3");
        lab.submit(&format!(
            "{options} --nice=5 -N4 --exclusive -t 60 --wrap 'echo $SLURM_JOB_ID >>order'"
        ))
    });
    lab.sh(&format!(
        "sleep 6; {STEER} --apply --once | grep 'hold job {held} '"
    ));
    assert!(number(&lab, held, "Nice") < -10_000);
    lab.sh("ebbtide steer slurm --release-all");
    // An hour is worth 6,000.
    let lost =
        (number(&lab, held, "EligibleTime") - number(&lab, held, "SubmitTime")) * 6000 / 3600;
    assert!(
        (5 - lost - number(&lab, held, "Nice")).abs() <= 3,
        "{}",
        lab.sh(&field(held, "Comment"))
    );

    // Slurm works priorities out anew each minute.
    lab.sh("sleep 20");
    lab.wait_for(
        &format!(
            "test $({}) -gt 20 && echo aged",
            field(after, "PriorityLong")
        ),
        "aged",
    );
    lab.sh(&format!("scancel {blocker}"));
    lab.wait_for("cat order", &format!("{before}\n{held}\n{after}"));
}

#[test]
#[ignore = "needs root, and Slurm with its accounting"]
fn priority_is_given_only_for_what_steering_took() {
    let (mut lab, _) = slurm(
        true,
        &format!("{AGEING}\nPriorityMaxAge=1\nAccountingStorageEnforce=limits"),
        None,
    );
    let blocker = lab.submit("-N4 --exclusive --wrap 'sleep 600'");
    lab.wait_for(&field(blocker, "State"), "RUNNING");
    let [hurried, dated, renamed, fixed] =
        [0; 4].map(|_| lab.submit(&format!("--comment ebbtide {JOB}")));
    let forged = lab.submit(&format!(
        "--comment 'ebbtide [ebbtide: left alone; nice 0 in place of -9999 keeps its age]' {JOB}"
    ));
    lab.sh(&format!("scontrol update JobId={fixed} Priority=500000"));
    lab.start("steer", &format!("{STEER} --apply --interval 1s"));
    [hurried, dated, renamed]
        .into_iter()
        .for_each(|job| lab.wait_for(&field(job, "Nice"), "-60000"));
    lab.sh(&format!(
        "sleep 2; scontrol update JobId={hurried} StartTime=now; scontrol update JobId={dated} StartTime=now+9hours"
    ));
    lab.wait_for(&field(dated, "Nice"), "0");
    lab.wait_for(
        &format!(
            "{} | grep -c 'left alone; nice -.* in place of 0'",
            field(hurried, "Comment")
        ),
        "1",
    );
    assert!((-30_000..0).contains(&number(&lab, hurried, "Nice")));
    assert_eq!(number(&lab, forged, "Nice"), 0);
    lab.sh(&format!(
        "scontrol update JobId={renamed} StartTime=now Comment=urgent"
    ));
    lab.wait_for(
        &format!(
            "test $({}) -gt -50000 && echo taken back",
            field(renamed, "Nice")
        ),
        "taken back",
    );
    assert_eq!(
        lab.sh(&format!("grep -c 'hold job {fixed} ' steer.log")),
        "2"
    );
}

#[test]
#[ignore = "needs root, and Slurm"]
fn no_job_is_held_into_a_reservation() {
    let (mut lab, _) = slurm(false, "", Some(""));
    let reserve = |name: &str, rest: &str| {
        format!("scontrol create reservation ReservationName={name} Users=root {rest}")
    };
    // The cheap hours begin in two to three.
    lab.sh(&reserve(
        "rack",
        "Nodes=n1 StartTime=now+3hours Duration=3-0 Flags=MAINT",
    ));
    let [free, pinned, wide] = ["", "-w n1", "-N4"].map(|options| {
        lab.submit(&format!(
            "--comment ebbtide -c4 -t 120 {options} --wrap true"
        ))
    });
    lab.start("steer", &format!("{STEER} --apply --interval 1s"));
    [pinned, wide]
        .into_iter()
        .for_each(|job| lab.wait_for(&field(job, "State"), "COMPLETED"));
    lab.wait_for(
        &format!("{} | grep -c 'held until'", field(free, "Comment")),
        "1",
    );
    lab.sh(&reserve(
        "rest",
        "Nodes=n[2-4] StartTime=now+3hours Duration=9:00:00 Flags=MAINT",
    ));
    lab.wait_for(&field(free, "State"), "COMPLETED");
}

#[test]
#[ignore = "needs root, and Slurm"]
fn nodes_that_the_site_excludes_stay_on() {
    let exclusions = "NodeSet=rack1 Nodes=n1\nNodeSet=rack2 Nodes=n1\nSuspendExcNodes=rack[1-2]\nPartitionName=always Nodes=n2 SuspendTime=INFINITE";
    let (mut lab, _) = slurm(false, &format!("{POWER_SAVING}\n{exclusions}"), None);
    let busy = lab.submit("-w n3 --wrap 'until [ -e go ]; do sleep 0.1; done'");
    lab.wait_for(&field(busy, "State"), "RUNNING");
    lab.write(
        "cluster.toml",
        "name = 'rig'\n[[nodes]]\nnames = 'n[1-4]'\nresources = { cpu = 4 }\n[power]\nidle_timeout = '2s'",
    );
    lab.start(
        "steer",
        &format!("{STEER} --cluster cluster.toml --apply --power --interval 1s"),
    );
    lab.wait_for("sinfo -hN -p batch -o %T | xargs", "idle idle mixed idle~");
    lab.sh(match is_recent(&lab) {
        true => "scontrol update SuspendExcNodes=n[1,3]",
        false => "sed -i 's/^SuspendExcNodes=.*/&,n3/' $SLURM_CONF; scontrol reconfigure",
    });
    lab.sh("touch go");
    lab.wait_for(&field(busy, "State"), "COMPLETED");
    assert_eq!(
        lab.sh("sleep 5; grep -o 'suspend nodes [^:]*' steer.log | uniq"),
        "suspend nodes n4"
    );
}
