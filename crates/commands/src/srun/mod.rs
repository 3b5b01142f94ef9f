//! `srun`

mod inherited;
mod programs;
mod step;

use std::ffi::OsString;
use std::os::unix::ffi::OsStringExt;
use std::path::Path;

use anyhow::{Result, ensure};
use clap::parser::ValueSource;
use clap::{ArgMatches, Args, Parser};
use ebbtide_protocol::binding::{Binding, CpuRule};
use ebbtide_protocol::messages::launching::Mpi;
use ebbtide_protocol::messages::request::Kind;
use ebbtide_protocol::messages::{
    Array, Exit, Program, Shape, Spec, StepComponent, StepRequest, Submit,
};
use ebbtide_protocol::{Client, Patience};

use crate::allocation::{Allocation, Haste};
use crate::{anatomy, arguments, clusters, launching, options, printing, tell, values, variables};

/// Run tasks as a step of the present job, or else in a new one. A lone colon begins the options and
/// the command of further tasks, on nodes of their own
#[derive(Parser)]
#[command(name = "srun")]
pub(crate) struct Srun {
    #[command(flatten)]
    tasks: options::Tasks,
    #[command(flatten)]
    job: options::Job,
    #[command(flatten)]
    streams: options::Streams,
    #[command(flatten)]
    launching: launching::Options,
    #[command(flatten)]
    haste: Haste,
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
    #[arg(long, alias = "external-launcher")]
    overlap: bool,
    /// The same
    #[arg(short = 's', long)]
    oversubscribe: bool,
    /// Keep to just the cores that are asked for, as with --cpus-per-task
    #[arg(long)]
    exact: bool,
    /// Stop all tasks when one fails [default: only if they use MPI]
    #[arg(short = 'K', long, value_name = "0|1", num_args = 0..=1, require_equals = true, default_missing_value = "1")]
    kill_on_bad_exit: Option<u8>,
    /// Stop all tasks so long after the first has ended. 0 is never
    #[arg(short = 'W', long, value_name = "SECONDS")]
    wait: Option<u32>,
    /// What each task is tied to: threads, cores, sockets, ldoms, map_cpu:LIST, mask_cpu:LIST or none.
    /// With verbose, each says so
    #[arg(long, alias = "cpu_bind", value_name = "RULE", value_parser = anatomy::checked::<Binding<CpuRule>>)]
    cpu_bind: Option<String>,
    /// What is served to MPI programs: pmi2, pmix or none [default: both]
    #[arg(long, value_name = "TYPE")]
    mpi: Option<String>,
    /// The command is a file whose lines each have ranks and their command, like 1-3 worker %t
    #[arg(long)]
    multi_prog: bool,
    /// Leave out so many of the job's first nodes
    #[arg(short, long, value_name = "N")]
    relative: Option<u32>,
    /// Let SLURM_NTASKS and SLURM_NNODES keep the job's values
    #[arg(short = 'E', long)]
    preserve_env: bool,
    /// Copy the program to this path on each node first
    #[arg(long, value_name = "PATH", num_args = 0..=1, require_equals = true, default_missing_value = "./")]
    bcast: Option<String>,
    /// A program to run here before the step
    #[arg(long, value_name = "PROGRAM")]
    prolog: Option<String>,
    /// The same after it
    #[arg(long, value_name = "PROGRAM")]
    epilog: Option<String>,
    /// A program to run before each task. It may print `export NAME=value`, `unset NAME` and `print TEXT`
    #[arg(long, value_name = "PROGRAM")]
    task_prolog: Option<String>,
    /// A program to run after each task
    #[arg(long, value_name = "PROGRAM")]
    task_epilog: Option<String>,
    /// Only check whether a new job would be accepted
    #[arg(long)]
    test_only: bool,
    /// The command and its arguments
    #[arg(trailing_var_arg = true)]
    command: Vec<OsString>,
}

pub(crate) async fn run(words: &[OsString]) -> Result<i32> {
    let components: Vec<_> = words.split(|word| word == ":").collect();
    let matches = arguments::matches::<Srun>(components[0])?;
    let job = matches
        .get_one("jobid")
        .copied()
        .or_else(|| inherited::value("SLURM_JOB_ID"));
    let mut all = components
        .iter()
        .map(|own| read(own, job.is_some()))
        .collect::<Result<Vec<_>>>()?;
    if all[0].mpi.as_deref() == Some("list") {
        return printing::print("MPI plugin types are...\n\tnone\n\tpmi2\n\tpmix\n").map(|()| 0);
    }
    // As in Slurm, a component without a command runs the next one's.
    for position in (1..all.len()).rev() {
        if all[position - 1].command.is_empty() {
            all[position - 1].command = all[position].command.clone();
        }
    }
    check(&all)?;
    let client = Client::from_environment()?;
    let exit = match job {
        Some(job) => {
            warn_of_job_options(&matches);
            ensure!(
                !all[0].test_only,
                "--test-only is for a new job, but this is a step of a running one"
            );
            step::run(&client, &all, in_job(job, &all)?).await?
        }
        None => run_in_new_job(&client, &all).await?,
    };
    Ok(exit.status())
}

fn read(words: &[OsString], is_in_a_job: bool) -> Result<Srun> {
    let table = if is_in_a_job {
        variables::SRUN_IN_A_JOB
    } else {
        variables::SRUN
    };
    let words = variables::before::<Srun>(table, words)?;
    arguments::parse_aloud(&[inherited::distribution(is_in_a_job), words].concat())
}

