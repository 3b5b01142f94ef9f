//! Stores what has happened to nodes and what operators have done, and logs all news once it is on
//! disk. Users' text goes only into fields, where it is quoted, so it cannot pass for a line.

use ebbtide_energy::Time;
use ebbtide_formats::hostlist;
use ebbtide_manager::model::{News, Run, Service, Spec, State, Transaction};
use ebbtide_protocol::messages::{self as wire, TrailEntry};

use crate::store::{Kind, Store};
use crate::wire::Wire;

#[derive(Default)]
pub(super) struct Trail {
    /// Of this batch.
    news: Vec<News>,
    /// It keeps the entries of one instant apart, and in order.
    entries: u64,
}

impl Trail {
    pub(super) fn record(&mut self, transaction: Transaction) {
        self.news.push(News::Transaction(transaction));
    }

    /// Returns all the batch's news, to be logged after the commit.
    pub(super) fn save(&mut self, store: &mut Store, now: Time, more: Vec<News>) -> Vec<News> {
        let mut all = std::mem::take(&mut self.news);
        all.extend(more);
        for news in &all {
            let (kind, [actor, action, subject, info]) = match news {
                News::Transaction(own) => (
                    Kind::Transaction,
                    [&*own.actor, &own.action, &own.subject, &own.info],
                ),
                News::Service(own) => (
                    Kind::NodeEvent,
                    [&*own.reason_by, own.service.name(), &own.name, &own.reason],
                ),
                _ => continue,
            };
            self.entries += 1;
            let entry = TrailEntry {
                time: now.to_wire(),
                actor: actor.into(),
                action: action.into(),
                subject: subject.into(),
                info: info.into(),
            };
            store.put_entry(kind, self.entries, &entry);
        }
        all
    }
}

pub(super) fn log(news: &News, now: Time) {
    match news {
        News::Submitted(job, spec) => tracing::info!(
            job,
            user = spec.user,
            name = spec.name,
            partition = spec.partition,
            tasks = spec.array.as_ref().map(|_| spec.job_count()),
            "job {job} is submitted"
        ),
        News::Job(spec, run) => log_job(spec, run, now),
        News::Service(own) => {
            let (node, state) = (&own.name, own.service.name());
            let (reason, by) = (&own.reason, &own.reason_by);
            match own.service {
                Service::Up => tracing::info!(node, state, by, "node {node} is {state}"),
                _ => tracing::warn!(node, state, reason, by, "node {node} is {state}"),
            }
        }
        News::Node(node, state) => tracing::info!(node, state, "node {node} is {state}"),
        News::Transaction(Transaction {
            actor,
            action,
            subject,
            info,
        }) => {
            tracing::info!(actor, action, subject, info, "an operator has acted")
        }
        News::HookFailed {
            node,
            job,
            hook,
            cause,
            output,
        } => tracing::error!(
            job,
            node,
            cause,
            output = output.trim_end(),
            "the {} of job {job} has failed on {node}",
            hook.to_lowercase()
        ),
    }
}

fn log_job(spec: &Spec, run: &Run, now: Time) {
    let (job, label) = (run.id, run.label());
    let number: i32 = run.state.to_wire();
    let state = wire::State::try_from(number).unwrap_or_default().name();
    if run.state == State::Completing {
        return tracing::debug!(job, state, "job {label} is {state}");
    }
    let is_over = run.state.is_final();
    let nodes = hostlist::compress(run.shares.iter().map(|own| own.node.as_str()));
    tracing::info!(
        job,
        state,
        user = spec.user,
        nodes = Some(nodes).filter(|own| !own.is_empty()),
        exit = run.exit.filter(|_| is_over).map(|own| own.status()),
        seconds = run
            .started
            .filter(|_| is_over)
            .map(|_| run.elapsed(now).seconds()),
        note = run.note,
        cancelled_by = run.cancelled_by,
        "job {label} is {state}"
    );
}
