//! A site's policy, on plain types that a replay and a live cluster can both use: its accounts,
//! QoS, limits and priorities, and the one function that gives the core its configuration.

mod accounts;
mod on_tariff;
mod rental;
mod stages;

pub use accounts::{
    Accounting, AccountingError, Accounts, Amendment, Amounts, Association, Bound, Charge,
    Directory, Dump, Level, Limit, LimitName, Measure, Owner, PartitionAccess, Qos, Request,
    Restriction, Scope, Usage, User, Violation,
};
pub use rental::propose;
pub use stages::Stages;
