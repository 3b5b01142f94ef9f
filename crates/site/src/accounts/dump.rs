//! The accounts of a Slurm site, from what `sacctmgr` exports, as far as they decide which of the
//! jobs that it accepted starts when.

use std::collections::BTreeSet;

use ebbtide_formats::{Entity, EntityKind, Error, parse_mebibytes};
use indexmap::IndexMap;

use super::model::{Accounting, Association, Level, Limit, Measure, Qos, Scope, User};
use super::spelling::LimitName;

/// The settings that change who starts when, and that a replay does not follow.
const NOT_FOLLOWED: [&str; 5] = [
    "grptresrunmins",
    "grpjobsaccrue",
    "maxjobsaccrue",
    "maxjobsaccruepu",
    "preempt",
];

/// What has been made of an export.
#[derive(Debug)]
pub struct Dump {
    /// Its accounts.
    pub accounting: Accounting,
    /// The names of its settings that hold jobs back at the site, and are not among those.
    pub left_out: BTreeSet<String>,
}

impl Dump {
    /// Of several lines for one user in one account, as for each partition, the last counts.
    pub fn of(entities: &[Entity]) -> Result<Dump, Error> {
        let usual = Accounting::default();
        let mut associations: IndexMap<String, Association> = (usual.associations.into_iter())
            .map(|own| (own.key(), own))
            .collect();
        let mut users: IndexMap<String, User> = (usual.users.into_iter())
            .map(|user| (user.name.clone(), user))
            .collect();
        let mut qualities = IndexMap::from([(Accounting::NORMAL.to_owned(), Qos::default())]);
        let mut left_out = BTreeSet::new();
        let mut parent = Accounting::ROOT.to_owned();
        for entity in entities {
            let settings = Settings::of(entity, &mut left_out)?;
            let name = entity.name.to_lowercase();
            let (account, user, above) = match entity.kind {
                EntityKind::Parent if !associations.contains_key(&format!("{name}/")) => {
                    return Err(entity.error(format!("no earlier line has the account {name:?}")));
                }
                EntityKind::Parent => {
                    parent = name;
                    continue;
                }
                EntityKind::Qos => {
                    let qos = qualities.entry(name).or_default();
                    qos.priority = settings.priority;
                    qos.usage_factor = settings.usage_factor;
                    qos.limits = settings.limits;
                    continue;
                }
                EntityKind::Cluster => (Accounting::ROOT.to_owned(), None, None),
                EntityKind::Account => (name, None, Some(parent.clone())),
                EntityKind::User => (parent.clone(), Some(entity.name.clone()), None),
            };
            if let Some(name) = &user {
                let known = users.entry(name.clone()).or_insert_with(|| User {
                    name: name.clone(),
                    default_account: account.clone(),
                    level: Level::None,
                });
                if settings.default_account.as_ref() == Some(&account) {
                    known.default_account.clone_from(&account);
                }
            }
            if let Some(name) = &settings.default_qos {
                qualities.entry(name.clone()).or_default();
            }
            let association = Association {
                account,
                user,
                parent: above,
                share: settings.share,
                limits: settings.limits,
                default_qos: settings.default_qos,
                ..Association::default()
            };
            associations.insert(association.key(), association);
        }
        // The site has accepted every job of its log, so anyone may use any QoS.
        associations[0].qos = qualities.keys().cloned().collect();
        let named = |(name, qos)| Qos { name, ..qos };
        let accounting = Accounting {
            revision: 1,
            nonce: 0,
            associations: associations.into_values().collect(),
            users: users.into_values().collect(),
            qos: qualities.into_iter().map(named).collect(),
        };
        Ok(Dump {
            accounting,
            left_out,
        })
    }
}

#[derive(Default)]
struct Settings {
    share: u32,
    priority: u32,
    default_account: Option<String>,
    default_qos: Option<String>,
    limits: Vec<Limit>,
    usage_factor: Option<f64>,
}

impl Settings {
    fn of(entity: &Entity, left_out: &mut BTreeSet<String>) -> Result<Settings, Error> {
        let mut settings = Settings {
            share: 1,
            ..Settings::default()
        };
        for (key, value) in &entity.settings {
            let wrong = |what| entity.error(format!("{key} is {value:?}, not {what}"));
            let number = || value.parse::<u32>().map_err(|_| wrong("a whole number"));
            match key.to_lowercase().as_str() {
                "fairshare" | "share" if value == "parent" => {
                    settings.share = Association::PARENTS_SHARE
                }
                "usagefactor" => {
                    settings.usage_factor = Some(value.parse().map_err(|_| wrong("a number"))?)
                }
                "fairshare" | "share" => settings.share = number()?,
                "priority" => settings.priority = number()?,
                "defaultaccount" => settings.default_account = Some(value.to_lowercase()),
                "defaultqos" => settings.default_qos = Some(value.to_lowercase()),
                name if NOT_FOLLOWED.contains(&name) => drop(left_out.insert(key.clone())),
                name => match LimitName::parse(name) {
                    // Those refuse a job, and keep none waiting.
                    Some(limit)
                        if limit.scope == Scope::Job
                            || limit.measure == Some(Measure::Submitted) => {}
                    // What was left of a budget at the time is not known.
                    Some(limit) if limit.is_timed => drop(left_out.insert(key.clone())),
                    Some(limit) => {
                        let limits = read_limits(limit, value, key, left_out);
                        settings
                            .limits
                            .extend(limits.ok_or_else(|| wrong("a limit like 8 or cpu=64"))?);
                    }
                    None => {}
                },
            }
        }
        Ok(settings)
    }
}

fn read_limits(
    name: LimitName,
    value: &str,
    key: &str,
    left_out: &mut BTreeSet<String>,
) -> Option<Vec<Limit>> {
    let mut amounts = Vec::new();
    for entry in value.split(',') {
        if let Some(measure) = name.measure {
            amounts.push((measure, entry));
            continue;
        }
        let (resource, amount) = entry.split_once('=')?;
        match LimitName::RESOURCES
            .iter()
            .find(|(own, _)| *own == resource)
        {
            Some(&(_, measure)) => amounts.push((measure, amount)),
            None => drop(left_out.insert(format!("{key} for {resource}"))),
        }
    }
    // A limit of 0 closes an account, which cannot have been so while its jobs ran.
    amounts.retain(|(_, amount)| !["-1", "0"].contains(amount));
    let limit = |(measure, text): (Measure, &str)| {
        Some(Limit {
            scope: name.scope,
            measure,
            is_timed: false,
            amount: match measure {
                Measure::Memory => parse_mebibytes(text)?,
                _ => text.parse().ok()?,
            },
        })
    };
    amounts.into_iter().map(limit).collect()
}
