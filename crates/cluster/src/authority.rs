//! The cluster's own certificate authority, and the tokens by which a machine gets a certificate.

use std::path::Path;

use anyhow::{Context, Result};
use base64::Engine;
use base64::engine::general_purpose::{STANDARD, URL_SAFE_NO_PAD};
use prost::Message;
use rcgen::{
    BasicConstraints, CertificateParams, DnType, ExtendedKeyUsagePurpose, IsCa, Issuer, KeyPair,
    PKCS_ED25519, PublicKeyData, SignatureAlgorithm,
};
use ring::digest::{SHA256, digest};
use ring::rand::SystemRandom;
use tonic::transport::{Certificate, ClientTlsConfig, Identity, ServerTlsConfig};

use crate::protocol::Token;
use crate::state_dir::write_secret;

/// The name in the controller's certificate. It is no address, so the controller can move.
const CONTROLLER: &str = "controller.ebbtide";

pub(crate) struct Authority {
    issuer: Issuer<'static, KeyPair>,
    certificate: Vec<u8>,
}

impl Authority {
    /// Only the key is kept. Signatures with it are deterministic, so the certificate is always the same.
    pub(crate) fn open(directory: &Path) -> Result<Authority> {
        let key = key_in(&directory.join("authority.key"))?;
        let mut params = named("ebbtide");
        params.is_ca = IsCa::Ca(BasicConstraints::Constrained(0));
        let certificate = params.self_signed(&key)?.der().to_vec();
        Ok(Authority { issuer: Issuer::new(params, key), certificate })
    }

    /// A caller without a certificate gets as far as asking to join.
    pub(crate) fn server(&self) -> Result<ServerTlsConfig> {
        let (key, mut params) =
            (KeyPair::generate_for(&PKCS_ED25519)?, CertificateParams::new([CONTROLLER.into()])?);
        params.extended_key_usages = vec![ExtendedKeyUsagePurpose::ServerAuth];
        let identity = Identity::from_pem(params.signed_by(&key, &self.issuer)?.pem(), key.serialize_pem());
        let root = Certificate::from_pem(pem(&self.certificate));
        Ok(ServerTlsConfig::new().identity(identity).client_ca_root(root).client_auth_optional(true))
    }

    pub(crate) fn certify(&self, node: &str, public_key: &[u8]) -> Result<Vec<u8>> {
        let mut params = named(node);
        params.extended_key_usages = vec![ExtendedKeyUsagePurpose::ClientAuth];
        Ok(params.signed_by(&PublicKey(public_key), &self.issuer)?.der().to_vec())
    }

    pub(crate) fn token(&self, secret: &[u8]) -> String {
        URL_SAFE_NO_PAD
            .encode(Token { authority: self.certificate.clone(), secret: secret.into() }.encode_to_vec())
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

pub(crate) fn read_token(text: &str) -> Result<Token> {
    let token = URL_SAFE_NO_PAD.decode(text.trim()).ok().and_then(|bytes| Token::decode(&*bytes).ok());
    let token = token.filter(|token| !token.secret.is_empty() && !token.authority.is_empty());
    token.context("the token is damaged or cut short; copy all that `ebbtide token` prints")
}

/// The key in this file, which is made if there is none.
pub(crate) fn key_in(path: &Path) -> Result<KeyPair> {
    if !path.exists() {
        write_secret(path, KeyPair::generate_for(&PKCS_ED25519)?.serialize_pem().as_bytes())?;
    }
    let cannot = || format!("cannot read the key {}", path.display());
    KeyPair::from_pem(&std::fs::read_to_string(path).with_context(cannot)?).with_context(cannot)
}

/// Trusts only a controller of this authority, which is given as PEM.
pub(crate) fn client(authority: &str) -> ClientTlsConfig {
    ClientTlsConfig::new().ca_certificate(Certificate::from_pem(authority)).domain_name(CONTROLLER)
}

pub(crate) fn pem(certificate: &[u8]) -> String {
    let lines: Vec<String> = certificate.chunks(48).map(|chunk| STANDARD.encode(chunk)).collect();
    format!("-----BEGIN CERTIFICATE-----\n{}\n-----END CERTIFICATE-----\n", lines.join("\n"))
}

pub(crate) fn fingerprint(bytes: &[u8]) -> Vec<u8> {
    digest(&SHA256, bytes).as_ref().into()
}

pub(crate) fn random<const BYTES: usize>() -> [u8; BYTES] {
    let mut bytes = [0; BYTES];
    ring::rand::SecureRandom::fill(&SystemRandom::new(), &mut bytes).expect("the kernel has random numbers");
    bytes
}
