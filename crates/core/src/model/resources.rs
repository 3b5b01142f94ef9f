//! Resource vectors, and the names of their slots.

use std::array;
use std::iter::Sum;
use std::ops::{Add, Index, IndexMut, Sub};

const SLOTS: usize = 12;
const FIXED_SLOTS: usize = 3;

/// A position in every [`Resources`] of one cluster.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Hash)]
pub struct Slot(u8);

impl Slot {
    /// Counted in thousandths of a core.
    pub const CPU: Slot = Slot(0);
    /// Counted in bytes.
    pub const MEMORY: Slot = Slot(1);
    /// Counted in thousandths of a device, as every further resource is in thousandths of one.
    pub const GPU: Slot = Slot(2);

    pub(crate) fn all() -> impl Iterator<Item = Slot> {
        (0..SLOTS as u8).map(Slot)
    }

    pub(crate) fn index(self) -> usize {
        self.0.into()
    }
}

/// An amount of each resource: a node's capacity, what is free on it, or a task's request.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Hash)]
pub struct Resources([u64; SLOTS]);

impl Resources {
    /// One whole core or GPU.
    pub const WHOLE: u64 = 1000;
    /// A capacity that no request reduces.
    pub const UNLIMITED: u64 = u64::MAX;

    /// This many whole cores, and nothing else.
    pub fn cores(cores: u64) -> Resources {
        Resources::default().with(Slot::CPU, cores.saturating_mul(Resources::WHOLE))
    }

    /// The same, but with `amount` in `slot`.
    pub fn with(mut self, slot: Slot, amount: u64) -> Resources {
        self[slot] = amount;
        self
    }

    /// How many times `request` fits. Every question of room comes down to this division.
    #[inline]
    pub fn holds(&self, request: &Resources) -> u64 {
        // Most requests leave all but the fixed slots empty, which one sweep without branches finds
        // out.
        let (fixed, further) = request.0.split_at(FIXED_SLOTS);
        let fewest = fewest_fitting(&self.0, fixed);
        match further.iter().fold(0, |any, wanted| any | wanted) {
            0 => fewest,
            _ => fewest.min(fewest_fitting(&self.0[FIXED_SLOTS..], further)),
        }
    }

    /// Whether `request` fits at all.
    pub(crate) fn covers(&self, request: &Resources) -> bool {
        self.0
            .iter()
            .zip(&request.0)
            .all(|(free, wanted)| free >= wanted)
    }

    /// The largest share of `whole` that any one resource takes.
    pub fn dominant_share(&self, whole: &Resources) -> f64 {
        let limited = self
            .0
            .iter()
            .zip(whole.0)
            .filter(|(_, all)| (1..Resources::UNLIMITED).contains(all));
        limited
            .map(|(&part, all)| part as f64 / all as f64)
            .fold(0.0, f64::max)
    }

    /// The sum of `count` of these.
    pub fn times(&self, count: u32) -> Resources {
        Resources(self.0.map(|amount| amount.saturating_mul(count.into())))
    }

    /// Whether nothing is left of any resource that is limited.
    pub(crate) fn is_used_up(&self) -> bool {
        self.0
            .iter()
            .all(|&amount| amount == 0 || amount == Resources::UNLIMITED)
    }

    /// The slots that are not zero.
    pub(crate) fn slots(&self) -> impl Iterator<Item = Slot> {
        Slot::all().filter(|&slot| self[slot] > 0)
    }

    /// The same amount in every slot.
    pub fn all(amount: u64) -> Resources {
        Resources([amount; SLOTS])
    }

    pub(crate) fn max(&self, other: &Resources) -> Resources {
        Resources(array::from_fn(|slot| self.0[slot].max(other.0[slot])))
    }

    pub(crate) fn min(&self, other: &Resources) -> Resources {
        Resources(array::from_fn(|slot| self.0[slot].min(other.0[slot])))
    }
}

#[inline]
fn fewest_fitting(free: &[u64], request: &[u64]) -> u64 {
    let mut fewest = u64::MAX;
    for (&free, &wanted) in free.iter().zip(request) {
        if free < wanted {
            return 0;
        }
        if wanted > 0 && free != Resources::UNLIMITED {
            fewest = fewest.min(free / wanted);
        }
    }
    fewest
}

impl Sum for Resources {
    fn sum<I: Iterator<Item = Resources>>(amounts: I) -> Resources {
        amounts.fold(Resources::default(), Resources::add)
    }
}

impl Add for Resources {
    type Output = Resources;

    fn add(self, other: Resources) -> Resources {
        Resources(array::from_fn(|slot| {
            self.0[slot].saturating_add(other.0[slot])
        }))
    }
}

