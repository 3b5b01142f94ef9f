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
    population: u32,
    /// Absent for a kind with nothing free. No search looks for those nodes, and on a busy cluster
    /// they are the largest and most scattered set.
    members: Option<NodeSet>,
    /// Its position in [`Nodes::with_room`], while it is there.
    position: usize,
}

impl Entry {
    fn new(kind: Kind) -> Entry {
        Entry { kind, population: 0, members: (!kind.free.is_used_up()).then(NodeSet::default), position: 0 }
    }
}

#[derive(Debug)]
pub(crate) struct Nodes {
    pub(crate) layout: Layout,
    kind_of: Vec<KindId>,
    entries: Vec<Entry>,
    ids: FxHashMap<Kind, KindId>,
    /// For each class, the kinds that some node has and that have anything free, in no order.
    with_room: Vec<Vec<KindId>>,
    populated_kinds: usize,
    vacant: Vec<KindId>,
}

impl Nodes {
    /// Every node starts on and idle.
    pub(crate) fn new(layout: Layout) -> Nodes {
        let kind_of = vec![KindId(0); layout.classes.iter().map(|class| class.nodes.count() as usize).sum()];
        let with_room = vec![Vec::new(); layout.classes.len()];
        let (entries, ids, vacant) = Default::default();
        let mut nodes = Nodes { layout, kind_of, entries, ids, with_room, populated_kinds: 0, vacant };
        for class in 0..nodes.layout.classes.len() {
            let Class { group, nodes: members, .. } = &nodes.layout.classes[class];
            let (idle, members) = (Kind { class, power: Power::On, free: group.capacity }, members.clone());
            let idle = nodes.intern(idle);
            members.ranges().iter().for_each(|&range| nodes.join(range, idle));
        }
        nodes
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

    /// The nodes of a class that have anything free, kind by kind.
    pub(crate) fn kinds_in(&self, class: ClassId) -> impl Iterator<Item = (&Kind, &NodeSet)> {
        let entries = self.with_room[class].iter().map(|id| &self.entries[id.0 as usize]);
        entries.filter_map(|entry| Some((&entry.kind, entry.members.as_ref()?)))
    }

    /// The same for the partition of `shape`, whether or not what is free suits it.
    pub(crate) fn kinds_for(&self, shape: &Shape) -> impl Iterator<Item = (&Kind, &NodeSet)> {
        self.layout.class_ids(shape.partition).iter().flat_map(|&class| self.kinds_in(class))
    }

    /// The same for all partitions that compete with that of `shape`.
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
                self.entries[id.0 as usize] = Entry::new(kind);
                id
            }
            None => {
                self.entries.push(Entry::new(kind));
                KindId(self.entries.len() as u32 - 1)
            }
        })
    }

    /// Only a transaction calls this, so that every change can be undone.
    pub(crate) fn apply(&mut self, Change { nodes, before, after }: Change) {
        self.leave(nodes, before);
        self.join(nodes, after);
    }

    /// Kinds without members mostly come back, so they are kept until they far outnumber the rest.
    pub(crate) fn forget_unused_kinds(&mut self) {
        if self.ids.len() > 4 * self.populated_kinds + 256 {
            self.ids.retain(|_, id| self.entries[id.0 as usize].population > 0);
            let unused = (0..).zip(&self.entries).filter(|(_, entry)| entry.population == 0);
            self.vacant = unused.map(|(index, _)| KindId(index)).collect();
        }
    }

    fn leave(&mut self, nodes: NodeRange, id: KindId) {
        let entry = &mut self.entries[id.0 as usize];
        entry.population -= nodes.count();
        self.populated_kinds -= usize::from(entry.population == 0);
        let Some(members) = &mut entry.members else { return };
        members.remove(nodes);
        if members.is_empty() {
            let (listed, position) = (&mut self.with_room[entry.kind.class], entry.position);
            listed.swap_remove(position);
            if let Some(moved) = listed.get(position) {
                self.entries[moved.0 as usize].position = position;
            }
        }
    }

    fn join(&mut self, nodes: NodeRange, id: KindId) {
        match &mut self.kind_of[nodes.indices()] {
            // Most runs on a busy cluster are single nodes, for which `fill` is mostly overhead.
            [only] => *only = id,
            run => run.fill(id),
        }
        let entry = &mut self.entries[id.0 as usize];
        self.populated_kinds += usize::from(entry.population == 0);
        entry.population += nodes.count();
        let Some(members) = &mut entry.members else { return };
        if members.is_empty() {
            entry.position = self.with_room[entry.kind.class].len();
            self.with_room[entry.kind.class].push(id);
        }
        members.insert(nodes);
    }
}
