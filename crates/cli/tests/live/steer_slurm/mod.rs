//! `ebbtide steer slurm` against a real Slurm.

mod guest;
mod running;
mod service;
mod site;

use serde_json::Value;

use crate::support::{Lab, REPOSITORY, dear_until, unix_seconds};

const PROMPT: &str = "SchedulerParameters=batch_sched_delay=0,sched_interval=1,bf_interval=1";
const STEER: &str = "ebbtide steer slurm --prices prices.csv";
const JOB: &str = "-N1 -c4 -t 60 --wrap 'sleep 1'";

const POWER_SAVING: &str = "SuspendProgram=/bin/true\nResumeProgram=LAB/resume\nSuspendTime=3600\nSuspendTimeout=1\nResumeTimeout=600";

/// With `lua`, the shipped script is in force for those options. Returns when the cheap hours
/// begin.
fn slurm(accounting: bool, settings: &str, lua: Option<&str>) -> (Lab, i64) {
    let lab = Lab::isolated(&format!("{REPOSITORY}/rigs/slurm/down.sh rig"));
    let plugin = lua.map_or("", |options| {
        lab.sh(&format!(
            "mkdir -p rig/etc; ebbtide steer slurm --print-job-submit {options} >rig/etc/job_submit.lua"
        ));
        "JobSubmitPlugins=lua"
    });
    lab.sh("printf '#!/bin/sh\\necho $1 >>%s/resumed\\n' $PWD >resume && chmod +x resume");
    lab.write("settings", &format!("{PROMPT}\n{plugin}\n{settings}"));
    lab.sh(&format!(
        "DBD={} EXTRA=$(sed \"s|LAB|$PWD|\" settings) {REPOSITORY}/rigs/slurm/up.sh rig",
        u8::from(accounting)
    ));
    let cheap_from = (unix_seconds() / 3600 + 3) * 3600;
    lab.write("prices.csv", &dear_until(cheap_from));
    (lab, cheap_from)
}

/// Once steering has learned that jobs last a second, it holds them only if even that is worth a
/// cent.
fn very_dear_until(cheap_from: i64) -> String {
    dear_until(cheap_from).replace(",900", ",900000")
}

fn field(job: impl std::fmt::Display, name: &str) -> String {
    format!("SLURM_TIME_FORMAT=%s squeue -hr -t all -j {job} -O {name}:0")
}

/// What later versions have added is tried only there.
fn is_recent(lab: &Lab) -> bool {
    !lab.sh("sinfo --version").contains(" 22.")
}

fn actions(lab: &Lab, line: &str) -> Vec<Value> {
    lab.sh(line)
        .lines()
        .filter(|line| line.starts_with('{'))
        .map(|line| serde_json::from_str(line).unwrap())
        .collect()
}

