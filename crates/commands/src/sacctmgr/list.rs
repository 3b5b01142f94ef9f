//! `sacctmgr list`

use std::borrow::Cow;

use anyhow::{Context, Result};
use ebbtide_protocol::messages::limit::Scope;
use ebbtide_protocol::messages::user::Level;
use ebbtide_protocol::messages::{Accounting, Association, PartitionAccess, Qos};
use itertools::Itertools;

use super::Sacctmgr;
use super::limits::Setting;
use super::phrase::{Entity, Phrase, among, path, qos_of};
use crate::printing::or;
use crate::table::{self, Column};

const COLUMNS: &str = "Account:10 Admin:9 Cluster:10 Def_Acct:10 Def_QOS:9 Descr:20 Flags:40 GraceTime:10 GrpCPUs:8
    GrpCPUMins:11 GrpJobs:7 GrpMem:7 GrpNodes:8 GrpSubmit:9 GrpTRES:13 GrpTRESMins:13 GrpTRESRunMins:13 GrpWall:11
    MaxCPUs:8 MaxCPUMins:11 MaxJobs:7 MaxJobsPA:9 MaxJobsPU:9 MaxNodes:8 MaxSubmit:9 MaxSubmitPA:11 MaxSubmitPU:11
    MaxTRES:13 MaxTRESMins:13 MaxTRESPA:13 MaxTRESPerNode:14 MaxTRESPU:13 MaxWall:11 MinTRES:13 Name:10 Org:20
    ParentName:10 Partition:10 Preempt:10 PreemptExemptTime:19 PreemptMode:11 Priority:10 QOS:20 Share:9 UsageFactor:11
    UsageThres:10 User:10";
/// The names of the columns whose headings are short for them.
const LONG_NAMES: [(&str, &str); 7] = [
    ("adminlevel", "admin"),
    ("defaultaccount", "def_acct"),
    ("defaultqos", "def_qos"),
    ("description", "descr"),
    ("fairshare", "share"),
    ("organization", "org"),
    ("qoslevel", "qos"),
];
const OF_ASSOCIATION: &str = "Cluster,Account,User,Partition,Share,Priority,GrpJobs,GrpTRES,GrpSubmit,GrpWall,GrpTRESMins,\
    MaxJobs,MaxTRES,MaxTRESPerNode,MaxSubmit,MaxWall,MaxTRESMins,QOS,Def_QOS,GrpTRESRunMins";
const WITH_ACCOUNT: &str = "Account,Descr,Org,Cluster,ParentName,User,Share,Priority,GrpJobs,GrpNodes,GrpCPUs,GrpMem,\
    GrpSubmit,GrpWall,GrpCPUMins,MaxJobs,MaxNodes,MaxCPUs,MaxSubmit,MaxWall,MaxCPUMins,QOS,Def_QOS";
const WITH_USER: &str = "User,Def_Acct,Admin,Cluster,Account,Partition,Share,Priority,MaxJobs,MaxNodes,MaxCPUs,MaxSubmit,\
    MaxWall,MaxCPUMins,QOS,Def_QOS";
const OF_QOS: &str = "Name,Priority,GraceTime,Preempt,PreemptExemptTime,PreemptMode,Flags,UsageThres,UsageFactor,GrpTRES,\
    GrpTRESMins,GrpTRESRunMins,GrpJobs,GrpSubmit,GrpWall,MaxTRES,MaxTRESPerNode,MaxTRESMins,MaxWall,MaxTRESPU,MaxJobsPU,\
    MaxSubmitPU,MaxTRESPA,MaxJobsPA,MaxSubmitPA,MinTRES";
const OF_CLUSTER: &str =
    "Cluster,Share,GrpJobs,GrpTRES,GrpSubmit,MaxJobs,MaxTRES,MaxSubmit,MaxWall,QOS,Def_QOS";

