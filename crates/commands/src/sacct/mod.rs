//! `sacct`

pub(crate) mod fields;

use std::ffi::OsString;

use anyhow::{Context, Result, ensure};
use clap::Parser;
use ebbtide_protocol::messages::request::Kind;
use ebbtide_protocol::messages::{Filter, State};
use itertools::Itertools;

use crate::jobs::{Job, Selection};
use crate::json;
use crate::listing::each_job;
use crate::printing::{self, Printer, Units, or};
use crate::table::{self, Column, Layout};
use crate::values::{self, States, Targets};

const DEFAULT: &str = "JobID,JobName,Partition,Account,AllocCPUS,State,ExitCode";
const BRIEF: &str = "JobID,State,ExitCode";
const ENERGY: &str = "JobID,JobName,Elapsed,State,ConsumedEnergy,EnergySource,Cost,Currency";
const LONG: &str = "JobID,JobIDRaw,JobName,Partition,MaxVMSize,MaxVMSizeNode,MaxVMSizeTask,AveVMSize,MaxRSS,MaxRSSNode,\
    MaxRSSTask,AveRSS,MaxPages,MaxPagesNode,MaxPagesTask,AvePages,MinCPU,MinCPUNode,MinCPUTask,AveCPU,NTasks,AllocCPUS,\
    Elapsed,State,ExitCode,AveCPUFreq,ReqCPUFreqMin,ReqCPUFreqMax,ReqCPUFreqGov,ReqMem,ConsumedEnergy,MaxDiskRead,\
    MaxDiskReadNode,MaxDiskReadTask,AveDiskRead,MaxDiskWrite,MaxDiskWriteNode,MaxDiskWriteTask,AveDiskWrite,ReqTRES,\
    AllocTRES,TRESUsageInAve,TRESUsageInMax,TRESUsageInMaxNode,TRESUsageInMaxTask,TRESUsageInMin,TRESUsageInMinNode,\
    TRESUsageInMinTask,TRESUsageInTot,TRESUsageOutMax,TRESUsageOutMaxNode,TRESUsageOutMaxTask,TRESUsageOutAve,TRESUsageOutTot";

/// List jobs of any age, with their steps, energy and cost
#[derive(Parser)]
#[command(name = "sacct")]
pub(crate) struct Sacct {
    #[command(flatten)]
    selection: Selection,
    /// Everyone's jobs
    #[arg(short, long)]
    allusers: bool,
    /// Only these jobs, whenever they ran
    #[arg(short, long, value_name = "IDS", value_parser = values::targets)]
    jobs: Vec<Targets>,
    /// Only jobs with these names
    #[arg(long, value_name = "NAMES", value_delimiter = ',')]
    name: Vec<String>,
    /// Only jobs in these partitions
    #[arg(short = 'r', long, value_name = "NAMES", value_delimiter = ',')]
    partition: Vec<String>,
    /// Only jobs that were in these states between the two times, which then default to now
    #[arg(short, long, value_name = "STATES", value_parser = values::states)]
    state: Option<States>,
    /// Only jobs on these nodes
    #[arg(short = 'N', long, value_name = "NODES")]
    nodelist: Option<String>,
    /// Only jobs that had not ended by then [default: today, or with --jobs any time]
    #[arg(short = 'S', long, value_name = "TIME", value_parser = values::past_time)]
    starttime: Option<i64>,
    /// Only jobs that were eligible by then
    #[arg(short = 'E', long, value_name = "TIME", value_parser = values::past_time)]
    endtime: Option<i64>,
    /// No steps
    #[arg(short = 'X', long)]
    allocations: bool,
    /// The earlier runs of requeued jobs too
    #[arg(short = 'D', long)]
    duplicates: bool,
    /// The fields, like JobID,JobName%30,Cost, or ALL
    #[arg(short = 'o', long, alias = "fields", value_name = "FIELDS")]
    format: Vec<String>,
    /// List the fields
    #[arg(short = 'e', long)]
    helpformat: bool,
    /// Fewer fields
    #[arg(short, long)]
    brief: bool,
    /// More fields
    #[arg(short, long)]
    long: bool,
    /// Each job's energy and cost
    #[arg(long)]
    energy: bool,
    /// The unit of memory
    #[arg(long, value_name = "UNIT", value_parser = ["K", "M", "G", "T", "P"], ignore_case = true)]
    units: Option<String>,
    /// Give memory in MiB, and what was used of it in KiB
    #[arg(long)]
    noconvert: bool,
    /// Only jobs with these keys
    #[arg(short = 'W', long, value_name = "KEYS", value_delimiter = ',')]
    wckeys: Vec<String>,
    /// Only jobs of these groups
    #[arg(
        short,
        long,
        alias = "gid",
        value_name = "GROUPS",
        value_delimiter = ','
    )]
    group: Vec<String>,
    /// Only jobs that asked for all these features
    #[arg(short = 'C', long, value_name = "FEATURES", value_delimiter = ',')]
    constraints: Vec<String>,
    /// Only jobs with so many nodes, like 2 or 2-8
    #[arg(short = 'i', long, value_name = "N", value_parser = values::nodes)]
    nnodes: Option<(u32, u32)>,
    /// The same for cores
    #[arg(short = 'I', long, value_name = "N", value_parser = values::nodes)]
    ncpus: Option<(u32, u32)>,
    /// Only jobs with these reasons
    #[arg(short = 'R', long, value_name = "REASONS", value_delimiter = ',')]
    reason: Vec<String>,
    /// Only jobs with this time limit or, with --timelimit-max, with at least this
    #[arg(short = 'k', long, value_name = "TIME", value_parser = values::limit)]
    timelimit_min: Option<i64>,
    /// Only jobs with at most this time limit
    #[arg(short = 'K', long, value_name = "TIME", value_parser = values::limit)]
    timelimit_max: Option<i64>,
    /// Cut each job's start and end to the two times
    #[arg(short = 'T', long)]
    truncate: bool,
    /// A line for each task of an array
    #[arg(long)]
    array: bool,
    /// There is only one cluster
    #[arg(short = 'L', long)]
    allclusters: bool,
    /// All fields, as JSON
    #[arg(long)]
    json: bool,
    #[command(flatten)]
    layout: Layout,
}

