//! When a job's owner gets mail. An array counts as one job, unless it asks otherwise.

use ebbtide_energy::{Duration, Time};

use super::Runner;
use crate::jobs::Job;
use crate::model::{Mail, MailEvent, Notice, Run, State};
use crate::outbox::Effect;

impl Runner {
    pub(super) fn mail_of_start(&mut self, id: u64) {
        let Some(mail) = self.mail_of(id) else { return };
        let submission = self.jobs.submission(id).expect("it is in memory");
        let is_another_begun = |job: &Job| job.run.id != id && job.run.started.is_some();
        if mail.events.contains(&MailEvent::Begin)
            && (mail.is_by_task || !submission.jobs.iter().any(is_another_begun))
        {
            self.send(MailEvent::Begin, self.jobs[id].run.clone());
        }
    }

    /// For a run that is over, and is followed by another.
    pub(crate) fn mail_of_requeue(&mut self, id: u64, outcome: State) {
        let Some(mail) = self.mail_of(id) else { return };
        let run = Run {
            state: outcome,
            ..self.jobs[id].run.clone()
        };
        let event = match self.jobs.spec(id).schedule {
            Some(_) => event_of_end(mail, outcome),
            None => mail.events.get(&MailEvent::Requeue).copied(),
        };
        if let Some(event) = event {
            self.send(event, run);
        }
    }

    pub(crate) fn mail_of_end(&mut self, id: u64) {
        let Some(mail) = self.mail_of(id) else { return };
        let submission = self.jobs.submission(id).expect("it is in memory");
        let runs = submission.jobs.iter().map(|job| &job.run);
        let run = match submission.unfinished {
            _ if mail.is_by_task => Some(&self.jobs[id].run),
            0 => runs.max_by_key(|run| run.badness()),
            _ => None,
        };
        if let Some(run) = run
            && let Some(event) = event_of_end(mail, run.state)
        {
            self.send(event, run.clone());
        }
    }

    pub(crate) fn mail_of_lost_dependency(&mut self, id: u64) {
        let Some(mail) = self.mail_of(id) else { return };
        if mail.events.contains(&MailEvent::InvalidDepend) && self.speaks_for_its_array(id, mail) {
            self.send(MailEvent::InvalidDepend, self.jobs[id].run.clone());
        }
    }

    /// Tells of the percentage of its limit that a running job has reached. Returns when it
    /// reaches the next.
    pub(crate) fn mail_of_time_used(&mut self, id: u64) -> Option<Time> {
        let mail = self.mail_of(id)?;
        let run = &self.jobs[id].run;
        let limit = run.limit.filter(|_| self.speaks_for_its_array(id, mail))?;
        let time_to = |percentage: u32| {
            let work = limit.scaled(f64::from(percentage) / 100.0) - run.worked(self.now);
            work.scaled(1.0 / run.pace.speed.share())
        };
        let (reached, ahead): (Vec<u32>, Vec<u32>) = (mail.percentages.iter())
            .filter(|&&percentage| percentage > run.mailed_percentage)
            .partition(|&&percentage| time_to(percentage) <= Duration::ZERO);
        let next = ahead.first().map(|&own| self.now + time_to(own));
        if let Some(&percentage) = reached.last() {
            self.jobs.edit(id).mailed_percentage = percentage;
            self.send(MailEvent::TimeLimit, self.jobs[id].run.clone());
        }
        next
    }

    fn mail_of(&self, id: u64) -> Option<&Mail> {
        self.jobs.spec(id).mail.as_deref()
    }

    fn speaks_for_its_array(&self, id: u64, mail: &Mail) -> bool {
        let submission = self.jobs[id].run.submission;
        mail.is_by_task || self.jobs.spec(id).ids(submission).start == id
    }

    fn send(&mut self, event: MailEvent, run: Run) {
        let spec = self.jobs.spec(run.id).clone();
        let notice = Notice { event, spec, run };
        self.out.effects.push(Effect::Mail(notice.into()));
    }
}

/// The most telling of those that are wanted.
fn event_of_end(mail: &Mail, outcome: State) -> Option<MailEvent> {
    let fitting: &[MailEvent] = match outcome {
        State::Completed => &[MailEvent::End],
        State::Cancelled => &[MailEvent::End, MailEvent::Fail],
        State::Timeout => &[MailEvent::Fail, MailEvent::TimeLimit, MailEvent::End],
        _ => &[MailEvent::Fail, MailEvent::End],
    };
    let mut events = fitting.iter().copied();
    events.find(|event| mail.events.contains(event))
}
