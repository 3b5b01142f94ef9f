//! CraneSched's tables, and its `--format`.

use anyhow::{Context, Result};
use itertools::Itertools;
use serde_json::{Map, Value};

use crate::printing::{self, harmless};

/// Without `--full`, a cell of the usual table is cut to this.
const WIDEST: usize = 30;

/// Its letter for `--format`, its name there and in JSON, and how to get its value.
pub(super) type Field<Getter> = (char, &'static str, Getter);

struct Column {
    /// The text before it.
    lead: String,
    name: &'static str,
    heading: String,
    width: usize,
    is_right_aligned: bool,
}

pub(super) struct Table {
    columns: Vec<Column>,
    tail: String,
    /// The usual one has columns as wide as their cells.
    is_usual: bool,
    pub(super) rows: Vec<Vec<String>>,
}

pub(super) struct Style {
    pub(super) is_json: bool,
    pub(super) has_heading: bool,
    pub(super) is_full: bool,
}

impl Table {
    /// Of fields' names, each with its heading if that is not the name in capitals.
    pub(super) fn usual(names: &[&'static str]) -> Table {
        let column = |(position, entry): (usize, &&'static str)| {
            let (name, heading) = entry.split_once(':').unwrap_or((entry, entry));
            Column {
                lead: " ".repeat(position.min(1)),
                name,
                heading: heading.to_uppercase(),
                width: 0,
                is_right_aligned: false,
            }
        };
        Table {
            columns: names.iter().enumerate().map(column).collect(),
            tail: String::new(),
            is_usual: true,
            rows: Vec::new(),
        }
    }

    /// From a format like `%.5j %20Name`.
    pub(super) fn of<Getter>(fields: &[Field<Getter>], format: &str) -> Result<Table> {
        let mut pieces = format.split('%');
        let mut lead = pieces.next().unwrap_or_default().to_owned();
        let mut columns = Vec::new();
        for piece in pieces {
            let unsigned = piece.trim_start_matches(['.', '-']);
            let rest = unsigned.trim_start_matches(|own: char| own.is_ascii_digit());
            let digits = &unsigned[..unsigned.len() - rest.len()];
            let width: u8 = format!("0{digits}")
                .parse()
                .context("a field is at most 255 wide")?;
            let (word, after) = rest.split_at(
                rest.find(|own: char| !own.is_ascii_alphabetic())
                    .unwrap_or(rest.len()),
            );
            let field = fields.iter().find(|(letter, name, _)| {
                word.chars().eq([*letter]) || name.eq_ignore_ascii_case(word)
            });
            let (_, name, _) = field.with_context(|| {
                let known = fields.iter().map(|(_, name, _)| name).join(", ");
                format!("%{word} is not a field; there are {known}")
            })?;
            columns.push(Column {
                lead: std::mem::replace(&mut lead, after.into()),
                name,
                heading: name.to_uppercase(),
                width: width.into(),
                is_right_aligned: piece.starts_with('.'),
            });
        }
        Ok(Table {
            columns,
            tail: lead,
            is_usual: false,
            rows: Vec::new(),
        })
    }

    pub(super) fn row<Getter>(
        &self,
        fields: &[Field<Getter>],
        value: impl Fn(&Getter) -> String,
    ) -> Vec<String> {
        let field = |column: &Column| fields.iter().find(|(_, name, _)| *name == column.name);
        self.columns
            .iter()
            .filter_map(field)
            .map(|(.., getter)| value(getter))
            .collect()
    }

    pub(super) fn print(mut self, style: Style) -> Result<i32> {
        if style.is_json {
            let names = || self.columns.iter().map(|column| column.name);
            return print_json(self.rows.into_iter().map(|row| names().zip(row)));
        }
        if style.has_heading {
            self.rows.insert(
                0,
                self.columns
                    .iter()
                    .map(|column| column.heading.clone())
                    .collect(),
            );
        }
        for cell in self.rows.iter_mut().flatten() {
            *cell = harmless(cell).into_owned();
            if self.is_usual && !style.is_full && cell.chars().count() > WIDEST {
                *cell = cell.chars().take(WIDEST - 3).chain("...".chars()).collect();
            }
        }
        if self.is_usual {
            for (position, column) in self.columns.iter_mut().enumerate() {
                let widths = self.rows.iter().map(|row| row[position].chars().count());
                column.width = widths.max().unwrap_or(0).min(u16::MAX.into());
            }
        }
        let line = |row: &Vec<String>| {
            let cells = self.columns.iter().zip(row).map(
                |(
                    Column {
                        lead,
                        width,
                        is_right_aligned,
                        ..
                    },
                    cell,
                )| match is_right_aligned {
                    true => format!("{lead}{cell:>width$}"),
                    false => format!("{lead}{cell:<width$}"),
                },
            );
            format!("{}\n", (cells.collect::<String>() + &self.tail).trim_end())
        };
        printing::print(&self.rows.iter().map(line).collect::<String>()).map(|()| 0)
    }
}

/// A list with an object for each record.
pub(super) fn print_json<'a>(
    records: impl Iterator<Item = impl Iterator<Item = (&'a str, String)>>,
) -> Result<i32> {
    let objects = records.map(|record| {
        record
            .map(|(key, value)| (key.to_owned(), Value::from(value)))
            .collect::<Map<_, _>>()
    });
    printing::print(&format!("{}\n", objects.collect::<Value>())).map(|()| 0)
}
