//! Reads a table with the start of each interval in its first column, and a column of prices.

use csv::StringRecord;
use jiff::tz::TimeZone;

use super::steps::intervals_and_gaps;
use super::timeline::{self, Row};
use super::{PriceSeries, PriceUnit};
use crate::error::quoted;
use crate::values::{Stamp, has_slashed_day_and_month};
use crate::{Error, ReadOptions, Source};

const SEPARATORS: [u8; 4] = [b';', b'\t', b',', b'|'];
const MAX_PRICES: usize = 10_000_000;
/// Far above any market's cap in any currency, and far below where sums lose their precision.
const MAX_PRICE: f64 = 1e9;

pub(crate) fn recognises(line: &str) -> bool {
    let heading = line.to_lowercase().replace('"', "");
    let is_heading = heading.split_once(SEPARATORS.map(char::from)).is_some_and(|(first, rest)| {
        ["time", "date", "datetime", "timestamp"].contains(&first.trim()) && rest.trim().starts_with("price")
    });
    // Other logs begin their lines with a time too, but have no field that is just a number.
    let is_number = |field: &str| field.trim_matches([' ', '"']).parse::<f64>().is_ok();
    is_heading
        || separator_of_row(line).is_some() && line.split(SEPARATORS.map(char::from)).skip(1).any(is_number)
}

pub(crate) fn read(mut source: Source, options: &ReadOptions) -> Result<PriceSeries, Error> {
    let (separator, above) = find_first_row(&mut source)?;
    let mut splitter = Splitter::new(separator);
    let first_row = splitter.split(source.line()).clone();
    let header = above
        .iter()
        .rev()
        .map(|line| splitter.split(line.as_bytes()).clone())
        .find(|header| header.len() > 1);
    let column = price_column(header.as_ref(), &first_row, options).map_err(|cause| source.error(cause))?;
    let width = header.as_ref().map_or(first_row.len(), StringRecord::len);
    let heading = header.as_ref().and_then(|header| header.get(column)).unwrap_or_default();
    if ["co2", "co₂", "carbon"].iter().any(|word| heading.to_lowercase().contains(word)) {
        return Err(source.error(format!("the column {} holds emissions, not prices", quoted(heading))));
    }
    let unit = match &options.price_unit {
        Some(unit) => Some(unit.clone()),
        None => PriceUnit::from_heading(heading).transpose().map_err(|cause| {
            Error::at(
                source.name(),
                source.line_number() - 1,
                format!("the heading {cause}; give --price-unit"),
            )
        })?,
    };

    let mut rows = Rows::default();
    loop {
        let fields = splitter.split(source.line());
        let repeats_header = header.as_ref().is_some_and(|header| header.iter().eq(fields));
        if !repeats_header
            && !fields.iter().all(|field| field.is_empty() || field == "\u{1a}")
            && !fields[0].starts_with('#')
        {
            rows.add(fields, column, width, source.line_number()).map_err(|cause| source.error(cause))?;
        }
        if !source.advance()? {
            break;
        }
    }

    let zone = options.zone.clone().unwrap_or(TimeZone::UTC);
    let mut assumptions = Vec::new();
    let points = timeline::points(rows.rows, &zone, source.name(), &mut assumptions)?;
    let (Some(first), Some(last)) = (points.first(), points.last()) else {
        return Err(Error::at(
            source.name(),
            source.line_number(),
            "the file ends here without a single price",
        ));
    };
    if unit.is_none() {
        assumptions.push(
            "The price file names no unit, so its prices are read as EUR/MWh. Give --price-unit for another."
                .into(),
        );
    }
    assumptions.extend(
        rows.first_blank.map(|line| format!("Rows without a price are left out, the first on line {line}.")),
    );
    if rows.decimal_mark == Some(',') && !rows.decimal_mark_is_certain {
        assumptions.push(
            "The comma in a price like 41,250 is read as a decimal mark, not as grouping thousands.".into(),
        );
    }
    assumptions.extend(source.unfinished_line_note());
    let (intervals, gaps) = intervals_and_gaps(&points);
    let (file, unit) = (source.name().into(), unit.unwrap_or_default());
    Ok(PriceSeries { file, intervals, unit, gaps, first_line: first.line, last_line: last.line, assumptions })
}

/// Moves to the first row of prices, and returns its separator and the lines above it.
fn find_first_row(source: &mut Source) -> Result<(u8, Vec<String>), Error> {
    let mut above = Vec::new();
    while source.advance()? {
        let line = String::from_utf8_lossy(source.line()).into_owned();
        if let Some(separator) = separator_of_row(&line) {
            return Ok((separator, above));
        }
        // A row with a faulty time must not pass for a title, or its price would go missing.
        let first_field =
            line.split(SEPARATORS.map(char::from)).next().unwrap_or_default().trim_matches([' ', '"']);
        if !above.is_empty() && first_field.starts_with(|first: char| first.is_ascii_digit()) {
            let cause = Stamp::parse(first_field).err().unwrap_or("the row has a time but no price".into());
            return Err(source.error(cause));
        }
        above.extend(line.contains(char::is_alphanumeric).then_some(line));
    }
    Err(Error::at(source.name(), source.line_number(), "the file ends here without a single price"))
}

