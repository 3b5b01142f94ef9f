//! What users and operators do, through the commands.

mod accounts;
mod around;
mod commands;
mod crane;
mod environment;
mod options;
mod requests;
mod reservations;
mod rules;
mod steps;
mod updates;
