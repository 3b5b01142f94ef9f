//! The options about how tasks are started, which `sbatch` and `srun` share: their limits, and any
//! container. The latter are spelled as Pyxis spells them.

use std::collections::HashMap;
use std::path::Path;

use anyhow::{Result, ensure};
use clap::Args;
use ebbtide_host::processes::LIMITS;
use ebbtide_protocol::messages::container::Mount;
use ebbtide_protocol::messages::{Container, Launching};
use nix::sys::resource::getrlimit;

use crate::options::absolute;

#[derive(Args, PartialEq)]
#[group(id = "launching")]
pub(crate) struct Options {
    /// Which of your soft limits the tasks get, like NOFILE,STACK or NONE [default: ALL]
    #[arg(long, value_name = "LIST", num_args = 0..=1, require_equals = true, value_delimiter = ',', value_parser = limit_name)]
    propagate: Vec<String>,
    /// Run in this image: a file, a directory, or [REGISTRY#]NAME[:TAG]
    #[arg(long, value_name = "IMAGE", value_parser = image)]
    container_image: Option<String>,
    /// What it sees of the node's files, like /data:/data:ro,/scratch
    #[arg(long, value_name = "SRC[:DST[:ro]],...", value_delimiter = ',', value_parser = mount)]
    container_mounts: Vec<Mount>,
    /// Where it begins [default: the working directory, which is then mounted]
    #[arg(long, value_name = "DIR")]
    container_workdir: Option<String>,
    /// Variables of yours that replace the image's own
    #[arg(long, value_name = "NAMES", value_delimiter = ',')]
    container_env: Vec<String>,
    /// Mount your home directory [default]
    #[arg(long, overrides_with = "no_container_mount_home")]
    container_mount_home: bool,
    /// Do not
    #[arg(long)]
    no_container_mount_home: bool,
    /// Let it write to its image's files. The changes are lost at its end
    #[arg(long, overrides_with = "container_readonly")]
    container_writable: bool,
    /// Do not [default]
    #[arg(long)]
    container_readonly: bool,
}

fn limit_name(text: &str) -> Result<String, String> {
    let name = text.to_uppercase().replace("RLIMIT_", "");
    let mut known = LIMITS.iter().map(|&(own, _)| own).chain(["ALL", "NONE"]);
    match known.any(|own| own == name) {
        true => Ok(name),
        false => Err(format!(
            "`{}` is not a limit like NOFILE, or ALL or NONE",
            text.escape_debug()
        )),
    }
}

/// A file gets its whole path, since the task may begin elsewhere.
fn image(text: &str) -> Result<String> {
    ensure!(
        !text.is_empty() && !text.starts_with('-'),
        "it needs the name of an image"
    );
    match text.starts_with(['/', '.']) || Path::new(text).is_file() {
        true => absolute(Path::new(text)),
        false => Ok(text.into()),
    }
}

fn mount(text: &str) -> Result<Mount> {
    let mut parts = text.splitn(3, ':');
    let source = absolute(Path::new(parts.next().unwrap_or_default()))?;
    let target = parts
        .next()
        .filter(|own| !own.is_empty())
        .unwrap_or(&source)
        .to_owned();
    ensure!(
        target.starts_with('/'),
        "`{}` must be mounted at a whole path",
        text.escape_debug()
    );
    let mut flags = parts.next().unwrap_or_default().split('+');
    Ok(Mount {
        source,
        target,
        is_read_only: flags.any(|flag| flag == "ro"),
    })
}

impl Options {
    pub(crate) fn launching(&self) -> Result<Launching> {
        Ok(Launching {
            limits: self.limits(),
            container: self.container()?,
            ..Launching::default()
        })
    }

    fn limits(&self) -> HashMap<String, u64> {
        let is_wanted = |name: &str| {
            self.propagate.is_empty()
                || self.propagate.iter().any(|own| own == name || own == "ALL")
        };
        let wanted = LIMITS.into_iter().filter(|(name, _)| is_wanted(name));
        let soft =
            wanted.filter_map(|(name, resource)| Some((name.into(), getrlimit(resource).ok()?.0)));
        soft.collect()
    }

    fn container(&self) -> Result<Option<Container>> {
        let Some(image) = &self.container_image else {
            ensure!(
                self.container_mounts.is_empty(),
                "--container-mounts needs --container-image"
            );
            return Ok(None);
        };
        Ok(Some(Container {
            image: image.clone(),
            mounts: self.container_mounts.clone(),
            work_dir: self.container_workdir.clone().unwrap_or_default(),
            hides_home: self.no_container_mount_home,
            is_writable: self.container_writable,
            variables: self.container_env.clone(),
        }))
    }
}
