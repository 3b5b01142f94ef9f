//! What holds for all of a job's pods: its queue, its priority, its minimum and its shape as a
//! gang.

use std::sync::Arc;

use ebbtide_core::{Job, Locality, QueueId, Subgroup};
use ebbtide_energy::{Duration, Time};
use ebbtide_formats::{Operation, parse_duration};

use super::inventory::Inventory;
use crate::names;
use crate::objects::{Constraint, Custom, GroupSpec, Objects, Pod};
use crate::workload::{Roles, Workload};

/// KAI's classes, for a cluster that has not installed them.
const USUAL_CLASSES: [(&str, i32); 4] = [
    ("train", 50),
    ("build-preemptible", 75),
    ("build", 100),
    ("inference", 125),
];
/// From this priority on, a job is not preemptible unless it says so.
const FIRM_PRIORITY: i32 = 100;

pub(super) const FOR_EVER: Duration = Duration::from_seconds(3650 * 86_400);

/// Where a job's terms are written. Of several places, the earlier counts.
pub(super) struct Sources<'a> {
    pub(super) group: Option<(&'a Custom<GroupSpec>, &'a GroupSpec)>,
    pub(super) workload: &'a Workload,
    /// Its first.
    pub(super) pod: &'a Pod,
}

/// How a job's pods are divided.
#[derive(Default)]
pub(super) struct Division {
    /// One for each of the job's subgroups.
    pub(super) names: Vec<String>,
    /// How many pods it needs in all.
    pub(super) least: u32,
    segments: Option<Segments>,
    /// Set if its owner says which subgroup each pod is in.
    pub(super) roles: Option<Arc<Roles>>,
    /// Until then it evicts nobody.
    pub(super) patient_until: Time,
    /// How long it may run below its minimum, if it has its own say.
    pub(super) grace: Option<Duration>,
}

/// Workers that form subgroups by their index.
#[derive(Clone, Copy)]
struct Segments {
    size: u32,
    locality: Locality,
    /// The first this many must run together, and the rest are elastic.
    least_workers: u32,
}

