//! Finds the limits that a site put on what a user, an account or a partition may hold at once.
//!
//! The most that some jobs ever held is taken for a limit if, several times, one more of them
//! waited beside free room while the others held too much for it.

use ebbtide_core::{JobPolicy, LimitId};
use ebbtide_energy::Duration;
use ebbtide_formats::{JobLog, LoggedJob};
use itertools::Itertools;
use rustc_hash::FxHashMap;

use super::usage::{Usage, amounts_of};

/// Fewer such waits may be chance.
const FEWEST_WAITS: usize = 3;

/// Whose jobs count together.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Hash)]
enum Subject {
    User(u32),
    /// With a partition and a QoS.
    UserIn(u32, u32, u32),
    Account(u32),
    Partition(u32),
}

const SUBJECTS: [fn(&LoggedJob) -> Subject; 4] = [
    |job| Subject::User(job.user),
    |job| Subject::UserIn(job.user, job.partition, job.qos),
    |job| Subject::Account(job.account),
    |job| Subject::Partition(job.partition),
];

#[derive(Clone, Debug, Default)]
pub(crate) struct Limits {
    /// Each with a position among a job's amounts.
    of_subjects: FxHashMap<Subject, Vec<(LimitId, usize)>>,
    /// By id.
    sizes: Vec<u64>,
}

impl Limits {
    /// `had_room` says whether the cluster had room for a job at the time that is `lead` before its
    /// start.
    pub(super) fn fit(
        log: &JobLog,
        lead: Duration,
        had_room: impl Fn(&LoggedJob) -> bool,
    ) -> Limits {
        let mut limits = Limits::default();
        let mut counts = Vec::new();
        for subject_of in SUBJECTS {
            let jobs: Vec<_> = log
                .jobs
                .iter()
                .sorted_by_key(|job| subject_of(job))
                .collect();
            let subjects: Vec<_> = jobs
                .chunk_by(|one, next| subject_of(one) == subject_of(next))
                .collect();
            // One subject is the whole cluster, and as many as there are users are the users again.
            let is_new = match jobs.first().map(|job| subject_of(job)) {
                Some(Subject::UserIn(..)) => counts[0] > 1 && subjects.len() > counts[0],
                _ => subjects.len() > 1,
            };
            counts.push(subjects.len());
            for own in subjects.into_iter().filter(|_| is_new) {
                limits.fit_one(subject_of(own[0]), own, lead, &had_room);
            }
        }
        limits
    }

    fn fit_one(
        &mut self,
        subject: Subject,
        jobs: &[&LoggedJob],
        lead: Duration,
        had_room: &impl Fn(&LoggedJob) -> bool,
    ) {
        let waited = jobs
            .iter()
            .filter(|job| job.start - job.submit > lead && had_room(job));
        let waited: Vec<_> = waited.collect();
        if waited.len() < FEWEST_WAITS {
            return;
        }
        let usage = Usage::of(jobs.iter().copied());
        for (measure, most) in usage.most().into_iter().enumerate() {
            let was_stopped = |job: &&&&LoggedJob| {
                usage.at(job.start - lead)[measure] + amounts_of(job)[measure] > most
            };
            let starts = waited.iter().filter(was_stopped).map(|job| job.start);
            if starts.unique().take(FEWEST_WAITS).count() == FEWEST_WAITS {
                let id = LimitId(self.sizes.len() as u32);
                self.sizes.push(most);
                self.of_subjects
                    .entry(subject)
                    .or_default()
                    .push((id, measure));
                // A limit on jobs explains those waits, whatever else was at its most with them.
                return;
            }
        }
    }

    /// Each limit with its size.
    pub(crate) fn sizes(&self) -> impl ExactSizeIterator<Item = (LimitId, u64)> {
        self.sizes
            .iter()
            .enumerate()
            .map(|(id, &size)| (LimitId(id as u32), size))
    }

    /// `None` if no limit binds the job.
    pub(crate) fn policy(&self, job: &LoggedJob) -> Option<Box<JobPolicy>> {
        let own = SUBJECTS
            .iter()
            .filter_map(|subject_of| self.of_subjects.get(&subject_of(job)));
        let draw = |&(id, measure): &(LimitId, usize)| {
            (id, amounts_of(job)[measure].min(self.sizes[id.0 as usize]))
        };
        let draws: Vec<_> = own.flatten().map(draw).collect();
        (!draws.is_empty()).then(|| {
            Box::new(JobPolicy {
                draws,
                ..JobPolicy::default()
            })
        })
    }
}
