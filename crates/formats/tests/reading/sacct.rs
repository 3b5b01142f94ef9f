use ebbtide_formats::{JobLog, LogFormat, ReadOptions, SkipReason, parse_zone, read_log};

use crate::{assert_refused, fixture, log, source};

pub(crate) const PARSABLE: &str = "\
JobID|JobName|User|Partition|Submit|Start|End|Elapsed|Timelimit|NCPUS|NNodes
7|two words|u1|batch|2024-03-04T08:00:00|2024-03-04T08:10:00|2024-03-04T09:10:00|01:00:00|1-00:00:00|64|2
7.batch|batch|||2024-03-04T08:10:00|2024-03-04T08:10:00|2024-03-04T09:10:00|01:00:00||32|1
8_1|é|u2|batch|2024-03-04T08:30:00|2024-03-04T09:00:00|Unknown|00:30:00|UNLIMITED|4|1
";

pub(crate) const FIXED: &str = "\
JobID       JobName  User Partition              Submit               Start                 End  Elapsed  Timelimit NCPUS NNodes
-------- ---------- ----- --------- ------------------- ------------------- ------------------- -------- ---------- ----- ------
7         two words    u1     batch 2024-03-04T08:00:00 2024-03-04T08:10:00 2024-03-04T09:10:00 01:00:00 1-00:00:00    64      2
1234567+      batch                 2024-03-04T08:10:00 2024-03-04T08:10:00 2024-03-04T09:10:00 01:00:00               32      1
8_1              é    u2     batch 2024-03-04T08:30:00 2024-03-04T09:00:00             Unknown 00:30:00  UNLIMITED     4      1
";

pub(crate) fn totals(log: &JobLog) -> (usize, f64) {
    (log.jobs.len(), log.core_hours())
}

#[test]
fn steps_are_left_out_and_a_running_job_keeps_its_elapsed_time() {
    let log = log(PARSABLE);
    assert_eq!(totals(&log), (2, 66.0));
    let jobs: Vec<_> = log
        .jobs
        .iter()
        .map(|job| {
            (
                job.nodes,
                job.limit.map(|limit| limit.seconds()),
                job.still_running,
            )
        })
        .collect();
    assert_eq!(
        jobs,
        [(Some(2), Some(86_400), false), (Some(1), None, true)]
    );
}

#[test]
fn fixed_width_reads_like_parsable() {
    assert_eq!(
        (log(FIXED).format, log(FIXED).jobs),
        (LogFormat::SacctFixedWidth, log(PARSABLE).jobs)
    );
}

#[test]
fn a_row_pasted_from_a_wider_export_still_reads() {
    assert_eq!(
        log(FIXED.replace("    u2", "      u2")).jobs,
        log(PARSABLE).jobs
    );
}

#[test]
fn other_ways_to_save_the_same_table_read_alike() {
    for variant in [
        PARSABLE.replace('\n', "|\n"),
        PARSABLE.replace('|', ";"),
        PARSABLE
            .lines()
            .map(|line| format!("\"{}\"\n", line.replace('|', "\"|\"")))
            .collect(),
        PARSABLE.replace("Timelimit", "Time Limit"),
        PARSABLE
            .replace('|', ",")
            .replace("two words", "\"two, words\""),
        PARSABLE.replace("JobID|JobName|User", "jobid|JOBNAME|user"),
        format!("$ sacct -P -o JobID,JobName,User,Submit,Start\n\n{PARSABLE}||||||||||\n"),
    ] {
        assert_eq!(log(&variant).jobs, log(PARSABLE).jobs, "{variant}");
    }
}

#[test]
fn exports_that_overlap_count_each_run_once_as_last_seen() {
    let later = PARSABLE.replace("Unknown|00:30:00", "2024-03-04T10:00:00|01:00:00");
    assert_eq!(log([PARSABLE, &later].concat()).jobs, log(&later).jobs);
    assert_eq!(totals(&log([&later, PARSABLE].concat())), (2, 68.0));
}

#[test]
fn fields_name_the_columns_of_a_log_without_a_header() {
    let (header, rows) = PARSABLE.split_once('\n').unwrap();
    let options = ReadOptions {
        fields: Some(header.split('|').map(String::from).collect()),
        ..ReadOptions::default()
    };
    let fixed = FIXED
        .split_inclusive('\n')
        .skip(2)
        .collect::<String>()
        .replace("two words", "two-words");
    for rows in [
        rows.into(),
        rows.replace('\n', "|\n"),
        rows.replace('|', ";"),
        fixed,
        PARSABLE.into(),
    ] {
        assert_eq!(
            read_log(source(&rows), &options).unwrap().jobs,
            log(PARSABLE).jobs,
            "{rows}"
        );
    }
    assert_refused(rows, 1, "--fields");
}

