//! Finds the columns in a row with too many fields, because its free text holds the separator.

use std::ops::Range;

use super::columns::{Column, Columns};
use super::fields::is_absent;
use super::layout::Fields;

/// A row with more readings than this is as good as ambiguous.
const MAX_READINGS: usize = 1000;

/// Each way in which the known columns could lie in `fields` if `free_text` holds the surplus, as
/// the bounds of every column.
///
/// Between two columns of free text, all others are shifted by the same number of fields. That
/// number starts at nothing, only grows, and ends at the surplus. The shapes of times, counts and
/// ids rule most numbers out.
pub(super) fn readings(
    columns: &Columns,
    free_text: &[usize],
    fields: &Fields,
) -> Vec<Vec<Range<usize>>> {
    let surplus = fields.bounds.len() - columns.count();
    let texts_before = |position: usize| free_text.iter().filter(|&&text| text < position).count();
    let mut readings = vec![(0, fields.bounds[..columns.count()].to_vec())];
    for stretch in columns
        .known
        .chunk_by(|one, next| texts_before(one.0) == texts_before(next.0))
    {
        let texts = texts_before(stretch[0].0);
        let possible = if texts == free_text.len() { surplus } else { 0 }..=if texts == 0 {
            0
        } else {
            surplus
        };
        let fits = |shift: &usize| {
            stretch.iter().all(|&(position, column)| {
                has_shape(
                    column,
                    fields.text[fields.bounds[position + shift].clone()].trim(),
                )
            })
        };
        let shifts: Vec<usize> = possible.filter(fits).collect();
        if shifts.len() * readings.len() > MAX_READINGS {
            return Vec::new();
        }
        let shifted = |(least, bounds): &(usize, Vec<Range<usize>>), shift: usize| {
            let mut bounds = bounds.clone();
            stretch.iter().for_each(|&(position, _)| {
                bounds[position] = fields.bounds[position + shift].clone()
            });
            (shift >= *least).then_some((shift, bounds))
        };
        readings = readings
            .iter()
            .flat_map(|reading| {
                shifts
                    .iter()
                    .filter_map(move |&shift| shifted(reading, shift))
            })
            .collect();
    }
    readings.into_iter().map(|(_, bounds)| bounds).collect()
}

fn has_shape(column: Column, text: &str) -> bool {
    use Column::*;
    let is_numeric = text.starts_with(|first: char| first.is_ascii_digit());
    match column {
        JobId | JobIdRaw | ElapsedRaw | Cpus | Nodes => is_numeric,
        Submit | Eligible | Start | End => {
            is_numeric && text.len() > 8 || is_absent(text) && !text.is_empty()
        }
        Elapsed | Suspended => text.contains(':') || is_absent(text) && !text.is_empty(),
        Uid | Timelimit | TimelimitRaw | RequestedCpus | RequestedMemory | Energy => {
            is_numeric || is_absent(text)
        }
        AllocatedTres | RequestedTres => text.is_empty() || text.contains('='),
        State => text.starts_with(|first: char| first.is_ascii_alphabetic()),
        JobName | RequestedGres | Cluster | User | Account | Qos | Partition | AllocatedGres
        | NodeList | Reservation => true,
    }
}
