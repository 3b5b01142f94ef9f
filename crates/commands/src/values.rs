//! The values of options, as Slurm spells them. Times and durations come out in milliseconds.

use std::collections::BTreeMap;
use std::io::Read;
use std::str::FromStr;

use anyhow::{Context, ensure};
use ebbtide_formats::{MAX_ARRAY_TASKS, MAX_NODES, Operation, hostlist};
use ebbtide_protocol::limits::OPTION_BYTES;
use ebbtide_protocol::messages::dependency::{Kind, Term};
use ebbtide_protocol::messages::{Array, Dependency, State, Target, Warning, array};
use itertools::Itertools;
use jiff::{Span, ZonedDateTime, civil};
use nix::sys::signal::Signal;

type Parsed<T> = Result<T, String>;

fn not(text: &str, what: &str) -> String {
    format!("`{}` is not {what}", text.escape_debug())
}

fn digits<T: FromStr>(text: &str) -> Option<T> {
    text.bytes()
        .all(|byte| byte.is_ascii_digit())
        .then(|| text.parse().ok())
        .flatten()
}

pub(crate) fn count(text: &str) -> Parsed<u32> {
    digits(text)
        .filter(|&count| count > 0)
        .ok_or_else(|| not(text, "a number from 1"))
}

/// The fewest and the most.
pub(crate) fn nodes(text: &str) -> Parsed<(u32, u32)> {
    let (fewest, most) = text.split_once('-').unwrap_or((text, text));
    Some((count(fewest)?, count(most)?))
        .filter(|(fewest, most)| fewest <= most)
        .ok_or_else(|| not(text, "a range of nodes"))
}

/// The entries of a list, in which quotes keep commas as text.
pub(crate) fn entries(text: &str) -> Vec<String> {
    let mut entries = vec![String::new()];
    let mut quote = None;
    for letter in text.chars() {
        let entry = entries.last_mut().expect("there is always one");
        match (letter, quote) {
            (',', None) => entries.push(String::new()),
            ('"' | '\'', None) if entry.is_empty() || entry.ends_with('=') => quote = Some(letter),
            _ if Some(letter) == quote => quote = None,
            _ => entry.push(letter),
        }
    }
    entries
}

/// 0 for no limit.
pub(crate) fn limit(text: &str) -> Parsed<i64> {
    let limit = ebbtide_formats::parse_time_limit(text).map(|limit| limit.milliseconds());
    limit.ok_or_else(|| not(text, "a time like 90, 1:30:00 or 2-12:00:00"))
}

pub(crate) fn delay(text: &str) -> Parsed<i64> {
    let delay = ebbtide_formats::parse_duration(text).map(|delay| delay.milliseconds());
    match delay.or_else(|cause| {
        if text.contains(':') {
            limit(text)
        } else {
            Err(cause)
        }
    })? {
        delay if delay > Operation::LONGEST_DELAY.milliseconds() => {
            Err(format!("it is at most {}", Operation::LONGEST_DELAY))
        }
        delay => Ok(delay),
    }
}

/// In bytes, from MiB unless there is a unit.
pub(crate) fn memory(text: &str) -> Parsed<u64> {
    let (number, unit) = text.split_at(
        text.find(|letter: char| !letter.is_ascii_digit())
            .unwrap_or(text.len()),
    );
    let shift = match unit.to_uppercase().as_str() {
        "K" | "KB" => Some(10),
        "" | "M" | "MB" => Some(20),
        "G" | "GB" => Some(30),
        "T" | "TB" => Some(40),
        _ => None,
    };
    let bytes = digits::<u64>(number)
        .zip(shift)
        .and_then(|(number, shift)| number.checked_mul(1 << shift));
    bytes
        .filter(|&bytes| bytes < 1 << 60)
        .map(|bytes| bytes.next_multiple_of(1 << 20))
        .ok_or_else(|| not(text, "an amount like 500M or 4G"))
}

#[derive(Clone, Debug, Default, PartialEq)]
pub(crate) struct Gpus {
    pub(crate) model: String,
    pub(crate) thousandths: u64,
}

