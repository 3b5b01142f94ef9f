//! What each run has of this node between its steps: its CPUs and its temporary directory.
//!
//! Each has a file, so that a new agent gives the same CPUs to no other job.

use std::collections::BTreeMap;
use std::fs::{self, DirBuilder, Permissions};
use std::io;
use std::os::unix::fs::{DirBuilderExt, MetadataExt, PermissionsExt};
use std::path::{Path, PathBuf};

use anyhow::{Context, Result, ensure};
use ebbtide_protocol::messages::{Launch, Share, Spec, StepKey, Tenancy};
use ebbtide_protocol::state_dir::StateDir;
use itertools::Itertools;
use prost::Message;

use crate::gpus::Gpus;
use crate::journal;
use crate::processors::{Load, Processors, Wish};

pub(crate) struct Tenants {
    directory: PathBuf,
    pub(crate) machine: Processors,
    /// Whether the machine pretends to be several nodes, whose jobs then all use all its CPUs.
    pub(crate) shares_host: bool,
    /// By the key of their step 0.
    runs: BTreeMap<StepKey, Tenancy>,
    /// The CPUs of the steps that have only some of their job's.
    steps: BTreeMap<StepKey, Vec<u32>>,
}

pub(crate) fn run_of(key: StepKey) -> StepKey {
    StepKey { step: 0, ..key }
}

fn load_of<'a>(lists: impl Iterator<Item = &'a Vec<u32>>) -> Load {
    lists.flatten().copied().counts().into_iter().collect()
}

impl Tenants {
    pub(crate) fn find(state: &StateDir, shares_host: bool) -> Result<Tenants> {
        let directory = state.subdirectory("tenants", 0o700)?;
        let mut runs = BTreeMap::new();
        for entry in fs::read_dir(&directory)? {
            let entry = entry?;
            if let Some(key) = journal::key_of_file(&entry.file_name().to_string_lossy()) {
                let bytes = fs::read(entry.path())?;
                runs.insert(key, Tenancy::decode(&*bytes).unwrap_or_default());
            }
        }
        Ok(Tenants {
            directory,
            machine: Processors::detect(),
            shares_host,
            runs,
            steps: BTreeMap::new(),
        })
    }

    pub(crate) fn iter(&self) -> impl DoubleEndedIterator<Item = (&StepKey, &Tenancy)> {
        self.runs.iter()
    }

    pub(crate) fn get(&self, key: StepKey) -> Option<&Tenancy> {
        self.runs.get(&run_of(key))
    }

    /// Gives the run its CPUs and its directory, unless it has them. `declared` is how many CPUs
    /// the node is said to have.
    pub(crate) fn admit(
        &mut self,
        key: StepKey,
        spec: &Spec,
        share: &Share,
        declared: u32,
        gpus: &Gpus,
    ) -> Result<Tenancy> {
        if let Some(known) = self.get(key).filter(|own| own.share.is_some()) {
            return Ok(known.clone());
        }
        let mut tenancy = Tenancy {
            uid: spec.uid,
            share: Some(share.clone()),
            used: self.machine.ids(),
            temporary_dir: temporary_dir(key, spec).unwrap_or_else(|error| {
                tracing::warn!("job {} gets no TMPDIR of its own: {error:#}", key.job);
                String::new()
            }),
            ..Tenancy::default()
        };
        if !self.shares_host {
            let held = self.choose(spec, share, declared, gpus);
            tenancy.used = held.thinned(spec.cpus_used(share) as usize).ids();
            tenancy.held = held.ids();
        }
        self.save(key, tenancy.clone())?;
        // Any user can fill /tmp, and that must not fail the next one's job.
        if !tenancy.temporary_dir.is_empty()
            && let Err(error) = make_for(Path::new(&tenancy.temporary_dir), spec)
        {
            tracing::warn!("cannot create {}: {error:#}", tenancy.temporary_dir);
            tenancy.temporary_dir.clear();
            self.save(key, tenancy.clone())?;
        }
        Ok(tenancy)
    }

    fn choose(&self, spec: &Spec, share: &Share, declared: u32, gpus: &Gpus) -> Processors {
        let portion = spec.portions.get(share.portion as usize);
        let shape = portion.map_or(spec.shape(), |own| spec.shape_of(own));
        let each_task = (share.cpus / share.tasks.max(1)).max(1) as usize;
        let sockets = shape.anatomy().sockets.max(1) as usize;
        let wish = Wish {
            count: share.cpus as usize,
            near: gpus.cpus_near(&share.gpus),
            most_per_socket: Some(match shape.tasks_per_socket {
                0 => (share.cpus as usize).div_ceil(sockets),
                tasks => tasks as usize * each_task,
            }),
        };
        // A node that is declared with no more CPUs than it has cores counts each core as one.
        let cores = self.machine.cores().count();
        let counted = self.machine.thinned(match declared as usize <= cores {
            true => cores,
            false => usize::MAX,
        });
        counted.choose(&wish, &load_of(self.runs.values().map(|own| &own.held)))
    }

