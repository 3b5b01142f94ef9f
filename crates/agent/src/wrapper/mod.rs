//! What a task's own process does before it becomes the task: it takes a login's variables, runs
//! the user's prolog, and enters a container.
//!
//! All of that runs the user's programs and may take long, so it is done here, as the owner and
//! within the job's limits, and not by the supervisor.

mod container;

use std::collections::BTreeMap;
use std::env;
use std::ffi::{OsStr, OsString};
use std::io::{self, Write};
use std::os::unix::ffi::OsStrExt;
use std::os::unix::process::{CommandExt, ExitStatusExt};
use std::process::{Command, ExitCode, Stdio};

use anyhow::{Context, Result, ensure};
use ebbtide_protocol::environment::Environment;
use ebbtide_protocol::messages::Wrapping;
use nix::sys::signal::{SigSet, Signal, raise};
use nix::unistd::{User, getuid};
use prost::Message;

/// The first argument by which the binary acts as the wrapper.
pub const WORD: &str = "task";
/// It has the wrapper's order, in hexadecimal.
pub(crate) const VARIABLE: &str = "EBBTIDE_WRAPPING";

type Variables = BTreeMap<OsString, OsString>;

/// Becomes the command, or else ends as that has.
pub fn run(words: &[OsString]) -> Result<ExitCode> {
    let order = hex::decode(env::var(VARIABLE)?)?;
    let wrapping = Wrapping::decode(&*order)?;
    let launching = wrapping.launching.clone().unwrap_or_default();
    let mut variables: Variables = env::vars_os()
        .filter(|(name, _)| name != VARIABLE)
        .collect();
    if launching.logs_in {
        let mut all = Environment::from_iter(of_a_login()?.into_iter().chain(variables));
        all.use_state(&wrapping.state_dir);
        variables = all
            .iter()
            .map(|(name, value)| (name.clone(), value.clone()))
            .collect();
    }
    if !launching.task_prolog.is_empty() {
        follow_prolog(&launching.task_prolog, &mut variables)?;
    }
    let words = match &launching.container {
        Some(own) => container::command(own, &wrapping, words, &mut variables)?,
        None => words.into(),
    };
    let (program, arguments) = words.split_first().context("the step has no command")?;
    let mut task = command(program, &variables);
    task.args(arguments);
    let cannot = || format!("cannot run {}", program.display());
    if launching.task_epilog.is_empty() {
        return Err(task.exec()).with_context(cannot);
    }
    let mut child = task.spawn().with_context(cannot)?;
    // Signals come to the whole group, and the epilog is to run whatever they do to the task.
    SigSet::all().thread_block()?;
    let status = child.wait()?;
    let epilog = command(launching.task_epilog.as_ref(), &variables).status();
    epilog.with_context(|| format!("cannot run {}", launching.task_epilog))?;
    if let Some(signal) = status.signal().and_then(|own| Signal::try_from(own).ok()) {
        SigSet::from(signal).thread_unblock()?;
        raise(signal)?;
    }
    Ok(ExitCode::from(status.code().unwrap_or(1) as u8))
}

fn command(program: &OsStr, variables: &Variables) -> Command {
    let mut command = Command::new(program);
    command.env_clear().envs(variables);
    command
}

/// A user whose shell refuses logins has just the variables of their account.
fn of_a_login() -> Result<Variables> {
    const MARK: &[u8] = b"variables follow";
    let mut variables = Variables::from([("PATH".into(), "/usr/local/bin:/usr/bin:/bin".into())]);
    let Some(user) = User::from_uid(getuid())? else {
        return Ok(variables);
    };
    variables.insert("HOME".into(), user.dir.into());
    variables.insert("USER".into(), user.name.clone().into());
    variables.insert("LOGNAME".into(), user.name.into());
    variables.insert("SHELL".into(), user.shell.clone().into());
    let output = command(user.shell.as_ref(), &variables)
        // The dash makes a login shell of every kind.
        .arg0(format!(
            "-{}",
            user.shell.file_name().unwrap_or_default().display()
        ))
        .args([
            "-c",
            r"/usr/bin/printf '\0variables follow\0'; /usr/bin/env -0",
        ])
        .stdin(Stdio::null())
        .output();
    let printed = output.map(|own| own.stdout).unwrap_or_default();
    let entries = printed
        .split(|&byte| byte == 0)
        .skip_while(|&entry| entry != MARK);
    variables.extend(entries.filter_map(pair));
    Ok(variables)
}

fn pair(entry: &[u8]) -> Option<(OsString, OsString)> {
    let mut halves = entry.splitn(2, |&byte| byte == b'=').map(OsStr::from_bytes);
    Some((halves.next()?.into(), halves.next()?.into()))
}

/// It prints lines like `export NAME=value`, `unset NAME` and `print text`.
fn follow_prolog(program: &str, variables: &mut Variables) -> Result<()> {
    let output = command(program.as_ref(), variables)
        .stderr(Stdio::inherit())
        .output();
    let output = output.with_context(|| format!("cannot run {program}"))?;
    ensure!(
        output.status.success(),
        "the task's prolog {program} has failed with {}",
        output.status
    );
    for line in output.stdout.split(|&byte| byte == b'\n') {
        if let Some(entry) = line.strip_prefix(b"export ") {
            variables.extend(pair(entry.trim_ascii_start()));
        } else if let Some(name) = line.strip_prefix(b"unset ") {
            variables.remove(OsStr::from_bytes(name.trim_ascii()));
        } else if let Some(text) = line.strip_prefix(b"print ") {
            io::stdout().write_all(&[text, b"\n"].concat())?;
        }
    }
    Ok(())
}
