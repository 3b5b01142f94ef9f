//! Replays small logs and the built-in example, with the scheduler audited after every pass.

mod accounting;
mod bound;
mod carbon;
mod foresight;
mod hindsight;
mod inference;
mod pausing;
mod power_cap;
mod rental;
mod sleep;
mod support;
mod tariffs;
mod workload;
