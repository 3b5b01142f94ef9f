//! Sleeps and wakes nodes. A scheduler of the core mirrors Slurm's nodes, and its power stage
//! decides.

use std::collections::{BTreeSet, HashMap};

use ebbtide_core::{Backfill, Decision, Job, JobId, Memory, NodeId, NodeSet, Resources, Scheduler};
use ebbtide_energy::{Duration, Time};
use ebbtide_formats::{ClusterFile, Policy};
use ebbtide_site::Stages;

use crate::action::{Action, Kind};
use crate::inventory::{Condition, Inventory};

pub(crate) struct Power {
    mirror: Scheduler,
    /// What the mirror takes each node to be, or in a dry run what Slurm last said.
    conditions: Vec<Condition>,
    /// The jobs for which it wakes nodes.
    expected: BTreeSet<JobId>,
    /// What an earlier run had learned, until the mirror knows how the nodes stand.
    unrecalled: Option<Memory>,
    is_applied: bool,
}

fn idle() -> Condition {
    Condition::On(Resources::default())
}

impl Power {
    pub(crate) fn new(
        inventory: &Inventory,
        file: &ClusterFile,
        memory: Option<Memory>,
        is_applied: bool,
        now: Time,
    ) -> Power {
        let stages = Stages {
            policy: Policy::PowerDown,
            keeps_power_cap: false,
            backfill: Backfill::Greedy,
            ..Stages::default()
        };
        Power {
            mirror: Scheduler::new(&inventory.cluster, stages.config(Some(file)), now),
            conditions: vec![idle(); inventory.names.len()],
            expected: BTreeSet::new(),
            unrecalled: memory,
            is_applied,
        }
    }

    /// Slurm's nodes or partitions have changed.
    pub(crate) fn follow_site(&mut self, now: Time, old: &Inventory, new: &Inventory) {
        self.forget_expected(now, |_| true);
        let dropped = self.mirror.set_cluster(now, &new.cluster);
        debug_assert!(dropped.is_empty(), "the mirror has no jobs");
        let by_name: HashMap<_, _> = old.names.iter().zip(&self.conditions).collect();
        let condition = |name| by_name.get(name).map_or(idle(), |&&condition| condition);
        self.conditions = new.names.iter().map(condition).collect();
    }

    pub(crate) fn follow_clock_step(&mut self, step: Duration) {
        self.mirror.follow_clock_step(step);
    }

    pub(crate) fn memory(&self) -> Memory {
        let unrecalled = self.unrecalled.clone();
        unrecalled.unwrap_or_else(|| self.mirror.memory())
    }

    /// These nodes, and no others, stay on from now on.
    pub(crate) fn keep_on(&mut self, now: Time, nodes: &NodeSet) {
        for node in 0..self.conditions.len() as NodeId {
            self.mirror.keep_on(now, node, nodes.contains(node));
        }
    }

    /// `imminent` are the held jobs that should find their nodes on.
    pub(crate) fn actions(
        &mut self,
        now: Time,
        inventory: &Inventory,
        imminent: &[&Job],
    ) -> Vec<Action> {
        // They are placed anew around whatever Slurm has started since.
        let has_changed = self.conditions != inventory.conditions;
        self.forget_expected(now, |id| {
            has_changed || imminent.iter().all(|job| job.id != id)
        });
        for (node, &condition) in (0..).zip(&inventory.conditions) {
            self.follow(now, node, condition);
        }
        if let Some(memory) = self.unrecalled.take() {
            self.mirror.recall(now, &memory);
        }
        for job in imminent {
            if self.expected.insert(job.id) {
                // Slurm wakes nodes for a job that the mirror refuses.
                let _ = self.mirror.submit(now, job);
            }
        }

        let mut decisions = Vec::new();
        let mut woken = NodeSet::default();
        let mut suspended = NodeSet::default();
        self.mirror.pass(now, &mut decisions);
        for decision in decisions {
            let (nodes, condition, set) = match decision {
                Decision::PowerOn(nodes) => (nodes, idle(), &mut woken),
                Decision::PowerOff(nodes) => (nodes, Condition::Off, &mut suspended),
                _ => continue,
            };
            set.insert(nodes);
            self.mirror.booted(now, nodes);
            if self.is_applied {
                self.conditions[nodes.indices()].fill(condition);
            }
        }
        let changes = [
            (Kind::PowerUp, woken, "a held job is about to start"),
            (Kind::PowerDown, suspended, "they have been idle"),
        ];
        let action = |(kind, nodes, reason): (Kind, NodeSet, &'static str)| {
            (!nodes.is_empty()).then(|| Action::on_nodes(kind, inventory.list(&nodes), reason))
        };
        changes.into_iter().filter_map(action).collect()
    }

    fn forget_expected(&mut self, now: Time, is_over: impl Fn(JobId) -> bool) {
        for id in self.expected.extract_if(.., |&id| is_over(id)) {
            // The mirror may have refused it.
            let _ = self.mirror.end(now, id);
        }
    }

    fn follow(&mut self, now: Time, node: NodeId, condition: Condition) {
        if std::mem::replace(&mut self.conditions[node as usize], condition) == condition {
            return;
        }
        let used = match condition {
            Condition::On(used) => used,
            Condition::Off | Condition::Unavailable => Resources::default(),
        };
        self.mirror.set_outside_use(now, node, used);
        // Only a node that comes into service can be said to be on or off.
        self.mirror.close(now, node);
        if condition != Condition::Unavailable {
            self.mirror.open(now, node, condition != Condition::Off);
        }
    }
}