/// Stops at zero, and leaves an unlimited amount unlimited.
impl Sub for Resources {
    type Output = Resources;

    fn sub(self, other: Resources) -> Resources {
        Resources(array::from_fn(|slot| match self.0[slot] {
            Resources::UNLIMITED => Resources::UNLIMITED,
            amount => amount.saturating_sub(other.0[slot]),
        }))
    }
}

impl Index<Slot> for Resources {
    type Output = u64;

    fn index(&self, slot: Slot) -> &u64 {
        &self.0[usize::from(slot.0)]
    }
}

impl IndexMut<Slot> for Resources {
    fn index_mut(&mut self, slot: Slot) -> &mut u64 {
        &mut self.0[usize::from(slot.0)]
    }
}

/// The one map from names to slots that all vectors of a cluster share.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct ResourceNames(Vec<String>);

/// A resource name that has no slot.
#[derive(Clone, Debug, PartialEq, Eq, thiserror::Error)]
pub enum ResourceError {
    /// The name was never declared.
    #[error("unknown resource `{name}`, expected one of {known}")]
    Unknown {
        /// The name asked for.
        name: String,
        /// The declared names, as a list for people.
        known: String,
    },
    /// Every slot is taken.
    #[error("no room for the resource `{0}`: a cluster has at most {SLOTS} kinds of resource")]
    TooMany(String),
}

impl Default for ResourceNames {
    fn default() -> ResourceNames {
        ResourceNames(["cpu", "memory", "gpu"].map(String::from).into())
    }
}

impl ResourceNames {
    /// The slot of a declared name.
    pub fn slot(&self, name: &str) -> Result<Slot, ResourceError> {
        match self.0.iter().position(|known| known == name) {
            Some(index) => Ok(Slot(index as u8)),
            None => Err(ResourceError::Unknown {
                name: name.into(),
                known: self.0.join(", "),
            }),
        }
    }

    /// The slot of `name`, which gets the next free one if it is new.
    pub fn declare(&mut self, name: &str) -> Result<Slot, ResourceError> {
        if self.slot(name).is_err() {
            if self.0.len() == SLOTS {
                return Err(ResourceError::TooMany(name.into()));
            }
            self.0.push(name.into());
        }
        self.slot(name)
    }

    /// The name of a slot from this map.
    pub fn name(&self, slot: Slot) -> &str {
        &self.0[usize::from(slot.0)]
    }

    /// Every declared slot with its name.
    pub fn iter(&self) -> impl Iterator<Item = (Slot, &str)> {
        Slot::all().zip(self.0.iter().map(String::as_str))
    }

    /// The slots of MIG profiles such as `mig-3g.20gb`, each with the GPUs of quota that an
    /// instance costs.
    pub fn mig_profiles(&self) -> impl Iterator<Item = (Slot, u64)> {
        self.iter().filter_map(|(slot, name)| {
            let (gpus, memory) = name
                .rsplit('/')
                .next()?
                .strip_prefix("mig-")?
                .split_once("g.")?;
            memory
                .contains("gb")
                .then_some((slot, gpus.parse::<u8>().ok()?.into()))
        })
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn the_scarcest_resource_decides_how_many_tasks_fit() {
        let free = Resources::cores(10).with(Slot::MEMORY, 7);
        assert_eq!(free.holds(&Resources::cores(2)), 5);
        assert_eq!(free.holds(&Resources::cores(2).with(Slot::MEMORY, 3)), 2);
        assert_eq!(free.holds(&Resources::cores(2).with(Slot::GPU, 1)), 0);
    }

    #[test]
    fn unlimited_memory_is_never_used_up() {
        let node = Resources::cores(4).with(Slot::MEMORY, Resources::UNLIMITED);
        let request = Resources::cores(1).with(Slot::MEMORY, 1 << 63);
        assert_eq!((node - request).holds(&request), 3);
        assert_eq!(node - request + request, node);
    }

    #[test]
    fn a_name_has_no_slot_until_it_is_declared() {
        let mut names = ResourceNames::default();
        assert!(matches!(
            names.slot("fpga"),
            Err(ResourceError::Unknown { .. })
        ));
        let slot = names.declare("fpga").unwrap();
        assert_eq!((names.slot("fpga"), names.name(slot)), (Ok(slot), "fpga"));
    }

    #[test]
    fn declaring_too_many_names_is_an_error() {
        let mut names = ResourceNames::default();
        let declared = (0..20)
            .filter(|number| names.declare(&number.to_string()).is_ok())
            .count();
        assert_eq!(declared, SLOTS - 3);
    }
}
