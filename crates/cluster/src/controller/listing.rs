//! What commands are shown of jobs and nodes. None of it is a script or an environment.

use std::ops::Range;

use anyhow::Result;
use ebbtide_core::{Cap, JobId, WaitReason};
use itertools::{Either, Itertools};

use super::Controller;
use super::gate::Gate;
use super::jobs::{Job, MIN_JOB_AGE, ids_of};
use super::power::Power;
use super::store::Store;
use crate::limits;
use crate::protocol::{
    BATCH_STEP, ClusterView, Filter, Hardware, NodeRecord, NodeView, PartitionView, Reply, Row, Spec, State,
    Step,
};

/// A page ends after this many jobs have been looked at, so that a long listing holds nothing up.
const PAGE: usize = 4000;

impl Controller {
    pub(super) fn list(&self, filter: &Filter) -> Reply {
        let candidates = match filter.targets[..] {
            [] => Either::Left(self.jobs.from(filter.from).map(|(_, job)| job)),
            _ => {
                let named = filter.targets.iter().map(|target| self.jobs.named_by(target));
                let later =
                    named.map(|jobs| &jobs[jobs.partition_point(|job| job.status.id < filter.from)..]);
                Either::Right(
                    later
                        .kmerge_by(|one, other| one.status.id < other.status.id)
                        .dedup_by(|one, other| one.status.id == other.status.id),
                )
            }
        };
        let mut page = Reply::default();
        for (position, job) in candidates.enumerate() {
            if position == PAGE {
                return Reply { next: job.status.id, ..page };
            }
            let submission = self.jobs.submission(job.status.id).filter(|submission| !submission.is_recalled);
            let could_be = |state| {
                submission.is_some_and(|submission| filter.admits(&submission.spec, &job.status, state))
            };
            let is_pending = job.status.state() == State::Pending;
            if could_be(job.status.state()) || is_pending && could_be(State::Configuring) {
                let row = self.row(job, filter.steps);
                if let Some(submission) = submission.filter(|_| could_be(row.status().state())) {
                    page.specs.entry(job.status.submission).or_insert_with(|| (*submission.spec).clone());
                    page.rows.push(row);
                }
            }
        }
        page
    }

    fn row(&self, job: &Job, with_steps: bool) -> Row {
        let (mut status, mut release, id) = (job.status.clone(), 0, JobId(job.status.id));
        let reason = match (status.state(), job.gate) {
            (State::Pending, Gate::Open) => match self.scheduler.wait_reason(id).ok().flatten() {
                Some(WaitReason::HeldForPrice { release: planned }) => {
                    release = planned.milliseconds();
                    "HeldForPrice"
                }
                Some(WaitReason::NodesBooting) => {
                    status.set_state(State::Configuring);
                    "NodesBooting"
                }
                Some(WaitReason::Capped(breach)) => {
                    if breach.cap == Cap::Limit {
                        "QueueLimit"
                    } else {
                        "QueueQuota"
                    }
                }
                Some(WaitReason::NoRoom { .. }) if self.needs_a_closed_node(job) => "ReqNodeNotAvail",
                Some(WaitReason::NoRoom { .. }) if self.scheduler.is_next(id) => "Resources",
                Some(WaitReason::PowerCapped) => "PowerNotAvail",
                Some(WaitReason::NodesParked) => "NodesKeptOff",
                Some(WaitReason::Pipelined) => "Resources",
                Some(WaitReason::AwaitingPass) | None => "None",
                Some(_) => "Priority",
            }
            .into(),
            (State::Pending, gate) => format!("{gate:?}"),
            _ if status.paused_until != 0 => {
                release = status.paused_until;
                "PausedForPrice".into()
            }
            _ => String::new(),
        };
        let steps = job
            .steps
            .iter()
            .filter(|_| with_steps)
            .map(|step| Step { request: None, ..step.clone() })
            .collect();
        Row { status: Some(status), steps, reason, release }
    }

    fn needs_a_closed_node(&self, job: &Job) -> bool {
        let listed = self.site.nodes(&self.jobs.spec(job.status.id).shape().nodelist).unwrap_or_default();
        listed.nodes().any(|node| !self.nodes[node as usize].is_open)
    }

