//! The jobs that have run, from `sacct`: for the gate to learn from, and for the report.

use std::collections::HashMap;
use std::io::Cursor;

use anyhow::{Result, ensure};
use ebbtide_core::NodeSet;
use ebbtide_energy::{Duration, Time};
use ebbtide_formats::{JobLog, LoggedJob, ReadOptions, Source, read_log};
use ebbtide_sim::tasks_of;

use crate::commands::{self, spelled, time};
use crate::consent::{Consent, Labels};
use crate::holds::Holds;
use crate::inventory::Inventory;
use crate::note::{Comment, Note};

const FIELDS: [&str; 19] = [
    "Comment",
    "JobID",
    "NodeList",
    "Submit",
    "Eligible",
    "Start",
    "End",
    "ElapsedRaw",
    "Suspended",
    "Timelimit",
    "NCPUS",
    "NNodes",
    "AllocTRES",
    "ConsumedEnergyRaw",
    "State",
    "User",
    "Account",
    "QOS",
    "Partition",
];

pub(crate) struct History {
    /// A job that steering held counts as submitted when it was released.
    pub(crate) log: JobLog,
    /// By each one's id and start.
    runs: HashMap<(String, Time), Run>,
}

/// What the log does not say of one of its jobs.
pub(crate) struct Run {
    pub(crate) nodes: NodeSet,
    /// When it would have joined the queue without steering.
    pub(crate) submitted: Time,
    /// When steering let it.
    released: Option<Time>,
    pub(crate) hold: Option<Hold>,
    /// What its owner wrote.
    comment: String,
}

/// How the planner's hold on a job has ended.
#[derive(Clone, Copy, Debug, PartialEq)]
pub(crate) enum Hold {
    AsPlanned,
    EndedEarly,
}

impl History {
    /// Of the jobs that have run at any time `since`, or `None` if there are none.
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
        let mut export = FIELDS[1..].join("|");
        let mut runs = HashMap::new();
        for [comment, mut row @ ..] in commands::table("sacct", &arguments, FIELDS).await? {
            let [id, list, submit, eligible, started, ended, ..] = &mut row;
            let nodes = inventory.nodes(list);
            let (Some(submitted), Some(start)) = (time(submit), time(started)) else {
                continue;
            };
            if nodes.is_empty() {
                continue;
            }
            let comment = Comment::read(&comment);
            // Slurm may stamp a job as eligible after its start.
            let released = time(eligible).filter(|&time| time <= start);
            let note = comment
                .note
                .filter(|&note| is_steerings_doing(note, released));
            // The reader would take a release for the end of a job that this one depended on.
            if note.is_some() {
                eligible.clone_from(submit);
            }
            let run = Run {
                nodes,
                submitted: released.filter(|_| note.is_none()).unwrap_or(submitted),
                released: note.map(|_| released.unwrap_or(start)),
                hold: note.and_then(|note| hold_of(note, released.unwrap_or(start))),
                comment: comment.own,
            };
            runs.insert((id.clone(), start), run);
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
        if runs.is_empty() {
            return Ok(None);
        }
        let mut log = read_log(
            Source::new("sacct", Cursor::new(export + "\n"))?,
            &ReadOptions::default(),
        )?;
        log.jobs.retain_mut(|job| {
            let run = runs.get(&(job.id.to_string(), job.start));
            job.submit = run.and_then(|run| run.released).unwrap_or(job.submit);
            run.is_some()
        });
        log.jobs.sort_by_key(|job| job.submit);
        Ok(Some(History { log, runs }))
    }

    /// In the log's order.
    pub(crate) fn runs(&self) -> impl Iterator<Item = (&LoggedJob, &Run)> {
        let jobs = self.log.jobs.iter();
        jobs.map(|job| (job, &self.runs[&(job.id.to_string(), job.start)]))
    }

    /// The positions of the jobs that opted in `since`, each with whether it is in the control
    /// group. Empty if there is no such group.
    pub(crate) fn groups(
        &self,
        consent: &Consent,
        usual_delay: Duration,
        since: Time,
    ) -> Result<HashMap<usize, bool>> {
        let mut groups = HashMap::new();
        for (position, (job, run)) in self.runs().enumerate() {
            let labels = Labels {
                comment: &run.comment,
                partitions: self.log.partitions.get(job.partition),
                qos: self.log.qos.get(job.qos),
                account: self.log.accounts.get(job.account),
            };
            let has_opted_in = consent.delay_of(&labels, usual_delay) > Some(Duration::ZERO);
            if consent.control > 0.0 && has_opted_in && run.submitted >= since {
                let is_control = consent.is_control(&job.id);
                ensure!(
                    !is_control || run.hold.is_none(),
                    "job {} was held, so steering had no such control group; give the --control that it has had since {since}",
                    job.id
                );
                groups.insert(position, is_control);
            }
        }
        Ok(groups)
    }

    /// Takes a gate without prices through the jobs that have ended, so that it knows run times and
    /// the daily rhythm.
    pub(crate) fn teach(&self, since: Time, holds: &mut Holds, inventory: &Inventory) {
        let log = &self.log;
        let mut events = Vec::new();
        for (logged, run) in self.runs() {
            let partition = inventory.partition(log.partitions.get(logged.partition));
            let is_news = !logged.still_running && run.submitted >= since;
            let Some(partition) = partition.filter(|_| is_news) else {
                continue;
            };
            let mut job = holds.new_job(log.users.get(logged.user));
            job.groups = vec![tasks_of(logged)];
            job.partition = partition;
            job.limit = logged.limit;
            job.max_delay = Some(Duration::ZERO);
            let id = job.id;
            events.extend([
                (run.submitted, 0, id, Some(job)),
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

/// Whether steering kept the job from the queue until it was `released`. Any later eligibility is
/// the doing of its owner, an administrator or an array's throttle.
fn is_steerings_doing(note: Note, released: Option<Time>) -> bool {
    match (note, released) {
        (Note::LeftAlone, _) => false,
        (Note::EndedEarly, _) | (_, None) => true,
        (Note::HeldUntil(until), Some(time)) => time <= until,
        (note, Some(time)) => note.agrees_with(time),
    }
}

fn hold_of(note: Note, released: Time) -> Option<Hold> {
    match note {
        Note::EndedEarly => Some(Hold::EndedEarly),
        Note::HeldUntil(until) if released < until => Some(Hold::EndedEarly),
        note => note.tells_of_a_hold().then_some(Hold::AsPlanned),
    }
}
