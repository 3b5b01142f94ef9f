//! The variables that stand for options. The command line replaces them, and they replace a
//! script's lines.
//!
//! One whose option is not supported is refused like that option. Those that only make Slurm more
//! or less talkative are not listed.

use std::ffi::OsString;

use anyhow::{Context, Result};
use clap::Parser;
use clap::parser::ValueSource;

use crate::arguments;

/// Each variable's name after its prefix, with its option where that is spelled otherwise.
const OF_ANY_COMMAND: &str = "ACCOUNT ACCTG_FREQ BURST_BUFFER=bb CLUSTERS CLUSTER_CONSTRAINT CONSTRAINT CORE_SPEC
    CPU_FREQ_REQ=cpu-freq DELAY_BOOT EXCLUSIVE GPU_BIND GPU_FREQ GPUS_PER_SOCKET GRES GRES_FLAGS HINT MEM_BIND NETWORK NO_KILL OVERCOMMIT
    PARTITION POWER PROFILE QOS REQ_SWITCH=switches RESERVATION SIGNAL SPREAD_JOB THREAD_SPEC THREADS_PER_CORE
    TIMELIMIT=time TRES_BIND USE_MIN_NODES WCKEY";
/// Within a job, srun finds these set to what the job has.
const OF_SIZE: &str = "CPUS_PER_GPU GPUS GPUS_PER_NODE GPUS_PER_TASK MEM_PER_CPU MEM_PER_GPU MEM_PER_NODE=mem TRES_PER_TASK";
const OF_SBATCH: &str =
    "ARRAY_INX=array BATCH CONTAINER DISTRIBUTION ERROR EXPORT GET_USER_ENV IGNORE_PBS INPUT JOB_NAME
    NO_REQUEUE OPEN_MODE OUTPUT REQUEUE WAIT";
const OF_SALLOC: &str = "CONTAINER IMMEDIATE KILL_CMD=kill-command";
const OF_SRUN: &str = "BCAST CPU_BIND EPILOG EXACT EXPORT_ENV=export HOSTFILE=nodefile KILL_BAD_EXIT=kill-on-bad-exit
    LABELIO=label MPI_TYPE=mpi NTASKS_PER_CORE OPEN_MODE OVERLAP PROLOG REMOTE_CWD=chdir RESV_PORTS SRUN_MULTI=multi-prog
    STDERRMODE=error STDINMODE=input STDOUTMODE=output TASK_EPILOG TASK_PROLOG UNBUFFEREDIO=unbuffered WAIT WORKING_DIR=chdir";
const OF_SRUN_ALONE: &str = "CONTAINER CPUS_PER_TASK ERROR EXPORT_ENV=export INPUT OUTPUT";
const OF_PYXIS: &str = "CONTAINER_ENV CONTAINER_IMAGE CONTAINER_MOUNTS CONTAINER_WORKDIR";
const OF_A_NEW_JOB: &str =
    "CPUS_PER_TASK DEPENDENCY DISTRIBUTION JOB_NAME NNODES=nodes JOB_NUM_NODES=nodes NPROCS=ntasks NTASKS
    NTASKS_PER_GPU NTASKS_PER_NODE";
/// An option on the command line also sets aside the variables of those that it conflicts with.
const RIVALS: [&[&str]; 7] = [
    &[
        "hint",
        "threads-per-core",
        "ntasks-per-core",
        "extra-node-info",
    ],
    &["nodelist", "nodefile"],
    &["mem", "mem-per-cpu", "mem-per-gpu"],
    &["cpus-per-task", "cpus-per-gpu"],
    &["requeue", "no-requeue"],
    &["user", "me"],
    &["Format", "format", "long", "start", "steps"],
];
const NOT_WITH_A_TERMINAL: [&str; 4] = ["label", "output", "error", "input"];

/// Lists of variables, each with its prefix.
pub(crate) type Table = [(&'static str, &'static str)];

