//! The nodes, GPUs and partitions of a `slurm.conf`.

use std::collections::{BTreeMap, BTreeSet};
use std::fmt::Write;

use ebbtide_energy::{Gpu, PowerModel, Processor};
use indexmap::IndexMap;
use toml::Value;

use super::exclusions::Exclusions;
use super::lines::Line;
use super::{Importer, is_yes, peek, seconds, span};
use crate::error::quoted;
use crate::{Error, MAX_NODES, PartitionState, hardware, hostlist};

/// What the lines so far have declared.
#[derive(Default)]
struct Declared {
    /// Each node with its features.
    nodes: IndexMap<String, Vec<String>>,
    /// Those that the site does not have yet.
    future: BTreeSet<String>,
    sets: BTreeMap<String, Vec<String>>,
    /// Each line's nodes, with the rest of their table.
    groups: Vec<(Vec<String>, String)>,
}

impl Declared {
    /// The nodes that an entry of a list stands for.
    fn members(&self, entry: &str) -> Vec<String> {
        match self.sets.get(entry) {
            Some(set) => set.clone(),
            None if entry.eq_ignore_ascii_case("ALL") => self.nodes.keys().cloned().collect(),
            None => vec![entry.into()],
        }
    }
}

impl Importer {
    pub(super) fn hardware(
        &mut self,
        lines: Vec<Line>,
        gres: Vec<Line>,
        memory_per_cpu: Option<u32>,
        exclusions: &Exclusions,
    ) -> Result<(), Error> {
        let mut declared = Declared::default();
        for (names, line) in with_defaults(&lines, "NodeName") {
            self.nodes(&names, line, &gres, &mut declared)?;
        }
        for (name, mut line) in with_defaults(&lines, "NodeSet") {
            let mut nodes = line
                .take(&["Nodes"])
                .map_or(Ok(Vec::new()), |list| expand(&line, &list))?;
            let feature = line.take(&["Feature"]).unwrap_or_default();
            nodes.extend(
                declared
                    .nodes
                    .iter()
                    .filter(|(_, features)| features.contains(&feature))
                    .map(|(name, _)| name.clone()),
            );
            declared.sets.insert(name, nodes);
        }
        let mut partitions = with_defaults(&lines, "PartitionName");
        let lists = (partitions.iter()).map(|(name, line)| (name.clone(), peek([line], "Nodes")));
        let kept_on = exclusions.nodes(lists, |entry| declared.members(entry));
        for (members, table) in &declared.groups {
            for run in members.chunk_by(|one, next| kept_on.contains(one) == kept_on.contains(next))
            {
                self.hardware += "\n[[nodes]]\n";
                self.write(
                    "names",
                    Some(hostlist::compress(run.iter().map(String::as_str))),
                );
                self.hardware += table;
                self.write("keep_on", kept_on.contains(&run[0]).then_some(true));
            }
        }
        // As in Slurm, the last default stands.
        let defaults: Vec<bool> = partitions
            .iter_mut()
            .map(|(_, line)| line.take(&["Default"]).is_some_and(|word| is_yes(&word)))
            .collect();
        let default = defaults.iter().rposition(|&is_default| is_default);
        if default.is_none() && !partitions.is_empty() {
            self.set("controller", "require_partition", true);
        }
        for (position, (name, line)) in partitions.into_iter().enumerate() {
            self.partition(
                &name,
                line,
                &declared,
                memory_per_cpu,
                default == Some(position),
            )?;
        }
        gres.iter()
            .for_each(|line| self.leave_out("gres.conf: ", line));
        Ok(())
    }

