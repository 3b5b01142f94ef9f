//! What `scrontab` does. Each entry is one job, which is requeued for its next time after each run.

use super::submit::{self, Submit};
use crate::dispatcher::Dispatcher;
use crate::limits;
use crate::model::{Caller, Spec, State};
use crate::outbox::Lookup;
use crate::refusal::{FormFault, Refusal};

/// Each entry has its line. Nothing changes if one is refused. An earlier entry that is running ends
/// that run.
pub(crate) fn replace(
    dispatcher: &mut Dispatcher,
    caller: &Caller,
    text: String,
    entries: Vec<(u32, Submit)>,
    lookup: &dyn Lookup,
) -> Result<(), Refusal> {
    if entries.len() > limits::CRONTAB_ENTRIES {
        return Err(FormFault::ManyEntries.into());
    }
    let earlier = dispatcher.runner.jobs.ids_where(|spec, run| {
        spec.uid == caller.uid && spec.schedule.is_some() && !run.state.is_final()
    });
    let (lines, mut entries): (Vec<_>, Vec<_>) = entries.into_iter().unzip();
    for (position, line) in lines.into_iter().enumerate() {
        admit_entry(dispatcher, caller, &mut entries, position, &earlier, lookup)
            .map_err(|refusal| Refusal::Entry(line, refusal.into()))?;
    }
    let runner = &mut dispatcher.runner;
    for id in earlier {
        let once = Spec {
            schedule: None,
            ..Spec::clone(runner.jobs.submitted(id))
        };
        runner.respecify(id, once);
        if runner.jobs[id].run.state == State::Pending {
            runner.stop(id, State::Cancelled, Some("its crontab has been replaced"));
        }
    }
    let crontabs = &mut runner.site.arrangements.crontabs;
    match text.is_empty() {
        true => crontabs.remove(&caller.uid),
        false => crontabs.insert(caller.uid, text),
    };
    dispatcher.unsaved.arrangements = true;
    for Submit { spec, payload, .. } in entries {
        submit::enter(runner, spec, payload);
    }
    Ok(())
}

/// It counts against limits with the entries before it, and without the `earlier` ones that wait.
fn admit_entry(
    dispatcher: &mut Dispatcher,
    caller: &Caller,
    entries: &mut [Submit],
    position: usize,
    earlier: &[u64],
    lookup: &dyn Lookup,
) -> Result<(), Refusal> {
    let count = entries.len() as u64;
    let (before, rest) = entries.split_at_mut(position);
    let spec = &mut rest[0].spec;
    // A repeat of this request replaces the jobs again.
    spec.nonce = None;
    let runner = &mut dispatcher.runner;
    submit::take_from(caller, runner, spec)?;
    submit::check_room(runner, caller, spec, count, lookup)?;
    if let Some(dependency) = &mut spec.dependency {
        runner.jobs.resolve(runner.now, dependency, lookup)?;
    }
    let jobs = &dispatcher.runner.jobs;
    let staying = jobs.tally.by_owner().map(|(owner, count)| {
        let goes = |&&id: &&u64| {
            jobs[id].run.state == State::Pending && jobs.submitted(id).owner() == owner
        };
        (owner, count - earlier.iter().filter(goes).count() as u64)
    });
    let admitted = before.iter().map(|own| (own.spec.owner(), 1));
    submit::admit_beside(dispatcher, spec, None, staying.chain(admitted))
}
