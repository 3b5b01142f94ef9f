//! What one of OpenADR's events asks of the site's draw, and when.

use std::ops::Range;

use ebbtide_energy::{Duration, GridEvent, Target, Time, Watts};
use openleadr_wire::Unit;
use openleadr_wire::event::{EventRequest, EventType, EventValuesMap};
use openleadr_wire::program::PayloadDescriptor;
use openleadr_wire::values_map::Value;

/// A limit is passed on once it is this near.
const AHEAD: Duration = Duration::DAY;
/// A longer one goes in pieces, since an event lasts for at most 31 days.
const LONGEST_PIECE: Duration = Duration::from_seconds(30 * 86_400);
/// Of one event at a time. A controller takes 100 in all.
const MOST_LIMITS: usize = 48;
/// An interval without an end lasts until this time, which is in the year 2200.
const ENDLESS: Time = Time::from_seconds(7_258_118_400);

/// Those that hold at `now` or soon will. Each counts as announced when the event was `created`.
pub(crate) fn of(
    event: &EventRequest,
    created: Time,
    of_program: &[PayloadDescriptor],
    levels: &[f64],
    now: Time,
) -> Result<Vec<GridEvent>, String> {
    let (whole, spans) = one_round(event, created, unit_of_limits(event, of_program), levels)?;
    let round = whole.end - whole.start;
    if spans.is_empty() || round <= Duration::ZERO {
        return Ok(Vec::new());
    }
    // An event's own duration repeats its intervals, or cuts them short.
    let end = match &event.duration {
        Some(duration) => after(whole.start, Some(duration))?,
        None => whole.end,
    };
    let horizon = end.min(now + AHEAD);
    let mut limits = Vec::new();
    let mut shift = round * (now - whole.start).whole(round).max(0);
    while whole.start + shift < horizon && limits.len() < MOST_LIMITS {
        for (span, target) in &spans {
            let span = span.start + shift..end.min(span.end + shift);
            let pieces = pieces(span).filter(|own| own.end > now);
            let near = pieces.take_while(|own| own.start < horizon);
            limits.extend(near.map(|during| GridEvent {
                announced: created,
                during,
                target: *target,
            }));
        }
        shift = shift + round;
    }
    limits.truncate(MOST_LIMITS);
    Ok(limits)
}

type Span = (Range<Time>, Target);

/// The time that its intervals cover, and the parts of that with a limit. Like neighbours are joined.
fn one_round(
    event: &EventRequest,
    created: Time,
    unit: Option<&Unit>,
    levels: &[f64],
) -> Result<(Range<Time>, Vec<Span>), String> {
    let usual = event.interval_period.as_ref();
    // The year 1 stands for "at once".
    let given =
        |milliseconds: i64| (milliseconds > 0).then(|| Time::from_milliseconds(milliseconds));
    let mut next = usual
        .and_then(|own| given(own.start.timestamp_millis()))
        .unwrap_or(created);
    let mut whole: Option<Range<Time>> = None;
    let mut spans: Vec<Span> = Vec::new();
    for interval in event.intervals.iter().flatten() {
        let period = interval.interval_period.as_ref();
        let start = period
            .and_then(|own| given(own.start.timestamp_millis()))
            .unwrap_or(next);
        let mut durations = [period, usual]
            .into_iter()
            .flatten()
            .filter_map(|own| own.duration.as_ref());
        next = after(start, durations.next())?;
        whole = Some(whole.map_or(start..next, |own| own.start.min(start)..own.end.max(next)));
        for payload in &interval.payloads {
            let targets = targets(payload, unit, levels)?;
            if period.or(usual).is_none() && targets.iter().any(Option::is_some) {
                return Err("it does not say when it holds".into());
            }
            // Several values share their interval evenly.
            let edge =
                |index: usize| start + (next - start).scaled(index as f64 / targets.len() as f64);
            for (index, target) in targets.iter().enumerate() {
                let span = edge(index)..edge(index + 1);
                match (spans.last_mut(), target.filter(|_| !span.is_empty())) {
                    (Some(last), Some(target)) if last.0.end == span.start && last.1 == target => {
                        last.0.end = span.end
                    }
                    (_, Some(target)) => spans.push((span, target)),
                    (_, None) => {}
                }
            }
        }
    }
    Ok((whole.unwrap_or(created..created), spans))
}

/// One for each value. Prices and the like ask for none.
fn targets(
    payload: &EventValuesMap,
    unit: Option<&Unit>,
    levels: &[f64],
) -> Result<Vec<Option<Target>>, String> {
    let target = |value: &Value| match (&payload.value_type, value) {
        (EventType::ImportCapacityLimit, _) if unit.is_some_and(|unit| *unit != Unit::KW) => {
            Err("its limit is not in kW".into())
        }
        (EventType::ImportCapacityLimit, &Value::Number(kilowatts @ 0.0..1e9)) => {
            Ok(Some(Target::Limit(Watts(1000.0 * kilowatts))))
        }
        (EventType::Simple, Value::Integer(0)) => Ok(None),
        (EventType::Simple, &Value::Integer(level @ 1..)) => match levels.get(level as usize - 1) {
            Some(&share) => Ok(Some(Target::Cut(share))),
            None => Err(format!(
                "--levels does not say what cut level {level} asks for"
            )),
        },
        (EventType::ImportCapacityLimit | EventType::Simple, _) => {
            Err(format!("{value:?} is neither a level nor a number of kW"))
        }
        (
            EventType::DispatchSetpoint
            | EventType::DispatchSetpointRelative
            | EventType::ControlSetpoint,
            _,
        ) => Err("setpoints are not followed, only SIMPLE and IMPORT_CAPACITY_LIMIT".into()),
        _ => Ok(None),
    };
    payload.values.iter().map(target).collect()
}

