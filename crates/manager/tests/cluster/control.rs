//! What users and operators may do to jobs, and how steps and watchers fare.

use ebbtide_manager::model::{Payload, Spec, State, StepRequest, Target};
use ebbtide_manager::refusal::{Denial, JobFault};
use ebbtide_manager::{Action, Call, Effect, Progress, Watch};

use crate::lab::{Lab, array, assert_refused, held, job, minutes, tasks, timed, user};

#[test]
fn only_an_operator_touches_anothers_job_lifts_an_operators_hold_or_raises_a_limit() {
    let mut lab = Lab::new("");
    lab.caller = user("ann");
    let job = lab.submit(Spec {
        hold: true,
        ..timed(10)
    });
    assert_refused(lab.set_limit(job, Some(minutes(11))), "permission denied");
    lab.set_limit(job, Some(minutes(9))).unwrap();
    lab.caller = user("bob");
    assert_eq!(
        lab.try_control(Action::Cancel, job),
        Err(Denial::NotOwnJob.into())
    );
    lab.caller = user("root");
    lab.control(Action::Hold, job);
    lab.caller = user("ann");
    assert_eq!(
        lab.try_control(Action::Release, job),
        Err(Denial::NotOwnJob.into())
    );
    assert_eq!(lab.queue(), ["JobHeldAdmin"]);
}

#[test]
fn an_action_that_does_not_suit_the_jobs_state_says_so() {
    let mut lab = Lab::new("");
    let pending = lab.submit(held());
    let running = lab.submit(Spec {
        requeue: false,
        ..job()
    });
    let ended = lab.submit(job());
    lab.finish(ended, 0);
    for (action, job, fault) in [
        (Action::Suspend, pending, JobFault::Pending),
        (Action::Requeue, pending, JobFault::Pending),
        (Action::Resume, running, JobFault::NotSuspended),
        (Action::Requeue, running, JobFault::NoRequeue),
        (Action::Hold, ended, JobFault::Finished),
        (Action::Hold, 99, JobFault::Unknown),
    ] {
        assert_eq!(
            lab.try_control(action, job),
            Err(fault.into()),
            "{action:?}"
        );
    }
}

#[test]
fn a_suspension_is_no_part_of_the_run_time() {
    let mut lab = Lab::new("");
    let job = lab.submit(job());
    for action in [Action::Suspend, Action::Resume] {
        lab.wait(minutes(5));
        lab.control(action, job);
    }
    lab.wait(minutes(2));
    lab.finish(job, 0);
    assert_eq!(lab.run(job).elapsed(lab.now()), minutes(7));
}

#[test]
fn cancelling_more_tasks_than_a_batch_takes_starts_none_of_them() {
    let mut lab = Lab::new("");
    let array = lab.submit(array(5000, None));
    lab.control(Action::Cancel, array);
    assert!(lab.queue().is_empty());
    let started = lab.store.runs.values().filter(|run| run.started.is_some());
    assert_eq!(started.count(), 12);
}

#[test]
fn a_step_waits_until_another_has_left_it_room() {
    let mut lab = Lab::new("");
    let job = lab.submit(tasks(2));
    let request = StepRequest {
        job,
        payload: Payload {
            arguments: vec![b"true".into()],
            ..Payload::default()
        },
        ..StepRequest::default()
    };
    for call in [Call(1), Call(2)] {
        lab.handle(|handler, caller| handler.start_step(call, caller, request.clone()));
    }
    assert!(matches!(
        lab.answers[..],
        [Effect::StepStarted(Call(1), Ok(_))]
    ));
    let filter = ebbtide_manager::model::Filter {
        targets: vec![Target {
            step: Some(0),
            ..Target::job(job)
        }],
        ..Default::default()
    };
    lab.handle(|handler, caller| handler.control(Call(3), caller, Action::Cancel, &filter));
    assert!(matches!(
        lab.answers[..],
        [.., Effect::StepStarted(Call(2), Ok(_))]
    ));
}

#[test]
fn a_watcher_of_an_array_hears_of_its_worst_task_when_all_have_ended() {
    let mut lab = Lab::new("");
    let array = lab.submit(array(3, None));
    let watch = Watch {
        target: Target::job(array),
        ..Watch::default()
    };
    lab.handle(|handler, caller| handler.watch(Call(1), caller, watch));
    lab.finish(array + 2, 7);
    lab.finish(array + 1, 1);
    assert!(lab.answers.is_empty());
    lab.finish(array + 3, 0);
    let [Effect::Watched(_, Ok(Progress::Job(_, run)))] = &lab.answers[..] else {
        panic!("{:?}", lab.answers);
    };
    assert_eq!(run.task, Some(2));
}

#[test]
fn an_interactive_job_lasts_until_its_limit_or_until_its_command_has_gone() {
    let mut lab = Lab::new("");
    for job in [1, 2] {
        lab.submit(Spec {
            interactive: true,
            ..timed(60)
        });
        let watch = Watch {
            target: Target::job(job),
            attends: true,
            ..Watch::default()
        };
        lab.handle(|handler, caller| handler.watch(Call(job), caller, watch));
    }
    lab.wait(minutes(30));
    lab.store.hung_up.push(Call(1));
    lab.wait(minutes(29));
    assert_eq!(
        [lab.run(1).state, lab.run(2).state],
        [State::Cancelled, State::Running]
    );
    lab.wait(minutes(1));
    assert_eq!(lab.history(2), [State::Timeout]);
}
