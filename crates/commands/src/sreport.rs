//! `sreport`. Each run counts for the part of it that lies within the period.

use std::collections::BTreeMap;
use std::ffi::OsString;
use std::ops::Range;

use anyhow::{Context, Result, bail, ensure};
use clap::Parser;
use ebbtide_protocol::messages::request::Kind;
use ebbtide_protocol::messages::{Accounting, Filter};
use itertools::Itertools;

use crate::jobs::Job;
use crate::listing::each_job;
use crate::printing::{self, time};
use crate::sacctmgr::phrase::{is_short_for, path};
use crate::table::{self, Layout};
use crate::{arguments, clusters, sacctmgr, sinfo, values};

const COLUMNS: &str = "Cluster:9 Account:15 Login:9 Proper_Name:15 Used:10 Energy:12 Cost:12 Allocated:10 Idle:10 Reported:10";
/// Each with its subject, its name and its usual fields.
const REPORTS: [(Report, &str, &str, &str); 5] = [
    (
        Report::Utilization,
        "cluster",
        "utilization",
        "Cluster,Allocated,Idle,Reported,Energy,Cost",
    ),
    (
        Report::ByAccount,
        "cluster",
        "accountutilizationbyuser",
        "Cluster,Account,Login,Proper,Used,Energy",
    ),
    (
        Report::ByUser,
        "cluster",
        "userutilizationbyaccount",
        "Cluster,Login,Proper,Account,Used,Energy",
    ),
    (
        Report::Top,
        "user",
        "topusage",
        "Cluster,Login,Proper,Account,Used,Energy",
    ),
    (Report::Sizes, "job", "sizesbyaccount", "Cluster,Account"),
];

#[derive(Clone, Copy, PartialEq)]
enum Report {
    Utilization,
    ByAccount,
    ByUser,
    Top,
    Sizes,
}

/// Sum up what accounts and users have used
#[derive(Parser)]
#[command(
    name = "sreport",
    after_help = "Reports:
  cluster Utilization | AccountUtilizationByUser | UserUtilizationByAccount
  user TopUsage [TopCount=N] [Group]
  job SizesByAccount [Grouping=50,250,500,1000] [PrintJobCount]

Each takes Start=TIME and End=TIME [default: yesterday], Accounts=NAMES, Users=NAMES and Format=FIELDS."
)]
pub(crate) struct Sreport {
    #[command(flatten)]
    layout: Layout,
    /// Seconds, Minutes, Hours or Percent
    #[arg(short = 't', value_name = "UNIT", default_value = "Minutes")]
    unit: String,
    /// What to count
    #[arg(short = 'T', long, default_value = "cpu", value_parser = ["cpu", "gres/gpu", "mem", "node"])]
    tres: String,
    /// There is only one cluster
    #[arg(short, long = "all_clusters")]
    all_clusters: bool,
    /// Refuse unless this cluster is among these
    #[arg(short = 'M', long, value_name = "NAMES")]
    cluster: Option<String>,
    /// A report, and its conditions
    #[arg(required = true, num_args = 2..)]
    words: Vec<String>,
}

#[derive(Clone, Default)]
struct Sum {
    /// Of the resource.
    seconds: f64,
    joules: f64,
    cost: f64,
    /// The seconds, or else the runs, by the class of their size.
    by_size: BTreeMap<usize, f64>,
}

impl Sum {
    fn add(&mut self, other: &Sum) {
        self.seconds += other.seconds;
        self.joules += other.joules;
        self.cost += other.cost;
        for (&class, amount) in &other.by_size {
            *self.by_size.entry(class).or_default() += amount;
        }
    }
}

/// By account and user. The user is empty for a whole account.
type Sums = BTreeMap<(String, String), Sum>;

struct Conditions {
    period: Range<i64>,
    filter: Filter,
    format: Option<String>,
    top_count: usize,
    joins_accounts: bool,
    /// The cores at which each class of size but the first begins.
    grouping: Vec<u64>,
    counts_jobs: bool,
}

impl Conditions {
    fn of(words: &[String]) -> Result<Conditions> {
        let moment = |text: &str| values::past_time(text).map_err(anyhow::Error::msg);
        let today = moment("today")?;
        let mut own = Conditions {
            period: today - 86_400_000..today,
            filter: Filter {
                earlier_runs: true,
                ..Filter::default()
            },
            format: None,
            top_count: 10,
            joins_accounts: false,
            grouping: vec![50, 250, 500, 1000],
            counts_jobs: false,
        };
        for word in words {
            let (key, value) = word.split_once('=').unwrap_or((word, ""));
            let key = key.to_lowercase();
            let is = |name| is_short_for(&key, &[name]);
            let names = || value.split(',').map(String::from);
            let not_a_number = || format!("{word} needs whole numbers");
            match key.as_str() {
                "group" => own.joins_accounts = true,
                _ if is("start") => own.period.start = moment(value)?,
                _ if is("end") => own.period.end = moment(value)?,
                _ if is("users") => own.filter.users.extend(names()),
                _ if is("accounts") => own
                    .filter
                    .accounts
                    .extend(names().map(|own| own.to_lowercase())),
                _ if is("format") => own.format = Some(value.into()),
                _ if is("topcount") => own.top_count = value.parse().with_context(not_a_number)?,
                _ if is("grouping") => {
                    own.grouping = names()
                        .map(|own| own.parse())
                        .try_collect()
                        .with_context(not_a_number)?
                }
                _ if is("printjobcount") => own.counts_jobs = true,
                _ => bail!("Unknown condition: {word}; --help lists those that are supported"),
            }
        }
        own.grouping.sort_unstable();
        own.period.end = own.period.end.min(ebbtide_host::now());
        ensure!(own.period.start < own.period.end, "the period is empty");
        own.filter.since = own.period.start;
        own.filter.until = own.period.end;
        Ok(own)
    }

