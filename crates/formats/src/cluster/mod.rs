//! The cluster file: one TOML file that describes nodes, partitions, queues, power and the tariff.

mod choices;
mod membership;
pub(crate) mod node_list;
mod operation;
mod policies;
mod power;
mod queues;
mod schema;
mod speed;
mod steering;
mod tariff;
mod week;

use std::fmt::Display;
use std::fs::File;
use std::io::Read;
use std::ops::Range;
use std::path::Path;
use std::sync::Arc;

use ebbtide_core::{
    Cluster, NodeGroup, NodeRange, NodeSet, Partition, QueueId, ResourceNames, Resources, Slot,
};
use ebbtide_energy::{
    Draw, Duration, Gpu, Money, PowerModel, Premises, Processor, Rates, Speed, Usage, Watts, Worth,
};
use indexmap::IndexSet;
use jiff::tz::TimeZone;
use rustc_hash::FxBuildHasher;

use crate::error::quoted;
use crate::{Error, Source, hardware, hostlist, scalars};

pub use choices::{Placement, Policy};
pub use membership::{JobClass, Membership, Origin};
pub use operation::{Feed, NodeOperation, Operation, SiteMeter};
pub use policies::{Hooks, PartitionOperation, PartitionRules, PartitionState};
pub use power::PowerRules;
pub use schema::PriceService;
pub use speed::parse_slowdown;
pub use steering::{NodeModels, OptIn};
pub(crate) use tariff::MONTHS;
pub use tariff::{Role, SiteFile};

/// The most nodes that a cluster may have.
pub const MAX_NODES: u32 = 1_000_000;
const MAX_PARTITIONS: usize = 1000;
/// What a cluster is taken to draw on average, as a share of all that it can.
const USUAL_LOAD: f64 = 0.7;
const MAX_FILE_BYTES: usize = 16 << 20;

/// A cluster as its file describes it.
#[derive(Clone, Debug)]
pub struct ClusterFile {
    /// Never blank.
    pub name: String,
    /// Absent if the file names none, which means UTC.
    pub zone: Option<TimeZone>,
    /// Its nodes, partitions and queues.
    pub cluster: Cluster,
    /// False if the file lists no partitions, and so has one of all nodes.
    pub declares_partitions: bool,
    /// When nodes sleep, and what they may draw.
    pub power: PowerRules,
    /// What it pays for electricity.
    pub rates: Rates,
    /// What its machine time is worth to it.
    pub worth: Worth,
    /// The currency of those rates, unless they are only multiples of the market's price.
    pub currency: Option<String>,
    /// The files that its tariff names.
    pub files: Vec<SiteFile>,
    /// What those hold, once a replay has read them.
    pub premises: Arc<Premises>,
    /// Whether the busy or idle watts of some nodes are not the site's own figures.
    pub assumed_watts: bool,
    /// Which queue a logged job is in.
    pub queue_of: Membership<QueueId>,
    /// How a logged job is treated in its queue.
    pub class_of: Membership<JobClass>,
    /// For a cluster that was inferred, or read from a list of nodes, the cluster file that says
    /// the same.
    pub transcript: Option<String>,
    /// What only a live cluster needs.
    pub operation: Operation,
}

impl ClusterFile {
    /// The zone of its clocks.
    pub fn zone_or_utc(&self) -> TimeZone {
        self.zone.clone().unwrap_or(TimeZone::UTC)
    }

    /// What a hold's saving is in, if the prices are in `currency`.
    pub fn saving_unit<'a>(&'a self, currency: &'a str) -> &'a str {
        match self.operation.objective {
            ebbtide_core::Objective::Carbon => "kg of CO2",
            _ => self.currency.as_deref().unwrap_or(currency),
        }
    }

    /// What the site does with idle nodes today.
    pub fn present_policy(&self) -> Policy {
        match self.power.already_sleeps {
            true => Policy::PowerDown,
            false => Policy::AlwaysOn,
        }
    }

    /// Whether a partition or a class lets its jobs run more slowly.
    pub fn allows_slowing(&self) -> bool {
        let of_partitions = self.cluster.partitions.iter().map(|own| own.least_speed);
        let mut speeds = of_partitions.chain(self.class_of.values().map(|own| own.least_speed));
        speeds.any(|speed| speed.is_some_and(|own| own < Speed::FULL))
    }

