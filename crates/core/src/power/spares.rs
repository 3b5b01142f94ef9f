//! How many unused nodes of a class are worth keeping on, by what jobs have lately asked of them.
//!
//! A spare node costs its idle draw. It saves a boot, and the wait for it, each time that a start
//! needs no more nodes than are spare. So the few nodes that small jobs keep asking for stay on,
//! and the rest go off at once.

use ebbtide_energy::{Duration, Time};
use serde::{Deserialize, Serialize};

/// Demand comes in bursts, so it is remembered over two spans: each in hours, with its weight.
const MEMORIES: [(f64, f64); 2] = [(0.3, 0.8), (4.0, 0.2)];
/// A job's wait counts for as much as this many nodes idling for as long.
const JOB_WAIT_NODES: f64 = 100.0;
/// Needs are told apart by powers of two.
const SIZES: usize = 21;

#[derive(Clone, Debug)]
pub(super) struct Spares {
    boot: Duration,
    counted: Time,
    /// The unused nodes as of then.
    unused: u32,
    /// When the present burst of starts began, and the nodes that it has taken, all of which had to
    /// be spare.
    burst: (Time, u32),
    /// For each memory and each size of need: what it saves to meet such needs without a boot, in
    /// idle nodes.
    savings: [[f64; SIZES]; 2],
}

#[derive(Clone, Debug, Deserialize, PartialEq, Serialize)]
pub(super) struct SparesMemory {
    counted_ago: Duration,
    unused: u32,
    burst_began_ago: Duration,
    burst_nodes: u32,
    savings: [[f64; SIZES]; 2],
}

impl Spares {
    /// Every node idles this long first, since the next job of a chain often comes at once.
    pub(super) const LEAST_TIMEOUT: Duration = Duration::from_seconds(120);

    pub(super) fn new(boot: Duration, now: Time) -> Spares {
        Spares {
            boot,
            counted: now,
            unused: 0,
            burst: (now, 0),
            savings: [[0.0; SIZES]; 2],
        }
    }

    /// `unused` nodes are left after a pass. Which of them are on plays no part, so the policy
    /// cannot mislead itself.
    pub(super) fn count(&mut self, now: Time, unused: u32) {
        let taken = self.unused.saturating_sub(unused);
        if now - self.burst.0 > self.boot || unused > self.unused {
            self.burst = (now, 0);
        }
        self.burst.1 += taken;
        let size = (self.burst.1.next_power_of_two().ilog2() as usize).min(SIZES - 1);
        for (savings, (hours, weight)) in self.savings.iter_mut().zip(MEMORIES) {
            let kept = (-(now - self.counted).as_hours() / hours).exp();
            savings.iter_mut().for_each(|saving| *saving *= kept);
            if taken > 0 {
                savings[size] +=
                    weight * (f64::from(taken) + JOB_WAIT_NODES) * self.boot.as_hours() / hours;
            }
        }
        self.counted = now;
        self.unused = unused;
    }

    pub(super) fn memory(&self, now: Time) -> SparesMemory {
        SparesMemory {
            counted_ago: now - self.counted,
            unused: self.unused,
            burst_began_ago: now - self.burst.0,
            burst_nodes: self.burst.1,
            savings: self.savings,
        }
    }

    pub(super) fn recall(&mut self, memory: &SparesMemory, then: Time) {
        self.counted = then - memory.counted_ago;
        self.unused = memory.unused;
        self.burst = (then - memory.burst_began_ago, memory.burst_nodes);
        self.savings = memory.savings;
    }

    pub(super) fn wanted(&self) -> u32 {
        let [recent, usual] = &self.savings;
        let mut saved = 0.0;
        let mut best = (0, 0.0);
        for size in 0..SIZES {
            saved += recent[size] + usual[size];
            let spares = self.unused.min(1 << size);
            if saved - f64::from(spares) > best.1 {
                best = (spares, saved - f64::from(spares));
            }
        }
        best.0
    }
}
