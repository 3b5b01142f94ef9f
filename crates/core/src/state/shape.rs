//! Task shapes: all about a task that decides where it fits. Jobs of one shape share their answers.

use std::ops::Index;
use std::sync::Arc;

use super::interner::Interner;
use super::layout::{Class, Layout};
use super::space::{DEVICE, Load, Space};
use crate::model::allocation::ShapeId;
use crate::{
    Devices, GpuMode, NodeSet, Obstacle, PartitionId, Resources, Selector, Slot, TaskGroup, Ties,
};

/// What a task wants of GPUs.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub(crate) enum GpuUse {
    None,
    Whole,
    /// Instances of this profile, and perhaps of others.
    Mig(Slot),
    /// Thousandths of each device.
    Fraction(u32),
    /// MiB of each device.
    Memory(u32),
}

#[derive(Clone, Debug, PartialEq, Eq, Hash)]
pub(crate) struct Shape {
    pub(crate) partition: PartitionId,
    /// Its GPUs are whole ones.
    pub(crate) amounts: Resources,
    pub(crate) gpu: GpuUse,
    /// How many GPUs it shares.
    pub(crate) devices: u8,
    pub(crate) distinct_nodes: bool,
    selector: Selector,
    pub(crate) ties: Option<Arc<Ties>>,
}

impl Shape {
    #[inline]
    pub(crate) fn of(tasks: &TaskGroup, partition: PartitionId, layout: &Layout) -> Shape {
        let request = tasks.request;
        let mut profiles = layout.mig_profiles.iter();
        let gpu = match request[Slot::GPU] {
            0 if tasks.gpu_memory_mib > 0 => GpuUse::Memory(tasks.gpu_memory_mib),
            0 => profiles
                .find(|(slot, _)| request[*slot] > 0)
                .map_or(GpuUse::None, |&(slot, _)| GpuUse::Mig(slot)),
            fraction @ ..Resources::WHOLE => GpuUse::Fraction(fraction as u32),
            _ => GpuUse::Whole,
        };
        let shares = matches!(gpu, GpuUse::Fraction(_) | GpuUse::Memory(_));
        Shape {
            partition,
            amounts: if shares {
                request.with(Slot::GPU, 0)
            } else {
                request
            },
            gpu,
            devices: if shares { tasks.devices } else { 0 },
            distinct_nodes: tasks.distinct_nodes,
            selector: tasks.selector.clone(),
            ties: tasks.ties.clone(),
        }
    }

    /// The inverse of [`Shape::of`].
    pub(crate) fn tasks(&self, count: u32) -> TaskGroup {
        let mut tasks = TaskGroup {
            devices: self.devices.max(1),
            distinct_nodes: self.distinct_nodes,
            selector: self.selector.clone(),
            ties: self.ties.clone(),
            ..TaskGroup::anywhere(count, self.amounts)
        };
        match self.gpu {
            GpuUse::Fraction(thousandths) => tasks.request[Slot::GPU] = thousandths.into(),
            GpuUse::Memory(mib) => tasks.gpu_memory_mib = mib,
            GpuUse::None | GpuUse::Whole | GpuUse::Mig(_) => {}
        }
        tasks
    }

    /// What keeps it off the nodes of a class in its partition, however empty they are.
    #[inline]
    pub(crate) fn mismatch(&self, class: &Class) -> Option<Obstacle> {
        if !self.selector.accepts(&class.group.labels) {
            return Some(Obstacle::Selector);
        }
        match (self.gpu, class.group.gpu_mode) {
            (GpuUse::None, _)
            | (GpuUse::Mig(_), GpuMode::MigOnly)
            | (GpuUse::Whole, GpuMode::WholeOnly) => None,
            (GpuUse::Mig(_), GpuMode::NoMig) | (_, GpuMode::MigOnly | GpuMode::WholeOnly) => {
                Some(Obstacle::GpuMode)
            }
            (GpuUse::Memory(_), _) if self.share_on(class) > DEVICE => Some(Obstacle::GpuMemory),
            _ => None,
        }
    }

    #[inline]
    pub(crate) fn suits(&self, class: &Class) -> bool {
        class.partitions.contains(&self.partition) && self.mismatch(class).is_none()
    }

    pub(crate) fn excluded(&self) -> &NodeSet {
        self.selector.excluded()
    }

    /// Whether room for it, wherever that is, is all that its tasks need.
    pub(crate) fn is_plain(&self) -> bool {
        self.devices <= 1 && self.excluded().is_empty() && self.binding_ties().is_none()
    }

    /// Its ties, if they have a say in where it goes.
    pub(crate) fn binding_ties(&self) -> Option<&Ties> {
        self.ties.as_deref().filter(|ties| ties.bind())
    }

    /// What it takes of each GPU that it shares. Over [`DEVICE`] where that cannot be had.
    pub(crate) fn share_on(&self, class: &Class) -> u64 {
        // A device's last few MiB are never all usable.
        match (
            self.gpu,
            class.group.gpu_memory_mib.map(|mib| mib - mib % 100),
        ) {
            (GpuUse::Fraction(thousandths), _) => {
                u64::from(thousandths) * (DEVICE / Resources::WHOLE)
            }
            (GpuUse::Memory(mib), Some(all)) if mib <= all => {
                (u64::from(mib) * DEVICE / u64::from(all)).max(1)
            }
            (GpuUse::Memory(_), _) => 2 * DEVICE,
            _ => 0,
        }
    }

