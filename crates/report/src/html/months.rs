//! The savings, month by month.

use std::ops::Range;

use ebbtide_energy::Time;
use ebbtide_replay::{Lever, Run, Saving};
use jiff::civil::Date;
use maud::{Markup, html};

use super::bar;
use crate::Report;
use crate::figures::{amount, percent};
use crate::replay::tables::lever_name;

impl Report<'_> {
    pub(super) fn monthly_table(&self, savings: &[&Saving]) -> Markup {
        let savings: Vec<&Saving> = savings
            .iter()
            .copied()
            .filter(|saving| saving.lever != Lever::Both || savings.len() == 1)
            .collect();
        let extent = &self.period().span;
        let months = self.months(extent);
        let spent = |run: &Run, month: &Range<Time>| self.spent_in(run, month);
        let saved = |saving: &Saving, month: &Range<Time>| {
            spent(saving.before, month) - spent(saving.after, month)
        };
        let all_saved = months
            .iter()
            .flat_map(|(_, month)| savings.iter().map(move |saving| saved(saving, month).abs()));
        let largest = all_saved.fold(0.0, f64::max);
        let show = |value: f64| self.shown(value);
        html! {
            table {
                thead { tr {
                    th { "Month" }
                    th { "Days" }
                    th { (if self.has_costs() { "Cost, " } else { "Energy, " }) (savings[0].before.policy) }
                    @for saving in &savings { th colspan="3" .group { (lever_name(saving.lever)) " saves" } }
                } }
                tbody { @for (first_day, month) in &months { tr {
                    th { (first_day.strftime("%b %Y")) }
                    td { (amount((month.end.min(extent.end) - month.start.max(extent.start)).as_hours() / 24.0)) }
                    td { (show(spent(savings[0].before, month))) }
                    @for saving in &savings {
                        @let before = spent(saving.before, month);
                        td .group { @if before != 0.0 { (percent(saved(saving, month) / before.abs())) } }
                        td { (show(saved(saving, month))) }
                        (bar(saved(saving, month), largest, saving.after.policy))
                    }
                } } }
            }
        }
    }

    /// Each calendar month that `extent` touches, with its first day.
    fn months(&self, extent: &Range<Time>) -> Vec<(Date, Range<Time>)> {
        let zone = &self.replay.scenario.zone;
        let midnight = |day: Date| {
            zone.to_timestamp(day.into())
                .map_or(Time::NEVER, Time::from)
        };
        let month = jiff::Span::new().months(1);
        let first_days = zone
            .to_datetime(extent.start.timestamp())
            .date()
            .first_of_month()
            .series(month);
        let begun = first_days.take_while(|&day| midnight(day) < extent.end);
        begun
            .map(|day| (day, midnight(day)..midnight(day.saturating_add(month))))
            .collect()
    }
}
