//! Accounts bind a scheduler that has no controller around it, as in a replay.

use std::collections::BTreeMap;
use std::io::Cursor;

use ebbtide_core::{Decision, Job, JobId, Resources, Scheduler, TaskGroup, WaitReason};
use ebbtide_energy::Time;
use ebbtide_formats::{Source, read_cluster};
use ebbtide_site::{
    Accounting, Accounts, Amounts, Directory, Limit, Measure, Owner, Request, Scope, Stages,
};

#[test]
fn a_qos_lets_each_user_run_one_job() {
    let text = "name = 'lab'\n[[nodes]]\nnames = 'n1'\nresources = { cpu = 4 }";
    let file = read_cluster(Source::new("cluster.toml", Cursor::new(text)).unwrap()).unwrap();
    let mut accounting = Accounting::default();
    accounting.qos[0].limits.push(Limit {
        scope: Scope::User,
        measure: Measure::Jobs,
        is_timed: false,
        amount: 1,
    });
    let mut accounts = Accounts::new(&file, Directory::new(accounting).unwrap(), []);
    let now = Time::default();
    let mut scheduler = Scheduler::new(&file.cluster, Stages::default().config(Some(&file)), now);
    accounts.introduce(&mut scheduler);

    for (id, user) in (1..).zip(["ann", "ann", "bob"]) {
        let request = Request {
            owner: Owner {
                account: "",
                user,
                qos: Accounting::NORMAL,
                partition: "all",
            },
            priority: None,
            held: Amounts {
                cpus: 1,
                ..Amounts::default()
            },
            states_memory: false,
            time_limit: None,
            licenses: &BTreeMap::new(),
            reservation: None,
            nice: 0,
        };
        let mut job = Job::new(
            JobId(id),
            [TaskGroup::anywhere(1, Resources::cores(1))]
                .into_iter()
                .collect(),
        );
        job.policy = accounts.policy(request, &mut scheduler);
        scheduler.submit(now, &job).unwrap();
    }
    let mut decisions = Vec::new();
    scheduler.pass(now, &mut decisions);

    assert!(matches!(
        decisions[..],
        [
            Decision::Start { job: JobId(1), .. },
            Decision::Start { job: JobId(3), .. }
        ]
    ));
    let Ok(Some(WaitReason::AtLimit(limit))) = scheduler.wait_reason(JobId(2)) else {
        panic!("the second job does not wait for a limit");
    };
    assert_eq!(
        accounts.restriction_of(limit).to_string(),
        "QOSMaxJobsPerUserLimit"
    );
}
