//! `ebbtide generate`, `train`, `evaluate` and `sweep`

mod arguments;
#[cfg(feature = "learn")]
mod training;

use std::io::{BufWriter, Write};

use anyhow::{Context, Result};
use clap::Subcommand;
use ebbtide_energy::Time;
use ebbtide_learn::{Model, amended};
use ebbtide_report::EvaluationReport;
use ebbtide_sim::hourly::HourlySettings;
use ebbtide_sim::{ExecutorDemand, HourlyLog};
use jiff::civil::date;
use jiff::tz::TimeZone;
use serde_json::{json, to_value};

use crate::output;
use arguments::{Evaluate, Format, Generate, Sweep, Train};

#[derive(Subcommand)]
pub(crate) enum Command {
    /// Write a made-up or resampled job log
    Generate(Box<Generate>),
    /// Train a policy by reinforcement learning
    Train(Box<Train>),
    /// Play a trained policy beside every baseline
    Evaluate(Box<Evaluate>),
    /// Train a policy for each point of a grid of reward weights, and plot cost against waiting
    Sweep(Box<Sweep>),
}

pub(crate) fn run(command: Command) -> Result<()> {
    match command {
        Command::Generate(arguments) => generate(&arguments),
        Command::Evaluate(arguments) => evaluate(&arguments),
        #[cfg(feature = "learn")]
        Command::Train(arguments) => training::train(&arguments),
        #[cfg(feature = "learn")]
        Command::Sweep(arguments) => training::sweep(&arguments),
        #[cfg(not(feature = "learn"))]
        Command::Train(_) | Command::Sweep(_) => {
            anyhow::bail!(
                "this ebbtide was built without training; install it with `cargo install --path crates/cli --features learn`"
            )
        }
    }
}

type Writer<'a> = Box<dyn Fn(&mut dyn Write) -> std::io::Result<()> + 'a>;

fn generate(arguments: &Generate) -> Result<()> {
    let Generate {
        format,
        out,
        seed,
        start,
        workload,
        executors,
    } = arguments;
    output::check_paths(workload.jobs.iter().chain(&workload.durations), out)?;
    // An option that is for the other kind of job is then refused by name.
    let mut changes = json!({});
    if matches!(format, Format::Executors | Format::Deadlines) {
        changes["start"] = json!(start.map(|date| date.to_string()));
    }
    for part in [to_value(workload)?, to_value(executors)?] {
        part.as_object()
            .into_iter()
            .flatten()
            .for_each(|(name, value)| changes[name] = value.clone());
    }
    let start = Time::from(TimeZone::UTC.to_timestamp(start.unwrap_or(date(2023, 1, 2)).into())?);
    let write: Writer = match format {
        Format::Executors | Format::Deadlines => {
            let text = amended(&ExecutorDemand::default(), &changes)?
                .generate(*seed, *format == Format::Deadlines)?;
            Box::new(move |output| output.write_all(text.as_bytes()))
        }
        Format::Sacct | Format::Swf => {
            let log = HourlyLog::new(&amended(&HourlySettings::default(), &changes)?)?;
            let log = if workload.hours.is_none() {
                log.for_whole_log()
            } else {
                log
            };
            Box::new(move |output| {
                let output = &mut BufWriter::new(output);
                if *format == Format::Swf {
                    log.write_swf(*seed, start, output)
                } else {
                    log.write_sacct(*seed, start, output)
                }?;
                output.flush()
            })
        }
    };
    match out {
        Some(path) => output::write(path, |file| write(file)),
        None => output::print_with(|mut stdout| write(&mut stdout)),
    }
}

fn evaluate(arguments: &Evaluate) -> Result<()> {
    let model = Model::open(&arguments.model)?;
    let changes = to_value(&arguments.environment)?;
    let inputs: Vec<_> = ["jobs", "durations", "prices", "cluster"]
        .iter()
        .filter_map(|name| changes[name].as_str().map(Into::into))
        .chain(model.files())
        .collect();
    output::check_paths(&inputs, &arguments.report)?;
    let seeds: Vec<u64> = (arguments.seeds.seed.into()..)
        .take(arguments.seeds.seeds.into())
        .collect();
    let name = arguments.model.display().to_string();
    let evaluation = model
        .evaluate(&changes, arguments.period, &seeds)
        .with_context(|| format!("cannot evaluate {name}"))?;
    let report = EvaluationReport::new(&name, &evaluation);
    output::print(&if arguments.json {
        report.json()
    } else {
        report.text()
    })?;
    let done = model.steps_done();
    let planned = model.training().steps;
    output::warn(&Vec::from_iter((done < planned).then(|| {
        format!("its training has done only {done} of {planned} steps")
    })));
    let path = arguments
        .report
        .clone()
        .unwrap_or(arguments.model.join("evaluation.html"));
    output::write(&path, |file| file.write_all(report.html().as_bytes()))?;
    output::tell(format_args!("Wrote the report to {}", path.display()));
    Ok(())
}
