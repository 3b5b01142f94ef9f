//! Plays an agent and every baseline through the same episodes.

use ebbtide_formats::Placement;

use super::{Launch, PlacementEnv, PlacementOutcome, PlacementSetup, TRAINING_SHUFFLE};
use crate::{Agent, ExperimentError};

/// One order of the jobs under every policy.
#[derive(Clone, Debug)]
pub struct PlacementEpisode {
    /// The seed of its shuffle, or `None` for the file's order.
    pub shuffle: Option<u64>,
    /// Whether these are the jobs that the agent was trained on, in their own order.
    pub in_sample: bool,
    /// The agent's.
    pub reward: f64,
    /// In the order of [`PlacementEvaluation::policies`].
    pub outcomes: Vec<PlacementOutcome>,
}

/// The file's order, and then shuffles that no training draws.
#[derive(Clone, Debug)]
pub struct PlacementEvaluation {
    /// The file's order comes first.
    pub episodes: Vec<PlacementEpisode>,
    /// For each policy, its jobs in that one.
    pub trace: Vec<Vec<Launch>>,
    /// Whether the agent was trained on these jobs, in any order.
    pub has_seen_jobs: bool,
    /// As sentences.
    pub assumptions: Vec<String>,
}

/// A policy's means over episodes.
#[derive(Clone, Copy, Debug, Default, PartialEq, serde::Serialize)]
#[allow(missing_docs, reason = "they are those of `PlacementOutcome`")]
pub struct PlacementMeans {
    pub cost: f64,
    pub mean_wait_s: f64,
    pub makespan_s: f64,
    pub mean_duration_s: f64,
    pub good_placements: f64,
    pub deadlines: f64,
    pub deadlines_met: f64,
}

impl PlacementEpisode {
    /// For each policy.
    pub fn mean(episodes: &[PlacementEpisode]) -> Vec<PlacementMeans> {
        let means = |policy: usize| {
            let mean = |of: fn(&PlacementOutcome) -> f64| {
                episodes
                    .iter()
                    .map(|episode| of(&episode.outcomes[policy]))
                    .sum::<f64>()
                    / episodes.len() as f64
            };
            PlacementMeans {
                cost: mean(|outcome| outcome.cost),
                mean_wait_s: mean(|outcome| outcome.mean_wait_s),
                makespan_s: mean(|outcome| outcome.makespan_s),
                mean_duration_s: mean(|outcome| outcome.service.mean_duration_s),
                good_placements: mean(|outcome| outcome.service.good_placements as f64),
                deadlines: mean(|outcome| outcome.service.deadlines as f64),
                deadlines_met: mean(|outcome| outcome.service.deadlines_met as f64),
            }
        };
        (0..episodes.first().map_or(0, |first| first.outcomes.len()))
            .map(means)
            .collect()
    }
}

impl PlacementEvaluation {
    /// `agent`, and then the baselines.
    pub fn policies() -> Vec<String> {
        ["agent".into()]
            .into_iter()
            .chain(Placement::RENTAL.map(|rule| rule.to_string()))
            .collect()
    }

    /// `seen_jobs` is the [checksum](PlacementSetup::jobs_checksum) of the jobs that the agent was
    /// trained on.
    pub fn run(
        setup: &PlacementSetup,
        agent: &mut dyn Agent<usize>,
        seeds: &[u64],
        seen_jobs: Option<u32>,
    ) -> Result<PlacementEvaluation, ExperimentError> {
        let mut env = PlacementEnv::new(setup);
        let has_seen_jobs = seen_jobs == Some(setup.jobs_checksum());
        let mut observation = vec![0.0; setup.lens().features()];
        let mut legal = vec![false; setup.lens().actions()];
        let mut episodes = Vec::new();
        let mut trace = Vec::new();
        for shuffle in [None]
            .into_iter()
            .chain(seeds.iter().map(|seed| Some(seed & !TRAINING_SHUFFLE)))
        {
            let mut reward = 0.0;
            let mut outcomes = Vec::new();
            for rule in [None].into_iter().chain(Placement::RENTAL.map(Some)) {
                env.reset_to(shuffle);
                while !env.is_over() {
                    let Some(rule) = rule else {
                        env.observe(&mut observation, &mut legal);
                        let step = env.step(agent.act(&observation, &legal))?;
                        reward += agent.reward(&step.terms.values(), step.reward);
                        continue;
                    };
                    for (action, count) in (1..).zip(ebbtide_site::propose(rule, &env.request)) {
                        (0..count).try_for_each(|_| env.step(action).map(drop))?;
                    }
                }
                outcomes.push(env.episode());
                if shuffle.is_none() {
                    trace.push(env.launches.clone());
                }
            }
            let in_sample = has_seen_jobs && shuffle.is_none();
            episodes.push(PlacementEpisode {
                shuffle,
                in_sample,
                reward,
                outcomes,
            });
        }
        Ok(PlacementEvaluation {
            episodes,
            trace,
            has_seen_jobs,
            assumptions: setup.assumptions(),
        })
    }
}
