//! Follows the file of the grid's events, measures the draw, and keeps each event's record.

use std::path::{Path, PathBuf};

use anyhow::Result;
use ebbtide_core::{Curtailment, PriceGate};
use ebbtide_energy::{
    DrawSource, Duration, GridEvent, GridRecord, Rates, RecentDraw, Speed, Time, Watts,
};
use ebbtide_feeds::Meter;
use ebbtide_formats::{ReadOptions, Source, read_events};
use ebbtide_report::EventRecord;
use serde::{Deserialize, Serialize};

use crate::Options;
use crate::journal::Journal;
use crate::memory::{KeptFile, path_of};
use crate::throttling::Throttling;

/// Around an event, a cycle begins at least this often.
const QUICK_INTERVAL: Duration = Duration::from_seconds(5);
/// How long Slurm and the nodes' helpers take to make a change show at the meter.
const SETTLING: Duration = Duration::from_seconds(4);
/// A reading stands for no longer than this. The rest is missing from the record.
const LONGEST_READING: Duration = Duration::from_seconds(30);

pub(crate) struct Grid {
    path: PathBuf,
    reading: ReadOptions,
    /// As the file last had them.
    listed: Vec<GridEvent>,
    is_unreadable: bool,
    meter: Option<Meter>,
    rates: Rates,
    kept: Kept,
    /// Set with `--apply`, to the cache directory and the cluster's name.
    home: Option<(PathBuf, String)>,
    store: KeptFile,
    /// What the gate has been told.
    curtailments: Vec<Curtailment>,
    looked_at: Time,
}

/// What outlasts a restart. Its watts are those at the site's meter.
#[derive(Default, Deserialize, Serialize)]
struct Kept {
    recent: RecentDraw,
    last_id: u64,
    /// Until an hour after their ends.
    answers: Vec<Answer>,
}

#[derive(Deserialize, Serialize)]
struct Answer {
    /// As the file has it.
    event: GridEvent,
    record: GridRecord,
    is_concluded: bool,
}

impl Grid {
    pub(crate) fn open(path: &Path, options: &Options<'_>, cluster: &str) -> Result<Grid> {
        let source = options.source;
        let reading = ReadOptions {
            zone: Some(options.zone.clone()),
            date_order: options.date_order,
            ..ReadOptions::default()
        };
        let store = KeptFile::private(
            path_of(source.cache, cluster, "events.json"),
            "a restart will forget the events' baselines and records",
        );
        let parse = |place: &str, bytes: &[u8]| {
            serde_json::from_slice(bytes).map_err(|error| format!("{place}: {error}"))
        };
        let kept = options.apply.then(|| store.load(parse)).flatten();
        Ok(Grid {
            listed: read_events(Source::open(path)?, &reading)?,
            path: path.into(),
            reading,
            is_unreadable: false,
            meter: source
                .site
                .operation
                .meter
                .clone()
                .map(|own| Meter::new(own, source.folder))
                .transpose()?,
            rates: source.site.rates.clone(),
            kept: kept.unwrap_or_default(),
            home: options.apply.then(|| (source.cache.into(), cluster.into())),
            store,
            curtailments: Vec::new(),
            // At the first look, the gate does not yet know which jobs are paused.
            looked_at: Time::NEVER,
        })
    }

    /// `None` without a meter that answers.
    pub(crate) async fn measure(&mut self) -> Option<Watts> {
        self.meter.as_mut()?.read().await
    }

