//! Which of a job's tasks must run together, which come next, and which it can spare.

mod optional;

use smallvec::SmallVec;

use super::shape::Shapes;
use crate::model::allocation::ShapeId;
use crate::{
    Allocation, DomainId, Job, JobId, Locality, NodeSet, Resources, Span, Subgroup, TaskGroup,
    Topology,
};

/// A number of tasks for each scope.
type Tally = SmallVec<[u32; 4]>;

/// How a job stands against its minimum. Of jobs with one priority, the lower goes first.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub(crate) enum Standing {
    Below,
    At,
    Above,
}

#[derive(Clone, Copy, Debug)]
pub(crate) struct Group {
    pub(crate) shape: ShapeId,
    pub(crate) count: u32,
    /// How many of its tasks have a place.
    pub(crate) active: u32,
    scope: u16,
}

/// The job itself, at position 0, or one of its subgroups.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub(crate) struct Scope {
    pub(crate) parent: u16,
    pub(crate) locality: Locality,
    minimum: u32,
    min_subgroups: Option<u16>,
}

#[derive(Clone, Debug)]
pub(crate) struct Gang {
    pub(crate) groups: SmallVec<[Group; 1]>,
    scopes: SmallVec<[Scope; 1]>,
    groups_apart: bool,
}

/// Tasks of one job that are placed together or not at all: all that its minimums lack or, once
/// they are met, one more.
#[derive(Clone, Debug, Default, PartialEq, Eq, Hash)]
pub(crate) struct Increment {
    pub(crate) parts: SmallVec<[Part; 1]>,
    /// Empty unless some scope has a locality. With each, the required domain that it is already
    /// in.
    pub(crate) scopes: Vec<(Scope, Option<DomainId>)>,
    /// Whether no two parts may share a node.
    pub(crate) parts_apart: bool,
    /// As in [`Form::Plain`](super::backlog::Form::Plain).
    pub(crate) policy: u32,
}

#[derive(Clone, Debug, PartialEq, Eq, Hash)]
pub(crate) struct Part {
    pub(crate) group: u16,
    pub(crate) shape: ShapeId,
    pub(crate) tasks: u32,
    pub(crate) scope: u16,
    /// The nodes that its selector excludes and, if its tasks need distinct nodes, where the group
    /// already runs.
    pub(crate) taken: NodeSet,
}

impl Gang {
    pub(crate) fn new(job: &Job, shapes: impl Iterator<Item = ShapeId>) -> Gang {
        let scope_of = |subgroup: Option<u16>| subgroup.map_or(0, |index| index + 1);
        let groups: SmallVec<[Group; 1]> = (job.groups.iter().zip(shapes))
            .map(|(tasks, shape)| Group {
                shape,
                count: tasks.count,
                active: 0,
                scope: scope_of(tasks.subgroup),
            })
            .collect();
        let subgroups = job.subgroups.iter().map(|each| {
            (
                scope_of(each.parent),
                each.locality,
                each.minimum,
                each.min_subgroups,
            )
        });
        let mut gang = Gang {
            groups,
            scopes: SmallVec::new(),
            groups_apart: job.groups_apart,
        };
        for (parent, locality, minimum, min_subgroups) in
            [(0, job.locality, job.minimum, job.min_subgroups)]
                .into_iter()
                .chain(subgroups)
        {
            let minimum =
                minimum.unwrap_or_else(|| gang.sum(gang.scopes.len(), |group| group.count));
            gang.scopes.push(Scope {
                parent,
                locality,
                minimum,
                min_subgroups,
            });
        }
        gang
    }

    /// The inverse of [`Gang::new`]: a job with these tasks, and the defaults in all else.
    pub(crate) fn describe(&self, id: JobId, shapes: &Shapes) -> Job {
        let subgroup_of = |scope: u16| scope.checked_sub(1);
        let groups = self.groups.iter().map(|group| TaskGroup {
            subgroup: subgroup_of(group.scope),
            ..shapes[group.shape].tasks(group.count)
        });
        let mut scopes = self.scopes.iter().enumerate().map(|(index, scope)| {
            let is_rigid = scope.minimum == self.sum(index, |group| group.count);
            Subgroup {
                parent: subgroup_of(scope.parent),
                minimum: (!is_rigid).then_some(scope.minimum),
                min_subgroups: scope.min_subgroups,
                locality: scope.locality,
            }
        });
        let whole = scopes.next().expect("the job itself is a scope");
        Job {
            partition: shapes[self.groups[0].shape].partition,
            minimum: whole.minimum,
            min_subgroups: whole.min_subgroups,
            locality: whole.locality,
            subgroups: scopes.collect(),
            groups_apart: self.groups_apart,
            ..Job::new(id, groups.collect())
        }
    }

