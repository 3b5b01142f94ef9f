//! Affinity, anti-affinity, spread and limits on marks: in placement, gangs, evictions and reasons.

use ebbtide_core::{
    Backfill, ByNode, Cluster, Domains, JobId, Mark, NodeGroup, Obstacle, Preference, Queue,
    Resources, Tie, Ties,
};

use crate::driver::{Case, after_one_pass, cluster, config, cores, job, run};

const RED: Mark = Mark {
    family: 0,
    member: 0,
};

/// Four nodes of four cores, and one queue without bounds.
fn four_nodes() -> Cluster {
    let mut cluster = cluster(&[(4, cores(4))]);
    let mut queue = Queue::new("");
    queue.quota = Resources::all(Resources::UNLIMITED);
    cluster.sharing.queues.push(queue);
    cluster
}

fn numbered(numbers: [u32; 4]) -> ByNode {
    numbers.into_iter().map(Some).collect()
}

fn zones() -> Domains {
    numbered([0, 1, 1, 1])
}

fn tied(mut case: Case, marks: &[Mark], required: impl IntoIterator<Item = Tie>) -> Case {
    case.tasks.ties = Some(
        Ties {
            marks: marks.into(),
            required: required.into_iter().collect(),
            preferred: Vec::new(),
        }
        .into(),
    );
    case
}

#[test]
fn tasks_that_keep_apart_take_a_domain_each_and_the_next_waits() {
    let shy = |tasks| tied(job(tasks, 10), &[RED], [Tie::Apart(RED, zones())]);
    let jobs = [shy(2), shy(1)];
    let history = run(&four_nodes(), config(Backfill::Greedy), &jobs);
    assert_eq!(
        (history.nodes_of(0), history.starts()),
        (vec![0, 1], vec![0, 10])
    );
    let scheduler = after_one_pass(&four_nodes(), config(Backfill::Greedy), &jobs);
    assert_eq!(
        scheduler.shortfall(JobId(1)).unwrap().unwrap().obstacles,
        [(Obstacle::TooNear, 4)]
    );
}

#[test]
fn a_task_waits_for_its_company_and_joins_it() {
    let follower = tied(
        job(1, 10).each(cores(4)),
        &[],
        [Tie::Together(RED, vec![zones()])],
    );
    let jobs = [
        job(4, 50),
        follower,
        tied(job(1, 50), &[RED], []).submitted(5),
    ];
    let history = run(&four_nodes(), config(Backfill::Greedy), &jobs);
    assert_eq!(
        (history.nodes_of(1), history.starts()),
        (vec![2], vec![0, 5, 5])
    );
}

#[test]
fn the_first_to_gather_chooses_the_roomiest_domain() {
    let one = || tied(job(1, 10), &[RED], [Tie::Together(RED, vec![zones()])]);
    let history = run(
        &four_nodes(),
        config(Backfill::Greedy),
        &[(); 5].map(|()| one()),
    );
    assert_eq!([0, 4].map(|job| history.nodes_of(job)), [[1], [2]]);
}

#[test]
fn a_gang_that_gathers_passes_over_a_domain_that_cannot_hold_it() {
    let mut cluster = four_nodes();
    cluster.groups = vec![NodeGroup::new(1, cores(64)), NodeGroup::new(3, cores(4))];
    let ties = [
        Tie::Together(RED, vec![zones()]),
        Tie::Apart(RED, numbered([0, 1, 2, 3])),
    ];
    let gang = tied(job(3, 10), &[RED], ties);
    assert_eq!(
        run(&cluster, config(Backfill::Greedy), &[gang]).nodes_of(0),
        [1, 2, 3]
    );
}

#[test]
fn a_spread_stays_within_its_skew_and_counts_missing_domains_as_empty() {
    let spread = |tasks, min_domains| {
        let tie = Tie::Spread {
            mark: RED,
            domains: zones(),
            max_skew: 1,
            min_domains,
        };
        tied(job(tasks, 10), &[RED], [tie])
    };
    assert_eq!(
        run(&four_nodes(), config(Backfill::Greedy), &[spread(5, 1)]).nodes_of(0),
        [0, 0, 0, 1, 1]
    );
    assert_eq!(
        run(
            &four_nodes(),
            config(Backfill::Greedy),
            &[spread(2, 3), spread(1, 3)]
        )
        .starts(),
        [0, 10]
    );
}

#[test]
fn a_mark_that_tasks_share_counts_once_towards_a_limit() {
    let with = |member| {
        tied(
            job(1, 10),
            &[Mark { family: 7, member }],
            [Tie::AtMost(7, numbered([1; 4]))],
        )
    };
    let history = run(
        &four_nodes(),
        config(Backfill::Greedy),
        &[with(1), with(1), with(2)],
    );
    assert_eq!([0, 1, 2].map(|job| history.nodes_of(job)), [[0], [0], [1]]);
}

#[test]
fn preferences_go_before_best_fit_and_never_keep_a_task_waiting() {
    let mut gang = job(6, 10);
    let preferred = vec![Preference::Nodes(numbered([0, 0, 1, 9]))];
    gang.tasks.ties = Some(
        Ties {
            preferred,
            ..Ties::default()
        }
        .into(),
    );
    assert_eq!(
        run(&four_nodes(), config(Backfill::Greedy), &[job(1, 10), gang]).nodes_of(1),
        [2, 2, 3, 3, 3, 3]
    );
}

#[test]
fn a_task_evicts_only_the_neighbour_that_repels_it_and_starts_once_that_has_gone() {
    let everywhere = numbered([0; 4]);
    let claimant = tied(job(1, 10), &[], [Tie::Apart(RED, everywhere)])
        .priority(9)
        .submitted(5);
    let jobs = [
        job(4, 100),
        tied(job(1, 20), &[RED], []).grace(3),
        job(1, 100),
        claimant,
    ];
    let history = run(&four_nodes(), config(Backfill::Greedy), &jobs);
    let evicted: Vec<_> = history
        .evictions()
        .iter()
        .map(|&(time, job, _)| (time, job))
        .collect();
    assert_eq!((evicted, history.starts()[3]), (vec![(5, 1)], 8));
}
