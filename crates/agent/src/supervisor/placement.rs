//! Which of a step's CPUs, memory nodes and GPUs each of its tasks gets on this node.

use std::collections::VecDeque;

use anyhow::{Error, Result, ensure};
use ebbtide_protocol::binding::{
    Binding, CpuRule, Distribution, GpuRule, MemoryNodes, MemoryRule, Rotation, mask,
};
use ebbtide_protocol::messages::{Confinement, Cpu, Launch, Launching};
use itertools::Itertools;

use crate::processors::Processors;

/// One task's.
#[derive(Clone, Debug, Default)]
pub(super) struct Place {
    pub(super) cpus: Vec<u32>,
    /// Empty for any.
    pub(super) memory_nodes: Vec<u32>,
    pub(super) only_prefers_memory: bool,
    /// By the node's numbers.
    pub(super) gpus: Vec<u32>,
}

/// The places of a node's tasks, in their order, and the rules that gave them.
pub(super) struct Placement {
    pub(super) places: Vec<Place>,
    pub(super) cpus: Binding<CpuRule>,
    pub(super) memory: Binding<MemoryRule>,
    pub(super) gpus: Binding<GpuRule>,
}

impl Placement {
    pub(super) fn of(
        launch: &Launch,
        launching: &Launching,
        confinement: &Confinement,
    ) -> Result<Placement> {
        let mut cpus: Binding<CpuRule> = launching.cpu_bind.parse().map_err(Error::msg)?;
        let memory: Binding<MemoryRule> = launching.memory_bind.parse().map_err(Error::msg)?;
        let mut gpus: Binding<GpuRule> = launching.gpu_bind.parse().map_err(Error::msg)?;
        let distribution = launching.distribution.parse().map_err(Error::msg)?;
        let pool = Processors(confinement.cpus.clone());
        let shape = launch.shape();
        let tasks = launch.own_part().tasks as usize;
        let each = shape.cpus_per_task.max(1) as usize;
        if cpus.rule == CpuRule::Automatic {
            cpus.rule = match shape.tasks_per_core {
                _ if confinement.shares_cpus || launch.step().request.is_none() => CpuRule::None,
                0 => fitting_rule(&pool, tasks, each),
                _ => CpuRule::Cores,
            };
        }
        if gpus.rule == GpuRule::Automatic {
            gpus.rule = match (
                shape.gpus_per_task / 1000,
                shape.variables.get("NTASKS_PER_GPU"),
            ) {
                (0, None) => GpuRule::None,
                (0, Some(tasks)) => GpuRule::Single(tasks.parse().unwrap_or(1).max(1)),
                (each, _) => GpuRule::PerTask(each as u32),
            };
        }
        let mut dealer = Dealer::new(&pool, distribution);
        let mut places = Vec::new();
        for task in 0..tasks {
            let own = bind(&pool, &cpus.rule, task, &dealer.deal(each))?;
            places.push(Place {
                memory_nodes: memory_nodes(&pool, &memory.rule.nodes, task, &own),
                only_prefers_memory: memory.rule.is_preference,
                gpus: gpus_of(&launch.own_part().gpus, &gpus.rule, task, &own, confinement)?,
                cpus: own.ids(),
            });
        }
        Ok(Placement {
            places,
            cpus,
            memory,
            gpus,
        })
    }
}

/// As in Slurm, tasks are bound only to what they fill.
fn fitting_rule(pool: &Processors, tasks: usize, each: usize) -> CpuRule {
    if tasks * each == pool.0.len() {
        CpuRule::Threads
    } else if tasks * each == pool.cores().count() {
        CpuRule::Cores
    } else if tasks == pool.sockets().count() {
        CpuRule::Sockets
    } else {
        CpuRule::None
    }
}

/// Hands out CPUs, and begins again when none is left.
struct Dealer<'a> {
    pool: &'a Processors,
    distribution: Distribution,
    /// By socket and core. The next of each is in front.
    left: VecDeque<VecDeque<VecDeque<Cpu>>>,
}

impl Dealer<'_> {
    fn new(pool: &Processors, distribution: Distribution) -> Dealer<'_> {
        Dealer {
            pool,
            distribution,
            left: VecDeque::new(),
        }
    }

    fn deal(&mut self, count: usize) -> Vec<Cpu> {
        let count = count.min(self.pool.0.len());
        (1..=count)
            .filter_map(|taken| self.take(taken == count))
            .collect()
    }

    fn take(&mut self, ends_task: bool) -> Option<Cpu> {
        if self.left.is_empty() {
            let cores = |socket: &[Cpu]| {
                let cores = socket.chunk_by(|one, next| one.core == next.core);
                cores
                    .map(|threads| threads.iter().copied().collect())
                    .collect()
            };
            self.left = self.pool.sockets().map(cores).collect();
        }
        let socket = self.left.front_mut()?;
        let cpu = socket.front_mut()?.pop_front();
        move_on(socket, self.distribution.cores, ends_task);
        move_on(&mut self.left, self.distribution.sockets, ends_task);
        cpu
    }
}

fn move_on<T>(groups: &mut VecDeque<VecDeque<T>>, rotation: Rotation, ends_task: bool) {
    let is_due = rotation == Rotation::FullyCyclic || rotation == Rotation::Cyclic && ends_task;
    if groups.pop_front_if(|group| group.is_empty()).is_none() && is_due {
        groups.rotate_left(1);
    }
}

fn in_turn<T>(list: &[T], task: usize) -> &T {
    &list[task % list.len()]
}

