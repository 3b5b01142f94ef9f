//! An hourly agent's evaluation.

use std::collections::BTreeMap;

use ebbtide_energy::Duration;
use ebbtide_sim::hourly::{
    HourlyEpisode, HourlyEvaluation, HourlyOutcome, HourlyStep, HourlyTerms,
};
use jiff::civil::Date;
use maud::{Markup, html};
use serde_json::{Value, json};

use super::{Findings, less_or_more, share_saved};
use crate::figures::{amount, count, counted, date, money, percent, wait};
use crate::grid::{Columns, Grid};
use crate::html::page::{area, chart, cumulative, line, rounded, scripts, zoom_controls};

const POLICIES: [&str; 4] = HourlyEvaluation::POLICIES;
const HOURS_A_YEAR: f64 = 8760.0;

/// Some episodes, and the hours that their saving is scaled to.
struct Stretch<'a> {
    label: String,
    episodes: Vec<&'a HourlyEpisode>,
    /// What its sums are multiplied by.
    scale: f64,
}

impl Stretch<'_> {
    /// The agent's on each other policy: the amount, and the share.
    fn savings(&self) -> [(f64, Option<f64>); 3] {
        let [agent, others @ ..] = HourlyEpisode::total(self.episodes.iter().copied());
        others.map(|other| {
            (
                self.scale * (other.cost - agent.cost),
                share_saved(other.cost, agent.cost),
            )
        })
    }

    fn is_in_sample(&self) -> bool {
        self.episodes.iter().any(|episode| episode.in_sample)
    }

    fn json(&self) -> Value {
        let savings = POLICIES[1..]
            .iter()
            .zip(self.savings())
            .map(|(&policy, (cost, share))| (policy, json!({ "cost": cost, "cost_share": share })));
        json!({ "period": self.label, "in_sample": self.is_in_sample(), "savings": savings.collect::<Value>() })
    }
}

/// An episode counts for the month of its middle.
fn months(evaluation: &HourlyEvaluation) -> Vec<Stretch<'_>> {
    let mut months: BTreeMap<Date, Vec<&HourlyEpisode>> = BTreeMap::new();
    for episode in &evaluation.episodes {
        let middle = episode.start + Duration::HOUR * (evaluation.hours / 2).into();
        months
            .entry(
                evaluation
                    .zone
                    .to_datetime(middle.timestamp())
                    .date()
                    .first_of_month(),
            )
            .or_default()
            .push(episode);
    }
    let stretch = |(month, episodes): (Date, Vec<_>)| {
        let scale = 24.0 * f64::from(month.days_in_month())
            / (episodes.len() as f64 * f64::from(evaluation.hours));
        Stretch {
            label: month.strftime("%Y-%m").to_string(),
            episodes,
            scale,
        }
    };
    months.into_iter().map(stretch).collect()
}

fn year(evaluation: &HourlyEvaluation) -> Stretch<'_> {
    let scale = HOURS_A_YEAR / (evaluation.episodes.len() as f64 * f64::from(evaluation.hours));
    Stretch {
        label: "a year".into(),
        episodes: evaluation.episodes.iter().collect(),
        scale,
    }
}

fn outcomes_json(outcomes: [HourlyOutcome; 4]) -> Value {
    let fields = |(policy, outcome): (&str, HourlyOutcome)| {
        let share =
            |jobs: u64| (outcome.submitted > 0).then(|| jobs as f64 / outcome.submitted as f64);
        let mut fields = json!({
            "policy": policy,
            "cost_per_core_hour": outcome.cost_per_core_hour(),
            "mean_wait_s": outcome.mean_wait() * 3600.0,
            "completed_share": share(outcome.completed),
            "dropped_share": share(outcome.dropped),
        });
        json!(outcome)
            .as_object()
            .into_iter()
            .flatten()
            .for_each(|(key, value)| fields[key] = value.clone());
        fields
    };
    POLICIES.into_iter().zip(outcomes).map(fields).collect()
}

impl Findings for HourlyEvaluation {
    fn subject(&self) -> String {
        let first = &self.episodes[0];
        let last = &self.episodes[self.episodes.len() - 1];
        let each = self
            .episodes
            .iter()
            .filter(|episode| episode.seed == first.seed)
            .count();
        format!(
            "{} of {} hours, from {} to {}, with {} of arrivals.",
            counted(each as u64, "episode"),
            self.hours,
            date(first.start, &self.zone),
            date(
                last.start + Duration::HOUR * (self.hours - 1).into(),
                &self.zone
            ),
            counted((self.episodes.len() / each) as u64, "seed")
        )
    }

