//! Nodes as they would be, without touching them as they are.

use std::borrow::Cow;

use rustc_hash::FxHashMap;

use super::nodes::Nodes;
use super::shape::Shapes;
use super::space::Space;
use crate::{NodeId, Span};

/// The space of each node that differs from the present.
#[derive(Clone, Debug, Default)]
pub(crate) struct Sketch(FxHashMap<NodeId, Space>);

impl Sketch {
    pub(crate) fn space<'a>(&'a self, nodes: &'a Nodes, node: NodeId) -> Cow<'a, Space> {
        self.0
            .get(&node)
            .map_or_else(|| nodes.space_of(node), Cow::Borrowed)
    }

    /// From here on the node no longer follows the present.
    pub(crate) fn detach(&mut self, nodes: &Nodes, node: NodeId) -> &mut Space {
        self.0
            .entry(node)
            .or_insert_with(|| nodes.space_of(node).into_owned())
    }

    pub(crate) fn contains(&self, node: NodeId) -> bool {
        self.0.contains_key(&node)
    }

    /// In no order.
    pub(crate) fn iter(&self) -> impl Iterator<Item = (NodeId, &Space)> {
        self.0.iter().map(|(&node, space)| (node, space))
    }

    /// Takes all of `spans` if they fit, and otherwise nothing.
    #[must_use]
    pub(crate) fn take(&mut self, nodes: &Nodes, shapes: &Shapes, spans: &[Span]) -> bool {
        let loads = || spans.iter().flat_map(|span| nodes.loads(shapes, span));
        let Some(taken) = loads().position(|(node, load)| !self.detach(nodes, node).take(&load))
        else {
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
    }
}

impl FromIterator<(NodeId, Space)> for Sketch {
    fn from_iter<I: IntoIterator<Item = (NodeId, Space)>>(spaces: I) -> Sketch {
        Sketch(spaces.into_iter().collect())
    }
}
