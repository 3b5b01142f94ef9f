//! `sacct`

use std::ffi::OsString;

use anyhow::{Context, Result};
use clap::Parser;
use ebbtide_cluster::Client;
use ebbtide_cluster::protocol::request::Kind;
use ebbtide_cluster::protocol::{Energy, Filter, State, Step};
use itertools::Itertools;

use crate::jobs::{self, Amounts, Job, Selection};
use crate::printing::{self, clock, harmless, or, time};
use crate::values::{self, States, Targets};

const DEFAULT: &str = "JobID,JobName,Partition,Account,AllocCPUS,State,ExitCode";
const BRIEF: &str = "JobID,State,ExitCode";
const ENERGY: &str = "JobID,JobName,Elapsed,State,ConsumedEnergy,EnergySource,Cost,Currency";
const LONG: &str = "JobID,JobIDRaw,JobName,Partition,MaxRSS,TotalCPU,NTasks,AllocCPUS,Elapsed,State,ExitCode,ReqMem,ConsumedEnergy,EnergySource,Cost,Currency,ReqTRES,AllocTRES";

/// Its name, its width (negative to align it left), and its value for a job and for one of its steps.
struct Field(&'static str, i32, fn(&Job) -> String, fn(&Job, &Step) -> String);

const BLANK: fn(&Job, &Step) -> String = |_, _| String::new();

static FIELDS: &[Field] = &[
    Field("Account", 10, |job| job.spec.account.clone(), |job, _| job.spec.account.clone()),
    Field("AllocCPUS", 10, |job| job.amounts().cpus.to_string(), |_, step| amounts(step).cpus.to_string()),
    Field(
        "AllocNodes",
        10,
        |job| job.status.shares.len().to_string(),
        |_, step| step.parts.len().to_string(),
    ),
    Field("AllocTRES", 10, allocated, |job, step| amounts(step).tres(&job.spec.shape().gpu_model)),
    Field("Comment", 14, |job| job.spec.comment.clone(), BLANK),
    Field("Constraints", 19, |job| job.spec.shape().constraint.clone(), BLANK),
    Field("ConsumedEnergy", 14, |job| energy(job, |energy| scaled(energy.joules)), BLANK),
    Field("ConsumedEnergyRaw", 17, |job| energy(job, |energy| format!("{:.0}", energy.joules)), BLANK),
    Field("Cost", 12, |job| energy(job, |energy| energy.cost.map(money).unwrap_or_default()), BLANK),
    Field(
        "CPUTime",
        10,
        |job| clock(elapsed(job) * job.amounts().cpus as i64),
        |job, step| clock(step_elapsed(job, step) * amounts(step).cpus as i64),
    ),
    Field(
        "CPUTimeRAW",
        10,
        |job| (elapsed(job) / 1000 * job.amounts().cpus as i64).to_string(),
        |job, step| (step_elapsed(job, step) / 1000 * amounts(step).cpus as i64).to_string(),
    ),
    Field("Currency", 8, |job| energy(job, |energy| energy.currency.clone()), BLANK),
    Field("Elapsed", 10, |job| clock(elapsed(job)), |job, step| clock(step_elapsed(job, step))),
    Field(
        "ElapsedRaw",
        10,
        |job| (elapsed(job) / 1000).to_string(),
        |job, step| (step_elapsed(job, step) / 1000).to_string(),
    ),
    Field("Eligible", 19, |job| time(eligible(job), "Unknown"), |_, step| time(step.started, "Unknown")),
    Field(
        "End",
        19,
        |job| time(if job.status.state().is_final() { job.status.ended } else { 0 }, "Unknown"),
        |_, step| time(step.ended, "Unknown"),
    ),
    Field(
        "EnergySource",
        12,
        |job| energy(job, |energy| if energy.measured { "measured" } else { "estimated" }.into()),
        BLANK,
    ),
    Field("ExitCode", 8, |job| job.status.exit().to_string(), |_, step| step.exit().to_string()),
    Field("GID", 6, |job| job.spec.gid.to_string(), BLANK),
    Field("JobID", -12, |job| job.label(), |job, step| format!("{}.{}", job.label(), step.key().step_name())),
    Field(
        "JobIDRaw",
        -12,
        |job| job.raw_id().to_string(),
        |job, step| format!("{}.{}", job.raw_id(), step.key().step_name()),
    ),
    Field("JobName", 10, |job| job.spec.name.clone(), |_, step| step.name.clone()),
    Field(
        "MaxRSS",
        10,
        |_| String::new(),
        |_, step| if step.ended == 0 { String::new() } else { format!("{}K", step.max_rss >> 10) },
    ),
    Field("NCPUS", 10, |job| job.amounts().cpus.to_string(), |_, step| amounts(step).cpus.to_string()),
    Field("NNodes", 8, |job| job.amounts().nodes.to_string(), |_, step| step.parts.len().to_string()),
    Field("NodeList", 15, |job| or(&job.status.node_list(), "None assigned"), |_, step| step.node_list()),
    Field("NTasks", 8, |_| String::new(), |_, step| amounts(step).tasks.to_string()),
    Field("Partition", 10, |job| job.spec.partition.clone(), BLANK),
    Field("QOS", 10, |job| job.spec.qos.clone(), BLANK),
    Field("Reason", 22, |job| or(&job.status.note, "None"), |_, step| step.note.clone()),
    Field("ReqCPUS", 8, |job| job.requested().cpus.to_string(), |_, step| amounts(step).cpus.to_string()),
    Field("ReqMem", 10, |job| printing::memory(job.requested().memory), BLANK),
    Field("ReqNodes", 8, |job| job.requested().nodes.to_string(), |_, step| step.parts.len().to_string()),
    Field("ReqTRES", 10, |job| job.requested().tres(&job.spec.shape().gpu_model), BLANK),
    Field("Restarts", 8, |job| job.status.run.to_string(), BLANK),
    Field(
        "Start",
        19,
        |job| time(job.status.started, if job.status.state().is_final() { "None" } else { "Unknown" }),
        |_, step| time(step.started, "Unknown"),
    ),
    Field("State", 10, state, |_, step| step.state().name().into()),
    Field("Submit", 19, |job| time(job.status.submitted, "Unknown"), |_, step| time(step.started, "Unknown")),
    Field("Suspended", 10, |job| clock(job.status.suspended_for), BLANK),
    Field("Timelimit", 10, |job| job.status.limit.map_or("UNLIMITED".into(), clock), BLANK),
    Field(
        "TimelimitRaw",
        12,
        |job| job.status.limit.map_or("UNLIMITED".into(), |limit| ((limit + 59_999) / 60_000).to_string()),
        BLANK,
    ),
    Field(
        "TotalCPU",
        10,
        |job| cpu_time(job.row.steps.iter().map(|step| step.cpu_time).sum()),
        |_, step| cpu_time(step.cpu_time),
    ),
    Field("UID", 6, |job| job.spec.uid.to_string(), BLANK),
    Field("User", 9, |job| job.spec.user.clone(), BLANK),
    Field("WCKey", 10, |job| job.spec.wckey.clone(), BLANK),
    Field("WorkDir", 20, |job| job.spec.setting().work_dir.clone(), BLANK),
];

/// List jobs of any age, with their steps, energy and cost
#[derive(Parser)]
#[command(name = "sacct")]
struct Sacct {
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
    /// Only jobs that are now in these states
    #[arg(short, long, value_name = "STATES", value_parser = values::states)]
    state: Option<States>,
    /// Only jobs on these nodes
    #[arg(short = 'N', long, value_name = "NODES")]
    nodelist: Option<String>,
    /// Only jobs that had not ended by then [default: today]
    #[arg(short = 'S', long, value_name = "TIME", value_parser = values::past_time)]
    starttime: Option<i64>,
    /// Only jobs that were submitted by then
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
    /// No header
    #[arg(short, long)]
    noheader: bool,
    /// A bar after each field
    #[arg(short, long)]
    parsable: bool,
    /// A bar between fields
    #[arg(short = 'P', long)]
    parsable2: bool,
    /// In place of the bar
    #[arg(long, value_name = "TEXT", default_value = "|")]
    delimiter: String,
}

pub(crate) async fn run(words: &[OsString]) -> Result<i32> {
    let given: Sacct = crate::arguments::parse(words)?;
    if given.helpformat {
        return printing::print(&(FIELDS.iter().map(|field| field.0).join("\n") + "\n")).map(|()| 0);
    }
    let presets = [(given.long, LONG), (given.brief, BRIEF), (given.energy, ENERGY)]
        .into_iter()
        .filter(|(is_given, _)| *is_given);
    let columns = columns(&or(
        &presets.map(|(_, fields)| fields).chain(given.format.iter().map(String::as_str)).join(","),
        DEFAULT,
    ))?;
    let layout = Layout {
        delimiter: (given.parsable || given.parsable2).then_some(&given.delimiter),
        has_last: !given.parsable2,
    };
    let shows_steps = !given.allocations && !given.energy;
    let by_id = !given.jobs.is_empty();
    let mut filter = Filter {
        targets: given.jobs.iter().flat_map(|targets| targets.0.clone()).collect(),
        names: given.name,
        partitions: given.partition,
        states: given.state.unwrap_or_default().0,
        since: given.starttime.or(values::past_time("today").ok().filter(|_| !by_id)).unwrap_or(0),
        until: given.endtime.unwrap_or(0),
        steps: shows_steps || columns.iter().any(|(field, _)| field.0 == "TotalCPU"),
        earlier_runs: given.duplicates,
        ..given.selection.filter(given.nodelist.as_deref())?
    };
    if filter.users.is_empty() && !given.allusers && !by_id && !nix::unistd::getuid().is_root() {
        filter.users.push(nix::unistd::getuid().to_string());
    }
    let (reply, mut text) =
        (Client::from_environment()?.list(Kind::History, filter.clone()).await?, String::new());
    if !given.noheader {
        layout
            .write(&mut text, columns.iter().map(|&(field, width)| (layout.heading(field.0, width), width)));
        if layout.delimiter.is_none() {
            layout.write(
                &mut text,
                columns.iter().map(|&(_, width)| ("-".repeat(width.unsigned_abs() as usize), width)),
            );
        }
    }
    // As in Slurm, a job that has yet to become eligible is shown only by its id.
    for job in jobs::of(&reply, false).iter().filter(|job| by_id || !is_ineligible(job)) {
        let wants = |step: Option<u32>| {
            !by_id
                || filter
                    .targets
                    .iter()
                    .any(|target| target.names(job.status) && (target.step.is_none() || target.step == step))
        };
        if wants(None) {
            layout.write(&mut text, columns.iter().map(|&(field, width)| (field.2(job), width)));
        }
        for step in job.row.steps.iter().filter(|step| shows_steps && wants(Some(step.key().step))) {
            layout.write(&mut text, columns.iter().map(|&(field, width)| (field.3(job, step), width)));
        }
    }
    printing::print(&text).map(|()| 0)
}

fn columns(format: &str) -> Result<Vec<(&'static Field, i32)>> {
    let mut columns = Vec::new();
    for entry in format.split([',', ' ']).filter(|entry| !entry.is_empty()) {
        let (name, width) = entry.split_once('%').map_or((entry, None), |(name, width)| (name, Some(width)));
        let width = width
            .map(str::parse::<i16>)
            .transpose()
            .with_context(|| format!("the width in {entry} is not a number"))?;
        let begins = |field: &&Field| field.0.to_lowercase().starts_with(&name.to_lowercase());
        let fields = match name.eq_ignore_ascii_case("all") {
            true => FIELDS.iter().collect(),
            false => vec![FIELDS.iter().find(begins).with_context(|| {
                format!("Invalid field requested: \"{name}\"; --helpformat lists those that are supported")
            })?],
        };
        columns.extend(
            fields
                .into_iter()
                .map(|field| (field, width.filter(|&width| width != 0).map_or(field.1, i32::from))),
        );
    }
    Ok(columns)
}

struct Layout<'a> {
    /// `None` for fixed widths.
    delimiter: Option<&'a String>,
    has_last: bool,
}

