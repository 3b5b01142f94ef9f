//! One row for each run of a job under each policy.

use std::borrow::Cow;
use std::io;

use crate::Report;
use crate::figures::exact_seconds;

impl Report<'_> {
    /// Times are Unix seconds, after any move by `--start`. On a cluster with queues, two more columns give
    /// the job's queue and, for a run that was evicted, the cause.
    pub fn write_jobs_csv(&self, output: impl io::Write) -> io::Result<()> {
        let (mut csv, workload) = (csv::Writer::from_writer(output), &self.replay.scenario.workload);
        let header =
            ["policy", "placement", "job", "submit", "start", "end", "nodes", "cores", "queue", "evicted"];
        csv.write_record(&header[..if self.has_queues() { 10 } else { 8 }])?;
        for run in &self.replay.runs {
            let [policy, placement] = self.replay.scenario.settings.names(run.policy, run.placement);
            let finished = workload
                .jobs()
                .iter()
                .zip(&run.jobs)
                .map(|(job, outcome)| (job, outcome.start, outcome.end(job), outcome.nodes, None));
            let evicted = run
                .interruptions
                .iter()
                .map(|cut| (&workload.jobs()[cut.job], cut.start, cut.end, cut.nodes, Some(cut.cause)));
            for (job, start, end, nodes, cause) in finished.chain(evicted) {
                let [submit, start, end] =
                    [job.submit, start, end].map(|time| exact_seconds(time.milliseconds()));
                let row = (
                    &policy,
                    &placement,
                    as_text(&job.id),
                    submit,
                    start,
                    end,
                    nodes,
                    job.exact_cores().to_string(),
                );
                match workload.queue_of(job).map(|queue| &self.sharing().queues[queue.0 as usize].name) {
                    Some(queue) => {
                        csv.serialize((row, as_text(queue), cause.map(|cause| cause.to_string())))?
                    }
                    None => csv.serialize(row)?,
                }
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
