//! The options at the top of a batch script: on `#SBATCH` lines, or on those of CraneSched, PBS or
//! LSF.
//!
//! As in Slurm, the lines of PBS and LSF are translated, and replace the others. What cannot be
//! translated is refused.

use std::ffi::OsString;
use std::os::unix::ffi::OsStringExt;
use std::path::Path;

use anyhow::{Context, Result, bail};

/// The options of each component of a job, in order.
pub(crate) type Components = Vec<Vec<OsString>>;

/// Slurm looks for the lines of PBS and LSF until it has passed this many commands.
const FOREIGN_REACH: usize = 100;

/// Those before the first command. `#SBATCH hetjob` begins a component, and `check` judges each
/// line's options.
pub(crate) fn read(
    script: &[u8],
    name: &Path,
    ignores_pbs: bool,
    check: impl Fn(&[OsString]) -> Result<()>,
) -> Result<Components> {
    let lines = (1..).zip(script.split(|&byte| byte == b'\n'));
    let within = |most_commands: usize| {
        let mut commands = 0;
        lines.clone().take_while(move |(_, line)| {
            commands += usize::from(
                line.trim_ascii()
                    .first()
                    .is_some_and(|&first| first != b'#'),
            );
            commands <= most_commands
        })
    };
    let options = |number: u64, text: &[u8], translate: Translator| {
        let words = shlex::bytes::split(text.trim_ascii()).context("a quote is left open");
        let words =
            words.and_then(|words| translate(words.into_iter().map(OsString::from_vec).collect()));
        let checked = words.and_then(|words| check(&words).map(|()| words));
        checked.with_context(|| format!("{}, line {number}", name.display()))
    };
    let foreign = |prefix: &str, reach: usize, translate: Translator| {
        let mut all = Vec::new();
        for (number, line) in within(reach) {
            if let Some(text) = line.strip_prefix(prefix.as_bytes())
                && text.trim_ascii().starts_with(b"-")
            {
                all.extend(options(number, text, translate)?);
            }
        }
        anyhow::Ok(all)
    };
    // `#SLURM` is Slurm's own older prefix.
    let mut components = vec![
        [
            foreign("#CBATCH", 0, crate::crane::directive)?,
            foreign("#SLURM", 0, Ok)?,
        ]
        .concat(),
    ];
    for (number, line) in within(0) {
        match line.strip_prefix(b"#SBATCH") {
            Some(text) if text.trim_ascii().eq_ignore_ascii_case(b"hetjob") => {
                components.push(Vec::new())
            }
            Some(text) => components
                .last_mut()
                .expect("there is always one")
                .extend(options(number, text, Ok)?),
            None => {}
        }
    }
    if !ignores_pbs && !components[0].iter().any(|word| word == "--ignore-pbs") {
        let hint = "sbatch reads #PBS and #BSUB lines unless it is given --ignore-pbs";
        components[0].extend(foreign("#BSUB", FOREIGN_REACH, from_lsf).context(hint)?);
        components[0].extend(foreign("#PBS", FOREIGN_REACH, from_pbs).context(hint)?);
    }
    Ok(components)
}

type Translator = fn(Vec<OsString>) -> Result<Vec<OsString>>;

fn texts(words: Vec<OsString>) -> Result<Vec<String>> {
    words
        .into_iter()
        .map(|word| word.into_string().ok().context("the line is not UTF-8"))
        .collect()
}

