//! Whether a job makes sense, and whether it could ever run.

use ebbtide_energy::Duration;

use crate::place::{Packer, Rule, Supply};
use crate::power::Limiter;
use crate::state::State;
use crate::state::gang::Gang;
use crate::state::layout::Layout;
use crate::state::queues::{Claim, Holdings};
use crate::state::shape::{Shape, Shapes};
use crate::{Allocation, Devices, Job, Locality, Rejection, Resources, Slot, TaskGroup};

pub(crate) struct Admission<'a> {
    pub(crate) state: &'a State,
    pub(crate) rule: &'a Rule,
    pub(crate) limiter: Option<&'a Limiter>,
    pub(crate) default_limit: Option<Duration>,
}

impl Admission<'_> {
    /// The limit that `job` would run under.
    pub(crate) fn check(&self, job: &Job) -> Result<Option<Duration>, Rejection> {
        let limit = self.check_form(job)?;
        let asks_for_nothing = |tasks: &TaskGroup| {
            tasks.count == 0
                || tasks.gpu_memory_mib == 0
                    && tasks.request.slots().all(|slot| slot == Slot::MEMORY)
        };
        if job.groups.iter().any(asks_for_nothing) {
            return Err(Rejection::EmptyRequest);
        }
        self.check_fit(job, limit)?;
        Ok(limit)
    }

    /// All that does not depend on the size of nodes or caps.
    pub(crate) fn check_form(&self, job: &Job) -> Result<Option<Duration>, Rejection> {
        let layout = self.state.layout();
        let partition = layout
            .partition(job.partition)
            .ok_or(Rejection::UnknownPartition)?;
        if self
            .state
            .tree()
            .is_some_and(|tree| !tree.is_leaf(job.queue))
        {
            return Err(Rejection::NotInLeafQueue);
        }
        if job.groups.is_empty() {
            return Err(Rejection::EmptyRequest);
        }
        if let Some(contradiction) = contradiction(job, layout) {
            return Err(Rejection::Malformed(contradiction));
        }
        if let Some(declared) = job.declared {
            return Ok(Some(declared.longest()));
        }
        if job
            .limit
            .zip(partition.max_time)
            .is_some_and(|(limit, most)| limit > most)
        {
            return Err(Rejection::LimitTooLong);
        }
        Ok(job.limit.or(partition.max_time).or(self.default_limit))
    }

    /// Whether the job's minimum would start on the empty cluster.
    pub(crate) fn check_fit(&self, job: &Job, limit: Option<Duration>) -> Result<(), Rejection> {
        let layout = self.state.layout();
        let is_simple = job.minimum.is_none()
            && self.limiter.is_none()
            && job.subgroups.is_empty()
            && job.locality.is_free()
            && job.groups[0].selector.excluded().is_empty();
        if let ([tasks @ TaskGroup { devices: 1, .. }], true, None) =
            (&job.groups[..], is_simple, self.state.tree())
        {
            return check_room(
                &Shape::of(tasks, job.partition, layout),
                tasks.count,
                layout,
            );
        }
        let mut shapes = Shapes::default();
        let ids = job.groups.iter().map(|tasks| {
            let mut shape = Shape::of(tasks, job.partition, layout);
            // The company that it asks for may yet come.
            shape.ties = None;
            shapes.acquire(shape, Some(layout))
        });
        let increment =
            Gang::new(job, ids).next_increment(&Allocation::default(), &shapes, &layout.topology);
        let increment =
            increment.ok_or(Rejection::Malformed("it has fewer tasks than its minimum"))?;
        increment
            .parts
            .iter()
            .try_for_each(|part| check_room(&shapes[part.shape], part.tasks, layout))?;

        let claim = |charge| Claim {
            queue: job.queue,
            charge,
            preemptible: job.preemptible,
        };
        let caps = self
            .state
            .tree()
            .map(|tree| (tree, Holdings::none(tree.len())));
        let check_caps = |charge| {
            let breach = caps
                .as_ref()
                .and_then(|(tree, nothing)| tree.breach(nothing, &claim(charge)));
            breach.map_or(Ok(()), |breach| Err(Rejection::OverCap(breach)))
        };
        check_caps(increment.estimated_charge(&shapes))?;
        let model_room = caps
            .as_ref()
            .and_then(|(tree, nothing)| tree.gpu_model_room(nothing, job.queue, job.preemptible));
        if increment.is_plain(&shapes) && model_room.is_none() && self.limiter.is_none() {
            return Ok(());
        }
        let nodes = self.state.vacant_nodes();
        let packer = Packer {
            nodes,
            shapes: &shapes,
            rule: &self.rule.timeless(),
            avoids_leavers: false,
        };
        if let Some(place) = packer.place(&increment, Supply::Present, model_room) {
            let limit = limit.unwrap_or(Duration::FOREVER);
            let admits = self
                .limiter
                .iter()
                .all(|limiter| limiter.could_ever_admit(nodes, &shapes, &place, limit));
            return if admits {
                Ok(())
            } else {
                Err(Rejection::OverPowerCap)
            };
        }
        let uncapped = packer
            .place(&increment, Supply::Present, None)
            .ok_or(Rejection::TooWide)?;
        check_caps(nodes.charge(&shapes, uncapped.spans())).and(Err(Rejection::TooWide))
    }
}

