//! Starts one step, and sees it to its end.

use std::fs::{File, OpenOptions};
use std::io;
use std::os::fd::AsFd;
use std::path::Path;
use std::time::Duration;

use anyhow::{Context, Result, bail};
use ebbtide_protocol::messages::request::Kind;
use ebbtide_protocol::messages::{
    Exit, Filter, Launching, Payload, Setting, Spread, State, Step, StepRequest, Target,
};
use ebbtide_protocol::pattern::{self, Names};
use ebbtide_protocol::{Client, Patience};
use prost::Message;

use super::{Srun, inherited};
use crate::relay::{self, Relay};
use crate::verdict::Verdict;
use crate::{options, sbcast, tell};

/// `sized` says where the step runs and how large it is, and the options give the rest.
pub(super) async fn run(client: &Client, all: &[Srun], sized: StepRequest) -> Result<Exit> {
    let given = &all[0];
    let input_rank = given
        .streams
        .input
        .as_ref()
        .and_then(|own| own.parse().ok());
    let settings = settings(all)?;
    let setting = &settings[0];
    let mut request = request(all, setting, input_rank, sized)?;
    if let (Some(place), Some(payload)) = (&given.bcast, &mut request.payload) {
        let copy = sbcast::copy_program(request.job, given.command[0].as_ref(), place).await?;
        payload.arguments[0] = copy.into_bytes();
    }
    run_here(given.prolog.as_deref(), given).await?;
    let step = start(client, given, request).await?;
    let relay = Relay {
        client,
        step: &step,
        label: given.label,
        by_line: given.label || step.task_count() > 1 && !given.unbuffered && !given.pty,
    };
    let mut files = Vec::new();
    for own in &settings {
        match open_files(client, &step, own).await {
            Ok(own) => files.push(own),
            Err(error) => return relay.cancel().await.and(Err(error)),
        }
    }
    let wait = given
        .wait
        .filter(|&seconds| seconds > 0)
        .map(|own| Duration::from_secs(own.into()));
    let mut verdict = Verdict::new(
        wait,
        given.kill_on_bad_exit.is_none() && given.wait.is_none(),
    );
    let step = relay
        .run(files, setting.stdin.is_empty(), given.pty, &mut verdict)
        .await?;
    if step.state() == State::NodeFail {
        tell("srun", format_args!("error: Node failure: {}", step.note));
    }
    run_here(given.epilog.as_deref(), given).await?;
    Ok(match verdict.exit.unwrap_or(*step.exit()) {
        exit if exit.status() == 0 && step.state() != State::Completed => {
            Exit { code: 1, signal: 0 }
        }
        exit => exit,
    })
}

/// One for each program. One that names no file has those of the first.
fn settings(all: &[Srun]) -> Result<Vec<Setting>> {
    let mut settings: Vec<Setting> = Vec::new();
    for given in all {
        let mut setting = given.tasks.setting(Some(&given.streams))?;
        if setting.stdin.parse::<u32>().is_ok()
            || pattern::standard_stream(setting.stdin.as_ref()).is_some()
        {
            setting.stdin.clear();
        }
        for stream in [&mut setting.stdin, &mut setting.stdout, &mut setting.stderr] {
            if stream == "all" {
                stream.clear();
            }
        }
        if setting.stderr.is_empty() {
            setting.stderr = setting.stdout.clone();
        }
        match settings.first() {
            Some(first) if setting.stderr.is_empty() => setting = first.clone(),
            Some(first) => {
                for (own, other) in [
                    (&setting.stdout, &first.stdout),
                    (&setting.stderr, &first.stderr),
                ] {
                    anyhow::ensure!(
                        own == other
                            || !pattern::varies_by_task(own) && !pattern::varies_by_task(other),
                        "a name with %t, %n or %N must be the same for all the programs of a step"
                    );
                }
            }
            None => {}
        }
        settings.push(setting);
    }
    Ok(settings)
}

