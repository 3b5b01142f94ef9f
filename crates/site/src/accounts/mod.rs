//! Accounts, qualities of service, licences and priorities: who may submit what, and what the core
//! is told of that.
//!
//! The core knows none of these. It counts what jobs hold against numbered limits, and shares the
//! cluster among queues. [`Accounts`] translates, and keeps the books that budgets need.

mod access;
mod amendments;
mod binding;
mod bounds;
mod directory;
mod dump;
mod errors;
mod model;
mod spelling;
mod usage;

use std::collections::{BTreeMap, BTreeSet};
use std::f64::consts::LN_2;

use ebbtide_core::{
    Job, JobPolicy, LimitId, QueueId, ReservationId, Resources, Scheduler, Sharing, Slot,
};
use ebbtide_energy::{Duration, Time};
use ebbtide_formats::ClusterFile;
use indexmap::IndexSet;
use rustc_hash::FxHashMap;

use usage::Used;

pub use amendments::Amendment;
pub use bounds::Bound;
pub use directory::Directory;
pub use dump::Dump;
pub use errors::{AccountingError, Violation};
pub use model::{
    Accounting, Amounts, Association, Level, Limit, Measure, Owner, PartitionAccess, Qos, Scope,
    User,
};
pub use spelling::LimitName;
pub use usage::Usage;

/// All about a job that a site's rules depend on.
#[derive(Clone, Copy, Debug)]
pub struct Request<'a> {
    /// Whom it is charged to.
    pub owner: Owner<'a>,
    /// The least that it holds wherever it runs.
    pub held: Amounts,
    /// Whether it asks for an amount of memory, and not for none or for all of its nodes'.
    pub states_memory: bool,
    /// The limit that it runs under.
    pub time_limit: Option<Duration>,
    /// The seats that it needs of each licence.
    pub licenses: &'a BTreeMap<String, u32>,
    /// The reservation that it runs in.
    pub reservation: Option<ReservationId>,
    /// Taken off its priority.
    pub nice: u32,
    /// Set by an operator, in place of that.
    pub priority: Option<u32>,
}

/// A run that has ended or goes on, as far as it counts towards usage.
#[derive(Clone, Copy, Debug)]
pub struct Charge<'a> {
    /// Whom it is charged to.
    pub owner: Owner<'a>,
    /// What it has held.
    pub held: Amounts,
    /// For how long.
    pub elapsed: Duration,
}

/// What a job waits for that the accounts forbid or ration.
#[derive(Clone, Debug, PartialEq)]
pub enum Restriction {
    /// Its owner may no longer use its QoS.
    InvalidQos,
    /// Its owner is blocked, or may no longer use its partition.
    AccountNotAllowed,
    /// Its partition no longer takes its QoS.
    QosNotAllowed,
    /// Its partition no longer takes a job with so many nodes.
    NodeCount,
    /// Too few seats of a licence are free.
    Licenses,
    /// A limit of an association or a QoS.
    Limit(Box<Bound>),
}

/// As Slurm spells the reason.
impl std::fmt::Display for Restriction {
    fn fmt(&self, formatter: &mut std::fmt::Formatter) -> std::fmt::Result {
        match self {
            Restriction::InvalidQos => formatter.write_str("InvalidQOS"),
            Restriction::AccountNotAllowed => formatter.write_str("AccountNotAllowed"),
            Restriction::QosNotAllowed => formatter.write_str("QOSNotAllowed"),
            Restriction::NodeCount => formatter.write_str("PartitionNodeLimit"),
            Restriction::Licenses => formatter.write_str("Licenses"),
            Restriction::Limit(bound) => formatter.write_str(&bound.reason()),
        }
    }
}

/// A site's accounts, with what they have used.
#[derive(Clone, Debug)]
pub struct Accounts {
    directory: Directory,
    /// By `account/user`, by `account/`, by either with `/partition`, and by the name of a QoS.
    usage: FxHashMap<String, Usage>,
    /// The keys whose usage has changed since they were last taken.
    changed: BTreeSet<String>,
    /// The core's limits, which are numbered after the licences.
    bounds: IndexSet<Bound>,
    /// The rest is from the cluster file.
    licenses: BTreeMap<String, u32>,
    /// By partition, if jobs go by a multifactor priority.
    partition_priorities: Option<FxHashMap<String, u32>>,
    requires_account: bool,
    half_life: Duration,
    has_own_queues: bool,
}

