//! The manager's answers and views, as replies. None has a script or an environment.

use std::time::{Duration, Instant};

use ebbtide_core::{Resources, Slot};
use ebbtide_energy::GridRecord;
use ebbtide_energy::{Price, Time};
use ebbtide_formats::{MAX_ARRAY_TASKS, PartitionRules};
use ebbtide_manager::model::Step;
use ebbtide_manager::refusal::Refusal;
use ebbtide_manager::views::{NodeView, PartitionView, PlannedHour, QueueView, Reason, Row, Views};
use ebbtide_manager::{AccountsChanged, Failure, Progress, Submitted, limits};
use ebbtide_protocol::messages::{self as wire, Reply};
use prost::Message;
use tonic::Status;

use super::convert::Wire;
use super::requests;

/// A page ends after this many jobs have been looked at, so that a long listing holds nothing up.
pub(crate) const PAGE: usize = 1000;
/// It also ends when it has this size, or has taken this long.
pub(crate) const PAGE_BYTES: usize = 2 << 20;
const PAGE_TIME: Duration = Duration::from_millis(20);
const LISTED_EVENTS: usize = 100;

/// A command asks again only if the status says that the controller is unavailable.
pub(crate) fn refused(refusal: Refusal) -> Status {
    let text = refusal.to_string();
    match refusal {
        Refusal::Denied(_) => Status::permission_denied(text),
        Refusal::Unreadable(_) => Status::unavailable(text),
        _ => Status::failed_precondition(text),
    }
}

pub(crate) fn done(_: ()) -> Reply {
    Reply::default()
}

pub(crate) fn submitted(submitted: Submitted) -> Reply {
    let warning = |target| format!("there is no job {target}, so nothing waits for it");
    let mut messages: Vec<_> = submitted.unknown_dependencies.iter().map(warning).collect();
    if submitted.has_lost_priority {
        messages.push("--priority is ignored, since only an operator may set it".into());
    }
    Reply {
        job: submitted.job.to_wire(),
        messages,
        ..Reply::default()
    }
}

pub(crate) fn text(text: impl Into<Vec<u8>>) -> Reply {
    Reply {
        text: text.into(),
        ..Reply::default()
    }
}

pub(crate) fn failures(failures: impl IntoIterator<Item = Failure>) -> Reply {
    Reply {
        messages: failures
            .into_iter()
            .map(|failure| failure.to_string())
            .collect(),
        ..Reply::default()
    }
}

pub(crate) fn reservation_name(name: String) -> Reply {
    Reply {
        messages: vec![name],
        ..Reply::default()
    }
}

pub(crate) fn accounts_changed(outcome: AccountsChanged) -> Reply {
    match outcome {
        AccountsChanged::Done => Reply::default(),
        AccountsChanged::Outdated(present) => Reply {
            accounting: present.to_wire(),
            ..Reply::default()
        },
    }
}

pub(crate) fn step(step: Box<Step>) -> Reply {
    Reply {
        step: step.to_wire(),
        ..Reply::default()
    }
}

pub(crate) fn progress(progress: Progress, cluster: &str) -> Reply {
    match progress {
        Progress::Step(ended) => step(ended),
        Progress::Job(spec, run) => Reply {
            specs: [(run.submission, spec.to_wire())].into(),
            rows: vec![wire::Row {
                status: run.to_wire(),
                ..wire::Row::default()
            }],
            cluster: Some(wire::ClusterView {
                name: cluster.into(),
                ..wire::ClusterView::default()
            }),
            ..Reply::default()
        },
    }
}

/// One page of the jobs that have not ended, or have only just.
pub(crate) fn queue(views: Views, request: wire::Filter) -> Reply {
    let first = request.from;
    let with_steps = request.steps;
    let most_rows = if request.most > 0 {
        request.most as usize
    } else {
        PAGE
    };
    let filter = requests::filter(request);
    let mut page = Reply {
        cluster_name: views.site().file.name.clone(),
        ..Reply::default()
    };
    let begun = Instant::now();
    let mut bytes = 0;
    for (position, (id, job)) in views.jobs(&filter, first).enumerate() {
        let is_late = position % 16 == 15 && begun.elapsed() > PAGE_TIME;
        if position == PAGE || is_late || bytes > PAGE_BYTES || page.rows.len() == most_rows {
            page.next = id;
            break;
        }
        let Some(job) = job else { continue };
        page.specs.entry(job.run.submission).or_insert_with(|| {
            let spec: wire::Spec = job.spec.to_wire();
            bytes += spec.encoded_len();
            spec
        });
        let row = row(job, with_steps);
        bytes += row.encoded_len();
        page.rows.push(row);
    }
    page
}

