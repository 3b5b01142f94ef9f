//! The options that `sbatch`, `srun` and `salloc` share. The comments are their help text.

use std::collections::BTreeMap;
use std::ffi::OsString;
use std::os::unix::ffi::OsStringExt;
use std::path::{Path, PathBuf};

use anyhow::{Context, Result, ensure};
use clap::Args;
use ebbtide_formats::{MAX_NODES, hostlist};
use ebbtide_protocol::messages::{Dependency, Frequency, Mail, Setting, Shape, Spec, Warning};
use itertools::Itertools;

use crate::values::{self, Gpus};
use crate::{anatomy, frequency, mail};

/// What makes sense for a step too.
#[derive(Args)]
pub(crate) struct Tasks {
    /// The name to show
    #[arg(short = 'J', long, value_name = "NAME", allow_hyphen_values = true)]
    pub(crate) job_name: Option<String>,
    /// How many nodes. Of a range like 2-4, as many as are free
    #[arg(short = 'N', long, value_name = "N", value_parser = values::nodes)]
    nodes: Option<(u32, u32)>,
    /// How many tasks
    #[arg(short, long, value_name = "N", value_parser = values::count)]
    ntasks: Option<u32>,
    /// How many tasks on each node
    #[arg(long, alias = "tasks-per-node", value_name = "N", value_parser = values::count)]
    ntasks_per_node: Option<u32>,
    /// How many cores for each task
    #[arg(short, long, value_name = "N", value_parser = values::count)]
    cpus_per_task: Option<u32>,
    /// Memory on each node, like 500M or 4G, or 0 for all of it. Without it, none is reserved and
    /// there is no limit
    #[arg(long, value_name = "SIZE", value_parser = values::memory)]
    pub(crate) mem: Option<u64>,
    /// Memory for each core
    #[arg(long, value_name = "SIZE", value_parser = values::memory)]
    pub(crate) mem_per_cpu: Option<u64>,
    /// GPUs on each node, like gpu:2, gpu:a100:2 or gpu:0.5
    #[arg(long, value_name = "LIST", value_parser = values::gres)]
    gres: Option<Gpus>,
    /// GPUs in all, like 4 or a100:4
    #[arg(short = 'G', long, value_name = "[TYPE:]N", value_parser = values::gpus)]
    gpus: Option<Gpus>,
    /// GPUs on each node
    #[arg(long, value_name = "[TYPE:]N", value_parser = values::gpus)]
    gpus_per_node: Option<Gpus>,
    /// GPUs for each task
    #[arg(long, value_name = "[TYPE:]N", value_parser = values::gpus)]
    gpus_per_task: Option<Gpus>,
    /// How many tasks for each GPU of --gpus or --gres
    #[arg(long, value_name = "N", value_parser = values::count)]
    ntasks_per_gpu: Option<u32>,
    /// How many cores for each GPU
    #[arg(long, value_name = "N", value_parser = values::count, conflicts_with = "cpus_per_task")]
    cpus_per_gpu: Option<u32>,
    /// Memory for each GPU
    #[arg(long, value_name = "SIZE", value_parser = values::memory, conflicts_with_all = ["mem", "mem_per_cpu"])]
    mem_per_gpu: Option<u64>,
    /// GPUs on each of --sockets-per-node
    #[arg(long, value_name = "[TYPE:]N", value_parser = values::gpus)]
    gpus_per_socket: Option<Gpus>,
    /// Cores and GPUs for each task, like cpu=4,gres/gpu=1
    #[arg(long, value_name = "LIST", value_parser = values::tres_per_task)]
    tres_per_task: Option<(Option<u32>, Option<Gpus>)>,
    /// At least so many cores on each node
    #[arg(long, value_name = "N", value_parser = values::count)]
    mincpus: Option<u32>,
    /// Let the tasks of a node share the cores of one
    #[arg(short = 'O', long)]
    overcommit: bool,
    #[command(flatten)]
    pub(crate) anatomy: anatomy::Options,
    /// Take all the cores and GPUs of each node
    #[arg(long, value_name = "WHOM", num_args = 0..=1, require_equals = true, default_missing_value = "all", value_parser = ["all", "user", "mcs", "topo"], hide_possible_values = true)]
    exclusive: Option<String>,
    /// Nodes that must be used, like n[1-2]
    #[arg(short = 'w', long, value_name = "NODES", value_parser = values::node_list)]
    nodelist: Option<String>,
    /// A file with their names
    #[arg(short = 'F', long, value_name = "FILE", value_parser = values::node_file, overrides_with = "nodelist")]
    nodefile: Option<String>,
    /// Nodes that must not be used
    #[arg(short = 'x', long, value_name = "NODES", value_parser = values::node_list)]
    exclude: Option<String>,
    /// The time limit: minutes, HH:MM:SS or D-HH:MM:SS
    #[arg(short, long, value_parser = values::limit, allow_negative_numbers = true)]
    time: Option<i64>,
    /// The working directory
    #[arg(short = 'D', long, value_name = "DIR")]
    chdir: Option<PathBuf>,
    /// Print only errors
    #[arg(short = 'Q', long)]
    pub(crate) quiet: bool,
}

