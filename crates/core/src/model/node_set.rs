//! Sets of nodes, held as ranges so that a job on thousands of neighbours costs one entry.

use std::ops::Range;

/// A node's position in the cluster, counting from 0 through the node groups in order.
pub type NodeId = u32;

/// The nodes from `start` up to, but not including, `end`.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Hash)]
pub struct NodeRange {
    /// The first node.
    pub start: NodeId,
    /// One past the last node.
    pub end: NodeId,
}

impl NodeRange {
    /// A range of one node.
    pub fn single(node: NodeId) -> NodeRange {
        NodeRange {
            start: node,
            end: node + 1,
        }
    }

    /// The number of nodes.
    pub fn count(self) -> u32 {
        self.end - self.start
    }

    /// Each node, in order.
    pub fn nodes(self) -> Range<NodeId> {
        self.start..self.end
    }

    /// The range for slicing an array with one entry for each node.
    pub fn indices(self) -> Range<usize> {
        self.start as usize..self.end as usize
    }

    /// What is left of the range without the sorted `holes`.
    pub(crate) fn without(self, holes: &[NodeId]) -> impl Iterator<Item = NodeRange> {
        let [first, last] =
            [self.start, self.end].map(|edge| holes.partition_point(|&hole| hole < edge));
        let starts = [self.start]
            .into_iter()
            .chain(holes[first..last].iter().map(|hole| hole + 1));
        let ends = holes[first..last].iter().copied().chain([self.end]);
        starts
            .zip(ends)
            .filter(|(start, end)| start < end)
            .map(|(start, end)| NodeRange { start, end })
    }

    /// The longest prefix over which `values`, one for each node, stay the same.
    pub(crate) fn uniform_prefix<T: Copy + Eq>(self, values: &[T]) -> NodeRange {
        if self.count() == 1 {
            return self;
        }
        let values = &values[self.indices()];
        let first = values[0];
        // Whole blocks are compared without branching, which lets the compiler vectorise them.
        let (blocks, _) = values.as_chunks::<16>();
        let uniform = |block: &&[T; 16]| {
            block
                .iter()
                .fold(true, |same, &value| same & (value == first))
        };
        let skipped = 16 * blocks.iter().take_while(uniform).count();
        let length = skipped
            + values[skipped..]
                .iter()
                .take_while(|&&value| value == first)
                .count();
        NodeRange {
            start: self.start,
            end: self.start + length as u32,
        }
    }
}

/// Any set of nodes.
#[derive(Clone, Debug, Default, PartialEq, Eq, Hash)]
pub struct NodeSet {
    /// Sorted, and neither overlapping nor touching.
    ranges: Vec<NodeRange>,
    count: u32,
}

impl NodeSet {
    pub(crate) const EMPTY: NodeSet = NodeSet {
        ranges: Vec::new(),
        count: 0,
    };

    /// The fewest ranges that cover the set, in order.
    pub fn ranges(&self) -> &[NodeRange] {
        &self.ranges
    }

    /// Each node, in order.
    pub fn nodes(&self) -> impl Iterator<Item = NodeId> {
        self.ranges.iter().flat_map(|range| range.nodes())
    }

    /// The number of nodes.
    pub fn count(&self) -> u32 {
        self.count
    }

    /// Whether the set has no nodes.
    pub fn is_empty(&self) -> bool {
        self.count == 0
    }

    /// Whether `node` is in the set.
    pub fn contains(&self, node: NodeId) -> bool {
        self.ranges
            .get(self.first_ending_after(node))
            .is_some_and(|range| range.start <= node)
    }

    /// Whether any of `nodes` is in the set.
    pub fn meets(&self, nodes: NodeRange) -> bool {
        self.ranges
            .get(self.first_ending_after(nodes.start))
            .is_some_and(|range| range.start < nodes.end)
    }

