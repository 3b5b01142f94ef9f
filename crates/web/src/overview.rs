//! The part of the page about the whole cluster. The template escapes all text.

use std::collections::BTreeMap;

use axum::extract::State;
use axum::response::Html;
use ebbtide_formats::hostlist;
use ebbtide_protocol::messages::{
    Amounts, NodeView, Overview, QueueView, Reply, Source, in_tree_order,
};
use ebbtide_report::source_text;
use maud::{Markup, html};

use crate::access::Reader;
use crate::backend::{Failure, Shared};
use crate::chart::{self, Chart, Line};
use crate::nodes::{NODE_STATES, compute_nodes, state_of};
use crate::words::{Clock, grouped};

const HOUR: i64 = 3_600_000;
/// More would only make the page slow.
const MOST_NODES: usize = 2000;
const MOST_LINES: usize = 40;

pub(crate) async fn cluster(_: Reader, State(backend): Shared) -> Result<Html<String>, Failure> {
    let reply = backend.overview().await?;
    let overview = reply.overview();
    let clock = Clock::of(overview);
    let part = html! {
        header {
            h1 { (reply.cluster().name) }
            p { (clock.format(overview.now, "%a %-d %b, %H:%M:%S")) " " (overview.zone) }
        }
        @if overview.is_stalled { p.warning { "The controller cannot write its state. Running jobs go on, and nothing new starts." } }
        @if !overview.file_fault.is_empty() { p.warning { "The cluster file was refused, and an earlier one is in force: " (overview.file_fault) } }
        @for event in &reply.events {
            p.warning {
                "Grid event " (event.id) " limits the cluster to " (format!("{:.1}", event.limit / 1000.0)) " kW at the meter, from "
                (clock.moment(event.start)) " to " (clock.moment(event.end)) "."
            }
        }
        (tiles(overview, &clock))
        div.columns {
            section { h2 { "Prices and the plan" } (plan(overview)) }
            div {
                section { h2 { "Power" } (power(overview)) }
                section { h2 { "Nodes" } (nodes(&reply)) }
            }
        }
        @if !reply.queues.is_empty() { section { h2 { "Queues against their fair shares" } (queues(&reply.queues)) } }
    };
    Ok(Html(part.into_string()))
}

/// `None` if none of the energy has had a price, since it was not free for that.
pub(crate) fn cost_so_far(overview: &Overview) -> Option<f64> {
    let totals = overview.totals();
    let has_price = match totals.joules > 0.0 {
        true => overview.uncosted_joules < totals.joules * (1.0 - 1e-9),
        false => !overview.prices.is_empty(),
    };
    has_price.then_some(totals.cost)
}

fn tiles(overview: &Overview, clock: &Clock) -> Markup {
    let totals = overview.totals();
    let money = |amount: f64| format!("{:.2} {}", amount + 0.0, overview.currency);
    let price = overview
        .prices
        .iter()
        .find(|step| (0..HOUR / 4).contains(&(overview.now - step.time)));
    let since = clock.format(totals.since, "%-d %b %Y");
    let [costed, uncosted] = [
        totals.joules - overview.uncosted_joules,
        overview.uncosted_joules,
    ]
    .map(|joules| joules / 3.6e6);
    let (spent, spent_on) = match cost_so_far(overview) {
        None => (
            "unknown".into(),
            format!("{uncosted:.1} kWh since {since} have no price"),
        ),
        Some(cost) if uncosted > 0.0 => (
            money(cost),
            format!("on {costed:.1} kWh since {since}; {uncosted:.1} kWh more have no price"),
        ),
        Some(cost) => (money(cost), format!("on {costed:.1} kWh since {since}")),
    };
    let tiles = [
        (
            "Power now",
            format!("{:.1} kW", overview.present_watts / 1000.0),
            match overview.source() {
                Source::Stated if overview.assumes_watts => {
                    "by the cluster file's assumed watts".into()
                }
                source => format!("by {}", source_text(source.into())),
            },
        ),
        (
            "Price now",
            price.map_or("none".into(), |step| money(step.value)),
            "for a MWh".into(),
        ),
        ("Spent", spent, spent_on),
        (
            "Saved",
            money(totals.saved_by_sleep + totals.saved_by_shifting),
            format!(
                "{:.2} by sleep, {:.2} by shifting",
                totals.saved_by_sleep, totals.saved_by_shifting
            ),
        ),
        (
            "Jobs",
            format!("{} running", grouped(overview.running)),
            format!(
                "{} waiting, {} put off for cheaper power, {} suspended",
                grouped(overview.pending),
                grouped(overview.held),
                grouped(overview.suspended)
            ),
        ),
    ];
    draw_tiles(tiles)
}

/// Each has a title, a figure and a note.
pub(crate) fn draw_tiles<const N: usize>(tiles: [(&str, String, String); N]) -> Markup {
    html! { div.tiles { @for (title, figure, note) in tiles { div { h2 { (title) } strong { (figure) } p { (note) } } } } }
}

