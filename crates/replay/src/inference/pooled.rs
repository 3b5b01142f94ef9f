//! The fewest nodes that could have run a log which does not name them.
//!
//! Partitions often share nodes, so all that ask for one kind of node get the same ones. The kinds
//! are counted largest first, and each adds only the nodes by which it raises the joint peak.

use std::cmp::Reverse;
use std::collections::BTreeMap;

use ebbtide_core::{Resources, Slot};
use ebbtide_formats::{Error, JobLog, LogFormat, LoggedJob, MAX_NODES};
use ebbtide_sim::tasks_of;
use itertools::Itertools;

use super::layout::{Layout, Size};
use super::peak::peak;

/// The jobs for one kind of node.
struct Kind<'a> {
    jobs: Vec<&'a LoggedJob>,
    size: Size,
}

pub(super) fn layout(log: &JobLog) -> Result<Layout, Error> {
    // Slices fill a card. The shares of pods are of any size and need not, so each counts as a card.
    let milligpus = |job: &LoggedJob| match log.format {
        LogFormat::Pods => u64::from(job.gpus) * Resources::WHOLE,
        _ => job.milligpus(),
    };
    let mut sizes = Vec::<Size>::new();
    let mut partitions = vec![Vec::new(); log.partitions.iter().len()];
    // Each job so far, with how much it fills of nodes of its kind, in millionths.
    let mut shares = Vec::new();
    for Kind { jobs, mut size } in kinds(log) {
        let held = |job: &LoggedJob| {
            [
                u64::from(job.allocated_cores) * Resources::WHOLE,
                milligpus(job),
            ]
        };
        let own_peak = peak(jobs.iter().map(|&job| (job, held(job))));
        if log.format != LogFormat::Pods && size.gpus > 0 {
            size.cores = size
                .cores
                .max(cores_beside_slices(&jobs, own_peak, size.gpus));
        }
        let each = [size.cores, size.gpus].map(|amount| amount.max(1) * Resources::WHOLE);
        let widest = jobs.iter().filter_map(|job| job.nodes).max().unwrap_or(1);
        let needed = own_peak[0]
            .div_ceil(each[0])
            .max(own_peak[1].div_ceil(each[1]))
            .max(widest.into());

        let filled = |job: &LoggedJob| {
            let [cores, gpus] = [0, 1].map(|slot| held(job)[slot] * MILLION / each[slot]);
            [cores.max(gpus), 0]
        };
        shares.extend(jobs.iter().map(|&job| (job, filled(job))));
        let so_far = sizes.len() as u64;
        let [joint_peak, _] = peak(shares.iter().copied());
        let count = joint_peak
            .div_ceil(MILLION)
            .clamp(needed.max(so_far), needed + so_far);
        if count > MAX_NODES.into() {
            let cause = format!("its peak needs more than the limit of {MAX_NODES} nodes");
            return Err(Error::in_file(&log.file, cause));
        }
        // At its own peak, it takes the last nodes of the larger kinds too.
        let own = (count - needed) as usize..count as usize;
        sizes.resize(own.end, size);
        for taken in &mut sizes[own.clone()] {
            *taken = taken.covering(size);
        }
        for partition in jobs.iter().map(|job| job.partition).unique() {
            partitions[partition as usize].extend(own.clone());
        }
    }
    for nodes in &mut partitions {
        nodes.sort_unstable();
        nodes.dedup();
    }
    let nodes = (1..)
        .zip(sizes)
        .map(|(number, size)| (format!("n{number}"), size));
    Ok(Layout {
        nodes: nodes.collect(),
        partitions,
    })
}

const MILLION: u64 = 1_000_000;

/// One for each model of GPU that some partition mostly has, and one without GPUs. Largest first.
fn kinds(log: &JobLog) -> Vec<Kind<'_>> {
    // For each partition, the core-hours on each model. `None` is on no GPU.
    let mut work = vec![BTreeMap::<Option<u32>, f64>::new(); log.partitions.iter().len()];
    for job in &log.jobs {
        *work[job.partition as usize]
            .entry(Size::of(job).model)
            .or_default() += job.replayed_core_hours();
    }
    let usual = |work: &BTreeMap<Option<u32>, f64>| {
        let with_gpus = work.iter().filter(|(model, _)| model.is_some());
        let model = with_gpus
            .clone()
            .max_by(|one, other| one.1.total_cmp(other.1))
            .and_then(|own| *own.0);
        let is_mostly = 2.0 * with_gpus.map(|own| own.1).sum::<f64>() >= work.values().sum::<f64>();
        (model, is_mostly || log.format == LogFormat::Pods)
    };
    let usual: Vec<_> = work.iter().map(usual).collect();
    let mut kinds = BTreeMap::<Option<u32>, Kind>::new();
    for job in &log.jobs {
        let (model, is_mostly) = usual[job.partition as usize];
        let model = model.filter(|_| is_mostly || job.gpus > 0);
        let kind = kinds.entry(model).or_insert_with(|| Kind {
            jobs: Vec::new(),
            size: Size {
                model,
                ..Size::default()
            },
        });
        kind.jobs.push(job);
        kind.size = kind.size.covering(Size::of(job));
    }
    kinds
        .into_values()
        .sorted_by_key(|kind| Reverse(kind.size))
        .collect()
}

/// Jobs on slices of one card were on one node, so a node has the cores to fill its cards, as far
/// as the peak shows them.
fn cores_beside_slices(jobs: &[&LoggedJob], [peak_cores, peak_gpus]: [u64; 2], gpus: u64) -> u64 {
    let requests = jobs.iter().map(|job| tasks_of(job).request);
    let sliced = requests.filter(|request| (1..Resources::WHOLE).contains(&request[Slot::GPU]));
    let for_a_card = sliced
        .map(|request| request[Slot::CPU] * (Resources::WHOLE / request[Slot::GPU]))
        .max();
    let nodes = peak_gpus.div_ceil(gpus.max(1) * Resources::WHOLE).max(1);
    (for_a_card.unwrap_or(0) * gpus)
        .min(peak_cores.div_ceil(nodes))
        .div_ceil(Resources::WHOLE)
}
