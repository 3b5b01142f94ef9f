//! The words of a `sacctmgr` command, and the associations that they select.

use anyhow::{Result, bail};
use ebbtide_protocol::messages::{Accounting, Association};

#[derive(Clone, Copy, PartialEq)]
pub(super) enum Entity {
    Account,
    Association,
    User,
    Qos,
    Cluster,
    Event,
    Transaction,
}

/// What follows the verb. Keys are in lower case, and a word without a value has an empty key.
pub(super) struct Phrase {
    pub(super) entity: Entity,
    pub(super) conditions: Vec<(String, String)>,
    /// Those after `set`.
    pub(super) settings: Vec<(String, String)>,
}

impl Phrase {
    pub(super) fn of(words: &[String]) -> Result<Phrase> {
        let entities = [
            ("accounts", Entity::Account),
            ("associations", Entity::Association),
            ("users", Entity::User),
            ("qos", Entity::Qos),
            ("clusters", Entity::Cluster),
            ("events", Entity::Event),
            ("transactions", Entity::Transaction),
            ("txn", Entity::Transaction),
        ];
        let name = words
            .first()
            .map(|word| word.to_lowercase())
            .unwrap_or_default();
        let Some((_, entity)) = entities
            .into_iter()
            .find(|(own, _)| is_short_for(&name, &[own]))
        else {
            bail!(
                "`{name}` is not supported; there are account, user, association, qos, cluster, event and transaction"
            );
        };
        let mut phrase = Phrase {
            entity,
            conditions: Vec::new(),
            settings: Vec::new(),
        };
        let mut is_setting = false;
        for word in &words[1..] {
            let (key, value) = word.split_once('=').unwrap_or(("", word));
            match word.to_lowercase().as_str() {
                "where" => is_setting = false,
                "set" => is_setting = true,
                _ => if is_setting {
                    &mut phrase.settings
                } else {
                    &mut phrase.conditions
                }
                .push((key.to_lowercase(), value.into())),
            }
        }
        Ok(phrase)
    }

    pub(super) fn copy(&self) -> Phrase {
        Phrase {
            entity: self.entity,
            conditions: self.conditions.clone(),
            settings: self.settings.clone(),
        }
    }

    /// Takes out the conditions with these keys, and returns the entries of their lists.
    pub(super) fn take(&mut self, keys: &[&str]) -> Vec<String> {
        let named = self.conditions.extract_if(.., |(key, _)| {
            // `par` is short for a parent.
            keys.contains(&key.as_str())
                || is_short_for(key, keys) && !["", "par"].contains(&key.as_str())
        });
        named
            .flat_map(|(_, list)| {
                list.split(',')
                    .filter(|name| !name.is_empty())
                    .map(String::from)
                    .collect::<Vec<_>>()
            })
            .collect()
    }

    /// Takes out the conditions that name things. Only users' names keep their case.
    pub(super) fn selection(&mut self) -> Selection {
        let names = self.take(&["", "names"]);
        let mut accounts = self.take(&["accounts", "acct"]);
        let mut users = self.take(&["users"]);
        let partitions = self.take(&["partitions"]);
        let mut qos = Vec::new();
        match self.entity {
            Entity::User => users.extend(names),
            Entity::Qos => qos.extend(names),
            _ => accounts.extend(names),
        }
        accounts
            .iter_mut()
            .chain(&mut qos)
            .for_each(|name| *name = name.to_lowercase());
        Selection {
            accounts,
            users,
            qos,
            partitions,
        }
    }

    pub(super) fn ensure_no_conditions(&self) -> Result<()> {
        self.conditions
            .first()
            .map_or(Ok(()), |(key, _)| bail!("Unknown condition: {key}"))
    }
}

/// As in Slurm, the first letters of a word are enough.
pub(crate) fn is_short_for(word: &str, names: &[&str]) -> bool {
    names
        .iter()
        .any(|name| name.starts_with(word) && word.len() >= name.len().min(3))
}

/// An empty list matches everything.
pub(super) struct Selection {
    pub(super) accounts: Vec<String>,
    pub(super) users: Vec<String>,
    pub(super) qos: Vec<String>,
    pub(super) partitions: Vec<String>,
}

impl Selection {
    pub(super) fn has(&self, own: &Association) -> bool {
        among(&self.accounts, &own.account) && among(&self.users, &own.user)
    }
}

pub(super) fn among(names: &[String], name: &String) -> bool {
    names.is_empty() || names.contains(name)
}

/// The association and those above it.
pub(crate) fn path<'a>(
    accounting: &'a Accounting,
    own: &'a Association,
) -> impl Iterator<Item = &'a Association> + Clone {
    let above = |own: &&Association| {
        accounting
            .associations
            .iter()
            .find(|other| other.user.is_empty() && other.account == own.above())
    };
    std::iter::successors(Some(own), above).take(accounting.associations.len())
}

/// Those that it names, or else inherits.
pub(crate) fn qos_of(accounting: &Accounting, own: &Association) -> Vec<String> {
    path(accounting, own)
        .map(|own| own.qos.clone())
        .find(|names| !names.is_empty())
        .unwrap_or_default()
}
