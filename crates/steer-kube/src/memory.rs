//! Keeps what the scheduler has learned in a ConfigMap, for whichever replica leads next.

use std::cell::Cell;
use std::collections::BTreeMap;
use std::time::Duration;

use ebbtide_core::Memory;
use ebbtide_formats::{read_memory, write_memory};
use k8s_openapi::ByteString;
use k8s_openapi::api::core::v1::ConfigMap;
use kube::api::{ObjectMeta, PostParams};
use kube::{Api, Error};

/// The API server takes 1 MiB in all.
const MOST_PLANNER_BYTES: usize = 700_000;
const SCHEDULER: &str = "scheduler.json.gz";
const PLANNER: &str = "planner.json.gz";
const RETRY: Duration = Duration::from_secs(1);

#[derive(Default)]
pub(crate) struct Memories {
    pub(crate) scheduler: Option<Memory>,
    pub(crate) planner: Option<Memory>,
}

pub(crate) struct MemoryStore {
    api: Api<ConfigMap>,
    name: String,
    has_failed: Cell<bool>,
}

impl MemoryStore {
    pub(crate) fn new(api: Api<ConfigMap>, scheduler_name: &str) -> MemoryStore {
        MemoryStore {
            api,
            name: format!("{scheduler_name}-memory"),
            has_failed: Cell::new(false),
        }
    }

    /// It waits for the API server, since a leader that began without them would overwrite them.
    pub(crate) async fn load(&self) -> Memories {
        let stored = loop {
            match self.api.get_opt(&self.name).await {
                Ok(stored) => break stored,
                Err(Error::Api(status)) if status.code == 403 => {
                    tracing::warn!(
                        "cannot read the ConfigMap {}: {}",
                        self.name,
                        status.message
                    );
                    break None;
                }
                Err(_) => tokio::time::sleep(RETRY).await,
            }
        };
        let data = stored.and_then(|map| map.binary_data).unwrap_or_default();
        let read = |key: &str| {
            let place = format!("the ConfigMap {}", self.name);
            let memory = read_memory(&place, &data.get(key)?.0);
            memory
                .inspect_err(|error| tracing::warn!("{error}; it is learned afresh"))
                .ok()
        };
        Memories {
            scheduler: read(SCHEDULER),
            planner: read(PLANNER),
        }
    }

    /// Of failures in a row, only the first is logged.
    pub(crate) async fn save(&self, memories: Memories) {
        let mut data = BTreeMap::new();
        if let Some(memory) = memories.scheduler {
            data.insert(SCHEDULER.into(), ByteString(write_memory(&memory)));
        }
        if let Some(mut memory) = memories.planner {
            let mut bytes = write_memory(&memory);
            while bytes.len() > MOST_PLANNER_BYTES && memory.forget_oldest_arrivals() {
                bytes = write_memory(&memory);
            }
            data.insert(PLANNER.into(), ByteString(bytes));
        }
        let map = ConfigMap {
            metadata: ObjectMeta {
                name: Some(self.name.clone()),
                ..ObjectMeta::default()
            },
            binary_data: Some(data),
            ..ConfigMap::default()
        };
        let parameters = PostParams::default();
        let written = match self.api.replace(&self.name, &parameters, &map).await {
            Err(Error::Api(status)) if status.code == 404 => {
                self.api.create(&parameters, &map).await
            }
            written => written,
        };
        if !self.has_failed.replace(written.is_err())
            && let Err(error) = written
        {
            let cause = crate::failure::cause_of(&error);
            tracing::warn!(
                "cannot write the ConfigMap {}: {cause}; the next leader will not know what this one has learned",
                self.name
            );
        }
    }
}
