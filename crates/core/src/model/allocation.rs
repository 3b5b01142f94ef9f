//! Where a job's tasks run.

use std::collections::BTreeMap;
use std::sync::Arc;

use crate::{NodeRange, NodeSet};

/// Some of a node's GPUs, by index.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, PartialOrd, Ord, Hash)]
pub struct Devices(u64);

impl Devices {
    /// How many of a node's GPUs can be shared.
    pub const MOST: u8 = 64;

    /// The same, with one more. `index` is below [`Devices::MOST`].
    pub fn with(self, index: u8) -> Devices {
        Devices(self.0 | 1 << index)
    }

    /// The indices, in order.
    pub fn iter(self) -> impl Iterator<Item = u8> {
        let rests = std::iter::successors(Some(self.0), |rest| Some(rest & rest.wrapping_sub(1)));
        rests
            .take_while(|&rest| rest != 0)
            .map(|rest| rest.trailing_zeros() as u8)
    }

    /// Whether there are none.
    pub fn is_empty(self) -> bool {
        self.0 == 0
    }

    pub(crate) fn contains(self, index: u8) -> bool {
        self.0 & 1 << index != 0
    }
}

impl FromIterator<u8> for Devices {
    fn from_iter<I: IntoIterator<Item = u8>>(indices: I) -> Devices {
        indices.into_iter().fold(Devices::default(), Devices::with)
    }
}

/// Neighbouring nodes that are alike, and each run the same number of one group's tasks.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Span {
    /// The nodes.
    pub nodes: NodeRange,
    /// The tasks on each.
    pub tasks: u32,
    /// A position in [`Job::groups`](crate::Job::groups).
    pub group: u16,
    /// The GPUs of which each task has a share. Whole GPUs are counted, not named.
    pub devices: Devices,
    pub(crate) shape: ShapeId,
}

impl Span {
    /// The number of tasks on all its nodes.
    pub fn task_count(&self) -> u32 {
        self.nodes.count() * self.tasks
    }

    /// A span for each of its nodes.
    pub fn by_node(self) -> impl Iterator<Item = Span> {
        self.nodes.nodes().map(move |node| Span {
            nodes: NodeRange::single(node),
            ..self
        })
    }

    fn seat(&self) -> (u32, u16, Devices) {
        (self.nodes.start, self.group, self.devices)
    }
}

/// The places of some of a job's tasks. It is cheap to clone.
#[derive(Clone, Debug, Default, PartialEq, Eq)]
pub struct Allocation(Option<Arc<Spans>>);

#[derive(Clone, Debug, Eq)]
struct Spans {
    list: Vec<Span>,
    /// False if no node can be in two spans, which makes nodes cheap to count.
    may_overlap: bool,
}

impl PartialEq for Spans {
    fn eq(&self, other: &Spans) -> bool {
        self.list == other.list
    }
}

impl Allocation {
    pub(crate) fn new(spans: Vec<Span>) -> Allocation {
        Allocation::of(spans, true)
    }

    pub(crate) fn of(list: Vec<Span>, may_overlap: bool) -> Allocation {
        Allocation((!list.is_empty()).then(|| Arc::new(Spans { list, may_overlap })))
    }

    pub(crate) fn is_clone_of(&self, other: &Allocation) -> bool {
        std::ptr::eq(self.spans(), other.spans())
    }

    /// A node may be in several.
    pub fn spans(&self) -> &[Span] {
        self.0.as_ref().map_or(&[], |spans| &spans.list)
    }

    /// Whether it has no tasks.
    pub fn is_empty(&self) -> bool {
        self.0.is_none()
    }

    /// The nodes with at least one task.
    pub fn nodes(&self) -> NodeSet {
        self.spans().iter().map(|span| span.nodes).collect()
    }

    /// The number of those nodes.
    pub fn node_count(&self) -> u32 {
        match &self.0 {
            Some(spans) if !spans.may_overlap => {
                spans.list.iter().map(|span| span.nodes.count()).sum()
            }
            _ => self.nodes().count(),
        }
    }

    /// The number of tasks.
    pub fn task_count(&self) -> u32 {
        self.spans().iter().map(Span::task_count).sum()
    }

    /// The tasks that have no like task in the same place in `other`.
    pub fn without(&self, other: &Allocation) -> Allocation {
        self.without_spans(other.spans())
    }

    pub(crate) fn without_spans(&self, other: &[Span]) -> Allocation {
        if other.is_empty() {
            return self.clone();
        }
        let mut owed = BTreeMap::new();
        for span in other.iter().copied().flat_map(Span::by_node) {
            *owed.entry(span.seat()).or_insert(0) += span.tasks;
        }
        let left = self
            .spans()
            .iter()
            .copied()
            .flat_map(Span::by_node)
            .filter_map(|mut span| {
                if let Some(owed) = owed.get_mut(&span.seat()) {
                    let paid = span.tasks.min(*owed);
                    span.tasks -= paid;
                    *owed -= paid;
                }
                (span.tasks > 0).then_some(span)
            });
        Allocation::new(left.collect())
    }

    pub(crate) fn add(&mut self, more: &Allocation) {
        let Some(spans) = &mut self.0 else {
            return self.clone_from(more);
        };
        let Spans {
            list: spans,
            may_overlap,
        } = Arc::make_mut(spans);
        *may_overlap = true;
        for span in more.spans() {
            match spans.last_mut() {
                Some(last) if last.nodes == span.nodes && last.seat() == span.seat() => {
                    last.tasks += span.tasks
                }
                _ => spans.push(*span),
            }
        }
    }
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Hash)]
pub(crate) struct ShapeId(pub(crate) u32);

impl ShapeId {
    pub(crate) fn index(self) -> usize {
        self.0 as usize
    }
}
