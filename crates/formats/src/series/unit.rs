//! The units of prices and of carbon intensity.

use std::fmt;
use std::str::FromStr;

use crate::error::quoted;

/// Signs and small coins, with the currency that they belong to and their worth in it.
const COINS: [(&str, &str, f64); 11] = [
    ("€", "EUR", 1.0),
    ("euro", "EUR", 1.0),
    ("ct", "EUR", 0.01),
    ("cent", "EUR", 0.01),
    ("$", "USD", 1.0),
    ("¢", "USD", 0.01),
    ("£", "GBP", 1.0),
    ("p", "GBP", 0.01),
    ("pence", "GBP", 0.01),
    ("öre", "SEK", 0.01),
    ("rp", "CHF", 0.01),
];

/// Currencies that are recognised in a heading in lower case too, where other words have three letters.
const COMMON_CODES: [&str; 10] = ["eur", "usd", "gbp", "chf", "sek", "nok", "dkk", "pln", "cad", "aud"];

/// Money for energy, like `EUR/MWh` or `p/kWh`.
#[derive(Clone, Debug, PartialEq)]
pub struct PriceUnit {
    label: String,
    currency: String,
    to_per_mwh: f64,
}

impl PriceUnit {
    /// The ISO code of the currency that costs come out in.
    pub fn currency(&self) -> &str {
        &self.currency
    }

    /// A price in this unit, as whole units of the currency for each MWh.
    pub fn per_mwh(&self, price: f64) -> f64 {
        price * self.to_per_mwh
    }

    /// The unit that a heading such as `Price [EUR/MWh]` or `price_ct_per_kwh` names, if it names
    /// an amount of energy. It is an error if the money cannot be made out.
    pub(super) fn from_heading(heading: &str) -> Option<Result<PriceUnit, String>> {
        let (money, energy, per_mwh) = per_energy(heading)?;
        let lower = money.to_lowercase();
        let is_code = COMMON_CODES.contains(&lower.as_str())
            || money.len() == 3 && money.bytes().all(|byte| byte.is_ascii_uppercase());
        let (currency, worth) = match COINS.iter().find(|(sign, ..)| *sign == lower) {
            Some(&(_, currency, worth)) => (currency.to_owned(), worth),
            None if is_code => (money.to_uppercase(), 1.0),
            None => return Some(Err(format!("{} names no known currency", quoted(heading)))),
        };
        let label = format!("{}/{energy}", if worth < 1.0 { &lower } else { &currency });
        Some(Ok(PriceUnit { label, currency, to_per_mwh: worth * per_mwh }))
    }
}

/// The word before the amount of energy that `heading` names, that amount, and how many make a MWh.
fn per_energy(heading: &str) -> Option<(&str, &'static str, f64)> {
    let words = heading.split(|character: char| !character.is_alphabetic() && !"€$£¢".contains(character));
    let mut before = "";
    for word in words.filter(|word| !word.is_empty() && !word.eq_ignore_ascii_case("per")) {
        match word.to_lowercase().as_str() {
            "mwh" | "mwhr" => return Some((before, "MWh", 1.0)),
            "kwh" => return Some((before, "kWh", 1000.0)),
            _ => before = word,
        }
    }
    None
}

/// The unit of European wholesale markets.
impl Default for PriceUnit {
    fn default() -> PriceUnit {
        PriceUnit { label: "EUR/MWh".into(), currency: "EUR".into(), to_per_mwh: 1.0 }
    }
}

impl FromStr for PriceUnit {
    type Err = String;

    fn from_str(text: &str) -> Result<PriceUnit, String> {
        let unit = PriceUnit::from_heading(text).and_then(Result::ok);
        unit.ok_or_else(|| format!("{} is not a unit like EUR/MWh, USD/kWh, ct/kWh or p/kWh", quoted(text)))
    }
}

impl fmt::Display for PriceUnit {
    fn fmt(&self, formatter: &mut fmt::Formatter) -> fmt::Result {
        formatter.write_str(&self.label)
    }
}

/// A mass of CO₂ for energy, like `gCO2eq/kWh`.
#[derive(Clone, Debug, PartialEq)]
pub struct CarbonUnit {
    label: String,
    to_grams_per_kwh: f64,
}

impl CarbonUnit {
    /// An intensity in this unit, as grams for each kWh.
    pub fn grams_per_kwh(&self, intensity: f64) -> f64 {
        intensity * self.to_grams_per_kwh
    }

    /// As [`PriceUnit::from_heading`].
    pub(super) fn from_heading(heading: &str) -> Option<Result<CarbonUnit, String>> {
        const MASSES: [(&str, f64); 5] =
            [("g", 1.0), ("kg", 1e3), ("t", 1e6), ("lb", 453.592_37), ("lbs", 453.592_37)];
        let plain = heading.to_lowercase().replace('₂', "2");
        let gas = if plain.contains("co2e") { "CO2eq" } else { "CO2" };
        let plain = plain.replace("co2eq", " ").replace("co2e", " ").replace("co2", " ");
        let (mass, energy, per_mwh) = per_energy(&plain)?;
        Some(match MASSES.iter().find(|(name, _)| *name == mass) {
            Some((_, grams)) => Ok(CarbonUnit {
                label: format!("{mass}{gas}/{energy}"),
                to_grams_per_kwh: grams * per_mwh / 1000.0,
            }),
            None => Err(format!("{} names no mass like g, kg or lb", quoted(heading))),
        })
    }
}

impl Default for CarbonUnit {
    fn default() -> CarbonUnit {
        CarbonUnit { label: "gCO2eq/kWh".into(), to_grams_per_kwh: 1.0 }
    }
}

impl fmt::Display for CarbonUnit {
    fn fmt(&self, formatter: &mut fmt::Formatter) -> fmt::Result {
        formatter.write_str(&self.label)
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn headings_give_their_unit_and_its_worth() {
        for (heading, label, currency, per_mwh) in [
            ("Price [€/MWh]", "EUR/MWh", "EUR", 1.0),
            ("price_ct_per_kwh", "ct/kWh", "EUR", 10.0),
            ("Unit rate (p/kWh)", "p/kWh", "GBP", 10.0),
            ("JPY/kWh", "JPY/kWh", "JPY", 1000.0),
        ] {
            let unit = PriceUnit::from_heading(heading).unwrap().unwrap();
            assert_eq!(
                (unit.to_string().as_str(), unit.currency(), unit.per_mwh(1.0)),
                (label, currency, per_mwh)
            );
        }
    }

    #[test]
    fn carbon_comes_out_in_grams_for_a_kwh() {
        let grams = ["Intensity gCO₂eq/kWh (LCA)", "co2 [kg/MWh]", "kgCO2e per kWh", "CO2 lbs/MWh"]
            .map(|heading| CarbonUnit::from_heading(heading).unwrap().unwrap().grams_per_kwh(1000.0).round());
        assert_eq!(grams, [1000.0, 1000.0, 1e6, 454.0]);
    }

    #[test]
    fn energy_without_money_is_an_error_and_not_the_default() {
        assert!(PriceUnit::from_heading("price per kWh").unwrap().is_err());
        assert!(PriceUnit::from_heading("Price").is_none());
    }
}
