//! `squeue`

use std::ffi::OsString;

use anyhow::{Context, Result, ensure};
use clap::Parser;
use ebbtide_protocol::messages::request::Kind;
use ebbtide_protocol::messages::{Filter, State, Step};

use crate::jobs::{Job, Selection};
use crate::listing::each_job;
use crate::printing::{self, Printer, Units, or, short_clock, time};
use crate::template::{Field, Template};
use crate::values::{self, States, Targets};
use crate::{arguments, json, variables};

const DEFAULT: &str = "%.18i %.9P %.8j %.8u %.2t %.10M %.6D %R";
const LONG: &str = "%.18i %.9P %.8j %.8u %.8T %.10M %.9l %.6D %R";
const START: &str = "%.18i %.9P %.8j %.8u %.2t %.19S %.6D %20Y %R";
const STEPS: &str = "%.15i %.8j %.9P %.8u %.9M %N";

type Getter = fn(&Job) -> String;

static FIELDS: &[Field<Getter>] = &[
    ('A', "JobID", "JOBID", |job| job.raw_id().to_string()),
    ('a', "Account", "ACCOUNT", |job| {
        or(&job.spec.account, "(null)")
    }),
    ('B', "BatchHost", "EXEC_HOST", |job| {
        job.status
            .shares
            .first()
            .map_or("n/a", |share| &share.node)
            .into()
    }),
    ('b', "tres-per-node", "TRES_PER_NODE", |job| {
        job.gpus_per_node().unwrap_or("N/A".into())
    }),
    ('C', "NumCPUs", "CPUS", |job| job.amounts().cpus.to_string()),
    ('c', "MinCpus", "MIN_CPUS", |job| {
        job.least_cpus().to_string()
    }),
    ('D', "NumNodes", "NODES", |job| {
        job.amounts().nodes.to_string()
    }),
    ('E', "Dependency", "DEPENDENCY", |job| {
        or(&job.dependency(), "(null)")
    }),
    ('e', "EndTime", "END_TIME", |job| {
        time(
            job.end(),
            if job.status.started == 0 {
                "N/A"
            } else {
                "NONE"
            },
        )
    }),
    ('F', "ArrayJobID", "ARRAY_JOB_ID", |job| {
        job.status.submission.to_string()
    }),
    ('f', "Feature", "FEATURES", |job| {
        or(&job.spec.shape().constraint, "(null)")
    }),
    ('G', "GroupID", "GROUP", |job| job.spec.gid.to_string()),
    ('i', "JobArrayID", "JOBID", |job| job.label()),
    ('j', "Name", "NAME", |job| job.spec.name.clone()),
    ('K', "ArrayTaskID", "ARRAY_TASK_ID", |job| job.task_list()),
    ('k', "Comment", "COMMENT", |job| {
        or(&job.spec.comment, "(null)")
    }),
    ('L', "TimeLeft", "TIME_LEFT", |job| {
        job.status.limit.map_or("UNLIMITED".into(), |limit| {
            short_clock(limit - job.status.elapsed(job.now))
        })
    }),
    ('l', "TimeLimit", "TIME_LIMIT", |job| {
        job.status.limit.map_or("UNLIMITED".into(), short_clock)
    }),
    ('M', "TimeUsed", "TIME", |job| {
        short_clock(job.status.elapsed(job.now))
    }),
    ('m', "MinMemory", "MIN_MEMORY", |job| {
        printing::memory(
            job.spec
                .shape()
                .memory_per_node
                .max(job.spec.shape().memory_per_cpu),
        )
    }),
    ('N', "NodeList", "NODELIST", |job| job.status.node_list()),
    ('n', "ReqNodes", "REQ_NODES", |job| {
        job.spec.shape().nodelist.clone()
    }),
    ('o', "Command", "COMMAND", |job| {
        or(&job.spec.command, "(null)")
    }),
    ('P', "Partition", "PARTITION", |job| {
        job.spec.partition.clone()
    }),
    ('q', "QOS", "QOS", |job| or(&job.spec.qos, "(null)")),
    ('R', "ReasonList", "NODELIST(REASON)", nodes_or_reason),
    ('r', "Reason", "REASON", |job| job.reason()),
    ('S', "StartTime", "START_TIME", |job| {
        time(job.start(), "N/A")
    }),
    ('T', "State", "STATE", |job| {
        job.status.state().name().into()
    }),
    ('t', "StateCompact", "ST", |job| job.state_code().into()),
    ('U', "UserID", "UID", |job| job.spec.uid.to_string()),
    ('u', "UserName", "USER", |job| job.spec.user.clone()),
    ('V', "SubmitTime", "SUBMIT_TIME", |job| {
        time(job.status.submitted, "N/A")
    }),
    ('w', "WCKey", "WCKEY", |job| or(&job.spec.wckey, "(null)")),
    ('x', "ExcNodes", "EXC_NODES", |job| {
        job.spec.shape().exclude.clone()
    }),
    ('Y', "SchedNodes", "SCHEDNODES", |_| "(null)".into()),
    ('y', "Nice", "NICE", |job| job.spec.nice.to_string()),
    ('Z', "WorkDir", "WORK_DIR", |job| {
        job.spec.setting().work_dir.clone()
    }),
    ('d', "MinTmpDisk", "MIN_TMP_DISK", |_| "0".into()),
    ('g', "GroupName", "GROUP", |job| job.group()),
    ('H', "Sockets", "SOCKETS_PER_NODE", |_| "*".into()),
    ('h', "OverSubscribe", "OVER_SUBSCRIBE", |job| {
        job.oversubscribe().into()
    }),
    ('I', "Cores", "CORES_PER_SOCKET", |_| "*".into()),
    ('J', "Threads", "THREADS_PER_CORE", |_| "*".into()),
    ('O', "Contiguous", "CONTIGUOUS", |_| "0".into()),
    ('p', "Priority", "PRIORITY", |job| {
        format!("{:.14}", job.priority() as f64 / f64::from(u32::MAX))
    }),
    ('Q', "PriorityLong", "PRIORITY", |job| {
        job.priority().to_string()
    }),
    ('s', "SelectJobInfo", "", |_| String::new()),
    ('v', "Reservation", "RESERVATION", |job| {
        or(&job.spec.reservation, "(null)")
    }),
    ('W', "Licenses", "LICENSES", |job| {
        or(&job.spec.license_list(), "(null)")
    }),
    ('X', "CoreSpec", "CORE_SPEC", |_| "N/A".into()),
    ('z', "SCT", "S:C:T", |_| "*:*:*".into()),
    ('\0', "AccrueTime", "ACCRUE_TIME", |job| {
        time(job.eligible().unwrap_or(0), "N/A")
    }),
    ('\0', "AllocNodes", "ALLOC_NODES", |job| {
        job.spec.submit_host.clone()
    }),
    ('\0', "BatchFlag", "BATCH_FLAG", |job| {
        u8::from(!job.spec.interactive).to_string()
    }),
    ('\0', "Cluster", "CLUSTER", |job| job.cluster.into()),
    ('\0', "cpus-per-task", "CPUS_PER_TASK", |job| {
        job.spec.shape().cpus_per_task.max(1).to_string()
    }),
    ('\0', "Deadline", "DEADLINE", |job| {
        time(job.spec.deadline, "N/A")
    }),
    ('\0', "EligibleTime", "ELIGIBLE_TIME", |job| {
        time(job.eligible().unwrap_or(0), "N/A")
    }),
    ('\0', "exit_code", "EXIT_CODE", |job| {
        printing::wait_status(*job.status.exit()).to_string()
    }),
    ('\0', "Gres", "TRES_PER_NODE", |job| {
        job.gpus_per_node().unwrap_or("N/A".into())
    }),
    ('\0', "NumTasks", "TASKS", |job| {
        job.amounts().tasks.to_string()
    }),
    ('\0', "PendingTime", "PENDING_TIME", |job| {
        ((if job.status.started == 0 {
            job.now
        } else {
            job.status.started
        } - job.status.submitted)
            / 1000)
            .to_string()
    }),
    ('\0', "Requeue", "REQUEUE", |job| {
        u8::from(job.spec.requeue).to_string()
    }),
    ('\0', "RestartCnt", "RESTART_COUNT", |job| {
        job.status.run.to_string()
    }),
    ('\0', "StdErr", "STDERR", |job| job.streams()[0].clone()),
    ('\0', "StdIn", "STDIN", |job| job.streams()[1].clone()),
    ('\0', "StdOut", "STDOUT", |job| job.streams()[2].clone()),
    ('\0', "tres-alloc", "TRES_ALLOC", |job| {
        printing::tres(job.tres(job.amounts(), Units::default()))
    }),
];

