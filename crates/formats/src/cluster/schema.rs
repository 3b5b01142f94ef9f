//! The keys of the cluster file, exactly as it is written.

use std::collections::BTreeMap;

use jiff::tz::TimeZone;
use serde::Deserialize;
use toml::{Spanned, Value};

use super::speed::{Curve, Slowdown};
use crate::parse_zone;
use crate::scalars::{Amount, Span, Version};
use crate::sharing::{LocalityEntry, QueueEntry, SharingEntry};

#[derive(Deserialize)]
#[serde(deny_unknown_fields)]
pub(super) struct File {
    #[serde(rename = "version")]
    _version: Option<Version>,
    pub(super) name: Option<Spanned<String>>,
    pub(super) timezone: Option<Zone>,
    #[serde(default)]
    pub(super) assumed_watts: bool,
    #[serde(default)]
    pub(super) nodes: Vec<Nodes>,
    #[serde(default)]
    pub(super) partitions: Vec<Partition>,
    #[serde(default)]
    pub(super) power: super::power::Section,
    #[serde(default)]
    pub(super) controller: Controller,
    #[serde(default)]
    pub(super) worth: Worth,
    pub(super) priority: Option<Priority>,
    #[serde(default)]
    pub(super) licenses: BTreeMap<Spanned<String>, u32>,
    #[serde(default)]
    pub(super) hooks: Commands,
    #[serde(default)]
    pub(super) history: History,
    pub(super) steering: Option<Steering>,
    pub(super) tariff: Option<Spanned<super::tariff::Section>>,
    #[serde(default)]
    pub(super) extended_resources: Vec<Spanned<String>>,
    pub(super) topology_levels: Option<Spanned<Vec<String>>>,
    #[serde(default)]
    pub(super) queues: Vec<Spanned<QueueEntry>>,
    #[serde(default)]
    pub(super) job_classes: Vec<Spanned<JobClass>>,
    pub(super) sharing: Option<Spanned<SharingEntry>>,
}

#[derive(Default, Deserialize)]
#[serde(deny_unknown_fields)]
pub(super) struct Worth {
    pub(super) node_hour: Option<Amount>,
    pub(super) gpu_hour: Option<Amount>,
}

#[derive(Deserialize)]
#[serde(deny_unknown_fields)]
pub(super) struct JobClass {
    pub(super) priority: Option<i32>,
    pub(super) preemptible: Option<bool>,
    pub(super) pause_cost: Option<Span>,
    pub(super) max_slowdown: Option<Slowdown>,
    #[serde(default)]
    pub(super) topology: LocalityEntry,
    #[serde(default)]
    pub(super) users: Vec<String>,
    #[serde(default)]
    pub(super) accounts: Vec<String>,
    #[serde(default)]
    pub(super) qos: Vec<String>,
    #[serde(default)]
    pub(super) partitions: Vec<String>,
    #[serde(default)]
    pub(super) default: bool,
}

#[derive(Deserialize)]
#[serde(deny_unknown_fields)]
pub(super) struct Nodes {
    pub(super) names: Spanned<String>,
    pub(super) resources: Spanned<BTreeMap<String, Spanned<Value>>>,
    pub(super) watts: Option<Spanned<Watts>>,
    #[serde(default)]
    pub(super) draw: Draw,
    pub(super) cpu_curve: Option<Curve>,
    pub(super) gpu_curve: Option<Curve>,
    pub(super) boot: Option<Span>,
    pub(super) price_per_hour: Option<Amount>,
    #[serde(default)]
    pub(super) labels: BTreeMap<String, String>,
    pub(super) gpu_model: Option<String>,
    pub(super) cpu_model: Option<Spanned<String>>,
    #[serde(default)]
    pub(super) keep_on: bool,
    #[serde(default)]
    pub(super) features: Vec<String>,
    pub(super) gpu_devices: Option<Spanned<Vec<String>>>,
    pub(super) gpu_memory: Option<Spanned<Value>>,
}

impl Nodes {
    pub(super) fn gives_watts(&self) -> bool {
        let watts = self.watts.as_ref().map(Spanned::get_ref);
        watts.is_some_and(|watts| watts.busy.and(watts.idle).is_some())
    }
}

#[derive(Clone, Copy, Default, Deserialize)]
#[serde(deny_unknown_fields)]
pub(super) struct Watts {
    pub(super) busy: Option<Amount>,
    pub(super) idle: Option<Amount>,
    pub(super) off: Option<Amount>,
    pub(super) per_gpu: Option<Amount>,
}

#[derive(Clone, Copy, Default, Deserialize)]
#[serde(rename_all = "lowercase")]
pub(super) enum Draw {
    #[default]
    Step,
    Linear,
}

#[derive(Deserialize)]
#[serde(deny_unknown_fields)]
pub(super) struct Partition {
    pub(super) name: Spanned<String>,
    pub(super) nodes: Spanned<String>,
    pub(super) max_time: Option<Spanned<Span>>,
    pub(super) default_time: Option<Spanned<Span>>,
    pub(super) default_memory_per_cpu: Option<Spanned<Value>>,
    pub(super) priority: Option<u32>,
    pub(super) pause_cost: Option<Span>,
    pub(super) max_slowdown: Option<Slowdown>,
    #[serde(default)]
    pub(super) default: bool,
    pub(super) state: Option<Spanned<String>>,
    #[serde(default)]
    pub(super) allow_accounts: Vec<String>,
    #[serde(default)]
    pub(super) deny_accounts: Vec<String>,
    #[serde(default)]
    pub(super) allow_qos: Vec<String>,
    #[serde(default)]
    pub(super) deny_qos: Vec<String>,
    pub(super) qos: Option<String>,
    pub(super) min_nodes: Option<u32>,
    pub(super) max_nodes: Option<u32>,
}

