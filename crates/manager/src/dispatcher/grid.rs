//! Tells the core of the grid's events and of what the nodes really draw, and keeps each event's
//! record.

use std::collections::BTreeSet;

use ebbtide_core::Curtailment;
use ebbtide_energy::{Duration, GridRecord, Speed, Time};

use super::Dispatcher;
use crate::alarms::Alarm;
use crate::meter::Sighting;

/// Readings come every second from this long before an event is answered.
const WARM_UP: Duration = Duration::from_seconds(15);
/// How long a decision takes to show in a reading.
const SETTLING: Duration = Duration::from_milliseconds(500);
/// A reading stands for no longer than this. The rest is missing from the record.
const LONGEST_READING: Duration = Duration::from_seconds(5);

#[derive(Default)]
pub(crate) struct Grid {
    /// All that there have been, in the order of their ids.
    pub(crate) records: Vec<GridRecord>,
    /// By position.
    pub(crate) unsaved: BTreeSet<usize>,
    /// What the core has been told, each with the position of its record.
    open: Vec<(usize, Curtailment)>,
    looked_at: Time,
    /// What it saw then.
    last_seen: Option<Sighting>,
    /// When a job was last slowed or paused, or let go again,
    pub(super) throttled_at: Time,
    /// and when one last started.
    pub(super) started_at: Time,
}

impl Grid {
    pub(crate) fn new(now: Time, records: Vec<GridRecord>) -> Grid {
        Grid {
            records,
            looked_at: now,
            // Nodes have yet to be told their speeds again.
            throttled_at: now,
            ..Grid::default()
        }
    }

    /// Whether jobs are held back for an event.
    pub(crate) fn holds(&self, now: Time) -> bool {
        self.open.iter().any(|(_, own)| own.during.contains(&now))
    }

    /// Those that are being answered are stored again with this batch.
    pub(super) fn save_progress(&mut self, now: Time) {
        let begun = self
            .open
            .iter()
            .filter(|(_, own)| own.during.contains(&now));
        self.unsaved.extend(begun.map(|&(position, _)| position));
    }
}

impl Dispatcher {
    pub(crate) fn tell_of_events(&mut self) {
        let now = self.runner.now;
        let rates = &self.runner.site.file.rates;
        let records = self.grid.records.iter().enumerate();
        let records = records.filter(|(_, own)| !own.is_void());
        let all = records.map(|(position, own)| (position, Curtailment::answering(own, rates)));
        self.grid.open = all.filter(|(_, own)| own.recovered() > now).collect();
        let events = self.grid.open.iter().map(|(_, own)| own.clone());
        self.scheduler.set_events(now, events.collect());
        // By then a new core has been told of the jobs too.
        self.runner.alarms.set(now, Alarm::Grid);
    }

    /// Events are on the wall clock. The times of readings and decisions mean nothing after its step.
    pub(crate) fn follow_clock_for_events(&mut self) {
        self.grid.looked_at = self.runner.now;
        self.grid.throttled_at = self.runner.now;
        self.grid.started_at = self.runner.now;
        self.tell_of_events();
    }

    /// Every second around an event.
    pub(super) fn follow_grid(&mut self) {
        let now = self.runner.now;
        self.grid.open.retain(|(_, own)| own.recovered() > now);
        let starts = self
            .grid
            .open
            .iter()
            .map(|(_, own)| own.during.start - WARM_UP);
        let first = starts.min().unwrap_or(Time::NEVER);
        let is_near = first <= now;
        if is_near != self.runner.nodes.reads_often {
            self.runner.nodes.reads_often = is_near;
            self.runner.nodes.to_set.extend(self.runner.site.node_ids());
        }
        if is_near {
            let sighting = self.meter.gauge.note(&self.runner);
            self.record(sighting);
            self.grid.last_seen = Some(sighting);
            self.steer_by(sighting);
        }
        self.grid.looked_at = now;
        let next = first.max(now.floor(Duration::SECOND) + Duration::SECOND);
        if next != Time::NEVER {
            self.runner.alarms.set(next, Alarm::Grid);
        }
    }

    /// A reading that does not show the last decisions yet would have them made twice.
    fn steer_by(&mut self, sighting: Sighting) {
        let now = self.runner.now;
        let Grid {
            open,
            throttled_at,
            started_at,
            ..
        } = &self.grid;
        let mut holding = open.iter().filter(|(_, own)| own.during.contains(&now));
        let is_over = holding.any(|(_, own)| sighting.watts > own.limit);
        let shows = |change: Time| change + SETTLING <= sighting.since;
        if shows(*throttled_at) && (is_over || shows(*started_at)) {
            self.scheduler.report_draw(now, sighting.watts);
        }
    }

    fn record(&mut self, sighting: Sighting) {
        let runner = &self.runner;
        let now = runner.now;
        let grid = &mut self.grid;
        let span = grid.looked_at.max(now - LONGEST_READING)..now;
        for &(position, _) in &grid.open {
            let record = &mut grid.records[position];
            if now <= record.start || record.end <= span.start {
                continue;
            }
            let known = (record.reached, record.jobs.len());
            // Once it has ended, a reading shows the jobs that have gone on since.
            let seen = grid
                .last_seen
                .filter(|_| record.end <= now)
                .unwrap_or(sighting);
            record.note_draw(
                span.clone(),
                runner.site.file.rates.metered(seen.watts),
                seen.source,
            );
            for id in runner.nodes.active_jobs() {
                let run = &runner.jobs[id].run;
                let is_paused = run.paused_until.is_some();
                if is_paused || run.pace.speed != Speed::FULL {
                    record.note_job(id, &runner.jobs.spec(id).user, is_paused, run.pace.speed);
                }
            }
            if record.end <= now || known != (record.reached, record.jobs.len()) {
                grid.unsaved.insert(position);
            }
        }
    }
}
