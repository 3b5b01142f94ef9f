//! `sacctmgr load`, of what Slurm's `sacctmgr dump` has written. It adds and changes, and removes
//! nothing.

use std::collections::BTreeSet;
use std::path::Path;

use anyhow::Result;
use ebbtide_formats::{Entity, EntityKind, Rules, Source};
use ebbtide_protocol::messages::{Accounting, Qos};
use itertools::Itertools;
use jiff::tz::TimeZone;

use super::change::Change;
use super::phrase::Phrase;

pub(super) fn read(paths: &[String]) -> Result<Vec<Entity>> {
    anyhow::ensure!(!paths.is_empty(), "load needs a file");
    let mut rules = Rules::default();
    for path in paths {
        let path = path
            .split_once('=')
            .filter(|(key, _)| key.eq_ignore_ascii_case("file"))
            .map_or(path.as_str(), |own| own.1);
        rules.read(Source::open(Path::new(path))?, &TimeZone::UTC)?;
    }
    Ok(rules.entities)
}

impl Change<'_> {
    pub(super) fn load(&mut self, entities: &[Entity]) -> Result<()> {
        let mut left_out = BTreeSet::new();
        let mut parent = Accounting::ROOT.to_owned();
        entities
            .iter()
            .for_each(|entity| self.add_named_qos(entity));
        for entity in entities {
            if entity.kind == EntityKind::Parent {
                parent = entity.name.to_lowercase();
                if self.position(&parent, "").is_none() {
                    return Err(entity
                        .error(format!("no earlier line has the account {parent:?}"))
                        .into());
                }
            } else {
                let loaded = self.load_one(entity, &parent, &mut left_out);
                loaded.map_err(|error| entity.error(format!("{error:#}")))?;
            }
        }
        let Accounting {
            associations,
            users,
            qos,
            ..
        } = &self.accounting;
        let accounts = associations
            .iter()
            .filter(|own| own.user.is_empty())
            .count();
        self.report = format!(
            " The cluster has {accounts} accounts, {} users and {} QoS\n",
            users.len(),
            qos.len()
        );
        self.report.extend(
            left_out
                .iter()
                .map(|setting| format!(" left out: {setting}\n")),
        );
        Ok(())
    }

    /// The dumps of older versions name qualities of service, and do not describe them.
    fn add_named_qos(&mut self, entity: &Entity) {
        let lists = entity.settings.iter().filter(|(key, _)| {
            ["qos", "defaultqos", "preempt"].contains(&key.to_lowercase().as_str())
        });
        let named = lists
            .flat_map(|(_, list)| list.split(','))
            .map(|name| name.trim_start_matches(['+', '-']));
        for name in named.filter(|name| !name.is_empty()).map(str::to_lowercase) {
            if self.accounting.qos.iter().all(|own| own.name != name) {
                self.accounting.qos.push(Qos {
                    description: name.clone(),
                    name,
                    ..Qos::default()
                });
            }
        }
    }

    fn load_one(
        &mut self,
        entity: &Entity,
        parent: &str,
        left_out: &mut BTreeSet<String>,
    ) -> Result<()> {
        let (partitions, settings): (Vec<_>, Vec<_>) = entity
            .settings
            .iter()
            .partition(|(key, _)| key.eq_ignore_ascii_case("partition"));
        let name = format!("name={}", entity.name);
        let mut subject = match entity.kind {
            EntityKind::Qos => vec!["qos".into(), name],
            EntityKind::Account => vec!["account".into(), name],
            EntityKind::User => vec!["user".into(), name, format!("account={parent}")],
            EntityKind::Cluster | EntityKind::Parent => vec!["cluster".into()],
        };
        subject.extend(
            partitions
                .iter()
                .map(|(_, name)| format!("partition={name}")),
        );
        if entity.kind != EntityKind::Cluster {
            self.add(Phrase::of(&subject)?)?;
        }
        let mut settings = settings
            .into_iter()
            .flat_map(|(key, value)| spell(key, value))
            .collect_vec();
        if entity.kind == EntityKind::Account && !entity.name.eq_ignore_ascii_case(Accounting::ROOT)
        {
            settings.insert(0, format!("parent={parent}"));
        }
        for setting in settings {
            let words = [&subject[..], &["set".into(), setting.clone()]].concat();
            match self.modify(Phrase::of(&words)?) {
                Err(error) if error.downcast_ref::<Unsupported>().is_some() => {
                    let (name, _) = setting.rsplit_once('=').unwrap_or_default();
                    left_out.insert(name.into());
                }
                outcome => _ = outcome?,
            }
        }
        Ok(())
    }
}

/// A setting that ebbtide does not have, as against a wrong value of one that it has.
#[derive(Debug)]
pub(super) struct Unsupported(pub(super) String);

impl std::fmt::Display for Unsupported {
    fn fmt(&self, formatter: &mut std::fmt::Formatter) -> std::fmt::Result {
        formatter.write_str(&self.0)
    }
}

impl std::error::Error for Unsupported {}

/// As the words of `modify`, each of which may be left out by itself.
fn spell(key: &str, value: &str) -> Vec<String> {
    let entries = value.split(',');
    let is_relative = key.eq_ignore_ascii_case("qos") && value.starts_with(['+', '-']);
    let relative = |entry: &str| match entry.strip_prefix('-') {
        Some(name) => format!("{key}-={name}"),
        None => format!("{key}+={}", entry.trim_start_matches('+')),
    };
    match key.to_lowercase() {
        _ if is_relative => entries.map(relative).collect(),
        lower if lower.contains("tres") => entries.map(|entry| format!("{key}={entry}")).collect(),
        _ => vec![format!("{key}={value}")],
    }
}
