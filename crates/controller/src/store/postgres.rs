//! A store on a PostgreSQL server, which also decides who leads.
//!
//! The leader is the session that holds an advisory lock, and it writes through that session alone.
//! So one that has lost the lock has lost its means to write. It shows that it is alive from a
//! second session, and a standby ends the first when that stops.

use std::cell::{Cell, RefCell};
use std::sync::Arc;
use std::sync::atomic::{AtomicBool, Ordering};
use std::time::Duration;

use anyhow::{Context, Result, anyhow, ensure};
use futures_util::TryStreamExt;
use futures_util::future::join_all;
use rustc_hash::FxHashMap;
use tokio::runtime::Runtime;
use tokio_postgres::config::{SslMode, TargetSessionAttrs};
use tokio_postgres::types::{ToSql, Type};
use tokio_postgres::{Client, Row, Statement};

use super::{Database, SCHEMA, Server, Store, VERSION, Value, Visitor, check_version};

const HEARTBEAT: Duration = Duration::from_millis(400);
/// How long a server may be silent before a connection to it counts as broken.
const PATIENCE: Duration = Duration::from_secs(4);
/// More writes than this are sent on before their commit.
const MOST_UNSENT: usize = 1024;

/// The epoch is never behind the clock, so it also rises when a cluster moves to another database.
const TAKE_THE_LEAD: &str = "
    UPDATE leader SET epoch = greatest(epoch + 1, (extract(epoch FROM clock_timestamp()) * 1000)::bigint),
                      address = $1, seen = clock_timestamp()
    WHERE pg_try_advisory_lock('leader'::regclass::oid::bigint) RETURNING epoch";
const END_A_SILENT_LEADER: &str = "
    SELECT pg_terminate_backend(pid) FROM pg_locks, leader
    WHERE locktype = 'advisory' AND granted AND classid = 0 AND objid = 'leader'::regclass::oid
      AND database = (SELECT oid FROM pg_database WHERE datname = current_database())
      AND seen < clock_timestamp() - interval '2.5 seconds'";

/// A controller's session while it stands by.
pub(crate) struct Candidacy(Session, Server);

pub(crate) enum Election {
    Won {
        store: Store,
        epoch: u64,
    },
    /// The address is that of the last leader, who may be about to be replaced.
    Lost {
        candidacy: Box<Candidacy>,
        leader: String,
    },
}

struct Session {
    client: Client,
    /// It drives the connection while a call waits.
    runtime: Runtime,
    statements: RefCell<FxHashMap<&'static str, Statement>>,
    unsent: RefCell<Vec<(&'static str, Vec<Value>)>>,
    is_in_transaction: Cell<bool>,
    has_failed: Cell<bool>,
    /// Set by its heartbeat, which goes on for as long as the session does.
    is_deposed: Arc<AtomicBool>,
}

impl Server {
    pub(super) fn open(&self, may_create: bool) -> Result<Box<dyn Database>> {
        let session = self.connect()?;
        let exists = || {
            Ok::<_, anyhow::Error>(
                session.first("SELECT to_regclass('leader')::text", Vec::new())?
                    != Some(Value::Null),
            )
        };
        if may_create && !exists()? {
            // Two controllers may start at once.
            session.run("BEGIN; SELECT pg_advisory_xact_lock(0, 7817)")?;
            let schema = SCHEMA
                .replace("BLOB", "BYTEA")
                .replace("INTEGER", "BIGINT")
                .replace(" WITHOUT ROWID", "");
            let leader = "CREATE TABLE leader (version BIGINT, epoch BIGINT, address TEXT, seen TIMESTAMPTZ)";
            if session.first(
                "SELECT count(*) FROM pg_tables WHERE tablename = 'leader' AND schemaname = current_schema()",
                Vec::new(),
            )? == Some(Value::Number(0))
            {
                session.run(&format!(
                    "{schema} {leader}; INSERT INTO leader VALUES ({VERSION}, 0, '', now())"
                ))?;
            }
            session.run("COMMIT")?;
        }
        match exists()?
            .then(|| session.first("SELECT version FROM leader", Vec::new()))
            .transpose()?
            .flatten()
        {
            Some(Value::Number(version)) => check_version(version)?,
            _ => check_version(0)?,
        }
        Ok(Box::new(session))
    }

