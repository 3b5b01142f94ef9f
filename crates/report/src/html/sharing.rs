//! The sections on queues and on GPU fragmentation.

use ebbtide_replay::{Run, Sample};
use maud::{Markup, html};
use serde_json::{Value, json};

use super::page::{area, chart, line, rounded, table};
use crate::Report;
use crate::figures::amount;
use crate::replay::sharing::outline;

/// Of more queues, those that hold the most get a chart. The table has them all.
const MOST_CHARTS: usize = 24;

impl Report<'_> {
    pub(super) fn sharing_sections(&self, run: &Run) -> Markup {
        let [_, on_used_nodes, in_shared_gpus] = run.samples.total().free_gpus().map(amount);
        html! {
            @if let Some(queues) = self.queue_table(run) { section #queues {
                h2 { "Queues" }
                p .note {
                    "What each queue holds under " (run.policy) ", against its fair share. A queue above its share is borrowing. "
                    "A share never exceeds what the queue asks for."
                }
                div .multiples { @for (index, position) in self.charted(run) {
                    figure #(chart_id(index, position)) {
                        figcaption { (self.sharing().queues[index].name) ", " (self.unit_of(run.samples.resources[position])) }
                    }
                } }
                (table(&queues))
                p .note { "Fair share and held are means over the period. A parent's row includes its children." }
            } }
            @if run.samples.follows_gpus { section #gpus {
                h2 { "GPU fragmentation" }
                p .note {
                    "Free GPUs that not every task can use, under " (run.policy) ". On average " (on_used_nodes)
                    " whole GPUs are free beside others in use, and " (in_shared_gpus) " more are remainders of shared GPUs."
                }
                figure #fragmentation { figcaption { "Free GPUs on nodes with some in use" } }
            } }
        }
    }

    pub(super) fn sharing_charts(&self, run: &Run) -> Vec<Value> {
        let series = |figure: &dyn Fn(&Sample) -> f64| {
            run.samples
                .steps()
                .iter()
                .map(|step| rounded(figure(step)))
                .collect::<Value>()
        };
        let queues = self.charted(run).into_iter().map(|(index, position)| {
            let held = area(
                "held",
                "held",
                series(&|step| step.held(index, position).allocated),
            );
            let share = line(
                "fair share",
                "planner",
                series(&|step| step.held(index, position).fair_share),
            );
            chart(&chart_id(index, position), 140, [held, share])
        });
        let fragmentation = run.samples.follows_gpus.then(|| {
            let whole = line(
                "whole GPUs",
                "power-down",
                series(&|step| step.free_gpus()[1]),
            );
            chart(
                "fragmentation",
                170,
                [
                    whole,
                    line(
                        "remainders of shared GPUs",
                        "price",
                        series(&|step| step.free_gpus()[2]),
                    ),
                ],
            )
        });
        let mut charts: Vec<Value> = queues.chain(fragmentation).collect();
        let grid =
            json!({ "start": run.samples.origin.seconds(), "step": run.samples.step.seconds() });
        charts
            .iter_mut()
            .for_each(|chart| chart["grid"] = grid.clone());
        charts
    }

    /// Each chart's queue, and its position among the resources followed.
    fn charted(&self, run: &Run) -> Vec<(usize, usize)> {
        let total = run.samples.total();
        let all = outline(self.sharing()).into_iter().flat_map(|(index, _)| {
            (0..run.samples.resources.len()).map(move |position| (index, position))
        });
        let mut charts: Vec<_> = all
            .filter(|&(index, position)| {
                position == 0 || total.held(index, position).allocated > 0.0
            })
            .enumerate()
            .collect();
        charts.sort_by(|(_, one), (_, other)| {
            total
                .held(other.0, other.1)
                .allocated
                .total_cmp(&total.held(one.0, one.1).allocated)
        });
        charts.truncate(MOST_CHARTS);
        charts.sort_unstable();
        charts.into_iter().map(|(_, chart)| chart).collect()
    }
}

fn chart_id(queue: usize, position: usize) -> String {
    format!("queue-{queue}-{position}")
}
