//! Lists and watches each kind of object, and lists it again after any fault.

use std::fmt::Debug;
use std::pin::pin;
use std::time::Duration;

use futures_util::StreamExt;
use k8s_openapi::api::core::v1;
use k8s_openapi::api::resource::v1::{DeviceClass, ResourceClaim, ResourceSlice};
use k8s_openapi::api::scheduling::v1::PriorityClass;
use k8s_openapi::api::storage::v1::{CSIDriver, CSINode, CSIStorageCapacity, StorageClass};
use kube::api::{ApiResource, DynamicObject, GroupVersionKind};
use kube::runtime::watcher::{self, Error, Event, watcher};
use kube::{Api, Client, Resource, ResourceExt};
use serde::de::DeserializeOwned;
use tokio::sync::mpsc::UnboundedSender;

use crate::objects::{Change, Delta, Pod, volume_limits};

const FIRST_PAUSE: Duration = Duration::from_millis(250);
/// Also how often a kind that is not installed is looked for.
const LONGEST_PAUSE: Duration = Duration::from_secs(4);

/// All that the scheduler reads. It never ends.
pub(crate) async fn all(client: &Client, scheduler_name: &str, changes: UnboundedSender<Change>) {
    let queues = custom(client, "scheduling.run.ai/v2", "Queue", "queues");
    let groups = custom(
        client,
        "scheduling.run.ai/v2alpha2",
        "PodGroup",
        "podgroups",
    );
    let topologies = custom(client, "kai.scheduler/v1alpha1", "Topology", "topologies");
    let namespace = |own: v1::Namespace| (own.name_any(), Some(own.labels().clone()));
    let class = |own: PriorityClass| (own.name_any(), Some(own.value));
    let driver = |own: CSIDriver| (own.name_any(), own.spec.storage_capacity);
    let limits = |own: CSINode| (own.name_any(), Some(volume_limits(own)));
    let slice = |own: ResourceSlice| (own.name_any(), Some(own.spec));
    let device_class = |own: DeviceClass| (own.name_any(), Some(own.spec));
    tokio::join!(
        follow(
            every(client),
            pod(scheduler_name),
            to(&changes, Change::Pods)
        ),
        follow(
            every::<v1::Node>(client),
            filed,
            to(&changes, Change::Nodes)
        ),
        follow(every(client), namespace, to(&changes, Change::Namespaces)),
        follow(every(client), class, to(&changes, Change::PriorityClasses)),
        follow(
            every::<v1::PersistentVolumeClaim>(client),
            filed,
            to(&changes, Change::Claims)
        ),
        follow(
            every::<v1::PersistentVolume>(client),
            filed,
            to(&changes, Change::Volumes)
        ),
        follow(
            every::<StorageClass>(client),
            filed,
            to(&changes, Change::StorageClasses)
        ),
        follow(every(client), driver, to(&changes, Change::CsiDrivers)),
        follow(
            every::<CSIStorageCapacity>(client),
            filed,
            to(&changes, Change::Capacities)
        ),
        follow(every(client), limits, to(&changes, Change::VolumeLimits)),
        follow(every(client), slice, to(&changes, Change::Slices)),
        follow(
            every(client),
            device_class,
            to(&changes, Change::DeviceClasses)
        ),
        follow(
            every::<ResourceClaim>(client),
            filed,
            to(&changes, Change::ResourceClaims)
        ),
        follow(queues, filed, to(&changes, Change::Queues)),
        follow(groups, filed, to(&changes, Change::Groups)),
        follow(topologies, filed, to(&changes, Change::Topologies)),
    );
}

pub(crate) fn to<T, C>(
    changes: &UnboundedSender<C>,
    change: impl Fn(Delta<T>) -> C,
) -> impl Fn(Delta<T>) {
    move |delta| drop(changes.send(change(delta)))
}

pub(crate) fn pod(scheduler_name: &str) -> impl Fn(v1::Pod) -> (String, Option<Box<Pod>>) {
    |pod| {
        (
            pod.uid().unwrap_or_default(),
            Pod::read(pod, scheduler_name).map(Box::new),
        )
    }
}

pub(crate) fn every<K: Resource<DynamicType = ()>>(client: &Client) -> Api<K> {
    Api::all(client.clone())
}

pub(crate) fn custom(
    client: &Client,
    api_version: &str,
    kind: &str,
    plural: &str,
) -> Api<DynamicObject> {
    let (group, version) = api_version.split_once('/').unwrap_or_default();
    let kind = GroupVersionKind::gvk(group, version, kind);
    Api::all_with(
        client.clone(),
        &ApiResource::from_gvk_with_plural(&kind, plural),
    )
}

pub(crate) fn filed<K: Resource, T: From<K>>(object: K) -> (String, Option<T>) {
    let prefix = object
        .namespace()
        .map(|namespace| namespace + "/")
        .unwrap_or_default();
    (prefix + &object.name_any(), Some(object.into()))
}

pub(crate) async fn follow<K, T>(
    api: Api<K>,
    read: impl Fn(K) -> (String, Option<T>),
    send: impl Fn(Delta<T>),
) where
    K: Resource + Clone + DeserializeOwned + Debug + Send + 'static,
{
    let kind = api.resource_url().rsplit('/').next().unwrap_or_default();
    let mut pause = FIRST_PAUSE;
    let mut complaint = String::new();
    let mut has_any = false;
    loop {
        let mut events = pin!(watcher(api.clone(), watcher::Config::default()));
        let mut listed = Vec::new();
        let error = loop {
            match events.next().await.unwrap_or(Err(Error::NoResourceVersion)) {
                Ok(Event::Init) => listed.clear(),
                Ok(Event::InitApply(object)) => {
                    let (key, item) = read(object);
                    listed.extend(item.map(|item| (key, item)));
                }
                Ok(Event::InitDone) => {
                    if !std::mem::take(&mut complaint).is_empty() {
                        tracing::info!("{kind} are watched again");
                    }
                    pause = FIRST_PAUSE;
                    has_any = true;
                    send(Delta::All(std::mem::take(&mut listed)));
                }
                Ok(Event::Apply(object)) => {
                    let (key, item) = read(object);
                    send(Delta::One(key, item));
                }
                Ok(Event::Delete(object)) => send(Delta::One(read(object).0, None)),
                Err(error) => break error,
            }
        };
        let is_missing = matches!(&error, Error::InitialListFailed(kube::Error::Api(status)) if status.code == 404);
        // An API server that has just started may not know a kind yet, and without queues there
        // would be no quotas.
        if is_missing && (!has_any || pause == LONGEST_PAUSE) {
            has_any = false;
            send(Delta::All(Vec::new()));
        } else {
            send(Delta::Lost);
            let cause = match error {
                Error::WatchError(status) if status.code == 410 => "it has expired".into(),
                error => crate::failure::cause_of(&error),
            };
            if std::mem::replace(&mut complaint, cause) != complaint {
                tracing::warn!(
                    "the watch of {kind} has ended, and they are listed again: {complaint}"
                );
            }
        }
        tokio::time::sleep(pause).await;
        pause = LONGEST_PAUSE.min(2 * pause);
    }
}
