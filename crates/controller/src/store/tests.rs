//! The same checks for both databases. `EBBTIDE_TEST_POSTGRES` is the address of a server, as
//! `rigs/postgres.sh` prints it.

use ebbtide_protocol::messages::{Array, State, array};
use tempfile::TempDir;

use super::*;

fn file(directory: &TempDir) -> Location {
    Location::File(
        directory
            .path()
            .join(format!("{}.db", ebbtide_host::nonce())),
    )
}

/// A new database.
fn server() -> Server {
    let url = std::env::var("EBBTIDE_TEST_POSTGRES").unwrap();
    let name = format!("test{}", ebbtide_host::nonce());
    let created = std::process::Command::new("psql")
        .args([&url, "-qc", &format!("CREATE DATABASE {name}")])
        .status();
    assert!(created.unwrap().success());
    Server::at(&format!("{}/{name}", url.rsplit_once('/').unwrap().0)).unwrap()
}

fn run(id: u64, run: u32, ended: i64) -> Status {
    let state = if ended == 0 {
        State::Running
    } else {
        State::Completed
    };
    Status {
        id,
        run,
        ended,
        state: state.into(),
        ..Status::default()
    }
}

fn step(job: u64, run: u32) -> Step {
    Step {
        key: Some(StepKey {
            job,
            run,
            step: u32::MAX,
        }),
        ..Step::default()
    }
}

/// Job 1 has retired, and the array 2 has the tasks 3 and 4, of which the first is in its second
/// run.
fn fill(store: &mut Store) {
    let array = Array {
        ranges: vec![array::Range {
            first: 0,
            last: 1,
            step: 1,
        }],
        throttle: 0,
    };
    let payload = Payload {
        script: b"\0\xff'; --".into(),
        ..Payload::default()
    };
    store.put_submission(1, &Spec::default(), &payload);
    store.put_submission(
        2,
        &Spec {
            array: Some(array),
            ..Spec::default()
        },
        &payload,
    );
    [
        run(1, 0, 10),
        run(3, 0, 0),
        run(3, 0, 20),
        run(3, 1, 0),
        run(4, 0, 30),
    ]
    .iter()
    .for_each(|run| store.put_run(run));
    [step(3, 0), step(3, 1)]
        .iter()
        .for_each(|step| store.put_step(step));
    store.put(
        Kind::Node,
        "n'1",
        &NodeRecord {
            boots: 3,
            ..NodeRecord::default()
        },
    );
    store.retire(1);
}

fn assert_filled(store: &Store) {
    assert_eq!(
        store
            .current_submissions()
            .unwrap()
            .iter()
            .map(|(id, _)| *id)
            .collect::<Vec<_>>(),
        [2]
    );
    assert_eq!(
        store.current_runs().unwrap(),
        [run(3, 0, 20), run(3, 1, 0), run(4, 0, 30)]
    );
    assert_eq!(
        (
            store.current_steps().unwrap(),
            store.steps(0..u64::MAX).unwrap().len()
        ),
        (vec![step(3, 1)], 2)
    );
    assert_eq!(
        [1, 4, 5].map(|job| store.submission_of(job).unwrap().map(|(id, _)| id)),
        [Some(1), Some(2), None]
    );
    assert_eq!(
        [0, 15, i64::MAX].map(|time| store.first_job_since(time).unwrap()),
        [Some(1), Some(3), Some(3)]
    );
    assert_eq!(
        (
            store.last_job().unwrap(),
            &store.payload(2).unwrap().script[..]
        ),
        (4, &b"\0\xff'; --"[..])
    );
    assert_eq!(store.all::<NodeRecord>(Kind::Node).unwrap()[0].1.boots, 3);
    assert!(store.payload(1).is_err());
}

fn a_batch_is_seen_by_its_writer_at_once_and_by_others_when_committed(new: &dyn Fn() -> Location) {
    let location = new();
    let mut store = location.open().unwrap();
    fill(&mut store);
    assert_filled(&store);
    assert_eq!(location.reader().unwrap().last_job().unwrap(), 0);
    store.commit(true).unwrap();
    drop(store);
    assert_filled(&location.open().unwrap());
}

