use ebbtide_core::Backfill;

use crate::driver::{Case, cluster, config, cores, job, partition, run};

fn starts(processors: u32, backfill: Backfill, jobs: &[Case]) -> Vec<i64> {
    run(&cluster(&[(processors, cores(1))]), config(backfill), jobs).starts()
}

#[test]
fn without_backfill_nobody_passes_a_blocked_job() {
    assert_eq!(
        starts(4, Backfill::None, &[job(3, 100), job(4, 50), job(1, 10)]),
        [0, 100, 150]
    );
}

#[test]
fn greedy_lets_a_long_job_delay_the_blocked_one() {
    assert_eq!(
        starts(4, Backfill::Greedy, &[job(3, 100), job(4, 50), job(1, 500)]),
        [0, 500, 0]
    );
}

#[test]
fn easy_admits_a_job_that_ends_exactly_at_the_reservation_and_no_longer_one() {
    assert_eq!(
        starts(
            4,
            Backfill::Easy,
            &[job(3, 100), job(4, 50), job(1, 101), job(1, 100)]
        ),
        [0, 100, 150, 0]
    );
}

#[test]
fn easy_counts_every_job_due_at_the_reservation_as_spare() {
    assert_eq!(
        starts(
            5,
            Backfill::Easy,
            &[job(2, 100), job(2, 100), job(3, 50), job(1, 500)]
        ),
        [0, 0, 100, 0]
    );
}

#[test]
fn conservative_protects_the_second_blocked_job_where_easy_does_not() {
    let jobs = [job(3, 100), job(2, 100), job(4, 100), job(1, 250)];
    assert_eq!(starts(4, Backfill::Easy, &jobs), [0, 100, 250, 0]);
    assert_eq!(starts(4, Backfill::Conservative, &jobs), [0, 100, 200, 300]);
}

#[test]
fn a_job_without_a_limit_never_counts_as_ending_in_time() {
    for backfill in [Backfill::Easy, Backfill::Conservative] {
        let jobs = [
            job(3, 100).limit(None),
            job(4, 50),
            job(1, 10).limit(None),
            job(1, 20),
        ];
        assert_eq!(starts(4, backfill, &jobs), [0, 100, 150, 0], "{backfill}");
    }
}

#[test]
fn a_long_job_passes_on_a_node_that_the_blocked_job_does_not_wait_for() {
    let first = [job(1, 100).each(cores(7)), job(1, 900).each(cores(4))];
    let jobs = [&first[..], &[job(1, 50).each(cores(8)), job(1, 500)]].concat();
    for backfill in [Backfill::Easy, Backfill::Conservative] {
        let history = run(&cluster(&[(2, cores(8))]), config(backfill), &jobs);
        assert_eq!(
            (history.starts(), history.nodes_of(3)),
            (vec![0, 0, 100, 0], vec![1]),
            "{backfill}"
        );
    }
}

#[test]
fn a_blocked_job_holds_up_only_partitions_that_share_nodes_with_its_own() {
    let mut cluster = cluster(&[(4, cores(1))]);
    let jobs = [job(2, 100), job(2, 100), job(1, 10).in_partition(1)];
    cluster.partitions = vec![partition(0, 2), partition(2, 4)];
    assert_eq!(
        run(&cluster, config(Backfill::None), &jobs).starts(),
        [0, 100, 0]
    );
    cluster.partitions = vec![partition(0, 2), partition(1, 4)];
    assert_eq!(
        run(&cluster, config(Backfill::None), &jobs).starts(),
        [0, 100, 100]
    );
}

#[test]
fn conservative_lets_no_job_pass_more_blocked_jobs_than_it_plans_node_by_node() {
    let start_behind = |blocked| {
        let jobs = [
            vec![job(1, 100).each(cores(3))],
            vec![job(1, 1).each(cores(4)); blocked],
            vec![job(1, 1)],
        ]
        .concat();
        run(
            &cluster(&[(1, cores(4))]),
            config(Backfill::Conservative),
            &jobs,
        )
        .starts()[blocked + 1]
    };
    assert_eq!([start_behind(64), start_behind(65)], [0, 165]);
}
