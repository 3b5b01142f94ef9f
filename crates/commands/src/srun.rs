//! `srun`

use std::ffi::OsString;
use std::fs::{File, OpenOptions};
use std::os::unix::ffi::OsStringExt;
use std::time::Duration;

use anyhow::{Context, Result, bail, ensure};
use clap::parser::ValueSource;
use clap::{ArgMatches, Args, Parser};
use ebbtide_protocol::messages::request::Kind;
use ebbtide_protocol::messages::{
    Array, Exit, Filter, Payload, Setting, Shape, State, Step, StepRequest, Target,
};
use ebbtide_protocol::pattern::{self, Names};
use ebbtide_protocol::{Client, Patience};
use itertools::Itertools;

use crate::allocation::Allocation;
use crate::relay::{self, Relay};
use crate::{arguments, options, tell, values, variables};

/// Run tasks as a step of the present job, or else in a new one
#[derive(Parser)]
#[command(name = "srun")]
pub(crate) struct Srun {
    #[command(flatten)]
    tasks: options::Tasks,
    #[command(flatten)]
    job: options::Job,
    #[command(flatten)]
    streams: options::Streams,
    /// Run in this job [default: $SLURM_JOB_ID]
    #[arg(long, value_name = "ID")]
    jobid: Option<u64>,
    /// In a heterogeneous job, the components to run on [default: 0]
    #[arg(long, value_name = "LIST", value_parser = values::array)]
    het_group: Option<Array>,
    /// Begin each line with its task's rank
    #[arg(short, long)]
    label: bool,
    /// Pass output on at once, and not line by line
    #[arg(short, long)]
    unbuffered: bool,
    /// Give the first task a terminal
    #[arg(long, conflicts_with_all = ["label", "output", "error", "input"])]
    pty: bool,
    /// Do not wait for cores that other steps are using
    #[arg(long)]
    overlap: bool,
    /// Take only the cores that are asked for, as a step always does
    #[arg(long)]
    exact: bool,
    /// Stop all tasks when one fails
    #[arg(short = 'K', long, value_name = "0|1", num_args = 0..=1, require_equals = true, default_missing_value = "1")]
    kill_on_bad_exit: Option<u8>,
    /// Tasks are never bound to cores
    #[arg(long, alias = "cpu_bind", value_parser = ["none", "no", "quiet", "q"])]
    cpu_bind: Option<String>,
    /// Tasks get no MPI set-up; start MPI programs with mpirun
    #[arg(long, value_parser = ["none"])]
    mpi: Option<String>,
    /// The command and its arguments
    #[arg(trailing_var_arg = true, required = true)]
    command: Vec<OsString>,
}

pub(crate) async fn run(words: &[OsString]) -> Result<i32> {
    let matches = arguments::matches::<Srun>(words)?;
    let job = matches
        .get_one("jobid")
        .copied()
        .or_else(|| inherited("SLURM_JOB_ID"));
    let table = if job.is_some() {
        variables::SRUN_IN_A_JOB
    } else {
        variables::SRUN
    };
    let given: Srun = arguments::parse(&variables::before::<Srun>(table, words)?)?;
    ensure!(
        !given.command.iter().any(|word| word == ":"),
        "one step cannot run several programs with `:` between them; start each with an srun of its own"
    );
    // A step says how its own tasks lie, which is no wish for the steps that they start.
    let distribution = if inherited::<u32>("SLURM_STEP_ID").is_none() {
        inherited::<String>("SLURM_DISTRIBUTION")
    } else {
        None
    };
    ensure!(
        distribution.is_none_or(|rule| ["", "block"].contains(&rule.as_str())),
        "the variable SLURM_DISTRIBUTION: only block is supported"
    );
    let client = Client::from_environment()?;
    let shape = given.tasks.shape()?;
    let is_exact = given.exact
        || shape.cpus_per_task > 0
        || shape.exclusive && (job.is_some() || shape.tasks > 0);
    if let Some(job) = job {
        let step = StepRequest {
            job,
            shape: Some(step_shape(&given, shape, &matches)?),
            inherited: given.jobid.is_none().then(inherited_size),
            limit: given.tasks.limit(),
            is_exact,
            ..StepRequest::default()
        };
        return Ok(run_step(&client, &given, step).await?.status());
    }
    let spec = given.job.spec(
        &given.tasks,
        Some(&given.streams),
        given.command[0].as_ref(),
    )?;
    given.job.warn("srun");
    let allocation = Allocation::obtain(&client, "srun", spec, given.tasks.quiet).await?;
    let mut attendance = std::pin::pin!(async {
        let _ = allocation.ended().await;
        std::future::pending().await
    });
    let whole_job = Shape {
        cpus_per_task: shape.cpus_per_task,
        gpus_per_task: shape.gpus_per_task,
        ..Shape::default()
    };
    let step = StepRequest {
        job: allocation.job.id,
        shape: Some(whole_job),
        is_exact,
        ..StepRequest::default()
    };
    let outcome = tokio::select! {
        outcome = run_step(&client, &given, step) => outcome,
        never = &mut attendance => never,
    };
    allocation
        .release(*outcome.as_ref().unwrap_or(&Exit { code: 1, signal: 0 }))
        .await?;
    Ok(outcome?.status())
}