    /// Once the gate knows of the jobs as they are, and before it decides on them.
    pub(crate) fn follow(
        &mut self,
        now: Time,
        measured: Option<Watts>,
        gate: &mut PriceGate,
        throttling: &Throttling,
        journal: &Journal,
    ) {
        let (watts, source) = match measured {
            Some(watts) => (watts, DrawSource::Meter),
            None => (self.rates.metered(gate.draw()), DrawSource::Stated),
        };
        self.kept.recent.note(now, watts);
        self.reread();
        let has_news = self.take_in(now, journal);
        let span = self.looked_at.max(now - LONGEST_READING)..now;
        self.looked_at = now;
        for answer in self.kept.answers.iter_mut().filter(|own| !own.is_concluded) {
            if now <= answer.record.start {
                continue;
            }
            answer.record.note_draw(span.clone(), watts, source);
            let held_back = throttling
                .standings()
                .filter(|&(_, is_paused, speed)| is_paused || speed != Speed::FULL);
            for (job, is_paused, speed) in held_back {
                answer
                    .record
                    .note_job(job.number, &job.user, is_paused, speed);
            }
        }
        let has_ended_one = self.conclude(now, journal);

        let records = self.kept.answers.iter().map(|own| &own.record);
        let all = records
            .filter(|own| !own.is_void())
            .map(|own| Curtailment::answering(own, &self.rates));
        let curtailments: Vec<Curtailment> = all.collect();
        if curtailments != self.curtailments {
            gate.set_events(now, curtailments.clone());
            self.curtailments = curtailments;
        }
        // A reading that does not show the last decisions yet would have them made twice.
        if let Some(watts) = measured.filter(|_| now >= throttling.changed_at + SETTLING) {
            gate.report_draw(now, self.rates.at_nodes(watts));
        }
        if has_news || has_ended_one || self.holds(now) {
            self.save();
        }
    }

    /// A file that is broken, or half written, changes nothing.
    fn reread(&mut self) {
        let events = Source::open(&self.path).and_then(|source| read_events(source, &self.reading));
        if let Err(error) = &events
            && !self.is_unreadable
        {
            tracing::warn!("{error}; the events stay as they were");
        }
        self.is_unreadable = events.is_err();
        if let Ok(events) = events {
            self.listed = events;
        }
    }

    /// Returns whether any event is new. One that has left the file is called off.
    fn take_in(&mut self, now: Time, journal: &Journal) -> bool {
        let Kept {
            recent,
            last_id,
            answers,
        } = &mut self.kept;
        answers.retain(|own| !own.is_concluded || own.record.end + Duration::HOUR > now);
        for answer in answers.iter_mut() {
            if answer.record.is_open(now) && !self.listed.contains(&answer.event) {
                answer.record.cancel(now);
            }
        }
        let known = answers.len();
        for event in self
            .listed
            .iter()
            .filter(|own| (own.announced..own.during.end).contains(&now))
        {
            if answers
                .iter()
                .any(|own| own.event == *event && !own.record.is_cancelled)
            {
                continue;
            }
            // The last hour's draw may have been cut for an earlier part or version of the same event.
            let earlier = answers
                .iter()
                .find(|own| own.event.announced == event.announced);
            let baseline = earlier.map_or(recent.mean(), |own| own.record.baseline);
            let as_learned = GridEvent {
                announced: now,
                ..event.clone()
            };
            *last_id += 1;
            let record = GridRecord::new(*last_id, &as_learned, baseline);
            journal.record_event(&EventRecord {
                record: record.clone(),
                as_of: now,
            });
            answers.push(Answer {
                event: event.clone(),
                record,
                is_concluded: false,
            });
        }
        answers.len() > known
    }

    /// Prints and stores the records of those that are over. Returns whether there was any.
    fn conclude(&mut self, now: Time, journal: &Journal) -> bool {
        let mut has_ended_one = false;
        let answers = self.kept.answers.iter_mut();
        for answer in answers.filter(|own| !own.is_concluded && !own.record.is_open(now)) {
            let event = EventRecord {
                record: answer.record.clone(),
                as_of: now,
            };
            journal.record_event(&event);
            if let Some((cache, cluster)) = &self.home {
                let path = path_of(cache, cluster, &format!("event-{}.json", event.record.id));
                KeptFile::private(path, "the record is only in the output")
                    .save(format!("{:#}\n", event.json()).as_bytes());
            }
            answer.is_concluded = true;
            has_ended_one = true;
        }
        has_ended_one
    }

    /// A dry run stores nothing.
    pub(crate) fn save(&mut self) {
        if self.home.is_some() {
            self.store
                .save(&serde_json::to_vec(&self.kept).expect("every key is text"));
        }
    }

    /// Whether jobs are held back for an event.
    pub(crate) fn holds(&self, now: Time) -> bool {
        self.curtailments
            .iter()
            .any(|own| own.during.contains(&now))
    }

    /// When a cycle must next begin.
    pub(crate) fn next_look(&self, now: Time) -> Time {
        let open = self.curtailments.iter().filter(|own| own.during.end > now);
        let looks = open.map(|own| match own.during.start > now {
            true => own.during.start,
            false => own.during.end.min(now + QUICK_INTERVAL),
        });
        looks.min().unwrap_or(Time::NEVER)
    }
}