type StepGetter = fn(&Job, &Step) -> String;

static STEP_FIELDS: &[Field<StepGetter>] = &[
    ('A', "NumTasks", "TASKS", |_, step| {
        step.parts
            .iter()
            .map(|part| part.tasks)
            .sum::<u32>()
            .to_string()
    }),
    ('i', "StepID", "STEPID", |job, step| {
        format!("{}.{}", job.label(), step.key().step_name())
    }),
    ('j', "StepName", "NAME", |_, step| step.name.clone()),
    ('M', "TimeUsed", "TIME", |job, step| {
        short_clock(job.step_elapsed(step))
    }),
    ('N', "Nodes", "NODELIST", |_, step| step.node_list()),
    ('P', "Partition", "PARTITION", |job, _| {
        job.spec.partition.clone()
    }),
    ('S', "StartTime", "START_TIME", |_, step| {
        time(step.started, "N/A")
    }),
    ('U', "UserID", "UID", |job, _| job.spec.uid.to_string()),
    ('u', "UserName", "USER", |job, _| job.spec.user.clone()),
];

/// List the jobs that are pending or running
#[derive(Parser)]
#[command(name = "squeue")]
pub(crate) struct Squeue {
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
    /// Pending jobs, each with when it is expected to start
    #[arg(long)]
    start: bool,
    /// Columns by letter, like "%.8i %T %j"
    #[arg(short = 'o', long, allow_hyphen_values = true)]
    format: Option<String>,
    /// Columns by name, like JobID:10,State
    #[arg(
        short = 'O',
        long = "Format",
        value_name = "FORMAT",
        conflicts_with = "format"
    )]
    named_format: Option<String>,
    /// The order, by the letters of columns, like P,-Q. A minus reverses one
    #[arg(
        short = 'S',
        long,
        value_name = "LETTERS",
        allow_hyphen_values = true,
        env = "SQUEUE_SORT"
    )]
    sort: Option<String>,
    /// Only jobs in these reservations
    #[arg(short = 'R', long, value_name = "NAMES", value_delimiter = ',')]
    reservation: Vec<String>,
    /// The steps that are running
    #[arg(short, long)]
    steps: bool,
    /// All fields, as JSON
    #[arg(long)]
    json: bool,
}

