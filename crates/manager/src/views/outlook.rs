//! Why a job waits and until when, in plain words.

use ebbtide_core::{Forecast, JobId};
use ebbtide_energy::Time;
use ebbtide_formats::hostlist;
use ebbtide_site::Restriction;
use itertools::Itertools;

use super::{Reason, Row, Views};
use crate::model::{DependencyKind, DependencyTerm, Run, Spec};

/// More dependencies than this are counted, and not named.
const MOST_NAMED: usize = 3;

#[derive(Debug, PartialEq)]
pub struct Outlook {
    /// A sentence without its full stop.
    pub cause: String,
    pub start: Start,
}

/// When a job is expected to start, or to go on.
#[derive(Debug, PartialEq)]
pub enum Start {
    /// If all jobs run to their limits, and none of higher priority comes.
    About(Time),
    /// It joins the queue then.
    NotBefore(Time),
    /// No time is known, since it depends on what the text says.
    Untimed(&'static str),
}

use Start::{About, NotBefore, Untimed};

const UNLIMITED: Start = Untimed("when a job without a time limit ends");
const IF_CHANGED: Start = Untimed("only if the job or the site's rules are changed");
const RELEASED: Start = Untimed("when it is released");

impl Views<'_> {
    pub(super) fn outlook(self, row: &Row, forecast: Option<Forecast>) -> Option<Outlook> {
        let Row { spec, run, .. } = *row;
        let partition = &spec.partition;
        let in_turn = match forecast {
            Some(Forecast::At(time)) => About(time),
            Some(_) => UNLIMITED,
            None => Untimed("after a great many other jobs"),
        };
        let (cause, start): (String, _) = match row.reason.as_ref()? {
            Reason::Resources | Reason::Priority | Reason::NodesKeptOff
                if forecast == Some(Forecast::NeedsClosedNodes) =>
            {
                self.of_closed_nodes(spec)
            }
            Reason::ReqNodeNotAvail => self.of_closed_nodes(spec),
            Reason::None => ("It is about to be looked at".into(), in_turn),
            Reason::Resources if forecast.is_none() => (
                "Other jobs are stopping to make room for it".into(),
                About(self.now()),
            ),
            Reason::Resources => ("It is next in line for room".into(), in_turn),
            Reason::Priority => ("Other jobs are ahead of it".into(), in_turn),
            Reason::NodesKeptOff => (
                "It needs nodes that are kept off to save power".into(),
                Untimed("when they are switched on"),
            ),
            Reason::JobHeldUser => ("Held by its owner".into(), RELEASED),
            Reason::JobHeldAdmin => ("Held by an operator".into(), RELEASED),
            Reason::Dependency => self.of_dependency(spec),
            Reason::DependencyNeverSatisfied => (
                "A job that it depends on did not end as it required".into(),
                Untimed("only if its dependency is changed"),
            ),
            Reason::BeginTime => ("It was set to begin later".into(), NotBefore(spec.begin?)),
            Reason::JobArrayTaskLimit => {
                let tasks = self.0.runner.jobs.submission(run.id)?.jobs.iter();
                let start = self.first_end(tasks.map(|own| &own.run));
                ("Its array runs as many tasks as it may".into(), start)
            }
            Reason::PartitionDown | Reason::PartitionInactive => (
                format!("The partition {partition} is closed"),
                Untimed("when an operator opens it"),
            ),
            Reason::PartitionTimeLimit => (
                format!("Its time limit is longer than the partition {partition} allows"),
                IF_CHANGED,
            ),
            Reason::Reservation => self.of_own_reservation(spec, in_turn),
            Reason::ReservationDeleted => ("Its reservation is gone".into(), IF_CHANGED),
            Reason::BadConstraints => (
                "The cluster no longer has what it asks for".into(),
                IF_CHANGED,
            ),
            Reason::ReservedForMaintenance => (
                "It would run into maintenance".into(),
                self.after_reservations(run),
            ),
            Reason::ReservedForOthers => (
                "It needs nodes that are reserved for others".into(),
                self.after_reservations(run),
            ),
            Reason::Accounts(restriction) => self.of_restriction(restriction, spec),
            Reason::QueueLimit | Reason::QueueQuota => (
                "Its queue has all that it may".into(),
                Untimed("when another job of its queue ends"),
            ),
            Reason::PowerNotAvail => (
                "It would take the cluster over its limit on power".into(),
                Untimed("when the limit rises or other jobs end"),
            ),
            Reason::NodesBooting => {
                let nodes = self.0.scheduler.placed(JobId(run.id)).ok()?.nodes();
                let boot = nodes
                    .nodes()
                    .map(|node| self.site().group(node).boot)
                    .max()?;
                ("Its nodes are booting".into(), About(self.now() + boot))
            }
            &Reason::HeldForPrice(time) => {
                ("It is put off for cheaper power".into(), NotBefore(time))
            }
            &Reason::PausedForPrice(time) => {
                ("It is paused through a price peak".into(), About(time))
            }
            &Reason::PausedForGrid(time) => ("It is paused for a grid event".into(), About(time)),
            Reason::MayStillRun { nodes, .. } => (
                format!("An earlier run may still be at work on {nodes}, which is out of reach"),
                Untimed("when that is known to have stopped"),
            ),
        };
        Some(Outlook { cause, start })
    }

