//! The tables of `sacct`, `sacctmgr` and `sshare`.

use anyhow::{Context, Result};
use clap::Args;

use crate::printing::harmless;

/// How a table is laid out.
#[derive(Args)]
pub(crate) struct Layout {
    /// No header
    #[arg(short, long)]
    noheader: bool,
    /// A bar after each field
    #[arg(short, long)]
    parsable: bool,
    /// A bar between fields
    #[arg(short = 'P', long)]
    parsable2: bool,
    /// In place of the bar
    #[arg(long, value_name = "TEXT", default_value = "|")]
    delimiter: String,
}

/// Its heading, and its width, which is negative to align it left.
pub(crate) type Column = (&'static str, i32);

/// The columns of a list like `Name:10 Other:-12`.
pub(crate) fn catalogue(list: &'static str) -> impl Iterator<Item = Column> {
    let column = |entry: &'static str| {
        entry
            .split_once(':')
            .and_then(|(name, width)| Some((name, width.parse().ok()?)))
    };
    list.split([' ', '\n']).filter_map(column)
}

/// From a format like `Name%20,Other`. `find` gets each name in lower case.
pub(crate) fn columns(
    format: &str,
    find: impl Fn(&str) -> Result<Vec<Column>>,
) -> Result<Vec<Column>> {
    let mut columns = Vec::new();
    for entry in format.split([',', ' ']).filter(|entry| !entry.is_empty()) {
        let (name, width) = entry
            .split_once('%')
            .map_or((entry, None), |(name, width)| (name, Some(width)));
        let width = width
            .map(str::parse::<i16>)
            .transpose()
            .with_context(|| format!("the width in {entry} is not a number"))?;
        let sized = |(name, usual): Column| {
            (
                name,
                width.filter(|&width| width != 0).map_or(usual, i32::from),
            )
        };
        columns.extend(find(&name.to_lowercase())?.into_iter().map(sized));
    }
    Ok(columns)
}

/// As in Slurm, the start of a name is enough.
pub(crate) fn first_named(columns: impl Iterator<Item = Column>, start: &str) -> Option<Column> {
    let matching = columns.filter(|(name, _)| name.to_lowercase().starts_with(start));
    matching.min_by_key(|(name, _)| name.len() != start.len())
}

impl Layout {
    pub(crate) fn has_header(&self) -> bool {
        !self.noheader
    }

    fn is_fixed(&self) -> bool {
        !self.parsable && !self.parsable2
    }

    /// A heading is cut without a mark.
    pub(crate) fn header(&self, columns: &[Column]) -> String {
        let mut text = String::new();
        let room = |width: i32| {
            if self.is_fixed() {
                width.unsigned_abs() as usize
            } else {
                usize::MAX
            }
        };
        if !self.noheader {
            self.write(&mut text, columns, |(name, width)| {
                name.chars()
                    .take(room(width))
                    .collect::<String>()
                    .replace('_', " ")
            });
        }
        if !self.noheader && self.is_fixed() {
            self.write(&mut text, columns, |(_, width)| "-".repeat(room(width)));
        }
        text
    }

    pub(crate) fn write(
        &self,
        text: &mut String,
        columns: &[Column],
        value: impl Fn(Column) -> String,
    ) {
        for (position, &column @ (_, width)) in columns.iter().enumerate() {
            let value = value(column);
            let room = width.unsigned_abs() as usize;
            let value = harmless(&value);
            *text += &match self.is_fixed() {
                false if self.parsable2 && position + 1 == columns.len() => value.into(),
                false => format!("{value}{}", self.delimiter),
                true if value.chars().count() > room => format!("{value:.0$}+ ", room - 1),
                true if width < 0 => format!("{value:<room$} "),
                true => format!("{value:>room$} "),
            };
        }
        text.push('\n');
    }
}
