//! Reads a site's own meter.

use std::io;
use std::path::{Path, PathBuf};
use std::time::Duration;

use anyhow::{Context, Result, anyhow, ensure};
use ebbtide_energy::Watts;
use ebbtide_formats::{SiteMeter, parse_kilowatts};
use ebbtide_host::tether;

use crate::client::agent_config;

const MOST_BYTES: u64 = 1024;
const TIMEOUT: Duration = Duration::from_secs(10);

/// Gives one number of kW whenever it is asked.
pub struct Meter {
    source: SiteMeter,
    /// Where the cluster file's own paths begin.
    folder: PathBuf,
    agent: ureq::Agent,
    is_failing: bool,
}

impl Meter {
    /// A meter is on the site's own network, so no proxy is used.
    pub fn new(source: SiteMeter, folder: &Path) -> io::Result<Meter> {
        let config = agent_config().proxy(None).timeout_global(Some(TIMEOUT));
        Ok(Meter {
            source,
            folder: std::path::absolute(Path::new(".").join(folder))?,
            agent: config.build().into(),
            is_failing: false,
        })
    }

    /// Only the first of a run of failures is logged.
    pub async fn read(&mut self) -> Option<Watts> {
        let reading = self.ask().await.and_then(|reply| {
            parse_kilowatts(&String::from_utf8_lossy(&reply)).map_err(|cause| anyhow!(cause))
        });
        if let Err(error) = &reading
            && !self.is_failing
        {
            tracing::warn!("the site's meter cannot be read: {error:#}");
        }
        self.is_failing = reading.is_err();
        reading.ok()
    }

    async fn ask(&self) -> Result<Vec<u8>> {
        match &self.source {
            SiteMeter::Url(url) => {
                let agent = self.agent.clone();
                let url = url.clone();
                tokio::task::spawn_blocking(move || fetch(&agent, &url)).await?
            }
            SiteMeter::Command(words) => {
                let output = tether::output(tether::command_in(&self.folder, words));
                let output = tokio::time::timeout(TIMEOUT, output).await;
                let output = output.context("its command does not end")??;
                ensure!(
                    output.status.success(),
                    "its command failed with {}",
                    output.status
                );
                Ok(output.stdout)
            }
        }
    }
}

/// An error does not hold the address, which may have a password.
fn fetch(agent: &ureq::Agent, url: &str) -> Result<Vec<u8>> {
    let reply = agent.get(url).call();
    let mut reply = reply.map_err(|error| anyhow!(error.to_string().replace(url, "meter_url")))?;
    let body = reply.body_mut().with_config().limit(MOST_BYTES);
    body.read_to_vec().context("its reply is not one number")
}
