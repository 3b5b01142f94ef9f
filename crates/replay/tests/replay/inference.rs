use ebbtide_core::{Cluster, Slot};
use ebbtide_replay::infer_cluster;

use crate::support::{HOUR, ORIGIN, assert_close, export, log, swf};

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
fn nodes_with_gpus_are_counted_apart_from_those_without() {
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
    assert_eq!(sizes(&cluster), [(3, 8, 4), (3, 32, 0)]);
    let partitions: Vec<_> = cluster
        .partitions
        .iter()
        .map(|each| (each.name.as_str(), each.nodes.count()))
        .collect();
    assert_eq!(partitions, [("cpu", 3), ("say \"gpu\"", 3)]);
}

#[test]
fn partitions_that_take_turns_share_their_nodes() {
    let jobs = [(0, "short"), (1, "long"), (2, "debug")]
        .map(|(hour, name)| (0, hour * HOUR, HOUR, format!("64|2|{name}|n[1-2]")));
    for last_column in ["NodeList", "Comment"] {
        let cluster = inferred(&export(
            &format!("NCPUS|NNodes|Partition|{last_column}"),
            &jobs,
        ));
        assert_eq!(sizes(&cluster), [(2, 32, 0)], "{last_column}");
        assert!(cluster.partitions.iter().all(|own| own.nodes.count() == 2));
    }
}

#[test]
fn an_inferred_gpu_draws_what_its_model_typically_does() {
    let per_gpu = |gres: &str| {
        let log = export(
            "AllocTRES",
            &[(0, 0, HOUR, format!("cpu=8,node=1,gres/gpu=1{gres}"))],
        );
        inferred(&log).groups[0].power.per_gpu.0
    };
    let watts = [",gres/gpu:t4=1", "", ",gres/gpu:h100=1"].map(per_gpu);
    assert!(
        0.0 < watts[0] && watts[0] < watts[1] && watts[1] < watts[2],
        "{watts:?}"
    );
}

#[test]
fn without_starts_the_size_is_a_guess() {
    let is_a_guess = |text: &str| infer_cluster(&log(text), None).unwrap().basis.is_a_guess;
    assert!(is_a_guess(&format!(
        "Submit|ElapsedRaw|NCPUS\n{ORIGIN}|60|4\n"
    )));
    assert!(!is_a_guess(&export("NCPUS", &[(0, 0, 60, "4")])));
}

#[test]
fn one_overlap_does_not_double_a_node() {
    let hours = (0..60)
        .chain([7])
        .map(|hour| (0, hour * HOUR, HOUR, "64|1|n1"));
    let log = export("NCPUS|NNodes|NodeList", &hours.collect::<Vec<_>>());
    assert_eq!(sizes(&inferred(&log)), [(1, 64, 0)]);
}