impl Layout<'_> {
    /// A heading is cut without a mark.
    fn heading(&self, name: &str, width: i32) -> String {
        name.chars()
            .take(if self.delimiter.is_some() { usize::MAX } else { width.unsigned_abs() as usize })
            .collect()
    }

    fn write(&self, text: &mut String, cells: impl Iterator<Item = (String, i32)>) {
        for (value, width) in cells {
            let (value, room) = (harmless(&value), width.unsigned_abs() as usize);
            *text += &match self.delimiter {
                Some(delimiter) => format!("{value}{delimiter}"),
                None if value.chars().count() > room => format!("{value:.0$}+ ", room - 1),
                None if width < 0 => format!("{value:<room$} "),
                None => format!("{value:>room$} "),
            };
        }
        let surplus = self
            .delimiter
            .filter(|delimiter| !self.has_last && text.ends_with(*delimiter))
            .map_or(0, String::len);
        text.truncate(text.len() - surplus);
        text.push('\n');
    }
}

fn state(job: &Job) -> String {
    match (job.status.state(), job.status.cancelled_by) {
        (State::Cancelled, Some(uid)) => format!("CANCELLED by {uid}"),
        // Tools take any state that they do not know for an end.
        (State::Completing, _) => State::Running.name().into(),
        (state, _) => state.name().into(),
    }
}

