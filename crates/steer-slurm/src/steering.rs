//! One cycle of steering, and all that lasts from one to the next.

use std::time::Instant;

use anyhow::Result;
use ebbtide_core::{NodeSet, PowerPolicy, PriceGate};
use ebbtide_energy::{Duration, Speed, Time, Watts};
use ebbtide_feeds::{ClockReading, PriceWatch};
use ebbtide_formats::NodeModels;
use ebbtide_report::SteeringStatus;
use ebbtide_site::Stages;

use crate::action::Kind;
use crate::age::Ageing;
use crate::batch::Batch;
use crate::flexibility::Flexibility;
use crate::grid::Grid;
use crate::history::History;
use crate::holds::Holds;
use crate::inventory::Inventory;
use crate::journal::Journal;
use crate::lease::{self, Lease};
use crate::memory::{KeptFile, MemoryFile};
use crate::naps::{NapFile, NapRecorder};
use crate::power::Power;
use crate::reservations::Reservations;
use crate::safeguards::{Safeguards, is_safeguard};
use crate::settings::Settings;
use crate::throttling::Throttling;
use crate::{Options, checks, now, queue, spared, speeds};

/// How far back the gate learns from when it starts.
const LEARNED_FROM: Duration = Duration::from_seconds(7 * 86_400);

/// The longest that a run of changes may go on without a look at anything but the queue.
const SURVEY_LASTS: std::time::Duration = std::time::Duration::from_secs(60);

/// How often what has been learned is stored.
const SAVED_EVERY: Duration = Duration::MINUTE;

pub(crate) struct Steering {
    settings: Settings,
    models: NodeModels,
    inventory: Inventory,
    pub(crate) holds: Holds,
    throttling: Throttling,
    /// Set with `--events`.
    grid: Option<Grid>,
    /// Set if it really slows jobs.
    speed_file: Option<KeptFile>,
    power: Option<Power>,
    /// Set if it really switches nodes off.
    naps: Option<NapRecorder>,
    planner_memory: MemoryFile,
    power_memory: MemoryFile,
    saved: Time,
    /// Set with `--apply`.
    pub(crate) lease: Option<Lease>,
    clocks: ClockReading,
    /// When the nodes and the settings were last asked for.
    surveyed: Option<Instant>,
    /// Whether it has been said that the excluded nodes cannot be told.
    keeps_all_on: bool,
}

impl Steering {
    pub(crate) async fn begin(options: &Options<'_>) -> Result<Steering> {
        let file = options.source.site;
        let began = now();
        let settings = Settings::ask().await?;
        let models = file.node_models();
        let inventory = Inventory::ask(&settings, &models).await?;
        let lease = options.apply.then(|| Lease::take(&settings)).transpose()?;
        checks::check(options, &settings, &inventory).await?;
        if let Some(name) = options.consent.file.as_ref().filter(|_| options.apply) {
            let loss = "the submit script goes by what it has held before";
            let listing = options.consent.listing(file.operation.max_delay);
            KeptFile::public(options.source.folder.join(name), loss).save(listing.as_bytes());
        }
        let own = options.power.then_some(file.power.idle_timeout);
        let sleep = own
            .or(settings.idle_timeout().map(PowerPolicy::OffWhenIdle))
            .unwrap_or_default();
        let [planner_memory, power_memory] = ["planner", "power"]
            .map(|part| MemoryFile::new(options.source.cache, settings.get("ClusterName"), part));
        let memory = planner_memory.load();
        // Slurm's accounting fills the gap since the memory was taken.
        let remembered_until = memory.as_ref().map(|memory| memory.taken_by(began));
        let since = remembered_until
            .unwrap_or_default()
            .max(began - LEARNED_FROM);
        let mut gate = PriceGate::new(
            &inventory.cluster,
            Stages::live(file)
                .planner(file)
                .slowing(options.speeds.is_some() && options.has_prices),
            sleep,
            since,
        );
        if let Some(memory) = &memory {
            gate.recall(since, memory);
        }
        let imagines_since = (!options.apply).then_some(began);
        let mut holds = Holds::new(
            gate,
            Ageing::of(&settings),
            options.consent.clone(),
            file.operation.max_delay,
            imagines_since,
            options.power,
        );
        if settings.has_accounting() {
            match History::ask(since, &inventory).await {
                Ok(history) => history
                    .into_iter()
                    .for_each(|history| history.teach(since, &mut holds, &inventory)),
                Err(error) => tracing::warn!("{error}; run times are learned from now on"),
            }
        }
        let flexibility = Flexibility {
            pauses: options.pause,
            slows: options.speeds.is_some(),
            consent: options.consent.clone(),
            usual_delay: file.operation.max_delay,
            partitions: file.cluster.partitions.clone(),
        };
        let safeguards = match options.pause && options.apply {
            true => Some(Safeguards::find(&settings).await?),
            false => None,
        };
        let grid = options
            .events
            .as_ref()
            .map(|path| Grid::open(path, options, settings.get("ClusterName")));
        let grid = grid.transpose()?;
        let speeds = options.speeds.clone().filter(|_| options.apply);
        let mood = if options.apply {
            "steering"
        } else {
            "watching, without --apply,"
        };
        tracing::info!(
            "{mood} the {} nodes of {}",
            inventory.names.len(),
            settings.get("ClusterName")
        );
        let clocks = ClockReading::take();
        let power = (options.power)
            .then(|| Power::new(&inventory, file, power_memory.load(), options.apply, began));
        let nap_file = NapFile::new(options.source.cache, settings.get("ClusterName"));
        let naps =
            (options.power && options.apply).then(|| NapRecorder::new(nap_file, &inventory, began));
        Ok(Steering {
            throttling: Throttling::new(flexibility, safeguards),
            grid,
            speed_file: speeds.map(|path| KeptFile::public(path, "no job is slowed")),
            naps,
            settings,
            models,
            inventory,
            holds,
            power,
            planner_memory,
            power_memory,
            saved: began,
            lease,
            clocks,
            surveyed: None,
            keeps_all_on: false,
        })
    }