pub(crate) async fn run(words: &[OsString]) -> Result<i32> {
    let given: Squeue = arguments::parse(&variables::before::<Squeue>(variables::SQUEUE, words)?)?;
    let usual_states = if given.start {
        &State::LIVE[..1]
    } else {
        &State::LIVE[..]
    };
    let filter = Filter {
        targets: given
            .jobs
            .into_iter()
            .flat_map(|targets| targets.0)
            .collect(),
        names: given.name,
        partitions: given.partition,
        reservations: given.reservation,
        steps: given.steps,
        states: given.states.map_or(
            usual_states.iter().map(|&state| state.into()).collect(),
            |states| states.0,
        ),
        ..given.selection.filter(given.nodelist.as_deref())?
    };
    if given.json {
        let mut document = json::Document::begin("openapi/v0.0.38", "jobs");
        list(filter, given.array, |job| document.push(&json::queued(job))).await?;
        return document.finish();
    }
    let letters = given.format.as_deref();
    let names = given.named_format.as_deref();
    let mut printer = Printer::default();
    if given.steps {
        let template = Template::of(STEP_FIELDS, names, letters.unwrap_or(STEPS))?;
        if !given.noheader {
            template.write_header(&mut printer.text);
        }
        let add = |job: &Job| {
            for step in &job.steps {
                template.write_line(
                    &mut printer.text,
                    template
                        .columns
                        .iter()
                        .map(|column| column.field.3(job, step)),
                );
            }
            printer.spill()
        };
        list(filter, given.array, add).await?;
        return printer.finish();
    }
    let usual = match (given.start, given.long) {
        (true, _) => START.into(),
        (_, true) => LONG.into(),
        _ => std::env::var("SQUEUE_FORMAT").unwrap_or(DEFAULT.into()),
    };
    let template = Template::of(FIELDS, names, letters.unwrap_or(&usual))?;
    let order =
        Order::of(
            given
                .sort
                .as_deref()
                .unwrap_or(if given.start { "S" } else { "P,t,-p" }),
        )?;
    // Sorting needs all jobs at once, so only their keys and lines are kept.
    let mut lines = Vec::new();
    let add = |job: &Job| {
        let mut line = String::new();
        template.write_line(
            &mut line,
            template.columns.iter().map(|column| column.field.3(job)),
        );
        lines.push((order.key(job), line.into_boxed_str()));
        Ok(())
    };
    list(filter, given.array, add).await?;
    lines.sort_by(|(one, _), (other, _)| one.cmp(other));
    if given.long && !given.noheader {
        printer.text += &printing::date_line();
    }
    if !given.noheader {
        template.write_header(&mut printer.text);
    }
    for (_, line) in lines {
        printer.text += &line;
        printer.spill()?;
    }
    printer.finish()
}

