//! What each publisher's files look like. To add one, add an entry.
//!
//! Headings are written here in lower case. Those of JSON are its keys, with dots between nested
//! ones.

use crate::DateOrder;

pub(super) struct Publisher {
    pub(super) name: &'static str,
    /// How the heading of the start times begins.
    pub(super) start: &'static [&'static str],
    /// Part of some heading that other files with such a start lack.
    pub(super) sign: &'static [&'static str],
    /// Part of the heading of the values that are read by default, best first.
    pub(super) values: &'static [&'static str],
    /// For a file that names no unit.
    pub(super) unit: Option<&'static str>,
    /// For times that have no offset, under a heading that names no zone.
    pub(super) zone: Option<&'static str>,
    /// For a file whose dates all fall on the first twelve days of a month.
    pub(super) dates: Option<DateOrder>,
    /// Whether each time is the end of its interval, though the heading does not say so.
    pub(super) gives_ends: bool,
}

const ANY: Publisher = Publisher {
    name: "",
    start: &[],
    sign: &[],
    values: &[],
    unit: None,
    zone: None,
    dates: None,
    gives_ends: false,
};

const PUBLISHERS: [Publisher; 15] = [
    Publisher {
        name: "ENTSO-E",
        start: &["mtu"],
        sign: &["price"],
        values: &["day-ahead price"],
        dates: Some(DateOrder::DayFirst),
        ..ANY
    },
    Publisher {
        name: "SMARD",
        start: &["datum", "start date", "date"],
        sign: &[
            "deutschland/luxemburg",
            "germany/luxembourg",
            "originalaufl",
            "berechnete aufl",
            "original resolutions",
            "calculated resolutions",
        ],
        values: &["deutschland/luxemburg", "germany/luxembourg", "de/at/lu"],
        unit: Some("EUR/MWh"),
        zone: Some("Europe/Berlin"),
        dates: Some(DateOrder::DayFirst),
        ..ANY
    },
    Publisher {
        name: "Energy-Charts",
        start: &["date (", "datum (", "timestamp"],
        sign: &[
            "day ahead auction",
            "day ahead auktion",
            "values.day_ahead_price",
        ],
        values: &["day ahead au", "day_ahead_price"],
        unit: Some("EUR/MWh"),
        ..ANY
    },
    Publisher {
        name: "Energy-Charts",
        start: &["unix_seconds"],
        sign: &["price"],
        unit: Some("EUR/MWh"),
        ..ANY
    },
    Publisher {
        name: "aWATTar",
        start: &["start_timestamp"],
        sign: &["marketprice"],
        values: &["marketprice"],
        ..ANY
    },
    Publisher {
        name: "Nord Pool",
        start: &["deliverystart", "delivery start"],
        sign: &["entryperarea.", "price"],
        values: &["entryperarea."],
        unit: Some("EUR/MWh"),
        dates: Some(DateOrder::DayFirst),
        ..ANY
    },
    Publisher {
        name: "Octopus",
        start: &["period from", "valid_from"],
        sign: &["agile", "value_inc_vat"],
        values: &["import", "value_inc_vat"],
        unit: Some("p/kWh"),
        zone: Some("Europe/London"),
        dates: Some(DateOrder::DayFirst),
        ..ANY
    },
    Publisher {
        name: "NYISO",
        start: &["eastern date hour", "time stamp"],
        sign: &["lbmp"],
        values: &["lbmp"],
        unit: Some("USD/MWh"),
        zone: Some("America/New_York"),
        dates: Some(DateOrder::MonthFirst),
        ..ANY
    },
    Publisher {
        name: "ERCOT",
        start: &["deliverydate", "delivery date"],
        sign: &["settlementpointprice", "settlement point price"],
        values: &["settlementpointprice", "settlement point price"],
        unit: Some("USD/MWh"),
        zone: Some("America/Chicago"),
        dates: Some(DateOrder::MonthFirst),
        ..ANY
    },
    Publisher {
        name: "AEMO",
        start: &["settlementdate", "settlement date"],
        sign: &["rrp", "spot price"],
        values: &["rrp", "spot price"],
        unit: Some("AUD/MWh"),
        // The market keeps UTC+10 all year, in every region.
        zone: Some("Etc/GMT-10"),
        dates: Some(DateOrder::DayFirst),
        gives_ends: true,
    },
    Publisher {
        name: "WattTime",
        start: &["point_time", "timestamp"],
        sign: &["moer"],
        values: &["moer"],
        unit: Some("lbCO2/MWh"),
        ..ANY
    },
    Publisher {
        name: "PJM",
        start: &["datetime_beginning"],
        sign: &["total_lmp"],
        values: &["total_lmp"],
        unit: Some("USD/MWh"),
        dates: Some(DateOrder::MonthFirst),
        ..ANY
    },
    Publisher {
        name: "Electricity Maps",
        start: &["datetime"],
        sign: &["(lca)", "(life cycle)", "(direct)"],
        values: &["(lca)", "(life cycle)"],
        unit: Some("gCO2eq/kWh"),
        ..ANY
    },
    Publisher {
        name: "Electricity Maps",
        start: &["datetime"],
        sign: &["carbonintensity"],
        values: &["carbonintensity"],
        unit: Some("gCO2eq/kWh"),
        ..ANY
    },
    Publisher {
        name: "UK Carbon Intensity API",
        start: &["from"],
        sign: &["intensity.forecast", "intensity.actual"],
        values: &["intensity.actual", "intensity.forecast"],
        unit: Some("gCO2/kWh"),
        ..ANY
    },
];

