//! `sinfo`

use std::collections::BTreeMap;
use std::ffi::OsString;

use anyhow::{Result, bail};
use clap::Parser;
use ebbtide_formats::hostlist;
use ebbtide_protocol::messages::node_record::Service;
use ebbtide_protocol::messages::request::Kind;
use ebbtide_protocol::messages::{ClusterView, NodeView, Nothing, PartitionView, Reservation};
use ebbtide_protocol::{Client, Patience};
use itertools::Itertools;

use crate::nodes::{STATES, availability, gres, layout, mark, reservation_state, state};
use crate::printing::{self, clock, or, short_clock, time};
use crate::template::{Field, Order, Template, by_text};
use crate::{clusters, json, values};

use Getter::{All, Each};

/// No node is ever in these, so they match nothing.
const ABSENT_STATES: &str = "blocked cloud comp completing fail future futr inval npc perfctrs planned plnd \
    powering_down reboot_issued reboot_requested";

/// Nodes share a line if all its `Each` fields agree.
enum Getter {
    Each(fn(&PartitionView, &NodeView) -> String),
    All(fn(&[&NodeView]) -> String),
}

static FIELDS: &[Field<Getter>] = &[
    (
        'A',
        "NodeAI",
        "NODES(A/I)",
        All(|nodes| tally(nodes, |_| 1, false)[..2].iter().join("/")),
    ),
    (
        'a',
        "Available",
        "AVAIL",
        Each(|partition, _| {
            availability(partition)
                .to_lowercase()
                .replace("inactive", "inact")
        }),
    ),
    (
        'b',
        "features_act",
        "ACTIVE_FEATURES",
        Each(|_, node| or(&node.features.join(","), "(null)")),
    ),
    ('g', "Groups", "GROUPS", Each(|_, _| "all".into())),
    (
        'h',
        "OverSubscribe",
        "OVERSUBSCRIBE",
        Each(|_, _| "NO".into()),
    ),
    (
        'I',
        "PriorityJobFactor",
        "PRIO_JOB_FACTOR",
        Each(|partition, _| partition.priority.to_string()),
    ),
    ('r', "Root", "ROOT", Each(|_, _| "no".into())),
    ('s', "Size", "JOB_SIZE", Each(|_, _| "1-infinite".into())),
    (
        'X',
        "Sockets",
        "SOCKETS",
        Each(|_, node| layout(node)[0].to_string()),
    ),
    (
        'Y',
        "Cores",
        "CORES",
        Each(|_, node| layout(node)[1].to_string()),
    ),
    (
        'Z',
        "Threads",
        "THREADS",
        Each(|_, node| layout(node)[2].to_string()),
    ),
    (
        '\0',
        "AllocMem",
        "ALLOCMEM",
        Each(|_, node| (node.allocated().memory >> 20).to_string()),
    ),
    (
        'C',
        "CPUsState",
        "CPUS(A/I/O/T)",
        All(|nodes| {
            tally(nodes, |node| node.hardware().cpus, true)
                .iter()
                .join("/")
        }),
    ),
    (
        'c',
        "CPUs",
        "CPUS",
        Each(|_, node| node.hardware().cpus.to_string()),
    ),
    ('D', "Nodes", "NODES", All(|nodes| nodes.len().to_string())),
    ('d', "Disk", "TMP_DISK", Each(|_, _| "0".into())),
    (
        'E',
        "Reason",
        "REASON",
        Each(|_, node| or(&node.record().reason, "none")),
    ),
    (
        'F',
        "NodeAIOT",
        "NODES(A/I/O/T)",
        All(|nodes| tally(nodes, |_| 1, false).iter().join("/")),
    ),
    (
        'f',
        "Features",
        "AVAIL_FEATURES",
        Each(|_, node| or(&node.features.join(","), "(null)")),
    ),
    (
        'G',
        "Gres",
        "GRES",
        Each(|_, node| gres(node, node.hardware().gpus)),
    ),
    (
        '\0',
        "GresUsed",
        "GRES_USED",
        Each(|_, node| gres(node, node.allocated().gpus)),
    ),
    (
        'H',
        "TimeStamp",
        "TIMESTAMP",
        Each(|_, node| {
            time(
                if node.record().reason.is_empty() {
                    0
                } else {
                    node.record().reason_at
                },
                "Unknown",
            )
        }),
    ),
    (
        'L',
        "DefaultTime",
        "DEFAULTTIME",
        Each(|partition, _| partition.default_time.map_or("n/a".into(), short_clock)),
    ),
    (
        'l',
        "Time",
        "TIMELIMIT",
        Each(|partition, _| partition.max_time.map_or("infinite".into(), short_clock)),
    ),
    (
        'm',
        "Memory",
        "MEMORY",
        Each(|_, node| (node.hardware().memory >> 20).to_string()),
    ),
    (
        'N',
        "NodeList",
        "NODELIST",
        All(|nodes| hostlist::compress(nodes.iter().map(|node| node.record().name.as_str()))),
    ),
    (
        'n',
        "NodeHost",
        "HOSTNAMES",
        Each(|_, node| node.record().name.clone()),
    ),
    (
        'P',
        "Partition",
        "PARTITION",
        Each(|partition, _| partition.name.clone() + if partition.is_default { "*" } else { "" }),
    ),
    (
        'R',
        "PartitionName",
        "PARTITION",
        Each(|partition, _| partition.name.clone()),
    ),
    (
        'T',
        "StateLong",
        "STATE",
        Each(|_, node| [STATES[state(node)].1, mark(node)].concat()),
    ),
    (
        't',
        "StateCompact",
        "STATE",
        Each(|_, node| [STATES[state(node)].0, mark(node)].concat()),
    ),
    (
        'u',
        "User",
        "USER",
        Each(|_, node| or(&node.record().reason_by, "Unknown")),
    ),
    ('w', "Weight", "WEIGHT", Each(|_, _| "1".into())),
    (
        'z',
        "SocketCoreThread",
        "S:C:T",
        Each(|_, node| layout(node).iter().join(":")),
    ),
];

