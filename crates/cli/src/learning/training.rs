//! The commands that need the feature `learn`.

use std::io::Write;
use std::ops::ControlFlow;
use std::sync::atomic::{AtomicUsize, Ordering};
use std::time::Instant;

use anyhow::{Result, ensure};
use ebbtide_learn::{Algorithm, Progress, Trainer, Training};
use ebbtide_report::SweepReport;
use indicatif::{ProgressBar, ProgressStyle};
use serde_json::to_value;

use super::arguments::{Sweep, Train};
use crate::output;

/// Each point of a sweep gets this share of the usual steps.
const SWEEP_SHARE: u64 = 8;
const SWEEP_SEEDS: [u64; 10] = [0, 1, 2, 3, 4, 5, 6, 7, 8, 9];

pub(super) fn train(arguments: &Train) -> Result<()> {
    let trainer = Trainer::new(
        &arguments.out,
        arguments.task,
        &to_value(&arguments.environment)?,
        &to_value(&arguments.training)?,
    )?;
    let first = trainer.model().steps_done();
    let Training {
        steps, algorithm, ..
    } = trainer.model().training().clone();
    let out = arguments.out.display();
    if first >= steps {
        output::tell(format_args!(
            "{out} has been trained for {first} steps already. Give more --steps to go on."
        ));
        return Ok(());
    }
    trainer.assumptions().iter().for_each(output::tell);
    output::tell(format_args!(
        "Training with {algorithm}, from step {first} to {steps}."
    ));
    let style = ProgressStyle::with_template("{bar:20} {percent:>3}%, {eta} left: {wide_msg}")?;
    let bar = ProgressBar::new(steps)
        .with_style(style)
        .with_position(first);
    let begun = Instant::now();
    let mut tenths = 0;
    let model = trainer.run(
        |Progress {
             steps: done,
             figures,
             ..
         }| {
            let figures = figures
                .iter()
                .take(4)
                .map(|(name, value)| format!("{name} {value:.3}"))
                .collect::<Vec<_>>()
                .join(", ");
            // Without a terminal, a line now and then.
            if bar.is_hidden() && std::mem::replace(&mut tenths, 10 * done / steps) < tenths {
                output::tell(format_args!("{done:>10} steps: {figures}"));
            }
            bar.set_position(*done);
            bar.set_message(figures);
            ControlFlow::Continue(())
        },
    );
    bar.finish_and_clear();
    let done = model?.steps_done() - first;
    let seconds = begun.elapsed().as_secs_f64();
    output::tell(format_args!(
        "Trained for {done} steps in {seconds:.1} s, {:.0} a second. Next: ebbtide evaluate {out}",
        done as f64 / seconds
    ));
    Ok(())
}

pub(super) fn sweep(arguments: &Sweep) -> Result<()> {
    let Train {
        task,
        out,
        environment,
        training,
    } = &arguments.train;
    ensure!(
        environment.weights.is_empty(),
        "a sweep chooses the weights; keep one at a value with --fix"
    );
    let sweep = ebbtide_learn::Sweep::new(*task, arguments.step, &arguments.fix)?;
    let mut changes = to_value(training)?;
    let steps = training
        .steps
        .unwrap_or(Training::new(*task, Algorithm::default()).steps / SWEEP_SHARE);
    changes["steps"] = steps.into();
    let count = sweep.point_count();
    let done = AtomicUsize::new(0);
    output::tell(format_args!(
        "Training {count} policies for {steps} steps each."
    ));
    let points = sweep.run(
        out,
        &to_value(environment)?,
        &changes,
        &SWEEP_SEEDS,
        |point| {
            output::tell(format_args!(
                "{} of {count}: {}",
                done.fetch_add(1, Ordering::Relaxed) + 1,
                point.directory.display()
            ));
        },
    )?;
    let report = SweepReport::new(&points);
    let page = out.join("sweep.html");
    output::print(&if arguments.json {
        report.json()
    } else {
        report.text()
    })?;
    output::write(&page, |file| file.write_all(report.html().as_bytes()))?;
    output::tell(format_args!("Wrote the frontier to {}", page.display()));
    Ok(())
}