/// The separator under which `line` has a time and something after it.
fn separator_of_row(line: &str) -> Option<u8> {
    SEPARATORS.into_iter().filter(|&separator| line.contains(char::from(separator))).find(|&separator| {
        let mut splitter = Splitter::new(separator);
        let fields = splitter.split(line.as_bytes());
        fields.len() > 1 && (Stamp::parse(&fields[0]).is_ok() || has_slashed_day_and_month(&fields[0]))
    })
}

fn price_column(
    header: Option<&StringRecord>,
    row: &StringRecord,
    options: &ReadOptions,
) -> Result<usize, String> {
    let names: Vec<&str> = header.into_iter().flatten().collect();
    let choices =
        || names.iter().skip(1).filter(|name| !name.is_empty()).map(quoted).collect::<Vec<_>>().join(", ");
    let named = |part: &str| -> Vec<usize> {
        let is = |index: &usize| names[*index].to_lowercase() == part.to_lowercase();
        let has = |index: &usize| names[*index].to_lowercase().contains(&part.to_lowercase());
        (1..names.len()).find(is).map_or_else(|| (1..names.len()).filter(has).collect(), |exact| vec![exact])
    };
    if let Some(wanted) = &options.column {
        return match named(wanted)[..] {
            [only] => Ok(only),
            _ if names.is_empty() => Err("--column needs a header above this row".into()),
            _ => Err(format!("--column {} does not pick one of {}", quoted(wanted), choices())),
        };
    }
    let could_be_prices = |&index: &usize| match names.get(index) {
        Some(name) => {
            !name.is_empty()
                && row.get(index).is_none_or(|field| {
                    field.is_empty() || field.contains(char::is_numeric) && !field.contains(':')
                })
        }
        None => names.is_empty() && !row[index].is_empty(),
    };
    let candidates: Vec<usize> = (1..names.len().max(row.len())).filter(could_be_prices).collect();
    match (&candidates[..], &named("price")[..]) {
        (_, &[only]) | (&[only], _) => Ok(only),
        ([], _) => Ok(1),
        _ if names.is_empty() => {
            Err("the row has several values, and no header says which is the price".into())
        }
        _ => Err(format!("several columns could be the price: {}. Pick one with --column", choices())),
    }
}

/// Splits single lines, so that every fault is known by its line.
struct Splitter {
    reader: csv::Reader<std::io::Cursor<Vec<u8>>>,
    fields: StringRecord,
}

impl Splitter {
    fn new(separator: u8) -> Splitter {
        let mut builder = csv::ReaderBuilder::new();
        builder.has_headers(false).flexible(true).delimiter(separator).trim(csv::Trim::All);
        Splitter { reader: builder.from_reader(std::io::Cursor::default()), fields: StringRecord::new() }
    }

    fn split(&mut self, line: &[u8]) -> &StringRecord {
        *self.reader.get_mut() =
            std::io::Cursor::new(String::from_utf8_lossy(line).trim_start_matches('\u{feff}').into());
        let rewound = self.reader.seek_raw(std::io::SeekFrom::Start(0), csv::Position::new());
        if !matches!(rewound.and_then(|()| self.reader.read_record(&mut self.fields)), Ok(true)) {
            self.fields.clear();
        }
        &self.fields
    }
}

#[derive(Default)]
struct Rows {
    /// A row without a price is left out, and so shows as a gap.
    rows: Vec<Row>,
    first_blank: Option<u64>,
    /// Once a file has used one mark for decimals, the other is an error and not a second guess.
    decimal_mark: Option<char>,
    /// Whether some price has other than three digits after its mark.
    decimal_mark_is_certain: bool,
}

impl Rows {
    fn add(&mut self, fields: &StringRecord, column: usize, width: usize, line: u64) -> Result<(), String> {
        let stamp = Stamp::parse(&fields[0])?;
        let text = fields.get(column).ok_or("the row has a time but no price")?;
        if fields.iter().skip(width).any(|field| !field.is_empty()) {
            return Err(format!(
                "the row has {} fields, not {width}; a price with a decimal comma needs quotes",
                fields.len()
            ));
        }
        if ["", "-", "n/a", "n/e", "nan", "null"].contains(&text.to_lowercase().as_str()) {
            self.first_blank.get_or_insert(line);
            return Ok(());
        }
        if self.rows.len() == MAX_PRICES {
            return Err(format!("the file has more than the limit of {MAX_PRICES} prices"));
        }
        let price = self.number(text)?;
        self.rows.push(Row { stamp, price, line });
        Ok(())
    }

    fn number(&mut self, text: &str) -> Result<f64, String> {
        let unreadable = || format!("the price {} is not a number like 95.20", quoted(text));
        // The last mark is the decimal one, and any of the other kind group the thousands.
        let mark = text.chars().rfind(|character| ".,".contains(*character));
        if let Some(mark) = mark
            && *self.decimal_mark.get_or_insert(mark) != mark
        {
            return Err(format!(
                "the price {} has another decimal mark than the prices above it",
                quoted(text)
            ));
        }
        self.decimal_mark_is_certain |=
            text.rsplit_once(['.', ',']).is_some_and(|(_, digits)| digits.len() != 3);
        let grouping = if mark == Some(',') { '.' } else { ',' };
        let plain = text
            .replace([grouping, ' ', '\u{a0}', '\u{202f}'], "")
            .replace(',', ".")
            .replace('\u{2212}', "-");
        plain.parse().ok().filter(|price: &f64| price.abs() < MAX_PRICE).ok_or_else(unreadable)
    }
}