impl std::fmt::Display for Gpus {
    fn fmt(&self, formatter: &mut std::fmt::Formatter) -> std::fmt::Result {
        let colon = if self.model.is_empty() { "" } else { ":" };
        write!(
            formatter,
            "{}{colon}{}",
            self.model,
            self.thousandths as f64 / 1000.0
        )
    }
}

/// Like `2`, `a100:2` or `0.5`, or a list of these, which add up.
pub(crate) fn gpus(text: &str) -> Parsed<Gpus> {
    text.split(',').try_fold(Gpus::default(), |sum, entry| {
        let (model, number) = match entry.rsplit_once(':') {
            None if entry.parse::<f64>().is_err() && !entry.is_empty() => (entry, "1"),
            parts => parts.unwrap_or(("", entry)),
        };
        let number = number.parse::<f64>().ok().filter(|&number| {
            (0.001..1.0).contains(&number) || (0.0..1e6).contains(&number) && number.fract() == 0.0
        });
        let number = number.ok_or_else(|| not(entry, "a number of GPUs like 2, a100:2 or 0.5"))?;
        Ok(Gpus {
            model: one_model(&sum.model, model)?,
            thousandths: sum.thousandths + (number * 1000.0).round() as u64,
        })
    })
}

pub(crate) fn one_model(one: &str, other: &str) -> Parsed<String> {
    match (one, other) {
        ("", only) | (only, "") => Ok(only.into()),
        _ if one.eq_ignore_ascii_case(other) => Ok(one.into()),
        _ => Err(format!(
            "a job has one type of GPU, not both {one} and {other}"
        )),
    }
}

pub(crate) fn gres(text: &str) -> Parsed<Gpus> {
    let entries = text.split(',').map(|entry| {
        match entry
            .trim_start_matches("gres:")
            .trim_start_matches("gres/")
        {
            "none" | "NONE" => Ok("0"),
            "gpu" => Ok("1"),
            other => other
                .strip_prefix("gpu:")
                .ok_or_else(|| not(entry, "supported; the only generic resource is gpu")),
        }
    });
    gpus(&entries.collect::<Parsed<Vec<_>>>()?.join(","))
}

/// Like `cpu=4,gres/gpu:a100=1`.
pub(crate) fn tres_per_task(text: &str) -> Parsed<(Option<u32>, Option<Gpus>)> {
    let mut own = (None, None);
    for entry in text.replace('=', ":").split(',') {
        match entry.strip_prefix("cpu:") {
            Some(cpus) => own.0 = Some(count(cpus)?),
            None => own.1 = Some(gres(entry)?),
        }
    }
    Ok(own)
}

/// The first of a list, and the others.
pub(crate) fn partitions(text: &str) -> (String, Vec<String>) {
    let mut names = text
        .split(',')
        .filter(|name| !name.is_empty())
        .map(String::from);
    (names.next().unwrap_or_default(), names.collect())
}

/// One with a slash is the name of a file.
pub(crate) fn node_list(text: &str) -> Parsed<String> {
    match text.contains('/') {
        true => node_file(text),
        false => Ok(text.split_whitespace().join(",")),
    }
}

/// It has names or host lists, each perhaps with `*N` for so many times.
pub(crate) fn node_file(path: &str) -> Parsed<String> {
    let text = small_file(path.as_ref()).map_err(|error| format!("{error:#}"))?;
    let mut lists = Vec::new();
    for (number, line) in (1..).zip(text.lines()) {
        let fault = |cause| format!("{path}, line {number}: {cause}");
        for entry in line
            .split('#')
            .next()
            .unwrap_or_default()
            .split_whitespace()
        {
            let (list, times) = entry
                .trim_matches(',')
                .split_once('*')
                .unwrap_or((entry.trim_matches(','), "1"));
            hostlist::expand(list, MAX_NODES as usize).map_err(fault)?;
            let times = count(times).map_err(fault)? as usize;
            if lists.len() + times > MAX_NODES as usize {
                return Err(fault(format!("a list has at most {MAX_NODES} names")));
            }
            lists.extend(std::iter::repeat_n(list, times));
        }
    }
    Some(lists.join(","))
        .filter(|own| !own.is_empty())
        .ok_or_else(|| format!("{path} names no node"))
}

