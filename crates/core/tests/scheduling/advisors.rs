//! The scheduler checks whatever an advisor proposes, and overrules one that would starve a job.

use std::sync::Arc;

use ebbtide_core::{
    Backfill, BadProposal, Config, Occupancy, PlacementAdvisor, PlacementRequest, PowerAdvisor,
    PowerPolicy, Scheduler, Switch,
};
use ebbtide_energy::{Duration, Interval, Price, Time};

use crate::driver::{Case, History, at, cluster, config, cores, drive, job, run, seconds};

#[derive(Debug)]
struct Always<Advice>(Advice);

impl PlacementAdvisor for Always<Option<Vec<u32>>> {
    fn place(&self, _: &PlacementRequest) -> Vec<u32> {
        self.0.clone().unwrap_or_default()
    }

    fn longest_hold(&self) -> Duration {
        seconds(30)
    }

    fn advise(&self, _: &PlacementRequest) -> Option<Vec<u32>> {
        self.0.clone()
    }
}

impl PowerAdvisor for Always<Switch> {
    fn advise(&self, _: Time, _: &[Interval<Price>], _: &Occupancy) -> Switch {
        self.0
    }
}

fn placed(advice: Option<&[u32]>, cases: &[Case]) -> History {
    let mut config = config(Backfill::Easy);
    config.placement_advisor = Some(Arc::new(Always(advice.map(Vec::from))));
    run(&cluster(&[(3, cores(2))]), config, cases)
}

fn governed(advice: Switch, priced_hours: i64, cases: &[Case]) -> History {
    let mut cluster = cluster(&[(3, cores(2))]);
    let mut config = Config::default();
    cluster
        .groups
        .iter_mut()
        .for_each(|group| group.boot = Duration::ZERO);
    config.power = PowerPolicy::OffWhenIdle(Duration::ZERO);
    config.power_advisor = Some((Arc::new(Always(advice)), seconds(5 * 3600 + 7)));
    let mut scheduler = Scheduler::new(&cluster, config, at(0));
    scheduler.publish_prices(&[Interval {
        start: at(0),
        end: at(priced_hours * 3600),
        value: Price(50.0),
    }]);
    drive(scheduler, &cluster, cases)
}

#[test]
fn a_sound_proposal_is_carried_out_and_a_faulty_one_replaced() {
    assert_eq!(
        placed(Some(&[0, 1, 2]), &[job(3, 10)]).nodes_of(0),
        [1, 2, 2]
    );
    for faulty in [
        &[0, 0, 3][..],
        &[0, 1, 1],
        &[1, 2],
        &[0, 1, 2, 0],
        &[u32::MAX, 2, 2],
    ] {
        assert_eq!(
            placed(Some(faulty), &[job(3, 10)]).nodes_of(0),
            [0, 0, 1],
            "{faulty:?}"
        );
    }
}

#[test]
fn an_advisor_that_always_waits_holds_each_job_for_its_longest_hold_and_nobody_passes() {
    assert_eq!(
        placed(None, &[job(1, 1000), job(1, 5).submitted(10)]).starts(),
        [30, 60]
    );
}

#[test]
fn a_driver_is_told_why_its_proposal_is_refused() {
    let mut scheduler = Scheduler::new(&cluster(&[(2, cores(2))]), Config::default(), at(0));
    let mut decisions = Vec::new();
    assert_eq!(
        scheduler.accept(at(0), &[1, 0], &mut decisions),
        Err(BadProposal::NoJob)
    );
    scheduler.submit(at(0), &job(3, 10).with_id(0)).unwrap();
    assert_eq!(
        scheduler.accept(at(0), &[1, 1], &mut decisions),
        Err(BadProposal::WrongCount)
    );
    assert_eq!(
        scheduler.accept(at(0), &[0, 3], &mut decisions),
        Err(BadProposal::NoRoom(1))
    );
    assert_eq!(
        (
            scheduler.accept(at(0), &[1, 2], &mut decisions),
            decisions.len()
        ),
        (Ok(()), 1)
    );
    scheduler.audit().unwrap();
}

#[test]
fn parked_nodes_come_back_when_a_job_has_waited_its_longest_or_prices_run_out() {
    let jobs = [job(6, 10).submitted(100)];
    assert_eq!(governed(Switch::Stay, 99, &jobs).starts(), [100]);
    assert_eq!(
        governed(Switch::Off(1), 99, &[job(1, 10), jobs[0].clone()]).starts(),
        [0, 100 + 5 * 3600 + 7]
    );
    assert_eq!(
        governed(Switch::Off(3), 2, &[job(1, 10)]).starts(),
        [2 * 3600]
    );
}