#[derive(Default, Deserialize)]
#[serde(deny_unknown_fields)]
pub(super) struct Controller {
    pub(super) prices: Option<String>,
    pub(super) price_unit: Option<Spanned<String>>,
    #[serde(default)]
    pub(super) price_column: Names,
    pub(super) price_encoding: Option<Spanned<String>>,
    pub(super) fetch: Option<Spanned<Fetch>>,
    pub(super) max_delay: Option<Spanned<Span>>,
    pub(super) patience: Option<Spanned<String>>,
    pub(super) backfill: Option<Spanned<String>>,
    pub(super) policy: Option<Spanned<String>>,
    pub(super) placement: Option<Spanned<String>>,
    pub(super) default_limit: Option<Span>,
    pub(super) node_timeout: Option<Span>,
    #[serde(default)]
    pub(super) requeue_on_timeout: bool,
    pub(super) kill_wait: Option<Span>,
    pub(super) max_jobs: Option<u32>,
    pub(super) max_jobs_per_user: Option<u32>,
    pub(super) first_job_id: Option<u32>,
    #[serde(default)]
    pub(super) require_account: bool,
    #[serde(default)]
    pub(super) require_partition: bool,
    pub(super) usage_half_life: Option<Span>,
    pub(super) carbon: Option<String>,
    #[serde(default)]
    pub(super) carbon_column: Names,
    #[serde(alias = "minimize")]
    pub(super) minimise: Option<Spanned<Goal>>,
    pub(super) carbon_price: Option<Spanned<Amount>>,
}

#[derive(Clone, Copy, PartialEq, Deserialize)]
#[serde(rename_all = "lowercase")]
pub(super) enum Goal {
    Money,
    Carbon,
}

/// One name, or a list of them.
#[derive(Default, Deserialize)]
#[serde(try_from = "Value")]
pub(super) struct Names(pub(super) Vec<String>);

impl TryFrom<Value> for Names {
    type Error = &'static str;

    fn try_from(value: Value) -> Result<Names, &'static str> {
        match value {
            Value::String(name) => Ok(Names(vec![name])),
            list => list
                .try_into()
                .map(Names)
                .or(Err("expected a name in quotes, or a list of them")),
        }
    }
}

#[derive(Deserialize)]
#[serde(deny_unknown_fields)]
pub(super) struct Fetch {
    pub(super) source: PriceService,
    pub(super) zone: String,
    pub(super) url: Option<String>,
    pub(super) token_file: Option<String>,
    pub(super) every: Option<Span>,
}

#[derive(Deserialize)]
#[serde(try_from = "String")]
pub(super) struct Zone(pub(super) TimeZone);

impl TryFrom<String> for Zone {
    type Error = String;

    fn try_from(name: String) -> Result<Zone, String> {
        parse_zone(&name).map(Zone)
    }
}

#[derive(Default, Deserialize)]
#[serde(default, deny_unknown_fields)]
pub(super) struct Priority {
    pub(super) age: u32,
    pub(super) size: u32,
    pub(super) fair_share: u32,
    pub(super) partition: u32,
    pub(super) qos: u32,
    pub(super) max_age: Option<Span>,
    pub(super) favor_small: bool,
    pub(super) fair_tree: bool,
    pub(super) period: Option<Span>,
}

#[derive(Default, Deserialize)]
#[serde(deny_unknown_fields)]
pub(super) struct Commands {
    pub(super) prolog: Option<Spanned<String>>,
    pub(super) epilog: Option<Spanned<String>>,
    pub(super) health_check: Option<Spanned<String>>,
    pub(super) health_check_every: Option<Span>,
    pub(super) timeout: Option<Span>,
    pub(super) mail: Option<Spanned<String>>,
}

#[derive(Default, Deserialize)]
#[serde(deny_unknown_fields)]
pub(super) struct History {
    pub(super) keep: Option<Spanned<Span>>,
    pub(super) archive: Option<String>,
}

#[derive(Default, Deserialize)]
#[serde(default, deny_unknown_fields)]
pub(super) struct Steering {
    pub(super) all: bool,
    pub(super) partitions: Vec<String>,
    pub(super) qos: Vec<String>,
    pub(super) accounts: Vec<String>,
    pub(super) comment: Option<Spanned<String>>,
    pub(super) control: Option<Spanned<String>>,
    pub(super) opt_in_file: Option<String>,
}

/// A service that publishes day-ahead prices.
#[derive(
    Clone,
    Copy,
    Debug,
    PartialEq,
    Eq,
    serde::Deserialize,
    strum::Display,
    strum::EnumString,
    strum::VariantNames,
)]
#[serde(rename_all = "kebab-case")]
#[strum(serialize_all = "kebab-case")]
pub enum PriceService {
    /// Fraunhofer ISE's Energy-Charts.
    EnergyCharts,
    /// aWATTar, for Germany and Austria.
    Awattar,
    /// ENTSO-E's Transparency Platform.
    Entsoe,
}
