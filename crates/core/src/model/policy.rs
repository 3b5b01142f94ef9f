//! The ways to run a cluster, as a replay compares them and a cluster file names them.

/// A way to run the cluster.
#[derive(
    Clone, Copy, Debug, PartialEq, Eq, strum::Display, strum::EnumString, strum::VariantNames,
)]
#[strum(serialize_all = "kebab-case")]
pub enum Policy {
    /// Every node stays on.
    AlwaysOn,
    /// Idle nodes are switched off.
    PowerDown,
    /// As `PowerDown`, and the planner holds jobs for cheaper hours.
    Planner,
    /// As `PowerDown`, and a [`PowerAdvisor`](crate::PowerAdvisor) says each hour how many nodes
    /// jobs may use.
    Learned,
}

impl Policy {
    /// Whether it needs prices.
    pub fn follows_prices(self) -> bool {
        matches!(self, Policy::Planner | Policy::Learned)
    }
}
