//! `scontrol update`, `create` and `delete`

use anyhow::{Context, Result, anyhow, bail, ensure};
use ebbtide_protocol::messages::node_record::Service;
use ebbtide_protocol::messages::request::Kind;
use ebbtide_protocol::messages::reservation::Repeat;
use ebbtide_protocol::messages::{
    Availability, Filter, Reservation, SetNodes, SetPartition, SetReservation, Spec, Target, Update,
};
use ebbtide_protocol::{Client, Patience};

use crate::{mail, printing, scancel, sinfo, values};

/// A year, in milliseconds, as Slurm takes a reservation without an end.
const ENDLESS: i64 = 365 * 86_400_000;

/// Each with its key in lower case.
pub(super) struct Settings(Vec<(String, String)>);

impl Settings {
    /// A word without a value, like `job` in `update job 7`, takes the next.
    pub(super) fn of(words: &[String]) -> Settings {
        let mut settings = Vec::new();
        let mut words = words.iter().peekable();
        while let Some(word) = words.next() {
            let (key, value) = word.split_once('=').unwrap_or_else(|| {
                (
                    word,
                    words
                        .next_if(|next| !next.contains('='))
                        .map_or("", |next| next),
                )
            });
            settings.push((key.to_lowercase(), value.into()));
        }
        Settings(settings)
    }

    fn take(&mut self, keys: &[&str]) -> Option<String> {
        self.0
            .extract_if(.., |(key, _)| keys.contains(&key.as_str()))
            .map(|(_, value)| value)
            .filter(|value| !value.is_empty())
            .last()
    }

    fn ensure_none_left(&self) -> Result<()> {
        self.0
            .first()
            .map_or(Ok(()), |(key, value)| Err(unsupported(key, value)))
    }
}

fn unsupported(key: &str, value: &str) -> anyhow::Error {
    anyhow!("Update of this parameter is not supported: {key}={value}")
}

fn parsed<T>(key: &str, value: Result<T, String>) -> Result<T> {
    value.map_err(|cause| anyhow!("Invalid {key} value: {cause}"))
}

pub(super) async fn send(request: Kind) -> Result<i32> {
    Client::from_environment()?
        .call(request, Patience::Brief)
        .await
        .map(|_| 0)
}

pub(super) async fn update(mut settings: Settings) -> Result<i32> {
    if let Some(ids) = settings.take(&["jobid", "job"]) {
        let mut status = 0;
        for target in parsed("JobId", values::targets(&ids))?.0 {
            status = status.max(
                scancel::send(
                    "scontrol",
                    Kind::Update(job(target, &settings).await?.into()),
                )
                .await?,
            );
        }
        Ok(status)
    } else if let Some(nodes) = settings.take(&["nodename", "node"]) {
        send(Kind::SetNodes(node(nodes, settings)?)).await
    } else if let Some(name) = settings.take(&["reservationname", "reservation"]) {
        let reservation = Some(reservation(existing(&name).await?, settings)?);
        send(Kind::SetReservation(SetReservation {
            reservation,
            deletes: false,
        }))
        .await?;
        printing::print("Reservation updated.\n").map(|()| 0)
    } else if let Some(name) = settings.take(&["partitionname", "partition"]) {
        let state = settings.take(&["state"]).unwrap_or_default().to_uppercase();
        settings.ensure_none_left()?;
        let availability = Availability::from_str_name(&format!("AVAILABILITY_{state}"))
            .context("a partition's State is UP, DOWN, DRAIN or INACTIVE")?;
        send(Kind::SetPartition(SetPartition {
            name,
            availability: availability.into(),
        }))
        .await
    } else {
        bail!("update needs JobId=, NodeName=, PartitionName= or ReservationName=")
    }
}

pub(super) async fn create(mut settings: Settings) -> Result<i32> {
    ensure!(
        settings.0.iter().any(|(key, _)| key.starts_with("res")),
        "only a reservation can be created"
    );
    let name = settings
        .take(&["reservationname", "reservation", "res"])
        .unwrap_or_default();
    let new = reservation(
        Reservation {
            id: ebbtide_host::nonce(),
            name,
            ..Reservation::default()
        },
        settings,
    )?;
    let request = Kind::SetReservation(SetReservation {
        reservation: Some(new),
        deletes: false,
    });
    let reply = Client::from_environment()?
        .call(request, Patience::Brief)
        .await
        .context("Error creating the reservation")?;
    printing::print(&format!(
        "Reservation created: {}\n",
        reply.messages.concat()
    ))
    .map(|()| 0)
}