#[test]
fn a_job_arrives_when_it_became_eligible() {
    let log = log(
        "JobID|Submit|Eligible|Start|ElapsedRaw|NCPUS\n1|1700000000|1700000500|1700000600|10|1\n",
    );
    assert_eq!(log.jobs[0].submit.seconds(), 1_700_000_500);
    assert!(log.assumptions.concat().contains("eligible"));
}

#[test]
fn without_elapsed_times_a_running_job_lasts_until_the_logs_last_time() {
    let log = log(
        "JobID|Submit|Start|End|NCPUS\n1|1700000000|1700000000|Unknown|1\n2|1700000000|1700000000|1700007200|1\n",
    );
    assert_eq!(totals(&log), (2, 4.0));
}

#[test]
fn a_bar_in_a_job_name_loses_nothing() {
    let log = log(fixture("pipe-in-job-name.txt"));
    let job = &log.jobs[1];
    assert_eq!(
        (
            totals(&log),
            log.users.get(job.user),
            job.cores,
            (job.start - job.submit).seconds()
        ),
        ((2, 20.0), "u2", 8, 1200)
    );
}

#[test]
fn two_columns_may_hold_bars_at_once() {
    let log = log(
        "JobID|Constraints|NCPUS|Submit|SubmitLine|ElapsedRaw\n1|amd|intel|4|1700000000|a | b | c|3600\n",
    );
    assert_eq!(totals(&log), (1, 4.0));
}

#[test]
fn three_columns_may_hold_bars_and_a_command_line_breaks_too() {
    let header = "Constraints|JobID|JobName|NCPUS|Submit|SubmitLine|ElapsedRaw|User";
    let log = log(format!(
        "{header}\na|b|1|c|2|4|1700000000|x | y | z\nw|3600|u1\n|2||1|1700000000||3600|u2\n"
    ));
    assert_eq!((totals(&log), log.jobs[0].id.as_str()), ((2, 5.0), "1"));
}

#[test]
fn a_bar_is_taken_to_be_in_the_column_that_usually_has_one() {
    let log = log(
        "JobID|Submit|ElapsedRaw|NCPUS|Constraints|Partition|WorkDir\n1|1700000000|60|1|intel|amd|batch|/home/a\ncat | y\n",
    );
    assert_eq!((log.jobs.len(), log.partitions.get(0)), (1, "batch"));
}

#[test]
fn a_step_is_known_even_where_its_id_does_not_show_it() {
    let resaved = "JobID;User;Submit;ElapsedRaw;NCPUS\n100;a;1700000000;3600;4\n100;;1700000060;60;4\n100,1;;1700000120;60;4\n";
    assert_eq!(totals(&log(resaved)), (1, 4.0));
    let unnumbered =
        log("JobName|Submit|ElapsedRaw|NCPUS\nsim|1700000000|3600|4\nbatch|1700000000|3600|4\n");
    assert!(
        totals(&unnumbered) == (1, 4.0)
            && unnumbered.assumptions.concat().contains("--allocations")
    );
}

#[test]
fn odd_but_real_values_do_not_refuse_a_log() {
    let log = log(
        "JobID|Submit|Start|End|Timelimit|NCPUS|NNodes|AllocGRES|ReqGRES
1|1700000000|1700000000|1700003600|9999-00:00:00|2|2|7696487:2|
2|1700000000|1700000000|1700003600||2|2||gpu:v100:2
3|1700000000|1700000001|1700000000||1|1||
4|1700000000|Unknown|Unknown||1|1-4||
",
    );
    assert_eq!(
        (log.gpu_hours(), log.jobs[0].limit, log.skipped.len()),
        (6.0, None, 2)
    );
    assert_refused(
        "JobID,Submit,Start,End,Elapsed,NCPUS\n1,1700000000,1700000000,1700009000,2:30,4\n",
        2,
        "lost its seconds",
    );
}

#[test]
fn a_row_with_two_readings_is_refused() {
    assert_refused(
        "JobID|JobName|User|Comment|Submit|ElapsedRaw|NCPUS\n1|a|b|c|d|1700000000|60|1\n",
        2,
        "holds the separator",
    );
}

#[test]
fn a_command_may_run_over_several_lines() {
    assert_eq!(
        totals(&log(fixture("line-break-in-submit-line.txt"))),
        (2, 5.0)
    );
}

