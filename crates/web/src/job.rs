//! The part of the page about one job or array. The template escapes all text.

use axum::extract::{Path, State};
use axum::response::Html;
use ebbtide_formats::spell_clock;
use ebbtide_protocol::messages::request::Kind;
use ebbtide_protocol::messages::{
    self as protocol, Caller, Filter, Group, Hold, Spec, Status, Step, Target,
};
use maud::{Markup, html};

use crate::access::{Reader, User};
use crate::backend::{Failure, NOBODY, Shared};
use crate::words::{self, Clock};
use crate::{api, listing, search};

type Facts = Vec<(&'static str, String)>;

pub(crate) async fn job(
    _: Reader,
    user: Result<User, Failure>,
    State(backend): Shared,
    Path(id): Path<String>,
) -> Result<Html<String>, Failure> {
    let mut target = api::target(&id)?;
    if target.task.is_some() {
        let found = backend
            .ask(NOBODY, Kind::Search(Filter::of(target)))
            .await?
            .found;
        target = Target::job(*found.first().ok_or_else(|| api::no_job(target))?);
    }
    let group = search::groups(&backend, Filter::of(target)).await?.pop();
    let group = group.ok_or_else(|| api::no_job(target))?;
    let clock = Clock::of(backend.overview().await?.overview());
    let status = group.row().status();
    let spec = group.spec().of_run(status);
    let is_array = status.id != target.job;

    let mut facts = request(&spec, status, &clock);
    if !is_array {
        let filter = Filter {
            steps: true,
            ..Filter::of(target)
        };
        let row = backend.ask(NOBODY, Kind::History(filter)).await?.rows.pop();
        facts.extend(course(status, &clock));
        facts.extend(usage(&spec, status, &row.unwrap_or_default().steps, &clock));
    }
    let part = html! {
        h2 { @if is_array { "Array " (target.job) } @else { "Job " (status.label()) } ": " span.name { (spec.name) } }
        p.state { @if is_array { (listing::counts(&group)) } @else { (words::state(status.state())) } }
        @if !group.cause.is_empty() { p { (listing::outlook(&group, &clock)) } }
        @if !is_array && !status.note.is_empty() { p { (status.note) } }
        dl { @for (name, value) in facts { @if !value.is_empty() { dt { (name) } dd { (value) } } } }
        p {
            @if is_array { a href={ "?id=" (target.job) } { "List its tasks" } " " }
            (actions(&group, target.job, user.ok().map(|own| own.0)))
        }
    };
    Ok(Html(part.into_string()))
}

fn request(spec: &Spec, status: &Status, clock: &Clock) -> Facts {
    let amounts = spec.held_by(status);
    let mut size = format!(
        "{} core{}",
        amounts.cpus,
        if amounts.cpus == 1 { "" } else { "s" }
    );
    size.extend((amounts.memory > 0).then(|| format!(", {} MiB", amounts.memory >> 20)));
    size.extend((amounts.gpus > 0).then(|| format!(", {} GPU", amounts.gpus as f64 / 1000.0)));
    vec![
        ("User", spec.user.clone()),
        ("Account", spec.account.clone()),
        ("Partition", spec.partition.clone()),
        ("Resources", size),
        (
            "Time limit",
            status.limit.map_or("none".into(), spell_clock),
        ),
        ("Directory", spec.setting().work_dir.clone()),
        ("Submitted", to_the_second(status.submitted, clock)),
    ]
}

fn course(status: &Status, clock: &Clock) -> Facts {
    let has_run = status.started != 0;
    let exit = match status.exit() {
        _ if !status.state().is_final() || !has_run => String::new(),
        own if own.signal == 0 => own.code.to_string(),
        _ if status.state() == protocol::State::OutOfMemory => "killed for its memory".into(),
        own => format!("killed by signal {}", own.signal),
    };
    let restarts = (status.run > 0).then(|| status.run.to_string());
    let if_run = |text: String| if has_run { text } else { String::new() };
    vec![
        ("Started", to_the_second(status.started, clock)),
        ("Ended", to_the_second(status.ended, clock)),
        (
            "Waited",
            if_run(spell_clock((status.started - status.submitted).max(0))),
        ),
        ("Ran for", if_run(spell_clock(status.elapsed(clock.now)))),
        ("Nodes", status.node_list()),
        ("Restarts", restarts.unwrap_or_default()),
        ("Exit code", exit),
    ]
}

/// A step reports what it has used when it ends.
fn usage(spec: &Spec, status: &Status, steps: &[Step], clock: &Clock) -> Facts {
    let Some(energy) = &status.energy else {
        return Facts::new();
    };
    let cpu_time: i64 = steps.iter().map(|own| own.cpu_time).sum();
    let core_time = status.elapsed(clock.now) * spec.held_by(status).cpus as i64;
    let share = 100.0 * cpu_time as f64 / core_time.max(1) as f64;
    let memory = steps.iter().map(|own| own.max_rss).max().unwrap_or(0);
    let source = if energy.measured {
        "measured"
    } else {
        "by the cluster file's watts"
    };
    let cost = energy
        .cost
        .map(|own| format!("{own:.4} {}", energy.currency));
    vec![
        (
            "CPU time",
            format!(
                "{}, or {share:.0}% of its cores' time",
                spell_clock(cpu_time)
            ),
        ),
        ("Most memory", format!("{} MiB in one task", memory >> 20)),
        (
            "Energy",
            format!("{:.4} kWh, {source}", energy.joules / 3.6e6),
        ),
        (
            "Cost",
            cost.unwrap_or("unknown, for want of a price".into()),
        ),
    ]
}

/// The controller decides what is allowed. These are only what is worth offering.
fn actions(group: &Group, id: u64, caller: Option<Caller>) -> Markup {
    let status = group.row().status();
    let is_owner = caller.is_some_and(|own| own.uid == group.spec().uid || own.uid == 0);
    let button = |label: &str, method: &str, route: &str| {
        html! { button data-method=(method) data-path={ "api/v1/jobs/" (id) (route) } { (label) } }
    };
    html! {
        @if status.state().is_final() {}
        @else if caller.is_none() { button data-sign-in { "Sign in to cancel, hold or release it" } }
        @else if is_owner {
            @if status.hold() != Hold::None { (button("Release", "POST", "/release")) }
            @else if status.state() == protocol::State::Pending { (button("Hold", "POST", "/hold")) }
            (button("Cancel job", "DELETE", ""))
        }
    }
}

fn to_the_second(time: i64, clock: &Clock) -> String {
    match time {
        0 => String::new(),
        _ => clock.format(time, "%a %-d %b %Y, %H:%M:%S"),
    }
}
