//! One row for each run of a job under each policy.

use std::io;

use crate::Report;
use crate::figures::exact_seconds;

impl Report<'_> {
    /// Times are Unix seconds, after any move by `--start`. On a cluster with queues, two more
    /// columns give the job's queue and, for a run that was evicted, the cause.
    pub fn write_jobs_csv(&self, output: impl io::Write) -> io::Result<()> {
        let mut csv = csv::Writer::from_writer(output);
        let workload = &self.replay.scenario.workload;
        let header = [
            "policy",
            "placement",
            "job",
            "submit",
            "start",
            "end",
            "nodes",
            "cores",
            "queue",
            "evicted",
        ];
        csv.write_record(&header[..if self.has_queues() { 10 } else { 8 }])?;
        for run in &self.replay.runs {
            let [policy, placement] = self
                .replay
                .scenario
                .settings
                .names(run.policy, run.placement);
            let finished =
                workload.jobs().iter().zip(&run.jobs).map(|(job, outcome)| {
                    (job, outcome.start, outcome.end(job), outcome.nodes, None)
                });
            let evicted = run.interruptions.iter().map(|cut| {
                (
                    &workload.jobs()[cut.job],
                    cut.start,
                    cut.end,
                    cut.nodes,
                    Some(cut.cause),
                )
            });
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
                match workload
                    .queue_of(job)
                    .map(|queue| &self.sharing().queues[queue.0 as usize].name)
                {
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

/// Keeps a spreadsheet from running a cell as a formula, even one that divides the line at other
/// marks than commas.
pub(crate) fn as_text(cell: &str) -> String {
    let guarded = |part: &str| {
        let is_formula = part
            .trim_start_matches([' ', '"'])
            .starts_with(['=', '+', '-', '@', '\t', '\r']);
        if is_formula && part.parse::<i64>().is_err() {
            format!("'{part}")
        } else {
            part.into()
        }
    };
    cell.split_inclusive([';', '\t', '\r', '\n'])
        .map(guarded)
        .collect()
}

#[cfg(test)]
mod tests {
    #[test]
    fn no_part_of_a_cell_begins_a_formula() {
        assert_eq!(
            ["-1", "7+1", "=1+1", " @SUM(A1)", "a;=1", "\t-2+3"].map(super::as_text),
            ["-1", "7+1", "'=1+1", "' @SUM(A1)", "a;'=1", "'\t'-2+3"]
        );
    }
}
