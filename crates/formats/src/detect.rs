//! Tells a file's format from its first lines, and hands it to the right reader.

use std::path::Path;

use crate::cluster::{self, node_list};
use crate::error::quoted;
use crate::log::{Collector, executors, pbs, pods, sacct, swf};
use crate::options::ReadOptions;
use crate::{
    CarbonSeries, ClusterFile, Error, JobLog, MeterSeries, PodList, PriceSeries, SACCT_COMMAND,
    SeriesFormat, Source, series,
};

/// How many lines, such as a title or a shell prompt, may stand above a header.
const LINES_SEARCHED: usize = 200;

/// Any file that ebbtide reads.
#[derive(Clone, Debug)]
pub enum Document {
    /// A job log, or a list of pods with their times.
    Log(Box<JobLog>),
    /// A list of pods without times.
    Pods(PodList),
    /// A price series.
    Prices(PriceSeries),
    /// A series of carbon intensity.
    Carbon(CarbonSeries),
    /// A cluster file, or a list of nodes.
    Cluster(Box<ClusterFile>),
}

impl From<series::AnySeries> for Document {
    fn from(series: series::AnySeries) -> Document {
        match series {
            series::AnySeries::Prices(prices) => Document::Prices(prices),
            series::AnySeries::Carbon(carbon) => Document::Carbon(carbon),
        }
    }
}

#[derive(Clone, Copy, PartialEq)]
enum Format {
    Swf,
    Sacct,
    SacctJson,
    Pbs,
    Series(SeriesFormat),
    Cluster,
    Pods { timed: bool },
    Nodes,
    Executors { has_header: bool },
}

impl Format {
    fn description(self) -> &'static str {
        match self {
            Format::Swf => "an SWF job log",
            Format::Sacct | Format::SacctJson => "a sacct job log",
            Format::Pbs => "a PBS job log",
            Format::Series(SeriesFormat::Csv) => "a price series",
            Format::Series(SeriesFormat::Json) => "JSON without jobs",
            Format::Series(SeriesFormat::Xml) => "XML or HTML",
            Format::Cluster => "a cluster file",
            Format::Pods { timed: true } => "a list of pods",
            Format::Pods { timed: false } => {
                "a list of pods without times, which only `ebbtide pack` can use"
            }
            Format::Nodes => "a list of nodes",
            Format::Executors { .. } => "a list of jobs with executors",
        }
    }
}

/// Reads a file of any known format.
pub fn read_any(mut source: Source, options: &ReadOptions) -> Result<Document, Error> {
    Ok(match detect(&mut source, options.fields.is_some())? {
        (Some(Format::Pods { timed: false }), _) => Document::Pods(pods::read_list(source)?),
        (Some(Format::Series(format)), _) => series::read(source, format, options)?.into(),
        (Some(Format::Cluster | Format::Nodes), _) => {
            Document::Cluster(read_cluster(source)?.into())
        }
        (Some(_), _) => Document::Log(read_log(source, options)?.into()),
        (None, line) => {
            let expected = "a job log, a series of prices or carbon intensity, or a cluster file";
            return Err(unrecognised(&mut source, line, expected, &log_hint()));
        }
    })
}

fn log_hint() -> String {
    format!(
        "For sacct output without a header, name its columns with --fields. A replay needs Submit, ElapsedRaw (or \
         Start and End) and NCPUS (or AllocTRES). To export a log from Slurm, run:\n  {SACCT_COMMAND}"
    )
}

/// Reads a job log, a list of pods with their times, or one of jobs with executors.
pub fn read_log(mut source: Source, options: &ReadOptions) -> Result<JobLog, Error> {
    match detect(&mut source, options.fields.is_some())? {
        (Some(Format::Swf), _) => swf::read(source),
        (Some(Format::Pods { timed: true }), _) => pods::read_log(source),
        (Some(Format::Executors { has_header }), _) => executors::read(source, has_header),
        _ => {
            let name = source.name().to_owned();
            read_exports(&name, [Ok(source)], options)
        }
    }
}

