//! The time of day.

use ebbtide_energy::Time;

pub(super) fn now() -> Time {
    jiff::Timestamp::now().into()
}
