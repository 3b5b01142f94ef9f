//! Which jobs a partition takes.

use super::directory::Directory;
use super::errors::Violation;
use super::model::{Owner, PartitionAccess};

impl Directory {
    /// For a job on this many nodes.
    pub(super) fn check_access(&self, owner: Owner, nodes: u64) -> Result<(), Violation> {
        let partition = || owner.partition.to_owned();
        if let Some(own) = self.payers(owner).find(|own| own.is_blocked) {
            return Err(Violation::Blocked(
                own.user.clone().unwrap_or(own.account.clone()),
            ));
        } else if !self.lets_account_in(owner) {
            return Err(Violation::ClosedToAccount {
                user: owner.user.into(),
                partition: partition(),
            });
        }
        let Some(rules) = self.rules.get(owner.partition) else {
            return Ok(());
        };
        let is_its_qos = |name: &String| name.eq_ignore_ascii_case(owner.qos);
        if !passes(&rules.allow_qos, &rules.deny_qos, is_its_qos) {
            return Err(Violation::ClosedToQos {
                qos: owner.qos.into(),
                partition: partition(),
            });
        }
        let bound = match (rules.min_nodes, rules.max_nodes) {
            (Some(fewest), _) if nodes < fewest.into() => format!("at least {fewest}"),
            (_, Some(most)) if nodes > most.into() => format!("at most {most}"),
            _ => return Ok(()),
        };
        Err(Violation::NodeCount {
            partition: partition(),
            bound,
        })
    }

    /// Both the partition and the association must allow it.
    fn lets_account_in(&self, owner: Owner) -> bool {
        let is_or_is_above = |name: &String| {
            let own = self.account(owner.account).into_iter();
            let mut above = own.flat_map(|own| self.path(own));
            name.eq_ignore_ascii_case(owner.account) || above.any(|own| own.account == *name)
        };
        let rules = self.rules.get(owner.partition);
        let is_for_it = |access: &PartitionAccess| {
            let name = access.partition.as_ref();
            name.is_none_or(|name| name == owner.partition)
        };
        let nearest = self.payers(owner).find(|own| !own.partitions.is_empty());
        rules.is_none_or(|own| passes(&own.allow_accounts, &own.deny_accounts, is_or_is_above))
            && nearest.is_none_or(|own| own.partitions.iter().any(is_for_it))
    }
}

fn passes(allowed: &[String], denied: &[String], is_it: impl Fn(&String) -> bool) -> bool {
    (allowed.is_empty() || allowed.iter().any(&is_it)) && !denied.iter().any(is_it)
}
