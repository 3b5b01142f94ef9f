//! What the dashboard, the metrics and `ebbtide steer status` show of a leader.

use ebbtide_core::{Hold, JobId};
use ebbtide_energy::{Duration, Time};
use ebbtide_feeds::PriceWatch;
use ebbtide_formats::ClusterFile;
use ebbtide_report::{HeldJob, SteeringStatus};
use itertools::Itertools;
use rustc_hash::FxHashSet;
use tokio::sync::watch;

pub(crate) struct Standing<'a> {
    pub(crate) prices: Option<&'a PriceWatch>,
    pub(crate) held: Vec<Held>,
    /// With those that are held.
    pub(crate) waiting: usize,
    pub(crate) running: usize,
}

pub(crate) struct Held {
    pub(crate) id: JobId,
    pub(crate) name: String,
    pub(crate) namespace: String,
    pub(crate) hold: Hold,
}

/// For one term of office, since each numbers its jobs anew.
pub(crate) struct Publisher<'a> {
    status: &'a watch::Sender<SteeringStatus>,
    file: &'a ClusterFile,
    /// The held jobs whose savings are in the total.
    counted: FxHashSet<JobId>,
}

impl<'a> Publisher<'a> {
    pub(crate) fn new(
        status: &'a watch::Sender<SteeringStatus>,
        file: &'a ClusterFile,
    ) -> Publisher<'a> {
        Publisher {
            status,
            file,
            counted: FxHashSet::default(),
        }
    }

    /// `standing` is `None` while a watch is broken.
    pub(crate) fn publish(&mut self, now: Time, standing: Option<Standing>) {
        let Some(standing) = standing else {
            return self.status.send_modify(|status| {
                status.failed_cycles += 1;
                status.fault = Some("a watch has ended".into());
            });
        };
        let new = standing
            .held
            .iter()
            .filter(|own| !self.counted.contains(&own.id))
            .collect_vec();
        self.counted = standing.held.iter().map(|own| own.id).collect();
        let first = standing
            .held
            .iter()
            .k_smallest_by_key(SteeringStatus::MOST_HOLDS, |own| (own.hold.release, own.id));
        self.status.send_modify(|status| {
            status.cycles += 1;
            status.fault = None;
            status.last_cycle = Some(now.seconds());
            status.held = standing.held.len() as u64;
            status.pending = (standing.waiting - standing.held.len()) as u64;
            status.running = standing.running as u64;
            status.held_jobs += new.len() as u64;
            status.expected_saving += new.iter().map(|own| own.hold.saving.0).sum::<f64>();
            status.holds = (first.map(|own| HeldJob {
                job: own.name.clone(),
                user: own.namespace.clone(),
                until: own.hold.release.seconds(),
            }))
            .collect();
            if let Some(known) = standing.prices.map(PriceWatch::known) {
                let around = known.around(
                    &self.file.rates,
                    &self.file.zone_or_utc(),
                    now.floor(Duration::HOUR),
                );
                status.set_prices(self.file, &known.currency, around, known.end());
            }
        });
    }
}
