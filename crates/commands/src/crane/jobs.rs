//! `cqueue` and `cacct`

use std::collections::VecDeque;
use std::ffi::OsString;
use std::ops::RangeInclusive;

use anyhow::Result;
use clap::{Args, Parser, ValueEnum};
use ebbtide_protocol::messages::request::Kind;
use ebbtide_protocol::messages::{Filter, State, Step};

use super::table::{Field, Style, Table};
use super::{Common, cpus, mebibytes, state_name, time};
use crate::jobs::Job;
use crate::listing::each_job;
use crate::printing::{self, clock, or};
use crate::values::{self, Targets};

#[derive(Clone, Copy, PartialEq, ValueEnum)]
enum JobType {
    Batch,
    Interactive,
    /// No job is of this type.
    Container,
}

#[derive(Args)]
struct Listing {
    #[command(flatten)]
    common: Common,
    /// Only these jobs, like 7,8_2
    #[arg(short, long, value_name = "IDS", value_parser = values::targets)]
    job: Option<Targets>,
    /// Only jobs with these names
    #[arg(short, long, value_name = "NAMES", value_delimiter = ',')]
    name: Vec<String>,
    /// Only these users' jobs
    #[arg(short, long, value_name = "NAMES", value_delimiter = ',')]
    user: Vec<String>,
    /// Only jobs of these accounts
    #[arg(short = 'A', long, value_name = "NAMES", value_delimiter = ',')]
    account: Vec<String>,
    /// Only jobs in these partitions
    #[arg(short, long, value_name = "NAMES", value_delimiter = ',')]
    partition: Vec<String>,
    /// Only jobs of these qualities of service
    #[arg(short, long, value_name = "NAMES", value_delimiter = ',')]
    qos: Vec<String>,
    /// Only jobs in these states, like pending,r
    #[arg(short = 't', long, value_name = "STATES", value_delimiter = ',')]
    state: Vec<String>,
    /// Only jobs on these nodes
    #[arg(short = 'w', long, value_name = "NODES")]
    nodelist: Option<String>,
    /// Only jobs of these types
    #[arg(
        long = "type",
        value_name = "TYPES",
        value_delimiter = ',',
        ignore_case = true
    )]
    types: Vec<JobType>,
    /// The columns, like "%.5j %20n %State"
    #[arg(short = 'o', long)]
    format: Option<String>,
    /// Do not cut a cell at 30 characters
    #[arg(short = 'F', long)]
    full: bool,
    /// Print no heading
    #[arg(short = 'N', long)]
    noheader: bool,
    /// Print so many lines at most. 0 is no limit
    #[arg(short, long, value_name = "N", default_value_t = 1000)]
    max_lines: usize,
}

/// Show the jobs that are pending or running
#[derive(Parser)]
#[command(name = "cqueue")]
pub(super) struct Cqueue {
    #[command(flatten)]
    listing: Listing,
    /// Only your own jobs
    #[arg(long = "self")]
    own: bool,
    /// Only jobs with one of these licences
    #[arg(short = 'L', long, value_name = "NAMES", value_delimiter = ',')]
    licenses: Vec<String>,
    /// Show steps, or only these, like 7.0
    #[arg(short, long, value_name = "IDS", num_args = 0..=1, value_parser = values::targets)]
    step: Option<Option<Targets>>,
    /// Add when each started or is expected to
    #[arg(short = 'S', long)]
    start: bool,
    /// Add each one's deadline
    #[arg(long)]
    deadline: bool,
    /// Show it again every so many seconds
    #[arg(short, long, value_name = "SECONDS")]
    iterate: Option<u32>,
}

/// Show jobs of any age and their steps, the latest first
#[derive(Parser)]
#[command(name = "cacct")]
pub(super) struct Cacct {
    #[command(flatten)]
    listing: Listing,
    /// Only jobs submitted in this period, like 2026-01-01T00:00:00~2026-02-01T00:00:00. One end may be left out
    #[arg(short, long, value_name = "FROM~TO", value_parser = period)]
    submit_time: Option<RangeInclusive<i64>>,
    /// The same for their start
    #[arg(short = 'S', long, value_name = "FROM~TO", value_parser = period)]
    start_time: Option<RangeInclusive<i64>>,
    /// The same for their end
    #[arg(short = 'E', long, value_name = "FROM~TO", value_parser = period)]
    end_time: Option<RangeInclusive<i64>>,
}

fn period(text: &str) -> Result<RangeInclusive<i64>, String> {
    let (from, to) = text
        .split_once('~')
        .ok_or("a period is like FROM~TO, FROM~ or ~TO")?;
    let end = |text: &str, open: i64| {
        if text.is_empty() {
            Ok(open)
        } else {
            values::past_time(text)
        }
    };
    // 0 stands for a time that has not come, and the last second counts whole.
    Ok(end(from, 1)?.max(1)..=end(to, i64::MAX)?.saturating_add(999))
}

/// Of a job, or else of this step of it.
pub(super) type Getter = fn(&Job, Option<&Step>) -> String;

