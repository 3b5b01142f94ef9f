use crate::support::Sandbox;

const REPLAY: &str = "replay job-on-sleeping-node.swf";

/// Hourly prices on a day, by hour.
fn prices(day: &str, hours: &[u32]) -> String {
    format!(
        "time,price\n{}",
        hours
            .iter()
            .map(|hour| format!("{day}T{hour:02}:00Z,{hour}\n"))
            .collect::<String>()
    )
}

#[track_caller]
fn assert_fails(sandbox: &Sandbox, command: &str, parts: &[&str]) {
    let output = sandbox.run(&format!("{command} --json"));
    assert!(
        matches!(output.code, Some(1 | 2)) && output.stdout.is_empty(),
        "{command}: {:?}",
        output.code
    );
    assert!(
        parts.iter().all(|part| output.stderr.contains(part)),
        "{command}: {}",
        output.stderr
    );
}

#[test]
fn a_missing_empty_cut_off_or_wrong_file_is_named_with_the_cause() {
    let sandbox = Sandbox::new();
    let log = sandbox.read("job-on-sleeping-node.swf");
    sandbox.write("empty", "");
    sandbox.write("cut", &log[..log.len() - 15]);
    sandbox.write("prices", prices("2024-03-04", &[0, 1]));
    assert_fails(&sandbox, "replay nowhere", &["nowhere: cannot open it"]);
    assert_fails(&sandbox, "replay cut", &["cut, line 6:", "cut off"]);
    assert_fails(
        &sandbox,
        "replay prices",
        &["prices, line 1: this is a price series, not a job log"],
    );
    for command in [
        "replay",
        "inspect",
        &format!("{REPLAY} --prices"),
        &format!("{REPLAY} --cluster"),
    ] {
        assert_fails(
            &sandbox,
            &format!("{command} empty"),
            &["empty, line 1: the file is empty"],
        );
    }
}

#[test]
fn a_gap_in_the_prices_is_an_error_unless_they_may_be_repeated() {
    let sandbox = Sandbox::new();
    sandbox.write("prices", prices("2024-03-04", &[0, 2, 3, 4]));
    assert_fails(
        &sandbox,
        &format!("{REPLAY} --prices prices"),
        &[
            "prices, line 3:",
            "from 2024-03-04T01:00:00Z",
            "--repeat-prices",
        ],
    );
    assert!(
        sandbox
            .succeed(&format!("{REPLAY} --prices prices --repeat-prices"))
            .stdout
            .contains("and in 1 gap")
    );
}

#[test]
fn prices_that_do_not_cover_the_log_suggest_a_start_that_works() {
    let sandbox = Sandbox::new();
    sandbox.write("prices", prices("2023-01-02", &Vec::from_iter(0..24)));
    assert_fails(
        &sandbox,
        &format!("{REPLAY} --prices prices"),
        &["prices, line 25:", "do not cover", "--start 2023-01-02"],
    );
    sandbox.succeed(&format!("{REPLAY} --prices prices --start 2023-01-02"));
}

#[test]
fn prices_that_run_out_while_the_queue_drains_are_an_error() {
    let sandbox = Sandbox::new();
    sandbox.write(
        "long.swf",
        sandbox
            .read("end-and-start-same-second.swf")
            .replace(" 600 ", " 3000 "),
    );
    sandbox.write("prices", prices("2024-03-04", &[0, 1]));
    assert_fails(
        &sandbox,
        "replay long.swf --prices prices",
        &["prices, line 3:", "do not cover", "--repeat-prices"],
    );
}

#[test]
fn a_blank_name_and_an_unknown_key_are_named_with_their_line() {
    let sandbox = Sandbox::new();
    sandbox.write_pool(1);
    sandbox.write(
        "blank.toml",
        sandbox.read("pool.toml").replace("'pool'", "' '"),
    );
    sandbox.write(
        "typo.toml",
        sandbox.read("pool.toml").replace("boot", "boots"),
    );
    assert_fails(
        &sandbox,
        &format!("{REPLAY} --cluster blank.toml"),
        &["blank.toml, line 1: the cluster's name is blank"],
    );
    assert_fails(
        &sandbox,
        &format!("{REPLAY} --cluster typo.toml"),
        &["typo.toml, line 7: unknown key `boots`"],
    );
}

#[test]
fn a_bad_flag_says_what_would_do() {
    let sandbox = Sandbox::new();
    for (flags, advice) in [
        ("--policy planner", "--prices"),
        ("--policy cheap", "always-on, power-down, planner"),
        ("--max-delay 24", "like 30s"),
        ("--max-delay 15d", "the most is 14d"),
        ("--start 2.1.2023", "like 2023-01-02"),
        ("--timezone Berlin", "like Europe/Berlin"),
        ("--metered-kwh -5", "positive"),
    ] {
        assert_fails(&sandbox, &format!("{REPLAY} {flags}"), &[advice]);
    }
}

#[test]
fn no_output_replaces_an_input_or_an_edited_cluster_file() {
    let sandbox = Sandbox::new();
    let log = sandbox.read("job-on-sleeping-node.swf");
    sandbox.write("site.toml", "my edits");
    assert_fails(
        &sandbox,
        &format!("{REPLAY} --jobs-csv ./job-on-sleeping-node.swf"),
        &["already reads"],
    );
    assert_fails(
        &sandbox,
        &format!("{REPLAY} --write-cluster site.toml"),
        &["site.toml: it exists"],
    );
    assert_fails(
        &sandbox,
        &format!("{REPLAY} --report nowhere/report.html"),
        &["cannot write nowhere/report.html"],
    );
    assert_eq!(
        [
            sandbox.read("job-on-sleeping-node.swf"),
            sandbox.read("site.toml")
        ],
        [log, "my edits".into()]
    );
}