    fn sum_of(&self, job: &Job, resource: &str) -> Option<Sum> {
        let run = &job.status;
        let ran = run.started..if run.ended == 0 { job.now } else { run.ended };
        let within = ran.end.min(self.period.end) - ran.start.max(self.period.start);
        if run.started == 0 || within <= 0 {
            return None;
        }
        let part = within as f64 / (ran.end - ran.start) as f64;
        let held = job.amounts();
        let amount = match resource {
            "cpu" => held.cpus as f64,
            "mem" => (held.memory >> 20) as f64,
            "node" => held.nodes as f64,
            _ => held.gpus as f64 / 1000.0,
        };
        let seconds = amount * within as f64 / 1000.0;
        // Each component of a job is listed with the energy of the whole.
        let energy = run
            .energy
            .as_ref()
            .filter(|_| job.component.unwrap_or(0) == 0);
        let class = self.grouping.partition_point(|&first| first <= held.cpus);
        Some(Sum {
            seconds,
            joules: part * energy.map_or(0.0, |own| own.joules),
            cost: part * energy.and_then(|own| own.cost).unwrap_or(0.0),
            by_size: [(class, if self.counts_jobs { 1.0 } else { seconds })].into(),
        })
    }
}

pub(crate) async fn run(words: &[OsString]) -> Result<i32> {
    let given: Sreport = arguments::parse_aloud(words)?;
    let [subject, name] = [0, 1].map(|position| given.words[position].to_lowercase());
    let is_it = |own: &(Report, &str, &str, &str)| {
        own.1.starts_with(&subject) && is_short_for(&name, &[own.2])
    };
    let (report, _, _, usual) = REPORTS.into_iter().find(is_it).with_context(|| {
        format!("the report {subject} {name} is not supported; --help lists those that are")
    })?;
    let mut conditions = Conditions::of(&given.words[2..])?;
    clusters::named_by(given.cluster.as_deref()).await?;
    let reply = sacctmgr::accounts().await?;
    let accounting = reply.accounting.unwrap_or_default();
    let wanted = std::mem::take(&mut conditions.filter.accounts);

    let mut sums = Sums::new();
    let mut all = Sum::default();
    each_job(Kind::History, conditions.filter.clone(), true, |job| {
        let accounts = lineage(&accounting, &job.spec.account);
        let is_wanted = |own: &String| wanted.is_empty() || wanted.contains(own);
        let Some(top) = accounts.iter().rposition(is_wanted) else {
            return Ok(());
        };
        let Some(sum) = conditions.sum_of(job, &given.tres) else {
            return Ok(());
        };
        all.add(&sum);
        let whole = |account: &String| (account.clone(), String::new());
        let own = (job.spec.account.clone(), job.spec.user.clone());
        let keys = match report {
            Report::Utilization => Vec::new(),
            Report::ByAccount => accounts[..=top].iter().map(whole).chain([own]).collect(),
            Report::Top if conditions.joins_accounts => vec![(String::new(), own.1)],
            Report::ByUser | Report::Top => vec![own],
            Report::Sizes => vec![whole(&accounts[top.saturating_sub(1)])],
        };
        keys.into_iter()
            .for_each(|key| sums.entry(key).or_default().add(&sum));
        Ok(())
    })
    .await?;

    let mut rows = sums.into_iter().collect_vec();
    match report {
        Report::Utilization => rows.push((Default::default(), all.clone())),
        Report::ByAccount | Report::Sizes => rows.sort_by_cached_key(|((account, _), _)| {
            lineage(&accounting, account)
                .into_iter()
                .rev()
                .collect_vec()
        }),
        Report::ByUser | Report::Top => {
            rows.sort_by(|one, other| other.1.seconds.total_cmp(&one.1.seconds))
        }
    }
    if report == Report::Top {
        rows.truncate(conditions.top_count);
    }
    let table = Table {
        given: &given,
        cluster: &reply.cluster_name,
        capacity: capacity(&given.tres).await?
            * (conditions.period.end - conditions.period.start) as f64
            / 1000.0,
        conditions: &conditions,
    };
    printing::print(&table.write(report, usual, &rows, &all)?).map(|()| 0)
}

