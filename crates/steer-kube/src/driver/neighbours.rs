//! Pods that keep others off nodes, by their host ports or their anti-affinity.

use std::collections::BTreeSet;

use crate::objects::{Pod, Stage};

/// By uid, whether or not they have a node yet.
#[derive(Default)]
pub(super) struct Neighbours {
    pub(super) with_ports: BTreeSet<String>,
    pub(super) repelling: BTreeSet<String>,
}

impl Neighbours {
    /// `None` if the pod is gone.
    pub(super) fn follow(&mut self, uid: &String, pod: Option<&Pod>) {
        let spec = pod
            .filter(|pod| pod.stage != Stage::Succeeded)
            .map(|pod| &pod.spec);
        let list = |set: &mut BTreeSet<String>, is_in: bool| {
            set.remove(uid);
            if is_in {
                set.insert(uid.clone());
            }
        };
        list(
            &mut self.with_ports,
            spec.is_some_and(|spec| !spec.ports.is_empty()),
        );
        list(
            &mut self.repelling,
            spec.is_some_and(|spec| !spec.repelling.is_empty()),
        );
    }
}
