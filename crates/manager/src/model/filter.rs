//! Which jobs a request is about.

use std::collections::BTreeSet;

use ebbtide_energy::Time;

use super::run::{Run, State};
use super::spec::Spec;
use super::target::Target;

/// An empty set matches everything.
#[derive(Clone, Debug, Default, PartialEq)]
pub struct Filter {
    pub targets: Vec<Target>,
    /// By name or by number.
    pub users: BTreeSet<String>,
    pub names: BTreeSet<String>,
    /// Its name has this in it, in either case. It is in lower case itself.
    pub name_part: Option<String>,
    pub partitions: BTreeSet<String>,
    pub accounts: BTreeSet<String>,
    pub qos: BTreeSet<String>,
    pub reservations: BTreeSet<String>,
    pub wckeys: BTreeSet<String>,
    pub nodes: BTreeSet<String>,
    pub states: BTreeSet<State>,
    /// It had not ended before this.
    pub since: Option<Time>,
    /// It was submitted by this.
    pub until: Option<Time>,
}

impl Filter {
    /// Whether any run of the submission could pass.
    pub fn may_admit(&self, spec: &Spec) -> bool {
        let has_part = |part: &String| spec.name.to_lowercase().contains(part);
        (among(&self.users, &spec.user) || among(&self.users, &spec.uid.to_string()))
            && among(&self.names, &spec.name)
            && self.name_part.as_ref().is_none_or(has_part)
            && among(&self.wckeys, &spec.wckey)
            && among(&self.accounts, &spec.account)
            && among(&self.qos, &spec.qos)
            && among(
                &self.reservations,
                spec.reservation.as_deref().unwrap_or(""),
            )
    }

    /// Whether a run in this state passes all but the targets, which are looked up and not
    /// searched for.
    pub fn admits(&self, spec: &Spec, run: &Run, state: State) -> bool {
        let is_on_a_node = || {
            run.shares
                .iter()
                .any(|share| self.nodes.contains(&share.node))
        };
        let is_in_a_partition = || match &run.choice {
            Some(choice) => among(&self.partitions, &choice.partition),
            None => {
                let mut others = spec.other_partitions.iter();
                among(&self.partitions, &spec.partition)
                    || run.started.is_none() && others.any(|own| self.partitions.contains(own))
            }
        };
        self.may_admit(spec)
            && is_in_a_partition()
            && (self.nodes.is_empty() || is_on_a_node())
            && (self.states.is_empty() || self.states.contains(&state))
            && run
                .ended
                .zip(self.since)
                .is_none_or(|(ended, since)| ended >= since)
            && self.until.is_none_or(|until| run.submitted <= until)
    }
}

fn among(names: &BTreeSet<String>, name: &str) -> bool {
    names.is_empty() || names.contains(name)
}
