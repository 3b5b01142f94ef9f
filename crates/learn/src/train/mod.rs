//! A training run in its directory: begun or resumed, logged, and saved as it goes.

mod events;
mod games;
mod learner;
mod rollout;
mod sweep;
mod tensors;

use std::fs::{self, File};
use std::io::{self, Write};
use std::ops::ControlFlow;
use std::path::Path;
use std::time::{Duration, Instant};

use anyhow::{Context, Result, bail, ensure};
use ebbtide_sim::hourly::{HourlySettings, HourlySetup};
use ebbtide_sim::placement::{PlacementSettings, PlacementSetup};
use serde::{Deserialize, Serialize};
use serde_json::Value;

pub use sweep::Sweep;

use crate::model::{CHECKPOINT, CLUSTER, MODEL, Subject, VERSION, read_versioned};
use crate::{Model, Task, Training, amended};
use events::EventLog;
use games::{Game, Hourly, Placing};
use learner::{Learner, Memory};

const SAVE_INTERVAL: Duration = Duration::from_secs(10);

#[derive(Serialize, Deserialize)]
struct Checkpoint {
    version: u64,
    model: Model,
    /// A checksum of each input file.
    inputs: Vec<u32>,
    memory: Memory,
}

/// How far a run has come.
#[derive(Clone, Debug)]
pub struct Progress {
    /// The steps of the environments so far.
    pub steps: u64,
    /// Means over the latest episodes, most telling first.
    pub figures: Vec<(&'static str, f64)>,
}

/// A run that is ready to go.
pub struct Trainer {
    model: Model,
    inputs: Vec<u32>,
    learner: Learner,
    assumptions: Vec<String>,
    /// Keeps a second run out of the directory.
    _lock: File,
}

impl Trainer {
    /// Takes the defaults but for `settings` and `training`, which are [changes by name](amended).
    /// If the directory has a checkpoint, it goes on from there, and only the number of steps may
    /// change.
    pub fn new(
        directory: &Path,
        task: Task,
        settings: &Value,
        training: &Value,
    ) -> Result<Trainer> {
        let path = directory.join(CHECKPOINT);
        let shown = directory.display();
        let earlier = path
            .exists()
            .then(|| read_versioned::<Checkpoint>(&path))
            .transpose()?;
        ensure!(
            earlier.is_some() || !directory.join(MODEL).exists(),
            "{shown} has a model but no checkpoint to go on from; choose another directory"
        );
        let own = earlier.as_ref().map(|earlier| &earlier.model);
        ensure!(
            own.is_none_or(|own| own.task() == task),
            "{shown} has a model for another task; choose another directory"
        );
        let algorithm = Option::deserialize(&training["algorithm"])?.unwrap_or_default();
        let training = amended(
            &own.map_or(Training::new(task, algorithm), |own| own.training.clone()),
            training,
        )?;
        check(&training)?;
        let Experiment {
            subject,
            games,
            cluster,
            assumptions,
        } = Experiment::new(
            task,
            own.map(|own| &own.subject),
            settings,
            training.environments,
        )?;
        let spaces = subject.spaces();
        let inputs = checksums(&subject)?;
        let memory = match earlier {
            Some(Checkpoint {
                model,
                inputs: own_inputs,
                memory,
                ..
            }) => {
                let before = describe(&model.subject, &model.training)?;
                let after = describe(&subject, &training)?;
                if let Some((name, value)) = before
                    .iter()
                    .find(|(name, value)| *name != "steps" && after.get(*name) != Some(value))
                {
                    bail!(
                        "{shown} has a run with {name} at {value}; resume it with the same settings, or choose another directory"
                    );
                }
                ensure!(
                    model.subject == subject && own_inputs == inputs,
                    "the files that the run in {shown} began with have changed; choose another directory"
                );
                ensure!(
                    memory.fits(spaces, &training),
                    "{} is damaged: its layers do not fit together",
                    path.display()
                );
                memory
            }
            None => Memory::new(spaces, &training),
        };
        let lock = fs::create_dir_all(directory)
            .and_then(|()| File::open(directory))
            .with_context(|| format!("cannot write to {shown}"))?;
        ensure!(
            lock.try_lock().is_ok(),
            "another run is training in {shown}"
        );
        let model = Model {
            version: VERSION,
            subject,
            training,
            steps_done: memory.steps,
            network: memory.policy.network.clone(),
            directory: directory.into(),
        };
        let own_cluster = fs::read(model.cluster_file()).ok();
        ensure!(
            path.exists() || own_cluster.is_none_or(|own| own == cluster),
            "{shown} has another {CLUSTER}, which would be replaced; choose another directory"
        );
        replace(&model.cluster_file(), &cluster)?;
        Ok(Trainer {
            learner: Learner::new(spaces, &model.training, games, &memory),
            model,
            inputs,
            assumptions,
            _lock: lock,
        })
    }

