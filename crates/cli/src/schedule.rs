//! `ebbtide schedule`

use anyhow::Result;
use ebbtide_formats::{Source, read_snapshot};
use ebbtide_report::CycleReport;
use ebbtide_sim::Cycle;
use ebbtide_site::Stages;

use crate::{arguments, output};

pub(crate) fn run(arguments: &arguments::Schedule) -> Result<()> {
    let stages = Stages {
        placement: arguments.placement,
        backfill: arguments.backfill,
        ..Stages::default()
    };
    let cycle = Cycle::run(
        read_snapshot(Source::open(&arguments.snapshot)?)?,
        stages.config(None),
    )?;
    let report = CycleReport::new(&cycle, arguments.detailed);
    if arguments.json {
        output::print_with(|stdout| report.write_json(stdout))?;
    } else {
        output::print(&report.text())?;
    }
    if arguments.time {
        output::tell(format_args!(
            "The pass took {:.3} ms.",
            1000.0 * cycle.elapsed.as_secs_f64()
        ));
    }
    Ok(())
}
