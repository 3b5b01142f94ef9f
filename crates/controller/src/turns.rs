//! Keeps one user's costly requests from holding up anyone else's.

use std::sync::{Arc, Mutex};

use ebbtide_protocol::messages::request::Kind;
use rustc_hash::FxHashMap;
use tokio::sync::{OwnedSemaphorePermit, Semaphore};

/// An array of more tasks takes the controller long enough to be felt.
const SMALL_ARRAY: u64 = 1000;

/// Each lane serves one request at a time, and users in rotation. All other requests go straight to
/// the controller, and so wait for at most one of each lane.
#[derive(Default)]
pub(crate) struct Turns {
    listings: Lane,
    overviews: Lane,
    history: Lane,
    searches: Lane,
    /// Most of these are quick, so users do not wait for each other here.
    changes: Lane,
}

struct Lane {
    users: Mutex<FxHashMap<u32, Arc<Semaphore>>>,
    all: Arc<Semaphore>,
}

/// The next request goes ahead when this is dropped.
pub(crate) type Turn = Vec<OwnedSemaphorePermit>;

impl Default for Lane {
    fn default() -> Lane {
        Lane {
            users: Mutex::default(),
            all: Semaphore::new(1).into(),
        }
    }
}

impl Lane {
    fn of(&self, uid: u32) -> Arc<Semaphore> {
        let mut users = self.users.lock().expect("no thread panics");
        users
            .entry(uid)
            .or_insert_with(|| Semaphore::new(1).into())
            .clone()
    }
}

impl Turns {
    pub(crate) async fn wait(&self, uid: u32, request: &Kind) -> Turn {
        let in_rotation = |lane: &Lane| vec![lane.of(uid), lane.all.clone()];
        let queues = match request {
            Kind::Queue(_) | Kind::Cluster(_) | Kind::Accounts(_) | Kind::Events(_) => {
                in_rotation(&self.listings)
            }
            Kind::Overview(_) | Kind::Survey(_) => in_rotation(&self.overviews),
            Kind::History(_) | Kind::Trail(_) => in_rotation(&self.history),
            Kind::Search(_) | Kind::Recount(_) => in_rotation(&self.searches),
            Kind::Control(_) | Kind::Update(_) | Kind::SetCrontab(_) | Kind::Script(_) => {
                vec![self.changes.of(uid)]
            }
            Kind::Submit(submit)
                if submit
                    .spec
                    .iter()
                    .flat_map(|spec| &spec.array)
                    .any(|array| array.count() > SMALL_ARRAY) =>
            {
                vec![self.changes.of(uid)]
            }
            _ => Vec::new(),
        };
        let mut turn = Vec::new();
        // A semaphore serves in order of arrival, and a user has only one request in the line of
        // all.
        for queue in queues {
            turn.extend(queue.acquire_owned().await);
        }
        turn
    }
}
