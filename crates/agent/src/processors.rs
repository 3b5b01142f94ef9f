//! A machine's sockets, memory nodes, cores and threads, and which of them a job gets.

use std::cmp::Reverse;
use std::collections::BTreeMap;
use std::fs;
use std::path::Path;

use ebbtide_protocol::messages::Cpu;
use itertools::Itertools;
use nix::sched::{CpuSet, sched_getaffinity};
use nix::unistd::Pid;

/// How many hold each CPU, by its id.
pub(crate) type Load = BTreeMap<u32, usize>;

/// In the order of their sockets, memory nodes and cores.
#[derive(Clone, Debug, Default)]
pub(crate) struct Processors(pub(crate) Vec<Cpu>);

/// What a job or a step wants of them.
#[derive(Default)]
pub(crate) struct Wish {
    pub(crate) count: usize,
    /// The CPUs that are near its GPUs.
    pub(crate) near: Vec<u32>,
    /// The most that should be on one socket.
    pub(crate) most_per_socket: Option<usize>,
}

/// From a file with a list like `0-3,8`.
pub(crate) fn read_list(path: &Path) -> Vec<u32> {
    let text = fs::read_to_string(path).unwrap_or_default();
    let range = |entry: &str| {
        let (first, last) = entry.split_once('-').unwrap_or((entry, entry));
        Some(first.parse().ok()?..=last.parse().ok()?)
    };
    text.trim().split(',').filter_map(range).flatten().collect()
}

pub(crate) fn cpu_set(ids: &[u32]) -> nix::Result<CpuSet> {
    let mut set = CpuSet::new();
    ids.iter().try_for_each(|&id| set.set(id as usize))?;
    Ok(set)
}

impl Processors {
    /// Those that this process may run on.
    pub(crate) fn detect() -> Processors {
        let allowed = sched_getaffinity(Pid::from_raw(0)).unwrap_or_default();
        let ids = (0..CpuSet::count()).filter(|&id| allowed.is_set(id) == Ok(true));
        Processors::read(Path::new("/sys/devices/system"), ids.map(|id| id as u32))
    }

    fn read(system: &Path, ids: impl Iterator<Item = u32>) -> Processors {
        let mut memory_nodes = BTreeMap::new();
        for node in read_list(&system.join("node/online")) {
            let cpus = read_list(&system.join(format!("node/node{node}/cpulist")));
            memory_nodes.extend(cpus.into_iter().map(|id| (id, node)));
        }
        let cpu = |id| {
            let first_of = |name| {
                let list = read_list(&system.join(format!("cpu/cpu{id}/topology/{name}")));
                list.first().copied()
            };
            Cpu {
                id,
                core: first_of("thread_siblings_list").unwrap_or(id),
                socket: first_of("physical_package_id").unwrap_or(0),
                memory_node: memory_nodes.get(&id).copied().unwrap_or(0),
            }
        };
        let order = |cpu: &Cpu| (cpu.socket, cpu.memory_node, cpu.core, cpu.id);
        Processors(ids.map(cpu).sorted_by_key(order).collect())
    }

    pub(crate) fn ids(&self) -> Vec<u32> {
        self.0.iter().map(|cpu| cpu.id).collect()
    }

    /// The threads of each.
    pub(crate) fn cores(&self) -> impl Iterator<Item = &[Cpu]> {
        self.0.chunk_by(|one, next| one.core == next.core)
    }

    pub(crate) fn sockets(&self) -> impl Iterator<Item = &[Cpu]> {
        self.0.chunk_by(|one, next| one.socket == next.socket)
    }

    pub(crate) fn among(&self, ids: &[u32]) -> Processors {
        let own = self.0.iter().filter(|cpu| ids.contains(&cpu.id));
        Processors(own.copied().collect())
    }

    /// `count` of them, with as few threads of each core as that allows.
    pub(crate) fn thinned(&self, count: usize) -> Processors {
        let ranked = self.cores().flat_map(|threads| threads.iter().enumerate());
        let first = ranked.sorted_by_key(|&(thread, _)| thread).take(count);
        self.among(&first.map(|(_, cpu)| cpu.id).collect_vec())
    }

