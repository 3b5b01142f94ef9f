//! Tells each waiting pod why it waits.

use ebbtide_core::{JobId, WaitReason};
use ebbtide_energy::{Duration, Time};
use ebbtide_report::Explanation;

use super::Driver;
use super::draft::Draft;
use super::excuse::{Excuse, HELD, INCOMPLETE, UNSCHEDULABLE};
use crate::names;
use crate::writes::{Remark, RemarkKind};

/// How often the reason of a job that has not changed is worked out again.
const REVIEW: Duration = Duration::from_seconds(15);
/// Each takes a search of the nodes, and the next pass must not wait long.
const JOBS_AT_ONCE: usize = 200;

impl Driver<'_> {
    pub(crate) fn explain(&mut self, now: Time) {
        if !self.objects.are_current() || self.is_site_outdated {
            return;
        }
        let due = self
            .waiting
            .iter()
            .filter(|id| !self.outdated.contains(id))
            .map(|id| (self.jobs[id].explain_at, *id));
        let mut due: Vec<(Time, JobId)> = due.filter(|&(time, _)| time <= now).collect();
        due.sort_unstable();
        for (_, id) in due.into_iter().take(JOBS_AT_ONCE) {
            self.jobs
                .entry(id)
                .and_modify(|job| job.explain_at = now + REVIEW);
            let Some(draft) = &self.jobs[&id].draft else {
                continue;
            };
            let own = self.core_excuse(draft);
            let queued = draft
                .waiting
                .iter()
                .flatten()
                .filter_map(|uid| Some((uid.clone(), own.clone()?)));
            let others = draft.set_aside.iter().map(|(uid, (reason, message))| {
                (
                    uid.clone(),
                    (
                        *reason,
                        if *reason == HELD {
                            self.hold_message(now, id)
                        } else {
                            message.clone()
                        },
                    ),
                )
            });
            queued
                .chain(others)
                .collect::<Vec<_>>()
                .into_iter()
                .for_each(|(uid, excuse)| self.tell(&uid, excuse));
        }
    }

    /// `untold` is the uid of a pod whose condition could not be set.
    pub(crate) fn on_told(&mut self, untold: Option<String>) {
        if let Some(pod) = untold.and_then(|uid| self.pods.get_mut(&uid)) {
            pod.told = None;
            self.jobs.entry(pod.job).and_modify(|job| {
                job.explain_at = job.explain_at.min(self.now + Duration::SECOND * 2)
            });
        }
    }

    pub(super) fn tell(&mut self, uid: &str, (reason, message): Excuse) {
        let pod = &self.objects.pods.items[uid];
        let target = self.target(uid);
        let told = &mut self.pods.get_mut(uid).expect("every pod has an entry").told;
        if told.as_ref().or(pod.said.as_ref()) != Some(&message) {
            *told = Some(message.clone());
            self.are_statuses_outdated = true;
            let kind = RemarkKind::Waits {
                reason,
                version: pod.version.clone(),
            };
            self.orders.remarks.push(Remark {
                pod: target,
                message,
                kind,
            });
        }
    }

    fn core_excuse(
        &self,
        Draft {
            job,
            subgroup_names,
            evicts_from,
            ..
        }: &Draft,
    ) -> Option<Excuse> {
        let refused_by = "labels, taints, volumes or devices that rule it out";
        let explanation = Explanation {
            cluster: &self.inventory.cluster,
            job,
            subgroup_names,
            now: self.now,
            refused_by,
        };
        // To the core, a job that runs waits for nothing if its further subgroups lack tasks.
        let reason = self.scheduler.wait_reason(job.id).ok()?;
        let delay = evicts_from.map_or(String::new(), |time| {
            format!(" By its preemption delay, it evicts no pod before {time}.")
        });
        Some(match reason.unwrap_or(WaitReason::TooFewTasks) {
            WaitReason::Capped(breach) => ("OverQuota", explanation.cap(&breach) + &delay),
            WaitReason::NoRoom { .. } => (
                UNSCHEDULABLE,
                explanation.no_room(
                    &self.scheduler.shortfall(job.id).ok()??,
                    &self.scheduler.queues(),
                ) + &delay,
            ),
            WaitReason::TooFewTasks => (
                INCOMPLETE,
                "A subgroup of its gang has fewer pods than its minMember.".into(),
            ),
            WaitReason::Pipelined => (
                "WaitingForEviction",
                "It has its place, and is bound when the pods in its way have gone.".into(),
            ),
            WaitReason::WouldDelayReservation { first } => (
                "RoomKeptForGang",
                format!(
                    "It fits, but the room is kept for the gang {}, which has waited longer.",
                    self.name_of(first)
                ),
            ),
            _ => return None,
        })
    }

    fn hold_message(&self, now: Time, id: JobId) -> String {
        let hold = self.gate.as_ref().and_then(|(gate, _)| gate.hold(now, id));
        let until = hold
            .map(|hold| format!(" until {}", hold.release))
            .unwrap_or_default();
        format!(
            "It is held for cheaper electricity{until}, as its {} allows.",
            names::MAX_DELAY
        )
    }
}
