//! The JSON API. Times are Unix seconds, and null where there is none.

use std::collections::BTreeMap;
use std::ffi::OsString;
use std::io;

use axum::Json;
use axum::body::Body;
use axum::extract::rejection::{JsonRejection, QueryRejection};
use axum::extract::{Path, Query, State};
use axum::http::{StatusCode, header};
use axum::response::IntoResponse;
use ebbtide_protocol::messages::control::Action;
use ebbtide_protocol::messages::request::Kind;
use ebbtide_protocol::messages::{
    self as protocol, Amounts, Control, Filter, Reply, Row, Sample, Target,
};
use futures_util::{StreamExt, stream};
use serde::Deserialize;
use serde_json::{Value, json};

use crate::access::{Reader, User};
use crate::backend::{Backend, Failure, NOBODY, Shared};
use crate::nodes::{compute_nodes, state_of};

const USUAL_PAGE: u32 = 100;
const LARGEST_PAGE: u32 = 1000;

/// An empty one matches everything.
#[derive(Default, Deserialize)]
#[serde(default, deny_unknown_fields)]
pub(crate) struct Search {
    user: String,
    name: String,
    account: String,
    partition: String,
    state: String,
    from: u64,
    limit: Option<u32>,
}

#[derive(Deserialize)]
#[serde(deny_unknown_fields)]
pub(crate) struct Submission {
    script: String,
    work_dir: String,
    #[serde(default)]
    options: Vec<String>,
    #[serde(default)]
    arguments: Vec<String>,
    #[serde(default)]
    environment: BTreeMap<String, String>,
    /// The same number soon after gets the same job.
    request_id: Option<u64>,
}

impl Search {
    /// One page of the jobs that have not ended, or with a state also of those that just have.
    async fn run(self, backend: &Backend) -> Result<Reply, Failure> {
        let filter = Filter {
            users: entries(&self.user),
            names: Some(self.name)
                .filter(|name| !name.is_empty())
                .into_iter()
                .collect(),
            accounts: entries(&self.account),
            partitions: entries(&self.partition),
            states: states(&self.state)?,
            from: self.from,
            ..Filter::default()
        };
        page(
            backend,
            Kind::Queue,
            filter,
            self.limit.unwrap_or(USUAL_PAGE).clamp(1, LARGEST_PAGE),
        )
        .await
    }
}

/// Of a list with commas.
pub(crate) fn entries(list: &str) -> Vec<String> {
    let entries = list.split(',').map(str::trim).filter(|own| !own.is_empty());
    entries.map(String::from).collect()
}

/// For a filter, from a list of their names, `ended` or `all`. Without any, those that are live.
pub(crate) fn states(list: &str) -> Result<Vec<i32>, Failure> {
    let named = |name: String| {
        protocol::State::from_str_name(&format!("STATE_{}", name.to_uppercase()))
            .ok_or_else(|| Failure::bad_request(format!("`{name}` is not a job state")))
    };
    let all = (0..).map_while(|number| protocol::State::try_from(number).ok());
    let states = match list {
        "" => protocol::State::LIVE.to_vec(),
        "all" => Vec::new(),
        "ended" => all.filter(|own| own.is_final()).collect(),
        names => entries(names)
            .into_iter()
            .map(named)
            .collect::<Result<_, _>>()?,
    };
    Ok(states.into_iter().map(i32::from).collect())
}

/// The controller answers in short turns, so that a long search holds nothing up.
async fn page(
    backend: &Backend,
    kind: fn(Filter) -> Kind,
    mut filter: Filter,
    size: u32,
) -> Result<Reply, Failure> {
    let mut all = Reply::default();
    loop {
        filter.most = size - all.rows.len() as u32;
        let part = backend.ask(NOBODY, kind(filter.clone())).await?;
        all.specs.extend(part.specs);
        all.rows.extend(part.rows);
        all.next = part.next;
        filter.from = part.next;
        if part.next == 0 || all.rows.len() >= size as usize {
            return Ok(all);
        }
    }
}

pub(crate) async fn list(
    _: Reader,
    State(backend): Shared,
    search: Result<Query<Search>, QueryRejection>,
) -> Result<Json<Value>, Failure> {
    let reply = search
        .map_err(|fault| Failure::bad_request(fault.body_text()))?
        .0
        .run(&backend)
        .await?;
    Ok(Json(
        json!({"jobs": jobs(&reply), "next": Some(reply.next).filter(|&next| next != 0)}),
    ))
}

