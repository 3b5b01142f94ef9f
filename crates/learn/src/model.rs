//! A trained model's directory.

use std::fs;
use std::path::{Path, PathBuf};
use std::sync::Arc;

use anyhow::{Context, Result, anyhow, bail, ensure};
use ebbtide_core::{Cluster, PlacementAdvisor, PowerAdvisor};
use ebbtide_sim::Evaluation;
use ebbtide_sim::hourly::{HourlyEvaluation, HourlyLens, HourlySettings, HourlySetup, Period};
use ebbtide_sim::placement::{
    PlacementEvaluation, PlacementLens, PlacementSettings, PlacementSetup,
};
use serde::de::DeserializeOwned;
use serde::{Deserialize, Serialize};
use serde_json::Value;

use crate::network::{Network, Spaces};
use crate::policies::{HOURLY_SPACES, Learned, placement_spaces};
use crate::{Task, Training, amended};

pub(crate) const MODEL: &str = "model.json";
pub(crate) const CHECKPOINT: &str = "checkpoint.json";
pub(crate) const CLUSTER: &str = "cluster.toml";
/// It stands for the meaning of each feature and action too.
pub(crate) const VERSION: u64 = 1;
const MOST_BYTES: u64 = 256 << 20;

/// What a model was trained on.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
#[serde(tag = "task", rename_all = "kebab-case")]
pub(crate) enum Subject {
    Hourly {
        settings: Box<HourlySettings>,
        lens: HourlyLens,
        seen_days: Vec<u32>,
        seen_jobs: Option<u32>,
    },
    Placement {
        settings: PlacementSettings,
        lens: PlacementLens,
        seen_jobs: u32,
    },
}

impl Subject {
    pub(crate) fn inputs(&self) -> Vec<&PathBuf> {
        let paths = match self {
            Subject::Hourly { settings: own, .. } => {
                vec![
                    &own.demand.jobs,
                    &own.demand.durations,
                    &own.prices,
                    &own.cluster,
                ]
            }
            Subject::Placement { settings: own, .. } => vec![&own.jobs, &own.cluster],
        };
        paths.into_iter().flatten().collect()
    }

    pub(crate) fn spaces(&self) -> Spaces {
        match self {
            Subject::Hourly { .. } => HOURLY_SPACES,
            Subject::Placement { lens, .. } => placement_spaces(lens),
        }
    }
}

/// A policy, with all the settings that made it.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct Model {
    pub(crate) version: u64,
    #[serde(flatten)]
    pub(crate) subject: Subject,
    pub(crate) training: Training,
    pub(crate) steps_done: u64,
    pub(crate) network: Network,
    #[serde(skip)]
    pub(crate) directory: PathBuf,
}

impl Model {
    /// Reads what `ebbtide train` has written there.
    pub fn open(directory: &Path) -> Result<Model> {
        let path = directory.join(MODEL);
        ensure!(
            path.exists(),
            "there is no model in {}; `ebbtide train --out` makes one",
            directory.display()
        );
        read_versioned::<Model>(&path)?.found_in(directory)
    }

    pub(crate) fn found_in(self, directory: &Path) -> Result<Model> {
        ensure!(
            self.network.fits(self.subject.spaces()),
            "the model in {} is damaged: its layers do not fit together",
            directory.display()
        );
        Ok(Model {
            directory: directory.into(),
            ..self
        })
    }

    /// What it has learned.
    pub fn task(&self) -> Task {
        if matches!(self.subject, Subject::Hourly { .. }) {
            Task::Hourly
        } else {
            Task::Placement
        }
    }

    /// How.
    pub fn training(&self) -> &Training {
        &self.training
    }

    /// For how many steps.
    pub fn steps_done(&self) -> u64 {
        self.steps_done
    }

    /// A copy of the cluster file that it was trained on.
    pub fn cluster_file(&self) -> PathBuf {
        self.directory.join(CLUSTER)
    }

    /// Its own files, and those that it was trained on.
    pub fn files(&self) -> Vec<PathBuf> {
        let own = [MODEL, CHECKPOINT, CLUSTER].map(|name| self.directory.join(name));
        self.subject
            .inputs()
            .into_iter()
            .cloned()
            .chain(own)
            .collect()
    }

    /// The model as the power stage of `cluster`, or why it cannot be that.
    pub fn power_advisor(&self, cluster: &Cluster) -> Result<Arc<dyn PowerAdvisor>> {
        let Subject::Hourly { lens, .. } = &self.subject else {
            return Err(self.misfit("it has learned placement, so give it to --placement"));
        };
        self.check(cluster, lens.misfit(cluster))?;
        Ok(Arc::new(Learned {
            lens: lens.clone(),
            network: self.network.clone(),
        }))
    }

