//! How close the policies come to the best that is possible.

use ebbtide_formats::{Placement, Policy};
use serde_json::{Value, json};

use crate::Report;
use crate::figures::percent;

impl Report<'_> {
    pub(crate) fn bound_finding(&self, placement: Placement) -> Option<String> {
        let scenario = &self.replay.scenario;
        let settings = &scenario.settings;
        if placement != settings.placements[0] {
            return None;
        }
        let share = self.replay.bound?.saving_share()?;
        let planner = self
            .replay
            .run(Policy::Planner, placement)
            .and_then(|run| self.replay.captured(run));
        Some(format!(
            "Even knowing the future, no schedule that keeps idle nodes off and delays each job by {} at most saves over {} of the bill under power-down{}.{}",
            settings.max_delay,
            percent(share),
            if scenario.begins_with_the_period() || scenario.period.is_whole {
                ""
            } else {
                ", over the whole log"
            },
            planner
                .map(|captured| format!(
                    " The planner gets {} of that.",
                    if captured > 0.0 {
                        percent(captured)
                    } else {
                        "none".into()
                    }
                ))
                .unwrap_or_default()
        ))
    }

    pub(crate) fn bound_json(&self) -> Option<Value> {
        let bound = self.replay.bound?;
        Some(
            json!({ "cost": bound.cost.0, "saving": bound.saving().0, "saving_share": bound.saving_share() }),
        )
    }
}