fn type_of(job: &Job) -> JobType {
    if job.spec.interactive {
        JobType::Interactive
    } else {
        JobType::Batch
    }
}

fn node_list(job: &Job, step: Option<&Step>) -> String {
    step.map_or_else(|| job.status.node_list(), Step::node_list)
}

fn id(job: &Job, step: Option<&Step>) -> String {
    step.map_or(job.label(), |step| {
        format!("{}.{}", job.label(), step.key().step_name())
    })
}

/// By the letters of `cqueue`. Those with a blank have only a name.
pub(super) const FIELDS: [Field<Getter>; 36] = [
    ('a', "Account", |job, _| job.spec.account.clone()),
    ('C', "ReqCpus", |job, _| cpus(job.spec.requested().cpus)),
    ('c', "AllocCpus", |job, step| match step {
        Some(step) => cpus(step.parts.iter().map(|part| part.cpus).sum::<u32>()),
        None => cpus(if job.status.started == 0 {
            0
        } else {
            job.amounts().cpus
        }),
    }),
    (' ', "Deadline", |job, _| time(job.spec.deadline)),
    ('E', "EndTime", |job, step| {
        time(step.map_or(job.end(), |step| step.ended))
    }),
    ('e', "ElapsedTime", |job, step| match step {
        Some(step) => clock(job.step_elapsed(step)),
        None if job.status.started == 0 => "-".into(),
        None => clock(job.status.elapsed(job.now)),
    }),
    (' ', "ExitCode", |job, step| {
        step.map_or(job.status.exit(), Step::exit).to_string()
    }),
    ('h', "Held", |job, _| (job.status.hold != 0).to_string()),
    ('i', "StepId", id),
    ('j', "JobId", |job, _| job.label()),
    ('K', "Wckey", |job, _| job.spec.wckey.clone()),
    ('k', "Comment", |job, _| job.spec.comment.clone()),
    ('L', "NodeList", node_list),
    (' ', "NodeListOrReason", |job, step| {
        or(&node_list(job, step), &job.reason())
    }),
    ('l', "TimeLimit", |job, _| {
        job.status.limit.map_or("unlimited".into(), clock)
    }),
    ('M', "ReqMemPerNode", |job, _| {
        mebibytes(job.spec.requested().memory / job.spec.requested().nodes.max(1))
    }),
    ('m', "AllocMemPerNode", |job, _| {
        mebibytes(if job.status.started == 0 {
            0
        } else {
            job.amounts().memory / job.amounts().nodes.max(1)
        })
    }),
    ('N', "NodeNum", |job, step| {
        step.map_or(job.amounts().nodes, |step| step.parts.len() as u64)
            .to_string()
    }),
    ('n', "Name", |job, step| {
        step.map_or(&job.spec.name, |step| &step.name).clone()
    }),
    ('o', "Command", |job, step| {
        step.map_or(&job.spec.command, |step| &step.name).clone()
    }),
    ('P', "Partition", |job, _| job.partitions()),
    ('p', "Priority", |job, _| job.priority().to_string()),
    ('Q', "ReqCpuPerNode", |job, _| cpus(job.least_cpus())),
    ('q', "Qos", |job, _| job.spec.qos.clone()),
    ('R', "Reason", |job, _| {
        if job.status.state() == State::Pending {
            job.reason()
        } else {
            String::new()
        }
    }),
    ('r', "ReqNodes", |job, _| job.spec.shape().nodelist.clone()),
    ('S', "StartTime", |job, step| {
        time(step.map_or(job.start(), |step| step.started))
    }),
    ('s', "SubmitTime", |job, _| time(job.status.submitted)),
    ('T', "JobType", |job, _| {
        if job.spec.interactive {
            "Interactive"
        } else {
            "Batch"
        }
        .into()
    }),
    ('t', "State", |job, step| {
        state_name(step.map_or(job.status.state(), Step::state)).into()
    }),
    ('U', "Uid", |job, _| job.spec.uid.to_string()),
    ('u', "User", |job, _| job.spec.user.clone()),
    ('X', "Exclusive", |job, _| {
        job.spec.shape().exclusive.to_string()
    }),
    ('x', "ExcludeNodes", |job, _| {
        job.spec.shape().exclude.clone()
    }),
    (' ', "SubmitNode", |job, _| job.spec.submit_host.clone()),
    (' ', "Workdir", |job, _| job.spec.setting().work_dir.clone()),
];

/// `cacct` spells a few of them otherwise.
fn history_fields() -> [Field<Getter>; 36] {
    FIELDS.map(|(letter, name, getter)| match name {
        "ElapsedTime" => ('D', name, getter),
        "ExitCode" => ('e', name, getter),
        "JobId" => (letter, name, id as Getter),
        "Name" => (letter, "JobName", getter),
        "Uid" => ('u', name, getter),
        "User" => ('U', "UserName", getter),
        _ => (letter, name, getter),
    })
}