    /// A step that has asked for just its own CPUs gets some that the job's other such steps lack.
    pub(crate) fn cpus_of_step(
        &mut self,
        launch: &Launch,
        tenancy: &Tenancy,
        gpus: &Gpus,
    ) -> Processors {
        let key = launch.key();
        let mut of_job = self.machine.among(&tenancy.used);
        if self.shares_host {
            return of_job;
        }
        let threads = launch.shape().threads_per_core as usize;
        if threads > 0 {
            let needed = launch.own_part().cpus as usize;
            of_job = of_job.thinned(needed.max(threads * of_job.cores().count()));
        }
        if !launch.step().request().is_exact {
            return of_job;
        }
        let wish = Wish {
            count: launch.own_part().cpus as usize,
            near: gpus.cpus_near(&launch.own_part().gpus),
            most_per_socket: None,
        };
        let others = self.steps.range(
            run_of(key)..StepKey {
                step: u32::MAX,
                ..key
            },
        );
        let own = of_job.choose(&wish, &load_of(others.map(|(_, cpus)| cpus)));
        self.note_step(key, own.ids());
        own
    }

    pub(crate) fn note_step(&mut self, key: StepKey, cpus: Vec<u32>) {
        self.steps.insert(key, cpus);
    }

    pub(crate) fn forget_step(&mut self, key: StepKey) {
        self.steps.remove(&key);
    }

    pub(crate) fn save(&mut self, key: StepKey, tenancy: Tenancy) -> Result<()> {
        let path = self.path(key);
        fs::write(&path, tenancy.encode_to_vec())
            .with_context(|| format!("cannot write {}", path.display()))?;
        self.runs.insert(run_of(key), tenancy);
        Ok(())
    }

    /// Its CPUs are free at once. Its files may take long to remove, and its own goes after them.
    pub(crate) fn remove(&mut self, key: StepKey) {
        let Some(tenancy) = self.runs.remove(&run_of(key)) else {
            return;
        };
        let record = self.path(key);
        let directory = PathBuf::from(tenancy.temporary_dir);
        if fs::remove_dir(&directory).is_ok() {
            let _ = fs::remove_file(record);
            return;
        }
        tokio::task::spawn_blocking(move || {
            match fs::remove_dir_all(&directory) {
                Err(error) if error.kind() != io::ErrorKind::NotFound => {
                    tracing::warn!("cannot remove {}: {error}", directory.display());
                }
                _ => {}
            }
            let _ = fs::remove_file(record);
        });
    }

    fn path(&self, key: StepKey) -> PathBuf {
        self.directory.join(journal::file_name(run_of(key)))
    }
}

/// It is the same on all the job's nodes. It lies in a directory of the agent's own, where nobody
/// can have put anything under its name.
fn temporary_dir(key: StepKey, spec: &Spec) -> Result<String> {
    let uid = nix::unistd::geteuid().as_raw();
    let parent = std::env::temp_dir().join(format!("ebbtide-{uid}"));
    if DirBuilder::new().mode(0o700).create(&parent).is_ok() {
        fs::set_permissions(&parent, Permissions::from_mode(0o711))?;
    }
    let found = fs::symlink_metadata(&parent)
        .with_context(|| format!("cannot create {}", parent.display()))?;
    ensure!(
        found.is_dir() && found.uid() == uid && found.mode() & 0o022 == 0,
        "{} is not the agent's alone",
        parent.display()
    );
    // Several clusters on one machine count their jobs alike.
    let name = format!("{}.{}-{:08x}", key.job, key.run, spec.nonce as u32);
    Ok(parent.join(name).to_string_lossy().into())
}

/// Another node of the same machine may have made it.
fn make_for(directory: &Path, spec: &Spec) -> io::Result<()> {
    DirBuilder::new()
        .recursive(true)
        .mode(0o700)
        .create(directory)?;
    match nix::unistd::geteuid().is_root() {
        true => std::os::unix::fs::lchown(directory, Some(spec.uid), Some(spec.gid)),
        false => Ok(()),
    }
}
