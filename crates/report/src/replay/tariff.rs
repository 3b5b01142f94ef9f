//! A tariff in words.

use ebbtide_energy::Rates;

use crate::figures::money;

pub(crate) const NOTHING_TO_GAIN: &str = "The tariff charges the same at every hour and nothing for peak demand, so there is nothing to gain from shifting work.";

/// One sentence for each part that `rates` have.
pub(crate) fn describe(rates: &Rates, currency: &str) -> Vec<String> {
    let times = |multiple: f64, what: &str| match (multiple * 1e6).round() / 1e6 {
        0.0 => None,
        1.0 => Some(what.to_owned()),
        multiple => Some(format!("{multiple} times {what}")),
    };
    let [least, most] =
        [f64::min, f64::max].map(|pick| rates.fixed.iter().copied().reduce(pick).unwrap_or(0.0));
    let fixed = match rates.has_periods() {
        true => Some(format!(
            "{} to {} by weekday and hour",
            money(least, ""),
            money(most, currency)
        )),
        false => (most != 0.0 || !rates.follows_market()).then(|| money(most, currency)),
    };
    let parts = [
        times(rates.market, "the market's price"),
        times(rates.monthly_mean, "the market's mean over the month"),
        fixed,
    ];
    let energy = format!(
        "A MWh costs {}.",
        parts
            .into_iter()
            .flatten()
            .collect::<Vec<_>>()
            .join(", plus ")
    );
    let demand = (rates.demand_charge > 0.0).then(|| {
        format!(
            "Each kW of a month's highest quarter hour costs {}, and a part of a month pays its share. The cluster is \
             taken to be alone on its meter.",
            money(rates.demand_charge, currency)
        )
    });
    [energy]
        .into_iter()
        .chain(demand)
        .chain(cooling(rates))
        .collect()
}

pub(crate) fn cooling(rates: &Rates) -> Option<String> {
    (rates.pue != 1.0).then(|| {
        format!(
            "Energy is that at the meter: {} times what the nodes use.",
            rates.pue
        )
    })
}
