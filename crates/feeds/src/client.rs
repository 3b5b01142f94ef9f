//! One request, with its waits and retries.

use std::cell::Cell;
use std::io::Cursor;
use std::ops::Range;
use std::path::PathBuf;
use std::sync::Arc;

use anyhow::{Context, Result, anyhow, bail};
use ebbtide_energy::{Duration, Time};
use ebbtide_formats::{PriceSeries, ReadOptions, Source, read_prices};
use ureq::Agent;
use ureq::config::ConfigBuilder;
use ureq::tls::{RootCerts, TlsConfig};
use ureq::typestate::AgentScope;

use crate::clock::Clock;
use crate::pace::take_turn;
use crate::service::Service;

const ATTEMPTS: u32 = 5;
/// It doubles with each failure.
const FIRST_BACKOFF: Duration = Duration::SECOND;
/// Past this, it is better to give up and say when to come back.
const LONGEST_WAIT: Duration = Duration::from_seconds(15 * 60);
const TIMEOUT: std::time::Duration = std::time::Duration::from_secs(120);
/// A year of ENTSO-E's quarter hours is about 5 MiB.
const MAX_REPLY_BYTES: u64 = 64 << 20;

pub(crate) struct Client {
    pub(crate) service: Service,
    agent: Agent,
    request_log: PathBuf,
    clock: Box<dyn Clock>,
    requests: Cell<u32>,
}

enum Failure {
    /// With the wait that the service wants, if it is known.
    Passing(String, Option<Duration>),
    Lasting(String),
}

/// For any client of ours: it trusts the system's certificates, and follows no redirect.
pub fn agent_config() -> ConfigBuilder<AgentScope> {
    #[expect(
        deprecated,
        reason = "the other provider needs CMake, and the live system has this one already"
    )]
    let tls = TlsConfig::builder()
        .root_certs(RootCerts::PlatformVerifier)
        .unversioned_rustls_crypto_provider(Arc::new(rustls::crypto::ring::default_provider()));
    Agent::config_builder()
        .tls_config(tls.build())
        .user_agent(concat!("ebbtide/", env!("CARGO_PKG_VERSION")))
        // A redirect could take a token to another host.
        .max_redirects(0)
}

impl Client {
    pub(crate) fn new(service: Service, request_log: PathBuf, clock: Box<dyn Clock>) -> Client {
        let config = agent_config()
            .timeout_global(Some(TIMEOUT))
            .http_status_as_error(false);
        let config = if service.is_loopback {
            config.proxy(None)
        } else {
            config
        };
        Client {
            service,
            agent: config.build().into(),
            request_log,
            clock,
            requests: Cell::new(0),
        }
    }

    pub(crate) fn now(&self) -> Time {
        self.clock.now()
    }

    pub(crate) fn requests(&self) -> u32 {
        self.requests.get()
    }

    /// `None` if the service has no prices for `span`, or no more pages.
    pub(crate) fn get(
        &self,
        span: &Range<Time>,
        page: u32,
        tell: &dyn Fn(&str),
    ) -> Result<Option<PriceSeries>> {
        let name = self.service.name();
        let mut failures = 0;
        loop {
            self.await_turn(tell)?;
            let (cause, wanted) = match self.attempt(span, page) {
                Ok(reply) => return Ok(reply),
                Err(Failure::Lasting(cause)) => bail!("{cause}"),
                Err(Failure::Passing(cause, wanted)) => (cause, wanted),
            };
            let wait = wanted.unwrap_or(FIRST_BACKOFF * (1 << failures));
            failures += 1;
            if failures == ATTEMPTS {
                bail!("{cause}; gave up after {ATTEMPTS} attempts");
            }
            if wait > LONGEST_WAIT {
                bail!("{cause}; {name} asks to be left alone for {wait}");
            }
            tell(&format!("{cause}; trying again in {wait}"));
            self.clock.sleep(wait);
        }
    }

