//! Limits, as `sacctmgr` spells them.

use anyhow::{Result, anyhow, bail};
use ebbtide_protocol::messages::Limit;
use ebbtide_protocol::messages::limit::{Measure, Scope};
use ebbtide_site::{self as site, LimitName};
use itertools::Itertools;

use super::load::Unsupported;
use crate::printing::{self, clock};
use crate::values;

fn on_the_wire(measure: site::Measure) -> Measure {
    match measure {
        site::Measure::Jobs => Measure::Jobs,
        site::Measure::Cpus => Measure::Cpus,
        site::Measure::Memory => Measure::Memory,
        site::Measure::Gpus => Measure::Gpus,
        site::Measure::Nodes => Measure::Nodes,
        site::Measure::Submitted => Measure::Submitted,
    }
}

/// A setting that stands for limits of one scope. Without a measure it is a list like
/// `cpu=8,mem=4G`.
#[derive(Clone, Copy)]
pub(crate) struct Setting(Scope, Option<Measure>, bool);

impl Setting {
    /// By a name in any of its spellings, like `MaxJobsPerUser`, `maxjobspu` or `GrpCPUMins`.
    pub(crate) fn named(name: &str) -> Option<Setting> {
        let LimitName {
            scope,
            measure,
            is_timed,
        } = LimitName::parse(name)?;
        let scope = match scope {
            site::Scope::Group => Scope::Group,
            site::Scope::Job => Scope::Job,
            site::Scope::User => Scope::User,
            site::Scope::Account => Scope::Account,
        };
        Some(Setting(scope, measure.map(on_the_wire), is_timed))
    }

    pub(super) fn scope(self) -> Scope {
        self.0
    }

    fn limit(self, measure: Measure, amount: u64) -> Limit {
        Limit {
            scope: self.0.into(),
            measure: measure.into(),
            is_timed: self.2,
            amount,
        }
    }

    /// -1 lifts a limit.
    pub(super) fn apply(self, text: &str, limits: &mut Vec<Limit>) -> Result<()> {
        let mut set = |measure: Measure, text: &str| {
            limits.retain(|own| !own.is_like(self.limit(measure, 0)));
            let amount = match measure {
                _ if text == "-1" => return Ok(()),
                Measure::Jobs if self.2 => {
                    values::limit(text).map(|limit| printing::minutes(limit) as u64)
                }
                Measure::Memory => values::memory(text).map(|bytes| bytes >> 20),
                _ => text
                    .parse()
                    .map_err(|_| format!("`{text}` is not a whole number, or -1 for no limit")),
            };
            amount
                .map(|amount| limits.push(self.limit(measure, amount)))
                .map_err(anyhow::Error::msg)
        };
        if let Some(measure) = self.1 {
            return set(measure, text);
        }
        for entry in text.split(',') {
            let (name, amount) = entry
                .split_once('=')
                .ok_or_else(|| anyhow!("`{entry}` is not like cpu=8"))?;
            match LimitName::RESOURCES
                .iter()
                .find(|(own, _)| own.eq_ignore_ascii_case(name))
            {
                Some(&(_, measure)) => set(on_the_wire(measure), amount)?,
                None => bail!(Unsupported(format!(
                    "a limit on {name} is not supported; there are cpu, gres/gpu, mem and node"
                ))),
            }
        }
        Ok(())
    }

    /// Of like limits, the first stands.
    pub(crate) fn show<'a>(self, limits: impl Iterator<Item = &'a Limit> + Clone) -> String {
        let amount = |measure: Measure| {
            let amount = limits
                .clone()
                .find(|own| own.is_like(self.limit(measure, 0)))?
                .amount;
            Some(match measure {
                Measure::Jobs if self.2 => clock(amount.saturating_mul(60_000) as i64),
                Measure::Memory if !self.2 => printing::memory(amount << 20),
                _ => amount.to_string(),
            })
        };
        match self.1 {
            Some(measure) => amount(measure).unwrap_or_default(),
            None => LimitName::RESOURCES
                .iter()
                .filter_map(|&(name, measure)| {
                    Some(format!("{name}={}", amount(on_the_wire(measure))?))
                })
                .join(","),
        }
    }
}
