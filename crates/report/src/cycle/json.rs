//! One pass, for programs. Jobs are written as they are described, since there may be very many.

use std::io::{self, Write};

use ebbtide_core::{Breach, Cap, QueueState, Resources, WaitReason};
use serde::{Serialize, Serializer};
use serde_json::{Map, Value, json};

use super::CycleReport;
use crate::explanation::in_units;

#[derive(Serialize)]
struct Document<'a> {
    fair_share: Value,
    allocated: Value,
    moved: u64,
    jobs: Jobs<'a>,
}

struct Jobs<'a>(&'a CycleReport<'a>);

#[derive(Serialize)]
struct Job<'a> {
    running: u32,
    pending: u32,
    evicted: u32,
    pipelined: u32,
    moved: u32,
    nodes: Vec<&'a str>,
    reason: Option<String>,
    reason_code: Option<&'static str>,
    #[serde(skip_serializing_if = "Option::is_none")]
    cap: Option<Value>,
    #[serde(skip_serializing_if = "Option::is_none")]
    eviction: Option<Value>,
    #[serde(skip_serializing_if = "Vec::is_empty")]
    shares: Vec<Value>,
    #[serde(skip_serializing_if = "Map::is_empty")]
    reason_by_node: Map<String, Value>,
}

impl CycleReport<'_> {
    /// The keys are listed in `docs/reference/snapshots.md`.
    pub fn write_json(&self, output: impl Write) -> io::Result<()> {
        let document = Document {
            fair_share: self.by_queue(&self.cycle.queues_before, |state| state.fair_share),
            allocated: self.by_queue(&self.cycle.queues_after, |state| state.allocated),
            moved: self.cycle.jobs.iter().map(|job| u64::from(job.moved)).sum(),
            jobs: Jobs(self),
        };
        let mut output = io::BufWriter::new(output);
        serde_json::to_writer_pretty(&mut output, &document)?;
        writeln!(output).and_then(|()| output.flush())
    }

    fn by_queue(&self, states: &[QueueState], amounts: fn(&QueueState) -> Resources) -> Value {
        let sharing = &self.cycle.snapshot.cluster.sharing;
        let by_resource = |amounts: Resources| {
            sharing
                .resource_names
                .iter()
                .map(|(slot, name)| (name, in_units(slot, amounts[slot])))
                .collect::<Value>()
        };
        sharing
            .queues
            .iter()
            .zip(states)
            .map(|(queue, state)| (queue.name.as_str(), by_resource(amounts(state))))
            .collect()
    }

    fn job(&self, index: usize) -> Job<'_> {
        let snapshot = &self.cycle.snapshot;
        let job = &self.cycle.jobs[index];
        let shares = job.placed.spans().iter().filter(|span| !span.devices.is_empty()).map(|span| {
            json!({ "node": snapshot.node_name(span.nodes.start), "devices": span.devices.iter().collect::<Value>(), "tasks": span.tasks })
        });
        let sentences = [self.eviction(index), self.why_waiting(index)]
            .into_iter()
            .flatten();
        Job {
            running: job.placed.task_count(),
            pending: job.pending,
            evicted: job.evicted,
            pipelined: job.pipelined,
            moved: job.moved,
            nodes: job.placed.nodes().nodes().map(|node| snapshot.node_name(node)).collect(),
            reason: sentences.reduce(|first, second| format!("{first} {second}")),
            reason_code: job.reason.map(code),
            cap: if let Some(WaitReason::Capped(breach)) = job.reason {
                Some(self.cap_json(&breach))
            } else {
                None
            },
            eviction: job.eviction.map(
                |(cause, by)| json!({ "cause": cause.to_string(), "for": by.map(|by| self.name_of(by)) }),
            ),
            shares: shares.collect(),
            reason_by_node: self
                .node_lines(index)
                .into_iter()
                .map(|(node, line)| (node.into(), line.into()))
                .collect(),
        }
    }

    fn cap_json(
        &self,
        &Breach {
            queue,
            resource,
            held,
            requested,
            ..
        }: &Breach,
    ) -> Value {
        let sharing = &self.cycle.snapshot.cluster.sharing;
        let state = &self.cycle.queues_after[queue.0 as usize];
        let queue = &sharing.queues[queue.0 as usize];
        let amount =
            |amount: u64| (amount != Resources::UNLIMITED).then(|| in_units(resource, amount));
        json!({
            "queue": queue.name,
            "resource": sharing.resource_names.name(resource),
            "quota": amount(queue.quota[resource]),
            "limit": amount(queue.limit[resource]),
            "demand": amount(state.demand[resource]),
            "allocated": amount(state.allocated[resource]),
            "counted": amount(held),
            "requested": amount(requested),
        })
    }
}

impl Serialize for Jobs<'_> {
    fn serialize<S: Serializer>(&self, serializer: S) -> Result<S::Ok, S::Error> {
        serializer.collect_map(
            (0..self.0.cycle.jobs.len()).map(|index| (self.0.name(index), self.0.job(index))),
        )
    }
}

fn code(reason: WaitReason) -> &'static str {
    match reason {
        WaitReason::Capped(Breach {
            cap: Cap::Limit, ..
        }) => "OverLimit",
        WaitReason::Capped(_) => "NonPreemptibleOverQuota",
        WaitReason::NoRoom { .. } => "NoRoom",
        WaitReason::TooFewTasks => "TooFewTasks",
        WaitReason::Behind { .. } => "Behind",
        WaitReason::WouldDelayReservation { .. } => "WouldDelayReservation",
        WaitReason::Pipelined => "Pipelined",
        _ => "AwaitingPass",
    }
}
