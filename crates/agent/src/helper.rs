//! The helper on a node of a steered Slurm. It does nothing but set the speeds that steering asks for.

use std::fs::File;
use std::io::Read;
use std::os::unix::fs::MetadataExt;
use std::path::{Path, PathBuf};
use std::time::Duration;

use anyhow::{Error, Result, ensure};
use ebbtide_formats::{NodeSettings, SpeedFile};
use ebbtide_protocol::messages::{DeviceSetting, Settings};
use ebbtide_protocol::state_dir::StateDir;
use tokio::sync::watch;

use crate::Machine;
use crate::speeds::Speeds;

const EVERY: Duration = Duration::from_secs(1);

/// Runs until SIGTERM or SIGINT, and then puts all back. `name` is Slurm's for this node.
pub fn follow_speeds(path: PathBuf, name: &str, state: &Path) -> Result<()> {
    let directory = StateDir::open(state, "steer node")?;
    let machine = Machine::detect();
    let mut speeds = Speeds::open(&machine, &directory.path);
    tracing::info!("setting the speeds of {name} by {}", path.display());
    let (sender, latest) = watch::channel(SpeedFile::default());
    // A shared file system may hang, and the speeds must lapse all the same.
    std::thread::spawn(move || read_again_and_again(&path, &sender));
    let follow = async {
        let mut present = NodeSettings::default();
        loop {
            let wanted = settings_of(&latest.borrow(), name);
            if wanted != present {
                let uuids = machine.gpus.iter().map(|gpu| gpu.uuid.as_str());
                speeds.apply(&for_all_devices(wanted, machine.gpus.len()), uuids);
                present = wanted;
            }
            tokio::time::sleep(EVERY).await;
        }
    };
    ebbtide_host::block_on(async {
        let stop = ebbtide_host::termination()?;
        tokio::select! {
            () = follow => unreachable!("it never ends"),
            () = stop => Ok(()),
        }
    })
}

fn settings_of(file: &SpeedFile, name: &str) -> NodeSettings {
    let is_in_force = ebbtide_host::now() < file.until.milliseconds();
    let own = file.nodes.get(name).filter(|_| is_in_force);
    own.copied().unwrap_or_default()
}

fn for_all_devices(settings: NodeSettings, gpus: usize) -> Settings {
    let device = |own: ebbtide_formats::DeviceSetting| DeviceSetting {
        setting: own.setting,
        draw: own.draw,
        frequencies: Vec::new(),
    };
    Settings {
        cores: settings.cores.map(device),
        gpus: settings
            .gpus
            .map_or(Vec::new(), |own| vec![device(own); gpus]),
        reads_often: false,
    }
}

/// Only the first of a run of failures is logged.
fn read_again_and_again(path: &Path, sender: &watch::Sender<SpeedFile>) {
    let mut is_failing = false;
    loop {
        let file = read(path);
        if let Err(error) = &file
            && !is_failing
        {
            tracing::warn!(
                "cannot follow {}: {error:#}; the node runs at full speed",
                path.display()
            );
        }
        is_failing = file.is_err();
        sender.send_replace(file.unwrap_or_default());
        std::thread::sleep(EVERY);
    }
}

fn read(path: &Path) -> Result<SpeedFile> {
    let file = File::open(path)?;
    let folder = std::path::absolute(path)?.with_file_name("");
    let modes = file.metadata()?.mode() | folder.metadata()?.mode();
    ensure!(
        modes & 0o002 == 0,
        "anyone may write to it or to its directory"
    );
    let mut bytes = Vec::new();
    file.take(SpeedFile::MOST_BYTES).read_to_end(&mut bytes)?;
    SpeedFile::read(&bytes).map_err(Error::msg)
}
