//! Lists and watches each kind of object, and lists it again after any fault.

use std::fmt::Debug;
use std::pin::pin;
use std::time::Duration;

use futures_util::StreamExt;
use k8s_openapi::api::core::v1;
use k8s_openapi::api::scheduling::v1::PriorityClass;
use k8s_openapi::api::storage::v1::CSINode;
use kube::api::{ApiResource, DynamicObject, GroupVersionKind};
use kube::runtime::watcher::{self, Error, Event, watcher};
use kube::{Api, Client, Resource, ResourceExt};
use serde::de::DeserializeOwned;
use tokio::sync::mpsc::UnboundedSender;

use crate::objects::{Change, Delta, Pod, limited_drivers};

const FIRST_PAUSE: Duration = Duration::from_millis(250);
/// Also how often a kind that is not installed is looked for.
const LONGEST_PAUSE: Duration = Duration::from_secs(4);

/// It never ends.
pub(crate) async fn all(client: &Client, scheduler_name: &str, changes: UnboundedSender<Change>) {
    let send = |change| drop(changes.send(change));
    let custom = |group, version, kind, plural| {
        let resource =
            ApiResource::from_gvk_with_plural(&GroupVersionKind::gvk(group, version, kind), plural);
        Api::<DynamicObject>::all_with(client.clone(), &resource)
    };
    let pod = |pod: v1::Pod| {
        (
            pod.uid().unwrap_or_default(),
            Pod::read(pod, scheduler_name).map(Box::new),
        )
    };
    let class = |class: PriorityClass| (class.name_any(), Some(class.value));
    let drivers = |node: CSINode| (node.name_any(), Some(limited_drivers(node)));
    let queues = custom("scheduling.run.ai", "v2", "Queue", "queues");
    let groups = custom("scheduling.run.ai", "v2alpha2", "PodGroup", "podgroups");
    let topologies = custom("kai.scheduler", "v1alpha1", "Topology", "topologies");
    tokio::join!(
        follow(every(client), pod, |delta| send(Change::Pods(delta))),
        follow(every::<v1::Node>(client), filed, |delta| send(
            Change::Nodes(delta)
        )),
        follow(every(client), class, |delta| send(Change::PriorityClasses(
            delta
        ))),
        follow(every::<v1::PersistentVolumeClaim>(client), filed, |delta| {
            send(Change::Claims(delta))
        }),
        follow(every::<v1::PersistentVolume>(client), filed, |delta| send(
            Change::Volumes(delta)
        )),
        follow(every(client), drivers, |delta| send(
            Change::LimitedDrivers(delta)
        )),
        follow(queues, filed, |delta| send(Change::Queues(delta))),
        follow(groups, filed, |delta| send(Change::Groups(delta))),
        follow(topologies, filed, |delta| send(Change::Topologies(delta))),
    );
}

fn every<K: Resource<DynamicType = ()>>(client: &Client) -> Api<K> {
    Api::all(client.clone())
}

fn filed<K: Resource, T: From<K>>(object: K) -> (String, Option<T>) {
    let prefix = object
        .namespace()
        .map(|namespace| namespace + "/")
        .unwrap_or_default();
    (prefix + &object.name_any(), Some(object.into()))
}

async fn follow<K, T>(api: Api<K>, read: impl Fn(K) -> (String, Option<T>), send: impl Fn(Delta<T>))
where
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
