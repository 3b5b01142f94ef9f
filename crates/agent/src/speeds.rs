//! Holds the machine's processors and GPUs back, and puts them back as they were.
//!
//! What a knob had is written to a file before the knob is first turned. So the next agent can put
//! it back after a crash.

use std::collections::BTreeMap;
use std::fs;
use std::path::{Path, PathBuf};

use anyhow::{Context, Result};
use ebbtide_protocol::messages::{DeviceSetting, Frequency, Settings};
use nvml_wrapper::enum_wrappers::device::Clock;
use nvml_wrapper::enums::device::GpuLockedClocksSetting;

use crate::Machine;
use crate::meter::number;

/// NVML has no call for a GPU's lowest clock. It takes any that is too low as the lowest.
const LOWEST_GPU_KILOHERTZ: u64 = 200_000;

/// Each GPU goes by its UUID.
#[derive(Clone, Debug, PartialEq, Eq, PartialOrd, Ord)]
enum Knob {
    /// In milliwatts.
    GpuPower(String),
    /// The highest, in MHz, or 0 for no lock.
    GpuClock(String),
    /// Of cpufreq or RAPL.
    File(PathBuf),
}

pub(crate) struct Speeds<'a> {
    machine: &'a Machine,
    record: PathBuf,
    /// What each knob that has been turned had before.
    originals: BTreeMap<Knob, u64>,
}

impl<'a> Speeds<'a> {
    /// Puts back what an earlier agent has left turned.
    pub(crate) fn open(machine: &'a Machine, state: &Path) -> Speeds<'a> {
        let record = state.join("speeds");
        let text = fs::read_to_string(&record).unwrap_or_default();
        let mut lines = text.lines();
        // A reboot has put all back.
        let is_of_this_boot = lines.next() == ebbtide_host::boot_id().ok().as_deref();
        let entries = lines.filter(|_| is_of_this_boot).filter_map(entry_of);
        let mut speeds = Speeds {
            machine,
            record,
            originals: entries.collect(),
        };
        speeds.restore();
        speeds
    }

    pub(crate) fn restore(&mut self) {
        self.turn_to(&BTreeMap::new());
    }

    /// `uuids` are those of the GPUs in the order of the settings.
    pub(crate) fn apply<'g>(&mut self, settings: &Settings, uuids: impl Iterator<Item = &'g str>) {
        let mut wanted = BTreeMap::new();
        if let Some(setting) = settings.cores.as_ref().filter(|own| holds_back(own)) {
            wanted.extend(self.for_cores(setting));
        }
        let of_gpus = settings.gpus.iter().zip(uuids);
        for (setting, uuid) in of_gpus.filter(|(own, _)| holds_back(own)) {
            match self.for_gpu(setting, uuid) {
                Ok(values) => wanted.extend(values),
                Err(error) => tracing::warn!("a GPU cannot be slowed: {error:#}"),
            }
        }
        self.turn_to(&wanted);
    }

    /// By frequency, or where the kernel has no say in that, by each package's power limit.
    fn for_cores(&self, setting: &DeviceSetting) -> Vec<(Knob, u64)> {
        let by_frequency = |policy: PathBuf| {
            let knob = Knob::File(policy.join("scaling_max_freq"));
            let usual = self.original(&knob).ok()?;
            let lowest = number(&policy.join("cpuinfo_min_freq"))?;
            let asked = highest(&setting.frequencies, lowest, usual);
            Some((
                knob,
                share_of(usual, setting.setting).min(asked).max(lowest),
            ))
        };
        let by_power = |zone: PathBuf| {
            let name = fs::read_to_string(zone.join("name")).ok()?;
            let knob = Knob::File(zone.join("constraint_0_power_limit_uw"));
            let usual = self
                .original(&knob)
                .ok()
                .filter(|_| name.starts_with("package"))?;
            Some((knob, share_of(usual, setting.draw)))
        };
        let mut values: Vec<_> = entries(&self.machine.cpufreq, "policy")
            .filter_map(by_frequency)
            .collect();
        if values.is_empty() {
            values.extend(entries(&self.machine.powercap, "intel-rapl:").filter_map(by_power));
        }
        if values.is_empty() {
            tracing::warn!("the processors cannot be slowed, as there is neither cpufreq nor RAPL");
        }
        values
    }

    fn for_gpu(&self, setting: &DeviceSetting, uuid: &str) -> Result<Vec<(Knob, u64)>> {
        let device = self.gpu(uuid)?;
        let mut values = Vec::new();
        if setting.setting < 1.0 {
            let knob = Knob::GpuPower(uuid.into());
            let lowest = device.power_management_limit_constraints()?.min_limit;
            let limit = share_of(self.original(&knob)?, setting.setting).max(lowest.into());
            values.push((knob, limit));
        }
        if !setting.frequencies.is_empty() {
            let most = 1000 * u64::from(device.max_clock_info(Clock::Graphics)?);
            let kilohertz = highest(&setting.frequencies, LOWEST_GPU_KILOHERTZ, most);
            values.push((Knob::GpuClock(uuid.into()), kilohertz / 1000));
        }
        Ok(values)
    }

