//! The callers who wait for an answer, and who they are.

use std::time::{Duration, Instant};

use ebbtide_manager::Call;
use ebbtide_manager::model::Caller;
use ebbtide_protocol::messages::{self as wire, Reply};
use rustc_hash::FxHashMap;
use tonic::Status;

use crate::shared::Responder;
use crate::turns::Turn;

/// A uid without a name may be that of an account that has yet to reach this machine.
const NAMELESS_FOR: Duration = Duration::from_secs(10);

#[derive(Default)]
pub(super) struct Calls {
    /// Those that the manager answers later.
    open: FxHashMap<Call, Responder>,
    last: u64,
    /// How many were open when those that had gone were last dropped.
    swept_at: usize,
    after_commit: Vec<Box<dyn FnOnce()>>,
    /// Each with when it was looked up.
    names: FxHashMap<u32, (String, Instant)>,
}

impl Calls {
    pub(super) fn identify(&mut self, wire::Caller { uid, gid }: wire::Caller) -> Caller {
        let look_up = || (ebbtide_host::user_name(uid), Instant::now());
        let known = self.names.entry(uid).or_insert_with(look_up);
        if known.1.elapsed() > NAMELESS_FOR && known.0.parse() == Ok(uid) {
            *known = look_up();
        }
        let (name, _) = known;
        Caller {
            uid,
            gid,
            name: name.clone(),
            is_root: uid == 0 || uid == nix::unistd::geteuid().as_raw(),
        }
    }

    /// Of all who have called.
    pub(super) fn names(&self) -> impl Iterator<Item = (u32, String)> {
        self.names
            .iter()
            .map(|(&uid, (name, _))| (uid, name.clone()))
    }

    pub(super) fn open(&mut self, responder: Responder) -> Call {
        if self.open.len() > 2 * self.swept_at {
            self.open.retain(|_, responder| !responder.is_closed());
            self.swept_at = self.open.len();
        }
        self.last += 1;
        self.open.insert(Call(self.last), responder);
        Call(self.last)
    }

    pub(super) fn is_waiting(&self, call: Call) -> bool {
        self.open
            .get(&call)
            .is_some_and(|responder| !responder.is_closed())
    }

    pub(super) fn answer(&mut self, call: Call, reply: Result<Reply, Status>) {
        if let Some(responder) = self.open.remove(&call) {
            let _ = responder.send(reply);
        }
    }

    /// If the commit fails, the caller gets no answer and asks again.
    pub(super) fn answer_after_commit<T: 'static>(
        &mut self,
        responder: Responder<T>,
        reply: Result<T, Status>,
    ) {
        self.after_commit
            .push(Box::new(|| drop(responder.send(reply))));
    }

    /// So that a batch holds one request of each lane at most.
    pub(super) fn end_after_commit(&mut self, turn: Turn) {
        if !turn.is_empty() {
            self.after_commit.push(Box::new(|| drop(turn)));
        }
    }

    pub(super) fn await_commit(&self) -> bool {
        !self.after_commit.is_empty()
    }

    pub(super) fn follow_commit(&mut self) {
        self.after_commit.drain(..).for_each(|action| action());
    }
}
