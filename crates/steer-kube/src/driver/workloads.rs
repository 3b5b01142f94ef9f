//! The owners that have been read, and those that are being asked for.

use rustc_hash::{FxHashMap, FxHashSet};

use crate::objects::{Owner, Pod};
use crate::workload::Workload;

/// By the uid of a pod's direct owner.
#[derive(Default)]
pub(super) struct Workloads {
    known: FxHashMap<String, Result<Workload, String>>,
    /// Each with the uids of the pods that wait for the answer.
    asked: FxHashMap<String, Vec<String>>,
    /// Those of them with a pod that has a node. Until they are known, nobody can tell what each
    /// queue holds.
    seated: FxHashSet<String>,
}

/// When an owner that has been asked for once is asked for again.
#[derive(Clone, Copy, PartialEq)]
pub(super) enum Reread {
    Never,
    IfFailed,
    Always,
}

impl Workloads {
    /// `None` if it has no owner that is read. The error is a sentence for the pod's owner.
    pub(super) fn of(&self, pod: &Pod) -> Result<Option<&Workload>, String> {
        let Some(owner) = owner_of(pod) else {
            return Ok(None);
        };
        let known = self
            .known
            .get(&owner.uid)
            .ok_or_else(|| format!("Its {} is being read.", owner.kind))?;
        known.as_ref().map(Some).map_err(String::clone)
    }

    /// Returns the owner if it must be asked for.
    pub(super) fn need<'a>(&mut self, uid: &str, pod: &'a Pod, when: Reread) -> Option<&'a Owner> {
        let is_stale = |known: &Result<Workload, String>| match when {
            Reread::Never => false,
            Reread::IfFailed => known.is_err(),
            Reread::Always => true,
        };
        let is_unknown = |owner: &&Owner| {
            self.asked.contains_key(&owner.uid) || self.known.get(&owner.uid).is_none_or(is_stale)
        };
        let owner = owner_of(pod).filter(is_unknown)?;
        if pod.node.is_some() && when == Reread::Never && !self.known.contains_key(&owner.uid) {
            self.seated.insert(owner.uid.clone());
        }
        let waiting = self.asked.entry(owner.uid.clone()).or_default();
        waiting.push(uid.into());
        (waiting.len() == 1).then_some(owner)
    }

    /// Returns the pods that have waited for it.
    pub(super) fn answer(
        &mut self,
        owner: String,
        workload: Result<Workload, String>,
    ) -> Vec<String> {
        self.seated.remove(&owner);
        let pods = self.asked.remove(&owner).unwrap_or_default();
        self.known.insert(owner, workload);
        pods
    }

    /// The next pod has it read again.
    pub(super) fn forget(&mut self, owner: &str) {
        self.known.remove(owner);
    }

    pub(super) fn cover_all_seated_pods(&self) -> bool {
        self.seated.is_empty()
    }

    pub(super) fn keep_those_of<'a>(&mut self, pods: impl Iterator<Item = &'a Pod>) {
        let used: FxHashSet<&String> = pods.filter_map(owner_of).map(|owner| &owner.uid).collect();
        self.known.retain(|uid, _| used.contains(uid));
    }
}

fn owner_of(pod: &Pod) -> Option<&Owner> {
    pod.spec
        .owner
        .as_ref()
        .filter(|owner| pod.spec.is_ours && Workload::is_read(owner))
}