#[test]
#[ignore = "needs root, and Slurm with its accounting"]
fn only_jobs_that_opt_in_are_held_and_nobody_elses_choice_is_undone() {
    let choices = "--partition thrifty --qos patient --account GREEN";
    let (mut lab, cheap_from) = slurm(
        true,
        "PartitionName=thrifty Nodes=ALL\nAccountingStorageEnforce=associations,qos",
        Some(choices),
    );
    lab.write("prices.csv", &very_dear_until(cheap_from));
    lab.sh("sacctmgr -i add qos patient && sacctmgr -i add account green,plain && \
            sacctmgr -i add user daemon account=plain,green defaultaccount=plain qos=normal,patient && \
            sacctmgr -i add user bin account=plain adminlevel=operator");
    let [owner, operator] = ["daemon", "bin"]
        .map(|user| format!("setpriv --reuid={user} --regid={user} --clear-groups"));
    let submit = |options: &str| {
        lab.sh(&format!(
            "{owner} sbatch --parsable {options} {JOB} 2>/dev/null"
        ))
    };
    let plain = submit("");
    let opted_out = submit("-p thrifty --comment ebbtide=0");
    let ways = [
        "-p thrifty",
        "--qos patient",
        "-A green",
        "--comment 'run [3]\nebbtide'",
    ]
    .map(submit);
    let array = submit("--comment ebbtide --array 1-3");
    let brief = submit("--comment ebbtide=40m");
    let held = submit("-p thrifty --hold");
    let dated = submit("-p thrifty --begin now+5hours");
    let all = |lab: &Lab| lab.sh("squeue -hr -t pending -O JobArrayID,EligibleTime,Comment:300");
    [&plain, &opted_out]
        .into_iter()
        .for_each(|job| lab.wait_for(&field(job, "State"), "COMPLETED"));
    assert_eq!(
        lab.sh(&format!("{owner} srun -p thrifty echo at once")),
        "at once"
    );

    let steer = format!("{operator} {STEER} {choices} --json");
    let before = all(&lab);
    let imagined = actions(&lab, &format!("{steer} --once"));
    assert_eq!(all(&lab), before);
    let summary = imagined.last().unwrap();
    assert!(
        summary["held_jobs"] == 7
            && summary["expected_saving"].as_f64() > Some(0.0)
            && summary["applied"] == false,
        "{imagined:?}"
    );
    // The nodes are in two partitions, which sinfo lists in another order each time.
    for _ in 0..4 {
        let again = actions(&lab, &format!("{steer} --once"));
        assert_eq!(again.last().unwrap()["held_jobs"], 7);
    }

    lab.start("steer", &format!("{steer} --apply --interval 1s"));
    lab.wait_for(
        "squeue -hr -O Comment:300 | grep -c 'held until .* to run it now'",
        "7",
    );
    let start_of = |job: &str| {
        lab.sh(&field(job, "EligibleTime"))
            .lines()
            .next()
            .unwrap()
            .parse::<i64>()
            .unwrap()
    };
    for job in ways.iter().chain([&array]) {
        assert!(
            (cheap_from..unix_seconds() + 86_400).contains(&start_of(job)),
            "{job}: {}",
            all(&lab)
        );
    }
    assert!(
        lab.sh(&field(&ways[3], "Comment"))
            .starts_with("run [3]\nebbtide [ebbtide: held until ")
    );
    // No cheaper hour comes within its own delay.
    lab.wait_for(&field(&brief, "State"), "COMPLETED");
    let logged = actions(&lab, "cat steer.log");
    let holds: Vec<&Value> = logged
        .iter()
        .filter(|line| line["action"] == "hold")
        .collect();
    assert!(
        holds.len() < 7
            && holds
                .iter()
                .all(|line| line["reason"].is_string()
                    && line["expected_saving"].as_f64() > Some(0.0)),
        "{logged:?}"
    );

    // The owner starts one and dates another, and an administrator holds a third.
    lab.sh(&format!(
        "{owner} scontrol update JobId={} StartTime=now+9hours && scontrol hold {}",
        ways[1], ways[2]
    ));
    lab.sh(&format!(
        "{owner} scontrol update JobId={} StartTime=now",
        ways[0]
    ));
    lab.wait_for(&field(&ways[0], "State"), "COMPLETED");
    lab.wait_for(&field(&ways[1], "Comment"), "[ebbtide: left alone]");
    lab.sh(&format!("{owner} scontrol release {held}"));
    lab.wait_for(&field(&held, "State"), "COMPLETED");
    assert!(lab.signal("steer", "TERM"));
    lab.sh(&format!("{operator} ebbtide steer slurm --release-all"));
    let left = format!(
        "{} BeginTime\n{} JobHeldAdmin\n{dated} BeginTime",
        ways[1], ways[2]
    );
    lab.wait_for("squeue -hr -S i -o '%i %r'", &left);

    lab.wait_for("sacct -anX -s completed -S now-1hour -E now | wc -l", "10");
    let report: Value =
        serde_json::from_str(&lab.sh(&format!("{STEER} --report --json --since 1h"))).unwrap();
    let wait_of = |course: &str| report[course]["mean_wait_s"].as_f64().unwrap();
    assert!(
        report["held_jobs"] == 5
            && report["holds_ended_early"] == 1
            && wait_of("real") > wait_of("unsteered") + 1.0,
        "{report:#}"
    );
    assert!(
        !report["assumptions"].to_string().contains("offset"),
        "{report:#}"
    );
    // Both are metered over one period, and do the same work on nodes that stay on.
    assert!(
        (report["real"]["energy_kwh"].as_f64().unwrap()
            / report["unsteered"]["energy_kwh"].as_f64().unwrap()
            - 1.0)
            .abs()
            < 0.05
    );
}

