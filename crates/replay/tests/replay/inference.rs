use ebbtide_core::{Cluster, Slot};
use ebbtide_replay::infer_cluster;

use crate::support::{ORIGIN, assert_close, log, swf};

fn inferred(text: &str) -> Cluster {
    let file = infer_cluster(&log(text), None).unwrap().file;
    assert!(file.assumed_watts);
    file.cluster
}

/// Each is (nodes, cores, GPUs).
fn sizes(cluster: &Cluster) -> Vec<(u32, u64, u64)> {
    cluster
        .groups
        .iter()
        .map(|group| {
            (
                group.count,
                group.capacity[Slot::CPU] / 1000,
                group.capacity[Slot::GPU] / 1000,
            )
        })
        .collect()
}

#[test]
fn an_swf_machine_has_exactly_its_processors_with_watts_by_the_core() {
    let cluster = inferred(&format!(
        "; MaxNodes: 6\n; MaxProcs: 100\n{}",
        swf(&[(0, 10, 1)])
    ));
    assert_eq!(sizes(&cluster), [(6, 16, 0), (1, 4, 0)]);
    assert_close(
        cluster
            .groups
            .iter()
            .map(|group| f64::from(group.count) * group.power.busy.0)
            .sum(),
        100.0 * 450.0 / 96.0,
    );
}

#[test]
fn an_swf_log_without_a_size_gets_its_peak() {
    assert_eq!(
        sizes(&inferred(&swf(&[(0, 10, 3), (5, 10, 4), (10, 10, 2)]))),
        [(7, 1, 0)]
    );
}

#[test]
fn each_sacct_partition_gets_a_pool_for_its_own_peak() {
    let row = |start: i64, partition: &str, tres: &str| {
        format!("{ORIGIN}|{}|100|{partition}|{tres}\n", ORIGIN + start)
    };
    let rows = [
        row(0, "cpu", "cpu=64,node=2"),
        row(50, "cpu", "cpu=8,node=1"),
        row(100, "cpu", "cpu=64,node=2"),
        row(0, "say \"gpu\"", "cpu=2,node=1,gres/gpu=4"),
        row(0, "say \"gpu\"", "cpu=8,node=1,gres/gpu=1"),
        row(0, "say \"gpu\"", "cpu=2,node=1,gres/gpu=4"),
    ];
    let cluster = inferred(&format!(
        "Submit|Start|ElapsedRaw|Partition|AllocTRES\n{}",
        rows.concat()
    ));
    assert_eq!(sizes(&cluster), [(3, 32, 0), (3, 8, 4)]);
    let partitions: Vec<_> = cluster
        .partitions
        .iter()
        .map(|each| (each.name.as_str(), each.nodes.count()))
        .collect();
    assert_eq!(partitions, [("cpu", 3), ("say \"gpu\"", 3)]);
}
