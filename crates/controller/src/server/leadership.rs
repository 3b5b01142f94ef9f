//! Stands by until this controller leads, and again whenever it has lost its database.

use std::sync::Arc;
use std::sync::mpsc::{Receiver, RecvTimeoutError};
use std::time::Duration;

use anyhow::Result;
use ebbtide_feeds::KnownPrices;
use ebbtide_protocol::messages::agents_client::AgentsClient;
use tonic::transport::Channel;

use crate::engine::{self, Event};
use crate::site::Site;
use crate::store::{Candidacy, Election, Location, Server, Store};
use crate::{Controller, Surroundings};

const POLL: Duration = Duration::from_millis(200);

/// Who serves calls.
#[derive(Clone, Default)]
pub(crate) enum Lead {
    #[default]
    Unknown,
    Here {
        epoch: u64,
    },
    /// With that controller's address.
    There(String, AgentsClient<Channel>),
}

pub(crate) struct Standby {
    pub(crate) site: Site,
    pub(crate) prices: KnownPrices,
    pub(crate) surroundings: Arc<Surroundings>,
    pub(crate) inbox: Receiver<Event>,
    pub(crate) runtime: tokio::runtime::Handle,
}

impl Standby {
    /// Returns when it is told to stop.
    pub(crate) fn run(mut self) -> Result<()> {
        let server = match self.surroundings.location.clone() {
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
            self.surroundings.lead.send_replace(Lead::Unknown);
            if !self.idle() {
                break;
            }
        }
        Ok(())
    }

    fn lead(&mut self, mut store: Store, epoch: u64) -> Result<()> {
        store.count_commits_in(&self.surroundings.witness)?;
        let controller = Controller::recover(
            self.site.clone(),
            self.prices.clone(),
            store,
            self.surroundings.clone(),
        )?;
        self.surroundings.lead.send_replace(Lead::Here { epoch });
        engine::run(controller, &self.inbox, &mut self.prices)
    }

    fn campaign(&mut self, server: &Server) -> Option<(Store, u64)> {
        let mut standing: Option<Box<Candidacy>> = None;
        let mut last_news = String::new();
        loop {
            let candidacy = standing.take().map_or_else(|| server.stand(), Ok);
            let news =
                match candidacy.and_then(|candidacy| candidacy.run(&self.surroundings.address)) {
                    Ok(Election::Won { store, epoch }) => {
                        self.surroundings.lead.send_replace(Lead::Unknown);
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
            self.idle().then_some(())?;
        }
    }

    fn follow(&self, leader: &str) {
        let is_known =
            matches!(&*self.surroundings.lead.borrow(), Lead::There(known, _) if known == leader);
        let _context = self.runtime.enter();
        if !is_known && let Ok(client) = self.surroundings.authority.dial_peer(leader) {
            self.surroundings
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
                    self.prices
                        .take_in(series, crate::instant(ebbtide_host::now()));
                }
                Ok(Event::Stop) | Err(RecvTimeoutError::Disconnected) => return false,
                Ok(_) => {}
                Err(RecvTimeoutError::Timeout) => return true,
            }
        }
    }
}
