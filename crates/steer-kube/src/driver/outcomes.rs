//! What follows when the API server takes or refuses a write.

use ebbtide_energy::{Duration, Time};

use super::Driver;
use crate::writes::{Outcome, Remark, RemarkKind, Target, Write};

const FIRST_BACKOFF: Duration = Duration::SECOND;
const LONGEST_BACKOFF: Duration = Duration::from_seconds(120);
/// How long a job whose eviction was refused counts as not preemptible, so that other victims are
/// found.
const FIRST_PROTECTION: Duration = Duration::MINUTE;
const LONGEST_PROTECTION: Duration = Duration::DAY;

impl Driver<'_> {
    pub(crate) fn on_written(&mut self, now: Time, outcomes: Vec<(Target, Write, Outcome)>) {
        for (target, write, outcome) in outcomes {
            let name = format!("{}/{}", target.namespace, target.name);
            match (write, outcome) {
                (Write::Bind { node, .. }, Outcome::Done) => {
                    let message = format!("Assigned {name} to {node}.");
                    self.orders.remarks.push(Remark {
                        pod: target,
                        message,
                        kind: RemarkKind::Scheduled,
                    });
                }
                (Write::Evict { why }, Outcome::Done) => {
                    tracing::info!("{name}: {why}");
                    self.orders.remarks.push(Remark {
                        pod: target,
                        message: why,
                        kind: RemarkKind::Evicted,
                    });
                }
                (Write::Prepare { .. }, Outcome::Done) => {}
                (Write::Bind { node, .. } | Write::Prepare { node, .. }, outcome) => {
                    if let (true, Outcome::Refused(refusal)) =
                        (self.give_up_seat(&target.uid), outcome)
                    {
                        self.back_off(now, &target.uid, node, &refusal.message);
                    }
                }
                (Write::Probe { node }, Outcome::Refused(refusal)) => {
                    self.back_off(now, &target.uid, node, &refusal.message)
                }
                (Write::Probe { .. }, _) => {}
                (Write::Evict { .. }, outcome) => {
                    let Some(pod) = self.pods.get_mut(&target.uid) else {
                        continue;
                    };
                    pod.is_evicted = false;
                    self.outdated.insert(pod.job);
                    let (Outcome::Refused(refusal), Some(job)) =
                        (outcome, self.jobs.get_mut(&pod.job))
                    else {
                        continue;
                    };
                    tracing::warn!("the eviction of {name} was refused: {}", refusal.message);
                    if job.protected_until <= now {
                        job.protection =
                            (job.protection * 2).clamp(FIRST_PROTECTION, LONGEST_PROTECTION);
                        job.protected_until = now + job.protection;
                        self.alarms.insert((job.protected_until, pod.job));
                    }
                }
            }
        }
    }

    /// Returns false if the pod has been bound after all, or is gone.
    pub(super) fn give_up_seat(&mut self, uid: &str) -> bool {
        let Some(pod) = self.pods.get_mut(uid) else {
            return false;
        };
        let Some((node, ..)) = pod.assumed.take() else {
            return false;
        };
        self.outdated.insert(pod.job);
        self.is_site_outdated |= self.overfilled.contains(&node);
        self.changed_claims
            .extend(self.objects.pods.items[uid].claims().cloned());
        self.shares.have_changed = true;
        self.drop_picks(uid);
        true
    }

    /// The pod asks for no room in the meantime.
    pub(super) fn back_off(&mut self, now: Time, uid: &str, node: String, cause: &str) {
        let Some(pod) = self.pods.get_mut(uid) else {
            return;
        };
        let name = self.objects.pods.items[uid].full_name();
        let refusals = pod.refusals.get_or_insert_default();
        refusals.backoff = (refusals.backoff * 2).clamp(FIRST_BACKOFF, LONGEST_BACKOFF);
        tracing::warn!(
            "binding {name} to {node} was refused, so it waits for {}: {cause}",
            refusals.backoff
        );
        if refusals.shunned_until <= now {
            refusals.nodes.clear();
        }
        refusals.message =
            format!("Its binding to {node} was refused, and is tried again later: {cause}");
        refusals.nodes.push(node);
        refusals.retry_at = now + refusals.backoff;
        refusals.shunned_until = now + refusals.backoff * 2;
        self.alarms.extend([
            (refusals.retry_at, pod.job),
            (refusals.shunned_until, pod.job),
        ]);
        self.outdated.insert(pod.job);
    }
}
