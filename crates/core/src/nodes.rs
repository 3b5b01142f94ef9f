//! The state of every node, indexed by kind so that a search visits kinds of node, not nodes.

use rustc_hash::FxHashMap;

use crate::layout::{Class, ClassId, Layout};
use crate::shape::Shape;
use crate::{Allocation, Duration, NodeId, NodeRange, NodeSet, Resources};

/// In the order in which placement prefers them.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Hash)]
pub(crate) enum Power {
    On,
    Booting,
    Off,
}

/// Nodes of one kind are interchangeable.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub(crate) struct Kind {
    pub(crate) class: ClassId,
    pub(crate) power: Power,
    pub(crate) free: Resources,
}

/// Stays valid until [`Nodes::forget_unused_kinds`].
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(crate) struct KindId(u32);

/// Nodes that went from one kind to another.
#[derive(Clone, Copy, Debug)]
pub(crate) struct Change {
    pub(crate) nodes: NodeRange,
    pub(crate) before: KindId,
    pub(crate) after: KindId,
}

#[derive(Debug)]
struct Entry {
    kind: Kind,
    members: NodeSet,
    /// Its position in [`Nodes::occupied`], while it has members.
    position: usize,
}

#[derive(Debug)]
pub(crate) struct Nodes {
    pub(crate) layout: Layout,
    kind_of: Vec<KindId>,
    entries: Vec<Entry>,
    ids: FxHashMap<Kind, KindId>,
    /// For each class, its kinds that have members, in no meaningful order.
    occupied: Vec<Vec<KindId>>,
    occupied_count: usize,
    vacant: Vec<KindId>,
}

impl Nodes {
    /// Every node starts on and idle.
    pub(crate) fn new(layout: Layout) -> Nodes {
        let mut kind_of =
            vec![KindId(0); layout.classes.iter().map(|class| class.nodes.count() as usize).sum()];
        let (mut entries, mut ids, mut occupied) = (Vec::new(), FxHashMap::default(), Vec::new());
        for (index, class) in layout.classes.iter().enumerate() {
            let (id, kind) =
                (KindId(index as u32), Kind { class: index, power: Power::On, free: class.group.capacity });
            class.nodes.ranges().iter().for_each(|range| kind_of[range.indices()].fill(id));
            entries.push(Entry { kind, members: class.nodes.clone(), position: 0 });
            ids.insert(kind, id);
            occupied.push(vec![id]);
        }
        Nodes { layout, kind_of, occupied_count: entries.len(), entries, ids, occupied, vacant: Vec::new() }
    }

    pub(crate) fn count(&self) -> u32 {
        self.kind_of.len() as u32
    }

    pub(crate) fn kind(&self, id: KindId) -> &Kind {
        &self.entries[id.0 as usize].kind
    }

    pub(crate) fn kind_of(&self, node: NodeId) -> &Kind {
        self.kind(self.kind_of[node as usize])
    }

    pub(crate) fn class(&self, kind: &Kind) -> &Class {
        &self.layout.classes[kind.class]
    }

    pub(crate) fn is_idle(&self, kind: &Kind) -> bool {
        kind.power == Power::On && kind.free == self.class(kind).group.capacity
    }

    /// The kinds of a class that have members, with those members.
    pub(crate) fn kinds_in(&self, class: ClassId) -> impl Iterator<Item = (&Kind, &NodeSet)> {
        let entries = self.occupied[class].iter().map(|id| &self.entries[id.0 as usize]);
        entries.map(|entry| (&entry.kind, &entry.members))
    }

    /// The kinds in the partition of `shape`, whether or not they have room for it.
    pub(crate) fn kinds_for(&self, shape: &Shape) -> impl Iterator<Item = (&Kind, &NodeSet)> {
        self.layout.class_ids(shape.partition).iter().flat_map(|&class| self.kinds_in(class))
    }

    /// The kinds in all partitions that compete with that of `shape`.
    pub(crate) fn kinds_in_pool_of(&self, shape: &Shape) -> impl Iterator<Item = (&Kind, &NodeSet)> {
        self.layout.pool_of(shape.partition).classes.iter().flat_map(|&class| self.kinds_in(class))
    }

    /// How many tasks of `shape` would fit now. Sleeping nodes count, since a job may wake them.
    pub(crate) fn room(&self, shape: &Shape) -> u64 {
        let kinds = self.kinds_for(shape);
        kinds.map(|(kind, members)| u64::from(shape.room(&kind.free)) * u64::from(members.count())).sum()
    }

    /// How many tasks of `shape` fit on a node of this kind if it has `free` left.
    pub(crate) fn room_on(&self, kind: &Kind, free: &Resources, shape: &Shape) -> u32 {
        if self.class(kind).serves(shape.partition) { shape.room(free) } else { 0 }
    }

    /// The first nodes of `range` that are all of one kind.
    pub(crate) fn first_run(&self, range: NodeRange) -> (NodeRange, KindId) {
        (range.uniform_prefix(&self.kind_of), self.kind_of[range.start as usize])
    }

    /// The longest that a job may have to wait for these nodes to boot, or `None` if all are on.
    pub(crate) fn boot_wait(&self, allocation: &Allocation) -> Option<Duration> {
        // A span is placed on nodes of one kind, but they may finish booting at different times.
        let mut longest = None;
        for span in allocation.spans() {
            let mut rest = span.nodes;
            while rest.count() > 0 {
                let (run, id) = self.first_run(rest);
                let kind = self.kind(id);
                if kind.power != Power::On {
                    longest = longest.max(Some(self.class(kind).group.boot));
                }
                rest.start = run.end;
            }
        }
        longest
    }

    pub(crate) fn intern(&mut self, kind: Kind) -> KindId {
        *self.ids.entry(kind).or_insert_with(|| match self.vacant.pop() {
            Some(id) => {
                self.entries[id.0 as usize].kind = kind;
                id
            }
            None => {
                self.entries.push(Entry { kind, members: NodeSet::default(), position: 0 });
                KindId(self.entries.len() as u32 - 1)
            }
        })
    }

    /// Only a transaction calls this, so that every change can be undone.
    pub(crate) fn apply(&mut self, Change { nodes, before, after }: Change) {
        self.kind_of[nodes.indices()].fill(after);

        let left = &mut self.entries[before.0 as usize];
        left.members.remove(nodes);
        let occupied = &mut self.occupied[left.kind.class];
        if left.members.is_empty() {
            let position = left.position;
            occupied.swap_remove(position);
            self.occupied_count -= 1;
            if let Some(moved) = occupied.get(position) {
                self.entries[moved.0 as usize].position = position;
            }
        }

        let joined = &mut self.entries[after.0 as usize];
        if joined.members.is_empty() {
            joined.position = occupied.len();
            occupied.push(after);
            self.occupied_count += 1;
        }
        joined.members.insert(nodes);
    }

    /// Kinds without members mostly come back, so they are kept until they far outnumber the rest.
    pub(crate) fn forget_unused_kinds(&mut self) {
        if self.ids.len() > 4 * self.occupied_count + 64 {
            self.ids.retain(|_, id| !self.entries[id.0 as usize].members.is_empty());
            let unused = (0..).zip(&self.entries).filter(|(_, entry)| entry.members.is_empty());
            self.vacant = unused.map(|(index, _)| KindId(index)).collect();
        }
    }
}
