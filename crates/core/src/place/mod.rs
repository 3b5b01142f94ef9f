//! The place stage: on which nodes and devices a job's tasks go.
//!
//! The built-in [`Packing`] rules can place any job. A [`PlacementAdvisor`], such as a learned
//! policy, takes their place for the jobs whose place is just a count for each node.

mod advised;
mod bulk;
pub(crate) mod clearing;
mod domains;
mod draft;
mod fill;
mod fragmentation;
mod offer;
mod one_by_one;
mod packing;
mod starter;
mod survey;
mod tied;
mod view;

use std::sync::Arc;

use ebbtide_energy::{Duration, Time};
use serde::{Deserialize, Serialize};

use crate::JobId;
use crate::model::names::Names;
use crate::state::State;
use crate::state::layout::PoolId;
use crate::state::record::Record;
use fragmentation::SeenTasks;

pub use advised::{BadProposal, Bid, PlacementAdvisor, PlacementRequest, Vacancy};
pub(crate) use domains::Survey;
pub(crate) use offer::Supply;
pub use packing::Packing;
pub(crate) use packing::{Packer, Rule};
pub(crate) use starter::{NoPlace, Starter};
pub(crate) use view::View;

#[derive(Debug)]
pub(crate) struct PlaceStage {
    rule: Rule,
    advisor: Option<Arc<dyn PlacementAdvisor>>,
    /// One for each pool.
    waits: Vec<ChosenWait>,
}

/// An advisor may keep a job waiting that could start.
#[derive(Clone, Debug, Default)]
struct ChosenWait {
    /// The job that was last offered to it, and until when it may do so.
    offered: Option<(JobId, Time)>,
    /// Set while it does: when it is asked again at the latest.
    ends: Option<Time>,
}

#[derive(Clone, Debug, Default, Deserialize, PartialEq, Serialize)]
pub(crate) struct PlaceMemory {
    seen: Vec<SeenTasks>,
    /// How much longer each of these jobs could be kept waiting by choice.
    pub(crate) offered: Vec<(JobId, Duration)>,
}

impl PlaceStage {
    pub(crate) fn new(
        packing: Packing,
        advisor: Option<Arc<dyn PlacementAdvisor>>,
        state: &State,
    ) -> PlaceStage {
        PlaceStage {
            rule: Rule::new(packing),
            advisor,
            waits: vec![ChosenWait::default(); state.pools().len()],
        }
    }

    pub(crate) fn rule(&self) -> &Rule {
        &self.rule
    }

    pub(crate) fn on_submit(&mut self, state: &State, record: &Record) {
        if let Some(fragmentation) = &mut self.rule.fragmentation {
            let shapes = &state.pool(record.pool).shapes;
            for group in &record.gang.groups {
                fragmentation.note_arrival(&shapes[group.shape], group.count.into());
            }
        }
    }

    pub(crate) fn begin_pass(&mut self, state: &mut State) {
        if let Some(fragmentation) = &mut self.rule.fragmentation {
            fragmentation.refresh();
        }
        for (pool, wait) in self.waits.iter().enumerate() {
            if wait.ends.is_some_and(|end| end <= state.now()) {
                state.revisit(pool);
            }
        }
    }

    /// Set while the advisor keeps the pool's first job waiting: when that ends at the latest.
    pub(crate) fn chosen_wait(&self, pool: PoolId) -> Option<Time> {
        self.waits[pool].ends
    }

    pub(crate) fn next_wake_up(&self) -> Time {
        let ends = self.waits.iter().filter_map(|wait| wait.ends);
        ends.min().unwrap_or(Time::NEVER)
    }

    pub(crate) fn memory(&self, state: &State, names: &Names) -> PlaceMemory {
        let fragmentation = self.rule.fragmentation.as_ref();
        let offered = self.waits.iter().filter_map(|wait| wait.offered);
        PlaceMemory {
            seen: fragmentation.map_or_else(Vec::new, |own| own.memory(names)),
            offered: offered.map(|(id, end)| (id, end - state.now())).collect(),
        }
    }

    pub(crate) fn recall(
        &mut self,
        memory: &PlaceMemory,
        then: Time,
        state: &State,
        names: &Names,
    ) {
        if let Some(fragmentation) = &mut self.rule.fragmentation
            && !memory.seen.is_empty()
        {
            fragmentation.recall(&memory.seen, names, state.layout());
        }
        for &(id, left) in &memory.offered {
            if let Ok(record) = state.find(id) {
                self.waits[record.pool].offered = Some((id, then + left));
            }
        }
    }
}
