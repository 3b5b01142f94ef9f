//! A controller's metrics.

use axum::extract::State;
use ebbtide_protocol::messages::{Amounts, Hardware, NodeView, Overview, QueueView, Reply};

use crate::access::Reader;
use crate::backend::{Failure, Shared};
use crate::exposition::Metrics;
use crate::nodes::{NODE_STATES, compute_nodes, state_of};

pub(crate) async fn metrics(_: Reader, State(backend): Shared) -> Result<Metrics, Failure> {
    let reply = backend.overview().await?;
    let mut metrics = Metrics::with_prefix("ebbtide");
    metrics.gauge(
        "leader",
        "Whether this controller leads",
        backend.controller.leads().into(),
    );
    metrics.add_jobs(reply.overview());
    metrics.add_nodes(&reply);
    metrics.add_energy(reply.overview());
    metrics.add_shares(&reply);
    metrics.add_health(reply.overview());
    Ok(metrics)
}

impl Metrics {
    fn add_health(&mut self, overview: &Overview) {
        self.gauge(
            "stalled",
            "Whether the controller cannot write its state",
            overview.is_stalled.into(),
        );
        let is_refused = !overview.file_fault.is_empty();
        self.gauge(
            "cluster_file_refused",
            "Whether an earlier cluster file is in force",
            is_refused.into(),
        );
        let passes = overview.passes.unwrap_or_default();
        self.counter("passes", "Scheduling passes", passes.count as f64);
        self.counter(
            "pass_seconds",
            "The time that they have taken",
            passes.total as f64 / 1e6,
        );
        if let Some(end) = overview.prices_until {
            self.gauge(
                "prices_end_timestamp_seconds",
                "The end of the known prices",
                (end / 1000) as f64,
            );
        }
    }

    fn add_jobs(&mut self, overview: &Overview) {
        self.gauges(
            "jobs",
            "Jobs that have not ended. The planner's held ones are not among the pending",
            ["state"],
            [
                (["running"], overview.running as f64),
                (["suspended"], overview.suspended as f64),
                (["pending"], overview.pending as f64),
                (["held"], overview.held as f64),
            ],
        );
    }

    fn add_nodes(&mut self, reply: &Reply) {
        let count = |state| {
            compute_nodes(reply)
                .filter(|node| state_of(node) == state)
                .count()
        };
        let counts = NODE_STATES.map(|state| ([state], count(state) as f64));
        self.gauges("nodes", "Nodes that can run jobs", ["state"], counts);
        let sums = |pick: fn(&NodeView) -> &Hardware| {
            let all = compute_nodes(reply).map(pick);
            let cpus: u64 = all.clone().map(|own| u64::from(own.cpus)).sum();
            let gpus: u64 = all.map(|own| u64::from(own.gpus)).sum();
            [(["cpu"], cpus as f64), (["gpu"], gpus as f64)]
        };
        self.gauges(
            "capacity",
            "Cores and GPUs of all nodes",
            ["resource"],
            sums(NodeView::hardware),
        );
        self.gauges(
            "allocated",
            "Cores and GPUs that jobs hold",
            ["resource"],
            sums(NodeView::allocated),
        );
    }

    fn add_energy(&mut self, overview: &Overview) {
        let totals = overview.totals();
        self.gauge(
            "power_watts",
            "The nodes' draw, by the cluster file",
            overview.watts,
        );
        self.counter("energy_joules", "That draw over time", totals.joules);
        let mut prices = overview.prices.iter();
        if let Some(price) = prices.find(|step| (0..900_000).contains(&(overview.now - step.time)))
        {
            self.gauge("price_per_mwh", "What the site pays now", price.value);
        }
        self.gauge(
            "cost",
            "Of all electricity so far that has a price. Negative prices lower it",
            totals.cost,
        );
        self.gauge(
            "unpriced_joules",
            "The energy that the cost leaves out, for want of a price",
            overview.uncosted_joules,
        );
        let saved = [
            (["sleep"], totals.saved_by_sleep),
            (["shifting"], totals.saved_by_shifting),
        ];
        self.gauges("saved", "Money saved so far", ["lever"], saved);
    }

    fn add_shares(&mut self, reply: &Reply) {
        let of_queues = |pick: fn(&QueueView) -> &Amounts| {
            let queues = reply.queues.iter().filter(|queue| queue.user.is_empty());
            queues.flat_map(move |queue| {
                [
                    ([queue.account.as_str(), "cpu"], pick(queue).cpus as f64),
                    (
                        [queue.account.as_str(), "gpu"],
                        pick(queue).gpus as f64 / 1000.0,
                    ),
                ]
            })
        };
        let labels = ["queue", "resource"];
        self.gauges(
            "queue_allocated",
            "What each queue or account holds",
            labels,
            of_queues(QueueView::held),
        );
        self.gauges(
            "queue_fair_share",
            "Its part of the cluster",
            labels,
            of_queues(QueueView::fair_share),
        );

        let licenses = reply.cluster().licenses.iter();
        let seats = licenses
            .clone()
            .map(|own| ([own.name.as_str()], own.total.into()));
        let used = licenses.map(|own| ([own.name.as_str()], own.used.into()));
        self.gauges("license_seats", "Of each licence", ["license"], seats);
        self.gauges(
            "license_seats_used",
            "Those that jobs hold",
            ["license"],
            used,
        );
    }
}
