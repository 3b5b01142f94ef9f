//! Who waits: by user, by partition and by job size. A pause counts as waiting.

use std::collections::BTreeMap;

use ebbtide_energy::Duration;
use ebbtide_formats::{LoggedJob, Names};
use ebbtide_replay::{Run, Saving, Waits};
use itertools::Itertools;
use maud::{Markup, html};

use super::bar;
use crate::Report;
use crate::figures::{added_wait, count, counted, percent, wait};
use crate::replay::tables::lever_name;

/// This many users or partitions get a row for their work, and as many for what they suffer.
const NAMED_ROWS: usize = 10;
const UNNAMED: &str = "not recorded";

/// Jobs, by their positions in the workload.
struct Group {
    label: String,
    jobs: Vec<usize>,
    /// Whether it is the rest, which stays last however the rows are sorted.
    is_rest: bool,
}

/// What all the tables are made from.
struct Breakdown<'a> {
    jobs: &'a [LoggedJob],
    /// The positions of those in the period.
    counted: Vec<usize>,
    runs: &'a [&'a Run],
    change: Option<&'a Saving<'a>>,
    max_delay: Duration,
}

impl Report<'_> {
    /// The mean wait of each group under each policy, and what `change` adds to it.
    pub(super) fn who_waits(&self, runs: &[&Run], change: Option<&Saving>) -> Markup {
        let scenario = &self.replay.scenario;
        let log = &scenario.workload.log;
        let breakdown = Breakdown {
            jobs: &log.jobs,
            counted: log
                .jobs
                .iter()
                .positions(|job| self.period().has(job))
                .collect(),
            runs,
            change,
            max_delay: scenario.settings.max_delay,
        };
        let stand_in = (!self.names_users).then_some("user");
        html! {
            section #waits {
                h2 { "Who waits" }
                p .note { "Time lost to pauses counts as waiting. The rows are those with the most work, and those hit hardest." span .hint { " Choose a heading to sort by it." } }
                (breakdown.table("User", &breakdown.by_name(&log.users, |job| job.user, stand_in)))
                (breakdown.table("Partition", &breakdown.by_name(&log.partitions, |job| job.partition, None)))
                (breakdown.table("Job size", &breakdown.by_size()))
            }
        }
    }
}

