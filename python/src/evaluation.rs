//! Evaluates a Python policy as `ebbtide evaluate` does a model.

use ebbtide_core::Switch;
use ebbtide_report::EvaluationReport;
use ebbtide_sim::hourly::{HourlyEvaluation, HourlyLens};
use ebbtide_sim::placement::PlacementEvaluation;
use ebbtide_sim::{Agent, Evaluation};
use numpy::PyArray1;
use pyo3::prelude::*;

use crate::environment::{Layout, Setup, check, legal_choice, switch_of};
use crate::invalid;

struct Callbacks<'py> {
    policy: Bound<'py, PyAny>,
    reward: Option<Bound<'py, PyAny>>,
    layout: Layout,
    lens: Option<HourlyLens>,
    /// An agent cannot break off an evaluation, so after an exception it is played out without
    /// Python.
    exception: Option<PyErr>,
}

impl Callbacks<'_> {
    fn call<T>(&mut self, call: impl FnOnce(&Self) -> PyResult<T>) -> Option<T> {
        self.exception
            .is_none()
            .then(|| call(self))?
            .map_err(|error| self.exception = Some(error))
            .ok()
    }

    fn action(&mut self, observation: &[f32], legal: &[bool]) -> Option<Vec<i64>> {
        self.call(|own| {
            let py = own.policy.py();
            let action: Vec<i64> = own
                .policy
                .call1((
                    PyArray1::from_slice(py, observation),
                    PyArray1::from_slice(py, legal),
                ))?
                .extract()?;
            check(&action, &own.layout)
                .map_err(invalid)
                .map(|()| action)
        })
    }

    fn weigh(&mut self, terms: &[f64], weighted: f64) -> f64 {
        let named = |own: &Self| {
            Vec::from_iter(own.layout.terms.iter().copied().zip(terms.iter().copied()))
        };
        self.call(|own| {
            own.reward.as_ref().map_or(Ok(weighted), |reward| {
                reward.call1((named(own),))?.extract()
            })
        })
        .unwrap_or(0.0)
    }
}

impl Agent<Switch> for Callbacks<'_> {
    fn act(&mut self, observation: &[f32], legal: &[bool]) -> Switch {
        let action = self.action(observation, legal).zip(self.lens.as_ref());
        action.map_or(Switch::Stay, |(action, lens)| {
            switch_of(&action, lens, observation)
        })
    }

    fn reward(&mut self, terms: &[f64], weighted: f64) -> f64 {
        self.weigh(terms, weighted)
    }
}

impl Agent<usize> for Callbacks<'_> {
    fn act(&mut self, observation: &[f32], legal: &[bool]) -> usize {
        legal_choice(
            self.action(observation, legal)
                .map_or(1, |action| action[0] as usize),
            legal,
        )
    }

    fn reward(&mut self, terms: &[f64], weighted: f64) -> f64 {
        self.weigh(terms, weighted)
    }
}

/// `experiments` are the settings and the period to play, and those that the policy was trained on,
/// if it was. Returns the JSON, the text and the page.
#[pyfunction]
pub(crate) fn evaluate<'py>(
    task: &str,
    experiments: Vec<(String, Option<String>)>,
    seeds: Vec<u64>,
    policy: Bound<'py, PyAny>,
    reward: Option<Bound<'py, PyAny>>,
) -> PyResult<[String; 3]> {
    let setups = experiments
        .iter()
        .map(|(settings, period)| Setup::new(task, settings, period.as_deref()));
    let setups = setups
        .collect::<anyhow::Result<Vec<_>>>()
        .map_err(invalid)?;
    let ([setup, trained_on @ ..], [_, ..]) = (&setups[..], &seeds[..]) else {
        return Err(invalid(anyhow::anyhow!(
            "an evaluation needs at least one seed"
        )));
    };
    let mut agent = Callbacks {
        policy,
        reward,
        layout: setup.layout(),
        lens: None,
        exception: None,
    };
    let mut evaluation = match setup {
        Setup::Hourly(setup) => {
            let (days, jobs) = if let [Setup::Hourly(own)] = trained_on {
                (own.price_checksums(), own.jobs_checksum())
            } else {
                Default::default()
            };
            agent.lens = Some(setup.lens().clone());
            Evaluation::Hourly(HourlyEvaluation::run(
                setup, &mut agent, &seeds, &days, jobs,
            ))
        }
        Setup::Placement(setup) => {
            let jobs = if let [Setup::Placement(own)] = trained_on {
                Some(own.jobs_checksum())
            } else {
                None
            };
            Evaluation::Placement(
                PlacementEvaluation::run(setup, &mut agent, &seeds, jobs).map_err(invalid)?,
            )
        }
    };
    let (Evaluation::Hourly(HourlyEvaluation { assumptions, .. })
    | Evaluation::Placement(PlacementEvaluation { assumptions, .. })) = &mut evaluation;
    if trained_on.is_empty() {
        assumptions.push(
            "Without trained_on, the policy is taken to have been trained on nothing.".into(),
        );
    }
    let report = EvaluationReport::new("policy", &evaluation);
    agent
        .exception
        .map_or_else(|| Ok([report.json(), report.text(), report.html()]), Err)
}
