//! Answers commands from a file of the archive, or from a backup, as a controller would from its store.

use std::path::Path;

use anyhow::Result;
use ebbtide_protocol::gateway::{self, Backend};
use ebbtide_protocol::messages::{Caller, Reply, Request};
use tonic::Status;

use crate::reader;
use crate::store::Location;

#[derive(Clone)]
struct Archive(Location);

/// Opens a socket in `directory` now, and serves it when the future is polled.
pub fn serve_archive(
    file: &Path,
    directory: &Path,
) -> Result<impl Future<Output = Result<()>> + use<>> {
    let location = Location::File(file.into());
    location.reader()?;
    gateway::serve(directory, Archive(location))
}

impl Backend for Archive {
    /// It has no queue, no nodes and no accounts.
    async fn call(&self, _: Caller, request: Request) -> Result<Reply, Status> {
        use ebbtide_protocol::messages::request::Kind::{Accounts, Cluster, Queue};
        match request.kind {
            Some(kind) if reader::serves(&kind) => {
                reader::answer(self.0.clone(), "archive".into(), kind, Vec::new()).await
            }
            Some(Accounts(_) | Cluster(_) | Queue(_)) => Ok(Reply::default()),
            _ => Err(Status::failed_precondition(
                "an archive only answers questions about the past",
            )),
        }
    }
}