/// Show partitions and nodes
#[derive(Parser)]
#[command(name = "sinfo")]
pub(crate) struct Sinfo {
    /// Only these partitions
    #[arg(short, long, value_name = "NAMES", value_delimiter = ',')]
    partition: Vec<String>,
    /// Only these nodes
    #[arg(short, long, value_name = "NODES")]
    nodes: Option<String>,
    /// Only nodes in these states
    #[arg(short = 't', long, value_name = "STATES", value_delimiter = ',')]
    states: Vec<String>,
    /// A line for each node and partition
    #[arg(short = 'N', long = "Node")]
    by_node: bool,
    /// Why nodes are down or draining
    #[arg(short = 'R', long)]
    list_reasons: bool,
    /// A line for each partition
    #[arg(short, long)]
    summarize: bool,
    /// All partitions, as always
    #[arg(short, long)]
    all: bool,
    /// Keep unlike nodes apart, as always
    #[arg(short, long)]
    exact: bool,
    /// No header
    #[arg(short = 'h', long)]
    noheader: bool,
    /// More columns
    #[arg(short, long)]
    long: bool,
    /// Columns by letter, like "%N %t %P"
    #[arg(short = 'o', long, allow_hyphen_values = true)]
    format: Option<String>,
    /// Columns by name, like NodeList,Gres:30
    #[arg(
        short = 'O',
        long = "Format",
        value_name = "FORMAT",
        conflicts_with = "format"
    )]
    named_format: Option<String>,
    /// The reservations
    #[arg(short = 'T', long)]
    reservation: bool,
    /// The nodes, as JSON
    #[arg(long)]
    json: bool,
    /// Only nodes that are out of reach
    #[arg(short, long)]
    dead: bool,
    /// Only the others
    #[arg(short, long)]
    responding: bool,
    /// The order, by the letters of columns, like P,-D. A minus reverses one
    #[arg(
        short = 'S',
        long,
        value_name = "LETTERS",
        allow_hyphen_values = true,
        env = "SINFO_SORT"
    )]
    sort: Option<String>,
    /// Show them again so often
    #[arg(short, long, value_name = "SECONDS", value_parser = values::count)]
    iterate: Option<u32>,
    /// Refuse unless this cluster is among these
    #[arg(short = 'M', long, alias = "cluster", value_name = "NAMES")]
    clusters: Option<String>,
}

pub(crate) async fn view() -> Result<ClusterView> {
    Ok(Client::from_environment()?
        .call(Kind::Cluster(Nothing {}), Patience::Brief)
        .await?
        .cluster
        .unwrap_or_default())
}

