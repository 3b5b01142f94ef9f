//! Turns a site's `slurm.conf` into a cluster file.

mod crane;
mod exclusions;
mod hardware;
mod lines;

use std::collections::BTreeMap;
use std::fmt::Write;
use std::path::Path;

use indexmap::IndexMap;
use toml::Value;

use crate::hardware::ASSUMED_WATTS;
use crate::{ClusterFile, Error};
use exclusions::Exclusions;
use lines::Line;

pub use crane::import_crane_config;

/// A cluster file that was made from a `slurm.conf`.
#[derive(Clone, Debug)]
pub struct Import {
    /// The file. It ends with `left_out` as comments.
    pub text: String,
    /// The settings that it has nothing for, each with what it belongs to.
    pub left_out: Vec<String>,
}

impl Import {
    /// The file, as it reads.
    pub fn cluster(&self) -> ClusterFile {
        crate::cluster::parse("the cluster file", &self.text).expect("the import has checked it")
    }
}

#[derive(Clone, Copy)]
enum Kind {
    Number,
    Seconds,
    Minutes,
    Yes,
    Command,
}

/// Slurm's key, the section and key that it becomes, and how its value is written.
const SETTINGS: [(&str, &str, &str, Kind); 20] = [
    ("FirstJobId", "controller", "first_job_id", Kind::Number),
    ("MaxJobCount", "controller", "max_jobs", Kind::Number),
    ("KillWait", "controller", "kill_wait", Kind::Seconds),
    ("SlurmdTimeout", "controller", "node_timeout", Kind::Seconds),
    (
        "PriorityDecayHalfLife",
        "controller",
        "usage_half_life",
        Kind::Minutes,
    ),
    ("PriorityWeightAge", "priority", "age", Kind::Number),
    ("PriorityWeightJobSize", "priority", "size", Kind::Number),
    (
        "PriorityWeightFairshare",
        "priority",
        "fair_share",
        Kind::Number,
    ),
    (
        "PriorityWeightPartition",
        "priority",
        "partition",
        Kind::Number,
    ),
    ("PriorityWeightQOS", "priority", "qos", Kind::Number),
    ("PriorityMaxAge", "priority", "max_age", Kind::Minutes),
    ("PriorityCalcPeriod", "priority", "period", Kind::Minutes),
    ("PriorityFavorSmall", "priority", "favor_small", Kind::Yes),
    ("Prolog", "hooks", "prolog", Kind::Command),
    ("Epilog", "hooks", "epilog", Kind::Command),
    ("MailProg", "hooks", "mail", Kind::Command),
    ("PrologEpilogTimeout", "hooks", "timeout", Kind::Seconds),
    ("HealthCheckProgram", "hooks", "health_check", Kind::Command),
    (
        "HealthCheckInterval",
        "hooks",
        "health_check_every",
        Kind::Seconds,
    ),
    ("SuspendTime", "power", "idle_timeout", Kind::Seconds),
];

#[derive(Default)]
struct Importer {
    /// The tables of nodes and partitions.
    hardware: String,
    /// Whether those give watts that are only typical.
    assumes_watts: bool,
    sections: BTreeMap<&'static str, IndexMap<String, Value>>,
    left_out: Vec<String>,
    /// What it is made from, if that is no `slurm.conf`.
    origin: Option<&'static str>,
}

/// A `NodeSet` line. Its members are the listed nodes and those with the feature.
#[derive(Clone, Debug)]
pub struct SlurmNodeSet {
    /// What other settings call it.
    pub name: String,
    /// Like `n[1-4]`, or empty.
    pub nodes: String,
    /// Empty for none.
    pub feature: String,
}

/// The node sets of a `slurm.conf`, which none of Slurm's commands shows.
pub fn read_node_sets(path: &Path) -> Result<Vec<SlurmNodeSet>, Error> {
    let sets = lines::read(path, 0)?
        .into_iter()
        .filter(|line| line.is("NodeSet"))
        .map(|mut line| {
            let [name, nodes, feature] =
                ["NodeSet", "Nodes", "Feature"].map(|key| line.take(&[key]).unwrap_or_default());
            SlurmNodeSet {
                name,
                nodes,
                feature,
            }
        });
    Ok(sets.collect())
}

/// Reads the files that it includes too, and any `gres.conf` beside it.
pub fn import_slurm_conf(path: &Path) -> Result<Import, Error> {
    let gres = path.with_file_name("gres.conf");
    let settings = lines::read(path, 0)?;
    let gres = if gres.exists() {
        lines::read(&gres, 0)?
    } else {
        Vec::new()
    };
    import(
        &path.display().to_string(),
        settings,
        gres,
        Importer::default(),
    )
}