#[test]
#[ignore = "needs root, and Slurm"]
fn steering_outlasts_a_restart_an_outage_and_the_end_of_its_prices() {
    let (mut lab, cheap_from) = slurm(
        false,
        "",
        Some("| sed 's/^local SECONDS = 120/local SECONDS = 8/'"),
    );
    lab.write("prices.csv", &very_dear_until(cheap_from));
    let forgotten = lab.submit(&format!("--comment ebbtide {JOB}"));
    assert_eq!(lab.sh(&field(forgotten, "State")), "PENDING");
    lab.wait_for(&field(forgotten, "State"), "COMPLETED");

    lab.sh("for name in squeue sinfo sacct scontrol; do \
            printf '#!/bin/sh\\necho %s $1 >>asked\\nexec /usr/bin/%s \"$@\"\\n' $name $name >bin/$name; chmod +x bin/$name; done");
    let questions = |jobs: u32| {
        lab.sh(&format!("sbatch -Q --hold --array 1-{jobs} {JOB}; rm -f asked; {STEER} --all --once >/dev/null 2>&1; cat asked"))
    };
    let asked = questions(1);
    assert_eq!(asked, questions(900));
    // Without it, a federation's other clusters would be listed too.
    assert!(
        asked.lines().all(|line| line.ends_with(" --local")),
        "{asked}"
    );
    lab.sh("scancel --state=pending");

    let steer = format!("{STEER} --apply --interval 1s");
    lab.start("steer", &steer);
    let job = lab.submit(&format!("--comment ebbtide {JOB}"));
    lab.wait_for(&field(job, "EligibleTime"), &cheap_from.to_string());
    lab.signal("steer", "KILL");
    lab.write("prices.csv", &very_dear_until(cheap_from + 3600));
    lab.start("steer", &steer);
    lab.wait_for(
        &field(job, "EligibleTime"),
        &(cheap_from + 3600).to_string(),
    );

    // A new comment neither strands a hold, nor keeps its owner from opting out.
    let edited = lab.submit(&format!("--comment ebbtide {JOB}"));
    let is_noted = format!("{} | grep -c 'held until'", field(edited, "Comment"));
    lab.wait_for(&is_noted, "1");
    lab.sh(&format!(
        "scontrol update JobId={edited} Comment='ebbtide again'"
    ));
    lab.wait_for(&is_noted, "1");
    lab.sh(&format!("scontrol update JobId={edited} Comment=ebbtide=0"));
    lab.wait_for(&field(edited, "State"), "COMPLETED");

    lab.sh("scontrol shutdown slurmctld");
    lab.wait_for("grep -c 'waiting for Slurm' steer.log", "1");
    lab.sh("slurmctld");
    lab.wait_for("grep -c 'Slurm answers again' steer.log", "1");
    assert_eq!(
        lab.sh(&field(job, "EligibleTime")),
        (cheap_from + 3600).to_string()
    );

    let ending: String = (-3..0)
        .map(|step| {
            format!(
                "{},900\n",
                jiff::Timestamp::from_second(unix_seconds() / 60 * 60 + 60 * step).unwrap()
            )
        })
        .collect();
    lab.signal("steer", "TERM");
    lab.write("ending.csv", &ending);
    lab.start("steer", &steer.replace("prices.csv", "ending.csv"));
    lab.wait_for(&field(job, "State"), "COMPLETED");
    assert_eq!(
        lab.sh(&format!(
            "grep -c 'release job {job}: the prices have run out' steer.log"
        )),
        "1"
    );
}

#[test]
#[ignore = "needs root, and Slurm"]
fn idle_nodes_sleep_and_are_woken_for_a_held_job() {
    let settings = format!("{POWER_SAVING}\nSuspendExcNodes=n4");
    let (mut lab, cheap_from) = slurm(false, &settings, Some(""));
    let busy = lab.submit("-w n3 -c1 --wrap 'sleep 600'");
    lab.wait_for(&field(busy, "State"), "RUNNING");
    // Its nodes must be woken a boot before the cheap hours, which is soon.
    let cluster = |wake_in: i64| {
        let boot = cheap_from - unix_seconds() - wake_in;
        format!(
            "name = 'rig'\n[[nodes]]\nnames = 'n[1-4]'\nresources = {{ cpu = 4 }}\nboot = '{boot}s'\nwatts = {{ busy = 900, idle = 10 }}\n[power]\nidle_timeout = '2s'"
        )
    };
    lab.write("cluster.toml", &cluster(35));
    let job = lab.submit("--comment ebbtide -N2 -c4 -t 240 --wrap true");
    lab.start(
        "steer",
        &format!("{STEER} --cluster cluster.toml --apply --power --interval 1s"),
    );
    lab.wait_for("sinfo -hN -o %T | xargs", "idle~ idle~ mixed idle");
    lab.wait_for("cat resumed", "n1");
    assert_eq!(lab.sh(&field(job, "EligibleTime")), cheap_from.to_string());
    assert_eq!(
        lab.sh("grep -o -e 'suspend nodes [^:]*' -e 'wake nodes [^:]*' steer.log"),
        "suspend nodes n[1-2]\nwake nodes n1"
    );

    // Where Slurm wakes the nodes, a hold ends a boot earlier. It does so with nobody left to lift
    // it.
    lab.signal("steer", "TERM");
    lab.write("cluster.toml", &cluster(40));
    let job = lab.submit("--comment ebbtide -w n4 -c4 -t 240 --wrap true");
    lab.sh(&format!(
        "scancel {}; {STEER} --cluster cluster.toml --apply --once | grep 'hold job {job} '",
        job - 1
    ));
    lab.wait_for(&field(job, "State"), "COMPLETED");
}

