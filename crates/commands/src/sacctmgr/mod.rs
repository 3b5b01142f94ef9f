//! `sacctmgr`. It changes a copy of the accounting, which the controller then checks and takes as a
//! whole.

mod change;
pub(crate) mod limits;
pub(crate) mod list;
mod load;
pub(crate) mod phrase;
mod trail;

use std::ffi::OsString;

use anyhow::{Result, bail, ensure};
use clap::Parser;
use ebbtide_protocol::messages::request::Kind;
use ebbtide_protocol::messages::{Accounting, Nothing, Reply, SetAccounting};
use ebbtide_protocol::{Client, Patience};

use crate::printing;
use crate::table::Layout;
use change::Change;
use phrase::{Entity, Phrase, is_short_for};

/// Show and change accounts, users and qualities of service
#[derive(Parser)]
#[command(
    name = "sacctmgr",
    after_help = "Commands:
  list account|user|association|qos|cluster [NAMES] [Account=A] [User=U] [Format=FIELDS] [Tree] [WithAssoc]
  list event [Nodes=LIST] [States=DOWN,DRAIN] [User=U] [Reason=TEXT] [Start=TIME|All_Time] [End=TIME]
  list transaction [Actor=U] [Action=TEXT] [Users=U] [Accounts=A] [Start=TIME] [End=TIME]
  add account|user|qos NAMES [SETTING=VALUE]...
  modify account|user|qos NAMES [where Account=A] set SETTING=VALUE...
  delete account|user|qos NAMES [Account=A]
  load FILE...       what Slurm's `sacctmgr dump` and `sacctmgr -P show qos` have written

With Partition=NAMES, a user is added to those alone, and limits and QoS hold there alone.

Settings:
  of an account      Parent, Description, Organization
  of a user          Account, DefaultAccount, AdminLevel
  of both            Fairshare (or parent), QOS (with += and -= too), DefaultQOS, RawUsage=0,
                     AllowedPartitions, Blocked=yes|no
  of a QoS           Description, Priority, Preempt, UsageFactor, RawUsage=0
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

pub(crate) async fn accounts() -> Result<Reply> {
    Client::from_environment()?
        .call(Kind::Accounts(Nothing {}), Patience::Brief)
        .await
}

pub(crate) async fn run(words: &[OsString]) -> Result<i32> {
    let given: Sacctmgr = crate::arguments::parse(words)?;
    let verb = given.command[0].to_lowercase();
    if verb == "load" {
        let entities = load::read(&given.command[1..])?;
        return commit(&given, accounts().await?, |change| {
            change.load(&entities).map(|()| None)
        })
        .await;
    }
    let mut phrase = Phrase::of(&given.command[1..])?;
    let reply = accounts().await?;
    let cluster = &reply.cluster_name;
    let clusters = phrase.take(&["clusters"]);
    ensure!(
        clusters
            .iter()
            .all(|name| name.eq_ignore_ascii_case(cluster)),
        "there is only the cluster {cluster}"
    );
    let lists = is_short_for(&verb, &["list", "show"]);
    if let Entity::Event | Entity::Transaction = phrase.entity {
        ensure!(lists, "events and transactions can only be listed");
        return printing::print(&trail::list(&given.layout, phrase, cluster).await?).map(|()| 0);
    } else if lists {
        let accounting = reply.accounting.unwrap_or_default();
        return printing::print(&list::list(&given, phrase, &accounting, cluster)?).map(|()| 0);
    }
    commit(&given, reply, |change| match verb.as_str() {
        _ if is_short_for(&verb, &["add", "create"]) => change.add(phrase.copy()),
        _ if is_short_for(&verb, &["modify", "update"]) => change.modify(phrase.copy()),
        _ if is_short_for(&verb, &["delete", "remove"]) => change.delete(phrase.copy()),
        _ => bail!("the command {verb} is not supported; --help lists those that are"),
    })
    .await
}

/// `edit` is made again if the accounts have changed meanwhile.
async fn commit(
    given: &Sacctmgr,
    present: Reply,
    edit: impl Fn(&mut Change) -> change::Outcome,
) -> Result<i32> {
    let mut accounting = present.accounting.unwrap_or_default();
    let cluster = present.cluster_name;
    loop {
        let mut change = Change {
            accounting,
            cluster: &cluster,
            report: String::new(),
            resets: Vec::new(),
        };
        if let Some(nothing) = edit(&mut change)? {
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