fn import(
    file: &str,
    settings: Vec<Line>,
    gres: Vec<Line>,
    mut importer: Importer,
) -> Result<Import, Error> {
    let is_hardware = |line: &Line| {
        ["NodeName", "NodeSet", "PartitionName"]
            .iter()
            .any(|key| line.is(key))
    };
    let (hardware, mut general): (Vec<Line>, Vec<Line>) =
        settings.into_iter().partition(is_hardware);
    let mut take = |key: &str| {
        general
            .iter_mut()
            .filter_map(|line| line.take(&[key]))
            .last()
    };
    let name = take("ClusterName").ok_or_else(|| Error::in_file(file, "it has no ClusterName"))?;
    let is_weighted = take("PriorityType").is_some_and(|kind| kind.ends_with("multifactor"));
    if take("AccountingStorageEnforce")
        .is_some_and(|what| !["", "0", "none"].contains(&what.as_str()))
    {
        importer.set("controller", "require_account", true);
    }
    if is_weighted {
        let flags = peek(&general, "PriorityFlags").to_uppercase();
        let is_classic = flags.contains("NO_FAIR_TREE") || flags.contains("DEPTH_OBLIVIOUS");
        importer.set("priority", "fair_tree", !is_classic);
    }
    if peek(&general, "SchedulerType").ends_with("builtin") {
        importer.set("controller", "backfill", "none");
    }
    let has_timeout = |line: &Line| peek([line], "SuspendTime").parse::<u32>().is_ok();
    let sleeps = !peek(&general, "SuspendProgram").is_empty()
        && general.iter().chain(&hardware).any(has_timeout);
    if sleeps {
        importer.set("power", "already_sleeps", true);
    }
    let exclusions = Exclusions::take_from(&mut general, &hardware);
    let mut memory_per_cpu = None;
    for line in &mut general {
        memory_per_cpu = line.take_number("DefMemPerCPU")?.or(memory_per_cpu);
        importer.general(line, is_weighted)?;
    }
    importer.hardware(hardware, gres, memory_per_cpu, &exclusions)?;
    if !importer.hardware.contains("[[nodes]]") {
        return Err(Error::in_file(file, "it has no NodeName"));
    }
    let text = importer.text(&name);
    crate::cluster::parse("the cluster file", &text).map_err(|error| {
        Error::in_file(file, format!("it does not make a sound cluster: {error}"))
    })?;
    Ok(Import {
        text,
        left_out: importer.left_out,
    })
}

/// The last value of a setting, which stays on its line.
fn peek<'a>(lines: impl IntoIterator<Item = &'a Line>, key: &str) -> String {
    let values = lines
        .into_iter()
        .filter_map(|line| line.clone().take(&[key]));
    values.last().unwrap_or_default()
}

impl Importer {
    fn set(&mut self, section: &'static str, key: &str, value: impl Into<Value>) {
        self.sections
            .entry(section)
            .or_default()
            .insert(key.into(), value.into());
    }

    fn general(&mut self, line: &mut Line, is_weighted: bool) -> Result<(), Error> {
        for (name, section, key, kind) in SETTINGS
            .into_iter()
            .filter(|(_, section, ..)| is_weighted || *section != "priority")
        {
            let mut rest = line.clone();
            let value: Option<Value> = match kind {
                Kind::Number => rest.take_number(name)?.map(Value::from),
                Kind::Seconds => rest.take(&[name]).and_then(|text| span(text.parse().ok()?)),
                Kind::Minutes => rest.take_as(name, "a time", seconds)?.and_then(span),
                Kind::Yes => rest.take(&[name]).map(|word| is_yes(&word).into()),
                Kind::Command => rest
                    .take(&[name])
                    .filter(|path| !path.contains('*'))
                    .and_then(|path| Some(shlex::try_quote(&path).ok()?.into_owned().into())),
            };
            // A value that means "never", or a pattern of several commands, is left out.
            if let Some(value) = value {
                self.set(section, key, value);
                *line = rest;
            }
        }
        for entry in line
            .take(&["Licenses"])
            .iter()
            .flat_map(|list| list.split([',', ';']))
            .filter(|entry| !entry.is_empty())
        {
            let (name, seats) = entry.split_once([':', '*']).unwrap_or((entry, "1"));
            let seats: u32 = seats.parse().map_err(|_| {
                line.error(format!("the seats of the licence {name} are not a number"))
            })?;
            self.set("licenses", name, seats);
        }
        self.leave_out("", line);
        Ok(())
    }

    /// Lists what is left of the line. A password has no place in a cluster file.
    fn leave_out(&mut self, owner: &str, line: &Line) {
        let shown = |(key, value): &(String, String)| {
            format!(
                "{key}={}",
                if key.to_lowercase().ends_with("pass") {
                    "..."
                } else {
                    value
                }
            )
        };
        let settings = line
            .settings
            .iter()
            .map(shown)
            .collect::<Vec<_>>()
            .join(" ");
        if !settings.is_empty() {
            self.left_out
                .push(format!("{owner}{settings}").replace(char::is_control, " "));
        }
    }

    fn text(&self, name: &str) -> String {
        let mut text = format!(
            "# Made from {}, which has no watts and no time zone: add the site's own.\nversion = 1\nname = {}\n{}{}",
            self.origin.unwrap_or("a slurm.conf"),
            Value::from(name),
            if self.assumes_watts {
                ASSUMED_WATTS
            } else {
                ""
            },
            self.hardware
        );
        for (section, entries) in &self.sections {
            let table: toml::Table = entries.clone().into_iter().collect();
            let _ = write!(text, "\n[{section}]\n{table}");
        }
        text += if self.left_out.is_empty() {
            ""
        } else {
            "\n# Left out:\n"
        };
        self.left_out
            .iter()
            .for_each(|settings| _ = writeln!(text, "# {settings}"));
        text
    }
}

/// Of a time in one of Slurm's forms. 0 stands for no limit.
fn seconds(text: &str) -> Option<u64> {
    crate::parse_time_limit(text).map(|limit| limit.seconds() as u64)
}

fn span(seconds: u64) -> Option<Value> {
    let (unit, size) = [('d', 86_400), ('h', 3600), ('m', 60), ('s', 1)]
        .into_iter()
        .find(|(_, size)| seconds.is_multiple_of(*size))?;
    (seconds > 0).then(|| format!("{}{unit}", seconds / size).into())
}

fn is_yes(word: &str) -> bool {
    ["yes", "true", "1"].contains(&word.to_lowercase().as_str())
}