/// `own_settings` are those that the manager does not know, each like `Key=value`.
pub(crate) fn cluster(views: Views, own_settings: Vec<String>) -> Reply {
    let site = views.site();
    let mut settings = settings(views);
    settings.extend(own_settings);
    settings.sort_unstable();
    let licenses = views.licenses().map(|own| wire::LicenseView {
        name: own.name.into(),
        total: own.total,
        used: own.used,
    });
    let cluster = wire::ClusterView {
        name: site.file.name.clone(),
        host: site.own_host.clone(),
        nodes: views.nodes().map(node).collect(),
        partitions: views.partitions().map(partition).collect(),
        reservations: views.reservations().iter().map(Wire::to_wire).collect(),
        licenses: licenses.collect(),
        settings,
    };
    Reply {
        cluster: Some(cluster),
        ..Reply::default()
    }
}

pub(crate) fn accounts(views: Views) -> Reply {
    Reply {
        accounting: views.accounting().to_wire(),
        queues: views.queues().into_iter().map(fair_share).collect(),
        cluster_name: views.site().file.name.clone(),
        ..Reply::default()
    }
}

/// With the cluster and the queues. `known` has what the manager does not know.
pub(crate) fn overview(views: Views, own_settings: Vec<String>, known: wire::Overview) -> Reply {
    let file = &views.site().file;
    let own = views.overview();
    let prices_until = views.prices().end();
    let names_prices = file.operation.prices.is_some() || file.operation.feed.is_some();
    let follows_prices = prices_until.is_some() || names_prices && file.rates.follows_market();
    let sample = |(time, Price(value)): (Time, Price)| wire::Sample {
        time: time.to_wire(),
        value,
    };
    let hour = |hour: PlannedHour| wire::PlannedHour {
        start: hour.start.to_wire(),
        running_cpus: hour.running_cpus,
        released_jobs: hour.released_jobs,
        released_cpus: hour.released_cpus,
    };
    let overview = wire::Overview {
        now: views.now().to_wire(),
        zone: ebbtide_formats::zone_name(&file.zone_or_utc()).into(),
        currency: own.currency.into(),
        prices: own.prices.into_iter().map(sample).collect(),
        plan: own.plan.into_iter().map(hour).collect(),
        watts: own.watts.0,
        present_watts: own.present.0.to_wire(),
        source: wire::Source::from(own.present.1).into(),
        assumes_watts: file.assumed_watts,
        totals: own.totals.to_wire(),
        uncosted_joules: (own.totals.unpriced + own.totals.bill.unbilled()).joules(),
        running: own.running,
        suspended: own.suspended,
        pending: own.pending,
        held: own.held,
        prices_until: follows_prices.then(|| prices_until.to_wire()),
        ..known
    };
    Reply {
        overview: Some(overview),
        events: views
            .events()
            .iter()
            .filter(|own| own.end > views.now() && !own.is_void())
            .map(summary)
            .collect(),
        queues: views.queues().into_iter().map(fair_share).collect(),
        ..cluster(views, own_settings)
    }
}

/// The record with this id or, for 0, a summary of the last ones.
pub(crate) fn events(views: Views, id: u64) -> Reply {
    let all = views.events();
    let events = match id {
        0 => all[all.len().saturating_sub(LISTED_EVENTS)..]
            .iter()
            .map(summary)
            .collect(),
        _ => all
            .iter()
            .filter(|own| own.id == id)
            .map(Into::into)
            .collect(),
    };
    Reply {
        events,
        events_as_of: views.now().to_wire(),
        ..Reply::default()
    }
}

fn summary(record: &GridRecord) -> wire::GridRecord {
    wire::GridRecord::from(&GridRecord {
        intervals: vec![record.whole()],
        jobs: Vec::new(),
        ..record.clone()
    })
}

pub(super) fn row(job: Row, with_steps: bool) -> wire::Row {
    let steps = job
        .steps
        .iter()
        .filter(|step| with_steps && !step.key.is_hook());
    let score = job
        .score
        .into_iter()
        .flat_map(|score| [score.total].into_iter().chain(score.parts));
    wire::Row {
        status: Some(wire::Status {
            state: job.state.to_wire(),
            ..job.run.to_wire()
        }),
        steps: steps.map(|step| step.without_request().to_wire()).collect(),
        release: match job.reason {
            Some(
                Reason::HeldForPrice(time)
                | Reason::PausedForPrice(time)
                | Reason::PausedForGrid(time),
            ) => time.to_wire(),
            _ => 0,
        },
        reason: job
            .reason
            .map(|reason| reason.to_string())
            .unwrap_or_default(),
        expected_start: job.expected_start.to_wire(),
        score: score.collect(),
    }
}

