//! Replays by what `slurm.conf` and `sacctmgr` say.

use ebbtide_core::Backfill;
use ebbtide_formats::{Policy, Rules, read_cluster};
use ebbtide_replay::{Settings, SiteRules};
use jiff::tz::TimeZone;

use crate::support::{HOUR, ORIGIN, at, nodes, only, replay, scenario, source};

const ACCOUNTS: &str = "Cluster - 'test':Fairshare=1
Parent - 'root'
Account - 'lab':Fairshare=1
Account - 'works':Fairshare=1
Parent - 'lab'
User - 'ann':DefaultAccount='lab':Fairshare=1
User - 'bob':DefaultAccount='lab':Fairshare=100
Parent - 'works'
User - 'cy':DefaultAccount='works':Fairshare=1:MaxJobs=1
";

/// Each job is (submit, hours, cores on one node, user). Returns the hours at which they start.
fn starts(
    cluster: &str,
    exports: &[&str],
    backfill: Backfill,
    jobs: &[(i64, i64, u32, &str)],
) -> Vec<i64> {
    let mut log = String::from("Submit|ElapsedRaw|TimelimitRaw|NCPUS|NNodes|User\n");
    for (submit, hours, cores, user) in jobs {
        let nodes = cores.div_ceil(4);
        log += &format!(
            "{}|{}|{}|{cores}|{nodes}|{user}\n",
            ORIGIN + submit,
            hours * HOUR,
            hours * 60
        );
    }
    let mut exported = Rules::default();
    for text in exports {
        exported.read(source(text), &TimeZone::UTC).unwrap();
    }
    let rules = SiteRules::new(&read_cluster(source(cluster)).unwrap(), backfill, exported);
    let settings = Settings {
        rules: Some(rules.unwrap()),
        ..only(Policy::AlwaysOn)
    };
    let replay = replay(scenario(&log, cluster, None, settings));
    replay.runs[0]
        .jobs
        .iter()
        .map(|job| (job.start - at(0)).seconds() / HOUR)
        .collect()
}

#[test]
fn a_limit_keeps_a_users_jobs_apart() {
    let jobs = [
        (0, 1, 4, "cy"),
        (0, 1, 4, "cy"),
        (0, 1, 4, "ann"),
        (0, 1, 4, "ann"),
    ];
    assert_eq!(
        starts(&nodes(4), &[ACCOUNTS], Backfill::WholeNodes, &jobs),
        [0, 1, 0, 0]
    );
}

#[test]
fn fair_tree_puts_every_user_of_a_busy_account_behind_those_of_an_idle_one() {
    let cluster = nodes(1) + "[priority]\nfair_share = 1000\nfair_tree = true\n";
    let jobs = [
        (0, 1, 4, "ann"),
        (1, 1, 4, "ann"),
        (2, 1, 4, "bob"),
        (3, 1, 4, "cy"),
    ];
    assert_eq!(
        starts(&cluster, &[ACCOUNTS], Backfill::WholeNodes, &jobs),
        [0, 3, 2, 1]
    );
}

#[test]
fn no_job_runs_into_a_reservation() {
    let table = format!(
        "Name|TimeStart|TimeEnd|NodeName\nrepairs|{}|{}|n1\n",
        at(2 * HOUR),
        at(5 * HOUR)
    );
    let jobs = [(0, 3, 4, "ann"), (0, 1, 4, "bob")];
    assert_eq!(
        starts(&nodes(1), &[ACCOUNTS, &table], Backfill::WholeNodes, &jobs),
        [5, 0]
    );
}

#[test]
fn a_blocked_job_keeps_whole_nodes_from_one_that_would_fit_beside_it() {
    let jobs = [(0, 2, 2, "ann"), (1, 1, 3, "ann"), (2, 9, 1, "bob")];
    let by = |backfill| starts(&nodes(1), &[ACCOUNTS], backfill, &jobs);
    assert_eq!(by(Backfill::Conservative), [0, 2, 0]);
    assert_eq!(by(Backfill::WholeNodes), [0, 2, 2]);
}

#[test]
fn a_job_passes_only_if_it_is_clear_of_every_earlier_jobs_nodes() {
    let jobs = [
        (0, 2, 4, "ann"),
        (1, 1, 8, "ann"),
        (2, 3, 4, "bob"),
        (3, 1, 4, "bob"),
    ];
    assert_eq!(
        starts(&nodes(2), &[ACCOUNTS], Backfill::WholeNodes, &jobs),
        [0, 2, 3, 0]
    );
}

#[test]
fn a_line_that_sacctmgr_did_not_write_is_refused_with_its_place() {
    for (text, cause) in [
        (
            "Parent - 'root'\nAccount - 'lab:Fairshare=1\n",
            "test, line 2: a quote is left open",
        ),
        (
            "Name|Priority\nhigh|1|2\n",
            "test, line 2: this row has 3 fields, and its header 2",
        ),
        (
            "Name|TimeStart|TimeEnd\nr|1|2\n",
            "needs format=Name,Start,End,NodeName",
        ),
        ("hello\n", "is no line of `sacctmgr dump`"),
        ("# nothing\n", "the file is empty"),
    ] {
        let error = Rules::default()
            .read(source(text), &TimeZone::UTC)
            .unwrap_err()
            .to_string();
        assert!(error.contains(cause), "{error}");
    }
}
