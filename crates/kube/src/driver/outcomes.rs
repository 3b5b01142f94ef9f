//! What follows when the API server takes or refuses a write.

use ebbtide_core::{Duration, Time};

use super::Driver;
use crate::writes::{Outcome, Remark, RemarkKind, Target, Write};

const FIRST_BACKOFF: Duration = Duration::SECOND;
const LONGEST_BACKOFF: Duration = Duration::from_seconds(120);
/// How long a job whose eviction was refused counts as not preemptible, so that other victims are found.
const PROTECTION: Duration = Duration::MINUTE;

/// A pod's refused bindings.
#[derive(Default)]
pub(super) struct Refusals {
    backoff: Duration,
    pub(super) retry_at: Time,
    /// The fault may be the node's, so the first retry goes elsewhere.
    pub(super) nodes: Vec<String>,
    pub(super) shunned_until: Time,
    pub(super) message: String,
}

impl Driver<'_> {
    pub(crate) fn on_written(&mut self, now: Time, outcomes: Vec<(Target, Write, Outcome)>) {
        for (target, write, outcome) in outcomes {
            let name = format!("{}/{}", target.namespace, target.name);
            match (write, outcome) {
                (Write::Bind { node, .. }, Outcome::Done) => {
                    let message = format!("Assigned {name} to {node}.");
                    self.orders.remarks.push(Remark { pod: target, message, kind: RemarkKind::Scheduled });
                }
                (Write::Evict { why }, Outcome::Done) => {
                    tracing::info!("{name}: {why}");
                    self.orders.remarks.push(Remark { pod: target, message: why, kind: RemarkKind::Evicted });
                }
                (Write::Bind { node, .. }, outcome) => {
                    self.on_not_bound(now, &target.uid, &name, node, outcome)
                }
                (Write::Evict { .. }, outcome) => {
                    let Some(pod) = self.pods.get_mut(&target.uid) else { continue };
                    if let Outcome::Refused(refusal) = outcome {
                        tracing::warn!("the eviction of {name} was refused: {}", refusal.message);
                    }
                    pod.is_evicted = false;
                    self.jobs.entry(pod.job).and_modify(|job| job.protected_until = now + PROTECTION);
                    self.outdated.insert(pod.job);
                    self.alarms.insert((now + PROTECTION, pod.job));
                }
            }
        }
    }

    /// The pod gives up its room at once, and asks for none while it backs off.
    fn on_not_bound(&mut self, now: Time, uid: &str, name: &str, node: String, outcome: Outcome) {
        let Some(pod) = self.pods.get_mut(uid).filter(|pod| pod.assumed.is_some()) else { return };
        pod.assumed = None;
        self.outdated.insert(pod.job);
        self.is_site_outdated |= self.overfilled.contains(&node);
        if self.neighbours.contains(uid) {
            self.outdated.extend(&self.waiting);
        }
        let Outcome::Refused(refusal) = outcome else { return };
        let refusals = pod.refusals.get_or_insert_default();
        refusals.backoff = (refusals.backoff * 2).clamp(FIRST_BACKOFF, LONGEST_BACKOFF);
        tracing::warn!(
            "binding {name} to {node} was refused, so it waits for {}: {}",
            refusals.backoff,
            refusal.message
        );
        if refusals.shunned_until <= now {
            refusals.nodes.clear();
        }
        refusals.message =
            format!("Its binding to {node} was refused, and is tried again later: {}", refusal.message);
        refusals.nodes.push(node);
        (refusals.retry_at, refusals.shunned_until) = (now + refusals.backoff, now + refusals.backoff * 2);
        self.alarms.extend([(refusals.retry_at, pod.job), (refusals.shunned_until, pod.job)]);
    }
}
