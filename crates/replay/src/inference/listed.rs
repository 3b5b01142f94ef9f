//! The nodes that a log names. Each is as large as the most that it held at once.

use ebbtide_core::{Resources, Slot};
use ebbtide_energy::Time;
use ebbtide_formats::{JobLog, LoggedJob, MAX_NODES, hostlist};
use ebbtide_sim::tasks_of;
use indexmap::IndexSet;
use itertools::Itertools;
use rustc_hash::FxBuildHasher;

use super::layout::{Layout, Size};

/// The lists are used if no more than this share of the work lacks one.
const UNLISTED_SHARE: f64 = 0.01;
/// Sites buy nodes in batches, so a size that fewer than this share of like-named nodes have is
/// that of a node which was never full.
const COMMON_SHARE: f64 = 0.05;

/// If fewer of a node's jobs than this share met another there, the log's times are a little off.
const OVERLAP_SHARE: f64 = 0.03;

#[derive(Default)]
struct Node {
    size: Size,
    largest_job: Size,
    starts: u32,
    shared_starts: u32,
    /// The end of each job on it, with its thousandths of cores and of GPUs there.
    running: Vec<(Time, u64, u64)>,
    partitions: Vec<u32>,
}

/// `None` unless the log's node lists cover its work.
pub(super) fn layout(log: &JobLog) -> Option<Layout> {
    if log.node_lists.iter().all(str::is_empty) {
        return None;
    }
    let mut names = IndexSet::<String, FxBuildHasher>::default();
    let mut lists = vec![None::<Box<[u32]>>; log.node_lists.iter().len()];
    let mut nodes = Vec::<Node>::new();
    let mut unlisted = 0.0;
    for job in log.jobs.iter().sorted_unstable_by_key(|job| job.start) {
        let list = lists[job.node_list as usize].get_or_insert_with(|| {
            let most = job.nodes.unwrap_or(job.cores).min(MAX_NODES);
            let members = hostlist::expand(log.node_lists.get(job.node_list), most as usize);
            let members = members.unwrap_or_default().into_iter();
            members
                .map(|name| names.insert_full(name).0 as u32)
                .collect()
        });
        if list.is_empty() {
            unlisted += job.replayed_core_hours();
        }
        if names.len() > MAX_NODES as usize {
            return None;
        }
        nodes.resize_with(names.len(), Node::default);
        for &node in list.iter() {
            nodes[node as usize].run(job, list.len() as u64, log);
        }
    }
    if unlisted > UNLISTED_SHARE * log.core_hours() {
        return None;
    }

    for node in &mut nodes {
        if f64::from(node.shared_starts) < OVERLAP_SHARE * f64::from(node.starts) {
            node.size = node.largest_job;
        }
    }
    let mut nodes: Vec<(String, Node)> = names.into_iter().zip(nodes).collect();
    nodes.sort_by(|(one, _), (other, _)| {
        (stem(one), one.len(), one).cmp(&(stem(other), other.len(), other))
    });
    for family in nodes.chunk_by_mut(|one, next| stem(&one.0) == stem(&next.0)) {
        round_up(family);
    }
    let mut partitions = vec![Vec::new(); log.partitions.iter().len()];
    for (position, (_, node)) in nodes.iter().enumerate() {
        for &partition in &node.partitions {
            partitions[partition as usize].push(position);
        }
    }
    let nodes = nodes
        .into_iter()
        .map(|(name, node)| (name, node.size))
        .collect();
    Some(Layout { nodes, partitions })
}

impl Node {
    /// Jobs come in order of their starts.
    fn run(&mut self, job: &LoggedJob, nodes: u64, log: &JobLog) {
        let tasks = tasks_of(job);
        let [cores, gpus] = [Slot::CPU, Slot::GPU]
            .map(|slot| (tasks.request[slot] * u64::from(tasks.count)).div_ceil(nodes));
        self.running.retain(|&(end, ..)| end > job.start);
        let (all_cores, all_gpus) = self
            .running
            .iter()
            .fold((cores, gpus), |sum, own| (sum.0 + own.1, sum.1 + own.2));
        self.starts += 1;
        self.shared_starts += u32::from(!self.running.is_empty());
        // A job that was suspended gave way to others, at times that no log has.
        if job.suspended_seconds == 0 {
            self.running.push((job.end(), cores, gpus));
        }
        let has_a_model = !log.gpu_models.get(job.gpu_models).is_empty();
        let size = |cores: u64, gpus: u64| Size {
            cores: cores.div_ceil(Resources::WHOLE),
            gpus: gpus.div_ceil(Resources::WHOLE),
            model: has_a_model.then_some(job.gpu_models),
        };
        self.size = self.size.covering(size(all_cores, all_gpus));
        self.largest_job = self.largest_job.covering(size(cores, gpus));
        if !self.partitions.contains(&job.partition) {
            self.partitions.push(job.partition);
        }
    }
}

fn stem(name: &str) -> &str {
    name.trim_end_matches(|letter: char| letter.is_ascii_digit())
}

/// Gives each node the least common size that covers its own.
fn round_up(family: &mut [(String, Node)]) {
    let fewest = ((family.len() as f64 * COMMON_SHARE) as usize).max(2);
    let sizes = family
        .iter()
        .map(|(_, node)| node.size)
        .sorted_unstable()
        .dedup_with_count();
    let common: Vec<Size> = sizes
        .filter(|&(count, _)| count >= fewest)
        .map(|(_, size)| size)
        .collect();
    for (_, node) in family {
        let covers = |size: &&Size| node.size.covering(**size) == **size;
        node.size = common.iter().find(covers).copied().unwrap_or(node.size);
    }
}
