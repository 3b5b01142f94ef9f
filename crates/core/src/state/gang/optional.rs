//! The subgroups that a job can do without, where it needs only some of them.
//!
//! Any will do. Those that run are taken to be the needed ones, so none is special.

use std::cmp::Reverse;

use smallvec::SmallVec;

use super::{Gang, Group, Standing, Tally, is_under};

/// Something that is true or not of each scope.
type Flags = SmallVec<[bool; 8]>;

impl Gang {
    /// How many tasks each scope must have for the job to run.
    pub(super) fn minimums(&self) -> Tally {
        match self.needs_all() {
            true => self.scopes.iter().map(|scope| scope.minimum).collect(),
            false => self.minimums_of(&self.needed_by(0)),
        }
    }

    /// What the first further subgroup lacks that has enough tasks.
    pub(super) fn next_subgroup(&self) -> Option<Tally> {
        if self.needs_all() {
            return None;
        }
        let whole = self.whole_scopes();
        let complete = self.satisfied(|group| group.count);
        let next = (1..self.scopes.len())
            .find(|&scope| whole[self.parent_of(scope)] && !whole[scope] && complete[scope])?;
        Some(self.lacking(self.minimums_of(&self.needed_by(next))))
    }

    /// The groups of the last subgroup that runs and is not needed.
    pub(crate) fn spare_subgroup(&self) -> Option<Vec<u16>> {
        let needed = self.needed_by(0);
        let active = self.tally(|group| group.active);
        let mut last =
            (0..self.scopes.len()).rfind(|&scope| !needed[scope] && active[scope] > 0)?;
        // It goes with those beside it, if their parent would break without it.
        while !self.can_spare(last) {
            last = self.parent_of(last);
        }
        Some(self.groups_where(|group| is_under(&self.scopes, group.scope, last as u16)))
    }

    /// The groups with tasks that are of no use, since the job or a subgroup is below its minimum.
    pub(crate) fn broken_groups(&self) -> Vec<u16> {
        if self.standing() == Standing::Below {
            return self.groups_where(|group| group.active > 0);
        }
        let whole = self.whole_scopes();
        self.groups_where(|group| group.active > 0 && !whole[usize::from(group.scope)])
    }

    /// Those that have their minimum, as have all above them.
    pub(super) fn whole_scopes(&self) -> Flags {
        let mut whole = self.satisfied(|group| group.active);
        for scope in 1..self.scopes.len() {
            whole[scope] &= whole[self.parent_of(scope)];
        }
        whole
    }

    fn can_spare(&self, scope: usize) -> bool {
        let parent = self.parent_of(scope);
        !self.needed_by(parent)[scope] || parent == 0
    }

    fn needs_all(&self) -> bool {
        self.scopes
            .iter()
            .all(|scope| scope.min_subgroups.is_none())
    }

    fn minimums_of(&self, needed: &Flags) -> Tally {
        let scopes = self.scopes.iter().zip(needed);
        scopes
            .map(|(scope, &is_needed)| scope.minimum * u32::from(is_needed))
            .collect()
    }

    /// `top`, and the subgroups under it that it cannot do without.
    fn needed_by(&self, top: usize) -> Flags {
        let runs = self.satisfied(|group| group.active);
        let complete = self.satisfied(|group| group.count);
        let active = self.tally(|group| group.active);
        let mut best_first: Vec<usize> = (top + 1..self.scopes.len()).collect();
        best_first.sort_by_key(|&scope| {
            (
                self.parent_of(scope),
                Reverse((runs[scope], complete[scope], active[scope] > 0)),
            )
        });
        let mut wanted: Vec<u16> = (self.scopes.iter())
            .map(|scope| scope.min_subgroups.unwrap_or(u16::MAX))
            .collect();
        let mut needed = Flags::from_elem(false, self.scopes.len());
        needed[top] = true;
        for scope in best_first {
            let parent = self.parent_of(scope);
            needed[scope] = needed[parent] && wanted[parent] > 0;
            wanted[parent] = wanted[parent].saturating_sub(1);
        }
        needed
    }

    /// The scopes for which so many tasks of each group are enough.
    fn satisfied(&self, tasks: impl Fn(&Group) -> u32) -> Flags {
        let tally = self.tally(tasks);
        let mut satisfied = Flags::from_elem(false, self.scopes.len());
        let mut children = SmallVec::<[(u16, u16); 8]>::from_elem((0, 0), self.scopes.len());
        for (index, scope) in self.scopes.iter().enumerate().rev() {
            let (all, enough) = children[index];
            satisfied[index] = tally[index] >= scope.minimum
                && enough >= scope.min_subgroups.map_or(all, |least| least.min(all));
            let (all, enough) = &mut children[usize::from(scope.parent)];
            *all += 1;
            *enough += u16::from(satisfied[index]);
        }
        satisfied
    }

    fn parent_of(&self, scope: usize) -> usize {
        self.scopes[scope].parent.into()
    }

    fn groups_where(&self, test: impl Fn(&Group) -> bool) -> Vec<u16> {
        let groups = (0..).zip(&self.groups);
        groups
            .filter(|(_, group)| test(group))
            .map(|(index, _)| index)
            .collect()
    }
}
