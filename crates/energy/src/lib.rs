//! The one place that turns work into watts, and watts into money and emissions.
//!
//! A [`PowerModel`] says what a node draws under a [`Load`]. [`Rates`] are the terms of a site's
//! contracts, and [`Premises`] the rest of what is on its meter. A [`Tariff`] joins them to a
//! market's prices. A [`Bookkeeper`] sums a run into a [`Ledger`] with an [`Invoice`], and a
//! [`RunningBill`] follows a live cluster. Like the scheduler, this crate does no I/O and reads no
//! clock.

mod calendar;
mod charges;
mod events;
mod grid_record;
mod invoice;
mod known;
mod ledger;
mod power;
mod premises;
mod rates;
mod register;
mod running;
mod series;
mod speed;
mod tariff;
mod time;
mod typical;
mod units;

pub use calendar::{Dates, Holiday, Moment, Times, Window};
pub use charges::{
    ANY_FULL_LOAD_HOURS, Condition, Cycle, DemandCharge, Discount, EnergyCharge, ExportPrice,
    FixedCharge, GridPeakCharge, Ratchet, Tax, Tier, Usage,
};
pub use events::{GridEvent, RecentDraw, Target};
pub use grid_record::{DrawSource, GridRecord, MeteredInterval, Miss, Yielder};
pub use invoice::{Invoice, Line, LineKind, Measure, Standing};
pub use known::{KnownPrices, SeriesUpdate, merge};
pub use ledger::{Bookkeeper, Ledger, Parts, Reading, Sums, Uncovered};
pub use power::{Draw, Load, PowerModel, Slowing, Worth};
pub use premises::{Conditions, GridPeaks, HISTORY, Premises};
pub use rates::{Rates, steps_of};
pub use register::Register;
pub use running::{Billed, RunningBill};
pub use series::{Interval, TimeSeries, overlay};
pub use speed::{Device, Speed, SpeedCurve};
pub use tariff::Tariff;
pub use time::{Duration, Time};
pub use typical::{Gpu, Processor};
pub use units::{Emissions, Energy, Intensity, Money, Price, Pue, Quantity, Watts};