fn request(
    all: &[Srun],
    setting: &Setting,
    input_rank: Option<u32>,
    sized: StepRequest,
) -> Result<StepRequest> {
    let given = &all[0];
    let anatomy = &given.tasks.anatomy;
    let text = |option: &Option<String>| option.clone().unwrap_or_default();
    let launching = Launching {
        cpu_bind: text(&given.cpu_bind),
        memory_bind: text(&anatomy.mem_bind),
        gpu_bind: text(&anatomy.gpu_bind()),
        distribution: text(&anatomy.distribution),
        mpi: given.mpi()?.into(),
        secret: ebbtide_host::random::<32>().into(),
        programs: Srun::programs(all)?,
        task_prolog: text(&given.task_prolog),
        task_epilog: text(&given.task_epilog),
        input_rank,
        keeps_size: given.preserve_env,
        ..given.launching.launching()?
    };
    let mut environment = given.streams.environment(false);
    if given.label {
        environment.push(b"SLURM_LABELIO=1".into());
    }
    // A file for all tasks is written here, so that they cannot overwrite each other.
    let on_nodes = |pattern: &String| match pattern::varies_by_task(pattern) {
        true => pattern.clone(),
        false => String::new(),
    };
    let name = given.tasks.job_name.clone();
    Ok(StepRequest {
        nonce: ebbtide_host::nonce(),
        name: name.unwrap_or_else(|| options::base_name(given.command[0].as_ref())),
        setting: Some(Setting {
            stdout: on_nodes(&setting.stdout),
            stderr: on_nodes(&setting.stderr),
            ..setting.clone()
        }),
        payload: Some(Payload {
            script: Vec::new(),
            arguments: given.arguments(),
            environment,
            launching: launching.encode_to_vec(),
        }),
        spread: Some(Spread {
            skips: given.relative.unwrap_or(0),
            ..anatomy.spread().nodes
        }),
        // A shell is there to start other steps from.
        overlap: given.overlap || given.oversubscribe || given.pty,
        kill_on_bad_exit: given.kill_on_bad_exit.is_some_and(|kill| kill != 0),
        terminal: given.pty.then(relay::window),
        run: (inherited::value("SLURM_JOB_ID") == Some(sized.job))
            .then(|| inherited::value("SLURM_RESTART_COUNT").unwrap_or(0)),
        ..sized
    })
}

async fn start(client: &Client, given: &Srun, request: StepRequest) -> Result<Step> {
    let job = request.job;
    let cannot = || format!("Unable to create step for job {job}");
    let mut started =
        std::pin::pin!(client.call(Kind::StartStep(request.into()), Patience::Endless));
    let patience = given.haste.patience();
    let reply = match tokio::time::timeout(patience.unwrap_or(Duration::from_secs(5)), &mut started)
        .await
    {
        Ok(reply) => reply,
        Err(_) if patience.is_some() => bail!("{}: Requested nodes are busy", cannot()),
        Err(_) if given.tasks.quiet => started.await,
        Err(_) => {
            tell(
                "srun",
                format_args!(
                    "a step of job {job} is waiting for other steps, or for the controller"
                ),
            );
            started.await
        }
    };
    Ok(reply.with_context(cannot)?.step.unwrap_or_default())
}

/// `--prolog` or `--epilog`. As in Slurm, it gets the step's command, and its status does not count.
async fn run_here(program: Option<&str>, given: &Srun) -> Result<()> {
    if let Some(program) = program.filter(|&own| own != "none") {
        let status = tokio::process::Command::new(program)
            .args(&given.command)
            .status();
        status
            .await
            .with_context(|| format!("cannot run {program}"))?;
    }
    Ok(())
}

/// To open one of `srun`'s own streams again would empty the file that it goes to.
fn own_stream(path: &Path) -> Option<io::Result<File>> {
    let descriptor = match pattern::standard_stream(path)? {
        2 => io::stderr().as_fd().try_clone_to_owned(),
        _ => io::stdout().as_fd().try_clone_to_owned(),
    };
    Some(descriptor.map(File::from))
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
        if let Some(own) = own_stream(&path) {
            return Ok(own?);
        }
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
