//! The trail's entries, and how records leave the store.

use std::ops::Range;
use std::time::{Duration, Instant};

use anyhow::{Context, Result};
use ebbtide_protocol::messages::TrailEntry;
use itertools::Itertools;

use super::{Kind, PUT_RECORD, PUT_RUN, PUT_STEP, PUT_SUBMISSION, Store, Value};

/// The record of the id after the last that has been purged, so that none is given out twice.
pub(super) const PURGED_UNTIL: &str = "purged-until";
/// Compaction empties the log, which then costs more to write until it has grown again.
const COMPACTED_EVERY: Duration = Duration::from_secs(60);

/// For each table with jobs: how to read, write and delete those with a range of ids.
const TABLES: [[&str; 3]; 3] = [
    [
        "SELECT * FROM submissions WHERE id >= $1 AND id < $2",
        PUT_SUBMISSION,
        "DELETE FROM submissions WHERE id >= $1 AND id < $2",
    ],
    [
        "SELECT * FROM runs WHERE job >= $1 AND job < $2",
        PUT_RUN,
        "DELETE FROM runs WHERE job >= $1 AND job < $2",
    ],
    [
        "SELECT * FROM steps WHERE job >= $1 AND job < $2",
        PUT_STEP,
        "DELETE FROM steps WHERE job >= $1 AND job < $2",
    ],
];

/// Records that are past their time.
#[derive(Default)]
pub(crate) struct Outdated {
    /// For each submission, the ids from its own to past its last job's. They are in order.
    pub(crate) jobs: Vec<Range<u64>>,
    pub(crate) entries: Vec<(Kind, String)>,
}

impl Outdated {
    fn spans(&self) -> impl Iterator<Item = Range<u64>> {
        self.jobs
            .iter()
            .cloned()
            .coalesce(|one, next| match one.end == next.start {
                true => Ok(one.start..next.end),
                false => Err((one, next)),
            })
    }
}

impl Store {
    /// Its name is all digits, so every collation keeps entries in the order of time.
    pub(crate) fn put_entry(&mut self, kind: Kind, number: u64, entry: &TrailEntry) {
        self.put(kind, &format!("{:015}{number:010}", entry.time), entry);
    }

    /// The first ones `since` that time and `after` that name, each with its own.
    pub(crate) fn entries(
        &self,
        kind: Kind,
        since: i64,
        after: &str,
        most: usize,
    ) -> Result<Vec<(String, TrailEntry)>> {
        let start = format!("{:015}", since.max(0));
        self.named(
            "SELECT name, record FROM records WHERE kind = $1 AND name > $2 ORDER BY name LIMIT $3",
            values![kind, after.max(&start), most as u64],
        )
    }

    /// Copies them, and commits that.
    pub(crate) fn archive(&self, outdated: &Outdated, target: &mut Store) -> Result<()> {
        let mut copy = |query, values, insert| {
            self.visit(query, values, &mut |row| {
                target.write(insert, row);
                Ok(())
            })
        };
        for ids in outdated.spans() {
            for [query, insert, _] in TABLES {
                copy(query, values![ids.start, ids.end], insert)?;
            }
        }
        for (kind, name) in &outdated.entries {
            let query = "SELECT * FROM records WHERE kind = $1 AND name = $2";
            copy(query, values![*kind, name.as_str()], PUT_RECORD)?;
        }
        target
            .commit(false)
            .with_context(|| format!("cannot write {}", target.name))
    }

    pub(crate) fn purge(&mut self, outdated: &Outdated) {
        if let Some(last) = outdated.jobs.last() {
            match self.get(Kind::Cluster, PURGED_UNTIL) {
                Ok(until) => self.put(
                    Kind::Cluster,
                    PURGED_UNTIL,
                    &last.end.max(until.unwrap_or(0)),
                ),
                Err(_) => return,
            }
        }
        for ids in outdated.spans() {
            for [.., delete] in TABLES {
                self.write(delete, values![ids.start, ids.end]);
            }
        }
        for (kind, name) in &outdated.entries {
            self.remove(*kind, name);
        }
        self.has_garbage = true;
    }

    /// Between batches. It does a little at a time.
    pub(crate) fn compact_if_due(&mut self) {
        if !self.has_garbage || Instant::now() < self.next_compaction {
            return;
        }
        match self.database.compact() {
            Ok(false) => return,
            Ok(true) => self.has_garbage = false,
            Err(error) => tracing::debug!("{} is not compacted: {error:#}", self.name),
        }
        self.next_compaction = Instant::now() + COMPACTED_EVERY;
    }
}
