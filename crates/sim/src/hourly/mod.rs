//! The hourly environment: each hour an agent switches nodes off or on, and pays the true price.
//!
//! An hour begins with jobs ending and arriving. The agent then sees the cluster and acts, and the
//! core starts whatever fits, oldest first.

mod episode;
mod evaluation;
mod lens;
mod prices;
mod reward;
mod setup;
mod terms;

use ebbtide_core::{PlannerConfig, Switch};
use rand::{Rng, RngExt, SeedableRng};
use rand_chacha::ChaCha8Rng;

use crate::arrivals::{HourlyJob, Stream};
use episode::Episode;
use reward::Rewards;

pub use evaluation::{HourlyEpisode, HourlyEvaluation};
pub use lens::HourlyLens;
pub use reward::HourlyOutcome;
pub use setup::{HourlySettings, HourlySetup, Period};
pub use terms::{HourlyTally, HourlyTerms};

/// What one hour brought.
#[derive(Clone, Copy, Debug, Default, PartialEq)]
pub struct HourlyStep {
    /// The weighted sum of the terms.
    pub reward: f64,
    /// Those of an episode's last hour include the settling of what is left.
    pub terms: HourlyTerms,
    /// For each MWh.
    pub price: f64,
    /// The agent's cluster.
    pub agent: HourlyTally,
    /// One with the same arrivals and every node on. All zero in an environment without baselines.
    pub baseline: HourlyTally,
    /// The reward for that cluster's schedule with its idle nodes off. No action changes it.
    pub baseline_reward: f64,
    /// Whether the episode has ended.
    pub is_over: bool,
}

/// The agent beside both baselines.
#[derive(Clone, Copy, Debug, Default, PartialEq, serde::Serialize)]
pub struct HourlyOutcomes {
    /// The agent.
    pub agent: HourlyOutcome,
    /// Every node on.
    pub always_on: HourlyOutcome,
    /// That schedule, paying only for the nodes in use.
    pub idle_off: HourlyOutcome,
}

#[derive(Debug)]
struct Player {
    episode: Episode,
    so_far: HourlyOutcome,
    /// The episodes that were carried over into this one.
    earlier: HourlyOutcome,
    /// The `drop` term that work which was carried over has been charged already.
    charged: f64,
}

/// One environment.
#[derive(Debug)]
pub struct HourlyEnv {
    setup: HourlySetup,
    /// The agent's cluster, and perhaps the baselines'.
    players: Vec<Player>,
    has_baselines: bool,
    /// Takes the agent's place.
    planner: Option<PlannerConfig>,
    /// Where the seeds of further episodes come from.
    random: ChaCha8Rng,
    stream: Stream,
    arrivals: Vec<HourlyJob>,
    hour: usize,
    last_hour: usize,
    ceiling: f64,
}

impl HourlyEnv {
    /// It is at the start of seed 0's episode. The baselines take about as long to run as the
    /// agent's cluster.
    pub fn new(setup: &HourlySetup, has_baselines: bool) -> HourlyEnv {
        let mut env = HourlyEnv {
            setup: setup.clone(),
            players: Vec::new(),
            has_baselines,
            planner: None,
            random: ChaCha8Rng::seed_from_u64(0),
            stream: setup.shared.arrivals.stream(0, 0),
            arrivals: Vec::new(),
            hour: 0,
            last_hour: 0,
            ceiling: 0.0,
        };
        env.reset(Some(0));
        env
    }

    /// Begins an episode. A seed fixes it and all that follow without one. With `carry_over`, an
    /// episode without a seed goes on where the last one ended.
    pub fn reset(&mut self, seed: Option<u64>) {
        if seed.is_none() && self.setup.settings().carry_over {
            if self.is_over() {
                self.players
                    .iter_mut()
                    .for_each(|player| player.earlier += std::mem::take(&mut player.so_far));
                self.begin_episode(self.hour);
            }
            return;
        }
        if let Some(seed) = seed {
            self.random = ChaCha8Rng::seed_from_u64(seed);
        }
        let latest = self
            .setup
            .period
            .len()
            .saturating_sub(self.setup.settings().hours as usize);
        let seed = self.random.next_u64();
        let offset = self.random.random_range(0..=latest);
        self.reset_at(seed, offset);
    }

    /// Begins an episode this many hours into the setup's period, with the arrivals of this seed.
    pub fn reset_at(&mut self, seed: u64, offset: usize) {
        let hour = self.setup.period.start + offset;
        let hour_of_day = self.setup.time(0).seconds().rem_euclid(86_400) as u64 / 3600;
        self.stream = self
            .setup
            .shared
            .arrivals
            .stream(seed, hour_of_day + hour as u64);
        let planners = [self.planner.clone()]
            .into_iter()
            .chain(self.has_baselines.then_some(None));
        let player = |planner| Player {
            episode: Episode::new(&self.setup, hour, planner),
            so_far: HourlyOutcome::default(),
            earlier: HourlyOutcome::default(),
            charged: 0.0,
        };
        self.players = planners.map(player).collect();
        self.ceiling = 0.0;
        self.begin_episode(hour);
    }

