//! `sbatch`

use std::cell::RefCell;
use std::ffi::OsString;
use std::fs::File;
use std::io::{self, Read};
use std::os::unix::ffi::OsStringExt;
use std::path::Path;

use anyhow::{Context, Result, bail, ensure};
use clap::{FromArgMatches, Parser};
use ebbtide_protocol::messages::request::Kind;
use ebbtide_protocol::messages::{Array, Launching, Payload, Spec, State, Submit, Target, Watch};
use ebbtide_protocol::{Client, Patience, limits};
use prost::Message;

use crate::directives::{self, Components};
use crate::{arguments, clusters, launching, options, printing, tell, values, variables};

/// Submit a batch script. Options may also stand on #SBATCH lines at its top
#[derive(Parser)]
#[command(name = "sbatch")]
pub(crate) struct Sbatch {
    #[command(flatten)]
    tasks: options::Tasks,
    #[command(flatten)]
    job: options::Job,
    #[command(flatten)]
    streams: options::Streams,
    #[command(flatten)]
    launching: launching::Options,
    /// Begin with the variables of a login on its node
    #[arg(long, value_name = "IGNORED", num_args = 0..=1, require_equals = true, default_missing_value = "")]
    get_user_env: Option<String>,
    /// Pass on the variables in this file, each ended by a NUL, in place of yours
    #[arg(long, value_name = "FILE|DESCRIPTOR")]
    export_file: Option<String>,
    /// Run it once for each index, like 0-9, 1,4,7 or 1-99:2%10
    #[arg(short, long, value_name = "INDICES", value_parser = values::array)]
    array: Option<Array>,
    /// How long it may be held for cheaper power, like 6h. 0 opts out
    #[arg(long, value_name = "DURATION", value_parser = values::delay)]
    max_delay: Option<i64>,
    /// Let it be paused for price peaks and grid events within that delay. Each pause costs it this much
    /// time, like 2m or 0
    #[arg(long, value_name = "DURATION", value_parser = values::delay)]
    pause_cost: Option<i64>,
    /// Let it start again after a node failure, an eviction or `scontrol requeue` [default]
    #[arg(long, overrides_with = "no_requeue")]
    requeue: bool,
    /// Never start it a second time
    #[arg(long)]
    no_requeue: bool,
    /// Do not read the script's #PBS and #BSUB lines
    #[arg(long)]
    ignore_pbs: bool,
    /// Print only the job's id
    #[arg(long)]
    parsable: bool,
    /// Wait until it ends, and exit with its status
    #[arg(short = 'W', long)]
    wait: bool,
    /// Only check whether it would be accepted
    #[arg(long)]
    test_only: bool,
    /// Run this line with /bin/sh, in place of a script
    #[arg(
        long,
        value_name = "COMMAND",
        conflicts_with = "script",
        allow_hyphen_values = true
    )]
    wrap: Option<OsString>,
    /// The script and its arguments [default: standard input]
    #[arg(trailing_var_arg = true)]
    script: Vec<OsString>,
}

/// The job of a script, with options that replace those in it. It takes nothing from this process's
/// environment.
pub fn batch_job(script: &[u8], options: &[OsString]) -> Result<Submit> {
    let name = Path::new("script");
    let script = read(Ok(script), "script", &Dialect::Slurm)?;
    let in_script = directives_of(&script, name, &arguments::parse(options)?)?;
    let (given, spec) = combine(in_script, vec![options.into()], name)?;
    ensure!(
        !given.wait && given.wrap.is_none() && given.script.is_empty(),
        "--wait and --wrap make no sense here"
    );
    let launching = Launching {
        limits: Default::default(),
        ..given.launching()?
    };
    Ok(Submit {
        spec: Some(spec),
        payload: Some(Payload {
            script,
            launching: launching.encode_to_vec(),
            ..Payload::default()
        }),
        test_only: given.test_only,
    })
}

impl Sbatch {
    fn launching(&self) -> Result<Launching> {
        Ok(Launching {
            logs_in: self.get_user_env.is_some() || self.streams.needs_a_login(),
            ..self.launching.launching()?
        })
    }

