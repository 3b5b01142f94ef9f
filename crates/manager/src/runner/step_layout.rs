//! Where in its job's allocation a step's tasks go.

use std::mem;

use itertools::Itertools;

use crate::limits;
use crate::model::{Part, Run, Shape, Share, Spec, Spread, Step, StepKey, StepRequest};
use crate::refusal::{FormFault, NodeFault, Refusal};
use crate::site::expand;

/// What a step may use of one node.
struct Room<'a> {
    share: &'a Share,
    cpus: u32,
    gpus: Vec<u32>,
}

/// What one component of a step asks for.
struct Wish<'a> {
    shape: &'a Shape,
    spread: Spread,
    /// The names in its node list.
    listed: &'a [String],
    /// Whether it takes the fewest nodes that hold it.
    is_sparing: bool,
}

/// The step's options, and for what they leave open any variable that its script has changed.
pub(super) fn shape(spec: &Spec, job: &Run, request: &StepRequest) -> Shape {
    let mut shape = request.shape.clone();
    let own = &spec.shape;
    shape.overcommits |= own.overcommits;
    let inherited = match &request.inherited {
        Some(inherited) if spec.components.is_empty() && request.others.is_empty() => inherited,
        _ => return shape,
    };
    fn changed<T: PartialEq + Default>(variable: T, of_job: T) -> T {
        if variable == of_job {
            T::default()
        } else {
            variable
        }
    }
    if [shape.tasks, shape.tasks_per_node, shape.nodes] == [0; 3] && shape.nodelist.is_empty() {
        shape.tasks = changed(
            inherited.tasks,
            job.shares.iter().map(|share| share.tasks).sum(),
        );
        shape.tasks_per_node = changed(inherited.tasks_per_node, own.tasks_per_node);
        shape.nodes = changed(inherited.nodes, job.shares.len() as u32);
    }
    if [shape.gpus, shape.gpus_per_node, shape.gpus_per_task] == [0; 3] && !shape.hides_gpus {
        shape.gpus = changed(inherited.gpus, own.gpus);
        shape.gpus_per_node = changed(inherited.gpus_per_node, own.gpus_per_node);
    }
    shape
}

/// `None` while other steps are in the way, and an error if the step would not fit without them.
pub(super) fn place(
    spec: &Spec,
    job: &Run,
    steps: &[Step],
    request: &StepRequest,
) -> Result<Option<Vec<Part>>, Refusal> {
    let is_rival = |step: &&Step| {
        let overlaps = step.request.as_ref().is_some_and(|own| own.overlap);
        step.key.step != StepKey::BATCH && !overlaps && !request.overlap
    };
    let rivals = steps.iter().filter(is_rival).collect_vec();
    // Each step has a supervisor, which is outside the job's limit on processes.
    let is_crowded = |part: &Part| {
        let parts = steps.iter().flat_map(|step| &step.parts);
        parts
            .filter(|other| other.node == part.node && !other.ended)
            .count()
            >= limits::STEPS_AT_ONCE
    };
    match beside(spec, job, &rivals, request)? {
        Some(parts) if steps.len() >= limits::STEPS_AT_ONCE && parts.iter().any(is_crowded) => {
            Ok(None)
        }
        None if beside(spec, job, &[], request)?.is_none() => Err(match request.others[..] {
            [] => FormFault::LargeStep.into(),
            _ => FormFault::SharedComponents.into(),
        }),
        parts => Ok(parts),
    }
}

/// The parts of all its components, if there is room for them beside the `rivals`.
fn beside(
    spec: &Spec,
    job: &Run,
    rivals: &[&Step],
    request: &StepRequest,
) -> Result<Option<Vec<Part>>, Refusal> {
    let others = request.others.iter();
    let components = [(&request.shape, &request.components)]
        .into_iter()
        .chain(others.map(|own| (&own.shape, &own.components)));
    let mut parts = Vec::<Part>::new();
    for (component, (shape, groups)) in (0..).zip(components) {
        let listed = expand(&shape.nodelist)?;
        let is_untaken = |share: &&Share| parts.iter().all(|part| part.node != share.node);
        let shares = shares_for(spec, job, shape, groups, &listed)?.into_iter();
        let shares = shares
            .skip(request.spread.skips as usize)
            .filter(is_untaken);
        let wish = Wish {
            shape,
            spread: request.spread,
            listed: &listed,
            // Programs that share a job's nodes must leave some to each other.
            is_sparing: !request.others.is_empty() && spec.components.is_empty(),
        };
        let rooms = shares.map(|share| room(spec, share, rivals)).collect();
        let Some(mut own) = wish.divide(rooms) else {
            return Ok(None);
        };
        wish.rank(&mut own, parts.iter().map(|part| part.tasks).sum());
        parts.extend(own.into_iter().map(|part| Part { component, ..part }));
    }
    Ok(Some(parts))
}

