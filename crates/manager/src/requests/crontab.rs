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
    let earlier = dispatcher.runner.jobs.ids_where(|spec, run| {
        spec.uid == caller.uid && spec.schedule.is_some() && !run.state.is_final()
    });
    check_together(dispatcher, caller, &entries, &earlier)?;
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
    // The earlier entries must no longer count against the user's limits.
    dispatcher.review(lookup);
    for mut entry in entries {
        // A repeat of this request replaces the jobs again.
        entry.spec.nonce = None;
        submit::submit(dispatcher, caller, entry, lookup)?;
    }
    Ok(())
}

/// The limits on submitted jobs must hold for all the entries, once the `earlier` that wait have gone.
fn check_together(
    dispatcher: &Dispatcher,
    caller: &Caller,
    entries: &[Submit],
    earlier: &[u64],
) -> Result<(), Refusal> {
    let (site, jobs) = (&dispatcher.runner.site, &dispatcher.runner.jobs);
    let mut admitted: Vec<Spec> = Vec::new();
    for (number, entry) in (1..).zip(entries) {
        let mut spec = Spec {
            uid: caller.uid,
            user: caller.name.clone(),
            ..entry.spec.clone()
        };
        submit::admit(dispatcher, &mut spec, None)?;
        let staying = jobs.tally.by_owner().map(|(owner, count)| {
            let goes = |&&id: &&u64| {
                jobs[id].run.state == State::Pending && jobs.submitted(id).owner() == owner
            };
            (
                owner,
                count.saturating_sub(earlier.iter().filter(goes).count() as u64),
            )
        });
        let submitted = staying.chain(admitted.iter().map(|own| (own.owner(), own.job_count())));
        let request = site.request(&spec, site.limit_of(&spec));
        let checked = site
            .accounts
            .check(request, spec.job_count(), submitted, None);
        checked.map_err(|violation| Refusal::Entry(number, Refusal::from(violation).into()))?;
        admitted.push(spec);
    }
    Ok(())
}
