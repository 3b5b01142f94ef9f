use ebbtide_core::{
    Backfill, Config, Decision, JobId, NodeRange, PowerPolicy, Rejection, Resources, Scheduler,
    Slot, UnknownJob, WaitReason,
};

use crate::driver::{after_one_pass, at, cluster, config, cores, gpus, job, pass, seconds};

#[test]
fn a_job_that_could_never_run_is_refused_with_the_reason() {
    let mut cluster = cluster(&[(2, cores(4))]);
    cluster.partitions[0].max_time = Some(seconds(100));
    let mut scheduler = after_one_pass(&cluster, Config::default(), &[job(1, 10)]);
    for (case, rejection) in [
        (job(1, 10), Rejection::DuplicateId),
        (job(9, 10), Rejection::TooWide),
        (job(3, 10).one_per_node(), Rejection::TooWide),
        (job(1, 10).each(gpus(1)), Rejection::TaskTooLarge(Slot::GPU)),
        (job(1, 101), Rejection::LimitTooLong),
        (job(1, 10).in_partition(1), Rejection::UnknownPartition),
        (job(0, 10), Rejection::EmptyRequest),
        (
            job(1, 10).each(Resources::default()),
            Rejection::EmptyRequest,
        ),
    ] {
        assert_eq!(scheduler.submit(at(0), &case.with_id(0)), Err(rejection));
    }
}

#[test]
fn a_missing_limit_comes_from_the_partition_and_then_from_the_default() {
    let mut cluster = cluster(&[(1, cores(1))]);
    let mut config = Config::default();
    let limit = |cluster: &_, config: &Config| {
        Scheduler::new(cluster, config.clone(), at(0)).check(&job(1, 1).limit(None).with_id(0))
    };
    assert_eq!(limit(&cluster, &config), Ok(None));
    config.default_limit = Some(seconds(50));
    assert_eq!(limit(&cluster, &config), Ok(Some(seconds(50))));
    cluster.partitions[0].max_time = Some(seconds(70));
    assert_eq!(limit(&cluster, &config), Ok(Some(seconds(70))));
}

#[test]
fn every_waiting_job_has_a_reason() {
    let reasons = |backfill| {
        let scheduler = after_one_pass(
            &cluster(&[(4, cores(1))]),
            config(backfill),
            &[job(3, 10), job(4, 10), job(1, 99)],
        );
        [0, 1, 2].map(|id| scheduler.wait_reason(JobId(id)).unwrap())
    };
    let no_room = Some(WaitReason::NoRoom { needed: 4, room: 1 });
    assert_eq!(
        reasons(Backfill::None),
        [None, no_room, Some(WaitReason::Behind { job: JobId(1) })]
    );
    assert_eq!(
        reasons(Backfill::Easy),
        [
            None,
            no_room,
            Some(WaitReason::WouldDelayReservation { first: JobId(1) })
        ]
    );
}

#[test]
fn cancelling_the_blocked_job_lets_the_next_one_start() {
    let mut scheduler = after_one_pass(
        &cluster(&[(4, cores(1))]),
        Config::default(),
        &[job(3, 10), job(4, 10), job(1, 99)],
    );
    scheduler.end(at(1), JobId(1)).unwrap();
    assert!(matches!(
        pass(&mut scheduler, 1)[..],
        [Decision::Start { job: JobId(2), .. }]
    ));
    assert_eq!(scheduler.end(at(1), JobId(1)), Err(UnknownJob(JobId(1))));
}

#[test]
fn a_node_that_boots_for_a_cancelled_job_goes_back_to_sleep() {
    let mut config = Config::default();
    let node = NodeRange::single(0);
    config.power = PowerPolicy::OffWhenIdle(seconds(0));
    let mut scheduler = after_one_pass(&cluster(&[(1, cores(1))]), config, &[]);
    scheduler.submit(at(1), &job(1, 10).with_id(0)).unwrap();
    assert_eq!(pass(&mut scheduler, 1), [Decision::PowerOn(node)]);
    assert_eq!(
        scheduler.wait_reason(JobId(0)),
        Ok(Some(WaitReason::NodesBooting))
    );
    scheduler.end(at(2), JobId(0)).unwrap();
    scheduler.booted(at(9), node);
    assert_eq!(pass(&mut scheduler, 9), [Decision::PowerOff(node)]);
}

#[test]
fn a_job_that_overruns_its_limit_is_still_waited_for() {
    for backfill in [Backfill::Easy, Backfill::Conservative] {
        let jobs = [
            job(3, 500).limit(Some(100)),
            job(4, 10),
            job(1, 50).submitted(200),
        ];
        assert_eq!(
            crate::driver::run(&cluster(&[(4, cores(1))]), config(backfill), &jobs).starts(),
            [0, 500, 510]
        );
    }
}
