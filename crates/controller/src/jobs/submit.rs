//! Accepts a job, or says why it can never run.

use ebbtide_protocol::limits;
use ebbtide_protocol::messages::{self as protocol, Caller, Hold, Payload, Reply, Spec, Submit};
use prost::Message;
use tonic::Status;

use super::ids_of;
use super::request::UNAVAILABLE;
use crate::accounting::is_root;
use crate::{Controller, refusal};

/// Ten years, in milliseconds.
const LONGEST_LIMIT: i64 = 3653 * 86_400_000;

impl Controller {
    pub(crate) fn submit(&mut self, caller: Caller, request: Submit) -> Result<Reply, Status> {
        let mut spec = request.spec.unwrap_or_default();
        let payload = request.payload.unwrap_or_default();
        if let Some(job) = self.jobs.submitted_with(caller.uid, spec.nonce) {
            return Ok(Reply {
                job,
                ..Reply::default()
            });
        }
        spec.uid = caller.uid;
        spec.gid = caller.gid;
        spec.user = self.user_name(caller.uid);
        spec.stored_bytes = (spec.encoded_len() + payload.encoded_len()) as u64;
        check_form(&spec)
            .and_then(|()| check_payload(&payload))
            .and_then(|()| self.check_capacity(caller, &spec, ids_of(0, &spec).count() as u64))
            .map_err(refusal)?;
        if let Err(cause) = self.admit(&mut spec, None) {
            // As in Slurm, a job that no node could hold goes on record as having failed.
            if cause.starts_with(UNAVAILABLE) && !spec.portions.is_empty() && !request.test_only {
                let id = self.enter(
                    Spec {
                        nonce: 0,
                        array: None,
                        requeue: false,
                        ..spec
                    },
                    &Payload::default(),
                );
                let now = self.now.milliseconds();
                let status = self.jobs.edit(id);
                status.eligible = now;
                status.exit = Some(protocol::Exit { code: 1, signal: 0 });
                self.stop(id, protocol::State::Failed, "BadConstraints");
            }
            return Err(refusal(cause));
        }
        let messages = self.resolve_dependency(&mut spec)?;
        if request.test_only {
            return Ok(Reply {
                messages,
                ..Reply::default()
            });
        }
        Ok(Reply {
            job: self.enter(spec, &payload),
            messages,
            ..Reply::default()
        })
    }

    /// Fills in what the job leaves to the site, and divides it among nodes. Of several partitions
    /// it gets the first that takes it. An error says why it can never run. `earlier` is what an
    /// update changes.
    pub(crate) fn admit(&self, spec: &mut Spec, earlier: Option<&Spec>) -> Result<(), String> {
        let operation = &self.site.file.operation;
        self.site.directory.admit(spec, operation.require_account)?;
        if let Some((first, rest)) = spec.partition.clone().split_once(',') {
            let mut other = Spec {
                partition: rest.into(),
                ..spec.clone()
            };
            spec.partition = first.into();
            return self.admit(spec, earlier).or_else(|cause| {
                self.admit(&mut other, earlier)
                    .map(|()| *spec = other)
                    .or(Err(cause))
            });
        }
        if spec.partition.is_empty() {
            spec.partition = self
                .site
                .default_partition()
                .ok_or("No partition specified or system default partition")?
                .into();
        }
        for shape in [spec.shape.get_or_insert_default()]
            .into_iter()
            .chain(&mut spec.components)
        {
            if shape.memory_per_node == 0 && shape.memory_per_cpu == 0 && !shape.all_memory {
                shape.memory_per_cpu = self
                    .site
                    .partition_operation(&spec.partition)
                    .default_memory_per_cpu;
            }
        }
        if self
            .site
            .partition_operation(&spec.partition)
            .default_time
            .is_some()
            || self.site.directory.longest_limit(spec).is_some()
        {
            spec.limit = self.site.limit_of(spec);
        }
        self.check_arrangements(spec)?;
        self.site.lay_out(spec, &self.scheduler)?;
        let end = self
            .now
            .milliseconds()
            .max(spec.begin)
            .saturating_add(self.site.limit_of(spec).unwrap_or(0));
        if spec.deadline != 0 && end > spec.deadline {
            return Err(
                "Requested time limit is invalid: the job could not end before its deadline".into(),
            );
        }
        self.check_bounds(spec, earlier)
    }

    fn enter(&mut self, spec: Spec, payload: &Payload) -> u64 {
        let now = self.now.milliseconds();
        let limit = self.site.limit_of(&spec);
        let submission = self.jobs.next_id;
        let hold = if spec.hold { Hold::User } else { Hold::None };
        let ids = ids_of(submission, &spec);
        let mut tasks = spec.array.iter().flat_map(|array| array.indices());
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
        self.store.put_submission(submission, &spec, payload);
        self.jobs.insert(self.now, spec, statuses, false);
        self.jobs.next_id = ids.end;
        for id in ids {
            self.jobs.edit(id);
            self.to_review.push(id);
        }
        submission
    }

