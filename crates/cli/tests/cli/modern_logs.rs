//! Replays of public logs beside what really ran. The logged figures are those of an independent
//! program.

use serde_json::Value;

use crate::support::{Sandbox, number};

const KESTREL: &str = "$DATA/modern/kestrel-2024.txt.gz";
const THETA: &str = "$DATA/modern/theta-2023.txt.gz";

#[track_caller]
fn assert_near(value: &Value, expected: f64, share: f64) {
    assert!(
        (number(value) / expected - 1.0).abs() <= share,
        "{value} is not {expected}"
    );
}

#[test]
#[ignore = "needs EBBTIDE_TEST_DATA"]
fn kestrel_is_metered_as_it_ran() {
    let result = Sandbox::new().json(&format!(
        "replay {KESTREL} --from 2024-09-01 --to 2024-09-15 --policy always-on"
    ));
    let logged = &result["as_logged"];
    assert_near(&logged["utilisation"], 0.9580, 1e-4);
    assert_near(&logged["mean_wait_s"], 34_944.0, 1e-4);
    assert_near(&logged["measured_kwh"], 462_943.0, 1e-4);
    assert_eq!(result["cluster"]["nodes"], 2229);
}

#[test]
#[ignore = "needs EBBTIDE_TEST_DATA"]
fn switching_off_saves_what_the_logged_idle_time_allows() {
    for (log, most) in [(KESTREL, 0.0139), (THETA, 0.0670)] {
        let result = Sandbox::new().json(&format!("replay {log}"));
        let logged = &result["as_logged"];
        let likely = number(&logged["idle_less_boots_and_timeouts"]["energy_kwh"])
            / number(&logged["energy_kwh"]);
        let saved = number(&result["savings"][0]["energy_share"]);
        assert!(
            saved <= most && (saved - likely).abs() < 0.01,
            "{log}: {saved} against {likely}"
        );
    }
}

#[test]
#[ignore = "needs EBBTIDE_TEST_DATA"]
fn waits_and_utilisation_are_like_the_sites() {
    for log in [
        KESTREL,
        THETA,
        "$DATA/traces/KTH-SP2.swf.gz",
        "$DATA/traces/CTC-SP2-1996-3.1-cln.swf.gz",
        "$DATA/traces/CEA-Curie-2011-2.1-cln.swf.gz",
    ] {
        let result = Sandbox::new().json(&format!("replay {log} --policy always-on"));
        let logged = number(&result["as_logged"]["mean_wait_s"]);
        assert_near(&result["runs"][0]["mean_wait_s"], logged, 0.07);
        assert!(
            number(&result["check"]["utilisation_error"]) < 0.03,
            "{log}: {}",
            result["check"]
        );
    }
}

#[test]
#[ignore = "needs EBBTIDE_TEST_DATA"]
fn a_log_without_starts_gets_no_saving_on_a_made_up_machine() {
    let output = Sandbox::new().succeed("replay $DATA/modern/itp-2021-cluster04.txt.gz");
    assert!(
        output.stdout.contains("--cluster FILE") && !output.stdout.contains('%'),
        "{}",
        output.stdout
    );
}
