//! The record of when steering had nodes off, since Slurm keeps none.
//!
//! Each line is a time, `off` or `on`, and a host list.

use std::collections::HashMap;
use std::fs::{self, File};
use std::io::{self, Write};
use std::ops::Range;
use std::path::{Path, PathBuf};

use anyhow::{Context, Result};
use ebbtide_core::{NodeId, NodeSet};
use ebbtide_energy::{Duration, Time};
use ebbtide_formats::hostlist;
use ebbtide_replay::Nap;

use crate::history::History;
use crate::inventory::{Condition, Inventory};
use crate::memory::path_of;

pub(crate) struct NapFile {
    path: PathBuf,
}

/// Writes the record while steering runs.
pub(crate) struct NapRecorder {
    file: NapFile,
    /// The names of the nodes that the record has off.
    off: Vec<String>,
}

/// Each node's naps, in order.
type Naps = HashMap<NodeId, Vec<Range<Time>>>;

impl NapFile {
    pub(crate) fn new(cache: &Path, cluster: &str) -> NapFile {
        NapFile {
            path: path_of(cache, cluster, "naps.txt"),
        }
    }

    /// What steering has added to Slurm's own sleep, which begins `timeout` after a node's last
    /// job. A job ends a nap even if steering was not running to see it.
    pub(crate) fn read(
        &self,
        history: &History,
        inventory: &Inventory,
        span: &Range<Time>,
        timeout: Option<Duration>,
    ) -> Result<Vec<Nap>> {
        let recorded = self.recorded(inventory, span.end)?;
        let mut runs = HashMap::<NodeId, Vec<Range<Time>>>::new();
        for (job, run) in history.runs() {
            for node in run.nodes.nodes().filter(|node| recorded.contains_key(node)) {
                runs.entry(node).or_default().push(job.start..job.end());
            }
        }
        let mut naps = Vec::new();
        for (node, recorded) in recorded {
            let runs = runs.remove(&node).unwrap_or_default();
            let own = recorded
                .into_iter()
                .map(|nap| clipped(nap, &runs, span, timeout));
            naps.extend(
                own.filter(|during| !during.is_empty())
                    .map(|during| Nap { node, during }),
            );
        }
        naps.sort_by_key(|nap| (nap.during.start, nap.node));
        Ok(naps)
    }

    /// A nap that has not ended lasts `until`.
    fn recorded(&self, inventory: &Inventory, until: Time) -> Result<Naps> {
        let place = self.path.display();
        let text = match fs::read_to_string(&self.path) {
            Err(error) if error.kind() == io::ErrorKind::NotFound => String::new(),
            text => text.with_context(|| format!("cannot read {place}"))?,
        };
        let mut naps = Naps::new();
        let mut off_since = HashMap::new();
        for (number, line) in (1..).zip(text.lines()) {
            let (time, is_off, nodes) = entry(line, inventory).with_context(|| {
                format!("{place}:{number}: expected a time, off or on, and a host list")
            })?;
            for node in nodes.nodes() {
                if is_off {
                    off_since.entry(node).or_insert(time);
                } else if let Some(since) = off_since.remove(&node) {
                    naps.entry(node).or_default().push(since..time);
                }
            }
        }
        for (node, since) in off_since {
            naps.entry(node).or_default().push(since..until);
        }
        Ok(naps)
    }

    fn append(&self, line: &str) -> io::Result<()> {
        fs::create_dir_all(self.path.parent().expect("it is in the cache"))?;
        let mut file = File::options().create(true).append(true).open(&self.path)?;
        file.write_all(line.as_bytes())
    }
}

fn entry(line: &str, inventory: &Inventory) -> Option<(Time, bool, NodeSet)> {
    let [time, state @ ("off" | "on"), list] = line.split(' ').collect::<Vec<_>>()[..] else {
        return None;
    };
    let time = time.parse::<jiff::Timestamp>().ok()?;
    Some((time.into(), state == "off", inventory.nodes(list)))
}

fn clipped(
    nap: Range<Time>,
    runs: &[Range<Time>],
    span: &Range<Time>,
    timeout: Option<Duration>,
) -> Range<Time> {
    let (earlier, later): (Vec<_>, Vec<_>) = runs.iter().partition(|run| run.end <= nap.start);
    let idle_since = earlier
        .iter()
        .map(|run| run.end)
        .fold(span.start, Time::max);
    let ends = later.iter().map(|run| run.start);
    let ends = ends.chain(timeout.map(|timeout| idle_since + timeout));
    nap.start.max(span.start)..ends.fold(nap.end.min(span.end), Time::min)
}

impl NapRecorder {
    /// Goes on from where an earlier run has left the record.
    pub(crate) fn new(file: NapFile, inventory: &Inventory, now: Time) -> NapRecorder {
        let recorded = file.recorded(inventory, now).unwrap_or_else(|error| {
            tracing::warn!("{error:#}");
            Naps::new()
        });
        let off = recorded
            .iter()
            .filter(|(_, naps)| naps.last().is_some_and(|nap| nap.end == now))
            .map(|(&node, _)| inventory.names[node as usize].clone());
        NapRecorder {
            off: off.collect(),
            file,
        }
    }

    /// Slurm has agreed to switch the nodes of this list off.
    pub(crate) fn switched_off(&mut self, now: Time, list: &str, inventory: &Inventory) {
        let nodes = inventory.nodes(list);
        self.off.extend(
            nodes
                .nodes()
                .map(|node| inventory.names[node as usize].clone()),
        );
        self.write(now, "off", list);
    }

    /// Ends the naps of the nodes that are on again, whoever has woken them.
    pub(crate) fn follow(&mut self, now: Time, inventory: &Inventory) {
        let is_on = |name: &mut String| {
            let node = inventory.names.get_index_of(name);
            node.is_none_or(|node| matches!(inventory.conditions[node], Condition::On(_)))
        };
        let woken: Vec<String> = self.off.extract_if(.., is_on).collect();
        if !woken.is_empty() {
            self.write(
                now,
                "on",
                &hostlist::compress(woken.iter().map(String::as_str)),
            );
        }
    }

    fn write(&self, now: Time, state: &str, list: &str) {
        if let Err(error) = self.file.append(&format!("{now} {state} {list}\n")) {
            let place = self.file.path.display();
            tracing::warn!("cannot write {place}: {error}; the report will miss this sleep");
        }
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    fn minutes(range: Range<i64>) -> Range<Time> {
        Time::from_seconds(range.start * 60)..Time::from_seconds(range.end * 60)
    }

    #[test]
    fn a_nap_counts_until_a_job_or_slurms_own_timeout() {
        let runs = [minutes(0..10), minutes(70..80)];
        let span = minutes(0..200);
        let nap = |range, timeout| clipped(minutes(range), &runs, &span, timeout);
        assert_eq!(nap(20..60, None), minutes(20..60));
        assert_eq!(nap(20..500, None), minutes(20..70));
        assert_eq!(nap(90..500, None), minutes(90..200));
        assert_eq!(nap(20..60, Some(Duration::MINUTE * 30)), minutes(20..40));
        assert!(nap(20..60, Some(Duration::MINUTE * 5)).is_empty());
    }
}
