//! `ebbtide openadr`. The comments on its arguments are their help text.

use std::path::PathBuf;

use anyhow::Result;
use clap::Args;
use ebbtide_energy::Duration;
use ebbtide_formats::{parse_duration, parse_percent};

#[derive(Args)]
pub(crate) struct Arguments {
    /// The server's address, up to where its paths like /events begin
    url: String,
    /// The program that the site takes part in
    #[arg(long, value_name = "NAME")]
    program: String,
    /// As the utility has given it
    #[arg(long, value_name = "ID")]
    client_id: String,
    /// A file with the secret that goes with that id
    #[arg(long, value_name = "FILE")]
    secret_file: PathBuf,
    /// Where tokens come from [default: auth/token on the server]
    #[arg(long, value_name = "URL")]
    token_url: Option<String>,
    /// Leave out the events that are for other targets than these
    #[arg(long, value_name = "NAME", value_delimiter = ',')]
    target: Vec<String>,
    /// The cuts that the levels 1, 2 and 3 of a SIMPLE signal ask for, like 10%,25%,40%
    #[arg(long, value_name = "SHARES", value_delimiter = ',', value_parser = parse_percent)]
    levels: Vec<f64>,
    /// How often to ask the server
    #[arg(long, value_name = "DURATION", default_value = "10s", value_parser = interval)]
    interval: Duration,
    /// Keep the events in this file for `ebbtide steer slurm --events`, and tell no controller
    #[arg(long, value_name = "FILE")]
    write: Option<PathBuf>,
}

#[cfg(feature = "openadr")]
pub(crate) fn run(arguments: Arguments) -> Result<()> {
    use anyhow::Context;

    let path = &arguments.secret_file;
    let secret =
        std::fs::read_to_string(path).with_context(|| format!("cannot read {}", path.display()))?;
    let options = ebbtide_openadr::Options {
        url: arguments.url,
        token_url: arguments.token_url,
        client_id: arguments.client_id,
        client_secret: secret.trim_start_matches('\u{feff}').trim().into(),
        program: arguments.program,
        targets: arguments.target,
        levels: arguments.levels,
        interval: arguments.interval,
        file: arguments.write,
    };
    ebbtide_host::block_on(ebbtide_openadr::follow(&options))
}

#[cfg(not(feature = "openadr"))]
pub(crate) fn run(_: Arguments) -> Result<()> {
    anyhow::bail!(
        "this binary was built without OpenADR; install it again with `--features openadr`"
    )
}

fn interval(text: &str) -> Result<Duration, String> {
    let interval = Some(parse_duration(text)?);
    let interval = interval.filter(|own| (Duration::SECOND..=Duration::HOUR).contains(own));
    interval.ok_or("it must be from 1s to 1h".into())
}
