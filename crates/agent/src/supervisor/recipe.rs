//! What each task of a step runs, with which variables, and where.

use std::ffi::{OsStr, OsString};
use std::fs::OpenOptions;
use std::io;
use std::os::unix::ffi::OsStrExt;
use std::os::unix::process::CommandExt;
use std::path::PathBuf;
use std::process::Command;

use anyhow::{Context, Result};
use ebbtide_host::processes::LIMITS;
use ebbtide_protocol::binding::{CpuRule, mask};
use ebbtide_protocol::environment::Environment;
use ebbtide_protocol::messages::container::Mount;
use ebbtide_protocol::messages::{Confinement, Launch, Launching, Payload, Program, Wrapping};
use itertools::Itertools;
use prost::Message;

use super::mpi::Contact;
use super::owner::Entry;
use super::placement::{Place, Placement};
use crate::wrapper;

pub(super) struct Recipe<'a> {
    launch: &'a Launch,
    confinement: &'a Confinement,
    arguments: &'a [Vec<u8>],
    script: Option<PathBuf>,
    placement: Placement,
    pub(super) launching: Launching,
    /// What all the tasks have in common.
    pub(super) environment: Environment,
}

impl<'a> Recipe<'a> {
    pub(super) fn of(
        launch: &'a Launch,
        payload: &'a Payload,
        script: Option<PathBuf>,
        confinement: &'a Confinement,
    ) -> Result<Recipe<'a>> {
        let launching = Launching::decode(&*payload.launching)?;
        let placement = Placement::of(launch, &launching, confinement)?;
        let program = launching.programs.get(launch.own_part().component as usize);
        let variables = program
            .map(|own| &own.environment)
            .filter(|own| !own.is_empty());
        let mut environment = Environment::inherit(variables.unwrap_or(&payload.environment));
        environment.describe_launch(launch, &launching);
        environment.use_temporary(&confinement.temporary_dir);
        // The wrapper does so once it has the login's path.
        if !launching.logs_in {
            environment.use_state(&confinement.state_dir);
        }
        if script.is_none() && !launch.key().is_hook() {
            describe_binding(&placement, &mut environment);
        }
        Ok(Recipe {
            launch,
            confinement,
            arguments: &payload.arguments,
            script,
            placement,
            launching,
            environment,
        })
    }

    /// For any process of the step.
    pub(super) fn entry(&self, environment: &Environment) -> Result<Entry> {
        let files = self.confinement.cgroup_files.iter();
        let cgroups = files.map(|file| OpenOptions::new().write(true).open(file));
        Ok(Entry {
            environment: environment.entries().context("a variable holds a NUL")?,
            cgroups: cgroups
                .collect::<io::Result<_>>()
                .context("cannot enter the job's cgroup")?,
            ..Entry::default()
        })
    }

    pub(super) fn task(
        &self,
        rank: u32,
        local_rank: usize,
        contact: Contact,
    ) -> Result<(Command, Entry)> {
        let place = self.placement.places[local_rank].clone();
        let mut environment = self.environment.clone();
        environment.describe_task(rank, local_rank, &place.gpus, self.confinement);
        contact.describe(&mut environment);
        let words = self.words(rank)?;
        let mut command = match self.wrapping(&place) {
            None => Command::new(words.first().context("the step has no command")?),
            Some(wrapping) => {
                environment.set(wrapper::VARIABLE, hex::encode(wrapping.encode_to_vec()));
                let mut command = Command::new("/proc/self/exe");
                command
                    .arg0("ebbtide")
                    .arg(wrapper::WORD)
                    .args(words.first());
                command
            }
        };
        command.args(words.iter().skip(1));
        let limit = |(name, resource)| Some((resource, *self.launching.limits.get(name)?));
        let entry = Entry {
            inherited: contact.socket.into_iter().collect(),
            limits: LIMITS.into_iter().filter_map(limit).collect(),
            announcements: self.announcements(rank, local_rank, &place),
            place,
            ..self.entry(&environment)?
        };
        Ok((command, entry))
    }

    fn words(&self, rank: u32) -> Result<Vec<OsString>> {
        let text = |word: &Vec<u8>| OsStr::from_bytes(word).to_owned();
        let programs = &self.launching.programs;
        let Some(first) = programs.first() else {
            let script = self.script.iter().map(OsString::from);
            return Ok(script.chain(self.arguments.iter().map(text)).collect());
        };
        if first.ranks.is_none() {
            let own = programs.get(self.launch.own_part().component as usize);
            return Ok(own
                .iter()
                .flat_map(|own| &own.arguments)
                .map(text)
                .collect());
        }
        let (program, offset) = program_of(programs, rank)
            .with_context(|| format!("No executable program specified for task {rank}"))?;
        let filled = |word: &Vec<u8>| {
            let word = String::from_utf8_lossy(word);
            word.replace("%t", &rank.to_string())
                .replace("%o", &offset.to_string())
                .into()
        };
        Ok(program.arguments.iter().map(filled).collect())
    }

    /// `None` if the task's process has nothing to do before its command.
    fn wrapping(&self, place: &Place) -> Option<Wrapping> {
        let mut own = Launching {
            container: self.launching.container.clone(),
            logs_in: self.launching.logs_in,
            task_prolog: self.launching.task_prolog.clone(),
            task_epilog: self.launching.task_epilog.clone(),
            ..Launching::default()
        };
        if own == Launching::default() {
            return None;
        }
        if let Some(container) = &mut own.container {
            let script = self
                .script
                .iter()
                .map(|path| path.to_string_lossy().into_owned());
            let needed = script.chain([self.confinement.temporary_dir.clone()]);
            container
                .mounts
                .extend(needed.filter(|path| !path.is_empty()).map(|path| Mount {
                    source: path.clone(),
                    target: path,
                    is_read_only: false,
                }));
        }
        let known = |&gpu: &u32| self.confinement.gpus.get(gpu as usize).cloned();
        Some(Wrapping {
            launching: Some(own),
            gpus: place.gpus.iter().filter_map(known).collect(),
            vendor: self.confinement.vendor,
            state_dir: self.confinement.state_dir.clone(),
        })
    }

    fn announcements(&self, rank: u32, local_rank: usize, place: &Place) -> Vec<(String, String)> {
        let node = &self.launch.own_part().node;
        let Placement {
            cpus, memory, gpus, ..
        } = &self.placement;
        let kinds = [
            (
                "cpu",
                cpus.is_verbose,
                cpus.rule != CpuRule::None,
                &place.cpus,
            ),
            (
                "mem",
                memory.is_verbose,
                !place.memory_nodes.is_empty(),
                &place.memory_nodes,
            ),
            (
                "gpu",
                gpus.is_verbose,
                place.gpus != self.launch.own_part().gpus,
                &place.gpus,
            ),
        ];
        let line = |(what, _, is_bound, numbers): (_, _, bool, &Vec<u32>)| {
            let (kind, done) = if is_bound {
                ("MASK", " set")
            } else {
                ("NONE", "")
            };
            (
                format!("{what}-bind={kind} - {node}, task {rank:2} {local_rank:2}"),
                format!("mask {}{done}", mask(numbers)),
            )
        };
        kinds
            .into_iter()
            .filter(|&(_, is_verbose, ..)| is_verbose)
            .map(line)
            .collect()
    }
}

