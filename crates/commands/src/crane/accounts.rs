//! `cacctmgr`

use std::ffi::OsString;

use anyhow::{Result, bail, ensure};
use clap::Parser;
use ebbtide_protocol::messages::{Accounting, Association, Limit};
use itertools::Itertools;

use super::table::{Style, Table};
use super::{Common, in_slurms_words, setting};
use crate::printing::{harmless, or};
use crate::sacctmgr::limits::Setting;
use crate::sacctmgr::{self, phrase};

/// Show and change accounts, users and qualities of service
#[derive(Parser)]
#[command(
    name = "cacctmgr",
    after_help = "Commands:
  show account|user|qos [NAMES] [Accounts=NAMES]
  add account NAME [Description=TEXT] [Parent=NAME] [Partition=NAMES] [QosList=NAMES] [DefaultQos=NAME]
  add user NAME Account=NAME [Level=none|operator|admin] [Partition=NAMES]
  add qos NAME [Description=TEXT] [Priority=N] [MaxJobsPerUser=N] [MaxCpusPerUser=N] [MaxTimeLimitPerTask=SECONDS]
  modify account|user|qos where Name=NAME [Account=NAME] [Partition=NAME] set SETTING=VALUE...
  delete account|user|qos NAME [Account=NAME]
  block | unblock account|user NAME [Account=NAME]

Name=NAMES stands for several. The settings are those of add, and AdminLevel, DefaultAccount,
AllowedPartition and AllowedQos (with += and -= too), MaxJobs, MaxSubmitJobs, MaxTres, MaxTresPerJob,
MaxWall and MaxWallPerJob."
)]
pub(super) struct Cacctmgr {
    #[command(flatten)]
    common: Common,
    /// With the name ALL, delete all users of an account
    #[arg(short, long)]
    force: bool,
    /// Show the limits in each partition too
    #[arg(short = 'P', long)]
    partition_limit: bool,
    /// A command, and its arguments
    #[arg(required = true)]
    command: Vec<String>,
}

/// Each with its name in Slurm.
const LIMITS: [(&str, &str); 6] = [
    ("MaxJobs", "GrpJobs"),
    ("MaxSubmitJobs", "GrpSubmitJobs"),
    ("MaxTres", "GrpTRES"),
    ("MaxTresPerJob", "MaxTRES"),
    ("MaxWall", "GrpWall"),
    ("MaxWallPerJob", "MaxWall"),
];

pub(super) async fn run(words: &[OsString]) -> Result<i32> {
    let given: Cacctmgr = super::parse(words)?;
    let [verb, entity, rest @ ..] = &given.command[..] else {
        bail!("a command is like `show account`; --help lists them");
    };
    let (verb, entity) = (verb.to_lowercase(), entity.to_lowercase());
    ensure!(
        ["account", "user", "qos"].contains(&entity.as_str()) && verb != "reset",
        "`{}` is not supported; --help lists what is",
        harmless(&format!("{verb} {entity}"))
    );
    let value_of = |keys: &[&str]| {
        rest.iter()
            .filter_map(|word| setting(word))
            .find(|(key, _)| keys.contains(&key.as_str()))
            .map(|(_, value)| value)
    };
    let is_name = |word: &&String| {
        setting(word).map_or(
            !["where", "set"].contains(&word.to_lowercase().as_str()),
            |(key, _)| key == "name",
        )
    };
    // Beside `Name=`, the word in the name's place means nothing.
    let names = value_of(&["name"]).or(rest.iter().find(is_name).map(String::as_str));
    let account = value_of(&["account", "accounts"]);
    if verb == "show" {
        return show(&given, &entity, names, account).await;
    }
    // An empty list would match all, and nothing asks before the change.
    let conditions = rest
        .iter()
        .take_while(|word| !word.eq_ignore_ascii_case("set"));
    for word in conditions {
        let (key, list) = setting(word).unwrap_or(("name".into(), word));
        let selects = ["name", "account", "partition"]
            .iter()
            .any(|own| own.starts_with(key.trim_end_matches('s')));
        ensure!(
            !selects || list.split(',').all(|name| !name.is_empty()),
            "a {key} is empty"
        );
    }
    ensure!(
        entity == "user" || account.is_none(),
        "Account= is for a user; an account has a Parent="
    );
    let mut words = vec![
        "--immediate".into(),
        verb.replace("unblock", "modify").replace("block", "modify"),
        entity.clone(),
    ];
    match names {
        Some("ALL") if verb == "delete" && entity == "user" => ensure!(
            given.force && account.is_some(),
            "to delete ALL users takes Account=NAME and --force"
        ),
        Some(names) => words.push(format!("Names={names}")),
        None => bail!("name the {entity}"),
    }
    for word in rest.iter().filter(|word| !is_name(word)) {
        words.extend(respelled(word, verb == "add")?);
    }
    if verb.ends_with("block") {
        words.extend(["set".into(), format!("Blocked={}", verb == "block")]);
    }
    sacctmgr::run(&in_slurms_words(words)).await
}