/// Of any age. An array's id gives all its tasks, which are sent page by page.
pub(crate) async fn show(
    _: Reader,
    State(backend): Shared,
    Path(id): Path<String>,
) -> Result<impl IntoResponse, Failure> {
    let target = target(&id)?;
    let (kind, first) = find(&backend, target, LARGEST_PAGE).await?;
    let entries = |page: &Reply| {
        jobs(page)
            .iter()
            .map(|job| format!(",{job}"))
            .collect::<String>()
    };
    let opening = format!("{{\"jobs\":[{}", entries(&first).trim_start_matches(','));
    let later = stream::try_unfold((backend, first.next), move |(backend, from)| async move {
        if from == 0 {
            return Ok(None);
        }
        let page = page(
            &backend,
            kind,
            Filter {
                from,
                ..Filter::of(target)
            },
            LARGEST_PAGE,
        )
        .await;
        page.map(|page| Some((entries(&page), (backend, page.next))))
            .map_err(|failure| io::Error::other(failure.1))
    });
    let body = stream::iter([Ok(opening)])
        .chain(later)
        .chain(stream::iter([Ok("]}".into())]));
    Ok((
        [(header::CONTENT_TYPE, "application/json")],
        Body::from_stream(body),
    ))
}

/// The first page, and where it came from.
async fn find(
    backend: &Backend,
    target: Target,
    most: u32,
) -> Result<(fn(Filter) -> Kind, Reply), Failure> {
    for kind in [Kind::Queue, Kind::History] {
        let reply = page(backend, kind, Filter::of(target), most).await?;
        if !reply.rows.is_empty() {
            return Ok((kind, reply));
        }
    }
    Err(no_job(target))
}

pub(crate) fn no_job(target: Target) -> Failure {
    Failure(StatusCode::NOT_FOUND, format!("there is no job {target}"))
}

pub(crate) async fn cancel(
    user: User,
    backend: Shared,
    id: Path<String>,
) -> Result<StatusCode, Failure> {
    control(Action::Cancel, user, backend, id).await
}

/// The hold is one that the owner can release.
pub(crate) async fn hold(
    user: User,
    backend: Shared,
    id: Path<String>,
) -> Result<StatusCode, Failure> {
    control(Action::UserHold, user, backend, id).await
}

pub(crate) async fn release(
    user: User,
    backend: Shared,
    id: Path<String>,
) -> Result<StatusCode, Failure> {
    control(Action::Release, user, backend, id).await
}

async fn control(
    action: Action,
    User(caller): User,
    State(backend): Shared,
    Path(id): Path<String>,
) -> Result<StatusCode, Failure> {
    let target = target(&id)?;
    find(&backend, target, 1).await?;
    let request = Kind::Control(Control {
        action: action.into(),
        filter: Some(Filter::of(target)),
        ..Control::default()
    });
    match backend.ask(caller, request).await?.messages.pop() {
        None => Ok(StatusCode::NO_CONTENT),
        Some(message) => Err(Failure(StatusCode::FORBIDDEN, message)),
    }
}

pub(crate) async fn submit(
    User(caller): User,
    State(backend): Shared,
    body: Result<Json<Submission>, JsonRejection>,
) -> Result<(StatusCode, Json<Value>), Failure> {
    let Json(body) = body.map_err(|fault| Failure(fault.status(), fault.body_text()))?;
    if !body.work_dir.starts_with('/') {
        return Err(Failure::bad_request("work_dir is not an absolute path"));
    } else if let Some(name) = body
        .environment
        .keys()
        .find(|name| name.is_empty() || name.contains(['=', '\0']))
    {
        return Err(Failure::bad_request(format!(
            "`{name}` cannot be a variable's name"
        )));
    }
    let options: Vec<OsString> = [format!("--chdir={}", body.work_dir)]
        .into_iter()
        .chain(body.options)
        .map(OsString::from)
        .collect();
    let mut submit = ebbtide_commands::batch_job(body.script.as_bytes(), &options)
        .map_err(Failure::bad_request)?;
    let spec = submit.spec.get_or_insert_default();
    let payload = submit.payload.get_or_insert_default();
    let setting = spec.setting.get_or_insert_default();
    setting.work_dir = body.work_dir.clone();
    setting.umask = 0o022;
    spec.submit_dir = body.work_dir;
    spec.nonce = body.request_id.filter(|&id| id != 0).unwrap_or(spec.nonce);
    payload.arguments = body.arguments.into_iter().map(String::into_bytes).collect();
    payload.environment = body
        .environment
        .iter()
        .map(|(name, value)| format!("{name}={value}").into_bytes())
        .collect();
    let reply = backend.ask(caller, Kind::Submit(submit.into())).await?;
    Ok((
        if reply.job == 0 {
            StatusCode::OK
        } else {
            StatusCode::CREATED
        },
        Json(json!({"id": Some(reply.job).filter(|&id| id != 0), "warnings": reply.messages})),
    ))
}

