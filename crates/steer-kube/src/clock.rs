//! The time of day.

use ebbtide_energy::Time;

pub(crate) fn now() -> Time {
    jiff::Timestamp::now().into()
}
