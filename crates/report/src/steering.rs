//! How the steering of a Slurm or a Kubernetes stands.

use ebbtide_energy::{Price, Time};
use ebbtide_formats::ClusterFile;
use jiff::tz::TimeZone;
use serde::{Deserialize, Serialize};

use crate::figures::{counted, moment, money};

/// What is steered.
#[derive(Clone, Copy, Debug, Default, Deserialize, PartialEq, Serialize)]
pub enum Steered {
    /// By `steer slurm`.
    #[default]
    Slurm,
    /// By `steer kubernetes`.
    Kubernetes,
}

/// As of its last cycle. Times are Unix seconds.
#[derive(Clone, Debug, Default, Deserialize, Serialize)]
pub struct SteeringStatus {
    /// Which it is.
    pub steered: Steered,
    /// Whether it is a replica that waits for its turn to lead.
    pub stands_by: bool,
    /// Slurm's name for it. It is empty until Slurm has answered.
    pub cluster: String,
    /// Whether it changes anything.
    pub applies: bool,
    /// That of the cluster's clocks.
    pub timezone: String,
    /// When it began. The totals count from then.
    pub since: i64,
    /// When a cycle last went through.
    pub last_cycle: Option<i64>,
    /// How long that took.
    pub cycle_seconds: f64,
    /// Why the latest one did not.
    pub fault: Option<String>,
    /// How many have gone through.
    pub cycles: u64,
    /// How many have not.
    pub failed_cycles: u64,
    /// How many changes Slurm has refused.
    pub refused_changes: u64,
    /// That of the prices.
    pub currency: String,
    /// The start of each quarter hour around now that has a price, and what a MWh costs then.
    pub prices: Vec<(i64, f64)>,
    /// The end of the market's prices that are known.
    pub prices_until: Option<i64>,
    /// The jobs that wait, without those that it holds.
    pub pending: u64,
    /// Those that run, with the paused and the slowed.
    pub running: u64,
    /// Those that it holds.
    pub held: u64,
    /// Those that it has paused.
    pub paused: u64,
    /// Those that it has slowed.
    pub slowed: u64,
    /// The holds that end first. There are none if Slurm keeps jobs private.
    pub holds: Vec<HeldJob>,
    /// How many jobs it has held.
    pub held_jobs: u64,
    /// What it expected of the first hold of each.
    pub expected_saving: f64,
    /// The currency, or what it minimises instead.
    pub saving_unit: String,
}

/// A job that steering holds.
#[derive(Clone, Debug, Deserialize, Serialize)]
pub struct HeldJob {
    /// As `scontrol` takes it.
    pub job: String,
    /// Its owner.
    pub user: String,
    /// When it may start.
    pub until: i64,
}

impl SteeringStatus {
    /// Slurm's commands may take two minutes to fail, and cycles come every minute at least.
    const STALE_SECONDS: i64 = 180;

    /// So many holds are listed.
    pub const MOST_HOLDS: usize = 100;

    /// `currency` is that of the market's prices, which are known until `end`.
    pub fn set_prices(
        &mut self,
        file: &ClusterFile,
        currency: &str,
        prices: Vec<(Time, Price)>,
        end: Option<Time>,
    ) {
        self.currency = file.currency.as_deref().unwrap_or(currency).into();
        self.saving_unit = file.saving_unit(currency).into();
        self.prices = prices
            .into_iter()
            .map(|(time, price)| (time.seconds(), price.0))
            .collect();
        self.prices_until = end.map(Time::seconds);
    }

    /// Why it does not work at `now`, if it does not.
    pub fn trouble(&self, now: i64) -> Option<String> {
        let silence = self.last_cycle.map(|time| now - time);
        match (&self.fault, silence) {
            _ if self.stands_by => None,
            (Some(fault), _) => Some(format!("{:?} does not answer ({fault})", self.steered)),
            (None, None) => Some(format!("it has yet to hear from {:?}", self.steered)),
            (None, Some(seconds)) if seconds > Self::STALE_SECONDS => {
                Some(format!("no cycle has ended for {seconds} s"))
            }
            _ => None,
        }
    }

    /// What a MWh costs at `now`.
    pub fn price_at(&self, now: i64) -> Option<f64> {
        let mut prices = self.prices.iter();
        prices
            .find(|(start, _)| (0..900).contains(&(now - start)))
            .map(|&(_, price)| price)
    }

    /// For people.
    pub fn text(&self, now: i64) -> String {
        let zone = ebbtide_formats::parse_zone(&self.timezone).unwrap_or(TimeZone::UTC);
        let time = |seconds| moment(Time::from_seconds(seconds), &zone);
        if self.stands_by {
            return "This replica stands by, and does not lead.\n".into();
        }
        let mood = if self.applies {
            "Steering"
        } else {
            "Watching, without --apply,"
        };
        let mut lines = vec![format!(
            "{mood} {} since {}.",
            if self.cluster.is_empty() {
                "Slurm"
            } else {
                &self.cluster
            },
            time(self.since)
        )];
        lines.extend(
            self.trouble(now)
                .map(|cause| format!("It is not working: {cause}.")),
        );
        lines.push(match self.price_at(now) {
            Some(price) => format!("A MWh costs {} now.", money(price, &self.currency)),
            None => "There is no price for the present.".into(),
        });
        lines.extend(
            self.prices_until
                .map(|end| format!("Prices are known until {}.", time(end))),
        );
        lines.push(format!(
            "Jobs: {} held, {} otherwise waiting, {} running ({} paused, {} slowed).",
            self.held, self.pending, self.running, self.paused, self.slowed
        ));
        lines.push(format!(
            "So far it has held {}, for an expected saving of {}.",
            counted(self.held_jobs, "job"),
            money(self.expected_saving, &self.saving_unit)
        ));
        if self.refused_changes > 0 {
            lines.push(format!(
                "Slurm has refused {}.",
                counted(self.refused_changes, "change")
            ));
        }
        for own in &self.holds {
            lines.push(format!(
                "  {:<12} {:<12} until {}",
                own.job,
                own.user,
                time(own.until)
            ));
        }
        lines.join("\n") + "\n"
    }
}