    /// Tasks that have succeeded need no place, and still count towards their minimum.
    pub(crate) fn count_succeeded(&mut self, group: usize, tasks: u32) {
        let scope = usize::from(self.groups[group].scope);
        let left = self.sum(scope, |group| group.count);
        let minimum = &mut self.scopes[scope].minimum;
        *minimum = minimum.saturating_sub(tasks).min(left);
    }

    pub(crate) fn add(&mut self, spans: &[Span]) {
        spans
            .iter()
            .for_each(|span| self.groups[usize::from(span.group)].active += span.task_count());
    }

    pub(crate) fn remove(&mut self, spans: &[Span]) {
        spans
            .iter()
            .for_each(|span| self.groups[usize::from(span.group)].active -= span.task_count());
    }

    /// The gang as it would be with just these tasks.
    pub(crate) fn with_only(&self, spans: &[Span]) -> Gang {
        let mut gang = self.clone();
        gang.groups.iter_mut().for_each(|group| group.active = 0);
        gang.add(spans);
        gang
    }

    pub(crate) fn active(&self) -> u32 {
        self.groups.iter().map(|group| group.active).sum()
    }

    pub(crate) fn has_too_few_tasks(&self) -> bool {
        self.tally(|group| group.count)
            .iter()
            .zip(self.minimums())
            .any(|(&count, minimum)| count < minimum)
    }

    /// Its tasks, if they are all alike and run all together or not at all, anywhere. Most jobs are
    /// such, and need no tally.
    pub(crate) fn rigid_group(&self) -> Option<&Group> {
        let ([group], [scope]) = (&self.groups[..], &self.scopes[..]) else {
            return None;
        };
        let is_whole = group.active == 0 || group.active == group.count;
        (is_whole && group.count > 0 && scope.minimum == group.count && scope.locality.is_free())
            .then_some(group)
    }

    #[inline]
    pub(crate) fn standing(&self) -> Standing {
        match self.rigid_group() {
            Some(group) => {
                if group.active == 0 {
                    Standing::Below
                } else {
                    Standing::At
                }
            }
            None => self.tallied_standing(),
        }
    }

    fn tallied_standing(&self) -> Standing {
        let active = self.tally(|group| group.active);
        let minimums = self.minimums();
        let surpluses = || {
            active
                .iter()
                .zip(&minimums)
                .map(|(active, minimum)| active.cmp(minimum))
        };
        match () {
            _ if surpluses().any(|surplus| surplus.is_lt()) || self.active() == 0 => {
                Standing::Below
            }
            _ if surpluses().any(|surplus| surplus.is_gt()) => Standing::Above,
            _ => Standing::At,
        }
    }

    /// What its tasks without a place would count as in its queue.
    pub(crate) fn pending_charge(&self, shapes: &Shapes) -> Resources {
        let charge = |group: &Group| {
            shapes
                .estimated_charge(group.shape)
                .times(group.count - group.active)
        };
        self.groups.iter().map(charge).sum()
    }

    /// `placed` is where its active tasks are.
    pub(crate) fn next_increment(
        &self,
        placed: &Allocation,
        shapes: &Shapes,
        topology: &Topology,
    ) -> Option<Increment> {
        let mut lacking = self.lacking(self.minimums());
        if lacking.iter().all(|&tasks| tasks == 0) {
            lacking = self.next_subgroup().or_else(|| self.next_task())?;
        }
        let mut increment = Increment {
            parts_apart: self.groups_apart,
            ..Increment::default()
        };
        for (index, group) in (0..).zip(&self.groups) {
            let lacking = &mut lacking[usize::from(group.scope)];
            let tasks = (group.count - group.active).min(*lacking);
            if tasks > 0 {
                *lacking -= tasks;
                let spans = if shapes[group.shape].distinct_nodes {
                    placed.spans()
                } else {
                    &[]
                };
                let own = spans
                    .iter()
                    .filter(|span| span.group == index)
                    .map(|span| span.nodes);
                let taken = shapes[group.shape]
                    .excluded()
                    .ranges()
                    .iter()
                    .copied()
                    .chain(own)
                    .collect();
                increment.parts.push(Part {
                    group: index,
                    shape: group.shape,
                    tasks,
                    scope: group.scope,
                    taken,
                });
            }
        }
        if self.scopes.iter().any(|scope| !scope.locality.is_free()) {
            increment.scopes = self.scopes.iter().map(|&scope| (scope, None)).collect();
            for (index, (scope, anchor)) in (0..).zip(&mut increment.scopes) {
                let Some(level) = scope.locality.required else {
                    continue;
                };
                let is_under = |span: &&Span| {
                    is_under(
                        &self.scopes,
                        self.groups[usize::from(span.group)].scope,
                        index,
                    )
                };
                let mut spans = placed.spans().iter().filter(is_under);
                *anchor = spans.find_map(|span| topology.domain_of(span.nodes.start, level));
            }
        }
        lacking.iter().all(|&tasks| tasks == 0).then_some(increment)
    }

