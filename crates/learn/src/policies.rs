//! A network behind the traits of the environments and of the core. Each takes its best legal
//! action.

use ebbtide_core::{Occupancy, PlacementAdvisor, PlacementRequest, PowerAdvisor, Switch};
use ebbtide_energy::{Duration, Interval, Price, Time};
use ebbtide_formats::Placement;
use ebbtide_sim::hourly::HourlyLens;
use ebbtide_sim::placement::{Draft, PlacementLens};

use crate::network::{Network, Spaces, best};

pub(crate) const HOURLY_SPACES: Spaces = Spaces {
    shared: HourlyLens::FEATURES,
    items: 0,
    per_item: 0,
    actions: HourlyLens::LEVELS,
};

pub(crate) fn placement_spaces(lens: &PlacementLens) -> Spaces {
    Spaces {
        shared: PlacementLens::SHARED,
        items: lens.actions() - 1,
        per_item: PlacementLens::PER_NODE,
        actions: lens.actions(),
    }
}

/// Of the levels that come to the same switch, only the first is a choice.
pub(crate) fn distinct_levels(
    lens: &HourlyLens,
    observation: &[f32],
) -> [bool; HourlyLens::LEVELS] {
    std::array::from_fn(|level| {
        level == 0 || lens.switch_for(observation, level) != lens.switch_for(observation, level - 1)
    })
}

#[derive(Debug)]
pub(crate) struct Learned<Lens> {
    pub(crate) lens: Lens,
    pub(crate) network: Network,
}

impl Learned<HourlyLens> {
    pub(crate) fn act(&self, observation: &[f32]) -> Switch {
        let level = best(
            &self.network.scores(HOURLY_SPACES, observation),
            &distinct_levels(&self.lens, observation),
        );
        self.lens.switch_for(observation, level)
    }
}

impl PowerAdvisor for Learned<HourlyLens> {
    fn advise(&self, now: Time, prices: &[Interval<Price>], occupancy: &Occupancy) -> Switch {
        self.act(&self.lens.observe(now, prices, occupancy))
    }
}

impl Learned<PlacementLens> {
    pub(crate) fn act(&self, observation: &[f32], legal: &[bool]) -> usize {
        best(
            &self
                .network
                .scores(placement_spaces(&self.lens), observation),
            legal,
        )
    }
}

impl PlacementAdvisor for Learned<PlacementLens> {
    /// The model has learned only to place the job whose turn it is.
    fn place(&self, request: &PlacementRequest) -> Vec<u32> {
        ebbtide_site::propose(Placement::IlpAware, request)
    }

    fn longest_hold(&self) -> Duration {
        self.lens.longest_hold()
    }

    fn advise(&self, request: &PlacementRequest) -> Option<Vec<u32>> {
        // Machines may have joined a live cluster.
        if request.nodes.len() + 1 != self.lens.actions() {
            return Some(self.place(request));
        }
        let mut draft = Draft::default();
        let mut observation = vec![0.0; self.lens.features()];
        let mut legal = vec![false; self.lens.actions()];
        draft.begin(request);
        while draft.finished().is_none() {
            self.lens
                .observe(request, &draft, &mut observation, &mut legal);
            draft.add(request, self.act(&observation, &legal).checked_sub(1)?);
        }
        draft.finished().map(Vec::from)
    }
}
