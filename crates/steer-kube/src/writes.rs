//! All that the scheduler writes: bindings and what they need, evictions, conditions and events.

use std::time::Duration;

use futures_util::future::join_all;
use kube::api::{Patch, PatchParams, PostParams};
use kube::core::Request;
use kube::{Client, Error};
use serde_json::{Value, json};
use tokio::sync::Semaphore;

use crate::errand::Errand;
use crate::objects::Grant;

/// More at once make the API server no faster.
const AT_ONCE: usize = 32;
const TIMEOUT: Duration = Duration::from_secs(35);
const PAUSE: Duration = Duration::from_secs(1);

/// One pod, which a later one of the same name is not.
#[derive(Clone, Debug)]
pub(crate) struct Target {
    pub(crate) namespace: String,
    pub(crate) name: String,
    pub(crate) uid: String,
}

#[derive(Clone, Debug)]
pub(crate) enum Write {
    Bind {
        node: String,
        grant: Grant,
    },
    /// What must be done, in this order, before the pod can be bound there.
    Prepare {
        node: String,
        errands: Vec<Errand>,
    },
    Evict {
        why: String,
    },
    /// A binding that is only ever a dry run.
    Probe {
        node: String,
    },
}

#[derive(Clone, Debug)]
pub(crate) struct Refusal {
    pub(crate) code: u16,
    pub(crate) message: String,
}

#[derive(Debug)]
pub(crate) enum Outcome {
    Done,
    Refused(Refusal),
    /// Another that goes with it would have been refused.
    NotTried,
}

/// Something to tell a pod's owner.
#[derive(Debug)]
pub(crate) struct Remark {
    pub(crate) pod: Target,
    pub(crate) message: String,
    pub(crate) kind: RemarkKind,
}

#[derive(Debug)]
pub(crate) enum RemarkKind {
    /// The reason of its condition, and the version of the pod that this is true of.
    Waits {
        reason: &'static str,
        version: String,
    },
    Scheduled,
    Evicted,
    /// It asks for something that has no effect here.
    NotHonoured,
}

pub(crate) struct Writer<'a> {
    client: &'a Client,
    scheduler_name: &'a str,
    turns: Semaphore,
}