    fn begin_episode(&mut self, hour: usize) {
        self.hour = hour;
        self.last_hour = hour + self.setup.settings().hours as usize - 1;
        let reach = self.setup.shared.longest_job.min(self.setup.period.len());
        // Work that was carried over could have met the earlier episodes' prices too.
        let prices = (hour..=self.last_hour + reach).map(|hour| self.setup.hour(hour).price);
        self.ceiling = prices.fold(self.ceiling, f64::max);
        self.begin_hour();
    }

    fn begin_hour(&mut self) {
        self.setup
            .shared
            .arrivals
            .draw(&mut self.stream, &mut self.arrivals);
        let last_hour = self.last_hour_of_all();
        for player in &mut self.players {
            player
                .episode
                .begin_hour(&self.setup, self.hour, last_hour, &self.arrivals);
        }
    }

    fn last_hour_of_all(&self) -> usize {
        if self.setup.settings().carry_over {
            usize::MAX
        } else {
            self.last_hour
        }
    }

    /// Whether the episode has had its last step.
    pub fn is_over(&self) -> bool {
        self.hour > self.last_hour
    }

    /// Fills `observation`, which has [`HourlyLens::FEATURES`] places.
    pub fn observe(&mut self, observation: &mut [f32]) {
        let hours_left = self
            .last_hour_of_all()
            .saturating_sub(self.hour)
            .try_into()
            .unwrap_or(u32::MAX);
        let Episode {
            scheduler,
            occupancy,
            ..
        } = &mut self.players[0].episode;
        scheduler.describe_nodes(occupancy);
        let now = self.setup.time(self.hour);
        let outlook = &self.setup.hour(self.hour).outlook;
        self.setup
            .lens()
            .write(now, outlook, occupancy, hours_left, observation);
    }

    /// Plays the present hour. Once the episode is over, it does nothing.
    pub fn step(&mut self, switch: Switch) -> HourlyStep {
        let setup = &self.setup;
        let hour = self.hour;
        let mut step = HourlyStep {
            price: setup.hour(hour).price,
            is_over: hour >= self.last_hour,
            ..HourlyStep::default()
        };
        if self.is_over() {
            return step;
        }
        let rewards = Rewards {
            setup,
            ceiling: self.ceiling,
        };
        let settings = setup.settings();
        for (
            position,
            Player {
                episode,
                so_far,
                charged,
                ..
            },
        ) in self.players.iter_mut().enumerate()
        {
            let mut tally = episode.finish_hour(
                setup,
                hour,
                if position == 0 { switch } else { Switch::Stay },
            );
            let (outcome, mut terms) = rewards.enter(hour, &mut tally);
            *so_far += outcome;
            if position > 0 {
                terms = rewards
                    .enter(
                        hour,
                        &mut HourlyTally {
                            on: tally.used,
                            ..tally
                        },
                    )
                    .1;
            }
            if step.is_over {
                let (outcome, rest) = rewards.settle(hour + 1, &episode.remains(setup, hour + 1));
                terms.drop += rest.drop - std::mem::replace(charged, rest.drop);
                if !settings.carry_over {
                    *so_far += outcome;
                    terms.price += rest.price;
                }
            }
            match position {
                0 => {
                    step.agent = tally;
                    step.terms = terms;
                    step.reward = terms.weighted(&settings.weights);
                }
                _ => {
                    step.baseline = tally;
                    step.baseline_reward = terms.weighted(&settings.weights);
                }
            }
        }
        self.hour += 1;
        if !step.is_over {
            self.begin_hour();
        }
        step
    }

    /// Of this episode so far.
    pub fn episode(&self) -> HourlyOutcomes {
        self.outcomes(|player| player.so_far)
    }

    /// With `carry_over`, of all episodes since the last seed, settled as if nothing followed them.
    pub fn timeline(&self) -> HourlyOutcomes {
        self.outcomes(|player| {
            let mut outcome = player.earlier;
            outcome += player.so_far;
            outcome += self.unsettled(player);
            outcome
        })
    }

    fn unsettled(&self, player: &Player) -> HourlyOutcome {
        if !self.setup.settings().carry_over || !self.is_over() {
            return HourlyOutcome::default();
        }
        Rewards {
            setup: &self.setup,
            ceiling: self.ceiling,
        }
        .settle(self.hour, &player.episode.remains(&self.setup, self.hour))
        .0
    }

    fn outcomes(&self, of: impl Fn(&Player) -> HourlyOutcome) -> HourlyOutcomes {
        let always_on = self.players.get(1).map(&of).unwrap_or_default();
        HourlyOutcomes {
            agent: of(&self.players[0]),
            always_on,
            idle_off: always_on.with_idle_nodes_off(),
        }
    }
}