pub(crate) async fn run(words: &[OsString]) -> Result<i32> {
    let given: Sinfo = crate::arguments::parse_aloud(&crate::variables::before::<Sinfo>(
        crate::variables::SINFO,
        words,
    )?)?;
    let cluster = clusters::named_by(given.clusters.as_deref()).await?;
    let heading = cluster.filter(|_| !given.noheader && !given.json);
    printing::repeat(given.iterate, heading, async || show(&given).await).await
}

async fn show(given: &Sinfo) -> Result<i32> {
    let cluster = view().await?;
    if given.reservation {
        return printing::print(&reservations(&cluster.reservations, given.noheader)).map(|()| 0);
    } else if given.json {
        let nodes = given
            .members(&cluster)?
            .into_iter()
            .map(|(_, position)| position)
            .sorted_unstable()
            .dedup();
        return json::print(
            "openapi/v0.0.38",
            "nodes",
            nodes
                .map(|position| json::node(&cluster, position))
                .collect(),
        );
    }
    let letters = given
        .format
        .clone()
        .unwrap_or_else(|| given.usual_format(&cluster));
    let template = Template::of(FIELDS, given.named_format.as_deref(), &letters)?;
    let mut order = Vec::new();
    let mut lines = BTreeMap::<_, (&PartitionView, Vec<&NodeView>)>::new();
    for (partition, position) in given.members(&cluster)? {
        let node = &cluster.nodes[position];
        let own = template.columns.iter().map(|column| {
            if let Each(get) = column.field.3 {
                get(partition, node)
            } else {
                String::new()
            }
        });
        let key = (
            own.collect_vec(),
            given.by_node.then_some((position, &partition.name)),
        );
        if !lines.contains_key(&key) {
            order.push(key.clone());
        }
        lines
            .entry(key)
            .or_insert((partition, Vec::new()))
            .1
            .push(node);
    }
    if let Some(letters) = &given.sort {
        let sorting = Order::of(FIELDS, letters)?;
        order.sort_by_cached_key(|key| {
            let (partition, nodes) = &lines[key];
            sorting.key(|field| {
                by_text(match field.3 {
                    Each(get) => get(partition, nodes[0]),
                    All(get) => get(nodes),
                })
            })
        });
    }
    let mut text = if given.long && !given.noheader {
        printing::date_line()
    } else {
        String::new()
    };
    if !given.noheader {
        template.write_header(&mut text);
    }
    for key in order {
        let nodes = lines[&key]
            .1
            .iter()
            .copied()
            .unique_by(|node| &node.record().name)
            .sorted_by_key(|node| std::ptr::from_ref(*node))
            .collect_vec();
        let values = template.columns.iter().zip(key.0).map(|(column, own)| {
            if let All(get) = column.field.3 {
                get(&nodes)
            } else {
                own
            }
        });
        template.write_line(&mut text, values);
    }
    printing::print(&text).map(|()| 0)
}

impl Sinfo {
    fn usual_format(&self, cluster: &ClusterView) -> String {
        let partition = cluster
            .partitions
            .iter()
            .map(|partition| partition.name.chars().count() + 1)
            .fold(9, usize::max);
        let node = cluster
            .nodes
            .iter()
            .map(|node| node.record().name.len())
            .fold(10, usize::max);
        match (self.list_reasons, self.summarize, self.by_node, self.long) {
            (true, ..) => "%20E %9u %19H %N".into(),
            (_, true, ..) => format!("%{partition}P %.5a %.10l %.16F %N"),
            (.., true, true) => {
                format!("%{node}N %.5D %.{partition}P %.11T %4c %.8z %.6m %.8d %.6w %.8f %20E")
            }
            (.., true, false) => format!("%{node}N %.5D %.{partition}P %6t"),
            (.., true) => format!("%{partition}P %.5a %.10l %.10s %.4r %.8h %.10g %.6D %.11T %N"),
            _ => std::env::var("SINFO_FORMAT")
                .unwrap_or(format!("%{partition}P %.5a %.10l %.6D %.6t %N")),
        }
    }

