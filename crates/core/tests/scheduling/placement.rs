use ebbtide_core::{Config, Packing, Resources, Slot};

use crate::driver::{Case, cluster, cores, gpus, job, run};

fn nodes_of_last(packing: Packing, groups: &[(u32, Resources)], jobs: &[Case]) -> Vec<u32> {
    let config = Config {
        packing,
        ..Config::default()
    };
    run(&cluster(groups), config, jobs).nodes_of(jobs.len() - 1)
}

#[test]
fn best_fit_fills_the_node_with_the_least_free() {
    assert_eq!(
        nodes_of_last(
            Packing::BestFit,
            &[(1, cores(8)), (1, cores(2))],
            &[job(3, 1)]
        ),
        [0, 1, 1]
    );
}

#[test]
fn in_order_fills_the_first_node() {
    assert_eq!(
        nodes_of_last(
            Packing::InOrder,
            &[(1, cores(8)), (1, cores(2))],
            &[job(3, 1)]
        ),
        [0, 0, 0]
    );
}

#[test]
fn spread_evens_out_the_share_in_use() {
    assert_eq!(
        nodes_of_last(
            Packing::Spread,
            &[(1, cores(8)), (1, cores(2))],
            &[job(5, 1)]
        ),
        [0, 0, 0, 0, 1]
    );
}

#[test]
fn a_job_without_gpus_keeps_off_gpu_nodes_while_it_can() {
    assert_eq!(
        nodes_of_last(
            Packing::BestFit,
            &[(1, gpus(4)), (1, cores(8))],
            &[job(1, 1)]
        ),
        [1]
    );
}

#[test]
fn a_gpu_task_is_packed_by_gpus_and_not_by_cores() {
    let groups = [
        (1, gpus(4).with(Slot::CPU, 2000)),
        (1, gpus(2).with(Slot::CPU, 64_000)),
    ];
    assert_eq!(
        nodes_of_last(Packing::BestFit, &groups, &[job(1, 1).each(gpus(1))]),
        [1]
    );
}

#[test]
fn multi_node_jobs_take_distinct_nodes_and_share_them_with_each_other() {
    let wide = job(2, 1).each(cores(3)).one_per_node();
    assert_eq!(
        nodes_of_last(Packing::BestFit, &[(3, cores(8))], &[wide.clone(), wide]),
        [0, 1]
    );
}
