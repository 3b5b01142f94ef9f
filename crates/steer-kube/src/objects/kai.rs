//! KAI Scheduler's Queue, PodGroup and Topology.

use ebbtide_core::{Queue, Resources, Slot};
use ebbtide_energy::Time;
use ebbtide_formats::parse_duration;
use itertools::Itertools;
use kube::api::DynamicObject;
use serde::Deserialize;
use serde::de::DeserializeOwned;

use super::{Labels, time_of};

/// Fields that KAI's own components write, and those that ask nothing of a scheduler.
const IDLE_FIELDS: [&str; 4] = ["displayName", "parallelism", "completions", "backoffLimit"];

/// Each is read on its own, so that a faulty one stops only its own pods.
#[derive(Clone, Debug, PartialEq)]
pub(crate) struct Custom<Spec> {
    pub(crate) created: Time,
    pub(crate) labels: Labels,
    pub(crate) annotations: Labels,
    pub(crate) spec: Result<Spec, String>,
    /// The paths of the fields that are not honoured.
    pub(crate) unread: Vec<String>,
}

impl<Spec: DeserializeOwned + Default> From<DynamicObject> for Custom<Spec> {
    fn from(DynamicObject { metadata, data, .. }: DynamicObject) -> Custom<Spec> {
        let mut annotations = metadata.annotations.unwrap_or_default();
        annotations.retain(|key, _| crate::names::is_read(key));
        let mut unread = Vec::new();
        let note = |path: serde_ignored::Path| unread.push(path.to_string());
        let spec = data.get("spec").map_or(Ok(Spec::default()), |spec| {
            serde_ignored::deserialize(spec, note)
        });
        unread.retain(|path| !IDLE_FIELDS.contains(&path.as_str()));
        Custom {
            created: time_of(metadata.creation_timestamp.as_ref()).unwrap_or_default(),
            labels: metadata.labels.unwrap_or_default(),
            annotations,
            spec: spec.map_err(|cause| cause.to_string()),
            unread,
        }
    }
}

impl<Spec> Custom<Spec> {
    /// Each like `the field spec.x of the Queue a`, where `name` is `Queue a`.
    pub(crate) fn unhonoured(&self, name: String) -> impl Iterator<Item = String> {
        let fields = self
            .unread
            .iter()
            .map(|path| format!("the field spec.{path}"));
        let all = fields.chain(crate::names::unhonoured(&self.labels, &self.annotations));
        all.map(move |what| format!("{what} of the {name}"))
    }
}

#[derive(Clone, Debug, Default, Deserialize, PartialEq)]
#[serde(default, rename_all = "camelCase")]
pub(crate) struct QueueSpec {
    pub(crate) parent_queue: String,
    priority: Option<i32>,
    preempt_min_runtime: Option<String>,
    reclaim_min_runtime: Option<String>,
    resources: Shares,
}

#[derive(Clone, Debug, Default, Deserialize, PartialEq)]
#[serde(default)]
struct Shares {
    gpu: Share,
    cpu: Share,
    memory: Share,
}

/// As in KAI, a number that is left out is 0, and -1 is no bound.
#[derive(Clone, Debug, Default, Deserialize, PartialEq)]
#[serde(default, rename_all = "camelCase")]
struct Share {
    quota: f64,
    limit: f64,
    over_quota_weight: f64,
}

impl QueueSpec {
    /// As yet without its parent.
    pub(crate) fn queue(&self, name: &str) -> Result<Queue, String> {
        let mut queue = Queue::new(name);
        let Shares { gpu, cpu, memory } = &self.resources;
        // They count GPUs, thousandths of cores and megabytes.
        for (slot, share, unit) in [
            (Slot::GPU, gpu, 1e3),
            (Slot::CPU, cpu, 1.0),
            (Slot::MEMORY, memory, 1e6),
        ] {
            let cap = |amount: f64| {
                if amount < 0.0 {
                    Resources::UNLIMITED
                } else {
                    (amount * unit).round() as u64
                }
            };
            queue.quota[slot] = cap(share.quota);
            queue.limit[slot] = cap(share.limit);
            queue.weight[slot] =
                (share.over_quota_weight.clamp(0.0, 1e9) * Resources::WHOLE as f64).round() as u64;
        }
        queue.priority = self.priority.unwrap_or(queue.priority);
        queue.preempt_min_runtime = self
            .preempt_min_runtime
            .as_deref()
            .map(parse_duration)
            .transpose()?;
        queue.reclaim_min_runtime = self
            .reclaim_min_runtime
            .as_deref()
            .map(parse_duration)
            .transpose()?;
        Ok(queue)
    }
}