impl Accounts {
    /// With this usage so far.
    pub fn new(
        file: &ClusterFile,
        mut directory: Directory,
        usage: impl IntoIterator<Item = (String, Usage)>,
    ) -> Accounts {
        let operation = &file.operation;
        let names = file.cluster.partitions.iter().map(|own| own.name.clone());
        let priorities = operation.partitions.iter().map(|own| own.priority);
        let rules = operation.partitions.iter().map(|own| own.rules.clone());
        directory.rules = names.clone().zip(rules).collect();
        Accounts {
            directory,
            usage: usage.into_iter().collect(),
            changed: BTreeSet::new(),
            bounds: IndexSet::new(),
            licenses: operation.licenses.clone(),
            partition_priorities: operation.weights.map(|_| names.zip(priorities).collect()),
            requires_account: operation.require_account,
            half_life: operation.usage_half_life,
            has_own_queues: !file.cluster.sharing.queues.is_empty(),
        }
    }

    /// The same accounts and usage under another cluster file. The driver must then
    /// [introduce](Accounts::introduce) them again.
    pub fn under(&self, file: &ClusterFile) -> Accounts {
        Accounts {
            changed: self.changed.clone(),
            ..Accounts::new(file, self.directory.clone(), self.usage.clone())
        }
    }

    /// Who is in which account.
    pub fn directory(&self) -> &Directory {
        &self.directory
    }

    /// Usage goes with whatever is gone, and with all that is under one of `resets`, which are
    /// keys of usage. The driver must then [introduce](Accounts::introduce) the accounts again.
    pub fn replace(&mut self, mut directory: Directory, resets: &[String]) {
        let is_kept = |key: &str| {
            let Some((account, user)) = key.split_once('/') else {
                return directory.qos(key).is_some() && !resets.iter().any(|reset| reset == key);
            };
            let (user, _partition) = user.split_once('/').unwrap_or((user, ""));
            let own = match user {
                "" => directory.account(account),
                user => directory.membership(account, user),
            };
            own.is_some_and(|own| {
                directory
                    .path(own)
                    .all(|above| !resets.contains(&above.key()))
            })
        };
        let dropped = self.usage.extract_if(|key, _| !is_kept(key));
        self.changed.extend(dropped.map(|(key, _)| key));
        directory.rules = std::mem::take(&mut self.directory.rules);
        self.directory = directory;
    }

    /// Whether each association is one of the core's queues. Queues in the cluster file go first.
    pub fn are_queues(&self) -> bool {
        self.directory.is_in_use() && !self.has_own_queues
    }

    /// Those queues, each at its association's position.
    pub fn sharing(&self) -> Option<Sharing> {
        self.are_queues().then(|| self.directory.sharing())
    }

    /// The account and the QoS that a job gets, if it asks for these. Empty ones are not given.
    pub fn admit(&self, asked: Owner) -> Result<(String, String), Violation> {
        if self.directory.is_in_use() || self.requires_account {
            self.directory.admit(asked, self.requires_account)
        } else {
            Ok((asked.account.into(), asked.qos.into()))
        }
    }

    /// Refuses what could never start under the limits, and what is one submission too many.
    ///
    /// The request is for `count` jobs. `submitted` has how many of each owner's have not ended.
    /// `earlier` is the owner of these same jobs so far, if they are being changed.
    pub fn check<'a>(
        &self,
        request: Request,
        count: u64,
        submitted: impl Iterator<Item = (Owner<'a>, u64)> + Clone,
        earlier: Option<Owner>,
    ) -> Result<(), Violation> {
        self.directory
            .check_access(request.owner, request.held.nodes)?;
        for bound in self.directory.bounds(request.owner) {
            let limit = bound.limit;
            let covers = |owner: Owner| self.directory.covers(&bound, owner);
            let asked = match limit.measure {
                Measure::Memory if !request.states_memory => {
                    return Err(Violation::NeedsMemory(bound.into()));
                }
                Measure::Submitted if earlier.is_some_and(covers) => continue,
                Measure::Submitted => {
                    let others = submitted.clone().filter(|&(owner, _)| covers(owner));
                    others.map(|(_, count)| count).sum::<u64>() + count
                }
                _ => self.directory.draw(&bound, request),
            };
            // A limit of 0 running jobs is how a site closes an account for a while.
            let is_pause =
                limit.amount == 0 && limit.scope != Scope::Job && limit.measure == Measure::Jobs;
            if asked > bound.size() && !is_pause {
                return Err(match request.time_limit {
                    None if limit.is_timed => Violation::NeedsTime(bound.into()),
                    _ => Violation::Exceeds(bound.into()),
                });
            }
        }
        for (name, &asked) in request.licenses {
            let seats = self.licenses.get(name).copied().unwrap_or(0);
            if asked > seats {
                return Err(Violation::TooFewSeats {
                    name: name.clone(),
                    seats,
                });
            }
        }
        Ok(())
    }

