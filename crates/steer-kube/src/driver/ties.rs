//! Says in the core's terms how a pod depends on other pods: by affinity, spread, ports and disks.

use std::slice;

use ebbtide_core::{ByNode, Domains, Mark, Preference, Tie, Ties};
use indexmap::IndexSet;

use super::Driver;
use super::queries::{Query, mark_of, number_of};
use crate::objects::{Mount, Node, Pod, Spread, Term};

/// What node affinity and taints are worth at most. Beside the core's points for affinity and for
/// spread, these are kube-scheduler's weights.
const POINTS_FOR_AFFINITY: u32 = Preference::POINTS;
const POINTS_FOR_TAINTS: u32 = Preference::POINTS * 3 / 2;

impl Driver<'_> {
    /// All of them, as for a pod that has no node yet.
    pub(super) fn ties_of(&self, pod: &Pod) -> Ties {
        let mut ties = Ties::default();
        self.add_queries(pod, &mut ties);
        self.add_affinity(pod, &mut ties);
        self.add_ports(pod, &mut ties);
        self.add_mounts(pod, &mut ties);
        self.add_shared_devices(pod, &mut ties);
        ties.preferred
            .extend(self.points_for_nodes(pod).map(Preference::Nodes));
        ties.marks.sort_unstable();
        ties.marks.dedup();
        ties
    }

    /// What follows from other pods' selectors, and from its own for later pods.
    fn add_queries(&self, pod: &Pod, ties: &mut Ties) {
        ties.marks.extend(Query::carried_by(pod).map(mark_of));
        for (mark, query) in self.queries.met_by(pod, &self.objects) {
            match query {
                Query::Counted(_) => ties.marks.push(mark),
                Query::Repelling(term) => ties.required.push(Tie::Apart(mark, self.domains(term))),
                Query::Drawing(term, weight) => {
                    ties.preferred
                        .push(Preference::Near(mark, self.domains(term), *weight))
                }
            }
        }
    }

    fn add_affinity(&self, pod: &Pod, ties: &mut Ties) {
        let affinity = &pod.spec.affinity;
        let counted = |term: &Term| mark_of(Query::counting(slice::from_ref(term)));
        if !affinity.together.is_empty() {
            let levels = affinity.together.iter().map(|term| self.domains(term));
            let mark = mark_of(Query::counting(&affinity.together));
            ties.required.push(Tie::Together(mark, levels.collect()));
        }
        for term in &affinity.apart {
            ties.required
                .push(Tie::Apart(counted(term), self.domains(term)));
        }
        for (term, weight) in &affinity.preferred {
            ties.preferred
                .push(Preference::Near(counted(term), self.domains(term), *weight));
        }
        for spread in &affinity.spreads {
            let (mark, domains) = (counted(&spread.term), self.domains_for_spread(pod, spread));
            let &Spread {
                max_skew,
                min_domains,
                ..
            } = spread;
            match spread.is_required {
                true => ties.required.push(Tie::Spread {
                    mark,
                    domains,
                    max_skew,
                    min_domains,
                }),
                false => ties.preferred.push(Preference::Spread(mark, domains)),
            }
        }
    }

    fn add_ports(&self, pod: &Pod, ties: &mut Ties) {
        for port in &pod.spec.ports {
            let on =
                |address: Option<&str>| mark_of(("port", port.number, &port.protocol, address));
            ties.marks.extend([on(None), on(Some(&port.address))]);
            let rivals = match port.address.as_str() {
                "" => vec![on(None)],
                own => vec![on(Some("")), on(Some(own))],
            };
            ties.required.extend(
                rivals
                    .into_iter()
                    .map(|mark| Tie::Apart(mark, self.each_node())),
            );
        }
    }

    fn add_mounts(&self, pod: &Pod, ties: &mut Ties) {
        for mount in &pod.spec.mounts {
            match mount {
                Mount::Claim { key, .. } => {
                    let Some(claim) = self.objects.claims.items.get(key) else {
                        continue;
                    };
                    if claim.is_for_one_pod() {
                        let mark = mark_of(("claim", key));
                        ties.marks.push(mark);
                        ties.required.push(Tie::Apart(
                            mark,
                            self.by_node("cluster".into(), |_, _| Some(0)),
                        ));
                    }
                    let attachment = match self.objects.volume_of(claim) {
                        Some(volume) => volume
                            .attachment
                            .as_ref()
                            .map(|(driver, id)| (driver.as_str(), id)),
                        None => self
                            .objects
                            .class_of(claim)
                            .map(|class| (class.driver(), key)),
                    };
                    attachment
                        .into_iter()
                        .for_each(|(driver, id)| self.add_attachment(driver, id, ties));
                }
                Mount::Disk {
                    attachment,
                    exclusive,
                } => {
                    attachment
                        .iter()
                        .for_each(|(driver, id)| self.add_attachment(driver, id, ties));
                    if let Some((id, is_only_read)) = exclusive {
                        let [used, written] = ["used", "written"].map(|how| mark_of((how, id)));
                        ties.marks.extend(if *is_only_read {
                            vec![used]
                        } else {
                            vec![used, written]
                        });
                        let rival = if *is_only_read { written } else { used };
                        ties.required.push(Tie::Apart(rival, self.each_node()));
                    }
                }
            }
        }
    }

    fn add_attachment(&self, driver: &str, id: &str, ties: &mut Ties) {
        let limits = &self.objects.volume_limits.items;
        let most = self.by_node(format!("limit {driver}"), |name, _| {
            limits.get(name)?.get(driver).copied()
        });
        if most.is_empty() {
            return;
        }
        let family = number_of(driver);
        ties.marks.push(Mark {
            family,
            member: number_of(id),
        });
        let tie = Tie::AtMost(family, most);
        if !ties.required.contains(&tie) {
            ties.required.push(tie);
        }
    }

    /// Pods that share a claim for the devices of one node must all go there.
    fn add_shared_devices(&self, pod: &Pod, ties: &mut Ties) {
        for key in pod
            .spec
            .device_claims
            .iter()
            .flatten()
            .filter(|key| self.claim_users.of(key).len() > 1)
        {
            let mark = mark_of(("devices", key));
            ties.marks.push(mark);
            if self.is_for_one_node(key) {
                ties.required
                    .push(Tie::Together(mark, vec![self.each_node()]));
            }
        }
    }

    fn points_for_nodes(&self, pod: &Pod) -> Option<ByNode> {
        let wishes = &pod.spec.wishes;
        if !pod.spec.is_ours || !wishes.prefer_any() && !self.inventory.has_soft_taints {
            return None;
        }
        let key = serde_json::to_string(&("points", wishes)).expect("they are plain data");
        let mut most = None;
        Some(self.by_node(key, |name, node| {
            let nodes = || self.objects.nodes.items.iter();
            let (heaviest, worst) = *most.get_or_insert_with(|| {
                let weights = nodes().map(|(name, node)| wishes.weight_of(name, node));
                let taints = nodes().map(|(_, node)| wishes.untolerated(&node.soft_taints));
                (weights.fold(1, u32::max), taints.fold(1, u32::max))
            });
            let for_affinity = POINTS_FOR_AFFINITY * wishes.weight_of(name, node) / heaviest;
            Some(
                for_affinity
                    + POINTS_FOR_TAINTS * (worst - wishes.untolerated(&node.soft_taints)) / worst,
            )
        }))
    }

    fn domains(&self, term: &Term) -> Domains {
        self.domains_among(format!("label {}", term.key), &term.key, |_, _| true)
    }

    /// A node counts only if it has the labels of all the pod's constraints of this strictness.
    fn domains_for_spread(&self, pod: &Pod, spread: &Spread) -> Domains {
        let wishes = &pod.spec.wishes;
        let alike = pod
            .spec
            .affinity
            .spreads
            .iter()
            .filter(|own| own.is_required == spread.is_required);
        let labels: Vec<&String> = alike.map(|own| &own.term.key).collect();
        let key = (
            &spread.term.key,
            &labels,
            spread.by_selector,
            spread.by_taints,
            wishes,
        );
        let key = serde_json::to_string(&key).expect("they are plain data");
        self.domains_among(key, &spread.term.key, |name, node| {
            labels.iter().all(|label| node.label(label).is_some())
                && (!spread.by_selector || wishes.select(name, node))
                && (!spread.by_taints || wishes.tolerate(&node.taints))
        })
    }

    fn domains_among(
        &self,
        key: String,
        label: &str,
        counts: impl Fn(&str, &Node) -> bool,
    ) -> Domains {
        let mut values = IndexSet::new();
        self.by_node(key, |name, node| {
            let value = node.label(label).filter(|_| counts(name, node))?;
            Some(values.insert_full(value.to_owned()).0 as u32)
        })
    }

    fn each_node(&self) -> Domains {
        let mut numbers = 0..;
        self.by_node("node".into(), |_, _| numbers.next())
    }

    /// It is worked out once for each `key`, until the nodes change.
    fn by_node(&self, key: String, mut number: impl FnMut(&str, &Node) -> Option<u32>) -> ByNode {
        let nodes = self.objects.nodes.items.iter();
        self.inventory.numbers.recall(key, || {
            nodes.map(|(name, node)| number(name, node)).collect()
        })
    }
}
