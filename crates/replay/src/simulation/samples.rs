//! How the queues and the GPUs stand over the period, looked at each quarter hour.

use ebbtide_core::{Resources, Scheduler, Slot};
use ebbtide_energy::{Duration, Ledger, Time};

use crate::scenario::Scenario;

/// Neighbouring samples are merged to stay within these, however long the run.
const MOST_SAMPLES: usize = 4096;
const MOST_FIGURES: usize = 1 << 20;

/// Means over equal steps of time. There are none on a cluster without queues or GPUs in use.
#[derive(Clone, Debug, PartialEq)]
pub struct Samples {
    /// When the first step begins.
    pub origin: Time,
    /// The length of each.
    pub step: Duration,
    /// The queues' resources that are followed: GPUs or else cores, and then any GPU models.
    pub resources: Vec<Slot>,
    /// Whether any job uses a GPU.
    pub follows_gpus: bool,
    steps: Vec<Sample>,
    next: Time,
    end: Time,
}

/// The state over one step of time, or over several.
#[derive(Clone, Debug, Default, PartialEq)]
pub struct Sample {
    looks: f64,
    /// Sums over the looks, in whole units: by queue, and within that by resource.
    held: Vec<Held>,
    resources: usize,
    free_gpus: [f64; 3],
}

/// How a queue stands in one resource, in cores or GPUs.
#[derive(Clone, Copy, Debug, Default, PartialEq)]
pub struct Held {
    /// What its jobs take.
    pub allocated: f64,
    /// Its part of the cluster.
    pub fair_share: f64,
}

impl Sample {
    /// The mean for a queue, in the resource at this position of [`Samples::resources`].
    pub fn held(&self, queue: usize, resource: usize) -> Held {
        let Held {
            allocated,
            fair_share,
        } = self
            .held
            .get(queue * self.resources + resource)
            .copied()
            .unwrap_or_default();
        Held {
            allocated: allocated / self.looks.max(1.0),
            fair_share: fair_share / self.looks.max(1.0),
        }
    }

    /// The mean free GPUs: on nodes with all theirs free, whole ones on other nodes, and remainders
    /// of shared ones.
    pub fn free_gpus(&self) -> [f64; 3] {
        self.free_gpus.map(|sum| sum / self.looks.max(1.0))
    }

    fn add(mut self, other: &Sample) -> Sample {
        self.looks += other.looks;
        self.resources = other.resources;
        self.held.resize(other.held.len(), Held::default());
        for (sum, more) in self.held.iter_mut().zip(&other.held) {
            sum.allocated += more.allocated;
            sum.fair_share += more.fair_share;
        }
        self.free_gpus
            .iter_mut()
            .zip(other.free_gpus)
            .for_each(|(sum, more)| *sum += more);
        self
    }
}

impl Samples {
    pub(crate) fn new(scenario: &Scenario) -> Samples {
        let Scenario {
            workload,
            site,
            period,
            ..
        } = scenario;
        let sharing = &site.cluster.sharing;
        let follows_gpus = workload.jobs().iter().any(|job| job.gpus > 0);
        let shares_gpus = follows_gpus
            && sharing
                .queues
                .iter()
                .any(|queue| queue.quota[Slot::GPU] != Resources::UNLIMITED);
        let models = sharing
            .resource_names
            .iter()
            .map(|(slot, _)| slot)
            .filter(|&slot| slot > Slot::GPU);
        let resources = [if shares_gpus { Slot::GPU } else { Slot::CPU }]
            .into_iter()
            .chain(models)
            .collect();
        // Each look is at the middle of its quarter hour, away from the events that fall on the
        // hour.
        let origin = match period.is_whole {
            true => workload.start().floor(Ledger::PERIOD),
            false => period.span.start,
        };
        let next = if follows_gpus || !sharing.queues.is_empty() {
            origin + Ledger::PERIOD.scaled(0.5)
        } else {
            Time::NEVER
        };
        Samples {
            origin,
            step: Ledger::PERIOD,
            resources,
            follows_gpus,
            steps: Vec::new(),
            next,
            end: if period.is_whole {
                Time::NEVER
            } else {
                period.span.end
            },
        }
    }

    /// Each step, in order.
    pub fn steps(&self) -> &[Sample] {
        &self.steps
    }

    /// The whole run as one.
    pub fn total(&self) -> Sample {
        self.steps.iter().fold(Sample::default(), Sample::add)
    }

    /// Takes the looks that are due before `until`, through which the scheduler has not changed.
    pub(crate) fn take_until(&mut self, until: Time, scheduler: &Scheduler) {
        let until = until.min(self.end);
        if self.next >= until {
            return;
        }
        let whole = |thousandths: u64| thousandths as f64 / Resources::WHOLE as f64;
        let held = scheduler.queues().into_iter().flat_map(|queue| {
            self.resources.iter().map(move |&slot| Held {
                allocated: whole(queue.allocated[slot]),
                fair_share: whole(queue.fair_share[slot]),
            })
        });
        let free = if self.follows_gpus {
            scheduler.free_gpus()
        } else {
            Default::default()
        };
        let free_gpus = [free.on_free_nodes, free.on_used_nodes, free.in_shared_gpus].map(whole);
        let look = Sample {
            looks: 1.0,
            held: held.collect(),
            resources: self.resources.len(),
            free_gpus,
        };
        while self.next < until {
            if self.steps.len() > MOST_SAMPLES.min(MOST_FIGURES / look.held.len().max(1)) {
                self.steps = self
                    .steps
                    .chunks(2)
                    .map(|pair| pair.iter().fold(Sample::default(), Sample::add))
                    .collect();
                self.step = self.step * 2;
            }
            let is_new = (self.next - self.origin).whole(self.step) as usize == self.steps.len();
            let current = self.steps.pop_if(|_| !is_new).unwrap_or_default();
            self.steps.push(current.add(&look));
            self.next = self.next + Ledger::PERIOD;
        }
    }
}
