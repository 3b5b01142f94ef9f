//! What a pod inherits from the objects that own it, and whether they make it part of a gang.

mod roles;

use std::sync::Arc;

use ebbtide_energy::{Duration, Time};
use kube::api::{ApiResource, DynamicObject, GroupVersionKind};
use kube::{Api, Client};
use serde_json::Value;

use self::roles::count;
use crate::names;
use crate::objects::{Labels, Owner, Pod, time_of};
use crate::writes::{Refusal, persist};

pub(crate) use roles::Roles;

/// The kinds that are read, by their groups. The role in `deploy/kubernetes` lists the same.
const KINDS: [(&str, &[&str]); 6] = [
    ("apps", &["ReplicaSet", "Deployment", "StatefulSet"]),
    ("batch", &["Job", "CronJob"]),
    (
        KUBEFLOW,
        &["PyTorchJob", "TFJob", "MPIJob", "XGBoostJob", "JAXJob"],
    ),
    ("ray.io", &["RayCluster", "RayJob", "RayService"]),
    ("jobset.x-k8s.io", &["JobSet"]),
    ("leaderworkerset.x-k8s.io", &["LeaderWorkerSet"]),
];
const KUBEFLOW: &str = "kubeflow.org";
/// Owners may form a cycle.
const LONGEST_CHAIN: usize = 4;

#[derive(Debug, PartialEq)]
pub(crate) struct Workload {
    /// Of all its owners. A higher one's go first.
    pub(crate) labels: Labels,
    pub(crate) annotations: Labels,
    /// The uid of the owner whose pods are one job, with how many must run together.
    pub(crate) gang: Option<(String, u32)>,
    /// How that gang is divided, if its owner says.
    pub(crate) roles: Option<Arc<Roles>>,
    /// Whether it is a Deployment, which KAI takes for inference.
    pub(crate) is_service: bool,
    /// When its `activeDeadlineSeconds` make it fail.
    pub(crate) deadline: Option<Time>,
    /// How many of its pods must run one after another.
    pub(crate) waves: u32,
    /// How many of its pods had succeeded when it was read.
    pub(crate) succeeded: u32,
}

impl Workload {
    pub(crate) const NONE: Workload = Workload {
        labels: Labels::new(),
        annotations: Labels::new(),
        gang: None,
        roles: None,
        is_service: false,
        deadline: None,
        waves: 1,
        succeeded: 0,
    };

    pub(crate) fn is_read(owner: &Owner) -> bool {
        KINDS.iter().any(|(group, kinds)| {
            group_of(owner).0 == *group && kinds.contains(&owner.kind.as_str())
        })
    }

    /// The error is a sentence for the pod's owner.
    pub(crate) async fn ask(
        client: &Client,
        namespace: &str,
        first: Owner,
    ) -> Result<Workload, String> {
        let mut workload = Workload::NONE;
        let mut next = Some(first);
        for _ in 0..LONGEST_CHAIN {
            let Some(owner) = next.take().filter(Workload::is_read) else {
                break;
            };
            let (group, version) = group_of(&owner);
            let resource =
                ApiResource::from_gvk(&GroupVersionKind::gvk(group, version, &owner.kind));
            let api = Api::<DynamicObject>::namespaced_with(client.clone(), namespace, &resource);
            let object = match persist(true, || api.get(&owner.name)).await {
                Ok(object) => object,
                Err(Refusal { code: 404, .. }) => break,
                Err(Refusal { message, .. }) => {
                    return Err(format!("Its {} cannot be read: {message}.", owner.kind));
                }
            };
            next = leader_worker_set(&owner, &object).or(Owner::of(&object.metadata));
            workload.inherit(&owner, object)?;
        }
        Ok(workload)
    }

    /// What a Job alone says of its deadline.
    pub(crate) fn of_job(job: &DynamicObject) -> Workload {
        let mut workload = Workload::NONE;
        let created = time_of(job.metadata.creation_timestamp.as_ref());
        workload.inherit_progress(created.unwrap_or_default(), &job.data);
        workload
    }

    /// What the pods of one gang have in common.
    pub(crate) fn gang_of(&self, pod: &Pod) -> Option<String> {
        let (owner, _) = self.gang.as_ref()?;
        let group = self.roles.as_ref().and_then(|roles| roles.gang_of(pod));
        Some(group.map_or_else(|| owner.clone(), |group| format!("{owner}/{group}")))
    }

    /// The longest hold within `agreed` after which a pod with this limit still ends before the deadline.
    pub(crate) fn safe_delay(
        &self,
        agreed: Duration,
        created: Time,
        limit: Option<Duration>,
    ) -> Duration {
        let Some(left) = self.deadline.map(|deadline| deadline - created) else {
            return agreed;
        };
        match limit {
            // Each wave may be held, and half of the slack is kept for finding room.
            Some(limit) => (left.scaled(1.0 / f64::from(self.waves)) - limit)
                .scaled(0.5)
                .clamp(Duration::ZERO, agreed),
            // Nothing says how long it runs, so the deadline must plainly allow for the delay.
            None if agreed.scaled(4.0 * f64::from(self.waves)) <= left => agreed,
            None => Duration::ZERO,
        }
    }

