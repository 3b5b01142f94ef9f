//! How many jobs have not ended: in all, by owner, and by user.

use ebbtide_site::Owner;
use rustc_hash::FxHashMap;

use crate::model::Spec;

#[derive(Default)]
pub(crate) struct Tally {
    pub(crate) all: u64,
    /// By account, user, QoS and partition. No count is 0.
    by_owner: FxHashMap<[String; 4], u64>,
    by_uid: FxHashMap<u32, Holdings>,
}

/// What one user has in the queue.
#[derive(Clone, Copy, Default)]
pub(crate) struct Holdings {
    pub(crate) jobs: u64,
    pub(crate) bytes: u64,
}

impl Tally {
    /// A submission's count of unfinished jobs has gone from `before` to `after`.
    pub(super) fn count(&mut self, spec: &Spec, before: u32, after: u32) {
        let change = i64::from(after) - i64::from(before);
        if change == 0 {
            return;
        }
        self.all = self.all.strict_add_signed(change);

        let submissions = i64::from(after > 0) - i64::from(before > 0);
        let holdings = self.by_uid.entry(spec.uid).or_default();
        holdings.jobs = holdings.jobs.strict_add_signed(change);
        holdings.bytes = holdings
            .bytes
            .strict_add_signed(submissions * spec.stored_bytes as i64);

        let owner = [&spec.account, &spec.user, &spec.qos, &spec.partition].map(String::clone);
        let count = self
            .by_owner
            .remove(&owner)
            .unwrap_or(0)
            .strict_add_signed(change);
        if count > 0 {
            self.by_owner.insert(owner, count);
        }
    }

    pub(crate) fn of_user(&self, uid: u32) -> Holdings {
        self.by_uid.get(&uid).copied().unwrap_or_default()
    }

    /// In no order.
    pub(crate) fn by_owner(&self) -> impl Iterator<Item = (Owner<'_>, u64)> + Clone {
        let counts = self.by_owner.iter();
        counts.map(|([account, user, qos, partition], &count)| {
            (
                Owner {
                    account,
                    user,
                    qos,
                    partition,
                },
                count,
            )
        })
    }
}
