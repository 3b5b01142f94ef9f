//! How daemons log. The comments on its arguments are their help text.

use clap::{Args, ValueEnum};
use tracing::Level;
use tracing_subscriber::filter::Targets;
use tracing_subscriber::prelude::*;

#[derive(Args, Clone, Debug, Default)]
#[command(next_help_heading = "Log")]
pub(crate) struct Logging {
    /// The least that is logged: error, warn, info or debug [default: info]
    #[arg(long, value_name = "LEVEL", env = "EBBTIDE_LOG_LEVEL")]
    log_level: Option<Level>,
    /// The form of each line on standard error [default: text]
    #[arg(long, value_name = "FORMAT", env = "EBBTIDE_LOG_FORMAT")]
    log_format: Option<Format>,
}

#[derive(Clone, Copy, Debug, PartialEq, ValueEnum)]
enum Format {
    Text,
    Json,
}

impl Logging {
    pub(crate) fn start(&self) {
        let level = self.log_level.unwrap_or(Level::INFO);
        // Libraries would log every frame of every connection.
        let filter = Targets::new()
            .with_default(level.min(Level::INFO))
            .with_target("ebbtide", level);
        let lines = tracing_subscriber::fmt::layer()
            .with_writer(std::io::stderr)
            .with_target(false)
            // Another crate may turn colours on, and they would end up in files and in the journal.
            .with_ansi(false)
            .log_internal_errors(false);
        let lines = match self.log_format {
            Some(Format::Json) => lines.json().flatten_event(true).boxed(),
            _ => lines.boxed(),
        };
        tracing_subscriber::registry()
            .with(lines)
            .with(filter)
            .init();
    }

    /// The same for another daemon.
    pub(crate) fn words(&self) -> impl Iterator<Item = String> {
        let level = self.log_level.map(|level| format!("--log-level={level}"));
        let format = (self.log_format == Some(Format::Json)).then(|| "--log-format=json".into());
        level.into_iter().chain(format)
    }
}
