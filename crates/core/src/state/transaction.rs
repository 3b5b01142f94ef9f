//! The only way to change nodes: step by step with an undo log, and never by copying the state.

use std::sync::Arc;

use super::interner::Interner;
use super::layout::Class;
use super::nodes::{Change, Kind, Leaver, Nodes, Power};
use super::pool::Pool;
use super::queues::Tree;
use super::record::Records;
use super::shape::Shapes;
use super::space::{Load, Shared, Space};
use crate::{JobId, JobPolicy, NodeId, NodeRange, Span, Ties};

/// Changes that are undone when it is dropped, unless it is committed.
pub(crate) struct Transaction<'a> {
    nodes: &'a mut Nodes,
    /// Borrowed, so that one buffer serves all transactions.
    log: &'a mut Vec<Change>,
    /// What the shared GPUs of a node were before a change.
    device_log: Vec<(NodeId, Vec<Shared>)>,
    /// The tasks with marks that have come or gone.
    mark_log: Vec<(Arc<Ties>, Span, i64)>,
    committed: bool,
}

/// The nodes to try transactions on, beside what a search for victims reads meanwhile.
pub(crate) struct Workbench<'a> {
    pub(super) nodes: &'a mut Nodes,
    pub(super) log: &'a mut Vec<Change>,
    pub(crate) pool: &'a Pool,
    pub(crate) jobs: &'a Records,
    pub(crate) tree: &'a Tree,
    pub(crate) policies: &'a Interner<JobPolicy>,
}

impl Workbench<'_> {
    pub(crate) fn nodes(&self) -> &Nodes {
        self.nodes
    }

    pub(crate) fn begin(&mut self) -> Transaction<'_> {
        Transaction::begin(self.nodes, self.log)
    }
}

/// A point that a transaction can go back to.
#[derive(Clone, Copy, Default)]
struct Checkpoint {
    changes: usize,
    device_changes: usize,
}

/// A node has less free than was claimed of it.
#[derive(Debug, PartialEq)]
pub(crate) struct Overfilled;

impl<'a> Transaction<'a> {
    pub(super) fn begin(nodes: &'a mut Nodes, log: &'a mut Vec<Change>) -> Transaction<'a> {
        log.clear();
        Transaction {
            nodes,
            log,
            device_log: Vec::new(),
            mark_log: Vec::new(),
            committed: false,
        }
    }

    /// The nodes with the changes so far.
    pub(crate) fn nodes(&self) -> &Nodes {
        self.nodes
    }

    /// Takes what the tasks need, or nothing, and starts to boot the nodes that are off.
    pub(crate) fn claim(&mut self, shapes: &Shapes, spans: &[Span]) -> Result<(), Overfilled> {
        let before = Checkpoint {
            changes: self.log.len(),
            device_changes: self.device_log.len(),
        };
        let mut fits = true;
        self.shift(shapes, spans, Power::Booting, |space, load| {
            fits &= space.take(load)
        });
        if !fits {
            self.roll_back(before);
            return Err(Overfilled);
        }
        self.count_marks(shapes, spans, 1);
        Ok(())
    }

    pub(crate) fn release(&mut self, shapes: &Shapes, spans: &[Span]) {
        self.shift(shapes, spans, Power::Off, Space::give_back);
        self.count_marks(shapes, spans, -1);
    }

    fn count_marks(&mut self, shapes: &Shapes, spans: &[Span], sign: i64) {
        for span in spans {
            if let Some(ties) = &shapes[span.shape].ties {
                self.nodes.marks.count(ties, span, sign);
                self.mark_log.push((ties.clone(), *span, sign));
            }
        }
    }

    pub(crate) fn finish_booting(&mut self, nodes: NodeRange) {
        self.update(nodes, |kind| {
            kind.power = if kind.power == Power::Booting {
                Power::On
            } else {
                kind.power
            }
        });
    }

    pub(crate) fn switch_off(&mut self, nodes: NodeRange) {
        self.update(nodes, |kind| kind.power = Power::Off);
    }

    /// Notes that tasks whose room has been released are still there. It commits the transaction.
    pub(crate) fn commit_leavers(mut self, job: JobId, shapes: &Shapes, spans: &[Span]) {
        for span in spans {
            for (node, load) in self.nodes.loads(shapes, span) {
                self.nodes.leavers.entry(node).or_default().push(Leaver {
                    job,
                    load,
                    ties: shapes[span.shape].ties.clone(),
                });
            }
            self.update(span.nodes, |kind| kind.has_leavers = true);
        }
        self.commit();
    }

    /// Notes that the job's leaving tasks have gone. It commits the transaction.
    pub(crate) fn commit_departure(mut self, job: JobId, spans: &[Span]) {
        for node in spans.iter().flat_map(|span| span.nodes.nodes()) {
            let Some(leavers) = self.nodes.leavers.get_mut(&node) else {
                continue;
            };
            leavers.retain(|leaver| leaver.job != job);
            if leavers.is_empty() {
                self.nodes.leavers.remove(&node);
                self.update(NodeRange::single(node), |kind| kind.has_leavers = false);
            }
        }
        self.commit();
    }

    /// Keeps the changes. They stay in the log, for whatever must follow them.
    pub(crate) fn commit(mut self) {
        self.committed = true;
    }

    /// Applies each span's load to its nodes, and brings their power up to `awake`.
    fn shift(
        &mut self,
        shapes: &Shapes,
        spans: &[Span],
        awake: Power,
        mut apply: impl FnMut(&mut Space, &Load),
    ) {
        // One run of nodes mostly changes as the last one did, which saves looking its new kind up.
        let mut last = None;
        for span in spans {
            let mut rest = span.nodes;
            while rest.count() > 0 {
                let (mut nodes, before) = self.nodes.first_run(rest);
                let case = (before, span.shape, span.tasks);
                let after = match last {
                    Some((last_case, after)) if last_case == case => after,
                    _ => {
                        let mut kind = self.nodes.kind(before).clone();
                        let load = shapes[span.shape].load(
                            self.nodes.class(&kind),
                            span.tasks,
                            span.devices,
                        );
                        kind.power = kind.power.min(awake);
                        if span.devices.is_empty() {
                            apply(&mut kind.space, &load);
                        } else {
                            nodes = NodeRange::single(nodes.start);
                            let mut named = self.nodes.space_of(nodes.start).into_owned();
                            apply(&mut named, &load);
                            let earlier =
                                self.nodes.name_devices(nodes.start, named.shared.clone());
                            self.device_log.push((nodes.start, earlier));
                            kind.space = named.anonymous();
                        }
                        self.nodes.intern(kind)
                    }
                };
                last = span.devices.is_empty().then_some((case, after));
                self.record(Change {
                    nodes,
                    before,
                    after,
                });
                rest.start = nodes.end;
            }
        }
    }

    pub(crate) fn update(&mut self, nodes: NodeRange, change: impl Fn(&mut Kind)) {
        self.update_all(&[nodes], |kind, _| change(kind));
    }

    pub(crate) fn update_all(&mut self, ranges: &[NodeRange], change: impl Fn(&mut Kind, &Class)) {
        let mut last = None;
        for mut rest in ranges.iter().copied() {
            while rest.count() > 0 {
                let (nodes, before) = self.nodes.first_run(rest);
                let after = match last {
                    Some((same, after)) if same == before => after,
                    _ => {
                        let mut kind = self.nodes.kind(before).clone();
                        change(&mut kind, self.nodes.class(self.nodes.kind(before)));
                        self.nodes.intern(kind)
                    }
                };
                last = Some((before, after));
                self.record(Change {
                    nodes,
                    before,
                    after,
                });
                rest.start = nodes.end;
            }
        }
    }

    fn record(&mut self, change: Change) {
        if change.after != change.before {
            self.nodes.apply(change);
            self.log.push(change);
        }
    }

    fn roll_back(&mut self, to: Checkpoint) {
        for Change {
            nodes,
            before,
            after,
        } in self.log.drain(to.changes..).rev()
        {
            self.nodes.apply(Change {
                nodes,
                before: after,
                after: before,
            });
        }
        for (node, shared) in self.device_log.drain(to.device_changes..).rev() {
            self.nodes.name_devices(node, shared);
        }
    }
}