/// Reads one log as [`read_log`] does, or several exports of `sacct` or PBS as one log.
pub fn read_logs(paths: &[impl AsRef<Path>], options: &ReadOptions) -> Result<JobLog, Error> {
    let name = match paths {
        [] => return Err(Error::in_file("the job log", "no file is given")),
        [only] => return read_log(Source::open(only.as_ref())?, options),
        [first, others @ ..] => format!("{} and {} more", first.as_ref().display(), others.len()),
    };
    // A year of PBS is 365 files, so each is opened only in its turn.
    read_exports(
        &name,
        paths.iter().map(|path| Source::open(path.as_ref())),
        options,
    )
}

fn read_exports(
    name: &str,
    sources: impl IntoIterator<Item = Result<Source, Error>>,
    options: &ReadOptions,
) -> Result<JobLog, Error> {
    let mut collector = Collector::new(name);
    for source in sources {
        let mut source = source?;
        if source.head().is_empty() {
            collector.note_empty(Error::at(source.name(), 1, "the file is empty"));
            continue;
        }
        match detect(&mut source, options.fields.is_some())? {
            (Some(Format::Sacct), _) => sacct::read(source, options, &mut collector)?,
            (Some(Format::SacctJson), _) => sacct::json::read(source, &mut collector)?,
            (Some(Format::Pbs), _) => pbs::read(source, &mut collector)?,
            (
                Some(
                    other @ (Format::Swf | Format::Pods { timed: true } | Format::Executors { .. }),
                ),
                line,
            ) => {
                return Err(wrong_kind(
                    &source,
                    line,
                    other,
                    "an export of sacct or PBS, as each of several logs must be",
                ));
            }
            (Some(other), line) => return Err(wrong_kind(&source, line, other, "a job log")),
            (None, line) => {
                return Err(unrecognised(
                    &mut source,
                    line,
                    "a log of sacct or PBS, or an SWF log",
                    &log_hint(),
                ));
            }
        }
    }
    collector.finish()
}

/// Reads a price series.
pub fn read_prices(source: Source, options: &ReadOptions) -> Result<PriceSeries, Error> {
    let name = source.name().to_owned();
    match read_series(source, options, "a price series")? {
        Document::Prices(series) => Ok(series),
        _ => Err(Error::at(
            &name,
            1,
            "this series holds emissions, not prices",
        )),
    }
}

/// Reads a series of carbon intensity.
pub fn read_carbon(source: Source, options: &ReadOptions) -> Result<CarbonSeries, Error> {
    let name = source.name().to_owned();
    match read_series(source, options, "a series of carbon intensity")? {
        Document::Carbon(series) => Ok(series),
        _ => Err(Error::at(
            &name,
            1,
            "this series seems to hold prices; emissions need a heading like `carbon (g/kWh)`",
        )),
    }
}

/// Reads what a meter has shown.
pub fn read_meter(mut source: Source, options: &ReadOptions) -> Result<MeterSeries, Error> {
    let expected = "a meter's readings";
    match detect(&mut source, false)? {
        (Some(Format::Series(format)), _) => series::read_meter(source, format, options),
        (Some(other), line) => Err(wrong_kind(&source, line, other, expected)),
        (None, line) => {
            let hint = "Its rows should look like `2023-01-01T00:00+01:00,412.5`";
            Err(unrecognised(&mut source, line, expected, hint))
        }
    }
}

fn read_series(
    mut source: Source,
    options: &ReadOptions,
    expected: &str,
) -> Result<Document, Error> {
    match detect(&mut source, false)? {
        (Some(Format::Series(format)), _) => {
            series::read(source, format, options).map(Document::from)
        }
        (Some(other), line) => Err(wrong_kind(&source, line, other, expected)),
        (None, line) => Err(unrecognised(
            &mut source,
            line,
            expected,
            "Its rows should look like `2023-01-01T00:00+01:00,95.20`",
        )),
    }
}

/// Reads a list of pods, leaving any times aside.
pub fn read_pods(mut source: Source) -> Result<PodList, Error> {
    match detect(&mut source, false)? {
        (Some(Format::Pods { .. }), _) => pods::read_list(source),
        (Some(other), line) => Err(wrong_kind(&source, line, other, "a list of pods")),
        (None, line) => {
            let hint = "Its header should have name,cpu_milli,memory_mib,num_gpu,gpu_milli";
            Err(unrecognised(&mut source, line, "a list of pods", hint))
        }
    }
}

