//! Where a dashboard listens. The comments on its arguments are their help text.

use std::ffi::OsString;
use std::net::SocketAddr;
use std::path::PathBuf;

use anyhow::Result;
use clap::Args;
use ebbtide_web::{Identity, Listener};

#[derive(Args, Clone, Debug)]
pub(crate) struct Serving {
    /// Where the dashboard, the metrics and the JSON API listen. Beyond loopback they use TLS, and
    /// even reading needs a token [default: 127.0.0.1:7818, or 7819 for steering, or any port there]
    #[arg(long, value_name = "ADDRESS")]
    pub(crate) http: Option<SocketAddr>,
    /// Their certificate, in PEM [default: one that is made and signed here]
    #[arg(long, value_name = "FILE", requires = "tls_key")]
    tls_certificate: Option<PathBuf>,
    /// Its key
    #[arg(long, value_name = "FILE", requires = "tls_certificate")]
    tls_key: Option<PathBuf>,
}

impl Serving {
    pub(crate) fn bind(self, usual_port: u16) -> Result<Listener> {
        let files = self.tls_certificate.zip(self.tls_key);
        let identity = files.map(|(certificate, key)| Identity { certificate, key });
        Listener::bind(self.http, usual_port, identity)
    }

    /// The same for another daemon.
    pub(crate) fn words(&self) -> Vec<OsString> {
        let files = [
            ("--tls-certificate", &self.tls_certificate),
            ("--tls-key", &self.tls_key),
        ];
        let files = files
            .into_iter()
            .filter_map(|(name, path)| Some([name.into(), path.clone()?.into()]));
        let address = self.http.map(|own| format!("--http={own}").into());
        files.flatten().chain(address).collect()
    }
}
