//! What `scontrol` does to reservations and partitions.

use ebbtide_core::{NodeId, NodeSet};
use ebbtide_formats::{PartitionState, hostlist};
use itertools::Itertools;

use super::{require_administrator, require_operator};
use crate::dispatcher::Dispatcher;
use crate::limits;
use crate::model::{Caller, Repeat, Reservation, Spec, State, Transaction};
use crate::outbox::Lookup;
use crate::refusal::{Refusal, ReservationFault};
use crate::runner::Runner;

pub(crate) fn set_partition(
    dispatcher: &mut Dispatcher,
    caller: &Caller,
    name: &str,
    state: PartitionState,
) -> Result<(), Refusal> {
    let site = &mut dispatcher.runner.site;
    require_administrator(caller, site, "change a partition")?;
    site.partition(name)?;
    site.arrangements.partitions.insert(name.into(), state);
    follow(dispatcher, |spec| spec.partition == name);
    Ok(())
}

/// Creates or replaces the one with this id, and returns its name.
pub(crate) fn set_reservation(
    dispatcher: &mut Dispatcher,
    caller: &Caller,
    mut new: Reservation,
    lookup: &dyn Lookup,
) -> Result<String, Refusal> {
    let runner = &mut dispatcher.runner;
    require_operator(caller, &runner.site, "change a reservation")?;
    let arrangements = &runner.site.arrangements;
    let position = arrangements
        .reservations
        .iter()
        .position(|own| own.id == new.id);
    if new.name.is_empty() {
        let owner = new
            .accounts
            .iter()
            .chain(&new.users)
            .next()
            .map_or("", String::as_str);
        new.name = match position {
            Some(position) => arrangements.reservations[position].name.clone(),
            None => format!("{owner}_{}", arrangements.reservations_made + 1),
        };
    }
    check_owners(runner, &mut new, lookup)?;
    check_form(runner, &new)?;
    choose_nodes(runner, &mut new)?;

    let name = new.name.clone();
    let action = position.map_or("Add Reservation", |_| "Modify Reservation");
    let info = format!(
        "StartTime={} EndTime={} Nodes={} Users={} Accounts={}",
        new.start,
        new.end,
        new.nodes,
        new.users.join(","),
        new.accounts.join(",")
    );
    let subject = format!("reservation={name}");
    runner
        .out
        .record(Transaction::new(&caller.name, action, subject, info));
    let arrangements = &mut runner.site.arrangements;
    if let Some(position) = position {
        arrangements.reservations[position] = new;
    } else {
        arrangements.reservations.push(new);
        arrangements.reservations_made += 1;
    }
    follow(dispatcher, |spec| spec.reservation.as_ref() == Some(&name));
    dispatcher.tell_of_reservations();
    Ok(name)
}

pub(crate) fn delete_reservation(
    dispatcher: &mut Dispatcher,
    caller: &Caller,
    id: u64,
) -> Result<(), Refusal> {
    let Runner {
        site, jobs, out, ..
    } = &mut dispatcher.runner;
    require_operator(caller, site, "change a reservation")?;
    let is_in_it = |spec: &Spec| site.reservation_of(spec).is_some_and(|own| own.id == id);
    if !jobs
        .ids_where(|spec, run| !run.state.is_final() && is_in_it(spec))
        .is_empty()
    {
        return Err(ReservationFault::InUse.into());
    }
    for gone in site
        .arrangements
        .reservations
        .extract_if(.., |own| own.id == id)
    {
        let subject = format!("reservation={}", gone.name);
        out.record(Transaction::new(
            &caller.name,
            "Remove Reservation",
            subject,
            "",
        ));
    }
    dispatcher.unsaved.arrangements = true;
    dispatcher.tell_of_reservations();
    Ok(())
}

fn follow(dispatcher: &mut Dispatcher, concerns: impl Fn(&Spec) -> bool) {
    dispatcher.unsaved.arrangements = true;
    let jobs = &mut dispatcher.runner.jobs;
    let pending = jobs.ids_where(|spec, run| run.state == State::Pending && concerns(spec));
    jobs.to_review.extend(pending);
    dispatcher.flexible.note_room();
}

