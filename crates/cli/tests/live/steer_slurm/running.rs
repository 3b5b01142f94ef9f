//! Steering pauses and slows running jobs, for prices and for the grid's events.

use serde_json::Value;

use super::{POWER_SAVING, STEER, field, slurm};
use crate::grid::{USUAL, among_stand_ins, knobs};
use crate::support::{Lab, unix_seconds};

/// Each node draws 100 W when idle, and 500 W when its cores are busy.
const CLUSTER: &str = "name = 'rig'\n[[nodes]]\nnames = 'n[1-4]'\nresources = { cpu = 4, gpu = 2 }\ndraw = 'linear'\nwatts = { busy = 500, idle = 100, per_gpu = 400 }\n";
const FOR_EVENTS: &str =
    "ebbtide steer slurm --cluster cluster.toml --events events.csv --interval 1s";
/// Its work is in a session of its own, as torchrun's is.
const WORK: &str =
    "-t 60 --wrap 'setsid -w sh -c \"echo \\$\\$ > pid$SLURM_JOB_ID; exec sleep 600\" & wait'";

fn run(lab: &Lab, options: &str) -> u64 {
    let job = lab.submit(&format!("{options} {WORK}"));
    lab.wait_for(&format!("ls pid{job}"), &format!("pid{job}"));
    job
}

fn wait_until_paused(lab: &Lab, job: u64, is_paused: bool) {
    let expected = if is_paused {
        "SUSPENDED T"
    } else {
        "RUNNING S"
    };
    let states = format!(
        "echo $({}) $(cut -d' ' -f3 /proc/$(cat pid{job})/stat)",
        field(job, "State")
    );
    lab.wait_for(&states, expected);
}

/// It begins now. `target` is its limit and its cut.
fn announce(lab: &Lab, seconds: i64, target: &str) {
    let [now, end] =
        [0, seconds].map(|later| jiff::Timestamp::from_second(unix_seconds() + later).unwrap());
    lab.write(
        "events.csv",
        &format!("announced,start,end,limit_kw,cut\n{now},{now},{end},{target}\n"),
    );
}

fn call_off(lab: &Lab) {
    lab.write("events.csv", "announced,start,end,limit_kw,cut\n");
}

const SAFEGUARDS: &str = "strigger --get | grep -c ebbtide-has-paused; scontrol show reservation | grep -c ebbtide_pauses";

#[test]
#[ignore = "needs root, and Slurm"]
fn a_spike_pauses_the_jobs_that_allow_it_and_nobody_gets_their_cores() {
    let (mut lab, cheap_from) = slurm(false, "", None);
    let row = |hour: i64| {
        let price = if (-4..0).contains(&hour) { 3000 } else { 50 };
        format!("{},{price}\n", cheap_from + 3600 * hour)
    };
    lab.write("prices.csv", &(-200..48).map(row).collect::<String>());
    let willing = run(&lab, "-w n1 -c4 --comment 'mine ebbtide-pause'");
    let only_patient = run(&lab, "-w n2 -c4 --comment ebbtide");
    let small = run(&lab, "-w n3 -c1 --comment ebbtide-pause");
    let suspended = run(
        &lab,
        "-w n4 -c4 --comment 'ebbtide-pause [ebbtide: paused until 2020-01-01T00:00:00Z]'",
    );
    lab.sh(&format!("scontrol suspend {suspended}"));
    let paused = |options: &str| {
        format!("{STEER} {options} --once 2>&1 | grep -o '[a-z ]*pause job [0-9]*' | xargs")
    };
    assert_eq!(lab.sh(&paused("--apply")), "");
    assert_eq!(
        lab.sh(&paused("--pause")),
        format!("would pause job {willing}")
    );
    wait_until_paused(&lab, willing, false);

    assert_eq!(
        lab.sh(&paused("--pause --apply")),
        format!("pause job {willing}")
    );
    wait_until_paused(&lab, willing, true);
    assert!(
        lab.sh(&field(willing, "Comment"))
            .starts_with("mine ebbtide-pause [ebbtide: paused until 20")
    );
    let other = lab.submit("-w n1 -t 1 --wrap true");
    // By then Slurm no longer lists the alarm.
    lab.sh("sleep 17");
    lab.start("steer", &format!("{STEER} --pause --apply --interval 1s"));
    lab.sh("sleep 5");
    assert_eq!(lab.sh("grep -E '(pause|resume) job' steer.log; true"), "");
    assert_eq!(lab.sh(SAFEGUARDS), "1\n1");
    lab.signal("steer", "TERM");

    lab.sh("ebbtide steer slurm --release-all");
    [willing, only_patient, small]
        .into_iter()
        .for_each(|job| wait_until_paused(&lab, job, false));
    wait_until_paused(&lab, suspended, true);
    assert_eq!(lab.sh(&field(other, "State")), "PENDING");
    assert_eq!(lab.sh(&field(willing, "Comment")), "mine ebbtide-pause");
    assert_eq!(lab.sh(&format!("{SAFEGUARDS}; true")), "0\n0");
}