    /// The store must exist.
    pub(crate) fn stand(&self) -> Result<Box<Candidacy>> {
        let session = self.connect()?;
        // What has been acknowledged must survive a crash of the server, whatever its default.
        session.run("SELECT set_config('synchronous_commit', 'on', false) WHERE current_setting('synchronous_commit') = 'off'")?;
        Ok(Candidacy(session, self.clone()).into())
    }

    fn connect(&self) -> Result<Session> {
        let runtime = tokio::runtime::Builder::new_current_thread()
            .enable_all()
            .build()?;
        let mut config = self.config.clone();
        config
            .application_name("ebbtide")
            .target_session_attrs(TargetSessionAttrs::ReadWrite);
        config.connect_timeout(PATIENCE).tcp_user_timeout(PATIENCE);
        config
            .keepalives_idle(PATIENCE / 2)
            .keepalives_interval(PATIENCE / 4);
        let connected = runtime.block_on(async {
            tokio::time::timeout(4 * PATIENCE, config.connect(self.tls.clone())).await
        });
        let (client, connection) = match connected.context("the server does not answer")? {
            Err(error)
                if config.get_ssl_mode() == SslMode::Require && error.as_db_error().is_none() =>
            {
                let hint = "no connection with verified TLS (sslrootcert=FILE names its authority, and sslmode=disable does without)";
                return Err(error).context(hint);
            }
            outcome => outcome?,
        };
        runtime.spawn(connection);
        Ok(Session {
            client,
            runtime,
            statements: RefCell::default(),
            unsent: RefCell::default(),
            is_in_transaction: Cell::default(),
            has_failed: Cell::default(),
            is_deposed: Arc::default(),
        })
    }
}

impl Candidacy {
    /// Tries once. `address` is where other controllers reach this one.
    pub(crate) fn run(self: Box<Candidacy>, address: &str) -> Result<Election> {
        let Candidacy(session, server) = &*self;
        let Some(Value::Number(epoch)) = session.first(TAKE_THE_LEAD, vec![address.into()])? else {
            session.run(END_A_SILENT_LEADER)?;
            let Some(Value::Text(leader)) =
                session.first("SELECT address FROM leader", Vec::new())?
            else {
                return Err(anyhow!("its table `leader` is damaged"));
            };
            return Ok(Election::Lost {
                candidacy: self,
                leader,
            });
        };
        let name = server.to_string();
        let server = server.clone();
        let is_deposed = Arc::downgrade(&session.is_deposed);
        std::thread::spawn(move || {
            let beat = || {
                let session = server.connect()?;
                session.run("SET synchronous_commit = off")?;
                // One message is one whole transaction, so a process that freezes leaves no row
                // locked.
                let statement = format!(
                    "UPDATE leader SET seen = clock_timestamp() WHERE epoch = {epoch} RETURNING 1"
                );
                while is_deposed.strong_count() > 0 && session.count_rows(&statement)? > 0 {
                    std::thread::sleep(HEARTBEAT);
                }
                anyhow::Ok(())
            };
            let _ = beat();
            is_deposed
                .upgrade()
                .inspect(|flag| flag.store(true, Ordering::Relaxed));
        });
        Ok(Election::Won {
            store: Store::on(Box::new(self.0), name),
            epoch: epoch as u64,
        })
    }
}

impl Session {
    fn run(&self, statements: &str) -> Result<()> {
        Ok(self
            .runtime
            .block_on(self.client.batch_execute(statements))?)
    }

    fn count_rows(&self, statement: &str) -> Result<usize> {
        let messages = self.runtime.block_on(self.client.simple_query(statement))?;
        Ok(messages
            .iter()
            .filter(|message| matches!(message, tokio_postgres::SimpleQueryMessage::Row(_)))
            .count())
    }

    fn first(&self, statement: &'static str, values: Vec<Value>) -> Result<Option<Value>> {
        let mut first = None;
        self.read(statement, values, &mut |row| {
            first = row.into_iter().next();
            Ok(())
        })?;
        Ok(first)
    }

