//! What differs between exports of one log: JSON, the spellings of memory, and several files at
//! once.

use ebbtide_formats::{DateOrder, JobLog, LogFormat, ReadOptions, SkipReason, read_log, read_logs};

use crate::sacct::{PARSABLE, totals};
use crate::{assert_refused, fixture, log, pbs, source, swf};

/// The jobs of [`PARSABLE`], one as Slurm 21.08 spells it and one as 25.11 does.
pub(crate) const JSON: &str = r#"{"meta": {"slurm": {"release": "x"}}, "jobs": [
{"job_id": 7, "user": "u1", "partition": "batch", "array": {"job_id": 0, "task_id": null},
 "time": {"submission": 1709539200, "eligible": 1709539200, "start": 1709539800, "end": 1709543400, "elapsed": 3600, "limit": 1440},
 "tres": {"allocated": [{"type": "cpu", "name": null, "count": 64}, {"type": "node", "name": null, "count": 2}]},
 "steps": [{"time": {"elapsed": 5}}]},
{"job_id": 9, "user": "u2", "partition": "batch", "array": {"job_id": 8, "task_id": {"set": true, "infinite": false, "number": 1}},
 "time": {"submission": 1709541000, "start": 1709542800, "end": 0, "elapsed": 1800, "limit": {"set": false, "infinite": true, "number": 0}},
 "tres": {"allocated": [{"type": "cpu", "name": "", "count": 4}, {"type": "energy", "count": -2}, {"type": "node", "count": 1}]}}
], "errors": []}
"#;

pub(crate) const MEMORY: &str = "\
JobID|Submit|ElapsedRaw|NCPUS|NNodes|ReqMem|AllocTRES
1|1700000000|60|8|2|1000Mc|
2|1700000000|60|8|2|3Gn|
3|1700000000|60|8|2|2147484148Mn|
4|1700000000|60|8|2|5G|
5|1700000000|60|8|2|5G|cpu=16,mem=7G,node=2
6|1700000000|60|8|2|0?|
";

fn together(exports: &[&str]) -> Result<JobLog, String> {
    let directory = tempfile::tempdir().unwrap();
    let paths: Vec<_> = (0..exports.len())
        .map(|number| directory.path().join(number.to_string()))
        .collect();
    paths
        .iter()
        .zip(exports)
        .for_each(|(path, text)| std::fs::write(path, text).unwrap());
    read_logs(&paths, &ReadOptions::default()).map_err(|error| error.to_string())
}

#[test]
fn json_reads_like_text() {
    for text in [JSON.into(), JSON.replace('\n', ""), [JSON, JSON].concat()] {
        assert_eq!(
            (log(&text).format, log(&text).jobs),
            (LogFormat::SacctJson, log(PARSABLE).jobs)
        );
    }
}

#[test]
fn a_state_may_be_a_list_and_a_limit_infinite() {
    let log = log(fixture("state-as-list.json"));
    let limits: Vec<_> = log
        .jobs
        .iter()
        .map(|job| job.limit.map(|limit| limit.seconds()))
        .collect();
    assert_eq!(
        (totals(&log), limits),
        ((3, 6.0), vec![Some(7200), Some(7200), None])
    );
}

