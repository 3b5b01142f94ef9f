//! Picks one series out of a table that holds several, side by side or one below another.

use indexmap::IndexSet;

use super::cells::{Numbers, is_blank};
use super::columns::Columns;
use super::table::{Row, Table};
use crate::Error;
use crate::error::quoted;

const CHOICES_LISTED: usize = 20;
/// Parts of a heading that mark the values in a file of no known publisher, best first.
const VALUE_WORDS: [&str; 6] = ["price", "preis", "/mwh", "/kwh", "carbon", "co2"];

pub(super) struct Choice<'a> {
    pub(super) rows: Vec<&'a Row>,
    pub(super) column: usize,
}

/// `wanted` is the user's `--column`, which names a heading or a label.
pub(super) fn choose<'a>(
    table: &'a Table,
    columns: &Columns,
    wanted: Option<&str>,
    assumptions: &mut Vec<String>,
) -> Result<Choice<'a>, Error> {
    let free: Vec<usize> = (0..table.width())
        .filter(|&column| columns.is_free(column))
        .collect();
    let by_heading = wanted.map_or(Vec::new(), |wanted| {
        matching(&free, |&column| table.heading(column), wanted)
    });

    let mut label_wanted = if by_heading.is_empty() { wanted } else { None };
    let mut rows = table.rows.iter().collect::<Vec<_>>();
    let mut all_labels = Vec::new();
    for &(column, usual) in &columns.labels {
        let labels: IndexSet<&str> = rows
            .iter()
            .map(|row| row.cell(column))
            .filter(|label| !label.is_empty())
            .collect();
        let labels: Vec<&str> = labels.into_iter().collect();
        let is_usual = |label: &&str| usual.iter().any(|part| label.to_lowercase().contains(part));
        let mut kept = label_wanted.map_or(Vec::new(), |wanted| {
            matching(&labels, |label| label, wanted)
        });
        if kept.len() == 1 {
            label_wanted = None;
        } else if labels.len() > 1 {
            all_labels.extend(&labels);
            kept = labels.iter().copied().filter(is_usual).collect();
            let heading = quoted(table.heading(column));
            let choices = listed(labels.iter().copied());
            if kept.is_empty() {
                return Err(table.header_error(format!(
                    "it holds a series for each {heading}: {choices}. Pick one with --column"
                )));
            }
            if kept.len() < labels.len() {
                let read = listed(kept.iter().copied());
                assumptions.push(format!(
                    "Of the series for each {heading} ({choices}), {read} is read. --column picks another."
                ));
            }
        } else {
            let unusual = labels
                .first()
                .filter(|label| !usual.is_empty() && !is_usual(label));
            assumptions.extend(unusual.map(|label| {
                format!(
                    "Its only series is {}, which is not the main day-ahead auction.",
                    quoted(label)
                )
            }));
            continue;
        }
        rows.retain(|row| kept.contains(&row.cell(column)) || row.cell(column).is_empty());
    }

    let has_numbers = |&column: &usize| {
        let mut cells = rows
            .iter()
            .map(|row| row.cell(column))
            .filter(|cell| !is_blank(cell));
        (table.headings.is_empty() || !table.heading(column).is_empty())
            && cells.any(|cell| Numbers::default().parse(cell).is_ok())
    };
    let numeric: Vec<usize> = free.iter().copied().filter(has_numbers).collect();
    let headings = |columns: &[usize]| {
        columns
            .iter()
            .map(|&column| table.heading(column))
            .collect::<Vec<_>>()
    };
    let column = match (wanted, &by_heading[..]) {
        (_, &[only]) => only,
        (Some(_), _) if table.headings.is_empty() => {
            return Err(table.header_error("--column needs a header above this row"));
        }
        (Some(wanted), several) if label_wanted.is_some() || !several.is_empty() => {
            let choices = listed(
                headings(if several.is_empty() {
                    &numeric
                } else {
                    several
                })
                .into_iter()
                .chain(all_labels),
            );
            return Err(table.header_error(format!(
                "--column {} does not pick one of {choices}",
                quoted(wanted)
            )));
        }
        _ => match usual_columns(columns, &free, &numeric)[..] {
            [only] => {
                if numeric.len() > 1 && !table.heading(only).eq_ignore_ascii_case("price") {
                    assumptions.push(format!(
                        "Its column {} is read. --column picks another.",
                        quoted(table.heading(only))
                    ));
                }
                only
            }
            [] => return Err(table.error(rows[0].line, "the row has a time but no value")),
            _ if table.headings.is_empty() => {
                return Err(table.header_error(
                    "the row has several values, and no header says which is the price",
                ));
            }
            ref several => {
                let choices = listed(headings(several).into_iter());
                return Err(table.header_error(format!(
                    "several columns could be meant: {choices}. Pick one with --column"
                )));
            }
        },
    };
    Ok(Choice { rows, column })
}

/// The columns that are read without `--column`. More than one is an ambiguity.
fn usual_columns(columns: &Columns, free: &[usize], numeric: &[usize]) -> Vec<usize> {
    let first_named = |among: &[usize], parts: &[&str]| {
        let having = |test: &dyn Fn(&str) -> bool| -> Vec<usize> {
            among
                .iter()
                .copied()
                .filter(|&column| columns.keys.get(column).is_some_and(|key| test(key)))
                .collect()
        };
        let mut found = parts.iter().flat_map(|part| {
            [
                having(&|key| key == *part),
                having(&|key| key.contains(part)),
            ]
        });
        found.find(|found| !found.is_empty())
    };
    let own = columns
        .publisher
        .map_or(&[][..], |publisher| publisher.values);
    // A column of prices that is blank throughout must not give way to one of volumes.
    first_named(numeric, own)
        .or_else(|| first_named(free, own))
        .or_else(|| first_named(numeric, &VALUE_WORDS))
        .or_else(|| first_named(free, &VALUE_WORDS))
        .unwrap_or_else(|| {
            if numeric.is_empty() {
                free.iter().copied().take(1).collect()
            } else {
                numeric.to_vec()
            }
        })
}

/// The items whose name is `wanted`, or else has it as its last words, or else anywhere. Case is
/// ignored.
fn matching<'a, T: Copy>(items: &[T], name: impl Fn(&T) -> &'a str, wanted: &str) -> Vec<T> {
    let wanted = wanted.trim().to_lowercase();
    let tests: [fn(&str, &str) -> bool; 3] = [
        |name, wanted| name == wanted,
        |name, wanted| {
            name.strip_suffix(wanted)
                .is_some_and(|rest| rest.ends_with([' ', '.', '|']))
        },
        |name, wanted| name.contains(wanted) && wanted.len() > 1,
    ];
    let found = tests.map(|test| {
        items
            .iter()
            .copied()
            .filter(|item| test(&name(item).to_lowercase(), &wanted))
            .collect::<Vec<_>>()
    });
    found
        .into_iter()
        .find(|found| !found.is_empty())
        .unwrap_or_default()
}

fn listed<'a>(mut names: impl Iterator<Item = &'a str>) -> String {
    let shown: Vec<String> = names.by_ref().take(CHOICES_LISTED).map(quoted).collect();
    format!(
        "{}{}",
        shown.join(", "),
        if names.next().is_some() {
            " and more"
        } else {
            ""
        }
    )
}
