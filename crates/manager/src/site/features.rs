//! Which nodes meet a `--constraint`.

use ebbtide_core::NodeSet;

use super::Site;
use crate::refusal::FormFault;

/// Of parentheses within each other.
const DEEPEST: usize = 16;

impl Site {
    /// The nodes that fail a constraint like `a&b|c` or `(a|b)&c`.
    pub(crate) fn lacking(&self, constraint: &str) -> Result<NodeSet, FormFault> {
        if constraint.contains(['[', '*']) {
            return Err(FormFault::FeatureSyntax);
        }
        let groups = self.cluster.group_ranges().map(|(_, nodes)| nodes);
        let groups: Vec<_> = groups.collect();
        let features_of = |node| &self.operation(node).features[..];
        let names = constraint.split(['|', '&', ',', '(', ')']);
        for name in names.filter(|name| !name.is_empty()) {
            if !groups
                .iter()
                .any(|nodes| has(features_of(nodes.start), name))
            {
                return Err(FormFault::UnknownFeature(name.into()));
            }
        }
        let mut lacking = Vec::new();
        for nodes in groups {
            match judge(constraint, features_of(nodes.start), DEEPEST) {
                Some((true, "")) => {}
                Some((false, "")) => lacking.push(nodes),
                _ => return Err(FormFault::FeatureSyntax),
            }
        }
        Ok(lacking.into_iter().collect())
    }
}

fn has(features: &[String], name: &str) -> bool {
    features.iter().any(|own| own == name)
}

/// Whether the features meet the front of `text`, and the rest of it from any closing parenthesis.
fn judge<'a>(mut text: &'a str, features: &[String], depth: usize) -> Option<(bool, &'a str)> {
    let mut meets_earlier = false;
    let mut meets_this = true;
    loop {
        if let Some(inner) = text.strip_prefix('(') {
            let (is_met, rest) = judge(inner, features, depth.checked_sub(1)?)?;
            meets_this &= is_met;
            text = rest.strip_prefix(')')?;
        } else {
            let end = text.find(['|', '&', ',', '(', ')']).unwrap_or(text.len());
            let (name, rest) = text.split_at(Some(end).filter(|&end| end > 0)?);
            meets_this &= has(features, name);
            text = rest;
        }
        match text.chars().next() {
            Some('|') => meets_earlier |= std::mem::replace(&mut meets_this, true),
            Some('&' | ',') => {}
            _ => return Some((meets_earlier || meets_this, text)),
        }
        text = &text[1..];
    }
}
