//! `ebbtide doctor`. It changes nothing. The comments on its arguments are their help text.

mod controller;
mod node;

use std::path::{Path, PathBuf};

use anyhow::{Result, ensure};
use clap::Args;
use ebbtide_energy::{Duration, Time};
use ebbtide_feeds::PriceSource;
use ebbtide_formats::{ClusterFile, Source, read_cluster};
use ebbtide_protocol::messages::request::Kind;
use ebbtide_protocol::messages::{Nothing, Reply};
use ebbtide_protocol::state_dir::{STATE_VARIABLE, USUAL_STATE};
use ebbtide_protocol::{Client, Patience};
use ebbtide_report::{Findings, Verdict};

use crate::output;

/// Where the packaged services look.
const USUAL_CLUSTER_FILE: &str = "/etc/ebbtide/cluster.toml";
const PATIENCE: std::time::Duration = std::time::Duration::from_secs(5);
/// A day's prices come out around noon of the day before, so less than this is left only if late.
const PRICES_AHEAD: Duration = Duration::from_seconds(6 * 3600);
/// In milliseconds. A reading includes the time of its delivery.
const CLOCKS_APART: i64 = 2000;
const SYNCHRONISE: &str = "run chrony or systemd-timesyncd on every machine";

#[derive(Args)]
pub(crate) struct Arguments {
    /// The state directory of this machine's controller or agent
    #[arg(long, value_name = "DIR", env = STATE_VARIABLE, default_value = USUAL_STATE)]
    state: PathBuf,
    /// Check that this user can steer the Slurm of this machine
    #[arg(long)]
    slurm: bool,
    /// The cluster file [default: the controller's, or /etc/ebbtide/cluster.toml]
    #[arg(long, value_name = "FILE")]
    cluster: Option<PathBuf>,
    /// Print JSON in place of text
    #[arg(long)]
    json: bool,
}

pub(crate) async fn run(given: Arguments) -> Result<()> {
    let mut all = Findings::default();
    let usual = Some(PathBuf::from(USUAL_CLUSTER_FILE)).filter(|own| own.exists());
    if given.slurm {
        steering(given.cluster.or(usual).as_deref(), &mut all).await;
    } else if given.state.join("controller").is_dir() {
        controller::examine(&given.state, given.cluster, usual, &mut all).await;
    } else if given.state.join("agent.pid").exists() {
        node::examine(&given.state, &mut all).await;
    } else {
        let text = format!(
            "no controller or agent has run in {}",
            given.state.display()
        );
        all.fault(
            "state",
            text,
            "start its service, give --state DIR, or give --slurm for steering",
        );
        if let Some(path) = given.cluster.or(usual) {
            read_file(&path, &mut all);
        }
    }
    output::print(&match given.json {
        true => format!("{:#}\n", serde_json::json!(all)),
        false => all.text(),
    })?;
    let faults = all.count(Verdict::Fault);
    ensure!(faults == 0, "{faults} of the checks found a fault");
    Ok(())
}

async fn steering(path: Option<&Path>, all: &mut Findings) {
    let file = path
        .and_then(|path| read_file(path, all))
        .unwrap_or_else(ClusterFile::assumed);
    let folder = path.map(|own| own.with_file_name("")).unwrap_or_default();
    ebbtide_steer_slurm::examine(&file, &folder, all).await;
    let source = PriceSource {
        site: &file,
        folder: &folder,
        file: None,
        cache: &crate::prices::usual_cache().unwrap_or_default(),
    };
    match source.read() {
        Ok(series) => check_prices(&file, series.map(|own| own.end()), all),
        Err(error) => all.fault(
            "prices",
            format!("{error:#}"),
            "correct that file, or let steering fetch it first",
        ),
    }
}

fn read_file(path: &Path, all: &mut Findings) -> Option<ClusterFile> {
    let outcome = Source::open(path).and_then(read_cluster);
    match &outcome {
        Ok(file) if file.assumed_watts => all.warning(
            "watts",
            format!(
                "{} assumes its nodes' watts, so energy and cost are guesses",
                path.display()
            ),
            "give each [[nodes]] its own watts = { busy = ..., idle = ... }",
        ),
        Ok(_) => {}
        Err(error) => all.fault("file", error, "correct that place in the file"),
    }
    outcome.ok()
}

/// `end` is that of the market's prices.
fn check_prices(file: &ClusterFile, end: Option<Time>, all: &mut Findings) {
    const RENEW: &str = "renew the price file, or see the log for why the last fetch has failed";
    let now = Time::from_milliseconds(ebbtide_host::now());
    let names_some = file.operation.prices.is_some() || file.operation.feed.is_some();
    match end {
        _ if !file.rates.follows_market() => all.ok("prices", "the tariff has its own prices"),
        None if names_some => all.fault("prices", "none of the prices could be read", RENEW),
        None => all.warning(
            "prices",
            "there are no prices, so nothing is saved and jobs have no cost",
            "set prices or fetch under [controller] in the cluster file",
        ),
        Some(end) if end <= now => {
            all.fault("prices", format!("the prices ran out at {end}"), RENEW)
        }
        Some(end) if end < now + PRICES_AHEAD => {
            all.warning("prices", format!("the prices run out at {end}"), RENEW)
        }
        Some(end) => all.ok("prices", format!("they are known until {end}")),
    }
}

/// `None` if the controller does not answer in good time.
async fn ask(state: &Path, request: Kind) -> Option<Reply> {
    let client = Client::new(state);
    tokio::time::timeout(PATIENCE, client.call(request, Patience::Brief))
        .await
        .ok()?
        .ok()
}

async fn overview(state: &Path) -> Option<Reply> {
    ask(state, Kind::Overview(Nothing {})).await
}

/// `isolation` is what an agent says that it can enforce.
fn check_isolation(nodes: &str, isolation: &str, all: &mut Findings) {
    if isolation.contains("not enforced") {
        all.warning(
            "cgroups",
            format!("{nodes}: {isolation}"),
            "run the agent as root, from its packaged service or one with Delegate=yes",
        );
    }
}