/// The event's own word goes before its program's.
fn unit_of_limits<'a>(
    event: &'a EventRequest,
    of_program: &'a [PayloadDescriptor],
) -> Option<&'a Unit> {
    let of_program = of_program.iter().filter_map(|own| match own {
        PayloadDescriptor::EventPayloadDescriptor(own) => Some(own),
        PayloadDescriptor::ReportPayloadDescriptor(_) => None,
    });
    let all = event.payload_descriptors.iter().flatten().chain(of_program);
    all.filter(|own| own.payload_type == EventType::ImportCapacityLimit)
        .find_map(|own| own.units.as_ref())
}

fn after(start: Time, duration: Option<&openleadr_wire::Duration>) -> Result<Time, String> {
    let Some(duration) = duration else {
        return Ok(ENDLESS);
    };
    let span: jiff::Span = duration
        .to_string()
        .parse()
        .map_err(|_| format!("its duration {duration} cannot be read"))?;
    let end = start
        .timestamp()
        .to_zoned_datetime(jiff::tz::TimeZone::UTC)
        .checked_add(span);
    Ok(end.map_or(ENDLESS, |end| ENDLESS.min(end.timestamp().into())))
}

fn pieces(span: Range<Time>) -> impl Iterator<Item = Range<Time>> {
    let starts = std::iter::successors(Some(span.start), |&start| Some(start + LONGEST_PIECE));
    let starts = starts.take_while(move |&start| start < span.end);
    starts.map(move |start| start..span.end.min(start + LONGEST_PIECE))
}

#[cfg(test)]
mod tests {
    use serde_json::{Value, json};

    use super::*;

    const NOON: Time = Time::from_seconds(1_800_014_400);

    /// Each limit's start and end in hours from noon, and its kW or its cut.
    fn at_noon(mut event: Value) -> Result<Vec<[f64; 3]>, String> {
        event["programID"] = "p".into();
        event["priority"] = Value::Null;
        let limits = of(
            &serde_json::from_value(event).unwrap(),
            NOON - Duration::HOUR,
            &[],
            &[0.1, 0.3],
            NOON,
        )?;
        let figures = |own: GridEvent| {
            let amount = match own.target {
                Target::Limit(watts) => watts.0 / 1000.0,
                Target::Cut(share) => share,
            };
            [
                (own.during.start - NOON).as_hours(),
                (own.during.end - NOON).as_hours(),
                amount,
            ]
        };
        Ok(limits.into_iter().map(figures).collect())
    }

    fn event(start: &str, duration: &str, kind: &str, values: &[Value]) -> Value {
        let interval =
            |values: &Value| json!({"id": 0, "payloads": [{"type": kind, "values": values}]});
        json!({"intervalPeriod": {"start": start, "duration": duration}, "intervals": values.iter().map(interval).collect::<Vec<_>>()})
    }

    #[test]
    fn intervals_follow_each_other_and_several_values_share_one() {
        let values = [json!([2]), json!([1]), json!([1, 0]), json!([2])];
        let event = event("2027-01-15T11:00:00Z", "PT1H", "SIMPLE", &values);
        assert_eq!(at_noon(event), Ok(vec![[0.0, 1.5, 0.1], [2.0, 3.0, 0.3]]));
    }

    #[test]
    fn an_events_duration_repeats_its_intervals_or_cuts_them_short() {
        let mut daily = event(
            "2020-01-01T00:00:00Z",
            "PT12H",
            "IMPORT_CAPACITY_LIMIT",
            &[json!([500]), json!([800.5])],
        );
        daily["duration"] = "P9999Y".into();
        assert_eq!(
            at_noon(daily),
            Ok(vec![[0.0, 12.0, 800.5], [12.0, 24.0, 500.0]])
        );
        let mut short = event("2027-01-15T12:00:00Z", "PT2H", "SIMPLE", &[json!([1])]);
        short["duration"] = "PT30M".into();
        assert_eq!(at_noon(short), Ok(vec![[0.0, 0.5, 0.1]]));
    }

    #[test]
    fn a_limit_from_now_on_begins_with_its_event_and_comes_in_pieces() {
        let endless = event(
            "0001-01-01T00:00:00Z",
            "P9999Y",
            "IMPORT_CAPACITY_LIMIT",
            &[json!([5])],
        );
        assert_eq!(at_noon(endless), Ok(vec![[-1.0, 719.0, 5.0]]));
    }

    #[test]
    fn what_cannot_be_answered_is_said_and_prices_are_passed_over() {
        let with = |kind, value| event("2027-01-15T12:00:00Z", "PT1H", kind, &[json!([value])]);
        assert_eq!(at_noon(with("PRICE", 3)), Ok(Vec::new()));
        assert!(at_noon(with("SIMPLE", 3)).unwrap_err().contains("level 3"));
        assert!(at_noon(with("IMPORT_CAPACITY_LIMIT", -3)).is_err());
        let mut in_amps = with("IMPORT_CAPACITY_LIMIT", 3);
        in_amps["payloadDescriptors"] =
            json!([{"payloadType": "IMPORT_CAPACITY_LIMIT", "units": "AMPS"}]);
        assert_eq!(at_noon(in_amps), Err("its limit is not in kW".into()));
    }
}
