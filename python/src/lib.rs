//! The native half of the Python package. Settings and results cross as JSON, and steps as arrays.

#![cfg(feature = "extension")]

mod batch;
mod environment;
mod evaluation;
mod replay;

use pyo3::PyErr;
use pyo3::exceptions::PyValueError;

#[pyo3::pymodule]
mod _native {
    #[pymodule_export]
    use crate::{batch::Batch, evaluation::evaluate, replay::replay};
}

fn invalid(error: impl Into<anyhow::Error>) -> PyErr {
    PyValueError::new_err(format!("{:#}", error.into()))
}
