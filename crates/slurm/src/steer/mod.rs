//! Steers a real Slurm through its own commands. `docs/steering-slurm.md` is the manual.
//!
//! The core's gate decides which jobs wait, and Slurm still orders and places them. The one lever is a job's
//! `StartTime`, which expires by itself. Each cycle compares what Slurm shows with what the gate wants, so a restart, an
//! outage or a failed command needs no recovery of its own.

mod action;
mod checks;
mod commands;
mod consent;
mod history;
mod holds;
mod journal;
mod note;
mod power;
mod queue;
mod report;
mod site;

use std::collections::HashSet;

use anyhow::{Result, ensure};
use ebbtide_core::{Duration, Gate, PowerPolicy, Time};
use ebbtide_fetch::{PriceSource, PriceWatch};
use ebbtide_formats::{ClusterFile, NodeModels};

use action::{Action, Batch, Kind};
use commands::Failure;
pub use consent::Consent;
use history::History;
use holds::{Holds, held_until};
use journal::Journal;
use power::Power;
pub use report::report;
use site::{Settings, Site};

/// How far back the gate learns from when it starts.
const LEARNED_FROM: Duration = Duration::from_seconds(7 * 86_400);

/// How to steer.
pub struct Options<'a> {
    /// The cluster file, and the prices.
    pub source: PriceSource<'a>,
    /// Which jobs may be held.
    pub consent: Consent,
    /// Without it, nothing is changed.
    pub apply: bool,
    /// Whether to sleep and wake nodes too.
    pub power: bool,
    /// The time between cycles, or `None` for just one.
    pub interval: Option<Duration>,
    /// Whether each line of output is JSON.
    pub json: bool,
}

/// Steers until SIGTERM or SIGINT. Holds stay then, so that a restart does not start every job.
pub async fn steer(options: Options<'_>) -> Result<()> {
    let (mut prices, mut steering) = (PriceWatch::new(options.source, now())?, None::<Steering>);
    let journal = Journal { is_json: options.json, is_applied: options.apply };
    let termination = ebbtide_cluster::termination()?;
    let cycles = async {
        let (mut is_out, mut refused) = (false, 0);
        loop {
            let outcome = async {
                let steering = match &mut steering {
                    Some(steering) => steering,
                    None => steering.insert(Steering::begin(&options).await?),
                };
                steering.cycle(&options, &mut prices, &journal).await
            };
            match outcome.await {
                Ok(batch) => {
                    if std::mem::take(&mut is_out) {
                        tracing::info!("Slurm answers again");
                    }
                    refused += batch.refused();
                    if batch.is_cut_short && batch.refused() < batch.outcomes.len() {
                        continue;
                    }
                }
                Err(error) if !error.is::<Failure>() || options.interval.is_none() => return Err(error),
                Err(error) if !std::mem::replace(&mut is_out, true) => {
                    tracing::warn!("{error}; waiting for Slurm, while holds run out by themselves");
                }
                Err(_) => {}
            }
            let Some(interval) = options.interval else { return expect_no_refusal(refused) };
            tokio::time::sleep(std::time::Duration::from_millis(interval.milliseconds().unsigned_abs()))
                .await;
        }
    };
    tokio::select! {
        outcome = cycles => outcome?,
        () = termination => {}
    }
    let (jobs, saving) = steering.map(|steering| steering.holds.totals).unwrap_or_default();
    journal.conclude(now(), jobs, saving, currency(options.source.site, &prices));
    Ok(())
}

/// Lifts every hold of steering's, and no other.
pub async fn release_all(json: bool) -> Result<()> {
    let (journal, mut tried, mut refused) = (Journal { is_json: json, is_applied: true }, HashSet::new(), 0);
    loop {
        let listing = queue::ask().await?;
        let held = listing.iter().filter(|job| held_until(job, now()).is_some() && !tried.contains(&job.id));
        let actions = held.map(|job| Action::on_job(Kind::Release, job, "--release-all"));
        let batch = Batch::carry_out(actions.collect(), &journal, "").await;
        refused += batch.refused();
        tried.extend(batch.outcomes.into_iter().flat_map(|(action, _)| action.targets));
        if !batch.is_cut_short {
            break;
        }
    }
    if tried.is_empty() {
        tracing::info!("no job is held for cheaper electricity");
    }
    expect_no_refusal(refused)
}

fn expect_no_refusal(refused: usize) -> Result<()> {
    ensure!(
        refused == 0,
        "Slurm refused {refused} of the changes; others' jobs need root or an operator, and nodes need root"
    );
    Ok(())
}

struct Steering {
    settings: Settings,
    models: NodeModels,
    site: Site,
    holds: Holds,
    power: Option<Power>,
}

impl Steering {
    async fn begin(options: &Options<'_>) -> Result<Steering> {
        let (file, began) = (options.source.site, now());
        let (settings, models) = (Settings::ask().await?, file.node_models());
        let site = Site::ask(&settings, &models).await?;
        checks::check(options, &settings, &site).await?;
        let own = options.power.then_some(file.power.idle_timeout);
        let sleep = own.or(settings.idle_timeout().map(PowerPolicy::OffWhenIdle)).unwrap_or_default();
        let gate = Gate::new(&site.cluster, file.planner_config(), sleep, began - LEARNED_FROM);
        let imagines_since = (!options.apply).then_some(began);
        let mut holds = Holds::new(
            gate,
            options.consent.clone(),
            file.operation.max_delay,
            imagines_since,
            options.power,
        );
        if settings.has_accounting() {
            match History::ask(began - LEARNED_FROM, &site).await {
                Ok(history) => history.into_iter().for_each(|history| history.teach(&mut holds, &site)),
                Err(error) => tracing::warn!("{error}; run times are learned from now on"),
            }
        }
        let mood = if options.apply { "steering" } else { "watching, without --apply," };
        tracing::info!("{mood} the {} nodes of {}", site.names.len(), settings.get("ClusterName"));
        Ok(Steering { settings, models, site, holds, power: None })
    }

    /// Asks Slurm two questions, however long the queue.
    async fn cycle(
        &mut self,
        options: &Options<'_>,
        prices: &mut PriceWatch,
        journal: &Journal,
    ) -> Result<Batch> {
        let (site, listing) = (Site::ask(&self.settings, &self.models).await?, queue::ask().await?);
        let (began, file) = (now(), options.source.site);
        let has_changed = site.cluster != self.site.cluster || site.names != self.site.names;
        self.site = site;
        prices.supply(began, &mut self.holds.gate, &self.site.cluster, has_changed);
        self.holds.follow(began, listing, &self.site);
        let mut actions = self.holds.actions(began, prices.covers(began));
        if options.power {
            self.power.take_if(|_| has_changed);
            let power = self
                .power
                .get_or_insert_with(|| Power::new(&self.site, file.power_config(true), options.apply, began));
            actions.extend(power.actions(began, &self.site, &self.holds.imminent(began).collect::<Vec<_>>()));
        }
        let batch = Batch::carry_out(actions, journal, currency(file, prices)).await;
        batch.outcomes.iter().for_each(|(action, is_done)| self.holds.note_outcome(began, action, *is_done));
        Ok(batch)
    }
}

fn currency<'a>(file: &'a ClusterFile, prices: &'a PriceWatch) -> &'a str {
    file.currency.as_ref().unwrap_or(&prices.known().currency)
}

/// In whole seconds, as Slurm counts.
fn now() -> Time {
    Time::from_milliseconds(ebbtide_cluster::now()).floor(Duration::SECOND)
}
