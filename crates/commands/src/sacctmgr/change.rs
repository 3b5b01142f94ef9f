//! `sacctmgr add`, `modify` and `delete`. Each returns Slurm's words if it has nothing to do.

use std::fmt::Write;
use std::mem;

use anyhow::{Context, Result, bail, ensure};
use ebbtide_protocol::messages::limit::Scope;
use ebbtide_protocol::messages::user::Level;
use ebbtide_protocol::messages::{Accounting, Association, PartitionAccess, Qos, User};
use itertools::Itertools;

use super::limits::Setting;
use super::load::Unsupported;
use super::phrase::{Entity, Phrase, Selection, among, is_short_for, path, qos_of};

pub(super) type Outcome = Result<Option<&'static str>>;

pub(super) struct Change<'a> {
    pub(super) accounting: Accounting,
    pub(super) cluster: &'a str,
    /// What has been done, for people.
    pub(super) report: String,
    pub(super) resets: Vec<String>,
}

impl Change<'_> {
    pub(super) fn add(&mut self, mut phrase: Phrase) -> Outcome {
        let Selection {
            mut accounts,
            users,
            qos,
            partitions,
        } = phrase.selection();
        let settings = [phrase.conditions, phrase.settings].concat();
        let mut added = Vec::new();
        let new = |account: &String, user: &str| Association {
            account: account.clone(),
            user: user.into(),
            share: 1,
            ..Association::default()
        };
        match phrase.entity {
            Entity::Account => {
                for account in accounts
                    .iter()
                    .filter(|account| self.position(account, "").is_none())
                    .unique()
                    .collect_vec()
                {
                    let own = Association {
                        parent: Accounting::ROOT.into(),
                        description: account.clone(),
                        partitions: partitions.iter().map(|name| access(name)).collect(),
                        ..new(account, "")
                    };
                    let mut own = self.with_settings(own, &settings)?;
                    if own.organization.is_empty() {
                        own.organization = if own.parent == Accounting::ROOT {
                            account
                        } else {
                            &own.parent
                        }
                        .clone();
                    }
                    self.accounting.associations.push(own);
                    added.push(account.clone());
                }
            }
            Entity::User => {
                accounts.extend(
                    settings
                        .iter()
                        .filter(|(key, _)| is_short_for(key, &["defaultaccount"]) && key.len() > 7)
                        .map(|(_, name)| name.to_lowercase()),
                );
                ensure!(!accounts.is_empty(), "a user needs an Account=");
                for (user, account) in users.iter().cartesian_product(&accounts) {
                    ensure!(
                        self.position(account, "").is_some(),
                        "This account '{account}' doesn't exist."
                    );
                    if self.accounting.users.iter().all(|own| own.name != *user) {
                        self.accounting.users.push(User {
                            name: user.clone(),
                            default_account: account.clone(),
                            level: 0,
                        });
                    }
                    let known = self.position(account, user);
                    let own = known.map_or_else(
                        || new(account, user),
                        |own| self.accounting.associations[own].clone(),
                    );
                    let Some(own) =
                        self.with_access(own, known.is_some(), &partitions, &settings)?
                    else {
                        continue;
                    };
                    match known {
                        Some(position) => self.accounting.associations[position] = own,
                        None => self.accounting.associations.push(own),
                    }
                    added.push(format!(
                        "U = {user:<9} A = {account:<10} C = {:<10}",
                        self.cluster
                    ));
                }
            }
            Entity::Qos => {
                for name in qos
                    .iter()
                    .filter(|&name| self.accounting.qos.iter().all(|own| own.name != *name))
                    .unique()
                    .collect_vec()
                {
                    let own = self.qos_with_settings(
                        Qos {
                            name: name.clone(),
                            description: name.clone(),
                            ..Qos::default()
                        },
                        &settings,
                    )?;
                    self.accounting.qos.push(own);
                    added.push(name.clone());
                }
            }
            _ => bail!("only an account, a user or a qos can be added"),
        }
        let what = if phrase.entity == Entity::User {
            "User"
        } else if phrase.entity == Entity::Qos {
            "QOS"
        } else {
            "Account"
        };
        Ok(self.tell(&format!("Adding {what}(s)"), added, "Nothing new added."))
    }

    pub(super) fn modify(&mut self, mut phrase: Phrase) -> Outcome {
        let selection = phrase.selection();
        let mut changed = Vec::new();
        phrase.ensure_no_conditions()?;
        ensure!(
            !phrase.settings.is_empty(),
            "You didn't give me anything to set"
        );
        if phrase.entity == Entity::Qos {
            for position in self
                .accounting
                .qos
                .iter()
                .positions(|own| among(&selection.qos, &own.name))
                .collect_vec()
            {
                self.accounting.qos[position] = self
                    .qos_with_settings(self.accounting.qos[position].clone(), &phrase.settings)?;
                changed.push(self.accounting.qos[position].name.clone());
            }
            return Ok(self.tell("Modified qos...", changed, "Nothing modified"));
        }
        ensure!(
            phrase.entity != Entity::Association,
            "modify an account or a user"
        );
        let is_meant = |own: &Association| match phrase.entity {
            Entity::Cluster => own.account == Accounting::ROOT && own.user.is_empty(),
            entity => selection.has(own) && own.user.is_empty() == (entity == Entity::Account),
        };
        for position in self
            .accounting
            .associations
            .iter()
            .positions(is_meant)
            .collect_vec()
        {
            let mut own = self.accounting.associations[position].clone();
            let is_unrestricted = own.partitions.is_empty()
                || own.partitions.iter().any(|own| own.partition.is_empty());
            let has = |name: &&String| {
                is_unrestricted || own.partitions.iter().any(|own| own.partition == **name)
            };
            let partitions = selection
                .partitions
                .iter()
                .filter(has)
                .cloned()
                .collect_vec();
            if partitions.is_empty() && !selection.partitions.is_empty() {
                continue;
            } else if own.partitions.is_empty() && !partitions.is_empty() {
                own.partitions = inherited_access(&self.accounting, &own);
            }
            let own = self.with_settings_in(own, &partitions, &phrase.settings)?;
            changed.push(match own.user.as_str() {
                "" => format!(
                    "C = {:<10} A = {} of {}",
                    self.cluster, own.account, own.parent
                ),
                user => format!(
                    "C = {:<10} A = {:<20} U = {user:<9}",
                    self.cluster, own.account
                ),
            });
            self.accounting.associations[position] = own;
        }
        let heading = if phrase.entity == Entity::User {
            "Modified user associations..."
        } else {
            "Modified account associations..."
        };
        Ok(self.tell(heading, changed, "Nothing modified"))
    }

    pub(super) fn delete(&mut self, mut phrase: Phrase) -> Outcome {
        let selection = phrase.selection();
        phrase.ensure_no_conditions()?;
        ensure!(
            selection.accounts.len() + selection.users.len() + selection.qos.len() > 0,
            "No conditions given to remove, not executing."
        );
        ensure!(
            selection.partitions.is_empty() || phrase.entity == Entity::User,
            "only a user can be deleted from a partition"
        );
        let before = self.accounting.clone();
        let Accounting {
            associations,
            users,
            qos,
            ..
        } = &mut self.accounting;
        let (heading, gone): (_, Vec<String>) = match phrase.entity {
            Entity::Qos => {
                let lists = associations
                    .iter_mut()
                    .flat_map(|own| {
                        own.partitions
                            .iter_mut()
                            .map(|own| &mut own.qos)
                            .chain([&mut own.qos])
                    })
                    .chain(qos.iter_mut().map(|own| &mut own.preempts));
                lists.for_each(|names| names.retain(|name| !selection.qos.contains(name)));
                (
                    "Deleting QOS(s)...",
                    qos.extract_if(.., |own| selection.qos.contains(&own.name))
                        .map(|own| own.name)
                        .collect(),
                )
            }
            Entity::Account => {
                let is_under = |own: &mut Association| {
                    path(&before, own).any(|above| selection.accounts.contains(&above.account))
                };
                (
                    "Deleting accounts...",
                    associations
                        .extract_if(.., is_under)
                        .map(|own| own.account)
                        .unique()
                        .collect(),
                )
            }
            Entity::User => {
                let mut gone = Vec::new();
                associations.retain_mut(|own| {
                    if own.user.is_empty() || !selection.has(own) {
                        return true;
                    }
                    let count = own.partitions.len();
                    own.partitions
                        .retain(|own| !among(&selection.partitions, &own.partition));
                    let is_changed =
                        selection.partitions.is_empty() || own.partitions.len() < count;
                    gone.extend(is_changed.then(|| own.user.clone()));
                    !is_changed || !own.partitions.is_empty()
                });
                ("Deleting users...", gone.into_iter().unique().collect())
            }
            _ => bail!("only an account, a user or a qos can be deleted"),
        };
        users.retain(|user| associations.iter().any(|own| own.user == user.name));
        Ok(self.tell(heading, gone, "Nothing deleted"))
    }

    fn tell(
        &mut self,
        heading: &str,
        names: Vec<String>,
        nothing: &'static str,
    ) -> Option<&'static str> {
        let _ = writeln!(self.report, " {heading}\n  {}", names.join("\n  "));
        names.is_empty().then_some(nothing)
    }

    pub(super) fn position(&self, account: &str, user: &str) -> Option<usize> {
        self.accounting
            .associations
            .iter()
            .position(|own| own.account == account && own.user == user)
    }

    /// Lets a user into these partitions or, without any, into all. `None` if they are in already.
    fn with_access(
        &mut self,
        mut own: Association,
        is_known: bool,
        partitions: &[String],
        settings: &[(String, String)],
    ) -> Result<Option<Association>> {
        let has =
            |own: &Association, name: &str| own.partitions.iter().any(|own| own.partition == name);
        let is_unrestricted = is_known && (own.partitions.is_empty() || has(&own, ""));
        if partitions.is_empty() {
            if is_unrestricted {
                return Ok(None);
            }
            own.partitions.extend(is_known.then(|| access("")));
            return self.with_settings(own, settings).map(Some);
        }
        let lacking = partitions
            .iter()
            .filter(|name| !has(&own, name))
            .unique()
            .cloned()
            .collect_vec();
        if lacking.is_empty() {
            return Ok(None);
        } else if is_known && own.partitions.is_empty() {
            own.partitions.push(access(""));
        }
        self.with_settings_in(own, &lacking, settings).map(Some)
    }

    /// Limits and qualities of service then hold in these partitions alone.
    fn with_settings_in(
        &mut self,
        mut own: Association,
        partitions: &[String],
        settings: &[(String, String)],
    ) -> Result<Association> {
        if partitions.is_empty() {
            return self.with_settings(own, settings);
        }
        for name in partitions {
            let known = own.partitions.iter().position(|own| own.partition == *name);
            let mut entry =
                known.map_or_else(|| access(name), |position| own.partitions.remove(position));
            let mut swap = |own: &mut Association| {
                mem::swap(&mut own.limits, &mut entry.limits);
                mem::swap(&mut own.qos, &mut entry.qos);
                mem::swap(&mut own.default_qos, &mut entry.default_qos);
            };
            swap(&mut own);
            own = self.with_settings(own, settings)?;
            swap(&mut own);
            own.partitions
                .insert(known.unwrap_or(own.partitions.len()), entry);
        }
        Ok(own)
    }

    /// It also makes the settings of the association's user.
    fn with_settings(
        &mut self,
        mut own: Association,
        settings: &[(String, String)],
    ) -> Result<Association> {
        for (key, value) in settings {
            let name = key.trim_end_matches(['+', '-']);
            let lower = value.to_lowercase();
            let is_account = own.user.is_empty();
            let is = |names: &[&str]| is_short_for(name, names);
            let user = self
                .accounting
                .users
                .iter_mut()
                .find(|user| user.name == own.user);
            match (
                Setting::named(name).filter(|setting| setting.scope() != Scope::Account),
                user,
            ) {
                (Some(setting), _) => setting
                    .apply(value, &mut own.limits)
                    .with_context(|| key.clone())?,
                _ if is(&["fairshare", "shares"]) => {
                    own.share = match lower.as_str() {
                        "-1" => 1,
                        "parent" => ebbtide_site::Association::PARENTS_SHARE,
                        _ => number(key, value)?,
                    }
                }
                _ if name == "blocked" => {
                    own.is_blocked = ["yes", "true", "1"].contains(&lower.as_str())
                }
                _ if name == "allowedpartitions" => {
                    own.partitions = self.edited_access(&own, key, value)?
                }
                _ if is(&["qoslevel"]) => {
                    own.qos = edited(qos_of(&self.accounting, &own), key, &lower)
                }
                _ if is(&["defaultqos"]) && name.len() > 7 => {
                    own.default_qos = if value == "-1" { String::new() } else { lower }
                }
                _ if is(&["rawusage"]) => {
                    self.reset(value, format!("{}/{}", own.account, own.user))?
                }
                _ if is_account && is(&["parent"]) => own.parent = lower,
                _ if is_account && is(&["description"]) => own.description = lower,
                _ if is_account && is(&["organization"]) => own.organization = lower,
                (_, Some(user)) if is(&["defaultaccount"]) => user.default_account = lower,
                (_, Some(user)) if is(&["adminlevel"]) => {
                    let levels = [
                        ("none", Level::None),
                        ("operator", Level::Operator),
                        ("administrator", Level::Administrator),
                    ];
                    let level = levels
                        .into_iter()
                        .find(|(name, _)| is_short_for(&lower, &[name]));
                    user.set_level(
                        level
                            .context("AdminLevel is None, Operator or Administrator")?
                            .1,
                    );
                }
                _ => return Err(unknown(key, value)),
            }
        }
        Ok(own)
    }

    /// An empty list lifts the restriction.
    fn edited_access(
        &self,
        own: &Association,
        key: &str,
        list: &str,
    ) -> Result<Vec<PartitionAccess>> {
        let mut before = inherited_access(&self.accounting, own);
        if !own.partitions.is_empty() {
            before.clone_from(&own.partitions);
        }
        let names = edited(
            before.iter().map(|own| own.partition.clone()).collect(),
            key,
            list,
        );
        let is_narrowed = !names.is_empty() && !names.contains(&String::new());
        ensure!(
            is_narrowed || !key.ends_with('-'),
            "{key}= must leave a list of partitions; set the whole list"
        );
        let entry = |name: &String| {
            before
                .iter()
                .find(|own| own.partition == *name)
                .cloned()
                .unwrap_or_else(|| access(name))
        };
        Ok(names.iter().map(entry).collect())
    }

    fn qos_with_settings(&mut self, mut own: Qos, settings: &[(String, String)]) -> Result<Qos> {
        for (key, value) in settings {
            let name = key.trim_end_matches(['+', '-']);
            let lower = value.to_lowercase();
            match Setting::named(name) {
                Some(setting) => setting
                    .apply(value, &mut own.limits)
                    .with_context(|| key.clone())?,
                None if name == "preempt" => own.preempts = edited(own.preempts, key, &lower),
                None if name == "usagefactor" => {
                    let factor = value
                        .parse()
                        .ok()
                        .with_context(|| format!("{key}: `{value}` is not a number"))?;
                    own.usage_factor = Some(factor).filter(|&factor| factor != -1.0);
                }
                None if is_short_for(name, &["priority"]) => {
                    own.priority = if value == "-1" {
                        0
                    } else {
                        number(key, value)?
                    }
                }
                None if is_short_for(name, &["description"]) => own.description = lower,
                None if is_short_for(name, &["rawusage"]) => self.reset(value, own.name.clone())?,
                // These say what always holds.
                None if [
                    ("flags", "denyonlimit"),
                    ("preemptmode", "requeue"),
                    ("preemptmode", "cluster"),
                    ("gracetime", "00:00:00"),
                ]
                .contains(&(name, &lower)) => {}
                None => return Err(unknown(key, value)),
            }
        }
        Ok(own)
    }

    fn reset(&mut self, value: &str, key: String) -> Result<()> {
        ensure!(value == "0", "RawUsage can only be set to 0");
        self.resets.push(key);
        Ok(())
    }
}

