//! Nodes and partitions that have been worked out from a log, and their part of a cluster file.

use ebbtide_core::{Resources, Slot};
use ebbtide_energy::{Gpu, PowerModel, Watts};
use ebbtide_formats::hardware::watts_line;
use ebbtide_formats::{JobLog, LoggedJob, hostlist};
use ebbtide_sim::requests::{UNNAMED_PARTITION, tasks_of};
use indexmap::IndexMap;
use itertools::Itertools;

/// The default watts are for a node of this many cores.
pub(super) const CORES_OF_DEFAULT_NODE: f64 = 96.0;
/// Measured jobs set their nodes' watts if they did this share of the work there.
const MEASURED_SHARE: f64 = 0.5;

/// What sets nodes apart.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, PartialOrd, Ord, Hash)]
pub(super) struct Size {
    pub(super) gpus: u64,
    pub(super) cores: u64,
    /// A position in the log's models of GPU, if the nodes have GPUs.
    pub(super) model: Option<u32>,
}

impl Size {
    /// What the job needs of each of its nodes.
    pub(super) fn of(job: &LoggedJob) -> Size {
        let request = tasks_of(job).request;
        let whole = |slot| request[slot].div_ceil(Resources::WHOLE);
        Size {
            gpus: whole(Slot::GPU),
            cores: whole(Slot::CPU),
            model: (job.gpus > 0).then_some(job.gpu_models),
        }
    }

    /// Large enough for both.
    pub(super) fn covering(self, other: Size) -> Size {
        Size {
            gpus: self.gpus.max(other.gpus),
            cores: self.cores.max(other.cores),
            model: self.model.or(other.model),
        }
    }
}

pub(super) struct Layout {
    pub(super) nodes: Vec<(String, Size)>,
    /// For each of the log's partitions, the positions of its nodes.
    pub(super) partitions: Vec<Vec<usize>>,
}

impl Layout {
    /// Its tables in a cluster file.
    pub(super) fn sections(&self, log: &JobLog) -> String {
        let mut groups = IndexMap::<Size, Vec<&str>>::new();
        for (name, size) in &self.nodes {
            groups.entry(*size).or_default().push(name);
        }
        let measured = measured_nodes(log);
        let counts_nodes = log.jobs.iter().any(|job| job.nodes.is_some());
        let mut text = String::new();
        for (size, names) in groups {
            // A log without node counts gives one-core nodes, and those stand for cores.
            let share = if size.cores == 1 && !counts_nodes {
                1.0 / CORES_OF_DEFAULT_NODE
            } else {
                1.0
            };
            let gpu = Gpu::named(size.model.map_or("", |model| log.gpu_models.get(model)));
            let mut power = PowerModel::default()
                .scaled(share)
                .with_gpus(gpu, size.gpus as f64);
            if let Some(mean) = measured
                .get(&(size.cores, size.gpus))
                .and_then(Readings::mean)
            {
                power = power.scaled(mean / (power.busy + power.of_gpus(size.gpus as f64)));
                power = PowerModel {
                    busy: Watts(power.busy.0.round()),
                    idle: Watts(power.idle.0.round()),
                    ..power
                };
            }
            let resources = match size.gpus {
                0 => format!("cpu = {}", size.cores),
                gpus => format!("cpu = {}, gpu = {gpus}", size.cores),
            };
            text += &nodes_section(&hostlist::compress(names), &resources, power);
        }
        let partitions = log.partitions.iter().zip(&self.partitions);
        for (name, nodes) in partitions.filter(|(_, nodes)| !nodes.is_empty()).sorted() {
            let names = nodes.iter().map(|&node| self.nodes[node].0.as_str());
            text += &format!(
                "\n[[partitions]]\nname = {}\nnodes = {}\n",
                toml_string(if name.is_empty() {
                    UNNAMED_PARTITION
                } else {
                    name
                }),
                toml_string(&hostlist::compress(names))
            );
        }
        text
    }
}

/// Of the jobs that take a given number of cores and GPUs on each node.
#[derive(Default)]
struct Readings {
    node_hours: f64,
    measured_node_hours: f64,
    watt_hours: f64,
}

impl Readings {
    fn mean(&self) -> Option<Watts> {
        let is_enough = self.measured_node_hours >= MEASURED_SHARE * self.node_hours;
        Some(Watts(self.watt_hours / self.measured_node_hours))
            .filter(|mean| is_enough && mean.0 >= 1.0)
    }
}

fn measured_nodes(log: &JobLog) -> IndexMap<(u64, u64), Readings> {
    let mut by_size = IndexMap::<_, Readings>::new();
    if log.jobs.iter().all(|job| job.joules == 0) {
        return by_size;
    }
    for job in &log.jobs {
        let size = Size::of(job);
        let nodes = f64::from(job.nodes.unwrap_or(1));
        let readings = by_size.entry((size.cores, size.gpus)).or_default();
        readings.node_hours += nodes * job.run.as_hours();
        if let Some(watts) = job
            .measured_watts()
            .filter(|&watts| PowerModel::is_plausible(watts / nodes))
        {
            readings.measured_node_hours += nodes * job.run.as_hours();
            readings.watt_hours += watts.0 * job.run.as_hours();
        }
    }
    by_size
}

pub(super) fn nodes_section(names: &str, resources: &str, power: PowerModel) -> String {
    format!(
        "\n[[nodes]]\nnames = {}\nresources = {{ {resources} }}\n{}draw = \"linear\"\nboot = \"5m\"\n",
        toml_string(names),
        watts_line(power)
    )
}

pub(super) fn toml_string(text: &str) -> String {
    toml::Value::from(text).to_string()
}