pub(super) fn list(
    given: &Sacctmgr,
    mut phrase: Phrase,
    accounting: &Accounting,
    cluster: &str,
) -> Result<String> {
    let mut has = |word: &str| {
        phrase
            .conditions
            .extract_if(.., |(key, own)| {
                key.is_empty() && own.to_lowercase().starts_with(word)
            })
            .count()
            > 0
    };
    let is_tree = has("tree");
    let is_long = has("withassoc") || given.associations;
    let format = phrase.take(&["format"]).join(",");
    let selection = phrase.selection();
    let entity = phrase.entity;
    phrase.ensure_no_conditions()?;
    let usual = match (entity, is_long) {
        (Entity::Account, false) => "Account,Descr,Org",
        (Entity::Account, true) => WITH_ACCOUNT,
        (Entity::User, false) => "User,Def_Acct,Admin",
        (Entity::User, true) => WITH_USER,
        (Entity::Association, _) => OF_ASSOCIATION,
        (Entity::Qos, _) => OF_QOS,
        _ => OF_CLUSTER,
    };
    let columns = table::columns(if format.is_empty() { usual } else { &format }, |name| {
        let column = column(name).with_context(|| format!("Unknown field '{name}'"))?;
        Ok(vec![if is_tree && column.0 == "Account" {
            ("Account", -20)
        } else {
            column
        }])
    })?;
    let mut text = given.layout.header(&columns);
    if entity == Entity::Qos {
        for qos in accounting
            .qos
            .iter()
            .filter(|qos| among(&selection.qos, &qos.name))
        {
            given
                .layout
                .write(&mut text, &columns, |(name, _)| of_qos(name, qos));
        }
        return Ok(text);
    }
    let mut rows = accounting
        .associations
        .iter()
        .filter(|own| selection.has(own))
        .collect_vec();
    match entity {
        Entity::Association => rows.sort_by_cached_key(|own| {
            path(accounting, own)
                .map(|own| (own.user.is_empty(), &own.user, &own.account))
                .collect_vec()
                .into_iter()
                .rev()
                .collect_vec()
        }),
        Entity::Account => {
            rows = rows
                .into_iter()
                .filter(|own| is_long || own.user.is_empty())
                .sorted_by_key(|own| (&own.account, &own.user))
                .collect()
        }
        Entity::User => {
            let own = rows
                .into_iter()
                .filter(|own| !own.user.is_empty())
                .sorted_by_key(|own| &own.user);
            rows = own
                .dedup_by(|one, next| !is_long && one.user == next.user)
                .collect();
        }
        _ => {
            rows = accounting
                .associations
                .iter()
                .filter(|own| own.above().is_empty())
                .collect()
        }
    }
    let shows_partitions = entity == Entity::Association || is_long;
    let rows = rows
        .into_iter()
        .flat_map(|own| by_partition(own, shows_partitions));
    for (own, partition) in rows.filter(|(_, partition)| among(&selection.partitions, partition)) {
        let own = &*own;
        given
            .layout
            .write(&mut text, &columns, |(name, _)| match name {
                "Account" if is_tree => {
                    " ".repeat(path(accounting, own).count() - 1) + &own.account
                }
                "Cluster" => cluster.into(),
                "Partition" => partition.clone(),
                _ => of_association(name, own, accounting),
            });
    }
    Ok(text)
}

/// As Slurm has it, with an association for each of its partitions.
pub(super) fn by_partition(own: &Association, splits: bool) -> Vec<(Cow<'_, Association>, String)> {
    if own.partitions.is_empty() || !splits {
        return vec![(Cow::Borrowed(own), String::new())];
    }
    let there = |access: &PartitionAccess| {
        let mut there = own.clone();
        there.limits.splice(0..0, access.limits.iter().copied());
        if !access.qos.is_empty() {
            there.qos.clone_from(&access.qos);
        }
        there.default_qos = or(&access.default_qos, &own.default_qos);
        (Cow::Owned(there), access.partition.clone())
    };
    own.partitions.iter().map(there).collect()
}

pub(crate) fn share(own: &Association) -> String {
    match own.share {
        ebbtide_site::Association::PARENTS_SHARE => "parent".into(),
        share => share.to_string(),
    }
}

fn column(name: &str) -> Option<Column> {
    let short = name
        .replace("peruser", "pu")
        .replace("peraccount", "pa")
        .replace("submitjobs", "submit")
        .replace("perjob", "")
        .replace("duration", "");
    let short = LONG_NAMES
        .iter()
        .find(|(long, _)| long.starts_with(name))
        .map_or(short.as_str(), |(_, heading)| heading);
    table::first_named(table::catalogue(COLUMNS), name)
        .or_else(|| table::first_named(table::catalogue(COLUMNS), short))
}

fn of_association(name: &str, own: &Association, accounting: &Accounting) -> String {
    let path = path(accounting, own);
    let user = || accounting.users.iter().find(|user| user.name == own.user);
    let account = || path.clone().find(|own| own.user.is_empty()).unwrap_or(own);
    match (name, Setting::named(name)) {
        (_, Some(setting)) if setting.scope() == Scope::Group => setting.show(own.limits.iter()),
        (_, Some(setting)) => setting.show(path.flat_map(|own| &own.limits)),
        ("Account", _) => own.account.clone(),
        ("Admin", _) => match user().map(|user| user.level()) {
            None => "",
            Some(Level::None) => "None",
            Some(Level::Operator) => "Operator",
            Some(Level::Administrator) => "Administrator",
        }
        .into(),
        ("Def_Acct", _) => user()
            .map(|user| user.default_account.clone())
            .unwrap_or_default(),
        ("Def_QOS", _) => path
            .map(|own| own.default_qos.clone())
            .find(|name| !name.is_empty())
            .unwrap_or_default(),
        ("Descr", _) => account().description.clone(),
        ("Org", _) => account().organization.clone(),
        ("ParentName", _) => own.parent.clone(),
        ("QOS", _) => qos_of(accounting, own).join(","),
        ("Share", _) => share(own),
        ("User", _) => own.user.clone(),
        _ => String::new(),
    }
}

fn of_qos(name: &str, qos: &Qos) -> String {
    match name {
        "Name" => qos.name.clone(),
        "Descr" => qos.description.clone(),
        "Priority" => qos.priority.to_string(),
        "Preempt" => qos.preempts.join(","),
        "GraceTime" => "00:00:00".into(),
        "PreemptMode" => "cluster".into(),
        "UsageFactor" => format!("{:.6}", qos.usage_factor.unwrap_or(1.0)),
        _ => Setting::named(name)
            .map(|setting| setting.show(qos.limits.iter()))
            .unwrap_or_default(),
    }
}
