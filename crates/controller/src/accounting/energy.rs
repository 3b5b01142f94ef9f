//! What a job has used, and what that cost.

use ebbtide_core::{Duration, NodeId, Resources};
use ebbtide_protocol::messages::{Energy, Metered, Reading, Share, Spec, Status};

use crate::{Controller, instant};

impl Controller {
    /// Shares a node's reading out: that of its processors by cores, and that of each GPU among its holders.
    /// It is saved with the job's next change. Only the mean power is used, so a lost reading does little harm.
    pub(crate) fn apportion(&mut self, node: NodeId, reading: &Reading) {
        let cores = f64::from(self.site.hardware(node).cpus.max(1));
        for &id in &self.nodes[node as usize].jobs {
            let (spec, status) = (self.jobs.spec(id), &mut self.jobs.get_mut(id).status);
            let duration = reading.duration.min(self.now.milliseconds() - status.started);
            let mut shares = status.shares.iter_mut().filter(|_| duration > 0 && status.suspended_since == 0);
            let Some(share) = shares.find(|share| share.node == self.site.names[node as usize]) else {
                continue;
            };
            let add = |metered: &mut Option<Metered>, joules: f64| {
                let metered = metered.get_or_insert_default();
                metered.joules += joules * duration as f64 / reading.duration as f64;
                metered.duration += duration;
            };
            if let Some(joules) = reading.cpu_joules {
                add(&mut share.cpu_energy, joules * f64::from(share.cpus) / cores);
            }
            let devices: Option<f64> =
                share.gpus.iter().map(|&gpu| reading.gpu_joules.get(gpu as usize)).sum();
            if let Some(joules) = devices.filter(|joules| joules.is_finite() && !share.gpus.is_empty()) {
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
        let (spec, mut watts, mut rent, mut measured) = (self.jobs.spec(job.id), 0.0, 0.0, true);
        for share in &job.shares {
            let node = self.site.node(&share.node)?;
            let (group, cores) = (
                self.site.group(node),
                f64::from(share.cpus) / f64::from(self.site.hardware(node).cpus.max(1)),
            );
            let estimates = [
                (share.cpu_energy, cores * group.watts.busy),
                (share.gpu_energy, gpus_of(&spec, share) * group.watts.per_gpu),
            ];
            for (metered, estimate) in estimates.into_iter().take(if share.gpus.is_empty() { 1 } else { 2 }) {
                measured &= metered.is_some();
                watts +=
                    metered.map_or(estimate, |metered| 1000.0 * metered.joules / metered.duration as f64);
            }
            rent += cores * group.price_per_hour;
        }
        let (start, end) = (instant(job.started), instant(job.ended.max(job.started)));
        let (working, held) = (Duration::from_milliseconds(job.elapsed(job.ended)), end - start);
        let cost_of =
            |from, until| self.prices.cost_of_a_watt(&self.site.file, from, until).map(|cost| cost * watts);
        let suspended =
            job.suspensions.iter().filter_map(|own| cost_of(instant(own.from), instant(own.until)));
        let electricity = cost_of(start, end).map(|cost| cost - suspended.sum::<f64>());
        let was_shifted = job.held_for > 0 || job.was_paused;
        let earlier = start - Duration::from_milliseconds(job.held_for);
        let unshifted = cost_of(earlier, earlier + working).filter(|_| was_shifted);
        let joules = watts * working.as_seconds();
        // Without any prices, the cost is the rent alone.
        let cost = electricity
            .or((rent > 0.0 && self.prices.end().is_none()).then_some(0.0))
            .map(|cost| cost + rent * held.as_hours());
        Some(Energy {
            joules,
            carbon_grams: self
                .prices
                .intensity(start..end)
                .map(|grams| grams * self.site.file.rates.pue * joules / 3.6e6),
            saved: unshifted.zip(electricity).map_or(0.0, |(otherwise, paid)| otherwise - paid),
            measured,
            cost,
            currency: self.currency(),
        })
    }

    pub(crate) fn currency(&self) -> String {
        self.site.file.currency.as_ref().unwrap_or(&self.prices.currency).clone()
    }
}

fn gpus_of(spec: &Spec, share: &Share) -> f64 {
    let portion = spec.portions[share.portion as usize];
    if portion.shares_a_gpu() {
        (portion.gpus * u64::from(share.units)) as f64 / Resources::WHOLE as f64
    } else {
        share.gpus.len() as f64
    }
}