fn node(node: NodeView) -> wire::NodeView {
    wire::NodeView {
        record: Some(wire::NodeRecord {
            fingerprint: Vec::new(),
            incarnation: String::new(),
            ..node.record.to_wire()
        }),
        hardware: node.hardware.to_wire(),
        allocated: node.allocated.to_wire(),
        features: node.features.into(),
        is_reachable: node.link.is_some(),
        has_never_joined: node.record.fingerprint.is_none(),
        is_booting: node.is_booting,
        is_kept_on: node.is_kept_on,
        reserved: node.reserved,
        clock_lead: node.clock_lead.map(|own| own.milliseconds()),
        isolation: node
            .link
            .map(|link| link.isolation.clone())
            .unwrap_or_default(),
    }
}

fn partition(partition: PartitionView) -> wire::PartitionView {
    wire::PartitionView {
        name: partition.name.into(),
        is_default: partition.is_default,
        max_time: partition.max_time.to_wire(),
        default_time: partition.default_time.to_wire(),
        availability: partition.state.to_wire(),
        priority: partition.operation.priority,
        default_memory_per_cpu: partition.operation.default_memory_per_cpu,
        nodes: partition.nodes.nodes().collect(),
        rules: rules(&partition.operation.rules),
    }
}

/// Those that are set, as `scontrol show partition` has them.
fn rules(rules: &PartitionRules) -> Vec<String> {
    let count = |nodes: Option<u32>| nodes.map(|own| own.to_string()).unwrap_or_default();
    let all = [
        ("AllowAccounts", rules.allow_accounts.join(",")),
        ("DenyAccounts", rules.deny_accounts.join(",")),
        ("AllowQos", rules.allow_qos.join(",")),
        ("DenyQos", rules.deny_qos.join(",")),
        ("QoS", rules.qos.clone().unwrap_or_default()),
        ("MinNodes", count(rules.min_nodes)),
        ("MaxNodes", count(rules.max_nodes)),
    ];
    let set = all.into_iter().filter(|(_, value)| !value.is_empty());
    set.map(|(key, value)| format!("{key}={value}")).collect()
}

fn fair_share(queue: QueueView) -> wire::QueueView {
    let amounts = |all: Resources| {
        Some(wire::Amounts {
            cpus: all[Slot::CPU] / Resources::WHOLE,
            gpus: all[Slot::GPU],
            ..wire::Amounts::default()
        })
    };
    wire::QueueView {
        account: queue.account.into(),
        user: queue.user.unwrap_or_default().into(),
        parent: queue.parent.map(|parent| parent.0),
        weight: queue.weight,
        share: queue.fair_share.share,
        usage: queue.fair_share.usage,
        effective_usage: queue.fair_share.effective_usage,
        factor: queue.fair_share.factor,
        level_factor: queue.fair_share.level_factor,
        follows_parent: queue.follows_parent,
        cpu_seconds: queue.core_seconds,
        held: amounts(queue.state.allocated),
        wanted: amounts(queue.state.demand),
        fair_share: amounts(queue.state.fair_share),
    }
}

/// As `scontrol show config` has them.
fn settings(views: Views) -> Vec<String> {
    let site = views.site();
    let operation = &site.file.operation;
    let priority = if operation.weights.is_some() {
        "multifactor"
    } else {
        "basic"
    };
    let weights = operation.weights.unwrap_or_default();
    let prices_until = views
        .prices()
        .end()
        .map_or("(null)".into(), |end| end.to_string());
    vec![
        format!("Backfill={}", operation.backfill),
        format!("ClusterName={}", site.file.name),
        format!("KillWait={} sec", operation.kill_wait.seconds()),
        format!("MaxArraySize={MAX_ARRAY_TASKS}"),
        format!("MaxDelay={}", operation.max_delay),
        format!("MaxJobCount={}", operation.max_jobs),
        format!("MaxStepCount={}", limits::STEPS),
        format!("MinJobAge={} sec", limits::MIN_JOB_AGE.seconds()),
        format!("Patience={}", operation.patience),
        format!("Placement={}", site.stages.placement),
        format!("Policy={}", site.stages.policy),
        format!("PricesUntil={prices_until}"),
        format!("PriorityType=priority/{priority}"),
        format!("PriorityWeightAge={}", weights.age),
        format!("PriorityWeightFairShare={}", weights.fair_share),
        format!("PriorityWeightJobSize={}", weights.size),
        format!("PriorityWeightPartition={}", weights.partition),
        format!("PriorityWeightQOS={}", weights.class),
        format!("SlurmdTimeout={} sec", operation.node_timeout.seconds()),
    ]
}
