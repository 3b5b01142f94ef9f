//! The state of every node, indexed by kind so that a search visits kinds of node, not nodes.

use std::borrow::Cow;
use std::cell::OnceCell;
use std::sync::Arc;

use ebbtide_energy::{Duration, Watts};
use rustc_hash::FxHashMap;

use super::layout::{Class, ClassId, Layout};
use super::marks::{Marks, Neighbours};
use super::shape::{Shape, Shapes};
use super::space::{Load, Shared, Space};
use crate::{JobId, NodeId, NodeRange, NodeSet, PartitionId, Resources, Span, Tie, Ties};

/// In the order in which placement prefers them.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Hash)]
pub(crate) enum Power {
    On,
    Booting,
    Off,
}

/// Nodes of one kind are interchangeable.
#[derive(Clone, Debug, PartialEq, Eq, Hash)]
pub(crate) struct Kind {
    pub(crate) class: ClassId,
    pub(crate) power: Power,
    /// What is promised to no task, with [anonymous](Space::anonymous) devices.
    pub(crate) space: Space,
    /// Whether some of that is still in use by tasks on their way out.
    pub(crate) has_leavers: bool,
}

/// Tasks that have lost their place on a node, and have yet to stop.
#[derive(Debug)]
pub(crate) struct Leaver {
    pub(crate) job: JobId,
    pub(crate) load: Load,
    pub(crate) ties: Option<Arc<Ties>>,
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
    /// Of one node, once they have been asked for.
    watts: OnceCell<Watts>,
}

impl Entry {
    fn new(kind: Kind) -> Entry {
        Entry {
            population: 0,
            members: (!kind.space.is_used_up()).then(NodeSet::default),
            position: 0,
            watts: OnceCell::new(),
            kind,
        }
    }
}

#[derive(Debug)]
pub(crate) struct Nodes {
    pub(crate) layout: Arc<Layout>,
    kind_of: Vec<KindId>,
    /// The shared GPUs of each node that has any, under their own indices.
    devices: FxHashMap<NodeId, Vec<Shared>>,
    pub(crate) leavers: FxHashMap<NodeId, Vec<Leaver>>,
    /// Those of the tasks that have a place.
    pub(crate) marks: Marks,
    /// How many nodes are off or booting.
    asleep: u32,
    /// How many are out of service.
    pub(crate) closed: u32,
    entries: Vec<Entry>,
    ids: FxHashMap<Kind, KindId>,
    /// For each class, the kinds that some node has and that have anything free, in no order.
    with_room: Vec<Vec<KindId>>,
    populated_kinds: usize,
    vacant: Vec<KindId>,
    /// Of all nodes, until one changes.
    watts: OnceCell<Watts>,
}

impl Nodes {
    /// Every node starts on and idle.
    pub(crate) fn new(layout: Arc<Layout>) -> Nodes {
        let mut nodes = Nodes {
            kind_of: vec![
                KindId(0);
                layout
                    .classes
                    .iter()
                    .map(|class| class.nodes.count() as usize)
                    .sum()
            ],
            devices: FxHashMap::default(),
            leavers: FxHashMap::default(),
            marks: Marks::default(),
            asleep: 0,
            closed: 0,
            entries: Vec::new(),
            ids: FxHashMap::default(),
            with_room: vec![Vec::new(); layout.classes.len()],
            populated_kinds: 0,
            vacant: Vec::new(),
            watts: OnceCell::new(),
            layout: layout.clone(),
        };
        for (
            class,
            Class {
                group,
                nodes: members,
                ..
            },
        ) in layout
            .classes
            .iter()
            .enumerate()
            .filter(|(_, class)| !class.is_closed)
        {
            let space = Space::new(group.capacity);
            let idle = nodes.intern(Kind {
                class,
                power: Power::On,
                space,
                has_leavers: false,
            });
            members
                .ranges()
                .iter()
                .for_each(|&range| nodes.join(range, idle));
        }
        nodes
    }

    pub(crate) fn count(&self) -> u32 {
        self.kind_of.len() as u32
    }

    pub(crate) fn are_all_on(&self) -> bool {
        self.asleep == 0
    }

    pub(crate) fn has_shared_gpus(&self) -> bool {
        !self.devices.is_empty()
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

    pub(crate) fn class_of(&self, node: NodeId) -> &Class {
        self.class(self.kind_of(node))
    }

    /// With the devices under their own indices.
    pub(crate) fn space_of(&self, node: NodeId) -> Cow<'_, Space> {
        let space = &self.kind_of(node).space;
        match space.shared[..] {
            [] => Cow::Borrowed(space),
            _ => Cow::Owned(Space {
                free: space.free,
                shared: self.devices[&node].clone(),
            }),
        }
    }

