//! The policy and the placement that a controller runs, which may be learned ones.

use std::path::Path;
use std::sync::Arc;

use anyhow::{Error, Result};
use ebbtide_core::{Placement, PlacementAdvisor, Policy, PowerAdvisor};
use ebbtide_formats::ClusterFile;
use ebbtide_learn::{Choice, Model};

use crate::Options;

#[derive(Clone)]
pub(crate) struct Stages {
    pub(crate) policy: Policy,
    pub(crate) placement: Placement,
    pub(crate) power_advisor: Option<Arc<dyn PowerAdvisor>>,
    pub(crate) placement_advisor: Option<Arc<dyn PlacementAdvisor>>,
}

impl Stages {
    /// The options go before the file, whose own paths begin at `directory`.
    pub(crate) fn choose(
        options: &Options,
        file: &ClusterFile,
        directory: &Path,
    ) -> Result<Stages> {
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
            power_advisor: power_advisor.transpose()?,
            placement_advisor: placement_advisor.transpose()?,
        })
    }
}