/// Those that a step of this shape may use, of these components of its job.
fn shares_for<'a>(
    spec: &Spec,
    job: &'a Run,
    shape: &Shape,
    components: &[u32],
    listed: &[String],
) -> Result<Vec<&'a Share>, Refusal> {
    let excluded = expand(&shape.exclude)?;
    if let Some(&component) = components
        .iter()
        .find(|&&own| own as usize > spec.components.len())
    {
        return Err(FormFault::UnknownComponent(component).into());
    }
    let components = if components.is_empty() {
        &[0]
    } else {
        components
    };
    let is_own = |share: &&Share| components.contains(&spec.component_of(share));
    let mut shares = job.shares.iter().filter(is_own).collect_vec();
    if let Some(name) = listed
        .iter()
        .find(|&name| shares.iter().all(|share| share.node != *name))
    {
        return Err(NodeFault::OutsideJob(name.clone()).into());
    }
    shares.retain(|share| {
        (listed.is_empty() || listed.contains(&share.node)) && !excluded.contains(&share.node)
    });
    match shares.is_empty() {
        true => Err(NodeFault::AllExcluded.into()),
        false => Ok(shares),
    }
}

fn room<'a>(spec: &Spec, share: &'a Share, others: &[&Step]) -> Room<'a> {
    let portion = spec.portions.get(share.portion as usize);
    let parts = others
        .iter()
        .flat_map(|step| step.parts.iter().map(move |part| (step, part)));
    let mut room = Room {
        share,
        cpus: share.cpus / portion.map_or(1, |own| own.threads_per_cpu.max(1)),
        gpus: share.gpus.clone(),
    };
    for (step, part) in parts.filter(|(_, part)| part.node == share.node && !part.ended) {
        room.cpus = room.cpus.saturating_sub(part.cpus);
        // A step that asks for no GPU sees all the job's, and keeps none from the others.
        let asks = |shape: &Shape| [shape.gpus, shape.gpus_per_node, shape.gpus_per_task] != [0; 3];
        if step
            .request
            .as_ref()
            .is_some_and(|own| asks(own.shape_of(part)))
        {
            room.gpus.retain(|gpu| !part.gpus.contains(gpu));
        }
    }
    room
}

