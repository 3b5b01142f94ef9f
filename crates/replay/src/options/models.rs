//! Opens the trained models that the options name.

use std::path::PathBuf;

use anyhow::{Result, bail};
use ebbtide_core::Cluster;
use ebbtide_formats::{Placement, Policy};
use ebbtide_learn::{Choice, Model};
use itertools::Itertools;

use crate::Settings;

/// Puts the choices into the settings of a replay on `cluster`, with any models that they name.
pub(super) fn choose(
    settings: &mut Settings,
    policies: &[Choice<Policy>],
    placements: &[Choice<Placement>],
    cluster: &Cluster,
) -> Result<()> {
    settings.policies = policies
        .iter()
        .map(|choice| choice.or(Policy::Learned))
        .collect();
    settings.placements = placements
        .iter()
        .map(|choice| choice.or(Placement::Learned))
        .collect();
    if let Some((name, model)) = only_model(policies)? {
        settings.learned_policy = Some((name, model.power_advisor(cluster)?));
    }
    if let Some((name, model)) = only_model(placements)? {
        settings.learned_placement = Some((name, model.placement_advisor(cluster)?));
    }
    Ok(())
}

/// The cluster of the first model among the choices, for a replay that is given no other.
pub(super) fn trained_on(
    policies: &[Choice<Policy>],
    placements: &[Choice<Placement>],
) -> Result<Option<PathBuf>> {
    let mut directories = policies
        .iter()
        .filter_map(Choice::directory)
        .chain(placements.iter().filter_map(Choice::directory));
    directories
        .next()
        .map(|directory| Ok(Model::open(directory)?.cluster_file()))
        .transpose()
}

fn only_model<T: Copy>(choices: &[Choice<T>]) -> Result<Option<(String, Model)>> {
    let Ok(directory) = choices
        .iter()
        .filter_map(Choice::directory)
        .unique()
        .at_most_one()
    else {
        bail!("a replay takes one learned policy, and one learned placement");
    };
    directory
        .map(|directory| {
            Ok((
                format!("learned:{}", directory.display()),
                Model::open(directory)?,
            ))
        })
        .transpose()
}
