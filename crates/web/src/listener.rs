//! A socket for a dashboard. Beyond loopback it speaks only TLS, since requests carry tokens.

use std::fs::{self, Permissions};
use std::net::{Ipv4Addr, SocketAddr};
use std::os::unix::fs::PermissionsExt;
use std::path::{Path, PathBuf};
use std::sync::Arc;
use std::time::Duration;

use anyhow::{Context, Result};
use axum::Router;
use ebbtide_protocol::state_dir::write_secret;
use tokio::io::{AsyncReadExt, AsyncWriteExt};
use tokio::net::{TcpListener, TcpStream};
use tokio::task::JoinSet;
use tokio_rustls::TlsAcceptor;
use tokio_rustls::rustls::pki_types::pem::PemObject;
use tokio_rustls::rustls::pki_types::{CertificateDer, PrivateKeyDer};
use tokio_rustls::rustls::{ServerConfig, crypto};
use tokio_rustls::server::TlsStream;

const HANDSHAKE: Duration = Duration::from_secs(10);
/// The first byte of a TLS handshake.
const HELLO: u8 = 0x16;
const USE_TLS: &[u8] =
    b"HTTP/1.1 400 Bad Request\r\nConnection: close\r\n\r\nUse https:// at this address.\n";

/// The files of a server's identity, in PEM.
#[derive(Clone, Debug)]
pub struct Identity {
    /// Its certificate, and then any that lead to an authority.
    pub certificate: PathBuf,
    /// Its private key.
    pub key: PathBuf,
}

/// It is bound, and serves nothing yet.
pub struct Listener {
    socket: std::net::TcpListener,
    address: SocketAddr,
    identity: Option<Identity>,
}

impl Listener {
    /// Without an address it takes the usual port on loopback, or else any.
    pub fn bind(
        address: Option<SocketAddr>,
        usual_port: u16,
        identity: Option<Identity>,
    ) -> Result<Listener> {
        let usual = [usual_port, 0].map(|port| SocketAddr::from((Ipv4Addr::LOCALHOST, port)));
        let socket = match address {
            Some(address) => std::net::TcpListener::bind(address)
                .with_context(|| format!("cannot listen on {address}"))?,
            None => std::net::TcpListener::bind(&usual[..])
                .context("the dashboard cannot listen on loopback; give --http")?,
        };
        socket.set_nonblocking(true)?;
        Ok(Listener {
            address: socket.local_addr()?,
            socket,
            identity,
        })
    }

    /// Its address, for people.
    pub fn url(&self) -> String {
        format!(
            "http{}://{}",
            if self.has_tls() { "s" } else { "" },
            self.address
        )
    }

    /// Whether only this machine can reach it.
    pub fn is_on_loopback(&self) -> bool {
        self.address.ip().is_loopback()
    }

    fn has_tls(&self) -> bool {
        self.identity.is_some() || !self.is_on_loopback()
    }

    /// For ever. If it needs an identity and was given none, it keeps one in `directory`.
    pub(crate) async fn serve(self, routes: Router, directory: &Path) -> Result<()> {
        let has_tls = self.has_tls();
        let socket = TcpListener::from_std(self.socket)?;
        if !has_tls {
            return Ok(axum::serve(socket, routes).await?);
        }
        let identity = match self.identity {
            Some(given) => given,
            None => Identity::kept_in(directory, self.address)?,
        };
        let secured = Secured {
            socket,
            acceptor: identity.acceptor()?,
            handshakes: JoinSet::new(),
        };
        Ok(axum::serve(secured, routes).await?)
    }
}

impl Identity {
    /// It signs itself, since browsers do not take the kind of key that the cluster's authority has.
    fn kept_in(directory: &Path, address: SocketAddr) -> Result<Identity> {
        let own = Identity {
            certificate: directory.join("dashboard.pem"),
            key: directory.join("dashboard.key"),
        };
        if !own.certificate.exists() {
            let mut names = vec![ebbtide_host::host_name(), ebbtide_host::full_host_name()];
            names.extend([
                "localhost".into(),
                "127.0.0.1".into(),
                address.ip().to_string(),
            ]);
            let made = rcgen::generate_simple_self_signed(names)?;
            fs::create_dir_all(directory)?;
            write_secret(&own.key, made.signing_key.serialize_pem().as_bytes())?;
            write_secret(&own.certificate, made.cert.pem().as_bytes())?;
            fs::set_permissions(&own.certificate, Permissions::from_mode(0o644))?;
        }
        tracing::info!(
            "the dashboard's certificate is {}, which it has signed itself",
            own.certificate.display()
        );
        Ok(own)
    }

    fn acceptor(&self) -> Result<TlsAcceptor> {
        let cannot = |path: &Path| format!("cannot read {} as PEM", path.display());
        let chain = CertificateDer::pem_file_iter(&self.certificate)
            .and_then(Iterator::collect)
            .with_context(|| cannot(&self.certificate))?;
        let key = PrivateKeyDer::from_pem_file(&self.key).with_context(|| cannot(&self.key))?;
        #[expect(deprecated, reason = "the other provider needs CMake")]
        let config = ServerConfig::builder_with_provider(crypto::ring::default_provider().into())
            .with_safe_default_protocol_versions()?
            .with_no_client_auth()
            .with_single_cert(chain, key)
            .with_context(|| {
                format!(
                    "{} is no certificate for {}",
                    self.certificate.display(),
                    self.key.display()
                )
            })?;
        Ok(Arc::new(config).into())
    }
}

/// Handshakes go on side by side, so that a slow caller holds up nobody.
struct Secured {
    socket: TcpListener,
    acceptor: TlsAcceptor,
    handshakes: JoinSet<Option<(TlsStream<TcpStream>, SocketAddr)>>,
}

impl axum::serve::Listener for Secured {
    type Io = TlsStream<TcpStream>;
    type Addr = SocketAddr;

    async fn accept(&mut self) -> (Self::Io, SocketAddr) {
        loop {
            tokio::select! {
                (stream, peer) = axum::serve::Listener::accept(&mut self.socket) => {
                    let shaken = tokio::time::timeout(HANDSHAKE, shake_hands(self.acceptor.clone(), stream));
                    self.handshakes.spawn(async move { Some((shaken.await.ok()??, peer)) });
                }
                Some(outcome) = self.handshakes.join_next() => {
                    if let Ok(Some(connection)) = outcome {
                        return connection;
                    }
                }
            }
        }
    }

    fn local_addr(&self) -> std::io::Result<SocketAddr> {
        self.socket.local_addr()
    }
}

async fn shake_hands(acceptor: TlsAcceptor, mut stream: TcpStream) -> Option<TlsStream<TcpStream>> {
    let mut start = [0; 4096];
    stream.peek(&mut start[..1]).await.ok()?;
    if start[0] == HELLO {
        return acceptor.accept(stream).await.ok();
    }
    // Closing with the request unread would reset the connection, and lose the answer.
    let _ = stream.read(&mut start).await;
    let _ = stream.write_all(USE_TLS).await;
    None
}