fn a_failed_write_undoes_its_whole_batch_and_no_later_one(new: &dyn Fn() -> Location) {
    let mut store = new().open().unwrap();
    (1..3000).for_each(|id| store.put_run(&run(id, 0, 0)));
    (0..2).for_each(|_| store.put_submission(1, &Spec::default(), &Payload::default()));
    let _ = store.last_job();
    assert!(store.commit(false).is_err());
    fill(&mut store);
    store.commit(false).unwrap();
    assert_filled(&store);
}

fn the_last_of_many_writes_stands(new: &dyn Fn() -> Location) {
    let mut store = new().open().unwrap();
    (1..=5000).for_each(|ended| store.put_run(&run(1, 0, ended)));
    store.commit(false).unwrap();
    assert_eq!(store.runs(0..9).unwrap(), [run(1, 0, 5000)]);
    assert_eq!(
        [1_u32, 2].map(|value| store.establish("first", &value).unwrap()),
        [1, 1]
    );
}

fn a_copy_is_whole_and_replaces_no_cluster(new: &dyn Fn() -> Location) {
    let directory = TempDir::new().unwrap();
    let source = new();
    let last = new();
    let mut store = source.open().unwrap();
    let between = file(&directory);
    fill(&mut store);
    store.commit(false).unwrap();
    store.put_run(&run(9, 0, 0));
    source
        .reader()
        .unwrap()
        .copy_to(&mut between.open().unwrap(), |_| Ok(()))
        .unwrap();
    between
        .reader()
        .unwrap()
        .copy_to(&mut last.open().unwrap(), |_| Ok(()))
        .unwrap();
    assert_filled(&last.reader().unwrap());
    let again = between
        .reader()
        .unwrap()
        .copy_to(&mut last.open().unwrap(), |_| Ok(()));
    assert!(
        again
            .unwrap_err()
            .to_string()
            .contains("already holds a cluster")
    );
}

fn check_all(new: &dyn Fn() -> Location) {
    a_batch_is_seen_by_its_writer_at_once_and_by_others_when_committed(new);
    a_failed_write_undoes_its_whole_batch_and_no_later_one(new);
    the_last_of_many_writes_stands(new);
    a_copy_is_whole_and_replaces_no_cluster(new);
    assert!(new().reader().is_err());
}

#[test]
fn sqlite_keeps_what_it_is_given() {
    let directory = TempDir::new().unwrap();
    check_all(&|| file(&directory));
}

#[test]
#[ignore = "needs EBBTIDE_TEST_POSTGRES"]
fn postgresql_keeps_what_it_is_given() {
    check_all(&|| Location::Server(server().into()));
}

#[test]
#[ignore = "needs EBBTIDE_TEST_POSTGRES"]
fn a_leader_that_has_been_replaced_can_neither_write_nor_act() {
    let server = server();
    let mut other = Location::Server(server.clone().into()).open().unwrap();
    let Ok(Election::Won {
        store: mut old,
        epoch: first,
    }) = server.stand().unwrap().run("a:1")
    else {
        panic!()
    };
    let Ok(Election::Lost {
        mut candidacy,
        leader,
    }) = server.stand().unwrap().run("b:1")
    else {
        panic!()
    };
    assert_eq!(leader, "a:1");
    old.put_run(&run(1, 0, 0));
    assert_eq!(old.last_job().unwrap(), 1);

    // Its heartbeats no longer count, as if it had frozen within that transaction.
    other.write(
        "UPDATE leader SET epoch = epoch + 1, seen = now() - interval '1 minute'",
        Vec::new(),
    );
    other.commit(false).unwrap();
    let (new, second) = loop {
        match candidacy.run("b:1").unwrap() {
            Election::Won { store, epoch } => break (store, epoch),
            Election::Lost {
                candidacy: again, ..
            } => candidacy = again,
        }
    };
    assert!(second > first && old.commit(false).is_err() && old.commit(true).is_err());
    assert_eq!(new.last_job().unwrap(), 0);
}