fn bind(pool: &Processors, rule: &CpuRule, task: usize, dealt: &[Cpu]) -> Result<Processors> {
    let all_in = |numbers: &[u32], number_of: fn(&Cpu) -> u32| {
        let own = pool
            .0
            .iter()
            .filter(|cpu| numbers.contains(&number_of(cpu)));
        Processors(own.copied().collect())
    };
    let widened =
        |number_of: fn(&Cpu) -> u32| all_in(&dealt.iter().map(number_of).collect_vec(), number_of);
    let own = match rule {
        CpuRule::Automatic | CpuRule::None => return Ok(pool.clone()),
        CpuRule::Threads => widened(|cpu| cpu.id),
        CpuRule::Cores => widened(|cpu| cpu.core),
        CpuRule::Sockets => widened(|cpu| cpu.socket),
        CpuRule::MemoryNodes => widened(|cpu| cpu.memory_node),
        CpuRule::MemoryNodeByRank => {
            all_in(&[*in_turn(&nodes_of(pool), task)], |cpu| cpu.memory_node)
        }
        CpuRule::Cpus(sets) => all_in(&in_turn(sets, task)[..], |cpu| cpu.id),
        CpuRule::CpusOf(sets) => all_in(&in_turn(sets, task)[..], |cpu| cpu.memory_node),
    };
    ensure!(
        !own.0.is_empty(),
        "CPU binding outside of job step allocation, allocated CPUs are: {}",
        mask(&pool.ids())
    );
    Ok(own)
}

fn nodes_of(cpus: &Processors) -> Vec<u32> {
    cpus.0
        .iter()
        .map(|cpu| cpu.memory_node)
        .sorted()
        .dedup()
        .collect()
}

fn memory_nodes(pool: &Processors, rule: &MemoryNodes, task: usize, own: &Processors) -> Vec<u32> {
    match rule {
        MemoryNodes::Any => Vec::new(),
        MemoryNodes::Local => nodes_of(own),
        MemoryNodes::ByRank => vec![*in_turn(&nodes_of(pool), task)],
        MemoryNodes::Listed(sets) => in_turn(sets, task).clone(),
    }
}

fn gpus_of(
    all: &[u32],
    rule: &GpuRule,
    task: usize,
    cpus: &Processors,
    confinement: &Confinement,
) -> Result<Vec<u32>> {
    let is_near = |&gpu: &u32| {
        let known = confinement.gpus.get(gpu as usize);
        known.is_some_and(|own| cpus.0.iter().any(|cpu| own.near_cpus.contains(&cpu.id)))
    };
    Ok(match rule {
        _ if all.is_empty() => Vec::new(),
        GpuRule::Closest if all.iter().any(is_near) => {
            all.iter().copied().filter(is_near).collect()
        }
        GpuRule::Automatic | GpuRule::None | GpuRule::Closest => all.into(),
        &GpuRule::PerTask(each) => {
            let positions = task * each as usize..(task + 1) * each as usize;
            positions.map(|own| *in_turn(all, own)).unique().collect()
        }
        &GpuRule::Single(tasks) => vec![*in_turn(all, task / tasks as usize)],
        GpuRule::Listed(sets) => {
            let own = in_turn(sets, task)
                .iter()
                .map(|&own| all.get(own as usize).copied());
            own.collect::<Option<_>>().ok_or_else(|| {
                anyhow::anyhow!(
                    "--gpu-bind names a GPU beyond the step's {} on this node",
                    all.len()
                )
            })?
        }
    })
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::processors::tests::server;

    fn cpus(distribution: &str, binding: &str, tasks: usize, each: usize) -> Vec<Vec<u32>> {
        let pool = server();
        let rule = binding.parse::<Binding<CpuRule>>().unwrap().rule;
        let mut dealer = Dealer::new(&pool, distribution.parse().unwrap());
        let bound = (0..tasks).map(|task| bind(&pool, &rule, task, &dealer.deal(each)));
        bound.map(|own| own.unwrap().ids()).collect()
    }

    #[test]
    fn tasks_go_round_the_sockets_unless_they_are_to_be_in_blocks() {
        assert_eq!(cpus("", "threads", 4, 1), [[0], [4], [1], [5]]);
        assert_eq!(cpus("", "threads", 3, 2), [[0, 8], [4, 12], [1, 9]]);
        assert_eq!(cpus("block:block", "threads", 3, 1), [[0], [8], [1]]);
        assert_eq!(cpus("block:block:cyclic", "threads", 3, 1), [[0], [1], [2]]);
        assert_eq!(cpus("*:fcyclic", "threads", 2, 2), [[0, 4], [1, 5]]);
    }

    #[test]
    fn a_binding_widens_to_cores_and_sockets() {
        assert_eq!(cpus("", "cores", 2, 1), [[0, 8], [4, 12]]);
        assert_eq!(cpus("", "sockets", 2, 1)[1], [4, 12, 5, 13, 6, 14, 7, 15]);
        assert_eq!(cpus("", "map_ldom:1", 1, 1), cpus("", "ldoms", 2, 1)[1..]);
    }

    #[test]
    fn memory_and_gpus_follow_a_tasks_cpus() {
        let pool = server();
        let own = pool.among(&[5]);
        assert_eq!(memory_nodes(&pool, &MemoryNodes::Local, 0, &own), [1]);
        let gpu = |near_cpus| ebbtide_protocol::messages::VisibleGpu {
            near_cpus,
            ..Default::default()
        };
        let confinement = Confinement {
            gpus: vec![gpu(vec![0, 1]), gpu(vec![4, 5])],
            ..Confinement::default()
        };
        let closest = gpus_of(&[0, 1], &GpuRule::Closest, 0, &own, &confinement);
        assert_eq!(closest.unwrap(), [1]);
    }
}
