//! The settings that only a live cluster uses, once they have been checked.

use std::collections::BTreeMap;
use std::str::FromStr;

use ebbtide_core::{Backfill, Cluster, Objective, PartitionId, Patience, Resources, Slot, Weights};
use ebbtide_energy::Duration;
use strum::VariantNames;
use toml::Spanned;

use super::schema::{self, Goal, PriceService};
use super::{Builder, Hooks, OptIn, PartitionOperation, Placement};
use crate::error::quoted;
use crate::{Encoding, Error, PriceUnit, parse_encoding};

/// How a live cluster is run.
#[derive(Clone, Debug)]
pub struct Operation {
    /// One for each of the cluster's groups of nodes.
    pub groups: Vec<NodeOperation>,
    /// One for each of its partitions.
    pub partitions: Vec<PartitionOperation>,
    /// Where a job goes that names none. Without one, such a job is refused.
    pub default_partition: Option<PartitionId>,
    /// The words of the commands that switch a node off and on. Without them, nodes stay on.
    pub power_commands: Option<[Vec<String>; 2]>,
    /// How much longer than its boot time a node may take, before it counts as down.
    pub boot_timeout: Duration,
    /// Whether agents may change the frequencies and power limits of their machines.
    pub sets_speeds: bool,
    /// Where the cluster's real draw can be read.
    pub meter: Option<SiteMeter>,
    /// The price file to follow, as the cluster file names it.
    pub prices: Option<String>,
    /// Its unit, if it names none.
    pub price_unit: Option<PriceUnit>,
    /// What picks its series, if it has several.
    pub price_columns: Vec<String>,
    /// Its encoding, if that is not UTF-8.
    pub price_encoding: Option<&'static Encoding>,
    /// Where the controller gets prices by itself, if there is no price file.
    pub feed: Option<Feed>,
    /// How long the planner may hold a job that does not say.
    pub max_delay: Duration,
    /// How much waiting it trades for a saving.
    pub patience: Patience,
    /// Who may pass a blocked job.
    pub backfill: Backfill,
    /// A policy as a replay names it.
    pub policy: String,
    /// Which nodes a job gets, in the same way.
    pub placement: String,
    /// The limit of a job that gives none, in a partition without a maximum.
    pub default_limit: Option<Duration>,
    /// How long a node may be out of reach before its jobs are given up.
    pub node_timeout: Duration,
    /// Whether they then start again at once, as in Slurm, though their first runs may still be at
    /// work.
    pub requeue_on_timeout: bool,
    /// How long a task has between SIGTERM and SIGKILL.
    pub kill_wait: Duration,
    /// The most jobs that may be pending or running.
    pub max_jobs: u32,
    /// The same for one user. Without it, a user may have as many as are then left for others.
    pub max_jobs_per_user: Option<u32>,
    /// The lowest id that a job gets.
    pub first_job_id: u32,
    /// Whether to refuse the jobs of users who are in no account.
    pub require_account: bool,
    /// The age at which an account's usage counts half against its share.
    pub usage_half_life: Duration,
    /// The file of carbon intensity to follow, as the cluster file names it.
    pub carbon: Option<String>,
    /// What picks its series.
    pub carbon_columns: Vec<String>,
    /// What the planner minimises.
    pub objective: Objective,
    /// Set if jobs go by a weighted priority.
    pub weights: Option<Weights>,
    /// The seats of each licence.
    pub licenses: BTreeMap<String, u32>,
    /// The site's commands on its nodes.
    pub hooks: Hooks,
    /// How long records stay in the controller's state after their end. Without it, for ever.
    pub keep_history: Option<Duration>,
    /// The directory that they go to then, as the cluster file names it.
    pub archive: Option<String>,
    /// Set if the file says which jobs of a steered Slurm opt in.
    pub opt_in: Option<OptIn>,
}

/// It gives a number of kW.
#[derive(Clone, Debug)]
pub enum SiteMeter {
    /// The words of a command that prints that.
    Command(Vec<String>),
    /// An address that answers with it.
    Url(String),
}

/// Prices that a controller fetches.
#[derive(Clone, Debug)]
pub struct Feed {
    /// From whom.
    pub source: PriceService,
    /// For which bidding zone.
    pub zone: String,
    /// A mirror's address, in place of the service's own.
    pub url: Option<String>,
    /// The file with ENTSO-E's token, as the cluster file names it.
    pub token_file: Option<String>,
    /// How often it checks whether prices are missing.
    pub every: Duration,
}

/// How the nodes of one group are run.
#[derive(Clone, Debug, Default)]
pub struct NodeOperation {
    /// Their names, as a host list.
    pub names: String,
    /// Whether they are never switched off.
    pub keep_on: bool,
    /// What `--constraint` chooses by: their features, and the values of their labels.
    pub features: Vec<String>,
    /// The device file of each GPU, unless the agent is to find them.
    pub gpu_devices: Vec<String>,
}