    fn of_closed_nodes(self, spec: &Spec) -> (String, Start) {
        let site = self.site();
        let listed = site.nodes(&spec.shape.nodelist).unwrap_or_default();
        let of_partition = site
            .partition(&spec.partition)
            .map(|id| &site.cluster.partitions[id.0 as usize].nodes);
        let closed = [Ok(&listed), of_partition]
            .into_iter()
            .flatten()
            .map(|nodes| {
                let closed = nodes
                    .nodes()
                    .filter(|&node| !self.0.runner.nodes[node].is_open);
                hostlist::compress(closed.map(|node| site.name(node)))
            });
        let names = closed
            .into_iter()
            .find(|names| !names.is_empty())
            .unwrap_or_default();
        (
            format!("It needs nodes that are out of service: {names}"),
            Untimed("when they are back"),
        )
    }

    fn of_dependency(self, spec: &Spec) -> (String, Start) {
        let jobs = &self.0.runner.jobs;
        let runs_of = |term: &DependencyTerm| {
            let runs = jobs.named_by(&term.target).iter().map(|own| &own.run);
            let awaits_a_start = term.kind == DependencyKind::After;
            runs.filter(move |run| {
                !(run.state.is_final() || awaits_a_start && run.started.is_some())
            })
        };
        let terms = spec.dependency.iter().flat_map(|own| &own.terms);
        let open = terms
            .filter(|term| runs_of(term).next().is_some())
            .collect_vec();
        let cause = match open.len() {
            0 => "It waits for an earlier job of the same name".into(),
            1..=MOST_NAMED => format!(
                "It waits for job {}",
                open.iter().map(|own| own.target).join(", ")
            ),
            count => format!("It waits for {count} other jobs"),
        };
        let ends = open
            .iter()
            .flat_map(|term| runs_of(term))
            .map(|run| self.end_of(run));
        let ends: Option<Vec<Time>> = ends.collect();
        let ends = ends.unwrap_or_default().into_iter();
        let end = match spec.dependency.as_ref().is_some_and(|own| own.any) {
            true => ends.min(),
            false => ends.max(),
        };
        (cause, end.map_or(Untimed("after that"), About))
    }

    fn of_own_reservation(self, spec: &Spec, in_turn: Start) -> (String, Start) {
        let site = self.site();
        match site.reservation_of(spec) {
            Some(own) if !site.may_use(own, spec) => (
                format!("Its owner may no longer use the reservation {}", own.name),
                IF_CHANGED,
            ),
            Some(own) if own.start > self.now() => (
                format!("The reservation {} has yet to begin", own.name),
                NotBefore(own.start),
            ),
            _ => ("It waits for room in its reservation".into(), in_turn),
        }
    }

    fn of_restriction(self, restriction: &Restriction, spec: &Spec) -> (String, Start) {
        let Spec { qos, partition, .. } = spec;
        let jobs = &self.0.runner.jobs;
        let first_end_of = |is_rival: &dyn Fn(&Spec) -> bool| {
            let active = self.0.runner.nodes.active_jobs().into_iter();
            self.first_end(
                active
                    .filter(|&id| is_rival(jobs.spec(id)))
                    .map(|id| &jobs[id].run),
            )
        };
        match restriction {
            Restriction::InvalidQos => (
                format!("Its owner may no longer use the QoS {qos}"),
                IF_CHANGED,
            ),
            Restriction::AccountNotAllowed => (
                format!("Its account is blocked, or may not use the partition {partition}"),
                IF_CHANGED,
            ),
            Restriction::QosNotAllowed => (
                format!("The partition {partition} no longer takes the QoS {qos}"),
                IF_CHANGED,
            ),
            Restriction::NodeCount => (
                format!("The partition {partition} no longer takes jobs of its size"),
                IF_CHANGED,
            ),
            Restriction::Licenses => (
                format!("It waits for seats of {}", spec.licenses.keys().join(", ")),
                first_end_of(&|other| {
                    other
                        .licenses
                        .keys()
                        .any(|own| spec.licenses.contains_key(own))
                }),
            ),
            Restriction::Limit(bound) => {
                let directory = self.site().accounts.directory();
                let start = match bound.is_a_budget() {
                    true => {
                        Untimed("when an operator raises that, or jobs use less than their limits")
                    }
                    false => first_end_of(&|other| directory.covers(bound, other.owner())),
                };
                (format!("The site allows {}", bound.in_words()), start)
            }
        }
    }

    /// After the first reservation that the run would reach into.
    fn after_reservations(self, run: &Run) -> Start {
        let end = run.limit.map_or(Time::NEVER, |limit| self.now() + limit);
        let in_the_way = self.reservations().iter().filter(|own| own.start < end);
        let first = in_the_way.map(|own| own.end).min();
        first.map_or(Untimed("after the reservation"), NotBefore)
    }

    /// Of those among these runs that hold resources.
    fn first_end<'r>(self, runs: impl Iterator<Item = &'r Run>) -> Start {
        let mut active = runs.filter(|run| run.state.is_active()).peekable();
        if active.peek().is_none() {
            return Untimed("after other jobs, or when an operator changes that");
        }
        active
            .filter_map(|run| self.end_of(run))
            .min()
            .map_or(UNLIMITED, About)
    }

    /// By its limit, if it has begun.
    fn end_of(self, run: &Run) -> Option<Time> {
        run.started?;
        Some(self.now() + run.time_left(self.now())?)
    }
}