#[test]
#[ignore = "needs root, and Slurm"]
fn paused_jobs_go_on_though_steering_has_died() {
    let (mut lab, _) = slurm(false, "", None);
    lab.write("cluster.toml", CLUSTER);
    let array = lab.submit(&format!("-a 1-2 -N2 -c4 --comment ebbtide-pause {WORK}"));
    lab.wait_for("ls pid* | wc -l", "2");
    let other = lab.submit("-t 1 --wrap true");
    announce(&lab, 10, "0,");
    lab.start("steer", &format!("{FOR_EVENTS} --pause --apply"));
    let states = format!("{} | xargs", field(array, "State"));
    lab.wait_for(&states, "SUSPENDED SUSPENDED");
    lab.signal("steer", "KILL");
    lab.sh("sleep 15");
    lab.wait_for(&states, "RUNNING RUNNING");
    lab.wait_for(
        "for pid in $(cat pid*); do cut -d' ' -f3 /proc/$pid/stat; done | xargs",
        "S S",
    );
    assert_eq!(lab.sh(&field(other, "State")), "PENDING");
}

#[test]
#[ignore = "needs root, and Slurm"]
fn a_cut_is_met_by_the_meter_and_its_record_outlasts_a_restart() {
    let (mut lab, _) = slurm(false, "", None);
    // Each job at work draws 0.3 kW, and not the 0.4 kW of the file.
    lab.write("meter", "for pid in $(cat pid*); do grep '^State:.S' /proc/$pid/status; done | wc -l | awk '{ print 0.4 + $1 * 0.3 }'");
    lab.write("cluster.toml", &format!("{CLUSTER}[[partitions]]\nname = 'batch'\nnodes = 'n[1-4]'\npause_cost = '1m'\n[power]\nmeter_command = 'sh meter'"));
    let willing = [1, 2].map(|node| run(&lab, &format!("-w n{node} -c4 --comment ebbtide")));
    let unwilling = run(&lab, "-w n3 -c4 --comment 'ebbtide ebbtide-pause=no'");
    call_off(&lab);
    let steer = format!("{FOR_EVENTS} --pause --apply --json");
    lab.start("steer", &steer);
    lab.wait_for("grep -c 'steering the' steer.log", "1");
    // One pause would be enough by the file's watts.
    announce(&lab, 600, ",28%");
    willing
        .into_iter()
        .for_each(|job| wait_until_paused(&lab, job, true));
    lab.sh("sleep 2");
    lab.signal("steer", "TERM");
    lab.start("steer", &steer);

    lab.sh("sleep 3");
    call_off(&lab);
    willing
        .into_iter()
        .for_each(|job| wait_until_paused(&lab, job, false));
    lab.wait_for(&format!("{SAFEGUARDS}; true"), "0\n0");
    let record: Value =
        serde_json::from_str(&lab.sh("cat $(find . -name '*-event-1.json')")).unwrap();
    println!("{record}");
    assert!((record["baseline_kw"].as_f64().unwrap() - 1.3).abs() < 1e-6);
    assert_eq!(
        (&record["met"], &record["source"]),
        (&true.into(), &"meter".into())
    );
    let gave_way = record["jobs"]
        .as_array()
        .unwrap()
        .iter()
        .map(|job| job["id"].as_u64().unwrap());
    assert_eq!(gave_way.collect::<Vec<_>>(), willing);
    assert_eq!(
        lab.sh(&field(unwilling, "Comment")),
        "ebbtide ebbtide-pause=no"
    );
}

