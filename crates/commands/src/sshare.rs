//! `sshare`

use std::ffi::OsString;

use anyhow::{Context, Result};
use clap::Parser;
use ebbtide_protocol::messages::{Accounting, QueueView};

use crate::sacctmgr::limits::Setting;
use crate::table::{self, Layout};
use crate::{printing, sacctmgr};

const COLUMNS: &str =
    "Account:-20 User:10 RawShares:10 NormShares:11 RawUsage:11 NormUsage:11 EffectvUsage:13 FairShare:10
    GrpTRESMins:30 Cluster:10 LevelFS:10";
const DEFAULT: &str = "Account,User,RawShares,NormShares,RawUsage,EffectvUsage,FairShare";
const LONG: &str =
    "Account,User,RawShares,NormShares,RawUsage,NormUsage,EffectvUsage,FairShare,GrpTRESMins";

/// Show each account's share and usage
#[derive(Parser)]
#[command(name = "sshare")]
pub(crate) struct Sshare {
    #[command(flatten)]
    layout: Layout,
    /// Every user, and not only you
    #[arg(short, long)]
    all: bool,
    /// Only these accounts
    #[arg(short = 'A', long, value_name = "NAMES", value_delimiter = ',')]
    accounts: Vec<String>,
    /// These users
    #[arg(short, long, value_name = "NAMES", value_delimiter = ',')]
    users: Vec<String>,
    /// Only the lines of users
    #[arg(short = 'U', long = "Users")]
    only_users: bool,
    /// More fields
    #[arg(short, long)]
    long: bool,
    /// The fields, like Account%30,User,FairShare
    #[arg(short = 'o', long, value_name = "FIELDS")]
    format: Option<String>,
}

pub(crate) async fn run(words: &[OsString]) -> Result<i32> {
    let mut given: Sshare = crate::arguments::parse(words)?;
    let reply = sacctmgr::accounts().await?;
    let is_by_fair_tree = reply.queues.iter().any(|own| own.level_factor.is_some());
    let usual = match (given.long, is_by_fair_tree) {
        (true, true) => &LONG.replace("FairShare", "FairShare,LevelFS"),
        (true, false) => LONG,
        (false, _) => DEFAULT,
    };
    let columns = table::columns(given.format.as_deref().unwrap_or(usual), |name| {
        Ok(vec![
            table::first_named(table::catalogue(COLUMNS), name)
                .with_context(|| format!("Invalid field requested: \"{name}\""))?,
        ])
    })?;
    if given.users.is_empty() && !given.all {
        given
            .users
            .push(ebbtide_host::user_name(nix::unistd::getuid().as_raw()));
    }
    let cpu_seconds = reply
        .queues
        .iter()
        .filter(|queue| queue.parent.is_none())
        .fold(0.0, |sum, queue| sum + queue.cpu_seconds);
    let root = QueueView {
        account: Accounting::ROOT.into(),
        share: 1.0,
        usage: 1.0,
        effective_usage: 1.0,
        factor: 0.5,
        cpu_seconds,
        ..QueueView::default()
    };
    let below = ebbtide_protocol::messages::in_tree_order(&reply.queues)
        .into_iter()
        .map(|(depth, queue)| (depth + 1, queue));
    let is_shown = |(_, queue): &(usize, &QueueView)| match queue.user.as_str() {
        _ if !given.accounts.is_empty() && !given.accounts.contains(&queue.account) => false,
        "" => !given.only_users,
        _ => given.users.is_empty() || given.users.contains(&queue.user),
    };
    let mut text = given.layout.header(&columns);
    let mut shown_above = Vec::new();
    for (depth, queue) in [(0, &root)].into_iter().chain(below).filter(is_shown) {
        shown_above.retain(|&above| above < depth && !given.only_users);
        let associations = reply
            .accounting
            .iter()
            .flat_map(|accounting| &accounting.associations);
        let limits = associations
            .filter(|own| own.account == queue.account && own.user == queue.user)
            .flat_map(|own| &own.limits);
        given
            .layout
            .write(&mut text, &columns, |(name, _)| match name {
                "Account" => " ".repeat(shown_above.len()) + &queue.account,
                "User" => queue.user.clone(),
                "RawShares" | "NormUsage" if depth == 0 => String::new(),
                "RawShares" if queue.follows_parent => "parent".into(),
                "LevelFS" => queue
                    .level_factor
                    .map(|own| format!("{own:.6}"))
                    .unwrap_or_default(),
                "FairShare" if is_by_fair_tree && queue.user.is_empty() => String::new(),
                "RawShares" => queue.weight.to_string(),
                "NormShares" => format!("{:.6}", queue.share),
                "RawUsage" => format!("{:.0}", queue.cpu_seconds),
                "NormUsage" => format!("{:.6}", queue.usage),
                "EffectvUsage" => format!("{:.6}", queue.effective_usage),
                "FairShare" => format!("{:.6}", queue.factor),
                "Cluster" => reply.cluster_name.clone(),
                _ => Setting::named(name)
                    .map(|setting| setting.show(limits.clone()))
                    .unwrap_or_default(),
            });
        shown_above.push(depth);
    }
    printing::print(&text).map(|()| 0)
}
