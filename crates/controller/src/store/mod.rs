//! The controller's state, in SQLite or PostgreSQL. Rows hold the protocol's messages.

macro_rules! values {
    ($($value:expr),*) => { vec![$(Value::from($value)),*] };
}

mod address;
mod postgres;
pub(crate) mod restore;
mod retention;
mod sqlite;
pub(crate) mod state;
pub(crate) mod storage;
#[cfg(test)]
mod tests;
mod witness;

use std::ops::Range;
use std::path::{Path, PathBuf};
use std::time::Instant;

use anyhow::{Context, Result, bail, ensure};
use ebbtide_protocol::messages::{NodeRecord, Payload, Spec, Status, Step, StepKey};
use prost::Message;

use witness::Witness;

pub(crate) use address::Server;
pub(crate) use postgres::{Candidacy, Election};
pub(crate) use retention::Outdated;

const VERSION: i64 = 1;
/// A submission has a payload for exactly as long as the controller keeps it in memory. Its jobs'
/// ids are those from its own up to `until`.
const SCHEMA: &str = "
    CREATE TABLE submissions (id INTEGER PRIMARY KEY, spec BLOB NOT NULL);
    CREATE TABLE payloads (id INTEGER PRIMARY KEY, until INTEGER NOT NULL, payload BLOB NOT NULL);
    CREATE TABLE runs (job INTEGER, run INTEGER, ended INTEGER NOT NULL, status BLOB NOT NULL,
                       PRIMARY KEY (job, run)) WITHOUT ROWID;
    CREATE INDEX runs_by_end ON runs (ended);
    CREATE TABLE steps (job INTEGER, run INTEGER, step INTEGER, record BLOB NOT NULL,
                        PRIMARY KEY (job, run, step)) WITHOUT ROWID;
    CREATE TABLE records (kind TEXT, name TEXT, record BLOB NOT NULL, PRIMARY KEY (kind, name)) WITHOUT ROWID;";
const PUT_SUBMISSION: &str =
    "INSERT INTO submissions VALUES ($1, $2) ON CONFLICT (id) DO UPDATE SET spec = excluded.spec";
const PUT_PAYLOAD: &str = "INSERT INTO payloads VALUES ($1, $2, $3)";
const PUT_RUN: &str = "INSERT INTO runs VALUES ($1, $2, $3, $4)
    ON CONFLICT (job, run) DO UPDATE SET ended = excluded.ended, status = excluded.status";
const PUT_STEP: &str = "INSERT INTO steps VALUES ($1, $2, $3, $4) ON CONFLICT (job, run, step) DO UPDATE SET record = excluded.record";
const PUT_RECORD: &str = "INSERT INTO records VALUES ($1, $2, $3) ON CONFLICT (kind, name) DO UPDATE SET record = excluded.record";
const DROP_RECORD: &str = "DELETE FROM records WHERE kind = $1 AND name = $2";

/// The record of how many commits there have been.
const COMMITS: &str = "commits";

/// How far a page of history reaches, and what is in it.
pub(crate) struct Extent {
    pub(crate) end: u64,
    pub(crate) rows: usize,
    pub(crate) bytes: usize,
}

/// Where a store is.
#[derive(Clone)]
pub(crate) enum Location {
    File(PathBuf),
    Server(Box<Server>),
}

/// The kinds of record that are found by name.
#[derive(Clone, Copy, Debug)]
pub(crate) enum Kind {
    Node,
    NodeToken,
    ApiToken,
    Usage,
    Event,
    NodeEvent,
    Transaction,
    /// Those of which a cluster has one.
    Cluster,
}

#[derive(Clone, Debug, PartialEq)]
enum Value {
    Null,
    Number(i64),
    Text(String),
    Bytes(Vec<u8>),
}

type Visitor<'a> = &'a mut dyn FnMut(Vec<Value>) -> Result<()>;

