//! What the agent's other tasks tell its loop.

use ebbtide_protocol::messages::{Order, Report, StepKey};
use tokio::sync::mpsc;

pub(crate) enum Event {
    /// A new link, which waits for its hello.
    Linking(mpsc::UnboundedSender<Report>),
    Order(Order),
    /// The step's supervisor has gone, and its cgroups can be cleared if it was the job's last.
    Ended(StepKey),
    Logins(bool),
    /// Why the health check has failed, or empty.
    Health(String),
    Login(Box<crate::logins::Login>),
}
