//! Accepts a job, or says why it can never run.

use ebbtide_energy::{Duration, Time};
use ebbtide_formats::{MAX_ARRAY_TASKS, PartitionState};
use ebbtide_site::Owner;
use itertools::Itertools;

use super::is_operator;
use crate::dispatcher::Dispatcher;
use crate::limits;
use crate::model::{Array, Caller, Exit, Hold, News, Payload, Run, Spec, State, Target};
use crate::outbox::Lookup;
use crate::refusal::{FormFault, Refusal, ReservationFault, Shortage};
use crate::runner::Runner;

/// A job or an array to run.
#[derive(Clone, Debug, Default)]
pub struct Submit {
    /// Its owner is filled in from the caller.
    pub spec: Spec,
    /// Its script.
    pub payload: Payload,
    /// Whether only to check it.
    pub test_only: bool,
}

/// A submission has been accepted.
#[derive(Debug, PartialEq)]
pub struct Submitted {
    /// Absent if it was only checked.
    pub job: Option<u64>,
    /// The jobs that it named as dependencies, and that do not exist. It waits for none of them.
    pub unknown_dependencies: Vec<Target>,
    /// Whether it named a priority, which only an operator may.
    pub has_lost_priority: bool,
}

pub(crate) fn submit(
    dispatcher: &mut Dispatcher,
    caller: &Caller,
    request: Submit,
    lookup: &dyn Lookup,
) -> Result<Submitted, Refusal> {
    let Submit {
        mut spec,
        payload,
        test_only,
    } = request;
    let jobs = &dispatcher.runner.jobs;
    if let Some(job) = spec
        .nonce
        .and_then(|nonce| jobs.submitted_with(caller.uid, nonce))
    {
        return Ok(Submitted {
            job: Some(job),
            unknown_dependencies: Vec::new(),
            has_lost_priority: false,
        });
    }
    let asks_for_priority = spec.priority.is_some();
    take_from(caller, &dispatcher.runner, &mut spec)?;
    let has_lost_priority = asks_for_priority && spec.priority.is_none();
    check_room(&dispatcher.runner, caller, &spec, spec.job_count(), lookup)?;
    if let Err(refusal) = admit(dispatcher, &mut spec, None) {
        if matches!(refusal, Refusal::NoSuchNodes(_)) && !spec.portions.is_empty() && !test_only {
            record_as_failed(&mut dispatcher.runner, spec);
        }
        return Err(refusal);
    }
    let runner = &mut dispatcher.runner;
    let unknown_dependencies = match &mut spec.dependency {
        Some(dependency) => runner.jobs.resolve(runner.now, dependency, lookup)?,
        None => Vec::new(),
    };
    Ok(Submitted {
        job: (!test_only).then(|| enter(runner, spec, payload)),
        unknown_dependencies,
        has_lost_priority,
    })
}

/// Makes the job the caller's, and checks its form.
pub(super) fn take_from(
    caller: &Caller,
    runner: &Runner,
    spec: &mut Spec,
) -> Result<(), FormFault> {
    spec.uid = caller.uid;
    spec.gid = caller.gid;
    spec.user.clone_from(&caller.name);
    if !is_operator(caller, &runner.site) {
        spec.priority = None;
    }
    if let Some(mail) = spec.mail.as_mut().filter(|own| own.recipients.is_empty()) {
        mail.recipients.push(caller.name.clone());
    }
    check_form(spec)?;
    if let Some(schedule) = &spec.schedule {
        let first = schedule.next_after(runner.now);
        spec.begin = Some(first.map_err(FormFault::Schedule)?);
    }
    Ok(())
}

/// Fills in what the job leaves to the site, and divides it among nodes. Of several partitions,
/// the first that would start it becomes its own. `earlier` is what an update changes.
pub(crate) fn admit(
    dispatcher: &Dispatcher,
    spec: &mut Spec,
    earlier: Option<&Spec>,
) -> Result<(), Refusal> {
    let submitted = dispatcher.runner.jobs.tally.by_owner();
    admit_beside(dispatcher, spec, earlier, submitted)
}

