//! What a job has used, and what that cost.

use ebbtide_core::{NodeId, Resources};
use ebbtide_energy::{Duration, Emissions, Money, Watts};
use ebbtide_protocol::messages::{Energy, Metered, Reading, Share, Spec, Status};

use crate::{Controller, instant};

/// What a job draws and rents while it runs.
struct Footprint {
    watts: Watts,
    rent_per_hour: Money,
    /// Whether meters have given all of its watts.
    is_measured: bool,
}

impl Footprint {
    /// A meter's mean goes before the cluster file's `estimate`.
    fn add(&mut self, metered: Option<Metered>, estimate: Watts) {
        self.is_measured &= metered.is_some();
        self.watts += metered.map_or(estimate, |metered| {
            ebbtide_energy::Energy::from_joules(metered.joules)
                / Duration::from_milliseconds(metered.duration)
        });
    }
}

impl Controller {
    /// Shares a node's reading out: that of its processors by cores, and that of each GPU among its
    /// holders. It is saved with the job's next change. Only the mean power is used, so a lost
    /// reading does little harm.
    pub(crate) fn apportion(&mut self, node: NodeId, reading: &Reading) {
        let cores = f64::from(self.site.hardware(node).cpus.max(1));
        for &id in &self.nodes[node as usize].jobs {
            let spec = self.jobs.spec(id);
            let status = &mut self.jobs.get_mut(id).status;
            let duration = reading
                .duration
                .min(self.now.milliseconds() - status.started);
            if duration <= 0 || status.suspended_since != 0 {
                continue;
            }
            let mut shares = status.shares.iter_mut();
            let Some(share) = shares.find(|share| share.node == self.site.names[node as usize])
            else {
                continue;
            };
            let add = |metered: &mut Option<Metered>, joules: f64| {
                let metered = metered.get_or_insert_default();
                metered.joules += joules * duration as f64 / reading.duration as f64;
                metered.duration += duration;
            };
            if let Some(joules) = reading.cpu_joules {
                add(
                    &mut share.cpu_energy,
                    joules * f64::from(share.cpus) / cores,
                );
            }
            let devices: Option<f64> = share
                .gpus
                .iter()
                .map(|&gpu| reading.gpu_joules.get(gpu as usize))
                .sum();
            if let Some(joules) =
                devices.filter(|joules| joules.is_finite() && !share.gpus.is_empty())
            {
                let part = gpus_of(&spec, share) / share.gpus.len() as f64;
                add(&mut share.gpu_energy, joules * part);
            }
        }
    }

    /// `None` for a job that never started.
    pub(crate) fn energy(&self, job: &Status) -> Option<Energy> {
        if job.started == 0 {
            return None;
        }
        let Footprint {
            watts,
            rent_per_hour,
            is_measured,
        } = self.footprint(job)?;
        let held = instant(job.started)..instant(job.ended.max(job.started));
        let working = Duration::from_milliseconds(job.elapsed(job.ended));
        let rates = &self.site.file.rates;
        let zone = self.site.zone();
        let tariff = self.prices.tariff(rates, &zone);

        let suspensions = job
            .suspensions
            .iter()
            .map(|own| instant(own.from)..instant(own.until));
        let while_suspended: Money = suspensions
            .filter_map(|span| tariff.cost(watts, span))
            .sum();
        let electricity = tariff
            .cost(watts, held.clone())
            .map(|cost| cost - while_suspended);

        let mut saved = Money::ZERO;
        if job.held_for > 0 || job.was_paused {
            let earlier = held.start - Duration::from_milliseconds(job.held_for);
            if let Some((unshifted, paid)) = tariff
                .cost(watts, earlier..earlier + working)
                .zip(electricity)
            {
                saved = unshifted - paid;
            }
        }

        let rent = rent_per_hour * (held.end - held.start).as_hours();
        let cost = match electricity {
            Some(electricity) => Some(electricity + rent),
            // Without any prices, the cost is the rent alone.
            None if rent_per_hour > Money::ZERO && self.prices.end().is_none() => Some(rent),
            None => None,
        };
        let emissions = self
            .prices
            .intensity(held)
            .map(|intensity| rates.metered(watts) * working * intensity);
        Some(Energy {
            joules: (watts * working).joules(),
            carbon_grams: emissions.map(Emissions::grams),
            saved: saved.0,
            measured: is_measured,
            cost: cost.map(|cost| cost.0),
            currency: self.currency(),
        })
    }

    /// `None` if one of its nodes has left the cluster.
    fn footprint(&self, job: &Status) -> Option<Footprint> {
        let spec = self.jobs.spec(job.id);
        let mut footprint = Footprint {
            watts: Watts::ZERO,
            rent_per_hour: Money::ZERO,
            is_measured: true,
        };
        for share in &job.shares {
            let node = self.site.node(&share.node)?;
            let group = self.site.group(node);
            let of_node = f64::from(share.cpus) / f64::from(self.site.hardware(node).cpus.max(1));
            footprint.add(share.cpu_energy, group.power.of_cores(of_node));
            if !share.gpus.is_empty() {
                footprint.add(share.gpu_energy, group.power.of_gpus(gpus_of(&spec, share)));
            }
            footprint.rent_per_hour += Money(group.price_per_hour) * of_node;
        }
        Some(footprint)
    }

    pub(crate) fn currency(&self) -> String {
        self.site
            .file
            .currency
            .as_ref()
            .unwrap_or(&self.prices.currency)
            .clone()
    }
}

/// A job that shares a GPU has only its fraction of it.
pub(super) fn gpus_of(spec: &Spec, share: &Share) -> f64 {
    let portion = spec.portions[share.portion as usize];
    if portion.shares_a_gpu() {
        (portion.gpus * u64::from(share.units)) as f64 / Resources::WHOLE as f64
    } else {
        share.gpus.len() as f64
    }
}
