//! Slurm's options that do nothing here. `docs/reference/slurm-options.md` gives the reasons.

use clap::parser::ValueSource;
use clap::{Arg, ArgAction, ArgMatches};

/// What becomes of one.
#[derive(Clone, Copy, Debug, PartialEq)]
pub(crate) enum Treatment {
    /// It asks for what is always so.
    Holds,
    /// It changes no result, and is accepted with a warning.
    Hint,
    Refused,
}

use Treatment::{Hint, Holds, Refused};

/// The commands, and their options. `=` follows one that takes a value, and `?` one that may. A
/// letter comes before its name.
const TABLE: [(&str, Treatment, &str); 24] = [
    (
        "sbatch srun salloc",
        Hint,
        "acctg-freq= contiguous delay-boot= extra= gres-flags= mcs-label= network= profile= segment= spread-job stepmgr switches= v,verbose",
    ),
    (
        "sbatch srun salloc",
        Refused,
        "bb= bbf= cluster-constraint= container= container-id= S,core-spec= k,no-kill? oom-kill-step? reboot resv-ports? thread-spec=",
    ),
    ("sbatch salloc", Holds, "wait-all-nodes="),
    ("sbatch salloc", Hint, "s,oversubscribe"),
    (
        "sbatch srun",
        Holds,
        "no-container-entrypoint no-container-remap-root",
    ),
    ("sbatch srun", Hint, "container-name="),
    (
        "sbatch srun",
        Refused,
        "container-entrypoint container-remap-root container-save=",
    ),
    ("srun salloc", Refused, "x11?"),
    ("sbatch", Refused, "batch= gid= uid="),
    ("srun", Holds, "X,disable-status quit-on-interrupt"),
    (
        "srun",
        Hint,
        "bcast-exclude= compress? msg-timeout= slurmd-debug= T,threads= treewidth=",
    ),
    ("srun sbcast", Refused, "send-libs?"),
    ("srun", Refused, "Z,no-allocate"),
    ("salloc", Holds, "no-bell"),
    ("squeue sinfo sacct", Holds, "federation local"),
    ("squeue sinfo sacct", Refused, "yaml?"),
    (
        "squeue sinfo sacct scancel sstat sattach sbcast sreport scontrol",
        Hint,
        "v,verbose",
    ),
    (
        "squeue",
        Holds,
        "expand-patterns hide only-job-state sibling",
    ),
    ("sinfo", Holds, "F,future hide noconvert"),
    (
        "sacct",
        Holds,
        "expand-patterns use-local-uid whole-hetjob?",
    ),
    (
        "sacct",
        Refused,
        "x,associations= B,batch-script c,completion env-vars f,file= F,flags=",
    ),
    ("scancel", Holds, "ctld H,hurry"),
    ("scancel", Refused, "sibling="),
    (
        "sbcast",
        Hint,
        "C,compress? exclude= s,size= t,timeout= F,treewidth=",
    ),
];

/// Each with its letter, its name, and what follows that.
fn entries(
    command: &str,
) -> impl Iterator<Item = (Treatment, Option<char>, &'static str, &'static str)> {
    let rows = TABLE
        .into_iter()
        .filter(move |(commands, ..)| commands.split(' ').any(|own| own == command));
    rows.flat_map(|(_, treatment, options)| {
        options.split(' ').map(move |entry| {
            let (letter, rest) = entry.split_once(',').unwrap_or(("", entry));
            let (name, mark) = rest.split_at(rest.trim_end_matches(['=', '?']).len());
            (treatment, letter.chars().next(), name, mark)
        })
    })
}

/// No help lists them.
pub(crate) fn arguments(command: &str) -> impl Iterator<Item = Arg> {
    entries(command).map(|(_, letter, name, mark)| {
        let argument = Arg::new(name).long(name).short(letter).hide(true);
        match mark {
            "=" => argument,
            "?" => argument.num_args(0..=1).require_equals(true),
            _ => argument.action(ArgAction::Count),
        }
    })
}

/// The names of those with this treatment that are on a command line.
pub(crate) fn given(
    command: &str,
    matches: &ArgMatches,
    wanted: Treatment,
) -> impl Iterator<Item = &'static str> {
    let is_given = move |name: &&str| matches.value_source(name) == Some(ValueSource::CommandLine);
    let names = entries(command).filter(move |&(treatment, ..)| treatment == wanted);
    names.map(|(_, _, name, _)| name).filter(is_given)
}

#[cfg(test)]
mod tests {
    use super::*;

    fn listed(subject: &str) -> impl Iterator<Item = &'static str> {
        let lines = include_str!("slurm_options.txt").lines();
        let own = lines.filter_map(move |line| line.strip_prefix(subject)?.strip_prefix(' '));
        own.flat_map(str::split_whitespace)
    }

    #[test]
    fn every_option_of_slurm_is_known_by_its_name_and_its_letter() {
        let mut unknown = Vec::new();
        let mut count = 0;
        for mut command in crate::commands() {
            command.build();
            for entry in listed(command.get_name()) {
                let (letter, name) = entry.split_once(',').unwrap_or(("", entry));
                let has_name = |own: &&Arg| {
                    own.get_long() == Some(name)
                        || own.get_all_aliases().unwrap_or_default().contains(&name)
                };
                let has_letter = |own: &Arg| {
                    letter.chars().all(|letter| {
                        own.get_short() == Some(letter)
                            || own
                                .get_all_short_aliases()
                                .unwrap_or_default()
                                .contains(&letter)
                    })
                };
                count += 1;
                if !command
                    .get_arguments()
                    .find(has_name)
                    .is_some_and(has_letter)
                {
                    unknown.push(format!("{} {entry}", command.get_name()));
                }
            }
        }
        assert!(count > 400 && unknown.is_empty(), "of {count}: {unknown:?}");
    }

    #[test]
    fn every_state_of_slurm_is_known() {
        let unknown = listed("states").filter(|name| crate::values::states(name).is_err());
        assert_eq!(unknown.collect::<Vec<_>>(), [""; 0]);
    }

    #[test]
    fn the_manual_names_every_option_that_is_a_hint_or_is_refused() {
        let page = include_str!("../../../docs/reference/slurm-options.md");
        for command in crate::commands() {
            for (treatment, _, name, _) in entries(command.get_name()) {
                assert!(
                    treatment == Holds || page.contains(&format!("`--{name}`")),
                    "{name}"
                );
            }
        }
    }
}
