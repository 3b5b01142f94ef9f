//! Tells a file's format from its first lines, and hands it to the right reader.

use jiff::tz::TimeZone;

use crate::cluster::node_list;
use crate::error::quoted;
use crate::log::{executors, pods, sacct, swf};
use crate::{
    ClusterFile, Error, JobLog, PodList, PriceSeries, PriceUnit, SACCT_COMMAND, Source, cluster, prices,
};

/// How many lines, such as a title or a shell prompt, may stand above a header.
const LINES_SEARCHED: usize = 200;

/// What a file cannot say about itself.
#[derive(Clone, Debug, Default)]
#[non_exhaustive]
pub struct ReadOptions {
    /// The zone of times without an offset. UTC if absent.
    pub zone: Option<TimeZone>,
    /// The columns of a `sacct` log without a header.
    pub fields: Option<Vec<String>>,
    /// The price column, where a file has several.
    pub column: Option<String>,
    /// The unit of prices, where a file does not name it or names it wrongly.
    pub price_unit: Option<PriceUnit>,
}

/// Any file that ebbtide reads.
#[derive(Clone, Debug)]
pub enum Document {
    /// An SWF or `sacct` log, or a list of pods with their times.
    Log(Box<JobLog>),
    /// A list of pods without times.
    Pods(PodList),
    /// A price series.
    Prices(PriceSeries),
    /// A cluster file, or a list of nodes.
    Cluster(Box<ClusterFile>),
}

#[derive(Clone, Copy, PartialEq)]
enum Format {
    Swf,
    Sacct,
    Prices,
    Cluster,
    Pods { timed: bool },
    Nodes,
    Executors { has_header: bool },
}

impl Format {
    fn description(self) -> &'static str {
        match self {
            Format::Swf => "an SWF job log",
            Format::Sacct => "a sacct job log",
            Format::Prices => "a price series",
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
        (Some(Format::Swf | Format::Sacct | Format::Pods { .. } | Format::Executors { .. }), _) => {
            Document::Log(read_log(source, options)?.into())
        }
        (Some(Format::Prices), _) => Document::Prices(prices::read(source, options)?),
        (Some(Format::Cluster | Format::Nodes), _) => Document::Cluster(read_cluster(source)?.into()),
        (None, line) => {
            let expected = "an SWF log, sacct output with a header, a time,price CSV or a cluster file";
            return Err(unrecognised(&mut source, line, expected, NO_HEADER_HINT));
        }
    })
}

const NO_HEADER_HINT: &str = "For sacct output without a header, name its columns with --fields";

/// Reads an SWF or `sacct` log, a list of pods with their times, or one of jobs with executors.
pub fn read_log(mut source: Source, options: &ReadOptions) -> Result<JobLog, Error> {
    match detect(&mut source, options.fields.is_some())? {
        (Some(Format::Swf), _) => swf::read(source),
        (Some(Format::Sacct), _) => sacct::read(source, options),
        (Some(Format::Pods { timed: true }), _) => pods::read_log(source),
        (Some(Format::Executors { has_header }), _) => executors::read(source, has_header),
        (Some(other), line) => Err(wrong_kind(&source, line, other, "a job log")),
        (None, line) => {
            let hint = format!("{NO_HEADER_HINT}. To export a log from Slurm, run:\n  {SACCT_COMMAND}");
            Err(unrecognised(&mut source, line, "an SWF log or sacct output with a header", &hint))
        }
    }
}

/// Reads a price series.
pub fn read_prices(mut source: Source, options: &ReadOptions) -> Result<PriceSeries, Error> {
    match detect(&mut source, false)? {
        (Some(Format::Prices), _) => prices::read(source, options),
        (Some(other), line) => Err(wrong_kind(&source, line, other, Format::Prices.description())),
        (None, line) => {
            let hint = "Its rows should look like `2023-01-01T00:00+01:00,95.20`";
            Err(unrecognised(&mut source, line, "a time,price CSV", hint))
        }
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
        (Some(other), line) => Err(wrong_kind(&source, line, other, Format::Cluster.description())),
    }
}

/// The format, and the line that gave it away or else the first with any text, counted from 0.
fn detect(source: &mut Source, has_fields: bool) -> Result<(Option<Format>, usize), Error> {
    let mut first_text = None;
    for index in 0..LINES_SEARCHED {
        let Some(line) = source.peek(index)? else { break };
        if line.contains(&0) {
            let cause = "this is not a text file; unpack an archive first, and save a spreadsheet as CSV";
            return Err(Error::at(source.name(), index as u64 + 1, cause));
        }
        let line = String::from_utf8_lossy(line);
        let line = line.trim();
        if line.is_empty() {
            continue;
        }
        if line.contains('\r') {
            let cause = "its lines end in a lone carriage return; save it with Unix or Windows line ends";
            return Err(Error::at(source.name(), index as u64 + 1, cause));
        }
        if first_text.is_none() && (line.starts_with(['{', '<']) || line.starts_with("[{")) {
            let cause = "this is JSON, XML or HTML; give logs as SWF or sacct text, prices as CSV, and a snapshot to `ebbtide schedule`";
            return Err(Error::at(source.name(), index as u64 + 1, cause));
        }
        first_text.get_or_insert(index);
        let format = match line {
            _ if line.starts_with('#') => continue,
            _ if swf::recognises(line) => Format::Swf,
            _ if pods::is_header(line) => Format::Pods { timed: pods::has_times(line) },
            _ if node_list::is_header(line) => Format::Nodes,
            _ if executors::is_header(line) => Format::Executors { has_header: true },
            _ if !has_fields && executors::is_row(line) => Format::Executors { has_header: false },
            _ if has_fields || sacct::is_header(line) => Format::Sacct,
            _ if cluster::recognises(line) => Format::Cluster,
            _ if prices::recognises(line) => Format::Prices,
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

fn wrong_kind(source: &Source, line: usize, found: Format, expected: &str) -> Error {
    Error::at(source.name(), line as u64 + 1, format!("this is {}, not {expected}", found.description()))
}

fn unrecognised(source: &mut Source, line: usize, expected: &str, hint: &str) -> Error {
    let text = quoted(source.peek(line).ok().flatten().unwrap_or_default());
    Error::at(source.name(), line as u64 + 1, format!("expected {expected}, but it begins {text}. {hint}"))
}
