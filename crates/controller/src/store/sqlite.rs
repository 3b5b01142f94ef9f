//! A store in one file. The state directory's lock keeps other controllers out.

use std::path::{Path, PathBuf};

use anyhow::{Context, Result, ensure};
use ebbtide_protocol::state_dir;
use rusqlite::types::{self, ValueRef};
use rusqlite::{Connection, OpenFlags, Params, params_from_iter};

use super::{Database, SCHEMA, VERSION, Value, Visitor, check_version};

/// New jobs are refused with less than this free, so that the ends of running ones can still be
/// written.
const SPARE_BYTES: u64 = 1 << 20;

const SHRINKABLE: &str = "PRAGMA auto_vacuum = INCREMENTAL";
/// Enough to keep up with a purge, and few enough not to hold up a batch.
const PAGES_AT_A_TIME: u32 = 2048;

struct Sqlite {
    connection: Connection,
    path: PathBuf,
}

/// The least size of a page, of which a whole file has a whole number.
const LEAST_PAGE_BYTES: u64 = 512;

/// It gets its name only when it is whole, so a file without the schema is always a damaged one.
fn create(path: &Path) -> Result<()> {
    let draft = path.with_added_extension("new");
    state_dir::private()
        .write(true)
        .create(true)
        .truncate(true)
        .open(&draft)?;
    let schema = format!("{SHRINKABLE}; BEGIN; {SCHEMA} PRAGMA user_version = {VERSION}; COMMIT;");
    Connection::open(&draft)?.execute_batch(&schema)?;
    Ok(std::fs::rename(draft, path)?)
}

pub(super) fn has_log(path: &Path) -> bool {
    let mut log = path.as_os_str().to_owned();
    log.push("-wal");
    std::fs::metadata(log).is_ok_and(|log| log.len() > 0)
}

/// Reads every page, and changes nothing.
pub(super) fn verify(path: &Path) -> Result<()> {
    let length = path
        .metadata()
        .with_context(|| format!("cannot open {}", path.display()))?
        .len();
    let inspect = || {
        // SQLite would take an empty file for a new database, and delete its log.
        ensure!(length > 0, "it is empty");
        let connection = Connection::open_with_flags(path, OpenFlags::SQLITE_OPEN_READ_ONLY)?;
        let verdict: String =
            connection.query_row("PRAGMA quick_check(1)", [], |row| row.get(0))?;
        ensure!(verdict == "ok", "{}", verdict.replace('\n', " "));
        ensure!(
            length.is_multiple_of(LEAST_PAGE_BYTES),
            "it ends within a page"
        );
        Ok(())
    };
    inspect().with_context(|| format!("{} is damaged", path.display()))
}

pub(super) fn open(path: &Path, may_create: bool) -> Result<Box<dyn Database>> {
    if may_create && !path.exists() {
        create(path)?;
    }
    ensure!(path.metadata()?.len() > 0, "it is empty");
    let flags = if may_create {
        OpenFlags::default()
    } else {
        OpenFlags::SQLITE_OPEN_READ_ONLY
    };
    let connection = Connection::open_with_flags(path, flags)?;
    check_version(connection.pragma_query_value(None, "user_version", |row| row.get(0))?)?;
    if may_create {
        // Scripts and environments hold secrets, so what is deleted is overwritten.
        connection.execute_batch(
            "PRAGMA journal_mode = WAL; PRAGMA synchronous = FULL; PRAGMA secure_delete = ON;",
        )?;
        if let Err(error) = make_shrinkable(&connection) {
            tracing::warn!(
                "{} cannot be written anew, and will not shrink: {error}",
                path.display()
            );
        }
    }
    connection.set_prepared_statement_cache_capacity(32);
    Ok(Box::new(Sqlite {
        connection,
        path: path.into(),
    }))
}

/// A file that was made without that is written anew, which also drops what had been deleted in it.
fn make_shrinkable(connection: &Connection) -> rusqlite::Result<()> {
    match connection.pragma_query_value(None, "auto_vacuum", |row| row.get(0))? {
        0 => connection.execute_batch(&format!(
            "{SHRINKABLE}; VACUUM; PRAGMA wal_checkpoint(TRUNCATE)"
        )),
        _ => Ok(()),
    }
}

impl Database for Sqlite {
    fn write(&mut self, statement: &'static str, values: Vec<Value>) -> Result<()> {
        if self.connection.is_autocommit() {
            self.connection.execute_batch("BEGIN")?;
        }
        Ok(self
            .connection
            .prepare_cached(statement)?
            .execute(parameters(values))
            .map(drop)?)
    }

    fn read(&self, statement: &'static str, values: Vec<Value>, visit: Visitor) -> Result<()> {
        let mut query = self.connection.prepare_cached(statement)?;
        let columns = query.column_count();
        let mut rows = query.query(parameters(values))?;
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
        let outcome = if is_wanted {
            self.connection.execute_batch("COMMIT")
        } else {
            Ok(())
        };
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
            disk.blocks() == 0
                || disk.blocks_available().saturating_mul(disk.fragment_size()) >= SPARE_BYTES
        })
    }

    /// The log still has earlier versions of pages, so it is emptied last.
    fn compact(&self) -> Result<bool> {
        let connection = &self.connection;
        connection.pragma(None, "incremental_vacuum", PAGES_AT_A_TIME, |_| Ok(()))?;
        let free: i64 = connection.pragma_query_value(None, "freelist_count", |row| row.get(0))?;
        if free > 0 {
            return Ok(false);
        }
        let patience: u32 =
            connection.pragma_query_value(None, "busy_timeout", |row| row.get(0))?;
        connection.pragma_update(None, "busy_timeout", 0)?;
        let is_busy = connection.query_row("PRAGMA wal_checkpoint(TRUNCATE)", [], |row| {
            row.get::<_, bool>(0)
        });
        connection.pragma_update(None, "busy_timeout", patience)?;
        ensure!(!is_busy?, "it is being read");
        Ok(true)
    }

    /// The log can be written again from its start once the database has taken it in.
    fn tidy(&self) {
        let _ = self
            .connection
            .execute_batch("PRAGMA wal_checkpoint(TRUNCATE)");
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
