//! The grid's events, speeds and measured watts.

use ebbtide_energy::{DrawSource, Duration, GridRecord, Speed, Target, Watts};
use ebbtide_manager::model::{Reading, Spec, State};
use ebbtide_manager::refusal::Refusal;
use ebbtide_manager::{Action, Announcement, Effect};

use crate::lab::{Lab, assert_refused, minutes, tasks, user};

const LINEAR: &str = "draw = 'linear'\nwatts = { busy = 500, idle = 100 }\n";

fn announce(lab: &mut Lab, target: Target) -> Result<u64, Refusal> {
    let during = lab.now()..lab.now() + minutes(10);
    lab.handle(|handler, caller| {
        handler.announce(
            caller,
            Announcement {
                origin: String::new(),
                nonce: None,
                during,
                target,
            },
        )
    })
}

fn record(lab: &Lab) -> GridRecord {
    lab.store.load().events.remove(0)
}

/// Twelve jobs of 100 W on nodes that idle at 300 W in all.
fn full() -> Lab {
    let mut lab = Lab::new(LINEAR);
    lab.caller = user("ann");
    for _ in 0..12 {
        lab.submit(Spec {
            pause_cost: Some(Duration::ZERO),
            ..tasks(1)
        });
    }
    lab.caller = user("root");
    lab.wait(minutes(70));
    lab
}

fn paused(lab: &Lab) -> usize {
    lab.queue()
        .iter()
        .filter(|own| *own == "PausedForGrid")
        .count()
}

#[test]
fn an_event_outlasts_a_restart_and_ends_with_a_record() {
    let mut lab = full();
    announce(&mut lab, Target::Cut(0.3)).unwrap();
    assert_eq!(paused(&lab), 5);
    lab.wait(minutes(2));
    lab.restart();
    assert_eq!(paused(&lab), 5);
    lab.wait(minutes(9));
    assert_eq!(lab.queue(), ["Running"; 12]);
    let record = record(&lab);
    assert_eq!(
        [record.baseline, record.limit, record.peak].map(|own| own.0.round()),
        [1500.0, 1050.0, 1000.0]
    );
    assert_eq!(
        (
            record.source,
            record.jobs.len(),
            record.jobs[0].user.as_str()
        ),
        (DrawSource::Stated, 5, "ann")
    );
    let covered = record
        .intervals
        .iter()
        .fold(Duration::ZERO, |sum, own| sum + own.duration);
    assert_eq!(covered, minutes(10));
}

#[test]
fn only_an_operator_announces_an_event_or_ends_a_pause_in_one() {
    let mut lab = full();
    let id = announce(&mut lab, Target::Limit(Watts::ZERO)).unwrap();
    assert_refused(announce(&mut lab, Target::Cut(1.5)), "from 0% to 100%");
    lab.caller = user("ann");
    assert_refused(announce(&mut lab, Target::Cut(0.1)), "only an operator");
    assert_refused(lab.try_control(Action::Resume, 1), "permission denied");
    lab.caller = user("root");
    lab.control(Action::Resume, 1);
    lab.wait(minutes(1));
    assert_eq!((lab.run(1).state, paused(&lab)), (State::Running, 11));
    lab.handle(|handler, caller| handler.cancel_event(caller, id))
        .unwrap();
    assert_eq!(lab.queue(), ["Running"; 12]);
}

#[test]
fn the_meter_corrects_the_stated_watts_within_ten_seconds() {
    let mut lab = full();
    // Jobs really draw half of what is stated, and the nodes twice as much when idle.
    let real = |lab: &Lab| Watts(600.0 + 50.0 * (12 - paused(lab)) as f64);
    let follow = |lab: &mut Lab, seconds| {
        for _ in 0..seconds {
            lab.manager.follow_meter(lab.now(), real(lab));
            lab.wait(Duration::SECOND);
        }
    };
    follow(&mut lab, 2);
    announce(&mut lab, Target::Limit(Watts(840.0))).unwrap();
    follow(&mut lab, 10);
    assert_eq!(real(&lab), Watts(800.0));
    follow(&mut lab, 120);
    assert_eq!(
        (real(&lab), record(&lab).peak),
        (Watts(800.0), Watts(800.0))
    );
}

#[test]
fn without_a_meter_the_nodes_counters_do_that() {
    let mut lab = full();
    announce(&mut lab, Target::Limit(Watts(1260.0))).unwrap();
    // Each node draws 100 W more than is stated.
    for _ in 0..10 {
        lab.wait(Duration::SECOND);
        for (node, name) in (0..).zip(["n1", "n2", "n3"]) {
            let works_here =
                |&job: &u64| lab.run(job).state == State::Running && lab.nodes_of(job) == [name];
            let watts = Watts(200.0 + 100.0 * (1..=12).filter(works_here).count() as f64);
            let reading = Reading {
                duration: Duration::SECOND,
                cpus: Some(watts * Duration::SECOND),
                gpus: Vec::new(),
            };
            lab.handle(|handler, _| handler.metered(node, &reading));
        }
    }
    assert_eq!(paused(&lab), 6);
    assert_eq!(
        lab.manager.views().overview().present,
        (Watts(1200.0), DrawSource::Agents)
    );
}

#[test]
fn a_node_is_slowed_only_if_the_site_and_all_its_jobs_allow_it() {
    let speeds = |lab: &mut Lab| -> Vec<Speed> {
        let of_cores = |effect| match effect {
            Effect::SetSpeeds(_, speeds) => Some(speeds.cores.speed),
            _ => None,
        };
        lab.answers.drain(..).filter_map(of_cores).collect()
    };
    for (setting, slow) in [(false, Speed::FULL), (true, Speed::of(0.945))] {
        let mut lab = Lab::new(&format!("{LINEAR}[power]\nset_speeds = {setting}"));
        let willing = lab.submit(Spec {
            least_speed: Some(Speed::of(0.5)),
            ..tasks(1)
        });
        let other = lab.submit(tasks(1));
        announce(&mut lab, Target::Limit(Watts::ZERO)).unwrap();
        assert!(speeds(&mut lab).iter().all(|&own| own == Speed::FULL));
        lab.finish(other, 0);
        assert_eq!(speeds(&mut lab).pop().unwrap_or_default(), slow);
        lab.restart();
        assert_eq!(lab.run(willing).pace.speed, slow);
        lab.wait(minutes(11));
        assert_eq!(speeds(&mut lab).pop(), Some(Speed::FULL));
    }
}
