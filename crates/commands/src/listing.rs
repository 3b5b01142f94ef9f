//! Goes through a listing page by page, and folds the pending tasks of an array into one row.

use std::collections::BTreeMap;

use anyhow::Result;
use ebbtide_protocol::Client;
use ebbtide_protocol::messages::request::Kind;
use ebbtide_protocol::messages::{Filter, Reply, Row, Spec, State};

use crate::jobs::Job;

/// How many rows may wait behind a folded one to keep their order.
const MOST_WAITING: usize = 1000;

/// The rows of one submission that have not been handed over.
struct Folder<Visit> {
    visit: Visit,
    expands: bool,
    now: i64,
    cluster: String,
    submission: u64,
    spec: Spec,
    /// Each with the pending tasks that it stands for, if it is folded.
    waiting: Vec<(Row, Vec<u32>)>,
    /// Where the folded rows are, by their reason and release.
    folds: BTreeMap<(String, i64), usize>,
}

/// Unless `expands`, an array's pending tasks that wait for the same reason are one job. Returns
/// whether there was any.
pub(crate) async fn each_job(
    kind: fn(Filter) -> Kind,
    filter: Filter,
    expands: bool,
    visit: impl FnMut(&Job) -> Result<()>,
) -> Result<bool> {
    let mut folder = Folder {
        visit,
        expands,
        now: ebbtide_host::now(),
        cluster: String::new(),
        submission: 0,
        spec: Spec::default(),
        waiting: Vec::new(),
        folds: BTreeMap::new(),
    };
    Client::from_environment()?
        .list(kind, filter, |page| folder.take_page(page))
        .await?;
    folder.finish_submission()?;
    Ok(folder.submission != 0)
}

impl<Visit: FnMut(&Job) -> Result<()>> Folder<Visit> {
    fn take_page(&mut self, mut page: Reply) -> Result<()> {
        self.cluster = page.cluster_name;
        for row in page.rows {
            if row.status().submission != self.submission {
                self.finish_submission()?;
                self.submission = row.status().submission;
                self.spec = page.specs.remove(&self.submission).unwrap_or_default();
            }
            self.take_row(row)?;
        }
        Ok(())
    }

    fn take_row(&mut self, row: Row) -> Result<()> {
        match row.status().task {
            Some(task) if !self.expands && row.status().state() == State::Pending => {
                // The task that is next in line has another reason than those behind it.
                let kind = (row.reason.replace("Priority", "Resources"), row.release);
                let position = *self.folds.entry(kind).or_insert(self.waiting.len());
                if position == self.waiting.len() {
                    self.waiting.push((row, Vec::new()));
                }
                self.waiting[position].1.push(task);
            }
            _ if (1..MOST_WAITING).contains(&self.waiting.len()) => {
                self.waiting.push((row, Vec::new()))
            }
            _ => self.hand_over(&row, Vec::new())?,
        }
        Ok(())
    }

    fn finish_submission(&mut self) -> Result<()> {
        self.folds.clear();
        std::mem::take(&mut self.waiting)
            .into_iter()
            .try_for_each(|(row, tasks)| self.hand_over(&row, tasks))
    }

    fn hand_over(&mut self, row: &Row, tasks: Vec<u32>) -> Result<()> {
        let job = Job::new(&self.spec, row, &self.cluster, tasks, self.now);
        match self.spec.components.len() as u32 {
            0 => (self.visit)(&job),
            last => (0..=last).try_for_each(|component| (self.visit)(&job.component(component))),
        }
    }
}
