//! Tells whether a series holds prices or emissions, and in which unit.

use super::cells::is_blank;
use super::choice::Choice;
use super::columns::Columns;
use super::table::Table;
use super::{CarbonUnit, PriceUnit};
use crate::error::quoted;
use crate::{Error, ReadOptions};

pub(super) enum Unit {
    Price(PriceUnit),
    Carbon(CarbonUnit),
}

pub(super) fn unit_of(
    table: &Table,
    columns: &Columns,
    choice: &Choice,
    options: &ReadOptions,
    notes: &mut Vec<String>,
) -> Result<Unit, Error> {
    let (heading, beside) = (table.heading(choice.column), unit_beside(table, columns, choice)?);
    let usual = columns.publisher.and_then(|publisher| publisher.unit);
    let everything = format!("{heading} {beside} {}", usual.unwrap_or_default()).to_lowercase();
    if ["co2", "co₂", "carbon"].iter().any(|word| everything.contains(word)) && !everything.contains("price")
    {
        let named = [heading, beside].into_iter().chain(usual).find_map(CarbonUnit::from_heading);
        notes.extend(
            named.is_none().then(|| format!("It names no unit, and is read as {}.", CarbonUnit::default())),
        );
        return Ok(Unit::Carbon(
            named.transpose().map_err(|cause| table.header_error(cause))?.unwrap_or_default(),
        ));
    }
    let unit = match (&options.price_unit, named_price_unit(heading, beside, usual)) {
        (Some(given), Ok(Some(named))) if *given != named => {
            notes.push(format!("It is read as {given}, as --price-unit says, though it names {named}."));
            given.clone()
        }
        (Some(given), _) => given.clone(),
        (None, Ok(Some(named))) => named,
        (None, Ok(None)) => {
            let unit: PriceUnit = usual.and_then(|unit| unit.parse().ok()).unwrap_or_default();
            notes.push(format!("It names no unit, and is read as {unit}. Give --price-unit for another."));
            unit
        }
        (None, Err(cause)) => return Err(table.header_error(format!("{cause}; give --price-unit"))),
    };
    Ok(Unit::Price(unit))
}

/// What the column of units or currencies says, which must be the same for every value.
fn unit_beside<'a>(table: &Table, columns: &Columns, choice: &Choice<'a>) -> Result<&'a str, Error> {
    let Some(column) = columns.unit else { return Ok("") };
    // Energy-Charts has been seen to send the latter.
    let names_one = |text: &str| !is_blank(text) && !text.eq_ignore_ascii_case("No Unit");
    let mut rows =
        choice.rows.iter().filter(|row| !is_blank(row.cell(choice.column)) && names_one(row.cell(column)));
    let Some(first) = rows.next() else { return Ok("") };
    match rows.find(|row| !row.cell(column).eq_ignore_ascii_case(first.cell(column))) {
        Some(other) => {
            let (this, that) = (quoted(other.cell(column)), quoted(first.cell(column)));
            let cause = format!(
                "this value is in {this}, but that on line {} is in {that}; units are never mixed",
                first.line
            );
            Err(table.error(other.line, cause))
        }
        None => Ok(first.cell(column)),
    }
}

/// `beside` may be a whole unit or a currency. `usual` is the publisher's unit.
fn named_price_unit(heading: &str, beside: &str, usual: Option<&str>) -> Result<Option<PriceUnit>, String> {
    let in_heading = PriceUnit::from_heading(heading);
    // Nord Pool names only the currency, as in `SE3 Price (SEK)`.
    let in_brackets = heading
        .rsplit_once(['(', '['])
        .map(|(_, rest)| rest.trim_end_matches([')', ']']))
        .unwrap_or_default();
    let energy = if heading.to_lowercase().contains("kwh") { "kWh" } else { "MWh" };
    let per_energy = |currency: &str| PriceUnit::from_heading(&format!("{currency}/{energy}"));
    let named_beside = match beside {
        "" => per_energy(in_brackets).filter(|unit| unit.is_ok() && in_heading.is_none()),
        _ => PriceUnit::from_heading(beside).or_else(|| per_energy(beside)),
    };
    match (in_heading, named_beside) {
        (Some(Ok(one)), Some(Ok(other))) if one.currency() != other.currency() => {
            Err(format!("the heading names {one}, but the rows name {}", quoted(beside)))
        }
        (_, Some(Err(_))) => Err(format!("{} is not a currency or a unit like EUR/MWh", quoted(beside))),
        (Some(Ok(unit)), _) | (_, Some(Ok(unit))) => Ok(Some(unit)),
        // The sign of the currency does not survive every encoding.
        (Some(Err(_)), None) if usual.is_some() && heading.contains(['\u{fffd}', '?']) => Ok(None),
        (Some(Err(cause)), None) => Err(format!("the heading {cause}")),
        (None, None) if ["mw", "kw", "gw"].contains(&in_brackets.to_lowercase().as_str()) => {
            Err(format!("the column {} seems to hold power. If it holds prices", quoted(heading)))
        }
        (None, None) => Ok(None),
    }
}
