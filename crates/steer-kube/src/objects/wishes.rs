//! Which nodes a pod accepts, and which it prefers.

use k8s_openapi::api::core::v1::{
    NodeSelectorRequirement, NodeSelectorTerm, PodSpec, PreferredSchedulingTerm, Taint, Toleration,
};
use serde::Serialize;

use super::{Labels, Node};

/// Its selector, its node affinity and its tolerations.
#[derive(Clone, Debug, Default, PartialEq, Serialize)]
pub(crate) struct Wishes {
    labels: Labels,
    /// Any one will do.
    terms: Option<Vec<NodeSelectorTerm>>,
    preferred: Vec<PreferredSchedulingTerm>,
    tolerations: Vec<Toleration>,
}

impl Wishes {
    pub(super) fn take_from(spec: &mut PodSpec) -> Wishes {
        let affinity = spec
            .affinity
            .as_mut()
            .and_then(|affinity| affinity.node_affinity.take())
            .unwrap_or_default();
        let required = affinity.required_during_scheduling_ignored_during_execution;
        Wishes {
            labels: spec.node_selector.take().unwrap_or_default(),
            terms: required.map(|selector| selector.node_selector_terms),
            preferred: affinity
                .preferred_during_scheduling_ignored_during_execution
                .unwrap_or_default(),
            tolerations: spec.tolerations.take().unwrap_or_default(),
        }
    }

    pub(crate) fn accept(&self, name: &str, node: &Node) -> bool {
        self.select(name, node) && self.tolerate(&node.taints)
    }

    pub(crate) fn select(&self, name: &str, node: &Node) -> bool {
        self.labels
            .iter()
            .all(|(key, value)| node.label(key) == Some(value))
            && self
                .terms
                .as_ref()
                .is_none_or(|terms| fulfils_any(terms, name, node))
    }

    pub(crate) fn tolerate(&self, taints: &[Taint]) -> bool {
        self.untolerated(taints) == 0
    }

    pub(crate) fn untolerated(&self, taints: &[Taint]) -> u32 {
        let is_tolerated = |taint| self.tolerations.iter().any(|own| tolerates(own, taint));
        taints.iter().filter(|taint| !is_tolerated(taint)).count() as u32
    }

    pub(crate) fn prefer_any(&self) -> bool {
        !self.preferred.is_empty()
    }

    /// The weights of the preferred terms that the node meets.
    pub(crate) fn weight_of(&self, name: &str, node: &Node) -> u32 {
        let terms = self.preferred.iter();
        let met =
            terms.filter(|own| fulfils_any(std::slice::from_ref(&own.preference), name, node));
        met.map(|own| own.weight.unsigned_abs()).sum()
    }
}

/// A term without any rule matches no node.
pub(crate) fn fulfils_any(terms: &[NodeSelectorTerm], name: &str, node: &Node) -> bool {
    let meets = |rule: &NodeSelectorRequirement, value| {
        holds(&rule.operator, rule.values.as_deref(), value)
    };
    terms.iter().any(|term| {
        let by_label = term
            .match_expressions
            .iter()
            .flatten()
            .map(|rule| meets(rule, node.label(&rule.key)));
        // The only field is the name.
        let by_name = term
            .match_fields
            .iter()
            .flatten()
            .map(|rule| meets(rule, Some(name)));
        by_label
            .chain(by_name)
            .reduce(|one, other| one && other)
            .unwrap_or(false)
    })
}

pub(super) fn holds(operator: &str, values: Option<&[String]>, value: Option<&str>) -> bool {
    let values = values.unwrap_or_default();
    let is_listed = value.is_some_and(|value| values.iter().any(|each| each == value));
    let numbers = || {
        Some((
            value?.parse::<i64>().ok()?,
            values.first()?.parse::<i64>().ok()?,
        ))
    };
    match operator {
        "In" => is_listed,
        "NotIn" => !is_listed,
        "Exists" => value.is_some(),
        "DoesNotExist" => value.is_none(),
        "Gt" => numbers().is_some_and(|(value, bound)| value > bound),
        "Lt" => numbers().is_some_and(|(value, bound)| value < bound),
        _ => false,
    }
}

fn tolerates(toleration: &Toleration, taint: &Taint) -> bool {
    fn text(field: &Option<String>) -> &str {
        field.as_deref().unwrap_or_default()
    }
    ["", &taint.effect].contains(&text(&toleration.effect))
        && ["", &taint.key].contains(&text(&toleration.key))
        && match text(&toleration.operator) {
            "Exists" => true,
            "" | "Equal" => text(&toleration.value) == text(&taint.value),
            _ => false,
        }
}

#[cfg(test)]
mod tests {
    use serde_json::{Value, json};

    use super::*;

    fn accepts(mut spec: Value, taints: Value) -> bool {
        spec["containers"] = json!([]);
        let node = json!({ "metadata": { "labels": { "disk": "ssd", "rank": "7" } }, "spec": { "taints": taints } });
        let node =
            Node::from(serde_json::from_value::<k8s_openapi::api::core::v1::Node>(node).unwrap());
        Wishes::take_from(&mut serde_json::from_value(spec).unwrap()).accept("n1", &node)
    }

    fn requiring(terms: Value) -> bool {
        let required = json!({ "requiredDuringSchedulingIgnoredDuringExecution": { "nodeSelectorTerms": terms } });
        accepts(
            json!({ "affinity": { "nodeAffinity": required } }),
            json!([]),
        )
    }

    #[test]
    fn each_operator_of_node_affinity_has_its_meaning() {
        let cases = [
            ("disk", "In", "ssd", true),
            ("disk", "NotIn", "ssd", false),
            ("absent", "NotIn", "ssd", true),
            ("absent", "Exists", "", false),
            ("absent", "DoesNotExist", "", true),
            ("rank", "Gt", "7", false),
            ("rank", "Lt", "10", true),
            ("disk", "Gt", "1", false),
        ];
        for (key, operator, value, expected) in cases {
            let rule = json!({ "key": key, "operator": operator, "values": [value] });
            assert_eq!(
                requiring(json!([{ "matchExpressions": [rule] }])),
                expected,
                "{rule}"
            );
        }
    }

    #[test]
    fn any_term_will_do_but_an_empty_one_matches_no_node() {
        let by_name = json!({ "matchFields": [{ "key": "metadata.name", "operator": "In", "values": ["n1"] }] });
        assert_eq!(
            [requiring(json!([{}])), requiring(json!([{}, by_name]))],
            [false, true]
        );
    }

    #[test]
    fn a_taint_needs_a_toleration_of_its_key_value_and_effect() {
        let taints = json!([{ "key": "gpu", "value": "yes", "effect": "NoSchedule" }, { "key": "soft", "effect": "PreferNoSchedule" }]);
        let cases = [
            (json!({ "key": "gpu", "value": "yes" }), true),
            (json!({ "key": "gpu", "value": "no" }), false),
            (
                json!({ "key": "gpu", "operator": "Exists", "effect": "NoExecute" }),
                false,
            ),
            (json!({ "operator": "Exists" }), true),
        ];
        for (toleration, expected) in cases {
            assert_eq!(
                accepts(json!({ "tolerations": [toleration] }), taints.clone()),
                expected,
                "{toleration}"
            );
        }
    }
}