impl Sources<'_> {
    pub(super) fn label(&self, key: &str) -> Option<&str> {
        let group = self.group.and_then(|(object, _)| object.labels.get(key));
        group
            .or(self.workload.labels.get(key))
            .or(self.pod.spec.labels.get(key))
            .map(String::as_str)
    }

    pub(super) fn annotation(&self, key: &str) -> Option<&str> {
        let group = self
            .group
            .and_then(|(object, _)| object.annotations.get(key));
        group
            .or(self.workload.annotations.get(key))
            .or(self.pod.spec.annotations.get(key))
            .map(String::as_str)
    }

    fn setting(&self, field: fn(&GroupSpec) -> &String, label: &str) -> Option<&str> {
        self.group
            .map(|(_, spec)| field(spec).as_str())
            .filter(|text| !text.is_empty())
            .or(self.label(label))
    }

    fn duration(
        &self,
        field: fn(&GroupSpec) -> &String,
        key: &str,
    ) -> Result<Option<Duration>, String> {
        let text = self
            .group
            .map(|(_, spec)| field(spec).as_str())
            .filter(|text| !text.is_empty());
        let read = |text: &str| {
            if key == names::STALENESS_GRACE && text.starts_with('-') {
                return Ok(FOR_EVER);
            }
            parse_duration(text).map_err(|cause| format!("Its {key} is faulty: {cause}."))
        };
        text.or(self.annotation(key)).map(read).transpose()
    }

    /// The name of the queue that it asks for.
    pub(super) fn queue_name(&self) -> Option<&str> {
        self.setting(|group| &group.queue, names::QUEUE)
    }

    fn constraint(&self, keys: [&str; 2]) -> Constraint {
        Constraint::from_annotations(keys, |key| self.annotation(key))
    }

    pub(super) fn queue(&self, inventory: &Inventory) -> Result<QueueId, String> {
        inventory.queue(self.queue_name())
    }

    /// Fills in all but the job's tasks. An error is a sentence for its owner.
    pub(super) fn describe(
        &self,
        job: &mut Job,
        pods: &[&Pod],
        inventory: &Inventory,
        objects: &Objects,
    ) -> Result<Division, String> {
        job.queue = self.queue(inventory)?;
        job.priority = self.priority(inventory, objects)?;
        job.preemptible = match self.setting(|group| &group.preemptibility, names::PREEMPTIBILITY) {
            Some("preemptible") => true,
            Some("non-preemptible") => false,
            Some(other) => {
                return Err(format!(
                    "Its preemptibility is {other:?}, not preemptible or non-preemptible."
                ));
            }
            None => !inventory.has_queues() || job.priority < FIRM_PRIORITY,
        };
        let delay = self
            .annotation(names::MAX_DELAY)
            .map(parse_duration)
            .transpose();
        let delay =
            delay.map_err(|cause| format!("Its {} is faulty: {cause}.", names::MAX_DELAY))?;
        let delay = delay.unwrap_or_default().min(Operation::LONGEST_DELAY);
        job.max_delay = Some(self.workload.safe_delay(
            delay,
            self.pod.created,
            self.pod.spec.limit,
        ));
        job.limit = self.pod.spec.limit;
        let mut division = match (self.group, &self.workload.roles) {
            (Some((_, group)), _) => divide_group(job, group, inventory)?,
            (None, Some(roles)) => Division {
                roles: Some(roles.clone()),
                ..divide_group(job, &roles.group, inventory)?
            },
            (None, None) => self.divide_workload(job, pods, inventory)?,
        };
        division.grace = self.duration(
            |group| &group.staleness_grace_period,
            names::STALENESS_GRACE,
        )?;
        // Its newest pod stands for its last eviction, after which KAI counts afresh.
        let patience = self.duration(|group| &group.preemption_delay, names::PREEMPTION_DELAY)?;
        let newest = pods.iter().map(|pod| pod.created).max();
        division.patient_until = match pods.iter().any(|pod| pod.spec.never_evicts) {
            true => Time::NEVER,
            false => newest
                .zip(patience)
                .map(|(since, delay)| since + delay)
                .unwrap_or_default(),
        };
        Ok(division)
    }

    fn priority(&self, inventory: &Inventory, objects: &Objects) -> Result<i32, String> {
        let usual = if self.workload.is_service {
            "inference"
        } else {
            "train"
        };
        let name = match self.setting(|group| &group.priority_class_name, names::PRIORITY_CLASS) {
            Some(name) => name,
            None if self.pod.spec.priority_class.is_some() || !inventory.has_queues() => {
                return Ok(self.pod.spec.priority);
            }
            None => usual,
        };
        let built_in = USUAL_CLASSES
            .iter()
            .find(|(known, _)| *known == name)
            .map(|(_, value)| value);
        let value = objects.priority_classes.items.get(name).or(built_in);
        value
            .copied()
            .ok_or(format!("The PriorityClass {name} does not exist."))
    }

    fn divide_workload(
        &self,
        job: &mut Job,
        pods: &[&Pod],
        inventory: &Inventory,
    ) -> Result<Division, String> {
        let least = self
            .workload
            .gang
            .as_ref()
            .map_or(1, |&(_, minimum)| minimum);
        job.locality = inventory.locality(&self.constraint(names::PLACEMENT))?;
        job.minimum = Some(least);
        // It may be on the workers' template alone.
        let segmented = pods
            .iter()
            .map(|pod| Sources { pod, ..*self })
            .find(|each| each.annotation(names::SEGMENT_SIZE).is_some());
        let Some(sources) = segmented else {
            return Ok(Division {
                least,
                ..Division::default()
            });
        };
        let size = sources
            .annotation(names::SEGMENT_SIZE)
            .and_then(|text| text.parse().ok())
            .filter(|&size| size > 0);
        let size = size.ok_or(format!(
            "Its {} is not a number of pods.",
            names::SEGMENT_SIZE
        ))?;
        let locality = inventory.locality(&sources.constraint(names::SEGMENT_PLACEMENT))?;
        job.minimum = None;
        let least_workers =
            least.saturating_sub(pods.iter().filter(|pod| is_leader(pod)).count() as u32);
        Ok(Division {
            least,
            segments: Some(Segments {
                size,
                locality,
                least_workers,
            }),
            ..Division::default()
        })
    }
}

