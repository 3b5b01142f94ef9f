//! The record of a grid event on real machines, as a utility would want to see it.

use ebbtide_energy::{
    DrawSource, Duration, GridRecord, MeteredInterval, Miss, Time, Watts, Yielder,
};
use jiff::tz::TimeZone;
use serde_json::{Value, json};

/// A record as it stands at one time.
#[derive(Clone, Debug)]
pub struct EventRecord {
    /// What has been recorded.
    pub record: GridRecord,
    /// By the clock of whoever keeps it.
    pub as_of: Time,
}

/// Where a figure for the draw comes from, in words.
pub fn source_text(source: DrawSource) -> &'static str {
    match source {
        DrawSource::Meter => "the site's meter",
        DrawSource::Agents => "the nodes' counters",
        DrawSource::Stated => "the cluster file's watts",
    }
}

fn kilowatts(watts: Watts) -> f64 {
    watts.0 / 1000.0
}

fn unix_seconds(time: Time) -> i64 {
    time.timestamp().as_second()
}

fn whole_seconds(duration: Duration) -> Duration {
    Duration::from_seconds(duration.as_seconds().ceil() as i64)
}

fn local(time: Time, zone: &TimeZone) -> String {
    zone.to_datetime(time.timestamp())
        .strftime("%FT%T")
        .to_string()
}

impl EventRecord {
    fn state(&self) -> &'static str {
        match self.as_of {
            _ if self.record.is_cancelled => "cancelled",
            now if now < self.record.start => "announced",
            now if now < self.record.end => "active",
            _ => "over",
        }
    }

    fn is_met(&self) -> Option<bool> {
        self.record.verdict(self.as_of).map(|own| own.is_ok())
    }

    fn why_missed(&self) -> Option<String> {
        Some(match self.record.verdict(self.as_of)?.err()? {
            Miss::Unread(length) => format!("{} of it have no readings", whole_seconds(length)),
            Miss::NeverReached(excess) => format!(
                "the draw stayed up to {:.1} kW over the limit, since idle nodes and the jobs that allow no more draw that much",
                kilowatts(excess)
            ),
            Miss::PassedAgain(excess) => format!(
                "the draw rose again, to {:.1} kW over the limit",
                kilowatts(excess)
            ),
            Miss::ReachedLate(delay) => {
                format!("the limit was reached only after {}", whole_seconds(delay))
            }
        })
    }

    /// Without its intervals and its jobs. Times are Unix seconds.
    pub fn summary_json(&self) -> Value {
        let record = &self.record;
        let mean = record.whole().mean();
        let source = match record.source {
            DrawSource::Meter => "meter",
            DrawSource::Agents => "agents",
            DrawSource::Stated => "stated",
        };
        json!({
            "id": record.id,
            "origin": (!record.origin.is_empty()).then_some(&record.origin),
            "state": self.state(),
            "announced": unix_seconds(record.announced),
            "start": unix_seconds(record.start),
            "end": unix_seconds(record.end),
            "cut": record.cut,
            "baseline_kw": kilowatts(record.baseline),
            "limit_kw": kilowatts(record.limit),
            "reached_after_s": record.reached.map(|time| (time - record.start).as_seconds()),
            "peak_kw": mean.map(|_| kilowatts(record.peak)),
            "mean_kw": mean.map(kilowatts),
            "met": self.is_met(),
            "why": self.why_missed(),
            "source": mean.map(|_| source),
        })
    }

    /// The same, with them.
    pub fn json(&self) -> Value {
        let interval = |own: &MeteredInterval| json!({"start": unix_seconds(own.start), "seconds": own.duration.as_seconds(), "mean_kw": own.mean().map(kilowatts)});
        let job = |own: &Yielder| json!({"id": own.job, "user": own.user, "paused": own.was_paused, "slowdown": own.slowest.slowdown()});
        let mut fields = self.summary_json();
        fields["intervals"] = self.record.intervals.iter().map(interval).collect();
        fields["jobs"] = self.record.jobs.iter().map(job).collect();
        fields
    }

    /// A table with a line for each.
    pub fn listing(records: &[EventRecord], zone: &TimeZone) -> String {
        let line = |[id, state, start, length, limit, met]: [&str; 6]| {
            format!("{id:>5} {state:<9} {start:<19} {length:>11} {limit:>10} {met}\n")
        };
        let row = |own: &EventRecord| {
            let record = &own.record;
            line([
                &record.id.to_string(),
                own.state(),
                &local(record.start, zone),
                &whole_seconds(record.end - record.start).to_string(),
                &format!("{:.1}", kilowatts(record.limit)),
                own.is_met()
                    .map_or("-", |is_met| if is_met { "yes" } else { "no" }),
            ])
        };
        line(["ID", "STATE", "START", "FOR", "LIMIT_KW", "MET"])
            + &records.iter().map(row).collect::<String>()
    }

    /// For people.
    pub fn text(&self, zone: &TimeZone) -> String {
        let mut lines = self.sentences(zone);
        let GridRecord {
            intervals, jobs, ..
        } = &self.record;
        if !intervals.is_empty() {
            lines.push(format!(
                "\n{:<19} {:>7} {:>10}",
                "INTERVAL", "SECONDS", "MEAN_KW"
            ));
        }
        for own in intervals {
            let start = local(own.start, zone);
            let mean = own.mean().map_or(0.0, kilowatts);
            lines.push(format!(
                "{start} {:>7.0} {mean:>10.2}",
                own.duration.as_seconds()
            ));
        }
        if !jobs.is_empty() {
            lines.push(format!(
                "\n{:>10} {:<16} {:<6} SLOWDOWN",
                "JOB", "USER", "PAUSED"
            ));
        }
        for own in jobs {
            let paused = if own.was_paused { "yes" } else { "no" };
            let percent = 100.0 * own.slowest.slowdown();
            lines.push(format!(
                "{:>10} {:<16} {paused:<6} {percent:.1}%",
                own.job, own.user
            ));
        }
        lines.join("\n") + "\n"
    }

    fn sentences(&self, zone: &TimeZone) -> Vec<String> {
        let record = &self.record;
        let [announced, start, end] =
            [record.announced, record.start, record.end].map(|time| local(time, zone));
        let [baseline, limit, peak] = [record.baseline, record.limit, record.peak].map(kilowatts);
        let mut lines = vec![
            format!(
                "Event {} is {}. It was announced at {announced}, for {start} to {end}.",
                record.id,
                self.state()
            ),
            format!("The baseline is {baseline:.2} kW, and the limit {limit:.2} kW."),
        ];
        if !record.origin.is_empty() {
            lines.push(format!("It came from {}.", record.origin));
        }
        if let Some(mean) = record.whole().mean().map(kilowatts) {
            lines.push(format!(
                "The mean draw is {mean:.2} kW, by {}.",
                source_text(record.source)
            ));
        }
        if let Some(why) = self.why_missed() {
            lines.push(format!("The limit is missed: {why}."));
        } else if let Some(reached) = record.reached {
            let delay = whole_seconds(reached - record.start);
            lines.push(format!("The limit is met. It was reached after {delay}, and the peak since is {peak:.2} kW."));
        }
        lines
    }
}