/// The account and those above it. A job in none counts under root.
fn lineage(accounting: &Accounting, account: &str) -> Vec<String> {
    let mut all = accounting.associations.iter();
    match all.find(|own| own.account == account && own.user.is_empty()) {
        Some(own) => path(accounting, own)
            .map(|own| own.account.clone())
            .collect(),
        None => [account, Accounting::ROOT]
            .into_iter()
            .filter(|own| !own.is_empty())
            .map(String::from)
            .collect(),
    }
}

/// Of the nodes that the cluster has now.
async fn capacity(resource: &str) -> Result<f64> {
    let nodes = sinfo::view().await?.nodes;
    let amounts = nodes
        .iter()
        .map(|node| node.hardware())
        .map(|own| match resource {
            "cpu" => own.cpus.into(),
            "mem" => own.memory >> 20,
            "node" => own.cpus.min(1).into(),
            _ => own.gpus.into(),
        });
    Ok(amounts.sum::<u64>() as f64)
}

struct Table<'a> {
    given: &'a Sreport,
    conditions: &'a Conditions,
    cluster: &'a str,
    /// The seconds of the resource that the period had.
    capacity: f64,
}

impl Table<'_> {
    fn write(
        &self,
        report: Report,
        usual: &str,
        rows: &[((String, String), Sum)],
        all: &Sum,
    ) -> Result<String> {
        let Table {
            given, conditions, ..
        } = self;
        let units = [
            ("Seconds", 1.0),
            ("Minutes", 60.0),
            ("Hours", 3600.0),
            ("Percent", self.capacity / 100.0),
        ];
        let is_it =
            |(name, _): &(&str, f64)| name.to_lowercase().starts_with(&given.unit.to_lowercase());
        let (unit, size) = units
            .into_iter()
            .find(is_it)
            .context("-t is Seconds, Minutes, Hours or Percent")?;
        let amount = |seconds: f64| match unit {
            "Percent" => format!("{:.2}%", seconds / size),
            _ => format!("{:.0}", seconds / size),
        };
        let mut columns = table::columns(conditions.format.as_deref().unwrap_or(usual), |name| {
            let column = table::first_named(table::catalogue(COLUMNS), name.trim_end_matches('s'));
            Ok(vec![
                column.with_context(|| format!("Unknown field '{name}'"))?,
            ])
        })?;
        let classes = if report == Report::Sizes {
            self.size_classes()
        } else {
            Vec::new()
        };
        columns.extend(classes.iter().map(|&name| (name, 13)));
        columns.extend((report == Report::Sizes).then_some(("% of cluster", 12)));

        let mut text = String::new();
        if given.layout.has_header() {
            let Range { start, end } = conditions.period;
            let rule = "-".repeat(80);
            let name = given.words[..2].join(" ");
            let period = format!(
                "{} - {} ({} secs)",
                time(start, ""),
                time(end, ""),
                (end - start) / 1000
            );
            text = format!(
                "{rule}\n{name} {period}\nUsage reported in {} {unit}, and energy in joules\n{rule}\n",
                given.tres
            );
        }
        text += &given.layout.header(&columns);
        for ((account, user), sum) in rows {
            given
                .layout
                .write(&mut text, &columns, |(name, _)| match name {
                    "Cluster" => self.cluster.into(),
                    "Account" => account.clone(),
                    "Login" => user.clone(),
                    "Proper_Name" => proper_name(user),
                    "Used" | "Allocated" => amount(sum.seconds),
                    "Idle" => amount((self.capacity - sum.seconds).max(0.0)),
                    "Reported" => amount(self.capacity),
                    "Energy" => format!("{:.0}", sum.joules),
                    "Cost" => format!("{:.2}", sum.cost),
                    "% of cluster" => crate::seff::percentage(sum.seconds, all.seconds),
                    class => {
                        let position = classes.iter().position(|&own| own == class).unwrap_or(0);
                        let own = sum.by_size.get(&position).copied().unwrap_or(0.0);
                        if conditions.counts_jobs {
                            own.to_string()
                        } else {
                            amount(own)
                        }
                    }
                });
        }
        Ok(text)
    }

    fn size_classes(&self) -> Vec<&'static str> {
        let grouping = &self.conditions.grouping;
        let firsts = [0].into_iter().chain(grouping.iter().copied());
        let name = |(position, first): (usize, u64)| match grouping.get(position) {
            Some(next) => format!("{first}-{} CPUs", next.saturating_sub(1)),
            None => format!(">= {first} CPUs"),
        };
        firsts.enumerate().map(|own| &*name(own).leak()).collect()
    }
}

fn proper_name(user: &str) -> String {
    let known = nix::unistd::User::from_name(user).ok().flatten();
    let gecos = known
        .map(|own| own.gecos.to_string_lossy().into_owned())
        .unwrap_or_default();
    gecos.split(',').next().unwrap_or_default().into()
}
