//! What `scontrol update` does to jobs.

use ebbtide_core::JobId;
use ebbtide_energy::Duration;
use itertools::Itertools;

use super::{is_operator, submit};
use crate::dispatcher::Dispatcher;
use crate::model::{Array, Caller, Spec, State, Target, Transaction};
use crate::outbox::Lookup;
use crate::refusal::{Denial, JobFault, Refusal};

/// A change to a job, an array or one of its tasks.
#[derive(Clone, Debug, Default)]
pub struct Update {
    /// Which.
    pub target: Target,
    /// As it should be. Only the fields that may change are taken from it.
    pub spec: Option<Spec>,
    /// Set if the time limit changes, to the new one or to none.
    pub limit: Option<Option<Duration>>,
}

pub(crate) fn update(
    dispatcher: &mut Dispatcher,
    caller: &Caller,
    update: Update,
    lookup: &dyn Lookup,
) -> Result<(), Refusal> {
    let jobs = &dispatcher.runner.jobs;
    let named = jobs.named_by(&update.target);
    let submission = named.first().ok_or(JobFault::Unknown)?.run.submission;
    let old = jobs.submitted(submission).clone();
    let live = named
        .iter()
        .map(|job| &job.run)
        .filter(|run| !run.state.is_final());
    let ids = live.clone().map(|run| run.id).collect_vec();
    let is_whole = named.len() as u64 == old.job_count();
    let is_pending = named.iter().all(|job| job.run.state == State::Pending);

    let length = |limit: Option<Duration>| limit.unwrap_or(Duration::FOREVER);
    let raises_limit = update
        .limit
        .is_some_and(|new| live.clone().any(|run| length(new) > length(run.limit)));
    let sets_priority = update
        .spec
        .as_ref()
        .is_some_and(|new| new.priority != old.priority);
    let needs_an_operator = old.uid != caller.uid || raises_limit || sets_priority;
    if needs_an_operator && !is_operator(caller, &dispatcher.runner.site) {
        return Err(Denial::NotOwnJob.into());
    } else if ids.is_empty() {
        return Err(JobFault::Finished.into());
    }

    let asked = update.spec.as_ref().unwrap_or(&old);
    let relabelled = with_labels_of(asked, &old);
    let mut new = with_request_of(asked, &relabelled);
    if new != *old && !is_whole {
        return Err(JobFault::PartOfArray.into());
    } else if new != relabelled && !is_pending {
        return Err(JobFault::NoLongerPending.into());
    }
    let mut tried = Spec {
        limit: update.limit.unwrap_or(new.limit),
        ..new.clone()
    };
    submit::check_form(&tried)?;
    if new != relabelled || update.limit.is_some() && is_pending {
        submit::admit(dispatcher, &mut tried, Some(&old))?;
        if tried.dependency != old.dependency {
            let runner = &mut dispatcher.runner;
            if let Some(dependency) = &mut tried.dependency {
                runner.jobs.resolve(runner.now, dependency, lookup)?;
            }
            if runner.jobs.waits_for(&tried, submission) {
                return Err(JobFault::CircularDependency.into());
            }
            for &id in &ids {
                runner.jobs.edit(id).dependency_met = false;
            }
        }
        // One task's limit is its own, and not its array's.
        new = Spec {
            limit: if is_whole { tried.limit } else { new.limit },
            ..tried
        };
    }

    if needs_an_operator {
        let info = changes(&old, &new, update.limit);
        let subject = format!("job={}", update.target);
        let transaction = Transaction::new(&caller.name, "Modify Jobs", subject, info);
        dispatcher.runner.out.record(transaction);
    }
    if new != *old {
        dispatcher.runner.respecify(submission, new);
    }
    for id in ids {
        follow(dispatcher, id, update.limit);
    }
    Ok(())
}

/// The settings that decide when and at whose cost a job runs, where they have changed.
fn changes(old: &Spec, new: &Spec, limit: Option<Option<Duration>>) -> String {
    let settings = |spec: &Spec| {
        [
            format!("Account={}", spec.account),
            format!("Partition={}", spec.partition),
            format!("QOS={}", spec.qos),
            format!("Nice={}", spec.nice),
            format!("Priority={}", spec.priority.iter().join("")),
            format!("Reservation={}", spec.reservation.iter().join("")),
            format!("StartTime={}", spec.begin.iter().join("")),
        ]
    };
    let before = settings(old);
    let limit = limit.map(|own| match own {
        Some(limit) => format!("TimeLimit={limit}"),
        None => "TimeLimit=UNLIMITED".into(),
    });
    let changed = settings(new)
        .into_iter()
        .filter(|own| !before.contains(own));
    changed.chain(limit).join(" ")
}

fn follow(dispatcher: &mut Dispatcher, id: u64, new_limit: Option<Option<Duration>>) {
    let runner = &mut dispatcher.runner;
    if let Some(limit) = new_limit {
        runner.set_limit(id, limit);
    }
    runner.jobs.to_review.push(id);
    if runner.jobs[id].run.state == State::Pending {
        dispatcher.leave_core(id);
    } else if let Some(limit) = new_limit {
        let _ = dispatcher.scheduler.set_time_limit(JobId(id), limit);
        // What a running job draws on a budget follows from its limit.
        if runner
            .site
            .accounts
            .directory()
            .has_budget(runner.jobs.spec(id).owner())
        {
            dispatcher.describe_again(id);
        }
    }
}

/// With those of `asked`'s fields that may change at any time.
fn with_labels_of(asked: &Spec, old: &Spec) -> Spec {
    let throttle = asked.array.as_ref().and_then(|array| array.throttle);
    Spec {
        name: asked.name.clone(),
        comment: asked.comment.clone(),
        wckey: asked.wckey.clone(),
        nice: asked.nice,
        priority: asked.priority,
        mail: asked.mail.clone(),
        max_delay: asked.max_delay,
        requeue: asked.requeue,
        begin: asked.begin,
        deadline: asked.deadline,
        array: old.array.clone().map(|own| Array { throttle, ..own }),
        ..old.clone()
    }
}

/// With those that may change while the job is pending.
fn with_request_of(asked: &Spec, old: &Spec) -> Spec {
    Spec {
        partition: asked.partition.clone(),
        other_partitions: asked.other_partitions.clone(),
        account: asked.account.clone(),
        qos: asked.qos.clone(),
        reservation: asked.reservation.clone(),
        licenses: asked.licenses.clone(),
        shape: asked.shape.clone(),
        dependency: asked.dependency.clone(),
        ..old.clone()
    }
}
