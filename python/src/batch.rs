//! Environments that step together, so that one call from Python serves them all.

use std::sync::Mutex;

use numpy::{PyArray1, PyArray2, PyArrayMethods, PyReadonlyArray2, PyUntypedArrayMethods};
use pyo3::exceptions::PyValueError;
use pyo3::prelude::*;

use crate::environment::{Environment, Layout, Setup, check};
use crate::invalid;

const MOST_ENVIRONMENTS: usize = 65_536;
const UNHARMED: &str = "no earlier call has panicked";

type Rows<'py, T> = Bound<'py, PyArray2<T>>;

struct Member {
    /// Python may share an object between threads, and the core's caches may not be shared.
    env: Mutex<Box<dyn Environment>>,
    observation: Vec<f32>,
    legal: Vec<bool>,
}

#[pyclass(module = "ebbtide._native")]
pub(crate) struct Batch {
    members: Vec<Member>,
    layout: Layout,
    #[pyo3(get)]
    assumptions: Vec<String>,
}

#[pymethods]
impl Batch {
    #[new]
    fn new(task: &str, settings: &str, period: Option<&str>, count: usize) -> PyResult<Batch> {
        if !(1..=MOST_ENVIRONMENTS).contains(&count) {
            return Err(PyValueError::new_err(format!(
                "num_envs is {count}, but must be from 1 to {MOST_ENVIRONMENTS}"
            )));
        }
        let setup = Setup::new(task, settings, period).map_err(invalid)?;
        let layout = setup.layout();
        let member = |_| Member {
            env: Mutex::new(setup.environment()),
            observation: vec![0.0; layout.features],
            legal: vec![false; layout.masked],
        };
        let mut batch = Batch {
            members: (0..count).map(member).collect(),
            layout,
            assumptions: setup.assumptions(),
        };
        batch.reset(vec![Some(0); count]);
        Ok(batch)
    }

    #[getter]
    fn bounds(&self) -> (f32, f32) {
        self.layout.bounds
    }

    #[getter]
    fn nodes(&self) -> usize {
        self.layout.nodes
    }

    #[getter]
    fn names(&self) -> (&[&str], &[&str]) {
        (self.layout.terms, self.layout.figures)
    }

    fn reset(&mut self, seeds: Vec<Option<u64>>) {
        for (
            Member {
                env,
                observation,
                legal,
            },
            seed,
        ) in self.members.iter_mut().zip(seeds)
        {
            let env = env.get_mut().expect(UNHARMED);
            env.reset(seed);
            env.observe(observation, legal);
        }
    }

    fn observations<'py>(&self, py: Python<'py>) -> PyResult<Rows<'py, f32>> {
        self.rows(py, self.layout.features, |member| &member.observation)
    }

    fn masks<'py>(&self, py: Python<'py>) -> PyResult<Rows<'py, bool>> {
        self.rows(py, self.layout.masked, |member| &member.legal)
    }

    /// An environment whose episode was over begins the next instead. Returns a row of the reward,
    /// its terms and the figures for each, and the positions of those whose episode has now ended.
    fn step<'py>(
        &mut self,
        py: Python<'py>,
        actions: PyReadonlyArray2<i64>,
    ) -> PyResult<(Rows<'py, f64>, Vec<usize>)> {
        let (count, &[rows, width @ 1..=usize::MAX]) = (self.members.len(), actions.shape()) else {
            return Err(PyValueError::new_err("the action is empty"));
        };
        if rows != count {
            return Err(PyValueError::new_err(format!(
                "there are {rows} actions for {count} environments"
            )));
        }
        let actions = Vec::from_iter(actions.as_array().iter().copied());
        actions
            .chunks(width)
            .try_for_each(|action| check(action, &self.layout))
            .map_err(invalid)?;
        let columns = 1 + self.layout.terms.len() + self.layout.figures.len();
        let mut numbers = vec![0.0; count * columns];
        let mut ended = Vec::new();
        let work = self
            .members
            .iter_mut()
            .zip(actions.chunks(width))
            .zip(numbers.chunks_mut(columns));
        for (
            position,
            (
                (
                    Member {
                        env,
                        observation,
                        legal,
                    },
                    action,
                ),
                numbers,
            ),
        ) in work.enumerate()
        {
            let env = env.get_mut().expect(UNHARMED);
            if env.is_over() {
                env.reset(None);
            } else {
                env.step(action, observation, legal, numbers);
            }
            env.observe(observation, legal);
            ended.extend(env.is_over().then_some(position));
        }
        Ok((
            PyArray1::from_vec(py, numbers).reshape([count, columns])?,
            ended,
        ))
    }

    /// As JSON.
    fn outcome(&self, position: usize) -> Option<String> {
        self.members
            .get(position)
            .map(|member| member.env.lock().expect(UNHARMED).outcome().to_string())
    }
}

impl Batch {
    /// Always a new array, so that no step changes what an earlier one returned.
    fn rows<'py, T: numpy::Element + Copy>(
        &self,
        py: Python<'py>,
        width: usize,
        of: fn(&Member) -> &[T],
    ) -> PyResult<Rows<'py, T>> {
        let mut all = Vec::with_capacity(self.members.len() * width);
        self.members
            .iter()
            .for_each(|member| all.extend_from_slice(of(member)));
        PyArray1::from_vec(py, all).reshape([self.members.len(), width])
    }
}
