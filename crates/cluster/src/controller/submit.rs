//! Accepts a job, or says why it can never run.

use prost::Message;
use tonic::Status;

use super::jobs::ids_of;
use super::{Controller, refusal};
use crate::limits;
use crate::protocol::{self, Caller, Hold, Payload, Reply, Spec, Submit};

/// Ten years, in milliseconds.
const LONGEST_LIMIT: i64 = 3653 * 86_400_000;

impl Controller {
    pub(super) fn submit(&mut self, caller: Caller, request: Submit) -> Result<Reply, Status> {
        let (mut spec, payload) = (request.spec.unwrap_or_default(), request.payload.unwrap_or_default());
        if let Some(job) = self.jobs.submitted_with(caller.uid, spec.nonce) {
            return Ok(Reply { job, ..Reply::default() });
        }
        (spec.uid, spec.gid, spec.user) = (caller.uid, caller.gid, self.user_name(caller.uid));
        if spec.partition.is_empty() {
            spec.partition = self.site.cluster.partitions
                [self.site.file.operation.default_partition.0 as usize]
                .name
                .clone();
        }
        check_form(&spec)
            .and_then(|()| check_payload(&payload))
            .and_then(|()| self.check_capacity(&spec))
            .map_err(refusal)?;
        self.site.lay_out(&mut spec, &self.scheduler).map_err(refusal)?;
        let (now, limit) = (self.now.milliseconds(), self.site.limit_of(&spec));
        if spec.deadline != 0 && now.max(spec.begin).saturating_add(limit.unwrap_or(0)) > spec.deadline {
            return Err(refusal(
                "Requested time limit is invalid: the job could not end before its deadline",
            ));
        }
        let messages = self.resolve_dependency(&mut spec)?;
        if request.test_only {
            return Ok(Reply { messages, ..Reply::default() });
        }

        let (submission, hold) = (self.jobs.next_id, if spec.hold { Hold::User } else { Hold::None });
        let (ids, mut tasks) =
            (ids_of(submission, &spec), spec.array.iter().flat_map(|array| array.indices()));
        let status = |id| protocol::Status {
            id,
            submission,
            task: tasks.next(),
            hold: hold.into(),
            submitted: now,
            limit,
            ..Default::default()
        };
        let statuses = ids.clone().map(status).collect();
        drop(tasks);
        self.store.put_submission(submission, &spec, &payload);
        self.jobs.insert(self.now, spec, statuses, false);
        self.jobs.next_id = ids.end;
        for id in ids {
            self.jobs.edit(id);
            self.to_review.push(id);
        }
        Ok(Reply { job: submission, messages, ..Reply::default() })
    }

    pub(super) fn user_name(&mut self, uid: u32) -> String {
        self.user_names.entry(uid).or_insert_with(|| crate::user_name(uid)).clone()
    }

    fn check_capacity(&self, spec: &Spec) -> Result<(), String> {
        let (most, owner) = (self.site.file.operation.max_jobs, nix::unistd::geteuid().as_raw());
        if self.surroundings.single_user && spec.uid != owner {
            Err(format!(
                "this cluster was started without root, so it runs only the jobs of {}",
                crate::user_name(owner)
            ))
        } else if self.jobs.unfinished + ids_of(0, spec).count() as u64 > most.into() {
            Err(format!("the queue is full: it holds at most {most} jobs that have not ended (max_jobs)"))
        } else if !self.store.has_room() {
            Err("the disk with the controller's state is full".into())
        } else {
            Ok(())
        }
    }
}

fn check_form(spec: &Spec) -> Result<(), String> {
    let names = [
        ("name", &spec.name),
        ("account", &spec.account),
        ("QoS", &spec.qos),
        ("comment", &spec.comment),
        ("wckey", &spec.wckey),
    ];
    if let Some((what, _)) =
        names.iter().find(|(_, text)| text.len() > limits::NAME_BYTES || text.contains('\0'))
    {
        return Err(format!("a job's {what} is limited to {} bytes of text", limits::NAME_BYTES));
    }
    if spec.encoded_len() > limits::OPTION_BYTES {
        return Err("a job's options are limited to 1 MiB".into());
    }
    let durations = [spec.limit, spec.max_delay, spec.pause_cost, spec.warning.map(|warning| warning.lead)];
    if durations.into_iter().flatten().any(|duration| !(0..=LONGEST_LIMIT).contains(&duration))
        || spec.begin < 0
        || spec.deadline < 0
    {
        return Err("a time limit or a delay is at most ten years".into());
    }
    if !spec.shape().gpus_per_task.is_multiple_of(1000) {
        return Err("--gpus-per-task takes whole GPUs; ask for a share with --gres or --gpus".into());
    }
    if spec.dependency().any && spec.dependency().singleton {
        return Err("singleton cannot be one of several alternatives".into());
    }
    if spec.dependency().terms.len().saturating_mul(ids_of(0, spec).count()) > limits::DEPENDENCIES {
        return Err(format!(
            "a job's dependencies times its array's tasks are at most {}",
            limits::DEPENDENCIES
        ));
    }
    let Some(array) = &spec.array else { return Ok(()) };
    let is_ordered = array.ranges.iter().all(|range| range.first <= range.last)
        && array.ranges.is_sorted_by(|one, next| one.last < next.first);
    match array.count() {
        _ if !is_ordered || array.ranges.is_empty() || spec.interactive => {
            Err("Invalid job array specification".into())
        }
        count if count > limits::ARRAY_TASKS => Err(format!(
            "Invalid job array specification: an array has at most {} tasks, not {count}",
            limits::ARRAY_TASKS
        )),
        _ => Ok(()),
    }
}

pub(super) fn check_payload(payload: &Payload) -> Result<(), String> {
    if payload.script.len() > limits::SCRIPT_BYTES {
        Err("a batch script is limited to 4 MiB".into())
    } else if payload.encoded_len() - payload.script.len() > limits::ENVIRONMENT_BYTES {
        Err("a job's environment and arguments are limited to 1 MiB".into())
    } else {
        Ok(())
    }
}