fn is_ineligible(job: &Job) -> bool {
    let dependency = job.spec.dependency();
    let depends = (dependency.singleton || !dependency.terms.is_empty()) && !job.status.dependency_met;
    job.status.state() == State::Pending
        && job.status.eligible == 0
        && (depends || job.status.hold != 0 || job.spec.begin > job.now)
}

fn eligible(job: &Job) -> i64 {
    if job.status.eligible == 0 && job.status.state() == State::Pending {
        job.spec.begin
    } else {
        job.status.eligible
    }
}

fn elapsed(job: &Job) -> i64 {
    job.status.elapsed(job.now)
}

fn step_elapsed(job: &Job, step: &Step) -> i64 {
    (if step.ended == 0 { job.now } else { step.ended }) - step.started
}

fn allocated(job: &Job) -> String {
    if job.status.shares.is_empty() { String::new() } else { job.amounts().tres(&job.spec.shape().gpu_model) }
}

fn amounts(step: &Step) -> Amounts {
    step.parts.iter().fold(Amounts::default(), |sum, part| Amounts {
        nodes: sum.nodes + 1,
        tasks: sum.tasks + u64::from(part.tasks),
        cpus: sum.cpus + u64::from(part.cpus),
        gpus: sum.gpus + part.gpus.len() as f64,
        memory: 0,
    })
}

fn energy(job: &Job, show: impl Fn(&Energy) -> String) -> String {
    job.status.energy.as_ref().map(show).unwrap_or_default()
}

/// Like `950`, `12.50K` or `3.20M`.
fn scaled(joules: f64) -> String {
    let unit = [(1e9, 'G'), (1e6, 'M'), (1e3, 'K')].into_iter().find(|&(size, _)| joules >= size);
    unit.map_or(format!("{joules:.0}"), |(size, letter)| format!("{:.2}{letter}", joules / size))
}

/// A short job costs a tiny amount, and many of them add up.
fn money(amount: f64) -> String {
    format!("{amount:.0$}", if amount.abs() < 1.0 { 8 } else { 4 })
}

fn cpu_time(milliseconds: i64) -> String {
    match clock(milliseconds).strip_prefix("00:") {
        Some(minutes) if milliseconds > 0 => format!("{minutes}.{:03}", milliseconds % 1000),
        _ => clock(milliseconds),
    }
}
