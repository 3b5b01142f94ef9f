use ebbtide_core::{Resources, Slot};
use ebbtide_energy::Duration;
use ebbtide_formats::{Error, Import, import_slurm_conf, read_cluster};

use crate::source;

const CONF: &str = "# A site\nClusterName=hpc
SlurmctldHost=head
AccountingStoragePass=secret
AccountingStorageEnforce=limits
PriorityType=priority/multifactor
PriorityWeightAge = 1000
PriorityMaxAge=14-0
Licenses=matlab:4,ansys
Prolog=/etc/slurm/prolog.sh
Epilog=/etc/slurm/epilog.d/*
DefMemPerCPU=2000
Include nodes.conf
NodeSet=fast Feature=ib
PartitionName=DEFAULT MaxTime=2-00:00:00 State=UP
PartitionName=all Nodes=ALL Default=YES DefaultTime=30 AllowGroups=staff
partitionname=fast Nodes=fast,c1 MaxTime=INFINITE PriorityJobFactor=5 # the best
";
const NODES: &str =
    "NodeName=DEFAULT Sockets=2 CoresPerSocket=16 ThreadsPerCore=2 RealMemory=256000
NodeName=c[1-3] State=UNKNOWN
NodeName=g[01-02] CPUs=48 Gres=gpu:4(S:0,1),nvme:1 \\
    Feature=\"ib,big\" Weight=9
";

fn import(conf: &str, nodes: &str) -> Result<Import, Error> {
    let directory = tempfile::tempdir().unwrap();
    let gres = "NodeName=g[01-02] Name=gpu Type=a100 File=/dev/nvidia[0-3]";
    for (name, text) in [
        ("slurm.conf", conf),
        ("nodes.conf", nodes),
        ("gres.conf", gres),
    ] {
        std::fs::write(directory.path().join(name), text).unwrap();
    }
    import_slurm_conf(&directory.path().join("slurm.conf"))
}

#[test]
fn nodes_gpus_partitions_and_policies_carry_over() {
    let file = read_cluster(source(import(CONF, NODES).unwrap().text)).unwrap();
    let ([plain, gpus], [all, fast]) = (&file.cluster.groups[..], &file.cluster.partitions[..])
    else {
        panic!()
    };
    assert_eq!(
        (plain.count, plain.capacity),
        (3, Resources::cores(64).with(Slot::MEMORY, 256_000 << 20))
    );
    assert_eq!(
        (
            gpus.capacity[Slot::CPU],
            gpus.capacity[Slot::GPU],
            gpus.gpu_model()
        ),
        (48_000, 4000, Some("a100"))
    );
    assert_eq!(
        (all.nodes.count(), all.max_time, fast.max_time),
        (5, Some(Duration::DAY * 2), None)
    );
    assert_eq!(fast.nodes.nodes().collect::<Vec<_>>(), [0, 3, 4]);
    let operation = &file.operation;
    let weights = file.operation.weights.unwrap();
    assert_eq!(
        (
            operation.partitions[0].default_time,
            operation.partitions[1].priority
        ),
        (Some(Duration::MINUTE * 30), 5)
    );
    assert_eq!(
        (weights.age, weights.max_age, operation.require_account),
        (1000, Duration::DAY * 14, true)
    );
    assert_eq!(
        (operation.licenses["matlab"], operation.licenses["ansys"]),
        (4, 1)
    );
    assert_eq!(
        (
            operation.hooks.prolog.join(" "),
            operation.partitions[1].default_memory_per_cpu
        ),
        ("/etc/slurm/prolog.sh".into(), 2000 << 20)
    );
}

#[test]
fn all_else_is_listed_but_for_passwords() {
    let left_out = [
        "SlurmctldHost=head",
        "AccountingStoragePass=...",
        "Epilog=/etc/slurm/epilog.d/*",
        "the nodes g[01-02]: Weight=9 Gres=nvme:1",
        "the partition all: AllowGroups=staff",
        "gres.conf: NodeName=g[01-02] Name=gpu Type=a100 File=/dev/nvidia[0-3]",
    ];
    assert_eq!(import(CONF, NODES).unwrap().left_out, left_out);
}

#[test]
fn nodes_of_the_future_are_left_out() {
    let conf =
        "ClusterName=a\nNodeName=n1\nNodeName=n[2-3] State=FUTURE\nPartitionName=all Nodes=n[1-3]";
    let imported = import(conf, "").unwrap();
    assert_eq!(
        imported.left_out[0],
        "the nodes n[2-3], whose State is FUTURE"
    );
    assert_eq!(
        read_cluster(source(imported.text))
            .unwrap()
            .cluster
            .partitions[0]
            .nodes
            .count(),
        1
    );
}

#[test]
fn faults_are_named_with_their_file_and_line() {
    for (old, new, cause) in [
        (
            "CPUs=48",
            "CPUs=many",
            "nodes.conf, line 4: CPUs: `many` is not a whole number",
        ),
        (
            "c[1-3]",
            "c[1-3],g01",
            "line 4: the node `g01` is listed twice",
        ),
        (
            "fast,c1",
            "c9",
            "slurm.conf, line 17: the node `c9` is in no NodeName",
        ),
        (
            "DefaultTime=30",
            "DefaultTime=soon",
            "line 16: DefaultTime: `soon` is not a time",
        ),
        ("Include nodes", "Include slurm", "in a circle"),
        (
            "Include nodes",
            "Include absent",
            "line 13: in this Include",
        ),
        (
            "SlurmctldHost=head",
            "head",
            "line 3: `head` is not a setting",
        ),
        ("ClusterName=hpc", "", "no ClusterName"),
        ("\n", "\r", "lone carriage return"),
    ] {
        let message = import(&CONF.replace(old, new), &NODES.replace(old, new))
            .unwrap_err()
            .to_string();
        assert!(message.contains(cause), "{message}");
    }
}