pub(crate) async fn run(words: &[OsString]) -> Result<i32> {
    let given: Sacct = crate::arguments::parse_aloud(words)?;
    crate::clusters::named_by(given.selection.clusters.as_deref()).await?;
    if given.helpformat {
        let lines = all_columns()
            .map(|(name, _)| format!("{name:<19}"))
            .chunks(4);
        return printing::print(
            &lines
                .into_iter()
                .map(|mut line| line.join(" ") + "\n")
                .join(""),
        )
        .map(|()| 0);
    }
    let presets = [
        (given.long, LONG),
        (given.brief, BRIEF),
        (given.energy, ENERGY),
    ]
    .into_iter()
    .filter(|(is_given, _)| *is_given);
    let format = presets
        .map(|(_, fields)| fields)
        .chain(given.format.iter().map(String::as_str))
        .join(",");
    let columns = table::columns(
        &or(
            &format,
            &std::env::var("SACCT_FORMAT").unwrap_or(DEFAULT.into()),
        ),
        |name| match name {
            "all" => Ok(table::catalogue(fields::SLURM).collect()),
            _ => table::first_named(all_columns(), name)
                .map(|column| vec![column])
                .with_context(|| {
                    format!("Invalid field requested: \"{name}\"; --helpformat lists them")
                }),
        },
    )?;
    let shows_steps = !given.allocations && !given.energy;
    let by_id = !given.jobs.is_empty();
    let now = ebbtide_host::now();
    let states = given.state.clone().unwrap_or_default().0;
    let (since, until) = match (by_id, states.is_empty()) {
        (true, _) => (given.starttime.unwrap_or(0), given.endtime),
        (false, true) => (
            given
                .starttime
                .or(values::past_time("today").ok())
                .unwrap_or(0),
            given.endtime,
        ),
        (false, false) => (
            given.starttime.unwrap_or(now),
            given.endtime.or(given.starttime),
        ),
    };
    ensure!(
        until.is_none_or(|until| since <= until),
        "Start time requested is after end time"
    );
    let mut filter = Filter {
        targets: given
            .jobs
            .iter()
            .flat_map(|targets| targets.0.clone())
            .collect(),
        names: given.name.clone(),
        wckeys: given.wckeys.clone(),
        partitions: given.partition.clone(),
        since,
        until: until.unwrap_or(0),
        steps: shows_steps || columns.iter().any(|(name, _)| name.ends_with("CPU")),
        earlier_runs: given.duplicates,
        ..given.selection.filter(given.nodelist.as_deref())?
    };
    if filter.users.is_empty() && !given.allusers && !by_id && !nix::unistd::getuid().is_root() {
        filter.users.push(nix::unistd::getuid().to_string());
    }
    let until = until.unwrap_or(i64::MAX);
    let is_shown = |job: &Job| {
        // As in Slurm, a job that has yet to become eligible is shown only by its id.
        (by_id || !is_ineligible(job) && job.status.eligible <= until)
            && (states.is_empty() || states.iter().any(|&state| was_in(job, state, since, until)))
            && given.admits(job)
    };
    if given.json {
        let mut document = json::Document::begin("openapi/dbv0.0.38", "jobs");
        let add = |job: &Job| {
            if is_shown(job) {
                document.push(&json::accounted(job))
            } else {
                Ok(())
            }
        };
        each_job(Kind::History, filter, given.array, add).await?;
        return document.finish();
    }
    let mut printer = Printer {
        text: given.layout.header(&columns),
    };
    let units = Units(
        given
            .units
            .as_ref()
            .and_then(|unit| unit.to_uppercase().pop()),
    );
    let add = |job: &Job| {
        if !is_shown(job) {
            return Ok(());
        }
        let truncated = given.truncate.then(|| job.truncated(since, until));
        let job = truncated.as_ref().unwrap_or(job);
        let wants = |step: Option<u32>| {
            !by_id
                || filter.targets.iter().any(|target| {
                    target.names(&job.status) && (target.step.is_none() || target.step == step)
                })
        };
        let units = |name: &str| {
            if given.noconvert && name != "MaxRSS" {
                units.or('M')
            } else {
                units
            }
        };
        if wants(None) {
            given
                .layout
                .write(&mut printer.text, &columns, |(name, _)| {
                    fields::of_job(name, job, units(name))
                });
        }
        for step in job
            .steps
            .iter()
            .filter(|step| shows_steps && wants(Some(step.key().step)))
        {
            given
                .layout
                .write(&mut printer.text, &columns, |(name, _)| {
                    fields::of_step(name, job, step, units(name))
                });
        }
        printer.spill()
    };
    each_job(Kind::History, filter.clone(), given.array, add).await?;
    printer.finish()
}

