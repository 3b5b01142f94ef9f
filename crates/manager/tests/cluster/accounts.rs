//! Accounts, qualities of service, limits and licences.

use ebbtide_manager::model::{Spec, State};
use ebbtide_manager::{AccountsChanged, Action};
use ebbtide_site::{Accounting, Association, Level, Limit, Measure, Qos, Scope, User};

use crate::lab::{Lab, array, assert_refused, held, job, minutes, on, shaped, tasks, timed, user};

/// The caller is an operator in the accounts `physics` and `chem`, under `science`.
fn with_accounts(settings: &str) -> Lab {
    let mut lab = Lab::new(settings);
    let association = |account: &str, parent: Option<&str>| Association {
        account: account.into(),
        parent: parent.map(String::from),
        user: parent.is_none().then(|| "ann".into()),
        share: 1,
        ..Association::default()
    };
    let add = |all: &mut Accounting| {
        all.associations.push(association("science", Some("root")));
        for account in ["physics", "chem"] {
            all.associations.extend([
                association(account, Some("science")),
                association(account, None),
            ]);
        }
        all.users.push(User {
            name: "ann".into(),
            default_account: "physics".into(),
            level: Level::Operator,
        });
    };
    lab.sacctmgr(add).unwrap();
    lab.caller = user("ann");
    lab
}

fn account<'a>(all: &'a mut Accounting, name: &str) -> &'a mut Association {
    all.associations
        .iter_mut()
        .find(|own| own.account == name && own.user.is_none())
        .unwrap()
}

fn set_limits(lab: &mut Lab, name: &str, limits: &[Limit]) {
    lab.sacctmgr(|all| account(all, name).limits = limits.into())
        .unwrap();
}

/// All of `science` may use it.
fn add_qos(lab: &mut Lab, name: &str, qos: Qos) {
    let add = |all: &mut Accounting| {
        all.qos.push(Qos {
            name: name.into(),
            ..qos
        });
        account(all, "root").qos.push(name.into());
    };
    lab.sacctmgr(add).unwrap();
}

fn most(scope: Scope, measure: Measure, amount: u64) -> Limit {
    Limit {
        scope,
        measure,
        is_timed: false,
        amount,
    }
}

fn most_minutes(scope: Scope, measure: Measure, amount: u64) -> Limit {
    Limit {
        is_timed: true,
        ..most(scope, measure, amount)
    }
}

fn in_chem(spec: Spec) -> Spec {
    Spec {
        account: "chem".into(),
        ..spec
    }
}

#[test]
fn a_limit_above_an_account_holds_back_its_jobs_and_no_others() {
    let mut lab = with_accounts("");
    let one_gpu = most(Scope::Group, Measure::Gpus, 1);
    set_limits(
        &mut lab,
        "science",
        &[most(Scope::Group, Measure::Cpus, 3), one_gpu],
    );
    set_limits(&mut lab, "chem", &[most(Scope::User, Measure::Jobs, 1)]);
    let gpu = shaped(|shape| shape.gpus = 1000);
    for spec in [gpu.clone(), tasks(3), gpu, in_chem(job()), in_chem(job())] {
        lab.submit(spec);
    }
    let reasons = [
        "Running",
        "AssocGrpCpuLimit",
        "AssocGrpGRES",
        "Running",
        "AssocMaxJobsLimit",
    ];
    assert_eq!(lab.queue(), reasons);
    lab.restart();
    assert_eq!(lab.queue(), reasons);
    set_limits(&mut lab, "science", &[one_gpu]);
    assert_eq!(lab.queue()[1..3], ["Running", "AssocGrpGRES"]);
}

