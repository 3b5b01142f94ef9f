//! Which pods use each claim, be it for a volume or for devices.

use std::collections::BTreeSet;

use rustc_hash::FxHashMap;

use crate::objects::{Pod, Stage};

#[derive(Default)]
pub(super) struct ClaimUsers(FxHashMap<String, BTreeSet<String>>);

impl ClaimUsers {
    /// Their uids.
    pub(super) fn of(&self, claim: &str) -> &BTreeSet<String> {
        static NONE: BTreeSet<String> = BTreeSet::new();
        self.0.get(claim).unwrap_or(&NONE)
    }

    pub(super) fn follow(&mut self, uid: &str, old: Option<&Pod>, new: Option<&Pod>) {
        for claim in old.into_iter().flat_map(Pod::claims) {
            if self
                .0
                .get_mut(claim)
                .is_some_and(|users| users.remove(uid) && users.is_empty())
            {
                self.0.remove(claim);
            }
        }
        for claim in new
            .filter(|pod| pod.stage != Stage::Succeeded)
            .into_iter()
            .flat_map(Pod::claims)
        {
            self.0.entry(claim.clone()).or_default().insert(uid.into());
        }
    }
}