    fn environment(&self, logs_in: bool) -> Result<Vec<Vec<u8>>> {
        let mut entries = match &self.export_file {
            None => self.streams.environment(logs_in),
            Some(name) => {
                let path = name
                    .parse::<u32>()
                    .map_or(name.clone(), |own| format!("/dev/fd/{own}"));
                let text = values::small_file(path.as_ref())?;
                text.split('\0').map(Vec::from).collect()
            }
        };
        entries.extend(self.streams.defaults_for_steps());
        Ok(entries)
    }
}

/// Returns the options of the first component, which are those of the job as a whole.
fn combine(
    mut in_script: Components,
    mut given: Components,
    name: &Path,
) -> Result<(Sbatch, Spec)> {
    let count = in_script.len().max(given.len());
    [&mut in_script, &mut given]
        .into_iter()
        .for_each(|components| components.resize(count, Vec::new()));
    let component = |(directives, words): (Vec<OsString>, Vec<OsString>)| {
        let mut both: Sbatch = arguments::parse_aloud(&[&directives[..], &words].concat())?;
        // Either one on the command line replaces both of the script's.
        if both.tasks.mem.is_some() && both.tasks.mem_per_cpu.is_some() {
            let own: Sbatch = arguments::parse(&words)?;
            if (own.tasks.mem, own.tasks.mem_per_cpu) != (None, None) {
                both.tasks.mem = own.tasks.mem;
                both.tasks.mem_per_cpu = own.tasks.mem_per_cpu;
            }
        }
        Ok(both)
    };
    let mut rest = in_script
        .into_iter()
        .zip(given)
        .map(component)
        .collect::<Result<Vec<Sbatch>>>()?;
    let first = rest.remove(0);
    let shape = |own: &Sbatch| first.job.shape_of_another(&own.job, &own.tasks);
    let spec = Spec {
        array: first.array.clone(),
        max_delay: first.max_delay,
        pause_cost: first.pause_cost,
        requeue: !first.no_requeue,
        components: rest.iter().map(shape).collect::<Result<_>>()?,
        ..first.job.spec(&first.tasks, Some(&first.streams), name)?
    };
    Ok((first, spec))
}

pub(crate) async fn run(words: &[OsString]) -> Result<i32> {
    let submission = Submission::of(words, &Dialect::Slurm).await?;
    let Some(job) = submission.send("sbatch").await? else {
        return Ok(0);
    };
    let id = |between: &str| match &submission.cluster {
        Some(name) => format!("{job}{between}{name}\n"),
        None => format!("{job}\n"),
    };
    if submission.given.parsable {
        printing::print(&id(";"))?;
    } else if !submission.given.tasks.quiet {
        printing::print(&format!("Submitted batch job {}", id(" on cluster ")))?;
    }
    submission.status_of(&[job]).await
}

pub(crate) enum Dialect {
    Slurm,
    /// A script need not name its interpreter there, and its output has another name.
    Crane {
        interpreter: Option<String>,
    },
}

/// A job that is ready to be sent.
pub(crate) struct Submission {
    client: Client,
    given: Sbatch,
    /// If `--clusters` was given.
    cluster: Option<String>,
    spec: Spec,
    payload: Payload,
}

impl Submission {
    pub(crate) async fn of(words: &[OsString], dialect: &Dialect) -> Result<Submission> {
        let words = variables::before::<Sbatch>(variables::SBATCH, words)?;
        let components = arguments::components(words, |own: Sbatch| own.script)?;
        let last: Sbatch = arguments::parse(&components[components.len() - 1])?;
        let client = Client::from_environment()?;
        let path = last.script.first().map(Path::new);
        let (name, mut script) = match (last.wrap.clone(), path) {
            (Some(line), _) => (
                Path::new("wrap"),
                [b"#!/bin/sh\n", &line.into_vec()[..], b"\n"].concat(),
            ),
            (None, Some(path)) => (
                path,
                read(File::open(path), &path.display().to_string(), dialect)?,
            ),
            (None, None) => (
                Path::new("sbatch"),
                read(Ok(io::stdin()), "standard input", dialect)?,
            ),
        };
        let mut in_script = match last.wrap {
            None => directives_of(&script, name, &arguments::parse(&components[0])?)?,
            Some(_) => vec![Vec::new()],
        };
        if let Dialect::Crane { interpreter } = dialect {
            in_script[0].insert(0, "--output=Crane-%j.out".into());
            let program = interpreter
                .as_deref()
                .or((!script.starts_with(b"#!")).then_some("/bin/bash"));
            script.splice(
                ..0,
                program
                    .map(|own| format!("#!{own}\n"))
                    .unwrap_or_default()
                    .into_bytes(),
            );
        }
        let (given, mut spec) = combine(in_script, components, name)?;
        spec.command = path.map(options::absolute).transpose()?.unwrap_or_default();
        let launching = given.launching()?;
        let arguments = last.script.iter().skip(1).cloned().map(OsString::into_vec);
        let payload = Payload {
            script,
            arguments: arguments.collect(),
            environment: given.environment(launching.logs_in)?,
            launching: launching.encode_to_vec(),
        };
        let cluster = clusters::named_by(given.job.clusters.as_deref()).await?;
        Ok(Submission {
            client,
            given,
            cluster,
            spec,
            payload,
        })
    }

