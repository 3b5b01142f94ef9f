//! The dashboard: a frame, and two parts that its script fetches again and again. The template
//! escapes all text.

use axum::extract::{Query, State};
use axum::response::Html;
use ebbtide_protocol::messages::Source;
use ebbtide_protocol::messages::{Amounts, Overview, QueueView, Reply, Row, Spec, in_tree_order};
use ebbtide_report::source_text;
use jiff::Timestamp;
use jiff::tz::TimeZone;
use maud::{DOCTYPE, Markup, html};

use crate::access::Reader;
use crate::api::Search;
use crate::backend::{Failure, Shared};
use crate::chart::{Chart, Line};
use crate::nodes::{NODE_STATES, compute_nodes, state_of};

const HOUR: i64 = 3_600_000;
/// More would only make the page slow.
const MOST_NODES: usize = 2000;
const MOST_LINES: usize = 40;

/// It holds nothing of the cluster, so it needs no token.
pub(crate) async fn frame() -> Html<String> {
    let page = html! {
        (DOCTYPE)
        html lang="en" {
            head {
                meta charset="utf-8";
                meta name="viewport" content="width=device-width, initial-scale=1";
                title { "ebbtide" }
                link rel="stylesheet" href="dashboard.css";
                script src="dashboard.js" defer {}
            }
            body { main {
                p #trouble role="alert" hidden {}
                form #sign-in hidden {
                    label { "A token, from " code { "ebbtide token --api" } " " input name="token" type="password" autocomplete="off"; }
                    button { "Sign in" }
                }
                div #cluster {}
                section #listing hidden {
                    form #search {
                        h2 { "Jobs" }
                        @for name in ["user", "name", "account", "partition"] { input name=(name) placeholder=(name) aria-label=(name); }
                        select name="state" aria-label="state" {
                            option value="" { "not ended" }
                            @for state in ["pending", "running", "suspended", "all"] { option { (state) } }
                        }
                    }
                    div #jobs {}
                }
            } }
        }
    };
    Html(page.into_string())
}

fn zone_of(overview: &Overview) -> TimeZone {
    ebbtide_formats::parse_zone(&overview.zone).unwrap_or(TimeZone::UTC)
}

pub(crate) async fn cluster(_: Reader, State(backend): Shared) -> Result<Html<String>, Failure> {
    let reply = backend.overview().await?;
    let overview = reply.overview();
    let zone = zone_of(reply.overview());
    let part = html! {
        header {
            h1 { (reply.cluster().name) }
            p { (clock(overview.now, &zone, "%a %-d %b, %H:%M:%S")) " " (overview.zone) }
        }
        @if overview.is_stalled { p.warning { "The controller cannot write its state. Running jobs go on, and nothing new starts." } }
        @for event in &reply.events {
            p.warning {
                "Grid event " (event.id) " limits the cluster to " (format!("{:.1}", event.limit / 1000.0)) " kW at the meter, from "
                (clock(event.start, &zone, "%a %H:%M")) " to " (clock(event.end, &zone, "%a %H:%M")) "."
            }
        }
        (tiles(overview, &zone))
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

fn tiles(overview: &Overview, zone: &TimeZone) -> Markup {
    let totals = overview.totals();
    let money = |amount: f64| format!("{:.2} {}", amount + 0.0, overview.currency);
    let price = overview
        .prices
        .iter()
        .find(|step| (0..HOUR / 4).contains(&(overview.now - step.time)));
    let since = clock(totals.since, zone, "%-d %b %Y");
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
                "{} waiting, {} held for price, {} paused",
                grouped(overview.pending),
                grouped(overview.held),
                grouped(overview.suspended)
            ),
        ),
    ];
    html! { div.tiles { @for (title, figure, note) in tiles { div { h2 { (title) } strong { (figure) } p { (note) } } } } }
}

/// In the cluster's zone.
fn clock(time: i64, zone: &TimeZone, format: &str) -> String {
    Timestamp::from_millisecond(time)
        .map(|time| zone.to_datetime(time).strftime(format).to_string())
        .unwrap_or_default()
}

