//! For a driver that trains a policy, and so makes one stage's decisions itself.

use ebbtide_energy::{Duration, Time};

use super::Scheduler;
use crate::place::Starter;
use crate::{BadProposal, Decision, Occupancy, PlacementRequest, Switch};

impl Scheduler {
    /// For a driver that places jobs itself, in place of passes. If the first job of the first pool
    /// fits, this describes it in `request` and returns true. It may be kept waiting for
    /// `longest_hold` from now.
    pub fn offer(
        &mut self,
        now: Time,
        longest_hold: Duration,
        request: &mut PlacementRequest,
    ) -> bool {
        let mut starter = self.first_pool(now);
        let job = starter.first_for_an_advisor();
        if let Some(job) = &job {
            starter.describe(job, longest_hold, request);
        }
        job.is_some()
    }

    /// Starts the job of the latest [`Scheduler::offer`], with this many tasks on each node.
    pub fn accept(
        &mut self,
        now: Time,
        counts: &[u32],
        decisions: &mut Vec<Decision>,
    ) -> Result<(), BadProposal> {
        let mut starter = self.first_pool(now);
        let job = starter.first_for_an_advisor().ok_or(BadProposal::NoJob)?;
        starter.accept(&job, counts)?;
        self.order.on_moved(&mut self.state, job.rank.id);
        self.settle(decisions);
        self.state.forget_unused_kinds();
        Ok(())
    }

    /// Parks nodes or gives them back. If idle nodes sleep, one that is given back stays off until
    /// a job gets it.
    pub fn switch(&mut self, now: Time, switch: Switch, decisions: &mut Vec<Decision>) {
        self.state.advance(now);
        self.power.switch(&mut self.state, switch, decisions);
    }

    /// Counts the nodes that are in service and in a partition, and leaves the lists empty.
    pub fn count_nodes(&self, occupancy: &mut Occupancy) {
        occupancy.count(&self.state);
    }

    /// Describes the cluster in `occupancy`.
    pub fn describe_nodes(&self, occupancy: &mut Occupancy) {
        occupancy.describe(&self.state);
    }

    fn first_pool(&mut self, now: Time) -> Starter<'_> {
        self.state.advance(now);
        Starter {
            state: &mut self.state,
            place: &mut self.place,
            power: &mut self.power,
            pool: 0,
        }
    }
}
