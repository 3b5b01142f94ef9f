//! How full a placement rule can pack a cluster's GPUs: the experiment of Weng et al., USENIX ATC
//! 2023.
//!
//! Pods arrive one at a time in a random order and never leave. One that finds no room is dropped.

use ebbtide_core::{Backfill, Cluster, Job, JobId, Scheduler, Sharing, Slot, TaskGroup};
use ebbtide_energy::Time;
use ebbtide_formats::{Error, Placement, Pod, PodList};
use ebbtide_site::Stages;
use rand::SeedableRng;
use rand::seq::{IndexedRandom, SliceRandom};
use rand_chacha::ChaCha8Rng;
use rayon::prelude::*;

use crate::requests::{gpu_models, model_selector};

/// The most pods that may arrive in one run.
const MAX_ARRIVALS: usize = 10_000_000;

/// One rule's results.
#[derive(Clone, Debug, PartialEq)]
pub struct Packing {
    /// The rule.
    pub placement: Placement,
    /// One for each seed, in order.
    pub runs: Vec<Packed>,
}

/// The share of all GPUs that is allocated in one run.
#[derive(Clone, Copy, Debug, PartialEq)]
pub struct Packed {
    /// What fixed the order of the pods.
    pub seed: u64,
    /// When the pods that have arrived ask for as many GPUs as there are.
    pub at_capacity: f64,
    /// When all have arrived.
    pub at_end: f64,
}

impl Packing {
    /// By the end, the pods ask for this many times the cluster's GPUs.
    pub const DEMAND: f64 = 1.3;

    /// Runs the seeds in parallel, on the cluster's first partition and without its queues. Every
    /// rule meets the same arrivals for the same seed.
    pub fn measure(
        cluster: &Cluster,
        list: &PodList,
        placement: Placement,
        seeds: &[u64],
    ) -> Result<Packing, Error> {
        let cluster = Cluster {
            sharing: Sharing::default(),
            ..cluster.clone()
        };
        let capacity = cluster.capacity()[Slot::GPU];
        let asked = list
            .pods
            .iter()
            .map(|pod| pod.request[Slot::GPU] as f64)
            .sum::<f64>();
        let fault = match list.pods.len() as f64 * capacity as f64 * Packing::DEMAND / asked {
            _ if asked == 0.0 => "no pod asks for a GPU, so there is nothing to pack".into(),
            _ if capacity == 0 => "the cluster has no GPUs to pack these pods on".into(),
            arrivals if arrivals > MAX_ARRIVALS as f64 => {
                format!("filling the cluster would take over the limit of {MAX_ARRIVALS} pods")
            }
            _ => {
                return Ok(Packing {
                    placement,
                    runs: seeds
                        .par_iter()
                        .map(|&seed| pack(&cluster, &list.pods, placement, seed))
                        .collect(),
                });
            }
        };
        Err(Error::in_file(&list.file, fault))
    }
}

fn pack(cluster: &Cluster, pods: &[Pod], placement: Placement, seed: u64) -> Packed {
    let stages = Stages {
        placement,
        backfill: Backfill::Greedy,
        ..Stages::default()
    };
    let now = Time::default();
    let models = gpu_models(cluster);
    let capacity = cluster.capacity()[Slot::GPU];
    let mut scheduler = Scheduler::new(cluster, stages.config(None), now);
    let mut decisions = Vec::new();

    // A list that is too long loses its tail, which is a random part of it. One that is too short
    // gets copies.
    let mut random = ChaCha8Rng::seed_from_u64(seed);
    let mut shuffled = pods.iter().collect::<Vec<_>>();
    shuffled.shuffle(&mut random);
    let arrivals = shuffled
        .into_iter()
        .chain(std::iter::from_fn(|| pods.choose(&mut random)));
    let mut asked = 0;
    let mut allocated = 0;
    let mut at_capacity = 0;
    for (id, pod) in (0..).map(JobId).zip(arrivals) {
        asked += pod.request[Slot::GPU];
        if asked as f64 > capacity as f64 * Packing::DEMAND {
            break;
        }
        let mut task = TaskGroup::anywhere(1, pod.request);
        task.selector = model_selector(&pod.gpu_models, &models, true);
        if scheduler.submit(now, &Job::new(id, vec![task])).is_ok() {
            decisions.clear();
            scheduler.pass(now, &mut decisions);
            if decisions.is_empty() {
                scheduler.end(now, id).expect("it has been submitted");
            } else {
                allocated += pod.request[Slot::GPU];
            }
        }
        at_capacity = if asked <= capacity {
            allocated
        } else {
            at_capacity
        };
    }
    Packed {
        seed,
        at_capacity: at_capacity as f64 / capacity as f64,
        at_end: allocated as f64 / capacity as f64,
    }
}
