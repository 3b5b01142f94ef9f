//! The names that `sacctmgr` has for limits.

use super::model::{Measure, Scope};

/// A setting that stands for limits of one scope.
#[derive(Clone, Copy, Debug)]
pub struct LimitName {
    /// Whose jobs count together.
    pub scope: Scope,
    /// Without one, its value is a list like `cpu=8,mem=4G`.
    pub measure: Option<Measure>,
    /// Whether that counts times minutes.
    pub is_timed: bool,
}

impl LimitName {
    /// What such a list may have.
    pub const RESOURCES: [(&str, Measure); 4] = [
        ("cpu", Measure::Cpus),
        ("gres/gpu", Measure::Gpus),
        ("mem", Measure::Memory),
        ("node", Measure::Nodes),
    ];

    /// From any of its spellings, like `MaxJobsPerUser`, `maxjobspu` or `GrpCPUMins`.
    pub fn parse(name: &str) -> Option<LimitName> {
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
        Some(LimitName {
            scope,
            measure,
            is_timed,
        })
    }
}