    /// Whether any job could have a [restriction](Accounts::restriction).
    pub fn restricts_any(&self) -> bool {
        self.directory.is_in_use() || !self.directory.rules.is_empty()
    }

    /// Set if a change to a waiting job or to the accounts has left it with what a new one could
    /// not have.
    pub fn restriction(&self, request: Request) -> Option<Restriction> {
        let directory = &self.directory;
        let owner = request.owner;
        match directory.check_access(owner, request.held.nodes) {
            Ok(()) if directory.is_in_use() => {}
            Ok(()) => return None,
            Err(Violation::ClosedToQos { .. }) => return Some(Restriction::QosNotAllowed),
            Err(Violation::NodeCount { .. }) => return Some(Restriction::NodeCount),
            Err(_) => return Some(Restriction::AccountNotAllowed),
        }
        let is_allowed = directory
            .allowed_qos(owner)
            .iter()
            .any(|qos| qos == owner.qos);
        if directory.qos(owner.qos).is_some() && !is_allowed {
            return Some(Restriction::InvalidQos);
        }
        let is_exceeded = |bound: &Bound| {
            bound.limit.scope == Scope::Job
                && bound.draw(request.held, request.time_limit) > bound.size()
        };
        let bound = directory.bounds(owner).into_iter().find(is_exceeded)?;
        Some(Restriction::Limit(bound.into()))
    }

    /// What one of the core's limits stands for.
    pub fn restriction_of(&self, id: LimitId) -> Restriction {
        match (id.0 as usize).checked_sub(self.licenses.len()) {
            Some(position) => Restriction::Limit(self.bounds[position].clone().into()),
            None => Restriction::Licenses,
        }
    }

    /// Gives the job the queue and the priority that follow from its owner.
    pub fn rank(&self, owner: Owner, nice: u32, job: &mut Job) {
        if self.partition_priorities.is_none() {
            let by_qos = self.directory.qos(owner.qos).map_or(0, |qos| qos.priority);
            job.priority = job
                .priority
                .saturating_add_unsigned(by_qos)
                .saturating_sub_unsigned(nice);
        }
        if self.are_queues() {
            job.queue = QueueId(self.directory.payer(owner) as u32);
            // Accounts have no quotas, which a job that is not preemptible would have to keep to.
            job.preemptible = true;
        }
    }

    /// Tells the core of the licences, and forgets which other limits it has been told of. Every
    /// job needs a new [policy](Accounts::policy) then.
    pub fn introduce(&mut self, scheduler: &mut Scheduler) {
        self.bounds.clear();
        for (id, &seats) in (0..).map(LimitId).zip(self.licenses.values()) {
            scheduler.set_limit_size(id, seats.into());
        }
    }

    /// The job's policy, or `None` if nothing binds it. The core is told of the limits in it.
    pub fn policy(
        &mut self,
        request: Request,
        scheduler: &mut Scheduler,
    ) -> Option<Box<JobPolicy>> {
        let directory = &self.directory;
        let qos = directory.qos(request.owner.qos);
        let preempted = qos.iter().flat_map(|qos| &qos.preempts);
        let mut policy = JobPolicy {
            reservation: request.reservation,
            class: directory.class_of(request.owner.qos),
            preempts: preempted.fold(0, |bits, name| bits | directory.class_of(name)),
            ..JobPolicy::default()
        };
        if let Some(partitions) = &self.partition_priorities {
            let own = partitions.get(request.owner.partition).copied();
            policy.partition_priority = millionths(own, partitions.values().copied());
            let all = directory.accounting().qos.iter().map(|qos| qos.priority);
            policy.class_priority = millionths(qos.map(|qos| qos.priority), all);
            policy.nice = request.nice;
            policy.fixed_priority = request.priority;
        }
        for (id, name) in (0..).map(LimitId).zip(self.licenses.keys()) {
            if let Some(&seats) = request.licenses.get(name) {
                policy.draws.push((id, seats.into()));
            }
        }
        let mut draws = Vec::new();
        for bound in directory.bounds(request.owner) {
            let is_shared =
                bound.limit.scope != Scope::Job && bound.limit.measure != Measure::Submitted;
            let amount = directory.draw(&bound, request);
            if is_shared && amount > 0 {
                draws.push((bound, amount));
            }
        }
        for (bound, amount) in draws {
            policy.draws.push((self.tell_of(bound, scheduler), amount));
        }
        (policy != JobPolicy::default()).then(|| policy.into())
    }