/// The keys of JSON under which the records lie.
pub(super) const LIST_KEYS: [&str; 9] = [
    "data",
    "results",
    "multiAreaEntries",
    "multiIndexEntries",
    "prices",
    "history",
    "forecast",
    "records",
    "regions",
];
/// Parts of the heading of start times, in a file of no known publisher.
pub(super) const TIME_WORDS: [&str; 8] = [
    "time", "date", "datum", "zeit", "start", "from", "hour", "period",
];
/// The headings of end times.
const ENDS: [&str; 12] = [
    "end",
    "to",
    "end date",
    "end time",
    "datum bis",
    "end_time",
    "period to",
    "valid_to",
    "end_timestamp",
    "deliveryend",
    "delivery end",
    "ende",
];
/// The headings of columns that give each row's unit, or its currency.
pub(super) const UNITS: [&str; 3] = ["unit", "units", "currency"];
/// The keys of JSON under which a reply describes its records.
pub(super) const ABOUT_KEYS: [&str; 2] = ["meta", "metadata"];
/// The headings of columns that state terms of use.
pub(super) const LICENCES: [&str; 3] = ["license_info", "license", "licence"];
/// The headings of columns that tell several series in one table apart. Each has parts of the
/// labels that are read by default, if there are such.
pub(super) const LABELS: [(&str, &[&str]); 19] = [
    ("row_is_current", &["true"]),
    ("market", &["day-ahead", "dayahead"]),
    ("area", &[]),
    ("deliveryarea", &[]),
    ("pricearea", &[]),
    ("mapcode", &[]),
    ("areaname", &[]),
    ("zone name", &[]),
    ("pnode_name", &[]),
    ("name", &[]),
    ("zone", &[]),
    ("region", &[]),
    ("regionid", &[]),
    ("settlementpoint", &[]),
    ("settlement point", &[]),
    ("shortname", &[]),
    ("sequence", &["sequence 1", "without sequence"]),
    ("auction", &["main"]),
    ("payment_method", &[]),
];

/// Whether `heading` is one of `names`, apart from what follows it in brackets.
pub(super) fn is_among(names: &[&str], heading: &str) -> bool {
    names.contains(&heading.split(" (").next().unwrap_or_default())
}

pub(super) fn is_end(heading: &str) -> bool {
    is_among(&ENDS, heading) || heading.contains("end time") || is_surely_an_end(heading)
}

/// Whether a table may be read by this heading alone. `End` and `To` also head the last day of a
/// tariff.
pub(super) fn is_surely_an_end(heading: &str) -> bool {
    let joined = heading.replace(['_', ' ', '-'], "");
    let has_word = |known: &str| {
        heading
            .split(|letter: char| !letter.is_alphabetic())
            .any(|word| word == known)
    };
    has_word("he")
        || has_word("ending")
        || ["intervalend", "periodend", "hourend", "timeending"]
            .iter()
            .any(|end| joined.contains(end))
}

/// Whether it heads the ends of whole hours, which are numbered from 1 to 24.
pub(super) fn is_hour_ending(heading: &str) -> bool {
    is_end(heading) && (heading.contains("hour") || heading == "he" || heading.ends_with("(he)"))
}

impl Publisher {
    /// The publisher of a table with these headings, which are in lower case, and its column of
    /// start times.
    pub(super) fn of(headings: &[String]) -> Option<(&'static Publisher, usize)> {
        PUBLISHERS.iter().find_map(|publisher| {
            let is_start = |heading: &String| {
                publisher
                    .start
                    .iter()
                    .any(|start| heading.starts_with(start))
            };
            let start = headings.iter().position(|heading| {
                is_start(heading) && !heading.ends_with("time zone") && !is_end(heading)
            })?;
            let is_signed = headings
                .iter()
                .any(|heading| publisher.sign.iter().any(|sign| heading.contains(sign)));
            is_signed.then_some((publisher, start))
        })
    }
}
