//! `ebbtide steer kubernetes` against a real API server, with the rights that the shipped role
//! gives it.

mod constraints;
mod faults;
mod guest;
mod kai;
mod kubelet;
mod ordinary;
mod planner;
mod sharing;

use serde_json::{Value, json};

use crate::support::{Lab, REPOSITORY};

struct Kubernetes {
    lab: Lab,
}

impl Kubernetes {
    /// `EBBTIDE_TEST_KUBERNETES` is a directory with etcd, helm, kubectl, the kubelet and the servers.
    fn bare(settings: &str) -> Kubernetes {
        let programs =
            std::env::var("EBBTIDE_TEST_KUBERNETES").expect("EBBTIDE_TEST_KUBERNETES must be set");
        let lab = Lab::isolated(&format!("{REPOSITORY}/rigs/kubernetes.sh rig stop"));
        lab.sh(&format!(
            "ln -s '{programs}'/etcd '{programs}'/helm '{programs}'/kube* bin"
        ));
        lab.sh(&format!(
            "{settings} {REPOSITORY}/rigs/kubernetes.sh rig start"
        ));
        Kubernetes { lab }
    }

    fn new() -> Kubernetes {
        Kubernetes::with_rights_from(&format!(
            "kubectl apply -f {REPOSITORY}/deploy/kubernetes/scheduler.yaml"
        ))
    }

    fn with_rights_from(command: &str) -> Kubernetes {
        let Kubernetes { lab } = Kubernetes::bare("");
        lab.sh(command);
        lab.sh("kubectl create token ebbtide -n ebbtide-system >token && cp rig/admin own && export KUBECONFIG=own && \
                kubectl config set-credentials user --token=$(cat token) && kubectl config set-context rig --namespace=ebbtide-system");
        Kubernetes { lab }
    }

    fn start_controllers(&self) {
        self.lab.sh(&format!(
            "{REPOSITORY}/rigs/kubernetes.sh rig start-controllers"
        ));
        self.lab.wait_for(
            "kubectl get serviceaccount default -o name",
            "serviceaccount/default",
        );
    }

    /// Each is a group, a version and a kind, and takes any object.
    fn install_kinds(&self, scope: &str, kinds: &[[&str; 3]]) {
        self.create(kinds.iter().map(|[group, version, kind]| {
let plural = kind.to_lowercase() + "s";
let schema = json!({ "openAPIV3Schema": { "type": "object", "x-kubernetes-preserve-unknown-fields": true } });
let version = json!({ "name": version, "served": true, "storage": true, "schema": schema, "subresources": { "status": {} } });
let spec = json!({ "group": group, "scope": scope, "names": { "kind": kind, "plural": plural }, "versions": [version] });
object("apiextensions.k8s.io/v1", "CustomResourceDefinition", &format!("{plural}.{group}"), spec)
}));
        self.lab
            .sh("kubectl wait --for=condition=Established crd --all");
    }

    #[track_caller]
    fn wait_for_field(&self, object: &str, path: &str, expected: &str) {
        self.lab.wait_for(
            &format!("kubectl get {object} -o 'jsonpath={{{path}}}'"),
            expected,
        );
    }

    /// As [`Kubernetes::wait_for_nodes`], in any order.
    #[track_caller]
    fn wait_for_sorted_nodes(&self, pods: &str, expected: &str) {
        self.lab.wait_for(
            &format!(
                "{} | sed 's/<none>/-/' | LC_ALL=C sort | xargs",
                column(pods, ".spec.nodeName")
            ),
            expected,
        );
    }

    fn install_objects(&self) {
        self.lab.sh(&format!("kubectl apply -f {REPOSITORY}/deploy/kubernetes/objects.yaml && kubectl wait --for=condition=Established crd --all"));
    }

    fn start(&mut self, name: &str, options: &str) {
        self.lab.start(
            name,
            &format!("env KUBECONFIG=own ebbtide steer kubernetes {options}"),
        );
    }

    fn create(&self, objects: impl IntoIterator<Item = Value>) {
        let list = json!({ "apiVersion": "v1", "kind": "List", "items": objects.into_iter().collect::<Value>() });
        self.lab.write("objects.json", &list.to_string());
        self.lab
            .sh("kubectl create --validate=false -f objects.json");
    }

    /// Does the kubelet's part too.
    fn delete(&self, pods: &str) {
        self.lab
            .sh(&format!("kubectl delete pod --force --wait=false {pods}"));
    }

