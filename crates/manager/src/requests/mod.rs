//! What each request does, and who may make it.

pub(crate) mod accounts;
pub(crate) mod control;
pub(crate) mod crontab;
pub(crate) mod events;
pub(crate) mod join;
pub(crate) mod reconfigure;
pub(crate) mod reservations;
pub(crate) mod submit;
pub(crate) mod update;
pub(crate) mod watch;

use ebbtide_site::Level;
pub(crate) use submit::admit;

use crate::model::Caller;
use crate::refusal::Denial;
use crate::site::Site;

fn level_of(caller: &Caller, site: &Site) -> Level {
    match caller.is_root {
        true => Level::Administrator,
        false => site.accounts.directory().level(&caller.name),
    }
}

pub(crate) fn is_operator(caller: &Caller, site: &Site) -> bool {
    level_of(caller, site) >= Level::Operator
}

fn require_operator(caller: &Caller, site: &Site, action: &'static str) -> Result<(), Denial> {
    match is_operator(caller, site) {
        true => Ok(()),
        false => Err(Denial::NeedsOperator(action)),
    }
}

pub(crate) fn require_administrator(
    caller: &Caller,
    site: &Site,
    action: &'static str,
) -> Result<(), Denial> {
    match level_of(caller, site) {
        Level::Administrator => Ok(()),
        _ => Err(Denial::NeedsAdministrator(action)),
    }
}
