//! Integrates power, price and load over time.

use std::ops::Range;

use ebbtide_core::{Duration, PriceInterval, QueueDepth, Rates, Time};

use crate::meter::Meter;
use crate::tariff::Month;
use crate::{Carbon, Tariff};

/// An amount of power, energy or money, by what it is for.
#[derive(Clone, Copy, Debug, Default, PartialEq)]
#[non_exhaustive]
pub struct Parts {
    /// What jobs add to the idle draw of their nodes.
    pub work: f64,
    /// The idle draw of all nodes that are on or booting, with or without jobs.
    pub idle: f64,
    /// The draw of nodes that are off.
    pub off: f64,
}

impl Parts {
    /// The sum of the parts.
    pub fn total(&self) -> f64 {
        self.work + self.idle + self.off
    }

    fn add(&mut self, other: &Parts, factor: f64) {
        self.work += other.work * factor;
        self.idle += other.idle * factor;
        self.off += other.off * factor;
    }
}

/// Sums over a stretch of time. One divided by `hours` is the mean over that stretch.
#[derive(Clone, Copy, Debug, Default, PartialEq)]
#[non_exhaustive]
pub struct Account {
    /// How much of the stretch lies within the run.
    pub hours: f64,
    /// The energy at the site's meter.
    pub kwh: Parts,
    /// What that energy cost.
    pub electricity: Parts,
    /// Its share, by time, of each month's charge on peak demand.
    pub demand: f64,
    /// The highest mean draw of a quarter hour. This one is no sum.
    pub peak_kw: f64,
    /// What that energy emitted.
    pub emissions_kg: f64,
    /// The rent of rented nodes.
    pub rent: f64,
    /// The price for each MWh, times the hours.
    pub price_hours: f64,
    /// The time that cores were in use, work that was later lost to an eviction included.
    pub core_hours: f64,
    /// The time that nodes were on or booting.
    pub awake_node_hours: f64,
    /// The time that jobs were held by the planner.
    pub held_job_hours: f64,
    /// The time that jobs waited for any other reason.
    pub waiting_job_hours: f64,
}

impl Account {
    /// Electricity, the demand charge and rent.
    pub fn cost(&self) -> f64 {
        self.electricity.total() + self.demand + self.rent
    }

    fn add(mut self, other: &Account) -> Account {
        self.hours += other.hours;
        self.kwh.add(&other.kwh, 1.0);
        self.electricity.add(&other.electricity, 1.0);
        self.demand += other.demand;
        self.peak_kw = self.peak_kw.max(other.peak_kw);
        self.emissions_kg += other.emissions_kg;
        self.rent += other.rent;
        self.price_hours += other.price_hours;
        self.core_hours += other.core_hours;
        self.awake_node_hours += other.awake_node_hours;
        self.held_job_hours += other.held_job_hours;
        self.waiting_job_hours += other.waiting_job_hours;
        self
    }
}

/// One run's accounts, quarter hour by quarter hour.
#[derive(Clone, Debug, PartialEq)]
pub struct Ledger {
    origin: Time,
    periods: Vec<Account>,
}

impl Ledger {
    /// Every zone's midnight falls on a multiple of this, so days and months add up exactly.
    pub const PERIOD: Duration = Rates::STEP;

    /// The sums over the whole run.
    pub fn total(&self) -> Account {
        self.periods.iter().fold(Account::default(), Account::add)
    }

    /// The sums over a stretch, whose ends are rounded down to a multiple of [`Ledger::PERIOD`].
    pub fn between(&self, stretch: &Range<Time>) -> Account {
        let index =
            |time: Time| ((time - self.origin).whole(Ledger::PERIOD).max(0) as usize).min(self.periods.len());
        self.periods[index(stretch.start)..index(stretch.end)].iter().fold(Account::default(), Account::add)
    }
}

/// What is not known at some instant.
pub(crate) enum Uncovered {
    Price,
    Carbon,
}