impl Breakdown<'_> {
    /// Those with the most work first. With a `stand_in`, each is named by that and its rank.
    fn by_name(
        &self,
        names: &Names,
        key: fn(&LoggedJob) -> u32,
        stand_in: Option<&str>,
    ) -> Vec<Group> {
        let by_work = self
            .grouped(key)
            .map(|(number, jobs)| (self.work(&jobs), number, jobs));
        let by_work = by_work.sorted_by(|one, other| other.0.total_cmp(&one.0));
        let group = |(rank, (_, number, jobs)): (usize, (f64, u32, Vec<usize>))| Group {
            label: match (names.get(number), stand_in) {
                ("", _) => UNNAMED.into(),
                (_, Some(word)) => format!("{word} {}", rank + 1),
                (name, None) => name.into(),
            },
            jobs,
            is_rest: false,
        };
        let mut groups: Vec<Group> = by_work.enumerate().map(group).collect();
        if groups.len() <= 2 * NAMED_ROWS + 1 {
            return groups;
        }
        let suffering = |group: &Group| {
            self.added(group)
                .unwrap_or_else(|| self.under(self.runs[0], group))
                .mean_s
        };
        let rest = groups
            .split_off(NAMED_ROWS)
            .into_iter()
            .map(|group| (suffering(&group), group));
        let mut rest = rest
            .sorted_by(|one, other| other.0.total_cmp(&one.0))
            .map(|(_, group)| group);
        groups.extend(rest.by_ref().take(NAMED_ROWS));
        groups.push(Group {
            label: counted(rest.len() as u64, "other"),
            jobs: rest.flat_map(|group| group.jobs).collect(),
            is_rest: true,
        });
        groups
    }

    /// In bands that each end at a power of four.
    fn by_size(&self) -> Vec<Group> {
        let band = |job: &LoggedJob| job.cores.next_power_of_two().ilog2().div_ceil(2);
        let widest = self
            .jobs
            .iter()
            .map(|job| u64::from(job.cores))
            .max()
            .unwrap_or(1);
        let label = |band: u32| match (4u64.pow(band) / 4 + 1, 4u64.pow(band).min(widest)) {
            (least, most) if least == most => counted(most, "core"),
            (least, most) => format!("{} to {} cores", count(least), count(most)),
        };
        let group = |(band, jobs)| Group {
            label: label(band),
            jobs,
            is_rest: false,
        };
        self.grouped(band).map(group).collect()
    }

    fn grouped(&self, key: impl Fn(&LoggedJob) -> u32) -> impl Iterator<Item = (u32, Vec<usize>)> {
        let mut groups = BTreeMap::<u32, Vec<usize>>::new();
        for &index in &self.counted {
            groups
                .entry(key(&self.jobs[index]))
                .or_default()
                .push(index);
        }
        groups.into_iter()
    }

    fn work(&self, members: &[usize]) -> f64 {
        members
            .iter()
            .map(|&index| self.jobs[index].replayed_core_hours())
            .sum()
    }

    fn waits(&self, group: &Group, wait: impl Fn(usize) -> Duration) -> Waits {
        Waits::of(
            group
                .jobs
                .iter()
                .map(|&index| (&self.jobs[index], wait(index))),
            self.max_delay,
        )
    }

    fn under(&self, run: &Run, group: &Group) -> Waits {
        self.waits(group, |index| run.jobs[index].wait())
    }

    fn added(&self, group: &Group) -> Option<Waits> {
        let Saving { before, after, .. } = self.change?;
        Some(self.waits(group, |index| {
            after.jobs[index].effective_start() - before.jobs[index].effective_start()
        }))
    }

    fn table(&self, title: &str, groups: &[Group]) -> Markup {
        if matches!(groups, [only] if only.label == UNNAMED) {
            return html! {};
        }
        let all_work = self.work(&self.counted);
        let added: Vec<Option<Waits>> = groups.iter().map(|group| self.added(group)).collect();
        let largest = added
            .iter()
            .flatten()
            .map(|added| added.mean_s.abs())
            .fold(0.0, f64::max);
        let heading = |label: &str, begins_group: bool| html! { th .group[begins_group] { button { (label) } } };
        let cell = |value: f64, text: String, begins_group: bool| html! { td .group[begins_group] data-value=(value) { (text) } };
        html! {
            div .scrolls { table .waits {
                thead {
                    tr .over {
                        th colspan="3" {}
                        th .group colspan=(self.runs.len()) { "Mean wait" }
                        @if let Some(change) = self.change { th .group colspan="4" { "Added by " (lever_name(change.lever).to_lowercase()) } }
                    }
                    tr {
                        @for label in [title, "Jobs", "Work"] { (heading(label, false)) }
                        @for (index, run) in self.runs.iter().enumerate() { (heading(&run.policy.to_string(), index == 0)) }
                        @if self.change.is_some() {
                            (heading("Mean", true)) th .bar {} (heading("95th pct.", false))
                            (heading(&format!("Over {}", self.max_delay), false))
                        }
                    }
                }
                tbody { @for (group, added) in groups.iter().zip(&added) { tr .rest[group.is_rest] {
                    @let work = self.work(&group.jobs) / all_work;
                    th { (group.label) }
                    (cell(group.jobs.len() as f64, count(group.jobs.len() as u64), false))
                    (cell(work, percent(work), false))
                    @for (index, run) in self.runs.iter().enumerate() {
                        @let mean = self.under(run, group).mean_s;
                        (cell(mean, wait(mean), index == 0))
                    }
                    @if let Some((added, change)) = added.as_ref().zip(self.change) {
                        (cell(added.mean_s, added_wait(added.mean_s), true))
                        (bar(added.mean_s, largest, change.after.policy))
                        (cell(added.p95.as_seconds(), added_wait(added.p95.as_seconds()), false))
                        (cell(added.late_share, percent(added.late_share), false))
                    }
                } } }
            } }
        }
    }
}