pub(super) async fn delete(mut settings: Settings) -> Result<i32> {
    let name = settings
        .take(&["reservationname", "reservation", "res"])
        .context("only a reservation can be deleted")?;
    send(Kind::SetReservation(SetReservation {
        reservation: Some(existing(&name).await?),
        deletes: true,
    }))
    .await
}

async fn existing(name: &str) -> Result<Reservation> {
    sinfo::view()
        .await?
        .reservations
        .into_iter()
        .find(|own| own.name == name)
        .context("Requested reservation is invalid")
}

/// A change like `+5` is worked out here, so that a retry does not make it twice.
async fn job(target: Target, settings: &Settings) -> Result<Update> {
    let mut reply = Client::from_environment()?
        .call(
            Kind::Queue(Filter {
                most: 1,
                ..Filter::of(target)
            }),
            Patience::Brief,
        )
        .await?;
    let status = reply
        .rows
        .pop()
        .and_then(|row| row.status)
        .unwrap_or_default();
    let mut spec: Spec = reply.specs.remove(&status.submission).unwrap_or_default();
    let mut limit = None;
    // The addresses belong to the types.
    let (addresses, others): (Vec<_>, Vec<_>) =
        settings.0.iter().partition(|(key, _)| key == "mailuser");
    for (key, text) in others.into_iter().chain(addresses) {
        let shape = spec.shape.get_or_insert_default();
        match key.as_str() {
            "timelimit" | "timelimit+" | "timelimit-" => {
                let given = parsed(key, values::limit(text.trim_start_matches(['+', '-'])))?;
                let sign = format!("{key}{text}");
                let present = || {
                    status
                        .limit
                        .context("the job has no time limit to add to or take from")
                };
                limit = Some(match &sign["timelimit".len()..] {
                    "-1" if !key.ends_with('-') && status.limit.is_none() => 0,
                    change if change.starts_with('+') => present()? + given,
                    change if change.starts_with('-') => Some(present()? - given)
                        .filter(|&left| left > 0)
                        .context("that leaves no time")?,
                    _ => given,
                });
            }
            "name" | "jobname" => spec.name = text.clone(),
            "comment" => spec.comment = text.clone(),
            "wckey" => spec.wckey = text.clone(),
            "account" => spec.account = text.clone(),
            "qos" => spec.qos = text.clone(),
            "partition" => (spec.partition, spec.other_partitions) = values::partitions(text),
            "priority" => spec.priority = Some(parsed(key, values::priority(text))?),
            "mailtype" => {
                let recipients = spec
                    .mail
                    .take()
                    .map_or(spec.user.clone(), |own| own.recipients.join(","));
                spec.mail = mail::of(&[parsed(key, mail::types(text))?], Some(&recipients));
            }
            "mailuser" => {
                let own = spec.mail.as_mut().context("the job has no MailType")?;
                own.recipients = text.split(',').map(String::from).collect();
            }
            "reservation" | "reservationname" => spec.reservation = text.clone(),
            "licenses" => spec.licenses = parsed(key, values::licenses(text))?,
            "nice" => spec.nice = text.parse().context("Nice is a number from 0")?,
            "requeue" => spec.requeue = text != "0",
            "starttime" | "eligibletime" => spec.begin = parsed(key, values::future_time(text))?,
            "deadline" => spec.deadline = parsed(key, values::future_time(text))?,
            "maxdelay" => spec.max_delay = Some(parsed(key, values::delay(text))?),
            "dependency" => {
                spec.dependency = Some(parsed(
                    key,
                    values::dependency(if text == "0" { "" } else { text }),
                )?)
            }
            "arraytaskthrottle" => {
                spec.array.as_mut().context("the job is no array")?.throttle =
                    text.parse().context("the throttle is a number")?
            }
            "numnodes" => (shape.nodes, shape.most_nodes) = parsed(key, values::nodes(text))?,
            "numtasks" => shape.tasks = parsed(key, values::count(text))?,
            "cpuspertask" => {
                shape.cpus_per_task = parsed(key, values::count(text))?;
                shape.variables.remove("CPUS_PER_GPU");
            }
            "minmemorynode" | "minmemorycpu" => {
                let bytes = parsed(key, values::memory(text))?;
                let is_by_node = key.ends_with("node");
                shape.memory_per_node = if is_by_node { bytes } else { 0 };
                shape.memory_per_cpu = if is_by_node { 0 } else { bytes };
                shape.all_memory = bytes == 0;
                shape.variables.remove("MEM_PER_GPU");
            }
            "gres" => {
                shape.variables.remove("GPUS_PER_NODE");
                (shape.gpu_model, shape.gpus_per_node) =
                    parsed(key, values::gres(text)).map(|gpus| (gpus.model, gpus.thousandths))?
            }
            "features" => shape.constraint = text.clone(),
            "nodelist" | "reqnodelist" => shape.nodelist = text.clone(),
            "excnodelist" => shape.exclude = text.clone(),
            _ => return Err(unsupported(key, text)),
        }
    }
    Ok(Update {
        target: Some(target),
        spec: Some(spec),
        limit,
    })
}

