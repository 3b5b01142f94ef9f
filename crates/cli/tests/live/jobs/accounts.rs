//! Accounts, qualities of service, licences, priorities and statements, through their commands.
//! The manager's own tests have the rules' many cases.

use serde_json::Value;

use crate::support::{Lab, NODES, WAIT};

/// The user of the tests is in the accounts `physics` and `chem`, under `science`.
fn with_accounts(settings: &str) -> Lab {
    let lab = Lab::up(&format!("{NODES}{settings}"));
    lab.sh(
        "sacctmgr -i add account science && sacctmgr -i add account physics,chem parent=science",
    );
    lab.sh("sacctmgr -i add user $(id -un) account=physics,chem && sacctmgr -i modify user $(id -un) set defaultaccount=physics");
    lab
}

#[test]
fn limits_that_sacctmgr_sets_outlast_a_crash() {
    let mut lab = with_accounts("");
    lab.sh("sacctmgr -i modify account science set GrpTRES=cpu=3,gres/gpu=1 && sacctmgr -i modify account chem set MaxJobs=1");
    for options in ["-n2 -G1", "-n2", "-G1", "-A chem", "-A chem"] {
        lab.submit(&format!("{options} {WAIT}"));
    }
    let reasons = "1 None\n2 AssocGrpCpuLimit\n3 AssocGrpCpuLimit\n4 None\n5 AssocMaxJobsLimit";
    lab.wait_for("squeue -h -S i -o '%i %r'", reasons);
    lab.signal("up", "KILL");
    lab.wait_for(
        "for lock in state/*.pid state/nodes/*/*.pid; do flock -n $lock true || echo held; done",
        "",
    );
    lab.start_up("");
    lab.wait_for("squeue -h -S i -o '%i %r'", reasons);
    lab.sh("sacctmgr -i modify account science set GrpTRES=cpu=-1");
    lab.wait_for(
        "squeue -h -t PD -S i -o '%i %r'; touch go",
        "3 AssocGrpGRES\n5 AssocMaxJobsLimit",
    );
    lab.wait_for("sacct -nXP -o State | uniq", "COMPLETED");
}

#[test]
fn a_qos_limits_submissions_and_time_and_preempts_another() {
    let lab = with_accounts("");
    lab.sh("sacctmgr -i add qos urgent priority=10 preempt=normal MaxSubmitJobsPerUser=2 MaxWall=5 MaxTRESPerAccount=node=3");
    lab.sh("sacctmgr -i modify account chem set qos+=urgent");
    lab.refuses(
        "sbatch -A chem -q urgent -t 6 --wrap true",
        "QOSMaxWallDurationPerJobLimit",
    );
    lab.refuses(
        "sbatch -A chem -q urgent -a 1-3 --wrap true",
        "QOSMaxSubmitJobPerUserLimit",
    );
    let victim = lab.submit(&format!("-N3 --exclusive {WAIT}"));
    lab.wait_for_job(victim, "State", "RUNNING");
    assert_eq!(lab.sh("sbatch -W -Q -A chem -q urgent -J rush --wrap true; sacct -nXP --name rush -o Timelimit; touch go"), "00:05:00");
    lab.wait_for_job(victim, "State", "PREEMPTED\nCOMPLETED");
}

#[test]
fn a_budget_is_spent_by_use_and_can_be_reset() {
    let lab = with_accounts("");
    lab.sh("sacctmgr -i modify account science set GrpTRESMins=cpu=4");
    lab.refuses(
        "sbatch --wrap true",
        "AssocGrpCPUMinutesLimit needs a --time",
    );
    lab.sh("sbatch -W -c4 -t1 --wrap 'sleep 1'");
    let job = lab.submit("-A chem -c4 -t1 --wrap true");
    lab.sh("sbatch -W -c3 -t1 --wrap true");
    lab.wait_for(
        &format!("squeue -h -j {job} -o %r"),
        "AssocGrpCPUMinutesLimit",
    );
    let shares = lab.sh("sshare -nP -A physics,chem -U -o Account,RawUsage,FairShare");
    let figures: Vec<Vec<f64>> = shares
        .lines()
        .map(|line| {
            line.split('|')
                .skip(1)
                .map(|cell| cell.parse().unwrap())
                .collect()
        })
        .collect();
    assert!(
        shares.starts_with("chem|0|") && figures[1][0] >= 4.0,
        "{shares}"
    );
    lab.sh("sacctmgr -i modify account science set RawUsage=0");
    lab.wait_for_job(job, "State", "COMPLETED");
}

#[test]
fn licences_are_counted_across_nodes() {
    let lab = Lab::up(&format!("{NODES}[licenses]\nsolver = 2"));
    for options in ["-L solver -w n1", "-L solver:2 -w n2", "-L solver -w n3"] {
        lab.submit(&format!("{options} {WAIT}"));
    }
    lab.wait_for(
        "squeue -h -S i -o %r; scontrol -o show licenses",
        "None\nLicenses\nNone\nLicenseName=solver Total=2 Used=2 Free=0 Reserved=0 Remote=no",
    );
    lab.refuses(
        "touch go; sbatch -L solver:3 --wrap true",
        "the cluster has 2 of solver",
    );
    lab.wait_for_job(2, "State", "COMPLETED");
}