    /// The nodes that are never switched off.
    pub fn kept_on(&self) -> NodeSet {
        let groups = self.cluster.group_ranges().zip(&self.operation.groups);
        groups
            .filter(|(_, operation)| operation.keep_on)
            .map(|((_, nodes), _)| nodes)
            .collect()
    }

    /// Each node's name. Its position is its id.
    pub fn node_names(&self) -> IndexSet<String> {
        let lists = self.operation.groups.iter().map(|group| &group.names);
        lists
            .flat_map(|list| hostlist::expand(list, MAX_NODES as usize).unwrap_or_default())
            .collect()
    }
}

pub(crate) fn recognises(line: &str) -> bool {
    let key = line.split_once('=').map(|(key, _)| key.trim());
    line.starts_with("[[nodes]]")
        || matches!(
            key,
            Some("name" | "version" | "timezone" | "topology_levels")
        )
}

pub(crate) fn read(mut source: Source) -> Result<ClusterFile, Error> {
    let mut text = String::new();
    while source.advance()? {
        text.extend([&String::from_utf8_lossy(source.line()), "\n"]);
        if text.len() > MAX_FILE_BYTES {
            return Err(source.error("a cluster file is limited to 16 MiB"));
        }
    }
    parse_in(source.folder(), source.name(), &text)
}

/// What a cluster file holds, for a caller that keeps a copy of just what it has read.
pub fn cluster_bytes(path: &Path) -> Result<Vec<u8>, Error> {
    let fault = |cause: String| Error::in_file(&path.display().to_string(), cause);
    let mut bytes = Vec::new();
    File::open(path)
        .and_then(|file| file.take(MAX_FILE_BYTES as u64 + 1).read_to_end(&mut bytes))
        .map_err(|error| fault(format!("cannot open it: {error}")))?;
    match bytes.len() {
        ..=MAX_FILE_BYTES => Ok(bytes),
        _ => Err(fault("a cluster file is limited to 16 MiB".into())),
    }
}

pub(crate) fn parse(file: &str, text: &str) -> Result<ClusterFile, Error> {
    parse_in(Path::new(""), file, text)
}

fn parse_in(folder: &Path, file: &str, text: &str) -> Result<ClusterFile, Error> {
    Builder {
        folder,
        file,
        text,
        node_names: IndexSet::default(),
    }
    .build()
}

struct Builder<'a> {
    /// Where the paths in it begin.
    folder: &'a Path,
    file: &'a str,
    text: &'a str,
    /// A node's position here is its id.
    node_names: IndexSet<String, FxBuildHasher>,
}

