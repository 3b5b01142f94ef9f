//! What matters of jobs that declare their duration: the slowdown, and their deadlines.

use ebbtide_formats::LogFormat;
use ebbtide_replay::Run;
use ebbtide_sim::Service;
use serde_json::Value;

use crate::Report;
use crate::figures::{amount, count, money, wait};
use crate::grid::{Columns, Grid};

impl Report<'_> {
    pub(crate) fn service(&self, run: &Run) -> Option<Service> {
        (self.replay.scenario.workload.log.format == LogFormat::Executors)
            .then(|| self.replay.service(run))
    }

    pub(crate) fn add_service_json(&self, run: &Run, fields: &mut Value) {
        if let Some(service) = self.service(run) {
            fields["mean_duration_s"] = service.mean_duration_s.into();
            fields["good_placements"] = service.good_placements.into();
            fields["deadlines"] = service.deadlines.into();
            fields["deadlines_met"] = service.deadlines_met.into();
        }
    }

    pub(crate) fn add_service_rows<T>(&self, table: &mut Columns<T>, run: impl Fn(&T) -> &Run) {
        let service = |item: &T| self.service(run(item));
        table.row_if_any("Run time, mean", |item| {
            Some(format!("{} s", amount(service(item)?.mean_duration_s)))
        });
        table.row_if_any("Jobs at full speed", |item| {
            Some(count(service(item)?.good_placements))
        });
        table.row_if_any("Deadlines met", |item| {
            let service = service(item).filter(|service| service.deadlines > 0)?;
            Some(format!(
                "{} of {}",
                count(service.deadlines_met),
                count(service.deadlines)
            ))
        });
    }

    /// The placements side by side under the last policy, if there are several and anything has a
    /// price.
    pub(crate) fn placement_table(&self) -> Option<Grid> {
        let policy = *self.replay.scenario.settings.policies.last()?;
        let runs: Vec<&Run> = self
            .replay
            .runs
            .iter()
            .filter(|run| run.policy == policy)
            .collect();
        let mut table = Columns::new(&format!("Under {policy}"), &runs, |run| {
            run.placement.to_string()
        });
        table.row("Cost", |run| money(run.sums.cost().0, self.currency()));
        table.row("Wait, mean", |run| {
            wait(self.replay.scenario.waits(run, self.period()).mean_s)
        });
        self.add_service_rows(&mut table, |run| run);
        (runs.len() > 1 && self.has_costs()).then(|| table.grid.transposed())
    }
}