pub(crate) const SBATCH: &Table = &[
    ("SLURM_", "CLUSTERS HINT HOSTFILE=nodefile"),
    ("SBATCH_", OF_ANY_COMMAND),
    ("SBATCH_", OF_SIZE),
    ("SBATCH_", OF_SBATCH),
];
pub(crate) const SALLOC: &Table = &[
    ("SLURM_", "CLUSTERS HINT HOSTFILE=nodefile"),
    ("SALLOC_", OF_ANY_COMMAND),
    ("SALLOC_", OF_SIZE),
    ("SALLOC_", OF_SALLOC),
];
pub(crate) const SRUN_IN_A_JOB: &Table = &[
    ("SLURM_", OF_ANY_COMMAND),
    ("SLURM_", OF_SRUN),
    ("PYXIS_", OF_PYXIS),
    ("SLURM_", "STEP_GRES=gres"),
    ("SRUN_", OF_SRUN_ALONE),
];
pub(crate) const SCANCEL: &Table = &[(
    "SCANCEL_",
    "ACCOUNT BATCH FULL INTERACTIVE NAME PARTITION QOS STATE USER WCKEY",
)];
pub(crate) const SINFO: &Table = &[("SINFO_", "ALL PARTITION")];
pub(crate) const SQUEUE: &Table = &[(
    "SQUEUE_",
    "ACCOUNT ALL ARRAY FORMAT2=Format LICENSES NAMES=name PARTITION QOS STATES USERS=user",
)];
pub(crate) const SRUN: &Table = &[
    ("SLURM_", OF_ANY_COMMAND),
    ("SLURM_", OF_SIZE),
    ("SLURM_", OF_A_NEW_JOB),
    ("PYXIS_", OF_PYXIS),
    ("SLURM_", OF_SRUN),
    ("SRUN_", OF_SRUN_ALONE),
];

/// The command line, after the options that the environment stands for.
pub(crate) fn before<T: Parser>(table: &Table, words: &[OsString]) -> Result<Vec<OsString>> {
    let mut command = arguments::command::<T>();
    let given = arguments::matches_of(&mut command, words)?;
    let argument = |option: &str| {
        command
            .get_arguments()
            .find(|argument| argument.get_long() == Some(option))
    };
    let is_given = |option: &str| {
        argument(option).is_some_and(|own| {
            given.value_source(own.get_id().as_str()) == Some(ValueSource::CommandLine)
        })
    };
    let mut options = Vec::new();
    for (prefix, entry) in table
        .iter()
        .flat_map(|&(prefix, list)| list.split_whitespace().map(move |entry| (prefix, entry)))
    {
        let (name, option) = match entry.split_once('=') {
            Some((name, option)) => (name, option.into()),
            None => (entry, entry.to_lowercase().replace('_', "-")),
        };
        let name = format!("{prefix}{name}");
        let Some(value) = std::env::var_os(&name) else {
            continue;
        };
        let rivals = RIVALS
            .into_iter()
            .find(|rivals| rivals.contains(&option.as_str()))
            .unwrap_or_default();
        let yields_to_terminal = NOT_WITH_A_TERMINAL.contains(&option.as_str()) && is_given("pty");
        if is_given(&option) || rivals.iter().any(|rival| is_given(rival)) || yields_to_terminal {
            continue;
        }
        let is_flag = option == "exclusive"
            || argument(&option).is_none_or(|own| !own.get_action().takes_values());
        if value.is_empty() && argument(&option).is_none() {
            continue;
        }
        let Some(word) = spell(&option, is_flag, value) else {
            continue;
        };
        let unknown = || anyhow::anyhow!("the option --{option} is not supported");
        let checked = argument(&option)
            .ok_or_else(unknown)
            .and_then(|_| arguments::matches::<T>(&[std::slice::from_ref(&word), words].concat()));
        checked.with_context(|| format!("the variable {name}"))?;
        options.push(word);
    }
    Ok([&options, words].concat())
}

/// `None` for a value that turns the option off.
fn spell(option: &str, is_flag: bool, value: OsString) -> Option<OsString> {
    let text = value.to_string_lossy().to_lowercase();
    let value = match (option, text.as_str()) {
        (_, "0" | "no" | "false" | "f") if is_flag => return None,
        (_, "yes" | "true" | "t") if is_flag => return Some(format!("--{option}").into()),
        (_, "") | ("exclusive", "exclusive") if is_flag => {
            return Some(format!("--{option}").into());
        }
        _ if is_flag && text.parse::<u32>().is_ok() => return Some(format!("--{option}").into()),
        (_, "") => return None,
        ("open-mode", "a") => "append".into(),
        ("open-mode", "t") => "truncate".into(),
        _ => value,
    };
    Some(OsString::from_iter([format!("--{option}=").into(), value]))
}
