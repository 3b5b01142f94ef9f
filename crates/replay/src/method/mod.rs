//! What stands in for the site's own scheduler. `docs/design/fitting.md` has the reasoning.
//!
//! None of it reaches the planner, which stands in front of the scheduler as steering does.

mod fit;
mod limits;
mod outages;
mod rules;
mod usage;

use std::sync::Arc;

use ebbtide_core::Job;
use ebbtide_formats::{ClusterFile, JobLog, LogFormat};

use crate::settings::Settings;

pub(crate) use fit::Delay;
pub use fit::Fit;
pub(crate) use outages::Outage;
pub(crate) use rules::Enforcer;
pub use rules::SiteRules;

/// How the jobs of a replay take their turns.
#[derive(Clone, Debug, strum::Display)]
#[strum(serialize_all = "kebab-case")]
pub enum Method {
    /// In order of submission, or by the cluster file's queues and classes.
    Textbook,
    /// As the log shows that they did. The fit is made when the replay begins.
    Fitted(Arc<Fit>),
    /// By the settings' [`SiteRules`].
    Rules,
}

impl Method {
    pub(crate) fn choose(log: &JobLog, site: &ClusterFile, settings: &Settings) -> Method {
        let is_a_batch_system = !matches!(log.format, LogFormat::Pods | LogFormat::Executors);
        let has_waits = log.jobs.iter().any(|job| job.start > job.submit);
        let orders_by_itself = !site.cluster.sharing.queues.is_empty()
            || site
                .class_of
                .values()
                .any(|class| class.priority != Job::DEFAULT_PRIORITY);
        match () {
            _ if settings.rules.is_some() => Method::Rules,
            _ if settings.backfill.is_some() || orders_by_itself => Method::Textbook,
            _ if is_a_batch_system && has_waits => Method::Fitted(Arc::default()),
            _ => Method::Textbook,
        }
    }

    /// Whether it takes nothing from the site's scheduler.
    pub fn is_textbook(&self) -> bool {
        matches!(self, Method::Textbook)
    }

    /// Present if it is fitted.
    pub fn fit(&self) -> Option<&Fit> {
        match self {
            Method::Fitted(fit) => Some(fit),
            _ => None,
        }
    }
}
