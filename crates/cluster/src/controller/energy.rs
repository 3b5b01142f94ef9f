//! What a job has used, and what that cost.

use ebbtide_core::{NodeId, Resources};

use super::{Controller, instant};
use crate::protocol::{Energy, Metered, Reading, Share, Spec, Status};

impl Controller {
    /// Shares a node's reading out: that of its processors by cores, and that of each GPU among its holders.
    /// It is saved with the job's next change. Only the mean power is used, so a lost reading does little harm.
    pub(super) fn apportion(&mut self, node: NodeId, reading: &Reading) {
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
            if let Some(joules) = devices.filter(|_| !share.gpus.is_empty()) {
                let part = gpus_of(&spec, share) / share.gpus.len() as f64;
                add(&mut share.gpu_energy, joules * part);
            }
        }
    }

    /// `None` for a job that never started.
    pub(super) fn energy(&self, job: &Status) -> Option<Energy> {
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
        let (working, held) = (job.elapsed(job.ended) as f64 / 1000.0, end - start);
        let mean_watts = if working > 0.0 { watts * working / held.as_seconds() } else { 0.0 };
        let electricity = self.prices.cost_of_a_watt(&self.site, start, end).map(|cost| cost * mean_watts);
        // Without any prices, the cost is the rent alone.
        let cost = electricity
            .or((rent > 0.0 && self.prices.end().is_none()).then_some(0.0))
            .map(|cost| cost + rent * held.as_hours());
        (job.started != 0).then(|| Energy {
            joules: watts * working,
            measured,
            cost,
            currency: self.site.file.currency.as_ref().unwrap_or(&self.prices.currency).clone(),
        })
    }
}

fn gpus_of(spec: &Spec, share: &Share) -> f64 {
    (spec.portions[share.portion as usize].gpus * u64::from(share.units)) as f64 / Resources::WHOLE as f64
}
