//! Sleep and power caps, in words.

use ebbtide_formats::PowerRules;

use crate::figures::counted;

pub(crate) fn describe_cap(lowest: f64, highest: f64) -> String {
    match highest {
        _ if highest == lowest => format!("{lowest} kW"),
        f64::INFINITY => format!("{lowest} kW at its lowest, and none at some times of the week"),
        _ => format!("{lowest} to {highest} kW, by the time of the week"),
    }
}

/// `sleeps` says whether any policy switches nodes off.
pub(crate) fn assumptions(rules: &PowerRules, sleeps: bool) -> Vec<String> {
    let sleep = match rules.idle_timeout.timeout() {
        Some(timeout) => {
            format!("A node is switched off after {timeout} idle, and woken when a job needs it.")
        }
        None => {
            "As many idle nodes are kept on as recent demand makes worth while. Others are woken when a job \
                 needs them, or ahead of its reservation."
                .into()
        }
    };
    let cycles = (rules.most_cycles).map(|most| {
        format!(
            " None is switched off more than {} in 24 hours.",
            counted(most.into(), "time")
        )
    });
    let cap = rules.cap_range().map(|(lowest, highest)| {
        format!(
            "Under every policy, no job starts that could take the site past its cap of {}.",
            describe_cap(lowest, highest)
        )
    });
    sleeps
        .then(|| sleep + &cycles.unwrap_or_default())
        .into_iter()
        .chain(cap)
        .collect()
}