#[test]
fn a_job_that_could_never_start_under_a_limit_is_refused_with_its_name() {
    let mut lab = with_accounts("");
    let exclusive = shaped(|shape| shape.exclusive = true);
    for (limit, spec, cause) in [
        (
            most(Scope::Group, Measure::Cpus, 3),
            tasks(4),
            "AssocGrpCpuLimit is 3",
        ),
        (
            most(Scope::Group, Measure::Cpus, 3),
            exclusive,
            "AssocGrpCpuLimit is 3",
        ),
        (
            most(Scope::Job, Measure::Nodes, 1),
            tasks(5),
            "AssocMaxNodePerJobLimit is 1",
        ),
        (
            most(Scope::Group, Measure::Memory, 1024),
            job(),
            "needs a --mem",
        ),
        (
            most(Scope::Group, Measure::Memory, 1 << 20),
            shaped(|shape| shape.all_memory = true),
            "needs a --mem",
        ),
        (
            most(Scope::User, Measure::Submitted, 2),
            array(3, None),
            "AssocMaxSubmitJobLimit is 2",
        ),
        (
            most_minutes(Scope::Job, Measure::Jobs, 5),
            timed(6),
            "AssocMaxWallDurationPerJobLimit",
        ),
        (
            most_minutes(Scope::Group, Measure::Cpus, 4),
            job(),
            "AssocGrpCPUMinutesLimit needs a --time",
        ),
    ] {
        set_limits(&mut lab, "science", &[limit]);
        assert_refused(lab.try_submit(spec), cause);
    }
}

#[test]
fn a_job_needs_an_account_and_a_qos_that_its_owner_has() {
    let mut lab = with_accounts("");
    assert_refused(
        lab.try_submit(Spec {
            account: "science".into(),
            ..job()
        }),
        "is not in the account science",
    );
    assert_refused(
        lab.try_submit(Spec {
            qos: "urgent".into(),
            ..job()
        }),
        "Invalid qos specification",
    );
}

#[test]
fn an_account_with_jobs_stays_and_an_operator_cannot_become_more() {
    let mut lab = with_accounts("");
    lab.submit(in_chem(held()));
    assert_refused(
        lab.sacctmgr(|all| all.associations.retain(|own| own.account != "chem")),
        "still has jobs in the account chem",
    );
    assert_refused(
        lab.sacctmgr(|all| all.users[1].level = Level::Administrator),
        "only an administrator",
    );
    lab.caller = user("bob");
    assert_refused(lab.sacctmgr(|_| ()), "only an operator");
}

#[test]
fn a_change_to_accounts_that_have_changed_since_gets_the_present_ones() {
    let mut lab = with_accounts("");
    let stale = Accounting {
        nonce: 1,
        ..Accounting::default()
    };
    let answer = lab.handle(|handler, caller| handler.set_accounting(caller, stale, &[]));
    assert_eq!(
        answer,
        Ok(AccountsChanged::Outdated(
            lab.manager.views().accounting().clone()
        ))
    );
}

#[test]
fn a_qos_preempts_another_but_an_accounts_share_evicts_nobody() {
    let mut lab = with_accounts("");
    add_qos(
        &mut lab,
        "urgent",
        Qos {
            priority: 10,
            preempts: vec!["normal".into()],
            ..Qos::default()
        },
    );
    assert_refused(
        lab.sacctmgr(|all| all.qos[0].preempts.push("urgent".into())),
        "in a circle",
    );
    let victim = lab.submit(tasks(12));
    lab.submit(in_chem(job()));
    assert_eq!(lab.queue(), ["Running", "Resources"]);
    let urgent = lab.submit(Spec {
        qos: "urgent".into(),
        ..in_chem(job())
    });
    assert_eq!(lab.history(victim), [State::Preempted, State::Pending]);
    assert_eq!(lab.history(urgent), [State::Running]);
}

