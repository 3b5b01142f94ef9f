//! The messages of `proto/`, and what follows from their fields.
//!
//! Programs outside ebbtide should use the commands: this module may change with any release.

use std::borrow::Cow;
use std::fmt;
use std::sync::LazyLock;

#[allow(missing_docs, clippy::large_enum_variant, reason = "generated")]
mod generated {
    tonic::include_proto!("ebbtide.v1");
}

pub use generated::*;

/// The number of the step that runs the batch script.
pub const BATCH_STEP: u32 = u32::MAX;
/// The number of the step that runs the site's prolog.
pub const PROLOG_STEP: u32 = u32::MAX - 1;
/// The number of the step that runs the site's epilog.
pub const EPILOG_STEP: u32 = u32::MAX - 2;

/// Gives a message's optional part as if it were always there.
macro_rules! always {
    ($message:ident.$field:ident: $part:ident) => {
        impl $message {
            #[doc = concat!("Its ", stringify!($field), ", or an empty one.")]
            pub fn $field(&self) -> &$part {
                static EMPTY: LazyLock<$part> = LazyLock::new($part::default);
                self.$field.as_ref().unwrap_or(&EMPTY)
            }
        }
    };
}

always!(Spec.shape: Shape);
always!(Spec.setting: Setting);
always!(Spec.dependency: Dependency);
always!(Status.exit: Exit);
always!(Step.key: StepKey);
always!(Step.exit: Exit);
always!(Step.request: StepRequest);
always!(StepRequest.shape: Shape);
always!(StepResult.key: StepKey);
always!(Row.status: Status);
always!(Group.spec: Spec);
always!(Group.row: Row);
always!(Launch.spec: Spec);
always!(Launch.status: Status);
always!(Launch.step: Step);
always!(NodeView.record: NodeRecord);
always!(NodeRecord.anatomy: Anatomy);
always!(Shape.anatomy: Anatomy);
always!(Tenancy.share: Share);
always!(NodeView.hardware: Hardware);
always!(NodeView.allocated: Hardware);
always!(Status.derived_exit: Exit);
always!(Reply.cluster: ClusterView);
always!(Reply.overview: Overview);
always!(Overview.totals: Totals);
always!(QueueView.held: Amounts);
always!(QueueView.wanted: Amounts);
always!(QueueView.fair_share: Amounts);

impl Spec {
    /// Those of its jobs. An array's own id is that of none of its tasks.
    pub fn ids(&self, submission: u64) -> std::ops::Range<u64> {
        match &self.array {
            Some(array) => submission + 1..submission + 1 + array.count(),
            None => submission..submission + 1,
        }
    }

    /// As this run has it, which may have started in another partition or on more nodes.
    pub fn of_run(&self, run: &Status) -> Cow<'_, Spec> {
        match &run.choice {
            None => Cow::Borrowed(self),
            Some(choice) => Cow::Owned(Spec {
                partition: choice.partition.clone(),
                portions: choice.portions.clone(),
                ..self.clone()
            }),
        }
    }

    /// How many of the share's CPUs its tasks use, since they may leave threads idle.
    pub fn cpus_used(&self, share: &Share) -> u32 {
        let portion = self.portions.get(share.portion as usize);
        share.cpus / portion.map_or(1, |own| own.threads_per_cpu.max(1))
    }

    /// That of each component. A job that is not heterogeneous has one.
    pub fn shapes(&self) -> impl Iterator<Item = &Shape> {
        [self.shape()].into_iter().chain(&self.components)
    }

    /// The component that a share of the job belongs to.
    pub fn component_of(&self, share: &Share) -> u32 {
        self.portions
            .get(share.portion as usize)
            .map_or(0, |portion| portion.component)
    }

    /// The shape of the component that the portion belongs to.
    pub fn shape_of(&self, portion: &Portion) -> &Shape {
        self.shapes()
            .nth(portion.component as usize)
            .unwrap_or(self.shape())
    }

    /// Like `matlab:2,ansys:1`.
    pub fn license_list(&self) -> String {
        self.licenses
            .iter()
            .map(|(name, seats)| format!("{name}:{seats}"))
            .collect::<Vec<_>>()
            .join(",")
    }

    /// Tasks that may share nodes count as one node.
    pub fn requested(&self) -> Amounts {
        let sum = |each: fn(&Portion) -> u64| {
            self.portions
                .iter()
                .map(|portion| each(portion).saturating_mul(portion.count.into()))
                .fold(0, u64::saturating_add)
        };
        Amounts {
            nodes: self
                .portions
                .iter()
                .map(|portion| {
                    if portion.distinct_nodes {
                        portion.count.into()
                    } else {
                        1
                    }
                })
                .sum(),
            tasks: sum(|portion| portion.tasks.into()),
            cpus: sum(|portion| portion.cpus.into()),
            memory: sum(|portion| portion.memory),
            gpus: sum(|portion| portion.gpus),
        }
    }

    /// What the run has or had, or else asks for.
    pub fn held_by(&self, run: &Status) -> Amounts {
        let requested = self.requested();
        if run.shares.is_empty() {
            return requested;
        }
        let sum =
            |each: fn(&Share) -> u64| run.shares.iter().map(each).fold(0, u64::saturating_add);
        Amounts {
            nodes: run.shares.len() as u64,
            tasks: requested.tasks,
            cpus: sum(|share| share.cpus.into()),
            memory: sum(|share| share.memory),
            gpus: if self.shares_a_gpu() {
                requested.gpus
            } else {
                sum(|share| 1000 * share.gpus.len() as u64)
            },
        }
    }

    /// Whether it asks for a fraction of a GPU.
    pub fn shares_a_gpu(&self) -> bool {
        self.portions.iter().any(Portion::shares_a_gpu)
    }
}