    /// Learns all about the site but its jobs.
    async fn survey(&mut self, options: &Options<'_>) -> Result<()> {
        self.settings = Settings::ask().await?;
        let reservations = Settings::ask_of_each("reservation").await?;
        let partitions = if options.power {
            Settings::ask_of_each("partition").await?
        } else {
            Vec::new()
        };
        let inventory = Inventory::ask(&self.settings, &self.models).await?;
        let now = now();
        if let Some((lease, node)) = self.lease.as_mut().zip(inventory.names.first()) {
            lease.keep(&reservations, node, now).await?;
        }
        self.surveyed = Some(Instant::now());
        self.holds.ageing = Ageing::of(&self.settings);
        self.holds.reservations = Reservations::read(
            reservations
                .iter()
                .filter(|each| !lease::is_lease(each) && !is_safeguard(each)),
            &inventory,
        );
        let step = self.clocks.retake();
        if let Some(step) = step {
            self.holds.forget_refusals();
            self.saved = self.saved + step;
            if let Some(power) = &mut self.power {
                power.follow_clock_step(step);
            }
        }
        // Slurm's times for its jobs stay as they are after a step, so the gate only plans afresh.
        if step.is_some() || inventory.cluster != self.inventory.cluster {
            self.holds.gate.set_cluster(now, &inventory.cluster);
            if let Some(power) = &mut self.power {
                power.follow_site(now, &self.inventory, &inventory);
            }
        }
        self.inventory = inventory;
        if let Some(naps) = &mut self.naps {
            naps.follow(now, &self.inventory);
        }
        let kept_on = options
            .power
            .then(|| self.kept_on(&partitions, &reservations));
        if let (Some(power), Some(nodes)) = (&mut self.power, kept_on) {
            power.keep_on(now, &nodes);
        }
        Ok(())
    }

    /// A dry run stores nothing, since its holds and power cycles are imagined.
    pub(crate) fn save_memory(&mut self, options: &Options<'_>) {
        self.saved = now();
        if let Some(grid) = &mut self.grid {
            grid.save();
        }
        if options.apply {
            self.planner_memory.save(self.holds.gate.memory(self.saved));
            if let Some(power) = &self.power {
                self.power_memory.save(power.memory());
            }
        }
    }

    /// In doubt, all. Slurm shows the nodes of a paused job as idle, so they are among them.
    fn kept_on(&mut self, partitions: &[Settings], reservations: &[Settings]) -> NodeSet {
        let spared = spared::nodes(&self.inventory, &self.settings, partitions);
        if !std::mem::replace(&mut self.keeps_all_on, spared.is_err())
            && let Err(error) = &spared
        {
            tracing::warn!("{error}; so no node is switched off");
        }
        let spared = spared.unwrap_or_else(|_| self.inventory.nodes("ALL"));
        let safeguards = reservations.iter().filter(|each| is_safeguard(each));
        let mut sets: Vec<_> = safeguards
            .map(|each| self.inventory.nodes(each.get("Nodes")))
            .collect();
        sets.extend([spared, self.inventory.kept_on.clone()]);
        sets.iter().flat_map(NodeSet::ranges).copied().collect()
    }

