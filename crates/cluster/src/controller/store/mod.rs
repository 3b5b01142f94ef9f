//! The controller's state on disk, in SQLite. Rows hold the protocol's messages.

use std::path::{Path, PathBuf};
use std::time::Instant;

use anyhow::{Context, Result, ensure};
use prost::Message;
use rusqlite::types::Type;
use rusqlite::{Connection, OpenFlags, OptionalExtension, Params, params};

use crate::protocol::{NodeRecord, Payload, Spec, Status, Step, StepKey};
use crate::state_dir;

const VERSION: u32 = 1;
/// A submission has a payload for exactly as long as the controller keeps it in memory.
const SCHEMA: &str = "
    CREATE TABLE submissions (id INTEGER PRIMARY KEY, spec BLOB NOT NULL);
    CREATE TABLE payloads (id INTEGER PRIMARY KEY, payload BLOB NOT NULL);
    CREATE TABLE runs (job INTEGER, run INTEGER, ended INTEGER NOT NULL, status BLOB NOT NULL,
                       PRIMARY KEY (job, run)) WITHOUT ROWID;
    CREATE INDEX runs_by_end ON runs (ended);
    CREATE TABLE steps (job INTEGER, run INTEGER, step INTEGER, record BLOB NOT NULL,
                        PRIMARY KEY (job, run, step)) WITHOUT ROWID;
    CREATE TABLE nodes (name TEXT NOT NULL UNIQUE, record BLOB NOT NULL);
    CREATE TABLE tokens (digest BLOB PRIMARY KEY, node TEXT NOT NULL, expires INTEGER NOT NULL);
    CREATE TABLE probe (filler BLOB);";
/// New jobs are refused with less than this free, so that the ends of running ones can still be written.
const SPARE_BYTES: u64 = 1 << 20;

pub(super) struct Store {
    connection: Connection,
    path: PathBuf,
    /// The first error of this batch. Nothing is written after it, and the commit reports it.
    failure: Option<rusqlite::Error>,
    last_probe: Instant,
}

impl Store {
    pub(super) fn open(path: &Path) -> Result<Store> {
        let open = || {
            state_dir::private().append(true).create(true).open(path)?;
            let connection = Connection::open(path)?;
            let version: u32 = connection.pragma_query_value(None, "user_version", |row| row.get(0))?;
            ensure!(
                version <= VERSION,
                "this ebbtide reads version {VERSION} of its format, not version {version}"
            );
            connection.execute_batch("PRAGMA journal_mode = WAL; PRAGMA synchronous = FULL;")?;
            if version == 0 {
                connection
                    .execute_batch(&format!("BEGIN; {SCHEMA} PRAGMA user_version = {VERSION}; COMMIT;"))?;
            }
            Ok(Store::on(connection, path))
        };
        open().with_context(|| format!("cannot open {}", path.display()))
    }

    /// It sees what has been committed, and never holds up the writer.
    pub(super) fn reader(path: &Path) -> Result<Store> {
        Ok(Store::on(Connection::open_with_flags(path, OpenFlags::SQLITE_OPEN_READ_ONLY)?, path))
    }

    fn on(connection: Connection, path: &Path) -> Store {
        connection.set_prepared_statement_cache_capacity(32);
        Store { connection, path: path.into(), failure: None, last_probe: Instant::now() }
    }

    fn write(&mut self, statement: &str, values: impl Params) {
        if self.failure.is_none() {
            let begun =
                if self.connection.is_autocommit() { self.connection.execute_batch("BEGIN") } else { Ok(()) };
            self.failure =
                begun.and_then(|()| self.connection.prepare_cached(statement)?.execute(values)).err();
        }
    }

    /// Makes the batch durable, or else undoes all of it.
    pub(super) fn commit(&mut self) -> rusqlite::Result<()> {
        let outcome = match self.failure.take() {
            None if self.connection.is_autocommit() => Ok(()),
            None => self.connection.execute_batch("COMMIT"),
            Some(error) => Err(error),
        };
        if !self.connection.is_autocommit() {
            self.connection.execute_batch("ROLLBACK")?;
        }
        outcome
    }

    pub(super) fn has_room(&self) -> bool {
        let disk = nix::sys::statvfs::statvfs(&self.path);
        disk.map_or(true, |disk| {
            disk.blocks() == 0 || disk.blocks_available().saturating_mul(disk.fragment_size()) >= SPARE_BYTES
        })
    }

    /// Tries a write of some size, at most once a second.
    pub(super) fn has_recovered(&mut self) -> bool {
        if self.last_probe.elapsed().as_secs() < 1 {
            return false;
        }
        self.last_probe = Instant::now();
        // The log can be written again from its start once the database has taken it in.
        let _ = self.connection.execute_batch("PRAGMA wal_checkpoint(TRUNCATE)");
        self.write("INSERT INTO probe VALUES (zeroblob(262144))", []);
        self.write("DELETE FROM probe", []);
        self.commit().is_ok() && self.has_room()
    }

    pub(super) fn put_submission(&mut self, id: u64, spec: &Spec, payload: &Payload) {
        self.write("INSERT INTO submissions VALUES (?, ?)", params![id as i64, spec.encode_to_vec()]);
        self.write("INSERT INTO payloads VALUES (?, ?)", params![id as i64, payload.encode_to_vec()]);
    }

    pub(super) fn retire(&mut self, submission: u64) {
        self.write("DELETE FROM payloads WHERE id = ?", [submission as i64]);
    }

