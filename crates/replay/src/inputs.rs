//! Reads the files of a replay, each of which may name the zone that the next is read in.

use std::path::Path;

use ebbtide_formats::{
    ClusterFile, Error, JobLog, PriceSeries, ReadOptions, Source, read_logs, read_prices,
};

use crate::{Basis, infer_cluster};

/// What [`Scenario::new`](crate::Scenario::new) takes.
#[derive(Clone, Debug)]
pub struct Inputs {
    /// The jobs.
    pub log: JobLog,
    /// The cluster. If it was not read from a cluster file, its transcript is one that says the
    /// same.
    pub site: ClusterFile,
    /// If the cluster was inferred, how.
    pub basis: Option<Basis>,
    /// The prices.
    pub prices: Option<PriceSeries>,
}

impl Inputs {
    /// Unless it is `described`, the cluster is inferred from the log.
    pub fn read(
        logs: &[impl AsRef<Path>],
        prices: Option<&Path>,
        described: Option<ClusterFile>,
        mut options: ReadOptions,
    ) -> Result<Inputs, Error> {
        options.zone = options
            .zone
            .or(described.as_ref().and_then(|site| site.zone.clone()));
        let log = read_logs(logs, &options)?;
        let (mut site, basis) = match described {
            Some(site) => (site, None),
            None => {
                options.zone = options.zone.or(log.zone.clone());
                let mut inferred = infer_cluster(&log, options.zone.as_ref())?;
                inferred.file.transcript = Some(inferred.text);
                (inferred.file, Some(inferred.basis))
            }
        };
        site.zone.clone_from(&options.zone);
        let prices = prices
            .map(|path| read_prices(Source::open(path)?, &options))
            .transpose()?;
        Ok(Inputs {
            log,
            site,
            basis,
            prices,
        })
    }
}
