//! What a live site asks of its jobs: partitions' defaults, weighted priorities, licences and
//! hooks.

use std::collections::BTreeMap;

use ebbtide_core::Weights;
use ebbtide_energy::Duration;
use toml::Spanned;

use super::Builder;
use super::schema::{self, Commands, Priority};
use crate::Error;
use crate::error::quoted;
use crate::scalars::{self, Span};

/// Whether a partition takes jobs and starts them, as Slurm's `State` says.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, strum::Display, strum::EnumString)]
#[strum(serialize_all = "lowercase")]
pub enum PartitionState {
    /// It does both.
    #[default]
    Up,
    /// It takes jobs and starts none.
    Down,
    /// It starts the jobs that it has and takes no more.
    Drain,
    /// It does neither.
    Inactive,
}

/// How a live partition treats its jobs.
#[derive(Clone, Debug, Default)]
pub struct PartitionOperation {
    /// The limit of a job that gives none.
    pub default_time: Option<Duration>,
    /// In bytes, for a job that asks for no memory. 0 for none.
    pub default_memory_per_cpu: u64,
    /// For a weighted priority, against the highest of all partitions.
    pub priority: u32,
    /// Until an operator sets another.
    pub state: PartitionState,
    /// Which jobs it takes.
    pub rules: PartitionRules,
}

/// Which jobs a partition takes. An empty list of what is allowed stands for all.
#[derive(Clone, Debug, Default)]
pub struct PartitionRules {
    /// With all that is under them.
    pub allow_accounts: Vec<String>,
    /// The same.
    pub deny_accounts: Vec<String>,
    /// Qualities of service.
    pub allow_qos: Vec<String>,
    /// The same.
    pub deny_qos: Vec<String>,
    /// A QoS whose limits bind all its jobs.
    pub qos: Option<String>,
    /// Of one job.
    pub min_nodes: Option<u32>,
    /// The same.
    pub max_nodes: Option<u32>,
}

/// A site's commands. Each is a list of words, and empty if there is none.
#[derive(Clone, Debug)]
pub struct Hooks {
    /// Before each job.
    pub prolog: Vec<String>,
    /// After each job.
    pub epilog: Vec<String>,
    /// From time to time.
    pub health_check: Vec<String>,
    /// That time.
    pub health_check_every: Duration,
    /// When any of them counts as having failed.
    pub timeout: Duration,
    /// What the controller sends mail with.
    pub mail: Vec<String>,
}

impl Priority {
    pub(super) fn weights(&self) -> Weights {
        let mut weights = Weights {
            age: self.age,
            size: self.size,
            fair_share: self.fair_share,
            partition: self.partition,
            class: self.qos,
            favours_small: self.favor_small,
            fair_tree: self.fair_tree,
            ..Weights::default()
        };
        weights.max_age = self.max_age.map_or(weights.max_age, |age| age.0);
        if let Some(period) = self.period {
            weights.period = period.0.max(Duration::SECOND);
        }
        weights
    }
}

impl Builder<'_> {
    pub(super) fn partition_operations(
        &self,
        file: &schema::File,
    ) -> Result<Vec<PartitionOperation>, Error> {
        let operation = |partition: &schema::Partition| {
            let most = partition
                .max_time
                .as_ref()
                .map_or(Duration::FOREVER, |most| most.get_ref().0);
            let is_wrong =
                |time: &&Spanned<Span>| !(Duration::SECOND..=most).contains(&time.get_ref().0);
            if let Some(time) = partition.default_time.as_ref().filter(is_wrong) {
                return Err(self.error(time.span(), "default_time is zero, or over max_time"));
            }
            let memory = partition.default_memory_per_cpu.as_ref();
            let memory = memory.map(|size| {
                scalars::bytes(size.get_ref()).map_err(|cause| self.error(size.span(), cause))
            });
            Ok(PartitionOperation {
                default_time: partition.default_time.as_ref().map(|time| time.get_ref().0),
                default_memory_per_cpu: memory.transpose()?.unwrap_or(0),
                priority: partition.priority.unwrap_or(1),
                rules: self.partition_rules(partition)?,
                state: self
                    .word(
                        &partition.state,
                        "partition's state: up, down, drain or inactive",
                    )?
                    .unwrap_or_default(),
            })
        };
        match file.partitions[..] {
            [] => Ok(vec![PartitionOperation {
                priority: 1,
                ..PartitionOperation::default()
            }]),
            _ => file.partitions.iter().map(operation).collect(),
        }
    }

    fn partition_rules(&self, partition: &schema::Partition) -> Result<PartitionRules, Error> {
        if partition.min_nodes.unwrap_or(0) > partition.max_nodes.unwrap_or(u32::MAX) {
            return Err(self.error(partition.name.span(), "min_nodes is over max_nodes"));
        }
        let lower = |names: &[String]| names.iter().map(|name| name.to_lowercase()).collect();
        Ok(PartitionRules {
            allow_accounts: lower(&partition.allow_accounts),
            deny_accounts: lower(&partition.deny_accounts),
            allow_qos: lower(&partition.allow_qos),
            deny_qos: lower(&partition.deny_qos),
            qos: partition.qos.as_ref().map(|name| name.to_lowercase()),
            min_nodes: partition.min_nodes,
            max_nodes: partition.max_nodes,
        })
    }

    pub(super) fn licenses(&self, file: &schema::File) -> Result<BTreeMap<String, u32>, Error> {
        let license = |(name, &seats): (&Spanned<String>, &u32)| match name.get_ref() {
            text if text.is_empty() || text.contains([',', ':', '*', ' ']) => Err(self.error(
                name.span(),
                format!(
                    "{} cannot be a licence's name, as jobs list them like a:2,b",
                    quoted(text)
                ),
            )),
            text => Ok((text.clone(), seats)),
        };
        file.licenses.iter().map(license).collect()
    }

    pub(super) fn hooks(&self, commands: &Commands) -> Result<Hooks, Error> {
        let words = |command: &Option<Spanned<String>>| {
            command
                .as_ref()
                .map_or(Ok(Vec::new()), |text| self.command(text))
        };
        let time = |time: Option<Span>| {
            time.map_or(Duration::MINUTE * 5, |time| time.0.max(Duration::SECOND))
        };
        Ok(Hooks {
            prolog: words(&commands.prolog)?,
            epilog: words(&commands.epilog)?,
            health_check: words(&commands.health_check)?,
            health_check_every: time(commands.health_check_every),
            timeout: time(commands.timeout),
            mail: match &commands.mail {
                Some(text) => self.command(text)?,
                None => vec!["mail".into()],
            },
        })
    }
}
