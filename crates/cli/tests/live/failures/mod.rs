//! What goes wrong: daemons, links, clocks and stored state.

mod changes;
mod clock;
mod crowds;
mod cut_off;
mod damage;
mod database_tls;
mod failover;
mod faults;
mod postgres;
