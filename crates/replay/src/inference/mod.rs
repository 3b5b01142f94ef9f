//! Guesses a cluster from a log. The guess is a cluster file, so what is replayed can be saved,
//! corrected and replayed again.

mod layout;
mod listed;
mod peak;
mod pooled;

use std::io::Cursor;
use std::path::Path;

use ebbtide_energy::PowerModel;
use ebbtide_formats::hardware::ASSUMED_WATTS;
use ebbtide_formats::{
    ClusterFile, Error, JobLog, LogFormat, MAX_NODES, Source, read_cluster, zone_name,
};
use ebbtide_sim::RENTED_CLUSTER;
use jiff::tz::TimeZone;

use layout::{CORES_OF_DEFAULT_NODE, nodes_section, toml_string};
use peak::peak;

const LISTED: &str = "It has the nodes that the log names, each as large as the most that it held. Memory is not \
    limited, and nodes that ran no job are not counted.";
const POOLED: &str = "The log names no nodes, so it has as few as the busiest moment needs, and partitions share \
    them. Memory is not limited, and nodes that were not needed even then are not counted.";

/// A cluster that could have run a log.
#[derive(Clone, Debug)]
pub struct InferredCluster {
    /// The cluster file.
    pub text: String,
    /// That file, as it reads.
    pub file: ClusterFile,
    /// How it was sized.
    pub basis: Basis,
}

/// What the size of an inferred cluster rests on.
#[derive(Clone, Debug)]
pub struct Basis {
    /// As sentences for the user.
    pub words: String,
    /// Set if the log gives neither the machine nor what ran at once. The cluster is then sized as
    /// if no job had waited, which may be many times too large.
    pub is_a_guess: bool,
}

/// For SWF, the machine in the header. For other logs, the nodes that they name, or else as few as
/// their peak needs.
pub fn infer_cluster(log: &JobLog, zone: Option<&TimeZone>) -> Result<InferredCluster, Error> {
    let (basis, sections) = match log.format {
        LogFormat::Swf => whole_machine(log),
        LogFormat::Executors => {
            let file = read_cluster(Source::new(
                "the default cluster",
                RENTED_CLUSTER.as_bytes(),
            )?)?;
            let basis = "A list of executors says nothing of its nodes, so these are nine rented ones of three sizes.";
            return Ok(InferredCluster {
                text: RENTED_CLUSTER.into(),
                file,
                basis: Basis {
                    words: basis.into(),
                    is_a_guess: false,
                },
            });
        }
        _ => match listed::layout(log) {
            Some(layout) => (LISTED.into(), layout.sections(log)),
            None => (POOLED.into(), pooled::layout(log)?.sections(log)),
        },
    };
    let file_name = Path::new(&log.file)
        .file_name()
        .unwrap_or_default()
        .to_string_lossy();
    let stem = Path::new(file_name.trim_end_matches(".gz"))
        .file_stem()
        .unwrap_or_default()
        .to_string_lossy();
    let name = toml_string(if stem.trim().is_empty() {
        "cluster"
    } else {
        &stem
    });
    let zone = zone
        .map(|zone| format!("timezone = {}\n", toml_string(zone_name(zone))))
        .unwrap_or_default();
    let text = format!(
        "# Inferred from a job log. Correct it, and pass it to `ebbtide replay --cluster`.\n\
         version = 1\nname = {name}\n{zone}{ASSUMED_WATTS}\
         {sections}\n[power]\nidle_timeout = \"10m\"\n"
    );
    let source = Source::new(
        &format!("the cluster inferred from {}", log.file),
        Cursor::new(text.clone()),
    )?;
    Ok(InferredCluster {
        file: read_cluster(source)?,
        text,
        basis: Basis {
            words: basis,
            is_a_guess: !log.has_starts && log.machine.is_none() && log.format != LogFormat::Pods,
        },
    })
}

fn whole_machine(log: &JobLog) -> (String, String) {
    let (cores, size) = match log.machine {
        Some(machine) => (machine.cores, "the processors that the log's header gives"),
        None => {
            let widest = log.jobs.iter().map(|job| job.cores).max().unwrap_or(1);
            let [peak, _] = peak(
                log.jobs
                    .iter()
                    .map(|job| (job, [job.allocated_cores.into(), 0])),
            );
            (
                widest.max(peak.min(100_000_000) as u32),
                "the most processors that the log has in use at once",
            )
        }
    };
    let stated = log
        .machine
        .and_then(|machine| machine.nodes)
        .filter(|&nodes| nodes <= cores);
    // Sites buy nodes of one size, so the cores that are left over form a single smaller one.
    let each = stated
        .map_or(1, |nodes| cores / nodes)
        .max(cores.div_ceil(MAX_NODES));
    let whole = cores / each;
    let groups = [(0, whole, each), (whole, whole + 1, cores % each)]
        .into_iter()
        .filter(|&(.., cores)| cores > 0);
    let sections = groups.map(|(first, end, cores)| {
        let watts = f64::from(cores) / CORES_OF_DEFAULT_NODE;
        let power = PowerModel::default().scaled(watts);
        nodes_section(&node_names(first, end), &format!("cpu = {cores}"), power)
    });
    (
        format!("It has {size}, and the default watts of a 96-core node are scaled to each core."),
        sections.collect(),
    )
}

fn node_names(first: u32, end: u32) -> String {
    if end == first + 1 {
        format!("n{end}")
    } else {
        format!("n[{}-{end}]", first + 1)
    }
}