#[test]
fn json_gives_typed_gpus_and_the_components_of_a_heterogeneous_job() {
    let gpus = r#"{"type": "gres", "name": "gpu:h100", "count": 2}, {"type": "gres", "name": "gpumem", "count": 80}"#;
    let log = log(JSON
        .replace(r#"{"type": "energy", "count": -2}"#, gpus)
        .replace(
            r#""array": {"job_id": 8, "task_id""#,
            r#""het": {"job_id": 8, "job_offset""#,
        ));
    let job = &log.jobs[1];
    assert_eq!(
        (
            job.id.as_str(),
            job.gpus,
            log.gpu_models.get(job.gpu_models)
        ),
        ("8+1", 2, "h100")
    );
    assert!(log.assumptions.concat().contains("heterogeneous"));
}

#[test]
fn faults_in_json_are_named_with_their_line() {
    assert_refused(&JSON[..JSON.len() - 30], 8, "cut off");
    assert_refused(
        JSON.replace("3600", "\"long\""),
        3,
        "expected a whole number",
    );
    assert_refused(
        JSON.replace("\"time\": {\"sub", "\"times\": {\"sub"),
        6,
        "in job 7, a replay needs columns",
    );
    assert_refused(
        JSON.replace(
            "\"errors\": []",
            r#""errors": [{"description": "no database"}]"#,
        ),
        9,
        "`no database`",
    );
    assert_refused(r#"{"jobs": []}"#, 1, "without a single job");
}

#[test]
fn memory_is_for_each_cpu_or_node_unless_the_allocation_gives_it() {
    let mebibytes: Vec<_> = log(MEMORY)
        .jobs
        .iter()
        .map(|job| (job.cores, job.memory >> 20))
        .collect();
    assert_eq!(
        mebibytes,
        [
            (8, 8000),
            (8, 6144),
            (8, 4000),
            (8, 5120),
            (16, 7168),
            (8, 0)
        ]
    );
}

#[test]
fn each_run_counts_once_across_exports_of_any_layout() {
    let other_columns = "Start;JobID;Submit;ElapsedRaw;NCPUS\n2024-03-04T08:10:00;7;2024-03-04T08:00:00;3600;64\n\
                         2024-03-05T08:00:00;7;2024-03-05T08:00:00;3600;1\n";
    assert_eq!(
        totals(&together(&[PARSABLE, JSON, "", other_columns]).unwrap()),
        (3, 67.0)
    );
    assert_eq!(
        totals(&log([PARSABLE, other_columns, crate::sacct::FIXED].concat())),
        (3, 67.0)
    );
}

#[test]
fn a_job_that_waits_in_one_export_and_runs_in_the_next_is_not_skipped() {
    let waiting =
        "JobID|Submit|Start|ElapsedRaw|NCPUS\n7|1709539200|Unknown|0|64\n5|1709539200|None|0|1\n";
    let log = together(&[waiting, PARSABLE, waiting]).unwrap();
    assert_eq!(
        (log.jobs.len(), Vec::from_iter(log.skipped)),
        (2, vec![(SkipReason::NeverStarted, 1)])
    );
}

#[test]
fn jobs_without_ids_are_never_taken_for_each_other() {
    let log = together(&[
        "Submit|ElapsedRaw|NCPUS\n1700000000|3600|4\n",
        "Submit|ElapsedRaw|NCPUS\n1700000000|3600|64\n",
    ])
    .unwrap();
    assert!(totals(&log) == (2, 68.0) && log.assumptions.concat().contains("counts twice"));
}

#[test]
fn two_clusters_may_use_one_id() {
    let log = log(
        "JobID|Cluster|Submit|ElapsedRaw|NCPUS\n1|a|1700000000|3600|1\n1|b|1700000000|3600|2\n",
    );
    assert_eq!(totals(&log), (2, 3.0));
    assert!(log.assumptions.concat().contains("several clusters (a, b)"));
}

#[test]
fn only_accounting_exports_can_be_given_together() {
    assert_eq!(
        together(&[
            pbs::SAMPLE,
            "03/05/2024 00:00:01;A;9.head;Job deleted\n",
            pbs::SAMPLE
        ])
        .unwrap()
        .jobs,
        log(pbs::SAMPLE).jobs
    );
    assert!(
        together(&[PARSABLE, swf::SAMPLE])
            .unwrap_err()
            .contains("1, line 1: this is an SWF job log")
    );
}

#[test]
fn a_spreadsheets_dates_are_read_once_their_order_is_known() {
    let resaved = PARSABLE.replace("2024-03-04T", "3/4/24 ");
    assert_refused(&resaved, 2, "--date-order");
    let options = ReadOptions {
        date_order: Some(DateOrder::MonthFirst),
        ..ReadOptions::default()
    };
    assert_eq!(
        read_log(source(&resaved), &options).unwrap().jobs,
        log(PARSABLE).jobs
    );
    let telling =
        format!("{resaved}9|n|u1|batch|3/13/24 8:00|3/13/24 8:00|3/13/24 9:00|01:00:00||1|1\n");
    assert_eq!(log(telling).jobs[..2], log(PARSABLE).jobs);
}
