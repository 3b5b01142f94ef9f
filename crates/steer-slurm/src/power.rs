//! Sleeps and wakes nodes. A scheduler of the core mirrors Slurm's nodes, and its power stage
//! decides.

use std::collections::BTreeSet;

use ebbtide_core::{
    Backfill, Config, Decision, Existing, Job, JobId, NodeId, NodeRange, NodeSet, PartitionId,
    Resident, Resources, Scheduler, TaskGroup,
};
use ebbtide_energy::Time;
use ebbtide_formats::hostlist;

use crate::action::{Action, Kind};
use crate::site::{Condition, Site};

pub(crate) struct Power {
    mirror: Scheduler,
    /// What the mirror takes each node to be, or in a dry run what Slurm last said.
    conditions: Vec<Condition>,
    /// The jobs for which it wakes nodes.
    expected: BTreeSet<JobId>,
    kept_on: NodeSet,
    is_applied: bool,
}

impl Power {
    pub(crate) fn new(site: &Site, mut config: Config, is_applied: bool, now: Time) -> Power {
        // Slurm starts the jobs, so a cap could not be kept.
        config.power_cap = None;
        config.backfill = Backfill::Greedy;
        let mirror = Scheduler::new(&site.cluster, config, now);
        let conditions = vec![Condition::On(Resources::default()); site.names.len()];
        Power {
            mirror,
            conditions,
            expected: BTreeSet::new(),
            kept_on: NodeSet::default(),
            is_applied,
        }
    }

    /// These nodes, and no others, stay on from now on.
    pub(crate) fn keep_on(&mut self, now: Time, nodes: NodeSet) {
        for node in 0..self.conditions.len() as NodeId {
            if nodes.contains(node) != self.kept_on.contains(node) {
                self.mirror.keep_on(now, node, nodes.contains(node));
            }
        }
        self.kept_on = nodes;
    }

    /// `imminent` are the held jobs that should find their nodes on.
    pub(crate) fn actions(&mut self, now: Time, site: &Site, imminent: &[&Job]) -> Vec<Action> {
        let changed: Vec<NodeId> = (0..)
            .zip(&site.conditions)
            .filter(|&(node, seen)| self.conditions[node as usize] != *seen)
            .map(|(node, _)| node)
            .collect();
        // They are placed anew around whatever Slurm has started since.
        let stays = |id: &JobId| changed.is_empty() && imminent.iter().any(|job| job.id == *id);
        for id in self.expected.extract_if(.., |id| !stays(id)) {
            let _ = self.mirror.end(now, id);
        }
        changed
            .into_iter()
            .for_each(|node| self.follow(now, site, node));
        for job in imminent.iter().filter(|job| self.expected.insert(job.id)) {
            // Slurm wakes nodes for a job that the mirror refuses.
            let _ = self.mirror.submit(now, job);
        }

        let mut decisions = Vec::new();
        let mut woken = NodeSet::default();
        let mut suspended = NodeSet::default();
        self.mirror.pass(now, &mut decisions);
        for decision in decisions {
            let (nodes, condition, set) = match decision {
                Decision::PowerOn(nodes) => {
                    (nodes, Condition::On(Resources::default()), &mut woken)
                }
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
            let names = nodes.nodes().map(|node| site.names[node as usize].as_str());
            (!nodes.is_empty()).then(|| Action::on_nodes(kind, hostlist::compress(names), reason))
        };
        changes.into_iter().filter_map(action).collect()
    }

    /// One job in the mirror stands for all that Slurm runs on the node.
    fn follow(&mut self, now: Time, site: &Site, node: NodeId) {
        let filler = JobId(u64::MAX - u64::from(node));
        let condition = site.conditions[node as usize];
        self.conditions[node as usize] = condition;
        let _ = self.mirror.end(now, filler);
        self.mirror.close(now, node);
        if condition != Condition::Unavailable {
            self.mirror.open(now, node, condition != Condition::Off);
        }
        let Condition::On(used) = condition else {
            return;
        };
        let mut job = Job::new(filler, vec![TaskGroup::anywhere(1, used)]);
        let mut existing = Existing::default();
        let mut resident = Resident::default();
        let partition = site
            .cluster
            .partitions
            .iter()
            .position(|each| each.nodes.meets(NodeRange::single(node)));
        job.partition = PartitionId(partition.unwrap_or(0) as u32);
        resident.node = node;
        resident.tasks = 1;
        existing.submitted = now;
        existing.started = now;
        existing.residents = vec![resident];
        // An oversubscribed node has no room for it.
        if used != Resources::default() && self.mirror.adopt(now, &job, &existing).is_err() {
            self.mirror.close(now, node);
        }
    }
}
