use ebbtide_core::{NodeRange, NodeSet};
use ebbtide_energy::Duration;
use ebbtide_formats::Policy;
use ebbtide_replay::Hindsight;

use crate::support::{assert_close, hourly, only, replay, scenario, swf};

const TWO_NODES: &str = "name = 'test'\n[[nodes]]\nnames = 'n[1-2]'\nresources = { cpu = 4 }\n\
    watts = { busy = 500, idle = 100, off = 10 }\nboot = '30m'\n[power]\nidle_timeout = '1h'\n";

fn first_node() -> NodeSet {
    NodeSet::from_iter([NodeRange::single(0)])
}

#[test]
fn a_job_that_was_held_into_a_cheap_hour_saves_its_work_times_the_difference() {
    let log = swf(&[(0, 3600, 4)]).replace(" 0 -1 3600", " 0 7200 3600");
    let scenario = scenario(
        &log,
        TWO_NODES,
        Some(&hourly([300.0, 300.0, 50.0])),
        only(Policy::AlwaysOn),
    );
    let Hindsight {
        real, unsteered, ..
    } = Hindsight::new(scenario, |_| first_node(), [None, None]).unwrap();
    assert_eq!((real.waits.mean_s, unsteered.waits.mean_s), (7200.0, 0.0));
    assert_close(
        real.account.energy.total().kwh(),
        unsteered.account.energy.total().kwh(),
    );
    assert_close(
        unsteered.account.cost().0 - real.account.cost().0,
        0.4 * (0.3 - 0.05),
    );
}

#[test]
fn the_unsteered_course_costs_what_a_replay_does() {
    let log = swf(&[
        (0, 3600, 4),
        (600, 600, 1),
        (700, 9000, 2),
        (6 * 3600, 3600, 8),
    ]);
    let scenario = scenario(
        &log,
        TWO_NODES,
        Some(&hourly((0..9).map(f64::from))),
        only(Policy::PowerDown),
    );
    let hindsight = Hindsight::new(
        scenario.clone(),
        |_| first_node(),
        [None, Some(Duration::HOUR)],
    )
    .unwrap();
    assert_close(
        hindsight.unsteered.account.cost().0,
        replay(scenario).runs[0].ledger.total().cost().0,
    );
}
