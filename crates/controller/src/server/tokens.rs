//! Tokens: one for a machine to join with, and one for each user of the JSON API.

use ebbtide_energy::Duration;
use ebbtide_protocol::authority::fingerprint;
use ebbtide_protocol::messages::{ApiToken, Caller, Grant, Reply};
use itertools::Itertools;
use nix::unistd::User;
use tonic::Status;

use crate::accounting::is_root;
use crate::store::Shelf;
use crate::{Controller, refusal};

const NODE_TOKEN_LIFE: Duration = Duration::DAY;

impl Controller {
    pub(crate) fn new_node_token(&mut self, caller: Caller, node: &str) -> Result<Reply, Status> {
        if !is_root(caller) {
            return Err(Status::permission_denied(
                "only root, or the user who runs the controller, may make a token",
            ));
        }
        let secret: [u8; 24] = ebbtide_host::random();
        let grant = Grant {
            expires: (self.now + NODE_TOKEN_LIFE).milliseconds(),
            node: node.into(),
            ..Grant::default()
        };
        self.store
            .put(Shelf::NodeToken, &hex(&fingerprint(&secret)), &grant);
        Ok(Reply {
            token: self.surroundings.authority.token(&secret),
            ..Reply::default()
        })
    }

    /// The node that a valid token is for, which is empty for any.
    pub(crate) fn node_token(&self, secret: &[u8]) -> anyhow::Result<Option<String>> {
        let grant: Option<Grant> = self
            .store
            .get(Shelf::NodeToken, &hex(&fingerprint(secret)))?;
        Ok(grant
            .filter(|grant| grant.expires > self.now.milliseconds())
            .map(|grant| grant.node))
    }

    pub(crate) fn spend_node_token(&mut self, secret: &[u8]) {
        self.store
            .remove(Shelf::NodeToken, &hex(&fingerprint(secret)));
    }

    /// It replaces the user's earlier one.
    pub(crate) fn new_api_token(
        &mut self,
        caller: Caller,
        request: &ApiToken,
    ) -> Result<Reply, Status> {
        let owner = match request.user.as_str() {
            "" => caller,
            _ if !is_root(caller) => {
                return Err(Status::permission_denied(
                    "only root may make or revoke another user's token",
                ));
            }
            name => {
                let user = User::from_name(name)
                    .ok()
                    .flatten()
                    .ok_or_else(|| refusal(format!("there is no user {name}")))?;
                Caller {
                    uid: user.uid.as_raw(),
                    gid: user.gid.as_raw(),
                }
            }
        };
        self.api_tokens.retain(|_, grant| grant.uid != owner.uid);
        if request.lifetime <= 0 {
            self.store.remove(Shelf::ApiToken, &owner.uid.to_string());
            return Ok(Reply::default());
        }
        let token = hex(&ebbtide_host::random::<24>());
        let expires = self.now.milliseconds().saturating_add(request.lifetime);
        let grant = Grant {
            digest: fingerprint(token.as_bytes()),
            expires,
            uid: owner.uid,
            gid: owner.gid,
            node: String::new(),
        };
        self.store
            .put(Shelf::ApiToken, &owner.uid.to_string(), &grant);
        self.api_tokens.insert(grant.digest.clone(), grant);
        Ok(Reply {
            token,
            ..Reply::default()
        })
    }

    pub(crate) fn authenticate(&self, token: &str) -> Result<Reply, Status> {
        let grant = self
            .api_tokens
            .get(&fingerprint(token.as_bytes()))
            .filter(|grant| grant.expires > self.now.milliseconds());
        let grant = grant
            .ok_or_else(|| Status::unauthenticated("the token is unknown, replaced or expired"))?;
        Ok(Reply {
            caller: Some(Caller {
                uid: grant.uid,
                gid: grant.gid,
            }),
            ..Reply::default()
        })
    }
}

fn hex(bytes: &[u8]) -> String {
    bytes.iter().map(|byte| format!("{byte:02x}")).join("")
}