fn unknown(key: &str, value: &str) -> anyhow::Error {
    Unsupported(format!(
        "Unknown option: {key}={value}; --help lists those that are supported"
    ))
    .into()
}

fn access(partition: &str) -> PartitionAccess {
    PartitionAccess {
        partition: partition.into(),
        ..PartitionAccess::default()
    }
}

/// The partitions that it may use by the accounts above it.
fn inherited_access(accounting: &Accounting, own: &Association) -> Vec<PartitionAccess> {
    match path(accounting, own).find(|above| !above.partitions.is_empty()) {
        Some(above) => above
            .partitions
            .iter()
            .map(|own| access(&own.partition))
            .collect(),
        None => vec![access("")],
    }
}

fn number(key: &str, value: &str) -> Result<u32> {
    value
        .parse()
        .ok()
        .with_context(|| format!("{key}: `{value}` is not a whole number"))
}

/// The list after `key=list`, `key+=list` or `key-=list`.
fn edited(mut names: Vec<String>, key: &str, list: &str) -> Vec<String> {
    let given = list
        .split(',')
        .filter(|name| !name.is_empty())
        .map(String::from)
        .collect_vec();
    names.retain(|name| key.ends_with(['+', '-']) && !given.contains(name));
    if !key.ends_with('-') {
        names.extend(given);
    }
    names.into_iter().sorted().dedup().collect()
}
