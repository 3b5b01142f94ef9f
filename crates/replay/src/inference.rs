//! Guesses a cluster from a log. The guess is a cluster file, so what is replayed can be saved,
//! corrected and replayed again.

use std::io::Cursor;
use std::path::Path;

use ebbtide_core::{Resources, Slot};
use ebbtide_energy::PowerModel;
use ebbtide_formats::{
    ClusterFile, Error, JobLog, LogFormat, LoggedJob, MAX_NODES, Source, read_cluster, zone_name,
};
use ebbtide_sim::RENTED_CLUSTER;
use ebbtide_sim::requests::{UNNAMED_PARTITION, tasks_of};
use jiff::tz::TimeZone;

use crate::peak::peak;

/// The default watts are for a node of this many cores.
const CORES_OF_DEFAULT_NODE: f64 = 96.0;

/// A cluster that could have run a log.
#[derive(Clone, Debug)]
pub struct InferredCluster {
    /// The cluster file.
    pub text: String,
    /// That file, as it reads.
    pub file: ClusterFile,
    /// How it was sized, as a sentence for the user.
    pub basis: String,
}

/// For SWF, the machine in the header. For `sacct`, a pool for each partition, sized to its peak.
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
                basis: basis.into(),
            });
        }
        _ => pool_for_each_partition(log)?,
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
         version = 1\nname = {name}\n{zone}\
         assumed_watts = true  # remove this line once the watts below are your own\n\
         {sections}\n[power]\nidle_timeout = \"10m\"\n"
    );
    let source = Source::new(
        &format!("the cluster inferred from {}", log.file),
        Cursor::new(text.clone()),
    )?;
    Ok(InferredCluster {
        file: read_cluster(source)?,
        text,
        basis,
    })
}

fn whole_machine(log: &JobLog) -> (String, String) {
    let (cores, size) = match log.machine {
        Some(machine) => (machine.cores, "the processors that the log's header gives"),
        None => {
            let widest = log.jobs.iter().map(|job| job.cores).max().unwrap_or(1);
            let peak = peak(log.jobs.iter(), LoggedJob::milligpus)[Slot::CPU] / Resources::WHOLE;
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
        nodes_section(first.into(), end.into(), &format!("cpu = {cores}"), watts)
    });
    (
        format!("It has {size}, and the default watts of a 96-core node are scaled to each core."),
        sections.collect(),
    )
}

fn pool_for_each_partition(log: &JobLog) -> Result<(String, String), Error> {
    let mut by_partition: Vec<Vec<&LoggedJob>> =
        vec![Vec::new(); log.partitions.iter().len().max(1)];
    log.jobs
        .iter()
        .for_each(|job| by_partition[job.partition as usize].push(job));
    let mut names: Vec<&str> = log.partitions.iter().collect();
    names.resize(by_partition.len(), "");

    let mut pools: Vec<(&str, Vec<&LoggedJob>)> = names.into_iter().zip(by_partition).collect();
    pools.sort_by_key(|(name, _)| *name);

    let mut nodes_sections = String::new();
    let mut partition_sections = String::new();
    let mut first = 0;
    for (name, jobs) in pools {
        let largest = |slot: Slot| {
            jobs.iter()
                .map(|job| tasks_of(job).request[slot].div_ceil(Resources::WHOLE))
                .max()
        };
        let mut cores = largest(Slot::CPU).unwrap_or(1);
        let gpus = largest(Slot::GPU).unwrap_or(0);
        // Slices fill a card. The shares of pods are of any size and need not, so each counts as a
        // card.
        let is_sliced = log.format != LogFormat::Pods;
        let whole_gpus = |job: &LoggedJob| u64::from(job.gpus) * Resources::WHOLE;
        let peak = peak(
            jobs.iter().copied(),
            if is_sliced {
                LoggedJob::milligpus
            } else {
                whole_gpus
            },
        );
        if is_sliced && gpus > 0 {
            cores = cores.max(cores_beside_slices(&jobs, &peak, gpus));
        }
        let needed = |slot: Slot, each: u64| peak[slot].div_ceil(each.max(1) * Resources::WHOLE);
        let widest = jobs.iter().filter_map(|job| job.nodes).max().unwrap_or(1);
        let end = first
            + needed(Slot::CPU, cores)
                .max(needed(Slot::GPU, gpus))
                .max(widest.into());
        if end > MAX_NODES.into() {
            return Err(Error::in_file(
                &log.file,
                format!("its peak needs more than the limit of {MAX_NODES} nodes"),
            ));
        }
        let resources = if gpus > 0 {
            format!("cpu = {cores}, gpu = {gpus}")
        } else {
            format!("cpu = {cores}")
        };
        // A log without node counts gives one-core nodes, and those stand for cores.
        let watts = if cores == 1 && jobs.iter().all(|job| job.nodes.is_none()) {
            1.0 / CORES_OF_DEFAULT_NODE
        } else {
            1.0
        };
        nodes_sections += &nodes_section(first, end, &resources, watts);
        let name = toml_string(if name.is_empty() {
            UNNAMED_PARTITION
        } else {
            name
        });
        partition_sections += &format!(
            "\n[[partitions]]\nname = {name}\nnodes = \"{}\"\n",
            node_names(first, end)
        );
        first = end;
    }
    let basis = "Each partition has nodes as large as its largest request for one node, and as many as its busiest \
                 moment needs. Memory is not limited, and nodes that the log never needed are not counted.";
    Ok((basis.into(), nodes_sections + &partition_sections))
}

/// Jobs on slices of one card were on one node, so a node has the cores to fill its cards, as far
/// as the peak shows them.
fn cores_beside_slices(jobs: &[&LoggedJob], peak: &Resources, gpus: u64) -> u64 {
    let requests = jobs.iter().map(|job| tasks_of(job).request);
    let sliced = requests.filter(|request| (1..Resources::WHOLE).contains(&request[Slot::GPU]));
    let for_a_card = sliced
        .map(|request| request[Slot::CPU] * (Resources::WHOLE / request[Slot::GPU]))
        .max();
    let nodes = peak[Slot::GPU]
        .div_ceil(gpus.max(1) * Resources::WHOLE)
        .max(1);
    (for_a_card.unwrap_or(0) * gpus)
        .min(peak[Slot::CPU].div_ceil(nodes))
        .div_ceil(Resources::WHOLE)
}

fn nodes_section(first: u64, end: u64, resources: &str, share_of_default_watts: f64) -> String {
    let PowerModel {
        busy, idle, off, ..
    } = PowerModel::default();
    let [busy, idle, off] =
        [busy, idle, off].map(|watts| (watts.0 * share_of_default_watts * 1e6).round() / 1e6);
    let per_gpu = if resources.contains("gpu") {
        ", per_gpu = 0"
    } else {
        ""
    };
    format!(
        "\n[[nodes]]\nnames = \"{}\"\nresources = {{ {resources} }}\n\
         watts = {{ busy = {busy}, idle = {idle}, off = {off}{per_gpu} }}\ndraw = \"linear\"\nboot = \"5m\"\n",
        node_names(first, end)
    )
}

fn node_names(first: u64, end: u64) -> String {
    if end == first + 1 {
        format!("n{end}")
    } else {
        format!("n[{}-{end}]", first + 1)
    }
}

fn toml_string(text: &str) -> String {
    toml::Value::from(text).to_string()
}
