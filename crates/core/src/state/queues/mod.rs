//! The queue tree: what each queue holds, wants and is due, and the rules that follow from that.
//! `docs/design/fair-share.md` gives them in full.

mod caps;
mod division;
mod fair_share;
mod holdings;
mod ranking;
mod reclaim;
mod tree;
mod usage;

pub use fair_share::FairShare;
pub(crate) use holdings::{Claim, Holdings};
pub(crate) use ranking::{Candidate, Direction, Ranking};
pub(crate) use tree::Tree;
pub(crate) use usage::UsageMemory;
