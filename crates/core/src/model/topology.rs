//! Which nodes are close to each other: a tree of domains, such as zones of racks.

use rustc_hash::FxHashMap;

use crate::{NodeId, NodeRange};

/// A position in [`Topology::levels`].
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Hash)]
pub struct Level(u8);

/// One zone, rack or the like.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Hash)]
pub struct DomainId(u32);

impl DomainId {
    /// All the nodes that have a place in the topology.
    pub(crate) const ROOT: DomainId = DomainId(0);

    pub(crate) fn index(self) -> usize {
        self.0 as usize
    }
}

/// How close together tasks must be. With either level, they avoid nodes outside the topology.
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
    parent: DomainId,
    /// Its level plus one, or 0 for the root.
    depth: u8,
}

/// The levels, and the domains that each node is in.
#[derive(Clone, Debug, Default, PartialEq)]
pub struct Topology {
    levels: Vec<String>,
    /// Parents come before their children.
    domains: Vec<Domain>,
    /// For each node, its domain at the narrowest level.
    leaves: Vec<Option<DomainId>>,
}

impl Topology {
    /// Further levels are dropped.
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
            parent: DomainId::ROOT,
            depth: 0,
        }];
        let mut ids = FxHashMap::default();
        let mut leaves = Vec::new();
        if !levels.is_empty() {
            for (count, labels) in groups {
                let values: Option<Vec<&str>> = levels.iter().map(|level| labels(level)).collect();
                let leaf = values.map(|values| {
                    (1..)
                        .zip(values)
                        .fold(DomainId::ROOT, |parent, (depth, value)| {
                            *ids.entry((parent, value)).or_insert_with(|| {
                                domains.push(Domain {
                                    value: value.into(),
                                    parent,
                                    depth,
                                });
                                DomainId(domains.len() as u32 - 1)
                            })
                        })
                });
                leaves.extend(std::iter::repeat_n(leaf, count as usize));
            }
        }
        Topology {
            levels,
            domains,
            leaves,
        }
    }

    /// The labels, widest first.
    pub fn levels(&self) -> &[String] {
        &self.levels
    }

    /// The level of this label, if it is one.
    pub fn level(&self, label: &str) -> Option<Level> {
        self.levels
            .iter()
            .position(|level| level == label)
            .map(|index| Level(index as u8))
    }

    /// The label of a level.
    pub fn level_name(&self, level: Level) -> &str {
        &self.levels[usize::from(level.0)]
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
        Some(self.ancestor(self.leaf(node)?, Some(level)))
    }

    pub(crate) fn has(&self, level: Level) -> bool {
        usize::from(level.0) < self.levels.len()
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
        self.domains[domain.index()].depth.checked_sub(1).map(Level)
    }

    pub(crate) fn parent(&self, domain: DomainId) -> Option<DomainId> {
        (domain != DomainId::ROOT).then(|| self.domains[domain.index()].parent)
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

    pub(crate) fn leaf(&self, node: NodeId) -> Option<DomainId> {
        *self.leaves.get(node as usize)?
    }

    /// Cuts `nodes` into runs that are each in one narrowest domain, and drops those in none.
    pub(crate) fn runs(&self, mut nodes: NodeRange) -> impl Iterator<Item = (NodeRange, DomainId)> {
        nodes.end = nodes.end.min(self.leaves.len() as u32);
        let runs = std::iter::from_fn(move || {
            let run = (nodes.start < nodes.end).then(|| nodes.uniform_prefix(&self.leaves))?;
            nodes.start = run.end;
            Some(run)
        });
        runs.filter_map(|run| Some((run, self.leaf(run.start)?)))
    }
}
