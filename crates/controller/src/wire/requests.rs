//! What commands ask and nodes report, as the manager takes it. Sizes in bytes are checked here,
//! where the bytes are.

use ebbtide_energy::{Duration, Energy, Target, Time, Watts};
use ebbtide_manager::model::{Filter, Reading, Reservation, StepRequest, StepResult};
use ebbtide_manager::{Action, Announcement, Submit, Update, Watch};
use ebbtide_protocol::limits;
use ebbtide_protocol::messages::{self as wire, announcement, control, watch};
use prost::Message;
use tonic::Status;

use super::convert::Wire;

pub(crate) fn submit(request: wire::Submit) -> Result<Submit, Status> {
    let mut spec = request.spec.unwrap_or_default();
    let payload = request.payload.unwrap_or_default();
    check_options(&spec)?;
    check_payload(&payload)?;
    spec.stored_bytes = (spec.encoded_len() + payload.encoded_len()) as u64;
    Ok(Submit {
        spec: Wire::from_wire(spec),
        payload: Wire::from_wire(payload),
        test_only: request.test_only,
    })
}

pub(crate) fn crontab(request: wire::SetCrontab) -> Result<(String, Vec<(u32, Submit)>), Status> {
    check_size(
        request.text.len(),
        limits::CRONTAB_BYTES,
        "a crontab is limited to 64 KiB",
    )?;
    let lines = request.lines.into_iter().chain(std::iter::repeat(0));
    let entries = lines
        .zip(request.entries)
        .map(|(line, own)| submit(own).map(|own| (line, own)));
    Ok((request.text, entries.collect::<Result<_, _>>()?))
}

pub(crate) fn update(request: wire::Update) -> Result<Update, Status> {
    request.spec.iter().try_for_each(check_options)?;
    Ok(Update {
        target: Wire::from_wire(request.target),
        spec: Wire::from_wire(request.spec),
        limit: Wire::from_wire(request.limit),
    })
}

pub(crate) fn step(request: wire::StepRequest) -> Result<StepRequest, Status> {
    request.payload.iter().try_for_each(check_payload)?;
    Ok(Wire::from_wire(request))
}

pub(crate) fn reservation(reservation: wire::Reservation) -> Result<Reservation, Status> {
    check_size(
        reservation.encoded_len(),
        limits::RESERVATION_BYTES,
        "a reservation is limited to 64 KiB",
    )?;
    Ok(Wire::from_wire(reservation))
}

pub(crate) fn announcement(request: wire::Announcement) -> Result<Announcement, Status> {
    let target = match request.target {
        Some(announcement::Target::Limit(watts)) => Target::Limit(Watts(watts)),
        Some(announcement::Target::Cut(share)) => Target::Cut(share),
        None => {
            return Err(Status::failed_precondition(
                "an event needs a limit or a cut",
            ));
        }
    };
    Ok(Announcement {
        nonce: Wire::from_wire(request.nonce),
        during: Time::from_wire(request.start)..Time::from_wire(request.end),
        target,
        origin: request.origin,
    })
}

pub(crate) fn filter(filter: wire::Filter) -> Filter {
    Filter {
        targets: Wire::from_wire(filter.targets),
        users: Wire::from_wire(filter.users),
        names: Wire::from_wire(filter.names),
        name_part: Wire::from_wire(filter.name_part.to_lowercase()),
        partitions: Wire::from_wire(filter.partitions),
        accounts: Wire::from_wire(filter.accounts),
        qos: Wire::from_wire(filter.qos),
        reservations: Wire::from_wire(filter.reservations),
        nodes: Wire::from_wire(filter.nodes),
        wckeys: Wire::from_wire(filter.wckeys),
        states: Wire::from_wire(filter.states),
        since: Wire::from_wire(filter.since),
        until: Wire::from_wire(filter.until),
    }
}

pub(crate) fn action(request: &wire::Control) -> Action {
    match request.action() {
        control::Action::Cancel if request.is_for_crontabs => Action::CancelEvenScheduled,
        control::Action::Cancel => Action::Cancel,
        control::Action::Signal => Action::Signal {
            signal: request.signal,
            to_batch: request.to_batch,
            to_steps: request.to_steps,
        },
        control::Action::Hold => Action::Hold,
        control::Action::UserHold => Action::UserHold,
        control::Action::Release => Action::Release,
        control::Action::Requeue => Action::Requeue,
        control::Action::RequeueHold => Action::RequeueHold,
        control::Action::Suspend => Action::Suspend,
        control::Action::Resume => Action::Resume,
    }
}

pub(crate) fn watch(request: wire::Watch) -> Watch {
    Watch {
        target: Wire::from_wire(request.target),
        until_start: request.until() == watch::Until::Start,
        attends: request.attend,
    }
}

/// An age is by the node's steady clock, so it goes before the time by its wall clock.
pub(crate) fn step_result(result: wire::StepResult, now: Time) -> StepResult {
    StepResult {
        key: Wire::from_wire(result.key),
        exit: Wire::from_wire(result.exit),
        stopped_for: Wire::from_wire(result.stopped_for),
        out_of_memory: result.out_of_memory,
        failure: Wire::from_wire(result.failure),
        is_node_at_fault: result.is_node_at_fault,
        is_unknown: result.is_unknown,
        ended: match result.age {
            Some(age) => Some(now - Duration::from_wire(age)),
            None => Wire::from_wire(result.ended),
        },
        cpu_time: Wire::from_wire(result.cpu_time),
        system_time: Wire::from_wire(result.system_time),
        max_rss: result.max_rss,
        output: result.output,
    }
}

pub(crate) fn reading(reading: wire::Reading) -> Reading {
    let counted = |joules: f64| joules.is_finite().then(|| Energy::from_joules(joules));
    Reading {
        duration: Wire::from_wire(reading.duration),
        cpus: reading.cpu_joules.and_then(counted),
        gpus: reading.gpu_joules.into_iter().map(counted).collect(),
    }
}

fn check_options(spec: &wire::Spec) -> Result<(), Status> {
    check_size(
        spec.encoded_len(),
        limits::OPTION_BYTES,
        "a job's options are limited to 1 MiB",
    )
}

fn check_payload(payload: &wire::Payload) -> Result<(), Status> {
    let script = payload.script.len();
    check_size(
        script,
        limits::SCRIPT_BYTES,
        "a batch script is limited to 4 MiB",
    )?;
    check_size(
        payload.encoded_len() - script,
        limits::ENVIRONMENT_BYTES,
        "a job's environment and arguments are limited to 1 MiB",
    )
}

fn check_size(bytes: usize, most: usize, refusal: &str) -> Result<(), Status> {
    if bytes > most {
        return Err(Status::failed_precondition(refusal));
    }
    Ok(())
}
