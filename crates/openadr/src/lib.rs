//! Takes the grid's events from a utility's OpenADR 3.1 server. `docs/guides/grid.md` is the manual.
//!
//! In that standard's words this is a VEN, and the server a VTN. Each poll compares the server's events
//! with the controller's, so a restart or an outage on either side needs no recovery of its own.

#![cfg(all(target_os = "linux", feature = "ven"))]

mod announcer;
mod event_file;
mod limits;
mod server;

use std::collections::BTreeSet;
use std::path::PathBuf;

use anyhow::Result;
use ebbtide_energy::{Duration, Time};

use announcer::Announcer;
use server::Server;

/// What to follow, and where to pass it on.
pub struct Options {
    /// The server's, up to where its paths like `events` begin.
    pub url: String,
    /// Where tokens come from, if not from `auth/token` there.
    pub token_url: Option<String>,
    /// As the utility has given it.
    pub client_id: String,
    /// Likewise.
    pub client_secret: String,
    /// The name of the program that the site takes part in.
    pub program: String,
    /// Unless there are none, only events for any of these count.
    pub targets: Vec<String>,
    /// The cut that each level of a `SIMPLE` signal asks for, from level 1 on.
    pub levels: Vec<f64>,
    /// The time between polls.
    pub interval: Duration,
    /// Set to write the events into this file for steering, and not to tell a controller.
    pub file: Option<PathBuf>,
}

/// Two of the binary's TLS libraries bring a provider each with this client, and then neither is the
/// default. So this must come before any connection.
pub fn choose_tls_provider() {
    #[allow(deprecated, reason = "it is the one that all other connections use")]
    let _ = rustls::crypto::ring::default_provider().install_default();
}

/// Runs until SIGTERM or SIGINT. The events that have been passed on stay in force.
pub async fn follow(options: &Options) -> Result<()> {
    let termination = ebbtide_host::termination()?;
    let mut follower = Follower {
        options,
        server: Server::new(options)?,
        outlet: match &options.file {
            Some(path) => Outlet::File(path.clone()),
            None => Outlet::Controller(Announcer::new(options)?.into()),
        },
        complaints: BTreeSet::new(),
    };
    tracing::info!("following the program {:?}", options.program);
    let polls = async {
        loop {
            follower.poll().await;
            tokio::time::sleep(std::time::Duration::from_secs_f64(
                options.interval.as_seconds(),
            ))
            .await;
        }
    };
    tokio::select! {
        () = polls => unreachable!("it never ends"),
        () = termination => Ok(()),
    }
}

enum Outlet {
    Controller(Box<Announcer>),
    File(PathBuf),
}

struct Follower<'a> {
    options: &'a Options,
    server: Server<'a>,
    outlet: Outlet,
    /// Those of the last poll. Each is logged only as it first comes up.
    complaints: BTreeSet<String>,
}

impl Follower<'_> {
    async fn poll(&mut self) {
        let mut complaints = BTreeSet::new();
        if let Err(error) = self.pass_on(&mut complaints).await {
            complaints.insert(format!("{error:#}; the events stay as they were"));
        }
        for complaint in complaints.difference(&self.complaints) {
            tracing::warn!("{complaint}");
        }
        if complaints.is_empty() && !self.complaints.is_empty() {
            tracing::info!("all is well again");
        }
        self.complaints = complaints;
    }

    async fn pass_on(&mut self, complaints: &mut BTreeSet<String>) -> Result<()> {
        let (program, events) = self.server.events().await?;
        let now = Time::from_milliseconds(ebbtide_host::now());
        let mut wanted = Vec::new();
        for event in &events {
            let created = Time::from_milliseconds(event.created_date_time().timestamp_millis());
            let descriptors = program.payload_descriptors.as_deref().unwrap_or_default();
            match limits::of(
                event.content(),
                created,
                descriptors,
                &self.options.levels,
                now,
            ) {
                Ok(limits) => wanted.extend(limits.into_iter().map(|limit| (event, limit))),
                Err(cause) => drop(
                    complaints.insert(format!("event {} is not answered: {cause}", event.id())),
                ),
            }
        }
        wanted.sort_by_key(|(_, limit)| limit.during.start);
        match &mut self.outlet {
            Outlet::File(path) => event_file::write(path, wanted.iter().map(|(_, limit)| limit)),
            Outlet::Controller(announcer) => announcer.follow(&events, &wanted, complaints).await,
        }
    }
}
