//! The options that tie tasks to cores, memory and GPUs, as Slurm spells them. `srun` checks them,
//! and each node carries them out.

use std::str::FromStr;

use crate::messages::Spread;

/// The highest number of a CPU, a memory node or a GPU, and the most entries of a list.
const MOST: u32 = 8192;

/// One of these options, with whether each task's binding is to be printed.
#[derive(Clone, Debug, Default, PartialEq)]
pub struct Binding<Rule> {
    /// What it binds to.
    pub rule: Rule,
    /// Set by `verbose`.
    pub is_verbose: bool,
}

/// For each task of a node in turn, a set of numbers. The list begins again if it runs out.
pub type Sets = Vec<Vec<u32>>;

/// `--cpu-bind`
#[derive(Clone, Debug, Default, PartialEq)]
pub enum CpuRule {
    /// To threads, cores or sockets if the tasks fill those, and otherwise not at all.
    #[default]
    Automatic,
    /// Every task may use all the step's CPUs.
    None,
    /// To its own threads.
    Threads,
    /// To the cores of those.
    Cores,
    /// To their sockets.
    Sockets,
    /// To their memory nodes.
    MemoryNodes,
    /// To the memory node that has its place among the node's tasks.
    MemoryNodeByRank,
    /// To these CPUs.
    Cpus(Sets),
    /// To the CPUs of these memory nodes.
    CpusOf(Sets),
}

/// `--mem-bind`
#[derive(Clone, Debug, Default, PartialEq)]
pub enum MemoryNodes {
    /// Any.
    #[default]
    Any,
    /// Those of its CPUs.
    Local,
    /// The one that has its place among the node's tasks.
    ByRank,
    /// These.
    Listed(Sets),
}

/// `--mem-bind`
#[derive(Clone, Debug, Default, PartialEq)]
pub struct MemoryRule {
    /// Where a task's memory is.
    pub nodes: MemoryNodes,
    /// Whether it may be elsewhere when those are full.
    pub is_preference: bool,
}

/// `--gpu-bind`. GPUs are numbered among the step's on the node.
#[derive(Clone, Debug, Default, PartialEq)]
pub enum GpuRule {
    /// By `--gpus-per-task`, or else not at all.
    #[default]
    Automatic,
    /// Every task sees all the step's.
    None,
    /// Those that are near its CPUs.
    Closest,
    /// So many of its own.
    PerTask(u32),
    /// One, which so many tasks share.
    Single(u32),
    /// These.
    Listed(Sets),
}

/// How CPUs are taken from sockets, or from cores.
#[derive(Clone, Copy, Debug, Default, PartialEq)]
pub enum Rotation {
    /// One is used up before the next.
    Block,
    /// Each task begins with the next.
    #[default]
    Cyclic,
    /// Each CPU comes from the next.
    FullyCyclic,
}

/// `--distribution`
#[derive(Clone, Copy, Debug, Default, PartialEq)]
pub struct Distribution {
    /// Over the nodes.
    pub nodes: Spread,
    /// Over a node's sockets.
    pub sockets: Rotation,
    /// Over a socket's cores.
    pub cores: Rotation,
}

fn not(text: &str, what: &str) -> String {
    format!("`{}` is not {what}", text.escape_debug())
}

/// Each word of an option, with the list after its colon. A list's own commas part no words.
fn words(text: &str) -> Vec<(String, String)> {
    let mut words = Vec::<(String, String)>::new();
    for part in text
        .to_lowercase()
        .split(',')
        .filter(|part| !part.is_empty())
    {
        let is_number = part
            .chars()
            .all(|own| own.is_ascii_hexdigit() || "x*".contains(own));
        match words.last_mut() {
            Some((_, list)) if is_number && !list.is_empty() => *list += &format!(",{part}"),
            _ => {
                let (word, list) = part.split_once([':', '=']).unwrap_or((part, ""));
                words.push((word.into(), list.into()));
            }
        }
    }
    words
}

/// `read` takes each word that is not about verbosity, and returns whether it knows it.
fn binding<Rule: Default>(
    text: &str,
    example: &str,
    mut read: impl FnMut(&mut Rule, &str, &str) -> Option<()>,
) -> Result<Binding<Rule>, String> {
    let mut own = Binding::<Rule>::default();
    for (word, list) in words(text) {
        match word.as_str() {
            "v" | "verbose" => own.is_verbose = true,
            "q" | "quiet" => own.is_verbose = false,
            word => read(&mut own.rule, word, &list).ok_or_else(|| not(text, example))?,
        }
    }
    Ok(own)
}

/// From a word like `map_cpu` and a list like `0,2*3`, or `mask_cpu` and `0x3,c`.
fn sets(word: &str, list: &str) -> Option<Sets> {
    let mut sets = Vec::new();
    for entry in list.split(',') {
        let (value, times) = entry.split_once('*').unwrap_or((entry, "1"));
        let set = match (word.starts_with("mask"), value.strip_prefix("0x")) {
            (true, digits) => bits(digits.unwrap_or(value))?,
            (false, Some(digits)) => vec![u32::from_str_radix(digits, 16).ok()?],
            (false, None) => vec![value.parse().ok()?],
        };
        let times = times.parse::<u32>().ok().filter(|&times| times > 0)?;
        if set.last().is_none_or(|&last| last >= MOST) || times > MOST - sets.len() as u32 {
            return None;
        }
        sets.extend(std::iter::repeat_n(set, times as usize));
    }
    Some(sets)
}