    /// Returns the new job, unless this is only a test.
    pub(crate) async fn send(&self, command: &str) -> Result<Option<u64>> {
        let submit = Submit {
            spec: Some(Spec {
                nonce: ebbtide_host::nonce(),
                ..self.spec.clone()
            }),
            payload: Some(self.payload.clone()),
            test_only: self.given.test_only,
        };
        let request = self
            .client
            .call(Kind::Submit(submit.into()), Patience::Brief);
        let reply = request.await.context("Batch job submission failed")?;
        for message in &reply.messages {
            tell(command, format_args!("warning: {message}"));
        }
        if self.given.test_only {
            tell(command, "the job would be accepted");
        }
        Ok((!self.given.test_only).then_some(reply.job))
    }

    /// With `--wait`, the highest of theirs.
    pub(crate) async fn status_of(&self, jobs: &[u64]) -> Result<i32> {
        let mut status = 0;
        for &job in jobs.iter().filter(|_| self.given.wait) {
            status = status.max(wait(&self.client, job).await?);
        }
        Ok(status)
    }
}

fn read(source: io::Result<impl Read>, name: &str, dialect: &Dialect) -> Result<Vec<u8>> {
    let mut script = Vec::new();
    source
        .and_then(|source| {
            source
                .take(limits::SCRIPT_BYTES as u64 + 1)
                .read_to_end(&mut script)
        })
        .with_context(|| format!("Unable to open file {name}"))?;
    let first_line = script
        .split(|&byte| byte == b'\n')
        .next()
        .unwrap_or_default();
    match script[..] {
        _ if script.len() > limits::SCRIPT_BYTES => {
            bail!("{name}: a batch script is limited to 4 MiB")
        }
        [] => bail!("{name}: Batch script is empty!"),
        [0xef, 0xbb, 0xbf, ..] | [0xff, 0xfe, ..] | [0xfe, 0xff, ..] => {
            bail!(
                "{name}, line 1: the script begins with a byte-order mark; save it as UTF-8 without one"
            )
        }
        _ if !script.starts_with(b"#!") && matches!(dialect, Dialect::Slurm) => bail!(
            "{name}, line 1: This does not look like a batch script. The first line must start with #! and the path of an interpreter, like #!/bin/sh"
        ),
        _ if first_line.contains(&b'\r') => bail!(
            "{name}, line 1: Batch script contains DOS line breaks (\\r\\n); save it with Unix ones (\\n)"
        ),
        _ => Ok(script),
    }
}

fn directives_of(script: &[u8], name: &Path, given: &Sbatch) -> Result<Components> {
    let command = RefCell::new(arguments::command::<Sbatch>());
    directives::read(script, name, given.ignore_pbs, |words| {
        let own =
            Sbatch::from_arg_matches(&arguments::matches_of(&mut command.borrow_mut(), words)?)?;
        ensure!(own.wrap.is_none(), "--wrap cannot stand in a script");
        own.script.first().map_or(Ok(()), |word| {
            bail!(
                "`{}` is not an option",
                word.to_string_lossy().escape_debug()
            )
        })
    })
}

/// For an array, the highest status of its tasks.
async fn wait(client: &Client, job: u64) -> Result<i32> {
    let reply = client
        .call(
            Kind::Watch(Watch {
                target: Some(Target::job(job)),
                ..Watch::default()
            }),
            Patience::Endless,
        )
        .await?;
    let job = reply
        .rows
        .first()
        .context("the controller did not say how the job ended")?
        .status();
    Ok(if job.exit().code != 0 {
        job.exit().code
    } else {
        i32::from(job.state() != State::Completed)
    })
}
