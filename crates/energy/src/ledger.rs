//! Integrates power, price and load over time.

use std::ops::Range;

use crate::rates::Rates;
use crate::series::{Interval, TimeSeries};
use crate::tariff::{Month, Tariff};
use crate::time::{Duration, Time};
use crate::units::{Emissions, Energy, Intensity, Money, Price, Quantity, Watts};

/// An amount of power, energy or money, by what it is for.
#[derive(Clone, Copy, Debug, Default, PartialEq)]
pub struct Parts<T> {
    /// What jobs add to the idle draw of their nodes.
    pub work: T,
    /// The idle draw of all nodes that are on or booting, with or without jobs.
    pub idle: T,
    /// The draw of nodes that are off.
    pub off: T,
}

impl<T: Quantity> Parts<T> {
    /// The sum of the parts.
    pub fn total(&self) -> T {
        self.work + self.idle + self.off
    }

    /// With each part converted.
    pub fn map<U>(&self, convert: impl Fn(T) -> U) -> Parts<U> {
        Parts {
            work: convert(self.work),
            idle: convert(self.idle),
            off: convert(self.off),
        }
    }

    fn add(&mut self, other: Parts<T>) {
        self.work = self.work + other.work;
        self.idle = self.idle + other.idle;
        self.off = self.off + other.off;
    }
}

/// How a cluster stands at one instant.
#[derive(Clone, Copy, Debug, Default)]
pub struct Reading {
    /// What its nodes draw.
    pub watts: Parts<Watts>,
    /// The rent of its rented nodes that are not off.
    pub rent_per_hour: Money,
    /// The nodes that are on or booting.
    pub awake_nodes: f64,
    /// The cores in use.
    pub busy_cores: f64,
    /// The jobs that the planner holds.
    pub held_jobs: f64,
    /// The jobs that wait for any other reason.
    pub waiting_jobs: f64,
}

/// Sums over a stretch of time. One divided by `hours` is the mean over that stretch.
#[derive(Clone, Copy, Debug, Default, PartialEq)]
pub struct Sums {
    /// How much of the stretch lies within the run.
    pub hours: f64,
    /// The energy at the site's meter.
    pub energy: Parts<Energy>,
    /// What that energy cost.
    pub electricity: Parts<Money>,
    /// Its share, by time, of each month's charge on peak demand.
    pub demand: Money,
    /// The highest mean draw of a quarter hour. This one is no sum.
    pub peak: Watts,
    /// What that energy emitted.
    pub emissions: Emissions,
    /// The rent of rented nodes.
    pub rent: Money,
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

impl Sums {
    /// Electricity, the demand charge and rent.
    pub fn cost(&self) -> Money {
        self.electricity.total() + self.demand + self.rent
    }

    /// The mean over time, whatever was drawn.
    pub fn mean_price(&self) -> Price {
        Price(self.price_hours / self.hours)
    }

    fn add(mut self, other: &Sums) -> Sums {
        self.hours += other.hours;
        self.energy.add(other.energy);
        self.electricity.add(other.electricity);
        self.demand += other.demand;
        self.peak = self.peak.max(other.peak);
        self.emissions += other.emissions;
        self.rent += other.rent;
        self.price_hours += other.price_hours;
        self.core_hours += other.core_hours;
        self.awake_node_hours += other.awake_node_hours;
        self.held_job_hours += other.held_job_hours;
        self.waiting_job_hours += other.waiting_job_hours;
        self
    }
}

/// One run's sums, quarter hour by quarter hour.
#[derive(Clone, Debug, PartialEq)]
pub struct Ledger {
    origin: Time,
    periods: Vec<Sums>,
    is_complete: bool,
}

impl Ledger {
    /// Every zone's midnight falls on a multiple of this, so days and months add up exactly.
    pub const PERIOD: Duration = Rates::STEP;

    /// The sums over the whole run.
    pub fn total(&self) -> Sums {
        self.periods.iter().fold(Sums::default(), Sums::add)
    }

    /// Whether all of it had a price and an intensity, where any were given.
    pub fn is_complete(&self) -> bool {
        self.is_complete
    }

    /// The sums over a stretch, whose ends are rounded down to a multiple of [`Ledger::PERIOD`].
    pub fn between(&self, stretch: &Range<Time>) -> Sums {
        let periods = &self.periods[self.position(stretch.start)..self.position(stretch.end)];
        periods.iter().fold(Sums::default(), Sums::add)
    }

    fn position(&self, time: Time) -> usize {
        ((time - self.origin).whole(Ledger::PERIOD).max(0) as usize).min(self.periods.len())
    }

