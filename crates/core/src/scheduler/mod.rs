//! The scheduler as drivers see it: its events, its pass, and what it can be asked.

mod changes;
mod config;
mod events;
mod memory;
mod pass;
mod status;
mod throttling;
mod training;
mod variants;

use ebbtide_energy::Time;

use crate::Cluster;
use crate::backfill::BackfillStage;
use crate::evict::EvictStage;
use crate::gate::GateStage;
use crate::order::OrderStage;
use crate::place::{PlaceStage, View};
use crate::power::PowerStage;
use crate::state::State;
use crate::state::layout::PoolId;
use crate::throttle::Throttle;

pub use config::Config;
pub use memory::Memory;
pub use status::{FreeGpus, QueueDepth};

/// One cluster's scheduler.
///
/// At each instant, a driver reports every event of that instant and then asks for one
/// [pass](Scheduler::pass). It asks again at [`Scheduler::next_wake_up`] even if nothing has
/// happened. The times that it gives must never run backwards, except by
/// [`Scheduler::follow_clock_step`].
#[derive(Debug)]
pub struct Scheduler {
    cluster: Cluster,
    config: Config,
    state: State,
    gate: GateStage,
    order: OrderStage,
    place: PlaceStage,
    backfill: BackfillStage,
    evict: EvictStage,
    power: PowerStage,
    throttle: Throttle,
}

impl Scheduler {
    /// A scheduler without jobs, with every node on and idle since `now`.
    pub fn new(cluster: &Cluster, config: Config, now: Time) -> Scheduler {
        let mut state = State::new(cluster, now);
        Scheduler {
            cluster: cluster.clone(),
            gate: GateStage::new(config.planner.clone(), config.power, &state),
            order: OrderStage::new(
                config.weights,
                config.backfill == crate::Backfill::Greedy,
                &state,
            ),
            place: PlaceStage::new(config.packing, config.placement_advisor.clone(), &state),
            backfill: BackfillStage::new(config.backfill, &state),
            evict: EvictStage::new(config.backfill, cluster.sharing.stale_after),
            power: PowerStage::new(
                config.power,
                config.most_cycles,
                config.power_cap.clone(),
                config.power_advisor.clone(),
                config.throttle,
                &mut state,
            ),
            throttle: Throttle::new(config.throttle),
            state,
            config,
        }
    }

    /// When the next pass is due if no event comes first.
    pub fn next_wake_up(&self) -> Option<Time> {
        let times = [
            self.state.review_at(),
            self.gate.next_wake_up(),
            self.order.next_wake_up(&self.state),
            self.place.next_wake_up(),
            self.evict.stale.next_wake_up(),
            self.power.next_wake_up(),
            self.throttle.next_wake_up(),
        ];
        times.into_iter().min().filter(|&time| time != Time::NEVER)
    }

    fn view(&self, pool: PoolId) -> View<'_> {
        View::new(&self.state, &self.place, &self.power, pool)
    }
}
