//! The same jobs on several clusters, side by side.

use ebbtide_core::{Resources, Slot};
use ebbtide_replay::{Replay, Run};

use crate::Report;
use crate::figures::{count, energy, money, wait};
use crate::grid::{Columns, Grid};

impl Report<'_> {
    /// With the first placement. `None` with just one cluster.
    pub(crate) fn cluster_table(&self) -> Option<Grid> {
        let replays: Vec<&Replay> = [self.replay]
            .into_iter()
            .chain(&self.replay.others)
            .collect();
        let mut table = Columns::new("Cluster", &replays, |own| own.scenario.site.name.clone());
        let whole = |own: &Replay, slot: Slot| {
            own.scenario.site.cluster.capacity()[slot] / Resources::WHOLE
        };
        table.row("Nodes", |own| {
            count(own.scenario.site.cluster.node_count().into())
        });
        table.row("Cores", |own| count(whole(own, Slot::CPU)));
        table.row_if_any("GPUs", |own| {
            Some(whole(own, Slot::GPU))
                .filter(|&gpus| gpus > 0)
                .map(count)
        });
        table.row("Jobs left out", |own| {
            count(own.scenario.workload.skipped_count())
        });
        let settings = &self.replay.scenario.settings;
        for &policy in &settings.policies {
            let mut row = |label: &str, cell: &dyn Fn(&Replay, &Run) -> String| {
                table.row_if_any(label, |own| {
                    Some(cell(own, own.run(policy, settings.placements[0])?))
                });
            };
            row(&format!("Under {policy}"), &|_, _| String::new());
            if self.has_costs() {
                row(&self.qualified("  cost"), &|_, run| {
                    money(run.sums.cost().0, self.currency())
                });
                row("    of which for work put off", &|_, run| {
                    money(run.put_off.0, self.currency())
                });
            }
            row(&self.qualified("  energy"), &|_, run| {
                energy(run.sums.energy.total().kwh())
            });
            row("  mean wait", &|own, run| {
                wait(own.scenario.waits(run, self.period()).mean_s)
            });
        }
        (replays.len() > 1).then_some(table.grid)
    }
}