    /// What is free and not in use by leaving tasks, or `None` if some task waits for those to go.
    pub(crate) fn unused_space_of(&self, node: NodeId) -> Option<Space> {
        let mut space = self.space_of(node).into_owned();
        self.leavers
            .get(&node)
            .into_iter()
            .flatten()
            .all(|leaver| space.take(&leaver.load))
            .then_some(space)
    }

    pub(crate) fn neighbours<'a>(&'a self, changes: &'a Marks) -> Neighbours<'a> {
        Neighbours {
            present: &self.marks,
            changes,
            node_count: self.count(),
        }
    }

    /// Clears the nodes on which a task with `ties` could not start until leaving tasks have gone.
    /// Those no longer count for a spread, and are no company.
    pub(crate) fn narrow_by_leavers(&self, ties: &Ties, mut changes: Marks, allowed: &mut [bool]) {
        for (&node, leavers) in &self.leavers {
            for theirs in leavers.iter().filter_map(|leaver| leaver.ties.as_ref()) {
                changes.count_on(theirs, node, 1);
            }
        }
        for tie in &ties.required {
            if matches!(tie, Tie::Apart(..) | Tie::AtMost(..)) {
                self.neighbours(&changes).narrow(tie, &ties.marks, allowed);
            }
        }
    }

    /// Whether any leaving task has marks that matter to `ties`.
    pub(crate) fn has_leavers_for(&self, ties: &Ties) -> bool {
        let mut theirs = self
            .leavers
            .values()
            .flatten()
            .filter_map(|leaver| leaver.ties.as_ref());
        theirs.any(|other| ties.depend_on(other))
    }

    /// Each node of the span, with what the span takes of it.
    pub(crate) fn loads(
        &self,
        shapes: &Shapes,
        span: &Span,
    ) -> impl Iterator<Item = (NodeId, Load)> + use<> {
        let load =
            shapes[span.shape].load(self.class_of(span.nodes.start), span.tasks, span.devices);
        span.nodes.nodes().map(move |node| (node, load))
    }

    /// What the tasks count as in their queue.
    pub(crate) fn charge(&self, shapes: &Shapes, spans: &[Span]) -> Resources {
        let charge = |span: &Span| {
            let class = self.class_of(span.nodes.start);
            self.layout
                .charge_on(class, &shapes[span.shape].request_on(class))
                .times(span.task_count())
        };
        spans.iter().map(charge).sum()
    }

    pub(crate) fn is_idle(&self, kind: &Kind) -> bool {
        kind.power == Power::On && self.is_unused(kind)
    }

    /// Whether it is idle, or off and there for any job to wake.
    pub(crate) fn is_unused(&self, kind: &Kind) -> bool {
        let is_empty =
            kind.space.free == self.class(kind).group.capacity && kind.space.shared.is_empty();
        kind.power != Power::Booting && is_empty && !kind.has_leavers && !self.class(kind).is_closed
    }

    /// Every kind that some node has, with how many do.
    pub(crate) fn census(&self) -> impl Iterator<Item = (&Kind, u32)> {
        self.entries
            .iter()
            .filter(|entry| entry.population > 0)
            .map(|entry| (&entry.kind, entry.population))
    }

    /// The sum over all nodes. It remembers what `of` has said, so that must always be the same rule.
    pub(crate) fn total_watts(&self, of: impl Fn(&Kind) -> Watts) -> Watts {
        let populated = self.entries.iter().filter(|entry| entry.population > 0);
        let each = populated.map(|entry| {
            *entry.watts.get_or_init(|| of(&entry.kind)) * f64::from(entry.population)
        });
        *self.watts.get_or_init(|| each.sum())
    }

    /// The nodes of a class that have anything free, kind by kind.
    pub(crate) fn kinds_in(&self, class: ClassId) -> impl Iterator<Item = (&Kind, &NodeSet)> {
        let entries = self.with_room[class]
            .iter()
            .map(|id| &self.entries[id.0 as usize]);
        entries.filter_map(|entry| Some((&entry.kind, entry.members.as_ref()?)))
    }

