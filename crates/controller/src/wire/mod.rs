//! The edge between the manager's plain types and the protocol's messages, in which the controller
//! is spoken to and stores its state.

mod convert;
pub(crate) mod groups;
mod records;
pub(crate) mod replies;
pub(crate) mod requests;

pub(crate) use convert::Wire;
