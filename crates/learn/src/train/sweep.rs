//! Trains a policy for each way to share a total of 1 among the reward's weights.

use std::ops::ControlFlow;
use std::path::Path;

use anyhow::{Result, ensure};
use ebbtide_sim::SweepPoint;
use ebbtide_sim::hourly::HourlyTerms;
use ebbtide_sim::placement::PlacementTerms;
use itertools::Itertools;
use rayon::prelude::*;
use serde_json::Value;

use crate::{Task, Trainer};

const MOST_POINTS: usize = 2000;

/// A grid of weights.
#[derive(Clone, Debug)]
pub struct Sweep {
    task: Task,
    points: Vec<Vec<(&'static str, f64)>>,
}

impl Sweep {
    /// The weights that are not `fixed` share the rest, in multiples of `step`.
    pub fn new(task: Task, step: f64, fixed: &[(String, f64)]) -> Result<Sweep> {
        let names: &[&str] = if task == Task::Hourly {
            &HourlyTerms::NAMES
        } else {
            &PlacementTerms::NAMES
        };
        for (name, _) in fixed {
            ensure!(
                names.contains(&name.as_str()),
                "there is no weight {name} here; there are {}",
                names.join(", ")
            );
        }
        let fixed_at = |name: &str| {
            fixed
                .iter()
                .rfind(|(own, _)| own == name)
                .map(|&(_, weight)| weight)
        };
        let rest = 1.0 - names.iter().filter_map(|name| fixed_at(name)).sum::<f64>();
        let free = names.iter().filter(|name| fixed_at(name).is_none()).count();
        ensure!(
            (0.001..=1.0).contains(&step),
            "the step is {step}, but must be from 0.001 to 1"
        );
        ensure!(
            free > 0 && rest > -1e-9,
            "the fixed weights must add up to at most 1, and leave one free"
        );
        let units = (rest / step).round();
        ensure!(
            (units * step - rest).abs() < 1e-9,
            "the fixed weights leave {rest:.4}, which is no multiple of the step {step}"
        );
        // Each way to put dividers among the units is one way to share them.
        let point = |dividers: Vec<usize>| {
            let edges = [0].into_iter().chain(dividers).chain([units as usize]);
            let mut shares = edges
                .tuple_windows()
                .map(|(from, to)| ((to - from) as f64 * step * 1e9).round() / 1e9);
            names
                .iter()
                .map(|&name| {
                    (
                        name,
                        fixed_at(name).or_else(|| shares.next()).unwrap_or(0.0),
                    )
                })
                .collect()
        };
        let points: Vec<_> = (0..=units as usize)
            .combinations_with_replacement(free - 1)
            .take(MOST_POINTS + 1)
            .map(point)
            .collect();
        ensure!(
            points.len() <= MOST_POINTS,
            "that grid has over {MOST_POINTS} points; take a larger step, or fix more weights"
        );
        Ok(Sweep { task, points })
    }

    /// How many policies it trains.
    pub fn point_count(&self) -> usize {
        self.points.len()
    }

    /// Trains and evaluates the points in parallel, each in a directory of its own, and tells
    /// `watch` of each that is done. Points that an earlier sweep has begun are resumed.
    pub fn run(
        &self,
        directory: &Path,
        settings: &Value,
        training: &Value,
        seeds: &[u64],
        watch: impl Fn(&SweepPoint) + Sync,
    ) -> Result<Vec<SweepPoint>> {
        let train = |weights: &Vec<(&'static str, f64)>| {
            let own = directory.join(
                weights
                    .iter()
                    .map(|(name, weight)| format!("{name}{weight}"))
                    .join("-"),
            );
            let mut settings = settings.clone();
            settings["weights"] = weights.iter().copied().collect();
            let model = Trainer::new(&own, self.task, &settings, training)?
                .run(|_| ControlFlow::Continue(()))?;
            let evaluation = model.evaluate(&Value::Null, None, seeds)?;
            let point = SweepPoint {
                directory: own,
                weights: weights.clone(),
                standings: evaluation.standings(),
                in_sample: evaluation.is_in_sample(),
            };
            watch(&point);
            Ok(point)
        };
        self.points.par_iter().with_max_len(1).map(train).collect()
    }
}
