//! What is where: the indexes of nodes and of waiting jobs, and the transactions that change them.

pub(crate) mod backlog;
pub(crate) mod clearing;
pub(crate) mod gang;
pub(crate) mod interner;
pub(crate) mod lane;
pub(crate) mod layout;
pub(crate) mod nodes;
pub(crate) mod pool;
pub(crate) mod shape;
pub(crate) mod sketch;
pub(crate) mod space;
pub(crate) mod transaction;
