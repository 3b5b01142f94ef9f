//! Stored state that has been emptied, cut short or put back from a backup.

use crate::support::{Lab, NODES};

const COUNTED: &str = "--wrap 'echo run; until [ -e go ]; do sleep 0.05; done'";
const JOURNAL: &str = "state/nodes/n1/steps/1.0.4294967295";

/// Job 1 runs on n1, with no daemon left.
fn crashed() -> Lab {
    let mut lab = Lab::up(NODES);
    lab.submit(COUNTED);
    lab.wait_for("cat slurm-1.out", "run");
    // A controller that stops in good order leaves no write-ahead log.
    lab.sh(&format!(
        "kill -STOP {}; kill -KILL $(cat state/controller.pid)",
        lab.process_id("up")
    ));
    lab.kill_up();
    lab
}

#[test]
fn a_controller_refuses_a_damaged_database_and_changes_nothing() {
    let mut lab = crashed();
    lab.sh("cp -a state/controller whole");
    let put_back = "rm -r state/controller; cp -a whole state/controller";
    for (damage, cause) in [
        (": > state.db", "is damaged: it is empty"),
        (
            "truncate -s -100 state.db",
            "is damaged: it ends within a page",
        ),
        (": > state.db-wal", "state.db"),
        ("truncate -s -5000 state.db-wal", "lacks its last"),
        (": > state.db-wal; : > commits", "commits is damaged"),
        ("rm state.db*", "state.db"),
    ] {
        let sums =
            "cd state/controller; cksum commits $(find . -name state.db -o -name '*-wal' -size +0)";
        let before = lab.sh(&format!(
            "{put_back}; (cd state/controller; {damage}); {sums}"
        ));
        let (status, output) =
            lab.run("ebbtide controller --cluster cluster.toml --listen 127.0.0.1:0");
        assert!(
            status == 1 && output.contains(cause) && output.contains("Nothing has been changed"),
            "{damage}: {output}"
        );
        assert_eq!(lab.sh(sums), before, "{damage}");
    }
    lab.sh(&format!("{put_back}; touch go"));
    lab.start_up("");
    lab.wait_for("sacct -nXPD -o State; cat slurm-1.out", "COMPLETED\nrun");
}

#[test]
fn a_job_whose_journal_is_damaged_after_its_end_is_not_run_again() {
    for damage in ["truncate -s 0", "truncate -s -3", "rm"] {
        let mut lab = crashed();
        lab.sh(&format!(
            "touch go; flock {JOURNAL} true; {damage} {JOURNAL}"
        ));
        lab.start_up("");
        lab.wait_for_job(1, "State", "NODE_FAIL");
        assert!(
            lab.sh("sacct -nXP -o Reason")
                .contains(&format!("{JOURNAL} is damaged")),
            "{damage}"
        );
        assert_eq!(lab.sh("squeue -h; cat slurm-1.out"), "run");
    }
}

#[test]
fn a_running_job_outlives_the_loss_of_its_journal() {
    let mut lab = crashed();
    lab.sh(&format!(": > {JOURNAL}"));
    lab.start_up("");
    lab.sh("sbatch -W -w n1 --wrap true; touch go");
    lab.wait_for_job(1, "State", "COMPLETED");
    assert_eq!(lab.sh("cat slurm-1.out"), "run");
}

#[test]
fn a_restore_lists_what_may_have_run_appends_to_its_output_and_repeats_no_id() {
    let mut lab = Lab::up(NODES);
    lab.submit("-H -J again --wrap 'echo run'");
    lab.sh("ebbtide backup copy.db; scontrol release 1");
    lab.wait_for_job(1, "State", "COMPLETED");
    let mut last = lab.submit("-W --wrap true");
    // The same backup may be needed twice.
    for runs in ["2", "3"] {
        lab.signal("up", "TERM");
        let told = lab.sh("rm -r state/controller; ebbtide restore copy.db");
        assert!(
            told.contains("may have run since")
                && told
                    .lines()
                    .any(|line| line.starts_with("1 ") && line.ends_with(" again")),
            "{told}"
        );
        lab.start_up("");
        lab.sh("scontrol release 1");
        lab.wait_for("squeue -h; wc -l < slurm-1.out", runs);
        let next = lab.submit("-W --wrap true");
        assert!(next > last, "{next} after {last}");
        last = next;
    }
}
