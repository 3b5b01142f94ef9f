//! The placement environment: an agent puts each executor of each job on a rented node, or waits.
//!
//! Jobs go strictly in order. The agent is asked only when the first one fits, so it never has to
//! wait.

mod evaluation;
mod lens;
mod setup;

use std::cmp::Reverse;
use std::collections::BinaryHeap;

use ebbtide_core::{Allocation, Config, Decision, Job, JobId, PlacementRequest, Scheduler};
use ebbtide_energy::Time;
use rand::{Rng, RngExt, SeedableRng};
use rand_chacha::ChaCha8Rng;
use serde::{Deserialize, Serialize};

use crate::requests::tasks_of;
use crate::{ExperimentError, Service};

pub use evaluation::{PlacementEpisode, PlacementEvaluation, PlacementMeans};
pub use lens::{Draft, PlacementLens};
pub use setup::{PlacementSettings, PlacementSetup};

/// Shuffles that a reset draws have this bit, and those of an evaluation do not.
const TRAINING_SHUFFLE: u64 = 1 << 63;

/// The terms of the reward, or their weights. None is positive.
#[derive(Clone, Copy, Debug, Default, PartialEq, Serialize, Deserialize)]
pub struct PlacementTerms {
    /// The rent that the step adds, in that of a node of the mean price for a job of the mean
    /// duration.
    pub cost: f64,
    /// The time that all jobs wait during it, in mean durations.
    pub wait: f64,
    /// The time that a job it starts will lose to the slowdown, in mean durations.
    pub slowdown: f64,
}

impl PlacementTerms {
    /// In the order of [`PlacementTerms::values`].
    pub const NAMES: [&str; 3] = ["cost", "wait", "slowdown"];

    /// All three.
    pub fn values(&self) -> [f64; 3] {
        [self.cost, self.wait, self.slowdown]
    }
}

/// What one action brought.
#[derive(Clone, Copy, Debug, Default, PartialEq)]
pub struct PlacementStep {
    /// The weighted sum of the terms.
    pub reward: f64,
    /// The terms.
    pub terms: PlacementTerms,
    /// The reward if the executor paid for no more than its own share of the node that suits it
    /// best. No choice of node changes it.
    pub baseline_reward: f64,
    /// Whether a job has started.
    pub has_started: bool,
    /// Whether the last one has.
    pub is_over: bool,
}

/// What a policy made of an episode.
#[derive(Clone, Copy, Debug, Default, PartialEq, Serialize)]
pub struct PlacementOutcome {
    /// The rent.
    pub cost: f64,
    /// From a job's arrival to its start.
    pub mean_wait_s: f64,
    /// From the first arrival to the last end.
    pub makespan_s: f64,
    /// Run times and deadlines.
    #[serde(flatten)]
    pub service: Service,
}

/// One job of an episode.
#[derive(Clone, Debug, PartialEq)]
pub struct Launch {
    /// When it arrived.
    pub arrival: Time,
    /// When it started.
    pub start: Time,
    /// When it ends.
    pub end: Time,
    /// What it added to the rent.
    pub rent: f64,
    /// Where it runs.
    pub allocation: Allocation,
    /// Its part of each term of the reward.
    pub terms: PlacementTerms,
}

/// One environment.
#[derive(Debug)]
pub struct PlacementEnv {
    setup: PlacementSetup,
    /// Every node is on in it. The rent follows from the jobs' ends, which the core knows.
    scheduler: Scheduler,
    random: ChaCha8Rng,
    order: Vec<usize>,
    now: Time,
    submitted: usize,
    launches: Vec<Launch>,
    ends: BinaryHeap<Reverse<(Time, usize)>>,
    request: PlacementRequest,
    draft: Draft,
    /// What the agent has been charged for the draft.
    drafted_rent: f64,
    template: Job,
    decisions: Vec<Decision>,
}

impl PlacementEnv {
    /// It is at the start of the file's own order.
    pub fn new(setup: &PlacementSetup) -> PlacementEnv {
        let mut env = PlacementEnv {
            setup: setup.clone(),
            scheduler: Scheduler::new(&setup.0.cluster, Config::default(), setup.arrival(0)),
            random: ChaCha8Rng::seed_from_u64(0),
            order: Vec::new(),
            now: setup.arrival(0),
            submitted: 0,
            launches: Vec::new(),
            ends: BinaryHeap::new(),
            request: PlacementRequest::default(),
            draft: Draft::default(),
            drafted_rent: 0.0,
            template: Job::new(JobId(0), vec![tasks_of(&setup.jobs()[0])]),
            decisions: Vec::new(),
        };
        env.reset_to(None);
        env
    }

    /// Begins an episode, which is shuffled as often as the settings say. A seed fixes it and all
    /// that follow without one.
    pub fn reset(&mut self, seed: Option<u64>) {
        if let Some(seed) = seed {
            self.random = ChaCha8Rng::seed_from_u64(seed);
        }
        let shuffle = self
            .random
            .random_bool(self.setup.settings().shuffled)
            .then(|| self.random.next_u64());
        self.reset_to(shuffle.map(|seed| seed | TRAINING_SHUFFLE));
    }

    /// Begins an episode in the file's order, or with its jobs shuffled over the same times of
    /// arrival.
    pub fn reset_to(&mut self, shuffle: Option<u64>) {
        self.scheduler = Scheduler::new(
            &self.setup.0.cluster,
            Config::default(),
            self.setup.arrival(0),
        );
        self.order = self.setup.order(shuffle);
        self.now = self.setup.arrival(0);
        self.submitted = 0;
        self.launches.clear();
        self.ends.clear();
        self.advance(self.now);
    }

