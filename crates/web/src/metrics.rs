//! Metrics, in Prometheus's text format.

use std::fmt::Write;

use axum::extract::State;
use axum::http::header;
use axum::response::IntoResponse;
use ebbtide_protocol::messages::{Amounts, Hardware, NodeView, QueueView};

use crate::access::Reader;
use crate::{Failure, NODE_STATES, Shared, compute_nodes, state_of};

#[derive(Default)]
struct Exposition(String);

impl Exposition {
    /// Each sample has its labels as they are written. A name that ends in `_total` is a counter.
    fn family(&mut self, name: &str, help: &str, samples: impl IntoIterator<Item = (String, f64)>) {
        let kind = if name.ends_with("_total") {
            "counter"
        } else {
            "gauge"
        };
        let _ = writeln!(
            self.0,
            "# HELP ebbtide_{name} {help}\n# TYPE ebbtide_{name} {kind}"
        );
        for (labels, value) in samples {
            let _ = writeln!(
                self.0,
                "ebbtide_{name}{} {value}",
                if labels.is_empty() {
                    labels
                } else {
                    format!("{{{labels}}}")
                }
            );
        }
    }

    fn single(&mut self, name: &str, help: &str, value: impl Into<Option<f64>>) {
        self.family(name, help, value.into().map(|value| (String::new(), value)));
    }
}

fn label(name: &str, value: &str) -> String {
    format!(
        "{name}=\"{}\"",
        value
            .replace('\\', "\\\\")
            .replace('"', "\\\"")
            .replace('\n', "\\n")
    )
}

pub(crate) async fn metrics(_: Reader, State(site): Shared) -> Result<impl IntoResponse, Failure> {
    let reply = site.overview().await?;
    let mut out = Exposition::default();
    let overview = reply.overview();
    let totals = reply.overview().totals();
    let nodes = compute_nodes(&reply);
    out.single(
        "leader",
        "Whether this controller leads.",
        f64::from(site.controller.leads()),
    );
    let jobs = [
        ("running", overview.running),
        ("suspended", overview.suspended),
        ("pending", overview.pending),
        ("held", overview.held),
    ];
    out.family(
        "jobs",
        "Jobs that have not ended. The planner's held ones are not among the pending.",
        jobs.map(|(state, count)| (label("state", state), count as f64)),
    );
    let in_state = |state| {
        (
            label("state", state),
            nodes.clone().filter(|node| state_of(node) == state).count() as f64,
        )
    };
    out.family(
        "nodes",
        "Nodes that can run jobs.",
        NODE_STATES.map(in_state),
    );
    let sums = |pick: fn(&NodeView) -> &Hardware| {
        let sum = |each: fn(&Hardware) -> f64| {
            nodes
                .clone()
                .map(|node| each(pick(node)))
                .fold(0.0, |sum, own| sum + own)
        };
        [
            (label("resource", "cpu"), sum(|own| own.cpus.into())),
            (label("resource", "gpu"), sum(|own| own.gpus.into())),
        ]
    };
    out.family(
        "capacity",
        "Cores and GPUs of all nodes.",
        sums(NodeView::hardware),
    );
    out.family(
        "allocated",
        "Cores and GPUs that jobs hold.",
        sums(NodeView::allocated),
    );
    out.single(
        "power_watts",
        "The nodes' draw, by the cluster file.",
        overview.watts,
    );
    out.single("energy_joules_total", "That draw over time.", totals.joules);
    let price = overview
        .prices
        .iter()
        .find(|step| (0..900_000).contains(&(overview.now - step.time)));
    out.single(
        "price_per_mwh",
        "What the site pays now.",
        price.map(|step| step.value),
    );
    out.single(
        "cost",
        "Of all electricity so far. Negative prices lower it.",
        totals.cost,
    );
    out.family(
        "saved",
        "Money saved so far.",
        [
            (label("lever", "sleep"), totals.saved_by_sleep),
            (label("lever", "shifting"), totals.saved_by_shifting),
        ],
    );
    let queues = |pick: fn(&QueueView) -> &Amounts| {
        reply
            .queues
            .iter()
            .filter(|queue| queue.user.is_empty())
            .flat_map(move |queue| {
                let labels = |resource| {
                    format!(
                        "{},{}",
                        label("queue", &queue.account),
                        label("resource", resource)
                    )
                };
                [
                    (labels("cpu"), pick(queue).cpus as f64),
                    (labels("gpu"), pick(queue).gpus as f64 / 1000.0),
                ]
            })
    };
    out.family(
        "queue_allocated",
        "What each queue or account holds.",
        queues(QueueView::held),
    );
    out.family(
        "queue_fair_share",
        "Its part of the cluster.",
        queues(QueueView::fair_share),
    );
    let licenses = &reply.cluster().licenses;
    out.family(
        "license_seats",
        "Of each licence.",
        licenses
            .iter()
            .map(|own| (label("license", &own.name), own.total.into())),
    );
    out.family(
        "license_seats_used",
        "Those that jobs hold.",
        licenses
            .iter()
            .map(|own| (label("license", &own.name), own.used.into())),
    );
    Ok(([(header::CONTENT_TYPE, "text/plain; version=0.0.4")], out.0))
}