    /// Adds the nodes of `added`.
    pub fn insert(&mut self, added: NodeRange) {
        if added.count() == 0 {
            return;
        }
        let first = self.ranges.partition_point(|range| range.end < added.start);
        let mut merged = added;
        let mut last = first;
        while let Some(range) = self
            .ranges
            .get(last)
            .filter(|range| range.start <= added.end)
        {
            merged = NodeRange {
                start: merged.start.min(range.start),
                end: merged.end.max(range.end),
            };
            self.count -= range.count();
            last += 1;
        }
        self.count += merged.count();
        if last == first {
            self.ranges.insert(first, merged);
        } else {
            self.ranges[first] = merged;
            if last > first + 1 {
                self.ranges.drain(first + 1..last);
            }
        }
    }

    /// The others of the first `count` nodes.
    pub fn complement(&self, count: u32) -> NodeSet {
        let starts = [0]
            .into_iter()
            .chain(self.ranges.iter().map(|range| range.end));
        let ends = self.ranges.iter().map(|range| range.start).chain([count]);
        starts
            .zip(ends)
            .filter(|(start, end)| start < end)
            .map(|(start, end)| NodeRange { start, end })
            .collect()
    }

    /// Its nodes that are not among the others.
    pub fn without(&self, others: &NodeSet) -> NodeSet {
        let gaps = self.complement(NodeId::MAX);
        gaps.ranges
            .into_iter()
            .chain(others.ranges.iter().copied())
            .collect::<NodeSet>()
            .complement(NodeId::MAX)
    }

    /// Its lowest `count` nodes, or all if it has fewer.
    pub(crate) fn lowest(&self, mut count: u32) -> NodeSet {
        let cut = |range: &NodeRange| {
            let taken = range.count().min(count);
            count -= taken;
            (taken > 0).then_some(NodeRange {
                end: range.start + taken,
                ..*range
            })
        };
        self.ranges().iter().map_while(cut).collect()
    }

    /// Takes out `removed`, which must lie wholly within the set.
    pub(crate) fn remove(&mut self, removed: NodeRange) {
        // Placement takes the lowest nodes, so the first range is the usual one.
        let index = if removed.start < self.ranges[0].end {
            0
        } else {
            self.first_ending_after(removed.start)
        };
        let around = self.ranges[index];
        debug_assert!(around.start <= removed.start && removed.end <= around.end);
        self.count -= removed.count();
        match (around.start < removed.start, removed.end < around.end) {
            (false, false) => drop(self.ranges.remove(index)),
            (false, true) => self.ranges[index].start = removed.end,
            (true, false) => self.ranges[index].end = removed.start,
            (true, true) => {
                self.ranges[index].end = removed.start;
                self.ranges.insert(
                    index + 1,
                    NodeRange {
                        start: removed.end,
                        end: around.end,
                    },
                );
            }
        }
    }

    fn first_ending_after(&self, node: NodeId) -> usize {
        self.ranges.partition_point(|range| range.end <= node)
    }
}

impl FromIterator<NodeRange> for NodeSet {
    fn from_iter<I: IntoIterator<Item = NodeRange>>(ranges: I) -> NodeSet {
        let mut set = NodeSet::default();
        ranges.into_iter().for_each(|range| set.insert(range));
        set
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    fn range(start: u32, end: u32) -> NodeRange {
        NodeRange { start, end }
    }

    #[test]
    fn touching_and_overlapping_ranges_merge() {
        let set = NodeSet::from_iter([range(8, 9), range(0, 2), range(4, 6), range(2, 5)]);
        assert_eq!(
            (set.ranges(), set.count()),
            (&[range(0, 6), range(8, 9)][..], 7)
        );
    }

    #[test]
    fn removing_the_middle_splits_a_range() {
        let mut set = NodeSet::from_iter([range(0, 6)]);
        set.remove(range(2, 4));
        assert_eq!(set.nodes().collect::<Vec<_>>(), [0, 1, 4, 5]);
        assert!(set.contains(4) && !set.contains(3) && !set.contains(6));
    }

    #[test]
    fn a_uniform_prefix_ends_at_the_first_other_value() {
        let values: Vec<bool> = (0..100).map(|node| node == 40).collect();
        assert_eq!(range(3, 100).uniform_prefix(&values), range(3, 40));
        assert_eq!(range(41, 99).uniform_prefix(&values), range(41, 99));
    }
}
