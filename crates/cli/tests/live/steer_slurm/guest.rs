//! Steering is a good guest.

use serde_json::Value;

use super::{JOB, STEER, field, slurm};
use crate::support::{dear_until, unix_seconds};

#[test]
#[ignore = "needs root, and Slurm"]
fn notes_suit_their_readers() {
    let (mut lab, cheap_from) = slurm(false, "", Some("--all"));
    let comments = [r#"{"run": [7], "tags": "a ebbtide=9h"}"#, "[]", r#""text""#];
    let jobs = comments.map(|comment| lab.submit(&format!("--comment '{comment}' {JOB}")));
    let is_json = |job| serde_json::from_str::<Value>(&lab.sh(&field(job, "Comment"))).is_ok();
    assert_eq!(jobs.map(is_json), [true; 3]);
    let told = lab.sh(&format!("sbatch --comment ebbtide=6x {JOB}"));
    assert!(told.contains("its delay cannot be read"), "{told}");
    let unreadable = lab.submit(&format!("--hold {JOB}"));
    lab.sh(&format!(
        "scontrol update JobId={unreadable} Comment=ebbtide=soon"
    ));

    lab.start(
        "steer",
        &format!("{STEER} --all --apply --interval 1s --timezone Asia/Kolkata"),
    );
    lab.wait_for(
        "squeue -h -o %k | grep -c 'held until [^ ]*+05:30 to save about'",
        "3",
    );
    let held: Value = serde_json::from_str(&lab.sh(&field(jobs[0], "Comment"))).unwrap();
    assert!(
        held["run"][0] == 7 && held.as_object().unwrap().len() == 3,
        "{held}"
    );
    lab.wait_for(
        &format!(
            "{} | grep -c 'its delay cannot be read'",
            field(unreadable, "Comment")
        ),
        "1",
    );
    assert!(
        lab.sh(&format!("grep 'hold job {} ' steer.log", jobs[0]))
            .contains("+05:30 hold")
    );

    // The same hours are cheaper, by too little to show.
    lab.signal("steer", "TERM");
    lab.sh("scancel --state=pending");
    lab.write(
        "slight.csv",
        &dear_until(cheap_from)
            .replace(",900", ",0.9")
            .replace(",10", ",0.01"),
    );
    let job = lab.submit(JOB);
    lab.sh(
        "ebbtide steer slurm --prices slight.csv --all --patience high --apply --once | grep 'Held 0 jobs'",
    );
    lab.wait_for(&field(job, "State"), "COMPLETED");
}

#[test]
#[ignore = "needs root, and Slurm"]
fn only_one_copy_applies() {
    let (mut lab, _) = slurm(false, "", None);
    let steer = format!("{STEER} --apply");
    let leases = "scontrol -o show reservation | grep -c ebbtide_steers_from";
    lab.start("steer", &steer);
    lab.wait_for(leases, "1");
    lab.refuses(&format!("{steer} --once"), "another does: process");
    lab.sh(&format!("{STEER} --once"));
    lab.signal("steer", "KILL");
    lab.sh(&format!("{steer} --once"));
    lab.wait_for(leases, "0");

    // What a copy on another machine shows of itself, alive and then dead.
    let start = |age: i64| {
        jiff::Timestamp::from_second(unix_seconds() + 1500 * 86_400 - age)
            .unwrap()
            .strftime("%FT%T")
    };
    let other = "ReservationName=ebbtide_steers_from_other Duration=1";
    lab.sh(&format!(
        "scontrol create {other} StartTime={} Nodes=n1 Users=root",
        start(0)
    ));
    lab.refuses(&format!("{steer} --once"), "another does: on other");
    lab.sh(&format!(
        "scontrol update {other} StartTime={}; {steer} --once",
        start(300)
    ));
    lab.wait_for(leases, "0");
}

#[test]
#[ignore = "needs root, and Slurm"]
fn slow_changes_are_not_crowded_out_by_listings() {
    let (lab, _) = slurm(false, "", Some(""));
    lab.sh(&format!(
        "for each in $(seq 30); do sbatch --comment ebbtide {JOB}; done"
    ));
    // As a limit on a user's rate of requests makes them.
    lab.sh("for name in squeue sinfo scontrol; do \
            printf '#!/bin/sh\\necho %s $2 >>asked; sleep 0.3\\nexec /usr/bin/%s \"$@\"\\n' $name $name >bin/$name; chmod +x bin/$name; done");
    lab.sh(&format!("{STEER} --apply --once"));
    assert_eq!(
        lab.sh("grep -c 'scontrol update' asked; grep -c squeue asked; grep -c sinfo asked"),
        "30\n2\n2"
    );
}

#[test]
#[ignore = "needs root, and Slurm"]
fn the_steering_tutorial_holds_a_job_and_releases_it() {
    let (lab, _) = slurm(false, "", Some(""));
    crate::manual::follow_tutorial(&lab, "first-steering");
    lab.wait_for("squeue -h -t all -o %T", "COMPLETED");
}
