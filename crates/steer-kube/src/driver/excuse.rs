//! The reasons that a waiting pod is given.

/// The reason of a pod's condition, and its message.
pub(super) type Excuse = (&'static str, String);

/// Only this one makes a cluster's autoscaler add nodes, so it is kept for where those would help.
pub(super) const UNSCHEDULABLE: &str = "Unschedulable";

pub(super) const UNSUPPORTED: &str = "Unsupported";

pub(super) const INVALID: &str = "Invalid";

pub(super) const INCOMPLETE: &str = "WaitingForGang";

/// Its message is made when it is told, since the plan may change.
pub(super) const HELD: &str = "HeldForPrice";