    fn nodes(
        &mut self,
        names: &str,
        mut line: Line,
        gres: &[Line],
        declared: &mut Declared,
    ) -> Result<(), Error> {
        let members = expand(&line, names)?;
        let mut product = 1_u32;
        let state = line
            .settings
            .iter()
            .rfind(|(key, _)| key.eq_ignore_ascii_case("State"));
        if state.is_some_and(|(_, state)| state.eq_ignore_ascii_case("FUTURE")) {
            if declared.future.len() + members.len() > MAX_NODES as usize {
                return Err(line.error(format!("there are over {MAX_NODES} nodes")));
            }
            declared.future.extend(members);
            self.left_out
                .push(format!("the nodes {names}, whose State is FUTURE"));
            return Ok(());
        }
        let boards = line.take_number("Boards")?.unwrap_or(1);
        let on_boards = line
            .take_number("SocketsPerBoard")?
            .map(|sockets| sockets.saturating_mul(boards));
        let sockets = line.take_number("Sockets")?.or(on_boards);
        for count in [sockets, line.take_number("CoresPerSocket")?] {
            product = product.saturating_mul(count.unwrap_or(1));
        }
        let threads = line.take_number("ThreadsPerCore")?.unwrap_or(1);
        let stated = line.take_number("CPUs")?.or(line.take_number("Procs")?);
        let cpus = stated.unwrap_or(product.saturating_mul(threads));
        let cores = product.max(cpus / threads.max(1));
        let mut resources = format!("cpu = {cpus}");
        let set_aside = line.take_number("MemSpecLimit")?.unwrap_or(0);
        if let Some(memory) = line.take_number("RealMemory")? {
            let _ = write!(
                resources,
                ", memory = \"{}MiB\"",
                memory.saturating_sub(set_aside)
            );
        }
        let (gpus, mut models) = gpus(&mut line)?;
        if gpus > 0 {
            let _ = write!(resources, ", gpu = {gpus}");
            models = if models.is_empty() {
                models_in(gres, &members[0])
            } else {
                models
            };
        }
        let features = line.take(&["Feature", "Features"]).unwrap_or_default();
        let features: Vec<String> = features
            .split(',')
            .filter(|word| !word.is_empty())
            .map(String::from)
            .collect();
        let mut table = format!("resources = {{ {resources} }}\n");
        match &models[..] {
            [] => {}
            [model] => table += &format!("gpu_model = {}\n", Value::from(model.as_str())),
            _ => line.settings.push(("GpuTypes".into(), models.join(","))),
        }
        if !features.is_empty() {
            table += &format!("features = {}\n", Value::from(features.clone()));
        }
        let processor = features.iter().find_map(|name| Processor::named(name));
        if processor.is_some() || gpus > 0 {
            let node = processor.map_or(PowerModel::default(), |own| own.node(cores.into()));
            let gpu = Gpu::named(models.first().map_or("", String::as_str));
            table += &hardware::watts_line(node.with_gpus(gpu, gpus.into()));
            self.assumes_watts = true;
        }
        declared.groups.push((members.clone(), table));
        for name in members {
            if declared.nodes.len() >= MAX_NODES as usize
                || declared
                    .nodes
                    .insert(name.clone(), features.clone())
                    .is_some()
            {
                return Err(line.error(format!(
                    "the node {} is listed twice, or is past the limit of {MAX_NODES}",
                    quoted(name)
                )));
            }
        }
        line.settings.retain(|(key, value)| {
            !(key.eq_ignore_ascii_case("State") && value.eq_ignore_ascii_case("UNKNOWN"))
        });
        self.leave_out(&format!("the nodes {names}: "), &line);
        Ok(())
    }

    fn partition(
        &mut self,
        name: &str,
        mut line: Line,
        declared: &Declared,
        memory_per_cpu: Option<u32>,
        is_default: bool,
    ) -> Result<(), Error> {
        let list = line.take(&["Nodes"]).unwrap_or_default();
        let mut members = Vec::new();
        for entry in if list.trim().is_empty() {
            Vec::new()
        } else {
            expand(&line, &list)?
        } {
            match declared.sets.get(&entry) {
                Some(set) => members.extend(
                    set.iter()
                        .filter_map(|node| declared.nodes.get_index_of(node)),
                ),
                None if declared.future.contains(&entry) => {}
                None if entry.eq_ignore_ascii_case("ALL") => {
                    members.extend(0..declared.nodes.len())
                }
                None => members.push(declared.nodes.get_index_of(&entry).ok_or_else(|| {
                    line.error(format!("the node {} is in no NodeName", quoted(&entry)))
                })?),
            }
        }
        members.sort_unstable();
        members.dedup();
        if members.is_empty() {
            self.left_out.push(format!(
                "the partition {}, which has no nodes",
                quoted(name)
            ));
            if is_default {
                self.set("controller", "require_partition", true);
            }
            return Ok(());
        }
        self.hardware += "\n[[partitions]]\n";
        self.write("name", Some(name));
        self.write(
            "nodes",
            Some(hostlist::compress(members.iter().map(|&node| {
                declared
                    .nodes
                    .as_slice()
                    .get_index(node)
                    .map_or("", |(name, _)| name)
            }))),
        );
        self.write("default", is_default.then_some(true));
        for (setting, key) in [
            ("AllowAccounts", "allow_accounts"),
            ("DenyAccounts", "deny_accounts"),
            ("AllowQos", "allow_qos"),
            ("DenyQos", "deny_qos"),
        ] {
            let list = line.take(&[setting]);
            let list = list.filter(|list| !list.is_empty() && !list.eq_ignore_ascii_case("all"));
            self.write(
                key,
                list.as_ref()
                    .map(|list| list.split(',').collect::<Vec<_>>()),
            );
        }
        self.write("qos", line.take(&["QOS"]));
        self.write(
            "min_nodes",
            line.take_number("MinNodes")?.filter(|&fewest| fewest > 1),
        );
        let most_nodes = line.take_as("MaxNodes", "a number", |text| {
            match text.to_uppercase().as_str() {
                "UNLIMITED" | "INFINITE" => Some(None),
                number => number.parse::<u32>().ok().map(Some),
            }
        })?;
        self.write("max_nodes", most_nodes.flatten());
        let most = line
            .take_as("MaxTime", "a time", seconds)?
            .filter(|&most| most > 0);
        let usual = line.take_as("DefaultTime", "a time", seconds)?;
        self.write("max_time", most.and_then(span));
        self.write(
            "default_time",
            usual
                .map(|usual| usual.min(most.unwrap_or(usual)))
                .and_then(span),
        );
        let memory = line
            .take_number("DefMemPerCPU")?
            .or(memory_per_cpu)
            .filter(|&memory| memory > 0);
        self.write(
            "default_memory_per_cpu",
            memory.map(|memory| format!("{memory}MiB")),
        );
        self.write("priority", line.take_number("PriorityJobFactor")?);
        let state: Option<PartitionState> =
            line.take_as("State", "UP, DOWN, DRAIN or INACTIVE", |word| {
                word.to_lowercase().parse().ok()
            })?;
        self.write(
            "state",
            state
                .filter(|&state| state != PartitionState::Up)
                .map(|state| state.to_string()),
        );
        self.leave_out(&format!("the partition {name}: "), &line);
        Ok(())
    }

