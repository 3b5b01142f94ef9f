//! CraneSched's commands. Those that change something are put in the words of Slurm's, and those
//! that list make the same requests and print CraneSched's tables.

mod accounts;
mod cancel;
mod control;
mod efficiency;
mod info;
mod jobs;
mod submit;
mod table;

use std::ffi::OsString;

use anyhow::{Result, bail};
use clap::{ArgAction, Args, Command, Parser};
use ebbtide_host::block_on;
use ebbtide_protocol::messages::State;

use crate::arguments;

pub(crate) use submit::directive;

const CONFIG_WARNING: &str = "warning: --config is not read; EBBTIDE_STATE names the cluster";

/// What all of them take.
#[derive(Args)]
struct Common {
    /// Not read, as EBBTIDE_STATE names the cluster
    #[arg(short = 'C', long, value_name = "FILE")]
    config: Option<String>,
    /// Print JSON
    #[arg(short = 'J', long)]
    json: bool,
}

pub(crate) fn commands() -> Vec<Command> {
    let own = [
        command::<accounts::Cacctmgr>(),
        command::<cancel::Ccancel>(),
        command::<control::Ccontrol>(),
        command::<efficiency::Ceff>(),
        command::<info::Cinfo>(),
        command::<jobs::Cacct>(),
        command::<jobs::Cqueue>(),
    ];
    own.into_iter().chain(submit::commands()).collect()
}

/// Runs the command of this name, if there is one.
pub(crate) fn run(name: &str, words: &[OsString]) -> Option<Result<i32>> {
    Some(match name {
        "cacct" => block_on(jobs::history(words)),
        "cacctmgr" => block_on(accounts::run(words)),
        "calloc" => block_on(submit::allocate(words)),
        "cbatch" => block_on(submit::batch(words)),
        "ccancel" => block_on(cancel::run(words)),
        "ccontrol" => block_on(control::run(words)),
        "ceff" => block_on(efficiency::run(words)),
        "cinfo" => block_on(info::run(words)),
        "cqueue" => block_on(jobs::queue(words)),
        "crun" => block_on(submit::step(words)),
        _ => return None,
    })
}

fn command<T: Parser>() -> Command {
    with_version(arguments::command::<T>())
}

/// CraneSched spells it `-v`.
fn with_version(command: Command) -> Command {
    let version = clap::Arg::new("version")
        .short('v')
        .long("version")
        .action(ArgAction::Version)
        .help("Print the version");
    command.disable_version_flag(true).arg(version)
}

fn parse<T: Parser>(words: &[OsString]) -> Result<T> {
    let mut command = command::<T>();
    let matches = arguments::matches_of(&mut command, words)?;
    if matches.contains_id("config") {
        crate::tell(command.get_name(), CONFIG_WARNING);
    }
    Ok(T::from_arg_matches(&matches)?)
}

fn state_name(state: State) -> &'static str {
    match state {
        State::Pending | State::Requeued => "Pending",
        State::Configuring => "Configuring",
        State::Running => "Running",
        State::Suspended => "Suspended",
        State::Completing => "Completing",
        State::Completed => "Completed",
        State::Cancelled | State::Preempted => "Cancelled",
        State::Timeout => "ExceedTimeLimit",
        State::OutOfMemory => "OutOfMemory",
        State::Deadline => "Deadline",
        State::Failed | State::NodeFail => "Failed",
    }
}

/// Empty for all.
fn states(words: &[String]) -> Result<Vec<i32>> {
    let mut all = Vec::new();
    for word in words {
        let name = match word.to_lowercase().as_str() {
            "all" => return Ok(Vec::new()),
            "p" => "Pending",
            "r" => "Running",
            "c" => "Completed",
            "f" => "Failed",
            "x" => "Cancelled",
            "t" | "time-limit-exceeded" => "ExceedTimeLimit",
            _ => word,
        };
        let known = crate::values::STATES.iter().map(|&(state, _)| state);
        let mut named = known
            .filter(|&state| state_name(state).eq_ignore_ascii_case(name))
            .peekable();
        if named.peek().is_none() {
            bail!(
                "`{}` is not a state like pending, running, completed, failed or cancelled",
                word.escape_debug()
            );
        }
        all.extend(named.map(i32::from));
    }
    Ok(all)
}

/// A word like `Key=value`, with its key in lower case.
fn setting(word: &str) -> Option<(String, &str)> {
    word.split_once('=')
        .map(|(key, value)| (key.to_lowercase(), value))
}

fn in_slurms_words(words: impl IntoIterator<Item = String>) -> Vec<OsString> {
    words.into_iter().map(OsString::from).collect()
}

fn cpus(count: impl Into<u64>) -> String {
    format!("{}.00", count.into())
}

fn mebibytes(bytes: u64) -> String {
    format!("{}M", bytes >> 20)
}

fn time(milliseconds: i64) -> String {
    crate::printing::time(milliseconds, "unknown").replacen('T', " ", 1)
}

/// Like `TIMELIMIT,END`.
fn mail_types(list: &str) -> String {
    list.to_uppercase().replace("TIMELIMIT", "TIME_LIMIT")
}
