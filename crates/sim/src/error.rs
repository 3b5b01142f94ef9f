//! Why a replay cannot be made.

/// A fault in the inputs, or in how they fit together.
#[derive(Clone, Debug, thiserror::Error)]
#[non_exhaustive]
pub enum ReplayError {
    /// A file is at fault.
    #[error(transparent)]
    File(#[from] ebbtide_formats::Error),
    /// The planner was asked for, and there are no prices.
    #[error("the planner needs prices; give --prices FILE")]
    PlannerWithoutPrices,
    /// There is no draw to scale to the metered energy.
    #[error("--metered-kwh cannot calibrate a replay that uses no energy")]
    NothingToCalibrate,
}