#[test]
fn a_budget_is_spent_by_use_and_a_reset_reaches_all_under_an_account() {
    let mut lab = with_accounts("");
    set_limits(
        &mut lab,
        "physics",
        &[most_minutes(Scope::Group, Measure::Cpus, 10)],
    );
    let first = lab.submit(timed(6));
    lab.wait(minutes(3));
    lab.finish(first, 0);
    lab.restart();
    lab.submit(timed(8));
    let within = lab.submit(timed(7));
    assert_eq!(lab.queue(), ["AssocGrpCPUMinutesLimit", "Running"]);
    lab.finish(within, 0);
    let accounting = lab.manager.views().accounting().clone();
    lab.handle(|handler, caller| handler.set_accounting(caller, accounting, &["science/".into()]))
        .unwrap();
    assert_eq!(lab.queue(), ["Running"]);
}

#[test]
fn a_shorter_limit_frees_what_a_running_job_had_drawn_on_a_budget() {
    let mut lab = with_accounts("");
    set_limits(
        &mut lab,
        "physics",
        &[most_minutes(Scope::Group, Measure::Cpus, 10)],
    );
    lab.submit(timed(6));
    lab.submit(timed(6));
    assert_eq!(lab.queue(), ["Running", "AssocGrpCPUMinutesLimit"]);
    lab.set_limit(1, Some(minutes(4))).unwrap();
    assert_eq!(lab.queue(), ["Running"; 2]);
}

#[test]
fn neither_an_update_nor_an_early_submission_gets_a_job_past_a_limit() {
    let mut lab = with_accounts(
        "[[partitions]]\nname = 'long'\nnodes = 'n[1-3]'\n[[partitions]]\nname = 'short'\nnodes = 'n1'\nmax_time = '1h'",
    );
    add_qos(
        &mut lab,
        "brief",
        Qos {
            limits: vec![most_minutes(Scope::Job, Measure::Jobs, 60)],
            ..Qos::default()
        },
    );
    add_qos(&mut lab, "rare", Qos::default());
    for spec in [
        job(),
        job(),
        tasks(4),
        Spec {
            qos: "rare".into(),
            ..job()
        },
    ] {
        lab.submit(Spec { hold: true, ..spec });
    }
    lab.set_limit(1, None).unwrap();
    lab.update(1, |spec| spec.qos = "brief".into()).unwrap();
    lab.set_limit(2, None).unwrap();
    lab.update(2, |spec| spec.partition = "short".into())
        .unwrap();
    set_limits(&mut lab, "science", &[most(Scope::Job, Measure::Cpus, 2)]);
    lab.sacctmgr(|all| account(all, "root").qos.retain(|name| name != "rare"))
        .unwrap();
    (1..=4).for_each(|job| lab.control(Action::Release, job));
    assert_eq!(
        lab.queue(),
        [
            "QOSMaxWallDurationPerJobLimit",
            "PartitionTimeLimit",
            "AssocMaxCpuPerJobLimit",
            "InvalidQOS"
        ]
    );
}

#[test]
fn a_job_that_moves_into_an_account_counts_as_a_submission_there() {
    let mut lab = with_accounts("");
    set_limits(
        &mut lab,
        "chem",
        &[most(Scope::User, Measure::Submitted, 1)],
    );
    lab.submit(held());
    lab.submit(held());
    lab.update(1, |spec| spec.account = "chem".into()).unwrap();
    lab.update(1, |spec| spec.shape.tasks = 2).unwrap();
    assert_refused(
        lab.update(2, |spec| spec.account = "chem".into()),
        "AssocMaxSubmitJobLimit",
    );
}

#[test]
fn licences_are_counted_across_nodes() {
    let mut lab = Lab::new("[licenses]\nsolver = 2");
    let with_seats = |seats, node| Spec {
        licenses: [("solver".into(), seats)].into(),
        ..on(node)
    };
    for (seats, node) in [(1, "n1"), (2, "n2"), (1, "n3")] {
        lab.submit(with_seats(seats, node));
    }
    assert_eq!(lab.queue(), ["Running", "Licenses", "Running"]);
    assert_refused(
        lab.try_submit(with_seats(3, "n1")),
        "the cluster has 2 of solver",
    );
    lab.finish(1, 0);
    lab.finish(3, 0);
    assert_eq!(lab.queue(), ["Running"]);
}
