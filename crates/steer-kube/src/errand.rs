//! A request to the API server that is neither a binding nor an eviction, as plain data.

use http::Method;
use http::header::CONTENT_TYPE;
use serde_json::Value;

#[derive(Clone, Debug, PartialEq)]
pub(crate) struct Errand {
    verb: Verb,
    pub(crate) path: String,
    pub(crate) body: Value,
}

#[derive(Clone, Copy, Debug, PartialEq)]
pub(crate) enum Verb {
    /// It is no fault if the object is there already.
    Create,
    /// A list takes the place of the one that is there.
    Merge,
    /// Lists are merged too. Only built-in kinds take this.
    MergeLists,
    Delete,
}

impl Errand {
    /// `key` is like `NAMESPACE/NAME`, with an empty name for the collection, or else only a name.
    pub(crate) fn new(
        verb: Verb,
        api_version: &str,
        plural: &str,
        key: &str,
        body: Value,
    ) -> Errand {
        let root = if api_version.contains('/') {
            "apis"
        } else {
            "api"
        };
        let place = match key.split_once('/') {
            Some((namespace, name)) => format!("namespaces/{namespace}/{plural}/{name}"),
            None => format!("{plural}/{key}"),
        };
        let path = format!("/{root}/{api_version}/{}", place.trim_end_matches('/'));
        Errand { verb, path, body }
    }

    pub(crate) fn of_status(mut self) -> Errand {
        self.path += "/status";
        self
    }

    /// Whether a refusal with this code leaves things as they should be.
    pub(crate) fn is_moot(&self, code: u16) -> bool {
        matches!(
            (self.verb, code),
            (Verb::Create, 409) | (Verb::Delete, 404 | 409)
        )
    }

    pub(crate) fn request(&self) -> Result<http::Request<Vec<u8>>, http::Error> {
        let (method, format) = match self.verb {
            Verb::Create => (Method::POST, "application/json"),
            Verb::Merge => (Method::PATCH, "application/merge-patch+json"),
            Verb::MergeLists => (Method::PATCH, "application/strategic-merge-patch+json"),
            Verb::Delete => (Method::DELETE, "application/json"),
        };

        let request = http::Request::builder().method(method).uri(&self.path);
        request
            .header(CONTENT_TYPE, format)
            .body(self.body.to_string().into())
    }
}
