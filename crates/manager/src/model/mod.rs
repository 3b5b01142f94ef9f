//! Jobs, steps, nodes and reservations, as plain types.

#![allow(
    missing_docs,
    reason = "a field has a comment where its name does not say enough"
)]

mod calendar;
mod filter;
mod mail;
mod news;
mod node;
mod run;
mod spec;
mod speed;
mod step;
mod target;
mod totals;

pub use calendar::{Repeat, Schedule};
pub use filter::Filter;
pub use mail::{Mail, MailEvent, Notice};
pub use news::{News, Transaction};
pub use node::{Anatomy, Arrangements, Hardware, Link, NodeRecord, Reading, Reservation, Service};
pub use run::{Choice, Exit, Hold, JobEnergy, Metered, Run, Share, State, Stray};
pub use spec::{
    Array, ArrayRange, Caller, Dependency, DependencyKind, DependencyTerm, Payload, Portion,
    Setting, Shape, Spec, Warning,
};
pub use speed::{DeviceSpeed, Frequency, NodeSpeeds, Pace};
pub use step::{Part, Spread, Step, StepComponent, StepKey, StepRequest, StepResult, Window};
pub use target::Target;
pub use totals::Totals;
