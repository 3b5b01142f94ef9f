//! What users and operators do, through the commands.

mod accounts;
mod commands;
mod environment;
mod requests;
mod reservations;
mod steps;
mod updates;