fn plan(overview: &Overview) -> Markup {
    let hour = overview
        .plan
        .first()
        .map_or(overview.now, |first| first.start);
    let chart = |id, title| Chart {
        id,
        title,
        during: hour - 3 * HOUR..hour + 24 * HOUR,
        now: overview.now,
        zone: &overview.zone,
    };
    let unit = format!("{}/MWh, as far as published", overview.currency);
    let shown = overview
        .prices
        .iter()
        .filter(|step| step.time >= hour - 3 * HOUR);
    let prices: Vec<_> = shown
        .map(|step| (step.time..step.time + HOUR / 4, [step.value]))
        .collect();
    let cores = overview.plan.iter().map(|own| {
        let with_held = own.running_cpus + own.released_cpus;
        (
            own.start..own.start + HOUR,
            [with_held as f64, own.running_cpus as f64],
        )
    });
    let kinds_of_cores = [
        Line {
            label: "with held jobs, in the hour of their release",
            colour: "held",
        },
        Line {
            label: "running now, up to their limits",
            colour: "running",
        },
    ];
    html! {
        @if prices.is_empty() { p.note { "There are no prices for this time, so no job is held." } }
        @else { (chart("prices", &unit).draw([Line { label: "price", colour: "price" }], prices)) }
        (chart("cores", "Cores").draw(kinds_of_cores, cores))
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
    let troubled = all.clone().filter(|node| !node.record().reason.is_empty());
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
        @for node in troubled.take(MOST_LINES / 4) { p.note { b { (node.record().name) } " " (node.record().reason) } }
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
            tr { th { "Queue" } @for (name, ..) in &resources { th { (name) } th.number { "held" } th.number { "fair share" } th.number { "wanted" } } }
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

pub(crate) async fn jobs(
    _: Reader,
    State(backend): Shared,
    Query(search): Query<Search>,
) -> Result<Html<String>, Failure> {
    let is_first = search.from == 0;
    let zone = zone_of(backend.overview().await?.overview());
    let reply = search.run(&backend).await?;
    let rows = reply
        .rows
        .iter()
        .filter_map(|row| Some((row, reply.specs.get(&row.status().submission)?)));
    let part = html! {
        @if reply.rows.is_empty() { p.note { "There are none." } }
        @else { table {
            tr { th { "Job" } th { "Name" } th { "User" } th { "Account" } th { "Partition" } th.number { "Cores" } th.number { "GPUs" } th { "Submitted" } th { "State" } th { "Where, or why it waits" } }
            @for (row, spec) in rows { (job(row, spec, &zone)) }
        } }
        p.pages {
            @if !is_first { button data-from="0" { "First page" } }
            @if reply.next != 0 { button data-from=(reply.next) { "Next page" } }
        }
    };
    Ok(Html(part.into_string()))
}

fn job(row: &Row, spec: &Spec, zone: &TimeZone) -> Markup {
    let status = row.status();
    let spec = spec.of_run(status);
    let amounts = spec.held_by(status);
    let time = |time| clock(time, zone, "%a %H:%M");
    let explanation = match row.reason.as_str() {
        "" => [status.node_list(), status.note.clone()].join(" "),
        "HeldForPrice" => format!("Held for cheaper power until {}", time(row.release)),
        "PausedForPrice" => format!("Paused through a price peak until {}", time(row.release)),
        "PausedForGrid" => format!("Paused for a grid event until {}", time(row.release)),
        "Resources" if row.expected_start != 0 => {
            format!("Next in line, with room by {}", time(row.expected_start))
        }
        "Resources" => "Next in line for room".into(),
        "Priority" => "Behind other jobs".into(),
        "Dependency" => "Waits for another job".into(),
        "BeginTime" => format!("Not to begin before {}", time(spec.begin)),
        "JobHeldUser" => "Held by its owner".into(),
        "JobHeldAdmin" => "Held by an operator".into(),
        "JobArrayTaskLimit" => "Its array runs as many tasks as it may".into(),
        "Licenses" => format!("Waits for seats of {}", spec.license_list()),
        other => other.into(),
    };
    html! {
        tr {
            td { (status.label()) } td.name title=(spec.name) { (spec.name) } td { (spec.user) } td.name { (spec.account) } td { (spec.partition) }
            td.number { (amounts.cpus) } td.number { @if amounts.gpus > 0 { (amounts.gpus as f64 / 1000.0) } }
            td { (time(status.submitted)) } td { (status.state().name().to_lowercase()) } td title=(row.reason) { (explanation) }
        }
    }
}

/// Like `100,000`.
fn grouped(count: u64) -> String {
    if count < 1000 {
        count.to_string()
    } else {
        format!("{},{:03}", grouped(count / 1000), count % 1000)
    }
}
