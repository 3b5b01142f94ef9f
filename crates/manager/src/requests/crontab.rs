//! What `scrontab` does. Each entry is one job, which is requeued for its next time after each run.

use super::submit::{self, Submit};
use crate::dispatcher::Dispatcher;
use crate::limits;
use crate::model::{Caller, Spec, State};
use crate::outbox::Lookup;
use crate::refusal::{FormFault, Refusal};

/// Changes nothing if an entry is refused. An earlier entry that is running ends that run.
pub(crate) fn replace(
    dispatcher: &mut Dispatcher,
    caller: &Caller,
    text: String,
    entries: Vec<Submit>,
    lookup: &dyn Lookup,
) -> Result<(), Refusal> {
    if entries.len() > limits::CRONTAB_ENTRIES {
        return Err(FormFault::ManyEntries.into());
    }
    for (number, entry) in (1..).zip(&entries) {
        let mut trial = entry.clone();
        trial.test_only = true;
        trial.spec.uid = caller.uid;
        submit::check_room(
            &dispatcher.runner,
            caller,
            &trial.spec,
            entries.len() as u64,
            lookup,
        )?;
        let outcome = submit::submit(dispatcher, caller, trial, lookup);
        outcome.map_err(|refusal| Refusal::Entry(number, refusal.into()))?;
    }
    let runner = &mut dispatcher.runner;
    let earlier = runner.jobs.ids_where(|spec, run| {
        spec.uid == caller.uid && spec.schedule.is_some() && !run.state.is_final()
    });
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
    // The earlier entries must no longer count against the user's limits.
    dispatcher.review(lookup);
    for mut entry in entries {
        // A repeat of this request replaces the jobs again.
        entry.spec.nonce = None;
        submit::submit(dispatcher, caller, entry, lookup)?;
    }
    Ok(())
}
