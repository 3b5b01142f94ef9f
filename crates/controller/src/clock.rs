//! Steps of the wall clock.
//!
//! Times that people give, like `--begin`, a reservation's or a price's, are on the wall clock and
//! stay put. Times from which a span is measured move with a step, so that no timeout or run time
//! changes.

use anyhow::Result;
use ebbtide_energy::Duration;
use ebbtide_protocol::messages::Clocks;
use itertools::Itertools;

use crate::Controller;
use crate::nodes::power::Power;
use crate::store::Shelf;

const RECORD: &str = "clocks";

fn read_clocks() -> Clocks {
    Clocks {
        wall: ebbtide_host::now(),
        uptime: ebbtide_host::uptime(),
        boot: ebbtide_host::boot_id().unwrap_or_default(),
    }
}

impl Controller {
    pub(crate) fn note_clocks(&mut self) {
        self.store.put(Shelf::Cluster, RECORD, &read_clocks());
    }

    /// Allows for what the clock may have done since a controller last ran.
    pub(crate) fn follow_outage(&mut self) -> Result<()> {
        let now = read_clocks();
        match self.store.get::<Clocks>(Shelf::Cluster, RECORD)? {
            Some(then) if then.boot == now.boot => {
                let step = (now.wall - then.wall) - (now.uptime - then.uptime);
                if step.abs() > Duration::SECOND.milliseconds() {
                    let step = Duration::from_milliseconds(step);
                    self.shift_jobs(step);
                    self.unrecalled = self.unrecalled.take().map(|memory| memory.later_by(step));
                }
            }
            Some(then) => self.distrust(now.wall - then.wall),
            None => {}
        }
        self.note_clocks();
        Ok(())
    }

    /// After a reboot or a takeover nothing vouches for the time in between, so it counts towards
    /// no run's sure end.
    fn distrust(&mut self, outage: i64) {
        let all = self.jobs.from(0).map(|(_, job)| &job.status);
        let begun = all.filter(|job| job.state().is_active() || !job.strays.is_empty());
        for id in begun.map(|job| job.id).collect_vec() {
            let status = self.jobs.edit(id);
            if let Some(limit) = status.limit
                && status.state().is_active()
            {
                status.former_limit = status.former_limit.max(limit).saturating_add(outage.max(0));
            }
            for stray in status.strays.iter_mut().filter(|stray| stray.over_by != 0) {
                stray.over_by += outage;
            }
            self.track_strays(id);
        }
    }

    pub(crate) fn follow_step(&mut self, step: Duration) {
        self.now = self.now + step;
        if self.stalled.is_some() {
            return;
        }
        for node in &mut self.nodes {
            node.silent_since = node.silent_since + step;
            node.spared_until = node.spared_until + step;
            if let Power::Off { since: time } | Power::Booting { until: time, .. } = &mut node.power
            {
                *time = *time + step;
            }
        }
        self.alarms.clear();
        self.jobs.shift_finished(step);
        for id in self.shift_jobs(step) {
            let job = self.jobs.get_mut(id);
            job.attended = job.attended + step;
            self.to_review.push(id);
        }
        self.note_clocks();
        for id in 0..self.nodes.len() {
            let node = &self.nodes[id];
            let due = if let Power::Booting { until, .. } = node.power {
                until
            } else {
                node.spared_until
            };
            self.set_node_alarm(id as u32, due);
        }
        self.scheduler.follow_clock_step(step);
        self.unrecalled = self.unrecalled.take().map(|memory| memory.later_by(step));
        self.store_memory();
        self.book_reservations();
        (0..self.nodes.len() as u32).for_each(|node| self.review_node(node));
        self.start_meter();
    }

    /// Moves the stored times of the jobs that are not over, and returns those.
    fn shift_jobs(&mut self, step: Duration) -> Vec<u64> {
        tracing::warn!(
            "the clock has been stepped by {:+.0} s; timers and run times go on as before",
            step.as_seconds()
        );
        let all = self.jobs.from(0).map(|(_, job)| &job.status);
        let live = all.filter(|job| !job.state().is_final() || !job.strays.is_empty());
        let live = live.map(|job| job.id).collect_vec();
        for &id in &live {
            self.jobs.edit(id).shift(step);
            for running in &mut self.jobs.get_mut(id).steps {
                running.started += step.milliseconds();
                self.store.put_step(running);
            }
            self.track_strays(id);
        }
        live
    }
}
