//! Nodes as they would be, without touching them as they are.

use std::borrow::Cow;

use rustc_hash::FxHashMap;

use super::marks::Marks;
use super::nodes::Nodes;
use super::shape::Shapes;
use super::space::Space;
use crate::{NodeId, Span};

/// The space of each node that differs from the present.
#[derive(Clone, Debug, Default)]
pub(crate) struct Sketch {
    spaces: FxHashMap<NodeId, Space>,
    /// How the marks differ.
    pub(crate) marks: Marks,
}

impl Sketch {
    pub(crate) fn space<'a>(&'a self, nodes: &'a Nodes, node: NodeId) -> Cow<'a, Space> {
        self.spaces
            .get(&node)
            .map_or_else(|| nodes.space_of(node), Cow::Borrowed)
    }

    /// From here on the node no longer follows the present.
    pub(crate) fn detach(&mut self, nodes: &Nodes, node: NodeId) -> &mut Space {
        self.spaces
            .entry(node)
            .or_insert_with(|| nodes.space_of(node).into_owned())
    }

    pub(crate) fn contains(&self, node: NodeId) -> bool {
        self.spaces.contains_key(&node)
    }

    /// In no order.
    pub(crate) fn iter(&self) -> impl Iterator<Item = (NodeId, &Space)> {
        self.spaces.iter().map(|(&node, space)| (node, space))
    }

    /// Takes all of `spans` if they fit, and otherwise nothing.
    #[must_use]
    pub(crate) fn take(&mut self, nodes: &Nodes, shapes: &Shapes, spans: &[Span]) -> bool {
        let loads = || spans.iter().flat_map(|span| nodes.loads(shapes, span));
        let Some(taken) = loads().position(|(node, load)| !self.detach(nodes, node).take(&load))
        else {
            self.count_marks(shapes, spans, 1);
            return true;
        };
        loads()
            .take(taken)
            .for_each(|(node, load)| self.detach(nodes, node).give_back(&load));
        false
    }

    pub(crate) fn give_back(&mut self, nodes: &Nodes, shapes: &Shapes, spans: &[Span]) {
        for (node, load) in spans.iter().flat_map(|span| nodes.loads(shapes, span)) {
            self.detach(nodes, node).give_back(&load);
        }
        self.count_marks(shapes, spans, -1);
    }

    pub(crate) fn count_marks(&mut self, shapes: &Shapes, spans: &[Span], sign: i64) {
        for span in spans {
            if let Some(ties) = &shapes[span.shape].ties {
                self.marks.count(ties, span, sign);
            }
        }
    }
}

impl FromIterator<(NodeId, Space)> for Sketch {
    fn from_iter<I: IntoIterator<Item = (NodeId, Space)>>(spaces: I) -> Sketch {
        Sketch {
            spaces: spaces.into_iter().collect(),
            marks: Marks::default(),
        }
    }
}
