//! Says so when a pod, or an object that it relies on, asks KAI Scheduler for something that has no
//! effect here.

use std::collections::BTreeSet;

use ebbtide_core::JobId;

use super::inventory::DEFAULT_QUEUE;
use super::terms::Sources;
use super::{Driver, Key};
use crate::names;
use crate::writes::{Remark, RemarkKind};

/// Past this many different complaints in the log, it forgets which it has made.
const MOST_LOGGED: usize = 10_000;

impl Driver<'_> {
    /// Each of the job's pods gets an event, once for each state of things.
    pub(super) fn tell_of_unhonoured(&mut self, id: JobId) {
        let job = &self.jobs[&id];
        let mut told = Vec::new();
        for uid in &job.pods {
            let pod = &self.objects.pods.items[uid];
            let (Ok(()), sources) = self.sources(&job.key, pod) else {
                continue;
            };
            let mut all: BTreeSet<String> =
                names::unhonoured(&pod.spec.labels, &pod.spec.annotations).collect();
            all.extend(names::unhonoured(
                &sources.workload.labels,
                &sources.workload.annotations,
            ));
            all.extend(
                misplaced(&sources).map(|key| format!("the annotation {key} where it stands")),
            );
            if pod.spec.share.as_ref().is_some_and(|share| !share.is_told) {
                all.insert(format!(
                    "its share of a GPU in full, since no webhook has given its container {}",
                    names::VISIBLE_DEVICES
                ));
            }
            if let (Key::Group(name), Some((group, _))) = (&job.key, sources.group) {
                all.extend(group.unhonoured(format!("PodGroup {name}")));
            }
            let name = sources.queue_name().unwrap_or(DEFAULT_QUEUE);
            let queue = self.objects.queues.items.get(name);
            all.extend(
                queue
                    .into_iter()
                    .flat_map(|queue| queue.unhonoured(format!("Queue {name}"))),
            );
            if pod.spec.is_ours && all != self.pods[uid].unhonoured {
                told.push((uid.clone(), all));
            }
        }
        for (uid, all) in told {
            let pod = self.target(&uid);
            all.iter().for_each(|what| {
                self.log_unhonoured(
                    what,
                    &format!(", first seen for {}/{}", pod.namespace, pod.name),
                )
            });
            if !all.is_empty() {
                let message = format!(
                    "ebbtide does not honour {}.",
                    Vec::from_iter(all.clone()).join(", or ")
                );
                self.orders.remarks.push(Remark {
                    pod,
                    message,
                    kind: RemarkKind::NotHonoured,
                });
            }
            self.pods.entry(uid).and_modify(|pod| pod.unhonoured = all);
        }
    }

    /// Queues and topologies are the administrator's, who reads the log.
    pub(super) fn log_unhonoured_of_site(&mut self) {
        let queues = self
            .objects
            .queues
            .items
            .iter()
            .flat_map(|(name, each)| each.unhonoured(format!("Queue {name}")));
        let topologies = self.objects.topologies.items.iter();
        let topologies =
            topologies.flat_map(|(name, each)| each.unhonoured(format!("Topology {name}")));
        for what in queues.chain(topologies).collect::<Vec<_>>() {
            self.log_unhonoured(&what, "");
        }
    }

    fn log_unhonoured(&mut self, what: &str, place: &str) {
        if self.logged.len() > MOST_LOGGED {
            self.logged.clear();
        }
        if self.logged.insert(what.into()) {
            tracing::warn!("ebbtide does not honour {what}{place}");
        }
    }
}

/// The annotations that are honoured elsewhere, and have no effect on this pod.
fn misplaced<'a>(sources: &'a Sources) -> impl Iterator<Item = &'static str> + 'a {
    let mut idle = Vec::new();
    // These count only on the pod itself.
    let of_gpus = [
        names::GPU_FRACTION,
        names::GPU_MEMORY,
        names::GPU_DEVICE_COUNT,
    ];
    idle.extend(
        of_gpus
            .into_iter()
            .filter(|&key| !sources.pod.spec.annotations.contains_key(key)),
    );
    // A PodGroup's own fields say how it is placed, and may have been made from the annotations.
    let minimum = match sources.group {
        Some((_, group)) if group.sub_groups.is_empty() => {
            idle.push(names::SEGMENT_SIZE);
            idle.extend(names::SEGMENT_PLACEMENT);
            if group.topology_constraint.topology.is_empty() {
                idle.extend(names::PLACEMENT);
            }
            Some(group.min_member)
        }
        Some((_, group)) => Some(group.min_member),
        None if sources.workload.roles.is_some() => sources
            .annotation(names::MIN_MEMBER)
            .and_then(|text| text.parse().ok()),
        None => sources.workload.gang.as_ref().map(|&(_, minimum)| minimum),
    };
    if sources
        .annotation(names::MIN_MEMBER)
        .and_then(|text| text.parse().ok())
        != minimum.or(Some(1))
    {
        idle.push(names::MIN_MEMBER);
    }
    idle.into_iter()
        .filter(|key| sources.annotation(key).is_some())
}
