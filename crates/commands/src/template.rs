//! The `-o` and `-O` formats of `squeue` and `sinfo`.

use std::fmt::Write;

use anyhow::{Context, Result};
use itertools::Itertools;

use crate::printing::harmless;

/// Its letter for `-o`, its name for `-O`, its heading, and how to get its value.
pub(crate) type Field<Getter> = (char, &'static str, &'static str, Getter);

/// Part of a duration would read as another.
const NEVER_CUT: [&str; 3] = ["TimeLeft", "TimeLimit", "TimeUsed"];

pub(crate) struct Column<Getter: 'static> {
    /// The text before it.
    lead: String,
    pub(crate) field: &'static Field<Getter>,
    /// A value is padded or cut to this. 0 leaves it as it is.
    pub(crate) width: usize,
    is_right_aligned: bool,
}

pub(crate) struct Template<Getter: 'static> {
    pub(crate) columns: Vec<Column<Getter>>,
    tail: String,
}

impl<Getter> Template<Getter> {
    /// By `names` if there are any.
    pub(crate) fn of(
        fields: &'static [Field<Getter>],
        names: Option<&str>,
        letters: &str,
    ) -> Result<Template<Getter>> {
        names.map_or_else(
            || Template::of_letters(fields, letters),
            |names| Template::of_names(fields, names),
        )
    }

    /// From a format like `%.18i %j`.
    pub(crate) fn of_letters(
        fields: &'static [Field<Getter>],
        format: &str,
    ) -> Result<Template<Getter>> {
        if format == "%all" {
            let letters = fields
                .iter()
                .map(|field| field.0)
                .filter(char::is_ascii_alphabetic);
            return Template::of_letters(
                fields,
                &letters
                    .sorted_by_key(|letter| (letter.is_uppercase(), *letter))
                    .map(|letter| format!("%{letter}"))
                    .join("|"),
            );
        }
        let mut columns = Vec::new();
        let mut lead = String::new();
        let mut rest = format;
        while let Some((text, after)) = rest.split_once('%') {
            lead += text;
            let (width, is_right_aligned, after) = layout(after);
            let mut letters = after.chars();
            match letters
                .next()
                .context("the format ends in the middle of a field")?
            {
                '%' => lead.push('%'),
                letter => {
                    let field = fields
                        .iter()
                        .find(|field| field.0 == letter)
                        .with_context(|| format!("the format field %{letter} is not supported"))?;
                    columns.push(Column {
                        lead: std::mem::take(&mut lead),
                        field,
                        width: width.unwrap_or(0),
                        is_right_aligned,
                    });
                }
            }
            rest = letters.as_str();
        }
        Ok(Template {
            columns,
            tail: lead + rest,
        })
    }

    /// From a format like `JobID:.10|,Name`.
    fn of_names(fields: &'static [Field<Getter>], format: &str) -> Result<Template<Getter>> {
        let mut columns = Vec::new();
        let mut lead = "";
        for entry in format.split(',') {
            let (name, given) = entry.split_once(':').unwrap_or((entry, "20"));
            let field = fields
                .iter()
                .find(|field| field.1.eq_ignore_ascii_case(name))
                .with_context(|| format!("the format field {name} is not supported"))?;
            let (width, is_right_aligned, suffix) = layout(given);
            columns.push(Column {
                lead: std::mem::replace(&mut lead, suffix).into(),
                field,
                width: width.unwrap_or(0),
                is_right_aligned,
            });
        }
        Ok(Template {
            columns,
            tail: lead.into(),
        })
    }

    pub(crate) fn write_header(&self, text: &mut String) {
        let cut = |column: &Column<Getter>| match column.width {
            0 => column.field.2.into(),
            width => format!("{:.width$}", column.field.2),
        };
        self.write_line(text, self.columns.iter().map(cut));
    }

    pub(crate) fn write_line(
        &self,
        text: &mut String,
        values: impl Iterator<Item = impl AsRef<str>>,
    ) {
        for (
            Column {
                lead,
                width,
                is_right_aligned,
                field,
            },
            value,
        ) in self.columns.iter().zip(values)
        {
            let value = harmless(value.as_ref());
            let most = if NEVER_CUT.contains(&field.1) {
                value.len()
            } else {
                *width
            };
            let _ = match (width, is_right_aligned) {
                (0, _) => write!(text, "{lead}{value}"),
                (_, true) => write!(text, "{lead}{value:>width$.most$}"),
                (_, false) => write!(text, "{lead}{value:<width$.most$}"),
            };
        }
        text.extend([&self.tail, "\n"]);
    }
}

/// The fields to sort by, each with whether it is reversed.
pub(crate) struct Order<Getter: 'static>(Vec<(&'static Field<Getter>, bool)>);

impl<Getter> Order<Getter> {
    /// From a list like `P,-t`, of letters or names.
    pub(crate) fn of(fields: &'static [Field<Getter>], text: &str) -> Result<Order<Getter>> {
        let field = |key: &str| {
            let name = key.trim_start_matches(['+', '-', '#', '%']);
            let by_name = fields.iter().find(|own| own.1.eq_ignore_ascii_case(name));
            let field = by_name.or_else(|| fields.iter().find(|own| name.starts_with(own.0)));
            Ok((
                field.with_context(|| format!("Invalid sort specification: {key}"))?,
                key.starts_with('-'),
            ))
        };
        let keys = text.split(',').filter(|key| !key.is_empty());
        keys.map(field).collect::<Result<_>>().map(Order)
    }

    /// Bytes that compare as the lines should, by a number and then a text for each field.
    pub(crate) fn key(&self, rank_of: impl Fn(&Field<Getter>) -> (i64, String)) -> Box<[u8]> {
        let mut key = Vec::new();
        for &(field, is_reversed) in &self.0 {
            let (number, text) = rank_of(field);
            let bytes = (number ^ i64::MIN)
                .to_be_bytes()
                .into_iter()
                .chain(text.into_bytes())
                .chain([0]);
            key.extend(bytes.map(|byte| if is_reversed { !byte } else { byte }));
        }
        key.into()
    }
}

/// A number goes by its value.
pub(crate) fn by_text(text: String) -> (i64, String) {
    (text.parse().unwrap_or(0), text)
}

/// Reads a width like `.10` from the front.
fn layout(text: &str) -> (Option<usize>, bool, &str) {
    let digits = text.trim_start_matches(['.', '#']);
    let rest = digits.trim_start_matches(|letter: char| letter.is_ascii_digit());
    (
        digits[..digits.len() - rest.len()]
            .parse()
            .ok()
            .map(|width: usize| width.min(4096)),
        text.starts_with('.'),
        rest,
    )
}
