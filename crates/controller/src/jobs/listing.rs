//! What commands are shown of jobs and nodes. None of it is a script or an environment.

use std::time::{Duration, Instant};

use ebbtide_core::{Cap, JobId, WaitReason};
use ebbtide_protocol::limits;
use ebbtide_protocol::messages::{
    ClusterView, Filter, Hardware, NodeRecord, NodeView, PartitionView, Reply, Row, State, Step,
};
use itertools::{Either, Itertools};
use prost::Message;

use super::gate::Gate;
use super::{Job, MIN_JOB_AGE};
use crate::Controller;
use crate::nodes::power::Power;

/// A page ends after this many jobs have been looked at, so that a long listing holds nothing up.
pub(crate) const PAGE: usize = 1000;
/// It also ends when it has this size, or has taken this long.
pub(crate) const PAGE_BYTES: usize = 2 << 20;
const PAGE_TIME: Duration = Duration::from_millis(20);

impl Controller {
    pub(crate) fn list(&self, filter: &Filter) -> Reply {
        let candidates = match filter.targets[..] {
            [] => Either::Left(self.jobs.from(filter.from).map(|(_, job)| job)),
            _ => {
                let named = filter
                    .targets
                    .iter()
                    .unique_by(|target| (target.job, target.task))
                    .map(|target| self.jobs.named_by(target));
                let later = named
                    .map(|jobs| &jobs[jobs.partition_point(|job| job.status.id < filter.from)..]);
                Either::Right(
                    later
                        .kmerge_by(|one, other| one.status.id < other.status.id)
                        .dedup_by(|one, other| one.status.id == other.status.id),
                )
            }
        };
        let mut page = Reply {
            cluster_name: self.site.file.name.clone(),
            ..Reply::default()
        };
        let begun = Instant::now();
        let mut bytes = 0;
        for (position, job) in candidates.enumerate() {
            let is_late = position % 16 == 15 && begun.elapsed() > PAGE_TIME;
            if position == PAGE
                || is_late
                || bytes > PAGE_BYTES
                || filter.most > 0 && page.rows.len() == filter.most as usize
            {
                return Reply {
                    next: job.status.id,
                    ..page
                };
            }
            let submission = self
                .jobs
                .submission(job.status.id)
                .filter(|submission| !submission.is_recalled);
            let could_be = |state| {
                submission
                    .is_some_and(|submission| filter.admits(&submission.spec, &job.status, state))
            };
            let is_pending = job.status.state() == State::Pending;
            if could_be(job.status.state()) || is_pending && could_be(State::Configuring) {
                let row = self.row(job, filter.steps);
                if let Some(submission) = submission
                    && could_be(row.status().state())
                {
                    page.specs.entry(job.status.submission).or_insert_with(|| {
                        bytes += submission.spec.encoded_len();
                        (*submission.spec).clone()
                    });
                    bytes += row.encoded_len();
                    page.rows.push(row);
                }
            }
        }
        page
    }