fn inherited<T: std::str::FromStr>(variable: &str) -> Option<T> {
    std::env::var(variable).ok()?.parse().ok()
}

fn inherited_gpus(variable: &str) -> u64 {
    inherited::<String>(variable)
        .and_then(|text| values::gpus(&text).ok())
        .map_or(0, |gpus| gpus.thousandths)
}

fn inherited_size() -> Shape {
    Shape {
        tasks: inherited("SLURM_NTASKS").unwrap_or(0),
        tasks_per_node: inherited("SLURM_NTASKS_PER_NODE").unwrap_or(0),
        nodes: inherited("SLURM_JOB_NUM_NODES").unwrap_or(0),
        gpus: inherited_gpus("SLURM_GPUS"),
        gpus_per_node: inherited_gpus("SLURM_GPUS_PER_NODE"),
        ..Shape::default()
    }
}

/// What the options leave open is as the job has it.
fn step_shape(given: &Srun, mut shape: Shape, matches: &ArgMatches) -> Result<Shape> {
    let job_options = options::Job::augment_args(clap::Command::new(""));
    let mut options = job_options.get_arguments();
    if let Some(option) = options.find(|option| {
        matches.value_source(option.get_id().as_str()) == Some(ValueSource::CommandLine)
    }) {
        bail!(
            "the option --{} is for a new job, but this is a step of a running one",
            option.get_long().unwrap_or_default()
        );
    }
    if shape.memory_per_node + shape.memory_per_cpu > 0 {
        tell(
            "srun",
            "warning: a step has no memory limit of its own; its job's applies",
        );
    }
    if given.jobid.is_none() && shape.cpus_per_task == 0 {
        let suffix = given
            .het_group
            .as_ref()
            .map(|groups| format!("_HET_GROUP_{}", groups.indices().join(",")));
        let of_job = inherited(&format!(
            "SLURM_CPUS_PER_TASK{}",
            suffix.unwrap_or_default()
        ));
        shape.cpus_per_task = of_job.unwrap_or(0);
    }
    if given.jobid.is_none()
        && !shape.hides_gpus
        && shape.gpus + shape.gpus_per_node + shape.gpus_per_task == 0
    {
        shape.gpus_per_task = inherited_gpus("SLURM_GPUS_PER_TASK");
    }
    if given.jobid.is_none() && shape.tasks == 0 && shape.tasks_per_node == 0 && shape.nodes > 0 {
        shape.tasks_per_node = inherited("SLURM_NTASKS_PER_NODE").unwrap_or(0);
        let is_whole_job =
            shape.tasks_per_node == 0 && inherited("SLURM_JOB_NUM_NODES") == Some(shape.nodes);
        shape.tasks = if is_whole_job {
            inherited("SLURM_NTASKS").unwrap_or(0)
        } else {
            0
        };
    }
    Ok(shape)
}

