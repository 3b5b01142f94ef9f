//! Plays an agent, both baselines and the planner through the same episodes.

use ebbtide_core::{PlannerConfig, Switch};
use ebbtide_energy::{Duration, Interval, Price, Time};
use ebbtide_formats::parse_zone;
use jiff::tz::TimeZone;

use super::{HourlyEnv, HourlyLens, HourlyOutcome, HourlyOutcomes, HourlySetup, HourlyStep};
use crate::Agent;

/// The planner is told this much of the past when an episode begins.
const HISTORY_HOURS: usize = 8 * 24;

/// One episode under every policy.
#[derive(Clone, Debug)]
pub struct HourlyEpisode {
    /// Its first hour.
    pub start: Time,
    /// The seed of its arrivals.
    pub seed: u64,
    /// Whether the agent was trained on any of its days' prices.
    pub in_sample: bool,
    /// The agent's.
    pub reward: f64,
    /// In the order of [`HourlyEvaluation::POLICIES`].
    pub outcomes: [HourlyOutcome; 4],
}

/// Episodes that follow each other through a period, once for each seed.
#[derive(Clone, Debug)]
pub struct HourlyEvaluation {
    /// By seed, and then in order of time.
    pub episodes: Vec<HourlyEpisode>,
    /// The length of each.
    pub hours: u32,
    /// Every hour of the first seed's.
    pub trace: Vec<HourlyStep>,
    /// Of every cost.
    pub currency: String,
    /// By whose calendar months are told.
    pub zone: TimeZone,
    /// Whether the agent was trained on this log.
    pub has_seen_jobs: bool,
    /// As sentences.
    pub assumptions: Vec<String>,
}

impl HourlyEvaluation {
    /// The planner, like `idle-off`, pays only for the nodes in use.
    pub const POLICIES: [&str; 4] = ["agent", "idle-off", "always-on", "planner"];

    /// `seen_days` are the [price checksums](HourlySetup::price_checksums) of the agent's training,
    /// and `seen_jobs` its [log's](HourlySetup::jobs_checksum).
    pub fn run(
        setup: &HourlySetup,
        agent: &mut dyn Agent<Switch>,
        seeds: &[u64],
        seen_days: &[u32],
        seen_jobs: Option<u32>,
    ) -> HourlyEvaluation {
        let settings = setup.settings();
        let zone = parse_zone(&setup.lens().timezone).unwrap_or(TimeZone::UTC);
        let hours = settings.hours as usize;
        let mut env = HourlyEnv::new(setup, true);
        let mut planned = HourlyEnv::new(setup, false);
        planned.planner = Some(PlannerConfig::new(
            Duration::HOUR * settings.patience.into(),
            zone.clone(),
        ));
        let count = (setup.period.len() / hours).max(1);
        let mut observation = [0.0; HourlyLens::FEATURES];
        let mut episodes = Vec::new();
        let mut trace = Vec::new();
        for (position, &seed) in seeds.iter().enumerate() {
            for index in 0..count {
                for env in [&mut env, &mut planned] {
                    if settings.carry_over && index > 0 {
                        env.reset(None)
                    } else {
                        env.reset_at(seed, index * hours)
                    }
                }
                let first = env.hour;
                let mut reward = 0.0;
                while !env.is_over() {
                    env.observe(&mut observation);
                    let step = env.step(agent.act(&observation, &[]));
                    reward += agent.reward(&step.terms.values(), step.reward);
                    if position == 0 {
                        trace.push(step);
                    }
                    planned.publish(planned.hour == first);
                    planned.step(Switch::Stay);
                }
                let [own, planner] = [&env, &planned].map(|env| {
                    if index + 1 == count {
                        env.settled_episode()
                    } else {
                        env.episode()
                    }
                });
                episodes.push(HourlyEpisode {
                    start: setup.time(first),
                    seed,
                    in_sample: setup
                        .checksums(first..first + hours)
                        .any(|day| seen_days.contains(&day)),
                    reward,
                    outcomes: [
                        own.agent,
                        own.idle_off,
                        own.always_on,
                        planner.agent.with_idle_nodes_off(),
                    ],
                });
            }
        }
        HourlyEvaluation {
            episodes,
            hours: settings.hours,
            trace,
            currency: setup.shared.currency.clone(),
            zone,
            has_seen_jobs: seen_jobs.is_some() && seen_jobs == setup.jobs_checksum(),
            assumptions: setup.assumptions().into(),
        }
    }
}

impl HourlyEpisode {
    /// Each policy's sum over `episodes`.
    pub fn total<'a>(episodes: impl IntoIterator<Item = &'a HourlyEpisode>) -> [HourlyOutcome; 4] {
        episodes.into_iter().fold(
            Default::default(),
            |mut sums: [HourlyOutcome; 4], episode| {
                sums.iter_mut()
                    .zip(episode.outcomes)
                    .for_each(|(sum, outcome)| *sum += outcome);
                sums
            },
        )
    }
}

impl HourlyEnv {
    /// Tells the planner what has been published by now.
    fn publish(&mut self, with_history: bool) {
        let setup = &self.setup;
        let first = self
            .hour
            .saturating_sub(if with_history { HISTORY_HOURS } else { 0 });
        let interval = |hour| Interval {
            start: setup.time(hour),
            end: setup.time(hour + 1),
            value: Price(setup.hour(hour).price),
        };
        let prices: Vec<Interval<Price>> = (first..self.hour + setup.hour(self.hour).published)
            .map(interval)
            .collect();
        self.players[0].episode.scheduler.publish_prices(&prices);
    }

    fn settled_episode(&self) -> HourlyOutcomes {
        self.outcomes(|player| {
            let mut outcome = player.so_far;
            outcome += self.unsettled(player);
            outcome
        })
    }
}
