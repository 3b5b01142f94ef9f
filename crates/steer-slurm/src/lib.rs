//! Steers a real Slurm through its own commands. `docs/guides/steering-slurm.md` is the manual.
//!
//! The core's gate decides which jobs wait, and Slurm still orders and places them. A hold is a
//! job's `StartTime`, which expires by itself, and pauses and speeds end by themselves too. Each cycle compares what Slurm shows with what the
//! gate wants, so a restart, an outage or a failed command needs no recovery of its own.

#![cfg(target_os = "linux")]

mod action;
mod age;
mod batch;
mod checks;
mod clock;
mod commands;
mod consent;
mod doctor;
mod flexibility;
mod grid;
mod history;
mod holds;
mod inventory;
mod journal;
mod lease;
mod memory;
mod naps;
mod note;
mod power;
mod queue;
mod report;
mod reservations;
mod safeguards;
mod settings;
mod spared;
mod speeds;
mod steering;
mod throttling;

use std::collections::HashSet;
use std::path::PathBuf;

use anyhow::{Result, ensure};
use ebbtide_energy::Duration;
use ebbtide_feeds::{PriceSource, PriceWatch};
use ebbtide_formats::DateOrder;
use ebbtide_report::SteeringStatus;
use jiff::tz::TimeZone;
use tokio::sync::watch;

use action::{Action, Kind};
use age::Ageing;
use batch::Batch;
use clock::now;
use commands::Failure;
use holds::held_until;
use journal::Journal;
use settings::Settings;
use steering::Steering;

pub use consent::Consent;
pub use doctor::examine;
pub use report::{Review, report};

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
    /// Whether to pause the jobs that allow that.
    pub pause: bool,
    /// Set to slow those that allow that, to the file that the nodes' helpers read.
    pub speeds: Option<PathBuf>,
    /// The file of the grid's events.
    pub events: Option<PathBuf>,
    /// That of its dates, if they do not show it.
    pub date_order: Option<DateOrder>,
    /// Whether there are prices to follow.
    pub has_prices: bool,
    /// The time between cycles, or `None` for just one.
    pub interval: Option<Duration>,
    /// Whether each line of output is JSON.
    pub json: bool,
    /// The zone of the times in notes and in text.
    pub zone: TimeZone,
    /// It is brought up to date after each cycle.
    pub status: watch::Sender<SteeringStatus>,
}

/// Steers until SIGTERM or SIGINT. Holds and pauses stay then, so that a restart does not start every job.
pub async fn steer(options: Options<'_>) -> Result<()> {
    let mut prices = PriceWatch::new(options.source, now())?;
    let mut steering = None::<Steering>;
    let journal = Journal {
        is_json: options.json,
        is_applied: options.apply,
        zone: options.zone.clone(),
    };
    options.status.send_replace(SteeringStatus {
        applies: options.apply,
        timezone: ebbtide_formats::zone_name(&options.zone).into(),
        since: now().timestamp().as_second(),
        ..SteeringStatus::default()
    });
    let termination = ebbtide_host::termination()?;
    let cycles = async {
        let mut is_out = false;
        let mut refused = 0;
        let mut is_catching_up = false;
        loop {
            let outcome = async {
                let steering = match &mut steering {
                    Some(steering) => steering,
                    None => steering.insert(Steering::begin(&options).await?),
                };
                steering
                    .cycle(
                        &options,
                        &mut prices,
                        &journal,
                        std::mem::take(&mut is_catching_up),
                    )
                    .await
            };
            let begun = std::time::Instant::now();
            let outcome = outcome.await;
            options
                .status
                .send_modify(|status| match (&outcome, &steering) {
                    (Ok(batch), Some(steering)) => {
                        steering.describe(&options, &prices, status);
                        status.cycles += 1;
                        status.cycle_seconds = begun.elapsed().as_secs_f64();
                        status.refused_changes += batch.refused() as u64;
                        status.fault = None;
                    }
                    _ => {
                        status.failed_cycles += 1;
                        status.fault = outcome.as_ref().err().map(ToString::to_string);
                    }
                });
            match outcome {
                Ok(batch) => {
                    if std::mem::take(&mut is_out) {
                        tracing::info!("Slurm answers again");
                    }
                    refused += batch.refused();
                    if batch.is_cut_short && batch.outcomes.iter().any(|&(_, is_done)| is_done) {
                        is_catching_up = true;
                        continue;
                    }
                }
                Err(error) if !error.is::<Failure>() || options.interval.is_none() => {
                    return Err(error);
                }
                Err(error) if !std::mem::replace(&mut is_out, true) => {
                    tracing::warn!("{error}; waiting for Slurm, while holds run out by themselves");
                }
                Err(_) => {}
            }
            let Some(interval) = options.interval else {
                return expect_no_refusal(refused);
            };
            let due = steering
                .as_ref()
                .filter(|_| !is_out)
                .map(|own| own.next_cycle(now()) - now());
            let rest = due.map_or(interval, |due| due.clamp(Duration::SECOND, interval));
            is_catching_up = rest < interval;
            tokio::time::sleep(std::time::Duration::from_secs_f64(rest.as_seconds())).await;
        }
    };
    let outcome = tokio::select! {
        outcome = cycles => outcome,
        () = termination => Ok(()),
    };
    if let Some(steering) = &mut steering {
        steering.save_memory(&options);
    }
    if let Some(lease) = steering.as_mut().and_then(|steering| steering.lease.take()) {
        lease.give_up().await;
    }
    outcome?;
    let (jobs, saving) = steering
        .map(|steering| steering.holds.totals)
        .unwrap_or_default();
    let unit = options.source.site.saving_unit(&prices.known().currency);
    journal.conclude(now(), jobs, saving, unit);
    Ok(())
}

/// Ends every hold and pause of steering's, and no other.
pub async fn release_all(json: bool, zone: TimeZone) -> Result<()> {
    let journal = Journal {
        is_json: json,
        is_applied: true,
        zone,
    };
    let settings = Settings::ask().await?;
    let ageing = Ageing::of(&settings);
    let mut tried = HashSet::new();
    let mut refused = 0;
    let reservations = Settings::ask_of_each("reservation").await?;
    let has_paused = reservations.iter().any(safeguards::is_safeguard);
    if has_paused {
        throttling::resume_all(&queue::ask().await?, &settings, &journal).await?;
    }
    loop {
        let listing = queue::ask().await?;
        let now = now();
        let held = listing
            .iter()
            .filter(|job| held_until(job, now).is_some() && !tried.contains(&job.id));
        let actions = held.map(|job| {
            Action::on_job(
                Kind::Release,
                job,
                ageing.nice_for(job, now, now),
                "--release-all",
            )
        });
        let batch = Batch::carry_out(actions.collect(), &journal, "").await;
        refused += batch.refused();
        tried.extend(
            batch
                .outcomes
                .into_iter()
                .flat_map(|(action, _)| action.targets),
        );
        if !batch.is_cut_short {
            break;
        }
    }
    if tried.is_empty() && !has_paused {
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
