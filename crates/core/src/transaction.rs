//! The only way to change nodes: step by step with an undo log, and never by copying the state.

use crate::nodes::{Change, Kind, Nodes, Power};
use crate::{Allocation, NodeRange, Resources, Span};

/// Changes that are undone when it is dropped, unless it is committed.
pub(crate) struct Transaction<'a> {
    nodes: &'a mut Nodes,
    /// Borrowed, so that one buffer serves all transactions.
    log: &'a mut Vec<Change>,
    committed: bool,
}

/// A node has less free than was claimed of it.
#[derive(Debug, PartialEq)]
pub(crate) struct Overfilled;

impl<'a> Transaction<'a> {
    pub(crate) fn begin(nodes: &'a mut Nodes, log: &'a mut Vec<Change>) -> Transaction<'a> {
        log.clear();
        Transaction { nodes, log, committed: false }
    }

    /// Takes `request` for each task, and starts to boot the nodes that are off.
    pub(crate) fn claim(&mut self, allocation: &Allocation, request: &Resources) -> Result<(), Overfilled> {
        let mut outcome = Ok(());
        self.update(allocation.spans(), |kind, tasks| {
            let claimed = request.times(tasks);
            if !kind.free.covers(&claimed) {
                outcome = Err(Overfilled);
            }
            Kind { free: kind.free - claimed, power: kind.power.min(Power::Booting), ..*kind }
        });
        outcome
    }

    pub(crate) fn release(&mut self, allocation: &Allocation, request: &Resources) {
        self.update(allocation.spans(), |kind, tasks| Kind {
            free: kind.free + request.times(tasks),
            ..*kind
        });
    }

    pub(crate) fn finish_booting(&mut self, nodes: NodeRange) {
        self.update(&[Span { nodes, tasks: 0 }], |kind, _| match kind.power {
            Power::Booting => Kind { power: Power::On, ..*kind },
            Power::On | Power::Off => *kind,
        });
    }

    pub(crate) fn switch_off(&mut self, nodes: NodeRange) {
        self.update(&[Span { nodes, tasks: 0 }], |kind, _| Kind { power: Power::Off, ..*kind });
    }

    /// Keeps the changes. They stay in the log, for whatever must follow them.
    pub(crate) fn commit(mut self) {
        self.committed = true;
    }

    /// `changed` gives the new kind of a node from its old one and its span's tasks.
    fn update(&mut self, spans: &[Span], mut changed: impl FnMut(&Kind, u32) -> Kind) {
        // One run of nodes mostly changes as the last one did, which saves looking its new kind up.
        let mut last = None;
        for &Span { nodes: mut rest, tasks } in spans {
            while rest.count() > 0 {
                let (nodes, before) = self.nodes.first_run(rest);
                let after = match last {
                    Some((case, after)) if case == (before, tasks) => after,
                    _ => self.nodes.intern(changed(self.nodes.kind(before), tasks)),
                };
                last = Some(((before, tasks), after));
                if after != before {
                    self.nodes.apply(Change { nodes, before, after });
                    self.log.push(Change { nodes, before, after });
                }
                rest.start = nodes.end;
            }
        }
    }
}

impl Drop for Transaction<'_> {
    fn drop(&mut self) {
        while !self.committed
            && let Some(Change { nodes, before, after }) = self.log.pop()
        {
            self.nodes.apply(Change { nodes, before: after, after: before });
        }
    }
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::layout::Layout;
    use crate::{Cluster, NodeGroup};

    fn tasks_on(start: u32, end: u32, tasks: u32) -> Allocation {
        Allocation::new(&[Span { nodes: NodeRange { start, end }, tasks }])
    }

    fn kinds(nodes: &Nodes) -> Vec<Kind> {
        (0..nodes.count()).map(|node| *nodes.kind_of(node)).collect()
    }

    #[test]
    fn a_transaction_that_overfills_a_node_is_undone_whole() {
        let cluster = Cluster { groups: vec![NodeGroup::new(4, Resources::cores(2))], ..Cluster::default() };
        let (mut nodes, mut log, core) = (Nodes::new(Layout::new(&cluster)), Vec::new(), Resources::cores(1));
        let mut kept = Transaction::begin(&mut nodes, &mut log);
        kept.claim(&tasks_on(2, 3, 1), &core).unwrap();
        kept.switch_off(NodeRange::single(0));
        kept.commit();
        let before = kinds(&nodes);
        assert_eq!((before[0].power, before[2].free), (Power::Off, core));

        let mut failed = Transaction::begin(&mut nodes, &mut log);
        failed.release(&tasks_on(2, 3, 1), &core);
        failed.claim(&tasks_on(0, 4, 1), &core).unwrap();
        assert_eq!(failed.claim(&tasks_on(1, 3, 2), &core), Err(Overfilled));
        drop(failed);
        assert_eq!(kinds(&nodes), before);
        assert_eq!(nodes.kinds_in(0).map(|(_, members)| members.count()).sum::<u32>(), 4);
    }
}
