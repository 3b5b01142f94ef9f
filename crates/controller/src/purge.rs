//! Moves records that are older than the site keeps into the archive, beside the engine's thread.
//!
//! The archive has an SQLite file for each month, in the store's own format. A batch is on disk there
//! before the engine is asked to delete it, and writing it twice does no harm.

use std::collections::BTreeMap;
use std::fs::DirBuilder;
use std::os::unix::fs::DirBuilderExt;
use std::path::PathBuf;
use std::sync::Arc;
use std::sync::mpsc::{self, Receiver, RecvTimeoutError, TryRecvError};

use anyhow::{Context, Result};
use ebbtide_energy::{Duration, Time};
use itertools::Itertools;

use crate::configuration::Configuration;
use crate::shared::{Event, Shared};
use crate::store::{Kind, Location, Outdated, Store};
use crate::wire::replies::{PAGE, PAGE_BYTES};

const EVERY: std::time::Duration = std::time::Duration::from_secs(3600);

/// It purges now and every hour, until this is dropped.
pub(crate) struct Purger {
    _stop: mpsc::Sender<()>,
}

struct Sweeper {
    shared: Arc<Shared>,
    keep: Duration,
    archive: PathBuf,
    stop: Receiver<()>,
}

/// By the month in which they ended, like `2026-11`.
type Batch = BTreeMap<String, Outdated>;

impl Purger {
    /// `None` if the site keeps everything.
    pub(crate) fn start(shared: &Arc<Shared>, configuration: &Configuration) -> Option<Purger> {
        let (sender, stop) = mpsc::channel();
        let sweeper = Sweeper {
            keep: configuration.site.file.operation.keep_history?,
            archive: configuration.archive(),
            shared: shared.clone(),
            stop,
        };
        std::thread::spawn(move || {
            loop {
                if let Err(error) = sweeper.sweep() {
                    tracing::error!("old records stay for now: {error:#}");
                }
                if sweeper.stop.recv_timeout(EVERY) != Err(RecvTimeoutError::Timeout) {
                    return;
                }
            }
        });
        Some(Purger { _stop: sender })
    }
}

impl Sweeper {
    fn sweep(&self) -> Result<()> {
        let store = self.shared.location.reader()?;
        let cutoff = ebbtide_host::now().saturating_sub(self.keep.milliseconds());
        let mut next = Some(0);
        let mut count = 0;
        while let Some(from) = next.filter(|_| self.is_wanted()) {
            let mut batch = Batch::new();
            next = old_jobs(&store, from, cutoff, &mut batch)?;
            count += self.move_out(&store, batch)?;
        }
        for kind in [Kind::NodeEvent, Kind::Transaction] {
            while self.is_wanted()
                && let moved @ 1.. = self.move_out(&store, old_entries(&store, kind, cutoff)?)?
            {
                count += moved;
            }
        }
        if count > 0 {
            tracing::info!(
                count,
                "old records have been archived in {}",
                self.archive.display()
            );
        }
        Ok(())
    }

    fn is_wanted(&self) -> bool {
        self.stop.try_recv() == Err(TryRecvError::Empty)
    }

    /// Returns how many submissions and entries it had.
    fn move_out(&self, store: &Store, batch: Batch) -> Result<usize> {
        let mut count = 0;
        for (month, outdated) in batch {
            DirBuilder::new()
                .recursive(true)
                .mode(0o700)
                .create(&self.archive)
                .with_context(|| format!("cannot create {}", self.archive.display()))?;
            let file = Location::File(self.archive.join(format!("{month}.db")));
            store.archive(&outdated, &mut file.open()?)?;
            count += outdated.jobs.len() + outdated.entries.len();
            let (responder, answer) = tokio::sync::oneshot::channel();
            let _ = self.shared.events.send(Event::Purge(outdated, responder));
            answer
                .blocking_recv()
                .context("the controller cannot write its state")??;
        }
        Ok(count)
    }
}

/// Adds the submissions from this id on whose jobs had all ended by `cutoff`. Returns where to go on.
fn old_jobs(store: &Store, from: u64, cutoff: i64, batch: &mut Batch) -> Result<Option<u64>> {
    let end = store.extent(from..u64::MAX, true, PAGE, PAGE_BYTES)?.end;
    let submissions = store.submissions(from..end)?.into_iter();
    let ids = submissions
        .map(|(id, spec)| id..spec.ids(id).end)
        .collect_vec();
    let Some(last) = ids.last().map(|own| own.end) else {
        return Ok(None);
    };
    let mut runs = store
        .runs(from..last)?
        .into_iter()
        .into_group_map_by(|run| run.submission);
    for ids in ids {
        let own = runs.remove(&ids.start).unwrap_or_default();
        if own.iter().any(|run| !run.state().is_final()) {
            continue;
        }
        // Ids are given out in the order of time.
        if own.iter().all(|run| run.submitted >= cutoff) {
            return Ok(None);
        }
        let ends = own.iter().map(|run| run.ended);
        if let Some(ended) = ends.max().filter(|&ended| ended < cutoff) {
            batch.entry(month_of(ended)).or_default().jobs.push(ids);
        }
    }
    Ok(Some(last))
}

fn old_entries(store: &Store, kind: Kind, cutoff: i64) -> Result<Batch> {
    let mut batch = Batch::new();
    let oldest = store.entries(kind, 0, "", PAGE)?.into_iter();
    for (name, entry) in oldest.filter(|(_, entry)| entry.time < cutoff) {
        batch
            .entry(month_of(entry.time))
            .or_default()
            .entries
            .push((kind, name));
    }
    Ok(batch)
}

fn month_of(time: i64) -> String {
    Time::from_milliseconds(time)
        .timestamp()
        .strftime("%Y-%m")
        .to_string()
}
