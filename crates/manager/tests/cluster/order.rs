//! What a job waits for before the scheduler sees it.

use ebbtide_energy::Duration;
use ebbtide_manager::model::DependencyKind::{self, Afterany, Aftercorr, Afternotok, Afterok};
use ebbtide_manager::model::{Dependency, DependencyTerm, Spec, State, Target};
use ebbtide_manager::{Action, Submit};

use crate::lab::{Lab, START, array, assert_refused, held, job, minutes, timed};

fn dependency(kind: DependencyKind, jobs: &[u64]) -> Dependency {
    let term = |&job| DependencyTerm {
        kind,
        target: Target::job(job),
    };
    Dependency {
        terms: jobs.iter().map(term).collect(),
        ..Dependency::default()
    }
}

fn after(dependency: Dependency) -> Spec {
    Spec {
        dependency: Some(dependency),
        ..job()
    }
}

#[test]
fn dependencies_follow_how_jobs_end() {
    let mut lab = Lab::new("");
    lab.submit(job());
    lab.submit(job());
    lab.submit(after(dependency(Afterok, &[1])));
    lab.submit(after(dependency(Afternotok, &[1])));
    lab.submit(after(Dependency {
        any: true,
        ..dependency(Afterok, &[1, 2])
    }));
    lab.submit(after(dependency(Afterany, &[1, 2])));
    let doomed = lab.submit(after(Dependency {
        kill_on_invalid: true,
        ..dependency(Afterok, &[1])
    }));
    assert_eq!(lab.queue()[2..], ["Dependency"; 5]);
    lab.finish(1, 1);
    assert_eq!(
        lab.queue(),
        [
            "Running",
            "DependencyNeverSatisfied",
            "Running",
            "Dependency",
            "Dependency"
        ]
    );
    assert_eq!(lab.history(doomed), [State::Cancelled]);
    lab.finish(2, 0);
    assert_eq!(lab.queue()[1..], ["Running"; 3]);
}

#[test]
fn a_job_that_has_left_memory_still_settles_a_dependency() {
    let mut lab = Lab::new("");
    lab.submit(job());
    lab.finish(1, 1);
    lab.wait(Duration::HOUR);
    assert!(lab.store.load().submissions.is_empty());
    lab.submit(after(dependency(Afterok, &[1])));
    lab.submit(after(dependency(Afternotok, &[1])));
    assert_eq!(lab.queue(), ["DependencyNeverSatisfied", "Running"]);
}

#[test]
fn a_dependency_on_no_job_is_reported_and_counts_as_met() {
    let mut lab = Lab::new("");
    let request = Submit {
        spec: after(dependency(Afterok, &[999])),
        ..Submit::default()
    };
    let submitted = lab
        .handle(|handler, caller| handler.submit(caller, request))
        .unwrap();
    assert_eq!(submitted.unknown_dependencies, [Target::job(999)]);
    assert_eq!(lab.queue(), ["Running"]);
}

#[test]
fn each_task_follows_its_counterpart() {
    let mut lab = Lab::new("");
    let first = lab.submit(array(2, None));
    lab.submit(Spec {
        dependency: Some(dependency(Aftercorr, &[first])),
        ..array(2, None)
    });
    lab.finish(first + 2, 0);
    assert_eq!(lab.queue(), ["Running", "Dependency", "Running"]);
}

#[test]
fn an_update_cannot_close_a_circle() {
    let mut lab = Lab::new("");
    lab.submit(held());
    lab.submit(after(dependency(Afterok, &[1])));
    assert_refused(
        lab.update(1, |spec| spec.dependency = Some(dependency(Afterok, &[2]))),
        "Circular",
    );
}

#[test]
fn singletons_run_in_turn_even_if_one_between_them_is_cancelled() {
    let mut lab = Lab::new("");
    for _ in 1..=4 {
        lab.submit(after(Dependency {
            singleton: true,
            ..Dependency::default()
        }));
    }
    lab.control(Action::Cancel, 3);
    assert_eq!(lab.queue(), ["Running", "Dependency", "Dependency"]);
    lab.finish(1, 0);
    assert_eq!(lab.queue(), ["Running", "Dependency"]);
    lab.finish(2, 0);
    assert_eq!(lab.queue(), ["Running"]);
}

#[test]
fn a_job_waits_for_its_begin_time_and_gives_up_when_it_cannot_meet_its_deadline() {
    let mut lab = Lab::new("");
    let later = lab.submit(Spec {
        begin: Some(START + Duration::DAY),
        ..job()
    });
    let late = lab.submit(Spec {
        deadline: Some(START + minutes(30)),
        hold: true,
        ..timed(10)
    });
    lab.wait(minutes(20));
    assert_eq!(lab.queue(), ["BeginTime", "JobHeldUser"]);
    lab.wait(Duration::SECOND);
    assert_eq!(lab.history(late), [State::Deadline]);
    lab.wait(Duration::DAY);
    assert_eq!(lab.run(later).started, Some(START + Duration::DAY));
}

#[test]
fn a_throttle_passes_each_turn_on_and_can_be_widened() {
    let mut lab = Lab::new("");
    let array = lab.submit(array(4, Some(1)));
    lab.finish(array + 1, 0);
    assert_eq!(
        lab.queue(),
        ["Running", "JobArrayTaskLimit", "JobArrayTaskLimit"]
    );
    lab.update(array, |spec| {
        spec.array.as_mut().unwrap().throttle = Some(2)
    })
    .unwrap();
    assert_eq!(lab.queue(), ["Running", "Running", "JobArrayTaskLimit"]);
}
