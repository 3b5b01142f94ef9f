//! Which running jobs may be paused or slowed.

use std::collections::HashMap;

use ebbtide_core::{NodeId, Partition, Slot};
use ebbtide_energy::{Duration, Speed};
use ebbtide_formats::{parse_duration, parse_slowdown};

use crate::consent::{Consent, Said, said};
use crate::inventory::Inventory;
use crate::queue::Listed;
use crate::reservations::Reservations;

/// A pause closes the job's nodes to new jobs. Outside a grid event that is fair only where the jobs
/// that can pause hold this share of each.
const LEAST_SHARE_OF_A_NODE: f64 = 0.5;

/// What a job allows. By default that is nothing.
#[derive(Clone, Copy, Debug, Default, PartialEq)]
pub(crate) struct Leeway {
    pub(crate) max_delay: Duration,
    pub(crate) pause_cost: Option<Duration>,
    pub(crate) least_speed: Speed,
}

/// What the site has turned on.
pub(crate) struct Flexibility {
    pub(crate) pauses: bool,
    pub(crate) slows: bool,
    pub(crate) consent: Consent,
    pub(crate) usual_delay: Duration,
    /// The cluster file's.
    pub(crate) partitions: Vec<Partition>,
}

/// What the jobs on one node allow between them.
#[derive(Default)]
struct Neighbours {
    pausable_share: f64,
    least_speed_of_cores: Option<Speed>,
    least_speed_of_gpus: Option<Speed>,
}

impl Listed {
    /// Whether it is slowed by its GPUs, and not by its cores.
    pub(crate) fn has_gpus(&self) -> bool {
        self.tasks.request[Slot::GPU] > 0
    }
}

impl Flexibility {
    /// By its comment or else, if it has opted in, by its partition. A word that cannot be read allows
    /// nothing.
    pub(crate) fn agreed(&self, job: &Listed) -> Leeway {
        let delay = self.consent.delay_of(&job.labels(), self.usual_delay);
        let can_be_touched =
            job.is_movable && job.comment.has_room() && !self.consent.is_control(&job.id);
        let Some(delay) = delay.filter(|_| can_be_touched) else {
            return Leeway::default();
        };
        let has_opted_in = delay > Duration::ZERO;
        let mut partitions = self.partitions.iter().filter(|_| has_opted_in);
        let partition = partitions.find(|own| own.name == job.partitions);
        let own = |kind: &str| said(&job.comment.own, &format!("{}-{kind}", self.consent.word));
        let pause_cost = match own("pause") {
            Some(Said::Yes) => Some(Duration::ZERO),
            Some(Said::No) => None,
            Some(Said::Value(cost)) => parse_duration(cost).ok(),
            None => partition.and_then(|own| own.pause_cost),
        };
        let least_speed = match own("slow") {
            Some(Said::Value(share)) => parse_slowdown(share).ok(),
            Some(Said::Yes | Said::No) => None,
            None => partition.and_then(|own| own.least_speed),
        };
        Leeway {
            max_delay: if has_opted_in {
                delay
            } else {
                self.usual_delay
            },
            pause_cost: pause_cost.filter(|_| self.pauses),
            least_speed: least_speed.filter(|_| self.slows).unwrap_or_default(),
        }
    }
}

/// Cuts what each job has agreed to down to what harms neither it nor its neighbours.
pub(crate) fn restrict(
    jobs: &mut [(&Listed, Leeway)],
    inventory: &Inventory,
    reservations: &Reservations,
    is_event: bool,
) {
    let nodes: Vec<_> = jobs
        .iter()
        .map(|(job, _)| inventory.nodes(&job.nodes))
        .collect();
    let mut neighbours: HashMap<NodeId, Neighbours> = HashMap::new();
    for ((job, leeway), nodes) in jobs.iter_mut().zip(&nodes) {
        // Pauses and slowness each get half of the time before a reservation.
        if let Some(slack) = reservations.slack_of_running(job, nodes) {
            let half = slack.scaled(0.5);
            leeway.max_delay = leeway.max_delay.min(half);
            let stretch = 1.0 / leeway.least_speed.share() - 1.0;
            if job.limit.is_none_or(|limit| limit.scaled(stretch) > half) {
                leeway.least_speed = Speed::FULL;
            }
        }
        for node in nodes.nodes() {
            let capacity = &inventory.cluster.groups[node as usize].capacity;
            let all = neighbours.entry(node).or_default();
            if leeway.pause_cost.is_some() {
                all.pausable_share += job.tasks.request.dominant_share(capacity);
            }
            let (of_cores, of_gpus) = match job.has_gpus() {
                true => (Speed::FULL, Some(leeway.least_speed)),
                false => (leeway.least_speed, None),
            };
            all.least_speed_of_cores = all.least_speed_of_cores.max(Some(of_cores));
            all.least_speed_of_gpus = all.least_speed_of_gpus.max(of_gpus);
        }
    }
    for ((job, leeway), nodes) in jobs.iter_mut().zip(&nodes) {
        for all in nodes.nodes().map(|node| &neighbours[&node]) {
            if !is_event && all.pausable_share < LEAST_SHARE_OF_A_NODE {
                leeway.pause_cost = None;
            }
            let shared = match job.has_gpus() {
                true => all.least_speed_of_gpus,
                false => all.least_speed_of_cores,
            };
            leeway.least_speed = leeway.least_speed.max(shared.unwrap_or_default());
        }
    }
}