/// Writes make up one transaction until it is committed, and reads see them.
trait Database: Send {
    fn write(&mut self, statement: &'static str, values: Vec<Value>) -> Result<()>;
    fn read(&self, statement: &'static str, values: Vec<Value>, visit: Visitor) -> Result<()>;
    /// Undoes the transaction if it fails, or is not `is_wanted`.
    fn finish(&mut self, is_wanted: bool) -> Result<()>;
    /// From now on, reads see no later commit.
    fn freeze(&self) -> Result<()>;

    /// Fails if another controller may have taken over. It is certain only if it `asks` the server.
    fn confirm(&self, _asks: bool) -> Result<()> {
        Ok(())
    }

    fn has_room(&self) -> bool {
        true
    }

    fn tidy(&self) {}

    /// Gives some of the room of what has been deleted back, and returns whether that was the last.
    /// A server sees to that by itself.
    fn compact(&self) -> Result<bool> {
        Ok(true)
    }
}

pub(crate) struct Store {
    database: Box<dyn Database>,
    /// For people.
    name: String,
    has_writes: bool,
    /// The first error of this batch. Nothing is written after it, and the commit reports it.
    failure: Option<anyhow::Error>,
    last_probe: Instant,
    witness: Option<Witness>,
    /// Whether anything may have been deleted since it was last compacted.
    has_garbage: bool,
    next_compaction: Instant,
}

impl Location {
    /// It creates the store if need be. On a server it does not make this process the leader.
    pub(crate) fn open(&self) -> Result<Store> {
        self.connect(true)
    }

    /// It sees what has been committed, and never holds up the writer.
    pub(crate) fn reader(&self) -> Result<Store> {
        self.connect(false)
    }

    /// A reader, once all of the store has been found sound. A server sees to that by itself.
    pub(crate) fn verified_reader(&self) -> Result<Store> {
        if let Location::File(path) = self {
            sqlite::verify(path)?;
        }
        self.reader()
    }

    /// Whether anything of it is on this machine's disk.
    pub(crate) fn has_files(&self) -> bool {
        matches!(self, Location::File(path) if path.exists() || sqlite::has_log(path))
    }

    fn connect(&self, may_create: bool) -> Result<Store> {
        let database = match self {
            Location::File(path) => sqlite::open(path, may_create),
            Location::Server(server) => server.open(may_create),
        };
        Ok(Store::on(
            database.with_context(|| format!("cannot open {self}"))?,
            self.to_string(),
        ))
    }
}

impl std::fmt::Display for Location {
    fn fmt(&self, formatter: &mut std::fmt::Formatter) -> std::fmt::Result {
        match self {
            Location::File(path) => path.display().fmt(formatter),
            Location::Server(server) => server.fmt(formatter),
        }
    }
}

impl Store {
    fn on(database: Box<dyn Database>, name: String) -> Store {
        Store {
            database,
            name,
            has_writes: false,
            failure: None,
            last_probe: Instant::now(),
            witness: None,
            has_garbage: true,
            next_compaction: Instant::now(),
        }
    }

    /// Fails if the store has fewer commits than that file has seen.
    pub(crate) fn check_commits(&self, path: &Path) -> Result<()> {
        witness::check(path, &self.name, self.commits()?)
    }

    /// The same, and from now on that file counts them too.
    pub(crate) fn count_commits_in(&mut self, path: &Path) -> Result<()> {
        self.check_commits(path)?;
        self.witness = Some(Witness::open(path, self.commits()?)?);
        Ok(())
    }

    pub(crate) fn commits(&self) -> Result<u64> {
        Ok(self.get(Kind::Cluster, COMMITS)?.unwrap_or(0))
    }

    pub(crate) fn set_commits(&mut self, commits: u64) {
        self.put(Kind::Cluster, COMMITS, &commits);
    }

    fn write(&mut self, statement: &'static str, values: Vec<Value>) {
        if self.failure.is_none() {
            self.has_writes = true;
            self.failure = self.database.write(statement, values).err();
        }
    }

    pub(crate) fn has_writes(&self) -> bool {
        self.has_writes
    }

    /// Makes the batch durable, or else undoes all of it. If it `has_effects`, success also means
    /// that no other controller had taken over.
    pub(crate) fn commit(&mut self, has_effects: bool) -> Result<()> {
        if !self.has_writes {
            return self.database.confirm(has_effects);
        }
        if let Some(commits) = self.witness.as_ref().map(|witness| witness.commits + 1) {
            self.set_commits(commits);
        }
        self.has_writes = false;
        let finished = self.database.finish(self.failure.is_none());
        self.failure.take().map_or(finished, Err)?;
        if let Some(witness) = &mut self.witness {
            witness.commits += 1;
            witness.write();
        }
        Ok(())
    }

    /// Whether this controller still leads.
    pub(crate) fn confirm(&self) -> Result<()> {
        self.database.confirm(true)
    }

    pub(crate) fn has_room(&self) -> bool {
        self.database.has_room()
    }

    /// Tries a write of some size, at most once a second.
    pub(crate) fn has_recovered(&mut self) -> bool {
        if self.last_probe.elapsed().as_secs() < 1 {
            return false;
        }
        self.last_probe = Instant::now();
        self.database.tidy();
        self.put(Kind::Cluster, "probe", &vec![1_u8; 1 << 18]);
        self.remove(Kind::Cluster, "probe");
        self.commit(false).is_ok() && self.has_room()
    }

    /// Fills a store that holds no cluster with this one as it is at one instant. `amend` is part
    /// of the same commit.
    pub(crate) fn copy_to<T>(
        &self,
        target: &mut Store,
        amend: impl FnOnce(&mut Store) -> Result<T>,
    ) -> Result<T> {
        let is_vacant = target.last_job()? == 0 && target.all::<NodeRecord>(Kind::Node)?.is_empty();
        ensure!(is_vacant, "{} already holds a cluster", target.name);
        self.database.freeze()?;
        target.write("DELETE FROM records", values![]);
        for (query, insert) in [
            ("SELECT * FROM submissions", PUT_SUBMISSION),
            ("SELECT * FROM payloads", PUT_PAYLOAD),
            ("SELECT * FROM runs", PUT_RUN),
            ("SELECT * FROM steps", PUT_STEP),
            ("SELECT * FROM records", PUT_RECORD),
        ] {
            self.visit(query, values![], &mut |row| {
                target.write(insert, row);
                Ok(())
            })?;
        }
        let amended = amend(target)?;
        target
            .commit(false)
            .with_context(|| format!("cannot write {}", target.name))?;
        Ok(amended)
    }

    pub(crate) fn put_submission(&mut self, id: u64, spec: &Spec, payload: &Payload) {
        self.put_spec(id, spec);
        self.write(
            PUT_PAYLOAD,
            values![id, spec.ids(id).end, payload.encode_to_vec()],
        );
    }

    pub(crate) fn put_spec(&mut self, id: u64, spec: &Spec) {
        self.write(PUT_SUBMISSION, values![id, spec.encode_to_vec()]);
    }

    pub(crate) fn retire(&mut self, submission: u64) {
        self.write("DELETE FROM payloads WHERE id = $1", values![submission]);
        self.has_garbage = true;
    }

    pub(crate) fn put_run(&mut self, status: &Status) {
        let ended = if status.state().is_final() {
            status.ended
        } else {
            i64::MAX
        };
        self.write(
            PUT_RUN,
            values![status.id, status.run, ended, status.encode_to_vec()],
        );
    }

    pub(crate) fn remove_run(&mut self, job: u64, run: u32) {
        self.write(
            "DELETE FROM runs WHERE job = $1 AND run = $2",
            values![job, run],
        );
    }

    pub(crate) fn put_step(&mut self, step: &Step) {
        let key = step.key();
        self.write(
            PUT_STEP,
            values![key.job, key.run, key.step, step.encode_to_vec()],
        );
    }

    pub(crate) fn put_node(&mut self, node: &NodeRecord) {
        self.put(Kind::Node, &node.name, node);
    }

    pub(crate) fn put<T: Message>(&mut self, kind: Kind, name: &str, record: &T) {
        self.write(PUT_RECORD, values![kind, name, record.encode_to_vec()]);
    }

    pub(crate) fn remove(&mut self, kind: Kind, name: &str) {
        self.write(DROP_RECORD, values![kind, name]);
    }

    /// The record of the cluster with this name, which becomes `first` if there is none, whoever
    /// else tries.
    pub(crate) fn establish<T: Message + Default>(&mut self, name: &str, first: &T) -> Result<T> {
        if self.get::<T>(Kind::Cluster, name)?.is_none() {
            let statement = "INSERT INTO records VALUES ($1, $2, $3) ON CONFLICT DO NOTHING";
            self.write(
                statement,
                values![Kind::Cluster, name, first.encode_to_vec()],
            );
            self.commit(false)
                .with_context(|| format!("cannot write {}", self.name))?;
        }
        self.get(Kind::Cluster, name)?.context("it has gone")
    }

    pub(crate) fn get<T: Message + Default>(&self, kind: Kind, name: &str) -> Result<Option<T>> {
        Ok(self
            .messages(
                "SELECT record FROM records WHERE kind = $1 AND name = $2",
                values![kind, name],
            )?
            .pop())
    }

    /// By name.
    pub(crate) fn all<T: Message + Default>(&self, kind: Kind) -> Result<Vec<(String, T)>> {
        let statement = "SELECT name, record FROM records WHERE kind = $1";
        let mut records = self.named(statement, values![kind])?;
        records.sort_by(|(one, _), (other, _)| one.cmp(other));
        Ok(records)
    }

    pub(crate) fn current_submissions(&self) -> Result<Vec<(u64, Spec)>> {
        self.specs(
            "SELECT id, spec FROM payloads JOIN submissions USING (id) ORDER BY id",
            values![],
        )
    }

    /// Every run of the jobs of those, in order.
    pub(crate) fn current_runs(&self) -> Result<Vec<Status>> {
        let statement = "SELECT status FROM payloads CROSS JOIN runs WHERE job >= id AND job < until ORDER BY id, job, run";
        self.messages(statement, values![])
    }

    /// The steps of the runs that have not ended.
    pub(crate) fn current_steps(&self) -> Result<Vec<Step>> {
        let statement = "SELECT record FROM runs JOIN steps USING (job, run) WHERE ended = $1 ORDER BY job, step";
        self.messages(statement, values![i64::MAX])
    }

    /// The one that `job` belongs to, if that id was ever given out.
    pub(crate) fn submission_of(&self, job: u64) -> Result<Option<(u64, Spec)>> {
        let latest = self.submissions_below(job.saturating_add(1), 1)?.pop();
        Ok(latest.filter(|(id, spec)| job < spec.ids(*id).end))
    }

    /// In order.
    pub(crate) fn submissions(&self, ids: Range<u64>) -> Result<Vec<(u64, Spec)>> {
        self.specs(
            "SELECT id, spec FROM submissions WHERE id >= $1 AND id < $2 ORDER BY id",
            values![ids.start, ids.end],
        )
    }

    /// From the highest id down.
    pub(crate) fn submissions_below(&self, id: u64, most: u64) -> Result<Vec<(u64, Spec)>> {
        self.specs(
            "SELECT id, spec FROM submissions WHERE id < $1 ORDER BY id DESC LIMIT $2",
            values![id, most],
        )
    }

    pub(crate) fn payload(&self, submission: u64) -> Result<Payload> {
        self.messages(
            "SELECT payload FROM payloads WHERE id = $1",
            values![submission],
        )?
        .pop()
        .context("it is gone")
    }

    /// Every run of these jobs, in order.
    pub(crate) fn runs(&self, jobs: Range<u64>) -> Result<Vec<Status>> {
        self.messages(
            "SELECT status FROM runs WHERE job >= $1 AND job < $2 ORDER BY job, run",
            values![jobs.start, jobs.end],
        )
    }

    /// The first of these jobs that have about so many `rows` and `bytes` in each table, and at
    /// least one job.
    pub(crate) fn extent(
        &self,
        jobs: Range<u64>,
        with_steps: bool,
        rows: usize,
        bytes: usize,
    ) -> Result<Extent> {
        let tables = [
            "SELECT job, CAST(length(status) AS BIGINT) FROM runs WHERE job >= $1 AND job < $2 ORDER BY job LIMIT $3",
            "SELECT id, CAST(length(spec) AS BIGINT) FROM submissions WHERE id >= $1 AND id < $2 ORDER BY id LIMIT $3",
            "SELECT job, CAST(length(record) AS BIGINT) FROM steps WHERE job >= $1 AND job < $2 ORDER BY job LIMIT $3",
        ];
        let mut extent = Extent {
            end: jobs.end,
            rows: 0,
            bytes: 0,
        };
        for statement in &tables[..if with_steps { 3 } else { 2 }] {
            let sizes = self.rows(
                statement,
                values![jobs.start, extent.end, rows as u64 + 1],
                |row| match row {
                    [Value::Number(job), Value::Number(size)] => Ok((*job as u64, *size as usize)),
                    _ => bail!("a row is damaged"),
                },
            )?;
            let mut sum = 0;
            for (position, &(job, size)) in sizes.iter().enumerate() {
                if position == rows || sum > bytes {
                    extent.end = job.max(jobs.start + 1);
                    break;
                }
                sum += size;
            }
            extent.rows = extent.rows.max(sizes.len());
            extent.bytes += sum;
        }
        Ok(extent)
    }

    /// Every step of those, in order.
    pub(crate) fn steps(&self, jobs: Range<u64>) -> Result<Vec<Step>> {
        let statement =
            "SELECT record FROM steps WHERE job >= $1 AND job < $2 ORDER BY job, run, step";
        self.messages(statement, values![jobs.start, jobs.end])
    }

    pub(crate) fn step(&self, key: StepKey) -> Result<Option<Step>> {
        let statement = "SELECT record FROM steps WHERE job = $1 AND run = $2 AND step = $3";
        Ok(self
            .messages(statement, values![key.job, key.run, key.step])?
            .pop())
    }

    pub(crate) fn last_job(&self) -> Result<u64> {
        Ok(self
            .number("SELECT max(job) FROM runs", values![])?
            .unwrap_or(0))
    }

    /// The lowest job with a run that had not ended before `time`. The sum makes both databases go
    /// by the ends.
    pub(crate) fn first_job_since(&self, time: i64) -> Result<Option<u64>> {
        self.number(
            "SELECT min(job + 0) FROM runs WHERE ended >= $1",
            values![time],
        )
    }

    fn visit(&self, statement: &'static str, values: Vec<Value>, visit: Visitor) -> Result<()> {
        self.database
            .read(statement, values, visit)
            .with_context(|| format!("cannot read {}", self.name))
    }

    fn rows<T>(
        &self,
        statement: &'static str,
        values: Vec<Value>,
        read: impl Fn(&[Value]) -> Result<T>,
    ) -> Result<Vec<T>> {
        let mut rows = Vec::new();
        self.visit(statement, values, &mut |row| {
            read(&row).map(|row| rows.push(row))
        })?;
        Ok(rows)
    }

    fn messages<T: Message + Default>(
        &self,
        statement: &'static str,
        values: Vec<Value>,
    ) -> Result<Vec<T>> {
        self.rows(statement, values, |row| match row {
            [Value::Bytes(message)] => Ok(T::decode(&**message)?),
            _ => bail!("a row is damaged"),
        })
    }

    fn named<T: Message + Default>(
        &self,
        statement: &'static str,
        values: Vec<Value>,
    ) -> Result<Vec<(String, T)>> {
        self.rows(statement, values, |row| match row {
            [Value::Text(name), Value::Bytes(record)] => Ok((name.clone(), T::decode(&**record)?)),
            _ => bail!("a record is damaged"),
        })
    }

    fn specs(&self, statement: &'static str, values: Vec<Value>) -> Result<Vec<(u64, Spec)>> {
        self.rows(statement, values, |row| match row {
            [Value::Number(id), Value::Bytes(spec)] => Ok((*id as u64, Spec::decode(&**spec)?)),
            _ => bail!("a submission is damaged"),
        })
    }

    fn number(&self, statement: &'static str, values: Vec<Value>) -> Result<Option<u64>> {
        let number = |row: &[Value]| {
            Ok(if let [Value::Number(number)] = row {
                Some(*number as u64)
            } else {
                None
            })
        };
        Ok(self.rows(statement, values, number)?.pop().flatten())
    }
}

fn check_version(version: i64) -> Result<()> {
    ensure!(version != 0, "it holds no cluster");
    ensure!(
        version <= VERSION,
        "this ebbtide reads version {VERSION} of its format, not version {version}"
    );
    Ok(())
}

macro_rules! conversions {
    ($($from:ty: $convert:expr;)*) => {$(
        impl From<$from> for Value {
            fn from(value: $from) -> Value {
                let convert: fn($from) -> Value = $convert;
                convert(value)
            }
        }
    )*};
}

conversions! {
    i64: Value::Number;
    u32: |number| Value::Number(number.into());
    u64: |number| Value::Number(number.try_into().unwrap_or(i64::MAX));
    &str: |text| Value::Text(text.into());
    Vec<u8>: Value::Bytes;
    Kind: |kind| Value::from(match kind {
        Kind::Node => "node",
        Kind::NodeToken => "node-token",
        Kind::ApiToken => "api-token",
        Kind::Usage => "usage",
        Kind::Event => "event",
        Kind::NodeEvent => "node-event",
        Kind::Transaction => "transaction",
        Kind::Cluster => "cluster",
    });
}
