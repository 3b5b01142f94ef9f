//! `cbatch`, `crun` and `calloc`. They take the options of their twins in Slurm, and a few of their own.

use std::ffi::OsString;

use anyhow::{Context, Result, bail, ensure};
use clap::{Arg, ArgAction, Command};
use serde_json::json;

use crate::sbatch::{self, Dialect};
use crate::{arguments, printing, salloc, srun, tell, values};

const MOST_REPEATS: u32 = 10_000;

pub(super) fn commands() -> [Command; 3] {
    let text = |name: &'static str, value: &'static str, help: &'static str| {
        Arg::new(name).long(name).value_name(value).help(help)
    };
    let twin = |of: Command, name: &'static str| {
        let respelled = of.mut_args(|own| match (own.get_long(), own.get_short()) {
            (Some("reservation"), _) => own.short('r'),
            (_, Some('C' | 'r' | 'v')) => own.short(None),
            _ => own,
        });
        super::with_version(respelled.name(name))
            .arg(
                text(
                    "config",
                    "FILE",
                    "Not read, as EBBTIDE_STATE names the cluster",
                )
                .short('C'),
            )
            .arg(text("debug-level", "LEVEL", "Has no effect"))
    };
    [
        twin(arguments::command::<sbatch::Sbatch>(), "cbatch")
            .about("Submit a batch script. Options may also stand on #CBATCH lines at its top")
            .arg(text("repeat", "N", "Submit it so many times"))
            .arg(text(
                "interpreter",
                "PROGRAM",
                "Run the script with this [default: its first line's, or /bin/bash]",
            ))
            .arg(
                Arg::new("json")
                    .long("json")
                    .action(ArgAction::SetTrue)
                    .help("Print the jobs' ids as JSON"),
            ),
        twin(arguments::command::<srun::Srun>(), "crun")
            .about("Run tasks as a step of the present job, or else in a new one"),
        twin(arguments::command::<salloc::Salloc>(), "calloc")
            .about("Get nodes, and run a shell here that can start steps on them with crun")
            .arg(text("export", "ALL", "The shell has all your variables")),
    ]
}

/// A command line, with its options in Slurm's spelling.
#[derive(Default)]
struct Translation {
    options: Vec<OsString>,
    /// The script or the command, and its arguments.
    rest: Vec<OsString>,
    repeats: Option<u32>,
    interpreter: Option<String>,
    is_json: bool,
}