    fn prepared(&self, statement: &'static str) -> Result<Statement> {
        if !self.statements.borrow().contains_key(statement) {
            let prepared = self.runtime.block_on(self.client.prepare(statement))?;
            self.statements.borrow_mut().insert(statement, prepared);
        }
        Ok(self.statements.borrow()[statement].clone())
    }

    /// Sends all the writes before it waits for any, so a batch takes one round trip.
    fn send(&self) -> Result<()> {
        let unsent = self.unsent.take();
        let send = || {
            let statements = unsent
                .iter()
                .map(|(statement, _)| self.prepared(statement))
                .collect::<Result<Vec<_>>>()?;
            let calls = statements
                .iter()
                .zip(&unsent)
                .map(|(statement, (_, values))| {
                    self.client.execute_raw(statement, parameters(values))
                });
            Ok(self
                .runtime
                .block_on(join_all(calls))
                .into_iter()
                .try_for_each(|outcome| outcome.map(drop))?)
        };
        send().inspect_err(|_| self.has_failed.set(true))
    }
}

impl Database for Session {
    fn write(&mut self, statement: &'static str, values: Vec<Value>) -> Result<()> {
        if !self.is_in_transaction.replace(true) {
            self.unsent.get_mut().push(("BEGIN", Vec::new()));
        }
        self.unsent.get_mut().push((statement, values));
        if self.unsent.get_mut().len() > MOST_UNSENT {
            self.send()
        } else {
            Ok(())
        }
    }

    fn read(&self, statement: &'static str, values: Vec<Value>, visit: Visitor) -> Result<()> {
        let mut read = || {
            self.send()?;
            let statement = self.prepared(statement)?;
            let mut rows = Box::pin(
                self.runtime
                    .block_on(self.client.query_raw(&statement, parameters(&values)))?,
            );
            // The visitor may use another database, so it runs outside this runtime.
            while let Some(row) = self.runtime.block_on(rows.try_next())? {
                visit(
                    (0..row.len())
                        .map(|column| value(&row, column))
                        .collect::<Result<_>>()?,
                )?;
            }
            Ok(())
        };
        // An error aborts the transaction, whose COMMIT would then roll it back without a word.
        read().inspect_err(|_| self.has_failed.set(self.is_in_transaction.get()))
    }

    fn finish(&mut self, is_wanted: bool) -> Result<()> {
        let outcome = if is_wanted && !self.has_failed.get() {
            self.unsent.get_mut().push(("COMMIT", Vec::new()));
            self.send()
        } else {
            Err(anyhow!("a statement of the transaction has failed"))
        };
        self.unsent.get_mut().clear();
        self.is_in_transaction.set(false);
        self.has_failed.set(false);
        outcome.inspect_err(|_| drop(self.run("ROLLBACK")))
    }

    fn freeze(&self) -> Result<()> {
        self.run("BEGIN ISOLATION LEVEL REPEATABLE READ READ ONLY")
    }

    fn confirm(&self, asks: bool) -> Result<()> {
        ensure!(
            !self.is_deposed.load(Ordering::Relaxed),
            "its heartbeat has failed, or another controller has taken over"
        );
        if asks { self.run("") } else { Ok(()) }
    }
}

fn parameters(values: &[Value]) -> impl ExactSizeIterator<Item = &(dyn ToSql + Sync)> {
    values.iter().map(|value| -> &(dyn ToSql + Sync) {
        match value {
            Value::Null => &None::<i64>,
            Value::Number(number) => number,
            Value::Text(text) => text,
            Value::Bytes(bytes) => bytes,
        }
    })
}

fn value(row: &Row, column: usize) -> Result<Value> {
    let value = match *row.columns()[column].type_() {
        Type::INT8 => row.try_get::<_, Option<_>>(column)?.map(Value::Number),
        Type::TEXT => row.try_get::<_, Option<_>>(column)?.map(Value::Text),
        _ => row.try_get::<_, Option<_>>(column)?.map(Value::Bytes),
    };
    Ok(value.unwrap_or(Value::Null))
}