impl Wish<'_> {
    fn divide(&self, mut rooms: Vec<Room>) -> Option<Vec<Part>> {
        let shape = self.shape;
        let all = rooms.len();
        rooms.retain(|room| self.most_on(room) > 0);
        let nodes = self.node_count(&rooms, all);
        // The roomiest, in the job's order.
        while rooms.len() > nodes {
            let positions = (0..rooms.len()).rev();
            rooms.remove(positions.min_by_key(|&own| self.most_on(&rooms[own]))?);
        }
        if nodes == 0 || rooms.len() < nodes {
            return None;
        }
        let part = |(position, (room, tasks)): (usize, (&Room, u32))| {
            let of_the_total =
                whole(shape.gpus) / nodes + usize::from(position < whole(shape.gpus) % nodes);
            let gpus = match of_the_total
                .max(whole(shape.gpus_per_node))
                .max(whole(shape.gpus_per_task) * tasks as usize)
            {
                0 if shape.hides_gpus => &[][..],
                0 => &room.share.gpus,
                wanted => room.gpus.get(..wanted)?,
            };
            (tasks <= self.most_on(room)).then(|| Part {
                node: room.share.node.clone(),
                tasks,
                cpus: tasks
                    .saturating_mul(shape.cpus_per_task.max(1))
                    .min(room.cpus),
                gpus: gpus.into(),
                ..Part::default()
            })
        };
        rooms
            .iter()
            .zip(self.tasks_on(&rooms)?)
            .enumerate()
            .map(part)
            .collect()
    }

    fn most_on(&self, room: &Room) -> u32 {
        let shape = self.shape;
        let by_cpus = match room.cpus / shape.cpus_per_task.max(1) {
            1.. if shape.overcommits => u32::MAX,
            tasks => tasks,
        };
        let by_gpus = room.gpus.len().checked_div(whole(shape.gpus_per_task));
        let by_option = Some(shape.tasks_per_node).filter(|&each| each > 0);
        if room.gpus.len() < whole(shape.gpus_per_node).max(usize::from(shape.gpus > 0)) {
            return 0;
        }
        let bounds = by_gpus
            .map(|tasks| tasks as u32)
            .into_iter()
            .chain(by_option);
        bounds.fold(by_cpus.min(limits::TASKS_PER_NODE), u32::min)
    }

    /// Without a number of nodes, as many of the job's `all` as there are tasks for.
    fn node_count(&self, open: &[Room], all: usize) -> usize {
        let listed = self.listed.iter().unique().count();
        let given = match self.shape.nodes as usize {
            0 => listed,
            _ if self.spread.follows_list => listed,
            nodes => nodes,
        };
        match (given, self.shape.tasks) {
            (0, 0) if self.is_sparing => 1,
            (0, 0) => all,
            (0, tasks) if self.is_sparing || self.spread.packs || self.spread.plane > Some(1) => {
                let each = self
                    .spread
                    .plane
                    .filter(|&plane| plane > 1)
                    .unwrap_or(u32::MAX);
                let rooms = open.iter().map(|room| self.most_on(room).min(each));
                let before = rooms
                    .sorted()
                    .rev()
                    .scan(0, |sum, room| Some(mem::replace(sum, *sum + room)));
                before.take_while(|&sum| sum < tasks).count()
            }
            (0, tasks) => open.len().min(tasks as usize),
            (given, 0) => given,
            (given, tasks) => given.min(tasks as usize),
        }
    }

    /// Each node gets at least one.
    fn tasks_on(&self, rooms: &[Room]) -> Option<Vec<u32>> {
        let shape = self.shape;
        if self.spread.follows_list {
            let counts = self.listed.iter().counts();
            return rooms
                .iter()
                .map(|room| Some(*counts.get(&room.share.node)? as u32))
                .collect();
        } else if shape.tasks == 0 {
            let is_whole_job = shape.nodes == 0 && self.listed.is_empty();
            let tasks = |room: &Room| match shape.tasks_per_node {
                0 if is_whole_job => room.share.tasks,
                each => each.max(1),
            };
            return Some(rooms.iter().map(tasks).collect());
        }
        let at_a_time = match self.spread {
            Spread { packs: true, .. } => u32::MAX,
            Spread { plane, .. } => plane.unwrap_or(1),
        };
        let mut tasks = vec![1; rooms.len()];
        let mut left = shape.tasks - rooms.len() as u32;
        let mut level = 0_u32;
        while left > 0 {
            if rooms.iter().all(|room| self.most_on(room) <= level) {
                return None;
            }
            level = level.saturating_add(at_a_time);
            for (tasks, room) in tasks.iter_mut().zip(rooms) {
                let more = (level.min(self.most_on(room)) - *tasks).min(left);
                *tasks += more;
                left -= more;
            }
        }
        Some(tasks)
    }

    /// Numbers the tasks from `first`, unless they are in blocks.
    fn rank(&self, parts: &mut [Part], first: u32) {
        if self.spread.follows_list {
            for (rank, node) in (first..).zip(self.listed) {
                let own = parts.iter_mut().filter(|part| part.node == *node);
                own.for_each(|part| part.ranks.push(rank));
            }
        } else if let Some(plane) = self.spread.plane {
            let mut ranks = first..first + parts.iter().map(|part| part.tasks).sum::<u32>();
            while !ranks.is_empty() {
                for part in parts.iter_mut() {
                    let lacking = part.tasks as usize - part.ranks.len();
                    part.ranks
                        .extend(ranks.by_ref().take(lacking.min(plane as usize)));
                }
            }
        }
    }
}

/// A share of a GPU counts as one.
fn whole(thousandths: u64) -> usize {
    thousandths.div_ceil(1000) as usize
}