fn translate(name: &str, words: &[OsString]) -> Result<Translation> {
    let mut command = commands()
        .into_iter()
        .find(|own| own.get_name() == name)
        .expect("it is one of the three");
    let mut all = Translation::default();
    let mut words = words.iter();
    while let Some(word) = words.next() {
        let Some(text) = word
            .to_str()
            .filter(|own| own.starts_with('-') && *own != "--")
        else {
            all.rest = [word]
                .into_iter()
                .filter(|own| *own != "--")
                .chain(words)
                .cloned()
                .collect();
            break;
        };
        let (flag, attached) = match text.split_once('=') {
            _ if !text.starts_with("--") => text.split_at_checked(2).unwrap_or((text, "")),
            Some((flag, _)) => text.split_at(flag.len()),
            None => (text, ""),
        };
        ensure!(
            !flag.starts_with("--pod"),
            "{flag} is not supported; --container-image runs a job in an image"
        );
        let known = command
            .get_arguments()
            .find(|own| match flag.strip_prefix("--") {
                Some(long) => own.get_long() == Some(long),
                None => own.get_short() == flag.chars().nth(1),
            });
        let long = known.and_then(Arg::get_long).unwrap_or_default().to_owned();
        let takes_value = known
            .is_some_and(|own| own.get_action().takes_values() && !own.is_require_equals_set());
        let value: OsString = match attached {
            _ if !takes_value => OsString::new(),
            "" => words
                .next()
                .with_context(|| format!("{flag} needs a value"))?
                .clone(),
            _ => attached.strip_prefix('=').unwrap_or(attached).into(),
        };
        let plain = value.to_string_lossy();
        match long.as_str() {
            "help" | "version" => drop(arguments::matches_of(
                &mut command,
                std::slice::from_ref(word),
            )?),
            "config" => tell(name, super::CONFIG_WARNING),
            "debug-level" => {}
            "json" => all.is_json = true,
            "interpreter" => all.interpreter = Some(plain.into()),
            "repeat" => {
                all.repeats = Some(
                    values::count(&plain)
                        .map_err(anyhow::Error::msg)
                        .context("Invalid --repeat specification")?,
                )
            }
            // The caller is logged in, and passes those variables on.
            _ if flag == "--get-user-env" && name != "cbatch" => {}
            "export" if name == "calloc" => ensure!(
                plain.eq_ignore_ascii_case("all"),
                "only --export ALL is supported here"
            ),
            "mail-type" => all
                .options
                .push(format!("--mail-type={}", super::mail_types(&plain)).into()),
            "cpus-per-task" => match plain.split_once('.') {
                Some((_, fraction)) if !fraction.trim_matches('0').is_empty() => {
                    bail!("--cpus-per-task={plain}: a task has whole CPUs here")
                }
                parts => all
                    .options
                    .push(format!("--cpus-per-task={}", parts.map_or(&*plain, |own| own.0)).into()),
            },
            _ if takes_value => all
                .options
                .push([format!("--{long}=").into(), value].into_iter().collect()),
            _ => all.options.push(word.clone()),
        }
    }
    Ok(all)
}

/// The words of a `#CBATCH` line.
pub(crate) fn directive(words: Vec<OsString>) -> Result<Vec<OsString>> {
    let own = translate("cbatch", &words)?;
    ensure!(
        own.repeats.is_none() && own.interpreter.is_none() && !own.is_json,
        "--repeat, --interpreter and --json are for the command line"
    );
    Ok([own.options, own.rest].concat())
}

pub(super) async fn batch(words: &[OsString]) -> Result<i32> {
    let given = translate("cbatch", words)?;
    let repeats = given.repeats.unwrap_or(1);
    ensure!(
        repeats <= MOST_REPEATS,
        "--repeat is limited to {MOST_REPEATS}; --array takes more"
    );
    let dialect = Dialect::Crane {
        interpreter: given.interpreter,
    };
    let submission =
        sbatch::Submission::of(&[given.options, given.rest].concat(), &dialect).await?;
    let mut ids = Vec::new();
    let outcome = async {
        for _ in 0..repeats {
            ids.extend(submission.send("cbatch").await?);
        }
        anyhow::Ok(())
    };
    // Those that went in are told of, even if a later one is refused.
    let outcome = outcome.await;
    match &ids[..] {
        [] => {}
        _ if given.is_json => printing::print(&format!("{}\n", json!({ "job_id_list": ids })))?,
        _ => printing::print(&format!(
            "Job id allocated: {}.\n",
            itertools::join(&ids, ", ")
        ))?,
    }
    outcome?;
    submission.status_of(&ids).await
}

pub(super) async fn step(words: &[OsString]) -> Result<i32> {
    let mut given = translate("crun", words)?;
    // A whole command line may be given in quotes.
    if let [line] = &given.rest[..]
        && line.as_encoded_bytes().contains(&b' ')
        && !std::path::Path::new(line).exists()
    {
        given.rest.splice(..0, ["/bin/bash".into(), "-c".into()]);
    }
    srun::run(&[given.options, given.rest].concat()).await
}

pub(super) async fn allocate(words: &[OsString]) -> Result<i32> {
    let given = translate("calloc", words)?;
    salloc::run_saying(&[given.options, given.rest].concat(), |job| {
        format!(
            "Job id allocated: {}\nAllocated craned nodes: {}.\n",
            job.id,
            job.node_list()
        )
    })
    .await
}