impl Operation {
    /// The longest that a live job may be held. Prices further ahead would be guesswork.
    pub const LONGEST_DELAY: Duration = Duration::from_seconds(7 * 86_400);
}

impl Builder<'_> {
    pub(super) fn operation(
        &self,
        file: &schema::File,
        cluster: &Cluster,
    ) -> Result<Operation, Error> {
        let controller = &file.controller;
        let power = &file.power;
        let power_commands = match (&power.off_command, &power.on_command) {
            (None, None) => None,
            (Some(off), Some(on)) => Some([self.command(off)?, self.command(on)?]),
            (Some(one), None) | (None, Some(one)) => {
                return Err(self.error(one.span(), "off_command and on_command must both be given"));
            }
        };
        let mut defaults = (0..)
            .zip(&file.partitions)
            .filter(|(_, partition)| partition.default);
        let default_partition = PartitionId(defaults.next().map_or(0, |(index, _)| index));
        if let Some((_, second)) = defaults.next() {
            return Err(self.error(second.name.span(), "only one partition can be the default"));
        }
        if let Some(delay) = controller
            .max_delay
            .as_ref()
            .filter(|delay| delay.get_ref().0 > Operation::LONGEST_DELAY)
        {
            return Err(self.error(
                delay.span(),
                format!("max_delay is at most {}", Operation::LONGEST_DELAY),
            ));
        }
        if let Some(fetch) = controller.fetch.as_ref()
            && controller.prices.is_some()
        {
            return Err(self.error(
                fetch.span(),
                "prices come from a file or are fetched, not both",
            ));
        }
        let feed = controller
            .fetch
            .as_ref()
            .map(Spanned::get_ref)
            .map(|fetch| Feed {
                source: fetch.source,
                zone: fetch.zone.clone(),
                url: fetch.url.clone(),
                token_file: fetch.token_file.clone(),
                every: fetch
                    .every
                    .map_or(Duration::MINUTE * 20, |every| every.0.max(Duration::SECOND)),
            });
        let groups = file
            .nodes
            .iter()
            .zip(&cluster.groups)
            .map(|(nodes, group)| self.node_operation(nodes, &group.capacity));
        Ok(Operation {
            groups: groups.collect::<Result<_, _>>()?,
            default_partition: (!controller.require_partition).then_some(default_partition),
            power_commands,
            sets_speeds: power.set_speeds,
            meter: self.meter(power)?,
            boot_timeout: power
                .boot_timeout
                .map_or(Duration::MINUTE * 10, |timeout| timeout.0),
            prices: controller.prices.clone(),
            price_unit: self.word(&controller.price_unit, "price unit")?,
            price_encoding: (controller.price_encoding.as_ref())
                .map(|name| {
                    parse_encoding(name.get_ref()).map_err(|cause| self.error(name.span(), cause))
                })
                .transpose()?,
            feed,
            price_columns: controller.price_column.0.clone(),
            max_delay: controller
                .max_delay
                .as_ref()
                .map_or(Duration::DAY, |delay| delay.get_ref().0),
            patience: self
                .word(&controller.patience, "patience: low, normal or high")?
                .unwrap_or_default(),
            backfill: self
                .word(&controller.backfill, "backfill rule")?
                .unwrap_or_default(),
            policy: self.stage(
                &controller.policy,
                "policy",
                &["planner", "always-on", "power-down", "slow", "planner-slow"],
            )?,
            placement: self.stage(&controller.placement, "placement rule", Placement::VARIANTS)?,
            default_limit: controller
                .default_limit
                .map(|limit| limit.0)
                .filter(|&limit| limit > Duration::ZERO),
            node_timeout: controller
                .node_timeout
                .map_or(Duration::MINUTE * 5, |timeout| timeout.0),
            kill_wait: controller
                .kill_wait
                .map_or(Duration::SECOND * 30, |wait| wait.0),
            max_jobs: controller.max_jobs.unwrap_or(2_000_000),
            max_jobs_per_user: controller.max_jobs_per_user,
            requeue_on_timeout: controller.requeue_on_timeout,
            first_job_id: controller.first_job_id.unwrap_or(1).max(1),
            require_account: controller.require_account,
            usage_half_life: controller
                .usage_half_life
                .map_or(Duration::DAY * 7, |life| life.0.max(Duration::MINUTE)),
            carbon: controller.carbon.clone(),
            carbon_columns: controller.carbon_column.0.clone(),
            objective: self.objective(controller)?,
            weights: file.priority.as_ref().map(schema::Priority::weights),
            partitions: self.partition_operations(file)?,
            licenses: self.licenses(file)?,
            hooks: self.hooks(&file.hooks)?,
            keep_history: self.keep_history(&file.history)?,
            archive: file.history.archive.clone(),
            opt_in: file
                .steering
                .as_ref()
                .map(|own| self.opt_in(own))
                .transpose()?,
        })
    }

    /// A slip like "30m" for months must not empty the history.
    fn keep_history(&self, history: &schema::History) -> Result<Option<Duration>, Error> {
        match &history.keep {
            Some(keep) if keep.get_ref().0 < Duration::DAY => Err(self.error(
                keep.span(),
                "history is kept for at least 1d; a year is 365d",
            )),
            keep => Ok(keep.as_ref().map(|own| own.get_ref().0)),
        }
    }

    fn meter(&self, power: &super::power::Section) -> Result<Option<SiteMeter>, Error> {
        let is_http = |url: &str| url.starts_with("http://") || url.starts_with("https://");
        match (&power.meter_command, &power.meter_url) {
            (None, None) => Ok(None),
            (Some(command), None) => Ok(Some(SiteMeter::Command(self.command(command)?))),
            (None, Some(url)) if is_http(url.get_ref()) => {
                Ok(Some(SiteMeter::Url(url.get_ref().clone())))
            }
            (None, Some(url)) => {
                Err(self.error(url.span(), "meter_url begins with http:// or https://"))
            }
            (Some(_), Some(url)) => {
                Err(self.error(url.span(), "give meter_command or meter_url, not both"))
            }
        }
    }

    fn objective(&self, controller: &schema::Controller) -> Result<Objective, Error> {
        let goal = controller.minimise.as_ref();
        let (objective, place) = match (
            goal.filter(|own| *own.get_ref() == Goal::Carbon),
            &controller.carbon_price,
        ) {
            (None, None) => return Ok(Objective::Money),
            (Some(goal), None) => (Objective::Carbon, goal.span()),
            (None, Some(price)) => (
                Objective::Both {
                    per_tonne: price.get_ref().0,
                },
                price.span(),
            ),
            (Some(goal), Some(_)) => {
                return Err(self.error(
                    goal.span(),
                    "either minimise carbon or give it a price, not both",
                ));
            }
        };
        match controller.carbon {
            Some(_) => Ok(objective),
            None => Err(self.error(
                place,
                "this needs a file of carbon intensity; add a line like carbon = \"carbon.csv\"",
            )),
        }
    }

    fn node_operation(
        &self,
        nodes: &schema::Nodes,
        capacity: &Resources,
    ) -> Result<NodeOperation, Error> {
        let gpus = capacity[Slot::GPU] / Resources::WHOLE;
        if let Some(devices) = nodes
            .gpu_devices
            .as_ref()
            .filter(|devices| devices.get_ref().len() as u64 != gpus)
        {
            let cause = format!(
                "gpu_devices lists {}, but these nodes have {gpus} GPUs",
                devices.get_ref().len()
            );
            return Err(self.error(devices.span(), cause));
        }
        let features = nodes
            .features
            .iter()
            .chain(&nodes.gpu_model)
            .chain(nodes.labels.values());
        Ok(NodeOperation {
            names: nodes.names.get_ref().clone(),
            keep_on: nodes.keep_on,
            features: features.cloned().collect(),
            gpu_devices: nodes
                .gpu_devices
                .clone()
                .map(Spanned::into_inner)
                .unwrap_or_default(),
        })
    }

    pub(super) fn command(&self, text: &Spanned<String>) -> Result<Vec<String>, Error> {
        let words = shlex::split(text.get_ref()).filter(|words| !words.is_empty());
        words.ok_or_else(|| self.error(text.span(), "the command is blank, or has an open quote"))
    }

    /// One of `names`, of which the first is the default, or else a model's directory.
    fn stage(
        &self,
        text: &Option<Spanned<String>>,
        what: &str,
        names: &[&str],
    ) -> Result<String, Error> {
        let is_known = |name: &str| {
            name.strip_prefix("learned")
                .map_or(names.contains(&name), |rest| {
                    rest.len() > 1 && rest.starts_with(':')
                })
        };
        match text {
            Some(text) if is_known(text.get_ref()) => Ok(text.get_ref().clone()),
            Some(text) => Err(self.error(
                text.span(),
                format!("{} is not a {what}", quoted(text.get_ref())),
            )),
            None => Ok(names[0].into()),
        }
    }

    pub(super) fn word<T: FromStr>(
        &self,
        text: &Option<Spanned<String>>,
        what: &str,
    ) -> Result<Option<T>, Error> {
        let parse = |text: &Spanned<String>| {
            text.get_ref().parse().map_err(|_| {
                self.error(
                    text.span(),
                    format!("{} is not a {what}", quoted(text.get_ref())),
                )
            })
        };
        text.as_ref().map(parse).transpose()
    }
}
