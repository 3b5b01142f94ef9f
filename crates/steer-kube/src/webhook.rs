//! The admission webhook that tells a container which shared GPUs its pod has been given.

use base64::Engine;
use base64::engine::general_purpose::STANDARD;
use k8s_openapi::api::core::v1::Pod;
use serde::Deserialize;
use serde_json::{Value, json};

use crate::names;
use crate::objects::{Share, sharing_container};

/// Answers an AdmissionReview of a new pod. It refuses none.
pub fn admit(review: &Value) -> Value {
    let request = &review["request"];
    let mut response = json!({ "uid": request["uid"], "allowed": true });
    if let Some(patch) = Pod::deserialize(&request["object"])
        .ok()
        .and_then(patch_for)
    {
        response["patchType"] = "JSONPatch".into();
        response["patch"] = STANDARD.encode(patch.to_string()).into();
    }
    json!({ "apiVersion": "admission.k8s.io/v1", "kind": "AdmissionReview", "response": response })
}

/// The variables come from annotations, which the pod gets with its binding.
fn patch_for(pod: Pod) -> Option<Value> {
    let (annotations, spec) = (pod.metadata.annotations?, pod.spec?);
    Share::of(&annotations, &spec).filter(|share| share.config_map.is_none())?;
    let (is_init, index, container) = sharing_container(&annotations, &spec)?;
    let sources = [
        (names::VISIBLE_DEVICES, names::GPU_DEVICES),
        (names::PORTION, names::GPU_PORTION),
    ];
    let added = sources.map(|(name, annotation)| {
        let field = json!({ "fieldPath": format!("metadata.annotations['{annotation}']") });
        json!({ "name": name, "valueFrom": { "fieldRef": field } })
    });
    let kept = container
        .env
        .iter()
        .flatten()
        .filter(|own| sources.iter().all(|(name, _)| own.name != *name));
    let variables: Value = added
        .into_iter()
        .chain(kept.map(|own| json!(own)))
        .collect();
    let list = if is_init {
        "initContainers"
    } else {
        "containers"
    };
    Some(json!([{ "op": "add", "path": format!("/spec/{list}/{index}/env"), "value": variables }]))
}
