//! Steers a real Slurm through its own commands. `docs/steering-slurm.md` is the manual.
//!
//! The core's gate decides which jobs wait, and Slurm still orders and places them. The one lever is a job's
//! `StartTime`, which expires by itself. Each cycle compares what Slurm shows with what the gate wants, so a restart, an
//! outage or a failed command needs no recovery of its own.

mod action;
mod commands;
mod consent;
mod history;
mod holds;
mod note;
mod power;
mod queue;
mod report;
mod site;

use anyhow::{Result, ensure};
use ebbtide_core::{Duration, Gate, PowerPolicy, Time};
use ebbtide_fetch::{PriceSource, PriceWatch};
use ebbtide_formats::{ClusterFile, NodeModels};

use action::{Action, Journal, Kind};
use commands::Failure;
pub use consent::Consent;
use history::History;
use holds::{Holds, held_until};
use power::Power;
pub use report::report;
use site::{Settings, Site};

/// For Slurm's `JobSubmitPlugins=lua`. It keeps a job from starting before steering has seen it.
pub const JOB_SUBMIT: &str = include_str!("../../../../deploy/slurm/job_submit.lua");

/// How far back the gate learns from when it starts.
const LEARNED_FROM: Duration = Duration::from_seconds(7 * 86_400);
/// After this long, a cycle leaves its other actions to the next, which has a fresh view of the queue.
const ACTING: Duration = Duration::from_seconds(10);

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
        let mut is_out = false;
        loop {
            let outcome = async {
                let steering = match &mut steering {
                    Some(steering) => steering,
                    None => steering.insert(Steering::begin(&options).await?),
                };
                steering.cycle(&options, &mut prices, &journal).await
            };
            match (outcome.await, options.interval) {
                (Err(error), Some(_)) if error.is::<Failure>() => {
                    if !std::mem::replace(&mut is_out, true) {
                        tracing::warn!("{error}; waiting for Slurm, while holds run out by themselves");
                    }
                }
                (Ok(()), Some(_)) if std::mem::take(&mut is_out) => tracing::info!("Slurm answers again"),
                (Ok(()), Some(_)) => {}
                (outcome, _) => return outcome,
            }
            let pause = options.interval.unwrap_or_default().milliseconds().unsigned_abs();
            tokio::time::sleep(std::time::Duration::from_millis(pause)).await;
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
    let (listing, journal) = (queue::ask().await?, Journal { is_json: json, is_applied: true });
    let held = listing.iter().filter(|job| held_until(job, now()).is_some());
    let actions =
        Action::arrange(held.map(|job| Action::on_job(Kind::Release, job, "--release-all")).collect());
    let mut refused = 0;
    for action in &actions {
        refused += usize::from(!carry_out(action, &journal, "").await);
    }
    ensure!(
        refused == 0,
        "Slurm refused {refused} of {} releases; those holds run out by themselves",
        actions.len()
    );
    if actions.is_empty() {
        tracing::info!("no job is held for cheaper electricity");
    }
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
        check(options, &settings, &site)?;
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
    ) -> Result<()> {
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
        for action in Action::arrange(actions) {
            if options.interval.is_some() && now() - began > ACTING {
                break;
            }
            let is_done = carry_out(&action, journal, currency(file, prices)).await;
            self.holds.note_outcome(began, &action, is_done);
        }
        Ok(())
    }
}

/// Returns whether Slurm took it. A job may have started or ended since it was listed.
async fn carry_out(action: &Action, journal: &Journal, currency: &str) -> bool {
    let now = now();
    let outcome = if journal.is_applied { action.carry_out(now, currency).await } else { Ok(()) };
    match &outcome {
        Ok(()) => journal.record(now, action, currency),
        Err(error) => tracing::warn!("cannot change {}: {error:#}", action.target()),
    }
    outcome.is_ok()
}

fn check(options: &Options, settings: &Settings, site: &Site) -> Result<()> {
    for name in &options.consent.partitions {
        let known = site.cluster.partitions.iter().map(|partition| partition.name.as_str());
        ensure!(
            site.partition(name).is_some(),
            "Slurm has no partition {name:?}, only {}",
            known.collect::<Vec<_>>().join(", ")
        );
    }
    ensure!(
        !options.power || settings.can_switch_nodes(),
        "--power needs Slurm's power saving: SuspendProgram, ResumeProgram and SuspendTime in slurm.conf"
    );
    if options.apply && !settings.get("JobSubmitPlugins").contains("lua") {
        tracing::warn!(
            "Slurm has no job_submit.lua, so a job may start before it can be held; see --print-job-submit"
        );
    }
    if options.apply && !settings.get("AccountingStoreFlags").contains("job_comment") {
        tracing::warn!(
            "--report will need AccountingStoreFlags=job_comment in slurm.conf to tell which jobs were held"
        );
    }
    Ok(())
}

fn currency<'a>(file: &'a ClusterFile, prices: &'a PriceWatch) -> &'a str {
    file.currency.as_ref().unwrap_or(&prices.known().currency)
}

/// In whole seconds, as Slurm counts.
fn now() -> Time {
    Time::from_milliseconds(ebbtide_cluster::now()).floor(Duration::SECOND)
}
