//! Both environments behind one trait, with actions as Gymnasium gives them.

use anyhow::{Result, anyhow, bail};
use ebbtide_core::Switch;
use ebbtide_learn::{Task, amended};
use ebbtide_sim::hourly::{
    HourlyEnv, HourlyLens, HourlySettings, HourlySetup, HourlyStep, HourlyTally, HourlyTerms,
};
use ebbtide_sim::placement::{
    PlacementEnv, PlacementLens, PlacementSettings, PlacementSetup, PlacementTerms,
};
use serde_json::{Value, json};

const HOURLY_FIGURES: [&str; 8] = [
    "price",
    "cost",
    "always_on_cost",
    "idle_off_cost",
    "baseline_reward",
    "on",
    "used",
    "queue",
];

pub(crate) enum Setup {
    Hourly(HourlySetup),
    Placement(PlacementSetup),
}

/// How a setup's environments look from Python.
#[derive(Clone)]
pub(crate) struct Layout {
    pub(crate) features: usize,
    pub(crate) bounds: (f32, f32),
    pub(crate) nodes: usize,
    /// How many actions have a mask.
    pub(crate) masked: usize,
    pub(crate) terms: &'static [&'static str],
    pub(crate) figures: &'static [&'static str],
}

impl Setup {
    /// `changes` to the defaults are JSON. An hourly setup is in its training period unless
    /// `period` names another.
    pub(crate) fn new(task: &str, changes: &str, period: Option<&str>) -> Result<Setup> {
        let changes = serde_json::from_str(changes)?;
        Ok(match (task.parse()?, period) {
            (Task::Hourly, _) => {
                let period = period.unwrap_or("training");
                let period = period.parse().map_err(|_| {
                    anyhow!("the period is {period:?}, not training, held-out or all")
                })?;
                Setup::Hourly(
                    HourlySetup::new(&amended(&HourlySettings::default(), &changes)?)?
                        .during(period),
                )
            }
            (Task::Placement, None) => Setup::Placement(PlacementSetup::new(&amended(
                &PlacementSettings::default(),
                &changes,
            )?)?),
            (Task::Placement, Some(_)) => bail!("placement has no prices to choose a period from"),
        })
    }

    pub(crate) fn layout(&self) -> Layout {
        match self {
            Setup::Hourly(setup) => Layout {
                features: HourlyLens::FEATURES,
                bounds: (-HourlyLens::BOUND, HourlyLens::BOUND),
                nodes: setup.lens().nodes as usize,
                masked: 0,
                terms: &HourlyTerms::NAMES,
                figures: &HOURLY_FIGURES,
            },
            Setup::Placement(setup) => Layout {
                features: setup.lens().features(),
                bounds: (0.0, PlacementLens::BOUND),
                nodes: setup.lens().actions() - 1,
                masked: setup.lens().actions(),
                terms: &PlacementTerms::NAMES,
                figures: &["illegal"],
            },
        }
    }

    pub(crate) fn environment(&self) -> Box<dyn Environment> {
        match self {
            Setup::Hourly(setup) => Box::new(Hourly {
                env: HourlyEnv::new(setup, true),
                setup: setup.clone(),
            }),
            Setup::Placement(setup) => Box::new(PlacementEnv::new(setup)),
        }
    }

    pub(crate) fn assumptions(&self) -> Vec<String> {
        match self {
            Setup::Hourly(setup) => [setup.assumptions(), &[setup.describe_split()]].concat(),
            Setup::Placement(setup) => setup.assumptions(),
        }
    }
}

pub(crate) trait Environment: Send {
    fn reset(&mut self, seed: Option<u64>);

    fn is_over(&self) -> bool;

    fn observe(&mut self, observation: &mut [f32], legal: &mut [bool]);

    /// `observation` and `legal` are the latest. Fills `numbers` with the reward, its terms and the
    /// figures.
    fn step(&mut self, action: &[i64], observation: &[f32], legal: &[bool], numbers: &mut [f64]);

