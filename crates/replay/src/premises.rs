//! Reads the files that a tariff names, for the time of a replay.

use std::ops::Range;
use std::sync::Arc;

use ebbtide_energy::{Duration, HISTORY, Interval, Premises, Time};
use ebbtide_formats::{ClusterFile, Error, Role, Series};
use ebbtide_sim::market::Market;

/// A run may go on after its period. For this long, the series go on too.
const RUN_OUT: Duration = Duration::from_seconds(90 * 86_400);

/// Each series must cover `period`, unless it `repeats`. Returns what was assumed.
pub(crate) fn read(
    site: &mut ClusterFile,
    period: &Range<Time>,
    repeats: bool,
) -> Result<Vec<String>, Error> {
    let mut premises = Premises::default();
    let mut notes = Vec::new();
    for file in &site.files {
        file.read(site, &mut premises, |mut series| {
            notes.append(&mut series.assumptions);
            if !repeats {
                check_coverage(&series, file.role, period)?;
            }
            spread_over(series, period)
        })?;
    }
    for (charge, peaks) in site.rates.grid_peaks.iter().zip(&premises.grid_peaks) {
        let count = peaks
            .times
            .iter()
            .filter(|peak| period.contains(&peak.start))
            .count();
        let name = &charge.name;
        notes.push(match (count, charge.earlier_demand) {
            (0, Some(_)) => format!("None of the grid's peaks for {name:?} falls in the period, so it is billed on earlier_kw."),
            (0, None) => format!("None of the grid's peaks for {name:?} falls in the period, so it is billed on the mean load."),
            _ => format!("The period has {count} of the grid's peaks for {name:?}. Each year is billed on its own, though a utility bills them a year later."),
        });
    }
    site.premises = Arc::new(premises);
    Ok(notes)
}

fn check_coverage(series: &Series<()>, role: Role, period: &Range<Time>) -> Result<(), Error> {
    if let Some(gap) = series
        .gaps
        .iter()
        .find(|gap| gap.start < period.end && period.start < gap.end)
    {
        return Err(series.gap_error(gap));
    }
    let line = match period.start < series.start() {
        true => series.first_line,
        false if period.end > series.end() => series.last_line,
        false => return Ok(()),
    };
    let cause = format!(
        "it has {role} from {} to {}, but the bill is for {} to {}. Add the missing rows, or give --repeat-prices to repeat these",
        series.start(),
        series.end(),
        period.start,
        period.end
    );
    Err(Error::at(&series.file, line, cause))
}

/// With some history for the planner, but only where that is no copy of what is still to come.
fn spread_over(series: Series<()>, period: &Range<Time>) -> Result<Vec<Interval<f64>>, Error> {
    let mut time = (period.start - HISTORY)
        .max(series.start())
        .min(period.start.floor(Duration::HOUR));
    let repeating = Market::scaled(series, 1.0, true)?;
    let mut intervals = Vec::new();
    while let Some(interval) = repeating
        .number_at(time)
        .filter(|_| time < period.end + RUN_OUT)
    {
        time = interval.end;
        intervals.push(interval);
    }
    Ok(intervals)
}
