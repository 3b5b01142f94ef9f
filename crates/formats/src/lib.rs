//! The files that ebbtide reads: job logs, price and carbon series, the cluster file and snapshots.
//!
//! Any of them may be gzipped, zipped or a workbook, and a file's format is told from its content, never from its name.
//! Bad input gives an [`Error`] with the file, the line and the cause.

mod advice;
mod archive;
mod cluster;
mod detect;
mod durations;
mod error;
mod events;
pub mod hardware;
pub mod hostlist;
mod json;
mod learned;
mod log;
mod options;
mod rows;
mod sacctmgr;
mod scalars;
mod series;
mod sharing;
mod slurm_conf;
mod snapshot;
mod source;
mod speed_file;
mod stamp;
mod urdb;
mod values;

pub use cluster::{
    ClusterFile, Feed, Hooks, JobClass, MAX_NODES, Membership, NodeModels, NodeOperation,
    Operation, OptIn, Origin, PartitionOperation, PartitionRules, PartitionState, Placement,
    Policy, PowerRules, PriceService, Role, SiteFile, SiteMeter, cluster_bytes, parse_slowdown,
};
pub use detect::{
    Document, read_any, read_carbon, read_cluster, read_log, read_logs, read_meter, read_pods,
    read_prices,
};
pub use durations::read_durations;
pub use encoding_rs::Encoding;
pub use error::Error;
pub use events::{check_event, parse_kilowatts, parse_percent, read_events};
pub use learned::{read_memory, user_id, write_memory};
pub use log::map::LogMap;
pub use log::pods::{Pod, PodList};
pub use log::sacct::fields::{parse_mebibytes, parse_tres};
pub use log::{
    Executors, JobLog, Link, LogFormat, LoggedJob, Machine, Names, SACCT_COMMAND, SkipReason,
};
pub use options::ReadOptions;
pub use sacctmgr::{Entity, EntityKind, LoggedReservation, Rules, is_dump};
pub use series::{
    CarbonSeries, CarbonUnit, Gap, MeterSeries, MeterUnit, PriceSeries, PriceUnit, Series,
    SeriesFormat,
};
pub use slurm_conf::{
    Import, SlurmNodeSet, import_crane_config, import_slurm_conf, read_node_sets,
};
pub use snapshot::{Snapshot, SnapshotJob, read_snapshot};
pub use source::Source;
pub use speed_file::{DeviceSetting, NodeSettings, SpeedFile};
pub use stamp::DateOrder;
pub use urdb::{ImportedRate, import_rate};
pub use values::{
    is_mail_address, parse_duration, parse_encoding, parse_time_limit, parse_zone, spell_clock,
    zone_name,
};

/// The most tasks that one job array has.
pub const MAX_ARRAY_TASKS: u64 = 100_000;
