//! Queues and their rules, which the cluster file and snapshots write alike.

use std::collections::BTreeMap;

use ebbtide_core::{
    History, Locality, MinRuntimeFrom, NodeGroup, Queue, QueueId, ResourceNames, Resources,
    Sharing, Slot, Topology, Window,
};
use ebbtide_energy::Duration;
use jiff::tz::TimeZone;
use rustc_hash::FxHashMap;
use serde::Deserialize;
use toml::Value;

use crate::error::quoted;
use crate::scalars::{self, Amount, Patience, Span};

const MAX_QUEUES: usize = 1000;
const MAX_DEPTH: usize = 64;

#[derive(Deserialize)]
#[serde(deny_unknown_fields)]
pub(crate) struct QueueEntry {
    pub(crate) name: String,
    parent: Option<String>,
    #[serde(default)]
    quota: BTreeMap<String, Value>,
    #[serde(default)]
    limit: BTreeMap<String, Value>,
    /// One number for all resources, or a table.
    weight: Option<Value>,
    priority: Option<i32>,
    preempt_min_runtime: Option<Span>,
    reclaim_min_runtime: Option<Span>,
    /// Only in a snapshot.
    #[serde(default)]
    pub(crate) usage: BTreeMap<String, Amount>,
    /// These five only in a cluster file.
    #[serde(default)]
    pub(crate) users: Vec<String>,
    #[serde(default)]
    pub(crate) accounts: Vec<String>,
    #[serde(default)]
    pub(crate) qos: Vec<String>,
    #[serde(default)]
    pub(crate) partitions: Vec<String>,
    #[serde(default)]
    pub(crate) default: bool,
}

#[derive(Default, Deserialize)]
#[serde(deny_unknown_fields)]
pub(crate) struct SharingEntry {
    history: Option<HistoryEntry>,
    history_weight: Option<Amount>,
    consolidation_victims: Option<i64>,
    reclaim_margin: Option<Amount>,
    min_runtime_from: Option<RuntimeFrom>,
    stale_after: Option<Patience>,
    starvation_limit: Option<Patience>,
    keep_room_after: Option<Patience>,
}

#[derive(Deserialize)]
#[serde(deny_unknown_fields)]
struct HistoryEntry {
    /// A duration, or `"month"`.
    window: Option<Value>,
    #[serde(default)]
    tumbling: bool,
    /// In place of a window: the times at which usage is forgotten.
    cron: Option<String>,
    half_life: Option<Span>,
}

#[derive(Deserialize)]
#[serde(rename_all = "lowercase")]
enum RuntimeFrom {
    Fork,
    Leaf,
}

#[derive(Default, Deserialize)]
#[serde(deny_unknown_fields)]
pub(crate) struct LocalityEntry {
    required: Option<String>,
    preferred: Option<String>,
}

impl LocalityEntry {
    pub(crate) fn resolve(&self, topology: &Topology) -> Result<Locality, String> {
        let level = |label: &String| {
            topology
                .level(label)
                .ok_or_else(|| format!("the level {} is not in topology_levels", quoted(label)))
        };
        let [required, preferred] =
            [&self.required, &self.preferred].map(|label| label.as_ref().map(level).transpose());
        Ok(Locality {
            required: required?,
            preferred: preferred?,
        })
    }
}

impl SharingEntry {
    /// The rules, as yet without queues.
    pub(crate) fn rules(&self, zone: &TimeZone) -> Result<Sharing, String> {
        let mut rules = Sharing {
            history: self
                .history
                .as_ref()
                .map(|history| history.resolve(zone))
                .transpose()?,
            ..Sharing::default()
        };
        rules.history_weight = self
            .history_weight
            .map_or(rules.history_weight, |weight| weight.0);
        // As in KAI, a negative number lifts the bound.
        rules.consolidation_victims = self
            .consolidation_victims
            .map_or(rules.consolidation_victims, |most| {
                most.try_into().unwrap_or(u32::MAX)
            });
        rules.reclaim_margin = self
            .reclaim_margin
            .map_or(rules.reclaim_margin, |margin| margin.0);
        if let Some(RuntimeFrom::Leaf) = self.min_runtime_from {
            rules.min_runtime_from = MinRuntimeFrom::Leaf;
        }
        rules.stale_after = self.stale_after.map_or(rules.stale_after, |after| after.0);
        rules.starvation_limit = self
            .starvation_limit
            .map_or(rules.starvation_limit, |limit| limit.0);
        rules.keep_room_after = self.keep_room_after.map(|after| after.0);
        match () {
            _ if rules.reclaim_margin < 1.0 => Err("reclaim_margin must be at least 1".into()),
            _ if rules.starvation_limit == Duration::ZERO => {
                Err("starvation_limit is zero, so no job could ever be evicted; give a duration or \"never\""
                    .into())
            }
            _ => Ok(rules),
        }
    }
}