    fn await_turn(&self, tell: &dyn Fn(&str)) -> Result<()> {
        let name = self.service.name();
        let limit @ (most, window) = self.service.rate_limit();
        let unwritable = || anyhow!("cannot write {}", self.request_log.display());
        while let Some(wait) =
            take_turn(&self.request_log, self.now(), limit).with_context(unwritable)?
        {
            let rule = format!("{name} allows {most} requests in {window}");
            let wait = Duration::from_seconds(wait.seconds() + 1);
            if wait > LONGEST_WAIT {
                bail!("{rule}, and they are used up; try again in {wait}");
            }
            tell(&format!("{rule}; waiting {wait}"));
            self.clock.sleep(wait);
        }
        self.requests.set(self.requests.get() + 1);
        Ok(())
    }

    /// A `Retry-After` is seconds or a date.
    fn wait_until(&self, text: &str) -> Option<Duration> {
        let until_date =
            || Some(Time::from(jiff::fmt::rfc2822::parse(text).ok()?.timestamp()) - self.now());
        text.parse::<u32>()
            .ok()
            .map(|seconds| Duration::from_seconds(seconds.into()))
            .or_else(until_date)
            .map(|wait| wait.max(Duration::ZERO))
    }

    fn attempt(&self, span: &Range<Time>, page: u32) -> Result<Option<PriceSeries>, Failure> {
        let service = &self.service;
        let name = self.service.name();
        let broken = |error: ureq::Error| {
            let cause = format!(
                "the request to {name} failed: {}",
                service.without_token(&error.to_string())
            );
            if matches!(error, ureq::Error::BodyExceedsLimit(_)) {
                Failure::Lasting(cause)
            } else {
                Failure::Passing(cause, None)
            }
        };
        let mut reply = self
            .agent
            .get(service.url(span, page))
            .call()
            .map_err(broken)?;
        let body = reply
            .body_mut()
            .with_config()
            .limit(MAX_REPLY_BYTES)
            .read_to_vec()
            .map_err(broken)?;
        let status = reply.status();
        let body = service.without_token(&String::from_utf8_lossy(&body));
        let wanted = reply
            .headers()
            .get("retry-after")
            .and_then(|wait| self.wait_until(wait.to_str().ok()?.trim()));

        let refused = format!("{name} answered {status}");
        let words = excerpt(&body);
        let is_entsoes_refusal = body.contains("Acknowledgement_MarketDocument");
        let is_whole_json = body.trim_start().starts_with('{') && body.trim_end().ends_with('}');
        let read = || {
            read_prices(
                Source::new(&format!("the reply of {name}"), Cursor::new(body.clone()))?,
                &ReadOptions::default(),
            )
        };
        match status.as_u16() {
            429 => Err(Failure::Passing(refused, wanted.or(Some(service.ban())))),
            408 | 500.. => Err(Failure::Passing(refused + &words, wanted)),
            code if service.means_no_prices(code) => Ok(None),
            200..300 if body.trim().is_empty() => Ok(None),
            _ if status.is_success() || is_entsoes_refusal => match read() {
                Ok(series) => Ok(Some(series)),
                Err(error) if error.is_empty_series() => Ok(None),
                Err(error) if is_entsoes_refusal || is_whole_json => {
                    Err(Failure::Lasting(error.to_string()))
                }
                // Such as a page about maintenance, or a reply that a proxy cut off.
                Err(error) => Err(Failure::Passing(error.to_string(), None)),
            },
            401 | 403 if service.has_token() => {
                Err(Failure::Lasting(format!("{refused}; is the token right?")))
            }
            _ => Err(Failure::Lasting(refused + &words)),
        }
    }
}

/// The start of a reply, to follow its status in a message.
fn excerpt(body: &str) -> String {
    let words = body
        .split(|character: char| character.is_whitespace() || character.is_control())
        .filter(|word| !word.is_empty());
    let text: String = words
        .flat_map(|word| " ".chars().chain(word.chars()))
        .take(200)
        .collect();
    if text.is_empty() {
        text
    } else {
        format!(":{text}")
    }
}