fn check_room(shape: &Shape, tasks: u32, layout: &Layout) -> Result<(), Rejection> {
    let suitable = layout
        .classes_of(shape.partition)
        .filter(|class| shape.mismatch(class).is_none());
    let rooms = suitable
        .clone()
        .map(|class| u64::from(shape.room(class, &class.vacant)) * u64::from(class.nodes.count()));
    match rooms.reduce(u64::saturating_add) {
        None => Err(Rejection::NoSuchNode),
        Some(0) => {
            let short_on = |slot: Slot| {
                suitable
                    .clone()
                    .filter(|class| class.group.capacity[slot] < shape.request_on(class)[slot])
                    .count()
            };
            let scarcest = Slot::all()
                .filter(|&slot| short_on(slot) > 0)
                .min_by_key(|&slot| std::cmp::Reverse(short_on(slot)));
            Err(Rejection::TaskTooLarge(scarcest.unwrap_or(Slot::GPU)))
        }
        Some(room) if room < tasks.into() => Err(Rejection::TooWide),
        Some(_) => Ok(()),
    }
}

fn contradiction(job: &Job, layout: &Layout) -> Option<&'static str> {
    let is_known = |Locality {
                        required,
                        preferred,
                    }| {
        required
            .into_iter()
            .chain(preferred)
            .all(|level| layout.topology.has(level))
    };
    if job.groups.len().max(job.subgroups.len()) > Job::MOST_GROUPS {
        Some("it has more than 4096 kinds of task, or more than 4096 subgroups")
    } else if job
        .groups
        .iter()
        .try_fold(0_u32, |sum, tasks| sum.checked_add(tasks.count))
        .is_none()
    {
        Some("it has more tasks than can be counted")
    } else if job.declared.is_some() && (job.groups.len() > 1 || job.minimum.is_some()) {
        Some("it declares its duration, but is not one gang of like tasks")
    } else if !is_known(job.locality)
        || !job
            .subgroups
            .iter()
            .all(|subgroup| is_known(subgroup.locality))
    {
        Some("it names a level that the topology does not have")
    } else if (0..)
        .zip(&job.subgroups)
        .any(|(index, subgroup)| subgroup.parent >= Some(index))
    {
        Some("a subgroup does not come after its parent")
    } else {
        job.groups
            .iter()
            .find_map(|tasks| contradiction_in(tasks, job, layout))
    }
}

fn contradiction_in(tasks: &TaskGroup, job: &Job, layout: &Layout) -> Option<&'static str> {
    let gpus = tasks.request[Slot::GPU];
    let by_memory = tasks.gpu_memory_mib > 0;
    let by_mig = layout
        .mig_profiles
        .iter()
        .any(|&(slot, _)| tasks.request[slot] > 0);
    if gpus > Resources::WHOLE && !gpus.is_multiple_of(Resources::WHOLE) {
        Some("a task asks for more than one GPU, but not for whole ones")
    } else if u8::from(gpus > 0) + u8::from(by_memory) + u8::from(by_mig) > 1 {
        Some("a task asks for more than one of GPUs, GPU memory and MIG instances")
    } else if !(1..=Devices::MOST).contains(&tasks.devices) {
        Some("a task's share must be on 1 to 64 devices")
    } else if tasks.devices > 1 && !by_memory && !(1..Resources::WHOLE).contains(&gpus) {
        Some("a task gives a number of devices, but no share of one")
    } else if tasks
        .subgroup
        .is_some_and(|subgroup| usize::from(subgroup) >= job.subgroups.len())
    {
        Some("a task is in a subgroup that does not exist")
    } else {
        None
    }
}
