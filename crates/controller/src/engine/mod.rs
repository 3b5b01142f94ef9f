//! The loop of the controller that leads: a batch of events, a pass, a commit, and then the
//! effects.

mod calls;
mod clocks;
mod leader;
mod links;
mod mail;
mod power;
mod reconfigure;
mod reports;
mod requests;
mod statistics;
mod tokens;
mod trail;

use std::sync::mpsc::{Receiver, RecvTimeoutError};
use std::time::Instant;

use anyhow::Result;
use ebbtide_energy::{Duration, KnownPrices, Time};

use crate::configuration::Configuration;
use crate::purge::Purger;
use crate::shared::Event;

pub(crate) use leader::Leader;

/// Bounds how long the first event of a batch waits for its answer.
const LARGEST_BATCH: usize = 2048;

/// Returns when it is told to stop. It keeps `configuration` up to date for whoever leads here next.
pub(crate) fn run(
    mut leader: Leader,
    inbox: &Receiver<Event>,
    configuration: &mut Configuration,
) -> Result<()> {
    let mut batch = Vec::new();
    let mut _purger = Purger::start(&leader.shared, configuration);
    loop {
        // Nothing may be under way that names a node by its id.
        for event in batch.extract_if(.., |event| matches!(event, Event::Reconfigure(_))) {
            if let Event::Reconfigure(call) = event
                && reconfigure::serve(&mut leader, configuration, call)
            {
                _purger = Purger::start(&leader.shared, configuration);
            }
        }
        leader.begin_batch();
        let stops = batch.iter().any(|event| matches!(event, Event::Stop));
        for event in batch.drain(..) {
            handle(&mut leader, event, &mut configuration.prices);
        }
        let concluded = leader.conclude_batch();
        if stops {
            return Ok(());
        }
        leader = concluded?;

        // The wall clock may jump, so it is looked at every second.
        let until_due = leader.next_wake_up() - Time::from_milliseconds(ebbtide_host::now());
        let sleep = until_due
            .clamp(Duration::ZERO, Duration::SECOND)
            .milliseconds();
        match inbox.recv_timeout(std::time::Duration::from_millis(sleep as u64)) {
            Ok(first) => batch.extend(
                [first]
                    .into_iter()
                    .chain(inbox.try_iter().take(LARGEST_BATCH)),
            ),
            Err(RecvTimeoutError::Timeout) => {}
            Err(RecvTimeoutError::Disconnected) => return Ok(()),
        }
    }
}

fn handle(leader: &mut Leader, event: Event, prices: &mut KnownPrices) {
    match event {
        Event::Request(caller, request, responder, turn) => {
            let (kind, begun) = ((&*request).into(), Instant::now());
            requests::serve(leader, caller, *request, responder);
            leader.statistics.count_request(kind, caller.uid, begun);
            leader.calls.end_after_commit(turn);
        }
        Event::Series(update) => {
            leader.manager.follow_series(update);
            prices.clone_from(leader.manager.views().prices());
        }
        Event::Metered(time, watts) => leader.manager.follow_meter(time, watts),
        // Agents keep their results, and come back.
        _ if leader.stalled.is_some() => {}
        Event::Join(request, responder) => {
            let certificate = reports::join(leader, request);
            leader.calls.answer_after_commit(responder, certificate);
        }
        Event::Linked(node, connection, hello) => reports::link(leader, &node, connection, hello),
        Event::Report(node, number, report) => reports::hear(leader, &node, number, report),
        Event::Switched { node, on, failure } => reports::switched(leader, &node, on, failure),
        Event::Purge(mut outdated, responder) => {
            outdated.jobs = leader.manager.views().dispensable(outdated.jobs);
            leader.store.purge(&outdated);
            leader.calls.answer_after_commit(responder, Ok(()));
        }
        Event::Reconfigure(_) => unreachable!("it is served before its batch"),
        Event::Stop => leader.save_memory(),
    }
}
