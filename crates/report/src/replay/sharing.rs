//! What a replay's queues got, and what its evictions cost.

use ebbtide_core::{Eviction, QueueId, Resources, Sharing, Slot};
use ebbtide_energy::Duration;
use ebbtide_replay::{Interruption, Period, Run, Waits};
use serde_json::{Value, json};

use crate::Report;
use crate::figures::{amount, count, wait};
use crate::grid::Grid;

/// The work of runs that were evicted.
#[derive(Clone, Copy, Default)]
pub(crate) struct Losses {
    pub(crate) evictions: u64,
    pub(crate) core_hours: f64,
    pub(crate) gpu_hours: f64,
    pub(crate) kwh: f64,
}

/// The jobs under one queue, in one run.
struct Tally {
    jobs: u64,
    waits: Waits,
    losses: Losses,
}

impl Report<'_> {
    pub(crate) fn sharing(&self) -> &Sharing {
        &self.replay.scenario.site.cluster.sharing
    }

    pub(crate) fn has_queues(&self) -> bool {
        !self.sharing().queues.is_empty()
    }

    fn losses<'a>(&self, interruptions: impl IntoIterator<Item = &'a Interruption>) -> Losses {
        interruptions
            .into_iter()
            .fold(Losses::default(), |sum, run| {
                let job = &self.replay.scenario.workload.jobs()[run.job];
                let hours = (run.end - run.start).as_hours();
                Losses {
                    evictions: sum.evictions + 1,
                    core_hours: sum.core_hours + job.exact_cores() * hours,
                    gpu_hours: sum.gpu_hours + job.exact_gpus() * hours,
                    kwh: sum.kwh + run.energy.kwh(),
                }
            })
    }

    pub(crate) fn losses_in(&self, run: &Run, period: &Period) -> Losses {
        self.losses(
            run.interruptions
                .iter()
                .filter(|lost| period.contains(lost.end)),
        )
    }

    /// Like `GPUs` or `A100 GPUs`.
    pub(crate) fn unit_of(&self, slot: Slot) -> String {
        match self
            .sharing()
            .resource_names
            .name(slot)
            .strip_prefix(Sharing::MODEL_PREFIX)
        {
            Some(model) => format!("{model} GPUs"),
            None => if slot == Slot::GPU { "GPUs" } else { "cores" }.into(),
        }
    }

    /// `None` without queues.
    pub(crate) fn queue_table(&self, run: &Run) -> Option<Grid> {
        let sharing = self.sharing();
        let total = run.samples.total();
        let tallies = self.tallies(run, self.period());
        let slot = run.samples.resources[0];
        let mut rows = Vec::new();
        let lost = |losses: Losses| {
            if slot == Slot::GPU {
                losses.gpu_hours
            } else {
                losses.core_hours
            }
        };
        for (index, label) in outline(sharing) {
            let figures = |position: usize, slot: Slot| {
                let quota = sharing.queues[index].quota[slot];
                let held = total.held(index, position);
                let quota = if quota == Resources::UNLIMITED {
                    "-".into()
                } else {
                    (quota as f64 / Resources::WHOLE as f64).to_string()
                };
                [quota, amount(held.fair_share), amount(held.allocated)]
            };
            let Tally {
                jobs,
                waits,
                losses,
            } = tallies[index];
            let of_jobs = [
                count(jobs),
                wait(waits.mean_s),
                count(losses.evictions),
                amount(lost(losses)),
            ];
            rows.push(
                [label.clone()]
                    .into_iter()
                    .chain(figures(0, slot))
                    .chain(of_jobs)
                    .collect(),
            );
            for (position, &model) in run.samples.resources.iter().enumerate().skip(1) {
                let indent = &label[..label.len() - label.trim_start().len()];
                let label = format!("{indent}  ({})", self.unit_of(model));
                rows.push(
                    [label]
                        .into_iter()
                        .chain(figures(position, model))
                        .chain([""; 4].map(String::from))
                        .collect(),
                );
            }
        }
        let lost = if slot == Slot::GPU {
            "GPU-h lost"
        } else {
            "Core-h lost"
        };
        let header = [
            &format!("Queue, in {}", self.unit_of(slot)),
            "Quota",
            "Fair share",
            "Held",
            "Jobs",
            "Mean wait",
            "Evicted",
            lost,
        ];
        self.has_queues().then(|| Grid {
            header: header.map(String::from).into(),
            rows,
        })
    }

    /// Adds to a run's JSON what it lost, how its queues fared and how its free GPUs lay.
    pub(crate) fn add_sharing_json(&self, run: &Run, period: &Period, fields: &mut Value) {
        let losses = self.losses_in(run, period);
        let total = run.samples.total();
        let causes = [
            Eviction::Consolidation,
            Eviction::Reclaim,
            Eviction::Preemption,
        ];
        let by_cause = causes.map(|cause| {
            (
                cause.to_string(),
                run.interruptions
                    .iter()
                    .filter(|run| run.cause == cause && period.contains(run.end))
                    .count(),
            )
        });
        add_losses(fields, losses);
        fields["evictions_by_cause"] = by_cause.into_iter().collect();
        let queues = self.sharing().queues.iter().zip(self.tallies(run, period)).enumerate().map(|(index, (queue, tally))| {
            let resources = run.samples.resources.iter().enumerate().map(|(position, &slot)| (self.sharing().resource_names.name(slot), total.held(index, position)));
            let mut fields = json!({
                "jobs": tally.jobs,
                "mean_wait_s": tally.waits.mean_s,
                "max_wait_s": tally.waits.max.seconds(),
                "mean_allocated": resources.clone().map(|(name, held)| (name, held.allocated)).collect::<Value>(),
                "mean_fair_share": resources.map(|(name, held)| (name, held.fair_share)).collect::<Value>(),
            });
            add_losses(&mut fields, tally.losses);
            (queue.name.as_str(), fields)
        });
        fields["queues"] = queues.collect();
        let [on_free_nodes, on_used_nodes, in_shared_gpus] = total.free_gpus();
        let free = json!({ "on_free_nodes": on_free_nodes, "on_used_nodes": on_used_nodes, "in_shared_gpus": in_shared_gpus });
        fields["mean_free_gpus"] = run.samples.follows_gpus.then_some(free).into();
    }

    /// By queue, each with its subtree.
    fn tallies(&self, run: &Run, period: &Period) -> Vec<Tally> {
        let workload = &self.replay.scenario.workload;
        let queues = &self.sharing().queues;
        let path = |job: usize| {
            std::iter::successors(workload.queue_of(&workload.jobs()[job]), |id| {
                queues[id.0 as usize].parent
            })
        };
        let mut members = vec![(Vec::new(), Vec::new()); queues.len()];
        let all = (0..run.jobs.len()).take_while(|_| self.has_queues());
        for job in all.filter(|&job| period.has(&workload.jobs()[job])) {
            path(job).for_each(|QueueId(id)| members[id as usize].0.push(job));
        }
        for interruption in run
            .interruptions
            .iter()
            .filter(|lost| period.contains(lost.end))
        {
            path(interruption.job)
                .for_each(|QueueId(id)| members[id as usize].1.push(interruption));
        }
        let tally = |(jobs, interruptions): (Vec<usize>, Vec<&Interruption>)| {
            let waits = jobs
                .iter()
                .map(|&job| (&workload.jobs()[job], run.jobs[job].wait()));
            Tally {
                jobs: jobs.len() as u64,
                waits: Waits::of(waits, Duration::FOREVER),
                losses: self.losses(interruptions),
            }
        };
        members.into_iter().map(tally).collect()
    }
}

fn add_losses(fields: &mut Value, losses: Losses) {
    fields["evictions"] = losses.evictions.into();
    fields["lost_core_hours"] = losses.core_hours.into();
    fields["lost_gpu_hours"] = losses.gpu_hours.into();
    fields["lost_energy_kwh"] = losses.kwh.into();
}

/// Each queue's position and its name, indented by its depth, with children right after their
/// parent.
pub(crate) fn outline(sharing: &Sharing) -> Vec<(usize, String)> {
    let path = |index: usize| {
        let upwards = std::iter::successors(Some(index), |&index| {
            sharing.queues[index].parent.map(|parent| parent.0 as usize)
        });
        let mut path: Vec<usize> = upwards.collect();
        path.reverse();
        path
    };
    let mut paths: Vec<Vec<usize>> = (0..sharing.queues.len()).map(path).collect();
    paths.sort_unstable();
    let label = |path: Vec<usize>| {
        Some((
            *path.last()?,
            "  ".repeat(path.len() - 1) + &sharing.queues[*path.last()?].name,
        ))
    };
    paths.into_iter().filter_map(label).collect()
}
