//! Stands by until this controller leads, and again whenever it has lost its database.

use std::sync::Arc;
use std::sync::mpsc::{Receiver, RecvTimeoutError};
use std::time::Duration;

use anyhow::Result;
use ebbtide_energy::Time;

use crate::configuration::{self, Configuration};
use crate::engine::{self, Leader};
use crate::shared::{Event, Lead, Shared};
use crate::store::{Candidacy, Election, Location, Server, Store};

const POLL: Duration = Duration::from_millis(200);

pub(crate) struct Standby {
    pub(crate) configuration: Configuration,
    pub(crate) shared: Arc<Shared>,
    pub(crate) inbox: Receiver<Event>,
    pub(crate) runtime: tokio::runtime::Handle,
}

impl Standby {
    /// Returns when it is told to stop.
    pub(crate) fn run(mut self) -> Result<()> {
        let server = match self.shared.location.clone() {
            Location::Server(server) => server,
            file => return self.lead(file.open()?, ebbtide_host::now() as u64),
        };
        while let Some((store, epoch)) = self.campaign(&server) {
            tracing::info!("this controller leads, in epoch {epoch}");
            match self.lead(store, epoch) {
                Ok(()) => break,
                Err(error) => {
                    tracing::warn!("this controller no longer leads, and jobs run on: {error:#}")
                }
            }
            self.shared.lead.send_replace(Lead::Unknown);
            if !self.idle() {
                break;
            }
        }
        Ok(())
    }

    fn lead(&mut self, mut store: Store, epoch: u64) -> Result<()> {
        store.count_commits_in(&self.shared.witness)?;
        let leader = Leader::recover(
            self.shared.clone(),
            self.configuration.site.clone(),
            store,
            self.configuration.prices.clone(),
            None,
        )?;
        self.shared.lead.send_replace(Lead::Here { epoch });
        engine::run(leader, &self.inbox, &mut self.configuration)
    }

    fn campaign(&mut self, server: &Server) -> Option<(Store, u64)> {
        let mut standing: Option<Box<Candidacy>> = None;
        let mut last_news = String::new();
        loop {
            let candidacy = standing.take().map_or_else(|| server.stand(), Ok);
            let news = match candidacy.and_then(|candidacy| candidacy.run(&self.shared.address)) {
                Ok(Election::Won { store, epoch }) => {
                    self.shared.lead.send_replace(Lead::Unknown);
                    return Some((store, epoch));
                }
                Ok(Election::Lost { candidacy, leader }) => {
                    standing = Some(candidacy);
                    self.follow(&leader);
                    format!("this controller stands by for the one at {leader}")
                }
                Err(error) => format!("cannot reach {server}, and jobs run on: {error:#}"),
            };
            if news != last_news {
                tracing::info!("{news}");
            }
            last_news = news;
            if !self.idle() {
                return None;
            }
        }
    }

    fn follow(&self, leader: &str) {
        let is_known =
            matches!(&*self.shared.lead.borrow(), Lead::There(known, _) if known == leader);
        let _context = self.runtime.enter();
        if !is_known && let Ok(client) = self.shared.authority.dial_peer(leader) {
            self.shared
                .lead
                .send_replace(Lead::There(leader.into(), client));
        }
    }

    /// Waits a moment, and returns whether to go on. A call that is dropped here is made again by
    /// its caller.
    fn idle(&mut self) -> bool {
        loop {
            match self.inbox.recv_timeout(POLL) {
                Ok(Event::Series(series)) => {
                    self.configuration
                        .prices
                        .take_in(series, Time::from_milliseconds(ebbtide_host::now()));
                }
                Ok(Event::Reconfigure(None)) => match self.configuration.read_again() {
                    Ok(new) => {
                        new.apply(&self.shared);
                        self.configuration = new;
                        tracing::info!("the cluster file has been read again");
                    }
                    Err(error) => configuration::note_fault(&self.shared, format!("{error:#}")),
                },
                Ok(Event::Stop) | Err(RecvTimeoutError::Disconnected) => return false,
                Ok(_) => {}
                Err(RecvTimeoutError::Timeout) => return true,
            }
        }
    }
}
