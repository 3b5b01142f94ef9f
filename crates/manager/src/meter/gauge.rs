//! What the nodes draw at present, by the surest source that there is.

use ebbtide_core::NodeId;
use ebbtide_energy::{DrawSource, Duration, Energy, Load, RecentDraw, Time, Watts};

use super::{load_on, stated_draw};
use crate::model::Reading;
use crate::runner::Runner;

/// An older reading no longer counts.
const FRESH: Duration = Duration::from_seconds(15);

/// All its watts are those at the nodes.
#[derive(Default)]
pub(crate) struct Gauge {
    /// The last reading of the site's meter.
    pub(crate) of_meter: Option<(Time, Watts)>,
    recent: RecentDraw,
}

#[derive(Clone, Copy)]
pub(crate) struct Sighting {
    pub(crate) watts: Watts,
    pub(crate) source: DrawSource,
    /// It may not show anything that has changed after this.
    pub(crate) since: Time,
}

impl Gauge {
    pub(crate) fn after(samples: &[(Time, Watts)]) -> Gauge {
        Gauge {
            of_meter: None,
            recent: RecentDraw::of(samples),
        }
    }

    pub(crate) fn look(&self, runner: &Runner) -> Sighting {
        let now = runner.now;
        let is_fresh = |time: Time| (Duration::ZERO..FRESH).contains(&(now - time));
        if let Some((since, watts)) = self.of_meter.filter(|&(time, _)| is_fresh(time)) {
            return Sighting {
                watts,
                source: DrawSource::Meter,
                since,
            };
        }
        let mut sighting = Sighting {
            watts: Watts::ZERO,
            source: DrawSource::Stated,
            since: now,
        };
        for (id, node) in runner.nodes.iter() {
            let reading = node.reading.as_ref();
            match reading.filter(|(time, _)| is_fresh(*time) && !node.jobs.is_empty()) {
                Some((time, reading)) => {
                    sighting.watts += counted_draw(runner, id, reading);
                    sighting.source = DrawSource::Agents;
                    sighting.since = sighting.since.min(*time - reading.duration);
                }
                None => sighting.watts += stated_draw(runner, id),
            }
        }
        sighting
    }

    /// Looks, and remembers that for baselines.
    pub(crate) fn note(&mut self, runner: &Runner) -> Sighting {
        let sighting = self.look(runner);
        self.recent.note(runner.now, sighting.watts);
        sighting
    }

    /// The mean of the last hour, or of as much of it as is known.
    pub(crate) fn baseline(&mut self, runner: &Runner) -> Watts {
        self.note(runner);
        self.recent.mean()
    }
}

/// The node's counters take the place of the stated watts of what they count.
fn counted_draw(runner: &Runner, id: NodeId, reading: &Reading) -> Watts {
    let power = &runner.site.group(id).power;
    let load = load_on(runner, id);
    let speeds = &runner.nodes[id].speeds;
    let of_gpus = power.of_gpus(load.gpus) - speeds.saved_by_gpus(power);
    let of_cores = power.idle + power.above_idle(Load { gpus: 0.0, ..load })
        - speeds.saved_by_cores(power, load);
    let gpus = reading.gpus.iter().copied().sum::<Option<Energy>>();
    let gpus = gpus.filter(|_| !reading.gpus.is_empty());
    let mean = |energy: Energy| energy / reading.duration;
    reading.cpus.map_or(of_cores, mean).max(power.idle) + gpus.map_or(of_gpus, mean)
}
