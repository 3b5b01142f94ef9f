//! The environments as a learner sees them: numbered actions, and a signal.

use ebbtide_sim::hourly::{HourlyEnv, HourlyLens, HourlySetup, HourlyTerms};
use ebbtide_sim::placement::{PlacementEnv, PlacementSetup};

use crate::policies::distinct_levels;

/// Named figures of an episode, for the logs.
pub(super) type Figures = Vec<(&'static str, f64)>;

/// What a learner gets for an action.
pub(super) struct Feedback {
    /// The reward, less a part that no action changes. That leaves the best policy as it is, and
    /// removes most of the luck with prices and jobs.
    pub(super) signal: f64,
    /// Whether the future is discounted across this step. If it were across a wait, putting costs
    /// off would pay.
    pub(super) is_progress: bool,
}

pub(super) trait Game {
    /// The episode depends on nothing but the seed.
    fn reset(&mut self, seed: u64);

    /// Returns false, and nothing else, once the episode is over.
    fn observe(&mut self, observation: &mut [f32], legal: &mut [bool]) -> bool;

    /// `action` is legal.
    fn step(&mut self, action: usize) -> Feedback;

    /// The first is the episode's reward.
    fn figures(&self) -> Figures;
}

pub(super) struct Hourly {
    setup: HourlySetup,
    env: HourlyEnv,
    observation: [f32; HourlyLens::FEATURES],
    reward: f64,
    terms: [f64; 5],
}

impl Hourly {
    pub(super) fn new(setup: &HourlySetup) -> Hourly {
        Hourly {
            setup: setup.clone(),
            env: HourlyEnv::new(setup, true),
            observation: [0.0; _],
            reward: 0.0,
            terms: [0.0; _],
        }
    }
}

impl Game for Hourly {
    fn reset(&mut self, seed: u64) {
        self.env.reset(Some(seed));
        if self.setup.settings().carry_over {
            // What is carried over is an episode in which no job was kept waiting.
            while self.observe(
                &mut [0.0; HourlyLens::FEATURES],
                &mut [false; HourlyLens::LEVELS],
            ) {
                self.step(HourlyLens::LEVELS - 1);
            }
            self.env.reset(None);
        }
        self.reward = 0.0;
        self.terms = Default::default();
    }

    fn observe(&mut self, observation: &mut [f32], legal: &mut [bool]) -> bool {
        self.env.observe(&mut self.observation);
        observation.copy_from_slice(&self.observation);
        legal.copy_from_slice(&distinct_levels(self.setup.lens(), observation));
        !self.env.is_over()
    }

    fn step(&mut self, level: usize) -> Feedback {
        let step = self
            .env
            .step(self.setup.lens().switch_for(&self.observation, level));
        self.reward += step.reward;
        self.terms
            .iter_mut()
            .zip(step.terms.values())
            .for_each(|(sum, term)| *sum += term);
        Feedback {
            signal: step.reward - step.baseline_reward,
            is_progress: true,
        }
    }

    fn figures(&self) -> Figures {
        let outcomes = self.env.episode();
        let figures = [
            ("reward", self.reward),
            ("cost", outcomes.agent.cost),
            (
                "saving_on_idle_off",
                outcomes.idle_off.cost - outcomes.agent.cost,
            ),
            ("mean_wait_hours", outcomes.agent.mean_wait()),
            (
                "saving_on_always_on",
                outcomes.always_on.cost - outcomes.agent.cost,
            ),
            ("undone_cost", outcomes.agent.undone_cost),
        ];
        figures
            .into_iter()
            .chain(HourlyTerms::NAMES.into_iter().zip(self.terms))
            .collect()
    }
}

pub(super) struct Placing {
    env: PlacementEnv,
    reward: f64,
}

impl Placing {
    pub(super) fn new(setup: &PlacementSetup) -> Placing {
        Placing {
            env: PlacementEnv::new(setup),
            reward: 0.0,
        }
    }
}

impl Game for Placing {
    fn reset(&mut self, seed: u64) {
        self.env.reset(Some(seed));
        self.reward = 0.0;
    }

    fn observe(&mut self, observation: &mut [f32], legal: &mut [bool]) -> bool {
        self.env.observe(observation, legal);
        !self.env.is_over()
    }

    fn step(&mut self, action: usize) -> Feedback {
        let step = self.env.step(action).expect("the action is legal");
        self.reward += step.reward;
        Feedback {
            signal: step.reward - step.baseline_reward,
            is_progress: step.has_started,
        }
    }

    fn figures(&self) -> Figures {
        let outcome = self.env.episode();
        vec![
            ("reward", self.reward),
            ("cost", outcome.cost),
            ("mean_wait_s", outcome.mean_wait_s),
            ("mean_duration_s", outcome.service.mean_duration_s),
        ]
    }
}
