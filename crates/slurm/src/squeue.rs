//! `squeue`

use std::ffi::OsString;

use anyhow::{Result, ensure};
use clap::Parser;
use ebbtide_cluster::Client;
use ebbtide_cluster::protocol::request::Kind;
use ebbtide_cluster::protocol::{Filter, State};

use crate::jobs::{self, Job, Selection};
use crate::printing::{self, or, short_clock, time};
use crate::template::{Field, Template};
use crate::values::{self, States, Targets};

const DEFAULT: &str = "%.18i %.9P %.8j %.8u %.2t %.10M %.6D %R";
const LONG: &str = "%.18i %.9P %.8j %.8u %.8T %.10M %.9l %.6D %R";
const START: &str = "%.18i %.9P %.8j %.8u %.2t %.19S %.6D %20Y %R";

type Getter = fn(&Job) -> String;

static FIELDS: &[Field<Getter>] = &[
    ('A', "JobID", "JOBID", |job| job.raw_id().to_string()),
    ('a', "Account", "ACCOUNT", |job| or(&job.spec.account, "(null)")),
    ('B', "BatchHost", "EXEC_HOST", |job| {
        job.status.shares.first().map_or("n/a", |share| &share.node).into()
    }),
    ('b', "tres-per-node", "TRES_PER_NODE", |job| job.gpus_per_node().unwrap_or("N/A".into())),
    ('C', "NumCPUs", "CPUS", |job| job.amounts().cpus.to_string()),
    ('c', "MinCpus", "MIN_CPUS", |job| {
        job.spec.portions.first().map_or(1, |portion| portion.cpus).to_string()
    }),
    ('D', "NumNodes", "NODES", |job| job.amounts().nodes.to_string()),
    ('E', "Dependency", "DEPENDENCY", |job| job.dependency()),
    ('e', "EndTime", "END_TIME", |job| time(job.end(), "N/A")),
    ('F', "ArrayJobID", "ARRAY_JOB_ID", |job| job.status.submission.to_string()),
    ('f', "Feature", "FEATURES", |job| or(&job.spec.shape().constraint, "(null)")),
    ('G', "GroupID", "GROUP", |job| job.spec.gid.to_string()),
    ('i', "JobArrayID", "JOBID", |job| job.label()),
    ('j', "Name", "NAME", |job| job.spec.name.clone()),
    ('K', "ArrayTaskID", "ARRAY_TASK_ID", |job| job.task_list()),
    ('k', "Comment", "COMMENT", |job| or(&job.spec.comment, "(null)")),
    ('L', "TimeLeft", "TIME_LEFT", |job| {
        job.status.limit.map_or("UNLIMITED".into(), |limit| short_clock(limit - job.status.elapsed(job.now)))
    }),
    ('l', "TimeLimit", "TIME_LIMIT", |job| job.status.limit.map_or("UNLIMITED".into(), short_clock)),
    ('M', "TimeUsed", "TIME", |job| short_clock(job.status.elapsed(job.now))),
    ('m', "MinMemory", "MIN_MEMORY", |job| {
        printing::memory(job.spec.shape().memory_per_node.max(job.spec.shape().memory_per_cpu))
    }),
    ('N', "NodeList", "NODELIST", |job| job.status.node_list()),
    ('n', "ReqNodes", "REQ_NODES", |job| job.spec.shape().nodelist.clone()),
    ('o', "Command", "COMMAND", |job| or(&job.spec.command, "(null)")),
    ('P', "Partition", "PARTITION", |job| job.spec.partition.clone()),
    ('q', "QOS", "QOS", |job| or(&job.spec.qos, "(null)")),
    ('R', "ReasonList", "NODELIST(REASON)", nodes_or_reason),
    ('r', "Reason", "REASON", |job| job.reason()),
    ('S', "StartTime", "START_TIME", |job| time(job.start(), "N/A")),
    ('T', "State", "STATE", |job| job.status.state().name().into()),
    ('t', "StateCompact", "ST", |job| job.state_code().into()),
    ('U', "UserID", "UID", |job| job.spec.uid.to_string()),
    ('u', "UserName", "USER", |job| job.spec.user.clone()),
    ('V', "SubmitTime", "SUBMIT_TIME", |job| time(job.status.submitted, "N/A")),
    ('w', "WCKey", "WCKEY", |job| or(&job.spec.wckey, "(null)")),
    ('x', "ExcNodes", "EXC_NODES", |job| job.spec.shape().exclude.clone()),
    ('Y', "SchedNodes", "SCHEDNODES", |_| "(null)".into()),
    ('y', "Nice", "NICE", |job| job.spec.nice.to_string()),
    ('Z', "WorkDir", "WORK_DIR", |job| job.spec.setting().work_dir.clone()),
];

