//! The policy and the placement that a controller runs, which may be learned ones.

use std::path::Path;

use anyhow::{Error, Result};
use ebbtide_formats::{ClusterFile, Placement, Policy};
use ebbtide_learn::{Choice, Model};
use ebbtide_site::Stages;

use crate::Options;

/// The options go before the file, whose own paths begin at `directory`.
pub(crate) fn choose(options: &Options, file: &ClusterFile, directory: &Path) -> Result<Stages> {
    let named = |given: &Option<String>, own: &String| {
        given
            .clone()
            .map_or((own.clone(), directory), |given| (given, Path::new("")))
    };
    let (policy, policy_base) = named(&options.policy, &file.operation.policy);
    let (placement, placement_base) = named(&options.placement, &file.operation.placement);
    let policy: Choice<Policy> = policy.parse().map_err(Error::msg)?;
    let placement: Choice<Placement> = placement.parse().map_err(Error::msg)?;
    let power_advisor = policy
        .directory()
        .map(|own| Model::open(&policy_base.join(own))?.power_advisor(&file.cluster));
    let placement_advisor = placement
        .directory()
        .map(|own| Model::open(&placement_base.join(own))?.placement_advisor(&file.cluster));
    Ok(Stages {
        policy: policy.or(Policy::Learned),
        placement: placement.or(Placement::Learned),
        learned_policy: power_advisor.transpose()?,
        learned_placement: placement_advisor.transpose()?,
        ..Stages::live(file)
    })
}
