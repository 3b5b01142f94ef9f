//! What is wrong with a site's accounts, or with a job under them. The texts are Slurm's where
//! Slurm has them.

use super::bounds::Bound;

pub(super) const MOST_ASSOCIATIONS: usize = 50_000;
pub(super) const DEEPEST: usize = 32;
pub(super) const LONGEST_NAME: usize = 64;

const NO_ACCOUNT: &str = "Invalid account or account/partition combination specified";
const VIOLATION: &str =
    "Job violates accounting/QOS policy (job submit limit, user's size and/or time limits)";

/// Why an [`Accounting`](super::Accounting) makes no sense.
#[derive(Clone, Debug, PartialEq, thiserror::Error)]
#[allow(missing_docs, reason = "each says itself")]
pub enum AccountingError {
    #[error("there are at most {MOST_ASSOCIATIONS} associations")]
    TooMany,
    #[error("an association of the account {0} is listed twice")]
    ListedTwice(String),
    #[error("`{}` is not a name of up to {LONGEST_NAME} letters, digits and `-_.@`", .0.escape_debug())]
    BadName(String),
    #[error("the user and account root and the QoS normal cannot be removed")]
    RootRemoved,
    #[error("the account {0} is not under root, or is over {DEEPEST} deep")]
    NotUnderRoot(String),
    #[error("there is no user {0}")]
    UnknownUser(String),
    #[error("the user {user} is not in the default account {account}; set another first")]
    NotInDefaultAccount { user: String, account: String },
    #[error("there is no QoS {0}")]
    UnknownQos(String),
    #[error("at most 64 qualities of service can be preempted")]
    TooManyPreempted,
    #[error("preemption goes in a circle from the QoS {0}")]
    PreemptionCircle(String),
    #[error("the UsageFactor of the QoS {0} is not a number from 0 to a million")]
    UsageFactor(String),
}

/// Why a job may not be submitted.
#[derive(Clone, Debug, PartialEq, thiserror::Error)]
#[allow(missing_docs, reason = "each says itself")]
pub enum Violation {
    #[error("{NO_ACCOUNT}: {user} is not in any account")]
    InNoAccount { user: String },
    #[error("{NO_ACCOUNT}: {user} is not in the account {account}")]
    NotInAccount { user: String, account: String },
    #[error("Invalid qos specification: {user} may use {}", allowed.join(", "))]
    InvalidQos { user: String, allowed: Vec<String> },
    #[error("{VIOLATION}: {} needs a --mem", .0.reason())]
    NeedsMemory(Box<Bound>),
    #[error("{VIOLATION}: {} needs a --time", .0.reason())]
    NeedsTime(Box<Bound>),
    #[error("{VIOLATION}: {} is {}", .0.reason(), .0.limit.amount)]
    Exceeds(Box<Bound>),
    #[error("Invalid license specification: the cluster has {seats} of {name}")]
    TooFewSeats { name: String, seats: u32 },
    #[error("{NO_ACCOUNT}: {user} may not use the partition {partition} in that account")]
    ClosedToAccount { user: String, partition: String },
    #[error("Invalid qos specification: the partition {partition} does not take the QoS `{qos}`")]
    ClosedToQos { qos: String, partition: String },
    #[error(
        "Node count specification invalid: a job in the partition {partition} has {bound} nodes"
    )]
    NodeCount { partition: String, bound: String },
    #[error("{NO_ACCOUNT}: {0} is blocked")]
    Blocked(String),
}
