//! The site's prolog, epilog and health check.
//!
//! The first two are steps of their job, on all its nodes. So each runs once, whatever is restarted
//! meanwhile.

use ebbtide_core::NodeId;
use ebbtide_protocol::messages::node_record::Service;
use ebbtide_protocol::messages::{
    EPILOG_STEP, PROLOG_STEP, Part, Payload, Setting, Share, State, Step, StepKey, StepRequest,
    StepResult,
};

use crate::Controller;

const HEALTH_CHECK: &str = "health-check";

impl Controller {
    /// Returns whether there is one to wait for.
    pub(crate) fn launch_hook(&mut self, id: u64, step: u32) -> bool {
        let hooks = &self.site.file.operation.hooks;
        let status = &self.jobs[id].status;
        let (name, words) = if step == PROLOG_STEP {
            ("prolog", &hooks.prolog)
        } else {
            ("epilog", &hooks.epilog)
        };
        // A node that has been given up would never report.
        let may_report = |share: &&Share| {
            let node = self
                .site
                .node(&share.node)
                .map(|node| &self.nodes[node as usize]);
            !words.is_empty()
                && node
                    .is_some_and(|node| node.link.is_some() || node.record.service() == Service::Up)
        };
        let part = |share: &Share| Part {
            node: share.node.clone(),
            tasks: 1,
            cpus: 0,
            gpus: share.gpus.clone(),
            ended: false,
        };
        let parts: Vec<Part> = status.shares.iter().filter(may_report).map(part).collect();
        if parts.is_empty() {
            return false;
        }
        let [stdin, stdout, stderr] = ["/dev/null"; 3].map(String::from);
        let request = StepRequest {
            setting: Some(Setting {
                work_dir: "/".into(),
                stdin,
                stdout,
                stderr,
                append: true,
                umask: 0o022,
            }),
            payload: Some(Payload {
                arguments: words.iter().map(|word| word.clone().into()).collect(),
                ..Payload::default()
            }),
            limit: Some(hooks.timeout.milliseconds()),
            overlap: true,
            ..StepRequest::default()
        };
        let key = Some(StepKey {
            job: id,
            run: status.run,
            step,
        });
        self.launch(Step {
            key,
            name: name.into(),
            parts,
            request: Some(request),
            ..Step::default()
        });
        true
    }

    pub(crate) fn is_in_prolog(&self, id: u64) -> bool {
        self.jobs[id]
            .steps
            .iter()
            .any(|step| step.key().step == PROLOG_STEP)
    }

    /// A node on which a hook has failed is drained, so that it does not fail one job after
    /// another.
    pub(crate) fn judge_hook(&mut self, node: NodeId, result: &StepResult) {
        let cause = match (
            result.stopped_for.map(|_| result.stopped_for()),
            result.exit.unwrap_or_default().status(),
        ) {
            (Some(State::Timeout), _) => "it took too long".into(),
            (Some(_), _) | (None, 0) => return,
            _ if !result.failure.is_empty() => result.failure.clone(),
            (None, status) => format!("status {status}"),
        };
        let hook = if result.key().step == EPILOG_STEP {
            "Epilog"
        } else {
            "Prolog"
        };
        if self.nodes[node as usize].record.service() == Service::Up {
            self.set_service(
                node,
                Service::Drain,
                &format!("{hook} error for job {}: {cause}", result.key().job),
                "ebbtide",
            );
            self.review_node(node);
        }
    }

    pub(crate) fn follow_prolog(&mut self, prolog: &Step) {
        let id = prolog.key().job;
        match self.jobs[id].status.state() {
            State::Completing => {}
            _ if prolog.state() == State::Completed => self.launch_script(id),
            _ => self.interrupt(id, State::NodeFail, "its prolog has failed"),
        }
    }

    /// `failure` is empty for a sound node. The check lifts only a drain of its own.
    pub(crate) fn note_health(&mut self, node: NodeId, failure: &str) {
        let record = &self.nodes[node as usize].record;
        match (record.service(), failure) {
            (Service::Drain, "") if record.reason_by == HEALTH_CHECK => {
                self.set_service(node, Service::Up, "", "")
            }
            (Service::Up, cause) if !cause.is_empty() => {
                self.set_service(node, Service::Drain, cause, HEALTH_CHECK)
            }
            _ => return,
        }
        self.review_node(node);
    }
}
