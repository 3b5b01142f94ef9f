//! The dashboard in Chromium. `browser.py` has each scene, and plays it on a desk and on a phone.

use super::Web;
use crate::clients::run_client;

fn play(scene: &str) {
    for width in [1280, 360] {
        let web =
            Web::up("[tariff]\nunit = 'EUR/MWh'\nprice = 120\n[controller]\ndefault_limit = '1h'");
        let command = format!("python browser.py {scene} {} {width}", web.address);
        assert_eq!(
            run_client(
                &web.lab,
                &[("browser.py", include_str!("browser.py"))],
                &command
            ),
            "played"
        );
    }
}

#[test]
#[ignore = "needs Chromium and EBBTIDE_TEST_CLIENTS"]
fn an_ended_job_is_found_and_opened() {
    play("ended");
}

#[test]
#[ignore = "needs Chromium and EBBTIDE_TEST_CLIENTS"]
fn every_waiting_job_has_a_reason_and_a_start() {
    play("waiting");
}

#[test]
#[ignore = "needs Chromium and EBBTIDE_TEST_CLIENTS"]
fn an_owner_signs_in_and_holds_releases_and_cancels() {
    play("acting");
}

#[test]
#[ignore = "needs Chromium and EBBTIDE_TEST_CLIENTS"]
fn arrays_fold_and_pages_turn_both_ways() {
    play("paging");
}

#[test]
#[ignore = "needs Chromium and EBBTIDE_TEST_CLIENTS"]
fn a_frozen_or_stopped_controller_is_said_so() {
    play("silence");
}
