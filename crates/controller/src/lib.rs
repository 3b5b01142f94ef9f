//! The controller of a live cluster: the I/O around an [`ebbtide_manager::Manager`].
//!
//! One thread, the engine, owns the manager and the store. A server beside it turns calls into
//! events. The engine takes them in batches. A batch changes the state, is followed by one pass and
//! one commit, and only then is anything answered or ordered. So whatever the outside has seen is
//! on disk.

#![cfg(target_os = "linux")]

mod archive;
mod configuration;
mod engine;
mod history;
mod meter;
mod options;
mod purge;
mod reader;
mod search;
mod server;
mod shared;
mod standby;
mod store;
mod turns;
mod wire;

use std::sync::{Arc, mpsc};

use anyhow::{Context, Result};

use ebbtide_protocol::authority::Authority;
use ebbtide_protocol::state_dir::StateDir;
use tokio::signal::unix::{SignalKind, signal};

use configuration::{Configuration, Reading};
use shared::{Event, Shared};
use standby::Standby;
use store::storage;

pub use archive::serve_archive;
pub use configuration::{BadClusterFile, applied_file};
pub use options::Options;
pub use server::Handle;
pub use store::restore::{Restored, restore};
pub use store::storage::{back_up, migrate};

/// Runs until SIGTERM or SIGINT. Jobs run on without it. SIGHUP has it read the cluster file again.
/// `beside` is another server, which lasts for as long.
pub fn run<F: Future<Output = Result<()>>>(
    options: &Options,
    beside: impl FnOnce(Handle) -> F,
) -> Result<()> {
    ebbtide_host::processes::keep_descriptors_from_children()?;
    let (reading, fault) = Reading::first(options)?;
    let folder = options.folder()?;
    let directory = StateDir::open(&options.state, "controller")?;
    let private = directory.subdirectory(storage::PRIVATE, 0o700)?;
    directory.link_commands()?;

    let (events, inbox) = mpsc::channel();
    let configuration = Configuration::new(options, reading, events.clone())?;
    let file = &configuration.site.file;

    let location = storage::locate(&private, options.database.as_deref())?;
    storage::check(&private, &location)?;
    let key = location
        .open()?
        .establish(storage::AUTHORITY, &Authority::new_key()?)?;
    storage::remember(&private, options.database.as_deref())?;
    let shared = Arc::new(Shared {
        authority: Authority::with_key(&key)?,
        name: file.name.clone(),
        cluster_file: std::path::absolute(&options.cluster)?,
        file_fault: Default::default(),
        meter: Default::default(),
        folder,
        location,
        witness: private.join(storage::WITNESS),
        address: options.address(),
        dashboard: options.dashboard.clone(),
        lead: Default::default(),
        roster: Default::default(),
        turns: Default::default(),
        events,
    });
    configuration.apply(&shared);
    if let Some(fault) = fault {
        configuration::note_fault(&shared, fault);
    }
    let node_timeout = file.operation.node_timeout;

    ebbtide_host::block_on(async {
        let mut hang_ups = signal(SignalKind::hangup())?;
        let rereading = async {
            while hang_ups.recv().await.is_some() {
                let _ = shared.events.send(Event::Reconfigure(None));
            }
        };
        let stop = ebbtide_host::termination()?;
        let handle = Handle(shared.clone());

        let served = server::serve(
            options.listen,
            &directory.path,
            node_timeout,
            handle.clone(),
        )?;
        tracing::info!(
            "the controller of {} listens on {}, and its dashboard is {}",
            shared.name,
            options.listen,
            options.dashboard
        );
        let standby = Standby {
            configuration,
            shared: shared.clone(),
            inbox,
            runtime: tokio::runtime::Handle::current(),
        };
        let mut engine = tokio::task::spawn_blocking(move || standby.run());
        tokio::select! {
                   outcome = served => return outcome.context("the server has failed"),
                   outcome = beside(handle) => return outcome.context("the dashboard has failed"),
                   outcome = &mut engine => return outcome?,
                   () = meter::follow(&shared) => unreachable!("it never ends"),
        () = rereading => unreachable!("it never ends"),
                   () = stop => drop(shared.events.send(Event::Stop)),
               }
        engine.await?
    })
}
