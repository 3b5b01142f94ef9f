//! Which nodes are close to each other: trees of domains, such as zones of racks.

use std::ops::Range;

use rustc_hash::FxHashMap;

use crate::{NodeId, NodeRange};

/// A position in [`Topology::levels`].
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Hash)]
pub struct Level(u32);

/// One zone, rack or the like.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Hash)]
pub struct DomainId(u32);

impl DomainId {
    /// All the nodes that have a place in the first tree.
    const ROOT: DomainId = DomainId(0);

    pub(crate) fn index(self) -> usize {
        self.0 as usize
    }
}

/// How close together tasks must be. Both levels are of one tree, and with either they avoid nodes
/// outside that.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Hash)]
pub struct Locality {
    /// They run only within one domain of this level.
    pub required: Option<Level>,
    /// They run within one domain of this level if any has room, and otherwise in few.
    pub preferred: Option<Level>,
}

impl Locality {
    pub(crate) fn is_free(&self) -> bool {
        *self == Locality::default()
    }
}

#[derive(Clone, Debug, PartialEq)]
struct Domain {
    value: String,
    /// With its own level. `None` for a root.
    under: Option<(DomainId, Level)>,
    tree: usize,
}

/// The levels, and the domains that each node is in.
#[derive(Clone, Debug, Default, PartialEq)]
pub struct Topology {
    levels: Vec<String>,
    /// Parents come before their children.
    domains: Vec<Domain>,
    trees: Vec<Tree>,
}

#[derive(Clone, Debug, PartialEq)]
struct Tree {
    root: DomainId,
    /// Positions in the topology's levels.
    levels: Range<u32>,
    /// For each node, its domain at the narrowest level.
    leaves: Vec<Option<DomainId>>,
}

impl Topology {
    /// Further levels of a tree are dropped.
    pub const MOST_LEVELS: usize = 16;

    /// `levels` are labels, widest first. `groups` has the size of each of the cluster's groups,
    /// and a way to look up its labels. A group that lacks a level is outside the topology.
    pub fn new<'a, Labels: Fn(&str) -> Option<&'a str>>(
        mut levels: Vec<String>,
        groups: impl Iterator<Item = (u32, Labels)>,
    ) -> Topology {
        levels.truncate(Topology::MOST_LEVELS);
        let mut domains = vec![Domain {
            value: String::new(),
            under: None,
            tree: 0,
        }];
        let mut ids = FxHashMap::default();
        let mut leaves = Vec::new();
        if !levels.is_empty() {
            for (count, labels) in groups {
                let values: Option<Vec<&str>> = levels.iter().map(|level| labels(level)).collect();
                let leaf = values.map(|values| {
                    (0..)
                        .map(Level)
                        .zip(values)
                        .fold(DomainId::ROOT, |parent, (level, value)| {
                            *ids.entry((parent, value)).or_insert_with(|| {
                                domains.push(Domain {
                                    value: value.into(),
                                    under: Some((parent, level)),
                                    tree: 0,
                                });
                                DomainId(domains.len() as u32 - 1)
                            })
                        })
                });
                leaves.extend(std::iter::repeat_n(leaf, count as usize));
            }
        }
        let tree = Tree {
            root: DomainId::ROOT,
            levels: 0..levels.len() as u32,
            leaves,
        };
        Topology {
            levels,
            domains,
            trees: vec![tree],
        }
    }

    /// Takes in the trees of another topology of the same nodes. Returns what its levels have become.
    pub fn join(&mut self, other: Topology) -> Vec<Level> {
        let (domains, levels, trees) = (
            self.domains.len() as u32,
            self.levels.len() as u32,
            self.trees.len(),
        );
        let moved = |domain: DomainId| DomainId(domain.0 + domains);
        self.levels.extend(other.levels);
        self.domains.extend(other.domains.into_iter().map(|domain| {
            Domain {
                under: domain
                    .under
                    .map(|(parent, level)| (moved(parent), Level(level.0 + levels))),
                tree: domain.tree + trees,
                ..domain
            }
        }));
        self.trees.extend(other.trees.into_iter().map(|tree| {
            Tree {
                root: moved(tree.root),
                levels: tree.levels.start + levels..tree.levels.end + levels,
                leaves: tree
                    .leaves
                    .into_iter()
                    .map(|leaf| leaf.map(moved))
                    .collect(),
            }
        }));
        (levels..self.levels.len() as u32).map(Level).collect()
    }

