//! Rows of `sacct` that do not mean what they seem to.

use crate::support::{Sandbox, number};

#[test]
fn a_resized_job_counts_each_size_for_its_own_time() {
    let result = Sandbox::new().json("replay resized-job.txt");
    assert_eq!(
        [
            &result["workload"]["core_hours"],
            &result["cluster"]["cores"]
        ]
        .map(number),
        [2112.0, 288.0]
    );
    let sandbox = Sandbox::new();
    let whole = sandbox.read("resized-job.txt");
    sandbox.write(
        "later.txt",
        whole
            .lines()
            .filter(|row| !row.ends_with("RESIZING"))
            .collect::<Vec<_>>()
            .join("\n"),
    );
    assert_eq!(
        number(&sandbox.json("inspect later.txt")["core_hours"]),
        64.0
    );
}

#[test]
fn a_suspended_job_lends_its_node_to_the_one_that_displaced_it() {
    let result = Sandbox::new().json("replay suspended-job.txt");
    assert_eq!(
        [
            &result["cluster"]["nodes"],
            &result["runs"][0]["makespan_s"]
        ]
        .map(number),
        [1.0, 4.0 * 3600.0]
    );
}

#[test]
fn seven_mig_slices_are_one_card() {
    let sandbox = Sandbox::new();
    let result = sandbox.json("replay mig-slices.txt --write-cluster inferred.toml");
    assert_eq!(
        [
            &sandbox.json("inspect inferred.toml")["gpus"],
            &result["runs"][0]["makespan_s"]
        ]
        .map(number),
        [1.0, 3600.0]
    );
    for profile in ["a100_1g_10gb", "1G10GB"] {
        sandbox.write(
            "renamed.txt",
            sandbox.read("mig-slices.txt").replace("1g.10gb", profile),
        );
        assert!(
            number(&sandbox.json("inspect renamed.txt")["gpu_hours"]) <= 1.0,
            "{profile}"
        );
    }
    let watts = "watts = { busy = 0, idle = 0, per_gpu = 1000 }";
    sandbox.write(
        "card.toml",
        format!("name = 'a'\n[[nodes]]\nnames = 'n'\nresources = {{ cpu = 14, gpu = 1 }}\n{watts}"),
    );
    let energy =
        number(&sandbox.json("replay mig-slices.txt --cluster card.toml")["runs"][0]["energy_kwh"]);
    assert!((0.99..=1.0).contains(&energy), "{energy}");
}

#[test]
fn jobs_that_are_too_wide_only_in_threads_are_pointed_out() {
    let sandbox = Sandbox::new();
    for (cores, is_told) in [(16, true), (4, false)] {
        sandbox.write(
            "cores.toml",
            format!("name = 'a'\n[[nodes]]\nnames = 'n'\nresources = {{ cpu = {cores} }}"),
        );
        let told = sandbox
            .succeed("replay suspended-job.txt --cluster cores.toml")
            .stderr;
        assert_eq!(
            told.contains("2 jobs skipped as too wide would fit if the log counts threads"),
            is_told,
            "{told}"
        );
    }
}
