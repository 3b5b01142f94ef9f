//! What `sacctmgr` exports of a site's rules: the file that `sacctmgr dump` writes, and the tables
//! that `sacctmgr --parsable2 show qos` and `show reservation` print.

use std::fmt::Display;
use std::ops::Range;

use ebbtide_energy::Time;
use jiff::tz::TimeZone;

use crate::error::quoted;
use crate::stamp::Stamp;
use crate::{Error, Source};

const MOST_BYTES: u64 = 64 << 20;

/// The contents of one or more such files.
#[derive(Clone, Debug, Default)]
pub struct Rules {
    /// In the order of the files, in which a parent comes before what is under it.
    pub entities: Vec<Entity>,
    /// In any order.
    pub reservations: Vec<LoggedReservation>,
}

/// What a line of a dump is about.
#[derive(Clone, Copy, Debug, PartialEq, Eq, strum::EnumString)]
#[strum(ascii_case_insensitive)]
pub enum EntityKind {
    /// The root of the accounts.
    Cluster,
    /// The account that the next lines are under.
    Parent,
    /// An account.
    Account,
    /// A user's part in an account.
    User,
    /// A quality of service.
    Qos,
}

/// A line of a dump, or a row of a table.
#[derive(Clone, Debug)]
pub struct Entity {
    /// What it is about.
    pub kind: EntityKind,
    /// That one's name.
    pub name: String,
    /// Each key with its value, which is not empty.
    pub settings: Vec<(String, String)>,
    file: String,
    line: u64,
}

/// Nodes that were kept from most jobs for a time.
#[derive(Clone, Debug)]
pub struct LoggedReservation {
    /// What its own jobs name it by.
    pub name: String,
    /// A host list.
    pub nodes: String,
    /// When it was in force.
    pub during: Range<Time>,
}

impl Entity {
    /// An error on its line.
    pub fn error(&self, cause: impl Display) -> Error {
        Error::at(&self.file, self.line, cause)
    }

    fn get(&self, key: &str) -> Option<&str> {
        let (_, value) = self
            .settings
            .iter()
            .find(|(own, _)| own.eq_ignore_ascii_case(key))?;
        Some(value)
    }

    fn reservation(&self, zone: &TimeZone) -> Result<LoggedReservation, Error> {
        let time = |key: &str| {
            let stamp = Stamp::parse(self.get(key).unwrap_or_default(), None);
            let stamp = stamp.map_err(|cause| self.error(format!("in {key}, {cause}")))?;
            Ok::<_, Error>(stamp.resolve(zone, None))
        };
        Ok(LoggedReservation {
            name: self.name.clone(),
            nodes: (self.get("NodeName")).unwrap_or_default().into(),
            during: time("TimeStart")?..time("TimeEnd")?,
        })
    }
}

/// Whether the file's first line that is no comment is one of `sacctmgr dump`.
pub fn is_dump(path: &std::path::Path) -> bool {
    let Ok(mut source) = Source::open(path) else {
        return false;
    };
    while source.advance().unwrap_or(false) {
        let line = String::from_utf8_lossy(source.line());
        if !line.trim().is_empty() && !line.trim().starts_with('#') {
            let kind = line.split_once(" - ").map(|(kind, _)| kind.trim());
            return kind.is_some_and(|own| own.parse::<EntityKind>().is_ok());
        }
    }
    false
}

impl Rules {
    /// Adds one file. Times without an offset are in `zone`.
    pub fn read(&mut self, mut source: Source, zone: &TimeZone) -> Result<(), Error> {
        let mut header = None::<Vec<String>>;
        let mut is_empty = true;
        while source.advance()? {
            if source.bytes_read() > MOST_BYTES {
                return Err(source.error("an export of sacctmgr is limited to 64 MiB"));
            }
            let line = String::from_utf8_lossy(source.line());
            let line = line.trim();
            if line.contains('\r') {
                return Err(source.error(crate::source::LONE_RETURNS));
            }
            if line.trim_matches(['|', '-', ' ']).is_empty() || line.starts_with('#') {
                continue;
            }
            is_empty = false;
            let cells = || line.split('|').map(|cell| cell.trim().to_owned());
            if let Some((kind, rest)) = line.split_once(" - ")
                && let Ok(kind) = kind.trim().parse()
            {
                self.entities.push(dumped(kind, rest, &source)?);
            } else if cells().any(|cell| cell.eq_ignore_ascii_case("Name")) && cells().count() > 1 {
                header = Some(cells().collect());
            } else if let Some(header) = &header {
                self.add_row(header, cells().collect(), &source, zone)?;
            } else {
                return Err(source.error(format!(
                    "{} is no line of `sacctmgr dump`, and no header of `sacctmgr --parsable2 show qos` or `show reservation`",
                    quoted(line)
                )));
            }
        }
        if is_empty {
            return Err(Error::at(source.name(), 1, "the file is empty"));
        }
        Ok(())
    }

    fn add_row(
        &mut self,
        header: &[String],
        cells: Vec<String>,
        source: &Source,
        zone: &TimeZone,
    ) -> Result<(), Error> {
        if cells.len() != header.len() {
            let [found, expected] = [cells.len(), header.len()];
            return Err(source.error(format!(
                "this row has {found} fields, and its header {expected}"
            )));
        }
        let mut settings: Vec<_> = header.iter().cloned().zip(cells).collect();
        settings.retain(|(_, value)| !value.is_empty());
        let name = settings
            .extract_if(.., |(key, _)| key.eq_ignore_ascii_case("Name"))
            .next();
        let row = Entity {
            kind: EntityKind::Qos,
            name: name.ok_or_else(|| source.error("this row has no Name"))?.1,
            settings,
            file: source.name().into(),
            line: source.line_number(),
        };
        let has = |column: &str| header.iter().any(|key| key.eq_ignore_ascii_case(column));
        match (has("TimeStart"), has("NodeName")) {
            (false, false) => self.entities.push(row),
            (true, true) => self.reservations.push(row.reservation(zone)?),
            _ => {
                return Err(
                    source.error("a table of reservations needs format=Name,Start,End,NodeName")
                );
            }
        }
        Ok(())
    }
}

/// `text` is like `'ann':Fairshare=2:QOS='normal,high':MaxWall=1:00:00`.
fn dumped(kind: EntityKind, text: &str, source: &Source) -> Result<Entity, Error> {
    let mut is_quoted = false;
    let mut parts = text.split(|letter| {
        is_quoted ^= letter == '\'';
        letter == ':' && !is_quoted
    });
    let bare = |text: &str| text.trim().trim_matches(['\'', '"']).to_owned();
    let name = bare(parts.next().unwrap_or_default());
    let mut settings = Vec::<(String, String)>::new();
    for part in parts {
        let setting = part.split_once('=');
        // The colons of a time, or of a model of GPU, are inside a value.
        let continues = settings
            .last()
            .is_some_and(|(_, last)| last.ends_with("gres/gpu"));
        match (setting, settings.last_mut()) {
            (Some((key, value)), _) if !continues => settings.push((bare(key), bare(value))),
            (_, Some((_, value))) => value.extend([":", part]),
            (_, None) => {
                return Err(source.error(format!("{} is not like Key=value", quoted(part))));
            }
        }
    }
    if is_quoted {
        return Err(source.error("a quote is left open"));
    }
    settings.retain(|(_, value)| !value.is_empty());
    Ok(Entity {
        kind,
        name,
        settings,
        file: source.name().into(),
        line: source.line_number(),
    })
}
