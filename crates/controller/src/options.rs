//! What a controller is started with, and the site that follows from that.

use std::net::SocketAddr;
use std::path::{Path, PathBuf};

use anyhow::{Context, Error, Result};
use ebbtide_formats::{ClusterFile, Placement, Policy, Source, read_cluster};
use ebbtide_learn::{Choice, Model};
use ebbtide_manager::Site;
use ebbtide_site::Stages;

/// How to run a controller.
#[derive(Clone, Debug)]
pub struct Options {
    /// Its state directory.
    pub state: PathBuf,
    /// The cluster file.
    pub cluster: PathBuf,
    /// Where agents connect.
    pub listen: SocketAddr,
    /// Where other controllers reach it, if not by its host's name.
    pub advertise: Option<String>,
    /// The address of a PostgreSQL database, in place of a file. It is remembered.
    pub database: Option<String>,
    /// The dashboard's address, for people.
    pub dashboard: String,
    /// A price file, in place of the one in the cluster file.
    pub prices: Option<PathBuf>,
    /// A policy as a replay names it, in place of the cluster file's.
    pub policy: Option<String>,
    /// The same for the placement.
    pub placement: Option<String>,
    /// Whether to refuse the jobs of other users, which agents that are not root could not run.
    pub single_user: bool,
}

impl Options {
    /// Where the cluster file's own paths begin.
    pub(crate) fn folder(&self) -> Result<PathBuf> {
        Ok(std::path::absolute(&self.cluster)?.with_file_name(""))
    }

    /// If the cluster file held this.
    pub(crate) fn site_in(&self, text: Vec<u8>) -> Result<Site> {
        let file = read_cluster(Source::copy_of(&self.cluster, text)?)?;
        let stages = self.stages(&file)?;
        let site = Site::new(file, stages, ebbtide_host::host_name());
        let mut site = site.with_context(|| self.cluster.display().to_string())?;
        if self.single_user {
            let uid = nix::unistd::geteuid().as_raw();
            site.only_user = Some((uid, ebbtide_host::user_name(uid)));
        }
        Ok(site)
    }

    /// Where other controllers reach this one.
    pub(crate) fn address(&self) -> String {
        match &self.advertise {
            Some(address) => address.clone(),
            None if self.listen.ip().is_unspecified() => {
                format!("{}:{}", ebbtide_host::host_name(), self.listen.port())
            }
            None => self.listen.to_string(),
        }
    }

    /// The options go before the file. Either may name a learned model.
    fn stages(&self, file: &ClusterFile) -> Result<Stages> {
        let folder = self.folder()?;
        let named = |given: &Option<String>, own: &String| match given {
            Some(given) => (given.clone(), Path::new("")),
            None => (own.clone(), folder.as_path()),
        };
        let (policy, policy_base) = named(&self.policy, &file.operation.policy);
        let (placement, placement_base) = named(&self.placement, &file.operation.placement);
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
}
