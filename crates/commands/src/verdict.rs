//! When the end of one of a step's tasks is that of the others.

use std::time::Duration;

use ebbtide_protocol::messages::{Exit, Frame, frame};
use tokio::time::Instant;

#[derive(Default)]
pub(crate) struct Verdict {
    /// How long they may outlast it.
    wait: Option<Duration>,
    /// Whether they end with one that fails in the middle of MPI, for which they would wait for ever.
    guards_mpi: bool,
    uses_mpi: bool,
    /// The first such rank, and how it ended.
    failure: Option<(u32, Exit)>,
    /// When they are to be stopped, and why.
    due: Option<(Instant, String)>,
    is_given: bool,
    /// That of the rank for which they were stopped, which says more than their own.
    pub(crate) exit: Option<Exit>,
}

impl Verdict {
    pub(crate) fn new(wait: Option<Duration>, guards_mpi: bool) -> Verdict {
        Verdict {
            wait,
            guards_mpi,
            ..Verdict::default()
        }
    }

    pub(crate) fn note(&mut self, frame: &Frame) {
        match frame.kind {
            Some(frame::Kind::Joined(_)) => self.uses_mpi = true,
            Some(frame::Kind::Abort(code)) => {
                let exit = Exit {
                    code: code & 0xff,
                    signal: 0,
                };
                self.stop_now(exit, format!("task {} has aborted", frame.rank));
            }
            Some(frame::Kind::Exit(exit)) => {
                if let (None, Some(wait)) = (&self.due, self.wait) {
                    let cause = format!("First task exited {}s ago", wait.as_secs());
                    self.due = Some((Instant::now() + wait, cause));
                }
                if exit.status() != 0 && !frame.has_left_mpi {
                    self.failure.get_or_insert((frame.rank, exit));
                }
            }
            _ => return,
        }
        if let (Some((rank, exit)), true) = (self.failure, self.guards_mpi && self.uses_mpi) {
            self.stop_now(
                exit,
                format!("task {rank} has failed while the others depend on it"),
            );
        }
    }

    fn stop_now(&mut self, exit: Exit, cause: String) {
        if self.exit.is_none() {
            self.exit = Some(exit);
            self.due = Some((Instant::now(), cause));
        }
    }

    /// Resolves once, with the cause, when the step is to be stopped. It may be dropped and called
    /// again.
    pub(crate) async fn given(&mut self) -> String {
        match &self.due {
            Some((time, cause)) if !self.is_given => {
                tokio::time::sleep_until(*time).await;
                self.is_given = true;
                cause.clone()
            }
            _ => std::future::pending().await,
        }
    }
}
