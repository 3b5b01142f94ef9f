use ebbtide_formats::SkipReason;

use crate::{assert_refused, log};

pub(crate) const SAMPLE: &str = "\
; UnixStartTime: 1000
; TimeZoneString: US/Eastern
; MaxNodes: 8 (batch partition; 16 total)
; Partition:  2  large
1  0  5  100.7  4 -1 -1  -1  60 -1 1 7 1 -1 -1  2 -1 -1
2 10 -1  200    4 -1 -1   2  -1 -1 1 7 1 -1 -1 -1 -1 -1
3 -1 -1  200    4 -1 -1   4  -1 -1 1 7 1 -1 -1 -1 -1 -1
4 20 -1    0    4 -1 -1   4  -1 -1 1 7 1 -1 -1 -1 -1 -1
5 30 -1  200   -1 -1 -1  -1  -1 -1 1 7 1 -1 -1 -1 -1 -1
";

#[test]
fn requests_come_before_allocations_and_run_times_stand_in_for_limits() {
    let log = log(SAMPLE);
    let jobs: Vec<_> = log
        .jobs
        .iter()
        .map(|job| {
            (
                job.submit.seconds(),
                job.cores,
                job.run.seconds(),
                job.limit.unwrap().seconds(),
            )
        })
        .collect();
    assert_eq!(jobs, [(1000, 4, 100, 60), (1010, 2, 200, 200)]);
    assert!(log.assumptions[0].contains("the run time stands in as the limit"));
    assert_eq!(log.core_hours(), 1200.0 / 3600.0);
}

#[test]
fn the_header_gives_the_machine_its_zone_and_its_partitions() {
    let log = log(SAMPLE);
    assert_eq!(log.machine.unwrap().cores, 8);
    assert_eq!(log.zone.unwrap().iana_name(), Some("US/Eastern"));
    assert_eq!(log.partitions.iter().collect::<Vec<_>>(), ["large", ""]);
}

#[test]
fn unusable_jobs_are_counted_by_reason() {
    let skipped: Vec<_> = log(SAMPLE).skipped.into_iter().collect();
    assert_eq!(
        skipped,
        [
            (SkipReason::NoRunTime, 1),
            (SkipReason::NoProcessors, 1),
            (SkipReason::NoSubmitTime, 1)
        ]
    );
}

#[test]
fn faults_are_named_with_their_line() {
    assert_refused(&SAMPLE[..SAMPLE.len() - 20], 9, "may be cut off");
    assert_refused(SAMPLE.replace("100.7", "1x0"), 5, "field 4 is `1x0`");
    assert_refused(SAMPLE.replace("100.7", "1e300"), 5, "ten years");
    assert_refused(
        SAMPLE.replace("MaxNodes: 8", "MaxNodes: eight"),
        3,
        "not a whole number",
    );
    assert_refused("; Version: 2.2\n; MaxProcs: 4\n", 2, "without a single job");
}