    /// The same for the classes that suit `shape`, whether or not what is free does.
    pub(crate) fn kinds_for(&self, shape: &Shape) -> impl Iterator<Item = (&Kind, &NodeSet)> {
        let classes = self.layout.class_ids(shape.partition).iter();
        let suitable =
            classes.filter(|&&class| shape.mismatch(&self.layout.classes[class]).is_none());
        suitable.flat_map(|&class| self.kinds_in(class))
    }

    /// The same for all partitions that compete with this one.
    pub(crate) fn kinds_in_pool_of(
        &self,
        partition: PartitionId,
    ) -> impl Iterator<Item = (&Kind, &NodeSet)> {
        self.layout
            .pool_of(partition)
            .classes
            .iter()
            .flat_map(|&class| self.kinds_in(class))
    }

    /// How many tasks of `shape` would fit now. Sleeping nodes count, since a job may wake them.
    pub(crate) fn room(&self, shape: &Shape) -> u64 {
        let room = |kind: &Kind| u64::from(shape.room(self.class(kind), &kind.space));
        self.kinds_for(shape)
            .map(|(kind, members)| room(kind) * u64::from(members.count()))
            .sum()
    }

    /// The first nodes of `range` that are all of one kind.
    pub(crate) fn first_run(&self, range: NodeRange) -> (NodeRange, KindId) {
        (
            range.uniform_prefix(&self.kind_of),
            self.kind_of[range.start as usize],
        )
    }

    /// The longest that a job may have to wait for these nodes to boot, or `None` if all are on.
    pub(crate) fn boot_wait(&self, spans: &[Span]) -> Option<Duration> {
        // A span is placed on nodes of one kind, but they may finish booting at different times.
        let mut longest = None;
        for span in spans.iter().take_while(|_| self.asleep > 0) {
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
        *self
            .ids
            .entry(kind)
            .or_insert_with_key(|kind| match self.vacant.pop() {
                Some(id) => {
                    self.entries[id.0 as usize] = Entry::new(kind.clone());
                    id
                }
                None => {
                    self.entries.push(Entry::new(kind.clone()));
                    KindId(self.entries.len() as u32 - 1)
                }
            })
    }

    /// Only a transaction calls this, so that every change can be undone.
    pub(crate) fn apply(
        &mut self,
        Change {
            nodes,
            before,
            after,
        }: Change,
    ) {
        self.watts.take();
        self.leave(nodes, before);
        self.join(nodes, after);
    }

    /// Only a transaction calls this. It returns what it replaced.
    pub(crate) fn name_devices(&mut self, node: NodeId, shared: Vec<Shared>) -> Vec<Shared> {
        let earlier = if shared.is_empty() {
            self.devices.remove(&node)
        } else {
            self.devices.insert(node, shared)
        };
        earlier.unwrap_or_default()
    }

    /// Kinds without members mostly come back, so they are kept until they far outnumber the rest.
    pub(crate) fn forget_unused_kinds(&mut self) {
        if self.ids.len() > 4 * self.populated_kinds + 256 {
            self.ids
                .retain(|_, id| self.entries[id.0 as usize].population > 0);
            let unused = (0..)
                .zip(&self.entries)
                .filter(|(_, entry)| entry.population == 0);
            self.vacant = unused.map(|(index, _)| KindId(index)).collect();
        }
    }

    fn leave(&mut self, nodes: NodeRange, id: KindId) {
        let entry = &mut self.entries[id.0 as usize];
        entry.population -= nodes.count();
        self.asleep -= if entry.kind.power == Power::On {
            0
        } else {
            nodes.count()
        };
        self.populated_kinds -= usize::from(entry.population == 0);
        let Some(members) = &mut entry.members else {
            return;
        };
        members.remove(nodes);
        if members.is_empty() {
            let listed = &mut self.with_room[entry.kind.class];
            let position = entry.position;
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
        self.asleep += if entry.kind.power == Power::On {
            0
        } else {
            nodes.count()
        };
        let Some(members) = &mut entry.members else {
            return;
        };
        if members.is_empty() {
            entry.position = self.with_room[entry.kind.class].len();
            self.with_room[entry.kind.class].push(id);
        }
        members.insert(nodes);
    }
}

/// What has lately happened to nodes.
#[derive(Debug, Default)]
pub(super) struct NodeLog {
    /// The changes of the latest transaction.
    pub(super) changes: Vec<Change>,
    /// The sleeping nodes that jobs have been given in this pass.
    pub(super) woken: Vec<NodeRange>,
    /// The nodes that have become idle. Absent unless somebody takes them.
    pub(super) idled: Option<Vec<NodeRange>>,
}