/// Keeps a ledger as time passes.
pub(crate) struct Bookkeeper<'a> {
    /// With the present month.
    tariff: Option<(&'a Tariff, Month)>,
    rates: &'a Rates,
    carbon: Option<&'a Carbon>,
    intensity: PriceInterval,
    ledger: Ledger,
    now: Time,
    period_end: Time,
    price: PriceInterval,
}

impl<'a> Bookkeeper<'a> {
    pub(crate) fn new(
        tariff: Option<&'a Tariff>,
        rates: &'a Rates,
        carbon: Option<&'a Carbon>,
        start: Time,
    ) -> Bookkeeper<'a> {
        let origin = start.floor(Ledger::PERIOD);
        let price =
            PriceInterval { start, end: if tariff.is_some() { start } else { Time::NEVER }, price: 0.0 };
        Bookkeeper {
            tariff: tariff.map(|tariff| (tariff, tariff.month_of(start))),
            rates,
            carbon,
            intensity: PriceInterval { end: if carbon.is_some() { start } else { Time::NEVER }, ..price },
            ledger: Ledger { origin, periods: Vec::new() },
            now: start,
            period_end: origin,
            price,
        }
    }

    /// Books the time up to `until`, through which nothing but the price changed.
    pub(crate) fn advance(
        &mut self,
        until: Time,
        meter: &Meter,
        busy_cores: f64,
        queue: QueueDepth,
    ) -> Result<(), Uncovered> {
        while self.now < until {
            if self.now >= self.price.end {
                let (tariff, month) = self.tariff.as_mut().ok_or(Uncovered::Price)?;
                if self.now >= month.span.end {
                    *month = tariff.month_of(self.now);
                }
                self.price = tariff.at(self.now, month).ok_or(Uncovered::Price)?;
            }
            if self.now >= self.intensity.end {
                self.intensity =
                    self.carbon.and_then(|carbon| carbon.at(self.now)).ok_or(Uncovered::Carbon)?;
            }
            if self.now >= self.period_end {
                self.ledger.periods.push(Account::default());
                self.period_end = self.period_end + Ledger::PERIOD;
            }
            let end = until.min(self.price.end).min(self.intensity.end).min(self.period_end);
            let hours = (end - self.now).as_hours();
            let account = self.ledger.periods.last_mut().expect("a period has been opened");
            account.hours += hours;
            account.kwh.add(&meter.watts, self.rates.pue * hours * 1e-3);
            account.electricity.add(&meter.watts, self.rates.pue * hours * 1e-6 * self.price.price);
            account.emissions_kg +=
                meter.watts.total() * self.rates.pue * hours * 1e-6 * self.intensity.price;
            account.rent += hours * meter.rent_per_hour;
            account.price_hours += hours * self.price.price;
            account.core_hours += hours * busy_cores;
            account.awake_node_hours += hours * meter.awake_nodes;
            account.held_job_hours += hours * queue.held as f64;
            account.waiting_job_hours += hours * queue.waiting as f64;
            self.now = end;
        }
        Ok(())
    }

    pub(crate) fn close(mut self) -> Ledger {
        let Ledger { origin, periods } = &mut self.ledger;
        periods.iter_mut().for_each(|period| period.peak_kw = period.kwh.total() / Ledger::PERIOD.as_hours());
        let mut first = 0;
        while let Some((tariff, _)) = self.tariff.as_ref().filter(|_| first < periods.len()) {
            let month = tariff.month_of(*origin + Ledger::PERIOD * first as i64).span;
            let end = ((month.end - *origin).whole(Ledger::PERIOD) as usize).clamp(first + 1, periods.len());
            let peak_kw = periods[first..end].iter().fold(0.0, |peak, period| period.peak_kw.max(peak));
            let for_an_hour = self.rates.demand_charge * peak_kw / (month.end - month.start).as_hours();
            periods[first..end].iter_mut().for_each(|period| period.demand = for_an_hour * period.hours);
            first = end;
        }
        self.ledger
    }
}
