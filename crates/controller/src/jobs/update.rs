//! What `scontrol update` does to jobs.

use ebbtide_core::JobId;
use ebbtide_energy::Duration;
use ebbtide_protocol::messages::instruction::Kind;
use ebbtide_protocol::messages::user::Level;
use ebbtide_protocol::messages::{Array, Caller, Reply, Spec, State, Target, Update};

use super::control::{DENIED, FINISHED};
use super::submit;
use crate::Controller;

impl Controller {
    /// The reply has a message if it was refused.
    pub(crate) fn update(&mut self, caller: Caller, update: Update) -> Reply {
        let target = update.target.unwrap_or_default();
        let fault = self.apply_update(caller, target, update).err();
        Reply {
            messages: fault
                .map(|fault| format!("{fault} for job {target}"))
                .into_iter()
                .collect(),
            ..Reply::default()
        }
    }

    fn apply_update(
        &mut self,
        caller: Caller,
        target: Target,
        update: Update,
    ) -> Result<(), String> {
        let named = self.jobs.named_by(&target);
        let first = named.first().ok_or("Invalid job id specified")?;
        let submission = first.status.submission;
        let old = self.jobs.spec(first.status.id);
        let ids: Vec<u64> = named
            .iter()
            .filter(|job| !job.status.state().is_final())
            .map(|job| job.status.id)
            .collect();
        let is_whole = named.len() == super::ids_of(0, &old).count();
        let is_pending = named.iter().all(|job| job.status.state() == State::Pending);
        let is_operator = self.level_of(caller) >= Level::Operator;
        if !is_operator && old.uid != caller.uid {
            return Err(DENIED.into());
        } else if ids.is_empty() {
            return Err(FINISHED.into());
        }
        let limit = update
            .limit
            .map(|limit| Some(limit).filter(|&limit| limit > 0));
        let raises = |&id: &u64| {
            limit.is_some_and(|new| {
                new.unwrap_or(i64::MAX) > self.jobs[id].status.limit.unwrap_or(i64::MAX)
            })
        };
        if !is_operator && ids.iter().any(raises) {
            return Err(DENIED.into());
        }

        let asked = update.spec.unwrap_or_else(|| (*old).clone());
        let Spec {
            name,
            comment,
            wckey,
            nice,
            max_delay,
            requeue,
            begin,
            deadline,
            partition,
            account,
            qos,
            reservation,
            licenses,
            shape,
            dependency,
            ..
        } = asked;
        let array = old.array.clone().map(|own| Array {
            throttle: asked.array.map_or(0, |array| array.throttle),
            ..own
        });
        let relabelled = Spec {
            name,
            comment,
            wckey,
            nice,
            max_delay,
            requeue,
            begin,
            deadline,
            array,
            ..(*old).clone()
        };
        let mut new = Spec {
            partition,
            account,
            qos,
            reservation,
            licenses,
            shape,
            dependency,
            ..relabelled.clone()
        };
        if new != *old && !is_whole {
            return Err(
                "Only TimeLimit can be changed for one task of an array, and the rest for the whole array"
                    .into(),
            );
        } else if new != relabelled && !is_pending {
            return Err("Job is no longer pending execution".into());
        }
        let is_reshaped = new != relabelled || limit.is_some() && is_pending;
        let mut tried = Spec {
            limit: limit.unwrap_or(new.limit),
            ..new.clone()
        };
        submit::check_form(&tried)?;
        if is_reshaped {
            self.admit(&mut tried, Some(&old))?;
            if tried.dependency != old.dependency {
                self.resolve_dependency(&mut tried)
                    .map_err(|status| status.message().to_string())?;
                if self.waits_for(&tried, submission) {
                    return Err("Circular job dependency".into());
                }
                ids.iter()
                    .for_each(|&id| self.jobs.edit(id).dependency_met = false);
            }
            new = Spec {
                limit: if is_whole { tried.limit } else { new.limit },
                ..tried
            };
        }

        if new != *old {
            self.store.put_spec(submission, &new);
            self.jobs.replace_spec(submission, new);
        }
        for id in ids {
            limit
                .into_iter()
                .for_each(|limit| self.set_limit(id, limit));
            if self.jobs[id].status.state() == State::Pending {
                self.leave_core(id);
            } else if limit.is_some() && self.site.directory.has_budget(&old) {
                // What a running job draws on a budget follows from its limit.
                self.describe_again(id);
            }
            self.to_review.push(id);
        }
        Ok(())
    }

    fn set_limit(&mut self, id: u64, limit: Option<i64>) {
        let status = self.jobs.edit(id);
        if status.state().is_active() {
            status.former_limit = status.former_limit.max(status.limit.unwrap_or(i64::MAX));
        }
        status.limit = limit;
        status.has_own_limit = true;
        if status.state().is_active() {
            let _ = self
                .scheduler
                .set_time_limit(JobId(id), limit.map(Duration::from_milliseconds));
            self.instruct_steps(id, |_| true, Kind::Limit(limit.unwrap_or(0)));
        }
    }

    /// Whether a job with this spec would wait for the submission, directly or not.
    fn waits_for(&self, spec: &Spec, submission: u64) -> bool {
        let targets = |spec: &Spec| {
            spec.dependency()
                .terms
                .iter()
                .map(|term| term.target.unwrap_or_default().job)
                .collect::<Vec<_>>()
        };
        let mut open = targets(spec);
        let mut seen = rustc_hash::FxHashSet::default();
        while let Some(job) = open.pop() {
            match self.jobs.submission(job).filter(|other| other.pending > 0) {
                Some(other) if other.jobs[0].status.submission == submission => return true,
                Some(other) if seen.insert(other.jobs[0].status.submission) => {
                    open.extend(targets(&other.spec))
                }
                _ => {}
            }
        }
        false
    }
}
