//! The power of each policy, quarter hour by quarter hour.

use std::io;

use ebbtide_energy::{Ledger, Sums};

use super::jobs_csv::as_text;
use crate::Report;

impl Report<'_> {
    /// Each row has a quarter hour's start in UTC, its mean price, and each mean draw at the meter
    /// in kW. A cell is empty outside its run.
    pub fn write_power_csv(&self, output: impl io::Write) -> io::Result<()> {
        let settings = &self.replay.scenario.settings;
        let logged = self
            .logged()
            .map(|own| ("as-logged".to_owned(), &own.ledger));
        let runs = self.replay.runs.iter().map(|run| {
            let [policy, placement] = settings.names(run.policy, run.placement);
            let name = if settings.placements.len() > 1 {
                format!("{policy} {placement}")
            } else {
                policy
            };
            (name, &run.ledger)
        });
        let (names, ledgers): (Vec<String>, Vec<&Ledger>) = logged.into_iter().chain(runs).unzip();

        let mut csv = csv::Writer::from_writer(output);
        let has_prices = self.replay.scenario.pricing.is_some();
        let price = has_prices.then(|| format!("price ({}/MWh)", self.currency()));
        let draws = names.iter().map(|name| as_text(&format!("{name} (kW)")));
        csv.write_record(["time".to_owned()].into_iter().chain(price).chain(draws))?;
        let span = &self.period().span;
        let starts = (0..).map(|step| span.start.floor(Ledger::PERIOD) + Ledger::PERIOD * step);
        for start in starts.take_while(|&start| start < span.end) {
            let steps: Vec<Sums> = ledgers
                .iter()
                .map(|own| own.between(&(start..start + Ledger::PERIOD)))
                .collect();
            let mean = |sums: &Sums, sum: f64| {
                if sums.hours > 0.0 {
                    (sum / sums.hours).to_string()
                } else {
                    String::new()
                }
            };
            // A run has every price that it needs, which what really ran may not.
            let priced = steps.iter().rfind(|sums| sums.hours > 0.0);
            let price = has_prices
                .then(|| priced.map_or(String::new(), |sums| mean(sums, sums.price_hours)));
            let draws = steps
                .iter()
                .map(|sums| mean(sums, sums.energy.total().kwh()));
            csv.write_record([start.to_string()].into_iter().chain(price).chain(draws))?;
        }
        csv.flush()
    }
}
