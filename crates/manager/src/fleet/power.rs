//! Has nodes switched off and on as the core decides, and follows how that goes.

use std::mem;

use ebbtide_core::{NodeId, NodeRange};
use ebbtide_energy::{Duration, Time};

use super::Fleet;
use crate::nodes::Power;
use crate::outbox::Effect;

/// How long a node that was told to go off may stay in touch, before it is taken to have stayed on.
const LONGEST_SHUTDOWN: Duration = Duration::from_seconds(120);

impl Fleet<'_> {
    pub(crate) fn put_to_sleep(&mut self, id: NodeId) {
        self.runner.nodes.set_power(id, Power::Stopping);
        self.runner.out.effects.push(Effect::Switch(id, false));
    }

    pub(crate) fn wake(&mut self, id: NodeId) {
        self.runner.nodes[id].is_wanted = true;
        // Not within this pass, whose other decisions are yet to be carried out.
        self.review_at(id, self.runner.now);
    }

    /// The site's command to switch the node on, or else off, has ended or failed as the text says.
    pub(crate) fn switched(&mut self, id: NodeId, on: bool, failure: Option<&str>) {
        let now = self.runner.now;
        match (self.runner.nodes[id].power, on, failure) {
            (Power::Stopping, false, None) => {
                self.runner.nodes.set_power(id, Power::Off { since: now });
                let gone_by = self.gone_by(id, now);
                self.runner.amend_strays(id, |_, stray| {
                    stray.over_by = Some(stray.over_by.map_or(gone_by, |time| time.min(gone_by)));
                });
            }
            (Power::Stopping, false, Some(failure)) => {
                let name = self.runner.site.name(id);
                tracing::warn!("{name} stays on for an hour: off_command {failure}");
                self.runner.nodes[id].spared_until = now + Duration::HOUR;
                self.review_at(id, now + Duration::HOUR);
                self.note_awake(id);
            }
            (Power::Booting { until, .. }, true, None) => {
                self.runner.nodes.set_power(
                    id,
                    Power::Booting {
                        until,
                        is_command_done: true,
                    },
                );
            }
            (Power::Booting { .. }, true, Some(failure)) => {
                self.fail_boot(id, &format!("on_command {failure}"))
            }
            _ => {}
        }
        self.review(id);
    }

    pub(super) fn advance_power(&mut self, id: NodeId) {
        let now = self.runner.now;
        let node = &self.runner.nodes[id];
        let is_linked = node.link.is_some();
        match node.power {
            // A command that only asks for a shutdown ends before the node has gone.
            Power::Off { since }
                if node.is_wanted && is_linked && now < self.gone_by(id, since) =>
            {
                self.review_at(id, self.gone_by(id, since));
            }
            Power::Off { .. } if node.is_wanted => self.boot(id),
            Power::Booting {
                is_command_done: true,
                ..
            } if is_linked => self.note_awake(id),
            Power::Booting { until, .. } if now >= until => {
                self.fail_boot(id, "it did not boot in time")
            }
            Power::Booting { until, .. } => self.review_at(id, until),
            _ => {}
        }
    }

    /// An agent that has only lost its link while the node shuts down does not make it awake.
    pub(super) fn notice_link(&mut self, id: NodeId, has_restarted: bool) {
        let is_awake = match self.runner.nodes[id].power {
            Power::Off { since } => has_restarted || self.runner.now - since > LONGEST_SHUTDOWN,
            Power::Booting { .. } => true,
            Power::On | Power::Stopping => false,
        };
        if is_awake {
            self.note_awake(id);
        }
    }

    /// When a node is surely off whose command ended at `since`.
    fn gone_by(&self, id: NodeId, since: Time) -> Time {
        since + self.runner.site.group(id).boot.min(LONGEST_SHUTDOWN)
    }

    fn boot(&mut self, id: NodeId) {
        let runner = &mut *self.runner;
        let until =
            runner.now + runner.site.group(id).boot + runner.site.file.operation.boot_timeout;
        runner.nodes.edit(id).boots += 1;
        runner.nodes.set_power(
            id,
            Power::Booting {
                until,
                is_command_done: false,
            },
        );
        runner.out.effects.push(Effect::Switch(id, true));
        self.review_at(id, until);
    }

    fn note_awake(&mut self, id: NodeId) {
        let now = self.runner.now;
        self.runner.nodes.set_power(id, Power::On);
        let node = &mut self.runner.nodes[id];
        node.silent_since = now;
        if mem::take(&mut node.is_wanted) {
            self.scheduler.booted(now, NodeRange::single(id));
        } else if mem::take(&mut node.is_open) {
            // The core takes it to be off. It is opened again as a node that is on.
            self.scheduler.close(now, id);
        }
    }

    /// It stays off, so that an operator's `resume` has the next job try it again.
    fn fail_boot(&mut self, id: NodeId, reason: &str) {
        let since = self.runner.now - LONGEST_SHUTDOWN;
        self.runner.nodes.set_power(id, Power::Off { since });
        self.runner.nodes[id].is_wanted = false;
        self.lose(id, reason);
    }
}
