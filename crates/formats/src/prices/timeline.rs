//! Puts rows in order of time, through clock changes and slips of the pen.

use ebbtide_core::{Duration, Time};
use jiff::tz::{Offset, TimeZone};

use super::steps::Point;
use crate::values::Stamp;
use crate::{Error, zone_name};

const LINES_LISTED: usize = 10;

#[derive(Clone, Copy)]
pub(super) struct Row {
    pub(super) stamp: Stamp,
    pub(super) price: f64,
    pub(super) line: u64,
}

impl Row {
    fn offset(&self) -> Option<Offset> {
        match self.stamp {
            Stamp::WithOffset(_, offset) => Some(offset),
            Stamp::Unix(_) | Stamp::Local(_) => None,
        }
    }

    fn with_offset(self, offset: Offset) -> Row {
        match self.stamp {
            Stamp::WithOffset(local, _) => Row { stamp: Stamp::WithOffset(local, offset), ..self },
            Stamp::Unix(_) | Stamp::Local(_) => self,
        }
    }
}

/// The rows in order of time, with each time once.
pub(super) fn points(
    mut rows: Vec<Row>,
    zone: &TimeZone,
    file: &str,
    assumptions: &mut Vec<String>,
) -> Result<Vec<Point>, Error> {
    let time = |row: Option<&Row>| row.map(|row| row.stamp.resolve(zone, None));
    if time(rows.first()) > time(rows.last()) {
        rows.reverse();
    }
    if rows.iter().any(|row| matches!(row.stamp, Stamp::Local(_))) {
        assumptions
            .push(format!("The price file's times have no offset, and are read as {}.", zone_name(zone)));
    }
    let mended = mend_stray_offsets(&mut rows);
    if !mended.is_empty() {
        let lines: Vec<String> = mended.iter().take(LINES_LISTED).map(u64::to_string).collect();
        assumptions.push(format!(
            "The price file has UTC offsets that contradict the rows around them (line {}{}). Each is replaced \
             by its neighbours' offset.",
            lines.join(", "),
            if mended.len() > LINES_LISTED { " and more" } else { "" }
        ));
    }

    // When the clocks go back, only the order of the rows tells the two hours apart.
    let mut floor: Option<Time> = None;
    let point = |Row { stamp, price, line }| {
        let time = stamp.resolve(zone, floor);
        floor = Some(time + Duration::MILLISECOND);
        Point { time, price, line }
    };
    let mut points: Vec<Point> = rows.into_iter().map(point).collect();
    points.sort_by_key(|point| point.time);
    if let Some([one, other]) =
        points.array_windows().find(|[one, other]| one.time == other.time && one.price != other.price)
    {
        let cause = format!(
            "{} already has another price, on line {}. If the times are local and the clocks went back, give --timezone",
            other.time, one.line
        );
        return Err(Error::at(file, other.line, cause));
    }
    points.dedup_by_key(|point| point.time);
    Ok(points)
}

/// Finds rows whose offset differs from the one on both sides of them. If time does not run forward
/// through them as written, but does with that other offset, they take it. Summer time is never
/// touched, since time does run forward through it. Returns the lines that were mended.
fn mend_stray_offsets(rows: &mut [Row]) -> Vec<u64> {
    let runs_forward = |rows: &[Row]| {
        rows.iter().map(|row| row.stamp.resolve(&TimeZone::UTC, None)).is_sorted_by(|one, next| one < next)
    };
    let lengths: Vec<usize> =
        rows.chunk_by(|one, next| one.offset() == next.offset()).map(<[Row]>::len).collect();
    let (mut mended, mut end) = (Vec::new(), 0);
    for length in lengths {
        let start = end;
        end += length;
        let Some(around) = start.checked_sub(1).and_then(|before| rows.get_mut(before..=end)) else {
            continue;
        };
        let Some(offset) = around[0].offset().filter(|&offset| around[length + 1].offset() == Some(offset))
        else {
            continue;
        };
        let aligned: Vec<Row> = around.iter().map(|row| row.with_offset(offset)).collect();
        if !runs_forward(around) && runs_forward(&aligned) {
            around.copy_from_slice(&aligned);
            mended.extend(aligned[1..=length].iter().map(|row| row.line));
        }
    }
    mended
}
