//! The choice among the built-in placement rules, and what a rule may look at.

use super::fragmentation::Fragmentation;
use crate::NodeId;
use crate::state::gang::Part;
use crate::state::nodes::{Leaver, Nodes};
use crate::state::shape::Shapes;

/// How to choose among the nodes with room. All rules take nodes that are on before
/// those that are booting, and those before nodes that are off. The lower node wins a tie.
///
/// `BestFit` and `Spread` judge a node by its GPUs for a task that wants one, and otherwise by its
/// cores. They send a share of a GPU to a node where it need not open another, and a task that
/// wants no GPU to nodes without GPUs first.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub enum Packing {
    /// Each task goes to the node with the least free, and to its fullest device.
    #[default]
    BestFit,
    /// Each task goes to the first node.
    InOrder,
    /// Each task goes to the node with the largest share free, and to its emptiest device.
    Spread,
    /// Each task goes where it strands the least GPU for tasks like those seen so far.
    LeastFragmentation,
}

/// A rule, with what it has learned.
#[derive(Debug, Default)]
pub(crate) struct Rule {
    pub(super) packing: Packing,
    pub(super) fragmentation: Option<Fragmentation>,
    /// Whether it goes neither by what it has learned nor by which nodes sleep.
    pub(super) is_timeless: bool,
}

impl Rule {
    pub(crate) fn new(packing: Packing) -> Rule {
        Rule {
            packing,
            fragmentation: (packing == Packing::LeastFragmentation).then(Fragmentation::default),
            is_timeless: false,
        }
    }

    /// One that places a job on the empty cluster in the same way at any time.
    pub(crate) fn timeless(&self) -> Rule {
        Rule {
            packing: match self.packing {
                Packing::LeastFragmentation => Packing::BestFit,
                fixed => fixed,
            },
            fragmentation: None,
            is_timeless: true,
        }
    }
}

/// All that placement looks at.
#[derive(Clone, Copy)]
pub(crate) struct Packer<'a> {
    pub(crate) nodes: &'a Nodes,
    pub(crate) shapes: &'a Shapes,
    pub(crate) rule: &'a Rule,
    /// Whether to prefer room that no leaving task still uses.
    pub(crate) avoids_leavers: bool,
}

impl<'a> Packer<'a> {
    pub(super) fn fills_in_bulk(self, part: &Part) -> bool {
        let has_no_leavers = !self.avoids_leavers || self.nodes.leavers.is_empty();
        self.shapes[part.shape].devices == 0 && has_no_leavers && self.rule.fragmentation.is_none()
    }

    pub(super) fn leavers_to_avoid(self, node: NodeId) -> Option<&'a Vec<Leaver>> {
        if self.avoids_leavers {
            self.nodes.leavers.get(&node)
        } else {
            None
        }
    }
}
