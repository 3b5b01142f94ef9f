//! Why a replay cannot be made.

use ebbtide_formats::Policy;

/// A fault in the inputs, or in how they fit together.
#[derive(Clone, Debug, thiserror::Error)]
pub enum ReplayError {
    /// A file is at fault.
    #[error(transparent)]
    File(#[from] ebbtide_formats::Error),
    /// A policy that follows prices was asked for, and there are none.
    #[error("the {} needs prices; give --prices FILE", if *.0 == Policy::Planner { "planner" } else { "learned policy" })]
    NeedsPrices(Policy),
    /// The planner was to minimise emissions, and they are not known.
    #[error("to minimise emissions, give --carbon FILE")]
    NeedsCarbon,
    /// A frontier was asked for, of a planner that weighs emissions.
    #[error(
        "--frontier ranks settings by money, so it does not go with --minimise carbon or --carbon-price"
    )]
    FrontierIsOfMoney,
    /// A bound was asked for, and electricity is free.
    #[error("--bound and --frontier need prices; give --prices FILE")]
    BoundNeedsPrices,
    /// Calibration would change which jobs fit under the cap.
    #[error(
        "--metered-kwh does not go with a power cap; calibrate without the cap, and put those watts in the cluster file"
    )]
    CapNeedsTrueWatts,
    /// There is no draw to scale to the metered energy.
    #[error("--metered-kwh cannot calibrate a replay that uses no energy")]
    NothingToCalibrate,
}
