//! Lets only one copy apply changes to a cluster, since each would lift the other's holds.
//!
//! On one host, a socket's name does it, which the kernel frees when its owner dies. Between hosts,
//! Slurm is all that the copies share. So each keeps a reservation there, of one node for a minute,
//! too far ahead for any job to meet. Moving it on is the heartbeat.

use std::os::linux::net::SocketAddrExt;
use std::os::unix::net::{SocketAddr, UnixListener, UnixStream};
use std::time::Instant;

use anyhow::{Result, bail};
use ebbtide_energy::{Duration, Time};

use crate::commands::{self, spelled, time};
use crate::settings::Settings;

const PREFIX: &str = "ebbtide_steers_from_";
/// Slurm takes a job without a limit to last a year.
const LEAD: Duration = Duration::from_seconds(1500 * 86_400);
const HEARTBEAT: Duration = Duration::MINUTE;
/// Three heartbeats at the longest interval between cycles, and one to spare.
const LASTS: Duration = Duration::from_seconds(240);

pub(crate) struct Lease {
    cluster: String,
    name: String,
    /// `None` if a user who cannot be steering has taken its name.
    socket: Option<UnixListener>,
    renewed: Option<Instant>,
    is_refused: bool,
}

pub(crate) fn is_lease(reservation: &Settings) -> bool {
    reservation.get("ReservationName").starts_with(PREFIX)
}

impl Lease {
    pub(crate) fn take(settings: &Settings) -> Result<Lease> {
        let [cluster, host, port] =
            ["ClusterName", "SlurmctldHost[0]", "SlurmctldPort"].map(|key| settings.get(key));
        let key: Vec<u8> = format!("ebbtide steers {port} {cluster} {host}")
            .bytes()
            .take(100)
            .collect();
        let address = SocketAddr::from_abstract_name(key)?;
        let socket = UnixListener::bind_addr(&address).ok();
        if socket.is_none() {
            let stream = UnixStream::connect_addr(&address)?;
            stream.set_nonblocking(true)?;
            let holder = tokio::net::UnixStream::from_std(stream)?.peer_cred()?;
            if [0, nix::unistd::geteuid().as_raw()].contains(&holder.uid()) {
                bail!(taken(
                    cluster,
                    &format!("process {} on this machine", holder.pid().unwrap_or(0))
                ));
            }
        }
        socket
            .iter()
            .try_for_each(|socket| socket.set_nonblocking(true))?;
        let name = format!("{PREFIX}{}", ebbtide_host::host_name());
        Ok(Lease {
            cluster: cluster.into(),
            name,
            socket,
            renewed: None,
            is_refused: false,
        })
    }

    /// Fails if another copy applies. Of two that began together, the one whose host's name sorts
    /// first goes on.
    pub(crate) async fn keep(
        &mut self,
        reservations: &[Settings],
        node: &str,
        now: Time,
    ) -> Result<()> {
        // Those that were turned away would otherwise fill the socket's backlog.
        while self
            .socket
            .as_ref()
            .is_some_and(|socket| socket.accept().is_ok())
        {}
        let is_fresh = |lease: &&Settings| {
            time(lease.get("StartTime")).is_some_and(|start| now < start - LEAD + LASTS)
        };
        let (fresh, stale): (Vec<_>, Vec<_>) = reservations
            .iter()
            .filter(|each| is_lease(each))
            .partition(is_fresh);
        let [fresh, stale] = [fresh, stale].map(|leases| {
            leases
                .iter()
                .map(|lease| lease.get("ReservationName"))
                .collect::<Vec<_>>()
        });
        let holds_it = self.renewed.is_some() && fresh.contains(&self.name.as_str());
        let is_rival = |&&name: &&&str| match name == self.name {
            true => self.socket.is_none() && self.renewed.is_none(),
            false => !holds_it || name < self.name.as_str(),
        };
        if let Some(rival) = fresh.iter().find(is_rival) {
            let place = format!(
                "on {}; if that has died, wait {LASTS} or run scontrol delete ReservationName={rival}",
                &rival[PREFIX.len()..]
            );
            bail!(taken(&self.cluster, &place));
        }
        if self
            .renewed
            .is_some_and(|then| then.elapsed().as_secs_f64() < HEARTBEAT.as_seconds())
        {
            return Ok(());
        }
        self.renewed = Some(Instant::now());
        let exists = fresh.iter().chain(&stale).any(|&name| name == self.name);
        for name in stale.into_iter().filter(|&name| name != self.name) {
            delete(name).await;
        }
        let line = format!(
            "ReservationName={} StartTime={} Duration=1",
            self.name,
            spelled(now + LEAD)
        );
        let line = match exists {
            true => format!("update {line}"),
            false => format!("create {line} Nodes={node} Users=root Flags=OVERLAP,IGNORE_JOBS"),
        };
        if let Err(error) = commands::run("scontrol", &line.split(' ').collect::<Vec<_>>()).await
            && !std::mem::replace(&mut self.is_refused, true)
        {
            tracing::warn!(
                "{error}; without the reservation {}, a copy on another machine cannot see this one",
                self.name
            );
        }
        Ok(())
    }

    pub(crate) async fn give_up(self) {
        if self.renewed.is_some() {
            delete(&self.name).await;
        }
    }
}

/// One that stays behind goes stale.
async fn delete(name: &str) {
    let arguments = ["delete".into(), format!("ReservationName={name}")];
    let _ = tokio::time::timeout(
        std::time::Duration::from_secs(5),
        commands::run("scontrol", &arguments),
    )
    .await;
}

fn taken(cluster: &str, place: &str) -> String {
    format!("only one copy may steer {cluster} with --apply, and another does: {place}")
}
