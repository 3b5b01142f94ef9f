//! What is free on one node, device by device.

use std::cmp::Reverse;

use crate::{Devices, Resources, Slot};

/// One device, in the unit of shares. It is so fine that a share given in MiB loses nothing.
pub(crate) const DEVICE: u64 = 1_000_000_000;

/// What some tasks take of one node.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(crate) struct Load {
    /// Its GPUs are whole ones.
    pub(crate) amounts: Resources,
    /// What they take of each of `devices`.
    pub(crate) share: u64,
    pub(crate) devices: Devices,
}

/// A GPU that tasks share.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub(crate) struct Shared {
    pub(crate) device: u8,
    pub(crate) used: u64,
}

#[derive(Clone, Debug, Default, PartialEq, Eq, Hash)]
pub(crate) struct Space {
    /// Its GPUs are those that no task holds whole, the shared ones included.
    pub(crate) free: Resources,
    /// By device.
    pub(crate) shared: Vec<Shared>,
}

impl Space {
    pub(crate) fn new(free: Resources) -> Space {
        Space {
            free,
            shared: Vec::new(),
        }
    }

    /// The GPUs that nothing uses, in thousandths.
    pub(crate) fn idle_gpus(&self) -> u64 {
        self.free[Slot::GPU].saturating_sub(self.shared.len() as u64 * Resources::WHOLE)
    }

    /// What is left of the shared GPUs, in thousandths.
    pub(crate) fn gpu_remainders(&self) -> u64 {
        self.shared
            .iter()
            .map(|shared| DEVICE - shared.used)
            .sum::<u64>()
            / (DEVICE / Resources::WHOLE)
    }

    /// What a task without shares could take.
    pub(crate) fn unshared(&self) -> Resources {
        self.free.with(Slot::GPU, self.idle_gpus())
    }

    /// All that is free, the remainders of shared GPUs included.
    pub(crate) fn total(&self) -> Resources {
        self.free
            .with(Slot::GPU, self.idle_gpus() + self.gpu_remainders())
    }

    pub(crate) fn is_used_up(&self) -> bool {
        match self.shared[..] {
            [] => self.free.is_used_up(),
            _ => {
                self.unshared().is_used_up()
                    && self.shared.iter().all(|shared| shared.used == DEVICE)
            }
        }
    }

    /// How many idle GPUs could become shared ones.
    pub(crate) fn shareable_gpus(&self) -> u64 {
        (self.idle_gpus() / Resources::WHOLE)
            .min(u64::from(Devices::MOST) - self.shared.len() as u64)
    }

    /// How many tasks fit that each take `share` of `devices` different GPUs, filling the fullest
    /// first.
    pub(crate) fn shares(&self, share: u64, devices: u8) -> u64 {
        // What is free throughout a stretch of time may name more devices than it has.
        if self.free[Slot::GPU] < self.shared.len() as u64 * Resources::WHOLE {
            return 0;
        }
        let begun = self
            .shared
            .iter()
            .map(|shared| (DEVICE - shared.used) / share);
        let fresh = self.shareable_gpus();
        let devices = usize::from(devices);
        if devices == 1 {
            return begun.sum::<u64>() + fresh * (DEVICE / share);
        }
        let mut seats: Vec<u64> = begun.chain((0..fresh).map(|_| DEVICE / share)).collect();
        seats.sort_unstable();
        let mut tasks = 0;
        for first in 0..(seats.len() + 1).saturating_sub(devices) {
            let fewest = seats[first];
            seats[first..first + devices]
                .iter_mut()
                .for_each(|seats| *seats -= fewest);
            tasks += fewest;
        }
        tasks
    }

