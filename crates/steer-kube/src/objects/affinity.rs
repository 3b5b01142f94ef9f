//! What a pod says of other pods: affinity, anti-affinity and spread.

use k8s_openapi::api::core::v1::{
    PodAffinityTerm, PodSpec, TopologySpreadConstraint, WeightedPodAffinityTerm,
};
use k8s_openapi::apimachinery::pkg::apis::meta::v1;

use super::wishes::holds;
use super::{Labels, Objects, Pod};

/// Rules that labels must all meet: a key, an operator and its values.
#[derive(Clone, Debug, Default, PartialEq, Eq, Hash)]
pub(crate) struct LabelSelector(Vec<(String, String, Vec<String>)>);

impl From<v1::LabelSelector> for LabelSelector {
    fn from(selector: v1::LabelSelector) -> LabelSelector {
        let equal = selector.match_labels.into_iter().flatten();
        let equal = equal.map(|(key, value)| (key, "In".into(), vec![value]));
        let rules = selector.match_expressions.into_iter().flatten();
        let rules = rules.map(|rule| (rule.key, rule.operator, rule.values.unwrap_or_default()));
        LabelSelector(equal.chain(rules).collect())
    }
}

impl LabelSelector {
    pub(crate) fn matches(&self, labels: &Labels) -> bool {
        let mut rules = self.0.iter();
        rules.all(|(key, operator, values)| {
            holds(operator, Some(values), labels.get(key).map(String::as_str))
        })
    }
}

#[derive(Clone, Debug, PartialEq, Eq, Hash)]
pub(crate) struct PodSelector {
    /// A pod must be in one of these, or in one that the next selects.
    namespaces: Vec<String>,
    of_namespaces: Option<LabelSelector>,
    /// `None` selects no pod.
    labels: Option<LabelSelector>,
}

impl PodSelector {
    pub(crate) fn matches(&self, pod: &Pod, objects: &Objects) -> bool {
        let is_selected = |selector: &LabelSelector| {
            let labels = objects.namespaces.items.get(&pod.namespace);
            selector.matches(labels.unwrap_or(&Labels::new()))
        };
        (self.namespaces.contains(&pod.namespace)
            || self.of_namespaces.as_ref().is_some_and(is_selected))
            && self
                .labels
                .as_ref()
                .is_some_and(|own| own.matches(&pod.spec.labels))
    }

    /// A label that every pod which it selects has, if there is one.
    pub(crate) fn needed_label(&self) -> Option<(&String, &String)> {
        let mut rules = self.labels.as_ref()?.0.iter();
        rules.find_map(|(key, operator, values)| match &values[..] {
            [only] if operator == "In" => Some((key, only)),
            _ => None,
        })
    }

    pub(crate) fn only_namespace(&self) -> Option<&str> {
        match (&self.namespaces[..], &self.of_namespaces) {
            ([only], None) => Some(only),
            _ => None,
        }
    }
}

/// Some pods, and the label of nodes that says what is near them.
#[derive(Clone, Debug, PartialEq, Eq, Hash)]
pub(crate) struct Term {
    pub(crate) pods: PodSelector,
    pub(crate) key: String,
}

impl Term {
    /// The API server has merged `matchLabelKeys` into the selector.
    fn read(term: PodAffinityTerm, namespace: &str) -> Term {
        let mut namespaces = term.namespaces.unwrap_or_default();
        if namespaces.is_empty() && term.namespace_selector.is_none() {
            namespaces.push(namespace.into());
        }
        let pods = PodSelector {
            namespaces,
            of_namespaces: term.namespace_selector.map(LabelSelector::from),
            labels: term.label_selector.map(LabelSelector::from),
        };
        Term {
            pods,
            key: term.topology_key,
        }
    }
}

#[derive(Clone, Debug, PartialEq)]
pub(crate) struct Spread {
    pub(crate) term: Term,
    pub(crate) is_required: bool,
    pub(crate) max_skew: u32,
    pub(crate) min_domains: u32,
    /// Whether only the nodes count that the pod selects, and only those that it tolerates.
    pub(crate) by_selector: bool,
    pub(crate) by_taints: bool,
}

impl Spread {
    fn read(constraint: TopologySpreadConstraint, namespace: &str, own: &Labels) -> Spread {
        let mut labels = constraint.label_selector.map(LabelSelector::from);
        if let Some(LabelSelector(rules)) = &mut labels {
            let keys = constraint.match_label_keys.into_iter().flatten();
            let values = keys.filter_map(|key| Some((own.get(&key)?.clone(), key)));
            rules.extend(values.map(|(value, key)| (key, "In".into(), vec![value])));
        }
        let pods = PodSelector {
            namespaces: vec![namespace.into()],
            of_namespaces: None,
            // Here alone, Kubernetes counts no pod for an empty selector.
            labels: labels.filter(|selector| !selector.0.is_empty()),
        };
        Spread {
            term: Term {
                pods,
                key: constraint.topology_key,
            },
            is_required: constraint.when_unsatisfiable != "ScheduleAnyway",
            max_skew: constraint.max_skew.unsigned_abs(),
            min_domains: constraint.min_domains.map_or(1, i32::unsigned_abs),
            by_selector: constraint.node_affinity_policy.as_deref() != Some("Ignore"),
            by_taints: constraint.node_taints_policy.as_deref() == Some("Honor"),
        }
    }
}

#[derive(Clone, Debug, Default, PartialEq)]
pub(crate) struct Affinity {
    /// It needs the company of a pod that meets all of these.
    pub(crate) together: Vec<Term>,
    /// These bind the pods that come after it too.
    pub(crate) apart: Vec<Term>,
    /// So do these, each with its weight. That is negative for anti-affinity.
    pub(crate) preferred: Vec<(Term, i32)>,
    pub(crate) spreads: Vec<Spread>,
}

impl Affinity {
    pub(super) fn take_from(spec: &mut PodSpec, namespace: &str, labels: &Labels) -> Affinity {
        let all = spec.affinity.get_or_insert_default();
        let near = all.pod_affinity.take().unwrap_or_default();
        let far = all.pod_anti_affinity.take().unwrap_or_default();
        let required = |terms: Option<Vec<PodAffinityTerm>>| {
            let terms = terms.into_iter().flatten();
            terms.map(|term| Term::read(term, namespace)).collect()
        };
        let weighted = |terms: Option<Vec<WeightedPodAffinityTerm>>, sign: i32| {
            let terms = terms.into_iter().flatten();
            terms.map(move |own| {
                (
                    Term::read(own.pod_affinity_term, namespace),
                    sign * own.weight,
                )
            })
        };
        let spreads = spec
            .topology_spread_constraints
            .take()
            .into_iter()
            .flatten();
        Affinity {
            together: required(near.required_during_scheduling_ignored_during_execution),
            apart: required(far.required_during_scheduling_ignored_during_execution),
            preferred: weighted(near.preferred_during_scheduling_ignored_during_execution, 1)
                .chain(weighted(
                    far.preferred_during_scheduling_ignored_during_execution,
                    -1,
                ))
                .collect(),
            spreads: spreads
                .map(|own| Spread::read(own, namespace, labels))
                .collect(),
        }
    }
}
