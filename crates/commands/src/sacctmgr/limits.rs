//! Limits, as `sacctmgr` spells them.

use anyhow::{Result, anyhow, bail};
use ebbtide_protocol::messages::Limit;
use ebbtide_protocol::messages::limit::{Measure, Scope};
use itertools::Itertools;

use crate::printing::{self, clock};
use crate::values;

const RESOURCES: [(&str, Measure); 4] = [
    ("cpu", Measure::Cpus),
    ("gres/gpu", Measure::Gpus),
    ("mem", Measure::Memory),
    ("node", Measure::Nodes),
];

/// A setting that stands for limits of one scope. Without a measure it is a list like
/// `cpu=8,mem=4G`.
#[derive(Clone, Copy)]
pub(crate) struct Setting(Scope, Option<Measure>, bool);

impl Setting {
    /// By a name in any of its spellings, like `MaxJobsPerUser`, `maxjobspu` or `GrpCPUMins`.
    pub(crate) fn named(name: &str) -> Option<Setting> {
        let name = name.to_lowercase();
        let suffixes = [
            ("peruser", Scope::User),
            ("pu", Scope::User),
            ("peraccount", Scope::Account),
            ("pa", Scope::Account),
            ("perjob", Scope::Job),
        ];
        let given = suffixes
            .into_iter()
            .find_map(|(suffix, scope)| Some((name.strip_suffix(suffix)?, Some(scope))));
        let (stem, scope) = given.unwrap_or((&name, None));
        let (measure, is_timed) = match stem.get(3..)? {
            "jobs" => (Some(Measure::Jobs), false),
            "submit" | "submitjobs" => (Some(Measure::Submitted), false),
            "wall" | "wallduration" => (Some(Measure::Jobs), true),
            "tres" => (None, false),
            "tresmins" => (None, true),
            "cpus" => (Some(Measure::Cpus), false),
            "cpumins" => (Some(Measure::Cpus), true),
            "nodes" => (Some(Measure::Nodes), false),
            "mem" | "memory" => (Some(Measure::Memory), false),
            _ => return None,
        };
        let counts_jobs = matches!(measure, Some(Measure::Jobs | Measure::Submitted)) && !is_timed;
        let scope = match (&stem[..3], scope) {
            ("grp", None) => Scope::Group,
            ("max", None) if counts_jobs => Scope::User,
            ("max", None) => Scope::Job,
            ("max", Some(Scope::Job)) if !counts_jobs => Scope::Job,
            ("max", Some(scope)) if !is_timed && scope != Scope::Job => scope,
            _ => return None,
        };
        Some(Setting(scope, measure, is_timed))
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
            match RESOURCES
                .iter()
                .find(|(own, _)| own.eq_ignore_ascii_case(name))
            {
                Some(&(_, measure)) => set(measure, amount)?,
                None => bail!(
                    "a limit on {name} is not supported; there are cpu, gres/gpu, mem and node"
                ),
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
            None => RESOURCES
                .iter()
                .filter_map(|&(name, measure)| Some(format!("{name}={}", amount(measure)?)))
                .join(","),
        }
    }
}