impl HistoryEntry {
    fn resolve(&self, zone: &TimeZone) -> Result<History, String> {
        let window = match &self.window {
            None if let Some(text) = &self.cron => {
                let times = text
                    .parse()
                    .map_err(|cause| format!("the history's cron is {}: {cause}", quoted(text)))?;
                Window::Cron(Box::new(times), zone.clone())
            }
            Some(_) if self.cron.is_some() => {
                return Err("give the history a window or a cron, not both".into());
            }
            Some(word) if word.as_str() == Some("month") => Window::Monthly(zone.clone()),
            written => match written
                .clone()
                .map_or(Ok(Span(Duration::DAY * 7)), Span::try_from)?
                .0
            {
                length if length < Duration::HOUR => {
                    return Err("the history's window must be an hour or more".into());
                }
                length if self.tumbling => Window::Tumbling(length),
                length => Window::Sliding(length),
            },
        };
        match self.half_life.map(|half_life| half_life.0) {
            Some(Duration::ZERO) => Err("half_life is zero; leave it out for no decay".into()),
            half_life => Ok(History { window, half_life }),
        }
    }
}

/// Reads the queues of one file.
pub(crate) struct Queues<'a> {
    pub(crate) entries: Vec<&'a QueueEntry>,
    pub(crate) groups: &'a [NodeGroup],
    pub(crate) read_memory: fn(&Value) -> Result<u64, String>,
}

