//! Tokens: one for a machine to join with, and one for each user of the JSON API. Only their
//! digests are kept.

use anyhow::Result;
use ebbtide_energy::{Duration, Time};
use ebbtide_manager::JoinToken;
use ebbtide_manager::model::Caller;
use ebbtide_protocol::authority::fingerprint;
use ebbtide_protocol::messages::{self as wire, ApiToken, Grant};
use nix::unistd::User;
use rustc_hash::FxHashMap;
use tonic::Status;

use crate::store::{Kind, Store};

const NODE_TOKEN_LIFE: Duration = Duration::DAY;

/// Returns the secret. It is for the node of that name, or for any if that is empty.
pub(super) fn issue_for_node(
    store: &mut Store,
    now: Time,
    caller: &Caller,
    node: String,
) -> Result<[u8; 24], Status> {
    if !caller.is_root {
        return Err(Status::permission_denied(
            "only root, or the user who runs the controller, may make a token",
        ));
    }
    let secret = ebbtide_host::random();
    let expires = (now + NODE_TOKEN_LIFE).milliseconds();
    store.put(
        Kind::NodeToken,
        &record_name(&secret),
        &Grant {
            expires,
            node,
            ..Grant::default()
        },
    );
    Ok(secret)
}

pub(super) fn for_node(store: &Store, now: Time, secret: &[u8]) -> Result<JoinToken> {
    let grant: Option<Grant> = store.get(Kind::NodeToken, &record_name(secret))?;
    Ok(
        match grant.filter(|grant| grant.expires > now.milliseconds()) {
            None => JoinToken::Invalid,
            Some(grant) if grant.node.is_empty() => JoinToken::ForAnyNode,
            Some(grant) => JoinToken::For(grant.node),
        },
    )
}

pub(super) fn spend(store: &mut Store, secret: &[u8]) {
    store.remove(Kind::NodeToken, &record_name(secret));
}

fn record_name(secret: &[u8]) -> String {
    hex::encode(fingerprint(secret))
}

/// Those of the JSON API, by digest.
pub(super) struct Tokens(FxHashMap<Vec<u8>, Grant>);

impl Tokens {
    pub(super) fn load(store: &Store) -> Result<Tokens> {
        let grants = store.all::<Grant>(Kind::ApiToken)?.into_iter();
        Ok(Tokens(
            grants
                .map(|(_, grant)| (grant.digest.clone(), grant))
                .collect(),
        ))
    }

    /// Revokes the user's token, and returns a new one unless that is all that was asked.
    pub(super) fn replace(
        &mut self,
        store: &mut Store,
        now: Time,
        caller: &Caller,
        request: &ApiToken,
    ) -> Result<Option<String>, Status> {
        let (uid, gid) = match request.user.as_str() {
            "" => (caller.uid, caller.gid),
            _ if !caller.is_root => {
                return Err(Status::permission_denied(
                    "only root may make or revoke another user's token",
                ));
            }
            name => match User::from_name(name) {
                Ok(Some(user)) => (user.uid.as_raw(), user.gid.as_raw()),
                _ => {
                    return Err(Status::failed_precondition(format!(
                        "there is no user {name}"
                    )));
                }
            },
        };
        self.0.retain(|_, grant| grant.uid != uid);
        if request.lifetime <= 0 {
            store.remove(Kind::ApiToken, &uid.to_string());
            return Ok(None);
        }
        let token = hex::encode(ebbtide_host::random::<24>());
        let grant = Grant {
            digest: fingerprint(token.as_bytes()),
            expires: now.milliseconds().saturating_add(request.lifetime),
            uid,
            gid,
            node: String::new(),
        };
        store.put(Kind::ApiToken, &uid.to_string(), &grant);
        self.0.insert(grant.digest.clone(), grant);
        Ok(Some(token))
    }

    pub(super) fn owner(&self, now: Time, token: &str) -> Result<wire::Caller, Status> {
        match self.0.get(&fingerprint(token.as_bytes())) {
            Some(&Grant {
                uid, gid, expires, ..
            }) if expires > now.milliseconds() => Ok(wire::Caller { uid, gid }),
            _ => Err(Status::unauthenticated(
                "the token is unknown, replaced or expired",
            )),
        }
    }
}
