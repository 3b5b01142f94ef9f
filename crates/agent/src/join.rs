//! A machine's membership of a cluster: how it is got with a token, and kept.

use std::fs;
use std::path::Path;
use std::time::{Duration, Instant};

use anyhow::{Context, Result, anyhow, bail};
use ebbtide_protocol::authority;
use ebbtide_protocol::client::is_refusal;
use ebbtide_protocol::messages::agents_client::AgentsClient;
use ebbtide_protocol::messages::{Hardware, JoinRequest};
use ebbtide_protocol::state_dir::{StateDir, write_secret};
use rcgen::{KeyPair, PublicKeyData};
use tonic::transport::{Channel, ClientTlsConfig, Identity};

use crate::Options;

const DIRECTORY: &str = "agent";
const FILE: &str = "membership.toml";
const VERSION: i64 = 1;
const PATIENCE: Duration = Duration::from_secs(10);

/// All that an agent needs to reach its controller.
#[derive(Clone)]
pub struct Membership {
    pub(crate) name: String,
    /// Addresses, with commas between them.
    controller: String,
    /// These three are PEM.
    authority: String,
    certificate: String,
    key: String,
}

/// Whether the agent with this state directory belongs to a cluster.
pub fn has_joined(state: &Path) -> bool {
    state.join(DIRECTORY).join(FILE).exists()
}

/// The name under which it has joined.
pub fn joined_name(state: &Path) -> Result<String> {
    let private = state.join(DIRECTORY);
    let key = authority::key_in(&private.join("node.key"))?;
    Ok(Membership::read(&private.join(FILE), &key)?.name)
}

pub(crate) async fn resume_or_join(
    directory: &StateDir,
    options: &Options,
    hardware: Hardware,
) -> Result<Membership> {
    let private = directory.subdirectory(DIRECTORY, 0o700)?;
    let path = private.join(FILE);
    let key = authority::key_in(&private.join("node.key"))?;
    let earlier = path
        .exists()
        .then(|| Membership::read(&path, &key))
        .transpose()?;
    let controller = options
        .controller
        .clone()
        .or(earlier.as_ref().map(|earlier| earlier.controller.clone()));
    let controller = controller
        .context("this machine has not joined a cluster; give --controller and --token")?;
    let name = options
        .name
        .clone()
        .or(earlier.as_ref().map(|earlier| earlier.name.clone()))
        .unwrap_or_else(ebbtide_host::host_name);
    let membership = match (&options.token, earlier) {
        (Some(token), _) => enrol(&controller, token, &name, hardware, &key).await?,
        (None, Some(earlier)) if earlier.name != name => {
            bail!(
                "it has joined as {}; joining as {name} needs a new --token",
                earlier.name
            )
        }
        (None, Some(earlier)) if earlier.controller == controller => return Ok(earlier),
        (None, Some(earlier)) => Membership {
            controller,
            ..earlier
        },
        (None, None) => bail!(
            "this machine has not joined a cluster; give --token, from `ebbtide token` on the controller"
        ),
    };
    let fields = [
        ("name", &membership.name),
        ("controller", &membership.controller),
        ("authority", &membership.authority),
        ("certificate", &membership.certificate),
    ];
    let mut table: toml::Table = fields
        .into_iter()
        .map(|(key, value)| (key.into(), value.as_str().into()))
        .collect();
    table.insert("version".into(), VERSION.into());
    write_secret(&path, table.to_string().as_bytes())?;
    Ok(membership)
}

/// Trades a token for a certificate. The key never leaves this machine.
pub async fn enrol(
    controller: &str,
    token: &str,
    name: &str,
    hardware: Hardware,
    key: &KeyPair,
) -> Result<Membership> {
    let token = authority::read_token(token)?;
    let begun = Instant::now();
    let authority = authority::pem(&token.authority);
    let mut clients = dial_each(controller, &authority::client(&authority))?;
    let request = JoinRequest {
        secret: token.secret,
        node: name.into(),
        public_key: key.der_bytes().into(),
        hardware: Some(hardware),
    };
    let certificate = loop {
        clients.rotate_left(1);
        match clients[0].join(request.clone()).await {
            Ok(reply) => break authority::pem(&reply.into_inner().certificate),
            Err(status) if is_refusal(&status) => {
                bail!(
                    "the controller refuses to let {name} join: {}",
                    status.message()
                )
            }
            Err(status) if begun.elapsed() > PATIENCE => {
                bail!(
                    "cannot join through {controller}: {}",
                    ebbtide_protocol::cause(&status)
                )
            }
            Err(_) => tokio::time::sleep(Duration::from_millis(200)).await,
        }
    };
    Ok(Membership {
        name: name.into(),
        controller: controller.into(),
        authority,
        certificate,
        key: key.serialize_pem(),
    })
}

impl Membership {
    fn read(path: &Path, key: &KeyPair) -> Result<Membership> {
        let read = || {
            let table: toml::Table = fs::read_to_string(path)?.parse()?;
            if table.get("version").and_then(toml::Value::as_integer) != Some(VERSION) {
                bail!("this ebbtide reads version {VERSION} of its format");
            }
            let text = |key: &str| {
                table
                    .get(key)
                    .and_then(toml::Value::as_str)
                    .map(String::from)
                    .ok_or_else(|| anyhow!("it has no {key}"))
            };
            let name = text("name")?;
            let controller = text("controller")?;
            Ok(Membership {
                name,
                controller,
                authority: text("authority")?,
                certificate: text("certificate")?,
                key: key.serialize_pem(),
            })
        };
        read().with_context(|| format!("cannot read {}", path.display()))
    }

    /// A client for each controller.
    pub fn dial(&self) -> Result<Vec<AgentsClient<Channel>>> {
        dial_each(
            &self.controller,
            &authority::client(&self.authority)
                .identity(Identity::from_pem(&self.certificate, &self.key)),
        )
    }
}

fn dial_each(controllers: &str, tls: &ClientTlsConfig) -> Result<Vec<AgentsClient<Channel>>> {
    controllers
        .split(',')
        .map(|controller| authority::dial(controller.trim(), tls.clone()))
        .collect()
}

/// Journals are not synced, so they can be trusted only within one boot, and while their directory
/// lasts.
pub(crate) fn incarnation(directory: &StateDir) -> Result<String> {
    let path = directory
        .path
        .join(crate::journal::JOURNALS)
        .join("incarnation");
    if !path.exists() {
        write_secret(&path, ebbtide_host::nonce().to_string().as_bytes())?;
    }
    let boot = ebbtide_host::boot_id().context("cannot read this boot's id")?;
    Ok(format!(
        "{boot} {}",
        String::from_utf8_lossy(&fs::read(path)?)
    ))
}