impl Sacct {
    /// By the conditions that the controller does not know.
    fn admits(&self, job: &Job) -> bool {
        let held = job.amounts();
        let is_within = |range: Option<(u32, u32)>, count: u64| {
            range.is_none_or(|(fewest, most)| (fewest.into()..=most.into()).contains(&count))
        };
        let limit = job.status.limit.unwrap_or(i64::MAX);
        let longest = self
            .timelimit_max
            .or(self.timelimit_min)
            .unwrap_or(i64::MAX);
        let features = job.spec.shape().constraint.split(['&', '|', ',', '(', ')']);
        let is_its_group = |own: &String| *own == job.spec.gid.to_string() || *own == job.group();
        let is_its_reason = |own: &String| own.eq_ignore_ascii_case(&or(&job.status.note, "None"));
        is_within(self.nnodes, held.nodes)
            && is_within(self.ncpus, held.cpus)
            && (self.timelimit_min.unwrap_or(0)..=longest).contains(&limit)
            && self
                .constraints
                .iter()
                .all(|wanted| features.clone().any(|own| own == wanted))
            && (self.group.is_empty() || self.group.iter().any(is_its_group))
            && (self.reason.is_empty() || self.reason.iter().any(is_its_reason))
    }
}

fn all_columns() -> impl Iterator<Item = Column> {
    table::catalogue(fields::SLURM).chain(table::catalogue(fields::OWN))
}

fn is_ineligible(job: &Job) -> bool {
    let dependency = job.spec.dependency();
    let depends =
        (dependency.singleton || !dependency.terms.is_empty()) && !job.status.dependency_met;
    job.status.state() == State::Pending
        && job.status.eligible == 0
        && (depends || job.status.hold != 0 || job.spec.begin > job.now)
}

/// At some time between the two.
fn was_in(job: &Job, state: i32, since: i64, until: i64) -> bool {
    let status = &job.status;
    let or_never = |time: i64| if time == 0 { i64::MAX } else { time };
    match State::try_from(state) {
        Ok(State::Pending) => or_never(status.started).min(or_never(status.ended)) >= since,
        Ok(State::Running) => status.started != 0 && status.started <= until,
        _ => status.state == state && status.ended <= until,
    }
}
