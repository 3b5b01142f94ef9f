//! The labels and annotations that are read or written. All but ebbtide's own are KAI Scheduler's or Kubeflow's.

pub(crate) const MAX_DELAY: &str = "ebbtide/max-delay";
pub(crate) const GPU_DEVICES: &str = "ebbtide/gpu-devices";

pub(crate) const QUEUE: &str = "kai.scheduler/queue";
pub(crate) const PRIORITY_CLASS: &str = "priorityClassName";
pub(crate) const PREEMPTIBILITY: &str = "kai.scheduler/preemptibility";
pub(crate) const SUBGROUP: &str = "kai.scheduler/subgroup-name";
pub(crate) const TASK_PRIORITY: &str = "kai.scheduler/task-priority";
pub(crate) const NODE_POOL: &str = "kai.scheduler/node-pool";

pub(crate) const POD_GROUP: &str = "pod-group-name";
pub(crate) const MIN_MEMBER: &str = "kai.scheduler/batch-min-member";
pub(crate) const GPU_FRACTION: &str = "gpu-fraction";
pub(crate) const GPU_MEMORY: &str = "gpu-memory";
pub(crate) const GPU_DEVICE_COUNT: &str = "gpu-fraction-num-devices";
pub(crate) const RECEIVED: &str = "received-resource-type";
pub(crate) const TOPOLOGY: &str = "kai.scheduler/topology";
pub(crate) const PLACEMENT: [&str; 2] =
    ["kai.scheduler/topology-required-placement", "kai.scheduler/topology-preferred-placement"];
pub(crate) const SEGMENT_SIZE: &str = "kai.scheduler/segment-size";
pub(crate) const SEGMENT_PLACEMENT: [&str; 2] = [
    "kai.scheduler/segment-topology-required-placement",
    "kai.scheduler/segment-topology-preferred-placement",
];

pub(crate) const REPLICA_TYPE: &str = "training.kubeflow.org/replica-type";
/// Kubeflow's, and an indexed Job's.
pub(crate) const REPLICA_INDEX: [&str; 2] =
    ["training.kubeflow.org/replica-index", "batch.kubernetes.io/job-completion-index"];

/// Whether an annotation is worth keeping. Others may be large.
pub(crate) fn is_read(annotation: &str) -> bool {
    annotation == POD_GROUP
        || ["ebbtide/", "kai.scheduler/", "gpu-"].iter().any(|prefix| annotation.starts_with(prefix))
}
