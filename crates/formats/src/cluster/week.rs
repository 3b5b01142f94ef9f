//! Windows that come back each week, like weekdays from 8 to 20.

use ebbtide_energy::Rates;
use serde::Deserialize;
use toml::Spanned;

use super::Builder;
use crate::Error;
use crate::error::quoted;

const DAYS: [&str; 7] = [
    "monday",
    "tuesday",
    "wednesday",
    "thursday",
    "friday",
    "saturday",
    "sunday",
];
const STEPS_PER_WEEK: usize = DAYS.len() * Rates::STEPS_PER_DAY;

/// Numbered from Monday.
#[derive(Deserialize)]
#[serde(try_from = "String")]
pub(super) struct Days(Vec<usize>);

impl TryFrom<String> for Days {
    type Error = String;

    fn try_from(text: String) -> Result<Days, String> {
        let day = |name: &str| {
            DAYS.iter().position(|day| {
                name.trim().len() >= 3 && day.starts_with(&name.trim().to_lowercase())
            })
        };
        let mut days = Vec::new();
        for range in text.split(',') {
            let (first, last) = range.split_once('-').unwrap_or((range, range));
            let (first, last) = day(first).zip(day(last)).ok_or_else(|| {
                format!("{} is not like \"mon-fri\" or \"sat,sun\"", quoted(&text))
            })?;
            days.extend(
                (first..=if last < first {
                    last + DAYS.len()
                } else {
                    last
                })
                    .map(|day| day % DAYS.len()),
            );
        }
        Ok(Days(days))
    }
}

/// Quarter hours from the start of a day. A range that passes midnight goes on into the next.
#[derive(Deserialize)]
#[serde(try_from = "String")]
pub(super) struct Hours(std::ops::Range<usize>);

impl TryFrom<String> for Hours {
    type Error = String;

    fn try_from(text: String) -> Result<Hours, String> {
        let step = |time: &str| {
            let (hour, minute) = time.trim().split_once(':').unwrap_or((time.trim(), "0"));
            let hour = usize::from(hour.parse::<u8>().ok()?);
            let minute = usize::from(minute.parse::<u8>().ok()?);
            Some(hour * 4 + minute / 15)
                .filter(|&step| minute % 15 == 0 && minute < 60 && step <= Rates::STEPS_PER_DAY)
        };
        match text
            .split_once('-')
            .and_then(|(from, to)| step(from).zip(step(to)))
        {
            Some((from, to)) if from != to && from < Rates::STEPS_PER_DAY => Ok(Hours(
                from..if to < from {
                    to + Rates::STEPS_PER_DAY
                } else {
                    to
                },
            )),
            _ => Err(format!(
                "{} is not a range of quarter hours like \"08:00-20:00\"",
                quoted(&text)
            )),
        }
    }
}

impl Builder<'_> {
    /// The period that each quarter hour of the week is in. One without days or without hours has
    /// them all.
    pub(super) fn week<'a, Period>(
        &self,
        periods: &'a [Spanned<Period>],
        window: impl Fn(&Period) -> (&Option<Days>, &Option<Hours>),
    ) -> Result<Vec<Option<&'a Period>>, Error> {
        let mut week = vec![None; STEPS_PER_WEEK];
        for period in periods {
            let (days, hours) = window(period.get_ref());
            let hours = hours
                .as_ref()
                .map_or(0..Rates::STEPS_PER_DAY, |hours| hours.0.clone());
            for day in
                (0..DAYS.len()).filter(|day| days.as_ref().is_none_or(|days| days.0.contains(day)))
            {
                for step in hours
                    .clone()
                    .map(|step| (day * Rates::STEPS_PER_DAY + step) % STEPS_PER_WEEK)
                {
                    if week[step].replace(period.get_ref()).is_some() {
                        let day = DAYS[step / Rates::STEPS_PER_DAY];
                        let step = step % Rates::STEPS_PER_DAY;
                        let time = format!("{:02}:{:02}", step / 4, step % 4 * 15);
                        return Err(self.error(
                            period.span(),
                            format!("this period overlaps an earlier one on {day} at {time}"),
                        ));
                    }
                }
            }
        }
        Ok(week)
    }
}