    /// Pairs of a partition and the position of one of its nodes, in the order of their lines.
    fn members<'a>(&self, cluster: &'a ClusterView) -> Result<Vec<(&'a PartitionView, usize)>> {
        let names = values::node_names(self.nodes.as_deref())?;
        let states = self
            .states
            .iter()
            .map(|word| nodes_in(word))
            .collect::<Result<Vec<_>>>()?;
        let is_wanted = |node: &NodeView| {
            names
                .as_ref()
                .is_none_or(|names| names.contains(&node.record().name))
                && (states.is_empty() || states.iter().any(|is_in_it| is_in_it(node)))
                && (!self.dead || !responds(node))
                && (!self.responding || responds(node))
                && (!self.list_reasons || node.record().service() != Service::Up)
        };
        let partitions = cluster.partitions.iter().filter(|partition| {
            self.partition.is_empty() || self.partition.contains(&partition.name)
        });
        let mut members = Vec::new();
        for partition in partitions {
            let own = partition
                .nodes
                .iter()
                .map(|&position| position as usize)
                .filter(|&position| is_wanted(&cluster.nodes[position]));
            members.extend(
                own.sorted_by_key(|&position| state(&cluster.nodes[position]))
                    .map(|position| (partition, position)),
            );
        }
        if self.by_node {
            members.sort_by_key(|&(_, position)| position);
        }
        Ok(members)
    }
}

/// One that is switched off is not expected to.
fn responds(node: &NodeView) -> bool {
    node.is_reachable || node.record().is_off || node.is_booting
}

type NodeTest = Box<dyn Fn(&NodeView) -> bool>;

/// The test for a state of `--states`. Several with `&` between them must all hold.
fn nodes_in(words: &str) -> Result<impl Fn(&NodeView) -> bool + use<>> {
    let test = |word: &str| -> Result<NodeTest> {
        let is_it = |&(short, long): &(&str, &str)| [short, long].contains(&word);
        Ok(match (word, STATES.iter().position(is_it)) {
            ("all", _) => Box::new(|_| true),
            ("drain", _) => Box::new(|node| node.record().service() == Service::Drain),
            (_, Some(position)) => Box::new(move |node| state(node) == position),
            ("no_respond", _) => Box::new(|node| !responds(node)),
            ("powered_down" | "power_down", _) => Box::new(|node| node.record().is_off),
            ("powering_up" | "power_up", _) => Box::new(|node| node.is_booting),
            _ if ABSENT_STATES.split(' ').any(|own| own == word) => Box::new(|_| false),
            _ => bail!(
                "the node state {word} is not supported; there are {}",
                STATES.map(|(short, _)| short).join(", ")
            ),
        })
    };
    let tests = words
        .to_lowercase()
        .split('&')
        .map(test)
        .collect::<Result<Vec<_>>>()?;
    Ok(move |node: &NodeView| tests.iter().all(|test| test(node)))
}

fn reservations(all: &[Reservation], has_no_header: bool) -> String {
    let width = all
        .iter()
        .map(|own| own.name.chars().count())
        .fold(9, usize::max);
    let line = |[name, state, start, end, length, nodes]: [&str; 6]| {
        format!(
            "{:<width$}  {state:>8}  {start:>19}  {end:>19}  {length:>11}  {nodes}\n",
            printing::harmless(name)
        )
    };
    let header = (!has_no_header).then(|| {
        line([
            "RESV_NAME",
            "STATE",
            "START_TIME",
            "END_TIME",
            "DURATION",
            "NODELIST",
        ])
    });
    let own = |own: &Reservation| {
        line([
            &own.name,
            reservation_state(own),
            &time(own.start, ""),
            &time(own.end, ""),
            &clock(own.end - own.start),
            &own.nodes,
        ])
    };
    if all.is_empty() {
        "No reservations in the system\n".into()
    } else {
        header.into_iter().chain(all.iter().map(own)).collect()
    }
}

/// Allocated, idle, other and total.
fn tally(nodes: &[&NodeView], size: fn(&NodeView) -> u32, by_core: bool) -> [u64; 4] {
    nodes
        .iter()
        .fold([0; 4], |[allocated, idle, other, total], node| {
            let size = u64::from(size(node));
            let cpus = u64::from(node.allocated().cpus);
            let used = if by_core { cpus } else { cpus.min(1) }.min(size);
            let free = if node.record().service() == Service::Up {
                size - used
            } else {
                0
            };
            [
                allocated + used,
                idle + free,
                other + size - used - free,
                total + size,
            ]
        })
}
