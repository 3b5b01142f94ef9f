//! Converts the record of a grid event, which commands need as plain types too.

use ebbtide_energy::{
    DrawSource, Duration, Energy, GridRecord, MeteredInterval, Time, Watts, Yielder,
};

use crate::messages::{self as wire, grid_record};

impl From<DrawSource> for wire::Source {
    fn from(source: DrawSource) -> wire::Source {
        match source {
            DrawSource::Meter => wire::Source::Meter,
            DrawSource::Agents => wire::Source::Agents,
            DrawSource::Stated => wire::Source::Stated,
        }
    }
}

impl From<wire::Source> for DrawSource {
    fn from(source: wire::Source) -> DrawSource {
        match source {
            wire::Source::Meter => DrawSource::Meter,
            wire::Source::Agents => DrawSource::Agents,
            wire::Source::Stated => DrawSource::Stated,
        }
    }
}

impl From<&GridRecord> for wire::GridRecord {
    fn from(record: &GridRecord) -> wire::GridRecord {
        let interval = |own: &MeteredInterval| grid_record::Interval {
            start: own.start.milliseconds(),
            joules: own.energy.joules(),
            duration: own.duration.milliseconds(),
        };
        let job = |own: &Yielder| grid_record::Yielder {
            job: own.job,
            user: own.user.clone(),
            was_paused: own.was_paused,
            slowdown: own.slowest.into(),
        };
        wire::GridRecord {
            id: record.id,
            nonce: record.nonce.unwrap_or(0),
            origin: record.origin.clone(),
            announced: record.announced.milliseconds(),
            start: record.start.milliseconds(),
            end: record.end.milliseconds(),
            cut: record.cut,
            baseline: record.baseline.0,
            limit: record.limit.0,
            is_cancelled: record.is_cancelled,
            source: wire::Source::from(record.source).into(),
            reached: record.reached.map_or(0, Time::milliseconds),
            peak: record.peak.0,
            intervals: record.intervals.iter().map(interval).collect(),
            jobs: record.jobs.iter().map(job).collect(),
        }
    }
}

impl From<wire::GridRecord> for GridRecord {
    fn from(record: wire::GridRecord) -> GridRecord {
        let interval = |own: grid_record::Interval| MeteredInterval {
            start: Time::from_milliseconds(own.start),
            energy: Energy::from_joules(own.joules),
            duration: Duration::from_milliseconds(own.duration),
        };
        let job = |own: grid_record::Yielder| Yielder {
            job: own.job,
            user: own.user,
            was_paused: own.was_paused,
            slowest: own.slowdown.into(),
        };
        GridRecord {
            id: record.id,
            nonce: (record.nonce != 0).then_some(record.nonce),
            source: record.source().into(),
            origin: record.origin,
            announced: Time::from_milliseconds(record.announced),
            start: Time::from_milliseconds(record.start),
            end: Time::from_milliseconds(record.end),
            cut: record.cut,
            baseline: Watts(record.baseline),
            limit: Watts(record.limit),
            is_cancelled: record.is_cancelled,
            reached: (record.reached != 0).then(|| Time::from_milliseconds(record.reached)),
            peak: Watts(record.peak),
            intervals: record.intervals.into_iter().map(interval).collect(),
            jobs: record.jobs.into_iter().map(job).collect(),
        }
    }
}