    fn write(&mut self, key: &str, value: Option<impl Into<Value>>) {
        value
            .into_iter()
            .for_each(|value| _ = writeln!(self.hardware, "{key} = {}", value.into()));
    }
}

/// The lines that begin with `key`, each with its value there, and behind the settings of earlier
/// `DEFAULT` lines.
fn with_defaults(lines: &[Line], key: &str) -> Vec<(String, Line)> {
    let mut defaults = Vec::new();
    let mut named = Vec::new();
    for mut line in lines.iter().filter(|line| line.is(key)).cloned() {
        let name = line.take(&[key]).unwrap_or_default();
        line.settings.splice(..0, defaults.iter().cloned());
        if name.eq_ignore_ascii_case("DEFAULT") {
            defaults = line.settings
        } else {
            named.push((name, line))
        }
    }
    named
}

fn expand(line: &Line, list: &str) -> Result<Vec<String>, Error> {
    let names = hostlist::expand(list, MAX_NODES as usize).map_err(|cause| line.error(cause))?;
    if names.is_empty() {
        Err(line.error("the list of nodes is empty"))
    } else {
        Ok(names)
    }
}

/// How many GPUs the line's `Gres` has, and their types. Any other resources stay on the line.
fn gpus(line: &mut Line) -> Result<(u32, Vec<String>), Error> {
    let list = line.take(&["Gres"]).unwrap_or_default();
    let mut count = 0_u32;
    let mut models = Vec::new();
    // What is in brackets, like (S:0,1), names sockets.
    let bare: String = list.split(['(', ')']).step_by(2).collect();
    for entry in bare.split(',').filter(|entry| !entry.is_empty()) {
        let (model, number) = match entry.split(':').collect::<Vec<_>>()[..] {
            ["gpu"] => (None, "1"),
            ["gpu", number] if number.starts_with(|letter: char| letter.is_ascii_digit()) => {
                (None, number)
            }
            ["gpu", model] => (Some(model), "1"),
            ["gpu", model, number] => (Some(model), number),
            _ => {
                line.settings.push(("Gres".into(), entry.into()));
                continue;
            }
        };
        let number = number.parse().map_err(|_| {
            line.error(format!(
                "Gres: {} has no whole number of GPUs",
                quoted(entry)
            ))
        })?;
        count = count.saturating_add(number);
        models.extend(
            model
                .map(String::from)
                .filter(|model| !models.contains(model)),
        );
    }
    Ok((count, models))
}

/// The types of GPU that a `gres.conf` gives the node.
fn models_in(gres: &[Line], node: &String) -> Vec<String> {
    let model = |line: &Line| {
        let mut line = line.clone();
        let is_its = line
            .take(&["NodeName"])
            .is_none_or(|list| expand(&line, &list).is_ok_and(|nodes| nodes.contains(node)));
        let is_gpu = line.take(&["Name"]).as_deref() == Some("gpu");
        if is_its && is_gpu {
            line.take(&["Type"])
        } else {
            None
        }
    };
    gres.iter()
        .filter_map(model)
        .collect::<indexmap::IndexSet<_>>()
        .into_iter()
        .collect()
}
