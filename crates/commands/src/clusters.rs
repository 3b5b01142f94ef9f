//! `--clusters`. There is only one, and a job that is meant for another must not run here.

use anyhow::{Result, ensure};
use ebbtide_protocol::messages::request::Kind;
use ebbtide_protocol::messages::{Filter, Target};
use ebbtide_protocol::{Client, Patience};

/// The cluster's name, if a list of names is given.
pub(crate) async fn named_by(list: Option<&str>) -> Result<Option<String>> {
    let Some(list) = list else { return Ok(None) };
    let own = own_name().await?;
    let is_it = |name: &str| name.eq_ignore_ascii_case(&own) || name == "all";
    ensure!(
        list.split(',').any(is_it),
        "No cluster '{}' known by database; there is only {own}",
        list.escape_debug()
    );
    Ok(Some(own))
}

pub(crate) async fn own_name() -> Result<String> {
    // An empty listing is the shortest reply that has it.
    let request = Kind::Queue(Filter::of(Target::job(0)));
    let reply = Client::from_environment()?
        .call(request, Patience::Brief)
        .await?;
    Ok(reply.cluster_name)
}