    /// Charges a run that has ended, and tells the core what that leaves of each budget.
    pub fn charge(&mut self, now: Time, run: Charge, scheduler: &mut Scheduler) {
        if !self.directory.is_in_use() || run.elapsed == Duration::ZERO {
            return;
        }
        let used = self.used_by(run);
        let payers = self.directory.payers(run.owner);
        let partition = run.owner.partition;
        let in_partition = payers.clone().filter(|own| own.access(partition).is_some());
        let keys = payers
            .map(Association::key)
            .chain(in_partition.map(|own| format!("{}/{partition}", own.key())))
            .chain(
                self.directory
                    .qualities_of(run.owner)
                    .map(|qos| qos.name.clone()),
            );
        for key in keys {
            self.usage
                .entry(key.clone())
                .or_default()
                .add(used, now, self.half_life);
            self.changed.insert(key);
        }
        for bound in self.directory.bounds(run.owner) {
            if bound.limit.is_timed {
                self.tell_of(bound, scheduler);
            }
        }
    }

    /// Tells the core what each user has lately used, which it weighs against their shares.
    /// `capacity` is the whole cluster's.
    pub fn report_usage<'a>(
        &self,
        now: Time,
        running: impl Iterator<Item = Charge<'a>>,
        capacity: Resources,
        scheduler: &mut Scheduler,
    ) {
        if !self.are_queues() {
            return;
        }
        // What one core comes to if it is held for ever.
        let span = self.half_life.as_seconds() / LN_2;
        let mut leaves = Vec::new();
        for (position, used) in self.recent_usage(now, running) {
            for (slot, measure) in [(Slot::CPU, Measure::Cpus), (Slot::GPU, Measure::Gpus)] {
                let units = (capacity[slot] / Resources::WHOLE).max(1) as f64;
                let share = used[measure as usize] / units / span;
                leaves.push((QueueId(position as u32), slot, share));
            }
        }
        scheduler.set_past_usage(now, &leaves);
    }

    /// The core-seconds that each user's association has lately used, by its position.
    pub fn recent_core_seconds<'a>(
        &self,
        now: Time,
        running: impl Iterator<Item = Charge<'a>>,
    ) -> Vec<(usize, f64)> {
        let recent = self.recent_usage(now, running).into_iter();
        recent
            .map(|(position, used)| (position, used[Measure::Cpus as usize]))
            .collect()
    }

    /// Each licence's name, its seats, and how many of them are in use.
    pub fn licenses<'a>(
        &'a self,
        scheduler: &'a Scheduler,
    ) -> impl Iterator<Item = (&'a str, u32, u32)> {
        let numbered = (0..).map(LimitId).zip(&self.licenses);
        numbered
            .map(|(id, (name, &seats))| (name.as_str(), seats, scheduler.limit_in_use(id) as u32))
    }

    /// The usage that has changed since the last call, by its key. `None` is gone.
    pub fn take_changes(&mut self) -> impl Iterator<Item = (String, Option<&Usage>)> {
        let changed = std::mem::take(&mut self.changed).into_iter();
        changed.map(|key| {
            let usage = self.usage.get(&key);
            (key, usage)
        })
    }

    /// Returns the bound's number in the core, which is told how much of it is left.
    fn tell_of(&mut self, bound: Bound, scheduler: &mut Scheduler) -> LimitId {
        let mut left = bound.size();
        if bound.limit.is_timed
            && let Some(usage) = self.usage.get(&bound.key())
            && let Some(seconds) = usage.spent.get(bound.limit.measure as usize)
        {
            left = left.saturating_sub((seconds * 1000.0 * bound.unit() as f64) as u64);
        }
        let (position, _) = self.bounds.insert_full(bound);
        let id = LimitId((self.licenses.len() + position) as u32);
        scheduler.set_limit_size(id, left);
        id
    }

    fn used_by(&self, run: Charge) -> Used {
        let factor = self.directory.usage_factor(run.owner);
        usage::used(run.held, run.elapsed).map(|amount| amount * factor)
    }

    /// By the position of a user's association.
    fn recent_usage<'a>(
        &self,
        now: Time,
        running: impl Iterator<Item = Charge<'a>>,
    ) -> BTreeMap<usize, Used> {
        let mut recent = BTreeMap::new();
        for (position, own) in self.directory.accounting().associations.iter().enumerate() {
            if own.user.is_some()
                && let Some(usage) = self.usage.get(&own.key())
            {
                recent.insert(position, usage.decayed_to(now, self.half_life));
            }
        }
        for run in running {
            let sums = recent.entry(self.directory.payer(run.owner)).or_default();
            for (sum, used) in sums.iter_mut().zip(self.used_by(run)) {
                *sum += used;
            }
        }
        recent
    }
}

/// Of the highest of `all`.
fn millionths(own: Option<u32>, all: impl Iterator<Item = u32>) -> u32 {
    let highest = all.max().unwrap_or(0).max(1);
    (1e6 * f64::from(own.unwrap_or(0)) / f64::from(highest)) as u32
}