#[test]
fn words_in_time_columns_mean_never_started_or_no_limit() {
    let log = log(fixture("words-for-times.txt"));
    assert_eq!(
        (
            totals(&log),
            log.jobs[0].limit,
            log.skipped[&SkipReason::NeverStarted]
        ),
        ((1, 6.0), None, 2)
    );
}

#[test]
fn each_run_of_a_requeued_job_counts() {
    assert_eq!(totals(&log(fixture("requeued-job.txt"))), (2, 12.0));
}

#[test]
fn gpus_are_counted_once_however_they_are_listed() {
    assert_eq!(
        log(fixture("typed-gpus.txt"))
            .jobs
            .iter()
            .map(|job| job.gpus)
            .collect::<Vec<_>>(),
        [1, 2, 4, 3]
    );
}

#[test]
fn a_job_that_runs_while_the_clocks_go_back_has_its_true_length() {
    let options = ReadOptions {
        zone: Some(parse_zone("Europe/Berlin").unwrap()),
        ..ReadOptions::default()
    };
    let text = String::from_utf8(fixture("times-without-offset.txt")).unwrap();
    for text in [text.replace("Elapsed", "CPUTime"), text] {
        let job = read_log(source(text), &options).unwrap().jobs.remove(0);
        assert_eq!(
            (job.start.to_string().as_str(), job.run.seconds()),
            ("2024-10-27T00:40:00Z", 1800)
        );
    }
}

#[test]
fn a_short_row_never_swallows_the_next_one() {
    assert_refused(
        PARSABLE.replacen("|u1|batch|2024-03-04T08:00:00", "", 1),
        2,
        "this row has 8",
    );
}

#[test]
fn faults_are_named_with_their_line() {
    assert_refused(&PARSABLE[..PARSABLE.len() - 12], 4, "may be cut off");
    assert_refused(&FIXED[..FIXED.len() - 3], 5, "may be cut off");
    assert_refused(PARSABLE.replace("|64|", "|many|"), 2, "NCPUS is `many`");
    assert_refused(
        PARSABLE.replace("03-04T08:30", "03-34T08:30"),
        4,
        "in Submit",
    );
    assert_refused(
        "JobID|User|Start|State\n",
        1,
        "lacks: Submit, ElapsedRaw (or Start and End), NCPUS",
    );
    assert_refused(PARSABLE.lines().next().unwrap(), 1, "without a single job");
}

#[test]
fn the_readme_gives_the_same_export_command_as_the_error_messages() {
    let readme = include_str!("../../../../README.md").replace("\\\n    ", "");
    assert!(readme.contains(ebbtide_formats::SACCT_COMMAND));
}

#[test]
fn a_log_of_several_mebibytes_keeps_its_order_its_names_and_its_line_numbers() {
    let row = |id: u32| {
        format!(
            "{id}|a name\nof three\nlines, which is long enough for several blocks|u{}|1700000000|3600|1\n",
            id % 70_000
        )
    };
    let text = format!(
        "JobID|JobName|User|Submit|ElapsedRaw|NCPUS\n{}",
        (0..100_000).map(row).collect::<String>()
    );
    let log = log(&text);
    assert_eq!(totals(&log), (100_000, 100_000.0));
    assert!(
        (0..)
            .zip(&log.jobs)
            .all(|(id, job)| job.id == id.to_string()
                && log.users.get(job.user) == format!("u{}", id % 70_000))
    );
    assert_refused(
        text.replace("|u69999|", "|u69999|x")
            .replace("\n99999|", "\n"),
        210_001,
        "in Submit",
    );
}

#[test]
fn the_elapsed_time_settles_the_hour_that_repeats() {
    let text = "JobID|Submit|Start|End|ElapsedRaw|NCPUS\n\
        1|2025-10-26T01:00:00|2025-10-26T02:30:00|2025-10-26T04:30:00|7200|1\n\
        2|2025-10-26T01:00:01|2025-10-26T01:30:00|2025-10-26T02:30:00|7200|1\n";
    let options = ebbtide_formats::ReadOptions {
        zone: jiff::tz::TimeZone::get("Europe/Berlin").ok(),
        ..Default::default()
    };
    let source = ebbtide_formats::Source::new("test", std::io::Cursor::new(text)).unwrap();
    let log = ebbtide_formats::read_log(source, &options).unwrap();
    let spans = log
        .jobs
        .iter()
        .map(|job| format!("{} {}", job.start, job.end()));
    assert_eq!(
        spans.collect::<Vec<_>>(),
        [
            "2025-10-26T01:30:00Z 2025-10-26T03:30:00Z",
            "2025-10-25T23:30:00Z 2025-10-26T01:30:00Z"
        ]
    );
}