    /// As it stands before the run.
    pub fn model(&self) -> &Model {
        &self.model
    }

    /// What was assumed of the files, as sentences.
    pub fn assumptions(&self) -> &[String] {
        &self.assumptions
    }

    /// Trains until the steps are done or `watch` breaks off, which it may after any update.
    pub fn run(mut self, mut watch: impl FnMut(&Progress) -> ControlFlow<()>) -> Result<Model> {
        let cannot_log = || {
            format!(
                "cannot write the training log in {}",
                self.model.directory.display()
            )
        };
        let cannot_log = cannot_log();
        let mut saved = Instant::now();
        let mut log = EventLog::create(&self.model.directory).context(cannot_log.clone())?;
        while self.learner.steps < self.model.training.steps {
            let [figures, losses] = self.learner.update();
            ensure!(
                losses.iter().all(|(_, loss)| loss.is_finite()),
                "the training has diverged; try a lower learning rate"
            );
            let groups = [("episode", &figures), ("train", &losses)];
            let scalars = groups.into_iter().flat_map(|(group, own)| {
                own.iter()
                    .map(move |(name, value)| (format!("{group}/{name}"), *value))
            });
            log.add(self.learner.steps, scalars)
                .context(cannot_log.clone())?;
            if watch(&Progress {
                steps: self.learner.steps,
                figures,
            })
            .is_break()
            {
                break;
            }
            if saved.elapsed() > SAVE_INTERVAL {
                self.save()?;
                saved = Instant::now();
            }
        }
        self.save().map(|()| self.model)
    }

