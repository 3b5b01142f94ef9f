//! The part of the page that lists jobs. The template escapes all text.

use axum::extract::rejection::QueryRejection;
use axum::extract::{Query, State};
use axum::response::Html;
use ebbtide_protocol::messages::group::Start;
use ebbtide_protocol::messages::{Filter, Group};
use itertools::Itertools;
use maud::{Markup, html};
use serde::Deserialize;

use crate::access::Reader;
use crate::api;
use crate::backend::{Failure, Shared};
use crate::search::{self, MOST_KEPT, PAGE, Page};
use crate::words::{self, Clock, grouped};

/// As the page's address has it.
#[derive(Default, Deserialize)]
#[serde(default)]
pub(crate) struct Search {
    id: String,
    name: String,
    user: String,
    account: String,
    partition: String,
    state: String,
    page: u32,
}

impl Search {
    fn filter(&self) -> Result<Filter, Failure> {
        let id = Some(self.id.trim()).filter(|own| !own.is_empty());
        // Whoever has an id wants that job, whatever has become of it.
        let state = if id.is_some() && self.state.is_empty() {
            "all"
        } else {
            &self.state
        };
        Ok(Filter {
            targets: id.map(api::target).into_iter().try_collect()?,
            name_part: self.name.clone(),
            users: api::entries(&self.user),
            accounts: api::entries(&self.account),
            partitions: api::entries(&self.partition),
            states: api::states(state)?,
            ..Filter::default()
        })
    }
}

pub(crate) async fn jobs(
    _: Reader,
    State(backend): Shared,
    search: Result<Query<Search>, QueryRejection>,
) -> Result<Html<String>, Failure> {
    let Query(search) = search.map_err(|fault| Failure::bad_request(fault.body_text()))?;
    let clock = Clock::of(backend.overview().await?.overview());
    let filter = search.filter()?;
    let folds = filter.targets.is_empty();
    let number = u64::from(search.page.max(1));
    let page = search::page(&backend, filter, (number - 1) * PAGE).await?;
    let part = html! {
        @if !page.groups.is_empty() { table.jobs {
            tr {
                th { "Job" } th { "Name" } th { "User" } th.wide { "Account" } th.wide { "Partition" }
                th.number.wide { "Cores" } th.number.wide { "GPUs" } th.wide { "Submitted" } th { "State" } th { "Where, or why it waits" }
            }
            @for group in &page.groups { (row(group, folds, &clock)) }
        } }
        (pages(&page, number, folds && search.state.is_empty()))
    };
    Ok(Html(part.into_string()))
}

fn pages(page: &Page, number: u64, hides_ended: bool) -> Markup {
    let first = (number - 1) * PAGE;
    let last_page = match hides_ended {
        true => page.total.div_ceil(PAGE),
        false => page.total.min(MOST_KEPT).div_ceil(PAGE),
    };
    let turn = |label: &str, to: u64| {
        html! { button data-param="page" data-value=(to) disabled[to == number || !(1..=last_page).contains(&to)] { (label) } }
    };
    html! {
        p.pages data-partial[page.is_partial] {
            @if last_page > 1 || number > 1 {
                (turn("First", 1)) (turn("Previous", (number - 1).min(last_page))) (turn("Next", number + 1)) (turn("Last", last_page))
            }
            span #count {
                @if page.total == 0 { "There are none" }
                @else if page.groups.is_empty() { (grouped(page.total)) " in all" }
                @else { (grouped(first + 1)) " to " (grouped(first + page.groups.len() as u64)) " of " (grouped(page.total)) }
                @if page.is_partial { " so far. Older jobs are being searched." } @else { "." }
            }
            @if hides_ended { " " button data-param="state" data-value="all" { "Include ended jobs" } }
        }
    }
}

fn row(group: &Group, folds: bool, clock: &Clock) -> Markup {
    let status = group.row().status();
    let spec = group.spec().of_run(status);
    let amounts = spec.held_by(status);
    let is_folded = folds && status.task.is_some();
    let (id, label) = match is_folded {
        true => (status.submission, format!("{}_[…]", status.submission)),
        false => (status.id, status.label()),
    };
    html! {
        tr {
            td { a href={ "?job=" (id) } data-param="job" data-value=(id) { (label) } }
            td.name title=(spec.name) { (spec.name) } td { (spec.user) } td.name.wide { (spec.account) } td.wide { (spec.partition) }
            td.number.wide { (amounts.cpus) } td.number.wide { @if amounts.gpus > 0 { (amounts.gpus as f64 / 1000.0) } }
            td.wide { (clock.moment(status.submitted)) }
            td.state { @if is_folded { (counts(group)) } @else { (words::state(status.state())) } }
            td.why title=(group.row().reason) {
                @if !group.cause.is_empty() { (outlook(group, clock)) }
                @else if !is_folded {
                    (status.node_list())
                    @if status.state().is_final() && status.exit().status() != 0 { " exit " (status.exit().status()) }
                    " " (status.note)
                }
            }
        }
    }
}

/// Like `3 running, 97 pending`.
pub(crate) fn counts(group: &Group) -> String {
    let counts = group.counts.iter();
    counts
        .map(|own| format!("{} {}", grouped(own.jobs.into()), words::state(own.state())))
        .join(", ")
}

pub(crate) fn outlook(group: &Group, clock: &Clock) -> String {
    let verb = if group.row().status().started == 0 {
        "start"
    } else {
        "go on"
    };
    let when = match &group.start {
        Some(Start::About(time)) => format!("around {}", clock.moment(*time.max(&clock.now))),
        Some(Start::NotBefore(time)) => format!("from {}", clock.moment(*time)),
        Some(Start::Untimed(condition)) => condition.clone(),
        None => return format!("{}.", group.cause),
    };
    format!("{}. Expected to {verb} {when}.", group.cause)
}