    pub(super) fn describe(&self) -> Reply {
        let (site, operation) = (&self.site, &self.site.file.operation);
        let nodes = (0..).zip(&self.nodes).map(|(id, node)| {
            let shares = node
                .jobs
                .iter()
                .flat_map(|&job| &self.jobs[job].status.shares)
                .filter(|share| share.node == node.record.name);
            let (cpus, memory) =
                shares.fold((0, 0), |(cpus, memory), share| (cpus + share.cpus, memory + share.memory));
            NodeView {
                record: Some(NodeRecord {
                    fingerprint: Vec::new(),
                    incarnation: String::new(),
                    ..node.record.clone()
                }),
                hardware: Some(site.hardware(id)),
                allocated: Some(Hardware {
                    cpus,
                    memory,
                    gpus: node.gpus_in_use(),
                    gpu_model: String::new(),
                }),
                features: site.operation(id).features.clone(),
                is_reachable: node.link.is_some(),
                is_booting: node.is_wanted || matches!(node.power, Power::Booting { .. }),
                is_kept_on: self.is_kept_on(id),
                isolation: node.link.as_ref().map(|link| link.isolation.clone()).unwrap_or_default(),
            }
        });
        let partitions = (0..).zip(&site.cluster.partitions).map(|(id, partition)| PartitionView {
            name: partition.name.clone(),
            is_default: id == operation.default_partition.0,
            max_time: partition.max_time.map(|time| time.milliseconds()),
            default_time: partition.max_time.or(operation.default_limit).map(|time| time.milliseconds()),
            nodes: partition.nodes.nodes().collect(),
        });
        let settings = vec![
            format!("ClusterName={}", site.file.name),
            format!("Backfill={}", operation.backfill),
            format!("KillWait={} sec", operation.kill_wait.seconds()),
            format!("MaxArraySize={}", limits::ARRAY_TASKS),
            format!("MaxDelay={}", operation.max_delay),
            format!("MaxJobCount={}", operation.max_jobs),
            format!("MaxStepCount={}", limits::STEPS),
            format!("MinJobAge={} sec", MIN_JOB_AGE.seconds()),
            format!("Patience={}", operation.patience),
            format!("Placement={}", site.stages.placement),
            format!("Policy={}", site.stages.policy),
            format!("PricesUntil={}", self.prices.end().map_or("(null)".into(), |end| end.to_string())),
            format!("SlurmdTimeout={} sec", operation.node_timeout.seconds()),
        ];
        let cluster = ClusterView {
            name: site.file.name.clone(),
            nodes: nodes.collect(),
            partitions: partitions.collect(),
            settings,
        };
        Reply { cluster: Some(cluster), ..Reply::default() }
    }
}

/// A page of the jobs of any age. It reads the store alone, beside the controller's thread.
pub(super) fn history(store: &Store, filter: &Filter) -> Result<Reply> {
    let (mut page, mut left) = (Reply::default(), PAGE as u64);
    let mut submission: Option<(u64, Spec)> = None;
    for range in ranges(store, filter)? {
        let (start, end) = (range.start.max(filter.from), range.end);
        let looked_at = start..end.min(start + left).max(start);
        let mut runs = store.runs(looked_at.clone())?.into_iter().peekable();
        while let Some(status) = runs.next() {
            let is_superseded = !filter.earlier_runs && runs.peek().is_some_and(|next| next.id == status.id);
            if submission.as_ref().is_none_or(|(id, _)| *id != status.submission) {
                submission = store.submission_of(status.id)?;
            }
            let is_named =
                filter.targets.is_empty() || filter.targets.iter().any(|target| target.names(&status));
            if let Some((id, spec)) = submission.as_ref().filter(|(_, spec)| {
                is_named && !is_superseded && filter.admits(spec, &status, status.state())
            }) {
                let mut steps = if filter.steps { store.steps(&status)? } else { Vec::new() };
                steps.iter_mut().for_each(|step| step.request = None);
                steps.sort_by_key(|step| step.key().step != BATCH_STEP);
                page.specs.entry(*id).or_insert_with(|| spec.clone());
                page.rows.push(Row { status: Some(status), steps, ..Row::default() });
            }
        }
        if looked_at.end < end {
            return Ok(Reply { next: looked_at.end, ..page });
        }
        left -= looked_at.end - looked_at.start;
    }
    Ok(page)
}

/// The ids that can match, in order.
fn ranges(store: &Store, filter: &Filter) -> Result<Vec<Range<u64>>> {
    if filter.targets.is_empty() {
        let first = if filter.from > 0 { Some(filter.from) } else { store.first_job_since(filter.since)? };
        let end = store.last_job()? + 1;
        return Ok(first.map(|first| first..end).into_iter().collect());
    }
    let mut ranges = Vec::new();
    for target in &filter.targets {
        ranges.extend(
            store.submission_of(target.job)?.map(|(id, spec)| {
                if id == target.job { ids_of(id, &spec) } else { target.job..target.job + 1 }
            }),
        );
    }
    ranges.sort_by_key(|range| range.start);
    let merge = |one: Range<u64>, next: Range<u64>| {
        if next.start < one.end { Ok(one.start..one.end.max(next.end)) } else { Err((one, next)) }
    };
    Ok(ranges.into_iter().coalesce(merge).collect())
}