impl Builder<'_> {
    fn build(mut self) -> Result<ClusterFile, Error> {
        let file: schema::File = toml::from_str(self.text).map_err(|error| {
            self.error(
                error.span().unwrap_or_default(),
                error.message().replace("unknown field", "unknown key"),
            )
        })?;
        let name = file.name.as_ref().ok_or_else(|| {
            self.error(
                0..0,
                "the cluster's name is missing; add a line like name = \"demo\"",
            )
        })?;
        if name.get_ref().trim().is_empty() {
            return Err(self.error(name.span(), "the cluster's name is blank"));
        }
        if file.nodes.is_empty() {
            return Err(self.error(
                self.text.len() - 1..0,
                "the file ends here without any [[nodes]]",
            ));
        }
        let mut cluster = Cluster::default();
        for name in &file.extended_resources {
            cluster
                .resource_names
                .declare(name.get_ref())
                .map_err(|cause| self.error(name.span(), cause))?;
        }
        for nodes in &file.nodes {
            let group = self.group(nodes, &mut cluster.resource_names)?;
            cluster.groups.push(group);
        }
        if let Some(levels) = &file.topology_levels {
            cluster.topology = hardware::topology(levels.get_ref(), &cluster.groups)
                .map_err(|cause| self.error(levels.span(), cause))?;
            // Nodes that differ only in their rack are then indexed together.
            cluster.groups.iter_mut().for_each(|group| {
                group
                    .labels
                    .retain(|label, _| !levels.get_ref().contains(label))
            });
        }
        cluster.sharing = self.sharing(&file, &cluster)?;
        let queue_of = self.queue_members(&file, &cluster)?;
        let class_of = self.class_members(&file, &cluster)?;
        for partition in &file.partitions {
            let partition = self.partition(partition, &cluster)?;
            cluster.partitions.push(partition);
        }
        if file.partitions.is_empty() {
            let nodes = NodeSet::from_iter([NodeRange {
                start: 0,
                end: cluster.node_count(),
            }]);
            cluster.partitions.push(Partition::new("all", nodes));
        }
        let tariff::Tariff {
            mut rates,
            currency,
            files,
        } = file
            .tariff
            .as_ref()
            .map(|tariff| self.tariff(tariff))
            .transpose()?
            .unwrap_or_default();
        let peak = rates.metered(
            cluster.watts(|group| group.power.idle + group.power.above_idle(group.full_load())),
        );
        rates.usual = Usage {
            mean: peak * USUAL_LOAD,
            peak,
        };
        Ok(ClusterFile {
            files,
            premises: Arc::default(),
            worth: Worth {
                node_hour: Money(file.worth.node_hour.map_or(0.0, |own| own.0)),
                gpu_hour: Money(file.worth.gpu_hour.map_or(0.0, |own| own.0)),
            },
            power: self.power(&file.power, &cluster, &rates)?,
            rates,
            currency,
            name: name.get_ref().trim().into(),
            zone: file.timezone.as_ref().map(|zone| zone.0.clone()),
            queue_of,
            class_of,
            transcript: None,
            operation: self.operation(&file, &cluster)?,
            cluster,
            declares_partitions: !file.partitions.is_empty(),
            assumed_watts: file.assumed_watts || !file.nodes.iter().all(schema::Nodes::gives_watts),
        })
    }

    fn group(
        &mut self,
        nodes: &schema::Nodes,
        resource_names: &mut ResourceNames,
    ) -> Result<NodeGroup, Error> {
        let names = hostlist::expand(
            nodes.names.get_ref(),
            MAX_NODES as usize - self.node_names.len(),
        );
        let names = names.map_err(|cause| self.error(nodes.names.span(), cause))?;
        let count = names.len() as u32;
        self.node_names.reserve(names.len());
        for name in names {
            if let (index, false) = self.node_names.insert_full(name) {
                return Err(self.error(
                    nodes.names.span(),
                    format!(
                        "the node {} is listed twice",
                        quoted(&self.node_names[index])
                    ),
                ));
            }
        }

        let mut capacity = Resources::default().with(Slot::MEMORY, Resources::UNLIMITED);
        for (name, value) in nodes.resources.get_ref() {
            // Any other new name is more likely a slip than a resource.
            let slot = match name.contains('/') || name.starts_with("mig-") {
                true => hardware::declare(resource_names, name),
                false => resource_names
                    .slot(name)
                    .map_err(|cause| format!("{cause}; list any other in extended_resources")),
            };
            let slot = slot.map_err(|cause| self.error(value.span(), cause))?;
            let read = if slot == Slot::MEMORY {
                scalars::bytes
            } else {
                scalars::thousandths
            };
            capacity[slot] =
                read(value.get_ref()).map_err(|cause| self.error(value.span(), cause))?;
        }
        if capacity[Slot::CPU] == 0 {
            return Err(self.error(
                nodes.resources.span(),
                "these nodes have no cores; give `cpu`, like { cpu = 96 }",
            ));
        }

        let defaults = hardware::group(
            count,
            capacity,
            nodes.labels.clone(),
            nodes.gpu_model.as_deref(),
            resource_names,
        );
        let defaults = defaults.map_err(|cause| self.error(nodes.resources.span(), cause))?;
        let gpu_memory = nodes.gpu_memory.as_ref().map(|size| {
            scalars::bytes(size.get_ref()).map_err(|cause| self.error(size.span(), cause))
        });
        let typical = match &nodes.cpu_model {
            Some(model) => self.typical_watts(model, &defaults, nodes.gives_watts())?,
            None => defaults.power,
        };
        let power =
            (nodes.watts.as_ref()).map_or(Ok(typical), |watts| self.watts(watts, typical))?;
        let draw = match nodes.draw {
            schema::Draw::Step => Draw::Step,
            schema::Draw::Linear => Draw::Linear,
        };
        Ok(NodeGroup {
            power: PowerModel {
                draw,
                cpu_curve: nodes
                    .cpu_curve
                    .map_or(defaults.power.cpu_curve, |own| own.0),
                gpu_curve: nodes
                    .gpu_curve
                    .map_or(defaults.power.gpu_curve, |own| own.0),
                ..power
            },
            boot: nodes.boot.map_or(defaults.boot, |boot| boot.0),
            price_per_hour: nodes.price_per_hour.map_or(0.0, |price| price.0),
            gpu_memory_mib: gpu_memory
                .transpose()?
                .map(|bytes| (bytes >> 20).min(u32::MAX.into()) as u32)
                .or(defaults.gpu_memory_mib),
            ..defaults
        })
    }

    fn typical_watts(
        &self,
        cpu_model: &toml::Spanned<String>,
        group: &NodeGroup,
        has_own: bool,
    ) -> Result<PowerModel, Error> {
        let whole = |slot| group.capacity[slot] as f64 / Resources::WHOLE as f64;
        let Some(processor) = Processor::named(cpu_model.get_ref()) else {
            if has_own {
                return Ok(group.power);
            }
            let cause = format!(
                "no watts are known for the processor {}; give `watts` with busy and idle, or one of {}",
                quoted(cpu_model.get_ref()),
                Processor::names().collect::<Vec<_>>().join(", ")
            );
            return Err(self.error(cpu_model.span(), cause));
        };
        let gpu = Gpu::named(group.gpu_model().unwrap_or_default());
        Ok(processor
            .node(whole(Slot::CPU))
            .with_gpus(gpu, whole(Slot::GPU)))
    }

    fn watts(
        &self,
        written: &toml::Spanned<schema::Watts>,
        defaults: PowerModel,
    ) -> Result<PowerModel, Error> {
        let given = written.get_ref();
        let or = |amount: Option<scalars::Amount>, default| {
            amount.map_or(default, |amount| Watts(amount.0))
        };
        let busy = or(given.busy, defaults.busy);
        let idle = or(given.idle, defaults.idle);
        let off = or(given.off, defaults.off);
        if off > idle || idle > busy {
            let cause = format!(
                "watts must not fall from off to idle to busy, but these are {}, {} and {}",
                off.0, idle.0, busy.0
            );
            return Err(self.error(written.span(), cause));
        }
        Ok(PowerModel {
            busy,
            idle,
            off,
            per_gpu: or(given.per_gpu, defaults.per_gpu),
            ..defaults
        })
    }

    fn partition(
        &self,
        partition: &schema::Partition,
        cluster: &Cluster,
    ) -> Result<Partition, Error> {
        let name = partition.name.get_ref().trim();
        let fault = match name {
            "" => Some("the partition's name is blank".into()),
            _ if cluster.partitions.iter().any(|other| other.name == name) => {
                Some(format!("the partition {} is listed twice", quoted(name)))
            }
            _ if cluster.partitions.len() == MAX_PARTITIONS => {
                Some(format!("a cluster has at most {MAX_PARTITIONS} partitions"))
            }
            _ => None,
        };
        if let Some(cause) = fault {
            return Err(self.error(partition.name.span(), cause));
        }
        if let Some(max_time) = partition
            .max_time
            .as_ref()
            .filter(|most| most.get_ref().0 == Duration::ZERO)
        {
            return Err(self.error(
                max_time.span(),
                "max_time is zero; leave it out for no maximum",
            ));
        }
        let node = |name: &String| match self.node_names.get_index_of(name) {
            Some(index) => Ok(NodeRange::single(index as u32)),
            None => Err(format!("the node {} is in no [[nodes]]", quoted(name))),
        };
        let nodes = hostlist::expand(partition.nodes.get_ref(), MAX_NODES as usize)
            .and_then(|names| names.iter().map(node).collect());
        let mut built = Partition::new(
            name,
            nodes.map_err(|cause| self.error(partition.nodes.span(), cause))?,
        );
        built.max_time = partition.max_time.as_ref().map(|most| most.get_ref().0);
        built.pause_cost = partition.pause_cost.map(|cost| cost.0);
        built.least_speed = partition.max_slowdown.map(|own| own.0);
        Ok(built)
    }

    fn error(&self, span: Range<usize>, cause: impl Display) -> Error {
        let breaks = self
            .text
            .bytes()
            .take(span.start)
            .filter(|&byte| byte == b'\n')
            .count();
        Error::at(self.file, breaks as u64 + 1, cause)
    }
}
