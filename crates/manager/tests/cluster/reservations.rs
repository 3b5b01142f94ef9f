//! Reservations, and partitions that are out of service.

use ebbtide_formats::PartitionState;
use ebbtide_manager::Action;
use ebbtide_manager::model::{Repeat, Reservation, Spec};
use ebbtide_manager::refusal::{Refusal, ReservationFault};

use crate::lab::{Lab, START, assert_refused, job, minutes, on, shaped, timed};

/// For the account `course`, and for half an hour from now.
fn course() -> Reservation {
    Reservation {
        id: 1,
        start: START,
        end: START + minutes(30),
        accounts: vec!["course".into()],
        node_count: 2,
        ..Reservation::default()
    }
}

fn reserve(lab: &mut Lab, reservation: Reservation) -> Result<String, Refusal> {
    lab.handle(|handler, caller| handler.set_reservation(caller, reservation))
}

fn in_course(spec: Spec) -> Spec {
    Spec {
        account: "course".into(),
        reservation: Some("course_1".into()),
        ..spec
    }
}

#[test]
fn only_jobs_that_end_in_time_start_before_maintenance() {
    let mut lab = Lab::new("");
    let maintenance = |start| Reservation {
        start: START + minutes(start),
        nodes: "ALL".into(),
        is_maintenance: true,
        ..course()
    };
    reserve(&mut lab, maintenance(10)).unwrap();
    lab.submit(timed(11));
    lab.submit(timed(9));
    assert_eq!(
        lab.queue(),
        ["ReqNodeNotAvail, Reserved for maintenance", "Running"]
    );
    reserve(&mut lab, maintenance(12)).unwrap();
    assert_eq!(lab.queue(), ["Running"; 2]);
}

#[test]
fn a_reservation_that_makes_no_sense_is_refused() {
    let mut lab = Lab::new("");
    lab.submit(on("n1"));
    reserve(&mut lab, course()).unwrap();
    let another = Reservation {
        id: 2,
        node_count: 0,
        nodes: "n1".into(),
        ..course()
    };
    for (reservation, fault) in [
        (another.clone(), ReservationFault::Busy),
        (
            Reservation {
                nodes: "n2".into(),
                ..another.clone()
            },
            ReservationFault::Overlap,
        ),
        (
            Reservation {
                name: "course_1".into(),
                ..another.clone()
            },
            ReservationFault::Duplicate,
        ),
        (
            Reservation {
                end: START,
                ..another.clone()
            },
            ReservationFault::Time,
        ),
        (
            Reservation {
                accounts: Vec::new(),
                ..another.clone()
            },
            ReservationFault::NoOwner,
        ),
        (
            Reservation {
                users: vec!["eve".into()],
                ..another
            },
            ReservationFault::UnknownUser("eve".into()),
        ),
    ] {
        assert_eq!(reserve(&mut lab, reservation), Err(fault.into()));
    }
}

#[test]
fn a_reservation_keeps_its_nodes_for_its_own_jobs_until_it_ends() {
    let mut lab = Lab::new("");
    lab.submit(on("n1"));
    assert_eq!(reserve(&mut lab, course()).unwrap(), "course_1");
    assert_refused(
        lab.try_submit(Spec {
            account: "other".into(),
            ..in_course(job())
        }),
        "Access denied",
    );
    let two_nodes = Spec {
        limit: Some(minutes(5)),
        ..shaped(|shape| shape.nodes = 2)
    };
    let outsider = lab.submit(two_nodes.clone());
    let insider = lab.submit(in_course(two_nodes));
    let late = lab.submit(Spec {
        hold: true,
        ..in_course(job())
    });
    assert_eq!(lab.nodes_of(insider), ["n2", "n3"]);
    assert_refused(
        lab.handle(|handler, caller| handler.delete_reservation(caller, 1)),
        "in use",
    );
    lab.finish(insider, 0);
    lab.restart();
    lab.wait(minutes(31));
    assert_eq!(lab.run(outsider).started, Some(START + minutes(30)));
    lab.control(Action::Release, late);
    assert_eq!(lab.queue()[2], "ReservationDeleted");
}

#[test]
fn a_partition_that_is_down_starts_nothing_and_a_drained_one_takes_nothing() {
    let mut lab = Lab::new(
        "[[partitions]]\nname = 'a'\nnodes = 'n1'\n[[partitions]]\nname = 'b'\nnodes = 'n[2-3]'",
    );
    lab.handle(|handler, caller| handler.set_partition(caller, "a", PartitionState::Down))
        .unwrap();
    lab.submit(job());
    assert_eq!(lab.queue(), ["PartitionDown"]);
    lab.handle(|handler, caller| handler.set_partition(caller, "a", PartitionState::Drain))
        .unwrap();
    assert_eq!(lab.queue(), ["Running"]);
    assert_refused(lab.try_submit(job()), "not available");
    let either = lab.submit(Spec {
        partition: "a".into(),
        other_partitions: vec!["b".into()],
        ..job()
    });
    assert_eq!(lab.nodes_of(either), ["n2"]);
}

#[test]
fn a_job_that_waits_for_two_partitions_starts_in_the_second_when_the_first_is_down() {
    let mut lab = Lab::new(
        "[[partitions]]\nname = 'a'\nnodes = 'n1'\n[[partitions]]\nname = 'b'\nnodes = 'n2'",
    );
    let either = lab.submit(Spec {
        partition: "a".into(),
        other_partitions: vec!["b".into()],
        begin: Some(START + minutes(1)),
        ..job()
    });
    lab.handle(|handler, caller| handler.set_partition(caller, "a", PartitionState::Down))
        .unwrap();
    lab.wait(minutes(2));
    assert_eq!(lab.nodes_of(either), ["n2"]);
}

#[test]
fn a_job_keeps_out_of_a_second_partition_whose_rules_it_breaks() {
    let mut lab = Lab::new(
        "[[partitions]]\nname = 'a'\nnodes = 'n1'\n[[partitions]]\nname = 'b'\nnodes = 'n[2-3]'\nmin_nodes = 2",
    );
    lab.submit(shaped(|shape| shape.exclusive = true));
    lab.submit(Spec {
        partition: "a".into(),
        other_partitions: vec!["b".into()],
        ..job()
    });
    assert_eq!(lab.queue(), ["Running", "Resources"]);
}

#[test]
fn a_daily_reservation_comes_again_after_it_has_ended() {
    let mut lab = Lab::new("");
    let daily = Reservation {
        nodes: "ALL".into(),
        repeat: Repeat::Daily,
        zone: "UTC".into(),
        ..course()
    };
    reserve(&mut lab, daily).unwrap();
    lab.wait(minutes(24 * 60 - 10));
    let short = lab.submit(timed(5));
    lab.submit(timed(20));
    assert_eq!(lab.queue()[0], "Running");
    lab.finish(short, 0);
    lab.restart();
    lab.wait(minutes(39));
    assert_ne!(lab.queue(), ["Running"]);
    lab.wait(minutes(2));
    assert_eq!(lab.queue(), ["Running"]);
}
