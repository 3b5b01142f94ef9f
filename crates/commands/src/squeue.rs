//! `squeue`

use std::ffi::OsString;

use anyhow::{Result, ensure};
use clap::Parser;
use ebbtide_protocol::messages::request::Kind;
use ebbtide_protocol::messages::{Filter, State, Step, Target};

use crate::jobs::{Job, Selection};
use crate::listing::each_job;
use crate::printing::{self, Printer, Units, or, short_clock, time};
use crate::template::{Field, Order, Template, by_text};
use crate::values::{self, States, Targets};
use crate::{arguments, clusters, json, variables};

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
        printing::memory(least_memory(job))
    }),
    ('N', "NodeList", "NODELIST", |job| job.status.node_list()),
    ('n', "ReqNodes", "REQ_NODES", |job| {
        job.spec.shape().nodelist.clone()
    }),
    ('o', "Command", "COMMAND", |job| {
        or(&job.spec.command, "(null)")
    }),
    ('P', "Partition", "PARTITION", |job| job.partitions()),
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
    ('d', "MinTmpDisk", "MIN_TMP_DISK", |job| job.least_disk()),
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
        job.status.exit().wait_status().to_string()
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
    ('l', "TimeLimit", "TIME_LIMIT", |job, _| {
        job.status.limit.map_or("UNLIMITED".into(), short_clock)
    }),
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
    #[arg(short, long, alias = "job", value_name = "IDS", num_args = 0..=1, value_parser = values::targets)]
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
    /// The steps that are running, or these of them
    #[arg(short, long, value_name = "IDS", num_args = 0..=1, value_parser = values::targets)]
    steps: Option<Vec<Targets>>,
    /// Only jobs that ask for one of these licences
    #[arg(short = 'L', long, value_name = "NAMES", value_delimiter = ',')]
    licenses: Vec<String>,
    /// Only other users' jobs
    #[arg(long)]
    notme: bool,
    /// Give memory in MiB
    #[arg(long)]
    noconvert: bool,
    /// List them again so often
    #[arg(short, long, value_name = "SECONDS", value_parser = values::count)]
    iterate: Option<u32>,
    /// A line for each partition in which a pending job may start
    #[arg(short = 'P', long)]
    priority: bool,
    /// Jobs, if --jobs has none
    #[arg(value_parser = values::targets, hide = true)]
    ids: Vec<Targets>,
    /// All fields, as JSON
    #[arg(long)]
    json: bool,
}

pub(crate) async fn run(words: &[OsString]) -> Result<i32> {
    let given: Squeue =
        arguments::parse_aloud(&variables::before::<Squeue>(variables::SQUEUE, words)?)?;
    let cluster = clusters::named_by(given.selection.clusters.as_deref()).await?;
    let heading = cluster.filter(|_| !given.noheader && !given.json);
    printing::repeat(given.iterate, heading, async || given.show().await).await
}

impl Squeue {
    fn filter(&self) -> Result<Filter> {
        let usual_states = if self.start {
            &State::LIVE[..1]
        } else {
            &State::LIVE[..]
        };
        let named = self
            .jobs
            .iter()
            .chain(&self.ids)
            .chain(self.steps.iter().flatten());
        Ok(Filter {
            targets: named.flat_map(|targets| targets.0.clone()).collect(),
            names: self.name.clone(),
            partitions: self.partition.clone(),
            reservations: self.reservation.clone(),
            steps: self.steps.is_some(),
            states: match &self.states {
                Some(states) => states.0.clone(),
                None => usual_states.iter().map(|&state| state.into()).collect(),
            },
            ..self.selection.filter(self.nodelist.as_deref())?
        })
    }

    async fn each_job(&self, mut visit: impl FnMut(&Job) -> Result<()>) -> Result<()> {
        let own = nix::unistd::getuid().as_raw();
        let is_shown = |job: &Job| {
            let mut licenses = self.licenses.iter();
            (self.licenses.is_empty() || licenses.any(|name| job.spec.licenses.contains_key(name)))
                && !(self.notme && job.spec.uid == own)
        };
        list(self.filter()?, self.array, |job| {
            if is_shown(job) { visit(job) } else { Ok(()) }
        })
        .await
    }

