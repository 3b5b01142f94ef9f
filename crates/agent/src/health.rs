//! Runs the site's health check.

use std::time::Duration;

use ebbtide_host::tether;
use ebbtide_protocol::messages::HealthCheck;
use tokio::sync::mpsc::UnboundedSender;

use crate::event::Event;

const LONGEST_REASON: usize = 200;

/// Checks at once, and then for ever.
pub(crate) async fn watch(check: HealthCheck, node: String, events: UnboundedSender<Event>) {
    while !check.words.is_empty() {
        let failure = run(&check, &node)
            .await
            .err()
            .map(|cause| format!("Health check: {cause}"));
        let _ = events.send(Event::Health(
            failure
                .unwrap_or_default()
                .chars()
                .take(LONGEST_REASON)
                .collect(),
        ));
        tokio::time::sleep(Duration::from_millis(check.interval as u64)).await;
    }
}

/// The cause of a failure is the first line that the command prints.
async fn run(check: &HealthCheck, node: &str) -> Result<(), String> {
    let mut command = tether::command(&check.words[0]);
    command
        .args(&check.words[1..])
        .env("SLURMD_NODENAME", node)
        .current_dir("/");
    let output = tokio::time::timeout(
        Duration::from_millis(check.timeout as u64),
        tether::output(command),
    )
    .await;
    let output = output.map_err(|_| "it took too long")?;
    let output = output.map_err(|error| format!("cannot run {}: {error}", check.words[0]))?;
    let text = String::from_utf8_lossy(&[output.stdout, output.stderr].concat()).into_owned();
    let cause = text
        .lines()
        .find(|line| !line.trim().is_empty())
        .map_or(output.status.to_string(), String::from);
    if output.status.success() {
        Ok(())
    } else {
        Err(cause)
    }
}