impl Listing {
    fn filter(&self) -> Result<Filter> {
        Ok(Filter {
            targets: self.job.clone().unwrap_or_default().0,
            names: self.name.clone(),
            users: self.user.clone(),
            accounts: self.account.clone(),
            partitions: self.partition.clone(),
            qos: self.qos.clone(),
            states: super::states(&self.state)?,
            nodes: values::node_names(self.nodelist.as_deref())?.unwrap_or_default(),
            ..Filter::default()
        })
    }

    fn has(&self, job: &Job) -> bool {
        self.types.is_empty() || self.types.contains(&type_of(job))
    }

    fn most(&self) -> usize {
        if self.max_lines == 0 {
            usize::MAX
        } else {
            self.max_lines
        }
    }

    fn table(&self, fields: &[Field<Getter>], usual: &[&'static str]) -> Result<Table> {
        self.format.as_ref().map_or_else(
            || Ok(Table::usual(usual)),
            |format| Table::of(fields, format),
        )
    }

    fn print(&self, mut table: Table) -> Result<i32> {
        table.rows.truncate(self.most());
        table.print(Style {
            is_json: self.common.json,
            has_heading: !self.noheader,
            is_full: self.full,
        })
    }
}

/// Those that the filter names, or else all.
pub(super) fn steps_of<'a>(job: &'a Job, filter: &'a Filter) -> impl Iterator<Item = &'a Step> {
    job.steps.iter().copied().filter(|step| {
        let mut named = filter.targets.iter().filter(|own| own.names(&job.status));
        !step.key().is_hook()
            && (filter.targets.is_empty()
                || named.any(|own| own.step.is_none_or(|number| number == step.key().step)))
    })
}

pub(super) async fn queue(words: &[OsString]) -> Result<i32> {
    let given: Cqueue = super::parse(words)?;
    let listing = &given.listing;
    let mut filter = listing.filter()?;
    filter
        .users
        .extend(given.own.then(|| nix::unistd::getuid().to_string()));
    filter.steps = given.step.is_some();
    filter
        .targets
        .extend(given.step.clone().flatten().unwrap_or_default().0);
    let mut usual = match filter.steps {
        true => vec![
            "StepId",
            "JobId",
            "Name",
            "Partition",
            "User",
            "State",
            "ElapsedTime:TIME",
            "NodeList",
        ],
        false => vec![
            "JobId",
            "Partition",
            "Name",
            "User",
            "Account",
            "State:STATUS",
            "JobType:TYPE",
            "ElapsedTime:TIME",
            "TimeLimit",
            "NodeNum:NODES",
            "NodeListOrReason:NODELIST/REASON",
        ],
    };
    usual.extend(given.start.then_some("StartTime"));
    usual.extend(given.deadline.then_some("Deadline"));
    let is_listed = |job: &Job| {
        let has_licence = given
            .licenses
            .iter()
            .any(|name| job.spec.licenses.contains_key(name));
        !job.status.state().is_final()
            && listing.has(job)
            && (given.licenses.is_empty() || has_licence)
    };
    printing::repeat(
        given.iterate.filter(|&seconds| seconds > 0),
        None,
        async || {
            let mut table = listing.table(&FIELDS, &usual)?;
            each_job(Kind::Queue, filter.clone(), false, |job| {
                let steps = steps_of(job, &filter)
                    .filter(|step| !step.state().is_final())
                    .map(Some);
                for step in (!filter.steps)
                    .then_some(None)
                    .into_iter()
                    .chain(steps.filter(|_| filter.steps))
                {
                    if is_listed(job) && table.rows.len() < listing.most() {
                        table
                            .rows
                            .push(table.row(&FIELDS, |value| value(job, step)));
                    }
                }
                Ok(())
            })
            .await?;
            listing.print(table)
        },
    )
    .await
}

pub(super) async fn history(words: &[OsString]) -> Result<i32> {
    let given: Cacct = super::parse(words)?;
    let listing = &given.listing;
    let periods = [&given.submit_time, &given.start_time, &given.end_time];
    let filter = Filter {
        steps: true,
        since: periods
            .into_iter()
            .flatten()
            .map(|period| *period.start())
            .max()
            .unwrap_or(0),
        ..listing.filter()?
    };
    let fields = history_fields();
    let mut table = listing.table(
        &fields,
        &[
            "JobId",
            "JobName",
            "Partition",
            "Account",
            "AllocCpus",
            "State",
            "ExitCode",
        ],
    )?;
    let mut latest = VecDeque::new();
    each_job(Kind::History, filter.clone(), false, |job| {
        let times = [job.status.submitted, job.status.started, job.status.ended];
        let is_within = periods
            .iter()
            .zip(times)
            .all(|(period, time)| period.as_ref().is_none_or(|own| own.contains(&time)));
        if is_within && listing.has(job) {
            let steps: Vec<_> = [None]
                .into_iter()
                .chain(steps_of(job, &filter).map(Some))
                .collect();
            for step in steps.into_iter().rev() {
                latest.push_front(table.row(&fields, |value| value(job, step)));
            }
            latest.truncate(listing.most());
        }
        Ok(())
    })
    .await?;
    table.rows = latest.into();
    listing.print(table)
}