#[test]
#[ignore = "needs root, and Slurm"]
fn an_event_keeps_new_jobs_waiting_and_an_operators_resumption_stands() {
    let (mut lab, _) = slurm(false, "", Some(""));
    lab.write("cluster.toml", CLUSTER);
    let job = run(&lab, "-c4 --comment ebbtide-pause");
    announce(&lab, 600, "0.5,");
    lab.start("steer", &format!("{FOR_EVENTS} --pause --apply"));
    wait_until_paused(&lab, job, true);
    let new = lab.submit("-c4 -t 5 --comment ebbtide --wrap true");
    lab.wait_for(
        &format!(
            "{} | grep -c 'held until .* for the grid'",
            field(new, "Comment")
        ),
        "1",
    );
    lab.sh(&format!("scontrol resume {job}; sleep 4"));
    wait_until_paused(&lab, job, false);
    assert_eq!(lab.sh("grep -c 'pause job' steer.log"), "1");

    lab.sh("echo nonsense > events.csv; sleep 2; grep 'the events stay as they were' steer.log");
    assert_eq!(lab.sh(&field(new, "State")), "PENDING");
    call_off(&lab);
    lab.wait_for(&field(new, "State"), "COMPLETED");
}

#[test]
#[ignore = "needs root, and Slurm"]
fn a_nodes_helper_sets_speeds_and_lets_them_lapse() {
    const SLOW: &str = "300000 300000 0 2250000 200000000";
    let (mut lab, _) = slurm(false, "", None);
    lab.write("cluster.toml", CLUSTER);
    lab.sh("mkdir -m 755 shared");
    let helper = among_stand_ins(
        &lab,
        "helper",
        "ebbtide steer node --speeds shared/speeds.json --name n1 --state node",
    );
    lab.start("helper", &helper);
    let job = run(&lab, "-w n1 --gres gpu:1 --comment ebbtide-slow=9.7%");
    announce(&lab, 600, "0,");
    let steer = format!("{FOR_EVENTS} --speeds shared/speeds.json --apply");
    lab.start("steer", &steer);
    knobs(&lab, SLOW);
    let note = format!("{} | cut -d';' -f1,2", field(job, "Comment"));
    lab.wait_for(
        &note,
        "ebbtide-slow=9.7% [ebbtide: at 90.3% of its speed; 2m added to its time limit",
    );
    lab.signal("steer", "TERM");
    lab.sh(&format!(
        "for run in 1 2 3; do {} --once; done",
        steer.replace("--interval 1s", "")
    ));
    assert_eq!(lab.sh(&field(job, "TimeLimit")), "1:02:00");
    lab.sh(&format!("scontrol update JobId={job} TimeLimit=30"));
    lab.start("steer", &steer);

    // A neighbour that has not agreed needs the GPUs at full speed.
    let neighbour = run(&lab, "-w n1 --gres gpu:1");
    knobs(&lab, USUAL);
    lab.wait_for(
        &note,
        "ebbtide-slow=9.7% [ebbtide: 2m added to its time limit]",
    );
    assert_eq!(lab.sh(&field(job, "TimeLimit")), "30:00");
    lab.sh(&format!("scancel {neighbour}"));
    knobs(&lab, SLOW);

    lab.signal("steer", "KILL");
    lab.sh("chmod o+w shared");
    knobs(&lab, USUAL);
    lab.sh("chmod o-w shared");
    knobs(&lab, SLOW);
    lab.sh(&format!(
        "sed -i 's/\"until\":[0-9]*/\"until\":{}/' shared/speeds.json",
        1000 * (unix_seconds() + 2)
    ));
    knobs(&lab, USUAL);
}

#[test]
#[ignore = "needs root, and Slurm"]
fn the_node_of_a_paused_job_is_not_switched_off() {
    let (mut lab, _) = slurm(false, POWER_SAVING, None);
    lab.write(
        "cluster.toml",
        &format!("{CLUSTER}[power]\nidle_timeout = '2s'"),
    );
    let job = run(&lab, "-w n1 -c4 --comment ebbtide-pause");
    announce(&lab, 600, "0,");
    lab.start("steer", &format!("{FOR_EVENTS} --pause --power --apply"));
    wait_until_paused(&lab, job, true);
    assert_eq!(
        lab.sh("sleep 6; grep -o 'suspend nodes [^:]*' steer.log | uniq"),
        "suspend nodes n[2-4]"
    );
}

#[test]
#[ignore = "needs root, and Slurm"]
fn the_alarm_of_a_pause_that_is_over_resumes_nothing() {
    let (mut lab, _) = slurm(false, "", None);
    lab.write("cluster.toml", CLUSTER);
    let job = run(&lab, "-c4 --comment ebbtide-pause");
    announce(&lab, 20, "0,");
    lab.start("steer", &format!("{FOR_EVENTS} --pause --apply"));
    wait_until_paused(&lab, job, true);
    wait_until_paused(&lab, job, false);
    lab.sh(&format!("sleep 2; scontrol suspend {job}; sleep 50"));
    assert_eq!(lab.sh(&field(job, "State")), "SUSPENDED");
}