/// The text of a file that an option names.
pub(crate) fn small_file(path: &std::path::Path) -> anyhow::Result<String> {
    let name = path.display();
    let file = std::fs::File::open(path).with_context(|| format!("cannot open {name}"))?;
    text_of(file, &name.to_string())
}

pub(crate) fn text_of(source: impl Read, name: &str) -> anyhow::Result<String> {
    let mut bytes = Vec::new();
    let read = source.take(OPTION_BYTES as u64 + 1).read_to_end(&mut bytes);
    read.with_context(|| format!("cannot read {name}"))?;
    ensure!(bytes.len() <= OPTION_BYTES, "{name} is limited to 1 MiB");
    let (text, _, is_damaged) = encoding_rs::UTF_8.decode(&bytes);
    ensure!(!is_damaged, "{name} is not UTF-8");
    ensure!(
        !text.replace("\r\n", "").contains('\r'),
        "{name} has lines that end in a lone carriage return"
    );
    Ok(text.into())
}

pub(crate) fn priority(text: &str) -> Parsed<u32> {
    match text.eq_ignore_ascii_case("top") {
        true => Ok(u32::MAX - 2),
        false => count(text),
    }
}

/// Like `matlab:2,ansys`.
pub(crate) fn licenses(text: &str) -> Parsed<BTreeMap<String, u32>> {
    let mut licenses = BTreeMap::<String, u32>::new();
    for entry in text.split(',').filter(|entry| !entry.is_empty()) {
        let (name, seats) = entry.split_once([':', '*']).unwrap_or((entry, "1"));
        let sum = licenses.entry(name.into()).or_default();
        *sum = sum.saturating_add(count(seats)?);
    }
    Ok(licenses)
}

pub(crate) fn array(text: &str) -> Parsed<Array> {
    let fault = || not(text, "a list of indices like 0-9, 1,4,7 or 1-99:2%10");
    let (list, throttle) = text
        .split_once('%')
        .map_or((text, Some(0)), |(list, throttle)| (list, digits(throttle)));
    let range = |entry: &str| {
        let (bounds, step) = entry.split_once(':').unwrap_or((entry, "1"));
        let (first, last) = bounds.split_once('-').unwrap_or((bounds, bounds));
        let first: u32 = digits(first)?;
        let last: u32 = digits(last)?;
        let step: u32 = count(step).ok()?;
        Some(array::Range {
            first,
            last: last - last.checked_sub(first)? % step,
            step,
        })
    };
    let ranges = list
        .trim_matches(['[', ']'])
        .split(',')
        .map(range)
        .collect::<Option<_>>()
        .ok_or_else(fault)?;
    let mut array = Array {
        ranges,
        throttle: throttle.ok_or_else(fault)?,
    };
    if array.count() > MAX_ARRAY_TASKS {
        return Err(format!(
            "an array has at most {MAX_ARRAY_TASKS} tasks, not {}",
            array.count()
        ));
    }
    if !array.ranges.is_sorted_by(|one, next| one.last < next.first) {
        array.ranges = runs(array.indices().sorted_unstable().dedup());
    }
    Ok(array)
}

/// Rising numbers, as ranges without gaps.
fn runs(numbers: impl Iterator<Item = u32>) -> Vec<array::Range> {
    let singles = numbers.map(|number| array::Range {
        first: number,
        last: number,
        step: 1,
    });
    singles
        .coalesce(|run, next| {
            if run.last + 1 == next.first {
                Ok(array::Range {
                    last: next.last,
                    ..run
                })
            } else {
                Err((run, next))
            }
        })
        .collect()
}

/// The names in an option's host list, if it is given.
pub(crate) fn node_names(list: Option<&str>) -> anyhow::Result<Option<Vec<String>>> {
    let names = list.map(|list| hostlist::expand(list, MAX_NODES as usize));
    names.transpose().map_err(anyhow::Error::msg)
}

#[derive(Clone, Debug, Default)]
pub(crate) struct Targets(pub(crate) Vec<Target>);

