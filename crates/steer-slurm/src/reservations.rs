//! Keeps a hold from running into a reservation that would block the job, and a job that is paused or
//! slowed from running into one for its nodes.

use ebbtide_core::{NodeId, NodeSet};
use ebbtide_energy::{Duration, Time};
use ebbtide_formats::Operation;

use crate::commands::time;
use crate::inventory::Inventory;
use crate::queue::{Listed, Stage};
use crate::settings::Settings;

/// What Slurm takes a job without a limit to last.
const UNLIMITED: Duration = Duration::from_seconds(365 * 86_400);
/// A reservation that comes again with a flag. `WEEKDAY` and `WEEKEND` are taken to come each day.
const PERIODS: [(&str, i64); 5] = [
    ("HOURLY", 1),
    ("DAILY", 24),
    ("WEEKDAY", 24),
    ("WEEKEND", 24),
    ("WEEKLY", 168),
];

#[derive(Default)]
pub(crate) struct Reservations {
    /// The latest first.
    spans: Vec<Span>,
}

#[derive(Clone)]
struct Span {
    start: Time,
    end: Time,
    /// Its own, and those of the others at that time, since a site may take its racks down by one
    /// reservation each.
    nodes: NodeSet,
    licenses: String,
}

impl Reservations {
    pub(crate) fn read<'a>(
        listed: impl Iterator<Item = &'a Settings>,
        inventory: &Inventory,
    ) -> Reservations {
        let mut own = Vec::new();
        // A floating one is always equally far off, so a hold changes nothing.
        for each in listed.filter(|each| !each.lists("Flags", "TIME_FLOAT")) {
            let (Some(start), Some(end)) = (time(each.get("StartTime")), time(each.get("EndTime")))
            else {
                continue;
            };
            let span = Span {
                start,
                end,
                nodes: inventory.nodes(each.get("Nodes")),
                licenses: each.get("Licenses").into(),
            };
            let period = PERIODS.iter().find(|(flag, _)| each.lists("Flags", flag));
            let period = period.map(|(_, hours)| Duration::HOUR * *hours);
            let repeats = period.map_or(0, |period| Operation::LONGEST_DELAY.whole(period) + 1);
            let shifts = (0..=repeats).map(|count| period.unwrap_or_default() * count);
            own.extend(shifts.map(|shift| Span {
                start: start + shift,
                end: end + shift,
                ..span.clone()
            }));
        }
        let widened = |span: &Span| {
            let concurrent = own
                .iter()
                .filter(|other| other.start < span.end && span.start < other.end);
            Span {
                nodes: concurrent
                    .flat_map(|other| other.nodes.ranges())
                    .copied()
                    .collect(),
                ..span.clone()
            }
        };
        let mut spans: Vec<Span> = own.iter().map(widened).collect();
        spans.sort_by_key(|span| std::cmp::Reverse(span.start));
        Reservations { spans }
    }

    /// The part of `delay` that leaves the job time to run first. Half of the slack is left for its
    /// wait in the queue.
    pub(crate) fn shorten(&self, delay: Duration, job: &Listed, inventory: &Inventory) -> Duration {
        let mut delay = delay;
        let mut suitable = None;
        for span in &self.spans {
            let slack = span.start - job.submitted - job.limit.unwrap_or(UNLIMITED);
            let safe = slack.scaled(0.5).max(Duration::ZERO);
            if safe < delay
                && span.blocks(
                    job,
                    suitable.get_or_insert_with(|| inventory.suitable_nodes(job)),
                    inventory,
                )
            {
                delay = safe;
            }
        }
        delay
    }

    /// How much later than by its time limit a job on these nodes could end, if any is reserved.
    pub(crate) fn slack_of_running(&self, job: &Listed, nodes: &NodeSet) -> Option<Duration> {
        let Stage::Running { since } = job.stage else {
            return None;
        };
        let meets = |span: &&Span| nodes.ranges().iter().any(|&own| span.nodes.meets(own));
        let first = self.spans.iter().rfind(meets)?;
        Some((first.start - since - job.limit.unwrap_or(UNLIMITED)).max(Duration::ZERO))
    }
}

impl Span {
    /// With less than half of its nodes left, the queue for them is taken to be as good as closed.
    fn blocks(&self, job: &Listed, suitable: &[NodeId], inventory: &Inventory) -> bool {
        let left = suitable
            .iter()
            .filter(|&&node| !self.nodes.contains(node))
            .count();
        let is_reserved = |name| licence_names(&self.licenses).any(|own| own == name);
        left < job.tasks.count as usize
            || left * 2 < suitable.len()
            || inventory
                .nodes(&job.required_nodes)
                .ranges()
                .iter()
                .any(|&nodes| self.nodes.meets(nodes))
            || licence_names(&job.licenses).any(is_reserved)
    }
}

fn licence_names(list: &str) -> impl Iterator<Item = &str> {
    let names = list
        .split([',', ';', '|'])
        .filter_map(|entry| entry.split([':', '*']).next());
    names.filter(|name| !name.is_empty())
}
