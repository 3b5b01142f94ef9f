//! Meters a log as it happened, by its own start times and with no scheduler.

mod calibration;
mod load;
mod places;

use ebbtide_core::Slot;
use ebbtide_energy::{Duration, Energy, Ledger, Money, Sums};
use ebbtide_formats::{ClusterFile, JobLog};

use crate::bill::Bill;
use crate::{Period, ReplayError, Settings, Waits};
use load::{LoggedLoad, Sleep};
use places::Places;

pub use calibration::{Calibration, MeterFit};
pub use load::Nap;

/// What really ran in the period.
#[derive(Clone, Debug)]
pub struct AsLogged {
    /// What it used and cost, quarter hour by quarter hour.
    pub ledger: Ledger,
    /// The same in all.
    pub sums: Sums,
    /// The share of the cluster's cores that was in use.
    pub utilisation: f64,
    /// How many jobs started.
    pub jobs: usize,
    /// From submission to start.
    pub waits: Waits,
    /// What the jobs' own counters measured, if any did.
    pub measured: Option<Energy>,
    /// Whether it is metered on the nodes that the log names.
    pub is_on_real_nodes: bool,
    /// Whether the cluster has room for it.
    pub fits: bool,
    /// What it would have used with every node off whenever it had no job.
    pub without_idle_nodes: Sums,
    /// The same with the cluster's timeout, and with each node booted just in time.
    pub with_timeouts: Sums,
}

impl AsLogged {
    /// Absent if part of it has no price, as may be where the period is the whole log.
    pub fn cost(&self) -> Option<Money> {
        self.ledger.is_complete().then(|| self.sums.cost())
    }
}

/// What the jobs used if, beside any sleep of the site's own, nodes were off in `naps`.
pub(crate) fn with_naps(
    log: &JobLog,
    site: &ClusterFile,
    period: &Period,
    naps: &[Nap],
    bill: Bill,
) -> Sums {
    let load = LoggedLoad::of(log, &mut Places::new(log, site), period);
    load.ledger(site, Sleep::at_present(site), naps, bill)
        .total()
}

/// Leaves each job with its own part of the energy that was measured, and calibrates that and the
/// cluster's watts if the settings have a meter's figures.
pub(crate) fn meter(
    log: &mut JobLog,
    site: &mut ClusterFile,
    period: &Period,
    settings: &Settings,
    bill: Bill,
) -> Result<(Option<AsLogged>, Option<Calibration>), ReplayError> {
    let mut places = Places::new(log, site);
    places.share_out_readings(log);
    if !log.has_starts {
        return match settings.meter {
            Some(_) => Err(ReplayError::MeterNeedsStarts),
            None => Ok((None, None)),
        };
    }
    let own_energy = log.jobs.iter().filter_map(|job| {
        let share =
            period.part_of(job.start..job.end()).as_hours() / (job.end() - job.start).as_hours();
        Some(job.measured_watts()? * job.run * share)
    });
    let measured = own_energy.reduce(|sum, more| sum + more);

    let mut load = LoggedLoad::of(log, &mut places, period);
    let present = Sleep::at_present(site);
    let calibration = match (&settings.meter, settings.metered_kwh) {
        (Some(readings), _) => Some(Calibration::fit(
            readings,
            &load.ledger(site, present, &[], bill),
            period,
        )?),
        (None, Some(kwh)) if load.fits => Some(Calibration::scale(
            kwh,
            load.ledger(site, present, &[], bill).total(),
        )?),
        _ => None,
    };
    if let Some(calibration) = &calibration {
        calibration.apply_to_jobs(log, &mut places);
        calibration.apply_to_nodes(site);
        places = Places::new(log, site);
        load = LoggedLoad::of(log, &mut places, period);
    }

    let ledger = load.ledger(site, present, &[], bill);
    let sums = ledger.total();
    let cores = site.cluster.capacity()[Slot::CPU] as f64 / 1000.0;
    let started = log.jobs.iter().filter(|job| period.has(job));
    let waits = started
        .clone()
        .map(|job| (job, (job.start - job.submit).max(Duration::ZERO)));
    let as_logged = AsLogged {
        utilisation: sums.core_hours / (cores * sums.hours).max(f64::MIN_POSITIVE),
        waits: Waits::of(waits, settings.max_delay),
        jobs: started.count(),
        measured,
        is_on_real_nodes: places.are_real(),
        fits: load.fits,
        without_idle_nodes: load.ledger(site, Some(Sleep::AT_ONCE), &[], bill).total(),
        with_timeouts: load.ledger(site, Some(Sleep::of(site)), &[], bill).total(),
        ledger,
        sums,
    };
    Ok((Some(as_logged), calibration))
}
