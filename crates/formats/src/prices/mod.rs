//! Price series: what electricity cost, interval by interval.

mod steps;
mod table;
mod timeline;
mod unit;

use ebbtide_core::{PriceInterval, Time};

pub(crate) use table::{read, recognises};
pub use unit::PriceUnit;

use crate::Error;

/// Prices as a file gives them.
#[derive(Clone, Debug)]
#[non_exhaustive]
pub struct PriceSeries {
    /// The file's name, for messages.
    pub file: String,
    /// At least one, in order of time, with prices in `unit`.
    pub intervals: Vec<PriceInterval>,
    /// What the prices are quoted in.
    pub unit: PriceUnit,
    /// Where an interval does not begin as the one before it ends.
    pub gaps: Vec<Gap>,
    /// The line of the earliest price.
    pub first_line: u64,
    /// The line of the latest price.
    pub last_line: u64,
    /// What the reader had to assume, as sentences for the user.
    pub assumptions: Vec<String>,
}

impl PriceSeries {
    /// When the first price begins.
    pub fn start(&self) -> Time {
        self.intervals[0].start
    }

    /// When the last price ends.
    pub fn end(&self) -> Time {
        self.intervals[self.intervals.len() - 1].end
    }

    /// The error that names `gap`.
    pub fn gap_error(&self, gap: &Gap) -> Error {
        let others = match self.gaps.len() {
            ..=1 => String::new(),
            count => format!(", one of {count} gaps"),
        };
        let cause = format!(
            "there is a gap in the prices from {} to {} ({}{others}). Add the missing rows, or give --repeat-prices \
             to fill gaps from earlier days",
            gap.start,
            gap.end,
            gap.end - gap.start
        );
        Error::at(&self.file, gap.line, cause)
    }
}

/// A time without a price, between two times with one.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
#[non_exhaustive]
pub struct Gap {
    /// The first instant without a price.
    pub start: Time,
    /// The first instant with a price again.
    pub end: Time,
    /// The line of that price.
    pub line: u64,
}
