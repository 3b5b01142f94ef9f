//! Which jobs are accepted, and what they are given.

use ebbtide_manager::model::{Hardware, Spec, State};
use ebbtide_manager::refusal::{Refusal, Shortage};

use crate::lab::{
    Lab, START, array, assert_refused, held, job, minutes, on, shaped, tasks, timed, user,
};

#[test]
fn what_could_never_run_is_refused_with_its_cause() {
    let mut lab = Lab::new("[controller]\nmax_jobs = 5");
    for (spec, cause) in [
        (
            Spec {
                partition: "nope".into(),
                ..job()
            },
            "Invalid partition name specified: nope",
        ),
        (shaped(|shape| shape.gpus_per_node = 3000), "that much gpu"),
        (
            shaped(|shape| shape.gpu_model = Some("h100".into())),
            "type h100",
        ),
        (
            shaped(|shape| shape.memory_per_node = 1 << 40),
            "that much memory",
        ),
        (shaped(|shape| shape.nodes = 4), "too few nodes"),
        (tasks(13), "too few nodes"),
        (on("n9"), "Invalid node name specified: n9"),
        (
            shaped(|shape| shape.constraint = Some("fast".into())),
            "feature `fast`",
        ),
        (
            Spec {
                deadline: Some(START + minutes(1)),
                ..timed(5)
            },
            "deadline",
        ),
        (timed(-1), "at most ten years"),
        (array(100_001, None), "at most 100000 tasks"),
        (array(6, None), "the queue is full"),
    ] {
        assert_refused(lab.try_submit(spec), cause);
    }
    assert!(lab.queue().is_empty());
}

#[test]
fn a_job_that_no_node_could_hold_is_on_record_as_failed() {
    let mut lab = Lab::new("");
    let mut spec = shaped(|shape| shape.nodes = 3);
    spec.shape.exclude = "n1".into();
    assert!(matches!(lab.try_submit(spec), Err(Refusal::NoSuchNodes(_))));
    assert_eq!(lab.history(1), [State::Failed]);
}

#[test]
fn a_range_of_nodes_gives_as_many_as_are_free() {
    let mut lab = Lab::new("");
    let up_to = |most_nodes, count| {
        let mut spec = tasks(count);
        spec.shape.nodes = 1;
        spec.shape.most_nodes = most_nodes;
        spec
    };
    let job = lab.submit(up_to(3, 6));
    assert_eq!(lab.nodes_of(job).len(), 3);
    assert_refused(lab.try_submit(up_to(2, 9)), "not available");
}

#[test]
fn a_repeat_gets_the_first_answer_even_from_the_next_manager() {
    let mut lab = Lab::new("");
    let spec = Spec {
        nonce: Some(7),
        ..job()
    };
    let first = lab.submit(spec.clone());
    lab.restart();
    assert_eq!(lab.submit(spec.clone()), first);
    lab.caller = user("ann");
    assert_eq!(lab.submit(spec), first + 1);
}

#[test]
fn a_user_gets_half_of_what_others_leave_of_the_queue() {
    let mut lab = Lab::new("[controller]\nmax_jobs = 8");
    for (name, most) in [("ann", 4), ("bob", 2)] {
        lab.caller = user(name);
        lab.submit(array(most, None));
        let shortage = Shortage::JobsOfUser {
            user: name.into(),
            most: most.into(),
        };
        assert_eq!(lab.try_submit(held()), Err(shortage.into()));
    }
}

#[test]
fn a_machine_that_joins_takes_a_job_that_was_waiting() {
    let mut lab = Lab::new("");
    lab.submit(tasks(12));
    let waiting = lab.submit(tasks(2));
    lab.join(
        "extra",
        Hardware {
            cpus: 2,
            ..Hardware::default()
        },
    );
    assert_eq!(lab.nodes_of(waiting), ["extra"]);
}

#[test]
fn two_halves_of_a_gpu_share_one_device_across_a_restart() {
    let mut lab = Lab::new("");
    let gpus = |thousandths| {
        let mut spec = on("n1");
        spec.shape.gpus_per_node = thousandths;
        spec
    };
    let whole = lab.submit(gpus(1000));
    let half = lab.submit(gpus(500));
    lab.finish(whole, 0);
    lab.restart();
    let jobs = [half, lab.submit(gpus(500)), lab.submit(gpus(1000))];
    assert_eq!(
        jobs.map(|job| lab.run(job).shares[0].gpus.clone()),
        [[1], [1], [0]]
    );
}

#[test]
fn a_list_of_more_nodes_than_it_needs_is_one_to_choose_from() {
    let mut lab = Lab::new("");
    let mut spec = tasks(4);
    spec.shape.nodes = 1;
    spec.shape.nodelist = "n[2-3]".into();
    let jobs = [(); 3].map(|()| lab.submit(spec.clone()));
    assert_eq!(
        [lab.nodes_of(jobs[0]), lab.nodes_of(jobs[1])],
        [["n2"], ["n3"]]
    );
    assert_eq!(lab.queue(), ["Running", "Running", "Resources"]);
}