/// Only the pods of leaves count towards a minimum.
fn divide_group(
    job: &mut Job,
    group: &GroupSpec,
    inventory: &Inventory,
) -> Result<Division, String> {
    job.locality = inventory.locality(&group.topology_constraint)?;
    if group.sub_groups.len() > Job::MOST_GROUPS {
        return Err(format!(
            "Its PodGroup has more than {} subgroups.",
            Job::MOST_GROUPS
        ));
    }
    let mut division = Division::default();
    // The core wants parents first.
    for parent in (0..).map(|next: u16| next.checked_sub(1)) {
        let Some(name) = parent.map_or(Some(String::new()), |index| {
            division.names.get(usize::from(index)).cloned()
        }) else {
            break;
        };
        for child in group.sub_groups.iter().filter(|child| child.parent == name) {
            if child.name.is_empty() || division.names.contains(&child.name) {
                return Err(format!(
                    "Its PodGroup has a subgroup without a name of its own: {:?}.",
                    child.name
                ));
            }
            let is_leaf = group
                .sub_groups
                .iter()
                .all(|other| other.parent != child.name);
            let minimum = if is_leaf { child.min_member } else { 0 };
            job.subgroups.push(Subgroup {
                parent,
                minimum: Some(minimum),
                min_subgroups: child.min_sub_group,
                locality: inventory.locality(&child.topology_constraint)?,
            });
            division.names.push(child.name.clone());
        }
    }
    if let Some(orphan) = group
        .sub_groups
        .iter()
        .find(|each| !division.names.contains(&each.name))
    {
        return Err(format!(
            "In its PodGroup, the parents of the subgroup {} are missing, or form a cycle.",
            orphan.name
        ));
    }
    job.minimum = Some(if group.sub_groups.is_empty() {
        group.min_member.max(1)
    } else {
        0
    });
    job.min_subgroups = group.min_sub_group;
    division.least = group.least_pods();
    Ok(division)
}

impl Division {
    /// A segment joins the job with its first pod.
    pub(super) fn subgroup_of(&mut self, pod: &Pod, job: &mut Job) -> Result<Option<u16>, String> {
        let label = |key: &str| pod.spec.labels.get(key);
        let position = |names: &[String], name: &String| {
            names
                .iter()
                .position(|each| each == name)
                .map(|at| at as u16)
        };
        let Some(Segments {
            size,
            locality,
            least_workers,
        }) = self.segments
        else {
            let named = match &self.roles {
                Some(roles) => roles.subgroup_of(pod),
                None => label(names::SUBGROUP)
                    .filter(|_| !self.names.is_empty())
                    .cloned(),
            };
            let find = |name| {
                position(&self.names, &name).ok_or(format!("Its gang has no subgroup {name}."))
            };
            return named.map(find).transpose();
        };
        if is_leader(pod) {
            return Ok(None);
        }
        let index = names::REPLICA_INDEX
            .iter()
            .find_map(|key| label(key)?.parse::<u32>().ok());
        let segment = index.ok_or("It has no replica index, by which segments are formed.")? / size;
        let name = format!("segment-{segment}");
        if !self.names.contains(&name) {
            let minimum = Some(least_workers.saturating_sub(segment * size).min(size));
            job.subgroups.push(Subgroup {
                parent: None,
                minimum,
                min_subgroups: None,
                locality,
            });
            self.names.push(name.clone());
        }
        Ok(position(&self.names, &name))
    }
}

/// Whether it is a Kubeflow job's master, launcher or the like.
pub(super) fn is_leader(pod: &Pod) -> bool {
    pod.spec
        .labels
        .get(names::REPLICA_TYPE)
        .is_some_and(|role| !role.eq_ignore_ascii_case("worker"))
}
