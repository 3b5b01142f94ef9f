//! The `[tariff]` section: what the site pays, if not the bare market price.

use ebbtide_energy::Rates;
use serde::Deserialize;
use toml::Spanned;

use super::Builder;
use super::week::{Days, Hours};
use crate::error::quoted;
use crate::scalars::{Amount, number};
use crate::{ClusterFile, Error, PriceSeries, PriceUnit};

#[derive(Deserialize)]
#[serde(deny_unknown_fields)]
pub(super) struct Section {
    unit: Option<Spanned<String>>,
    price: Option<Price>,
    multiplier: Option<Spanned<Amount>>,
    surcharge: Option<Price>,
    monthly_mean: Option<Spanned<Share>>,
    hedge: Option<Spanned<Hedge>>,
    demand_charge: Option<Amount>,
    pue: Option<Spanned<f64>>,
    #[serde(default)]
    periods: Vec<Spanned<Period>>,
}

#[derive(Deserialize)]
#[serde(deny_unknown_fields)]
struct Hedge {
    share: Share,
    price: Price,
}

#[derive(Deserialize)]
#[serde(deny_unknown_fields)]
struct Period {
    days: Option<Days>,
    hours: Option<Hours>,
    price: Option<Price>,
    surcharge: Option<Price>,
}

/// It may be negative, as a rebate is.
#[derive(Clone, Copy, Deserialize)]
#[serde(try_from = "toml::Value")]
struct Price(f64);

impl TryFrom<toml::Value> for Price {
    type Error = String;

    fn try_from(value: toml::Value) -> Result<Price, String> {
        let price = number(&value).filter(|price| price.abs() < 1e9).map(Price);
        price.ok_or_else(|| {
            format!(
                "{} is not a price like 95.2, in the tariff's unit",
                quoted(value.to_string())
            )
        })
    }
}

#[derive(Clone, Copy, Deserialize)]
#[serde(try_from = "f64")]
struct Share(f64);

impl TryFrom<f64> for Share {
    type Error = String;

    fn try_from(share: f64) -> Result<Share, String> {
        (0.0..=1.0)
            .contains(&share)
            .then_some(Share(share))
            .ok_or_else(|| format!("{share} is not a share from 0 to 1"))
    }
}

impl Builder<'_> {
    /// With the currency of its amounts, if it has any.
    pub(super) fn tariff(
        &self,
        section: &Spanned<Section>,
    ) -> Result<(Rates, Option<String>), Error> {
        let place = section.span();
        let tariff = section.get_ref();
        let unit: Option<PriceUnit> = self.word(&tariff.unit, "unit like EUR/MWh or ct/kWh")?;
        let has_amounts = tariff.price.or(tariff.surcharge).is_some()
            || tariff.hedge.is_some()
            || tariff.demand_charge.is_some()
            || !tariff.periods.is_empty();
        if has_amounts && unit.is_none() {
            return Err(self.error(
                place,
                "the tariff's prices need a unit; add a line like unit = \"EUR/MWh\"",
            ));
        }
        let of_market = tariff
            .multiplier
            .as_ref()
            .map(Spanned::span)
            .or(tariff.monthly_mean.as_ref().map(Spanned::span));
        if let Some(place) = of_market
            && tariff.price.is_some()
        {
            return Err(self.error(
                place,
                "this applies to the market's price, but the tariff has a price of its own",
            ));
        }
        let (hedged, hedge_price) = tariff.hedge.as_ref().map_or((0.0, 0.0), |hedge| {
            (hedge.get_ref().share.0, hedge.get_ref().price.0)
        });
        let averaged = tariff
            .monthly_mean
            .as_ref()
            .map_or(0.0, |share| share.get_ref().0);
        // Shares such as 0.7 and 0.3 leave a rounding error, which is no exposure to the market.
        let exposed = match 1.0 - hedged - averaged {
            ..-1e-9 => {
                return Err(self.error(
                    place,
                    "the hedged share and monthly_mean add up to more than 1",
                ));
            }
            ..1e-9 => 0.0,
            rest => rest,
        };
        let mut rates = Rates::default();
        if let Some(pue) = &tariff.pue {
            rates.pue = *pue.get_ref();
            if !(1.0..=10.0).contains(&rates.pue) {
                return Err(self.error(
                    pue.span(),
                    "pue is the site's energy over that of its nodes, from 1 to 10",
                ));
            }
        }
        let multiplier = tariff
            .multiplier
            .as_ref()
            .map_or(1.0, |multiplier| multiplier.get_ref().0);
        let multiplier = if tariff.price.is_some() {
            0.0
        } else {
            multiplier
        };
        rates.market = multiplier * exposed;
        rates.monthly_mean = multiplier * averaged;
        rates.demand_charge = tariff.demand_charge.map_or(0.0, |charge| charge.0);
        let amount = |period: Option<&Period>| {
            let or_zero = |price: Option<Price>| price.map_or(0.0, |price| price.0);
            let own = or_zero(period.and_then(|period| period.price).or(tariff.price));
            let surcharge = or_zero(
                period
                    .and_then(|period| period.surcharge)
                    .or(tariff.surcharge),
            );
            unit.as_ref().map_or(0.0, |unit| {
                unit.per_mwh(exposed * own + hedged * hedge_price + surcharge)
            })
        };
        self.check_periods(tariff)?;
        let week = self.week(&tariff.periods, |period| (&period.days, &period.hours))?;
        rates.fixed = week.into_iter().map(amount).collect();
        if rates.fixed.iter().all(|&amount| amount == rates.fixed[0]) {
            rates.fixed.truncate(1);
        }
        if tariff.price.is_none() && rates.fixed == [0.0] && !rates.follows_market() {
            return Err(self.error(place, "this tariff leaves electricity without a price"));
        }
        Ok((rates, unit.map(|unit| unit.currency().into())))
    }

    fn check_periods(&self, tariff: &Section) -> Result<(), Error> {
        for entry in &tariff.periods {
            let period = entry.get_ref();
            let fault = |cause: &str| Err(self.error(entry.span(), cause));
            match (period.price, period.surcharge) {
                (None, None) => return fault("a period needs a price or a surcharge"),
                (Some(_), _) if tariff.price.is_none() => {
                    return fault(
                        "a period's price needs a price in [tariff] for all other times; on the market's price, give a surcharge",
                    );
                }
                _ => {}
            }
        }
        Ok(())
    }
}

impl ClusterFile {
    /// Fails if `prices` are in another currency than the tariff.
    pub fn check_currency(&self, prices: &PriceSeries) -> Result<(), Error> {
        match self
            .currency
            .as_deref()
            .filter(|&own| own != prices.unit.currency())
        {
            Some(own) => {
                let cause = format!(
                    "the prices are in {}, but the cluster's tariff is in {own}; currencies are never converted",
                    prices.unit
                );
                Err(Error::at(&prices.file, prices.first_line, cause))
            }
            None => Ok(()),
        }
    }
}
