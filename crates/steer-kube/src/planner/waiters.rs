//! What can wait for the planner, and how each is held and let go.

use ebbtide_energy::{Duration, Time};
use k8s_openapi::api::core::v1::{PodSpec, PodStatus};
use kube::ResourceExt;
use kube::api::DynamicObject;
use serde::Deserialize;
use serde_json::{Value, json};

use crate::errand::{Errand, Verb};
use crate::names;
use crate::objects::{Amounts, Pod, requests, time_of};
use crate::workload::Workload;

pub(super) const KUEUE: &str = "kueue.x-k8s.io/v1beta2";

#[derive(Clone, Debug, PartialEq)]
pub(crate) struct Waiter {
    pub(super) namespace: String,
    pub(super) name: String,
    pub(super) version: String,
    pub(super) created: Time,
    /// Its own annotation.
    pub(super) delay: Option<String>,
    /// The uid of what it was made for.
    pub(super) owner: Option<String>,
    pub(super) limit: Option<Duration>,
    /// How many pods ask for what.
    pub(super) pods: Vec<(u32, Amounts)>,
    pub(super) kind: Kind,
}

#[derive(Clone, Debug, PartialEq)]
pub(super) enum Kind {
    /// It has the planner's scheduling gate.
    Pod,
    /// It is suspended, and has the planner's label.
    Job,
    /// Kueue's, with the states of its admission checks.
    Workload { checks: Vec<Value>, has_quota: bool },
    /// A Workload that the planner has deactivated, with the time that it was told. That is `None` if
    /// someone has activated it since.
    HeldWorkload { until: Option<String> },
}

/// Any Job, since its pods or its Workload may be what waits.
#[derive(PartialEq)]
pub(crate) struct BatchJob {
    pub(super) delay: Option<String>,
    pub(super) progress: Workload,
    pub(super) waiter: Option<Waiter>,
}

impl BatchJob {
    pub(super) fn read(job: &DynamicObject) -> BatchJob {
        let spec = &job.data["spec"];
        let labels = job.labels();
        // Kueue suspends and resumes its own.
        let waits = spec["suspend"] == true
            && labels.get(names::HOLD).is_some_and(|value| value == "true")
            && !labels.contains_key("kueue.x-k8s.io/queue-name");
        let at_once = spec["parallelism"].as_u64().unwrap_or(1);
        let count = spec["completions"].as_u64().unwrap_or(at_once).min(at_once);
        BatchJob {
            delay: job.annotations().get(names::MAX_DELAY).cloned(),
            progress: Workload::of_job(job),
            waiter: waits.then(|| {
                Waiter::new(
                    job,
                    &spec["activeDeadlineSeconds"],
                    &[(count, &spec["template"])],
                    Kind::Job,
                )
            }),
        }
    }
}

impl Waiter {
    pub(super) fn of_pod(pod: &Pod) -> Waiter {
        Waiter {
            namespace: pod.namespace.clone(),
            name: pod.name.clone(),
            version: pod.version.clone(),
            created: pod.created,
            delay: pod.spec.annotations.get(names::MAX_DELAY).cloned(),
            owner: pod.spec.owner.as_ref().map(|owner| owner.uid.clone()),
            limit: pod.spec.limit,
            pods: vec![(1, pod.spec.requests.clone())],
            kind: Kind::Pod,
        }
    }

    /// `None` if it has been admitted, is over, or has been deactivated by someone else.
    pub(super) fn of_workload(workload: &DynamicObject) -> Option<Waiter> {
        let (spec, status) = (&workload.data["spec"], &workload.data["status"]);
        let is = |condition: &str| {
            let mut all = status["conditions"].as_array().into_iter().flatten();
            all.any(|own| own["type"] == condition && own["status"] == "True")
        };
        let kind = match workload.annotations().get(names::HELD_UNTIL) {
            Some(until) => Kind::HeldWorkload {
                until: (spec["active"] == false).then(|| until.clone()),
            },
            None if spec["active"] == false => return None,
            None => Kind::Workload {
                checks: status["admissionChecks"].as_array()?.clone(),
                has_quota: is("QuotaReserved"),
            },
        };
        let sets = spec["podSets"].as_array()?.iter();
        let sets: Vec<_> = sets
            .map(|set| (set["count"].as_u64().unwrap_or(1), &set["template"]))
            .collect();
        let waits = !is("Admitted") && !is("Finished");
        waits.then(|| Waiter::new(workload, &spec["maximumExecutionTimeSeconds"], &sets, kind))
    }