#[test]
#[ignore = "needs root, and Slurm with its accounting"]
fn the_report_counts_only_what_steering_has_done() {
    let (mut lab, cheap_from) = slurm(true, POWER_SAVING, Some(""));
    lab.write("prices.csv", &very_dear_until(cheap_from));
    let report = |lab: &Lab, options: &str| -> Value {
        serde_json::from_str(&lab.sh(&format!("{STEER} --report --json {options}"))).unwrap()
    };
    let completed = "sacct -anX -s completed -S now-1hour -E now | wc -l";
    lab.submit("-w n4 -c1 --wrap 'sleep 600'");
    lab.sh("for job in 1 2 3; do sbatch -Q -N2 -c4 -t 5 --wrap 'sleep 1'; done");
    lab.wait_for(completed, "3");
    let unsteered = report(&lab, "");
    assert!(unsteered["real"]["mean_wait_s"].as_f64() > Some(0.0));
    assert!(
        unsteered["saving"] == 0.0 && unsteered["real"] == unsteered["unsteered"],
        "{unsteered:#}"
    );
    // The long job was submitted before that.
    assert_eq!(report(&lab, "--since 1s")["saving"], 0.0);

    lab.write("cluster.toml", "name = 'rig'\n[[nodes]]\nnames = 'n[1-4]'\nresources = { cpu = 4 }\n[power]\nidle_timeout = '1s'");
    let steer = format!("{STEER} --cluster cluster.toml --apply --interval 1s");
    // They are no array, since Slurm's accounting now and then records a task under another id.
    lab.sh(&format!(
        "for job in $(seq 16); do sbatch --comment ebbtide {JOB}; done"
    ));
    lab.start("steer", &format!("{steer} --control 50%"));
    lab.wait_for(
        "squeue -hr -t pending -O Comment:300 | grep -vc 'held until' || true",
        "0",
    );
    let held: u64 = lab.sh("squeue -hr -t pending | wc -l").parse().unwrap();
    assert!((5..=11).contains(&held), "{held}");
    lab.signal("steer", "TERM");
    lab.sh("ebbtide steer slurm --release-all");
    lab.wait_for(completed, "19");
    let controlled = report(&lab, "--control 50%");
    assert!(
        controlled["held_jobs"] == held && controlled["control"]["jobs"] == 16 - held,
        "{controlled:#}"
    );
    lab.refuses(
        &format!("{STEER} --report --control 99%"),
        "no such control group",
    );

    lab.start("steer", &format!("{steer} --power"));
    lab.wait_for("sinfo -hN -o %T | xargs", "idle~ idle~ idle~ mixed");
    let slept = report(&lab, "");
    let figure = |key: &str| slept[key].as_f64().unwrap();
    assert!(
        figure("asleep_node_hours") > 0.0 && figure("saved_by_sleep") > 0.0,
        "{slept:#}"
    );
}

#[test]
fn steering_says_what_it_lacks() {
    let lab = Lab::new();
    lab.refuses("ebbtide steer slurm", "steering needs prices");
    lab.refuses("ebbtide steer slurm --prices missing.csv", "missing.csv");
    lab.write("prices.csv", &dear_until(unix_seconds() / 900 * 900));
    lab.refuses(
        &format!("rm bin/scontrol; PATH=$PWD/bin {STEER}"),
        "cannot run Slurm's scontrol",
    );
}

#[test]
#[ignore = "needs root and Slurm"]
fn steering_follows_carbon_without_any_prices() {
    let (lab, clean_from) = slurm(false, "", None);
    lab.write("carbon.csv", &crate::support::dirty_until(clean_from));
    lab.sh(&format!("sinfo -ho %N | xargs -I % scontrol update node=% state=drain reason=test; sbatch --comment ebbtide {JOB}"));
    let said = lab.sh("ebbtide steer slurm --once --carbon carbon.csv --minimise carbon");
    assert!(said.contains("kg of CO2"), "{said}");
}
