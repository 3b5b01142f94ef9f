//! Runs the site's health check.

use std::time::Duration;

use ebbtide_host::tether;
use ebbtide_protocol::messages::HealthCheck;
use tokio::sync::mpsc::UnboundedSender;

use crate::event::Event;

const LONGEST_REASON: usize = 200;

/// Checks at once, and then for ever.
pub(crate) async fn watch(check: HealthCheck, node: String, events: UnboundedSender<Event>) {
    let mut was_well = true;
    while !check.words.is_empty() {
        let outcome = run(&check, &node).await;
        if let (true, Err(output)) = (was_well, &outcome) {
            tracing::warn!(output, "the health check has failed");
        }
        was_well = outcome.is_ok();
        let failure = outcome.err().map(|output| {
            format!(
                "Health check: {}",
                output.lines().next().unwrap_or_default()
            )
        });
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

/// An error is what the command has printed, or else its status.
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
    match (output.status.success(), tether::text_of(&output)) {
        (true, _) => Ok(()),
        (false, text) if text.is_empty() => Err(output.status.to_string()),
        (false, text) => Err(text),
    }
}
