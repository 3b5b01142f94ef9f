//! A store in one file. The state directory's lock keeps other controllers out.

use std::path::{Path, PathBuf};

use anyhow::Result;
use rusqlite::types::{self, ValueRef};
use rusqlite::{Connection, OpenFlags, Params, params_from_iter};

use super::{Database, SCHEMA, VERSION, Value, Visitor, check_version};
use crate::state_dir;

/// New jobs are refused with less than this free, so that the ends of running ones can still be written.
const SPARE_BYTES: u64 = 1 << 20;

struct Sqlite {
    connection: Connection,
    path: PathBuf,
}

pub(super) fn open(path: &Path, may_create: bool) -> Result<Box<dyn Database>> {
    // Only a new file is opened here, since closing one would drop this process's locks on it.
    if !path.exists() {
        state_dir::private().write(true).create_new(may_create).open(path)?;
    }
    let flags = if may_create { OpenFlags::default() } else { OpenFlags::SQLITE_OPEN_READ_ONLY };
    let connection = Connection::open_with_flags(path, flags)?;
    let version = connection.pragma_query_value(None, "user_version", |row| row.get(0))?;
    check_version(if may_create { VERSION.max(version) } else { version })?;
    if may_create {
        connection.execute_batch("PRAGMA journal_mode = WAL; PRAGMA synchronous = FULL;")?;
    }
    if version == 0 {
        connection.execute_batch(&format!("BEGIN; {SCHEMA} PRAGMA user_version = {VERSION}; COMMIT;"))?;
    }
    connection.set_prepared_statement_cache_capacity(32);
    Ok(Box::new(Sqlite { connection, path: path.into() }))
}

impl Database for Sqlite {
    fn write(&mut self, statement: &'static str, values: Vec<Value>) -> Result<()> {
        if self.connection.is_autocommit() {
            self.connection.execute_batch("BEGIN")?;
        }
        Ok(self.connection.prepare_cached(statement)?.execute(parameters(values)).map(drop)?)
    }

    fn read(&self, statement: &'static str, values: Vec<Value>, visit: Visitor) -> Result<()> {
        let mut query = self.connection.prepare_cached(statement)?;
        let (columns, mut rows) = (query.column_count(), query.query(parameters(values))?);
        while let Some(row) = rows.next()? {
            let value = |column| match row.get_ref_unwrap(column) {
                ValueRef::Integer(number) => Value::Number(number),
                ValueRef::Text(text) => Value::Text(String::from_utf8_lossy(text).into()),
                ValueRef::Blob(bytes) => Value::Bytes(bytes.into()),
                ValueRef::Null | ValueRef::Real(_) => Value::Null,
            };
            visit((0..columns).map(value).collect())?;
        }
        Ok(())
    }

    fn finish(&mut self, is_wanted: bool) -> Result<()> {
        let outcome = if is_wanted { self.connection.execute_batch("COMMIT") } else { Ok(()) };
        if !self.connection.is_autocommit() {
            self.connection.execute_batch("ROLLBACK")?;
        }
        Ok(outcome?)
    }

    fn freeze(&self) -> Result<()> {
        Ok(self.connection.execute_batch("BEGIN")?)
    }

    fn has_room(&self) -> bool {
        nix::sys::statvfs::statvfs(&self.path).map_or(true, |disk| {
            disk.blocks() == 0 || disk.blocks_available().saturating_mul(disk.fragment_size()) >= SPARE_BYTES
        })
    }

    /// The log can be written again from its start once the database has taken it in.
    fn tidy(&self) {
        let _ = self.connection.execute_batch("PRAGMA wal_checkpoint(TRUNCATE)");
    }
}

fn parameters(values: Vec<Value>) -> impl Params {
    params_from_iter(values.into_iter().map(|value| match value {
        Value::Null => types::Value::Null,
        Value::Number(number) => types::Value::Integer(number),
        Value::Text(text) => types::Value::Text(text),
        Value::Bytes(bytes) => types::Value::Blob(bytes),
    }))
}
