//! Runs the site's commands to switch nodes off and on, as the core decides.

use std::path::PathBuf;

use ebbtide_core::{NodeId, NodeRange};
use ebbtide_energy::{Duration, Time};
use ebbtide_host::tether;

use crate::engine::Event;
use crate::{Controller, Effect};

/// How long a node that was told to go off may stay in touch, before it is taken to have stayed on.
const LONGEST_SHUTDOWN: Duration = Duration::from_seconds(120);

#[derive(Clone, Copy, Debug, PartialEq)]
pub(crate) enum Power {
    On,
    /// The command to switch it off is running.
    Stopping,
    Off {
        since: Time,
    },
    Booting {
        until: Time,
        is_command_done: bool,
    },
}

impl Controller {
    pub(crate) fn is_kept_on(&self, id: NodeId) -> bool {
        let node = &self.nodes[id as usize];
        let own_host = &self.site.own_host;
        self.site.operation(id).keep_on
            || node.record.name == *own_host
            || node
                .link
                .as_ref()
                .is_some_and(|link| link.has_logins || link.host == *own_host)
            || self.now < node.spared_until
    }

    pub(crate) fn put_to_sleep(&mut self, id: NodeId) {
        self.set_power(id, Power::Stopping);
        self.effects.push(Effect::Switch {
            node: id,
            on: false,
        });
    }

    pub(crate) fn wake(&mut self, id: NodeId) {
        self.nodes[id as usize].is_wanted = true;
        // Not within this pass, whose other decisions are yet to be carried out.
        self.set_node_alarm(id, self.now);
    }

    pub(crate) fn advance_power(&mut self, id: NodeId) {
        let node = &self.nodes[id as usize];
        let boot = self.site.group(id).boot;
        match node.power {
            Power::Off { since } if node.is_wanted => {
                // A command that only asks for a shutdown ends before the node has gone.
                let gone_by = since + boot.min(LONGEST_SHUTDOWN);
                if node.link.is_some() && self.now < gone_by {
                    return self.set_node_alarm(id, gone_by);
                }
                let until = self.now + boot + self.site.file.operation.boot_timeout;
                self.nodes[id as usize].record.boots += 1;
                self.set_power(
                    id,
                    Power::Booting {
                        until,
                        is_command_done: false,
                    },
                );
                self.set_node_alarm(id, until);
                self.effects.push(Effect::Switch { node: id, on: true });
            }
            Power::Booting {
                is_command_done: true,
                ..
            } if node.link.is_some() => self.note_awake(id),
            Power::Booting { until, .. } if self.now >= until => {
                self.fail_boot(id, "it did not boot in time")
            }
            _ => {}
        }
    }

    /// An agent that has only lost its link while the node shuts down does not make it awake.
    pub(crate) fn notice_link(&mut self, id: NodeId, has_restarted: bool) {
        match self.nodes[id as usize].power {
            Power::Off { since } if has_restarted || self.now - since > LONGEST_SHUTDOWN => {
                self.note_awake(id)
            }
            Power::Booting { .. } => self.note_awake(id),
            _ => {}
        }
    }

    pub(crate) fn switched(&mut self, name: &str, on: bool, failure: Option<String>) {
        let Some(id) = self.site.node(name) else {
            return;
        };
        match (self.nodes[id as usize].power, on, failure) {
            (Power::Stopping, false, None) => {
                self.set_power(id, Power::Off { since: self.now });
                let gone_by =
                    (self.now + self.site.group(id).boot.min(LONGEST_SHUTDOWN)).milliseconds();
                self.amend_strays(id, |_, stray| {
                    stray.over_by = if stray.over_by == 0 {
                        gone_by
                    } else {
                        stray.over_by.min(gone_by)
                    };
                });
            }
            (Power::Stopping, false, Some(failure)) => {
                tracing::warn!("{name} stays on for an hour: off_command {failure}");
                self.nodes[id as usize].spared_until = self.now + Duration::HOUR;
                self.set_node_alarm(id, self.now + Duration::HOUR);
                self.note_awake(id);
            }
            (Power::Booting { until, .. }, true, None) => self.set_power(
                id,
                Power::Booting {
                    until,
                    is_command_done: true,
                },
            ),
            (Power::Booting { .. }, true, Some(failure)) => {
                self.fail_boot(id, &format!("on_command {failure}"))
            }
            _ => {}
        }
        self.review_node(id);
    }

    fn note_awake(&mut self, id: NodeId) {
        self.set_power(id, Power::On);
        let node = &mut self.nodes[id as usize];
        node.silent_since = self.now;
        if std::mem::take(&mut node.is_wanted) {
            self.scheduler.booted(self.now, NodeRange::single(id));
        } else if std::mem::take(&mut node.is_open) {
            // The core takes it to be off. It is opened again as a node that is on.
            self.scheduler.close(self.now, id);
        }
    }

    /// It stays off, so that an operator's `resume` has the next job try it again.
    fn fail_boot(&mut self, id: NodeId, reason: &str) {
        self.set_power(
            id,
            Power::Off {
                since: self.now - LONGEST_SHUTDOWN,
            },
        );
        self.nodes[id as usize].is_wanted = false;
        self.lose_node(id, reason);
    }

    fn set_power(&mut self, id: NodeId, power: Power) {
        let node = &mut self.nodes[id as usize];
        node.power = power;
        node.record.is_off = power != Power::On;
        self.store.put_node(&node.record);
    }

    /// The node's name is the command's last argument. No shell is involved.
    pub(crate) fn run_power_command(&self, id: NodeId, on: bool) {
        let Some(commands) = &self.site.file.operation.power_commands else {
            return;
        };
        let words = commands[usize::from(on)].clone();
        let node = self.site.names[id as usize].clone();
        let events = self.surroundings.events.clone();
        let directory = self.site.folder.clone();
        let patience = self.site.group(id).boot + self.site.file.operation.boot_timeout;
        tracing::info!("switching {node} {}", if on { "on" } else { "off" });
        let program: PathBuf = if words[0].contains('/') {
            directory.join(&words[0])
        } else {
            (&words[0]).into()
        };
        let mut command = tether::command(program);
        command.args(&words[1..]).arg(&node).current_dir(directory);
        tokio::spawn(async move {
            let limit = std::time::Duration::from_millis(patience.milliseconds().unsigned_abs());
            let failure = match tokio::time::timeout(limit, tether::status(command)).await {
                Ok(Ok(status)) if status.success() => None,
                Ok(Ok(status)) => Some(format!("failed with {status}")),
                Ok(Err(error)) => Some(format!("could not be run: {error}")),
                Err(_) => Some(format!("was killed after {patience}")),
            };
            let _ = events.send(Event::Switched { node, on, failure });
        });
    }
}