    /// Asks Slurm the same few questions however long the queue, and only for the queue while it
    /// `is_catching_up`.
    pub(crate) async fn cycle(
        &mut self,
        options: &Options<'_>,
        prices: &mut PriceWatch,
        journal: &Journal,
        is_catching_up: bool,
    ) -> Result<Batch> {
        let surveys = !is_catching_up
            || self
                .surveyed
                .is_none_or(|then| then.elapsed() > SURVEY_LASTS);
        if surveys {
            self.survey(options).await?;
        }
        if options.has_prices {
            prices.supply(now(), &mut self.holds.gate);
        }
        let measured = match &mut self.grid {
            Some(grid) => grid.measure().await,
            None => None,
        };
        let listing = queue::ask().await?;
        let began = now();
        let file = options.source.site;
        self.holds.follow(began, listing, &self.inventory);
        let refused_orders = self.review(began, measured, options, journal).await;
        let mut actions = self.holds.actions(began, prices.covers(began));
        if options.apply {
            actions.extend(self.throttling.annotations(began));
        }
        if let Some(power) = self.power.as_mut()
            && surveys
        {
            actions.extend(power.actions(
                began,
                &self.inventory,
                &self.holds.imminent(began).collect::<Vec<_>>(),
            ));
        }
        // A limit on power cycles must hold through a crash too.
        let cycles_a_node = actions.iter().any(|action| action.kind == Kind::PowerDown);
        if cycles_a_node || began - self.saved >= SAVED_EVERY {
            self.save_memory(options);
        }
        let batch =
            Batch::carry_out(actions, journal, file.saving_unit(&prices.known().currency)).await;
        for (action, is_done) in &batch.outcomes {
            self.holds.note_outcome(began, action, *is_done);
            self.throttling.note_outcome(began, action, *is_done);
            if let Some(naps) = &mut self.naps
                && *is_done
                && action.kind == Kind::PowerDown
            {
                naps.switched_off(began, &action.target(), &self.inventory);
            }
        }
        Ok(Batch {
            refused_orders,
            ..batch
        })
    }

    /// Lets the gate decide, and pauses and slows jobs as it says. Returns how many of those changes
    /// Slurm has refused.
    async fn review(
        &mut self,
        now: Time,
        measured: Option<Watts>,
        options: &Options<'_>,
        journal: &Journal,
    ) -> usize {
        let Steering {
            holds,
            throttling,
            inventory,
            ..
        } = self;
        if let Some(grid) = &mut self.grid {
            grid.follow(now, measured, &mut holds.gate, throttling, journal);
        }
        let is_event = self.grid.as_ref().is_some_and(|grid| grid.holds(now));
        if options.pause || options.speeds.is_some() {
            throttling.follow(now, holds, inventory, is_event);
        }
        holds.gate.review(now);
        let refused = throttling
            .carry_out(now, &holds.gate, inventory, journal, is_event)
            .await;
        if let Some(file) = &mut self.speed_file {
            let at_work = throttling
                .standings()
                .filter(|&(_, is_paused, _)| !is_paused);
            let speeds =
                speeds::file_of(now, at_work.map(|(job, _, speed)| (job, speed)), inventory);
            let is_written = file.save(&speeds.bytes());
            throttling.flexibility.slows = is_written;
        }
        refused
    }

    pub(crate) fn describe(
        &self,
        options: &Options,
        prices: &PriceWatch,
        status: &mut SteeringStatus,
    ) {
        let now = now();

        let file = options.source.site;
        let known = prices.known();
        let around = known.around(&file.rates, &file.zone_or_utc(), now.floor(Duration::HOUR));
        status.cluster = self.settings.get("ClusterName").into();
        status.last_cycle = Some(now.seconds());
        status.set_prices(file, &known.currency, around, known.end());
        let runs = || self.throttling.standings();
        status.paused = runs().filter(|&(_, is_paused, _)| is_paused).count() as u64;
        status.slowed = runs().filter(|&(.., speed)| speed < Speed::FULL).count() as u64;
        self.holds.describe(now, status);
        // Any user of this machine can read the status.
        if self.settings.lists("PrivateData", "jobs") {
            status.holds.clear();
        }
    }

    /// When a pause ends, or an event needs a look.
    pub(crate) fn next_cycle(&self, now: Time) -> Time {
        let look = self
            .grid
            .as_ref()
            .map_or(Time::NEVER, |grid| grid.next_look(now));
        look.min(self.throttling.next_resumption())
    }
}