/// What only a job has.
#[derive(Args)]
pub(crate) struct Job {
    /// The partition. Of several, the first that has room
    #[arg(short, long, value_name = "NAMES")]
    partition: Option<String>,
    /// The account, which may choose the queue
    #[arg(short = 'A', long, value_name = "NAME")]
    account: Option<String>,
    /// The quality of service, which may choose the queue and the priority
    #[arg(short, long, value_name = "NAME")]
    qos: Option<String>,
    /// Seats of licences, like matlab:2,ansys
    #[arg(short = 'L', long, value_name = "LIST", value_parser = values::licenses)]
    licenses: Option<BTreeMap<String, u32>>,
    /// Run on the nodes of this reservation
    #[arg(long, value_name = "NAME")]
    reservation: Option<String>,
    /// When to send mail: BEGIN, END, FAIL, REQUEUE, ALL, TIME_LIMIT, TIME_LIMIT_80 and the like
    #[arg(long, value_name = "TYPES", value_parser = mail::types)]
    mail_type: Vec<Mail>,
    /// To whom [default: you]
    #[arg(long, value_name = "ADDRESSES")]
    mail_user: Option<String>,
    /// Refuse it unless this cluster is among these
    #[arg(short = 'M', long, alias = "cluster", value_name = "NAMES")]
    pub(crate) clusters: Option<String>,
    /// The shortest time limit with which it would rather start than wait
    #[arg(long, value_name = "TIME", value_parser = values::limit)]
    time_min: Option<i64>,
    /// Features to go by in place of --constraint, if such nodes are free
    #[arg(long, value_name = "FEATURES")]
    prefer: Option<String>,
    /// Of a range of nodes, take the fewest
    #[arg(long)]
    use_min_nodes: bool,
    /// For an operator: its priority, or TOP
    #[arg(long, value_name = "N", value_parser = values::priority)]
    priority: Option<u32>,
    /// Any text
    #[arg(long, value_name = "TEXT", allow_hyphen_values = true)]
    comment: Option<String>,
    /// A key for accounting
    #[arg(long, value_name = "TEXT")]
    wckey: Option<String>,
    /// The features that its nodes must have, like a100&ib|h100
    #[arg(short = 'C', long, value_name = "FEATURES")]
    constraint: Option<String>,
    /// The earliest start, like now+1hour or 2026-01-31T16:00
    #[arg(short, long, value_name = "TIME", value_parser = values::future_time)]
    begin: Option<i64>,
    /// Give up if it cannot end by then
    #[arg(long, value_name = "TIME", value_parser = values::future_time)]
    deadline: Option<i64>,
    /// Wait for other jobs, like afterok:7:8,afterany:9
    #[arg(short, long, value_name = "LIST", value_parser = values::dependency)]
    dependency: Option<Dependency>,
    /// Cancel it if its dependency can never be met
    #[arg(long, value_name = "yes|no", value_parser = ["yes", "no"], hide_possible_values = true)]
    kill_on_invalid_dep: Option<String>,
    /// Submit it held
    #[arg(short = 'H', long)]
    hold: bool,
    /// A signal ahead of the limit, like USR2@30. With B: in front, for the batch shell
    #[arg(long, value_name = "[B:]SIG[@SECONDS]", value_parser = values::warning)]
    signal: Option<Warning>,
    /// Lower its priority by this much
    #[arg(long, value_name = "N", num_args = 0..=1, require_equals = true, default_missing_value = "100")]
    nice: Option<u32>,
    /// The highest frequency of its cores: kHz, low, medium, highm1 or high
    #[arg(long, value_name = "[LOWEST-]HIGHEST[:GOVERNOR]", value_parser = frequency::of_cpus)]
    cpu_freq: Option<Frequency>,
    /// The same for its GPUs, in MHz
    #[arg(long, value_name = "[TYPE=]VALUE,...", value_parser = frequency::of_gpus)]
    gpu_freq: Option<Frequency>,
    /// How much of its speed it may give up to save power, like 10%. Its time limit stretches
    #[arg(long, value_name = "SHARE", value_parser = frequency::slowdown)]
    max_slowdown: Option<u32>,
}

