//! The manager with its store, its callers and its nodes. Nothing leaves here before it is on disk.

use std::mem;
use std::ops::Range;
use std::sync::Arc;
use std::time::Instant;

use anyhow::Result;
use ebbtide_core::Memory;
use ebbtide_energy::{KnownPrices, Time};
use ebbtide_feeds::ClockReading;
use ebbtide_manager::model::{Run, Spec, Step, StepKey};
use ebbtide_manager::refusal::Unreadable;
use ebbtide_manager::{Call, Change, Effect, Handler, Lookup, Manager, Outage, Site};
use ebbtide_protocol::authority::fingerprint;

use super::calls::Calls;
use super::links::Links;
use super::mail::Mailer;
use super::statistics::Statistics;
use super::tokens::Tokens;
use super::trail::{self, Trail};
use super::{clocks, power};
use crate::shared::Shared;
use crate::store::{Store, state};
use crate::wire::{Wire, replies};

pub(crate) struct Leader {
    pub(super) shared: Arc<Shared>,
    /// As the cluster file has it.
    site: Site,
    pub(super) manager: Manager,
    pub(super) store: Store,
    pub(super) calls: Calls,
    pub(super) links: Links,
    pub(super) tokens: Tokens,
    /// Why the last commit failed, for as long as the store takes no writes.
    pub(super) stalled: Option<String>,
    clocks: ClockReading,
    /// Whether the stored times have been moved, so that the record of the clocks is out of date.
    has_moved_times: bool,
    pub(super) mailer: Mailer,
    pub(super) trail: Trail,
    pub(super) statistics: Statistics,
}

impl Leader {
    /// `memory` goes before the store's, which may be a minute old.
    pub(crate) fn recover(
        shared: Arc<Shared>,
        site: Site,
        store: Store,
        prices: KnownPrices,
        memory: Option<Memory>,
    ) -> Result<Leader> {
        let mut stored = state::load(&store)?;
        // Read together, so that each step of the clock falls to just one of them.
        let clocks = ClockReading::take();
        let outage = clocks::outage(&store)?;
        if outage == Outage::Timed && memory.is_some() {
            stored.memory = memory;
        }
        let manager = Manager::new(clocks.wall, site.clone(), stored, outage, prices)?;

        enrol(&shared, &manager)?;
        Ok(Leader {
            tokens: Tokens::load(&store)?,
            calls: Calls::default(),
            links: Links::default(),
            mailer: Mailer::start(&shared, &site),
            trail: Trail::default(),
            statistics: Statistics::begin(),
            stalled: None,
            has_moved_times: true,
            clocks,
            shared,
            site,
            manager,
            store,
        })
    }

    /// The manager has taken this from a new cluster file.
    pub(super) fn follow_site(&mut self, site: Site) -> Result<()> {
        self.mailer = Mailer::start(&self.shared, &site);
        self.site = site;
        enrol(&self.shared, &self.manager)
    }

    /// The time of this batch.
    pub(super) fn now(&self) -> Time {
        self.manager.views().now()
    }

    pub(super) fn begin_batch(&mut self) {
        // One that is stalled finds the step in the record of the clocks when it goes on.
        if let Some(step) = self.clocks.retake()
            && self.stalled.is_none()
        {
            self.manager.follow_clock_step(step);
            self.has_moved_times = true;
        }
        self.manager.advance(self.clocks.wall);
    }

    /// Gives the manager one event.
    pub(super) fn handle<T>(&mut self, event: impl FnOnce(Handler) -> T) -> T {
        let outside = Outside {
            store: &self.store,
            calls: &self.calls,
        };
        event(self.manager.handler(&outside))
    }

    /// An error means that this controller no longer leads.
    pub(super) fn conclude_batch(mut self) -> Result<Leader> {
        if self.stalled.is_some() {
            return self.conclude_stalled_batch();
        }
        let begun = Instant::now();
        self.handle(|handler| handler.conclude());
        self.statistics.count_pass(begun);
        let begun = Instant::now();
        self.save_changes();
        let now = self.now();
        let news = self
            .trail
            .save(&mut self.store, now, self.manager.take_news());
        let has_writes = self.store.has_writes();
        let effects = self.manager.take_effects();
        let has_effects =
            !effects.is_empty() || self.calls.await_commit() || self.links.await_commit();
        if let Err(error) = self.store.commit(has_effects) {
            self.store.confirm()?;
            return self.stall(format!("the controller cannot write its state: {error:#}"));
        }
        if has_writes {
            self.statistics.count_commit(begun);
        }
        self.calls.follow_commit();
        for effect in effects {
            self.carry_out(effect)?;
        }
        self.links.follow_commit();
        for news in &news {
            self.statistics.count_news(news);
            trail::log(news, now);
        }
        self.store.compact_if_due();
        Ok(self)
    }

