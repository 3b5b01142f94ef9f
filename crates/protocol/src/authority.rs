//! The cluster's own certificate authority, and the tokens by which a machine gets a certificate.

use std::path::Path;
use std::time::Duration;

use anyhow::{Context, Result};
use base64::Engine;
use base64::engine::general_purpose::{STANDARD, URL_SAFE_NO_PAD};
use prost::Message;
use rcgen::{
    BasicConstraints, CertificateParams, DnType, ExtendedKeyUsagePurpose, IsCa, Issuer, KeyPair,
    PKCS_ED25519, PublicKeyData, SignatureAlgorithm,
};
use ring::digest::{SHA256, digest};
use tonic::transport::{
    Certificate, Channel, ClientTlsConfig, Endpoint, Identity, ServerTlsConfig,
};

use crate::messages::Token;
use crate::messages::agents_client::AgentsClient;
use crate::state_dir::write_secret;

/// The name in the controller's certificate. It is no address, so the controller can move.
const CONTROLLER: &str = "controller.ebbtide";
/// A link that has been silent for twice this long is broken.
const KEEPALIVE: Duration = Duration::from_secs(10);

/// A cluster's certificate authority.
pub struct Authority {
    issuer: Issuer<'static, KeyPair>,
    certificate: Vec<u8>,
}

impl Authority {
    /// As PEM.
    pub fn new_key() -> Result<String> {
        Ok(KeyPair::generate_for(&PKCS_ED25519)?.serialize_pem())
    }

    /// Only the key is kept. Signatures with it are deterministic, so the certificate is always the
    /// same.
    pub fn with_key(key: &str) -> Result<Authority> {
        let key = KeyPair::from_pem(key).context("the authority's key is damaged")?;
        let mut params = named("ebbtide");
        params.is_ca = IsCa::Ca(BasicConstraints::Constrained(0));
        let certificate = params.self_signed(&key)?.der().to_vec();
        Ok(Authority {
            issuer: Issuer::new(params, key),
            certificate,
        })
    }

    /// A caller without a certificate gets as far as asking to join.
    pub fn server(&self) -> Result<ServerTlsConfig> {
        let key = KeyPair::generate_for(&PKCS_ED25519)?;
        let mut params = CertificateParams::new([CONTROLLER.into()])?;
        params.extended_key_usages = vec![ExtendedKeyUsagePurpose::ServerAuth];
        let identity = Identity::from_pem(
            params.signed_by(&key, &self.issuer)?.pem(),
            key.serialize_pem(),
        );
        let root = Certificate::from_pem(pem(&self.certificate));
        Ok(ServerTlsConfig::new()
            .identity(identity)
            .client_ca_root(root)
            .client_auth_optional(true))
    }

    /// A node's certificate, as DER.
    pub fn certify(&self, node: &str, public_key: &[u8]) -> Result<Vec<u8>> {
        let mut params = named(node);
        params.extended_key_usages = vec![ExtendedKeyUsagePurpose::ClientAuth];
        Ok(params
            .signed_by(&PublicKey(public_key), &self.issuer)?
            .der()
            .to_vec())
    }

    /// What every controller shows to the one that leads.
    pub fn peer_certificate(&self) -> Result<Vec<u8>> {
        self.certify(CONTROLLER, self.issuer.key().der_bytes())
    }

    /// Connects to another controller of the cluster.
    pub fn dial_peer(&self, address: &str) -> Result<AgentsClient<Channel>> {
        let identity = Identity::from_pem(
            pem(&self.peer_certificate()?),
            self.issuer.key().serialize_pem(),
        );
        dial(address, client(&pem(&self.certificate)).identity(identity))
    }

    /// What a machine needs to join: the authority to trust, and a secret.
    pub fn token(&self, secret: &[u8]) -> String {
        URL_SAFE_NO_PAD.encode(
            Token {
                authority: self.certificate.clone(),
                secret: secret.into(),
            }
            .encode_to_vec(),
        )
    }
}

struct PublicKey<'a>(&'a [u8]);

impl PublicKeyData for PublicKey<'_> {
    fn der_bytes(&self) -> &[u8] {
        self.0
    }

    fn algorithm(&self) -> &'static SignatureAlgorithm {
        &PKCS_ED25519
    }
}

fn named(name: &str) -> CertificateParams {
    let mut params = CertificateParams::default();
    params.distinguished_name.push(DnType::CommonName, name);
    params
}

/// The reverse of [`Authority::token`].
pub fn read_token(text: &str) -> Result<Token> {
    let token = URL_SAFE_NO_PAD
        .decode(text.trim())
        .ok()
        .and_then(|bytes| Token::decode(&*bytes).ok());
    let token = token.filter(|token| !token.secret.is_empty() && !token.authority.is_empty());
    token.context("the token is damaged or cut short; copy all that `ebbtide token` prints")
}

/// The key in this file, which is made if there is none.
pub fn key_in(path: &Path) -> Result<KeyPair> {
    if !path.exists() {
        write_secret(path, Authority::new_key()?.as_bytes())?;
    }
    let cannot = || format!("cannot read the key {}", path.display());
    KeyPair::from_pem(&std::fs::read_to_string(path).with_context(cannot)?).with_context(cannot)
}

/// Trusts only a controller of this authority, which is given as PEM.
pub fn client(authority: &str) -> ClientTlsConfig {
    ClientTlsConfig::new()
        .ca_certificate(Certificate::from_pem(authority))
        .domain_name(CONTROLLER)
}

/// It connects when it is first used, and again whenever the connection has broken.
pub fn dial(controller: &str, tls: ClientTlsConfig) -> Result<AgentsClient<Channel>> {
    let endpoint = Endpoint::from_shared(format!("https://{controller}"))
        .ok()
        .filter(|endpoint| endpoint.uri().port().is_some());
    let endpoint = endpoint.with_context(|| {
        format!("the controller's address `{controller}` is not like HOST:PORT")
    })?;
    let endpoint = endpoint
        .tls_config(tls.timeout(KEEPALIVE))?
        .connect_timeout(Duration::from_secs(3));
    let channel = endpoint
        .http2_keep_alive_interval(KEEPALIVE)
        .keep_alive_timeout(KEEPALIVE)
        .connect_lazy();
    Ok(AgentsClient::new(channel).max_decoding_message_size(usize::MAX))
}

/// A certificate in DER, as PEM.
pub fn pem(certificate: &[u8]) -> String {
    let lines: Vec<String> = certificate
        .chunks(48)
        .map(|chunk| STANDARD.encode(chunk))
        .collect();
    format!(
        "-----BEGIN CERTIFICATE-----\n{}\n-----END CERTIFICATE-----\n",
        lines.join("\n")
    )
}

/// The SHA-256 digest.
pub fn fingerprint(bytes: &[u8]) -> Vec<u8> {
    digest(&SHA256, bytes).as_ref().into()
}
