//! A PostgreSQL server's address, with libpq's parameters for TLS.
//!
//! The authority's key travels to the database. So one beyond this machine must prove who it is,
//! whatever libpq would settle for, unless the address says `sslmode=disable`.

use std::net::IpAddr;
use std::path::PathBuf;
use std::sync::Arc;

use anyhow::{Context, Result, bail, ensure};
use percent_encoding::percent_decode_str;
use rustls::client::danger::{HandshakeSignatureValid, ServerCertVerified, ServerCertVerifier};
use rustls::client::{verify_server_cert_signed_by_trust_anchor, verify_server_name};
use rustls::crypto::{WebPkiSupportedAlgorithms, verify_tls12_signature, verify_tls13_signature};
use rustls::pki_types::pem::PemObject;
use rustls::pki_types::{CertificateDer, PrivateKeyDer, ServerName, UnixTime};
use rustls::server::ParsedCertificate;
use rustls::{ClientConfig, DigitallySignedStruct, RootCertStore, SignatureScheme};
use tokio_postgres::Config;
use tokio_postgres::config::{Host, SslMode};
use tokio_postgres_rustls::MakeRustlsConnect;

/// The value of `sslrootcert` that stands for the host's own authorities.
const SYSTEM: &str = "system";

/// How to reach a database.
#[derive(Clone)]
pub(crate) struct Server {
    pub(super) config: Config,
    pub(super) tls: MakeRustlsConnect,
}

struct Parameters {
    mode: Option<String>,
    roots: Option<String>,
    certificate: Option<String>,
    key: Option<String>,
}

impl Server {
    /// From a URL.
    pub(crate) fn at(url: &str) -> Result<Server> {
        let (base, query) = url.trim().split_once('?').unwrap_or((url.trim(), ""));
        let mut given = Parameters::from_environment();
        let mut others = Vec::new();
        for parameter in query.split('&').filter(|parameter| !parameter.is_empty()) {
            let (name, value) = parameter.split_once('=').unwrap_or((parameter, ""));
            let value = Some(percent_decode_str(value).decode_utf8_lossy().into_owned());
            match name {
                "sslmode" => given.mode = value,
                "sslrootcert" => given.roots = value,
                "sslcert" => given.certificate = value,
                "sslkey" => given.key = value,
                _ => others.push(parameter),
            }
        }
        let form = "the database's address is not like postgresql://USER:PASSWORD@HOST/NAME";
        ensure!(base.contains("://"), form);
        let mut config: Config = format!("{base}?{}", others.join("&"))
            .parse()
            .context(form)?;
        let (mode, verifier) = given.choose(is_local(&config))?;
        config.ssl_mode(mode);
        Ok(Server {
            config,
            tls: MakeRustlsConnect::new(given.client(verifier)?),
        })
    }
}

/// Without the password.
impl std::fmt::Display for Server {
    fn fmt(&self, formatter: &mut std::fmt::Formatter) -> std::fmt::Result {
        let host = match self.config.get_hosts().first() {
            Some(Host::Tcp(name)) => name.clone(),
            Some(Host::Unix(path)) => path.display().to_string(),
            None => "no host".into(),
        };
        write!(
            formatter,
            "the database {} on {host}",
            self.config.get_dbname().unwrap_or_default()
        )
    }
}

fn is_local(config: &Config) -> bool {
    let is_own = |host: &Host| match host {
        Host::Tcp(name) => {
            name == "localhost" || name.parse().is_ok_and(|own: IpAddr| own.is_loopback())
        }
        Host::Unix(_) => true,
    };
    config.get_hosts().iter().all(is_own) && config.get_hostaddrs().iter().all(IpAddr::is_loopback)
}

fn certificates(path: &str) -> Result<Vec<CertificateDer<'static>>> {
    let all: Result<Vec<_>, _> = CertificateDer::pem_file_iter(path).and_then(Iterator::collect);
    let all = all.with_context(|| format!("cannot read {path}"))?;
    ensure!(!all.is_empty(), "{path} holds no certificate");
    Ok(all)
}