#[test]
fn a_weighted_priority_decides_who_goes_next() {
    let lab = with_accounts("[priority]\nqos = 1000\nsize = 120");
    lab.sh("sacctmgr -i add qos high priority=7 && sacctmgr -i modify account root set qos+=high");
    lab.submit(&format!("-N3 -c4 {WAIT}"));
    for options in ["-J last --nice=5", "-J second", "-J first -q high -A chem"] {
        lab.submit(&format!(
            "-N3 -c3 {options} --wrap 'echo $SLURM_JOB_NAME >> order'"
        ));
    }
    assert_eq!(
        lab.sh("sprio -h -o '%Y %J %Q'; touch go"),
        "85 90 0\n90 90 0\n1090 90 1000"
    );
    lab.wait_for("cat order", "first\nsecond\nlast");
}

#[test]
fn a_statement_sums_each_accounts_use_and_what_its_waiting_saved() {
    let mut lab = Lab::new();
    let hour = jiff::Timestamp::now().as_second() / 3600;
    let nodes = format!("{NODES}watts = {{ busy = 3.6e6, idle = 0 }}\n");
    let series = |value: fn(i64) -> i64| {
        (-200..60)
            .map(|offset| format!("{},{}\n", (hour + offset) * 3600, value(offset)))
            .collect::<String>()
    };
    lab.write(
        "cluster.toml",
        &format!("{nodes}[controller]\nprices = 'prices.csv'\ncarbon = 'carbon.csv'"),
    );
    lab.write(
        "prices.csv",
        &series(|offset| if offset < 3 { 500 } else { 10 }),
    );
    lab.write(
        "carbon.csv",
        &format!("time,carbon intensity (gCO2eq/kWh)\n{}", series(|_| 400)),
    );
    lab.start_up("");
    let job = lab.submit("-A patient -c4 -G2 -t 4:00:00 --wrap 'sleep 1'");
    lab.wait_for("squeue -h -o %r", "HeldForPrice");
    // The price falls two seconds into the hold, which is then ended.
    std::thread::sleep(std::time::Duration::from_secs(2));
    let now = jiff::Timestamp::now().as_second();
    lab.write(
        "new.csv",
        &(-60..60)
            .map(|offset| {
                format!(
                    "{},{}\n",
                    now + offset * 3600,
                    if offset < 0 { 500 } else { 100 }
                )
            })
            .collect::<String>(),
    );
    lab.sh("mv new.csv prices.csv");
    lab.wait_for("grep -c 'has prices' up.log", "2");
    // The planner goes by quarter hours, and may have started it already or wait for the next.
    lab.run(&format!("scontrol release {job}"));
    lab.wait_for_job(job, "State", "COMPLETED");
    let statement: Value =
        serde_json::from_str(&lab.sh("ebbtide statement --json -A patient")).unwrap();
    let sum = |key: &str| {
        statement["lines"]
            .as_array()
            .unwrap()
            .iter()
            .map(|line| line[key].as_f64().unwrap())
            .sum::<f64>()
    };
    // The node draws one kWh a second.
    let seconds = sum("energy_kwh");
    let expected = [
        ("core_hours", 4.0 / 3600.0),
        ("gpu_hours", 2.0 / 3600.0),
        ("cost", 0.1),
        ("carbon_kg", 0.4),
    ];
    assert!(
        seconds >= 1.0
            && expected
                .iter()
                .all(|(key, each)| (sum(key) - each * seconds).abs() < 1e-6),
        "{statement}"
    );
    assert!(
        (0.4 - 1e-6..=0.4 * seconds + 1e-6).contains(&sum("saved")),
        "{statement}"
    );
    assert!(lab.sh("ebbtide statement").contains(" patient "));
}

#[test]
#[ignore = "needs root"]
fn operators_manage_jobs_and_accounts_but_cannot_become_more() {
    let lab = with_accounts("[controller]\nrequire_account = true");
    let [operator, user] = [
        "--reuid=daemon --regid=daemon",
        "--reuid=nobody --regid=65534",
    ]
    .map(|ids| format!("setpriv {ids} --clear-groups"));
    lab.refuses(
        &format!("{user} sbatch --wrap true"),
        "nobody is not in any account",
    );
    lab.refuses(
        &format!("{operator} sacctmgr -i add user nobody account=chem"),
        "only an operator",
    );
    lab.sh(&format!("sacctmgr -i add user daemon account=chem adminlevel=operator && {operator} sacctmgr -i add user nobody account=chem"));
    let job = lab.sh(&format!("{user} sbatch --parsable -t5 -H --wrap true"));
    lab.refuses(
        &format!("{user} scontrol update job {job} TimeLimit=6"),
        "permission denied",
    );
    lab.refuses(
        &format!("{user} sbatch -A physics --wrap true"),
        "nobody is not in the account physics",
    );
    lab.refuses(
        &format!("{operator} sacctmgr -i modify user daemon set adminlevel=admin"),
        "only an administrator",
    );
    lab.refuses(&format!("{operator} ebbtide token"), "only root");
    lab.refuses(
        &format!("{operator} ebbtide token --api --user root"),
        "only root",
    );
    lab.sh(&format!(
        "{operator} scontrol update job {job} TimeLimit=6 && {operator} scancel {job}"
    ));
    lab.wait_for_job(
        job,
        "State,Timelimit,Account",
        "CANCELLED by 1|00:06:00|chem",
    );
}
