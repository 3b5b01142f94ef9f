//! Sleep and power caps, in words.

use ebbtide_formats::ClusterFile;

use crate::figures::counted;

pub(crate) fn describe_cap(lowest: f64, highest: f64) -> String {
    match highest {
        _ if highest == lowest => format!("{lowest} kW"),
        f64::INFINITY => format!("{lowest} kW at its lowest, and none at some times of the week"),
        _ => format!("{lowest} to {highest} kW, by the time of the week"),
    }
}

/// `sleeps` says whether any policy switches nodes off.
pub(crate) fn assumptions(site: &ClusterFile, sleeps: bool) -> Vec<String> {
    let rules = &site.power;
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
    let kept_on = Some(site.kept_on().count()).filter(|&nodes| nodes > 0);
    let kept_on = kept_on.map(|nodes| {
        format!(
            " That leaves out {} with keep_on.",
            counted(nodes.into(), "node")
        )
    });
    let today = match rules.already_sleeps {
        true => " The site does that today, so it counts as no saving.",
        false => {
            " If the site does that today, put already_sleeps = true under [power] in the cluster file."
        }
    };
    sleeps
        .then(|| sleep + &cycles.unwrap_or_default() + &kept_on.unwrap_or_default() + today)
        .into_iter()
        .chain(cap)
        .collect()
}