    /// Takes `load` if it fits, and says whether it did.
    #[must_use]
    pub(crate) fn take(&mut self, load: &Load) -> bool {
        if self.shared.is_empty() && load.devices.is_empty() {
            let fits = self.free.covers(&load.amounts);
            self.free = if fits {
                self.free - load.amounts
            } else {
                self.free
            };
            return fits;
        }
        let opened = load
            .devices
            .iter()
            .filter(|&device| self.find(device).is_err())
            .count();
        let gpus = match load.amounts[Slot::GPU] {
            0 if load.devices.is_empty() => 0,
            whole => whole.saturating_add((self.shared.len() + opened) as u64 * Resources::WHOLE),
        };
        let used = |device| self.find(device).map_or(0, |index| self.shared[index].used);
        if !self.free.covers(&load.amounts.with(Slot::GPU, gpus))
            || load
                .devices
                .iter()
                .any(|device| used(device) + load.share > DEVICE)
        {
            return false;
        }
        self.free = self.free - load.amounts;
        for device in load.devices.iter() {
            match self.find(device) {
                Ok(index) => self.shared[index].used += load.share,
                Err(index) => self.shared.insert(
                    index,
                    Shared {
                        device,
                        used: load.share,
                    },
                ),
            }
        }
        true
    }

    /// Undoes an earlier [`Space::take`].
    pub(crate) fn give_back(&mut self, load: &Load) {
        self.free = self.free + load.amounts;
        if !load.devices.is_empty() {
            self.shared.retain_mut(|shared| {
                shared.used -= if load.devices.contains(shared.device) {
                    load.share
                } else {
                    0
                };
                shared.used > 0
            });
        }
    }

    /// Keeps only what is free in `other` too.
    pub(crate) fn narrow_to(&mut self, other: &Space) {
        self.free = self.free.min(&other.free);
        for shared in &other.shared {
            match self.find(shared.device) {
                Ok(index) => self.shared[index].used = self.shared[index].used.max(shared.used),
                Err(index) => self.shared.insert(index, *shared),
            }
        }
    }

    /// With the devices renumbered fullest first, so that nodes with the same remainders are equal.
    pub(crate) fn anonymous(mut self) -> Space {
        self.shared
            .sort_unstable_by_key(|shared| Reverse(shared.used));
        (0..)
            .zip(&mut self.shared)
            .for_each(|(device, shared)| shared.device = device);
        self
    }

    /// The indices that no shared GPU has, lowest first.
    pub(crate) fn unnamed_devices(&self) -> impl Iterator<Item = u8> + Clone {
        (0..Devices::MOST).filter(|&device| self.find(device).is_err())
    }

    fn find(&self, device: u8) -> Result<usize, usize> {
        self.shared
            .binary_search_by_key(&device, |shared| shared.device)
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    fn gpus(count: u64) -> Resources {
        Resources::default().with(Slot::GPU, count * Resources::WHOLE)
    }

    fn tenths(share: u64, device: u8) -> Load {
        Load {
            amounts: Resources::default(),
            share: share * DEVICE / 10,
            devices: Devices::from_iter([device]),
        }
    }

    #[test]
    fn the_first_sharer_takes_a_whole_gpu_and_the_last_gives_it_back() {
        let mut space = Space::new(gpus(2));
        let whole = Load {
            amounts: gpus(2),
            share: 0,
            devices: Devices::default(),
        };
        assert!(space.take(&tenths(3, 1)) && space.take(&tenths(7, 1)));
        assert!(!space.take(&tenths(1, 1)) && !space.take(&whole));
        space.give_back(&tenths(3, 1));
        assert_eq!((space.idle_gpus(), space.gpu_remainders()), (1000, 300));
        space.give_back(&tenths(7, 1));
        assert!(space.take(&whole) && !space.take(&tenths(1, 0)));
    }

    #[test]
    fn remainders_of_different_devices_do_not_add_up() {
        let mut space = Space::new(gpus(3));
        assert!(space.take(&tenths(6, 0)) && space.take(&tenths(6, 2)));
        let shares = [(5, 1), (4, 1), (4, 2), (5, 2)]
            .map(|(share, devices)| space.shares(share * DEVICE / 10, devices));
        assert_eq!(shares, [2, 4, 1, 0]);
    }
}