    fn outcome(&self) -> Value;
}

/// Whether `action` is in an action space of the layout, and so may be passed on.
pub(crate) fn check(action: &[i64], layout: &Layout) -> Result<()> {
    let is_below = |number: i64, end: usize| (0..end as i64).contains(&number);
    match (action, layout.masked) {
        (&[kind, more], 0) if is_below(kind, 3) && is_below(more, layout.nodes) => Ok(()),
        (&[level], 0) if is_below(level, HourlyLens::LEVELS) => Ok(()),
        (&[choice], masked @ 1..) if is_below(choice, masked) => Ok(()),
        (_, 0) => bail!(
            "the action {action:?} is neither a type below 3 with a count below {}, nor a level below {}",
            layout.nodes,
            HourlyLens::LEVELS
        ),
        (_, masked) => bail!("the action {action:?} is not one number below {masked}"),
    }
}

/// `action` has been [checked](check).
pub(crate) fn switch_of(action: &[i64], lens: &HourlyLens, observation: &[f32]) -> Switch {
    match *action {
        [level] => lens.switch_for(observation, level as usize),
        [0, more] => Switch::Off(more as u32 + 1),
        [2, more] => Switch::On(more as u32 + 1),
        _ => Switch::Stay,
    }
}

/// Gymnasium lets an agent take any action of the space, so the first node with room stands in for
/// an illegal one.
pub(crate) fn legal_choice(choice: usize, legal: &[bool]) -> usize {
    [choice]
        .into_iter()
        .chain(1..legal.len())
        .find(|&action| legal[action])
        .expect("the job fits")
}

struct Hourly {
    env: HourlyEnv,
    setup: HourlySetup,
}

impl Environment for Hourly {
    fn reset(&mut self, seed: Option<u64>) {
        self.env.reset(seed);
    }

    fn is_over(&self) -> bool {
        self.env.is_over()
    }

    fn observe(&mut self, observation: &mut [f32], _: &mut [bool]) {
        self.env.observe(observation);
    }

    fn step(&mut self, action: &[i64], observation: &[f32], _: &[bool], numbers: &mut [f64]) {
        let HourlyStep {
            reward,
            terms,
            price,
            agent,
            baseline,
            baseline_reward,
            ..
        } = self
            .env
            .step(switch_of(action, self.setup.lens(), observation));
        let HourlyTally {
            cost,
            on,
            used,
            queue,
            ..
        } = agent;
        let figures: [f64; HOURLY_FIGURES.len()] = [
            price,
            cost,
            baseline.cost,
            baseline.idle_off_cost,
            baseline_reward,
            on.into(),
            used.into(),
            queue.into(),
        ];
        numbers
            .iter_mut()
            .zip([reward].into_iter().chain(terms.values()).chain(figures))
            .for_each(|(place, number)| *place = number);
    }

    fn outcome(&self) -> Value {
        let mut outcome = json!(self.env.episode());
        if self.setup.settings().carry_over {
            outcome["timeline"] = json!(self.env.timeline());
        }
        outcome
    }
}

impl Environment for PlacementEnv {
    fn reset(&mut self, seed: Option<u64>) {
        self.reset(seed);
    }

    fn is_over(&self) -> bool {
        self.is_over()
    }

    fn observe(&mut self, observation: &mut [f32], legal: &mut [bool]) {
        PlacementEnv::observe(self, observation, legal);
    }

    fn step(&mut self, action: &[i64], _: &[f32], legal: &[bool], numbers: &mut [f64]) {
        let choice = action[0] as usize;
        let step = self
            .step(legal_choice(choice, legal))
            .expect("the action is legal");
        let [cost, wait, slowdown] = step.terms.values();
        numbers.copy_from_slice(&[step.reward, cost, wait, slowdown, f64::from(!legal[choice])]);
    }

    fn outcome(&self) -> Value {
        json!({ "agent": self.episode() })
    }
}
