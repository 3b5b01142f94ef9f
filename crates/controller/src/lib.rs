//! The controller of a live cluster: the I/O around an [`ebbtide_manager::Manager`].
//!
//! One thread, the engine, owns the manager and the store. A server beside it turns calls into
//! events. The engine takes them in batches. A batch changes the state, is followed by one pass and
//! one commit, and only then is anything answered or ordered. So whatever the outside has seen is
//! on disk.

#![cfg(target_os = "linux")]

mod engine;
mod history;
mod meter;
mod options;
mod server;
mod shared;
mod standby;
mod store;
mod turns;
mod wire;

use std::sync::{Arc, mpsc};

use anyhow::{Context, Result};
use ebbtide_energy::Time;
use ebbtide_feeds::{Meter, PriceSource};
use ebbtide_protocol::authority::Authority;
use ebbtide_protocol::state_dir::StateDir;

use shared::{Event, Shared};
use standby::Standby;
use store::storage;

pub use options::Options;
pub use server::Handle;
pub use store::restore::{Restored, restore};
pub use store::storage::{back_up, migrate};

/// Runs until SIGTERM or SIGINT. Jobs run on without it. `beside` is another server, which lasts
/// for as long.
pub fn run<F: Future<Output = Result<()>>>(
    options: &Options,
    beside: impl FnOnce(Handle) -> F,
) -> Result<()> {
    ebbtide_host::processes::keep_descriptors_from_children()?;
    let site = options.read_site()?;
    let folder = options.folder()?;
    let directory = StateDir::open(&options.state, "controller")?;
    let private = directory.subdirectory(storage::PRIVATE, 0o700)?;
    directory.link_commands()?;

    let (events, inbox) = mpsc::channel();
    let source = PriceSource {
        site: &site.file,
        folder: &folder,
        file: options.prices.as_deref(),
        cache: &private,
    };
    let sender = events.clone();
    let now = Time::from_milliseconds(ebbtide_host::now());
    let prices = source.follow(now, move |update| {
        sender.send(Event::Series(update)).is_ok()
    })?;

    let location = storage::locate(&private, options.database.as_deref())?;
    storage::check(&private, &location)?;
    let key = location
        .open()?
        .establish(storage::AUTHORITY, &Authority::new_key()?)?;
    storage::remember(&private, options.database.as_deref())?;
    let shared = Arc::new(Shared {
        authority: Authority::with_key(&key)?,
        name: site.file.name.clone(),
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

    ebbtide_host::block_on(async {
        let stop = ebbtide_host::termination()?;
        let handle = Handle(shared.clone());
        let node_timeout = site.file.operation.node_timeout;
        let served = server::serve(
            options.listen,
            &directory.path,
            node_timeout,
            handle.clone(),
        )?;
        tracing::info!(
            "the controller of {} listens on {}, and its dashboard is {}",
            site.file.name,
            options.listen,
            options.dashboard
        );
        let meter = site
            .file
            .operation
            .meter
            .clone()
            .map(|own| Meter::new(own, &shared.folder));
        let metering = meter::follow(meter.transpose()?, &shared);
        let standby = Standby {
            site,
            prices,
            shared: shared.clone(),
            inbox,
            runtime: tokio::runtime::Handle::current(),
        };
        let mut engine = tokio::task::spawn_blocking(move || standby.run());
        tokio::select! {
            outcome = served => return outcome.context("the server has failed"),
            outcome = beside(handle) => return outcome.context("the dashboard has failed"),
            outcome = &mut engine => return outcome?,
            () = metering => unreachable!("it never ends"),
            () = stop => drop(shared.events.send(Event::Stop)),
        }
        engine.await?
    })
}