/// A list of ids like `7`, `7_2`, `7_[1-3,5]` or `7.0`.
pub(crate) fn targets(text: &str) -> Parsed<Targets> {
    let mut depth = 0;
    let entries = text.split(|letter| {
        depth += i32::from(letter == '[') - i32::from(letter == ']');
        letter == ',' && depth == 0
    });
    let named = |entry: &str| {
        let (job, step) = match entry.split_once('.') {
            Some((job, "batch")) => (job, Some(ebbtide_protocol::messages::BATCH_STEP)),
            Some((job, step)) => (job, Some(digits(step)?)),
            None => (entry, None),
        };
        let (job, tasks) = match job.split_once('_') {
            None | Some((_, "*")) => (job.trim_end_matches("_*"), vec![None]),
            Some((job, tasks)) => (
                job,
                array(tasks.trim_matches(['[', ']']))
                    .ok()?
                    .indices()
                    .map(Some)
                    .collect(),
            ),
        };
        // The components of a heterogeneous job are one job here.
        let job = digits(job.split_once('+').map_or(job, |(job, _)| job))?;
        Some(tasks.into_iter().map(move |task| Target {
            job,
            task,
            step,
            run: None,
        }))
    };
    let lists = entries
        .filter(|entry| !entry.is_empty())
        .map(|entry| named(entry).ok_or_else(|| not(entry, "a job id like 7, 7_2 or 7.0")));
    let targets: Vec<Target> = lists.flatten_ok().collect::<Parsed<_>>()?;
    if targets.is_empty() {
        Err(not(text, "a job id"))
    } else {
        Ok(Targets(targets))
    }
}

pub(crate) fn dependency(text: &str) -> Parsed<Dependency> {
    let mut dependency = Dependency {
        any: text.contains('?'),
        ..Dependency::default()
    };
    if dependency.any && text.contains(',') {
        return Err("it may have `,` for all or `?` for any, but not both".into());
    }
    for entry in text.split([',', '?']).filter(|entry| !entry.is_empty()) {
        let (word, ids) = entry.split_once(':').unwrap_or(("afterany", entry));
        match Kind::from_str_name(&format!("KIND_{}", word.to_uppercase())) {
            _ if entry == "singleton" => dependency.singleton = true,
            _ if ids.contains('+') => {
                return Err("a delay after a dependency is not supported".into());
            }
            None => {
                return Err(not(
                    word,
                    "after, afterany, afterok, afternotok, aftercorr or singleton",
                ));
            }
            Some(kind) => {
                let term = |target| Term {
                    kind: kind.into(),
                    target: Some(target),
                };
                dependency
                    .terms
                    .extend(targets(&ids.replace(':', ","))?.0.into_iter().map(term));
            }
        }
    }
    Ok(dependency)
}

pub(crate) fn signal(text: &str) -> Parsed<i32> {
    let name = format!("SIG{}", text.to_uppercase().trim_start_matches("SIG"));
    let signal = digits::<i32>(text).map_or_else(|| name.parse(), Signal::try_from);
    signal
        .map(|signal| signal as i32)
        .map_err(|_| not(text, "a signal like USR1 or 10"))
}

/// Like `B:USR2@30`.
pub(crate) fn warning(text: &str) -> Parsed<Warning> {
    // An R is about reservations that overlap a job, which none does here.
    let (whom, rest) = text.rsplit_once(':').unwrap_or(("", text));
    let (name, lead) = rest.split_once('@').unwrap_or((rest, "60"));
    if !whom.chars().all(|letter| "BRbr:".contains(letter)) {
        return Err(not(whom, "B or R"));
    }
    let lead = digits::<u16>(lead).ok_or_else(|| not(lead, "a number of seconds up to 65535"))?;
    Ok(Warning {
        signal: signal(name)?,
        lead: i64::from(lead) * 1000,
        batch: whom.contains(['B', 'b']),
    })
}

/// A time of day alone is the next such time.
pub(crate) fn future_time(text: &str) -> Parsed<i64> {
    time(text, &ZonedDateTime::now(), true)
}

/// A time of day alone is today's.
pub(crate) fn past_time(text: &str) -> Parsed<i64> {
    time(text, &ZonedDateTime::now(), false)
}