fn node(nodes: String, mut settings: Settings) -> Result<SetNodes> {
    let state = settings.take(&["state"]);
    let reason = settings.take(&["reason"]);
    settings.ensure_none_left()?;
    let service = match state
        .context("update needs NodeName= and State=")?
        .to_lowercase()
        .as_str()
    {
        "drain" => Service::Drain,
        "down" => Service::Down,
        "resume" | "undrain" | "idle" => Service::Up,
        other => bail!("the node state {other} is not supported; there are DRAIN, DOWN and RESUME"),
    };
    let reason = if service == Service::Up {
        Some(String::new())
    } else {
        reason
    };
    let reason = reason
        .context("You must specify a reason when DOWNING or DRAINING a node. Request denied")?;
    Ok(SetNodes {
        nodes,
        service: service.into(),
        reason,
    })
}

fn reservation(mut own: Reservation, mut settings: Settings) -> Result<Reservation> {
    let length = own.end - own.start;
    if let Some(start) = settings.take(&["starttime", "start"]) {
        own.start = parsed("StartTime", values::future_time(&start))?;
    }
    ensure!(own.start != 0, "A start time must be given");
    own.end = match (
        settings.take(&["endtime", "end"]),
        settings.take(&["duration"]),
    ) {
        (Some(end), _) => parsed("EndTime", values::future_time(&end))?,
        (_, Some(text)) => {
            own.start
                + Some(parsed("Duration", values::limit(&text))?)
                    .filter(|&length| length > 0)
                    .unwrap_or(ENDLESS)
        }
        _ => {
            own.start
                + Some(length)
                    .filter(|&length| length > 0)
                    .context("An end time or duration must be given")?
        }
    };
    for (key, text) in settings.0 {
        let names = || {
            text.split(',')
                .filter(|name| !name.is_empty())
                .map(String::from)
                .collect::<Vec<_>>()
        };
        ensure!(
            !text.starts_with('-') && !text.contains(",-"),
            "{key}: a list of those who are left out is not supported"
        );
        match key.as_str() {
            "nodes" => {
                own.nodes = text;
                own.node_count = 0;
            }
            "nodecnt" | "nodecount" => {
                own.node_count = parsed(&key, values::count(&text))?;
                own.nodes.clear();
            }
            "partition" | "partitionname" => own.partition = text,
            "users" | "user" => own.users = names(),
            "accounts" | "account" => own.accounts = names(),
            "flags" => {
                for flag in names() {
                    match flag.to_lowercase().as_str() {
                        "maint" => own.is_maintenance = true,
                        "ignore_jobs" => own.ignores_jobs = true,
                        _ => {
                            let repeat =
                                Repeat::from_str_name(&format!("REPEAT_{}", flag.to_uppercase()));
                            own.set_repeat(repeat.with_context(|| {
                                format!(
                                    "the flag {flag} is not supported; --help lists those that are"
                                )
                            })?);
                            own.zone = printing::zone_name();
                        }
                    }
                }
            }
            _ => return Err(unsupported(&key, &text)),
        }
    }
    Ok(own)
}
