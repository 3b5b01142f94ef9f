//! Runs the site's health check.

use std::process::Stdio;
use std::time::Duration;

use nix::sys::signal::{Signal, killpg};
use nix::unistd::Pid;
use tokio::process::Command;
use tokio::sync::mpsc::UnboundedSender;

use super::Event;
use crate::protocol::HealthCheck;

const LONGEST_REASON: usize = 200;

/// Checks at once, and then for ever.
pub(super) async fn watch(check: HealthCheck, node: String, events: UnboundedSender<Event>) {
    while !check.words.is_empty() {
        let failure = run(&check, &node).await.err().map(|cause| format!("Health check: {cause}"));
        let _ =
            events.send(Event::Health(failure.unwrap_or_default().chars().take(LONGEST_REASON).collect()));
        tokio::time::sleep(Duration::from_millis(check.interval as u64)).await;
    }
}

/// The cause of a failure is the first line that the command prints.
async fn run(check: &HealthCheck, node: &str) -> Result<(), String> {
    let mut command = Command::new(&check.words[0]);
    command.args(&check.words[1..]).env("SLURMD_NODENAME", node).env_remove("EBBTIDE_TOKEN").current_dir("/");
    command
        .stdin(Stdio::null())
        .stdout(Stdio::piped())
        .stderr(Stdio::piped())
        .process_group(0)
        .kill_on_drop(true);
    let child = command.spawn().map_err(|error| format!("cannot run {}: {error}", check.words[0]))?;
    let group = child.id().map(|id| Pid::from_raw(id as i32));
    let Ok(output) =
        tokio::time::timeout(Duration::from_millis(check.timeout as u64), child.wait_with_output()).await
    else {
        group.into_iter().for_each(|group| _ = killpg(group, Signal::SIGKILL));
        return Err("it took too long".into());
    };
    let output = output.map_err(|error| error.to_string())?;
    let text = String::from_utf8_lossy(&[output.stdout, output.stderr].concat()).into_owned();
    let cause =
        text.lines().find(|line| !line.trim().is_empty()).map_or(output.status.to_string(), String::from);
    if output.status.success() { Ok(()) } else { Err(cause) }
}