/// Here and below, an empty text is one that is not set.
#[derive(Clone, Debug, Default, Deserialize, PartialEq)]
#[serde(default, rename_all = "camelCase")]
pub(crate) struct GroupSpec {
    pub(crate) min_member: u32,
    pub(crate) min_sub_group: Option<u16>,
    pub(crate) queue: String,
    pub(crate) priority_class_name: String,
    pub(crate) preemptibility: String,
    pub(crate) preemption_delay: String,
    pub(crate) staleness_grace_period: String,
    pub(crate) topology_constraint: Constraint,
    pub(crate) sub_groups: Vec<SubgroupSpec>,
}

impl GroupSpec {
    /// The fewest pods with which it can run. Its subgroups must form a tree.
    pub(crate) fn least_pods(&self) -> u32 {
        let of_subgroups = self.least_under("", self.min_sub_group);
        of_subgroups.unwrap_or(self.min_member).max(1)
    }

    /// `None` for a leaf.
    fn least_under(&self, name: &str, wanted: Option<u16>) -> Option<u32> {
        let children = self
            .sub_groups
            .iter()
            .filter(|own| own.parent == name && !own.name.is_empty());
        let sizes = children.map(|own| {
            self.least_under(&own.name, own.min_sub_group)
                .unwrap_or(own.min_member)
        });
        let mut sizes = sizes.sorted().peekable();
        sizes.peek()?;
        Some(
            sizes
                .take(wanted.map_or(usize::MAX, usize::from))
                .fold(0, u32::saturating_add),
        )
    }
}

#[derive(Clone, Debug, Default, Deserialize, PartialEq)]
#[serde(default, rename_all = "camelCase")]
pub(crate) struct SubgroupSpec {
    pub(crate) name: String,
    pub(crate) min_member: u32,
    pub(crate) min_sub_group: Option<u16>,
    pub(crate) parent: String,
    pub(crate) topology_constraint: Constraint,
}

#[derive(Clone, Debug, Default, Deserialize, PartialEq)]
#[serde(default, rename_all = "camelCase")]
pub(crate) struct Constraint {
    pub(crate) topology: String,
    pub(crate) required_topology_level: String,
    pub(crate) preferred_topology_level: String,
}

impl Constraint {
    /// `keys` are those of the required level and of the preferred one.
    pub(crate) fn from_annotations<'a>(
        keys: [&str; 2],
        annotation: impl Fn(&str) -> Option<&'a str>,
    ) -> Constraint {
        let [topology, required_topology_level, preferred_topology_level] =
            [crate::names::TOPOLOGY, keys[0], keys[1]]
                .map(|key| annotation(key).unwrap_or_default().into());
        Constraint {
            topology,
            required_topology_level,
            preferred_topology_level,
        }
    }
}

#[derive(Clone, Debug, Default, Deserialize, PartialEq)]
#[serde(default)]
pub(crate) struct TopologySpec {
    levels: Vec<Level>,
}

#[derive(Clone, Debug, Deserialize, PartialEq)]
#[serde(rename_all = "camelCase")]
struct Level {
    node_label: String,
    alias: Option<String>,
}

impl TopologySpec {
    /// The position of the level with this label or alias.
    pub(crate) fn position(&self, name: &str) -> Option<usize> {
        let mut levels = self.levels.iter();
        levels.position(|own| own.node_label == name || own.alias.as_deref() == Some(name))
    }

    /// Widest first.
    pub(crate) fn labels(&self) -> Vec<String> {
        self.levels
            .iter()
            .map(|level| level.node_label.clone())
            .collect()
    }
}