fn time(text: &str, now: &ZonedDateTime, is_ahead: bool) -> Parsed<i64> {
    let lower = text.to_lowercase();
    let on = |date: civil::Date, time: civil::Time| {
        date.to_datetime(time)
            .to_zoned_datetime(now.time_zone().clone())
            .ok()
    };
    let at = |time: civil::Time| {
        on(
            if is_ahead && time <= now.time() {
                now.date().tomorrow().ok()?
            } else {
                now.date()
            },
            time,
        )
    };
    let from_now = |offset: &str| {
        let unit = offset.trim_start_matches(|letter: char| !letter.is_alphabetic());
        let units = [
            ("seconds", 1),
            ("minutes", 60),
            ("hours", 3600),
            ("days", 86_400),
            ("weeks", 604_800),
        ];
        let (_, seconds) = units.into_iter().find(|(name, _)| name.starts_with(unit))?;
        let number: i32 = offset
            .strip_prefix(['+', '-'])
            .and(offset[..offset.len() - unit.len()].parse().ok())?;
        now.checked_add(Span::new().try_seconds(i64::from(number) * seconds).ok()?)
            .ok()
    };
    let instant = match lower.as_str() {
        "now" => Some(now.clone()),
        "today" => on(now.date(), civil::Time::midnight()),
        "tomorrow" => now
            .date()
            .tomorrow()
            .ok()
            .and_then(|date| on(date, civil::Time::midnight())),
        "midnight" => at(civil::Time::midnight()),
        "noon" => at(civil::time(12, 0, 0, 0)),
        "teatime" => at(civil::time(16, 0, 0, 0)),
        "elevenses" => at(civil::time(11, 0, 0, 0)),
        "fika" => at(civil::time(15, 0, 0, 0)),
        _ if let Some(local) = dated(text, now.year()) => on(local.date(), local.time()),
        _ if lower.starts_with("now") => from_now(&lower[3..]),
        _ if !lower.contains('-') => ["%H:%M:%S", "%H:%M", "%I:%M%p", "%I%p"]
            .into_iter()
            .find_map(|form| civil::Time::strptime(form, text).ok())
            .and_then(at),
        _ => match text.parse::<jiff::Timestamp>() {
            Ok(timestamp) => Some(timestamp.to_zoned_datetime(now.time_zone().clone())),
            Err(_) => text
                .parse::<civil::DateTime>()
                .ok()
                .and_then(|local| on(local.date(), local.time())),
        },
    };
    instant
        .map(|instant| instant.timestamp().as_millisecond().max(1))
        .ok_or_else(|| not(text, "a time like now+1hour, 16:00 or 2026-01-31T16:00"))
}

/// Slurm's forms of a date that are not ISO's, each perhaps with a dash and a time of day.
fn dated(text: &str, this_year: i16) -> Option<civil::DateTime> {
    let dates = [
        "%m/%d/%y", "%m/%d", "%m.%d.%y", "%m.%d", "%m%d%y", "%m%d", "%Y-%m-%d",
    ];
    let mut forms = dates
        .into_iter()
        .cartesian_product(["-%H:%M:%S", "-%H:%M", ""]);
    forms.find_map(|(date, time)| {
        let parts = jiff::fmt::strtime::parse(format!("{date}{time}"), text).ok()?;
        let date = civil::Date::new(
            parts.year().unwrap_or(this_year),
            parts.month()?,
            parts.day()?,
        );
        Some(date.ok()?.to_datetime(parts.to_time().unwrap_or_default()))
    })
}

/// No job is ever in these, so they match nothing.
const ABSENT_STATES: &str = "BF BOOT_FAIL LF LAUNCH_FAILED PU POWER_UP_NODE RC RECONFIG_FAIL RD RESV_DEL_HOLD RF REQUEUE_FED \
    RH REQUEUE_HOLD RS RESIZING RV REVOKED SE SPECIAL_EXIT SI SIGNALING SO STAGE_OUT ST STOPPED UD UPDATE_DB";

