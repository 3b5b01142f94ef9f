use ebbtide_energy::Duration;
use ebbtide_formats::Policy;
use ebbtide_replay::{Scenario, Settings};

use crate::support::{ORIGIN, only, replay, scenario, swf, waits};

const CLUSTER: &str = r#"
name = "test"
timezone = "Europe/Berlin"
[[nodes]]
names = "n[1-4]"
resources = { cpu = 8, memory = "16G" }
[[partitions]]
name = "short"
nodes = "n1"
max_time = "1h"
[[partitions]]
name = "general-compute"
nodes = "n[2-4]"
"#;

/// Each row is `Partition|ElapsedRaw|TimelimitRaw|AllocTRES`.
fn fitted(rows: &[&str], settings: Settings) -> Scenario {
    let rows: String = rows
        .iter()
        .enumerate()
        .map(|(id, row)| format!("{id}|{ORIGIN}|{row}\n"))
        .collect();
    scenario(
        &format!("JobID|Submit|Partition|ElapsedRaw|TimelimitRaw|AllocTRES\n{rows}"),
        CLUSTER,
        None,
        settings,
    )
}

#[test]
fn jobs_stay_in_their_logged_partition_while_another_stands_empty() {
    let rows = [
        "short|100|5|cpu=8,node=1",
        "short|100|5|cpu=8,node=1",
        "general-c+|100|5|cpu=16,node=2",
    ];
    let replay = replay(fitted(&rows, only(Policy::AlwaysOn)));
    let outcomes: Vec<_> = replay.runs[0]
        .jobs
        .iter()
        .map(|job| (job.start.seconds() - ORIGIN, job.nodes))
        .collect();
    assert_eq!(outcomes, [(0, 1), (100, 1), (0, 2)]);
}

#[test]
fn a_job_without_a_partition_goes_to_the_largest() {
    let workload = fitted(&["|100|5|cpu=24,node=3"], Settings::default()).workload;
    assert_eq!(
        (workload.jobs().len(), workload.stand_in_partition),
        (1, Some(ebbtide_core::PartitionId(1)))
    );
}

#[test]
fn memory_keeps_jobs_apart_where_cores_would_not() {
    let replay = replay(fitted(
        &["short|100|5|cpu=1,mem=16G,node=1"; 2],
        only(Policy::AlwaysOn),
    ));
    assert_eq!(waits(&replay, &replay.runs[0]).total.seconds(), 100);
}

#[test]
fn jobs_that_cannot_run_are_counted_by_reason_with_their_work() {
    let rows = [
        "short|3600|60|cpu=2,node=2",
        "short|3600|61|cpu=1",
        "gone|3600|60|cpu=1",
        "short|3600|60|cpu=1,gres/gpu=1",
        "short|0|5|cpu=1",
    ];
    let workload = fitted(&rows, Settings::default()).workload;
    let reasons: Vec<&str> = workload.skipped.keys().map(String::as_str).collect();
    assert_eq!(
        reasons,
        [
            "in partition \"gone\", which the cluster file lacks",
            "too wide for the cluster or partition",
            "too wide in gpu for any node",
            "with a limit over the partition's max_time",
            "with no run time"
        ]
    );
    assert_eq!(
        (workload.skipped_count(), workload.rejected_core_hours),
        (5, 5.0)
    );
}

#[test]
fn work_past_a_limit_is_cut_off_and_shown() {
    let settings = Settings {
        default_limit: Some(Duration::HOUR * 2),
        ..Settings::default()
    };
    let workload = fitted(
        &[
            "short|10800|UNLIMITED|cpu=2",
            "general-compute|10800||cpu=1",
        ],
        settings,
    )
    .workload;
    assert_eq!(
        (
            workload.core_hours(),
            workload.cut_jobs,
            workload.cut_core_hours,
            workload.borrowed_limits
        ),
        (4.0, 2, 5.0, 2)
    );
}

#[test]
fn start_moves_the_log_by_whole_days_onto_the_local_date() {
    let settings = Settings {
        start: Some(jiff::civil::date(2023, 7, 3)),
        ..Settings::default()
    };
    // This is 23:30 in a Berlin winter, and so half past midnight in summer.
    let moved = scenario(&swf(&[(81_000, 10, 1)]), CLUSTER, None, settings).workload;
    assert_eq!(moved.start().to_string(), "2023-07-02T22:30:00Z");
}
