//! What a researcher implements to have a policy evaluated.

/// A policy for one of the environments. `Action` is a [`Switch`](ebbtide_core::Switch) for the
/// hourly one. For placement it is a `usize`: 0 waits, and `n` puts an executor on the `n`th node.
///
/// Any closure of the observation and the legal actions is one.
pub trait Agent<Action> {
    /// `legal` has an entry for each placement action, and none in the hourly environment.
    fn act(&mut self, observation: &[f32], legal: &[bool]) -> Action;

    /// What a step is worth to it, given the raw terms and their weighted sum.
    fn reward(&mut self, _terms: &[f64], weighted: f64) -> f64 {
        weighted
    }
}

impl<Action, F: FnMut(&[f32], &[bool]) -> Action> Agent<Action> for F {
    fn act(&mut self, observation: &[f32], legal: &[bool]) -> Action {
        self(observation, legal)
    }
}

/// An experiment cannot be set up, or an agent has broken its rules.
#[derive(Clone, Debug, thiserror::Error)]
pub enum ExperimentError {
    /// A file is at fault.
    #[error(transparent)]
    File(#[from] ebbtide_formats::Error),
    /// A setting or an action is, as the text says.
    #[error("{0}")]
    Invalid(String),
}

pub(crate) fn require(condition: bool, fault: impl Into<String>) -> Result<(), ExperimentError> {
    if condition {
        Ok(())
    } else {
        Err(ExperimentError::Invalid(fault.into()))
    }
}

pub(crate) fn require_within<T: PartialOrd + std::fmt::Display>(
    name: &str,
    value: T,
    range: std::ops::RangeInclusive<T>,
) -> Result<(), ExperimentError> {
    require(
        range.contains(&value),
        format!(
            "{name} is {value}, but must be from {} to {}",
            range.start(),
            range.end()
        ),
    )
}

/// Maps any amount from 0 up into 0 to 1, with `middle` at a half.
pub(crate) fn squash(amount: f32, middle: f32) -> f32 {
    amount / (amount + middle)
}

/// A number that stands for some data, and is the same in every release.
pub(crate) fn checksum(numbers: impl Iterator<Item = i64>) -> u32 {
    numbers.fold(0, |sum, number| {
        crc32c::crc32c_append(sum, &number.to_le_bytes())
    })
}
