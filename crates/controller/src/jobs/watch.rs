//! Calls that are answered when a job gets somewhere.

use ebbtide_energy::{Duration, Time};
use ebbtide_protocol::messages::watch::Until;
use ebbtide_protocol::messages::{
    Caller, ClusterView, Finish, Reply, Row, State, StepKey, StepRequest, Target, Watch,
};
use tonic::Status;

use super::Job;
use crate::{Controller, Responder, refusal};

/// However short the node timeout, a command gets this long to find the controller again.
const LEAST_ABSENCE: Duration = Duration::MINUTE;

pub(crate) struct Watcher {
    caller: Caller,
    wish: Wish,
    responder: Responder,
}

enum Wish {
    Progress(Watch),
    Room(Box<StepRequest>),
}

impl Controller {
    pub(crate) fn watch(&mut self, caller: Caller, watch: Watch, responder: Responder) {
        let target = watch.target.unwrap_or_default();
        if let Err(error) = self.recall(target.job) {
            return self.reply(responder, Err(Status::unavailable(format!("{error:#}"))));
        }
        self.keep_or_answer(
            target.job,
            Watcher {
                caller,
                wish: Wish::Progress(watch),
                responder,
            },
        );
    }

    pub(crate) fn wait_for_room(
        &mut self,
        caller: Caller,
        request: StepRequest,
        responder: Responder,
    ) {
        let submission = self.jobs[request.job].status.submission;
        self.watchers.entry(submission).or_default().push(Watcher {
            caller,
            wish: Wish::Room(request.into()),
            responder,
        });
    }

    pub(crate) fn answer_watchers(&mut self, submission: u64) {
        let watchers = self.watchers.remove(&submission).unwrap_or_default();
        watchers
            .into_iter()
            .filter(|watcher| !watcher.responder.is_closed())
            .for_each(|watcher| self.keep_or_answer(submission, watcher));
    }

    fn keep_or_answer(&mut self, job: u64, watcher: Watcher) {
        let answer = match &watcher.wish {
            Wish::Progress(watch) => self.progress(watch),
            Wish::Room(request) => self.try_step(watcher.caller, request).map(|step| {
                step.map(|step| Reply {
                    step: Some(step),
                    ..Reply::default()
                })
            }),
        };
        match (answer.transpose(), self.jobs.submission(job)) {
            (Some(answer), _) => self.reply(watcher.responder, answer),
            (None, Some(submission)) => self
                .watchers
                .entry(submission.jobs[0].status.submission)
                .or_default()
                .push(watcher),
            (None, None) => {}
        }
    }

    /// The reply has the job that fared worst.
    fn progress(&self, watch: &Watch) -> Result<Option<Reply>, Status> {
        let target = watch.target.unwrap_or_default();
        let (jobs, Some(submission)) = (
            self.jobs.named_by(&target),
            self.jobs.submission(target.job),
        ) else {
            return Err(refusal("Invalid job id specified"));
        };
        if let (Some(step), [job]) = (target.step, jobs) {
            return self.step_end(StepKey {
                job: job.status.id,
                run: target.run.unwrap_or(job.status.run),
                step,
            });
        }
        let has_got_there = match (jobs, watch.until()) {
            ([job], Until::Start) => {
                job.status.state() != State::Pending && !self.is_in_prolog(job.status.id)
            }
            ([job], Until::End) => job.status.state().is_final(),
            _ => submission.unfinished == 0,
        };
        let badness = |job: &&Job| {
            (
                job.status.exit().status(),
                job.status.state() != State::Completed,
            )
        };
        Ok(has_got_there
            .then(|| jobs.iter().max_by_key(badness))
            .flatten()
            .map(|job| Reply {
                specs: [(job.status.submission, (*submission.spec).clone())].into(),
                rows: vec![Row {
                    status: Some(job.status.clone()),
                    ..Row::default()
                }],
                cluster: Some(ClusterView {
                    name: self.site.file.name.clone(),
                    ..ClusterView::default()
                }),
                ..Reply::default()
            }))
    }

    fn step_end(&self, key: StepKey) -> Result<Option<Reply>, Status> {
        if self.step(key).is_some() {
            return Ok(None);
        }
        let step = self
            .store
            .step(key)
            .map_err(|error| Status::unavailable(format!("{error:#}")))?;
        Ok(Some(Reply {
            step: Some(step.ok_or_else(|| refusal("the job has been requeued"))?),
            ..Reply::default()
        }))
    }

    /// Cancels an interactive job whose command has long been out of reach. Otherwise, when to look
    /// again.
    pub(crate) fn check_attendance(&mut self, id: u64) -> Option<Time> {
        let spec = self.jobs.spec(id);
        if !spec.interactive {
            return Some(Time::NEVER);
        }
        let attends = |watcher: &Watcher| {
            let is_for_the_job = matches!(
                watcher.wish,
                Wish::Progress(Watch {
                    attend: true,
                    target: Some(Target { step: None, .. }),
                    ..
                })
            );
            is_for_the_job && watcher.caller.uid == spec.uid && !watcher.responder.is_closed()
        };
        if self
            .watchers
            .get(&id)
            .is_some_and(|watchers| watchers.iter().any(attends))
        {
            self.jobs.get_mut(id).attended = self.now;
        }
        let absence = self.site.file.operation.node_timeout.max(LEAST_ABSENCE);
        if self.now - self.jobs[id].attended > absence {
            self.stop(id, State::Cancelled, "its salloc or srun is out of reach");
            return None;
        }
        Some(self.now + absence.scaled(0.25))
    }

    pub(crate) fn finish_interactive(
        &mut self,
        caller: Caller,
        finish: Finish,
    ) -> Result<Reply, Status> {
        let job = self
            .jobs
            .get(finish.job)
            .ok_or_else(|| refusal("Invalid job id specified"))?;
        let spec = self.jobs.spec(finish.job);
        let exit = finish.exit.unwrap_or_default();
        if spec.uid != caller.uid || !spec.interactive {
            return Err(Status::permission_denied("Access/permission denied"));
        }
        if matches!(job.status.state(), State::Running | State::Suspended) {
            let outcome = match job.status.outcome() {
                State::OutOfMemory => State::OutOfMemory,
                _ if exit.status() == 0 => State::Completed,
                _ => State::Failed,
            };
            self.jobs.edit(finish.job).exit = Some(exit);
            self.stop(finish.job, outcome, "");
        }
        Ok(Reply::default())
    }
}