/// What only something that starts tasks has.
#[derive(Args)]
pub(crate) struct Streams {
    /// The file for standard output. It may have %j, %J, %A, %a, %x, %u, %N, %n, %s and %t
    #[arg(short, long, value_name = "PATTERN")]
    output: Option<String>,
    /// The file for standard error [default: that for output]
    #[arg(short, long, value_name = "PATTERN")]
    error: Option<String>,
    /// The file for standard input
    #[arg(short, long, value_name = "PATTERN")]
    pub(crate) input: Option<String>,
    /// Whether to keep what the files hold
    #[arg(long, value_name = "MODE", value_parser = ["append", "truncate"])]
    open_mode: Option<String>,
    /// Which variables to pass on: ALL, NONE, NIL, or a list like ALL,NAME=value,OTHER
    #[arg(long, value_name = "LIST", default_value = "ALL")]
    pub(crate) export: String,
}

impl Tasks {
    pub(crate) fn shape(&self) -> Result<Shape> {
        ensure!(
            self.mem.is_none() || self.mem_per_cpu.is_none(),
            "--mem and --mem-per-cpu are mutually exclusive"
        );
        ensure!(
            self.gpus_per_socket.is_none() || self.anatomy.sockets_per_node.is_some(),
            "--gpus-per-socket needs --sockets-per-node"
        );
        let (cpus_by_tres, gpus_by_tres) = self.tres_per_task.clone().unwrap_or_default();
        let by_sockets = self.gpus_per_socket.clone().map(|each| Gpus {
            thousandths: each
                .thousandths
                .saturating_mul(self.anatomy.sockets_per_node.unwrap_or(1).into()),
            ..each
        });
        let all = [
            &self.gpus,
            &self.gres,
            &self.gpus_per_node.clone().or(by_sockets),
            &self.gpus_per_task.clone().or(gpus_by_tres),
        ];
        let model = all
            .into_iter()
            .flatten()
            .try_fold(String::new(), |model, gpus| {
                values::one_model(&model, &gpus.model)
            });
        let [gpus, gres, gpus_per_node, gpus_per_task] =
            all.map(|gpus| gpus.as_ref().map_or(0, |gpus| gpus.thousandths));
        let mut shape = Shape {
            nodes: self.nodes.map_or(0, |(fewest, _)| fewest),
            most_nodes: self.nodes.map_or(0, |(_, most)| most),
            hides_gpus: all.iter().any(|gpus| gpus.is_some())
                && gpus + gres + gpus_per_node + gpus_per_task == 0,
            tasks: self.ntasks.unwrap_or(0),
            tasks_per_node: self.ntasks_per_node.unwrap_or(0),
            cpus_per_task: self.cpus_per_task.or(cpus_by_tres).unwrap_or(0),
            cpus_per_node: self.mincpus.unwrap_or(0),
            overcommits: self.overcommit,
            memory_per_node: self.mem.unwrap_or(0),
            memory_per_cpu: self.mem_per_cpu.unwrap_or(0),
            gpus,
            gpus_per_node: gres.max(gpus_per_node),
            gpus_per_task,
            gpu_model: model.map_err(anyhow::Error::msg)?,
            exclusive: self.exclusive.is_some(),
            nodelist: self
                .nodelist
                .clone()
                .or(self.nodefile.clone())
                .unwrap_or_default(),
            exclude: self.exclude.clone().unwrap_or_default(),
            all_memory: self.mem == Some(0) || self.mem_per_cpu == Some(0),
            variables: self.variables(),
            ..Shape::default()
        };
        self.anatomy.add_to(&mut shape);
        if self.anatomy.spread().nodes.follows_list {
            size_by_list(&mut shape)?;
        }
        self.sized_by_gpus(shape)
    }

    fn variables(&self) -> BTreeMap<String, String> {
        let given = [
            (
                "GPUS_PER_NODE",
                self.gpus_per_node.as_ref().map(Gpus::to_string),
            ),
            (
                "NTASKS_PER_GPU",
                self.ntasks_per_gpu.map(|each| each.to_string()),
            ),
            (
                "CPUS_PER_GPU",
                self.cpus_per_gpu.map(|each| each.to_string()),
            ),
            (
                "MEM_PER_GPU",
                self.mem_per_gpu.map(|each| (each >> 20).to_string()),
            ),
        ];
        given
            .into_iter()
            .filter_map(|(name, value)| Some((name.into(), value?)))
            .collect()
    }

