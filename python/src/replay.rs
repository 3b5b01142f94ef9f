//! A replay, from the options of `ebbtide replay`.

use std::ffi::OsString;

use anyhow::{Result, anyhow};
use clap::Parser;
use ebbtide_replay::options::Replay;
use ebbtide_report::{Provenance, Report};
use pyo3::prelude::*;

use crate::invalid;

#[derive(Parser)]
#[command(no_binary_name = true, disable_help_flag = true)]
struct Options {
    #[command(flatten)]
    replay: Replay,
}

/// Returns the JSON and, if they are wanted, the page and the jobs as CSV.
#[pyfunction]
pub(crate) fn replay(
    py: Python,
    options: Vec<OsString>,
    with_page: bool,
    with_jobs: bool,
) -> PyResult<[String; 3]> {
    let run = || -> Result<_> {
        let Options { replay: options } = Options::try_parse_from(options).map_err(|error| {
            let whole = error.to_string();
            anyhow!(
                "{}",
                whole
                    .trim_start_matches("error: ")
                    .lines()
                    .next()
                    .unwrap_or_default()
            )
        })?;
        let inputs = options.read()?;
        let provenance = Provenance::of(inputs.basis.clone());
        let replay = options.scenario(inputs)?.replay(|_| {})?;
        let report = Report::new(&replay, provenance);
        let mut jobs = Vec::new();
        if with_jobs {
            report.write_jobs_csv(&mut jobs)?;
        }
        Ok([
            report.json(),
            if with_page {
                report.html()
            } else {
                String::new()
            },
            String::from_utf8(jobs)?,
        ])
    };
    py.detach(run).map_err(invalid)
}
