//! All that a scheduler has learned, as one value that a driver can store.

use ebbtide_energy::{Duration, Time};
use serde::{Deserialize, Serialize};

use super::Scheduler;
use crate::gate::planner::PlannerMemory;
use crate::model::names::Names;
use crate::order::HeadMemory;
use crate::place::PlaceMemory;
use crate::power::PowerMemory;
use crate::state::jobs::StateMemory;

/// What a scheduler knows that its cluster and its jobs do not show: the queues' usage history, run
/// times, the pattern of arrivals, the month's peak, power cycles, and who has been kept waiting.
///
/// It knows nodes, partitions and queues by name, so it suits a cluster that has changed. Drivers
/// store it, so a field may be added, with a default, but none may change its name or meaning.
#[derive(Clone, Debug, Default, Deserialize, PartialEq, Serialize)]
pub struct Memory {
    /// The stages' spans of time count from this instant.
    taken: Time,
    state: StateMemory,
    gate: Option<PlannerMemory>,
    order: Vec<HeadMemory>,
    place: PlaceMemory,
    power: PowerMemory,
}

impl Memory {
    /// The same, after the driver's clock has jumped by `step`.
    pub fn later_by(self, step: Duration) -> Memory {
        Memory {
            taken: self.taken + step,
            ..self
        }
    }

    /// For a driver that numbers its jobs anew when it starts.
    pub fn without_jobs(mut self) -> Memory {
        self.state.setbacks.clear();
        self.order.clear();
        self.place.offered.clear();
        if let Some(planner) = &mut self.gate {
            planner.jobs.clear();
        }
        self
    }

    /// For a store that is too small: drops the oldest quarter of the past arrivals, which are most
    /// of a memory. Returns whether there were any.
    pub fn forget_oldest_arrivals(&mut self) -> bool {
        let planner = self.gate.as_mut();
        planner.is_some_and(PlannerMemory::forget_oldest_arrivals)
    }

    pub(crate) fn of_planner(taken: Time, planner: PlannerMemory) -> Memory {
        Memory {
            taken,
            gate: Some(planner),
            ..Memory::default()
        }
    }

    pub(crate) fn planner(&self) -> Option<&PlannerMemory> {
        self.gate.as_ref()
    }

    /// When it was taken, as far as one can believe that at `now`.
    pub fn taken_by(&self, now: Time) -> Time {
        self.taken.min(now)
    }
}

impl Scheduler {
    /// What it has learned so far.
    pub fn memory(&self) -> Memory {
        let names = Names::of(&self.cluster);
        Memory {
            taken: self.state.now(),
            state: self.state.memory(&names),
            gate: self.gate.memory(&self.state, &names),
            order: self.order.memory(&self.state, &names),
            place: self.place.memory(&self.state, &names),
            power: self.power.memory(&self.state, &names),
        }
    }

    /// Takes an earlier scheduler's memory for its own. The driver reports its jobs and the state
    /// of its nodes first. Those that run are taken to have run ever since the memory was taken.
    pub fn recall(&mut self, now: Time, memory: &Memory) {
        let names = Names::of(&self.cluster);
        let then = memory.taken_by(now);
        self.state.advance(now);
        self.state.recall(&memory.state, then, &names);
        if let Some(planner) = &memory.gate {
            self.gate.recall(planner, then, &self.state, &names);
        }
        self.order
            .recall(&memory.order, then, &mut self.state, &names);
        self.place.recall(&memory.place, then, &self.state, &names);
        self.power.follow_nodes(&mut self.state);
        self.power.recall(&memory.power, then, &self.state, &names);
    }
}
