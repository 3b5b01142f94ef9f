//! The settings of a placement experiment, and all that its environments share.

use std::io::Cursor;
use std::path::PathBuf;
use std::sync::Arc;

use ebbtide_core::{Cluster, NodeRange, NodeSet, Partition};
use ebbtide_energy::{Duration, Time};
use ebbtide_formats::{LogFormat, LoggedJob, Policy, ReadOptions, Source, read_cluster, read_log};
use ebbtide_site::Stages;
use rand::SeedableRng;
use rand::seq::SliceRandom;
use rand_chacha::ChaCha8Rng;
use serde::{Deserialize, Serialize};

use super::{PlacementLens, PlacementTerms};
use crate::agent::{checksum, require, require_within};
use crate::{ExecutorDemand, ExperimentError, Overruns, RENTED_CLUSTER, Workload};

const MOST_NODES: u32 = 256;
const MOST_EXECUTORS: u64 = 1_000_000;

/// `docs/reference/environments.md` describes each field.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
#[serde(default)]
#[allow(missing_docs)]
pub struct PlacementSettings {
    pub jobs: Option<PathBuf>,
    pub cluster: Option<PathBuf>,
    pub longest_hold: u32,
    pub shuffled: f64,
    pub weights: PlacementTerms,
}

impl Default for PlacementSettings {
    fn default() -> PlacementSettings {
        let weights = PlacementTerms {
            cost: 0.95,
            wait: 0.05,
            slowdown: 0.0,
        };
        PlacementSettings {
            jobs: None,
            cluster: None,
            longest_hold: 120,
            shuffled: 0.75,
            weights,
        }
    }
}

impl PlacementSettings {
    /// The cluster file that stands in if there is none.
    pub fn cluster_text(&self) -> String {
        RENTED_CLUSTER.into()
    }
}

/// An experiment whose files have been read. It is cheap to clone.
#[derive(Clone, Debug)]
pub struct PlacementSetup(pub(super) Arc<Shared>);

#[derive(Debug)]
pub(super) struct Shared {
    pub(super) settings: PlacementSettings,
    /// One partition of all nodes, which boot at once.
    pub(super) cluster: Cluster,
    pub(super) lens: PlacementLens,
    pub(super) workload: Workload,
}

impl PlacementSetup {
    /// Reads the files. Without a list of jobs, fifty are made up.
    pub fn new(settings: &PlacementSettings) -> Result<PlacementSetup, ExperimentError> {
        require_within("shuffled", settings.shuffled, 0.0..=1.0)?;
        require_within("longest_hold", settings.longest_hold, 0..=7 * 86_400)?;
        PlacementTerms::NAMES
            .into_iter()
            .zip(settings.weights.values())
            .try_for_each(|(name, weight)| require_within(name, weight, 0.0..=1e6))?;
        let open = |path: &Option<PathBuf>, name: &str, otherwise: String| match path {
            Some(path) => Source::open(path),
            None => Source::new(name, Cursor::new(otherwise)),
        };
        let mut site = read_cluster(open(
            &settings.cluster,
            "the default cluster",
            settings.cluster_text(),
        )?)?;
        let log = read_log(
            open(
                &settings.jobs,
                "the made-up jobs",
                ExecutorDemand::default().generate(0, false)?,
            )?,
            &ReadOptions::default(),
        )?;
        require(
            log.format == LogFormat::Executors,
            format!(
                "{} is not a list of jobs with executors and durations",
                log.file
            ),
        )?;
        let cluster = &site.cluster;
        let end = site.cluster.node_count();
        require_within("the number of nodes", end, 1..=MOST_NODES)?;
        require(
            cluster
                .groups
                .iter()
                .any(|group| group.price_per_hour > 0.0),
            "no node has a price_per_hour, so there is no rent to save",
        )?;
        require(
            cluster.sharing.queues.is_empty(),
            "the placement environment has no queues",
        )?;
        let nodes = NodeSet::from_iter([NodeRange { start: 0, end }]);
        require(
            cluster
                .partitions
                .iter()
                .all(|partition| partition.nodes == nodes),
            "in the placement environment every job may use every node",
        )?;
        site.cluster.partitions = vec![Partition::new("all", nodes)];
        site.cluster
            .groups
            .iter_mut()
            .for_each(|group| group.boot = Duration::ZERO);
        site.declares_partitions = false;
        site.class_of = Default::default();

        let stages = Stages {
            policy: Policy::PowerDown,
            ..Stages::default()
        };
        let workload = Workload::new(log, &site, stages.config(Some(&site)), Overruns::Cut);
        let jobs = workload.jobs();
        let file = &workload.log.file;
        require(
            !jobs.is_empty(),
            format!("no job of {file} can run on this cluster"),
        )?;
        let executors: u64 = jobs
            .iter()
            .filter_map(|job| job.executors.as_ref())
            .map(|executors| u64::from(executors.count))
            .sum();
        require(
            executors <= MOST_EXECUTORS,
            format!("{file} has over {MOST_EXECUTORS} executors, which is too long an episode"),
        )?;
        let mean_duration =
            jobs.iter().map(|job| job.run.as_seconds()).sum::<f64>() / jobs.len() as f64;
        let lens = PlacementLens::new(&site.cluster, mean_duration, settings.longest_hold);
        Ok(PlacementSetup(
            Shared {
                settings: settings.clone(),
                cluster: site.cluster,
                lens,
                workload,
            }
            .into(),
        ))
    }

