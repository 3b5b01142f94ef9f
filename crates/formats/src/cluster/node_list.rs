//! The node lists of Alibaba's GPU trace of 2023. One is read by way of the cluster file that says
//! the same, which can be saved and given watts and queues.

use std::path::Path;

use indexmap::{IndexMap, IndexSet};
use toml::Value;

use super::{ClusterFile, MAX_NODES, parse};
use crate::error::quoted;
use crate::rows::{Rows, has_headings};
use crate::{Error, Source};

const TELLING: [&str; 2] = ["sn", "cpu_milli"];

pub(crate) fn is_header(line: &str) -> bool {
    has_headings(line, &TELLING)
}

pub(crate) fn read(source: Source) -> Result<ClusterFile, Error> {
    let mut rows = Rows::new(source, &TELLING, &["memory_mib", "gpu"])?;
    // The positions of the names of the nodes that are alike.
    let mut names = IndexSet::<String>::new();
    let mut groups = IndexMap::<(u32, u32, u32, String), Vec<usize>>::new();
    while rows.advance()? {
        let name = rows.text("sn");
        let millicores = rows.number("cpu_milli")?;
        let gpus = rows.number("gpu")?;
        let fault = match names.insert_full(name.into()) {
            _ if name.is_empty()
                || !name
                    .chars()
                    .all(|letter| letter.is_ascii_alphanumeric() || "-_.".contains(letter)) =>
            {
                "has a name that is not all letters, digits, dots and dashes"
            }
            (_, false) => "is listed twice",
            _ if millicores == 0 => "has no cores",
            _ if gpus > 1_000_000 => "has over a million GPUs",
            (index, true) if index < MAX_NODES as usize => {
                groups
                    .entry((
                        millicores,
                        rows.number("memory_mib")?,
                        gpus,
                        rows.text("model").into(),
                    ))
                    .or_default()
                    .push(index);
                continue;
            }
            _ => "is past the limit of a million nodes",
        };
        return Err(rows
            .source
            .error(format!("the node {} {fault}", quoted(name))));
    }
    let file = rows.source.name();
    if names.is_empty() {
        return Err(Error::at(
            file,
            rows.source.line_number(),
            "the list ends here without a single node",
        ));
    }
    let stem = Path::new(file.trim_end_matches(".gz"))
        .file_stem()
        .unwrap_or_default()
        .to_string_lossy();
    let mut text = format!(
        "version = 1\nname = {}\n",
        Value::from(if stem.trim().is_empty() {
            "cluster"
        } else {
            &stem
        })
    );
    for ((millicores, mebibytes, gpus, model), members) in groups {
        let members: Vec<&str> = members
            .into_iter()
            .map(|index| names[index].as_str())
            .collect();
        let members = members.join(",");
        let cores = f64::from(millicores) / 1000.0;
        text += &format!(
            "\n[[nodes]]\nnames = \"{members}\"\nresources = {{ cpu = {cores}, memory = \"{mebibytes}MiB\", gpu = {gpus} }}\n"
        );
        if !model.is_empty() {
            text += &format!("gpu_model = {}\n", Value::from(model));
        }
    }
    let cluster = parse(&format!("the cluster file made from {file}"), &text)?;
    Ok(ClusterFile {
        transcript: Some(text),
        ..cluster
    })
}