    /// Puts what is asked for each GPU in terms of tasks and cores.
    fn sized_by_gpus(&self, mut shape: Shape) -> Result<Shape> {
        if self.ntasks_per_gpu.is_none()
            && self.cpus_per_gpu.is_none()
            && self.mem_per_gpu.is_none()
        {
            return Ok(shape);
        }
        let nodes = u64::from(shape.nodes.max(1));
        let tasks_of = |shape: &Shape| {
            shape.tasks.max(
                shape
                    .nodes
                    .max(1)
                    .saturating_mul(shape.tasks_per_node.max(1)),
            )
        };
        let gpus = shape
            .gpus
            .max(shape.gpus_per_node * nodes)
            .max(shape.gpus_per_task * u64::from(tasks_of(&shape)))
            .div_ceil(1000);
        ensure!(gpus > 0, "an option for each GPU needs --gpus or --gres");
        let fitted = |count: u64| u32::try_from(count).context("that is more than can be counted");
        if let Some(each) = self.ntasks_per_gpu {
            shape.tasks = fitted(gpus * u64::from(each))?;
        }
        let tasks = u64::from(tasks_of(&shape));
        if let Some(each) = self.cpus_per_gpu {
            shape.cpus_per_task = fitted((gpus * u64::from(each)).div_ceil(tasks))?;
        }
        if let Some(each) = self.mem_per_gpu {
            shape.memory_per_cpu = each
                .saturating_mul(gpus)
                .div_ceil((tasks * u64::from(shape.cpus_per_task.max(1))) << 20)
                << 20;
        }
        Ok(shape)
    }

    pub(crate) fn limit(&self) -> Option<i64> {
        self.time.filter(|&limit| limit > 0)
    }

    pub(crate) fn setting(&self, streams: Option<&Streams>) -> Result<Setting> {
        // The system call can only swap it, which another thread would notice.
        let status = std::fs::read_to_string("/proc/self/status").unwrap_or_default();
        let own_mask = status.lines().find_map(|line| line.strip_prefix("Umask:"));
        let mask = std::env::var("SLURM_UMASK").unwrap_or(own_mask.unwrap_or("022").into());
        let umask = u32::from_str_radix(mask.trim(), 8)
            .ok()
            .filter(|&mask| mask <= 0o777);
        let umask = umask
            .ok_or_else(|| anyhow::anyhow!("the variable SLURM_UMASK is not a mask like 0022"))?;
        let pattern = |pick: fn(&Streams) -> &Option<String>| match streams
            .and_then(|streams| pick(streams).as_deref())
        {
            Some("none") => "/dev/null".into(),
            pattern => pattern.unwrap_or_default().into(),
        };
        Ok(Setting {
            work_dir: absolute(self.chdir.as_deref().unwrap_or(Path::new(".")))?,
            stdin: pattern(|streams| &streams.input),
            stdout: pattern(|streams| &streams.output),
            stderr: pattern(|streams| &streams.error),
            append: streams.is_some_and(|streams| streams.open_mode.as_deref() == Some("append")),
            umask,
        })
    }
}

impl Job {
    /// That of one component of a job.
    pub(crate) fn shape(&self, tasks: &Tasks) -> Result<Shape> {
        Ok(Shape {
            constraint: self.constraint.clone().unwrap_or_default(),
            preference: self.prefer.clone().unwrap_or_default(),
            takes_fewest: self.use_min_nodes,
            ..tasks.shape()?
        })
    }

    /// That of a later component, if this is the first.
    pub(crate) fn shape_of_another(&self, other: &Job, tasks: &Tasks) -> Result<Shape> {
        ensure!(
            other.partition.is_none() || other.partition == self.partition,
            "the components of a job share one partition"
        );
        other.shape(tasks)
    }

