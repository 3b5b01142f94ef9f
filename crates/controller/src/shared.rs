//! What the server shares with the engine, and the events that it sends there.

use std::path::PathBuf;
use std::sync::{RwLock, mpsc};

use ebbtide_energy::{SeriesUpdate, Time, Watts};
use ebbtide_formats::SiteMeter;
use ebbtide_protocol::authority::{Authority, fingerprint};
use ebbtide_protocol::messages::agents_client::AgentsClient;
use ebbtide_protocol::messages::{Caller, Hello, JoinRequest, Order, Reply, report, request};
use rustc_hash::FxHashMap;
use tokio::sync::mpsc::UnboundedSender;
use tokio::sync::{oneshot, watch};
use tonic::Status;
use tonic::transport::Channel;

use crate::store::{Location, Outdated};
use crate::turns::{Turn, Turns};

pub(crate) struct Shared {
    pub(crate) authority: Authority,
    /// The cluster's.
    pub(crate) name: String,
    /// Where the cluster file's own paths begin.
    pub(crate) folder: PathBuf,
    pub(crate) cluster_file: PathBuf,
    /// Why that was refused, while an earlier one is in force.
    pub(crate) file_fault: watch::Sender<Option<String>>,
    pub(crate) meter: watch::Sender<Option<SiteMeter>>,
    pub(crate) location: Location,
    /// The file that counts this controller's commits.
    pub(crate) witness: PathBuf,
    /// Where other controllers reach this one.
    pub(crate) address: String,
    pub(crate) dashboard: String,
    pub(crate) lead: watch::Sender<Lead>,
    pub(crate) roster: Roster,
    pub(crate) turns: Turns,
    pub(crate) events: mpsc::Sender<Event>,
}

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

pub(crate) type Responder<T = Reply> = oneshot::Sender<Result<T, Status>>;

pub(crate) enum Event {
    Request(Caller, Box<request::Kind>, Responder, Turn),
    /// It is answered with the node's certificate.
    Join(JoinRequest, Responder<Vec<u8>>),
    Linked(String, Connection, Hello),
    /// From the node of this name, over the connection with this number. `None` when that has
    /// ended.
    Report(String, u64, Option<report::Kind>),
    /// A power command has ended, or failed as the text says.
    Switched {
        node: String,
        on: bool,
        failure: Option<String>,
    },
    Series(SeriesUpdate),
    /// What the site's meter showed when it was asked.
    Metered(Time, Watts),
    /// The cluster file is to be read again, for this caller or else for a signal.
    Reconfigure(Option<(Caller, Responder)>),
    /// These are in the archive, and can go. It is answered when they have.
    Purge(Outdated, Responder<()>),
    Stop,
}

/// To a node's agent. It ends when this is dropped.
pub(crate) struct Connection {
    /// Tells it from the node's earlier ones, whose last reports may still arrive.
    pub(crate) number: u64,
    pub(crate) orders: UnboundedSender<Result<Order, Status>>,
    /// The controller's, as the node knows it.
    pub(crate) own_address: String,
    /// The node's.
    pub(crate) address: Option<std::net::IpAddr>,
}

/// The node that each certificate speaks for, by its fingerprint. The server reads it for every
/// call.
#[derive(Default)]
pub(crate) struct Roster(RwLock<FxHashMap<Vec<u8>, String>>);

impl Roster {
    pub(crate) fn node_of(&self, certificate: &[u8]) -> Option<String> {
        let names = self.0.read().expect("no thread panics");
        names.get(&fingerprint(certificate)).cloned()
    }

    pub(crate) fn set(&self, records: impl Iterator<Item = (Vec<u8>, String)>) {
        *self.0.write().expect("no thread panics") = records.collect();
    }

    /// The node's earlier certificate no longer counts.
    pub(crate) fn replace(&self, node: &str, earlier: Option<Vec<u8>>, fingerprint: Vec<u8>) {
        let mut names = self.0.write().expect("no thread panics");
        if let Some(earlier) = earlier {
            names.remove(&earlier);
        }
        names.insert(fingerprint, node.into());
    }
}