    fn sentences(&self) -> Vec<String> {
        let [agent, idle_off, _, planner] = HourlyEpisode::total(&self.episodes);
        let compare = |name: &str, own: HourlyOutcome| {
            let Some(share) = idle_off
                .cost_per_core_hour()
                .zip(own.cost_per_core_hour())
                .and_then(|(base, own)| share_saved(base, own))
            else {
                return format!(
                    "{name} cannot be compared by the core-hour: no work was finished, or none cost anything."
                );
            };
            format!(
                "{name} pays {} for each finished core-hour than switching idle nodes off, and finishes {:.2}% of that work. Jobs wait {} instead of {}.",
                less_or_more(share),
                100.0 * own.finished_core_hours / idle_off.finished_core_hours,
                wait(own.mean_wait() * 3600.0),
                wait(idle_off.mean_wait() * 3600.0),
            )
        };
        let prices = match self
            .episodes
            .iter()
            .filter(|episode| episode.in_sample)
            .count()
        {
            0 => {
                "The prices are out of sample: the agent was trained on none of these days.".into()
            }
            seen => format!(
                "IN SAMPLE: the agent was trained on the prices of {seen} of the {}.",
                counted(self.episodes.len() as u64, "episode")
            ),
        };
        let jobs = if self.has_seen_jobs {
            " The jobs are in sample, from the log that it was trained on."
        } else {
            ""
        };
        vec![
            compare("The agent", agent),
            compare("The planner", planner),
            prices + jobs,
        ]
    }

    fn tables(&self) -> Vec<(String, Grid)> {
        let cash = |value: f64| money(value, &self.currency);
        let episodes = self.episodes.len() as f64;
        let totals: Vec<_> = POLICIES
            .into_iter()
            .zip(HourlyEpisode::total(&self.episodes))
            .collect();
        let mut table = Columns::new("", &totals, |(policy, _)| (*policy).into());
        table.row("Cost", |(_, own)| cash(own.cost / episodes));
        table.row("  for undone work", |(_, own)| {
            cash(own.undone_cost / episodes)
        });
        table.row_if_any("  for 1,000 finished core-hours", |(_, own)| {
            Some(cash(1000.0 * own.cost_per_core_hour()?))
        });
        table.row("Core-hours finished", |(_, own)| {
            amount(own.finished_core_hours / episodes)
        });
        type Jobs = fn(&HourlyOutcome) -> u64;
        let rows: [(&str, Jobs); 6] = [
            ("Jobs submitted", |own| own.submitted),
            ("  completed", |own| own.completed),
            ("    in the run-out", |own| own.ran_out),
            ("  rejected", |own| own.rejected),
            ("  dropped", |own| own.dropped),
            ("  never started", |own| own.unstarted),
        ];
        rows.into_iter().for_each(|(label, jobs)| {
            table.row(label, |(_, own)| amount(jobs(own) as f64 / episodes))
        });
        table.row("Wait, mean", |(_, own)| wait(own.mean_wait() * 3600.0));
        table.row("Longest queue", |(_, own)| count(own.max_queue.into()));

        let marked = |label: String, is_in_sample: bool| {
            if is_in_sample {
                label + " (in sample)"
            } else {
                label
            }
        };
        let stretches: Vec<Stretch> = months(self).into_iter().chain([year(self)]).collect();
        let mut savings = Columns::new("", &stretches, |stretch| {
            marked(stretch.label.clone(), stretch.is_in_sample())
        });
        for (position, policy) in POLICIES[1..].iter().enumerate() {
            savings.row(&format!("on {policy}"), |stretch| {
                let (cost, share) = stretch.savings()[position];
                format!("{} ({})", cash(cost), share.map_or("-".into(), percent))
            });
        }

        let first: Vec<_> = self
            .episodes
            .iter()
            .filter(|episode| episode.seed == self.episodes[0].seed)
            .collect();
        let mut each = Columns::new("From", &first, |episode| {
            marked(date(episode.start, &self.zone), episode.in_sample)
        });
        for (position, policy) in POLICIES.iter().enumerate() {
            each.row(policy, |episode| money(episode.outcomes[position].cost, ""));
        }
        each.row("Completed", |episode| {
            format!(
                "{} of {}",
                count(episode.outcomes[0].completed),
                count(episode.outcomes[0].submitted)
            )
        });
        each.row("Wait", |episode| {
            wait(episode.outcomes[0].mean_wait() * 3600.0)
        });
        each.row("Reward", |episode| format!("{:.3}", episode.reward));
        vec![
            ("Means over the episodes".into(), table.grid),
            (
                "The agent's savings, at the rate of each period's episodes".into(),
                savings.grid.transposed(),
            ),
            (
                format!(
                    "Each episode of seed {}: the costs in {}, and the agent's jobs",
                    self.episodes[0].seed, self.currency
                ),
                each.grid.transposed(),
            ),
        ]
    }

