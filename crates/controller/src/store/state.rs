//! The manager's state in a store: all of it at a start, and each change after that.

use anyhow::Result;
use ebbtide_core::Memory;
use ebbtide_formats::{read_memory, write_memory};
use ebbtide_manager::{Change, Stored};
use ebbtide_protocol::messages as wire;
use itertools::Itertools;

use super::retention::PURGED_UNTIL;
use super::{Kind, Store};
use crate::wire::Wire;

const ACCOUNTING: &str = "accounting";
const ARRANGEMENTS: &str = "arrangements";
pub(super) const TOTALS: &str = "totals";
const LEARNED: &str = "learned";
/// The record of the lowest id that a restored cluster gives out.
pub(super) const FIRST_JOB: &str = "first-job";

pub(crate) fn load(store: &Store) -> Result<Stored> {
    let accounting: Option<wire::Accounting> = store.get(Kind::Cluster, ACCOUNTING)?;
    let arrangements: Option<wire::Arrangements> = store.get(Kind::Cluster, ARRANGEMENTS)?;
    let totals: Option<wire::Totals> = store.get(Kind::Cluster, TOTALS)?;
    let usage = store.all::<wire::Usage>(Kind::Usage)?.into_iter();
    let nodes = store.all::<wire::NodeRecord>(Kind::Node)?.into_iter();
    let submissions = store.current_submissions()?.into_iter();
    let events = store.all::<wire::GridRecord>(Kind::Event)?.into_iter();
    let events = events
        .map(|(_, event)| event)
        .sorted_by_key(|event| event.id);
    Ok(Stored {
        accounting: accounting.map(Wire::from_wire).unwrap_or_default(),
        usage: usage
            .map(|(key, usage)| (key, Wire::from_wire(usage)))
            .collect(),
        arrangements: Wire::from_wire(arrangements),
        totals: Wire::from_wire(totals),
        memory: load_memory(store)?,
        events: events.map(Into::into).collect(),
        nodes: nodes.map(|(_, node)| Wire::from_wire(node)).collect(),
        submissions: submissions
            .map(|(id, spec)| (id, Wire::from_wire(spec)))
            .collect(),
        runs: Wire::from_wire(store.current_runs()?),
        steps: Wire::from_wire(store.current_steps()?),
        next_id: next_id(store)?,
        is_restored: store.get::<u64>(Kind::Cluster, FIRST_JOB)?.is_some(),
    })
}

pub(crate) fn save(store: &mut Store, change: Change) {
    match change {
        Change::Submitted(id, spec, payload) => {
            store.put_submission(id, &spec.to_wire(), &payload.to_wire())
        }
        Change::Respecified(id, spec) => store.put_spec(id, &spec.to_wire()),
        Change::Retired(id) => store.retire(id),
        Change::Run(run) => store.put_run(&run.to_wire()),
        Change::RunRemoved(id, number) => store.remove_run(id, number),
        Change::Step(step) => store.put_step(&step.to_wire()),
        Change::Node(node) => store.put_node(&node.to_wire()),
        Change::Usage(key, Some(usage)) => {
            store.put::<wire::Usage>(Kind::Usage, key, &usage.to_wire())
        }
        Change::Usage(key, None) => store.remove(Kind::Usage, key),
        Change::Accounting(all) => {
            store.put::<wire::Accounting>(Kind::Cluster, ACCOUNTING, &all.to_wire())
        }
        Change::Arrangements(all) => {
            store.put::<wire::Arrangements>(Kind::Cluster, ARRANGEMENTS, &all.to_wire())
        }
        Change::Totals(totals) => {
            store.put::<wire::Totals>(Kind::Cluster, TOTALS, &totals.to_wire())
        }
        Change::Event(event) => {
            store.put::<wire::GridRecord>(Kind::Event, &event.id.to_string(), &event.into())
        }
        Change::Memory(memory) => store.put(Kind::Cluster, LEARNED, &write_memory(memory)),
    }
}

pub(super) fn next_id(store: &Store) -> Result<u64> {
    let after_restore = store.get(Kind::Cluster, FIRST_JOB)?.unwrap_or(0);
    let after_purge = store.get(Kind::Cluster, PURGED_UNTIL)?.unwrap_or(0);
    Ok((store.last_job()? + 1).max(after_restore).max(after_purge))
}

/// It only makes scheduling better, so a cluster starts without it rather than not at all.
fn load_memory(store: &Store) -> Result<Option<Memory>> {
    let bytes: Option<Vec<u8>> = store.get(Kind::Cluster, LEARNED)?;
    let memory = bytes.map(|bytes| read_memory("the controller's state", &bytes));
    Ok(memory.transpose().unwrap_or_else(|error| {
        tracing::warn!("{error}; it is learned afresh");
        None
    }))
}