    /// `pods` are names, or a selector. An empty node is shown as `-`.
    #[track_caller]
    fn wait_for_nodes(&self, pods: &str, expected: &str) {
        self.lab.wait_for(
            &format!(
                "{} | sed 's/<none>/-/' | xargs",
                column(pods, ".spec.nodeName")
            ),
            expected,
        );
    }

    /// That is for its condition and for an event, while it has no node.
    #[track_caller]
    fn wait_for_reason(&self, pod: &str, reason: &str, words: &str) {
        let condition = column(
            pod,
            ".status.conditions[0].reason,M:.status.conditions[0].message",
        );
        self.lab.wait_for(
            &format!("{condition} | sed 's/^{reason} .*{words}.*/as expected/'"),
            "as expected",
        );
        let events = format!(
            "kubectl get events --field-selector involvedObject.name={pod},reason=FailedScheduling"
        );
        self.lab
            .wait_for(&format!("{events} | grep -c -m1 '{words}'"), "1");
        self.wait_for_nodes(pod, "-");
    }

    #[track_caller]
    fn wait_for_evicted(&self, expected: &str) {
        let pods = column("", ".metadata.name,D:.metadata.deletionTimestamp");
        self.lab.wait_for(
            &format!("{pods} | grep -v '<none>' | cut -d' ' -f1 | xargs"),
            expected,
        );
    }
}

fn column(pods: &str, path: &str) -> String {
    format!("kubectl get pods {pods} --no-headers -o 'custom-columns=C:{path}'")
}

/// `base`, with all of `changes` put over it.
fn with(mut base: Value, changes: Value) -> Value {
    let (Some(own), Value::Object(changes)) = (base.as_object_mut(), &changes) else {
        return changes;
    };
    for (key, change) in changes {
        let merged = with(own.remove(key).unwrap_or_default(), change.clone());
        own.insert(key.clone(), merged);
    }
    base
}

fn object(api_version: &str, kind: &str, name: &str, spec: Value) -> Value {
    json!({ "apiVersion": api_version, "kind": kind, "metadata": { "name": name }, "spec": spec })
}

fn annotated(annotations: Value) -> Value {
    json!({ "metadata": { "annotations": annotations } })
}

fn labelled(labels: Value) -> Value {
    json!({ "metadata": { "labels": labels } })
}

/// Its pods have its name as the label `of`, and `pod` over their spec.
fn workload(kind: &str, name: &str, spec: Value, pod: Value) -> Value {
    let usual = json!({ "schedulerName": "ebbtide", "containers": [container("main", cores(1))] });
    let template = with(
        labelled(json!({ "of": name })),
        json!({ "spec": with(usual, pod) }),
    );
    let (api_version, own) = match kind {
        "Job" => (
            "batch/v1",
            json!({ "template": with(template, json!({ "spec": { "restartPolicy": "Never" } })) }),
        ),
        _ => (
            "apps/v1",
            json!({ "selector": { "matchLabels": { "of": name } }, "template": template }),
        ),
    };
    object(api_version, kind, name, with(own, spec))
}

fn node(name: &str, cores: u32, gpus: u32, labels: Value) -> Value {
    let size = json!({ "cpu": cores.to_string(), "memory": "64Gi", "pods": "110", "nvidia.com/gpu": gpus.to_string() });
    json!({
        "apiVersion": "v1", "kind": "Node", "metadata": { "name": name, "labels": labels },
        "status": { "capacity": size, "allocatable": size, "conditions": [{ "type": "Ready", "status": "True" }] },
    })
}

fn container(name: &str, amounts: Value) -> Value {
    json!({ "name": name, "image": "none", "resources": { "limits": amounts } })
}

fn pod(name: &str, amounts: Value, changes: Value) -> Value {
    let spec = json!({ "schedulerName": "ebbtide", "containers": [container("main", amounts)] });
    with(
        json!({ "apiVersion": "v1", "kind": "Pod", "metadata": { "name": name }, "spec": spec }),
        changes,
    )
}

fn cores(count: u32) -> Value {
    json!({ "cpu": count.to_string() })
}

fn gpus(count: u32) -> Value {
    json!({ "nvidia.com/gpu": count.to_string() })
}

fn pod_group(name: &str, spec: Value) -> Value {
    json!({ "apiVersion": "scheduling.run.ai/v2alpha2", "kind": "PodGroup", "metadata": { "name": name }, "spec": spec })
}

/// It has its group's name as the label `of`.
fn member(group: &str, index: u32, amounts: Value) -> Value {
    let metadata = json!({ "annotations": { "pod-group-name": group }, "labels": { "of": group } });
    pod(
        &format!("{group}-{index}"),
        amounts,
        json!({ "metadata": metadata }),
    )
}