fn check(all: &[Srun]) -> Result<()> {
    let first = &all[0];
    ensure!(
        all.iter().all(|own| !own.command.is_empty()),
        "No command given to execute."
    );
    let usual: Srun = arguments::parse(&[])?;
    for own in &all[1..] {
        ensure!(
            [&first.streams.input, &None].contains(&&own.streams.input)
                && [&first.launching, &usual.launching].contains(&&own.launching)
                && [&first.cpu_bind, &None].contains(&&own.cpu_bind)
                && !first.multi_prog
                && !own.multi_prog,
            "the programs of one step share the first one's input, binding and container"
        );
    }
    Ok(())
}

/// Scripts repeat them, and Slurm passes over them.
fn warn_of_job_options(matches: &ArgMatches) {
    for option in options::Job::augment_args(clap::Command::new("")).get_arguments() {
        if matches.value_source(option.get_id().as_str()) == Some(ValueSource::CommandLine) {
            let name = option.get_long().unwrap_or_default();
            tell(
                "srun",
                format_args!("warning: --{name} is for a new job, and has no effect on a step"),
            );
        }
    }
}

fn in_job(job: u64, all: &[Srun]) -> Result<StepRequest> {
    let is_heterogeneous = inherited::value::<u32>("SLURM_HET_SIZE").is_some();
    let mut components = Vec::new();
    for (position, own) in (0..).zip(all) {
        let groups: Vec<u32> = match &own.het_group {
            Some(groups) => groups.indices().collect(),
            None if is_heterogeneous && all.len() > 1 => vec![position],
            None => Vec::new(),
        };
        let mut shape = own.tasks.shape()?;
        if shape.memory_per_node + shape.memory_per_cpu > 0 {
            tell(
                "srun",
                "warning: a step has no memory limit of its own; its job's applies",
            );
        }
        if own.jobid.is_none() {
            inherited::fill(&mut shape, &groups);
        }
        components.push(StepComponent {
            shape: Some(shape),
            components: groups,
        });
    }
    let first = components.remove(0);
    let shape = all[0].tasks.shape()?;
    Ok(StepRequest {
        job,
        shape: first.shape,
        components: first.components,
        others: components,
        inherited: all[0].jobid.is_none().then(inherited::size),
        limit: all[0].tasks.limit(),
        is_exact: all[0].exact || shape.cpus_per_task > 0 || shape.exclusive,
        ..StepRequest::default()
    })
}

async fn run_in_new_job(client: &Client, all: &[Srun]) -> Result<Exit> {
    let given = &all[0];
    clusters::named_by(given.job.clusters.as_deref()).await?;
    let others = all[1..]
        .iter()
        .map(|own| given.job.shape_of_another(&own.job, &own.tasks));
    let spec = Spec {
        components: others.collect::<Result<_>>()?,
        ..given.job.spec(
            &given.tasks,
            Some(&given.streams),
            given.command[0].as_ref(),
        )?
    };
    if given.test_only {
        let submit = Submit {
            spec: Some(spec),
            payload: None,
            test_only: true,
        };
        client
            .call(Kind::Submit(submit.into()), Patience::Brief)
            .await?;
        tell("srun", "the job would be accepted");
        return Ok(Exit::default());
    }
    let shape = spec.shape();
    let is_exact = given.exact || shape.cpus_per_task > 0 || shape.exclusive && shape.tasks > 0;
    let follows_list = given.tasks.anatomy.spread().nodes.follows_list;
    let all_of = |(group, shape): (u32, &Shape)| StepComponent {
        shape: Some(Shape {
            cpus_per_task: shape.cpus_per_task,
            gpus_per_task: shape.gpus_per_task,
            threads_per_core: shape.threads_per_core,
            tasks_per_core: shape.tasks_per_core,
            variables: shape.variables.clone(),
            nodelist: if follows_list {
                shape.nodelist.clone()
            } else {
                String::new()
            },
            ..Shape::default()
        }),
        components: vec![group],
    };
    let mut components: Vec<_> = (0..).zip(spec.shapes()).map(all_of).collect();
    let allocation = Allocation::obtain(
        client,
        "srun",
        spec,
        given.tasks.quiet,
        given.haste.patience(),
    )
    .await?;
    let mut attendance = std::pin::pin!(async {
        let _ = allocation.ended().await;
        std::future::pending().await
    });
    let request = StepRequest {
        job: allocation.job.id,
        shape: components.remove(0).shape,
        others: components,
        is_exact,
        ..StepRequest::default()
    };
    let outcome = tokio::select! {
        outcome = step::run(client, all, request) => outcome,
        never = &mut attendance => never,
    };
    allocation
        .release(*outcome.as_ref().unwrap_or(&Exit { code: 1, signal: 0 }))
        .await?;
    outcome
}

impl Srun {
    fn mpi(&self) -> Result<Mpi> {
        Ok(match self.mpi.as_deref() {
            None => Mpi::Any,
            Some("none") => Mpi::None,
            Some("pmi2") => Mpi::Pmi2,
            // Sites name one of its versions, and the node has whichever it has.
            Some(name) if name.starts_with("pmix") => Mpi::Pmix,
            Some(name) => anyhow::bail!("Invalid MPI type '{name}'; there are pmi2, pmix and none"),
        })
    }

    fn arguments(&self) -> Vec<Vec<u8>> {
        self.command
            .iter()
            .cloned()
            .map(OsString::into_vec)
            .collect()
    }

    /// Empty if all its tasks run its command.
    fn programs(all: &[Srun]) -> Result<Vec<Program>> {
        let whole = |own: &Srun| Program {
            ranks: None,
            arguments: own.arguments(),
            environment: match own.streams.export == all[0].streams.export {
                true => Vec::new(),
                false => own.streams.environment(false),
            },
        };
        match all {
            [only] if only.multi_prog => {
                programs::read(Path::new(&only.command[0]), &only.arguments()[1..])
            }
            [_] => Ok(Vec::new()),
            _ => Ok(all.iter().map(whole).collect()),
        }
    }
}