impl Drop for Transaction<'_> {
    fn drop(&mut self) {
        if !self.committed {
            self.roll_back(Checkpoint::default());
            for (ties, span, sign) in &self.mark_log {
                self.nodes.marks.count(ties, span, -sign);
            }
        }
    }
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::state::layout::Layout;
    use crate::state::shape::Shape;
    use crate::{Cluster, Devices, NodeGroup, PartitionId, Resources, Slot, TaskGroup};

    fn state(nodes: &Nodes) -> Vec<(Kind, Space)> {
        (0..nodes.count())
            .map(|node| {
                (
                    nodes.kind_of(node).clone(),
                    nodes.space_of(node).into_owned(),
                )
            })
            .collect()
    }

    #[test]
    fn a_failed_claim_changes_nothing_and_a_dropped_transaction_is_undone_whole() {
        let groups = vec![NodeGroup::new(4, Resources::cores(2).with(Slot::GPU, 2000))];
        let mut nodes = Nodes::new(
            Layout::new(&Cluster {
                groups,
                ..Cluster::default()
            })
            .into(),
        );
        let mut log = Vec::new();
        let mut shapes = Shapes::default();
        let half_gpu = TaskGroup::anywhere(1, Resources::cores(1).with(Slot::GPU, 500));
        let shape = shapes.acquire(Shape::of(&half_gpu, PartitionId(0), &nodes.layout), None);
        let devices = Devices::from_iter([1]);
        let on = |start, end, tasks| {
            [Span {
                nodes: NodeRange { start, end },
                tasks,
                group: 0,
                devices,
                shape,
            }]
        };

        let mut kept = Transaction::begin(&mut nodes, &mut log);
        kept.claim(&shapes, &on(2, 3, 1)).unwrap();
        kept.switch_off(NodeRange::single(0));
        kept.commit();
        let before = state(&nodes);
        assert_eq!(
            (before[0].0.power, before[2].1.shared[0].device),
            (Power::Off, 1)
        );

        let mut dropped = Transaction::begin(&mut nodes, &mut log);
        assert_eq!(dropped.claim(&shapes, &on(0, 4, 2)), Err(Overfilled));
        assert_eq!(state(dropped.nodes()), before);
        dropped.release(&shapes, &on(2, 3, 1));
        dropped.claim(&shapes, &on(0, 4, 2)).unwrap();
        drop(dropped);
        assert_eq!(state(&nodes), before);
        assert_eq!(
            nodes
                .kinds_in(0)
                .map(|(_, members)| members.count())
                .sum::<u32>(),
            4
        );
    }
}