impl Parameters {
    /// Only the address itself can turn TLS off.
    fn from_environment() -> Parameters {
        let variable = |name| std::env::var(name).ok().filter(|value| !value.is_empty());
        Parameters {
            mode: variable("PGSSLMODE").filter(|mode| mode != "disable"),
            roots: variable("PGSSLROOTCERT"),
            certificate: variable("PGSSLCERT"),
            key: variable("PGSSLKEY"),
        }
    }
    fn choose(&self, is_local: bool) -> Result<(SslMode, Verifier)> {
        let needs_no_proof = is_local && self.roots.is_none();
        match self.mode.as_deref() {
            Some("disable") => Ok((SslMode::Disable, Verifier::new(None, false))),
            None if needs_no_proof && self.certificate.is_none() => {
                Ok((SslMode::Disable, Verifier::new(None, false)))
            }
            None | Some("allow" | "prefer") if needs_no_proof => {
                Ok((SslMode::Prefer, Verifier::new(None, false)))
            }
            Some("require") if needs_no_proof => Ok((SslMode::Require, Verifier::new(None, false))),
            Some("verify-ca") => {
                let path = self
                    .roots_file()
                    .context("sslmode=verify-ca needs sslrootcert=FILE")?;
                Ok((
                    SslMode::Require,
                    Verifier::new(Some(certificates(&path)?), false),
                ))
            }
            None | Some("allow" | "prefer" | "require" | "verify-full") => {
                let of_host = || Ok(rustls_native_certs::load_native_certs().certs);
                let roots = self
                    .roots_file()
                    .map_or_else(of_host, |path| certificates(&path))?;
                Ok((SslMode::Require, Verifier::new(Some(roots), true)))
            }
            Some(other) => {
                bail!(
                    "sslmode is disable, allow, prefer, require, verify-ca or verify-full, not `{other}`"
                )
            }
        }
    }

    /// `None` for the host's authorities.
    fn roots_file(&self) -> Option<String> {
        let usual = || {
            let path = PathBuf::from(std::env::var_os("HOME")?).join(".postgresql/root.crt");
            path.exists().then(|| path.to_string_lossy().into_owned())
        };
        self.roots
            .clone()
            .or_else(usual)
            .filter(|path| path != SYSTEM)
    }

    fn client(&self, verifier: Verifier) -> Result<ClientConfig> {
        #[allow(deprecated, reason = "the other provider needs CMake")]
        let builder =
            ClientConfig::builder_with_provider(rustls::crypto::ring::default_provider().into());
        let builder = builder.with_safe_default_protocol_versions()?;
        let builder = builder
            .dangerous()
            .with_custom_certificate_verifier(Arc::new(verifier));
        match (&self.certificate, &self.key) {
            (None, None) => Ok(builder.with_no_client_auth()),
            (Some(certificate), Some(path)) => {
                let key = PrivateKeyDer::from_pem_file(path)
                    .with_context(|| format!("cannot read {path}"))?;
                let client = builder.with_client_auth_cert(certificates(certificate)?, key);
                client.with_context(|| format!("cannot use {certificate} with the key {path}"))
            }
            _ => bail!("the database's address needs both sslcert and sslkey, or neither"),
        }
    }
}

/// rustls checks all or nothing, and libpq's modes lie between.
#[derive(Debug)]
struct Verifier {
    /// Without them, any certificate will do.
    roots: Option<RootCertStore>,
    checks_name: bool,
    algorithms: WebPkiSupportedAlgorithms,
}

impl Verifier {
    fn new(roots: Option<Vec<CertificateDer<'static>>>, checks_name: bool) -> Verifier {
        let store = |certificates| {
            let mut store = RootCertStore::empty();
            store.add_parsable_certificates(certificates);
            store
        };
        #[allow(deprecated, reason = "the other provider needs CMake")]
        let algorithms = rustls::crypto::ring::default_provider().signature_verification_algorithms;
        Verifier {
            roots: roots.map(store),
            checks_name,
            algorithms,
        }
    }
}

impl ServerCertVerifier for Verifier {
    fn verify_server_cert(
        &self,
        own: &CertificateDer,
        intermediates: &[CertificateDer],
        name: &ServerName,
        _: &[u8],
        now: UnixTime,
    ) -> Result<ServerCertVerified, rustls::Error> {
        if let Some(roots) = &self.roots {
            let own = ParsedCertificate::try_from(own)?;
            verify_server_cert_signed_by_trust_anchor(
                &own,
                roots,
                intermediates,
                now,
                self.algorithms.all,
            )?;
            if self.checks_name {
                verify_server_name(&own, name)?;
            }
        }
        Ok(ServerCertVerified::assertion())
    }

    fn verify_tls12_signature(
        &self,
        message: &[u8],
        certificate: &CertificateDer,
        signature: &DigitallySignedStruct,
    ) -> Result<HandshakeSignatureValid, rustls::Error> {
        verify_tls12_signature(message, certificate, signature, &self.algorithms)
    }

    fn verify_tls13_signature(
        &self,
        message: &[u8],
        certificate: &CertificateDer,
        signature: &DigitallySignedStruct,
    ) -> Result<HandshakeSignatureValid, rustls::Error> {
        verify_tls13_signature(message, certificate, signature, &self.algorithms)
    }

    fn supported_verify_schemes(&self) -> Vec<SignatureScheme> {
        self.algorithms.supported_schemes()
    }
}