impl Queues<'_> {
    /// Adds the queues to `rules`. An error comes with the position of the queue that it names.
    pub(crate) fn add_to(&self, rules: &mut Sharing) -> Result<(), (usize, String)> {
        let at = |index: usize| {
            move |cause| {
                (
                    index,
                    format!(
                        "in the queue {}, {cause}",
                        quoted(&self.entries[index].name)
                    ),
                )
            }
        };
        let mut ids = FxHashMap::default();
        for (index, entry) in self.entries.iter().enumerate() {
            match ids.insert(entry.name.as_str(), QueueId(index as u32)) {
                _ if index == MAX_QUEUES => {
                    return Err((index, format!("a cluster has at most {MAX_QUEUES} queues")));
                }
                _ if entry.name.trim().is_empty() => {
                    return Err((index, "a queue's name is blank".into()));
                }
                Some(_) => {
                    return Err((
                        index,
                        format!("the queue {} is listed twice", quoted(&entry.name)),
                    ));
                }
                None => {}
            }
            let weights = entry
                .weight
                .iter()
                .filter_map(Value::as_table)
                .flat_map(|table| table.keys());
            let mut names = entry
                .quota
                .keys()
                .chain(entry.limit.keys())
                .chain(entry.usage.keys())
                .chain(weights);
            names
                .try_for_each(|name| self.declare(&mut rules.resource_names, name))
                .map_err(at(index))?;
        }
        for (index, entry) in self.entries.iter().enumerate() {
            let mut queue = self
                .queue(entry, &rules.resource_names)
                .map_err(at(index))?;
            let find = |name: &String| {
                ids.get(name.as_str())
                    .copied()
                    .ok_or_else(|| format!("the parent {} does not exist", quoted(name)))
            };
            queue.parent = entry
                .parent
                .as_ref()
                .map(find)
                .transpose()
                .map_err(at(index))?;
            rules.queues.push(queue);
        }
        (0..rules.queues.len()).try_for_each(|index| {
            check_ancestry(&rules.queues, index).map_err(|cause| (index, cause))
        })
    }

    /// Whether any queue has a quota of this.
    pub(crate) fn any_quota_of(&self, name: &str) -> bool {
        self.entries
            .iter()
            .any(|entry| entry.quota.contains_key(name))
    }

    fn declare(&self, names: &mut ResourceNames, name: &str) -> Result<(), String> {
        match name.strip_prefix(Sharing::MODEL_PREFIX) {
            None if names.slot(name).is_ok() => Ok(()),
            None => Err(format!(
                "{} is not cpu, memory, gpu or a model like \"gpu:A100\", which are all that queues count",
                quoted(name)
            )),
            Some(model)
                if self
                    .groups
                    .iter()
                    .all(|group| group.gpu_model() != Some(model)) =>
            {
                Err(format!("no node has the gpu_model {}", quoted(model)))
            }
            Some(_) => names
                .declare(name)
                .map(drop)
                .map_err(|cause| cause.to_string()),
        }
    }

    fn queue(&self, entry: &QueueEntry, names: &ResourceNames) -> Result<Queue, String> {
        let mut queue = Queue::new(&entry.name);
        let mut quota_of_models = 0_u64;
        for (slot, name) in names.iter() {
            let cap = |value: &Value| match (value.as_str(), scalars::number(value)) {
                (Some("unlimited"), _) | (_, Some(-1.0)) => Ok(Resources::UNLIMITED),
                _ if slot == Slot::MEMORY => (self.read_memory)(value),
                _ => scalars::thousandths(value),
            };
            let [quota, limit] =
                [&entry.quota, &entry.limit].map(|caps| caps.get(name).map(cap).transpose());
            let quota = quota?;
            let limit = limit?;
            let is_model = slot > Slot::GPU;
            // Capping a model for one queue must not take every queue's right to it away.
            queue.quota[slot] = quota.unwrap_or(if is_model && !self.any_quota_of(name) {
                Resources::UNLIMITED
            } else {
                0
            });
            queue.limit[slot] = limit.unwrap_or(Resources::UNLIMITED);
            if is_model {
                quota_of_models = quota_of_models.saturating_add(quota.unwrap_or(0));
            }
            let weight = entry.weight.as_ref().and_then(|weight| {
                weight
                    .as_table()
                    .map_or(Some(weight), |table| table.get(name))
            });
            let otherwise = if is_model {
                queue.weight[Slot::GPU]
            } else {
                Resources::WHOLE
            };
            queue.weight[slot] = weight.map_or(Ok(otherwise), scalars::thousandths)?;
            match entry.usage.get(name) {
                Some(&Amount(share)) if share > 1.0 => {
                    return Err(format!(
                        "the usage of {name} is {share}, not a share from 0 to 1"
                    ));
                }
                usage => queue.past_usage.extend(usage.map(|share| (slot, share.0))),
            }
        }
        if !entry.quota.contains_key("gpu") {
            queue.quota[Slot::GPU] = quota_of_models;
        }
        queue.priority = entry.priority.unwrap_or(queue.priority);
        queue.preempt_min_runtime = entry.preempt_min_runtime.map(|runtime| runtime.0);
        queue.reclaim_min_runtime = entry.reclaim_min_runtime.map(|runtime| runtime.0);
        Ok(queue)
    }
}

fn check_ancestry(queues: &[Queue], first: usize) -> Result<(), String> {
    let ancestors = std::iter::successors(Some(first), |&index| {
        queues[index].parent.map(|parent| parent.0 as usize)
    });
    let path: Vec<usize> = ancestors.take(MAX_DEPTH + 1).collect();
    match (1..path.len()).find_map(|end| {
        Some((
            path[..end].iter().position(|&index| index == path[end])?,
            end,
        ))
    }) {
        Some((start, end)) => {
            let names: Vec<String> = path[start..=end]
                .iter()
                .map(|&index| quoted(&queues[index].name))
                .collect();
            Err(format!(
                "the parents of queues form a cycle: {}",
                names.join(" is under ")
            ))
        }
        None if path.len() > MAX_DEPTH => Err(format!(
            "the queue {} is in a cycle of parents, or more than {MAX_DEPTH} levels deep",
            quoted(&queues[first].name)
        )),
        None => Ok(()),
    }
}

/// One of the queue's children, which keeps it from holding jobs.
pub(crate) fn child_of(queues: &[Queue], id: QueueId) -> Option<&Queue> {
    queues.iter().find(|queue| queue.parent == Some(id))
}