    fn row(&self, job: &Job, with_steps: bool) -> Row {
        let mut status = job.status.clone();
        let mut release = 0;
        let id = JobId(job.status.id);
        let mut limit = None;
        let reason = match (status.state(), job.gate) {
            (State::Pending, Gate::MayStillRun) => self.stray_reason(&status),
            (state, _) if state.is_final() && !status.strays.is_empty() => {
                self.stray_reason(&status)
            }
            (State::Pending, Gate::Policy) => self
                .objection(status.id, &self.jobs.spec(status.id))
                .unwrap_or_default(),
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
                Some(WaitReason::AtLimit(allowance)) => {
                    limit.insert(self.allowance_name(allowance)).as_str()
                }
                Some(WaitReason::Reserved) if !self.jobs.spec(id.0).reservation.is_empty() => {
                    "Reservation"
                }
                Some(WaitReason::Reserved)
                    if self
                        .arrangements
                        .reservations
                        .iter()
                        .any(|own| own.is_maintenance) =>
                {
                    "ReqNodeNotAvail, Reserved for maintenance"
                }
                Some(WaitReason::Reserved) => "ReqNodeNotAvail, May be reserved for other job",
                Some(WaitReason::NoRoom { .. }) if self.needs_a_closed_node(job) => {
                    "ReqNodeNotAvail"
                }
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
            .filter(|step| with_steps && !step.key().is_hook())
            .map(|step| Step {
                request: None,
                ..step.clone()
            })
            .collect();
        let expected_start = self
            .scheduler
            .expected_start(id)
            .map_or(0, |time| time.milliseconds());
        let score = self
            .scheduler
            .score(id)
            .ok()
            .flatten()
            .into_iter()
            .flat_map(|score| [score.total].into_iter().chain(score.parts));
        Row {
            status: Some(status),
            steps,
            reason,
            release,
            expected_start,
            score: score.collect(),
        }
    }

    fn needs_a_closed_node(&self, job: &Job) -> bool {
        let listed = self
            .site
            .nodes(&self.jobs.spec(job.status.id).shape().nodelist)
            .unwrap_or_default();
        listed
            .nodes()
            .any(|node| !self.nodes[node as usize].is_open)
    }

    pub(crate) fn describe(&self) -> Reply {
        let site = &self.site;
        let operation = &self.site.file.operation;
        let active = self
            .arrangements
            .reservations
            .iter()
            .filter(|own| own.start <= self.now.milliseconds());
        let reserved = active
            .map(|own| (self.nodes_of(own), own.is_maintenance))
            .collect_vec();
        let nodes = (0..).zip(&self.nodes).map(|(id, node)| {
            let shares = node
                .jobs
                .iter()
                .flat_map(|&job| &self.jobs[job].status.shares)
                .filter(|share| share.node == node.record.name);
            let (cpus, memory) = shares.fold((0, 0), |(cpus, memory), share| {
                (cpus + share.cpus, memory + share.memory)
            });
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
                has_never_joined: node.record.fingerprint.is_empty(),
                is_booting: node.is_wanted || matches!(node.power, Power::Booting { .. }),
                is_kept_on: self.is_kept_on(id),
                reserved: reserved
                    .iter()
                    .filter(|(nodes, _)| nodes.contains(id))
                    .map(|&(_, is_maintenance)| is_maintenance)
                    .max(),
                isolation: node
                    .link
                    .as_ref()
                    .map(|link| link.isolation.clone())
                    .unwrap_or_default(),
            }
        });
        let partitions = (0..)
            .zip(site.cluster.partitions.iter().zip(&operation.partitions))
            .map(|(id, (partition, own))| PartitionView {
                name: partition.name.clone(),
                is_default: operation
                    .default_partition
                    .is_some_and(|default| default.0 == id),
                max_time: partition.max_time.map(|time| time.milliseconds()),
                default_time: match own.default_time {
                    None if partition.max_time.is_none() => operation.default_limit,
                    own => own,
                }
                .map(|time| time.milliseconds()),
                availability: self.availability(&partition.name).into(),
                priority: own.priority,
                default_memory_per_cpu: own.default_memory_per_cpu,
                nodes: partition.nodes.nodes().collect(),
            });
        let mut settings = vec![
            format!("Dashboard={}", self.surroundings.dashboard),
            format!("StateSaveLocation={}", self.surroundings.location),
            format!(
                "PriorityType=priority/{}",
                if operation.weights.is_some() {
                    "multifactor"
                } else {
                    "basic"
                }
            ),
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
            format!(
                "PricesUntil={}",
                self.prices
                    .end()
                    .map_or("(null)".into(), |end| end.to_string())
            ),
            format!("SlurmdTimeout={} sec", operation.node_timeout.seconds()),
        ];
        let weights = operation.weights.unwrap_or_default();
        let weights = [
            ("Age", weights.age),
            ("JobSize", weights.size),
            ("FairShare", weights.fair_share),
            ("Partition", weights.partition),
            ("QOS", weights.class),
        ];
        settings.extend(weights.map(|(name, weight)| format!("PriorityWeight{name}={weight}")));
        settings.sort_unstable();
        let cluster = ClusterView {
            reservations: self.arrangements.reservations.clone(),
            licenses: self.license_views(),
            host: site.own_host.clone(),
            name: site.file.name.clone(),
            nodes: nodes.collect(),
            partitions: partitions.collect(),
            settings,
        };
        Reply {
            cluster: Some(cluster),
            ..Reply::default()
        }
    }
}
