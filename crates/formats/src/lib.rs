//! The files that ebbtide reads: job logs, price series and the cluster file.
//!
//! Any of them may be gzipped, and a file's format is told from its content, never from its name.
//! Bad input gives an [`Error`] with the file, the line and the cause.

mod cluster;
mod detect;
mod error;
mod hostlist;
mod log;
mod prices;
mod source;
mod values;

pub use cluster::{ClusterFile, MAX_NODES};
pub use detect::{Document, ReadOptions, read_any, read_cluster, read_log, read_prices};
pub use error::Error;
pub use log::{JobLog, LogFormat, LoggedJob, Machine, Names, SACCT_COMMAND, SkipReason};
pub use prices::{Gap, PriceSeries, PriceUnit};
pub use source::Source;
pub use values::{parse_duration, parse_zone, zone_name};
