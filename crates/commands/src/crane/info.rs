//! `cinfo`

use std::ffi::OsString;

use anyhow::Result;
use clap::Parser;
use ebbtide_formats::hostlist;
use ebbtide_protocol::messages::{Availability, NodeView, PartitionView};
use itertools::Itertools;

use super::Common;
use super::table::{Field, Style, Table};
use crate::{nodes, printing, sinfo, values};

/// Show partitions and the states of their nodes
#[derive(Parser)]
#[command(name = "cinfo")]
pub(super) struct Cinfo {
    #[command(flatten)]
    common: Common,
    /// Only nodes that do not respond
    #[arg(short, long, conflicts_with = "responding")]
    dead: bool,
    /// Only nodes that respond
    #[arg(short, long)]
    responding: bool,
    /// Only these nodes
    #[arg(short, long)]
    nodes: Option<String>,
    /// Only these partitions
    #[arg(short, long, value_name = "NAMES", value_delimiter = ',')]
    partition: Vec<String>,
    /// Only nodes in these states
    #[arg(short = 't', long, value_delimiter = ',', ignore_case = true, value_parser = ["idle", "mix", "alloc", "down", "drain"])]
    states: Vec<String>,
    /// Show why nodes are down or drained
    #[arg(short = 'R', long)]
    list_reasons: bool,
    /// The columns, like "%.5partition %6a %s"
    #[arg(short = 'o', long)]
    format: Option<String>,
    /// Print no heading
    #[arg(short = 'N', long)]
    noheader: bool,
    /// Show it again every so many seconds
    #[arg(short, long, value_name = "SECONDS")]
    iterate: Option<u32>,
}

/// Of a partition's nodes that are in one state.
type Getter = fn(&PartitionView, &[&NodeView]) -> String;

const FIELDS: [Field<Getter>; 7] = [
    ('p', "Partition", |own, _| {
        format!("{}{}", own.name, if own.is_default { "*" } else { "" })
    }),
    ('a', "Avail", |own, _| {
        if own.availability() == Availability::Up {
            "up"
        } else {
            "down"
        }
        .into()
    }),
    (' ', "TimeLimit", |own, _| {
        own.max_time.map_or("infinite".into(), printing::clock)
    }),
    ('n', "Nodes", |_, nodes| nodes.len().to_string()),
    ('s', "State", |_, nodes| state(nodes[0])),
    ('l', "NodeList", |_, nodes| {
        hostlist::compress(nodes.iter().map(|node| node.record().name.as_str()))
    }),
    (' ', "Reason", |_, nodes| nodes[0].record().reason.clone()),
];

/// Like `mix`, `idle(drain)` or `down[power_poweredoff]`.
pub(super) fn state(node: &NodeView) -> String {
    let (state, flags) = nodes::state_and_flags(node);
    let resources = match state {
        _ if !nodes::mark(node).is_empty() => "down",
        "IDLE" => "idle",
        "MIXED" => "mix",
        "ALLOCATED" => "alloc",
        _ => "down",
    };
    let power = match nodes::mark(node) {
        "#" => "[power_powering_on]",
        "~" => "[power_poweredoff]",
        _ => "",
    };
    format!(
        "{resources}{}{power}",
        if flags.contains(&"DRAIN") {
            "(drain)"
        } else {
            ""
        }
    )
}

pub(super) async fn run(words: &[OsString]) -> Result<i32> {
    let given: Cinfo = super::parse(words)?;
    let names = values::node_names(given.nodes.as_deref())?;
    let is_listed = |node: &&NodeView| {
        names
            .as_ref()
            .is_none_or(|names| names.contains(&node.record().name))
            && if node.is_reachable {
                !given.dead
            } else {
                !given.responding
            }
            && (given.states.is_empty()
                || given
                    .states
                    .iter()
                    .any(|own| state(node).contains(&own.to_lowercase())))
            && !(given.list_reasons && node.record().reason.is_empty())
    };
    printing::repeat(
        given.iterate.filter(|&seconds| seconds > 0),
        None,
        async || {
            let mut table = match &given.format {
                Some(format) => Table::of(&FIELDS, format)?,
                None if given.list_reasons => {
                    Table::usual(&["Partition", "Nodes", "State", "NodeList", "Reason"])
                }
                None => Table::usual(&[
                    "Partition",
                    "Avail",
                    "TimeLimit",
                    "Nodes",
                    "State",
                    "NodeList",
                ]),
            };
            let cluster = sinfo::view().await?;
            for partition in cluster
                .partitions
                .iter()
                .filter(|own| given.partition.is_empty() || given.partition.contains(&own.name))
            {
                let nodes = partition
                    .nodes
                    .iter()
                    .map(|&node| &cluster.nodes[node as usize])
                    .filter(is_listed);
                let groups = nodes.into_group_map_by(|node| {
                    (
                        state(node),
                        given.list_reasons.then(|| node.record().reason.clone()),
                    )
                });
                for (_, nodes) in groups
                    .into_iter()
                    .sorted_by(|one, other| one.0.cmp(&other.0))
                {
                    table
                        .rows
                        .push(table.row(&FIELDS, |value| value(partition, &nodes)));
                }
            }
            table.print(Style {
                is_json: given.common.json,
                has_heading: !given.noheader,
                is_full: true,
            })
        },
    )
    .await
}
