//! Where a pod's claims let it run, and which volumes they get there.

use serde_json::json;

use super::Driver;
use crate::errand::{Errand, Verb};
use crate::names;
use crate::objects::{Claim, Mount, Node, Pod, Volume};

/// What a claim that has waited for its first pod is to get.
#[derive(Clone)]
pub(super) struct VolumePick {
    /// As `NAMESPACE/NAME`.
    claim: String,
    /// That of the claim when this was picked.
    version: String,
    /// `None` if one is to be made.
    volume: Option<String>,
}

#[derive(Default)]
pub(super) struct VolumeNeeds<'a> {
    bound: Vec<&'a Volume>,
    /// The smallest claim first.
    unbound: Vec<Unbound<'a>>,
}

struct Unbound<'a> {
    key: &'a String,
    claim: &'a Claim,
    /// The smallest first.
    candidates: Vec<(&'a String, &'a Volume)>,
    may_be_made: bool,
    /// Set once its volume is being made.
    node: Option<&'a String>,
    /// Whether another pod has seen to it.
    is_picked: bool,
}

impl VolumeNeeds<'_> {
    pub(super) fn are_met_anywhere(&self) -> bool {
        self.bound.is_empty() && self.unbound.is_empty()
    }
}

pub(super) fn name_in(key: &str) -> &str {
    key.split_once('/').map_or(key, |(_, name)| name)
}

impl Driver<'_> {
    /// The error is a sentence for the pod's owner.
    pub(super) fn volume_needs<'a>(
        &'a self,
        uid: &str,
        pod: &'a Pod,
    ) -> Result<VolumeNeeds<'a>, String> {
        let mut needs = VolumeNeeds::default();
        for mount in &pod.spec.mounts {
            let Mount::Claim { key, is_ephemeral } = mount else {
                continue;
            };
            let fault = |words: &str| format!("Its claim {} {words}.", name_in(key));
            let claim = self
                .objects
                .claims
                .items
                .get(key)
                .ok_or_else(|| fault("does not exist"))?;
            let waits_for_a_pod = self
                .objects
                .class_of(claim)
                .is_some_and(|class| class.waits_for_a_pod);
            match self.objects.volume_of(claim) {
                _ if claim.is_deleted => return Err(fault("is being deleted")),
                _ if *is_ephemeral && claim.owner.as_deref() != Some(uid) => {
                    return Err(fault("was not made for it"));
                }
                Some(volume) => needs.bound.push(volume),
                None if !waits_for_a_pod || claim.volume.is_some() => {
                    return Err(fault("is not bound"));
                }
                None if needs.unbound.iter().any(|own| own.key == key) => {}
                None => needs.unbound.push(self.unbound(key, claim)),
            }
        }
        needs.unbound.sort_by_key(|own| own.claim.size);
        Ok(needs)
    }

    fn unbound<'a>(&'a self, key: &'a String, claim: &'a Claim) -> Unbound<'a> {
        let picks = self.picks.values().flat_map(|own| &own.volumes);
        let picked = picks.clone().find(|pick| pick.claim == *key);
        let taken: Vec<&String> = picks.filter_map(|pick| pick.volume.as_ref()).collect();
        let volumes = self.objects.volumes.items.iter();
        let is_its_own = |(name, volume): &(&String, &Volume)| {
            volume.is_kept_for(key, claim)
                || picked.is_some_and(|pick| pick.volume.as_ref() == Some(name))
        };
        let own = volumes.clone().find(is_its_own);
        // A volume that is made for one pod of a gang may well be in reach of the others.
        let node = claim.selected_node.as_ref().filter(|_| picked.is_none());
        let mut candidates: Vec<_> = match (own, node) {
            (None, None) if picked.is_none() => volumes
                .filter(|(name, volume)| volume.is_free_for(claim) && !taken.contains(name))
                .collect(),
            _ => own.into_iter().collect(),
        };
        candidates.sort_by_key(|(_, volume)| volume.size);
        Unbound {
            key,
            claim,
            candidates,
            may_be_made: own.is_none(),
            node,
            is_picked: picked.is_some() || own.is_some(),
        }
    }

    /// `None` if the pod cannot have all its volumes there.
    pub(super) fn pick_volumes(
        &self,
        needs: &VolumeNeeds,
        name: &str,
        node: &Node,
    ) -> Option<Vec<VolumePick>> {
        needs
            .bound
            .iter()
            .all(|volume| volume.is_in_reach(name, node))
            .then_some(())?;
        let mut picks: Vec<VolumePick> = Vec::new();
        for own in &needs.unbound {
            let is_free = |volume: &String| {
                picks
                    .iter()
                    .all(|pick| pick.volume.as_ref() != Some(volume))
            };
            let found = own
                .candidates
                .iter()
                .find(|(id, volume)| volume.is_in_reach(name, node) && is_free(id));
            let can_be_made = || {
                own.may_be_made
                    && own.node.is_none_or(|only| only == name)
                    && self.objects.can_provision(own.claim, node)
            };
            (found.is_some() || can_be_made()).then_some(())?;
            if !own.is_picked {
                picks.push(VolumePick {
                    claim: own.key.clone(),
                    version: own.claim.version.clone(),
                    volume: found.map(|(id, _)| id.to_string()),
                });
            }
        }
        Some(picks)
    }

    /// The controller manager, or the provisioner, does the rest.
    pub(super) fn errand_for_volume(&self, pick: &VolumePick, node: &str) -> Errand {
        let Some(volume) = &pick.volume else {
            let metadata = json!({ "resourceVersion": pick.version, "annotations": { names::SELECTED_NODE: node } });
            return Errand::new(
                Verb::Merge,
                "v1",
                "persistentvolumeclaims",
                &pick.claim,
                json!({ "metadata": metadata }),
            );
        };
        let (namespace, name) = pick.claim.split_once('/').unwrap_or_default();
        let uid = &self.objects.claims.items[&pick.claim].uid;
        let patch = json!({
            "metadata": {
                "resourceVersion": self.objects.volumes.items[volume].version,
                "annotations": { "pv.kubernetes.io/bound-by-controller": "yes" },
            },
            "spec": { "claimRef": { "apiVersion": "v1", "kind": "PersistentVolumeClaim", "namespace": namespace, "name": name, "uid": uid } },
        });
        Errand::new(Verb::Merge, "v1", "persistentvolumes", volume, patch)
    }

    /// Whether all its claims are bound. The error says why they never will be, for this node.
    pub(super) fn has_its_volumes(
        &self,
        pod: &Pod,
        picks: &[VolumePick],
        name: &str,
        node: &Node,
    ) -> Result<bool, String> {
        let mut has_all = true;
        for key in pod.spec.mounts.iter().filter_map(Mount::claim) {
            let fault = |words: &str| format!("its claim {} {words}", name_in(key));
            let claim = self
                .objects
                .claims
                .items
                .get(key)
                .ok_or_else(|| fault("has gone"))?;
            let is_given_up = |pick: &VolumePick| {
                pick.claim == *key
                    && pick.volume.is_none()
                    && pick.version != claim.version
                    && claim.selected_node.is_none()
            };
            match self.objects.volume_of(claim) {
                Some(volume) if volume.is_in_reach(name, node) => {}
                Some(_) => return Err(fault("has got a volume that is out of reach")),
                None if picks.iter().any(is_given_up) => {
                    return Err(fault("could not be given a volume there"));
                }
                None => has_all = false,
            }
        }
        Ok(has_all)
    }
}
