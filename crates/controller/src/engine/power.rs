//! Runs the site's commands to switch nodes off and on.

use std::time::Duration;

use ebbtide_core::NodeId;
use ebbtide_host::tether;
use ebbtide_manager::Site;

use crate::shared::{Event, Shared};

/// The node's name is the command's last argument. Its end is an event.
pub(super) fn switch(shared: &Shared, site: &Site, id: NodeId, on: bool) {
    let Some(commands) = &site.file.operation.power_commands else {
        return;
    };
    let words = &commands[usize::from(on)];
    let node = site.name(id).to_owned();

    let mut command = tether::command_in(&shared.folder, words);
    command.arg(&node);

    let patience = site.group(id).boot + site.file.operation.boot_timeout;
    let limit = Duration::from_millis(patience.milliseconds().unsigned_abs());
    let events = shared.events.clone();
    tokio::spawn(async move {
        let failure = match tokio::time::timeout(limit, tether::output(command)).await {
            Ok(Ok(ended)) if ended.status.success() => None,
            Ok(Ok(ended)) => {
                let output = tether::text_of(&ended);
                let key = if on { "on_command" } else { "off_command" };
                tracing::error!(node, output, "{key} has failed for {node}");
                Some(format!("failed with {}", ended.status))
            }
            Ok(Err(error)) => Some(format!("could not be run: {error}")),
            Err(_) => Some(format!("was killed after {patience}")),
        };
        let _ = events.send(Event::Switched { node, on, failure });
    });
}
