//! What a step takes over from its job, through the variables that the job has set.

use std::ffi::OsString;

use ebbtide_protocol::messages::Shape;
use itertools::Itertools;

use crate::values;

pub(super) fn value<T: std::str::FromStr>(variable: &str) -> Option<T> {
    std::env::var(variable).ok()?.parse().ok()
}

fn gpus(variable: &str) -> u64 {
    let given = value::<String>(variable).and_then(|text| values::gpus(&text).ok());
    given.map_or(0, |gpus| gpus.thousandths)
}

pub(super) fn size() -> Shape {
    Shape {
        tasks: value("SLURM_NTASKS").unwrap_or(0),
        tasks_per_node: value("SLURM_NTASKS_PER_NODE").unwrap_or(0),
        nodes: value("SLURM_JOB_NUM_NODES").unwrap_or(0),
        gpus: gpus("SLURM_GPUS"),
        gpus_per_node: gpus("SLURM_GPUS_PER_NODE"),
        ..Shape::default()
    }
}

/// As options. A step says how its own tasks lie, which is no wish for the steps that they start.
pub(super) fn distribution(is_in_a_job: bool) -> Vec<OsString> {
    if !is_in_a_job || value::<u32>("SLURM_STEP_ID").is_some() {
        return Vec::new();
    }
    let options = [
        ("distribution", "SLURM_DISTRIBUTION"),
        ("nodelist", "SLURM_ARBITRARY_NODELIST"),
    ];
    let option = |(name, variable)| Some(format!("--{name}={}", value::<String>(variable)?).into());
    options.into_iter().filter_map(option).collect()
}

/// What the options leave open is as the job has it, in these of its components.
pub(super) fn fill(shape: &mut Shape, groups: &[u32]) {
    let name = |variable: &str| match groups {
        [] | [0] => format!("SLURM_{variable}"),
        _ => format!("SLURM_{variable}_HET_GROUP_{}", groups.iter().join(",")),
    };
    if shape.cpus_per_task == 0 {
        shape.cpus_per_task = value(&name("CPUS_PER_TASK")).unwrap_or(0);
    }
    if !shape.hides_gpus && shape.gpus + shape.gpus_per_node + shape.gpus_per_task == 0 {
        shape.gpus_per_task = gpus(&name("GPUS_PER_TASK"));
        let tasks_per_gpu = value(&name("NTASKS_PER_GPU"));
        shape
            .variables
            .extend(tasks_per_gpu.map(|each| ("NTASKS_PER_GPU".into(), each)));
    }
    if shape.tasks == 0 && shape.tasks_per_node == 0 && shape.nodes > 0 {
        shape.tasks_per_node = value(&name("NTASKS_PER_NODE")).unwrap_or(0);
        if shape.tasks_per_node == 0 && value(&name("JOB_NUM_NODES")) == Some(shape.nodes) {
            shape.tasks = value(&name("NTASKS")).unwrap_or(0);
        }
    }
}
