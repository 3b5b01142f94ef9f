//! The selectors of all pods' affinities, for finding those that a given pod meets.

use std::collections::BTreeMap;
use std::hash::{BuildHasher, BuildHasherDefault, DefaultHasher, Hash};

use ebbtide_core::Mark;
use rustc_hash::FxHashMap;

use crate::objects::{Objects, Pod, PodSelector, Term};

/// With 64 bits no two things get the same number in practice, so none need be remembered.
pub(super) fn number_of(subject: impl Hash) -> u64 {
    BuildHasherDefault::<DefaultHasher>::default().hash_one(subject)
}

pub(super) fn mark_of(subject: impl Hash) -> Mark {
    Mark {
        family: 0,
        member: number_of(subject),
    }
}

#[derive(Clone, Debug, Hash)]
pub(super) enum Query {
    /// The pods that meet all of these carry its mark.
    Counted(Vec<PodSelector>),
    /// The pods with this anti-affinity carry its mark, and keep away those that meet it.
    Repelling(Term),
    /// The same for a preference of this weight.
    Drawing(Term, i32),
}

impl Query {
    pub(super) fn counting(terms: &[Term]) -> Query {
        Query::Counted(terms.iter().map(|term| term.pods.clone()).collect())
    }

    /// Those whose marks the pod carries because of what it asks of later pods.
    pub(super) fn carried_by(pod: &Pod) -> impl Iterator<Item = Query> {
        let affinity = &pod.spec.affinity;
        let repelling = affinity.apart.iter().cloned().map(Query::Repelling);
        let drawing = affinity
            .preferred
            .iter()
            .map(|(term, weight)| Query::Drawing(term.clone(), *weight));
        repelling.chain(drawing)
    }

    fn all_of(pod: &Pod) -> impl Iterator<Item = Query> {
        let affinity = &pod.spec.affinity;
        let singles = (affinity.apart.iter())
            .chain(affinity.preferred.iter().map(|(term, _)| term))
            .chain(affinity.spreads.iter().map(|spread| &spread.term));
        let lists = singles
            .map(std::slice::from_ref)
            .chain([&affinity.together[..]]);
        let asked = lists.filter(|terms| pod.spec.is_ours && !terms.is_empty());
        asked.map(Query::counting).chain(Query::carried_by(pod))
    }

    fn selectors(&self) -> &[PodSelector] {
        match self {
            Query::Counted(all) => all,
            Query::Repelling(term) | Query::Drawing(term, _) => std::slice::from_ref(&term.pods),
        }
    }

    fn is_met_by(&self, pod: &Pod, objects: &Objects) -> bool {
        self.selectors().iter().all(|own| own.matches(pod, objects))
    }
}

#[derive(Default)]
pub(super) struct Queries {
    /// Under the number of the namespace and the label that a pod needs to meet them, and then by their
    /// marks. So a pod is compared with few.
    shelves: FxHashMap<u64, BTreeMap<Mark, Query>>,
    pub(super) span_namespaces: bool,
    /// Those of which the core's tasks know nothing yet.
    fresh: Vec<Query>,
}

impl Queries {
    pub(super) fn note(&mut self, pod: &Pod) {
        for query in Query::all_of(pod) {
            let namespace = query
                .selectors()
                .iter()
                .find_map(PodSelector::only_namespace);
            let label = query.selectors().iter().find_map(PodSelector::needed_label);
            self.span_namespaces |= query
                .selectors()
                .iter()
                .any(|own| own.only_namespace().is_none());
            let known = self
                .shelves
                .entry(number_of((namespace, label)))
                .or_default();
            known.entry(mark_of(&query)).or_insert_with(|| {
                self.fresh.push(query.clone());
                query
            });
        }
    }

    /// Forgets those that no pod has any more. None may be fresh.
    pub(super) fn keep_those_of(&mut self, objects: &Objects) {
        *self = Queries::default();
        objects.pods.items.values().for_each(|pod| self.note(pod));
        self.fresh.clear();
    }

    pub(super) fn met_by<'a>(
        &'a self,
        pod: &'a Pod,
        objects: &'a Objects,
    ) -> impl Iterator<Item = (Mark, &'a Query)> {
        let labels = pod
            .spec
            .labels
            .iter()
            .map(Some)
            .chain([None])
            .take_while(|_| !self.shelves.is_empty());
        let needs = labels.flat_map(|label| [(Some(pod.namespace.as_str()), label), (None, label)]);
        let lists = needs.filter_map(|need| self.shelves.get(&number_of(need)));
        let met = lists
            .flatten()
            .filter(|(_, query)| query.is_met_by(pod, objects));
        met.map(|(mark, query)| (*mark, query))
    }

    /// The uids of the pods that meet a query which is new since the last call.
    pub(super) fn take_newly_met<'a>(&mut self, objects: &'a Objects) -> Vec<&'a String> {
        let fresh = std::mem::take(&mut self.fresh);
        let pods = objects.pods.items.iter().take_while(|_| !fresh.is_empty());
        let met = pods.filter(|(_, pod)| fresh.iter().any(|query| query.is_met_by(pod, objects)));
        met.map(|(uid, _)| uid).collect()
    }
}
