//! One user's many jobs, or long listings, leave room for everyone else.

use ebbtide_protocol::Client;
use ebbtide_protocol::messages::Filter;
use ebbtide_protocol::messages::request::Kind;
use prost::Message;

use crate::support::{FIRST, Lab, NODES, SECOND};

/// The rows and the bytes of each page.
#[tokio::main(flavor = "current_thread")]
async fn pages(lab: &Lab, kind: fn(Filter) -> Kind) -> Vec<(usize, usize)> {
    let mut pages = Vec::new();
    let note = |page: ebbtide_protocol::messages::Reply| {
        pages.push((page.rows.len(), page.encoded_len()));
        Ok(())
    };
    Client::new(&lab.path("state"))
        .list(kind, Filter::default(), note)
        .await
        .unwrap();
    pages
}

#[test]
fn listings_come_in_pages_of_bounded_rows_and_bytes() {
    let lab = Lab::up(NODES);
    lab.sh("sbatch -H -a 1-9000 --wrap true");
    lab.write("job.sh", "#!/bin/sh");
    // The command line is part of what is listed.
    lab.sh("word=$(printf %0100000d 0); for job in $(seq 60); do sbatch -H job.sh $word; done");
    for kind in [Kind::Queue, Kind::History] {
        let pages = pages(&lab, kind);
        assert_eq!(pages.iter().map(|(rows, _)| rows).sum::<usize>(), 9060);
        assert!(
            pages
                .iter()
                .all(|&(rows, bytes)| rows <= 1000 && bytes < 3 << 20),
            "{pages:?}"
        );
    }
    assert_eq!(lab.sh("squeue -h | wc -l; squeue -hr | wc -l"), "61\n9060");
}

#[test]
#[ignore = "needs root"]
fn one_user_cannot_fill_the_queue() {
    let lab = Lab::up(&format!("{NODES}[controller]\nmax_jobs = 100"));
    lab.sh(&format!("{FIRST} sbatch -H -a 1-50 --wrap true"));
    lab.refuses(
        &format!("{FIRST} sbatch -H --wrap true"),
        "the queue is full for daemon",
    );
    lab.sh(&format!(
        "{SECOND} sbatch -H -a 1-25 --wrap true; {FIRST} scancel -u daemon; {FIRST} sbatch -W --wrap true"
    ));

    let lab = Lab::up(&format!("{NODES}[controller]\nmax_jobs_per_user = 2"));
    lab.refuses(
        &format!("{FIRST} sbatch -H -a 1-3 --wrap true"),
        "may have 2 jobs",
    );
    lab.sh(&format!(
        "{FIRST} sh -c 'sbatch -H --wrap true; scancel 1; sbatch -H -a 1-2 --wrap true'"
    ));
    lab.refuses(
        &format!("{FIRST} scontrol requeuehold 1"),
        "The queue is full",
    );
}
