//! What the core is to be told of one job.

use ebbtide_core::{Existing, Job, TaskGroup};
use ebbtide_energy::Time;

use super::excuse::{Excuse, INCOMPLETE, INVALID};

pub(super) struct Draft {
    pub(super) job: Job,
    pub(super) existing: Existing,
    pub(super) subgroup_names: Vec<String>,
    /// For each of the job's groups, the uids of its pods without a node. The first to get one is
    /// last.
    pub(super) waiting: Vec<Vec<String>>,
    /// The same for those with one, that are not on their way out. The first to lose it is last.
    pub(super) seated: Vec<Vec<String>>,
    /// The pods without a node that the core is not told of, each with why.
    pub(super) set_aside: Vec<(String, Excuse)>,
    /// How many pods its gang lacks that are taken to have succeeded.
    pub(super) excused: u32,
    /// When its preemption delay ends, if that is yet to come.
    pub(super) evicts_from: Option<Time>,
}

impl Draft {
    pub(super) fn has_waiting_pods(&self) -> bool {
        !self.set_aside.is_empty() || self.waiting.iter().any(|pods| !pods.is_empty())
    }

    /// Whether its owner may have changed in a way that would let pods in.
    pub(super) fn is_at_odds_with_owner(&self) -> bool {
        self.set_aside
            .iter()
            .any(|(_, (reason, _))| [INCOMPLETE, INVALID].contains(reason))
    }

    /// For a gang whose pods come and go once it runs: none that waits is then needed.
    pub(super) fn need_only_seated(&mut self) {
        for (index, subgroup) in (0..).zip(&mut self.job.subgroups) {
            let groups = self.job.groups.iter().zip(&self.seated);
            let own = groups.filter(|(tasks, _)| tasks.subgroup == Some(index));
            let seated: usize = own.map(|(_, pods)| pods.len()).sum();
            subgroup.minimum = subgroup.minimum.map(|least| least.min(seated as u32));
        }
    }

    pub(super) fn has_tasks(&self) -> bool {
        !self.existing.residents.is_empty() || self.job.groups.iter().any(|tasks| tasks.count > 0)
    }

    pub(super) fn set_all_aside(&mut self, excuse: &Excuse) {
        for (tasks, pods) in self.job.groups.iter_mut().zip(&mut self.waiting) {
            tasks.count -= pods.len() as u32;
            self.set_aside
                .extend(pods.drain(..).map(|uid| (uid, excuse.clone())));
        }
    }

    /// Its tasks, and those that have succeeded, of the groups that pass the test.
    pub(super) fn present(&self, test: impl Fn(&TaskGroup) -> bool) -> u32 {
        let groups = &self.job.groups;
        let succeeded = self
            .existing
            .succeeded
            .iter()
            .filter(|(group, _)| test(&groups[usize::from(*group)]));
        groups
            .iter()
            .filter(|tasks| test(tasks))
            .map(|tasks| tasks.count)
            .sum::<u32>()
            + succeeded.count() as u32
    }

    /// Nothing says which subgroups the missing pods were of, so each needs no more than it has.
    pub(super) fn lower_minimums(&mut self) {
        self.job.minimum = self
            .job
            .minimum
            .map(|least| least.min(self.present(|_| true)));
        for index in 0..self.job.subgroups.len() {
            let present = self.present(|tasks| tasks.subgroup == Some(index as u16));
            let minimum = &mut self.job.subgroups[index].minimum;
            *minimum = minimum.map(|least| least.min(present));
        }
    }

    /// Like tasks of one rank are one group, so that any can take another's place.
    pub(super) fn group_of(&mut self, mut task: TaskGroup, first_of_rank: usize) -> usize {
        for (index, group) in self.job.groups.iter().enumerate().skip(first_of_rank) {
            task.count = group.count;
            if *group == task {
                return index;
            }
        }
        task.count = 0;
        self.job.groups.push(task);
        self.waiting.push(Vec::new());
        self.seated.push(Vec::new());
        self.job.groups.len() - 1
    }
}
