//! Who waits: by user, by partition and by job size.

use std::collections::BTreeMap;

use ebbtide_energy::Duration;
use ebbtide_formats::{LoggedJob, Names};
use ebbtide_replay::{Run, Saving, Waits};
use maud::{Markup, html};

use super::bar;
use crate::Report;
use crate::figures::{added_wait, count, counted, percent, wait};
use crate::replay::tables::lever_name;

/// Beyond this many users or partitions, the smallest share a row.
const NAMED_ROWS: usize = 12;

/// Jobs, by their positions in the workload.
pub(super) struct Group {
    label: String,
    jobs: Vec<usize>,
}

/// Those with the most work first.
pub(super) fn by_name(jobs: &[LoggedJob], names: &Names, key: fn(&LoggedJob) -> u32) -> Vec<Group> {
    let label = |number| {
        Some(names.get(number))
            .filter(|name| !name.is_empty())
            .unwrap_or("not recorded")
            .to_owned()
    };
    let mut groups: Vec<(f64, Group)> = grouped(jobs, key)
        .map(|(number, members)| {
            (
                work(jobs, &members),
                Group {
                    label: label(number),
                    jobs: members,
                },
            )
        })
        .collect();
    groups.sort_by(|(one, _), (other, _)| other.total_cmp(one));
    let mut groups: Vec<Group> = groups.into_iter().map(|(_, group)| group).collect();
    if groups.len() > NAMED_ROWS + 1 {
        let rest = groups.split_off(NAMED_ROWS);
        let label = counted(rest.len() as u64, "other");
        groups.push(Group {
            label,
            jobs: rest.into_iter().flat_map(|group| group.jobs).collect(),
        });
    }
    groups
}

/// In bands that each end at a power of four.
pub(super) fn by_size(jobs: &[LoggedJob]) -> Vec<Group> {
    let band = |job: &LoggedJob| job.cores.next_power_of_two().ilog2().div_ceil(2);
    let widest = jobs
        .iter()
        .map(|job| u64::from(job.cores))
        .max()
        .unwrap_or(1);
    let label = |band: u32| match (4u64.pow(band) / 4 + 1, 4u64.pow(band).min(widest)) {
        (least, most) if least == most => counted(most, "core"),
        (least, most) => format!("{} to {} cores", count(least), count(most)),
    };
    grouped(jobs, band)
        .map(|(band, members)| Group {
            label: label(band),
            jobs: members,
        })
        .collect()
}

fn grouped(
    jobs: &[LoggedJob],
    key: impl Fn(&LoggedJob) -> u32,
) -> impl Iterator<Item = (u32, Vec<usize>)> {
    let mut groups = BTreeMap::<u32, Vec<usize>>::new();
    jobs.iter()
        .enumerate()
        .for_each(|(index, job)| groups.entry(key(job)).or_default().push(index));
    groups.into_iter()
}

fn work(jobs: &[LoggedJob], members: &[usize]) -> f64 {
    members
        .iter()
        .map(|&index| jobs[index].replayed_core_hours())
        .sum()
}

impl Report<'_> {
    /// The mean wait of each group under each policy, and what `change` adds to it.
    pub(super) fn waits_table(
        &self,
        title: &str,
        groups: &[Group],
        runs: &[&Run],
        change: Option<&Saving>,
    ) -> Markup {
        let scenario = &self.replay.scenario;
        let jobs = scenario.workload.jobs();
        let all_work = scenario.workload.core_hours();
        let waits = |group: &Group, wait: &dyn Fn(usize) -> Duration| {
            Waits::of(
                group.jobs.iter().map(|&index| (&jobs[index], wait(index))),
                scenario.settings.max_delay,
            )
        };
        let added = |group| {
            change.map(|change| {
                waits(group, &|index| {
                    change.after.jobs[index].start - change.before.jobs[index].start
                })
            })
        };
        let added: Vec<Option<Waits>> = groups.iter().map(added).collect();
        let largest = added
            .iter()
            .flatten()
            .map(|added| added.mean_s.abs())
            .fold(0.0, f64::max);
        html! {
            table .waits {
                thead {
                    tr .over {
                        th colspan="3" {}
                        th .group colspan=(runs.len()) { "Mean wait" }
                        @if let Some(change) = change { th .group colspan="4" { "Added by " (lever_name(change.lever).to_lowercase()) } }
                    }
                    tr {
                        th { (title) } th { "Jobs" } th { "Work" }
                        @for (index, run) in runs.iter().enumerate() { th .group[index == 0] { (run.policy) } }
                        @if change.is_some() { th .group { "Mean" } th .bar {} th { "95th pct." } th { "Over " (scenario.settings.max_delay) } }
                    }
                }
                tbody { @for (group, added) in groups.iter().zip(&added) { tr {
                    th { (group.label) }
                    td { (count(group.jobs.len() as u64)) }
                    td { (percent(work(jobs, &group.jobs) / all_work)) }
                    @for (index, run) in runs.iter().enumerate() {
                        td .group[index == 0] { (wait(waits(group, &|index| run.jobs[index].start - jobs[index].submit).mean_s)) }
                    }
                    @if let Some((added, change)) = added.as_ref().zip(change) {
                        td .group { (added_wait(added.mean_s)) }
                        (bar(added.mean_s, largest, change.after.policy))
                        td { (added_wait(added.p95.as_seconds())) }
                        td { (percent(added.late_share)) }
                    }
                } } }
            }
        }
    }
}
