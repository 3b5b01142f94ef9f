use ebbtide_core::{
    Cluster, Decision, Job, JobId, PlannerConfig, PowerPolicy, PriceGate, Resources, TaskGroup,
};
use ebbtide_energy::{Duration, Interval, Price};
use jiff::tz::TimeZone;

use crate::driver::{at, cluster, cores};

const HOUR: i64 = 3600;
const JOB: JobId = JobId(1);

/// 1,000 for six hours, and then nothing.
fn prices() -> [Interval<Price>; 2] {
    [(0, 6, 1000.0), (6, 96, 0.0)].map(|(start, end, price)| Interval {
        start: at(start * HOUR),
        end: at(end * HOUR),
        value: Price(price),
    })
}

/// It knows of one job, for all of a node and up to an hour.
fn gate(power: PowerPolicy, max_delay: Option<Duration>) -> (PriceGate, Cluster, Job) {
    let cluster = cluster(&[(10, cores(1))]);
    let mut job = Job::new(JOB, vec![TaskGroup::anywhere(1, Resources::cores(1))]);
    job.limit = Some(Duration::HOUR);
    job.max_delay = max_delay;
    let mut gate = PriceGate::new(
        &cluster,
        PlannerConfig::new(Duration::DAY, TimeZone::UTC),
        power,
        at(0),
    );
    gate.publish_prices(&prices());
    gate.waits(&job, at(0));
    (gate, cluster, job)
}

#[test]
fn a_job_is_held_once_however_often_it_is_reported_and_saves_at_most_its_bill() {
    let (mut gate, _, job) = gate(PowerPolicy::AlwaysOn, None);
    assert_eq!(gate.review(at(0)), [Decision::Hold(JOB)]);
    gate.waits(&job, at(0));
    assert_eq!(gate.review(at(1)), []);
    let hold = gate.hold(at(1), JOB).unwrap();
    assert_eq!((hold.release, hold.start), (at(6 * HOUR), at(6 * HOUR)));
    // 300 W for up to an hour, at 1 for a kWh.
    assert!(0.03 < hold.saving.0 && hold.saving.0 <= 0.3, "{hold:?}");
    assert_eq!(gate.review(hold.release), [Decision::Release(JOB)]);
    assert_eq!(gate.hold(hold.release, JOB), None);
}

#[test]
fn a_job_without_a_delay_is_not_held() {
    let (mut gate, ..) = gate(PowerPolicy::AlwaysOn, Some(Duration::ZERO));
    assert_eq!((gate.review(at(0)), gate.hold(at(0), JOB)), (vec![], None));
}

#[test]
fn a_held_job_that_starts_anyway_is_not_released_later() {
    let (mut gate, ..) = gate(PowerPolicy::OffWhenIdle(Duration::ZERO), None);
    gate.review(at(5 * HOUR));
    let hold = gate.hold(at(5 * HOUR), JOB).unwrap();
    assert!(hold.release < hold.start);
    gate.runs(JOB, at(5 * HOUR + 1));
    assert_eq!(
        (gate.review(hold.release), gate.hold(hold.release, JOB)),
        (vec![], None)
    );
}

#[test]
fn a_changed_gate_keeps_its_jobs_and_holds_them_only_with_prices() {
    let (mut gate, cluster, _) = gate(PowerPolicy::AlwaysOn, None);
    gate.review(at(0));
    for has_prices in [false, true] {
        gate.set_cluster(at(60), &cluster);
        gate.correct_prices(&prices()[..if has_prices { 2 } else { 0 }]);
        gate.review(at(60));
        assert_eq!(gate.hold(at(60), JOB).is_some(), has_prices);
    }
}

#[test]
fn nodes_that_idle_for_days_before_they_sleep_cost_a_hold_nothing_but_may_need_a_boot() {
    let hold_under = |power: PowerPolicy| {
        let (mut gate, ..) = gate(power, None);
        gate.review(at(0));
        gate.hold(at(0), JOB).unwrap()
    };
    let never = hold_under(PowerPolicy::AlwaysOn);
    let seldom = hold_under(PowerPolicy::OffWhenIdle(Duration::DAY * 7));
    assert_eq!((seldom.start, seldom.saving), (never.start, never.saving));
    assert!(seldom.release < seldom.start);
}
