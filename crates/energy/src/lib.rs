//! The one place that turns work into watts, and watts into money and emissions.
//!
//! A [`PowerModel`] says what a node draws under a [`Load`]. A [`Tariff`] says what that costs at
//! each instant, and a [`Bookkeeper`] sums both over time into a [`Ledger`]. Like the scheduler,
//! this crate does no I/O and reads no clock.

mod known;
mod ledger;
mod power;
mod rates;
mod series;
mod tariff;
mod time;
mod typical;
mod units;

pub use known::{KnownPrices, SeriesUpdate, merge};
pub use ledger::{Bookkeeper, Ledger, Parts, Reading, Sums, Uncovered};
pub use power::{Draw, Load, PowerModel};
pub use rates::Rates;
pub use series::{Interval, TimeSeries, overlay};
pub use tariff::Tariff;
pub use time::{Duration, Time};
pub use typical::{Gpu, Processor};
pub use units::{Emissions, Energy, Intensity, Money, Price, Quantity, Watts};