    /// How many tasks of one job fit on a node of a class that [suits](Shape::suits) them.
    /// Packing, topology, backfill, eviction and explanations all ask this.
    #[inline]
    pub(crate) fn room(&self, class: &Class, space: &Space) -> u32 {
        let room = match self.gpu {
            GpuUse::Whole if !space.shared.is_empty() => space.unshared().holds(&self.amounts),
            _ if self.devices == 0 => space.free.holds(&self.amounts),
            _ => space
                .free
                .holds(&self.amounts)
                .min(space.shares(self.share_on(class), self.devices)),
        };
        // A task that asks for nothing would fit a full node, but no search visits those.
        if room == u64::MAX && space.is_used_up() {
            return 0;
        }
        room.min(if self.distinct_nodes {
            1
        } else {
            u32::MAX.into()
        }) as u32
    }

    /// The same for any class.
    pub(crate) fn room_on(&self, class: &Class, space: &Space) -> u32 {
        if self.suits(class) {
            self.room(class, space)
        } else {
            0
        }
    }

    /// What keeps a task off a node that takes no more of its group.
    pub(crate) fn obstacles(&self, class: &Class, space: &Space) -> Vec<Obstacle> {
        if let Some(mismatch) = self.mismatch(class) {
            return vec![mismatch];
        }
        let free = space.unshared();
        let short = self
            .amounts
            .slots()
            .filter(|&slot| free[slot] < self.amounts[slot])
            .map(Obstacle::Short);
        let lacks_share = self.devices > 0 && space.shares(self.share_on(class), self.devices) == 0;
        let obstacles: Vec<Obstacle> = short
            .chain(lacks_share.then_some(Obstacle::ShortOfGpuShare))
            .collect();
        if obstacles.is_empty() && self.distinct_nodes {
            vec![Obstacle::AlreadyUsed]
        } else {
            obstacles
        }
    }

    pub(crate) fn load(&self, class: &Class, tasks: u32, devices: Devices) -> Load {
        Load {
            amounts: self.amounts.times(tasks),
            share: self.share_on(class) * u64::from(tasks),
            devices,
        }
    }

    /// What one task takes on `class`, with its shares added to its GPUs.
    pub(crate) fn request_on(&self, class: &Class) -> Resources {
        let each = match self.gpu {
            GpuUse::Fraction(thousandths) => thousandths.into(),
            // Memory is charged in whole hundredths of the device.
            GpuUse::Memory(_) => self.share_on(class).min(DEVICE).div_ceil(DEVICE / 100) * 10,
            _ => return self.amounts,
        };
        self.amounts.with(Slot::GPU, each * u64::from(self.devices))
    }

    /// What a task counts as in its queue before it has a node: the most that it could cost, and
    /// against a GPU model only if it has no choice of model.
    pub(crate) fn estimated_charge(&self, layout: &Layout) -> Resources {
        let classes = layout.classes_of(self.partition);
        let able = classes
            .clone()
            .filter(|class| self.room_on(class, &class.vacant) > 0);
        let charges = able.map(|class| layout.charge_on(class, &self.request_on(class)));
        let range = charges
            .map(|charge| (charge, charge))
            .reduce(|(least, most), (next, _)| (least.min(&next), most.max(&next)));
        match (range, classes.last()) {
            (Some((least, most)), _) => least.slots().fold(Resources::default(), |sure, slot| {
                sure.with(slot, most[slot])
            }),
            (None, any) => layout.charge(&any.map_or(self.amounts, |class| self.request_on(class))),
        }
    }
}

/// The shapes of a pool's jobs, each kept for as long as a job has it.
#[derive(Debug, Default)]
pub(crate) struct Shapes {
    shapes: Interner<Shape>,
    /// Each shape's estimated charge, on a cluster with queues.
    charges: Vec<Resources>,
}

impl Shapes {
    pub(crate) fn acquire(&mut self, shape: Shape, charged_on: Option<&Layout>) -> ShapeId {
        let (id, is_new) = self.shapes.acquire(shape);
        if let Some(layout) = charged_on
            && is_new
        {
            self.charges.resize(
                self.charges.len().max(id as usize + 1),
                Resources::default(),
            );
            self.charges[id as usize] = self.shapes[id].estimated_charge(layout);
        }
        ShapeId(id)
    }

    pub(crate) fn release(&mut self, id: ShapeId) {
        self.shapes.release(id.0);
    }

    pub(crate) fn len(&self) -> usize {
        self.shapes.len()
    }

    pub(crate) fn estimated_charge(&self, id: ShapeId) -> &Resources {
        &self.charges[id.0 as usize]
    }

    /// Whether every task in the pool is like those of `id`, and could take any other's place.
    /// Room is then a plain count, and no question about the future needs to name a node.
    pub(crate) fn all_interchangeable_with(&self, id: ShapeId) -> bool {
        self.shapes.len() == 1 && !self[id].distinct_nodes && self[id].devices == 0
    }
}

impl Index<ShapeId> for Shapes {
    type Output = Shape;

    fn index(&self, id: ShapeId) -> &Shape {
        &self.shapes[id.0]
    }
}
