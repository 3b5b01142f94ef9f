//! The progress bar. It appears only on a terminal, and only once a run has proved to be long.

use std::io::IsTerminal;
use std::time::{Duration, Instant};

use ebbtide_core::{Decision, JobId};
use ebbtide_replay::Pass;
use indicatif::{ProgressBar, ProgressDrawTarget, ProgressFinish, ProgressStyle};

const SHOWN_AFTER: Duration = Duration::from_millis(300);
/// Only every so-manyth job is counted, which keeps the threads from contending for the bar.
const JOBS_PER_TICK: u64 = 64;

pub(crate) struct Progress {
    /// Absent when standard error is no terminal.
    bar: Option<ProgressBar>,
    begun: Instant,
}

impl Progress {
    pub(crate) fn new(job_starts: usize) -> Progress {
        let bar = std::io::stderr().is_terminal().then(|| {
            let style =
                ProgressStyle::with_template("Replaying {wide_bar} {percent:>3}%, {eta} left");
            ProgressBar::with_draw_target(Some(job_starts as u64), ProgressDrawTarget::hidden())
                .with_style(style.expect("the template is valid"))
                .with_finish(ProgressFinish::AndClear)
        });
        Progress {
            bar,
            begun: Instant::now(),
        }
    }

    pub(crate) fn follow(&self, pass: &Pass) {
        let Some(bar) = &self.bar else { return };
        for decision in pass.decisions {
            if matches!(decision, Decision::Start { job: JobId(id), .. } if id.is_multiple_of(JOBS_PER_TICK))
            {
                if self.begun.elapsed() > SHOWN_AFTER && bar.is_hidden() {
                    bar.set_draw_target(ProgressDrawTarget::stderr());
                }
                bar.inc(JOBS_PER_TICK);
            }
        }
    }
}