fn from_pbs(words: Vec<OsString>) -> Result<Vec<OsString>> {
    let mut words = texts(words)?.into_iter();
    let mut options = Vec::new();
    while let Some(word) = words.next() {
        let (flag, attached) = word.split_at_checked(2).unwrap_or((&word, ""));
        let mut value = || match attached {
            "" => words
                .next()
                .with_context(|| format!("{flag} needs a value")),
            attached => Ok(attached.to_string()),
        };
        match flag {
            "-A" => options.push(format!("--account={}", value()?)),
            "-N" => options.push(format!("--job-name={}", value()?)),
            "-q" => options.push(format!("--partition={}", value()?)),
            "-o" => options.push(format!("--output={}", value()?)),
            "-e" => options.push(format!("--error={}", value()?)),
            "-d" => options.push(format!("--chdir={}", value()?)),
            "-J" | "-t" => options.push(format!("--array={}", value()?)),
            "-M" => options.push(format!("--mail-user={}", value()?)),
            "-m" => options.push(format!(
                "--mail-type={}",
                if value()? == "n" { "NONE" } else { "ALL" }
            )),
            "-r" => options.push(
                if value()? == "n" {
                    "--no-requeue"
                } else {
                    "--requeue"
                }
                .into(),
            ),
            "-v" => options.push(format!("--export=ALL,{}", value()?)),
            "-h" => options.push("--hold".into()),
            "-l" => options.extend(pbs_resources(&value()?)?),
            "-W" => match value()?.split_once('=') {
                Some(("depend", jobs)) => options.push(format!("--dependency={jobs}")),
                _ => bail!("of -W, only depend is supported"),
            },
            // The environment is passed on, the streams are joined and kept, and the first line
            // names the shell.
            "-V" => {}
            "-j" | "-k" | "-S" => drop(value()?),
            _ => bail!("the option {word} is not supported"),
        }
    }
    Ok(options.into_iter().map(OsString::from).collect())
}

/// Like `walltime=1:00:00,nodes=2:ppn=4` or `select=2:ncpus=8:mpiprocs=2:mem=4gb`.
fn pbs_resources(list: &str) -> Result<Vec<String>> {
    let mut options = Vec::new();
    let mut counts = std::collections::BTreeMap::new();
    for entry in list.split(',') {
        if let Some(time) = entry.strip_prefix("walltime=") {
            // A bare number is seconds there, and minutes here.
            options.push(format!(
                "--time={}{time}",
                if time.contains(':') { "" } else { "0:" }
            ));
            continue;
        }
        for part in entry.split(':') {
            let (name, value) = part.split_once('=').unwrap_or((part, ""));
            match name {
                "mem" => options.push(format!("--mem={value}")),
                "pmem" => options.push(format!("--mem-per-cpu={value}")),
                "gpus" | "ngpus" => options.push(format!("--gres=gpu:{value}")),
                "nodes" | "select" | "ppn" | "ncpus" | "mpiprocs" | "procs" => {
                    let count = crate::values::count(value)
                        .map_err(|cause| anyhow::anyhow!("{name}: {cause}"))?;
                    counts.insert(name, u64::from(count));
                }
                _ => bail!("the resource {name} is not supported"),
            }
        }
    }
    let count = |name: &str| counts.get(name).copied();
    let nodes = count("nodes").or(count("select"));
    options.extend(nodes.map(|nodes| format!("--nodes={nodes}")));
    let tasks = count("ppn")
        .map(|each| each * nodes.unwrap_or(1))
        .or(count("procs"));
    options.extend(tasks.map(|tasks| format!("--ntasks={tasks}")));
    options.extend(count("mpiprocs").map(|each| format!("--ntasks-per-node={each}")));
    let cpus_per_task = count("ncpus").map(|cpus| cpus.div_ceil(count("mpiprocs").unwrap_or(1)));
    options.extend(cpus_per_task.map(|cpus| format!("--cpus-per-task={cpus}")));
    Ok(options)
}

fn from_lsf(words: Vec<OsString>) -> Result<Vec<OsString>> {
    let mut words = texts(words)?.into_iter();
    let mut options = Vec::new();
    while let Some(flag) = words.next() {
        let mut value = || {
            words
                .next()
                .with_context(|| format!("{flag} needs a value"))
        };
        options.push(match flag.as_str() {
            "-J" => Some(value()?)
                .filter(|name| !name.ends_with(']'))
                .map(|name| format!("--job-name={name}"))
                .context("an array in -J is not supported")?,
            "-P" => format!("--account={}", value()?),
            "-q" => format!("--partition={}", value()?),
            "-o" => format!("--output={}", value()?),
            "-e" => format!("--error={}", value()?),
            "-cwd" => format!("--chdir={}", value()?),
            "-n" => format!("--ntasks={}", value()?),
            "-M" => format!("--mem-per-cpu={}", value()?),
            "-m" => format!("--nodelist={}", value()?.replace(' ', ",")),
            // It is minutes, or hours and minutes.
            "-W" => format!("--time={}:00", value()?),
            "-x" => "--exclusive".into(),
            _ => bail!("the option {flag} is not supported"),
        });
    }
    Ok(options.into_iter().map(OsString::from).collect())
}