/// As in Slurm, it is an error to name just one job, if there is none with that id.
async fn list(filter: Filter, expands: bool, visit: impl FnMut(&Job) -> Result<()>) -> Result<()> {
    let only = if let [target] = filter.targets[..] {
        Some(target)
    } else {
        None
    };
    if !each_job(Kind::Queue, filter, expands, visit).await?
        && let Some(target) = only
    {
        ensure!(
            each_job(Kind::Queue, Filter::of(target), false, |_| Ok(())).await?,
            "Invalid job id specified"
        );
    }
    Ok(())
}

/// The fields to sort by, each with whether it is reversed.
struct Order(Vec<(&'static Field<Getter>, bool)>);

impl Order {
    fn of(text: &str) -> Result<Order> {
        let field = |key: &str| {
            let letter = key
                .trim_start_matches(['+', '-'])
                .chars()
                .next()
                .unwrap_or(',');
            let field = FIELDS.iter().find(|field| field.0 == letter);
            Ok((
                field.with_context(|| format!("Invalid sort specification: {key}"))?,
                key.starts_with('-'),
            ))
        };
        text.split(',').map(field).collect::<Result<_>>().map(Order)
    }

    /// Bytes that compare as the jobs should. Numbers and times go by their values, and what is not
    /// known last.
    fn key(&self, job: &Job) -> Box<[u8]> {
        let known = |time: i64| if time == 0 { i64::MAX } else { time };
        let mut key = Vec::new();
        for &(field, is_reversed) in &self.0 {
            let (number, text) = match field.0 {
                'i' => (
                    job.status.submission as i64,
                    format!("{:010}", job.status.task.unwrap_or(0)),
                ),
                'p' | 'Q' => (job.priority() as i64, String::new()),
                'S' => (known(job.start()), String::new()),
                'e' => (known(job.end()), String::new()),
                'l' => (job.status.limit.unwrap_or(i64::MAX), String::new()),
                'M' => (job.status.elapsed(job.now), String::new()),
                _ => Some(field.3(job))
                    .map(|text| (text.parse().unwrap_or(0), text))
                    .unwrap_or_default(),
            };
            let bytes = (number ^ i64::MIN)
                .to_be_bytes()
                .into_iter()
                .chain(text.into_bytes())
                .chain([0]);
            key.extend(bytes.map(|byte| if is_reversed { !byte } else { byte }));
        }
        key.into()
    }
}

fn nodes_or_reason(job: &Job) -> String {
    match job.status.state() {
        _ if job.row.release != 0 => {
            format!("({} until {})", job.reason(), time(job.row.release, ""))
        }
        State::Failed | State::Timeout | State::OutOfMemory | State::NodeFail => {
            format!("({})", job.reason())
        }
        _ => or(&job.status.node_list(), &format!("({})", job.reason())),
    }
}