/// The same, if each owner had so many jobs `submitted`.
pub(super) fn admit_beside<'a>(
    dispatcher: &Dispatcher,
    spec: &mut Spec,
    earlier: Option<&Spec>,
    submitted: impl Iterator<Item = (Owner<'a>, u64)> + Clone,
) -> Result<(), Refusal> {
    if spec.other_partitions.is_empty() {
        return admit_to_partition(dispatcher, spec, earlier, submitted);
    }
    let site = &dispatcher.runner.site;
    let names = [&spec.partition].into_iter().chain(&spec.other_partitions);
    let mut names = names.unique().collect_vec();
    names
        .iter()
        .try_for_each(|name| site.partition(name).map(drop))?;
    names.sort_by_key(|name| site.partition_state(name) != PartitionState::Up);
    let try_in = |name: &String| {
        let mut there = Spec {
            partition: name.clone(),
            ..spec.clone()
        };
        admit_to_partition(dispatcher, &mut there, earlier, submitted.clone()).map(|()| there)
    };
    let (mut admitted, mut refusals): (Vec<_>, Vec<_>) =
        names.into_iter().map(try_in).partition_result();
    if admitted.is_empty() {
        return Err(refusals.remove(0));
    }
    *spec = admitted.remove(0);
    spec.other_partitions = admitted.into_iter().map(|own| own.partition).collect();
    Ok(())
}

fn admit_to_partition<'a>(
    dispatcher: &Dispatcher,
    spec: &mut Spec,
    earlier: Option<&Spec>,
    submitted: impl Iterator<Item = (Owner<'a>, u64)> + Clone,
) -> Result<(), Refusal> {
    let Runner { now, site, .. } = &dispatcher.runner;
    if spec.partition.is_empty() {
        spec.partition = site
            .default_partition()
            .ok_or(FormFault::NoPartition)?
            .into();
    }
    (spec.account, spec.qos) = site.accounts.admit(spec.owner())?;
    let partition = site.partition_operation(&spec.partition);
    if let (Some(least), Some(most)) = (spec.least_limit, site.max_time(&spec.partition))
        && least <= most
    {
        spec.limit = spec.limit.map(|limit| limit.min(most));
    }
    for shape in [&mut spec.shape].into_iter().chain(&mut spec.components) {
        if shape.memory_per_node == 0 && shape.memory_per_cpu == 0 && !shape.all_memory {
            shape.memory_per_cpu = partition.default_memory_per_cpu;
        }
    }
    let limit = site.limit_of(spec);
    let longest = site.accounts.directory().longest_limit(spec.owner());
    if partition.default_time.is_some() || longest.is_some() {
        spec.limit = limit;
    }
    if let PartitionState::Drain | PartitionState::Inactive = site.partition_state(&spec.partition)
    {
        return Err(FormFault::ClosedPartition.into());
    }
    if spec.reservation.is_some() {
        let reservation = site.reservation_of(spec).ok_or(ReservationFault::Unknown)?;
        if !site.may_use(reservation, spec) {
            return Err(ReservationFault::NotForOwner.into());
        }
    }
    site.lay_out(spec, &dispatcher.scheduler)?;
    if let Some(preference) = &spec.shape.preference {
        site.lacking(preference)?;
    }
    let end = spec.begin.unwrap_or(*now).max(*now) + limit.unwrap_or_default();
    if spec.deadline.is_some_and(|deadline| end > deadline) {
        return Err(FormFault::PastDeadline.into());
    }
    let request = site.request(spec, limit);
    let earlier = earlier.map(Spec::owner);
    Ok(site
        .accounts
        .check(request, spec.job_count(), submitted, earlier)?)
}

pub(super) fn enter(runner: &mut Runner, spec: Spec, payload: Payload) -> u64 {
    let submission = runner.jobs.next_id;
    let ids = spec.ids(submission);
    let first = Run {
        submission,
        hold: spec.hold.then_some(Hold::User),
        submitted: runner.now,
        limit: runner.site.limit_of(&spec),
        ..Run::default()
    };
    let mut tasks = spec.array.iter().flat_map(Array::indices);
    let runs = ids
        .clone()
        .map(|id| Run {
            id,
            task: tasks.next(),
            ..first.clone()
        })
        .collect();
    drop(tasks);
    runner.jobs.insert(runner.now, spec, runs, false);
    runner.jobs.next_id = ids.end;
    runner.out.submitted.push((submission, payload));
    let spec = runner.jobs.submitted(submission).clone();
    runner.jobs.news.push(News::Submitted(submission, spec));
    for id in ids {
        runner.jobs.edit(id);
        runner.jobs.to_review.push(id);
    }
    submission
}

/// As in Slurm, a job that no node could hold goes on record as having failed.
fn record_as_failed(runner: &mut Runner, spec: Spec) {
    let spec = Spec {
        nonce: None,
        array: None,
        requeue: false,
        ..spec
    };
    let id = enter(runner, spec, Payload::default());
    let run = runner.jobs.edit(id);
    run.eligible = Some(runner.now);
    run.exit = Some(Exit::FAILURE);
    runner.stop(id, State::Failed, Some("BadConstraints"));
}