    fn save(&mut self) -> Result<()> {
        let memory = self.learner.memory();
        self.model.network = memory.policy.network.clone();
        self.model.steps_done = memory.steps;
        let checkpoint = Checkpoint {
            version: VERSION,
            model: Model {
                network: Default::default(),
                ..self.model.clone()
            },
            inputs: self.inputs.clone(),
            memory,
        };
        replace(
            &self.model.directory.join(CHECKPOINT),
            &serde_json::to_vec(&checkpoint)?,
        )?;
        replace(
            &self.model.directory.join(MODEL),
            &serde_json::to_vec(&self.model)?,
        )
    }
}

struct Experiment {
    subject: Subject,
    games: Vec<Box<dyn Game>>,
    /// The text of its cluster file.
    cluster: Vec<u8>,
    assumptions: Vec<String>,
}

impl Experiment {
    fn new(
        task: Task,
        earlier: Option<&Subject>,
        changes: &Value,
        count: usize,
    ) -> Result<Experiment> {
        let text = |path: &Option<_>, otherwise: String| {
            path.as_deref()
                .map_or(Ok(otherwise.into()), fs::read::<&Path>)
        };
        Ok(match task {
            Task::Hourly => {
                let own = if let Some(Subject::Hourly { settings, .. }) = earlier {
                    settings
                } else {
                    &HourlySettings::default()
                };
                let (settings, setup) = amended(own, changes)
                    .and_then(|settings| Ok((settings.clone(), HourlySetup::new(&settings)?)))?;
                Experiment {
                    games: (0..count)
                        .map(|_| Box::new(Hourly::new(&setup)) as _)
                        .collect(),
                    cluster: text(&settings.cluster, settings.cluster_text())?,
                    assumptions: setup
                        .assumptions()
                        .iter()
                        .cloned()
                        .chain([setup.describe_split()])
                        .collect(),
                    subject: Subject::Hourly {
                        settings: settings.into(),
                        lens: setup.lens().clone(),
                        seen_days: setup.price_checksums(),
                        seen_jobs: setup.jobs_checksum(),
                    },
                }
            }
            Task::Placement => {
                let own = if let Some(Subject::Placement { settings, .. }) = earlier {
                    settings
                } else {
                    &PlacementSettings::default()
                };
                let (settings, setup) = amended(own, changes)
                    .and_then(|settings| Ok((settings.clone(), PlacementSetup::new(&settings)?)))?;
                Experiment {
                    games: (0..count)
                        .map(|_| Box::new(Placing::new(&setup)) as _)
                        .collect(),
                    cluster: text(&settings.cluster, settings.cluster_text())?,
                    assumptions: setup.assumptions(),
                    subject: Subject::Placement {
                        settings,
                        lens: setup.lens().clone(),
                        seen_jobs: setup.jobs_checksum(),
                    },
                }
            }
        })
    }
}

/// A pipe has been read already, and is left out.
fn checksums(subject: &Subject) -> Result<Vec<u32>> {
    let of = |path: &Path| -> io::Result<u32> {
        let mut writer = crc32c::Crc32cWriter::new(io::sink());
        io::copy(&mut File::open(path)?, &mut writer)?;
        Ok(writer.crc32c())
    };
    let files = subject.inputs().into_iter().filter(|path| path.is_file());
    files
        .map(|path| of(path).with_context(|| format!("cannot read {}", path.display())))
        .collect()
}

/// Every setting by its name.
fn describe(subject: &Subject, training: &Training) -> Result<serde_json::Map<String, Value>> {
    let parts = [
        serde_json::to_value(subject)?["settings"].take(),
        serde_json::to_value(training)?,
    ];
    Ok(parts
        .iter()
        .filter_map(Value::as_object)
        .flatten()
        .map(|(name, value)| (name.clone(), value.clone()))
        .collect())
}

fn check(training: &Training) -> Result<()> {
    // Wider layers would make a checkpoint that is too large to be read again.
    let widths = training
        .hidden
        .iter()
        .map(|&width| ("each width in hidden", width as f64, 1.0..=512.0));
    let ranges = [
        ("steps", training.steps as f64, 1.0..=1e15),
        ("environments", training.environments as f64, 1.0..=1024.0),
        (
            "the number of hidden layers",
            training.hidden.len() as f64,
            0.0..=4.0,
        ),
        ("learning_rate", training.learning_rate, 1e-9..=1.0),
        ("discount", training.discount.into(), 0.0..=1.0),
        ("gae_lambda", training.gae_lambda.into(), 0.0..=1.0),
        ("clip", training.clip.into(), 0.0..=1.0),
        ("entropy", training.entropy.into(), 0.0..=100.0),
        ("epochs", training.epochs as f64, 1.0..=1000.0),
        ("batch_size", training.batch_size as f64, 1.0..=100_000.0),
        ("epsilon", training.epsilon, 0.0..=1.0),
        (
            "replay_size",
            training.replay_size as f64,
            1.0..=10_000_000.0,
        ),
        (
            "target_interval",
            training.target_interval as f64,
            1.0..=1e9,
        ),
    ];
    match ranges
        .into_iter()
        .chain(widths)
        .find(|(_, value, range)| !range.contains(value))
    {
        Some((name, value, range)) => {
            bail!(
                "{name} is {value}, but must be from {} to {}",
                range.start(),
                range.end()
            )
        }
        None => Ok(()),
    }
}

/// Whenever the process dies, the file is whole: the old one or the new.
fn replace(path: &Path, contents: &[u8]) -> Result<()> {
    let write = || {
        // With the usual permissions, since a controller may run the model as another user.
        let directory = path.with_file_name("");
        let mut draft = tempfile::Builder::new().make_in(directory, |own| File::create_new(own))?;
        draft.write_all(contents)?;
        draft.as_file().sync_all()?;
        draft.persist(path)?;
        io::Result::Ok(())
    };
    write().with_context(|| format!("cannot write {}", path.display()))
}

#[cfg(test)]
mod tests {
    use serde_json::json;

    use super::*;

    #[test]
    fn a_run_that_is_stopped_and_resumed_ends_with_the_same_network() {
        for (task, settings, algorithm) in [
            (Task::Placement, json!({}), "ppo"),
            (
                Task::Hourly,
                json!({ "nodes": 40, "hours": 48, "carry_over": true, "rate": 0.5, "max_job_nodes": 2 }),
                "reinforce",
            ),
        ] {
            let training =
                json!({ "algorithm": algorithm, "steps": 1500, "environments": 2, "hidden": [8] });
            let run = |directory: &Path, after_an_update: ControlFlow<()>| {
                Trainer::new(directory, task, &settings, &training)
                    .unwrap()
                    .run(|_| after_an_update)
                    .unwrap()
            };
            let [straight, stopped] = [(); 2].map(|()| tempfile::tempdir().unwrap());
            let whole = run(straight.path(), ControlFlow::Continue(()));
            let begun = run(stopped.path(), ControlFlow::Break(()));
            assert!(begun.steps_done < whole.steps_done && begun.network != whole.network);
            assert!(
                run(stopped.path(), ControlFlow::Continue(())).network == whole.network,
                "{algorithm}"
            );
        }
    }
}