    /// Spreads each month's charge on its highest quarter hour evenly over that month.
    fn charge_demand(&mut self, tariff: &Tariff) {
        let mut first = 0;
        while first < self.periods.len() {
            let month = Rates::month_of(self.origin + Ledger::PERIOD * first as i64, tariff.zone);
            let end = self.position(month.end).max(first + 1);
            let periods = &mut self.periods[first..end];
            let peak = periods
                .iter()
                .map(|period| period.peak)
                .fold(Watts::ZERO, Watts::max);
            let for_an_hour =
                tariff.rates.charge_for_peak(peak) / (month.end - month.start).as_hours();
            for period in periods {
                period.demand = for_an_hour * period.hours;
            }
            first = end;
        }
    }
}

/// What is not known at some instant.
#[derive(Clone, Copy, Debug)]
pub enum Uncovered {
    /// The price.
    Price,
    /// The carbon intensity.
    Carbon,
}

/// Keeps a ledger as time passes.
#[derive(Clone)]
pub struct Bookkeeper<'a> {
    rates: &'a Rates,
    /// With the present month.
    tariff: Option<(Tariff<'a>, Month)>,
    carbon: Option<&'a dyn TimeSeries<Intensity>>,
    price: Interval<Price>,
    intensity: Interval<Intensity>,
    ledger: Ledger,
    /// When a price or an intensity must not be missing.
    needed: Range<Time>,
    now: Time,
    period_end: Time,
}

impl<'a> Bookkeeper<'a> {
    /// Without a tariff electricity is free, and without `carbon` it emits nothing.
    pub fn new(
        tariff: Option<Tariff<'a>>,
        rates: &'a Rates,
        carbon: Option<&'a dyn TimeSeries<Intensity>>,
        start: Time,
    ) -> Bookkeeper<'a> {
        let origin = start.floor(Ledger::PERIOD);
        let zero_until = |is_given: bool| if is_given { start } else { Time::NEVER };
        Bookkeeper {
            rates,
            price: Interval {
                start,
                end: zero_until(tariff.is_some()),
                value: Price::ZERO,
            },
            intensity: Interval {
                start,
                end: zero_until(carbon.is_some()),
                value: Intensity::ZERO,
            },
            tariff: tariff.map(|tariff| (tariff, tariff.month_of(start))),
            carbon,
            ledger: Ledger {
                origin,
                periods: Vec::new(),
                is_complete: true,
            },
            needed: start..Time::NEVER,
            now: start,
            period_end: origin,
        }
    }

    /// Outside this span, a time without a price or an intensity only leaves the ledger
    /// [incomplete](Ledger::is_complete). Its ends are multiples of [`Ledger::PERIOD`].
    pub fn needing_only(self, needed: Range<Time>) -> Bookkeeper<'a> {
        Bookkeeper { needed, ..self }
    }

    /// Books the time up to `until`, through which the cluster stood as in `reading`.
    pub fn advance(&mut self, until: Time, reading: &Reading) -> Result<(), Uncovered> {
        while self.now < until {
            self.renew_what_has_ended()?;
            let end = until
                .min(self.price.end)
                .min(self.intensity.end)
                .min(self.period_end);
            let hours = (end - self.now).as_hours();
            let energy = reading
                .watts
                .map(|watts| self.rates.metered(watts).for_hours(hours));
            let sums = self
                .ledger
                .periods
                .last_mut()
                .expect("a period has been opened");
            sums.hours += hours;
            sums.energy.add(energy);
            sums.electricity
                .add(energy.map(|energy| energy * self.price.value));
            sums.emissions += energy.total() * self.intensity.value;
            sums.rent += reading.rent_per_hour * hours;
            sums.price_hours += hours * self.price.value.0;
            sums.core_hours += hours * reading.busy_cores;
            sums.awake_node_hours += hours * reading.awake_nodes;
            sums.held_job_hours += hours * reading.held_jobs;
            sums.waiting_job_hours += hours * reading.waiting_jobs;
            self.now = end;
        }
        Ok(())
    }

    /// Adds the charges on peak demand, which only the whole load can tell.
    pub fn close(mut self) -> Ledger {
        for period in &mut self.ledger.periods {
            period.peak = period.energy.total() / Ledger::PERIOD;
        }
        if let Some((tariff, _)) = &self.tariff {
            self.ledger.charge_demand(tariff);
        }
        self.ledger
    }

    /// What stands in for a value that is missing now, unless it is needed.
    fn blank<T: Quantity>(&mut self) -> Option<Interval<T>> {
        self.ledger.is_complete = false;
        (!self.needed.contains(&self.now)).then(|| Interval {
            start: self.now,
            end: self.now.floor(Ledger::PERIOD) + Ledger::PERIOD,
            value: T::default(),
        })
    }

    fn renew_what_has_ended(&mut self) -> Result<(), Uncovered> {
        if self.now >= self.price.end {
            let (tariff, month) = self.tariff.as_mut().ok_or(Uncovered::Price)?;
            let price = tariff.at(self.now, month);
            self.price = price.or_else(|| self.blank()).ok_or(Uncovered::Price)?;
        }
        if self.now >= self.intensity.end {
            let intensity = self.carbon.and_then(|carbon| carbon.at(self.now));
            self.intensity = (intensity.or_else(|| self.blank())).ok_or(Uncovered::Carbon)?;
        }
        if self.now >= self.period_end {
            self.ledger.periods.push(Sums::default());
            self.period_end = self.period_end + Ledger::PERIOD;
        }
        Ok(())
    }
}