    async fn show(&self) -> Result<i32> {
        if self.json {
            let mut document = json::Document::begin("openapi/v0.0.38", "jobs");
            self.each_job(|job| document.push(&json::queued(job)))
                .await?;
            return document.finish();
        }
        // Sorting needs all jobs at once, so only their keys and lines are kept.
        let mut printer = Printer::default();
        if self.long && !self.noheader {
            printer.text += &printing::date_line();
        }
        let mut lines = match self.steps {
            Some(_) => self.lines_of_steps(&mut printer.text).await?,
            None => self.lines_of_jobs(&mut printer.text).await?,
        };
        lines.sort_by(|(one, _), (other, _)| one.cmp(other));
        for (_, line) in lines {
            printer.text += &line;
            printer.spill()?;
        }
        printer.finish()
    }

    async fn lines_of_jobs(&self, header: &mut String) -> Result<Vec<Line>> {
        let usual = match (self.start, self.long) {
            (true, _) => START.into(),
            (_, true) => LONG.into(),
            _ => std::env::var("SQUEUE_FORMAT").unwrap_or(DEFAULT.into()),
        };
        let template = Template::of(
            FIELDS,
            self.named_format.as_deref(),
            self.format.as_deref().unwrap_or(&usual),
        )?;
        let order = Order::of(
            FIELDS,
            self.sort
                .as_deref()
                .unwrap_or(if self.start { "S" } else { "P,t,-p" }),
        )?;
        if !self.noheader {
            template.write_header(header);
        }
        let mut lines = Vec::new();
        self.each_job(|job| {
            let partitions = job.partitions();
            for partition in partitions.split(|letter| letter == ',' && self.priority) {
                let value = |field: &Field<Getter>| match field.0 {
                    'P' => partition.into(),
                    'm' if self.noconvert => Units(Some('M')).show(least_memory(job)),
                    _ => field.3(job),
                };
                let mut line = String::new();
                template.write_line(
                    &mut line,
                    template.columns.iter().map(|column| value(column.field)),
                );
                let key = order
                    .key(|field| rank_of(field.0, job).unwrap_or_else(|| by_text(value(field))));
                lines.push((key, line.into()));
            }
            Ok(())
        })
        .await?;
        Ok(lines)
    }

    async fn lines_of_steps(&self, header: &mut String) -> Result<Vec<Line>> {
        let template = Template::of(
            STEP_FIELDS,
            self.named_format.as_deref(),
            self.format.as_deref().unwrap_or(STEPS),
        )?;
        let order = Order::of(STEP_FIELDS, self.sort.as_deref().unwrap_or("P,i"))?;
        if !self.noheader {
            template.write_header(header);
        }
        let targets = self.filter()?.targets;
        let mut lines = Vec::new();
        self.each_job(|job| {
            for step in &job.steps {
                let number = step.key().step;
                let names_it = |own: &Target| {
                    own.names(&job.status) && own.step.is_none_or(|own| own == number)
                };
                if !targets.is_empty() && !targets.iter().any(names_it) {
                    continue;
                }
                let mut line = String::new();
                template.write_line(
                    &mut line,
                    template
                        .columns
                        .iter()
                        .map(|column| column.field.3(job, step)),
                );
                let key = order.key(|field| match field.0 {
                    'i' => (job.status.id as i64, format!("{number:010}")),
                    'M' => (job.step_elapsed(step), String::new()),
                    _ => by_text(field.3(job, step)),
                });
                lines.push((key, line.into()));
            }
            Ok(())
        })
        .await?;
        Ok(lines)
    }
}

/// With the key that it is sorted by.
type Line = (Box<[u8]>, Box<str>);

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

/// For the fields that do not sort as their text does. What is not known goes last.
fn rank_of(letter: char, job: &Job) -> Option<(i64, String)> {
    let known = |time: i64| if time == 0 { i64::MAX } else { time };
    let number = match letter {
        'i' => {
            return Some((
                job.status.submission as i64,
                format!("{:010}", job.status.task.unwrap_or(0)),
            ));
        }
        'p' | 'Q' => job.priority() as i64,
        'S' => known(job.start()),
        'e' => known(job.end()),
        'V' => job.status.submitted,
        'l' => job.status.limit.unwrap_or(i64::MAX),
        'L' => job
            .status
            .limit
            .map_or(i64::MAX, |own| own - job.status.elapsed(job.now)),
        'M' => job.status.elapsed(job.now),
        'm' => least_memory(job) as i64,
        _ => return None,
    };
    Some((number, String::new()))
}

fn least_memory(job: &Job) -> u64 {
    let shape = job.spec.shape();
    shape.memory_per_node.max(shape.memory_per_cpu)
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