/// List the jobs that are pending or running
#[derive(Parser)]
#[command(name = "squeue")]
struct Squeue {
    #[command(flatten)]
    selection: Selection,
    /// Only these jobs
    #[arg(short, long, alias = "job", value_name = "IDS", value_parser = values::targets)]
    jobs: Vec<Targets>,
    /// Only jobs with these names
    #[arg(short, long, value_name = "NAMES", value_delimiter = ',')]
    name: Vec<String>,
    /// Only jobs in these partitions
    #[arg(short, long, value_name = "NAMES", value_delimiter = ',')]
    partition: Vec<String>,
    /// Only jobs in these states, or `all` for those that have just ended too
    #[arg(short = 't', long, value_name = "STATES", value_parser = values::states)]
    states: Option<States>,
    /// Only jobs on these nodes
    #[arg(short = 'w', long, value_name = "NODES")]
    nodelist: Option<String>,
    /// All partitions, as always
    #[arg(short, long)]
    all: bool,
    /// A line for each task of an array
    #[arg(short = 'r', long)]
    array: bool,
    /// No header
    #[arg(short = 'h', long)]
    noheader: bool,
    /// More columns
    #[arg(short, long)]
    long: bool,
    /// Pending jobs, with the earliest that each is known to start
    #[arg(long)]
    start: bool,
    /// Columns by letter, like "%.8i %T %j"
    #[arg(short = 'o', long, allow_hyphen_values = true)]
    format: Option<String>,
    /// Columns by name, like JobID:10,State
    #[arg(short = 'O', long = "Format", value_name = "FORMAT", conflicts_with = "format")]
    named_format: Option<String>,
}

pub(crate) async fn run(words: &[OsString]) -> Result<i32> {
    let given: Squeue = crate::arguments::parse(words)?;
    let usual = if given.start {
        START
    } else if given.long {
        LONG
    } else {
        DEFAULT
    };
    let template = match (&given.named_format, &given.format) {
        (Some(names), _) => Template::of_names(FIELDS, names)?,
        (_, letters) => Template::of_letters(FIELDS, letters.as_deref().unwrap_or(usual))?,
    };
    let usual_states = if given.start { &State::LIVE[..1] } else { &State::LIVE };
    let filter = Filter {
        targets: given.jobs.into_iter().flat_map(|targets| targets.0).collect(),
        names: given.name,
        partitions: given.partition,
        states: given
            .states
            .map_or(usual_states.iter().map(|&state| state.into()).collect(), |states| states.0),
        ..given.selection.filter(given.nodelist.as_deref())?
    };
    let client = Client::from_environment()?;
    let reply = client.list(Kind::Queue, filter.clone()).await?;
    if let ([target], []) = (&filter.targets[..], &reply.rows[..]) {
        ensure!(
            !client.list(Kind::Queue, Filter::of(*target)).await?.rows.is_empty(),
            "Invalid job id specified"
        );
    }
    let mut jobs = jobs::of(&reply, given.array);
    jobs.sort_by_cached_key(|job| (&job.spec.partition, job.state_code()));
    let mut text = if given.long && !given.noheader { printing::date_line() } else { String::new() };
    if !given.noheader {
        template.write_header(&mut text);
    }
    jobs.iter().for_each(|job| {
        template.write_line(&mut text, template.columns.iter().map(|column| column.field.3(job)))
    });
    printing::print(&text).map(|()| 0)
}

fn nodes_or_reason(job: &Job) -> String {
    match job.status.state() {
        _ if job.row.release != 0 => format!("({} until {})", job.reason(), time(job.row.release, "")),
        State::Failed | State::Timeout | State::OutOfMemory | State::NodeFail => {
            format!("({})", job.reason())
        }
        _ => or(&job.status.node_list(), &format!("({})", job.reason())),
    }
}
