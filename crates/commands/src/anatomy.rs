//! The options about sockets, cores and threads, and about tying tasks to them.

use std::fmt::Display;
use std::str::FromStr;

use clap::Args;
use ebbtide_protocol::binding::{Binding, Distribution, GpuRule, MemoryRule};
use ebbtide_protocol::messages::{Anatomy, Shape};

use crate::values;

#[derive(Args)]
#[group(id = "anatomy")]
pub(crate) struct Options {
    /// Use at most so many threads of each core
    #[arg(long, value_name = "N", value_parser = values::count)]
    threads_per_core: Option<u32>,
    /// At most so many tasks on a core
    #[arg(long, value_name = "N", value_parser = values::count)]
    ntasks_per_core: Option<u32>,
    /// At most so many tasks on a socket
    #[arg(long, value_name = "N", value_parser = values::count)]
    ntasks_per_socket: Option<u32>,
    /// All but multithread leave each core's other threads idle
    #[arg(long, value_parser = ["compute_bound", "memory_bound", "multithread", "nomultithread"])]
    hint: Option<String>,
    /// Only nodes with at least so many sockets
    #[arg(long, value_name = "N", value_parser = values::count)]
    pub(crate) sockets_per_node: Option<u32>,
    /// Only nodes with at least so many cores on each socket
    #[arg(long, value_name = "N", value_parser = values::count)]
    cores_per_socket: Option<u32>,
    /// The last two, and --threads-per-core. A star leaves one open
    #[arg(short = 'B', long, value_name = "SOCKETS[:CORES[:THREADS]]", value_parser = three_counts)]
    extra_node_info: Option<[u32; 3]>,
    /// Only nodes with a disk of at least this size for TMPDIR
    #[arg(long, value_name = "SIZE", value_parser = values::memory)]
    tmp: Option<u64>,
    /// How ranks go over nodes, sockets and cores, like cyclic, block:block or plane=2
    #[arg(short = 'm', long, value_name = "RULE", value_parser = checked::<Distribution>)]
    pub(crate) distribution: Option<String>,
    /// Where each task's memory is: local, map_mem:LIST, mask_mem:LIST, rank, prefer or none
    #[arg(long, alias = "mem_bind", value_name = "RULE", value_parser = checked::<Binding<MemoryRule>>)]
    pub(crate) mem_bind: Option<String>,
    /// Which GPUs each task sees: closest, single:N, per_task:N, map_gpu:LIST, mask_gpu:LIST or none
    #[arg(long, value_name = "RULE", value_parser = checked::<Binding<GpuRule>>)]
    gpu_bind: Option<String>,
    /// The same, like gres/gpu:closest
    #[arg(long, value_name = "RULE", value_parser = tres_binding)]
    tres_bind: Option<String>,
}

/// The text, which its node reads again.
pub(crate) fn checked<T: FromStr<Err: Display>>(text: &str) -> Result<String, String> {
    match text.parse::<T>() {
        Ok(_) => Ok(text.into()),
        Err(cause) => Err(cause.to_string()),
    }
}

fn tres_binding(text: &str) -> Result<String, String> {
    let rule = text.trim_start_matches("gres/").strip_prefix("gpu:");
    checked::<Binding<GpuRule>>(rule.ok_or("only gres/gpu can be bound")?)
}

fn three_counts(text: &str) -> Result<[u32; 3], String> {
    let mut counts = [0; 3];
    for (count, part) in counts.iter_mut().zip(text.splitn(3, ':')) {
        if part != "*" {
            (*count, _) = values::nodes(part)?;
        }
    }
    Ok(counts)
}

impl Options {
    pub(crate) fn gpu_bind(&self) -> Option<String> {
        self.tres_bind.clone().or(self.gpu_bind.clone())
    }

    pub(crate) fn spread(&self) -> Distribution {
        let given = self.distribution.as_ref().and_then(|own| own.parse().ok());
        given.unwrap_or_default()
    }

    /// With the variables by which a job's steps follow them.
    pub(crate) fn add_to(&self, shape: &mut Shape) {
        let [sockets, cores, threads] = self.extra_node_info.unwrap_or_default();
        let is_single = self.hint.as_ref().is_some_and(|hint| hint != "multithread");
        shape.threads_per_core = self
            .threads_per_core
            .unwrap_or(threads.max(is_single.into()));
        shape.tasks_per_core = self.ntasks_per_core.unwrap_or(0);
        shape.tasks_per_socket = self.ntasks_per_socket.unwrap_or(0);
        let least = Anatomy {
            sockets: self.sockets_per_node.unwrap_or(sockets),
            cores_per_socket: self.cores_per_socket.unwrap_or(cores),
            threads_per_core: 0,
            temporary_disk: self.tmp.unwrap_or(0),
        };
        shape.anatomy = Some(least).filter(|own| *own != Anatomy::default());
        let count = |count: u32| (count > 0).then(|| count.to_string());
        let variables = [
            ("THREADS_PER_CORE", count(shape.threads_per_core)),
            ("NTASKS_PER_CORE", count(shape.tasks_per_core)),
            ("NTASKS_PER_SOCKET", count(shape.tasks_per_socket)),
            ("DISTRIBUTION", self.distribution.clone()),
            ("MEM_BIND", self.mem_bind.clone()),
            ("GPU_BIND", self.gpu_bind()),
        ];
        let given = variables
            .into_iter()
            .filter_map(|(name, value)| Some((name.into(), value?)));
        shape.variables.extend(given);
    }
}
