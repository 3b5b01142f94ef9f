//! `ebbtide replay`

use std::io::Write;
use std::num::NonZeroUsize;

use anyhow::{Context, Result};
use ebbtide_replay::Scenario;
use ebbtide_replay::options::Scheduling;
use ebbtide_report::{Provenance, Report};

use crate::arguments::{self, Outputs};
use crate::output;
use crate::progress::Progress;

pub(crate) fn run(arguments: arguments::Replay) -> Result<()> {
    let arguments::Replay {
        options,
        write_cluster,
        outputs,
    } = &arguments;
    output::check_paths(options.files(), write_cluster.iter().chain(outputs.files()))?;
    let inputs = options.read()?;
    let provenance = Provenance::of(inputs.basis.clone());
    let is_inferred = inputs.basis.is_some();
    if let Some(path) = write_cluster {
        let text = inputs.site.transcript.as_ref();
        output::write_editable(
            path,
            text.context(
                "--write-cluster has nothing to write: --cluster is a cluster file already",
            )?,
        )?;
        let what = if is_inferred {
            "inferred cluster"
        } else {
            "nodes"
        };
        output::tell(format_args!("Wrote the {what} to {}", path.display()));
    }

    run_and_present(
        options.scenario(inputs)?,
        provenance,
        &options.scheduling,
        outputs,
    )?;
    if is_inferred && write_cluster.is_none() {
        output::tell(
            "To correct the inferred cluster, save it with --write-cluster FILE and pass it to --cluster.",
        );
    }
    Ok(())
}

pub(crate) fn run_and_present(
    scenario: Scenario,
    provenance: Provenance,
    scheduling: &Scheduling,
    outputs: &Outputs,
) -> Result<()> {
    let cores = std::thread::available_parallelism().map_or(1, NonZeroUsize::get);
    let threads = scheduling
        .threads
        .map_or(cores, NonZeroUsize::get)
        .min(scenario.run_count());
    rayon::ThreadPoolBuilder::new()
        .num_threads(threads)
        .use_current_thread()
        .build_global()?;
    let progress = Progress::new(scenario.run_count() * scenario.workload.jobs().len());
    let replay = scenario.replay(|pass| progress.follow(pass));
    drop(progress);

    let replay = replay?;
    let report = Report::new(&replay, provenance).anonymous(outputs.anonymous);
    output::print(&if outputs.json {
        report.json()
    } else {
        report.text()
    })?;
    output::warn(&report.warnings());
    if let Some(path) = &outputs.jobs_csv {
        output::write(path, |file| report.write_jobs_csv(file))?;
        output::tell(format_args!("Wrote the jobs to {}", path.display()));
    }
    if let Some(path) = &outputs.power_csv {
        output::write(path, |file| report.write_power_csv(file))?;
        output::tell(format_args!("Wrote the power to {}", path.display()));
    }
    if let Some(path) = &outputs.report {
        output::write(path, |file| file.write_all(report.html().as_bytes()))?;
        output::tell(format_args!("Wrote the report to {}", path.display()));
    }
    Ok(())
}