    /// Free ones if there are enough, as there are on a node that is not declared larger than it is.
    ///
    /// Those near its GPUs come first, and then those of the memory node and the socket that it
    /// fits best. It gets whole cores, and any odd threads from a core that is already broken.
    pub(crate) fn choose(&self, wish: &Wish, load: &Load) -> Processors {
        let load_of = |cpu: &Cpu| load.get(&cpu.id).copied().unwrap_or(0);
        let free = self.0.iter().filter(|cpu| load_of(cpu) == 0);
        let of_sockets = free.clone().counts_by(|cpu| cpu.socket);
        let of_memory_nodes = free.clone().counts_by(|cpu| cpu.memory_node);
        let of_cores = free.counts_by(|cpu| cpu.core);
        let threads = self.cores().map(<[Cpu]>::len).max().unwrap_or(1);
        // The tightest that holds it all, or else the roomiest.
        let fit = |free: Option<&usize>| match free.copied().unwrap_or(0) {
            free if free >= wish.count => Ok(free),
            free => Err(Reverse(free)),
        };
        let mut left = self.0.clone();
        let mut chosen = Vec::<Cpu>::new();
        while chosen.len() < wish.count {
            let wants_a_core = wish.count - chosen.len() >= threads;
            let on_sockets = chosen.iter().counts_by(|cpu| cpu.socket);
            let merit = |cpu: &Cpu| {
                let is_crowded = (wish.most_per_socket.zip(on_sockets.get(&cpu.socket)))
                    .is_some_and(|(most, &taken)| taken >= most);
                let is_whole = of_cores.get(&cpu.core) == Some(&threads);
                let is_begun = chosen.last().is_some_and(|last| last.core == cpu.core);
                (
                    load_of(cpu),
                    is_crowded,
                    !is_begun,
                    !wish.near.contains(&cpu.id),
                    wants_a_core && !is_whole,
                    fit(of_sockets.get(&cpu.socket)),
                    cpu.socket,
                    fit(of_memory_nodes.get(&cpu.memory_node)),
                    cpu.memory_node,
                    is_whole,
                )
            };
            match left.iter().position_min_by_key(merit) {
                Some(best) => chosen.push(left.remove(best)),
                None => break,
            }
        }
        self.among(&Processors(chosen).ids())
    }
}

#[cfg(test)]
pub(crate) mod tests {
    use super::*;

    /// Two sockets of four cores with two threads, numbered as Linux does: 0 and 8 share a core.
    pub(crate) fn server() -> Processors {
        let system = tempfile::tempdir().unwrap();
        let write = |path: String, text: String| {
            let path = system.path().join(path);
            fs::create_dir_all(path.parent().unwrap()).unwrap();
            fs::write(path, text + "\n").unwrap();
        };
        write("node/online".into(), "0-1".into());
        write("node/node0/cpulist".into(), "0-3,8-11".into());
        write("node/node1/cpulist".into(), "4-7,12-15".into());
        for id in 0..16 {
            let file = |name| format!("cpu/cpu{id}/topology/{name}");
            write(
                file("thread_siblings_list"),
                format!("{},{}", id % 8, id % 8 + 8),
            );
            write(file("physical_package_id"), (id % 8 / 4).to_string());
        }
        Processors::read(system.path(), 0..16)
    }

    fn choose(wish: Wish, taken: &[u32]) -> Vec<u32> {
        let load = taken.iter().map(|&id| (id, 1)).collect();
        server().choose(&wish, &load).ids()
    }

    fn some(count: usize) -> Wish {
        Wish {
            count,
            ..Wish::default()
        }
    }

    #[test]
    fn a_job_gets_whole_cores_of_the_socket_that_it_fits_best() {
        assert_eq!(choose(some(4), &[4]), [5, 13, 6, 14]);
        assert_eq!(choose(some(8), &[4]), [0, 8, 1, 9, 2, 10, 3, 11]);
    }

    #[test]
    fn an_odd_thread_comes_from_a_broken_core() {
        assert_eq!(choose(some(1), &[2]), [10]);
        assert_eq!(choose(some(3), &[2]), [0, 8, 10]);
    }

    #[test]
    fn a_job_is_put_near_its_gpus() {
        let near = vec![4, 5, 6, 7, 12, 13, 14, 15];
        assert_eq!(choose(Wish { near, ..some(2) }, &[0]), [4, 12]);
    }

    #[test]
    fn tasks_per_socket_spread_a_job() {
        let most_per_socket = Some(2);
        assert_eq!(
            choose(
                Wish {
                    most_per_socket,
                    ..some(4)
                },
                &[]
            ),
            [0, 8, 4, 12]
        );
    }

    #[test]
    fn an_overfull_node_shares_what_is_least_used() {
        assert_eq!(choose(some(2), &(1..16).collect_vec()), [0, 8]);
        assert_eq!(choose(some(20), &[]).len(), 16);
    }

    #[test]
    fn without_multithreading_a_job_uses_one_thread_of_each_core() {
        assert_eq!(server().among(&[0, 8, 1, 9]).thinned(2).ids(), [0, 1]);
    }
}
