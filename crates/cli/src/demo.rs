//! `ebbtide demo`

use std::io::Cursor;

use anyhow::{Context, Result};
use ebbtide_formats::{ReadOptions, Source, read_cluster, read_log, read_prices};
use ebbtide_replay::{Example, Scenario};
use ebbtide_report::Provenance;

use crate::{arguments, output, replay};

pub(crate) fn run(arguments: arguments::Demo) -> Result<()> {
    let arguments::Demo {
        write_inputs,
        scheduling,
        mut outputs,
    } = arguments;
    outputs.report.get_or_insert_with(|| "demo.html".into());
    let Example {
        log,
        prices,
        cluster,
        ..
    } = Example::generate();
    let files = [
        ("demo-jobs.txt", log),
        ("demo-prices.csv", prices),
        ("demo-cluster.toml", cluster),
    ];
    if let Some(directory) = write_inputs {
        std::fs::create_dir_all(&directory)
            .with_context(|| format!("cannot create {}", directory.display()))?;
        files
            .iter()
            .try_for_each(|(name, text)| output::write_editable(&directory.join(name), text))?;
        output::tell(format_args!(
            "Wrote the example's files to {}",
            directory.display()
        ));
    }
    output::check_paths([], outputs.files())?;

    let [log, prices, cluster] = files.map(|(name, text)| Source::new(name, Cursor::new(text)));
    let options = ReadOptions::default();
    let log = read_log(log?, &options)?;
    let prices = read_prices(prices?, &options)?;
    let site = read_cluster(cluster?)?;
    let settings = scheduling.settings(&site)?;
    let scenario = Scenario::new(log, site, Some(prices), settings)?;
    replay::run_and_present(scenario, Provenance::Synthetic, &scheduling, &outputs)
}