    /// How many tasks each scope lacks of these.
    fn lacking(&self, mut minimums: Tally) -> Tally {
        for (minimum, active) in minimums.iter_mut().zip(self.tally(|group| group.active)) {
            *minimum = minimum.saturating_sub(active);
        }
        minimums
    }

    /// One more elastic task, for the scope that has the fewest over its minimum.
    fn next_task(&self) -> Option<Tally> {
        let whole = self.whole_scopes();
        let waiting = self
            .groups
            .iter()
            .filter(|group| group.active < group.count);
        let scopes = waiting
            .map(|group| group.scope)
            .filter(|&scope| whole[usize::from(scope)]);
        let mut lacking = Tally::from_elem(0, self.scopes.len());
        lacking[usize::from(scopes.min_by(self.by_fullness())?)] = 1;
        Some(lacking)
    }

    /// The group that gives up the next elastic task, if the job is above its minimum.
    pub(crate) fn spare_group(&self) -> Option<u16> {
        let active = self.tally(|group| group.active);
        let by_fullness = self.by_fullness();
        let has_spare = |scope: usize| active[scope] > self.scopes[scope].minimum;
        let groups = (0..)
            .zip(&self.groups)
            .filter(|(_, group)| group.active > 0 && has_spare(group.scope.into()));
        groups
            .max_by(|(_, one), (_, other)| by_fullness(&one.scope, &other.scope))
            .map(|(index, _)| index)
    }

    /// Compares scopes by their active tasks over their minimum.
    fn by_fullness(&self) -> impl Fn(&u16, &u16) -> std::cmp::Ordering {
        let active = self.tally(|group| group.active);
        move |&one, &other| {
            let cross = |one: u16, other: u16| {
                u64::from(active[usize::from(one)])
                    * u64::from(self.scopes[usize::from(other)].minimum.max(1))
            };
            cross(one, other).cmp(&cross(other, one))
        }
    }

    fn sum(&self, scope: usize, tasks: impl Fn(&Group) -> u32) -> u32 {
        self.groups
            .iter()
            .filter(|group| usize::from(group.scope) == scope)
            .map(tasks)
            .sum()
    }

    /// The sum for each scope.
    fn tally(&self, tasks: impl Fn(&Group) -> u32) -> Tally {
        let mut sums = SmallVec::from_elem(0, self.scopes.len());
        self.groups
            .iter()
            .for_each(|group| sums[usize::from(group.scope)] += tasks(group));
        sums
    }
}

impl Increment {
    pub(crate) fn avoiding(mut self, nodes: &NodeSet) -> Increment {
        for part in &mut self.parts {
            nodes
                .ranges()
                .iter()
                .for_each(|&range| part.taken.insert(range));
        }
        self
    }

    pub(crate) fn tasks(&self) -> u32 {
        self.parts.iter().map(|part| part.tasks).sum()
    }

    /// Whether it fits exactly when the room for its one shape is enough, wherever that room is.
    pub(crate) fn is_plain(&self, shapes: &Shapes) -> bool {
        matches!(&self.parts[..], [part] if part.taken.is_empty() && shapes[part.shape].is_plain())
            && self.scopes.is_empty()
    }

    /// The parts in `scope` and in the scopes under it.
    pub(crate) fn parts_under(&self, scope: u16) -> impl Iterator<Item = &Part> + Clone {
        let parent = |scope: u16| {
            self.scopes
                .get(usize::from(scope))
                .map_or(0, |(scope, _)| scope.parent)
        };
        self.parts
            .iter()
            .filter(move |part| climbs_to(parent, part.scope, scope))
    }

    /// Each shape under `scope` once, with all its tasks.
    pub(crate) fn shapes_under(&self, scope: u16, shapes: &Shapes) -> Vec<(ShapeId, u64)> {
        let mut wanted: Vec<(ShapeId, u64)> = Vec::new();
        for part in self.parts_under(scope) {
            match wanted.iter_mut().find(|(shape, _)| *shape == part.shape) {
                // Two groups that each need distinct nodes may still use the same ones.
                Some((_, tasks)) if shapes[part.shape].distinct_nodes => {
                    *tasks = (*tasks).max(part.tasks.into())
                }
                Some((_, tasks)) => *tasks += u64::from(part.tasks),
                None => wanted.push((part.shape, part.tasks.into())),
            }
        }
        wanted
    }

    pub(crate) fn estimated_charge(&self, shapes: &Shapes) -> Resources {
        self.parts
            .iter()
            .map(|part| shapes.estimated_charge(part.shape).times(part.tasks))
            .sum()
    }
}

fn is_under(scopes: &[Scope], inner: u16, outer: u16) -> bool {
    climbs_to(|scope| scopes[usize::from(scope)].parent, inner, outer)
}

/// A parent has a lower position than its children.
fn climbs_to(parent: impl Fn(u16) -> u16, mut inner: u16, outer: u16) -> bool {
    while inner > outer {
        inner = parent(inner);
    }
    inner == outer
}
