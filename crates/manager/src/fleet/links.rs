//! A node's agent connects, and goes out of reach.

use std::mem;

use ebbtide_core::NodeId;

use super::Fleet;
use crate::model::{Link, Service, StepKey};

impl Fleet<'_> {
    /// `steps` are all that the agent has not been told to forget.
    pub(crate) fn link(&mut self, id: NodeId, link: Link, incarnation: &str, steps: &[StepKey]) {
        let runner = &mut *self.runner;
        if runner.nodes[id].record.anatomy != link.anatomy {
            runner.nodes.edit(id).anatomy = link.anatomy;
            runner.site.set_anatomy(id, link.anatomy);
        }
        runner.nodes[id].link = Some(link);
        runner.nodes.announce(id, "in touch");
        let has_restarted = runner.nodes[id].record.incarnation != incarnation;
        if has_restarted {
            let earlier = mem::replace(&mut runner.nodes.edit(id).incarnation, incarnation.into());
            let is_same_boot = earlier.split(' ').next() == incarnation.split(' ').next();
            if is_same_boot {
                runner.follow_lost_journals(id, steps);
            } else {
                // Its record of a step may not have reached its disk, so what it lacks may have run
                // already.
                runner.give_up_all(id, "it has been restarted");
                runner.amend_strays(id, |_, stray| stray.is_beyond_agent = false);
            }
        }
        if runner.nodes[id].record.service == Service::Lost {
            runner
                .nodes
                .set_service(runner.now, id, Service::Up, "", "");
        }
        runner.reconcile(id, steps);
        self.note_kept_on(id);
        self.notice_link(id, has_restarted);
        self.review(id);
    }

    pub(crate) fn unlink(&mut self, id: NodeId) {
        let node = &mut self.runner.nodes[id];
        if node.link.take().is_some() {
            node.silent_since = self.runner.now;
            self.runner.nodes.announce(id, "out of reach");
        }
        self.review(id);
    }

    pub(crate) fn set_logins(&mut self, id: NodeId, has_logins: bool) {
        if let Some(link) = &mut self.runner.nodes[id].link {
            link.has_logins = has_logins;
            self.note_kept_on(id);
            self.review(id);
        }
    }

    /// It is stored, since it must be known of a node that is out of reach.
    fn note_kept_on(&mut self, id: NodeId) {
        let nodes = &mut self.runner.nodes;
        let is_kept_on = nodes[id].is_in_use_by_people(&self.runner.site);
        if nodes[id].record.was_kept_on != is_kept_on {
            nodes.edit(id).was_kept_on = is_kept_on;
        }
    }
}