    /// Whether every job has started.
    pub fn is_over(&self) -> bool {
        self.launches.len() == self.order.len()
    }

    /// Fills `observation` and `legal`, whose lengths the lens gives. After the last step, nothing
    /// is legal.
    pub fn observe(&self, observation: &mut [f32], legal: &mut [bool]) {
        if self.is_over() {
            observation.fill(0.0);
            return legal.fill(false);
        }
        self.setup
            .lens()
            .observe(&self.request, &self.draft, observation, legal);
    }

    /// 0 waits until a job arrives or ends, or the hold runs out. `n` puts an executor on the `n`th
    /// node. An illegal action changes nothing.
    pub fn step(&mut self, action: usize) -> Result<PlacementStep, ExperimentError> {
        if self.is_over() || !self.draft.allows(&self.request, action) {
            return Err(ExperimentError::Invalid(format!(
                "the action {action} is not legal now"
            )));
        }
        let (money, seconds) = self.setup.lens().units();
        let mut terms = PlacementTerms::default();
        let started = self.launches.len();
        let mut least_rent = 0.0;
        if action == 0 {
            terms.wait =
                -self.advance(self.next_event().min(self.now + self.request.may_wait)) / seconds;
        } else {
            self.draft.add(&self.request, action - 1);
            least_rent = self.setup.lens().least_rent(&self.request.bid);
            let rent = self.draft.rent(&self.request);
            terms.cost = (std::mem::replace(&mut self.drafted_rent, rent) - rent) / money;
            if let Some(counts) = self.draft.finished() {
                self.scheduler
                    .accept(self.now, counts, &mut self.decisions)
                    .expect("each executor had room");
                let Some(Decision::Start { allocation, .. }) = self.decisions.pop() else {
                    unreachable!("its nodes are on")
                };
                let position = self.launches.len();
                let run = self.request.bid.run_time(allocation.node_count());
                let arrival = self.setup.arrival(position);
                let start = self.now;
                let end = self.now + run;
                terms.slowdown = (self.request.bid.duration - run).as_seconds() / seconds;
                let own = PlacementTerms {
                    cost: -rent / money,
                    wait: (arrival - start).as_seconds() / seconds,
                    slowdown: terms.slowdown,
                };
                self.launches.push(Launch {
                    arrival,
                    start,
                    end,
                    rent,
                    allocation,
                    terms: own,
                });
                self.ends.push(Reverse((end, position)));
                terms.wait = -self.advance(self.now) / seconds;
            }
        }
        let weights = self.setup.settings().weights.values();
        let reward = terms
            .values()
            .into_iter()
            .zip(weights)
            .map(|(term, weight)| term * weight)
            .sum();
        let baseline_reward = -weights[0] * least_rent / money;
        let has_started = self.launches.len() > started;
        Ok(PlacementStep {
            reward,
            terms,
            baseline_reward,
            has_started,
            is_over: self.is_over(),
        })
    }

    fn next_event(&self) -> Time {
        self.setup.arrival(self.submitted).min(
            self.ends
                .peek()
                .map_or(Time::NEVER, |&Reverse((end, _))| end),
        )
    }

    /// Goes to `time`, and on until a job fits. Returns the seconds that jobs have waited
    /// meanwhile.
    fn advance(&mut self, mut time: Time) -> f64 {
        let mut waited = 0.0;
        while !self.is_over() {
            waited +=
                (self.submitted - self.launches.len()) as f64 * (time - self.now).as_seconds();
            self.now = time;
            while let Some(&Reverse((_, position))) =
                self.ends.peek().filter(|Reverse((end, _))| *end <= time)
            {
                self.ends.pop();
                self.scheduler
                    .end(time, JobId(position as u64))
                    .expect("the scheduler started it");
            }
            while self.setup.arrival(self.submitted) <= time {
                let job = &self.setup.jobs()[self.order[self.submitted]];
                self.template.id = JobId(self.submitted as u64);
                self.template.declared = job.declared();
                self.template.groups[0] = tasks_of(job);
                self.scheduler
                    .submit(time, &self.template)
                    .expect("the workload keeps only jobs that are accepted");
                self.submitted += 1;
            }
            if self
                .scheduler
                .offer(time, self.setup.lens().longest_hold(), &mut self.request)
            {
                self.draft.begin(&self.request);
                self.drafted_rent = 0.0;
                break;
            }
            time = self.next_event();
        }
        waited
    }

    /// Of the jobs that have started.
    pub fn episode(&self) -> PlacementOutcome {
        let mut outcome = PlacementOutcome::default();
        let count = self.launches.len();
        for (launch, &index) in self.launches.iter().zip(&self.order) {
            let job = &self.setup.jobs()[index];
            // A shuffled job keeps its slack.
            let deadline = job
                .executors
                .as_ref()
                .and_then(|executors| executors.deadline)
                .map(|time| launch.arrival + (time - job.submit));
            outcome
                .service
                .add(job.run, launch.start..launch.end, deadline, count);
            outcome.cost += launch.rent;
            outcome.mean_wait_s += (launch.start - launch.arrival).as_seconds() / count as f64;
            outcome.makespan_s = outcome
                .makespan_s
                .max((launch.end - self.setup.arrival(0)).as_seconds());
        }
        outcome
    }
}
