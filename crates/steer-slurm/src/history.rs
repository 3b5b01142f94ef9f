//! The jobs that have run, from `sacct`: for the gate to learn from, and for the report.

use std::collections::HashMap;
use std::io::Cursor;

use anyhow::Result;
use ebbtide_core::NodeSet;
use ebbtide_energy::{Duration, Time};
use ebbtide_formats::{JobLog, ReadOptions, Source, read_log};
use ebbtide_sim::tasks_of;

use crate::commands::{self, spelled, time};
use crate::holds::Holds;
use crate::inventory::Inventory;
use crate::note::Comment;

const FIELDS: [&str; 17] = [
    "NodeList",
    "Comment",
    "JobID",
    "Submit",
    "Eligible",
    "Start",
    "End",
    "ElapsedRaw",
    "Timelimit",
    "NCPUS",
    "NNodes",
    "AllocTRES",
    "State",
    "User",
    "Account",
    "QOS",
    "Partition",
];

pub(crate) struct History {
    /// A job that steering held counts as submitted when it really was.
    pub(crate) log: JobLog,
    /// By each run's id and start.
    pub(crate) nodes: HashMap<(String, Time), NodeSet>,
    /// How many runs the planner has held.
    pub(crate) held: u64,
}

impl History {
    /// Of the jobs that were submitted `since`, or `None` if none of those has started.
    pub(crate) async fn ask(since: Time, inventory: &Inventory) -> Result<Option<History>> {
        let start = format!("--starttime={}", spelled(since));
        // This state means at any time in the period. Without one, sacct misses tasks of an array
        // that started as soon as their start time was changed.
        let arguments = [
            "--allusers",
            "--allocations",
            "--duplicates",
            &start,
            "--endtime=now",
            "--state=running",
        ];
        let mut export = FIELDS[2..].join("|");
        let mut nodes = HashMap::new();
        let mut held = 0;
        for [list, comment, mut row @ ..] in commands::table("sacct", &arguments, FIELDS).await? {
            let [id, submit, eligible, started, ended, ..] = &mut row;
            let Some(start) = time(started) else { continue };
            if time(submit) < Some(since) {
                continue;
            }
            let ran_on = inventory.nodes(&list);
            if ran_on.is_empty() {
                continue;
            }
            // Any later eligibility is the doing of its owner, an administrator or an array's
            // throttle.
            let note = Comment::read(&comment).note;
            if let Some(note) = note.filter(|note| {
                time(eligible).is_none_or(|time| time > start || note.agrees_with(time))
            }) {
                eligible.clone_from(submit);
                held += u64::from(note.tells_of_a_hold());
            }
            nodes.insert((id.clone(), start), ran_on);
            // The reader would take a time without an offset for a local one.
            let times = [submit, eligible, started, ended]
                .into_iter()
                .filter(|field| time(field).is_some());
            times.for_each(|field| field.push('Z'));
            export.extend([
                "\n",
                &row.map(|field| field.replace(['|', '\n'], " ")).join("|"),
            ]);
        }
        if nodes.is_empty() {
            return Ok(None);
        }
        let log = read_log(
            Source::new("sacct", Cursor::new(export + "\n"))?,
            &ReadOptions::default(),
        )?;
        Ok(Some(History { log, nodes, held }))
    }

    /// Takes a gate without prices through the jobs that have ended, so that it knows run times and
    /// the daily rhythm.
    pub(crate) fn teach(&self, holds: &mut Holds, inventory: &Inventory) {
        let log = &self.log;
        let mut events = Vec::new();
        let ended = log.jobs.iter().filter(|logged| !logged.still_running);
        for (logged, partition) in ended
            .filter_map(|job| Some((job, inventory.partition(log.partitions.get(job.partition))?)))
        {
            let mut job = holds.new_job(log.users.get(logged.user));
            job.groups = vec![tasks_of(logged)];
            job.partition = partition;
            job.limit = logged.limit;
            job.max_delay = Some(Duration::ZERO);
            let id = job.id;
            events.extend([
                (logged.submit, 0, id, Some(job)),
                (logged.start, 1, id, None),
                (logged.start + logged.run, 2, id, None),
            ]);
        }
        events.sort_by_key(|&(time, step, id, _)| (time, step, id));
        for (time, step, id, job) in events {
            match job {
                Some(job) => holds.gate.waits(&job, time),
                None if step == 1 => holds.gate.runs(id, time),
                None => holds.gate.end(time, id),
            }
            holds.gate.review(time);
        }
    }
}
