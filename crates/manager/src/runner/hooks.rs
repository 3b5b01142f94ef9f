//! The site's prolog and epilog.
//!
//! They are steps of their job, on all its nodes. So each runs once, whatever is restarted
//! meanwhile.

use ebbtide_core::NodeId;

use super::Runner;
use crate::model::{
    News, Part, Payload, Service, Setting, Share, State, Step, StepKey, StepRequest, StepResult,
};

impl Runner {
    /// Returns whether there is one to wait for.
    pub(crate) fn launch_hook(&mut self, id: u64, step: u32) -> bool {
        let hooks = &self.site.file.operation.hooks;
        let (name, words) = match step {
            StepKey::PROLOG => ("prolog", &hooks.prolog),
            _ => ("epilog", &hooks.epilog),
        };
        if words.is_empty() {
            return false;
        }
        // A node that has been given up would never report.
        let may_report = |share: &&Share| {
            let node = self.site.node(&share.node).map(|node| &self.nodes[node]);
            node.is_some_and(|node| node.link.is_some() || node.record.service == Service::Up)
        };
        let part = |share: &Share| Part {
            node: share.node.clone(),
            tasks: 1,
            gpus: share.gpus.clone(),
            ..Part::default()
        };
        let run = &self.jobs[id].run;
        let parts: Vec<Part> = run.shares.iter().filter(may_report).map(part).collect();
        if parts.is_empty() {
            return false;
        }
        let request = StepRequest {
            setting: Setting {
                work_dir: "/".into(),
                stdin: "/dev/null".into(),
                stdout: "/dev/null".into(),
                stderr: "/dev/null".into(),
                append: true,
                umask: 0o022,
            },
            payload: Payload {
                arguments: words.iter().map(|word| word.clone().into()).collect(),
                ..Payload::default()
            },
            limit: Some(hooks.timeout),
            overlap: true,
            ..StepRequest::default()
        };
        self.launch(Step {
            key: StepKey {
                job: id,
                run: run.number,
                step,
            },
            name: name.into(),
            parts,
            request: Some(request.into()),
            ..Step::default()
        });
        true
    }

    pub(crate) fn is_in_prolog(&self, id: u64) -> bool {
        self.jobs[id]
            .steps
            .iter()
            .any(|step| step.key.step == StepKey::PROLOG)
    }

    /// A node on which a hook has failed is drained, so that it does not fail one job after
    /// another.
    pub(super) fn judge_hook(&mut self, node: NodeId, result: &StepResult) {
        let cause = match (result.stopped_for, result.exit.status()) {
            (Some(State::Timeout), _) => "it took too long".into(),
            (Some(_), _) | (None, 0) => return,
            (None, status) => result
                .failure
                .clone()
                .unwrap_or_else(|| format!("status {status}")),
        };
        let hook = if result.key.step == StepKey::EPILOG {
            "Epilog"
        } else {
            "Prolog"
        };
        if self.nodes[node].record.service == Service::Up {
            let reason = format!("{hook} error for job {}: {cause}", result.key.job);
            self.nodes
                .set_service(self.now, node, Service::Drain, &reason, "ebbtide");
        }
        self.out.news.push(News::HookFailed {
            node: self.site.name(node).into(),
            job: result.key.job,
            hook,
            cause,
            output: result.output.clone(),
        });
    }

    pub(super) fn follow_prolog(&mut self, prolog: &Step) {
        let id = prolog.key.job;
        match self.jobs[id].run.state {
            State::Completing => {}
            _ if prolog.state == State::Completed => self.launch_script(id),
            _ => self.interrupt(id, State::NodeFail, "its prolog has failed"),
        }
    }
}