fn respelled(word: &str, is_new: bool) -> Result<Option<String>> {
    let Some((key, value)) = setting(word) else {
        return Ok(Some(word.into()));
    };
    let name = key.trim_end_matches(['+', '-']);
    let sign = &key[name.len()..];
    let limit = LIMITS
        .iter()
        .find(|(own, _)| own.eq_ignore_ascii_case(name));
    Ok(Some(match (name, limit) {
        ("coordinator", _) if value.eq_ignore_ascii_case("false") => return Ok(None),
        ("coordinator", _) => {
            bail!("there are no coordinators here; Level=operator may change all accounts")
        }
        ("partition", _) if is_new => format!("AllowedPartitions={value}"),
        ("allowedpartition", _) => format!("AllowedPartitions{sign}={value}"),
        ("qoslist" | "allowedqos", _) => format!("QOS{sign}={value}"),
        ("level", _) => format!("AdminLevel={value}"),
        ("maxcpusperuser", _) => format!("MaxTRESPerUser=cpu={value}"),
        ("maxtimelimitpertask", _) => format!("MaxWall=0:{value}"),
        (_, Some((_, slurms))) if slurms.ends_with("Wall") => format!("{slurms}=0:{value}"),
        (_, Some((_, slurms))) => format!(
            "{slurms}={}",
            value.replace(':', "=").replace("gres=", "gres/")
        ),
        _ => word.into(),
    }))
}

fn limit(name: &str, limits: &[Limit]) -> String {
    or(
        &Setting::named(name)
            .map(|own| own.show(limits.iter()))
            .unwrap_or_default(),
        "unlimited",
    )
}

async fn show(
    given: &Cacctmgr,
    entity: &str,
    names: Option<&str>,
    accounts: Option<&str>,
) -> Result<i32> {
    let accounting = sacctmgr::accounts().await?.accounting.unwrap_or_default();
    let among = |list: Option<&str>, name: &str| {
        list.is_none_or(|list| list.split(',').any(|own| own.eq_ignore_ascii_case(name)))
    };
    let associations = accounting.associations.iter().filter(|own| match entity {
        "user" => !own.user.is_empty() && among(names, &own.user) && among(accounts, &own.account),
        _ => own.user.is_empty() && among(names, &own.account),
    });
    let mut table = match entity {
        "qos" => Table::usual(&[
            "Name",
            "Description",
            "Priority",
            "MaxJobsPerUser",
            "MaxCpusPerUser",
            "MaxTimeLimitPerTask",
        ]),
        "user" => Table::usual(&[
            "Account",
            "UserName",
            "AdminLevel",
            "AllowedPartition",
            "AllowedQosList",
            "DefaultQos",
            "Blocked",
        ]),
        _ => Table::usual(&[
            "Name",
            "Description",
            "Users",
            "AllowedPartition",
            "AllowedQosList",
            "DefaultQos",
            "Blocked",
        ]),
    };
    table.rows = match entity {
        "qos" => accounting
            .qos
            .iter()
            .filter(|own| among(names, &own.name))
            .map(|own| {
                let limits = ["MaxJobsPerUser", "MaxCpusPerUser", "MaxWall"]
                    .map(|name| limit(name, &own.limits));
                [
                    [
                        own.name.clone(),
                        own.description.clone(),
                        own.priority.to_string(),
                    ],
                    limits,
                ]
                .concat()
            })
            .collect(),
        _ => associations
            .clone()
            .map(|own| row(&accounting, own))
            .collect(),
    };
    if let Some(names) = names {
        ensure!(
            !table.rows.is_empty(),
            "there is no {entity} {}",
            harmless(names)
        );
    }
    let style = || Style {
        is_json: given.common.json,
        has_heading: true,
        is_full: true,
    };
    table.print(style())?;
    if !given.partition_limit || entity == "qos" {
        return Ok(0);
    }
    let mut table = Table::usual(
        &[
            &["Account", "UserName", "Partition"][..],
            &LIMITS.map(|(name, _)| name),
        ]
        .concat(),
    );
    for own in associations {
        for access in own
            .partitions
            .iter()
            .filter(|access| !access.limits.is_empty())
        {
            let limits = LIMITS.map(|(_, name)| limit(name, &access.limits));
            table.rows.push(
                [
                    &[
                        own.account.clone(),
                        own.user.clone(),
                        access.partition.clone(),
                    ][..],
                    &limits,
                ]
                .concat(),
            );
        }
    }
    table.print(style())
}

fn row(accounting: &Accounting, own: &Association) -> Vec<String> {
    let mut row = vec![own.account.clone()];
    match accounting.users.iter().find(|user| user.name == own.user) {
        Some(user) => row.extend([
            user.name.clone(),
            user.level().as_str_name()["LEVEL_".len()..].to_lowercase(),
        ]),
        None => {
            let members = accounting
                .associations
                .iter()
                .filter(|other| other.account == own.account && !other.user.is_empty());
            row.extend([
                own.description.clone(),
                members.map(|other| &other.user).join(","),
            ]);
        }
    }
    let path = || phrase::path(accounting, own);
    let restricted = path().find(|own| {
        !own.partitions.is_empty()
            && own
                .partitions
                .iter()
                .all(|access| !access.partition.is_empty())
    });
    row.extend([
        restricted.map_or("ALL".into(), |own| {
            own.partitions
                .iter()
                .map(|access| &access.partition)
                .join(",")
        }),
        phrase::qos_of(accounting, own).join(","),
        path()
            .map(|own| own.default_qos.clone())
            .find(|name| !name.is_empty())
            .unwrap_or_default(),
        path().any(|own| own.is_blocked).to_string(),
    ]);
    row
}
