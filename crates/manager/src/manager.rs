//! The manager between events: how it begins, and what it hands over after each batch.

use std::mem;

use ebbtide_core::Memory;
use ebbtide_energy::{Duration, KnownPrices, SeriesUpdate, Time, Watts};

use crate::clock;
use crate::dispatcher::Dispatcher;
use crate::handler::Handler;
use crate::model::News;
use crate::outbox::{Change, Effect, Lookup};
use crate::recovery::{self, Outage, Stored};
use crate::refusal::Refusal;
use crate::requests::control::Sweeps;
use crate::requests::watch::Watchers;
use crate::site::Site;
use crate::views::Views;

/// All that a controller knows.
pub struct Manager {
    dispatcher: Dispatcher,
    watchers: Watchers,
    sweeps: Sweeps,
}

impl Manager {
    /// An error says what is wrong with `stored`.
    pub fn new(
        now: Time,
        site: Site,
        stored: Stored,
        outage: Outage,
        prices: KnownPrices,
    ) -> Result<Manager, Refusal> {
        let dispatcher = recovery::recover(now, site, stored, outage, prices)?;
        let runner = &dispatcher.runner;
        let mut watchers = Watchers::default();
        for id in runner
            .jobs
            .ids_where(|spec, run| spec.needs_attendance() && !run.state.is_final())
        {
            watchers.expect_attendance(runner, id);
        }
        Ok(Manager {
            dispatcher,
            watchers,
            sweeps: Sweeps::default(),
        })
    }

    /// The next events are at this time. One that is earlier than the last counts as that.
    pub fn advance(&mut self, now: Time) {
        let runner = &mut self.dispatcher.runner;
        runner.now = runner.now.max(now);
    }

    /// For one event.
    pub fn handler<'a>(&'a mut self, lookup: &'a dyn Lookup) -> Handler<'a> {
        Handler {
            dispatcher: &mut self.dispatcher,
            watchers: &mut self.watchers,
            sweeps: &mut self.sweeps,
            lookup,
        }
    }

    /// For requests that change nothing.
    pub fn views(&self) -> Views<'_> {
        Views(&self.dispatcher)
    }

    /// When a batch is next due, even if it has no event.
    pub fn next_wake_up(&self) -> Time {
        match self.sweeps.is_empty() {
            true => self
                .dispatcher
                .next_wake_up()
                .min(self.watchers.next_wake_up()),
            false => self.dispatcher.runner.now,
        }
    }

    /// The wall clock has jumped by `step` since the last event.
    pub fn follow_clock_step(&mut self, step: Duration) {
        clock::follow_step(&mut self.dispatcher, step);
        self.watchers.shift(step);
    }

    /// A file of prices or of carbon intensity has changed.
    pub fn follow_series(&mut self, update: SeriesUpdate) {
        self.dispatcher.follow_series(update);
    }

    /// The site's meter has shown this at that time.
    pub fn follow_meter(&mut self, time: Time, watts: Watts) {
        let Dispatcher { runner, meter, .. } = &mut self.dispatcher;
        meter.gauge.of_meter = Some((time, runner.site.file.rates.at_nodes(watts)));
        meter.gauge.note(runner);
    }

    /// What the scheduler has learned. It is among the changes every minute.
    pub fn memory(&self) -> Memory {
        let unrecalled = self.dispatcher.unrecalled.clone();
        unrecalled.unwrap_or_else(|| self.dispatcher.scheduler.memory())
    }

    /// Hands over all that has changed since the last call, in the order in which to store it.
    pub fn take_changes(&mut self, mut store: impl FnMut(Change)) {
        let unsaved = mem::take(&mut self.dispatcher.unsaved);
        if unsaved.memory {
            store(Change::Memory(&self.memory()));
        }
        if unsaved.totals {
            store(Change::Totals(&self.dispatcher.meter.totals));
        }
        let grid = &mut self.dispatcher.grid;
        for position in mem::take(&mut grid.unsaved) {
            store(Change::Event(&grid.records[position]));
        }
        let runner = &mut self.dispatcher.runner;
        let site = &mut runner.site;
        if unsaved.accounting {
            store(Change::Accounting(site.accounts.directory().accounting()));
        }
        if unsaved.arrangements {
            store(Change::Arrangements(&site.arrangements));
        }
        for (key, usage) in site.accounts.take_changes() {
            store(Change::Usage(&key, usage));
        }
        runner
            .nodes
            .take_unsaved()
            .for_each(|node| store(Change::Node(node)));

        let out = &mut runner.out;
        for (id, payload) in out.submitted.drain(..) {
            store(Change::Submitted(id, runner.jobs.submitted(id), &payload));
        }
        for id in out.respecified.drain(..) {
            store(Change::Respecified(id, runner.jobs.submitted(id)));
        }
        for (id, number) in out.removed_runs.drain(..) {
            store(Change::RunRemoved(id, number));
        }
        for run in mem::take(&mut out.past_runs) {
            store(Change::Run(&run));
        }
        runner
            .jobs
            .take_unsaved()
            .for_each(|run| store(Change::Run(run)));
        for step in mem::take(&mut out.steps).values() {
            store(Change::Step(step));
        }
        while let Some(id) = runner.jobs.retire_next(runner.now) {
            store(Change::Retired(id));
        }
    }

    /// What has happened since the last call. It is true once those changes are on disk.
    pub fn take_news(&mut self) -> Vec<News> {
        let runner = &mut self.dispatcher.runner;
        let mut news = mem::take(&mut runner.out.news);
        news.append(&mut runner.nodes.news);
        news.append(&mut runner.jobs.news);
        news
    }

    /// What must be done once those changes are on disk.
    pub fn take_effects(&mut self) -> Vec<Effect> {
        mem::take(&mut self.dispatcher.runner.out.effects)
    }
}