    fn inherit_progress(&mut self, created: Time, data: &Value) {
        let spec = &data["spec"];
        let status = &data["status"];
        let started = status["startTime"]
            .as_str()
            .and_then(|text| text.parse::<jiff::Timestamp>().ok());
        let seconds = count(&spec["activeDeadlineSeconds"])
            .or(count(&spec["runPolicy"]["activeDeadlineSeconds"]));
        let deadline = seconds.map(|seconds| {
            started.map_or(created, Time::from) + Duration::from_seconds(seconds.into())
        });
        self.deadline = self.deadline.into_iter().chain(deadline).min();
        let at_once = count(&spec["parallelism"]).unwrap_or(1).max(1);
        self.waves = self
            .waves
            .max(count(&spec["completions"]).unwrap_or(1).div_ceil(at_once));
        let roles = status["replicaStatuses"]
            .as_object()
            .into_iter()
            .flat_map(|roles| roles.values());
        let succeeded = roles
            .chain([status])
            .filter_map(|each| count(&each["succeeded"]));
        self.succeeded = self.succeeded.max(succeeded.fold(0, u32::saturating_add));
    }

    fn inherit(
        &mut self,
        owner: &Owner,
        DynamicObject { metadata, data, .. }: DynamicObject,
    ) -> Result<(), String> {
        self.inherit_progress(
            time_of(metadata.creation_timestamp.as_ref()).unwrap_or_default(),
            &data,
        );
        let no_annotations = Labels::new();
        let annotations = metadata.annotations.as_ref().unwrap_or(&no_annotations);
        let roles = Roles::of(&owner.kind, annotations, &data["spec"])?;
        self.labels.extend(metadata.labels.unwrap_or_default());
        if let Some(class) = self.labels.remove("ray.io/priority-class-name") {
            self.labels.insert(names::PRIORITY_CLASS.into(), class);
        }
        self.annotations.extend(
            metadata
                .annotations
                .into_iter()
                .flatten()
                .filter(|(key, _)| names::is_read(key)),
        );
        self.is_service |= owner.kind == "Deployment";
        if let Some(roles) = roles {
            self.gang = Some((metadata.uid.unwrap_or_default(), 1));
            self.roles = Some(roles.into());
            return Ok(());
        }
        // Its template's annotations reach its pods anyway, but only here can they make those one
        // job.
        let template = &data["spec"]["template"]["metadata"]["annotations"];
        let spec = &data["spec"];
        let annotation = |key: &str| {
            self.annotations
                .get(key)
                .map(String::as_str)
                .or(template[key].as_str())
        };
        let has = |key: &&str| annotation(key).is_some();
        let minimum = match annotation(names::MIN_MEMBER) {
            _ if group_of(owner).0 == KUBEFLOW => Some(kubeflow_minimum(spec)),
            // Each of its Jobs or clusters is a gang of its own.
            _ if self.gang.is_some() || owner.kind.starts_with("Ray") => None,
            Some(text) if owner.kind == "Job" => {
                let fault = || {
                    format!(
                        "Its Job's {} is {text:?}, not a number of pods.",
                        names::MIN_MEMBER
                    )
                };
                Some(text.parse().map_err(|_| fault())?)
            }
            // A segment's first pod must not be placed without the others.
            _ if has(&names::SEGMENT_SIZE) => {
                Some(spec["parallelism"].as_u64().unwrap_or(1) as u32)
            }
            _ => names::PLACEMENT.iter().any(has).then_some(1),
        };
        self.gang = minimum
            .map(|minimum| (owner.uid.clone(), minimum.max(1)))
            .or(self.gang.take());
        Ok(())
    }
}

/// The workers' StatefulSet belongs to their leader's pod, so only a label leads from it to the set.
fn leader_worker_set(owner: &Owner, object: &DynamicObject) -> Option<Owner> {
    let name = object
        .metadata
        .labels
        .as_ref()?
        .get("leaderworkerset.sigs.k8s.io/name")?;
    (owner.kind == "StatefulSet").then(|| Owner {
        api_version: "leaderworkerset.x-k8s.io/v1".into(),
        kind: "LeaderWorkerSet".into(),
        name: name.clone(),
        uid: String::new(),
    })
}

/// And its version.
fn group_of(owner: &Owner) -> (&str, &str) {
    owner
        .api_version
        .split_once('/')
        .unwrap_or(("", &owner.api_version))
}

/// All its replicas, unless it is elastic or names a minimum.
fn kubeflow_minimum(spec: &Value) -> u32 {
    let roles = spec
        .as_object()
        .into_iter()
        .flatten()
        .filter(|(key, _)| key.ends_with("ReplicaSpecs"));
    let roles = roles.filter_map(|(_, roles)| roles.as_object()).flatten();
    // Such a launcher is made only once the workers run.
    let roles = roles.filter(|(role, _)| {
        *role != "Launcher" || spec["launcherCreationPolicy"] != "WaitForWorkersReady"
    });
    let all = roles
        .map(|(_, role)| role["replicas"].as_u64().unwrap_or(1))
        .fold(0, u64::saturating_add);
    let named = spec["runPolicy"]["schedulingPolicy"]["minAvailable"].as_u64();
    named
        .or(spec["elasticPolicy"]["minReplicas"].as_u64())
        .unwrap_or(all)
        .try_into()
        .unwrap_or(u32::MAX)
}
