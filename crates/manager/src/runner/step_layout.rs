//! Where in its job's allocation a step's tasks go.

use crate::limits;
use crate::model::{Part, Run, Shape, Share, Spec, Step, StepKey, StepRequest};
use crate::refusal::{FormFault, NodeFault, Refusal};
use crate::site::expand;

/// What a step may use of one node.
struct Room<'a> {
    share: &'a Share,
    cpus: u32,
    gpus: Vec<u32>,
}

/// The step's options, and for what they leave open any variable that its script has changed.
pub(super) fn shape(spec: &Spec, job: &Run, request: &StepRequest) -> Shape {
    let mut shape = request.shape.clone();
    let own = &spec.shape;
    let inherited = match &request.inherited {
        Some(inherited) if spec.components.is_empty() => inherited,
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
    let shape = &request.shape;
    let listed = expand(&shape.nodelist)?;
    let excluded = expand(&shape.exclude)?;
    if let Some(component) = request
        .components
        .iter()
        .find(|&&component| component as usize > spec.components.len())
    {
        return Err(FormFault::UnknownComponent(*component).into());
    }
    let components = if request.components.is_empty() {
        &[0][..]
    } else {
        &request.components
    };
    let own = job
        .shares
        .iter()
        .filter(|share| components.contains(&spec.component_of(share)));
    if let Some(name) = listed
        .iter()
        .find(|&name| own.clone().all(|share| share.node != *name))
    {
        return Err(NodeFault::OutsideJob(name.clone()).into());
    }
    let shares = own.filter(|share| {
        (listed.is_empty() || listed.contains(&share.node)) && !excluded.contains(&share.node)
    });
    if shares.clone().next().is_none() {
        return Err(NodeFault::AllExcluded.into());
    }
    let beside = |others: &[&Step]| {
        let rooms: Vec<Room> = shares.clone().map(|share| room(share, others)).collect();
        divide(rooms, request, listed.len() as u32)
    };
    let rivals = steps.iter().filter(|step| {
        let overlaps = step.request.as_ref().is_some_and(|own| own.overlap);
        step.key.step != StepKey::BATCH && !overlaps && !request.overlap
    });
    // Each step has a supervisor, which is outside the job's limit on processes.
    let is_crowded = |part: &Part| {
        let parts = steps.iter().flat_map(|step| &step.parts);
        parts
            .filter(|other| other.node == part.node && !other.ended)
            .count()
            >= limits::STEPS_AT_ONCE
    };
    match beside(&rivals.collect::<Vec<_>>()) {
        Some(parts) if steps.len() >= limits::STEPS_AT_ONCE && parts.iter().any(is_crowded) => {
            Ok(None)
        }
        None if beside(&[]).is_none() => Err(FormFault::LargeStep.into()),
        parts => Ok(parts),
    }
}

fn room<'a>(share: &'a Share, others: &[&Step]) -> Room<'a> {
    let parts = others
        .iter()
        .flat_map(|step| step.parts.iter().map(move |part| (step, part)));
    let mut room = Room {
        share,
        cpus: share.cpus,
        gpus: share.gpus.clone(),
    };
    for (step, part) in parts.filter(|(_, part)| part.node == share.node && !part.ended) {
        room.cpus = room.cpus.saturating_sub(part.cpus);
        // A step that asks for no GPU sees all the job's, and keeps none from the others.
        let asks = |shape: &Shape| [shape.gpus, shape.gpus_per_node, shape.gpus_per_task] != [0; 3];
        if step.request.as_ref().is_some_and(|own| asks(&own.shape)) {
            room.gpus.retain(|gpu| !part.gpus.contains(gpu));
        }
    }
    room
}

fn divide(mut rooms: Vec<Room>, request: &StepRequest, listed: u32) -> Option<Vec<Part>> {
    let shape = &request.shape;
    let cpus_each = shape.cpus_per_task.max(1);
    let whole = |thousandths: u64| thousandths.div_ceil(1000) as usize;
    let most_on = |room: &Room| {
        let by_gpus = room
            .gpus
            .len()
            .checked_div(whole(shape.gpus_per_task))
            .map_or(u32::MAX, |tasks| tasks as u32);
        let by_option = if shape.tasks_per_node > 0 {
            shape.tasks_per_node
        } else {
            u32::MAX
        };
        let has_gpus =
            room.gpus.len() >= whole(shape.gpus_per_node).max(usize::from(shape.gpus > 0));
        (room.cpus / cpus_each)
            .min(by_gpus)
            .min(by_option)
            .min(limits::TASKS_PER_NODE)
            * u32::from(has_gpus)
    };
    // Without a number of nodes, as many of the job's as there are tasks for.
    let given = if shape.nodes > 0 { shape.nodes } else { listed } as usize;
    let nodes = match (given, shape.tasks as usize) {
        (0, 0) => rooms.len(),
        (0, tasks) => rooms
            .iter()
            .filter(|room| most_on(room) > 0)
            .count()
            .min(tasks),
        (given, 0) => given,
        (given, tasks) => given.min(tasks),
    };
    rooms.retain(|room| most_on(room) > 0);
    // The roomiest, in the job's order.
    while rooms.len() > nodes {
        let (tightest, _) = rooms
            .iter()
            .enumerate()
            .rev()
            .min_by_key(|(_, room)| most_on(room))?;
        rooms.remove(tightest);
    }
    if nodes == 0 || rooms.len() < nodes {
        return None;
    }
    let mut tasks = vec![0; nodes];
    match (shape.tasks, shape.tasks_per_node) {
        (0, 0) if given == 0 => tasks = rooms.iter().map(|room| room.share.tasks).collect(),
        (0, each) => tasks.fill(each.max(1)),
        (mut left, _) => {
            while left > 0 {
                let open = tasks
                    .iter_mut()
                    .zip(&rooms)
                    .filter(|(tasks, room)| **tasks < most_on(room));
                let before = left;
                for (tasks, _) in open.take(left as usize) {
                    *tasks += 1;
                    left -= 1;
                }
                if left == before {
                    return None;
                }
            }
        }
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
        (tasks <= most_on(room)).then(|| Part {
            node: room.share.node.clone(),
            tasks,
            cpus: tasks * cpus_each,
            gpus: gpus.into(),
            ended: false,
        })
    };
    rooms.iter().zip(tasks).enumerate().map(part).collect()
}