    /// The model as the place stage of `cluster`, or why it cannot be that.
    pub fn placement_advisor(&self, cluster: &Cluster) -> Result<Arc<dyn PlacementAdvisor>> {
        let Subject::Placement { lens, .. } = &self.subject else {
            return Err(self.misfit("it has learned to switch nodes, so give it to --policy"));
        };
        self.check(cluster, lens.misfit(cluster))?;
        Ok(Arc::new(Learned {
            lens: lens.clone(),
            network: self.network.clone(),
        }))
    }

    fn check(&self, cluster: &Cluster, misfit: Option<String>) -> Result<()> {
        let queues = (!cluster.sharing.queues.is_empty())
            .then(|| "the cluster has queues, of which it knows nothing".into());
        misfit
            .or(queues)
            .map_or(Ok(()), |cause| Err(self.misfit(&cause)))
    }

    fn misfit(&self, cause: &str) -> anyhow::Error {
        anyhow!(
            "the model in {} does not fit: {cause}",
            self.directory.display()
        )
    }

    /// Plays it beside the baselines, with its own settings but for `changes`. Unless `period` says
    /// otherwise, an hourly model meets the prices that were held out or, if `changes` name others,
    /// all of those.
    pub fn evaluate(
        &self,
        changes: &Value,
        period: Option<Period>,
        seeds: &[u64],
    ) -> Result<Evaluation> {
        let own_cluster = |cluster: &Option<PathBuf>| cluster.as_ref().map(|_| self.cluster_file());
        let network = self.network.clone();
        match &self.subject {
            Subject::Hourly {
                settings,
                lens,
                seen_days,
                seen_jobs,
            } => {
                let mut own = (**settings).clone();
                own.cluster = own_cluster(&own.cluster);
                let is_changed = |name: &str| !changes[name].is_null();
                if is_changed("jobs") != own.demand.jobs.is_some()
                    && (is_changed("jobs") || is_changed("arrivals"))
                {
                    // A log and made-up jobs exclude each other.
                    let needs_a_log = ["replay", "hour-of-day"]
                        .map(Value::from)
                        .contains(&changes["arrivals"]);
                    own.demand.arrivals = None;
                    own.demand.durations = None;
                    if !needs_a_log {
                        own.demand.jobs = None;
                    }
                }
                if is_changed("prices") {
                    own.column = None;
                }
                let setup = HourlySetup::new(&amended(&own, changes)?)?;
                if let Some(cause) = lens.misfit(setup.cluster()) {
                    return Err(self.misfit(&cause));
                }
                let usual = if setup.settings().prices == settings.prices {
                    Period::HeldOut
                } else {
                    Period::All
                };
                let policy = Learned {
                    lens: lens.clone(),
                    network,
                };
                let mut agent = |observation: &[f32], _: &[bool]| policy.act(observation);
                Ok(Evaluation::Hourly(HourlyEvaluation::run(
                    &setup.during(period.unwrap_or(usual)),
                    &mut agent,
                    seeds,
                    seen_days,
                    *seen_jobs,
                )))
            }
            Subject::Placement { .. } if period.is_some() => {
                bail!("a placement model has no prices to choose a period from")
            }
            Subject::Placement {
                settings,
                lens,
                seen_jobs,
            } => {
                let mut own = settings.clone();
                own.cluster = own_cluster(&own.cluster);
                let setup = PlacementSetup::new(&amended(&own, changes)?)?
                    .seen_through(lens)
                    .map_err(|cause| self.misfit(&cause))?;
                let policy = Learned {
                    lens: lens.clone(),
                    network,
                };
                let mut agent =
                    |observation: &[f32], legal: &[bool]| policy.act(observation, legal);
                Ok(Evaluation::Placement(PlacementEvaluation::run(
                    &setup,
                    &mut agent,
                    seeds,
                    Some(*seen_jobs),
                )?))
            }
        }
    }
}

/// The version is looked at first, so that a later format is not mistaken for a broken one.
pub(crate) fn read_versioned<T: DeserializeOwned>(path: &Path) -> Result<T> {
    let read = || {
        ensure!(
            path.metadata()?.len() <= MOST_BYTES,
            "it is larger than the limit of {} MiB",
            MOST_BYTES >> 20
        );
        let whole: Value = serde_json::from_slice(&fs::read(path)?)?;
        let version = &whole["version"];
        ensure!(
            *version == VERSION,
            "this ebbtide reads version {VERSION} of its format, and its version is {version}"
        );
        Ok(T::deserialize(whole)?)
    };
    read().with_context(|| format!("cannot read {}", path.display()))
}