    /// `name` is for a job that is given none.
    pub(crate) fn spec(
        &self,
        tasks: &Tasks,
        streams: Option<&Streams>,
        name: &Path,
    ) -> Result<Spec> {
        let text = |option: &Option<String>| option.clone().unwrap_or_default();
        let kill_on_invalid = self.kill_on_invalid_dep.as_deref() == Some("yes");
        let (partition, other_partitions) = values::partitions(&text(&self.partition));
        Ok(Spec {
            nonce: ebbtide_host::nonce(),
            name: tasks.job_name.clone().unwrap_or_else(|| base_name(name)),
            partition,
            other_partitions,
            account: text(&self.account),
            qos: text(&self.qos),
            licenses: self.licenses.clone().unwrap_or_default(),
            reservation: text(&self.reservation),
            comment: text(&self.comment),
            wckey: text(&self.wckey),
            submit_host: ebbtide_host::host_name(),
            submit_dir: absolute(Path::new("."))?,
            setting: Some(tasks.setting(streams)?),
            shape: Some(self.shape(tasks)?),
            least_limit: self.time_min.filter(|&least| least > 0),
            priority: self.priority,
            mail: mail::of(&self.mail_type, self.mail_user.as_deref()),
            limit: tasks.limit(),
            begin: self.begin.unwrap_or(0),
            deadline: self.deadline.unwrap_or(0),
            dependency: self.dependency.clone().map(|dependency| Dependency {
                kill_on_invalid,
                ..dependency
            }),
            warning: self.signal,
            hold: self.hold,
            nice: self.nice.unwrap_or(0),
            cpu_frequency: self.cpu_freq,
            gpu_frequency: self.gpu_freq,
            max_slowdown: self.max_slowdown,
            ..Spec::default()
        })
    }
}

impl Streams {
    /// The variables by which a batch job's steps follow its options.
    pub(crate) fn defaults_for_steps(&self) -> Vec<Vec<u8>> {
        let export = (self.export != "ALL").then(|| format!("SLURM_EXPORT_ENV={}", self.export));
        let open_mode = self
            .open_mode
            .as_ref()
            .map(|mode| format!("SLURM_OPEN_MODE={}", &mode[..1]));
        export
            .into_iter()
            .chain(open_mode)
            .map(String::into_bytes)
            .collect()
    }

    /// Whether a batch job gets a login's variables, since it lacks its submitter's.
    pub(crate) fn needs_a_login(&self) -> bool {
        let entries = values::entries(&self.export);
        !entries
            .iter()
            .any(|own| ["ALL", "NIL"].contains(&own.to_uppercase().as_str()))
    }

    /// Without `ALL` or a login, a task still learns who it is and where its programs are.
    pub(crate) fn environment(&self, logs_in: bool) -> Vec<Vec<u8>> {
        let basic = ["HOME", "USER", "LOGNAME", "SHELL", "PATH"];
        let basic = if logs_in { &[] } else { &basic[..] };
        let entries = values::entries(&self.export);
        let has = |word: &str| entries.iter().any(|entry| entry.eq_ignore_ascii_case(word));
        let is_kept = |name: &OsString| {
            has("ALL")
                || name.as_encoded_bytes().starts_with(b"SLURM_")
                || entries
                    .iter()
                    .map(String::as_str)
                    .chain(basic.iter().copied())
                    .any(|kept| name == kept)
        };
        let given = entries
            .iter()
            .filter(|entry| entry.contains('='))
            .map(|entry| entry.as_bytes().to_vec());
        std::env::vars_os()
            .filter(|(name, _)| is_kept(name))
            .map(entry)
            .chain(given)
            .collect()
    }
}

/// For `--distribution=arbitrary`. Each node gets room for as many tasks as the fullest has.
fn size_by_list(shape: &mut Shape) -> Result<()> {
    ensure!(
        !shape.nodelist.is_empty(),
        "--distribution=arbitrary needs --nodelist or SLURM_HOSTFILE"
    );
    let mut names =
        hostlist::expand(&shape.nodelist, MAX_NODES as usize).map_err(anyhow::Error::msg)?;
    ensure!(
        shape.tasks as usize <= names.len(),
        "the node list has fewer names than there are tasks"
    );
    if shape.tasks > 0 {
        names.truncate(shape.tasks as usize);
    }
    shape.nodelist = names.join(",");
    shape
        .variables
        .insert("ARBITRARY_NODELIST".into(), shape.nodelist.clone());
    shape.tasks = 0;
    shape.tasks_per_node = names.iter().counts().into_values().max().unwrap_or(1) as u32;
    Ok(())
}

pub(crate) fn entry((name, value): (OsString, OsString)) -> Vec<u8> {
    [name.into_vec(), value.into_vec()].join(&b'=')
}

pub(crate) fn base_name(path: &Path) -> String {
    path.file_name()
        .unwrap_or_default()
        .to_string_lossy()
        .into()
}

pub(crate) fn absolute(path: &Path) -> Result<String> {
    let path = std::path::absolute(path).context("cannot tell the current directory")?;
    let path: PathBuf = path.components().collect();
    path.to_str()
        .map(String::from)
        .with_context(|| format!("the path {} is not UTF-8", path.display()))
}
