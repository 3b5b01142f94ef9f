//! What a job has used, and what that cost.

use std::ops::Range;

use ebbtide_core::{NodeId, Resources};
use ebbtide_energy::{
    Device, Duration, Energy, KnownPrices, Load, Money, RunningBill, Speed, Time, Watts,
};
use ebbtide_site::Charge;

use crate::model::{JobEnergy, Metered, Reading, Run, Share, Spec};
use crate::runner::Runner;
use crate::site::Site;

/// What a job draws and rents while it runs.
struct Footprint {
    watts: Watts,
    rent_per_hour: Money,
    /// Whether meters have given all of its watts.
    is_measured: bool,
}

impl Footprint {
    /// For a run that has ended, at its mean speed. `None` if one of its nodes has left the cluster.
    fn of(run: &Run, spec: &Spec, site: &Site) -> Option<Footprint> {
        let mut footprint = Footprint {
            watts: Watts::ZERO,
            rent_per_hour: Money::ZERO,
            is_measured: true,
        };
        let end = run.ended?;
        let speed = match run.elapsed(end) {
            Duration::ZERO => Speed::FULL,
            elapsed => Speed::of(run.worked(end).as_seconds() / elapsed.as_seconds()),
        };
        for share in &run.shares {
            let node = site.node(&share.node)?;
            let group = site.group(node);
            let of_node = f64::from(share.cpus) / f64::from(site.cores(node).max(1));
            let gpus = gpus_of(spec, share);
            let slowing = group.power.slowing(Load::filling(of_node, gpus));
            let saved = |device| slowing.saved_at(speed) * f64::from(device == slowing.device);
            footprint.add(
                share.cpu_energy,
                group.power.of_cores(of_node) - saved(Device::Cpu),
            );
            if !share.gpus.is_empty() {
                footprint.add(
                    share.gpu_energy,
                    group.power.of_gpus(gpus) - saved(Device::Gpu),
                );
            }
            footprint.rent_per_hour += Money(group.price_per_hour) * of_node;
        }
        Some(footprint)
    }

    /// A meter's mean goes before the cluster file's `estimate`.
    fn add(&mut self, metered: Option<Metered>, estimate: Watts) {
        self.is_measured &= metered.is_some();
        self.watts += metered.map_or(estimate, |metered| metered.energy / metered.duration);
    }
}

/// Shares a node's reading out: that of its processors by cores, and that of each GPU among its
/// holders. It is saved with the job's next change. Only the mean power is used, so a lost reading
/// does little harm.
pub(crate) fn apportion(runner: &mut Runner, node: NodeId, reading: &Reading) {
    let cores = f64::from(runner.site.cores(node).max(1));
    for &id in &runner.nodes[node].jobs {
        let spec = runner.jobs.spec(id).clone();
        let run = &mut runner.jobs.get_mut(id).run;
        let duration = reading
            .duration
            .min(runner.now - run.started.unwrap_or(runner.now));
        if duration <= Duration::ZERO || run.suspended_since.is_some() {
            continue;
        }
        let Some(share) = run
            .shares
            .iter_mut()
            .find(|own| own.node == runner.site.name(node))
        else {
            continue;
        };
        let add = |metered: &mut Option<Metered>, energy: Energy| {
            let metered = metered.get_or_insert_default();
            metered.energy += energy * (duration.as_seconds() / reading.duration.as_seconds());
            metered.duration = metered.duration + duration;
        };
        if let Some(energy) = reading.cpus {
            add(
                &mut share.cpu_energy,
                energy * (f64::from(share.cpus) / cores),
            );
        }
        let devices = share
            .gpus
            .iter()
            .map(|&gpu| *reading.gpus.get(gpu as usize)?);
        if let Some(energy) = devices.sum::<Option<Energy>>()
            && !share.gpus.is_empty()
        {
            let part = gpus_of(&spec, share) / share.gpus.len() as f64;
            add(&mut share.gpu_energy, energy * part);
        }
    }
}

/// For a run that has ended. `None` if it never started.
pub(crate) fn energy_of(
    run: &Run,
    spec: &Spec,
    site: &Site,
    prices: &KnownPrices,
    bill: &RunningBill,
) -> Option<Box<JobEnergy>> {
    let started = run.started?;
    let span = started..run.ended?.max(started);
    let Footprint {
        watts,
        rent_per_hour,
        is_measured,
    } = Footprint::of(run, spec, site)?;
    let working = run.elapsed(span.end);
    let rates = &site.file.rates;
    let zone = site.file.zone_or_utc();
    let tariff = prices.tariff(rates, &zone);

    let on_peaks = |span: Range<Time>| bill.share_of_peaks(tariff, watts, span);
    let cost_of = |span: Range<Time>| Some(tariff.cost(watts, span.clone())? + on_peaks(span));
    let suspensions = || run.suspensions.iter().cloned();
    let for_energy = |span: Range<Time>| tariff.cost(watts, span);
    let while_suspended: Money = suspensions().filter_map(for_energy).sum();
    let energy_cost = for_energy(span.clone()).map(|cost| cost - while_suspended);
    let peak_cost = energy_cost.map(|_| on_peaks(span.clone()) - suspensions().map(on_peaks).sum());
    let electricity = energy_cost
        .zip(peak_cost)
        .map(|(energy, peaks)| energy + peaks);
    let metered = tariff.metered(watts, span.clone())
        - suspensions().map(|own| tariff.metered(watts, own)).sum();

    let mut saved = Money::ZERO;
    if run.held_for > Duration::ZERO || run.was_paused {
        let earlier = started - run.held_for;
        if let Some((unshifted, paid)) = cost_of(earlier..earlier + working).zip(electricity) {
            saved = unshifted - paid;
        }
    }

    let rent = rent_per_hour * (span.end - span.start).as_hours();
    let cost = match electricity {
        Some(electricity) => Some(electricity + rent),
        // Without any prices, the cost is the rent alone.
        None if rent_per_hour > Money::ZERO && prices.end().is_none() => Some(rent),
        None => None,
    };
    let intensity = prices.intensity(span);
    Some(Box::new(JobEnergy {
        energy: watts * working,
        is_measured,
        cost,
        peak_cost: peak_cost.unwrap_or_default(),
        currency: currency(site, prices).into(),
        emissions: intensity.map(|intensity| metered * intensity),
        saved,
    }))
}

pub(crate) fn currency<'a>(site: &'a Site, prices: &'a KnownPrices) -> &'a str {
    site.file.currency.as_ref().unwrap_or(&prices.currency)
}

/// What each job that holds nodes has used of them so far.
pub(crate) fn running_charges(runner: &Runner) -> impl Iterator<Item = Charge<'_>> {
    runner.nodes.active_jobs().into_iter().map(|id| {
        let spec = runner.jobs.spec(id);
        let run = &runner.jobs[id].run;
        Charge {
            owner: spec.owner(),
            held: spec.held_by(run),
            elapsed: run.elapsed(runner.now),
        }
    })
}

pub(super) fn gpus_of(spec: &Spec, share: &Share) -> f64 {
    spec.gpus_of(share) as f64 / Resources::WHOLE as f64
}
