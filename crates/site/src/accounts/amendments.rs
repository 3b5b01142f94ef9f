//! What a change has done to the accounts, for the record.

use std::collections::BTreeMap;

use itertools::Itertools;

use super::model::{Accounting, Association, Limit, Measure, Scope};

/// The change to one account, user, association or QoS.
#[derive(Debug, PartialEq)]
pub struct Amendment {
    /// As Slurm has it, like `Add Users`.
    pub action: String,
    /// Like `user=ann acct=physics`.
    pub subject: String,
    /// The settings that are new, and those that are gone with an empty value.
    pub settings: String,
}

/// By name. None is empty.
type Settings = BTreeMap<String, String>;

impl Accounting {
    /// What has been added and changed since `old`, and then what has been removed.
    pub fn amendments_since(&self, old: &Accounting) -> Vec<Amendment> {
        let amendment = |verb: &str, (kind, subject): (&str, String), settings: Settings| {
            let mut pairs = settings.iter().map(|(key, value)| format!("{key}={value}"));
            Amendment {
                action: format!("{verb} {kind}"),
                subject,
                settings: pairs.join(" "),
            }
        };
        let mut before = old.entities();
        let mut amendments = Vec::new();
        for (name, mut settings) in self.entities() {
            let Some(earlier) = before.remove(&name) else {
                amendments.push(amendment("Add", name, settings));
                continue;
            };
            for (key, value) in earlier {
                if *settings.entry(key.clone()).or_default() == value {
                    settings.remove(&key);
                }
            }
            if !settings.is_empty() {
                amendments.push(amendment("Modify", name, settings));
            }
        }
        let removed = before.into_keys();
        amendments.extend(removed.map(|name| amendment("Remove", name, Settings::new())));
        amendments
    }

    fn entities(&self) -> BTreeMap<(&'static str, String), Settings> {
        let associations = self.associations.iter().map(|own| {
            let name = match &own.user {
                None => ("Accounts", format!("acct={}", own.account)),
                Some(user) => ("Associations", format!("user={user} acct={}", own.account)),
            };
            (name, of_association(own))
        });
        let users = self.users.iter().map(|own| {
            let plain = [
                ("AdminLevel", format!("{:?}", own.level)),
                ("DefaultAccount", own.default_account.clone()),
            ];
            (
                ("Users", format!("user={}", own.name)),
                settings(plain, &[]),
            )
        });
        let qos = self.qos.iter().map(|own| {
            let plain = [
                ("Description", own.description.clone()),
                ("Preempt", own.preempts.join(",")),
                ("Priority", own.priority.to_string()),
                ("UsageFactor", own.usage_factor.iter().join("")),
            ];
            (
                ("QOS", format!("qos={}", own.name)),
                settings(plain, &own.limits),
            )
        });
        associations.chain(users).chain(qos).collect()
    }
}

fn of_association(own: &Association) -> Settings {
    let share = match own.share {
        Association::PARENTS_SHARE => "parent".into(),
        share => share.to_string(),
    };
    let partitions = own.partitions.iter().flat_map(|own| &own.partition);
    let plain = [
        ("Blocked", if own.is_blocked { "yes" } else { "" }.into()),
        ("DefaultQOS", own.default_qos.iter().join("")),
        ("Description", own.description.clone()),
        ("Fairshare", share),
        ("Organization", own.organization.clone()),
        ("Parent", own.parent.iter().join("")),
        ("Partition", partitions.format(",").to_string()),
        ("QOS", own.qos.join(",")),
    ];
    let mut all = settings(plain, &own.limits);
    for access in &own.partitions {
        let partition = access.partition.iter().join("");
        let plain = [
            ("DefaultQOS", access.default_qos.iter().join("")),
            ("QOS", access.qos.join(",")),
        ];
        let there = settings(plain, &access.limits).into_iter();
        all.extend(there.map(|(key, value)| (format!("{partition}:{key}"), value)));
    }
    all
}

fn settings<const N: usize>(plain: [(&str, String); N], limits: &[Limit]) -> Settings {
    let given = plain.into_iter().filter(|(_, value)| !value.is_empty());
    let limits = limits
        .iter()
        .map(|own| (name_of(own), own.amount.to_string()));
    let named = given.map(|(key, value)| (key.to_owned(), value));
    named.chain(limits).collect()
}

/// Memory is in MiB, and times are in minutes.
fn name_of(limit: &Limit) -> String {
    let minutes = if limit.is_timed { "Mins" } else { "" };
    let what = match limit.measure {
        Measure::Jobs if limit.is_timed => "Wall",
        Measure::Jobs => "Jobs",
        Measure::Submitted => "SubmitJobs",
        Measure::Cpus => "CPUs",
        Measure::Memory => "Mem",
        Measure::Gpus => "GPUs",
        Measure::Nodes => "Nodes",
    };
    match limit.scope {
        Scope::Group => format!("Grp{what}{minutes}"),
        Scope::Job => format!("Max{what}{minutes}"),
        Scope::User => format!("Max{what}PerUser"),
        Scope::Account => format!("Max{what}PerAccount"),
    }
}
