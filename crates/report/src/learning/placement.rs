//! A placing agent's evaluation.

use ebbtide_core::NodeSet;
use ebbtide_energy::{Duration, Time};
use ebbtide_sim::placement::{
    Launch, PlacementEpisode, PlacementEvaluation, PlacementMeans, PlacementTerms,
};
use jiff::tz::TimeZone;
use maud::{Markup, html};
use serde_json::{Value, json};

use super::{Findings, less_or_more, share_saved};
use crate::figures::{amount, counted, money};
use crate::grid::{Columns, Grid};
use crate::html::page::{chart, cumulative, line, rounded, scripts, zoom_controls};

const MOST_STEPS: i64 = 2000;

/// The position of the baseline that costs least.
fn cheapest(means: &[PlacementMeans]) -> usize {
    (1..means.len())
        .min_by(|&one, &other| means[one].cost.total_cmp(&means[other].cost))
        .unwrap_or(0)
}

fn nodes_on(launches: &[Launch], now: Time) -> usize {
    let running = launches
        .iter()
        .filter(|launch| (launch.start..launch.end).contains(&now));
    let nodes: NodeSet = running
        .flat_map(|launch| launch.allocation.spans())
        .map(|span| span.nodes)
        .collect();
    nodes.count() as usize
}

fn jobs_waiting(launches: &[Launch], now: Time) -> usize {
    launches
        .iter()
        .filter(|launch| (launch.arrival..launch.start).contains(&now))
        .count()
}

fn runs_json<T: serde::Serialize>(outcomes: &[T]) -> Value {
    let run = |(policy, outcome)| {
        let mut fields = json!({ "policy": policy });
        json!(outcome)
            .as_object()
            .into_iter()
            .flatten()
            .for_each(|(key, value)| fields[key] = value.clone());
        fields
    };
    PlacementEvaluation::policies()
        .into_iter()
        .zip(outcomes)
        .map(run)
        .collect()
}

/// The file's order and then any shuffles, each with its title.
fn parts(evaluation: &PlacementEvaluation) -> Vec<(String, Vec<PlacementMeans>)> {
    let (own, shuffles) = evaluation.episodes.split_at(1);
    let titles = [
        format!(
            "the file's order ({})",
            if own[0].in_sample {
                "IN SAMPLE"
            } else {
                "out of sample"
            }
        ),
        format!(
            "{} that it never saw",
            counted(shuffles.len() as u64, "shuffle")
        ),
    ];
    titles
        .into_iter()
        .zip([own, shuffles].map(PlacementEpisode::mean))
        .filter(|(_, means)| !means.is_empty())
        .collect()
}

impl Findings for PlacementEvaluation {
    fn subject(&self) -> String {
        let seen = if self.has_seen_jobs {
            "on which it was trained"
        } else {
            "that it was not trained on"
        };
        format!(
            "{} {seen}, in {}.",
            counted(self.trace[0].len() as u64, "job"),
            counted(self.episodes.len() as u64, "order")
        )
    }

    fn sentences(&self) -> Vec<String> {
        let sentence = |(title, means): (String, Vec<PlacementMeans>)| {
            let agent = means[0];
            let best = cheapest(&means);
            format!(
                "On {title} the agent pays {} at a mean wait of {} s. That is {} than the cheapest baseline, {}, under which jobs wait {} s.",
                money(agent.cost, ""),
                amount(agent.mean_wait_s),
                less_or_more(share_saved(means[best].cost, agent.cost).unwrap_or(0.0)),
                PlacementEvaluation::policies()[best],
                amount(means[best].mean_wait_s)
            )
        };
        parts(self).into_iter().map(sentence).collect()
    }

