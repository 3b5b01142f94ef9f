//! The result of evaluating an agent in either environment.

use std::path::PathBuf;

use serde::Serialize;

use crate::hourly::{HourlyEpisode, HourlyEvaluation};
use crate::placement::PlacementEvaluation;

/// An agent beside its baselines.
#[derive(Clone, Debug)]
#[allow(missing_docs)]
pub enum Evaluation {
    Hourly(HourlyEvaluation),
    Placement(PlacementEvaluation),
}

/// What a policy pays, and how long it makes jobs wait.
#[derive(Clone, Debug, PartialEq, Serialize)]
pub struct Standing {
    /// `agent`, or a baseline's name.
    pub policy: String,
    /// The mean of an episode, with the charge for undone work.
    pub cost: f64,
    /// The mean of a job.
    pub mean_wait_s: f64,
}

/// One policy of a sweep.
#[derive(Clone, Debug, PartialEq)]
pub struct SweepPoint {
    /// Where its model is.
    pub directory: PathBuf,
    /// Those of its reward, by name.
    pub weights: Vec<(&'static str, f64)>,
    /// Its own, and then the baselines'.
    pub standings: Vec<Standing>,
    /// Whether it was trained on any episode that they come from.
    pub in_sample: bool,
}

impl Evaluation {
    /// Whether the agent was trained on any episode that its [standing](Evaluation::standings)
    /// comes from.
    pub fn is_in_sample(&self) -> bool {
        match self {
            Evaluation::Hourly(own) => own.episodes.iter().any(|episode| episode.in_sample),
            Evaluation::Placement(own) => own.episodes.len() == 1 && own.episodes[0].in_sample,
        }
    }

    /// With the agent first. The file's own order of a placement counts only if there are no
    /// shuffles.
    pub fn standings(&self) -> Vec<Standing> {
        match self {
            Evaluation::Hourly(HourlyEvaluation { episodes, .. }) => {
                let standing = |(policy, total): (&str, crate::hourly::HourlyOutcome)| Standing {
                    policy: policy.into(),
                    cost: total.cost / episodes.len() as f64,
                    mean_wait_s: total.mean_wait() * 3600.0,
                };
                HourlyEvaluation::POLICIES
                    .into_iter()
                    .zip(HourlyEpisode::total(episodes))
                    .map(standing)
                    .collect()
            }
            Evaluation::Placement(PlacementEvaluation { episodes, .. }) => {
                let means = PlacementEvaluation::policies().into_iter().zip(
                    crate::placement::PlacementEpisode::mean(
                        &episodes[usize::from(episodes.len() > 1)..],
                    ),
                );
                means
                    .map(|(policy, mean)| Standing {
                        policy,
                        cost: mean.cost,
                        mean_wait_s: mean.mean_wait_s,
                    })
                    .collect()
            }
        }
    }
}
