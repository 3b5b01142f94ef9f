//! `sacctmgr`. It changes a copy of the accounting, which the controller then checks and takes as a
//! whole.

mod change;
pub(crate) mod limits;
mod list;

use std::ffi::OsString;

use anyhow::{Result, bail, ensure};
use clap::Parser;
use ebbtide_protocol::messages::request::Kind;
use ebbtide_protocol::messages::{Accounting, Association, Nothing, Reply, SetAccounting};
use ebbtide_protocol::{Client, Patience};

use crate::printing;
use crate::table::Layout;
use change::Change;

/// Show and change accounts, users and qualities of service
#[derive(Parser)]
#[command(
    name = "sacctmgr",
    after_help = "Commands:
  list account|user|association|qos|cluster [NAMES] [Account=A] [User=U] [Format=FIELDS] [Tree] [WithAssoc]
  add account|user|qos NAMES [SETTING=VALUE]...
  modify account|user|qos NAMES [where Account=A] set SETTING=VALUE...
  delete account|user|qos NAMES [Account=A]

Settings:
  of an account      Parent, Description, Organization
  of a user          Account, DefaultAccount, AdminLevel
  of both            Fairshare, QOS (with += and -= too), DefaultQOS, RawUsage=0
  of a QoS           Description, Priority, Preempt, RawUsage=0
  of all             GrpJobs, GrpSubmitJobs, GrpTRES, GrpTRESMins, GrpWall,
                     MaxJobs, MaxSubmitJobs, MaxTRES, MaxTRESMins, MaxWall
  of a QoS too       MaxTRES, MaxJobs and MaxSubmitJobs, each with PerUser or PerAccount"
)]
pub(crate) struct Sacctmgr {
    #[command(flatten)]
    layout: Layout,
    /// Do not ask before a change
    #[arg(short, long)]
    immediate: bool,
    /// Do not say what is changed
    #[arg(short = 'Q', long)]
    quiet: bool,
    /// List users and accounts with their associations
    #[arg(short = 's', long)]
    associations: bool,
    /// A command, and its arguments
    #[arg(required = true)]
    command: Vec<String>,
}

#[derive(Clone, Copy, PartialEq)]
enum Entity {
    Account,
    Association,
    User,
    Qos,
    Cluster,
}

/// What follows the verb. Keys are in lower case, and a word without a value has an empty key.
struct Phrase {
    entity: Entity,
    conditions: Vec<(String, String)>,
    /// Those after `set`.
    settings: Vec<(String, String)>,
}

pub(crate) async fn accounts() -> Result<Reply> {
    Client::from_environment()?
        .call(Kind::Accounts(Nothing {}), Patience::Brief)
        .await
}

pub(crate) async fn run(words: &[OsString]) -> Result<i32> {
    let given: Sacctmgr = crate::arguments::parse(words)?;
    let verb = given.command[0].to_lowercase();
    let mut phrase = Phrase::of(&given.command[1..])?;
    let reply = accounts().await?;
    let mut accounting = reply.accounting.unwrap_or_default();
    let cluster = reply.cluster_name;
    let clusters = phrase.take(&["clusters"]);
    ensure!(
        clusters
            .iter()
            .all(|name| name.eq_ignore_ascii_case(&cluster)),
        "there is only the cluster {cluster}"
    );
    if is_short_for(&verb, &["list", "show"]) {
        return printing::print(&list::list(&given, phrase, &accounting, &cluster)?).map(|()| 0);
    }
    loop {
        let mut change = Change {
            accounting,
            cluster: &cluster,
            report: String::new(),
            resets: Vec::new(),
        };
        let outcome = match verb.as_str() {
            _ if is_short_for(&verb, &["add", "create"]) => change.add(phrase.copy())?,
            _ if is_short_for(&verb, &["modify", "update"]) => change.modify(phrase.copy())?,
            _ if is_short_for(&verb, &["delete", "remove"]) => change.delete(phrase.copy())?,
            _ => bail!("the command {verb} is not supported; --help lists those that are"),
        };
        if let Some(nothing) = outcome {
            return printing::print(&format!(" {nothing}\n")).map(|()| 1);
        }
        if !given.immediate && !is_confirmed(&change.report)? {
            return printing::print(" Changes Discarded\n").map(|()| 1);
        }
        let new = Accounting {
            nonce: ebbtide_host::nonce(),
            ..change.accounting
        };
        let request = Kind::SetAccounting(SetAccounting {
            accounting: Some(new),
            resets: change.resets,
        });
        match Client::from_environment()?
            .call(request, Patience::Brief)
            .await?
            .accounting
        {
            // Somebody else was quicker.
            Some(newer) => accounting = newer,
            None => {
                return printing::print(if given.immediate && !given.quiet {
                    &change.report
                } else {
                    ""
                })
                .map(|()| 0);
            }
        }
    }
}

fn is_confirmed(report: &str) -> Result<bool> {
    printing::print(&format!(
        "{report}Would you like to commit changes?\n(N/y): "
    ))?;
    let mut answer = String::new();
    std::io::stdin().read_line(&mut answer)?;
    Ok(answer.trim_start().starts_with(['y', 'Y']))
}

/// As in Slurm, the first letters of a word are enough.
fn is_short_for(word: &str, names: &[&str]) -> bool {
    names
        .iter()
        .any(|name| name.starts_with(word) && word.len() >= name.len().min(3))
}

impl Phrase {
    fn of(words: &[String]) -> Result<Phrase> {
        let entities = [
            ("accounts", Entity::Account),
            ("associations", Entity::Association),
            ("users", Entity::User),
            ("qos", Entity::Qos),
            ("clusters", Entity::Cluster),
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
                "`{name}` is not supported; there are account, user, association, qos and cluster"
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

    fn copy(&self) -> Phrase {
        Phrase {
            entity: self.entity,
            conditions: self.conditions.clone(),
            settings: self.settings.clone(),
        }
    }

    /// Takes out the conditions with these keys, and returns the entries of their lists.
    fn take(&mut self, keys: &[&str]) -> Vec<String> {
        let named = self.conditions.extract_if(.., |(key, _)| {
            keys.contains(&key.as_str()) || is_short_for(key, keys) && !key.is_empty()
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
    fn selection(&mut self) -> Selection {
        let names = self.take(&["", "names"]);
        let mut accounts = self.take(&["accounts", "acct"]);
        let mut users = self.take(&["users"]);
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
        }
    }

    fn ensure_no_conditions(&self) -> Result<()> {
        self.conditions
            .first()
            .map_or(Ok(()), |(key, _)| bail!("Unknown condition: {key}"))
    }
}

/// An empty list matches everything.
struct Selection {
    accounts: Vec<String>,
    users: Vec<String>,
    qos: Vec<String>,
}

impl Selection {
    fn has(&self, own: &Association) -> bool {
        among(&self.accounts, &own.account) && among(&self.users, &own.user)
    }
}

fn among(names: &[String], name: &String) -> bool {
    names.is_empty() || names.contains(name)
}

/// The association and those above it.
fn path<'a>(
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
fn qos_of(accounting: &Accounting, own: &Association) -> Vec<String> {
    path(accounting, own)
        .map(|own| own.qos.clone())
        .find(|names| !names.is_empty())
        .unwrap_or_default()
}