    /// The labels, widest first.
    pub fn levels(&self) -> &[String] {
        &self.levels
    }

    /// The first level of this label, if it is one.
    pub fn level(&self, label: &str) -> Option<Level> {
        self.levels
            .iter()
            .position(|level| level == label)
            .map(|index| Level(index as u32))
    }

    /// The label of a level.
    pub fn level_name(&self, level: Level) -> &str {
        &self.levels[level.0 as usize]
    }

    /// The domain's label values from the top down, like `west/r1`.
    pub fn domain_name(&self, domain: DomainId) -> String {
        let mut values: Vec<&str> = self
            .path(domain)
            .map(|id| self.domains[id.index()].value.as_str())
            .collect();
        values.pop();
        values.reverse();
        values.join("/")
    }

    /// The domain of this level that `node` is in.
    pub fn domain_of(&self, node: NodeId, level: Level) -> Option<DomainId> {
        let leaf = *self.tree_with(level)?.leaves.get(node as usize)?;
        Some(self.ancestor(leaf?, Some(level)))
    }

    /// All the nodes that have a place in the level's tree.
    pub(crate) fn root(&self, level: Level) -> DomainId {
        self.tree_with(level)
            .map_or(DomainId::ROOT, |tree| tree.root)
    }

    fn tree_with(&self, level: Level) -> Option<&Tree> {
        self.trees
            .iter()
            .find(|tree| tree.levels.contains(&level.0))
    }

    pub(crate) fn has(&self, level: Level) -> bool {
        (level.0 as usize) < self.levels.len()
    }

    pub(crate) fn domain_count(&self) -> usize {
        self.domains.len()
    }

    /// Parents first.
    pub(crate) fn domains(&self) -> impl DoubleEndedIterator<Item = DomainId> + use<> {
        (0..self.domains.len() as u32).map(DomainId)
    }

    /// `None` for the root.
    pub(crate) fn level_of(&self, domain: DomainId) -> Option<Level> {
        self.domains[domain.index()].under.map(|(_, level)| level)
    }

    pub(crate) fn parent(&self, domain: DomainId) -> Option<DomainId> {
        self.domains[domain.index()].under.map(|(parent, _)| parent)
    }

    /// The domain, and those above it up to the root.
    pub(crate) fn path(&self, domain: DomainId) -> impl Iterator<Item = DomainId> {
        std::iter::successors(Some(domain), |&domain| self.parent(domain))
    }

    pub(crate) fn contains(&self, outer: DomainId, inner: DomainId) -> bool {
        self.path(inner).any(|domain| domain == outer)
    }

    /// The domain of `level` that holds `domain`, or `domain` itself if it is wider.
    pub(crate) fn ancestor(&self, domain: DomainId, level: Option<Level>) -> DomainId {
        self.path(domain)
            .find(|&domain| self.level_of(domain) <= level)
            .unwrap_or(DomainId::ROOT)
    }

    /// Cuts `nodes` into runs that are each in one narrowest domain, and drops those outside `within`.
    pub(crate) fn runs(
        &self,
        within: DomainId,
        mut nodes: NodeRange,
    ) -> impl Iterator<Item = (NodeRange, DomainId)> {
        let leaves = &self.trees[self.domains[within.index()].tree].leaves;
        nodes.end = nodes.end.min(leaves.len() as u32);
        let runs = std::iter::from_fn(move || {
            let run = (nodes.start < nodes.end).then(|| nodes.uniform_prefix(leaves))?;
            nodes.start = run.end;
            Some(run)
        });
        runs.filter_map(|run| Some((run, leaves[run.start as usize]?)))
            .filter(move |&(_, leaf)| self.contains(within, leaf))
    }
}
