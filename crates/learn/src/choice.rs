//! A policy or a placement as a user names it: one that is built in, or `learned:DIR`.

use std::path::PathBuf;
use std::str::FromStr;

use anyhow::{Result, bail};
use ebbtide_core::{Cluster, Placement};
use ebbtide_sim::{Policy, Settings};
use itertools::Itertools;
use strum::VariantNames;

use crate::Model;

const LEARNED: &str = "learned";

/// `T` is a [`Policy`] or a [`Placement`].
#[derive(Clone, Debug, PartialEq)]
pub enum Choice<T> {
    /// One that is built in.
    Rule(T),
    /// The model in this directory.
    Learned(PathBuf),
}

impl<T: FromStr + VariantNames> FromStr for Choice<T> {
    type Err = String;

    fn from_str(text: &str) -> Result<Choice<T>, String> {
        let choice = match text.split_once(':') {
            Some((LEARNED, directory)) if !directory.is_empty() => Some(Choice::Learned(directory.into())),
            _ => text.parse().ok().filter(|_| text != LEARNED).map(Choice::Rule),
        };
        choice.ok_or_else(|| {
            format!(
                "expected {} or {LEARNED}:DIR",
                T::VARIANTS.iter().filter(|&&name| name != LEARNED).join(", ")
            )
        })
    }
}

impl<T: Copy> Choice<T> {
    /// The model's directory, if it has one.
    pub fn directory(&self) -> Option<&PathBuf> {
        if let Choice::Learned(directory) = self { Some(directory) } else { None }
    }

    /// `learned` stands for any model.
    pub fn or(&self, learned: T) -> T {
        if let Choice::Rule(rule) = self { *rule } else { learned }
    }
}

/// Puts the choices into the settings of a replay on `cluster`, with any models that they name.
pub fn choose(
    settings: &mut Settings,
    policies: &[Choice<Policy>],
    placements: &[Choice<Placement>],
    cluster: &Cluster,
) -> Result<()> {
    settings.policies = policies.iter().map(|choice| choice.or(Policy::Learned)).collect();
    settings.placements = placements.iter().map(|choice| choice.or(Placement::Learned)).collect();
    if let Some((name, model)) = only_model(policies)? {
        settings.learned_policy = Some((name, model.power_advisor(cluster)?));
    }
    if let Some((name, model)) = only_model(placements)? {
        settings.learned_placement = Some((name, model.placement_advisor(cluster)?));
    }
    Ok(())
}

/// The cluster of the first model among the choices, for a replay that is given no other.
pub fn trained_on(policies: &[Choice<Policy>], placements: &[Choice<Placement>]) -> Result<Option<PathBuf>> {
    let mut directories =
        policies.iter().filter_map(Choice::directory).chain(placements.iter().filter_map(Choice::directory));
    directories.next().map(|directory| Ok(Model::open(directory)?.cluster_file())).transpose()
}

fn only_model<T: Copy>(choices: &[Choice<T>]) -> Result<Option<(String, Model)>> {
    let Ok(directory) = choices.iter().filter_map(Choice::directory).unique().at_most_one() else {
        bail!("a replay takes one learned policy, and one learned placement");
    };
    directory
        .map(|directory| Ok((format!("{LEARNED}:{}", directory.display()), Model::open(directory)?)))
        .transpose()
}