impl Portion {
    /// Whether it asks for a fraction of a GPU.
    pub fn shares_a_gpu(&self) -> bool {
        (1..1000).contains(&self.gpus)
    }
}

impl dependency::Term {
    /// Like `afterok:7`.
    pub fn label(&self) -> String {
        let kind = self.kind().as_str_name()["KIND_".len()..].to_lowercase();
        format!("{kind}:{}", self.target.unwrap_or_default())
    }
}

impl Accounting {
    /// The account at the top, and its one first user.
    pub const ROOT: &str = "root";
    /// The QoS that is always there.
    pub const NORMAL: &str = "normal";
}

impl Association {
    /// The account that it is directly under.
    pub fn above(&self) -> &str {
        if self.user.is_empty() {
            &self.parent
        } else {
            &self.account
        }
    }
}

/// Each with its depth. A queue comes before those under it, and users before accounts.
pub fn in_tree_order(queues: &[QueueView]) -> Vec<(usize, &QueueView)> {
    let path = |queue| {
        let above = std::iter::successors(Some(queue), |own: &&QueueView| {
            queues.get(own.parent? as usize)
        });
        above
            .map(|own| (own.user.is_empty(), &own.user, &own.account))
            .collect::<Vec<_>>()
            .into_iter()
            .rev()
            .collect::<Vec<_>>()
    };
    let mut paths: Vec<_> = queues.iter().map(|queue| (path(queue), queue)).collect();
    paths.sort_by(|one, other| one.0.cmp(&other.0));
    paths
        .into_iter()
        .map(|(path, queue)| (path.len() - 1, queue))
        .collect()
}

impl Limit {
    /// Whether they differ in their amounts at most.
    pub fn is_like(self, other: Limit) -> bool {
        Limit {
            amount: other.amount,
            ..self
        } == other
    }
}

impl State {
    /// Those of a job that has not ended.
    pub const LIVE: [State; 5] = [
        State::Pending,
        State::Running,
        State::Suspended,
        State::Completing,
        State::Configuring,
    ];

    /// Whether the run is over.
    pub fn is_final(self) -> bool {
        !State::LIVE.contains(&self)
    }

    /// As Slurm spells it.
    pub fn name(self) -> &'static str {
        &self.as_str_name()["STATE_".len()..]
    }
}

impl Exit {
    /// As `wait` gives it.
    pub fn wait_status(self) -> i32 {
        self.code << 8 | self.signal
    }

    /// As a shell reports it.
    pub fn status(self) -> i32 {
        if self.signal == 0 {
            self.code
        } else {
            128 + self.signal
        }
    }

    /// The worse of the two.
    pub fn worst(self, other: Exit) -> Exit {
        if other.status() > self.status() {
            other
        } else {
            self
        }
    }
}

impl From<std::process::ExitStatus> for Exit {
    fn from(status: std::process::ExitStatus) -> Exit {
        use std::os::unix::process::ExitStatusExt;
        Exit {
            code: status.code().unwrap_or(0),
            signal: status.signal().unwrap_or(0),
        }
    }
}

impl fmt::Display for Exit {
    fn fmt(&self, formatter: &mut fmt::Formatter) -> fmt::Result {
        write!(formatter, "{}:{}", self.code, self.signal)
    }
}

impl Status {
    /// How long it has run by `now`, suspensions aside.
    pub fn elapsed(&self, now: i64) -> i64 {
        let until = [self.ended, self.suspended_since]
            .into_iter()
            .find(|&time| time != 0)
            .unwrap_or(now);
        if self.started == 0 {
            0
        } else {
            (until - self.started - self.suspended_for).max(0)
        }
    }

