//! Which store a state directory uses, and copies between stores.

use std::fs;
use std::path::Path;

use anyhow::{Context, Result, bail, ensure};
use ebbtide_protocol::state_dir::{StateDir, write_secret};

use super::{Election, Kind, Location, Server, Store};

pub(crate) const PRIVATE: &str = "controller";
const FILE: &str = "state.db";
/// It holds the address of a server, which then takes the place of the file.
const POINTER: &str = "database";

/// It counts the commits, apart from the store, so that one that has lost some is noticed.
pub(crate) const WITNESS: &str = "commits";
/// The record of when a backup was taken.
pub(super) const TAKEN: &str = "backup-time";
/// The record of the authority's key, which every cluster has.
pub(crate) const AUTHORITY: &str = "authority";

/// The store of the directory, or the database at `url`.
pub(crate) fn locate(private: &Path, url: Option<&str>) -> Result<Location> {
    let file = private.join(FILE);
    let pointer = private.join(POINTER);
    let remembered = pointer
        .exists()
        .then(|| fs::read_to_string(&pointer))
        .transpose();
    let remembered = remembered.with_context(|| format!("cannot read {}", pointer.display()))?;
    ensure!(
        url.is_none() || remembered.is_some() || !file.exists(),
        "{} holds a cluster; move it to the database with `ebbtide migrate`",
        file.display()
    );
    Ok(match url.or(remembered.as_deref()) {
        Some(url) => Location::Server(Server::at(url)?.into()),
        None => Location::File(file),
    })
}

/// Fails if the directory has had a cluster, and the store does not hold all of it. It changes
/// nothing.
pub(crate) fn check(private: &Path, location: &Location) -> Result<()> {
    let is_known = private.join(WITNESS).exists() || private.join(POINTER).exists();
    if !is_known && !location.has_files() {
        return Ok(());
    }
    let inspect = || {
        let store = location.verified_reader()?;
        let has_key = store.get::<String>(Kind::Cluster, AUTHORITY)?.is_some();
        ensure!(has_key || !is_known, "{location} has been emptied");
        store.check_commits(&private.join(WITNESS))
    };
    inspect().map_err(|error| {
        anyhow::anyhow!(
            "{error:#}\nNothing has been changed, and jobs run on. If the state is damaged, move {} aside and \
             `ebbtide restore` a backup. Before that, `ebbtide backup` saves whatever can still be read.",
            private.display()
        )
    })
}

pub(crate) fn forget_commits(private: &Path) -> Result<()> {
    let file = private.join(WITNESS);
    if file.exists() {
        fs::remove_file(&file).with_context(|| format!("cannot remove {}", file.display()))
    } else {
        Ok(())
    }
}

pub(crate) fn remember(private: &Path, url: Option<&str>) -> Result<()> {
    let pointer = private.join(POINTER);
    let changed = url.filter(|url| fs::read_to_string(&pointer).ok().as_deref() != Some(url));
    changed.map_or(Ok(()), |url| write_secret(&pointer, url.as_bytes()))
}

/// Copies the cluster of a controller's state directory to a new file, as it is at one instant. It
/// may be running.
pub fn back_up(state: &Path, file: &Path) -> Result<()> {
    ensure!(
        !file.exists(),
        "{} exists; remove it or choose another name",
        file.display()
    );
    let private = state.join(PRIVATE);
    let source = locate(&private, None)?.verified_reader()?;
    if let Err(error) = source.check_commits(&private.join(WITNESS)) {
        tracing::warn!("{error:#}; the backup has what is left");
    }
    let stamp = |target: &mut Store| {
        target.put(Kind::Cluster, TAKEN, &ebbtide_host::now());
        Ok(())
    };
    // A backup that was cut short must not look like one.
    let folder = std::path::absolute(file)?.with_file_name("");
    let scratch = tempfile::tempdir_in(&folder)
        .with_context(|| format!("cannot write {}", file.display()))?;
    let draft = scratch.path().join(FILE);
    source.copy_to(&mut Location::File(draft.clone()).open()?, stamp)?;
    Ok(fs::rename(draft, file)?)
}

/// Moves the cluster of a stopped controller from its file to the database at `url`. Returns where
/// the file now is.
pub fn migrate(state: &Path, url: &str) -> Result<std::path::PathBuf> {
    let private = state.join(PRIVATE);
    let source @ Location::File(_) = locate(&private, None)? else {
        bail!("{} already uses PostgreSQL", state.display())
    };
    drop(source.reader()?);
    let _lock = StateDir::open(state, "controller")
        .context("stop the controller first; jobs run on without it")?;
    check(&private, &source)?;
    source.open()?.copy_to(
        &mut take(&Location::Server(Server::at(url)?.into()))?,
        |_| Ok(()),
    )?;
    remember(&private, Some(url))?;
    let kept = private.join("migrated.db");
    fs::rename(private.join(FILE), &kept)?;
    Ok(kept)
}

/// Opens the store so that no controller can use it meanwhile.
pub(crate) fn take(location: &Location) -> Result<Store> {
    let (store, Location::Server(server)) = (location.open()?, location) else {
        return location.open();
    };
    drop(store);
    match server.stand()?.run("")? {
        Election::Won { store, .. } => Ok(store),
        Election::Lost { leader, .. } => bail!("the controller at {leader} is using {location}"),
    }
}