pub(crate) async fn cluster(_: Reader, State(backend): Shared) -> Result<Json<Value>, Failure> {
    let reply = backend.overview().await?;
    let overview = reply.overview();
    let totals = reply.overview().totals();
    let nodes = compute_nodes(&reply).map(|node| {
        json!({"name": node.record().name, "state": state_of(node), "reason": node.record().reason,
               "cpus": node.hardware().cpus, "cpus_allocated": node.allocated().cpus,
               "gpus": node.hardware().gpus, "gpus_allocated": node.allocated().gpus})
    });
    let amounts = |own: &Amounts| json!({"cpus": own.cpus, "gpus": own.gpus as f64 / 1000.0});
    let queues = reply.queues.iter().map(|queue| {
        json!({"name": queue.account, "user": Some(&queue.user).filter(|user| !user.is_empty()),
               "allocated": amounts(queue.held()), "demand": amounts(queue.wanted()), "fair_share": amounts(queue.fair_share())})
    });
    let price = |&Sample { time, value }: &Sample| json!({"start": time / 1000, "per_mwh": value});
    let plan = overview.plan.iter().map(|hour| {
        json!({"start": hour.start / 1000, "running_cpus": hour.running_cpus, "released_jobs": hour.released_jobs, "released_cpus": hour.released_cpus})
    });
    Ok(Json(json!({
        "name": reply.cluster().name,
        "currency": overview.currency,
        "watts": overview.watts,
        "measured_watts": (overview.source() != protocol::Source::Stated).then_some(overview.present_watts),
        "totals": {"since": totals.since / 1000, "energy_kwh": totals.joules / 3.6e6, "cost": crate::overview::cost_so_far(overview),
                   "unpriced_kwh": overview.uncosted_joules / 3.6e6,
                   "saved_by_sleep": totals.saved_by_sleep, "saved_by_shifting": totals.saved_by_shifting},
        "jobs": {"running": overview.running, "suspended": overview.suspended, "pending": overview.pending, "held": overview.held},
        "prices": overview.prices.iter().map(price).collect::<Vec<_>>(),
        "plan": plan.collect::<Vec<_>>(),
        "nodes": nodes.collect::<Vec<_>>(),
        "queues": queues.collect::<Vec<_>>(),
    })))
}

/// Like `7` or `7_2`.
pub(crate) fn target(id: &str) -> Result<Target, Failure> {
    let (job, task) = id
        .split_once('_')
        .map_or((id, None), |(job, task)| (job, Some(task)));
    match (job.parse(), task.map(str::parse).transpose()) {
        (Ok(job), Ok(task)) => Ok(Target {
            task,
            ..Target::job(job)
        }),
        _ => Err(Failure::bad_request("a job's id is like 7 or 7_2")),
    }
}

fn jobs(reply: &Reply) -> Vec<Value> {
    let seconds = |time: i64| (time != 0).then_some(time / 1000);
    let job = |row: &Row| {
        let status = row.status();
        let spec = reply.specs.get(&status.submission)?.of_run(status);
        let amounts = spec.held_by(status);
        let energy = status.energy.as_ref();
        Some(json!({
            "id": status.id,
            "array": status.task.map(|task| json!({"id": status.submission, "task": task})),
            "name": spec.name,
            "user": spec.user,
            "account": spec.account,
            "qos": spec.qos,
            "partition": spec.partition,
            "state": status.state().name(),
            "reason": Some(if row.reason.is_empty() { &status.note } else { &row.reason }).filter(|reason| !reason.is_empty()),
            "submitted": seconds(status.submitted),
            "planned_release": seconds(row.release),
            "started": seconds(status.started),
            "ended": seconds(status.ended),
            "limit_s": status.limit.map(|limit| limit / 1000),
            "nodes": status.shares.iter().map(|share| &share.node).collect::<Vec<_>>(),
            "cpus": amounts.cpus,
            "gpus": amounts.gpus as f64 / 1000.0,
            "restarts": status.run,
            "exit_code": status.state().is_final().then(|| status.exit().status()),
            "energy_kwh": energy.map(|energy| energy.joules / 3.6e6),
            "cost": energy.and_then(|energy| energy.cost),
            "peak_cost": energy.and_then(|energy| energy.cost.and(Some(energy.peak_cost))),
        }))
    };
    reply.rows.iter().filter_map(job).collect()
}
