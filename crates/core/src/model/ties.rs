//! What ties a task to where other tasks are: affinity, anti-affinity, spread and shared limits.
//!
//! The scheduler knows nothing of labels, ports or volumes. A driver turns each into a [`Mark`] that
//! some tasks carry, and the scheduler counts the marks on each node.

use std::hash::{Hash, Hasher};
use std::sync::Arc;

use super::node_set::NodeId;

/// Chosen by the driver.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Hash)]
pub struct Mark {
    /// [`Tie::AtMost`] counts the different marks of one family.
    pub family: u64,
    /// Which of them it is.
    pub member: u64,
}

/// A number for each node, or none. Only its clones are equal to it, which is cheap to tell.
#[derive(Clone, Debug)]
pub struct ByNode {
    numbers: Arc<[Option<u32>]>,
    end: usize,
}

impl ByNode {
    /// Whether no node has one.
    pub fn is_empty(&self) -> bool {
        self.end == 0
    }

    pub(crate) fn of(&self, node: NodeId) -> Option<u32> {
        *self.numbers.get(node as usize)?
    }

    /// One more than the highest number.
    pub(crate) fn end(&self) -> usize {
        self.end
    }
}

impl FromIterator<Option<u32>> for ByNode {
    fn from_iter<I: IntoIterator<Item = Option<u32>>>(numbers: I) -> ByNode {
        let numbers: Arc<[Option<u32>]> = numbers.into_iter().collect();
        let highest = numbers.iter().flatten().max();
        ByNode {
            end: highest.map_or(0, |&number| number as usize + 1),
            numbers,
        }
    }
}

impl PartialEq for ByNode {
    fn eq(&self, other: &ByNode) -> bool {
        Arc::ptr_eq(&self.numbers, &other.numbers)
    }
}

impl Eq for ByNode {}

impl Hash for ByNode {
    fn hash<H: Hasher>(&self, state: &mut H) {
        self.end.hash(state);
    }
}

/// The domain of each node, such as its zone. They are numbered from 0, without gaps.
pub type Domains = ByNode;

/// A condition on a task's node. It holds when the task gets its place, and need not hold later.
#[derive(Clone, Debug, PartialEq, Eq, Hash)]
pub enum Tie {
    /// No task in its domain has the mark. A node without a domain will do.
    Apart(Mark, Domains),
    /// In each of its domains, some task has the mark. If none has it anywhere, a task that has it
    /// itself may be the first.
    Together(Mark, Vec<Domains>),
    /// Its domain does not get too far ahead of the one with the fewest tasks that have the mark.
    Spread {
        /// What is counted.
        mark: Mark,
        /// A node without one is refused.
        domains: Domains,
        /// How far ahead it may get.
        max_skew: u32,
        /// With fewer domains than this, the fewest tasks count as none.
        min_domains: u32,
    },
    /// With its own, its node has no more different marks of this family than the node's number.
    AtMost(u64, ByNode),
}

/// What makes one node better than another. It goes before the rule of placement.
#[derive(Clone, Debug, PartialEq, Eq, Hash)]
pub enum Preference {
    /// Points for each node.
    Nodes(ByNode),
    /// Each task in its domain with the mark counts for this weight, which may be negative.
    Near(Mark, Domains, i32),
    /// Each task in its domain with the mark counts against it.
    Spread(Mark, Domains),
}

impl Preference {
    /// What all of [`Preference::Near`] is worth on the best node, and so is all of
    /// [`Preference::Spread`].
    pub const POINTS: u32 = 200;
}

/// All of that for one group of tasks.
#[derive(Clone, Debug, Default, PartialEq, Eq, Hash)]
pub struct Ties {
    /// What each carries, with no mark twice.
    pub marks: Vec<Mark>,
    /// All must hold.
    pub required: Vec<Tie>,
    /// Their points are added up.
    pub preferred: Vec<Preference>,
}

impl Ties {
    /// Whether other tasks have a say in where these go.
    pub(crate) fn bind(&self) -> bool {
        !self.required.is_empty() || !self.preferred.is_empty()
    }

    /// Whether it can matter to a required tie where a task with `other` is.
    pub(crate) fn depend_on(&self, other: &Ties) -> bool {
        self.required.iter().any(|tie| match tie {
            Tie::Apart(mark, _) | Tie::Together(mark, _) | Tie::Spread { mark, .. } => {
                other.marks.contains(mark)
            }
            Tie::AtMost(family, _) => other.marks.iter().any(|mark| mark.family == *family),
        })
    }

    /// The domains within which its tasks gather, if they do.
    pub(crate) fn gathering(&self) -> Option<&Domains> {
        self.required.iter().find_map(|tie| match tie {
            Tie::Together(_, domains) => domains.first(),
            _ => None,
        })
    }
}
