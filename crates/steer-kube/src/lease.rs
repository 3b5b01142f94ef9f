//! Elects one leader among the replicas. Only each one's own clock is trusted.

use std::time::Duration;

use anyhow::{Result, bail};
use k8s_openapi::api::coordination::v1::{Lease, LeaseSpec};
use k8s_openapi::apimachinery::pkg::apis::meta::v1::MicroTime;
use kube::api::{ObjectMeta, PostParams};
use kube::{Api, Error};
use tokio::time::{Instant, sleep, timeout, timeout_at};

pub(crate) struct Election {
    api: Api<Lease>,
    name: String,
    identity: String,
    duration: Duration,
    /// The lease as last seen, and since when it has been so.
    seen: Option<(LeaseSpec, Instant)>,
    /// When the last attempt that won it began.
    renewed: Instant,
}

impl Election {
    pub(crate) fn new(api: Api<Lease>, name: &str, duration: Duration) -> Election {
        // In a pod, the host's name is the pod's.
        let host = std::env::var("HOSTNAME").unwrap_or(name.into());
        let identity = format!(
            "{host}_{}_{}",
            std::process::id(),
            crate::now().milliseconds()
        );
        Election {
            api,
            name: name.into(),
            identity,
            duration,
            seen: None,
            renewed: Instant::now(),
        }
    }

    /// Ends when this replica leads. It fails only if the first request shows that it never can.
    pub(crate) async fn win(&mut self) -> Result<()> {
        let mut told = String::new();
        loop {
            let is_first = self.seen.is_none() && told.is_empty();
            let news = match timeout(self.duration, self.attempt()).await {
                Ok(Ok(true)) => return Ok(()),
                Ok(Ok(false)) => "another replica leads, so this one stands by".into(),
                Ok(Err(Error::Api(status)))
                    if is_first && [401, 403, 404, 422].contains(&status.code) =>
                {
                    bail!("cannot take the Lease {}: {}", self.name, status.message)
                }
                Ok(Err(error)) => {
                    format!(
                        "waiting for the API server: {}",
                        crate::failure::cause_of(&error)
                    )
                }
                Err(_) => "waiting for the API server, which does not answer".into(),
            };
            if std::mem::replace(&mut told, news) != told {
                tracing::info!("{told}");
            }
            sleep(self.pause()).await;
        }
    }

    /// Ends when it is no longer safe to act, which is well before another replica may take over.
    pub(crate) async fn keep(&mut self) {
        loop {
            let deadline = self.renewed + self.duration * 2 / 3;
            let renewal = async {
                sleep(self.pause()).await;
                self.attempt().await
            };
            // After a freeze, an answer may be there and yet be too old.
            if matches!(timeout_at(deadline, renewal).await, Err(_) | Ok(Ok(false)))
                || Instant::now() > deadline
            {
                return;
            }
        }
    }

    /// Spares the next leader the wait.
    pub(crate) async fn resign(&self) {
        let resignation = async {
            let mut lease = self.api.get(&self.name).await.ok()?;
            lease
                .spec
                .as_mut()?
                .holder_identity
                .take_if(|holder| *holder == self.identity)?;
            self.api
                .replace(&self.name, &PostParams::default(), &lease)
                .await
                .ok()
        };
        let _ = timeout(Duration::from_secs(2), resignation).await;
    }

    fn pause(&self) -> Duration {
        self.duration / 8
    }

    /// Takes or renews the lease. A write names the version that was read, so of two rivals one
    /// fails.
    async fn attempt(&mut self) -> Result<bool, Error> {
        let began = Instant::now();
        let found = self.api.get_opt(&self.name).await?;
        let metadata = ObjectMeta {
            name: Some(self.name.clone()),
            ..ObjectMeta::default()
        };
        let exists = found.is_some();
        let mut lease = found.unwrap_or(Lease {
            metadata,
            spec: None,
        });
        let spec = lease.spec.get_or_insert_default();
        self.seen.take_if(|(seen, _)| seen != spec);
        let (_, unchanged_since) = self
            .seen
            .get_or_insert_with(|| (spec.clone(), Instant::now()));
        let lasts = Duration::from_secs(
            spec.lease_duration_seconds
                .unwrap_or(0)
                .unsigned_abs()
                .into(),
        );
        let now = Some(MicroTime(k8s_openapi::jiff::Timestamp::now()));
        match spec.holder_identity.as_deref().unwrap_or_default() {
            holder if holder == self.identity => {}
            holder if !holder.is_empty() && unchanged_since.elapsed() < lasts => return Ok(false),
            _ => {
                spec.holder_identity = Some(self.identity.clone());
                spec.acquire_time = now.clone();
                spec.lease_transitions = Some(
                    spec.lease_transitions
                        .map_or(0, |count| count.saturating_add(1)),
                );
            }
        }
        spec.renew_time = now;
        spec.lease_duration_seconds = Some(self.duration.as_secs_f64().ceil() as i32);
        let written = match exists {
            true => {
                self.api
                    .replace(&self.name, &PostParams::default(), &lease)
                    .await
            }
            false => self.api.create(&PostParams::default(), &lease).await,
        };
        written?;
        self.renewed = began;
        Ok(true)
    }
}