    fn tables(&self) -> Vec<(String, Grid)> {
        let table = |(title, means): (String, Vec<PlacementMeans>)| {
            let policies: Vec<_> = PlacementEvaluation::policies()
                .into_iter()
                .zip(means)
                .collect();
            let mut table = Columns::new("", &policies, |(policy, _)| policy.clone());
            table.row("Cost", |(_, own)| money(own.cost, ""));
            table.row("Wait, s", |(_, own)| amount(own.mean_wait_s));
            table.row("Run time, s", |(_, own)| amount(own.mean_duration_s));
            table.row("Makespan, s", |(_, own)| amount(own.makespan_s));
            table.row("Full speed", |(_, own)| amount(own.good_placements));
            table.row_if_any("Deadlines met", |(_, own)| {
                (own.deadlines > 0.0).then(|| amount(own.deadlines_met))
            });
            (format!("On {title}"), table.grid.transposed())
        };
        let mut each = Columns::new("Shuffle", &self.episodes, |episode| {
            episode
                .shuffle
                .map_or("none".into(), |seed| seed.to_string())
        });
        each.row("Cost", |episode| money(episode.outcomes[0].cost, ""));
        each.row("Wait, s", |episode| amount(episode.outcomes[0].mean_wait_s));
        each.row("Reward", |episode| amount(episode.reward));
        each.row("Cheapest baseline", |episode| {
            money(
                episode.outcomes[1..]
                    .iter()
                    .map(|outcome| outcome.cost)
                    .fold(f64::INFINITY, f64::min),
                "",
            )
        });
        parts(self)
            .into_iter()
            .map(table)
            .chain([("The agent in each episode".into(), each.grid.transposed())])
            .collect()
    }

    fn assumptions(&self) -> Vec<String> {
        self.assumptions.clone()
    }

    fn charts(&self) -> Markup {
        let best = cheapest(&PlacementEpisode::mean(&self.episodes[..1]));
        let name = &PlacementEvaluation::policies()[best];
        let [agent, baseline] = [0, best].map(|policy| &self.trace[policy][..]);
        let start = agent[0].arrival;
        let end = agent
            .iter()
            .chain(baseline)
            .map(|launch| launch.end)
            .max()
            .unwrap_or_default();
        let step = Duration::SECOND * ((end - start).seconds() / MOST_STEPS + 1);
        let times = || (0..=(end - start).whole(step)).map(|index| start + step * index);
        let both = |id, count: fn(&[Launch], Time) -> usize| {
            let series = |launches| times().map(|now| count(launches, now)).collect::<Value>();
            chart(
                id,
                160,
                [
                    line("agent", "learned", series(agent)),
                    line(name, "power-down", series(baseline)),
                ],
            )
        };
        let terms = (0..)
            .zip(["price", "power-down", "loss"])
            .map(|(term, colour): (usize, _)| {
                let started = |now| agent.iter().take_while(move |launch| launch.start <= now);
                let sums = times().map(|now| {
                    rounded(started(now).map(|launch| launch.terms.values()[term]).sum())
                });
                line(PlacementTerms::NAMES[term], colour, sums.collect())
            });
        // A job counts once it has arrived, so that putting it off does not look like a saving.
        let saved = |now| {
            agent
                .iter()
                .zip(baseline)
                .filter(|(own, _)| own.arrival <= now)
                .map(|(own, other)| other.rent - own.rent)
                .sum()
        };
        let charts = vec![
            both("power", nodes_on),
            both("queue", jobs_waiting),
            chart("terms", 190, terms),
            cumulative(chart(
                "cumulative",
                200,
                [line(
                    &format!("on {name}"),
                    "learned",
                    times().map(|now| rounded(saved(now))).collect(),
                )],
            )),
        ];
        html! {
            (zoom_controls("The file's order"))
            figure #power { figcaption { "Nodes on" } }
            figure #queue { figcaption { "Jobs waiting" } }
            figure #terms { figcaption { "Reward terms so far, before weighting" } }
            figure #cumulative { figcaption { "Saved on the jobs that have arrived" } }
            (scripts(start, step, times().count(), &TimeZone::UTC, charts))
        }
    }

    fn json(&self) -> Value {
        let episode = |episode: &PlacementEpisode| json!({ "shuffle": episode.shuffle, "in_sample": episode.in_sample, "reward": episode.reward, "runs": runs_json(&episode.outcomes) });
        json!({
            "task": "placement",
            "in_sample": self.episodes[0].in_sample,
            "jobs_in_sample": self.has_seen_jobs,
            "runs": runs_json(&self.episodes[0].outcomes),
            "shuffles": runs_json(&PlacementEpisode::mean(&self.episodes[1..])),
            "episodes": self.episodes.iter().map(episode).collect::<Value>(),
        })
    }
}
