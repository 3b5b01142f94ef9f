//! Turns CraneSched's `config.yaml` into a cluster file, by way of the `slurm.conf` that says the
//! same.

use std::path::Path;

use itertools::Itertools;
use serde_json::{Map, Value};

use super::lines::Line;
use super::{Import, Importer};
use crate::{Error, Source};

const MOST_BYTES: u64 = 16 << 20;

type Entries = Map<String, Value>;

/// Settings that it has nothing for are listed by their keys.
pub fn import_crane_config(path: &Path) -> Result<Import, Error> {
    let file = &path.display().to_string();
    let mut source = Source::open(path)?;
    let mut text = String::new();
    while source.advance()? {
        if source.bytes_read() > MOST_BYTES {
            return Err(source.error("a config.yaml is limited to 16 MiB"));
        }
        text += &String::from_utf8_lossy(source.line());
        text.push('\n');
    }
    // Its own sample has some keys twice.
    let options = serde_saphyr::options! { duplicate_keys: serde_saphyr::DuplicateKeyPolicy::LastWins, with_snippet: false };
    let mut config: Entries = serde_saphyr::from_str_with_options(&text, options)
        .map_err(|error| Error::in_file(file, error))?;
    let mut importer = Importer {
        origin: Some("CraneSched's config.yaml"),
        ..Importer::default()
    };
    let line = |settings| Line::made_of(file, settings);
    let mut settings = Vec::new();
    let mut gres = Vec::new();
    for mut node in list(&mut config, "Nodes") {
        let name = take(&mut node, "name")
            .ok_or_else(|| Error::in_file(file, "an entry of Nodes has no name"))?;
        let mut own = vec![("NodeName".into(), name.clone())];
        own.extend(take(&mut node, "cpu").map(|cpus| ("CPUs".into(), cpus)));
        if let Some(memory) = take(&mut node, "memory") {
            let size = crate::parse_mebibytes(&memory);
            let size = size.ok_or_else(|| {
                Error::in_file(file, format!("the memory of {name} is not like 64G"))
            })?;
            own.push(("RealMemory".into(), size.to_string()));
        }
        let devices = list(&mut node, "gres")
            .into_iter()
            .map(|own| devices_of(own, file));
        let devices = devices.collect::<Result<Vec<_>, _>>()?;
        let counts = devices.iter().map(|[kind, model, _, count]| {
            [kind, model, count]
                .into_iter()
                .filter(|own| !own.is_empty())
                .join(":")
        });
        own.extend(
            Some(counts.format(",").to_string())
                .filter(|all| !all.is_empty())
                .map(|all| ("Gres".into(), all)),
        );
        for [kind, _, files, _] in devices {
            gres.push(line(vec![
                ("NodeName".into(), name.clone()),
                ("Name".into(), kind),
                ("File".into(), files),
            ]));
        }
        settings.push(line([own, rest(node)].concat()));
    }
    let default = take(&mut config, "DefaultPartition");
    for mut partition in list(&mut config, "Partitions") {
        let name = take(&mut partition, "name")
            .ok_or_else(|| Error::in_file(file, "an entry of Partitions has no name"))?;
        let mut own = vec![("PartitionName".into(), name.clone())];
        own.extend((default.as_ref() == Some(&name)).then(|| ("Default".into(), "YES".into())));
        for (key, slurms) in [
            ("nodes", "Nodes"),
            ("priority", "PriorityJobFactor"),
            ("DefaultMemPerCpu", "DefMemPerCPU"),
            ("AllowedAccounts", "AllowAccounts"),
            ("DeniedAccounts", "DenyAccounts"),
        ] {
            own.extend(
                take(&mut partition, key).map(|value| (slurms.into(), value.replace(' ', ""))),
            );
        }
        settings.push(line([own, rest(partition)].concat()));
    }
    for mut license in list(&mut config, "Licenses") {
        let entry = take(&mut license, "name").zip(take(&mut license, "quantity"));
        settings.extend(
            entry.map(|(name, seats)| line(vec![("Licenses".into(), format!("{name}:{seats}"))])),
        );
    }
    // A section may hold a password.
    let sections = config
        .iter()
        .filter(|(_, value)| value.is_object() || value.is_array());
    importer
        .left_out
        .extend(sections.map(|(key, _)| key.replace(char::is_control, " ")));
    settings.extend(rest(config).into_iter().map(|setting| line(vec![setting])));
    super::import(file, settings, gres, importer)
}

/// Their kind, their model, their files and their number.
fn devices_of(mut entry: Entries, file: &str) -> Result<[String; 4], Error> {
    let mut files = Vec::new();
    if let Some(pattern) = take(&mut entry, "DeviceFileRegex") {
        let (directory, names) = pattern.split_at(pattern.rfind('/').map_or(0, |slash| slash + 1));
        let names = crate::hostlist::expand(names, 4096)
            .map_err(|cause| Error::in_file(file, format!("in DeviceFileRegex, {cause}")))?;
        files.extend(names.iter().map(|name| format!("{directory}{name}")));
    }
    if let Some(Value::Array(lists)) = entry.remove("DeviceFileList") {
        // Of the files of one device, the first is its own.
        let first = |list: &Value| Some(list.as_str()?.split(',').next()?.trim().to_owned());
        files.extend(lists.iter().filter_map(first));
    }
    let [kind, model] = ["name", "type"].map(|key| take(&mut entry, key).unwrap_or_default());
    Ok([kind, model, files.join(","), files.len().to_string()])
}

fn list(entries: &mut Entries, key: &str) -> Vec<Entries> {
    let Some(Value::Array(all)) = entries.shift_remove(key) else {
        return Vec::new();
    };
    all.into_iter()
        .map(|own| own.as_object().cloned().unwrap_or_default())
        .collect()
}

fn take(entries: &mut Entries, key: &str) -> Option<String> {
    scalar(entries.shift_remove(key)?)
}

fn scalar(value: Value) -> Option<String> {
    match value {
        Value::String(text) => Some(text),
        Value::Bool(_) | Value::Number(_) => Some(value.to_string()),
        _ => None,
    }
}

/// Those about priorities have Slurm's names.
fn rest(entries: Entries) -> Vec<(String, String)> {
    entries
        .into_iter()
        .filter_map(|(key, value)| Some((key, scalar(value)?)))
        .collect()
}
