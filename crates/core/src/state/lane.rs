//! The queued jobs that have one queue and the same next increment, and so all fit or all do not.

use std::cell::OnceCell;
use std::collections::VecDeque;

use ebbtide_energy::Duration;
use itertools::Itertools;

use super::ticket::{Form, Rank, Ticket};
use crate::QueueId;

/// What the jobs of a lane have in common, besides their shape.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Hash)]
pub(crate) struct LaneKey {
    pub(crate) tasks: u32,
    queue: QueueId,
    form: Form,
    preemptible: bool,
    essential: bool,
}

impl LaneKey {
    pub(crate) fn of(job: &Ticket) -> LaneKey {
        let Ticket {
            tasks,
            queue,
            form,
            preemptible,
            ..
        } = *job;
        LaneKey {
            tasks,
            queue,
            form,
            preemptible,
            essential: job.is_essential(),
        }
    }
}

/// Jobs are filed by limit, of which users give few different ones. Backfill asks for the first job
/// that is short enough, and finds it among the heads of these files however long they are.
#[derive(Debug)]
pub(crate) struct Lane {
    pub(crate) key: LaneKey,
    /// Shortest limit first, and none empty.
    files: Vec<File>,
    /// Which of those has the first job, once that has been asked for.
    first: OnceCell<usize>,
}

#[derive(Debug)]
struct File {
    /// Kept here so that a search reads one array.
    head: Ticket,
    /// In order.
    rest: VecDeque<Ticket>,
}

impl Lane {
    pub(crate) fn new(key: LaneKey) -> Lane {
        Lane {
            key,
            files: Vec::new(),
            first: OnceCell::new(),
        }
    }

    pub(crate) fn is_empty(&self) -> bool {
        self.files.is_empty()
    }

    /// The first job whose limit is at most `longest`, of those ranked after `after`.
    pub(crate) fn next(&self, after: Option<Rank>, longest: Duration) -> Option<Ticket> {
        let short_enough = self
            .files
            .iter()
            .take_while(|file| file.head.limit <= longest);
        let firsts = short_enough.filter_map(|file| match after {
            Some(after) if file.head.rank <= after => file
                .rest
                .get(file.rest.partition_point(|job| job.rank <= after)),
            _ => Some(&file.head),
        });
        firsts.min_by_key(|job| job.rank).copied()
    }

    #[inline]
    pub(crate) fn first(&self) -> &Ticket {
        let find = || {
            self.files
                .iter()
                .position_min_by_key(|file| file.head.rank)
                .unwrap_or(0)
        };
        &self.files[*self.first.get_or_init(find)].head
    }

    /// The first of the jobs with the shortest limit.
    pub(crate) fn shortest(&self) -> &Ticket {
        &self.files[0].head
    }

    pub(crate) fn insert(&mut self, job: Ticket) {
        self.first.take();
        match self.find(&job) {
            Err(index) => self.files.insert(
                index,
                File {
                    head: job,
                    rest: VecDeque::new(),
                },
            ),
            Ok(index) => {
                let File { head, rest } = &mut self.files[index];
                if job.rank < head.rank {
                    rest.push_front(std::mem::replace(head, job));
                } else if rest.back().is_none_or(|last| last.rank < job.rank) {
                    rest.push_back(job);
                } else {
                    rest.insert(rest.partition_point(|other| other.rank < job.rank), job);
                }
            }
        }
    }

    /// `job` must be in the lane.
    pub(crate) fn remove(&mut self, job: &Ticket) {
        self.first.take();
        let index = self.find(job).expect("a queued job has a file");
        let File { head, rest } = &mut self.files[index];
        if head.rank != job.rank {
            rest.remove(rest.partition_point(|other| other.rank < job.rank));
        } else if let Some(next) = rest.pop_front() {
            *head = next;
        } else {
            self.files.remove(index);
        }
    }

    /// By limit, and then in order.
    pub(crate) fn jobs(&self) -> impl Iterator<Item = &Ticket> + Clone {
        self.files
            .iter()
            .flat_map(|file| [&file.head].into_iter().chain(&file.rest))
    }

    fn find(&self, job: &Ticket) -> Result<usize, usize> {
        self.files
            .binary_search_by_key(&job.limit, |file| file.head.limit)
    }
}