fn plan(overview: &Overview) -> Markup {
    let hour = overview
        .plan
        .first()
        .map_or(overview.now, |first| first.start);
    let chart = Chart {
        id: "cores",
        title: "Cores",
        during: hour - 3 * HOUR..hour + 24 * HOUR,
        now: overview.now,
        zone: &overview.zone,
    };
    let prices = overview.prices.iter().map(|step| (step.time, step.value));
    let cores = overview.plan.iter().map(|own| {
        let with_held = own.running_cpus + own.released_cpus;
        (
            own.start..own.start + HOUR,
            [with_held as f64, own.running_cpus as f64],
        )
    });
    let kinds_of_cores = [
        Line {
            label: "with the jobs that are put off, in their hour",
            colour: "held",
        },
        Line {
            label: "running now, up to their limits",
            colour: "running",
        },
    ];
    html! {
        (chart::prices(prices, &overview.currency, overview.now, &overview.zone))
        (chart.draw(kinds_of_cores, cores))
    }
}

fn power(overview: &Overview) -> Markup {
    // Each sample stands until the next, unless the controller was away in between.
    let samples = &overview.totals().watts;
    let latest = overview.now - HOUR / 60;
    let past = samples
        .iter()
        .map(|sample| (sample.time, sample.value))
        .filter(|&(time, _)| time < latest);
    let all = past.chain([(latest, overview.present_watts)]);
    let chart = Chart {
        id: "power",
        title: "kW, over the last day",
        during: overview.now - 24 * HOUR..overview.now,
        now: overview.now,
        zone: &overview.zone,
    };
    let steps = all.map(|(time, watts)| (time..time + HOUR / 8, [watts / 1000.0]));
    chart.draw(
        [Line {
            label: "kW",
            colour: "power",
        }],
        steps,
    )
}

fn nodes(reply: &Reply) -> Markup {
    let all = compute_nodes(reply);
    let count = all.clone().count();
    let mut troubled = BTreeMap::<_, Vec<&str>>::new();
    for node in all.clone() {
        if let Some(reason) = trouble_of(node) {
            troubled
                .entry((state_of(node), reason))
                .or_default()
                .push(&node.record().name);
        }
    }
    html! {
        div.nodes.many[count > 200] {
            @for node in all.clone().take(MOST_NODES) {
                i class=(state_of(node)) title={ (node.record().name) ": " (state_of(node)) ", " (node.allocated().cpus) " of " (node.hardware().cpus) " cores" } {}
            }
        }
        @if count > MOST_NODES { p.note { "The first " (grouped(MOST_NODES as u64)) " of " (grouped(count as u64)) " are drawn." } }
        p.legend {
            @for state in NODE_STATES {
                @if let count @ 1.. = all.clone().filter(|node| state_of(node) == state).count() { span class=(state) { (grouped(count as u64)) " " (state) } }
            }
        }
        @for ((state, reason), names) in troubled { p.note.reason { b { (hostlist::compress(names)) } " " (state) ": " (reason) } }
    }
}

fn trouble_of(node: &NodeView) -> Option<&str> {
    match node.record().reason.as_str() {
        "" if state_of(node) != "down" => None,
        "" if node.has_never_joined => Some("its agent has never joined"),
        "" => Some("its agent is out of reach"),
        reason => Some(reason),
    }
}

/// Users and, on a large site, accounts appear only while they have jobs.
fn queues(queues: &[QueueView]) -> Markup {
    let is_shown = |queue: &QueueView| {
        queue.wanted().cpus > 0 || queue.user.is_empty() && queues.len() <= MOST_LINES
    };
    let shown: Vec<_> = in_tree_order(queues)
        .into_iter()
        .filter(|(_, queue)| is_shown(queue))
        .collect();
    type Amount = fn(&Amounts) -> f64;
    let resources: [(&str, Amount); 2] = [
        ("Cores", |own| own.cpus as f64),
        ("GPUs", |own| own.gpus as f64 / 1000.0),
    ];
    let most = |amount: Amount| {
        queues
            .iter()
            .flat_map(|queue| [queue.held(), queue.fair_share()])
            .map(amount)
            .fold(0.0, f64::max)
    };
    let resources: Vec<_> = resources
        .into_iter()
        .map(|(name, amount)| (name, amount, most(amount)))
        .filter(|&(name, _, most)| most > 0.0 || name == "Cores")
        .collect();
    html! {
        table {
            tr { th { "Queue" } @for (name, ..) in &resources { th { (name) } th.number { "in use" } th.number { "fair share" } th.number { "wanted" } } }
            @for (depth, queue) in shown.iter().take(MOST_LINES) {
                tr {
                    td { ("\u{2003}".repeat(*depth)) (if queue.user.is_empty() { &queue.account } else { &queue.user }) }
                    @for (_, amount, most) in &resources {
                        @let [held, share, wanted] = [queue.held(), queue.fair_share(), queue.wanted()].map(amount);
                        td { svg.gauge viewBox="-1 0 202 14" aria-hidden="true" {
                            rect class=(if held > share { "over" } else { "running" }) y="3" height="8" width=(200.0 * held / most.max(1.0)) {}
                            line.now x1=(200.0 * share / most.max(1.0)) x2=(200.0 * share / most.max(1.0)) y1="0" y2="14" {}
                        } }
                        @for value in [held, share, wanted] { td.number { (value) } }
                    }
                }
            }
        }
        @if shown.len() > MOST_LINES { p.note { (shown.len() - MOST_LINES) " more have jobs. " code { "sshare -a" } " lists all." } }
    }
}