/// Whether there is room for this many more jobs like `spec`.
pub(super) fn check_room(
    runner: &Runner,
    caller: &Caller,
    spec: &Spec,
    count: u64,
    lookup: &dyn Lookup,
) -> Result<(), Shortage> {
    let operation = &runner.site.file.operation;
    let tally = &runner.jobs.tally;
    if let Some((uid, name)) = &runner.site.only_user
        && spec.uid != *uid
    {
        return Err(Shortage::SingleUser(name.clone()));
    }
    if tally.all + count > operation.max_jobs.into() {
        return Err(Shortage::Jobs(operation.max_jobs));
    }
    if !lookup.has_room() {
        return Err(Shortage::Disk);
    }
    if caller.is_root {
        return Ok(());
    }
    // By default a user may have as many jobs as are then left for others, so that there is always
    // room for a newcomer.
    let held = tally.of_user(spec.uid);
    let left_by_others = u64::from(operation.max_jobs).saturating_sub(tally.all - held.jobs);
    let most = operation
        .max_jobs_per_user
        .map_or((left_by_others / 2).max(1), u64::from);
    if held.jobs + count > most {
        return Err(Shortage::JobsOfUser {
            user: spec.user.clone(),
            most,
        });
    }
    if held.bytes + spec.stored_bytes > limits::USER_BYTES {
        return Err(Shortage::BytesOfUser(spec.user.clone()));
    }
    Ok(())
}

pub(super) fn check_form(spec: &Spec) -> Result<(), FormFault> {
    for (what, text) in [
        ("name", &spec.name),
        ("account", &spec.account),
        ("QoS", &spec.qos),
        ("comment", &spec.comment),
        ("wckey", &spec.wckey),
        ("partition", &spec.partition),
    ] {
        if text.len() > limits::NAME_BYTES || text.contains('\0') {
            return Err(FormFault::LongText(what));
        }
    }
    let lead = spec.warning.map(|warning| warning.lead);
    let mut durations = [
        spec.limit,
        spec.least_limit,
        spec.max_delay,
        spec.pause_cost,
        lead,
    ]
    .into_iter()
    .flatten();
    let mut times = [spec.begin, spec.deadline].into_iter().flatten();
    if durations.any(|own| !(Duration::ZERO..=limits::LONGEST).contains(&own))
        || times.any(|time| time < Time::default())
    {
        return Err(FormFault::LongTime);
    }
    if spec
        .least_limit
        .zip(spec.limit)
        .is_some_and(|(least, limit)| least > limit)
    {
        return Err(FormFault::LeastLimit);
    }
    if spec.other_partitions.len() >= limits::PARTITIONS {
        return Err(FormFault::ManyPartitions);
    }
    if spec.schedule.is_some() && (spec.array.is_some() || spec.interactive) {
        return Err(FormFault::ScheduledArray);
    }
    let recipients = spec.mail.as_ref().map_or(&[][..], |own| &own.recipients);
    if recipients.len() > limits::RECIPIENTS {
        return Err(FormFault::ManyRecipients);
    } else if let Some(address) = recipients
        .iter()
        .find(|own| !ebbtide_formats::is_mail_address(own))
    {
        return Err(FormFault::Address(address.clone()));
    }
    if spec.components.len() >= limits::COMPONENTS
        || spec.array.is_some() && !spec.components.is_empty()
    {
        return Err(FormFault::Components);
    }
    if spec
        .shapes()
        .any(|shape| !shape.gpus_per_task.is_multiple_of(1000))
    {
        return Err(FormFault::SharePerTask);
    }
    if let Some(dependency) = &spec.dependency {
        if dependency.any && dependency.singleton {
            return Err(FormFault::SingletonAsAlternative);
        }
        if dependency
            .terms
            .len()
            .saturating_mul(spec.job_count() as usize)
            > limits::DEPENDENCIES
        {
            return Err(FormFault::ManyDependencies);
        }
    }
    if let Some(array) = &spec.array {
        let is_ordered = array.ranges.iter().all(|range| range.first <= range.last)
            && array.ranges.is_sorted_by(|one, next| one.last < next.first);
        if !is_ordered || array.ranges.is_empty() || spec.interactive {
            return Err(FormFault::Array);
        }
        if array.count() > MAX_ARRAY_TASKS {
            return Err(FormFault::LargeArray(array.count()));
        }
    }
    Ok(())
}
