//! One row for each job under each policy.

use std::borrow::Cow;
use std::io;

use crate::Report;

impl Report<'_> {
    /// Times are Unix seconds, after any move by `--start`.
    pub fn write_jobs_csv(&self, output: impl io::Write) -> io::Result<()> {
        let mut csv = csv::Writer::from_writer(output);
        csv.write_record(["policy", "placement", "job", "submit", "start", "end", "nodes", "cores"])?;
        for run in &self.replay.runs {
            let (policy, placement) = (run.policy.to_string(), run.placement.to_string());
            for (job, outcome) in self.replay.scenario.workload.jobs().iter().zip(&run.jobs) {
                let [submit, start, end] =
                    [job.submit, outcome.start, outcome.start + job.run].map(|time| time.seconds());
                csv.serialize((
                    &policy,
                    &placement,
                    as_text(&job.id),
                    submit,
                    start,
                    end,
                    outcome.nodes,
                    job.cores,
                ))?;
            }
        }
        csv.flush()
    }
}

/// Keeps a spreadsheet from running a cell as a formula.
fn as_text(cell: &str) -> Cow<'_, str> {
    let is_formula = cell.starts_with(['=', '+', '-', '@']) && cell.parse::<i64>().is_err();
    if is_formula { format!("'{cell}").into() } else { cell.into() }
}
