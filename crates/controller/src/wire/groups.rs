//! Jobs with each array as one entry, as replies.

use std::collections::BTreeMap;

use ebbtide_manager::model::State;
use ebbtide_manager::views::{Group, Start, Views};
use ebbtide_protocol::messages::{self as wire, Reply, group};

use super::convert::Wire;
use super::{replies, requests};

/// Of one request.
pub(crate) const MOST_GROUPS: usize = 200;

pub(crate) fn survey(views: Views, request: wire::Survey) -> Reply {
    let mut filter = requests::filter(request.filter.unwrap_or_default());
    filter.targets.truncate(MOST_GROUPS);
    let most = MOST_GROUPS.min(request.most as usize);
    let (total, groups) = views.survey(&filter, request.unfolds, request.skipped as usize, most);
    Reply {
        total: total as u64,
        groups: groups.into_iter().map(group).collect(),
        ..Reply::default()
    }
}

pub(crate) fn counts(states: BTreeMap<State, u32>) -> Vec<group::Count> {
    let count = |(state, jobs): (State, u32)| group::Count {
        state: state.to_wire(),
        jobs,
    };
    states.into_iter().map(count).collect()
}

fn group(own: Group) -> wire::Group {
    let (cause, start) = own.outlook.map(|own| (own.cause, own.start)).unzip();
    wire::Group {
        spec: own.row.spec.to_wire(),
        row: Some(replies::row(own.row, false)),
        counts: counts(own.states),
        cause: cause.unwrap_or_default(),
        start: start.map(|start| match start {
            Start::About(time) => group::Start::About(time.to_wire()),
            Start::NotBefore(time) => group::Start::NotBefore(time.to_wire()),
            Start::Untimed(text) => group::Start::Untimed(text.into()),
        }),
    }
}
