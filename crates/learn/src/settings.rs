//! How a policy is trained, and how any settings are changed by name.

use anyhow::{Context, Result, anyhow};
use itertools::Itertools;
use serde::de::DeserializeOwned;
use serde::{Deserialize, Serialize};
use serde_json::Value;

/// What is learned.
#[derive(
    Clone, Copy, Debug, PartialEq, Eq, strum::Display, strum::EnumString, strum::VariantNames,
)]
#[strum(serialize_all = "kebab-case")]
pub enum Task {
    /// How many nodes to keep on.
    Hourly,
    /// Where executors go.
    Placement,
}

/// How it is learned.
#[derive(
    Clone,
    Copy,
    Debug,
    Default,
    PartialEq,
    Eq,
    Serialize,
    Deserialize,
    strum::Display,
    strum::EnumString,
    strum::VariantNames,
)]
#[serde(rename_all = "kebab-case")]
#[strum(serialize_all = "kebab-case")]
pub enum Algorithm {
    /// Proximal policy optimisation.
    #[default]
    Ppo,
    /// Double deep Q-learning.
    Dqn,
    /// The plain policy gradient, on normalised returns.
    Reinforce,
}

/// `docs/guides/learning.md` describes each field.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
#[allow(missing_docs)]
pub struct Training {
    pub algorithm: Algorithm,
    pub steps: u64,
    pub seed: u64,
    pub environments: usize,
    pub hidden: Vec<usize>,
    pub learning_rate: f64,
    pub discount: f32,
    pub gae_lambda: f32,
    pub clip: f32,
    pub entropy: f32,
    pub epochs: usize,
    pub batch_size: usize,
    pub epsilon: f64,
    pub replay_size: usize,
    pub target_interval: usize,
}

impl Training {
    /// The defaults.
    pub fn new(task: Task, algorithm: Algorithm) -> Training {
        Training {
            algorithm,
            steps: if task == Task::Hourly {
                6_000_000
            } else {
                4_000_000
            },
            seed: 0,
            environments: if algorithm == Algorithm::Reinforce {
                8
            } else {
                32
            },
            hidden: vec![64, 64],
            learning_rate: if algorithm == Algorithm::Reinforce {
                3e-3
            } else {
                1e-3
            },
            discount: 0.95,
            gae_lambda: 0.9,
            clip: 0.2,
            entropy: 0.01,
            epochs: if algorithm == Algorithm::Ppo { 3 } else { 2 },
            batch_size: 512,
            epsilon: 0.05,
            replay_size: 200_000,
            target_interval: 50,
        }
    }
}

/// `settings`, with those that `changes` names replaced. A null changes nothing, and an unknown
/// name is an error.
pub fn amended<T: Serialize + DeserializeOwned>(settings: &T, changes: &Value) -> Result<T> {
    let mut whole = serde_json::to_value(settings)?;
    for (name, change) in changes
        .as_object()
        .into_iter()
        .flatten()
        .filter(|(_, change)| !change.is_null())
    {
        let own = entry(&mut whole, name)?;
        match change.as_object() {
            Some(parts) if own.is_object() => parts.iter().try_for_each(|(part, change)| {
                entry(own, part).map(|own| own.clone_from(change))
            })?,
            _ => own.clone_from(change),
        }
        T::deserialize(&whole).with_context(|| format!("{name} cannot be {change}"))?;
    }
    Ok(T::deserialize(whole)?)
}

fn entry<'a>(settings: &'a mut Value, name: &str) -> Result<&'a mut Value> {
    let names = settings
        .as_object()
        .into_iter()
        .flat_map(|settings| settings.keys())
        .join(", ");
    settings
        .get_mut(name)
        .ok_or_else(|| anyhow!("there is no setting {name} here; there are {names}"))
}
