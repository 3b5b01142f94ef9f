//! The labels and annotations that are read or written. All but ebbtide's own are those of Kubernetes,
//! KAI Scheduler or Kubeflow.

use crate::objects::Labels;

pub(crate) const MAX_DELAY: &str = "ebbtide/max-delay";
pub(crate) const GPU_DEVICES: &str = "ebbtide/gpu-devices";
pub(crate) const GPU_NUMBERS: &str = "ebbtide/gpu-numbers";
pub(crate) const GPU_PORTION: &str = "ebbtide/gpu-portion";
pub(crate) const RESERVED_GPU: &str = "ebbtide/reserved-gpu";
/// The label of a suspended Job that the planner is to resume.
pub(crate) const HOLD: &str = "ebbtide/hold";
/// The annotation of a Workload that the planner has deactivated, and is to activate again.
pub(crate) const HELD_UNTIL: &str = "ebbtide/held-until";
/// The planner's scheduling gate, and its name as the controller of an admission check.
pub(crate) const PRICES: &str = "ebbtide/prices";

pub(crate) const SELECTED_NODE: &str = "volume.kubernetes.io/selected-node";
/// Variables of a container.
pub(crate) const VISIBLE_DEVICES: &str = "NVIDIA_VISIBLE_DEVICES";
pub(crate) const PORTION: &str = "GPU_PORTION";

pub(crate) const QUEUE: &str = "kai.scheduler/queue";
pub(crate) const PRIORITY_CLASS: &str = "priorityClassName";
pub(crate) const PREEMPTIBILITY: &str = "kai.scheduler/preemptibility";
pub(crate) const SUBGROUP: &str = "kai.scheduler/subgroup-name";
pub(crate) const TASK_PRIORITY: &str = "kai.scheduler/task-priority";
pub(crate) const NODE_POOL: &str = "kai.scheduler/node-pool";

pub(crate) const POD_GROUP: &str = "pod-group-name";
pub(crate) const MIN_MEMBER: &str = "kai.scheduler/batch-min-member";
pub(crate) const PREEMPTION_DELAY: &str = "kai.scheduler/preemption-delay";
pub(crate) const STALENESS_GRACE: &str = "kai.scheduler/staleness-grace-period";
pub(crate) const GPU_FRACTION: &str = "gpu-fraction";
pub(crate) const GPU_MEMORY: &str = "gpu-memory";
pub(crate) const GPU_DEVICE_COUNT: &str = "gpu-fraction-num-devices";
pub(crate) const GPU_CONTAINER: &str = "gpu-fraction-container-name";
pub(crate) const KAI_CONFIG_MAP: &str = "runai/shared-gpu-configmap";
pub(crate) const RECEIVED: &str = "received-resource-type";
pub(crate) const TOPOLOGY: &str = "kai.scheduler/topology";
pub(crate) const PLACEMENT: [&str; 2] = [
    "kai.scheduler/topology-required-placement",
    "kai.scheduler/topology-preferred-placement",
];
pub(crate) const SEGMENT_SIZE: &str = "kai.scheduler/segment-size";
pub(crate) const SEGMENT_PLACEMENT: [&str; 2] = [
    "kai.scheduler/segment-topology-required-placement",
    "kai.scheduler/segment-topology-preferred-placement",
];

pub(crate) const REPLICA_TYPE: &str = "training.kubeflow.org/replica-type";
/// Kubeflow's, and an indexed Job's.
pub(crate) const REPLICA_INDEX: [&str; 2] = [
    "training.kubeflow.org/replica-index",
    "batch.kubernetes.io/job-completion-index",
];

const LABELS: [&str; 5] = [QUEUE, PREEMPTIBILITY, SUBGROUP, TASK_PRIORITY, NODE_POOL];
const ANNOTATIONS: [&str; 15] = [
    MAX_DELAY,
    GPU_CONTAINER,
    // Only a PodGroup that a pod names is ever used.
    "kai.scheduler/skip-podgrouper",
    MIN_MEMBER,
    PREEMPTION_DELAY,
    STALENESS_GRACE,
    GPU_FRACTION,
    GPU_MEMORY,
    GPU_DEVICE_COUNT,
    TOPOLOGY,
    PLACEMENT[0],
    PLACEMENT[1],
    SEGMENT_SIZE,
    SEGMENT_PLACEMENT[0],
    SEGMENT_PLACEMENT[1],
];

/// Whether an annotation is worth keeping. Others may be large.
pub(crate) fn is_read(annotation: &str) -> bool {
    annotation == POD_GROUP || is_a_request(annotation)
}

/// Whether the key asks something of KAI or of ebbtide. KAI's own records ask nothing.
fn is_a_request(key: &str) -> bool {
    let is_a_record = key.ends_with("-timestamp") || key == "kai.scheduler/top-owner-metadata";
    let prefixes = ["ebbtide/", "kai.scheduler/", GPU_FRACTION, GPU_MEMORY];
    !is_a_record && (key == "mps" || prefixes.iter().any(|prefix| key.starts_with(prefix)))
}

/// What an object asks for in vain, each like `the label kai.scheduler/x`.
pub(crate) fn unhonoured<'a>(
    labels: &'a Labels,
    annotations: &'a Labels,
) -> impl Iterator<Item = String> {
    let others = |kind: &'static str, keys: &'a Labels, honoured: &'static [&str]| {
        let keys = keys
            .keys()
            .filter(|key| is_a_request(key) && !honoured.contains(&key.as_str()));
        keys.map(move |key| format!("the {kind} {key}"))
    };
    others("label", labels, &LABELS).chain(others("annotation", annotations, &ANNOTATIONS))
}