    fn new(object: &DynamicObject, limit: &Value, sets: &[(u64, &Value)], kind: Kind) -> Waiter {
        let in_templates = sets.iter().find_map(|(_, template)| {
            template["metadata"]["annotations"][names::MAX_DELAY].as_str()
        });
        let limits = sets
            .iter()
            .map(|(_, template)| &template["spec"]["activeDeadlineSeconds"])
            .chain([limit]);
        let pods = sets.iter().filter_map(|&(count, template)| {
            Some((count.try_into().ok()?, requests_of(template)?))
        });
        Waiter {
            namespace: object.namespace().unwrap_or_default(),
            name: object.name_any(),
            version: object.resource_version().unwrap_or_default(),
            created: time_of(object.metadata.creation_timestamp.as_ref()).unwrap_or_default(),
            delay: object
                .annotations()
                .get(names::MAX_DELAY)
                .cloned()
                .or(in_templates.map(String::from)),
            owner: object
                .owner_references()
                .first()
                .map(|owner| owner.uid.clone()),
            limit: limits
                .filter_map(Value::as_i64)
                .min()
                .map(Duration::from_seconds),
            pods: pods.collect(),
            kind,
        }
    }

    /// Whether it is the planner's turn. `own` are the names of its admission checks.
    pub(super) fn waits_for(&self, own: &[&str]) -> bool {
        match &self.kind {
            Kind::Workload { checks, .. } => checks
                .iter()
                .any(|check| is_among(check, own) && check["state"] != "Ready"),
            Kind::Pod | Kind::Job | Kind::HeldWorkload { .. } => true,
        }
    }

    /// Only a Workload needs telling, since it would take quota that others could use. A check's `Retry`
    /// does not free that: Kueue lets a workload keep it for as long as the retry is delayed.
    pub(super) fn hold(&self, release: Time) -> Option<Errand> {
        let release = release.floor(Duration::SECOND).to_string();
        match &self.kind {
            Kind::Pod | Kind::Job => None,
            Kind::HeldWorkload { until } if until.as_ref() == Some(&release) => None,
            Kind::Workload { .. } | Kind::HeldWorkload { .. } => {
                Some(self.deactivate(Some(release)))
            }
        }
    }

    pub(super) fn release(&self, own: &[&str], now: Time) -> Errand {
        match &self.kind {
            Kind::Pod => {
                let gates = json!([{ "name": names::PRICES, "$patch": "delete" }]);
                self.patch(
                    Verb::MergeLists,
                    "v1",
                    "pods",
                    json!({ "spec": { "schedulingGates": gates } }),
                )
            }
            // Without the label, it stays suspended if its owner suspends it again.
            Kind::Job => {
                let patch = json!({ "metadata": { "labels": { names::HOLD: null } }, "spec": { "suspend": false } });
                self.patch(Verb::Merge, "batch/v1", "jobs", patch)
            }
            Kind::HeldWorkload { .. } => self.deactivate(None),
            Kind::Workload { checks, .. } => self.pass_checks(checks, own, now),
        }
    }

    /// Without a time, it is active again.
    fn deactivate(&self, until: Option<String>) -> Errand {
        let patch = json!({ "spec": { "active": until.is_none() }, "metadata": { "annotations": { names::HELD_UNTIL: until } } });
        self.patch(Verb::Merge, KUEUE, "workloads", patch)
    }

    /// The other checks' states are written back as they are.
    fn pass_checks(&self, checks: &[Value], own: &[&str], now: Time) -> Errand {
        let mut checks = checks.to_vec();
        for check in checks.iter_mut().filter(|check| is_among(check, own)) {
            check["state"] = "Ready".into();
            check["message"] = "It need not wait for cheaper electricity.".into();
            check["lastTransitionTime"] = now.floor(Duration::SECOND).to_string().into();
        }
        self.patch(
            Verb::Merge,
            KUEUE,
            "workloads",
            json!({ "status": { "admissionChecks": checks } }),
        )
        .of_status()
    }

    /// It is refused if the object has changed, and the watch then shows how.
    fn patch(&self, verb: Verb, api_version: &str, plural: &str, mut body: Value) -> Errand {
        body["metadata"]["resourceVersion"] = self.version.as_str().into();
        Errand::new(
            verb,
            api_version,
            plural,
            &format!("{}/{}", self.namespace, self.name),
            body,
        )
    }
}

fn is_among(check: &Value, names: &[&str]) -> bool {
    check["name"]
        .as_str()
        .is_some_and(|name| names.contains(&name))
}

/// In a template, a limit without a request has not been made one yet.
fn requests_of(template: &Value) -> Option<Amounts> {
    let mut spec = PodSpec::deserialize(&template["spec"]).ok()?;
    for resources in spec
        .containers
        .iter_mut()
        .filter_map(|own| own.resources.as_mut())
    {
        for (name, limit) in resources.limits.clone().into_iter().flatten() {
            resources
                .requests
                .get_or_insert_default()
                .entry(name)
                .or_insert(limit);
        }
    }
    Some(requests(&spec, &PodStatus::default()))
}
