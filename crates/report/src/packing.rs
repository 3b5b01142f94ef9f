//! Presents the packing experiment.

use ebbtide_core::{Cluster, Resources, Slot};
use ebbtide_formats::PodList;
use ebbtide_sim::{Packed, Packing};
use serde_json::{Value, json};

use crate::figures::counted;
use crate::grid::Columns;
use crate::replay::terminal::{draw, joined, paragraph};

/// The results of some placement rules, all on the same seeds.
pub struct PackingReport<'a> {
    /// The cluster that was packed.
    pub cluster: &'a Cluster,
    /// The pods that the arrivals were drawn from.
    pub list: &'a PodList,
    /// At least one.
    pub packings: &'a [Packing],
}

impl PackingReport<'_> {
    /// A sentence on the method, and a table.
    pub fn text(&self) -> String {
        let method = format!(
            "Pods drawn from {} arrive on {} with {} until they ask for {:.0}% of the GPUs. None leaves, and one that finds no \
             room is dropped. Figures are means over {}.",
            counted(self.list.pods.len() as u64, "listed pod"),
            counted(self.cluster.node_count().into(), "node"),
            counted(self.gpus(), "GPU"),
            100.0 * Packing::DEMAND,
            counted(self.packings[0].runs.len() as u64, "seed"),
        );
        let percent = |share: f64| format!("{:.2}%", 100.0 * share);
        let ends = |packing: &Packing| {
            packing
                .runs
                .iter()
                .map(|run| run.at_end)
                .collect::<Vec<_>>()
                .into_iter()
        };
        let mut table = Columns::new("GPUs allocated", self.packings, |packing| {
            packing.placement.to_string()
        });
        table.row("When 100% has arrived", |packing| {
            percent(mean(packing, |run| run.at_capacity))
        });
        table.row("At the end", |packing| {
            percent(mean(packing, |run| run.at_end))
        });
        table.row("  worst seed", |packing| {
            percent(ends(packing).fold(1.0, f64::min))
        });
        table.row("  best seed", |packing| {
            percent(ends(packing).fold(0.0, f64::max))
        });
        joined(vec![paragraph(&method), draw(table.grid)])
    }

    /// The keys are listed in `docs/design/packing.md`.
    pub fn json(&self) -> String {
        let run = |packing: &Packing| {
            let seeds = packing.runs.iter().map(|run| json!({ "seed": run.seed, "allocated_at_capacity": run.at_capacity, "allocated": run.at_end }));
            json!({
                "placement": packing.placement.to_string(),
                "allocated_at_capacity": mean(packing, |run| run.at_capacity),
                "allocated": mean(packing, |run| run.at_end),
                "seeds": seeds.collect::<Value>(),
            })
        };
        let document = json!({
            "nodes": self.cluster.node_count(),
            "gpus": self.gpus(),
            "pods": self.list.pods.len(),
            "demand": Packing::DEMAND,
            "runs": self.packings.iter().map(run).collect::<Value>(),
        });
        format!("{document:#}\n")
    }

    fn gpus(&self) -> u64 {
        self.cluster.capacity()[Slot::GPU] / Resources::WHOLE
    }
}

fn mean(packing: &Packing, figure: fn(&Packed) -> f64) -> f64 {
    packing.runs.iter().map(figure).sum::<f64>() / packing.runs.len() as f64
}