fn bits(hexadecimal: &str) -> Option<Vec<u32>> {
    let mut bits = Vec::new();
    for (position, digit) in (0..).zip(hexadecimal.chars().rev()) {
        let digit = digit.to_digit(16)?;
        bits.extend(
            (0..4)
                .filter(|bit| digit >> bit & 1 == 1)
                .map(|bit| 4 * position + bit),
        );
    }
    Some(bits)
}

/// Like `0x3c`.
pub fn mask(numbers: &[u32]) -> String {
    let mut digits = vec![
        0;
        numbers
            .iter()
            .max()
            .map_or(1, |&last| last as usize / 4 + 1)
    ];
    for &number in numbers {
        digits[number as usize / 4] |= 1 << (number % 4);
    }
    let digits: String = digits
        .iter()
        .rev()
        .map(|digit| format!("{digit:x}"))
        .collect();
    format!("0x{digits}")
}

impl FromStr for Binding<CpuRule> {
    type Err = String;

    fn from_str(text: &str) -> Result<Self, String> {
        binding(
            text,
            "a binding like cores, verbose,threads or map_cpu:0,2",
            |rule, word, list| {
                *rule = match word {
                    "no" | "none" => CpuRule::None,
                    "rank" | "thread" | "threads" => CpuRule::Threads,
                    "core" | "cores" => CpuRule::Cores,
                    "socket" | "sockets" => CpuRule::Sockets,
                    "ldom" | "ldoms" => CpuRule::MemoryNodes,
                    "rank_ldom" => CpuRule::MemoryNodeByRank,
                    "map_cpu" | "mask_cpu" => CpuRule::Cpus(sets(word, list)?),
                    "map_ldom" | "mask_ldom" => CpuRule::CpusOf(sets(word, list)?),
                    _ => return None,
                };
                Some(())
            },
        )
    }
}

impl FromStr for Binding<MemoryRule> {
    type Err = String;

    fn from_str(text: &str) -> Result<Self, String> {
        binding(
            text,
            "a binding like local or map_mem:0,1",
            |rule: &mut MemoryRule, word, list| {
                match word {
                    "no" | "none" => rule.nodes = MemoryNodes::Any,
                    "local" => rule.nodes = MemoryNodes::Local,
                    "rank" => rule.nodes = MemoryNodes::ByRank,
                    "map_mem" | "mask_mem" => rule.nodes = MemoryNodes::Listed(sets(word, list)?),
                    "p" | "prefer" => rule.is_preference = true,
                    _ => return None,
                }
                Some(())
            },
        )
    }
}

impl FromStr for Binding<GpuRule> {
    type Err = String;

    fn from_str(text: &str) -> Result<Self, String> {
        binding(
            text,
            "a binding like closest, single:1 or map_gpu:0,1",
            |rule, word, list| {
                let count = || list.parse().ok().filter(|count| (1..MOST).contains(count));
                *rule = match word {
                    "none" => GpuRule::None,
                    "closest" => GpuRule::Closest,
                    "per_task" => GpuRule::PerTask(count()?),
                    "single" => GpuRule::Single(count()?),
                    "map" | "mask" | "map_gpu" | "mask_gpu" => GpuRule::Listed(sets(word, list)?),
                    _ => return None,
                };
                Some(())
            },
        )
    }
}

impl FromStr for Distribution {
    type Err = String;

    fn from_str(text: &str) -> Result<Self, String> {
        let fault = || not(text, "a distribution like cyclic, block:block or plane=2");
        let lower = text.to_lowercase();
        let (levels, packing) = match lower.split_once(',') {
            None if lower.ends_with("pack") => ("", lower.as_str()),
            parts => parts.unwrap_or((&lower, "nopack")),
        };
        let mut levels = levels.split(':');
        let mut nodes = Spread::default();
        match levels.next().unwrap_or_default() {
            "" | "*" | "block" => {}
            "cyclic" => nodes.plane = 1,
            "arbitrary" => nodes.follows_list = true,
            other => {
                let size = other
                    .strip_prefix("plane=")
                    .and_then(|size| size.parse().ok());
                nodes.plane = size.filter(|&size| size > 0).ok_or_else(fault)?;
            }
        }
        let mut rotation = |usual| match levels.next() {
            None | Some("" | "*") => Ok(usual),
            Some("block") => Ok(Rotation::Block),
            Some("cyclic") => Ok(Rotation::Cyclic),
            Some("fcyclic") => Ok(Rotation::FullyCyclic),
            Some(_) => Err(fault()),
        };
        let sockets = rotation(Rotation::Cyclic)?;
        let cores = rotation(sockets)?;
        nodes.packs = packing == "pack";
        if levels.next().is_some() || !["pack", "nopack"].contains(&packing) {
            return Err(fault());
        }
        Ok(Distribution {
            nodes,
            sockets,
            cores,
        })
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_list_keeps_its_commas_and_repeats_its_entries() {
        let own: Binding<CpuRule> = "mask_cpu:0x3*2,C0,verbose".parse().unwrap();
        assert_eq!(
            own.rule,
            CpuRule::Cpus(vec![vec![0, 1], vec![0, 1], vec![6, 7]])
        );
        assert!(own.is_verbose);
        assert_eq!(mask(&[0, 1, 6, 7, 8]), "0x1c3");
        for wrong in [
            "map_cpu:",
            "mask_cpu:0",
            "map_cpu:1*99999",
            "map_cpu:99999",
            "cpus",
        ] {
            assert!(wrong.parse::<Binding<CpuRule>>().is_err(), "{wrong}");
        }
    }
}