    /// The same experiment for an agent that has learned through `lens`, or why that does not fit.
    pub fn seen_through(&self, lens: &PlacementLens) -> Result<PlacementSetup, String> {
        let Shared {
            settings,
            cluster,
            workload,
            ..
        } = &*self.0;
        lens.misfit(cluster).map_or(Ok(()), Err)?;
        let mut lens = lens.clone();
        lens.longest_hold = settings.longest_hold;
        Ok(PlacementSetup(
            Shared {
                settings: settings.clone(),
                cluster: cluster.clone(),
                lens,
                workload: workload.clone(),
            }
            .into(),
        ))
    }

    /// What it was made from.
    pub fn settings(&self) -> &PlacementSettings {
        &self.0.settings
    }

    /// How its observations are made.
    pub fn lens(&self) -> &PlacementLens {
        &self.0.lens
    }

    /// What was assumed of the files, and left out of them, as sentences.
    pub fn assumptions(&self) -> Vec<String> {
        let skipped = self
            .0
            .workload
            .skipped
            .iter()
            .map(|(reason, jobs)| format!("Skipped jobs {reason}: {jobs}."));
        let made_up = self
            .settings()
            .jobs
            .is_none()
            .then(|| "There is no list of jobs, so fifty are made up.".into());
        let rent =
            "A node is paid for while it hosts an executor, and takes no time to boot.".into();
        self.0
            .workload
            .log
            .assumptions
            .iter()
            .skip(1)
            .cloned()
            .chain(skipped)
            .chain(made_up)
            .chain([rent])
            .collect()
    }

    /// Stands for its jobs.
    pub fn jobs_checksum(&self) -> u32 {
        checksum(self.jobs().iter().flat_map(|job| {
            [
                job.submit.seconds(),
                job.run.seconds(),
                job.cores.into(),
                job.memory as i64,
            ]
        }))
    }

    pub(super) fn jobs(&self) -> &[LoggedJob] {
        self.0.workload.jobs()
    }

    /// Which job comes at each of the file's times of arrival.
    pub(super) fn order(&self, shuffle: Option<u64>) -> Vec<usize> {
        let mut order: Vec<usize> = (0..self.jobs().len()).collect();
        shuffle
            .into_iter()
            .for_each(|seed| order.shuffle(&mut ChaCha8Rng::seed_from_u64(seed)));
        order
    }

    pub(super) fn arrival(&self, position: usize) -> Time {
        self.jobs()
            .get(position)
            .map_or(Time::NEVER, |job| job.submit)
    }
}