/// Reads a cluster file, or a list of nodes.
pub fn read_cluster(mut source: Source) -> Result<ClusterFile, Error> {
    match detect(&mut source, false)? {
        // The TOML parser says best what is wrong with a file that looks like nothing.
        (Some(Format::Cluster) | None, _) => cluster::read(source),
        (Some(Format::Nodes), _) => node_list::read(source),
        (Some(other), line) => Err(wrong_kind(
            &source,
            line,
            other,
            Format::Cluster.description(),
        )),
    }
}

/// The format, and the line that gave it away or else the first with any text, counted from 0.
fn detect(source: &mut Source, has_fields: bool) -> Result<(Option<Format>, usize), Error> {
    if let Some(format) = structured(source.head()) {
        return Ok((Some(format), 0));
    }
    let mut first_text = None;
    for index in 0..LINES_SEARCHED {
        let Some(line) = source.peek(index)? else {
            break;
        };
        if line.contains(&0) {
            let cause =
                "this is not a text file; unpack an archive first, and save a spreadsheet as CSV";
            return Err(Error::at(source.name(), index as u64 + 1, cause));
        }
        let line = String::from_utf8_lossy(line);
        let line = line.trim();
        if line.is_empty() {
            continue;
        }
        if line.contains('\r') {
            return Err(Error::at(
                source.name(),
                index as u64 + 1,
                crate::source::LONE_RETURNS,
            ));
        }
        first_text.get_or_insert(index);
        let format = match line {
            _ if line.starts_with('#') => continue,
            _ if pbs::recognises(line) => Format::Pbs,
            _ if swf::recognises(line) => Format::Swf,
            _ if pods::is_header(line) => Format::Pods {
                timed: pods::has_times(line),
            },
            _ if node_list::is_header(line) => Format::Nodes,
            _ if executors::is_header(line) => Format::Executors { has_header: true },
            _ if !has_fields && executors::is_row(line) => Format::Executors { has_header: false },
            _ if has_fields || sacct::is_header(line) => Format::Sacct,
            _ if cluster::recognises(line) => Format::Cluster,
            _ if series::recognises(line) => Format::Series(SeriesFormat::Csv),
            _ => continue,
        };
        return Ok((Some(format), index));
    }
    match first_text {
        None if source.peek(LINES_SEARCHED)?.is_none() => {
            Err(Error::at(source.name(), 1, "the file is empty"))
        }
        _ => Ok((None, first_text.unwrap_or(0))),
    }
}

/// JSON and XML may be one long line, so they are told by their first bytes.
fn structured(head: &[u8]) -> Option<Format> {
    let mut marks = head
        .iter()
        .copied()
        .filter(|byte| !byte.is_ascii_whitespace());
    match [
        marks.next()?,
        marks.next().unwrap_or(0),
        marks.next().unwrap_or(0),
    ] {
        [b'<', ..] => Some(Format::Series(SeriesFormat::Xml)),
        [b'{', ..] if memchr::memmem::find(head, b"\"jobs\"").is_some() => Some(Format::SacctJson),
        // A table of TOML, or a shell's prompt, has a letter after its brackets.
        [b'{', ..] | [b'[', b'{' | b']', _] | [b'[', b'[', b'['] => {
            Some(Format::Series(SeriesFormat::Json))
        }
        _ => None,
    }
}

fn wrong_kind(source: &Source, line: usize, found: Format, expected: &str) -> Error {
    Error::at(
        source.name(),
        line as u64 + 1,
        format!("this is {}, not {expected}", found.description()),
    )
}

fn unrecognised(source: &mut Source, line: usize, expected: &str, hint: &str) -> Error {
    let text = quoted(source.peek(line).ok().flatten().unwrap_or_default());
    Error::at(
        source.name(),
        line as u64 + 1,
        format!("expected {expected}, but it begins {text}. {hint}"),
    )
}