    pub(crate) fn user_name(&mut self, uid: u32) -> String {
        self.user_names
            .entry(uid)
            .or_insert_with(|| ebbtide_host::user_name(uid))
            .clone()
    }

    /// By default a user may have as many jobs as are then left for others, so that there is always
    /// room for a newcomer.
    fn check_share_of_queue(&self, spec: &Spec, jobs: u64) -> Result<(), String> {
        let operation = &self.site.file.operation;
        let held = self
            .jobs
            .by_owner
            .get(&spec.uid)
            .copied()
            .unwrap_or_default();
        let of_others = self.jobs.unfinished - held.jobs;
        let usual = (u64::from(operation.max_jobs).saturating_sub(of_others) / 2).max(1);
        let most = operation.max_jobs_per_user.map_or(usual, u64::from);
        let user = &spec.user;
        if held.jobs + jobs > most {
            Err(format!(
                "the queue is full for {user}, who may have {most} jobs that have not ended (max_jobs_per_user)"
            ))
        } else if held.bytes + spec.stored_bytes > limits::USER_BYTES {
            Err(format!(
                "the queue is full for {user}, whose scripts and environments may take 4 GiB in all"
            ))
        } else {
            Ok(())
        }
    }

    /// Whether there is room for this many more jobs like `spec`.
    pub(crate) fn check_capacity(
        &self,
        caller: Caller,
        spec: &Spec,
        jobs: u64,
    ) -> Result<(), String> {
        let most = self.site.file.operation.max_jobs;
        let owner = nix::unistd::geteuid().as_raw();
        if self.surroundings.single_user && spec.uid != owner {
            Err(format!(
                "this cluster was started without root, so it runs only the jobs of {}",
                ebbtide_host::user_name(owner)
            ))
        } else if self.jobs.unfinished + jobs > most.into() {
            Err(format!(
                "the queue is full: it holds at most {most} jobs that have not ended (max_jobs)"
            ))
        } else if !self.store.has_room() {
            Err("the disk with the controller's state is full".into())
        } else if is_root(caller) {
            Ok(())
        } else {
            self.check_share_of_queue(spec, jobs)
        }
    }
}

pub(crate) fn check_form(spec: &Spec) -> Result<(), String> {
    let names = [
        ("name", &spec.name),
        ("account", &spec.account),
        ("QoS", &spec.qos),
        ("comment", &spec.comment),
        ("wckey", &spec.wckey),
        ("partition", &spec.partition),
    ];
    if let Some((what, _)) = names
        .iter()
        .find(|(_, text)| text.len() > limits::NAME_BYTES || text.contains('\0'))
    {
        return Err(format!(
            "a job's {what} is limited to {} bytes of text",
            limits::NAME_BYTES
        ));
    }
    if spec.encoded_len() > limits::OPTION_BYTES {
        return Err("a job's options are limited to 1 MiB".into());
    }
    let durations = [
        spec.limit,
        spec.max_delay,
        spec.pause_cost,
        spec.warning.map(|warning| warning.lead),
    ];
    if durations
        .into_iter()
        .flatten()
        .any(|duration| !(0..=LONGEST_LIMIT).contains(&duration))
        || spec.begin < 0
        || spec.deadline < 0
    {
        return Err("a time limit or a delay is at most ten years".into());
    }
    if spec.components.len() >= limits::COMPONENTS
        || spec.array.is_some() && !spec.components.is_empty()
    {
        return Err(format!(
            "a heterogeneous job has at most {} components, and is no array",
            limits::COMPONENTS
        ));
    }
    if spec
        .shapes()
        .any(|shape| !shape.gpus_per_task.is_multiple_of(1000))
    {
        return Err(
            "--gpus-per-task takes whole GPUs; ask for a share with --gres or --gpus".into(),
        );
    }
    if spec.dependency().any && spec.dependency().singleton {
        return Err("singleton cannot be one of several alternatives".into());
    }
    if spec
        .dependency()
        .terms
        .len()
        .saturating_mul(ids_of(0, spec).count())
        > limits::DEPENDENCIES
    {
        return Err(format!(
            "a job's dependencies times its array's tasks are at most {}",
            limits::DEPENDENCIES
        ));
    }
    let Some(array) = &spec.array else {
        return Ok(());
    };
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

pub(crate) fn check_payload(payload: &Payload) -> Result<(), String> {
    if payload.script.len() > limits::SCRIPT_BYTES {
        Err("a batch script is limited to 4 MiB".into())
    } else if payload.encoded_len() - payload.script.len() > limits::ENVIRONMENT_BYTES {
        Err("a job's environment and arguments are limited to 1 MiB".into())
    } else {
        Ok(())
    }
}