/// Each with its short code.
pub(crate) const STATES: [(State, &str); 14] = [
    (State::Cancelled, "CA"),
    (State::Completed, "CD"),
    (State::Configuring, "CF"),
    (State::Completing, "CG"),
    (State::Deadline, "DL"),
    (State::Failed, "F"),
    (State::NodeFail, "NF"),
    (State::OutOfMemory, "OOM"),
    (State::Pending, "PD"),
    (State::Preempted, "PR"),
    (State::Running, "R"),
    (State::Requeued, "RQ"),
    (State::Suspended, "S"),
    (State::Timeout, "TO"),
];

#[derive(Clone, Debug, Default)]
pub(crate) struct States(pub(crate) Vec<i32>);

pub(crate) fn states(text: &str) -> Parsed<States> {
    let named = |word: &str| match word.to_uppercase().as_str() {
        upper if ABSENT_STATES.split(' ').any(|own| own == upper) => Ok(vec![-1]),
        upper => {
            let states = STATES
                .iter()
                .filter(|(state, code)| ["ALL", state.name(), code].contains(&upper));
            Some(states.map(|&(state, _)| state.into()).collect_vec())
                .filter(|states| !states.is_empty())
                .ok_or_else(|| not(word, "a job state"))
        }
    };
    text.split(',')
        .map(named)
        .flatten_ok()
        .collect::<Parsed<_>>()
        .map(States)
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_limit_is_read_in_each_of_slurms_forms() {
        let seconds = [
            "5",
            "5:07",
            "26:00:01",
            "1-2",
            "1-2:03",
            "1-02:03:04",
            "UNLIMITED",
        ]
        .map(|text| limit(text).unwrap() / 1000);
        assert_eq!(seconds, [300, 307, 93_601, 93_600, 93_780, 93_784, 0]);
        assert!(
            ["abc", "", "1:2:3:4", "-2", "1.5", "99999999999"]
                .map(limit)
                .iter()
                .all(Result::is_err)
        );
    }

    #[test]
    fn memory_is_in_mebibytes_unless_it_has_a_unit() {
        assert_eq!(
            ["100", "954M", "1GB", "1t", "1K"].map(|text| memory(text).unwrap() >> 20),
            [100, 954, 1024, 1 << 20, 1]
        );
        assert!(
            ["1.5G", "G", "9999999999T", "-1"]
                .map(memory)
                .iter()
                .all(Result::is_err)
        );
    }

    #[test]
    fn typed_and_untyped_gpus_add_up() {
        assert_eq!(
            gres("gpu:1,gpu:a100:2,gpu:a100"),
            Ok(Gpus {
                model: "a100".into(),
                thousandths: 4000
            })
        );
        assert!(
            ["gpu:1.5", "fpga:1", "gpu:a:1,gpu:b:1", "gpu:-1", "gpu:nan"]
                .map(gres)
                .iter()
                .all(Result::is_err)
        );
    }

    #[test]
    fn an_array_is_sorted_and_has_each_index_once() {
        let indices = |text| array(text).unwrap().indices().collect_vec();
        assert_eq!(
            [indices("1-8:2%2"), indices("7,1-3,2")],
            [vec![1, 3, 5, 7], vec![1, 2, 3, 7]]
        );
        assert!(
            ["3-1", "1-5:0", "", "0-100000", "0-4294967295", "1%x"]
                .map(array)
                .iter()
                .all(Result::is_err)
        );
    }

    #[test]
    fn a_time_of_day_that_has_passed_is_tomorrows() {
        let now: ZonedDateTime = "2026-03-28T18:00[Europe/Berlin]".parse().unwrap();
        let hours =
            |text| (time(text, &now, true).unwrap() - now.timestamp().as_millisecond()) / 3_600_000;
        assert_eq!(
            [
                "now+1day",
                "now+7200",
                "now-1hour",
                "20:00",
                "noon",
                "2026-03-29"
            ]
            .map(hours),
            [24, 2, -1, 2, 17, 6]
        );
        assert!(
            ["now+", "now+1x", "soon", "now1", "nowé"]
                .map(|text| time(text, &now, true))
                .iter()
                .all(Result::is_err)
        );
    }
}