/// A misspelt name would keep the nodes from everybody.
fn check_owners(
    runner: &Runner,
    new: &mut Reservation,
    lookup: &dyn Lookup,
) -> Result<(), ReservationFault> {
    let directory = runner.site.accounts.directory();
    if directory.is_in_use() {
        for account in &mut new.accounts {
            *account = account.to_lowercase();
            if directory.account(account).is_none() {
                return Err(ReservationFault::UnknownAccount(account.clone()));
            }
        }
    }
    // A user without a name goes by their number.
    let is_known = |name: &str| name.parse::<u32>().is_ok() || lookup.is_user(name);
    match new.users.iter().find(|name| !is_known(name)) {
        Some(name) => Err(ReservationFault::UnknownUser(name.clone())),
        None => Ok(()),
    }
}

fn others<'a>(
    runner: &'a Runner,
    new: &Reservation,
) -> impl Iterator<Item = &'a Reservation> + use<'a> {
    let id = new.id;
    runner
        .site
        .arrangements
        .reservations
        .iter()
        .filter(move |own| own.id != id)
}

fn check_form(runner: &Runner, new: &Reservation) -> Result<(), ReservationFault> {
    let is_far_off = new.repeat != Repeat::Never && (new.start - runner.now) > limits::LONGEST;
    if new.end <= new.start.max(runner.now) || is_far_off {
        Err(ReservationFault::Time)
    } else if new
        .times()
        .take(8)
        .tuple_windows()
        .any(|(one, next)| one.end > next.start)
    {
        Err(ReservationFault::Period)
    } else if new.users.is_empty() && new.accounts.is_empty() {
        Err(ReservationFault::NoOwner)
    } else if others(runner, new).any(|own| own.name == new.name) {
        Err(ReservationFault::Duplicate)
    } else if others(runner, new).count() >= limits::RESERVATIONS {
        Err(ReservationFault::TooMany)
    } else {
        Ok(())
    }
}

/// Checks the nodes that it names, or chooses some if it names none.
fn choose_nodes(runner: &Runner, new: &mut Reservation) -> Result<(), Refusal> {
    let site = &runner.site;
    let is_rival =
        |own: &&Reservation| !own.is_maintenance && !new.is_maintenance && own.coincides_with(new);
    let rivals = others(runner, new).filter(is_rival);
    let taken: NodeSet = rivals
        .flat_map(|own| site.reserved_nodes(own).ranges().to_vec())
        .collect();
    let is_in_the_way = |&id: &u64| {
        let left = runner.jobs[id].run.time_left(runner.now);
        runner.jobs.spec(id).reservation.as_ref() != Some(&new.name)
            && left.is_none_or(|left| runner.now + left > new.start)
    };
    let is_busy =
        |node: NodeId| !new.ignores_jobs && runner.nodes[node].jobs.iter().any(is_in_the_way);

    let partition = match new.partition.as_deref().or(site.default_partition()) {
        Some(name) => &site.cluster.partitions[site.partition(name)?.0 as usize],
        None => &site.cluster.partitions[0],
    };
    let nodes: Vec<NodeId> = match new.nodes.to_uppercase().as_str() {
        "" if new.node_count == 0 => return Err(ReservationFault::NoNodes.into()),
        "" => {
            let is_free = |&node: &NodeId| {
                runner.nodes[node].is_open && !taken.contains(node) && !is_busy(node)
            };
            partition
                .nodes
                .nodes()
                .filter(is_free)
                .take(new.node_count as usize)
                .collect()
        }
        "ALL" if new.partition.is_none() => site
            .node_ids()
            .filter(|&node| site.cores(node) > 0)
            .collect(),
        "ALL" => partition.nodes.nodes().collect(),
        _ => site.nodes(&new.nodes)?.nodes().collect(),
    };
    if nodes.iter().any(|&node| taken.contains(node)) {
        return Err(ReservationFault::Overlap.into());
    } else if nodes.len() < new.node_count as usize || nodes.iter().any(|&node| is_busy(node)) {
        return Err(ReservationFault::Busy.into());
    }
    if new.node_count > 0 {
        new.partition = Some(partition.name.clone());
    }
    new.nodes = hostlist::compress(nodes.iter().map(|&node| site.name(node)));
    Ok(())
}
