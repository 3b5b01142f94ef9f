//! The command line that runs a task in an image, through Apptainer or Podman.
//!
//! The container shares the node's network and shared memory, as MPI needs, and makes no
//! cgroup, so that it stays within the job's.

use std::env;
use std::ffi::{OsStr, OsString};
use std::io::IsTerminal;
use std::path::{Path, PathBuf};

use anyhow::{Context, Result};
use ebbtide_host::find_program;
use ebbtide_protocol::messages::container::Mount;
use ebbtide_protocol::messages::{Container, Vendor, Wrapping};

use super::Variables;

/// It names the program to use, in place of the first of `RUNTIMES` on the job's path.
const CHOICE: &str = "EBBTIDE_CONTAINER_RUNTIME";
const RUNTIMES: [&str; 3] = ["apptainer", "singularity", "podman"];

/// Ranks in different containers may not read each other's memory or descriptors, as MPI libraries
/// would. These leave them files in shared memory.
const WITHOUT_PROCESS_ACCESS: [(&str, &str); 4] = [
    ("OMPI_MCA_btl_vader_single_copy_mechanism", "none"),
    ("OMPI_MCA_smsc", "^cma"),
    ("UCX_POSIX_USE_PROC_LINK", "n"),
    ("UCX_MODULES", "^cma"),
];

/// `variables` become those that the runtime needs.
pub(super) fn command(
    container: &Container,
    wrapping: &Wrapping,
    words: &[OsString],
    variables: &mut Variables,
) -> Result<Vec<OsString>> {
    let runtime = match variables.get(OsStr::new(CHOICE)) {
        Some(chosen) => find_program(chosen)
            .with_context(|| format!("{CHOICE} names no program on this node"))?,
        None => RUNTIMES
            .into_iter()
            .find_map(find_program)
            .context("--container-image needs Apptainer or Podman, and this node has neither")?,
    };
    for (name, value) in WITHOUT_PROCESS_ACCESS {
        variables.entry(name.into()).or_insert(value.into());
    }
    let mut container = container.clone();
    if container.work_dir.is_empty() {
        container.work_dir = env::current_dir()?.to_string_lossy().into();
        let own = container.work_dir.clone();
        mount_as_it_is(&mut container, &own);
    }
    let is_podman = runtime
        .file_name()
        .is_some_and(|name| name.to_string_lossy().contains("podman"));
    let options = match is_podman {
        true => for_podman(container, wrapping, variables)?,
        false => for_apptainer(&container, wrapping, variables),
    };
    let options = options.into_iter().map(OsString::from);
    Ok([runtime.into()]
        .into_iter()
        .chain(options)
        .chain(words.iter().cloned())
        .collect())
}

fn mount_as_it_is(container: &mut Container, path: &str) {
    if path != "/" && container.mounts.iter().all(|own| own.target != path) {
        let mount = Mount {
            source: path.into(),
            target: path.into(),
            is_read_only: false,
        };
        container.mounts.insert(0, mount);
    }
}

fn spell(mount: &Mount) -> String {
    let access = if mount.is_read_only { "ro" } else { "rw" };
    format!("{}:{}:{access}", mount.source, mount.target)
}

/// From Pyxis's `[USER@][REGISTRY#]IMAGE[:TAG]`. The runtime has its own store of logins.
fn reference(image: &str) -> String {
    let name = image.trim_start_matches("docker://");
    match name.split_once('#') {
        Some((registry, name)) => {
            format!("{}/{name}", registry.rsplit('@').next().unwrap_or(registry))
        }
        None => name.into(),
    }
}

fn for_apptainer(
    container: &Container,
    wrapping: &Wrapping,
    variables: &mut Variables,
) -> Vec<String> {
    let mut options = [
        "--silent",
        "exec",
        "--no-eval",
        "--pwd",
        &container.work_dir,
    ]
    .map(String::from)
    .to_vec();
    options.extend(
        container
            .mounts
            .iter()
            .map(|mount| format!("--bind={}", spell(mount))),
    );
    options.extend(container.hides_home.then(|| "--no-home".into()));
    options.extend(container.is_writable.then(|| "--writable-tmpfs".into()));
    match wrapping.vendor() {
        _ if wrapping.gpus.is_empty() => {}
        Vendor::Nvidia => options.push("--nv".into()),
        Vendor::Amd => options.push("--rocm".into()),
        Vendor::Ascend => {}
    }
    for name in &container.variables {
        if let Some(value) = variables.get(OsStr::new(name)).cloned() {
            variables.insert(format!("APPTAINERENV_{name}").into(), value);
        }
    }
    let image = &container.image;
    let names_a_source = image.starts_with('/') || image.contains("://") && !image.contains('#');
    options.push(match names_a_source {
        true => image.clone(),
        false => format!("docker://{}", reference(image)),
    });
    options
}

fn for_podman(
    mut container: Container,
    wrapping: &Wrapping,
    variables: &mut Variables,
) -> Result<Vec<String>> {
    let fixed = "--cgroup-manager=cgroupfs --events-backend=none run --rm --quiet --interactive --env-host \
        --entrypoint= --log-driver=none --cgroups=disabled --network=host --uts=host \
        --security-opt=label=disable";
    let mut options: Vec<String> = fixed.split_whitespace().map(String::from).collect();
    // Podman refuses to share all of it on a host without message queues.
    options.push(match Path::new("/dev/mqueue").exists() {
        true => "--ipc=host".into(),
        false => "--volume=/dev/shm:/dev/shm".into(),
    });
    if !nix::unistd::getuid().is_root() {
        options.push("--userns=keep-id".into());
    }
    let home = variables.get(OsStr::new("HOME")).map(PathBuf::from);
    if let Some(home) = home.filter(|own| own.is_dir() && !container.hides_home) {
        mount_as_it_is(&mut container, &home.to_string_lossy());
    }
    options.push(format!("--workdir={}", container.work_dir));
    options.extend(std::io::stdin().is_terminal().then(|| "--tty".into()));
    options.extend(
        container
            .mounts
            .iter()
            .map(|mount| format!("--volume={}", spell(mount))),
    );
    options.extend(
        container
            .variables
            .iter()
            .map(|name| format!("--env={name}")),
    );
    for gpu in &wrapping.gpus {
        match (gpu.uuid.as_str(), gpu.device.as_str()) {
            ("", "") => {}
            ("", device) => options.push(format!("--device={device}")),
            (uuid, _) => options.push(format!("--device=nvidia.com/gpu={uuid}")),
        }
    }
    if wrapping.vendor() == Vendor::Amd && !wrapping.gpus.is_empty() {
        options.push("--device=/dev/kfd".into());
    }
    if let Some(socket) = variables.get_mut(OsStr::new("PMI_FD")) {
        move_to_third(socket.to_string_lossy().parse()?)?;
        *socket = "3".into();
        options.push("--preserve-fds=1".into());
    }
    let image = &container.image;
    match Path::new(image) {
        path if path.is_absolute() && path.is_dir() => {
            options.extend(["--rootfs".into(), format!("{image}:O")])
        }
        path if path.is_absolute() => options.push(format!("docker-archive:{image}")),
        _ => options.push(reference(image)),
    }
    Ok(options)
}

/// Podman passes on only descriptors that follow the three streams without a gap.
#[allow(unsafe_code, reason = "the descriptor comes by its number")]
fn move_to_third(descriptor: i32) -> nix::Result<()> {
    // SAFETY: the call takes no pointer, and this process has no file open under that number.
    nix::Error::result(unsafe { nix::libc::dup2(descriptor, 3) }).map(drop)
}