    pub(super) fn next_wake_up(&self) -> Time {
        match self.stalled {
            Some(_) => Time::NEVER,
            None => self.manager.next_wake_up(),
        }
    }

    pub(super) fn save_memory(&mut self) {
        state::save(&mut self.store, Change::Memory(&self.manager.memory()));
    }

    fn save_changes(&mut self) {
        let mut are_clocks_due = mem::take(&mut self.has_moved_times);
        self.manager.take_changes(|change| {
            are_clocks_due |= matches!(change, Change::Totals(_));
            state::save(&mut self.store, change);
        });
        if are_clocks_due {
            clocks::save(&mut self.store);
        }
    }

    fn carry_out(&mut self, effect: Effect) -> Result<()> {
        let views = self.manager.views();
        match effect {
            Effect::Launch(key, part) => self.links.launch(views, &self.store, key, part)?,
            Effect::Instruct(node, key, instruction) => self.links.instruct(node, key, instruction),
            Effect::Forget(node, key) => self.links.forget(node, key),
            Effect::Vacate(node, job, run) => self.links.vacate(node, job, run),
            Effect::Mail(notice) => self.mailer.send(&notice, views.now()),
            Effect::SetSpeeds(node, speeds) => self.links.set_speeds(views.site(), node, &speeds),
            Effect::Switch(node, on) => power::switch(&self.shared, views.site(), node, on),
            Effect::Controlled(call, failures) => {
                self.calls.answer(call, Ok(replies::failures(failures)))
            }
            Effect::StepStarted(call, outcome) => {
                self.calls
                    .answer(call, outcome.map(replies::step).map_err(replies::refused));
            }
            Effect::Watched(call, outcome) => {
                let reply = outcome.map(|progress| replies::progress(progress, &self.shared.name));
                self.calls.answer(call, reply.map_err(replies::refused));
            }
        }
        Ok(())
    }

    /// Only questions are answered.
    fn conclude_stalled_batch(mut self) -> Result<Leader> {
        self.store.confirm()?;
        self.calls.follow_commit();
        for effect in self.manager.take_effects() {
            if let Effect::Watched(..) = effect {
                self.carry_out(effect)?;
            }
        }
        if !self.store.has_recovered() {
            return Ok(self);
        }
        tracing::info!("the controller can write its state again");
        self.reload()
    }

    /// The manager is now ahead of the disk, so it is thrown away. Callers ask again, and hear the
    /// cause.
    fn stall(self, cause: String) -> Result<Leader> {
        tracing::error!(
            "{cause}; running jobs go on, and nothing is accepted or started until it can"
        );
        let mut leader = self.reload()?;
        leader.stalled = Some(cause);
        // Listings need each job's reason.
        leader.handle(|handler| drop(handler));
        Ok(leader)
    }

    /// Drops every link and every call, and starts again from what has been committed.
    fn reload(self) -> Result<Leader> {
        let prices = self.manager.views().prices().clone();
        let memory = self.manager.memory();
        drop(self.manager);
        Leader::recover(self.shared, self.site, self.store, prices, Some(memory))
    }
}

/// Tells the server which certificates speak for nodes.
fn enrol(shared: &Shared, manager: &Manager) -> Result<()> {
    let records = manager.views().nodes().map(|node| node.record);
    let nodes = records.filter_map(|node| Some((node.fingerprint.clone()?, node.name.clone())));
    // Other controllers have a certificate that is no node's.
    let peers = (
        fingerprint(&shared.authority.peer_certificate()?),
        String::new(),
    );
    shared.roster.set(nodes.chain([peers]));
    Ok(())
}

struct Outside<'a> {
    store: &'a Store,
    calls: &'a Calls,
}

impl Lookup for Outside<'_> {
    fn submission_of(&self, job: u64) -> Result<Option<(u64, Spec)>, Unreadable> {
        let found = self.store.submission_of(job).map_err(unreadable)?;
        Ok(found.map(|(id, spec)| (id, Wire::from_wire(spec))))
    }

    fn runs(&self, jobs: Range<u64>) -> Result<Vec<Run>, Unreadable> {
        self.store
            .runs(jobs)
            .map(Wire::from_wire)
            .map_err(unreadable)
    }

    fn step(&self, key: StepKey) -> Result<Option<Step>, Unreadable> {
        self.store
            .step(key.to_wire())
            .map(Wire::from_wire)
            .map_err(unreadable)
    }

    fn has_room(&self) -> bool {
        self.store.has_room()
    }

    fn is_user(&self, name: &str) -> bool {
        matches!(nix::unistd::User::from_name(name), Ok(Some(_)))
    }

    fn is_waiting(&self, call: Call) -> bool {
        self.calls.is_waiting(call)
    }
}

fn unreadable(error: anyhow::Error) -> Unreadable {
    Unreadable(format!("{error:#}"))
}