    pub(super) fn put_run(&mut self, status: &Status) {
        let ended = if status.state().is_final() { status.ended } else { i64::MAX };
        self.write(
            "REPLACE INTO runs VALUES (?, ?, ?, ?)",
            params![status.id as i64, status.run, ended, status.encode_to_vec()],
        );
    }

    pub(super) fn put_step(&mut self, step: &Step) {
        let key = step.key();
        self.write(
            "REPLACE INTO steps VALUES (?, ?, ?, ?)",
            params![key.job as i64, key.run, key.step, step.encode_to_vec()],
        );
    }

    pub(super) fn put_node(&mut self, node: &NodeRecord) {
        let statement =
            "INSERT INTO nodes VALUES (?, ?) ON CONFLICT (name) DO UPDATE SET record = excluded.record";
        self.write(statement, params![node.name, node.encode_to_vec()]);
    }

    pub(super) fn put_token(&mut self, digest: &[u8], node: &str, expires: i64) {
        self.write("REPLACE INTO tokens VALUES (?, ?, ?)", params![digest, node, expires]);
    }

    /// Deletes it, and all that have expired.
    pub(super) fn spend_token(&mut self, digest: &[u8], now: i64) {
        self.write("DELETE FROM tokens WHERE digest = ? OR expires <= ?", params![digest, now]);
    }

    /// The node that a valid token is for, which is empty for any.
    pub(super) fn token(&self, digest: &[u8], now: i64) -> Result<Option<String>> {
        let statement = "SELECT node FROM tokens WHERE digest = ? AND expires > ?";
        Ok(self.connection.query_row(statement, params![digest, now], |row| row.get(0)).optional()?)
    }

    /// Rows of a number and a message.
    fn read<T: Message + Default>(&self, statement: &str, values: impl Params) -> Result<Vec<(u64, T)>> {
        let decode = |row: &rusqlite::Row| {
            let message = T::decode(row.get_ref(1)?.as_blob()?);
            let message = message
                .map_err(|error| rusqlite::Error::FromSqlConversionFailure(1, Type::Blob, error.into()))?;
            Ok((row.get::<_, i64>(0)? as u64, message))
        };
        let rows = self
            .connection
            .prepare_cached(statement)
            .and_then(|mut query| query.query_map(values, decode)?.collect::<Result<_, _>>());
        rows.with_context(|| format!("cannot read {}", self.path.display()))
    }

    fn messages<T: Message + Default>(&self, statement: &str, values: impl Params) -> Result<Vec<T>> {
        Ok(self.read(statement, values)?.into_iter().map(|(_, message)| message).collect())
    }

    /// In the order in which they first became known.
    pub(super) fn nodes(&self) -> Result<Vec<NodeRecord>> {
        self.messages("SELECT rowid, record FROM nodes ORDER BY rowid", [])
    }

    pub(super) fn current_submissions(&self) -> Result<Vec<(u64, Spec)>> {
        self.read("SELECT id, spec FROM payloads JOIN submissions USING (id) ORDER BY id", [])
    }

    /// The one that `job` belongs to, if that id was ever given out.
    pub(super) fn submission_of(&self, job: u64) -> Result<Option<(u64, Spec)>> {
        let latest = self
            .read("SELECT id, spec FROM submissions WHERE id <= ? ORDER BY id DESC LIMIT 1", [clamp(job)])?
            .pop();
        Ok(latest.filter(|(id, spec)| job < super::jobs::ids_of(*id, spec).end))
    }

    pub(super) fn payload(&self, submission: u64) -> Result<Payload> {
        self.messages("SELECT id, payload FROM payloads WHERE id = ?", [submission as i64])?
            .pop()
            .context("it is gone")
    }

    /// Every run of these jobs, in order.
    pub(super) fn runs(&self, jobs: std::ops::Range<u64>) -> Result<Vec<Status>> {
        self.messages(
            "SELECT job, status FROM runs WHERE job >= ? AND job < ? ORDER BY job, run",
            [clamp(jobs.start), clamp(jobs.end)],
        )
    }

    pub(super) fn steps(&self, run: &Status) -> Result<Vec<Step>> {
        self.messages(
            "SELECT job, record FROM steps WHERE job = ? AND run = ? ORDER BY step",
            params![run.id as i64, run.run],
        )
    }

    pub(super) fn step(&self, key: StepKey) -> Result<Option<Step>> {
        let statement = "SELECT job, record FROM steps WHERE job = ? AND run = ? AND step = ?";
        Ok(self.messages(statement, params![key.job as i64, key.run, key.step])?.pop())
    }

    pub(super) fn last_job(&self) -> Result<u64> {
        Ok(self
            .connection
            .query_row("SELECT coalesce(max(job), 0) FROM runs", [], |row| row.get::<_, i64>(0))?
            as u64)
    }

    /// The lowest job with a run that had not ended before `time`.
    pub(super) fn first_job_since(&self, time: i64) -> Result<Option<u64>> {
        let statement = "SELECT min(job) FROM runs INDEXED BY runs_by_end WHERE ended >= ?";
        Ok(self
            .connection
            .query_row(statement, [time], |row| row.get::<_, Option<i64>>(0))?
            .map(|job| job as u64))
    }
}

fn clamp(job: u64) -> i64 {
    job.try_into().unwrap_or(i64::MAX)
}