    fn assumptions(&self) -> Vec<String> {
        let method = [
            "Switching is instant and free, and run times are whole hours that are known in advance.",
            "When an episode ends, running jobs run out at the true prices. Work that was rejected, dropped or never started is charged at the highest price that it could have met.",
        ];
        self.assumptions
            .iter()
            .cloned()
            .chain(method.map(String::from))
            .collect()
    }

    fn charts(&self) -> Markup {
        let series = |of: &dyn Fn(&HourlyStep) -> f64| {
            self.trace
                .iter()
                .map(|step| rounded(of(step)))
                .collect::<Value>()
        };
        // What is settled at an episode's end belongs to no hour, so it is added to the last.
        let saved = |policy: usize, cost: fn(&HourlyStep) -> f64| {
            let mut settled = 0.0;
            let mut sum = 0.0;
            let mut episodes = self.episodes.iter();
            let totals = self.trace.iter().map(|step| {
                sum += cost(step) - step.agent.cost;
                if let Some(episode) = step.is_over.then(|| episodes.next()).flatten() {
                    settled += episode.outcomes[policy].cost - episode.outcomes[0].cost;
                    sum = settled;
                }
                rounded(sum)
            });
            totals.collect::<Value>()
        };
        let colours = ["planner", "price", "power-down", "always-on", "loss"];
        let terms = (0..5).map(|term| {
            line(
                HourlyTerms::NAMES[term],
                colours[term],
                series(&|step| step.terms.values()[term]),
            )
        });
        let charts = vec![
            chart(
                "price",
                140,
                [line("price", "price", series(&|step| step.price))],
            ),
            chart(
                "power",
                200,
                [
                    area("agent, on", "held", series(&|step| step.agent.on.into())),
                    line(
                        "agent, in use",
                        "learned",
                        series(&|step| step.agent.used.into()),
                    ),
                    line(
                        "idle-off",
                        "power-down",
                        series(&|step| step.baseline.used.into()),
                    ),
                ],
            ),
            chart(
                "queue",
                150,
                [
                    line("agent", "learned", series(&|step| step.agent.queue.into())),
                    line(
                        "baselines",
                        "power-down",
                        series(&|step| step.baseline.queue.into()),
                    ),
                ],
            ),
            chart("terms", 190, terms),
            cumulative(chart(
                "cumulative",
                190,
                [line(
                    "on idle-off",
                    "learned",
                    saved(1, |step| step.baseline.idle_off_cost),
                )],
            )),
            cumulative(chart(
                "cumulative-always-on",
                150,
                [line(
                    "on always-on",
                    "power-down",
                    saved(2, |step| step.baseline.cost),
                )],
            )),
        ];
        html! {
            (zoom_controls(&format!("The episodes of seed {}", self.episodes[0].seed)))
            figure #price { figcaption { "Price, " (self.currency) "/MWh" } }
            figure #power { figcaption { "Nodes" } }
            figure #queue { figcaption { "Jobs waiting" } }
            figure #terms { figcaption { "Reward terms, before weighting" } }
            figure #cumulative { figcaption { "Saved so far, " (self.currency) } }
            figure #cumulative-always-on { figcaption { "Saved so far, " (self.currency) } }
            (scripts(self.episodes[0].start, Duration::HOUR, self.trace.len(), &self.zone, charts))
        }
    }

    fn json(&self) -> Value {
        let episode = |episode: &HourlyEpisode| {
            let savings = Stretch {
                label: String::new(),
                episodes: vec![episode],
                scale: 1.0,
            }
            .json()["savings"]
                .take();
            json!({
                "start": episode.start.to_string(),
                "seed": episode.seed,
                "in_sample": episode.in_sample,
                "reward": episode.reward,
                "runs": outcomes_json(episode.outcomes),
                "savings": savings,
            })
        };
        json!({
            "task": "hourly",
            "in_sample": year(self).is_in_sample(),
            "jobs_in_sample": self.has_seen_jobs,
            "currency": self.currency,
            "hours": self.hours,
            "runs": outcomes_json(HourlyEpisode::total(&self.episodes)),
            "year": year(self).json(),
            "months": months(self).iter().map(Stretch::json).collect::<Value>(),
            "episodes": self.episodes.iter().map(episode).collect::<Value>(),
        })
    }
}