    /// Its nodes, as a host list.
    pub fn node_list(&self) -> String {
        ebbtide_formats::hostlist::compress(self.shares.iter().map(|share| share.node.as_str()))
    }

    /// Whether its output files may hold an earlier run's, which must not be lost.
    pub fn may_have_run_before(&self) -> bool {
        self.run > 0 || self.is_restored
    }

    /// Like `7`, or `7_2` for a task of an array.
    pub fn label(&self) -> String {
        self.task.map_or(self.id.to_string(), |task| {
            format!("{}_{task}", self.submission)
        })
    }
}

impl Step {
    /// Of all its parts.
    pub fn task_count(&self) -> u32 {
        self.parts.iter().map(|part| part.tasks).sum()
    }

    /// Those of each part's tasks.
    pub fn ranks(&self) -> impl Iterator<Item = Vec<u32>> {
        self.parts.iter().scan(0, |next, part| {
            let first = std::mem::replace(next, *next + part.tasks);
            Some(match part.ranks.is_empty() {
                true => (first..*next).collect(),
                false => part.ranks.clone(),
            })
        })
    }

    /// Its nodes, as a host list.
    pub fn node_list(&self) -> String {
        ebbtide_formats::hostlist::compress(self.parts.iter().map(|part| part.node.as_str()))
    }
}

impl StepKey {
    /// Whether it is the site's prolog or epilog, which no listing shows.
    pub fn is_hook(&self) -> bool {
        [PROLOG_STEP, EPILOG_STEP].contains(&self.step)
    }

    /// Like `0` or `batch`.
    pub fn step_name(&self) -> String {
        if self.step == BATCH_STEP {
            "batch".into()
        } else {
            self.step.to_string()
        }
    }
}

impl StepResult {
    /// Of a step that its node has failed.
    pub fn lost(key: StepKey, failure: &str) -> StepResult {
        let stopped_for = Some(State::NodeFail.into());
        StepResult {
            key: Some(key),
            stopped_for,
            failure: failure.into(),
            ..StepResult::default()
        }
    }
}

impl Launch {
    /// Which step it launches.
    pub fn key(&self) -> StepKey {
        *self.step().key()
    }

    /// This node's part of the step.
    pub fn own_part(&self) -> &Part {
        &self.step().parts[self.part as usize]
    }

    /// Those of this node's tasks.
    pub fn ranks(&self) -> Vec<u32> {
        let own = self.step().ranks().nth(self.part as usize);
        own.unwrap_or_default()
    }

    /// That of the step's component on this node.
    pub fn shape(&self) -> &Shape {
        let request = self.step().request();
        let position = self.own_part().component.checked_sub(1);
        let other = position.and_then(|own| request.others.get(own as usize)?.shape.as_ref());
        other.unwrap_or(request.shape())
    }

    /// The position of the node among the job's, and what the job has of it.
    pub fn own_share(&self) -> (usize, &Share) {
        let mut shares = self.status().shares.iter().enumerate();
        shares
            .find(|(_, share)| share.node == self.own_part().node)
            .expect("a step runs on its job's nodes")
    }
}

impl Array {
    /// The index of each task, in order.
    pub fn indices(&self) -> impl Iterator<Item = u32> {
        self.ranges
            .iter()
            .flat_map(|range| (range.first..=range.last).step_by(range.step.max(1) as usize))
    }

    /// How many tasks it has.
    pub fn count(&self) -> u64 {
        self.ranges
            .iter()
            .map(|range| u64::from(range.last.saturating_sub(range.first) / range.step.max(1)) + 1)
            .sum()
    }
}

impl Target {
    /// A job, or all the tasks of an array.
    pub fn job(job: u64) -> Target {
        Target {
            job,
            ..Target::default()
        }
    }

    /// Whether it names the job, or a step of it.
    pub fn names(&self, job: &Status) -> bool {
        match self.task {
            Some(_) => (self.job, self.task) == (job.submission, job.task),
            None => self.job == job.id || self.job == job.submission,
        }
    }
}

impl fmt::Display for Target {
    fn fmt(&self, formatter: &mut fmt::Formatter) -> fmt::Result {
        write!(formatter, "{}", self.job)?;
        self.task
            .map_or(Ok(()), |task| write!(formatter, "_{task}"))
    }
}

impl Filter {
    /// Just this job, array or step.
    pub fn of(target: Target) -> Filter {
        Filter {
            targets: vec![target],
            ..Filter::default()
        }
    }
}

impl From<request::Kind> for Request {
    fn from(kind: request::Kind) -> Request {
        Request { kind: Some(kind) }
    }
}
