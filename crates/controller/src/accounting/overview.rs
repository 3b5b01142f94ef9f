//! How the whole cluster stands: what it draws, what it has saved, and what the next day holds.

use super::energy::gpus_of;

use ebbtide_core::{JobId, NodeId, WaitReason};
use ebbtide_energy::{Duration, Load, Rates, Time, Watts};
use ebbtide_protocol::messages::{Overview, PlannedHour, Reply, Sample, State};

use crate::nodes::power::Power;
use crate::store::Shelf;
use crate::{Alarm, Controller};

pub(crate) const RECORD: &str = "totals";
/// Each reading of the meter stands for the time since the one before.
const TICK: Duration = Duration::MINUTE;
/// How often the draw is kept for the chart, and usage is weighed again.
const SAMPLE: Duration = Duration::from_seconds(300);

impl Controller {
    pub(crate) fn start_meter(&mut self) {
        self.metered = self.now;
        if self.totals.since == 0 {
            self.totals.since = self.now.milliseconds();
        }
        self.alarms.insert((self.now + TICK, Alarm::Meter));
    }

    pub(crate) fn read_meter(&mut self) {
        let (watts, spared) = self.draw();
        let from = self.metered.max(self.now - TICK * 2);
        let now = self.now.milliseconds();
        let zone = self.site.zone();
        let tariff = self.prices.tariff(&self.site.file.rates, &zone);
        let totals = &mut self.totals;
        totals.joules += (watts * (self.now - from)).joules();
        totals.cost += tariff.cost(watts, from..self.now).unwrap_or_default().0;
        totals.saved_by_sleep += tariff.cost(spared, from..self.now).unwrap_or_default().0;
        totals
            .watts
            .retain(|sample| now - sample.time < Duration::DAY.milliseconds());
        if totals
            .watts
            .last()
            .is_none_or(|last| now - last.time >= SAMPLE.milliseconds())
        {
            totals.watts.push(Sample {
                time: now,
                value: watts.0,
            });
            self.report_usage();
        }
        self.store.put(Shelf::Cluster, RECORD, &self.totals);
        self.store_memory();
        self.note_clocks();
        self.start_meter();
    }

    /// The nodes' watts by the cluster file, and how many more there would be if none were off.
    fn draw(&self) -> (Watts, Watts) {
        let mut watts = Watts::ZERO;
        let mut spared = Watts::ZERO;
        for (id, node) in (0 as NodeId..)
            .zip(&self.nodes)
            .filter(|&(id, _)| self.site.hardware(id).cpus > 0)
        {
            let power = &self.site.group(id).power;
            if matches!(node.power, Power::Off { .. }) {
                watts += power.off;
                spared += power.of_waking();
            } else {
                watts += power.idle + power.above_idle(self.load_on(id));
            }
        }
        (watts, spared)
    }

    fn load_on(&self, id: NodeId) -> Load {
        let node = &self.nodes[id as usize];
        let jobs = node.jobs.iter().map(|&job| &self.jobs[job].status);
        let mut load = Load::default();
        for job in jobs.filter(|job| job.state() != State::Suspended) {
            for share in job
                .shares
                .iter()
                .filter(|share| share.node == node.record.name)
            {
                load.nodes = 1.0;
                load.full_nodes += f64::from(share.cpus) / f64::from(self.site.hardware(id).cpus);
                load.gpus += gpus_of(&self.jobs.spec(job.id), share);
            }
        }
        load
    }

    pub(crate) fn overview(&self) -> Reply {
        let hour = self.now.floor(Duration::HOUR);
        let now = self.now.milliseconds();
        let mut plan: Vec<PlannedHour> = (0..24)
            .map(|ahead| PlannedHour {
                start: (hour + Duration::HOUR * ahead).milliseconds(),
                ..PlannedHour::default()
            })
            .collect();
        let mut overview = Overview::default();
        for (submission, job) in self
            .jobs
            .from(0)
            .filter(|(_, job)| !job.status.state().is_final())
        {
            let status = &job.status;
            let id = JobId(job.status.id);
            match status.state() {
                State::Pending if status.held_since == 0 => overview.pending += 1,
                State::Pending => {
                    overview.held += 1;
                    if let Ok(Some(WaitReason::HeldForPrice { release })) =
                        self.scheduler.wait_reason(id)
                        && let Some(own) =
                            plan.get_mut((release - hour).whole(Duration::HOUR).max(0) as usize)
                    {
                        own.released_jobs += 1;
                        own.released_cpus += self.site.surely_held(&submission.spec).cpus;
                    }
                }
                state => {
                    *(if state == State::Suspended {
                        &mut overview.suspended
                    } else {
                        &mut overview.running
                    }) += 1;
                    let cpus = submission.spec.held_by(status).cpus;
                    let end = status
                        .time_left(self.now)
                        .map_or(i64::MAX, |left| now + left);
                    plan.iter_mut()
                        .take_while(|own| own.start < end)
                        .for_each(|own| own.running_cpus += cpus);
                }
            }
        }
        let steps = (-48..96).map(|quarters| hour + Duration::MINUTE * (15 * quarters));
        let zone = self.site.zone();
        let tariff = self.prices.tariff(&self.site.file.rates, &zone);
        let price = |time: Time| {
            Some(Sample {
                time: time.milliseconds(),
                value: tariff.mean_price(time..time + Rates::STEP)?.0,
            })
        };
        let overview = Overview {
            now,
            zone: ebbtide_formats::zone_name(&self.site.zone()).into(),
            currency: self.currency(),
            prices: steps.filter_map(price).collect(),
            plan,
            is_stalled: self.stalled.is_some(),
            watts: self.draw().0.0,
            assumes_watts: self.site.file.assumed_watts,
            totals: Some(self.totals.clone()),
            ..overview
        };
        Reply {
            overview: Some(overview),
            queues: self.queue_views(),
            ..self.describe()
        }
    }
}