impl<'a> Writer<'a> {
    pub(crate) fn new(client: &'a Client, scheduler_name: &'a str) -> Writer<'a> {
        Writer {
            client,
            scheduler_name,
            turns: Semaphore::new(AT_ONCE),
        }
    }

    /// For any other request, so that those too are not all made at once.
    pub(crate) async fn in_turn<T>(&self, request: impl Future<Output = T>) -> T {
        let _turn = self.turns.acquire().await;
        request.await
    }

    /// Several are first tried as a dry run, so that a refusal seldom leaves half a gang, or half
    /// the room for one.
    pub(crate) async fn all_or_none(
        &self,
        writes: Vec<(Target, Write)>,
    ) -> Vec<(Target, Write, Outcome)> {
        let try_all = |dry_run| {
            join_all(
                writes
                    .iter()
                    .map(move |(pod, write)| self.write(pod, write, dry_run)),
            )
        };
        let mut outcomes = if writes.len() > 1 {
            try_all(true).await
        } else {
            Vec::new()
        };
        if outcomes
            .iter()
            .all(|outcome| matches!(outcome, Outcome::Done))
        {
            outcomes = try_all(false).await;
        } else {
            outcomes
                .iter_mut()
                .filter(|outcome| matches!(outcome, Outcome::Done))
                .for_each(|done| *done = Outcome::NotTried);
        }
        writes
            .into_iter()
            .zip(outcomes)
            .map(|((pod, write), outcome)| (pod, write, outcome))
            .collect()
    }

    pub(crate) async fn run(&self, errand: &Errand) -> Result<(), Refusal> {
        let sent = persist(true, || async {
            self.client
                .request_text(errand.request().map_err(Error::HttpError)?)
                .await
        });
        match self.in_turn(sent).await {
            Err(refusal) if !errand.is_moot(refusal.code) => Err(refusal),
            _ => Ok(()),
        }
    }

    /// For one that nothing waits for. Its object may have gone or changed in the meantime.
    pub(crate) async fn run_or_warn(&self, errand: Errand) {
        if let Err(Refusal { code, message }) = self.run(&errand).await
            && ![404, 409].contains(&code)
        {
            tracing::warn!("cannot write {}: {message}", errand.path);
        }
    }

    async fn write(&self, pod: &Target, write: &Write, dry_run: bool) -> Outcome {
        let mut metadata = json!({ "name": pod.name, "namespace": pod.namespace });
        let is_bind = !matches!(write, Write::Evict { .. });
        let (subresource, body) = match write {
            // One may rest on the last, so they have no dry run.
            Write::Prepare { .. } if dry_run => return Outcome::Done,
            Write::Prepare { errands, .. } => {
                for errand in errands {
                    if let Err(refusal) = self.run(errand).await {
                        return Outcome::Refused(refusal);
                    }
                }
                return Outcome::Done;
            }
            Write::Probe { .. } if !dry_run => return Outcome::Done,
            Write::Bind { node, .. } | Write::Probe { node } => {
                metadata["uid"] = pod.uid.as_str().into();
                // The API server copies these to the pod in the same write.
                if let Write::Bind { grant, .. } = write
                    && !grant.devices.is_empty()
                {
                    metadata["annotations"] = json!(grant.annotations());
                }
                let target = json!({ "kind": "Node", "name": node });
                (
                    "binding",
                    json!({ "apiVersion": "v1", "kind": "Binding", "metadata": metadata, "target": target }),
                )
            }
            Write::Evict { .. } => {
                let options = json!({ "preconditions": { "uid": pod.uid } });
                let body = json!({ "apiVersion": "policy/v1", "kind": "Eviction", "metadata": metadata, "deleteOptions": options });
                ("eviction", body)
            }
        };
        let pods = collection(pod, "pods");
        let options = PostParams {
            dry_run,
            field_manager: None,
        };
        let turn = self.turns.acquire().await;
        // To an eviction, "too many requests" is a disruption budget's refusal.
        let sent = persist(is_bind, || async {
            let request =
                pods.create_subresource(subresource, &pod.name, &options, body.to_string().into());
            self.client
                .request_text(request.map_err(Error::BuildRequest)?)
                .await
        });
        let Err(refusal) = sent.await else {
            return Outcome::Done;
        };
        drop(turn);
        // An earlier try may have worked after all. Then the watch shows that first, and the
        // refusal is moot.
        if [404, 409].contains(&refusal.code) {
            tokio::time::sleep(2 * PAUSE).await;
        }
        Outcome::Refused(refusal)
    }

    /// Tried once. It returns the pod's uid if its condition is still to be set.
    pub(crate) async fn remark(&self, Remark { pod, message, kind }: Remark) -> Option<String> {
        let now = crate::now()
            .floor(ebbtide_energy::Duration::SECOND)
            .to_string();
        let (reason, severity) = match kind {
            RemarkKind::Scheduled => ("Scheduled", "Normal"),
            RemarkKind::Evicted => ("Preempted", "Normal"),
            RemarkKind::NotHonoured => ("NotHonoured", "Warning"),
            RemarkKind::Waits { reason, version } => {
                let condition = json!({ "type": "PodScheduled", "status": "False", "reason": reason, "message": message, "lastTransitionTime": now });
                // The version keeps this off a pod that has been bound since.
                let patch = json!({ "metadata": { "resourceVersion": version }, "status": { "conditions": [condition] } });
                let request = collection(&pod, "pods").patch_subresource(
                    "status",
                    &pod.name,
                    &PatchParams::default(),
                    &Patch::Strategic(patch),
                );
                if !self.send_once(request.ok()).await {
                    return Some(pod.uid);
                }
                ("FailedScheduling", "Warning")
            }
        };
        let event: Value = json!({
            "metadata": { "generateName": format!("{}-", pod.name) },
            "involvedObject": { "apiVersion": "v1", "kind": "Pod", "namespace": pod.namespace, "name": pod.name, "uid": pod.uid },
            "type": severity, "reason": reason, "message": message, "source": { "component": self.scheduler_name },
            "firstTimestamp": now, "lastTimestamp": now, "count": 1,
        });
        self.send_once(
            collection(&pod, "events")
                .create(&PostParams::default(), event.to_string().into())
                .ok(),
        )
        .await;
        None
    }

    async fn send_once(&self, request: Option<http::Request<Vec<u8>>>) -> bool {
        let Some(request) = request else { return false };
        match tokio::time::timeout(TIMEOUT, self.client.request_text(request)).await {
            Ok(Err(Error::Api(status))) if ![404, 409].contains(&status.code) => {
                tracing::warn!("cannot tell a pod's owner: {}", status.message);
                false
            }
            outcome => matches!(outcome, Ok(Ok(_))),
        }
    }
}

fn collection(pod: &Target, plural: &str) -> Request {
    Request::new(format!("/api/v1/namespaces/{}/{plural}", pod.namespace))
}

/// Asks until the API server has said yes or no. If it `waits_out_throttling`, "too many requests"
/// is neither.
pub(crate) async fn persist<T, F: Future<Output = Result<T, Error>>>(
    waits_out_throttling: bool,
    request: impl Fn() -> F,
) -> Result<T, Refusal> {
    loop {
        match tokio::time::timeout(TIMEOUT, request()).await {
            Ok(Ok(answer)) => return Ok(answer),
            Ok(Err(Error::Api(status))) if status.code == 429 && waits_out_throttling => {}
            Ok(Err(Error::Api(status))) if ![502, 503, 504].contains(&status.code) => {
                return Err(Refusal {
                    code: status.code,
                    message: status.message,
                });
            }
            Ok(Err(
                error @ (Error::BuildRequest(_) | Error::HttpError(_) | Error::SerdeError(_)),
            )) => {
                return Err(Refusal {
                    code: 0,
                    message: error.to_string(),
                });
            }
            _ => {}
        }
        tokio::time::sleep(PAUSE).await;
    }
}
