//! Makes a cluster from a backup, which knows nothing of what has happened since it was taken.

use std::fmt;
use std::path::Path;

use anyhow::{Context, Result};
use ebbtide_protocol::messages::{NodeRecord, Totals};
use ebbtide_protocol::state_dir::StateDir;
use itertools::Itertools;

use super::state::{FIRST_JOB, TOTALS, next_id};
use super::storage::{self, PRIVATE, TAKEN};
use super::{Kind, Location, Store};

/// The ids that were given out after the backup are lost with the cluster, so a restore skips more
/// than there can have been: five full queues, and one for each millisecond of the backup's age.
/// The second part also keeps two restores of one backup apart.
const LEAST_SKIP: u64 = 10_000_000;

/// What a restore has to tell.
pub struct Restored {
    /// A line for each job or array that had not ended.
    unfinished: Vec<String>,
    next_id: u64,
}

impl fmt::Display for Restored {
    fn fmt(&self, formatter: &mut fmt::Formatter) -> fmt::Result {
        if self.unfinished.is_empty() {
            writeln!(formatter, "Every job in the backup had ended.")?;
        } else {
            writeln!(
                formatter,
                "These jobs may have run since the backup. One that runs again appends to its output.\n"
            )?;
            writeln!(
                formatter,
                "{:<20} {:<10} {:<12} NAME",
                "JOBID", "STATE", "USER"
            )?;
            writeln!(formatter, "{}\n", self.unfinished.join("\n"))?;
        }
        writeln!(
            formatter,
            "Jobs that were submitted after it are lost. Nodes stop each run that has started, or has begun or ended \
             a step, since then: to let those finish, wait before you start the controller. New ones get ids from {}.",
            self.next_id
        )
    }
}

/// Fills a controller's new state directory from a backup, or with `url` a database that the
/// directory then uses.
pub fn restore(file: &Path, state: &Path, url: Option<&str>) -> Result<Restored> {
    let source = Location::File(file.into()).verified_reader()?;
    let directory = StateDir::open(state, "controller")?;
    let private = directory.subdirectory(PRIVATE, 0o700)?;
    let location = storage::locate(&private, url)?;
    if location.has_files() {
        location
            .verified_reader()
            .with_context(|| format!("move {} aside first", private.display()))?;
    }
    let restored = source.copy_to(&mut storage::take(&location)?, |target| {
        allow_for_the_gap(&source, target)
    })?;
    storage::forget_commits(&private)?;
    storage::remember(&private, url)?;
    Ok(restored)
}

fn allow_for_the_gap(backup: &Store, target: &mut Store) -> Result<Restored> {
    // A backup without its time is at least as new as the meter's last reading, or its last job.
    let totals: Totals = backup.get(Kind::Cluster, TOTALS)?.unwrap_or_default();
    let last_job = backup.last_job()?;
    let submitted = backup
        .runs(last_job..last_job + 1)?
        .pop()
        .map(|run| run.submitted);
    let known = [
        backup.get(Kind::Cluster, TAKEN)?,
        totals.watts.last().map(|sample| sample.time),
        submitted,
    ];
    let age = known
        .into_iter()
        .flatten()
        .max()
        .map_or(0, |taken| ebbtide_host::now() - taken);
    let skip = LEAST_SKIP + age.max(0).unsigned_abs();
    let next_id = next_id(backup)? + skip;
    target.put(Kind::Cluster, FIRST_JOB, &next_id);
    // A standby's directory still knows of the commits that were lost.
    target.set_commits(backup.commits()? + skip);

    // Even one that was down may have been brought back since.
    for (_, node) in backup.all::<NodeRecord>(Kind::Node)? {
        target.put_node(&NodeRecord {
            is_unchecked: true,
            ..node
        });
    }
    let mut runs = backup
        .current_runs()?
        .into_iter()
        .filter(|run| !run.state().is_final())
        .peekable();
    let mut unfinished = Vec::new();
    for (id, spec) in backup.current_submissions()? {
        let mut own = runs
            .peeking_take_while(|run| run.submission == id)
            .collect_vec();
        for run in &mut own {
            run.is_restored = true;
            run.awaits_nodes = true;
            target.put_run(run);
        }
        for alike in own.chunk_by(|one, next| one.state == next.state && one.id + 1 == next.id) {
            let first = &alike[0];
            let last = &alike[alike.len() - 1];
            let label = match first.task.zip(last.task) {
                Some((from, to)) if from < to => format!("{id}_[{from}-{to}]"),
                _ => first.label(),
            };
            let name = spec.name.replace(char::is_control, "?");
            unfinished.push(format!(
                "{label:<20} {:<10} {:<12} {name}",
                first.state().name(),
                spec.user
            ));
        }
    }
    Ok(Restored {
        unfinished,
        next_id,
    })
}
