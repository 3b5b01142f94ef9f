//! A chart of values over time, as SVG.

use std::ops::Range;

use jiff::Timestamp;
use jiff::tz::TimeZone;
use maud::{Markup, html};

pub(crate) const HOUR: i64 = 3_600_000;
const WIDTH: f64 = 720.0;
/// Room for the labels of values, and under the chart for those of times.
const MARGIN: (f64, f64) = (46.0, 20.0);

/// A value that holds for a while, drawn from `base` up.
pub(crate) struct Bar {
    pub(crate) during: Range<i64>,
    pub(crate) base: f64,
    pub(crate) value: f64,
    pub(crate) class: &'static str,
}

pub(crate) struct Chart<'a> {
    /// What is measured, with its unit.
    pub(crate) title: &'a str,
    pub(crate) during: Range<i64>,
    pub(crate) now: i64,
    pub(crate) zone: &'a TimeZone,
    pub(crate) height: f64,
}

/// In the cluster's zone.
pub(crate) fn clock(time: i64, zone: &TimeZone, format: &str) -> String {
    Timestamp::from_millisecond(time)
        .map(|time| zone.to_datetime(time).strftime(format).to_string())
        .unwrap_or_default()
}

impl Chart<'_> {
    pub(crate) fn draw(&self, bars: &[Bar]) -> Markup {
        let (low, high) = bars
            .iter()
            .map(|bar| bar.base + bar.value)
            .fold((0.0_f64, 0.0_f64), |(low, high), top| {
                (low.min(top), high.max(top))
            });
        let step = round_step((high - low).max(f64::from(u8::from(high == low))) / 3.0);
        let first = (low / step).floor() as i64;
        let last = ((high / step).ceil() as i64).max(1);
        let floor = self.height - MARGIN.1;
        let y = |value: f64| {
            floor - (floor - 8.0) * (value / step - first as f64) / (last - first) as f64
        };
        let x = |time: i64| {
            let part =
                (time - self.during.start) as f64 / (self.during.end - self.during.start) as f64;
            MARGIN.0 + (WIDTH - MARGIN.0 - 16.0) * part.clamp(0.0, 1.0)
        };
        let number = |value: f64| format!("{value:.*}", (-step.log10()).ceil().max(0.0) as usize);
        let quarters = (self.during.start / (HOUR / 4) + 1..=self.during.end / (HOUR / 4))
            .map(|quarters| quarters * HOUR / 4);
        let ticks = quarters
            .map(|time| (time, clock(time, self.zone, "%H:%M")))
            .filter(|(_, text)| {
                text.ends_with(":00")
                    && text[..2]
                        .parse()
                        .is_ok_and(|hour: u8| hour.is_multiple_of(3))
            });
        html! {
            figure {
                figcaption { (self.title) }
                svg viewBox={ "0 0 " (WIDTH) " " (self.height) } role="img" aria-label=(self.title) {
                    @for value in (first..=last).map(|steps| steps as f64 * step) {
                        line.grid x1=(MARGIN.0) x2=(WIDTH - 16.0) y1=(y(value)) y2=(y(value)) {}
                        text.value x=(MARGIN.0 - 6.0) y=(y(value) + 4.0) { (number(value)) }
                    }
                    @for Bar { during, base, value, class } in bars.iter().filter(|bar| bar.value != 0.0) {
                        @let (top, bottom) = (y(base + value).min(y(*base)), y(base + value).max(y(*base)));
                        rect class=(class) x=(x(during.start)) width=(x(during.end) - x(during.start)) y=(top) height=((bottom - top).max(1.0)) {
                            title { (clock(during.start, self.zone, "%a %H:%M")) ": " (number(*value)) }
                        }
                    }
                    @for (time, text) in ticks {
                        text.time x=(x(time)) y=(self.height - 4.0) { @if text == "00:00" { (clock(time, self.zone, "%a")) } @else { (text) } }
                    }
                    line.now x1=(x(self.now)) x2=(x(self.now)) y1="0" y2=(floor) {}
                }
            }
        }
    }
}

/// The least of 1, 2 and 5 times a power of ten that is at least `least`.
fn round_step(least: f64) -> f64 {
    let power = 10_f64.powf(least.log10().floor());
    [1.0, 2.0, 5.0]
        .into_iter()
        .map(|factor| factor * power)
        .find(|&step| step >= least)
        .unwrap_or(10.0 * power)
}
