//! `sbatch`

use std::ffi::OsString;
use std::fs::File;
use std::io::{self, Read};
use std::os::unix::ffi::OsStringExt;
use std::path::Path;

use anyhow::{Context, Result, bail, ensure};
use clap::Parser;
use ebbtide_cluster::protocol::request::Kind;
use ebbtide_cluster::protocol::{Array, Payload, Spec, State, Submit, Target, Watch};
use ebbtide_cluster::{Client, Patience, limits};

use crate::{arguments, options, printing, tell, values};

/// Submit a batch script. Options may also stand on #SBATCH lines at its top
#[derive(Parser)]
#[command(name = "sbatch")]
struct Sbatch {
    #[command(flatten)]
    tasks: options::Tasks,
    #[command(flatten)]
    job: options::Job,
    #[command(flatten)]
    streams: options::Streams,
    /// Run it once for each index, like 0-9, 1,4,7 or 1-99:2%10
    #[arg(short, long, value_name = "INDICES", value_parser = values::array)]
    array: Option<Array>,
    /// How long it may be held for cheaper power, like 6h. 0 opts out
    #[arg(long, value_name = "DURATION", value_parser = values::delay)]
    max_delay: Option<i64>,
    /// Let it be suspended through price peaks within that delay. Each pause costs it this much time, like 2m or 0
    #[arg(long, value_name = "DURATION", value_parser = values::delay)]
    pause_cost: Option<i64>,
    /// Let it start again after a node failure, an eviction or `scontrol requeue` [default]
    #[arg(long, overrides_with = "no_requeue")]
    requeue: bool,
    /// Never start it a second time
    #[arg(long)]
    no_requeue: bool,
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
    #[arg(long, value_name = "COMMAND", conflicts_with = "script", allow_hyphen_values = true)]
    wrap: Option<OsString>,
    /// The script and its arguments [default: standard input]
    #[arg(trailing_var_arg = true)]
    script: Vec<OsString>,
}

pub(crate) async fn run(words: &[OsString]) -> Result<i32> {
    let mut given: Sbatch = arguments::parse(words)?;
    let client = Client::from_environment()?;
    let path = given.script.first().cloned();
    let (name, script) = match (given.wrap.clone(), path.as_ref().map(Path::new)) {
        (Some(line), _) => (Path::new("wrap"), [b"#!/bin/sh\n", &line.into_vec()[..], b"\n"].concat()),
        (None, Some(path)) => (path, read(File::open(path), &path.display().to_string())?),
        (None, None) => (Path::new("sbatch"), read(Ok(io::stdin()), "standard input")?),
    };
    if given.wrap.is_none()
        && let directives @ [_, ..] = &directives(&script, name)?[..]
    {
        let memory = (given.tasks.mem, given.tasks.mem_per_cpu);
        given = arguments::parse(&[directives, words].concat())?;
        // Either one on the command line replaces both of the script's.
        if memory != (None, None) {
            (given.tasks.mem, given.tasks.mem_per_cpu) = memory;
        }
    }
    let spec = Spec {
        command: path.as_ref().map(|path| options::absolute(path.as_ref())).transpose()?.unwrap_or_default(),
        array: given.array,
        max_delay: given.max_delay,
        pause_cost: given.pause_cost,
        requeue: !given.no_requeue,
        ..given.job.spec(&given.tasks, Some(&given.streams), name)?
    };
    let arguments = given.script.into_iter().skip(1).map(OsString::into_vec).collect();
    let payload = Payload { script, arguments, environment: given.streams.environment() };
    let submit = Submit { spec: Some(spec), payload: Some(payload), test_only: given.test_only };
    let reply = client
        .call(Kind::Submit(submit.into()), Patience::Brief)
        .await
        .context("Batch job submission failed")?;
    reply.messages.iter().for_each(|message| tell("sbatch", format_args!("warning: {message}")));
    match (given.test_only, given.parsable, given.tasks.quiet) {
        (true, ..) => tell("sbatch", "the job would be accepted"),
        (_, true, _) => printing::print(&format!("{}\n", reply.job))?,
        (_, _, false) => printing::print(&format!("Submitted batch job {}\n", reply.job))?,
        _ => {}
    }
    if given.wait && !given.test_only { wait(&client, reply.job).await } else { Ok(0) }
}

fn read(source: io::Result<impl Read>, name: &str) -> Result<Vec<u8>> {
    let mut script = Vec::new();
    source
        .and_then(|source| source.take(limits::SCRIPT_BYTES as u64 + 1).read_to_end(&mut script))
        .with_context(|| format!("Unable to open file {name}"))?;
    let first_line = script.split(|&byte| byte == b'\n').next().unwrap_or_default();
    match script[..] {
        _ if script.len() > limits::SCRIPT_BYTES => bail!("{name}: a batch script is limited to 4 MiB"),
        [] => bail!("{name}: Batch script is empty!"),
        [0xef, 0xbb, 0xbf, ..] | [0xff, 0xfe, ..] | [0xfe, 0xff, ..] => {
            bail!("{name}, line 1: the script begins with a byte-order mark; save it as UTF-8 without one")
        }
        _ if !script.starts_with(b"#!") => bail!(
            "{name}, line 1: This does not look like a batch script. The first line must start with #! and the path of an interpreter, like #!/bin/sh"
        ),
        _ if first_line.contains(&b'\r') => bail!(
            "{name}, line 1: Batch script contains DOS line breaks (\\r\\n); save it with Unix ones (\\n)"
        ),
        _ => Ok(script),
    }
}

/// The options on the `#SBATCH` lines that come before the first command.
fn directives(script: &[u8], name: &Path) -> Result<Vec<OsString>> {
    let lines = (1..).zip(script.split(|&byte| byte == b'\n'));
    let header = lines.take_while(|(_, line)| line.trim_ascii().first().is_none_or(|&first| first == b'#'));
    let options = |(number, line): (u64, &[u8])| {
        let Some(text) = line.strip_prefix(b"#SBATCH") else { return Ok(Vec::new()) };
        let check = || {
            let words = shlex::bytes::split(text.trim_ascii()).context("a quote is left open")?;
            let words: Vec<OsString> = words.into_iter().map(OsString::from_vec).collect();
            let own: Sbatch = arguments::parse(&words)?;
            ensure!(own.wrap.is_none(), "--wrap cannot stand in a script");
            own.script.first().map_or(Ok(words), |word| {
                bail!("`{}` is not an option", word.to_string_lossy().escape_debug())
            })
        };
        check().with_context(|| format!("{}, line {number}", name.display()))
    };
    Ok(header.map(options).collect::<Result<Vec<_>>>()?.concat())
}

/// For an array, the highest status of its tasks.
async fn wait(client: &Client, job: u64) -> Result<i32> {
    let reply = client
        .call(Kind::Watch(Watch { target: Some(Target::job(job)), ..Watch::default() }), Patience::Endless)
        .await?;
    let job = reply.rows.first().context("the controller did not say how the job ended")?.status();
    Ok(if job.exit().code != 0 { job.exit().code } else { i32::from(job.state() != State::Completed) })
}
