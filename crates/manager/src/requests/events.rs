//! Announces and cancels the grid's events.

use std::ops::Range;

use ebbtide_energy::{Duration, GridEvent, GridRecord, Target, Time};
use ebbtide_formats::check_event;

use super::require_operator;
use crate::dispatcher::Dispatcher;
use crate::limits;
use crate::model::Caller;
use crate::refusal::Refusal;

/// A grid event, as an operator tells of it.
#[derive(Clone, Debug)]
pub struct Announcement {
    /// Chosen at random by the caller, so that a retry announces nothing twice.
    pub nonce: Option<u64>,
    /// A start that has passed counts as now.
    pub during: Range<Time>,
    /// What is asked.
    pub target: Target,
    /// What names it at the service from which it comes, or nothing.
    pub origin: String,
}

/// Returns its id.
pub(crate) fn announce(
    dispatcher: &mut Dispatcher,
    caller: &Caller,
    request: Announcement,
) -> Result<u64, Refusal> {
    let Dispatcher {
        runner,
        grid,
        meter,
        ..
    } = dispatcher;
    let now = runner.now;
    require_operator(caller, &runner.site, "announce an event")?;
    let is_a_repeat = |own: &&GridRecord| own.nonce.is_some() && own.nonce == request.nonce;
    if let Some(earlier) = grid.records.iter().find(is_a_repeat) {
        return Ok(earlier.id);
    }
    let event = GridEvent {
        announced: now,
        during: request.during,
        target: request.target,
    };
    check_event(&event).map_err(Refusal::Event)?;
    let coming = grid.records.iter().filter(|own| own.is_open(now));
    if coming.count() >= limits::EVENTS {
        return Err(Refusal::Event(format!(
            "at most {} events can be announced at once",
            limits::EVENTS
        )));
    }
    // The last hour's draw may have been cut for an earlier part or version of the same event.
    let mut begun = grid
        .records
        .iter()
        .rev()
        .filter(|own| own.start <= now && !own.is_void());
    let earlier = begun.find(|own| {
        !own.origin.is_empty() && own.origin == request.origin && own.end + Duration::HOUR > now
    });
    let baseline = match earlier {
        Some(earlier) => earlier.baseline,
        None => runner.site.file.rates.metered(meter.gauge.baseline(runner)),
    };
    let id = grid.records.last().map_or(1, |last| last.id + 1);
    grid.unsaved.insert(grid.records.len());
    grid.records.push(GridRecord {
        nonce: request.nonce,
        origin: request.origin,
        ..GridRecord::new(id, &event, baseline)
    });
    dispatcher.tell_of_events();
    Ok(id)
}

/// One that is over stays as it is, since the request may be a repeat.
pub(crate) fn cancel(dispatcher: &mut Dispatcher, caller: &Caller, id: u64) -> Result<(), Refusal> {
    let Dispatcher { runner, grid, .. } = dispatcher;
    require_operator(caller, &runner.site, "cancel an event")?;
    let position = grid.records.iter().position(|own| own.id == id);
    let position = position.ok_or_else(|| Refusal::Event(format!("there is no event {id}")))?;
    let record = &mut grid.records[position];
    if record.end > runner.now {
        record.cancel(runner.now);
        grid.unsaved.insert(position);
        dispatcher.tell_of_events();
    }
    Ok(())
}
