//! Who may read, and who is calling.

use std::net::IpAddr;
use std::sync::Arc;

use axum::extract::FromRequestParts;
use axum::http::request::Parts;
use axum::http::uri::Authority;
use axum::http::{StatusCode, header};
use ebbtide_protocol::messages::Caller;
use ebbtide_protocol::messages::request::Kind;

use crate::backend::{Backend, Failure, NOBODY};

/// The owner of the request's token.
pub(crate) struct User(pub(crate) Caller);

/// Any user, or anyone on this machine, who could see as much with `squeue`.
pub(crate) struct Reader;

impl FromRequestParts<Arc<Backend>> for User {
    type Rejection = Failure;

    async fn from_request_parts(
        parts: &mut Parts,
        backend: &Arc<Backend>,
    ) -> Result<User, Failure> {
        let Some(token) = token_of(parts) else {
            return Err(Failure(
                StatusCode::UNAUTHORIZED,
                "this needs a token, from `ebbtide token --api`".into(),
            ));
        };
        Ok(User(
            backend
                .ask(NOBODY, Kind::Authenticate(token.into()))
                .await?
                .caller
                .unwrap_or(NOBODY),
        ))
    }
}

impl FromRequestParts<Arc<Backend>> for Reader {
    type Rejection = Failure;

    async fn from_request_parts(
        parts: &mut Parts,
        backend: &Arc<Backend>,
    ) -> Result<Reader, Failure> {
        if backend.is_on_loopback && seems_local(parts) {
            return Ok(Reader);
        }
        User::from_request_parts(parts, backend)
            .await
            .map(|_| Reader)
    }
}

pub(crate) fn token_of(parts: &Parts) -> Option<&str> {
    let (scheme, token) = parts
        .headers
        .get(header::AUTHORIZATION)?
        .to_str()
        .ok()?
        .split_once(' ')?;
    scheme
        .eq_ignore_ascii_case("bearer")
        .then_some(token.trim())
}

/// A request through a proxy, or from a page whose own name has been pointed at loopback, is not
/// from this machine even if its connection is.
pub(crate) fn seems_local(parts: &Parts) -> bool {
    let host = parts
        .headers
        .get(header::HOST)
        .and_then(|host| Authority::try_from(host.as_bytes()).ok());
    let is_own = |host: &str| {
        host == "localhost"
            || host
                .trim_matches(['[', ']'])
                .parse()
                .is_ok_and(|address: IpAddr| address.is_loopback())
    };
    let is_forwarded = ["forwarded", "x-forwarded-for"]
        .iter()
        .any(|name| parts.headers.contains_key(*name));
    !is_forwarded && host.is_some_and(|host| is_own(host.host()))
}