    /// Every other knob is put back. One that cannot be stays on record.
    fn turn_to(&mut self, wanted: &BTreeMap<Knob, u64>) {
        if wanted.is_empty() && self.originals.is_empty() {
            return;
        }
        if let Err(error) = self.keep_originals(wanted) {
            return tracing::warn!("no speed is set: {error:#}");
        }
        for (knob, original) in self.originals.clone() {
            match self.write(&knob, *wanted.get(&knob).unwrap_or(&original)) {
                Ok(()) if !wanted.contains_key(&knob) => drop(self.originals.remove(&knob)),
                Ok(()) => {}
                Err(error) => tracing::warn!("cannot set {}: {error:#}", line_of(&knob)),
            }
        }
        if let Err(error) = self.save() {
            tracing::warn!("{error:#}");
        }
    }

    fn keep_originals(&mut self, wanted: &BTreeMap<Knob, u64>) -> Result<()> {
        if wanted.is_empty() {
            return Ok(());
        }
        for knob in wanted.keys() {
            self.originals.insert(knob.clone(), self.original(knob)?);
        }
        self.save()
    }

    /// Only a crash of the agent matters, so the file need not reach the disk.
    fn save(&self) -> Result<()> {
        let entries = self
            .originals
            .iter()
            .map(|(knob, value)| format!("{value} {}\n", line_of(knob)));
        let boot = ebbtide_host::boot_id().unwrap_or_default();
        let draft = self.record.with_extension("new");
        fs::write(&draft, format!("{boot}\n{}", entries.collect::<String>()))
            .and_then(|()| fs::rename(&draft, &self.record))
            .with_context(|| format!("cannot write {}", self.record.display()))
    }

    fn original(&self, knob: &Knob) -> Result<u64> {
        match (self.originals.get(knob), knob) {
            (Some(&value), _) => Ok(value),
            (None, Knob::GpuPower(uuid)) => Ok(self.gpu(uuid)?.power_management_limit()?.into()),
            (None, Knob::GpuClock(_)) => Ok(0),
            (None, Knob::File(path)) => {
                number(path).with_context(|| format!("cannot read {}", path.display()))
            }
        }
    }

    fn write(&self, knob: &Knob, value: u64) -> Result<()> {
        match knob {
            Knob::GpuPower(uuid) => self
                .gpu(uuid)?
                .set_power_management_limit(value.try_into()?)?,
            Knob::GpuClock(uuid) if value == 0 => self.gpu(uuid)?.reset_gpu_locked_clocks()?,
            Knob::GpuClock(uuid) => {
                let range = GpuLockedClocksSetting::Numeric {
                    min_clock_mhz: 0,
                    max_clock_mhz: value.try_into()?,
                };
                self.gpu(uuid)?.set_gpu_locked_clocks(range)?
            }
            Knob::File(path) => fs::write(path, value.to_string())?,
        }
        Ok(())
    }

    fn gpu(&self, uuid: &str) -> Result<nvml_wrapper::Device<'a>> {
        let nvml = self.machine.nvml.as_ref().context("there is no NVML")?;
        Ok(nvml.device_by_uuid(uuid)?)
    }
}

impl Drop for Speeds<'_> {
    fn drop(&mut self) {
        self.restore();
    }
}

fn holds_back(setting: &DeviceSetting) -> bool {
    setting.setting < 1.0 || !setting.frequencies.is_empty()
}

fn share_of(value: u64, share: f64) -> u64 {
    (value as f64 * share).round() as u64
}

/// In kHz, within a device's range. Without any it is the top of that.
fn highest(frequencies: &[Frequency], lowest: u64, most: u64) -> u64 {
    let kilohertz = |own: &Frequency| match own.kilohertz {
        0 => lowest + most.saturating_sub(lowest) * u64::from(own.percent) / 100,
        given => given.into(),
    };
    frequencies
        .iter()
        .map(kilohertz)
        .max()
        .unwrap_or(most)
        .max(lowest)
        .min(most)
}

fn entries(directory: &Option<PathBuf>, prefix: &str) -> impl Iterator<Item = PathBuf> {
    let all = directory.iter().flat_map(fs::read_dir).flatten().flatten();
    all.filter(move |own| own.file_name().to_string_lossy().starts_with(prefix))
        .map(|own| own.path())
}

fn line_of(knob: &Knob) -> String {
    match knob {
        Knob::GpuPower(uuid) => format!("power {uuid}"),
        Knob::GpuClock(uuid) => format!("clock {uuid}"),
        Knob::File(path) => format!("file {}", path.display()),
    }
}

fn entry_of(line: &str) -> Option<(Knob, u64)> {
    let (value, knob) = line.split_once(' ')?;
    let knob = match knob.split_once(' ')? {
        ("power", uuid) => Knob::GpuPower(uuid.into()),
        ("clock", uuid) => Knob::GpuClock(uuid.into()),
        (_, path) => Knob::File(path.into()),
    };
    Some((knob, value.parse().ok()?))
}