/// `sized` says where the step runs and how large it is, and the options give the rest.
async fn run_step(client: &Client, given: &Srun, sized: StepRequest) -> Result<Exit> {
    let job = sized.job;
    let mut setting = given.tasks.setting(Some(&given.streams))?;
    if setting.stderr.is_empty() {
        setting.stderr = setting.stdout.clone();
    }
    // A file for all tasks is written here, so that they cannot overwrite each other.
    let on_nodes = |pattern: &String| {
        if pattern::varies_by_task(pattern) {
            pattern.clone()
        } else {
            String::new()
        }
    };
    let arguments = given
        .command
        .iter()
        .cloned()
        .map(OsString::into_vec)
        .collect();
    let mut environment = given.streams.environment();
    if given.label {
        environment.push(b"SLURM_LABELIO=1".into());
    }
    let request = StepRequest {
        nonce: ebbtide_host::nonce(),
        name: given
            .tasks
            .job_name
            .clone()
            .unwrap_or_else(|| options::base_name(given.command[0].as_ref())),
        setting: Some(Setting {
            stdout: on_nodes(&setting.stdout),
            stderr: on_nodes(&setting.stderr),
            ..setting.clone()
        }),
        payload: Some(Payload {
            script: Vec::new(),
            arguments,
            environment,
        }),
        // A shell is there to start other steps from.
        overlap: given.overlap || given.pty,
        kill_on_bad_exit: given.kill_on_bad_exit.is_some_and(|kill| kill != 0),
        components: given.het_group.iter().flat_map(Array::indices).collect(),
        terminal: given.pty.then(relay::window),
        run: (inherited("SLURM_JOB_ID") == Some(job))
            .then(|| inherited("SLURM_RESTART_COUNT").unwrap_or(0)),
        ..sized
    };
    let mut started =
        std::pin::pin!(client.call(Kind::StartStep(request.into()), Patience::Endless));
    let reply = match tokio::time::timeout(Duration::from_secs(5), &mut started).await {
        Ok(reply) => reply,
        Err(_) => {
            (!given.tasks.quiet).then(|| {
                tell(
                    "srun",
                    format_args!(
                        "a step of job {job} is waiting for other steps, or for the controller"
                    ),
                )
            });
            started.await
        }
    };
    let step = reply
        .with_context(|| format!("Unable to create step for job {job}"))?
        .step
        .unwrap_or_default();
    let several = step.parts.iter().map(|part| part.tasks).sum::<u32>() > 1;
    let relay = Relay {
        client,
        step: &step,
        label: given.label,
        by_line: given.label || several && !given.unbuffered && !given.pty,
    };
    let files = match open_files(client, &step, &setting).await {
        Ok(files) => files,
        Err(error) => return relay.cancel().await.and(Err(error)),
    };
    let step = relay
        .run(files, setting.stdin.is_empty(), given.pty)
        .await?;
    if step.state() == State::NodeFail {
        tell("srun", format_args!("error: Node failure: {}", step.note));
    }
    Ok(
        if step.exit().status() == 0 && step.state() != State::Completed {
            Exit { code: 1, signal: 0 }
        } else {
            *step.exit()
        },
    )
}

/// Those for standard output and standard error that are written here.
async fn open_files(client: &Client, step: &Step, setting: &Setting) -> Result<[Option<File>; 2]> {
    let [output, errors] = [&setting.stdout, &setting.stderr].map(|pattern| {
        Some(pattern).filter(|pattern| !pattern.is_empty() && !pattern::varies_by_task(pattern))
    });
    if output.or(errors).is_none() {
        return Ok([None, None]);
    }
    let reply = client
        .call(
            Kind::Queue(Filter::of(Target::job(step.key().job))),
            Patience::Endless,
        )
        .await?;
    let (job, spec) = reply
        .rows
        .first()
        .zip(reply.specs.values().next())
        .context("the job has gone")?;
    let open = |pattern: &String| {
        let path = Names::new(spec, job.status(), step.key().step).path(&setting.work_dir, pattern);
        let file = OpenOptions::new()
            .append(true)
            .create(true)
            .open(&path)
            .and_then(|file| {
                let is_kept = setting.append
                    || job.status().may_have_run_before()
                    || !file.metadata()?.is_file();
                if is_kept {
                    Ok(file)
                } else {
                    file.set_len(0).map(|()| file)
                }
            });
        file.with_context(|| format!("cannot open {}", path.display()))
    };
    Ok([output.map(open).transpose()?, errors.map(open).transpose()?])
}