/// The first that names the rank, and the rank's position among those that it runs.
fn program_of(programs: &[Program], rank: u32) -> Option<(&Program, usize)> {
    let first_naming = |rank: u32| {
        programs.iter().position(|program| {
            let mut ranges = program.ranks.iter().flat_map(|own| &own.ranges);
            ranges.any(|range| (range.first..=range.last).contains(&rank))
        })
    };
    let own = first_naming(rank)?;
    let earlier = (0..rank).filter(|&other| first_naming(other) == Some(own));
    Some((&programs[own], earlier.count()))
}

/// By these an MPI library knows not to bind its ranks again.
fn describe_binding(placement: &Placement, environment: &mut Environment) {
    let is_bound = placement.cpus.rule != CpuRule::None;
    let masks = placement
        .places
        .iter()
        .filter(|_| is_bound)
        .map(|own| mask(&own.cpus))
        .join(",");
    let verbosity = if placement.cpus.is_verbose {
        "verbose"
    } else {
        "quiet"
    };
    environment.set(
        "SLURM_CPU_BIND_TYPE",
        if is_bound { "mask_cpu:" } else { "none" },
    );
    environment.set("SLURM_CPU_BIND_LIST", masks);
    environment.set("SLURM_CPU_BIND_VERBOSE", verbosity);
}
