//! A Slurm site's own priorities, limits and reservations, from its files.

use std::collections::{BTreeMap, BTreeSet};
use std::ops::Range;

use ebbtide_core::{
    Backfill, Cluster, Job, NodeRange, NodeSet, ReservationId, Resources, Scheduler, Weights,
};
use ebbtide_energy::{Duration, Time};
use ebbtide_formats::{
    ClusterFile, JobLog, LoggedJob, LoggedReservation, MAX_NODES, Rules, hostlist,
};
use ebbtide_site::{Accounting, Accounts, Amounts, Charge, Directory, Dump, Owner, Request};
use itertools::Itertools;

use super::outages::Outage;
use crate::error::ReplayError;

/// The share of the gaps between an end and a start that count as the scheduler's own slowness.
const USUAL_GAPS: f64 = 0.9;
/// Slurm looks at the whole queue at least this often by default.
const LONGEST_TURNAROUND: Duration = Duration::MINUTE;

/// What `slurm.conf` and `sacctmgr` say of who starts when.
#[derive(Clone, Debug)]
pub struct SiteRules {
    /// Set if jobs go by a multifactor priority.
    pub weights: Option<Weights>,
    /// Who may pass a blocked job.
    pub backfill: Backfill,
    /// The names of the settings that are not followed.
    pub left_out: BTreeSet<String>,
    /// The reservations.
    pub reservations: Vec<LoggedReservation>,
    directory: Directory,
    half_life: Duration,
    partition_priorities: BTreeMap<String, u32>,
}

impl SiteRules {
    /// `configured` has the site's priorities, as an import of its `slurm.conf` does.
    pub fn new(
        configured: &ClusterFile,
        backfill: Backfill,
        exported: Rules,
    ) -> Result<SiteRules, ReplayError> {
        let Dump {
            accounting,
            left_out,
        } = Dump::of(&exported.entities)?;
        let operation = &configured.operation;
        let names = configured
            .cluster
            .partitions
            .iter()
            .map(|own| own.name.clone());
        Ok(SiteRules {
            weights: operation.weights,
            backfill,
            left_out,
            reservations: exported.reservations,
            directory: Directory::new(accounting)
                .map_err(|cause| ReplayError::Accounts(cause.to_string()))?,
            half_life: operation.usage_half_life,
            partition_priorities: names
                .zip(operation.partitions.iter().map(|own| own.priority))
                .collect(),
        })
    }

    /// The accounts, users and qualities of service.
    pub fn accounting(&self) -> &Accounting {
        self.directory.accounting()
    }

    /// Puts them in place of a cluster file's own priorities.
    pub(crate) fn apply_to(&self, site: &mut ClusterFile) {
        site.operation.weights = self.weights;
        site.operation.usage_half_life = self.half_life;
        for (partition, operation) in site
            .cluster
            .partitions
            .iter()
            .zip(&mut site.operation.partitions)
        {
            if let Some(&priority) = self.partition_priorities.get(&partition.name) {
                operation.priority = priority;
            }
        }
    }

    /// The reservations on this cluster, with the log moved by `shift`. Each is known `ahead`.
    pub(crate) fn outages_on(
        &self,
        site: &ClusterFile,
        shift: Duration,
        ahead: Duration,
    ) -> Vec<Outage> {
        let names = site.node_names();
        let outage = |own: &LoggedReservation| {
            let members = hostlist::expand(&own.nodes, MAX_NODES as usize).unwrap_or_default();
            let known = members.iter().filter_map(|name| names.get_index_of(name));
            let nodes: NodeSet = match own.nodes.as_str() {
                "ALL" => NodeSet::default().complement(site.cluster.node_count()),
                _ => known.map(|node| NodeRange::single(node as u32)).collect(),
            };
            let during = own.during.start + shift..own.during.end + shift;
            Outage {
                nodes,
                announced: during.start - ahead,
                during,
            }
        };
        self.reservations.iter().map(outage).collect()
    }
}

/// Follows the rules through one run.
pub(crate) struct Enforcer<'a> {
    rules: &'a SiteRules,
    log: &'a JobLog,
    accounts: Accounts,
    capacity: Resources,
    /// The jobs that run, each with its start.
    running: BTreeMap<usize, Time>,
    next_report: Time,
    /// How long the site takes to start a waiting job once there is room for it.
    pub(crate) turnaround: Duration,
}

impl<'a> Enforcer<'a> {
    pub(crate) fn new(rules: &'a SiteRules, log: &'a JobLog, site: &ClusterFile) -> Enforcer<'a> {
        Enforcer {
            rules,
            log,
            accounts: Accounts::new(site, rules.directory.clone(), []),
            capacity: site.cluster.capacity(),
            running: BTreeMap::new(),
            next_report: Time::default(),
            turnaround: turnaround(log),
        }
    }

    /// Gives the cluster a queue for each association, if their use counts towards priority.
    pub(crate) fn share_out(&self, cluster: &mut Cluster) {
        if let Some(sharing) = self.accounts.sharing().filter(|_| self.weighs_usage()) {
            cluster.sharing = sharing;
        }
    }

    fn weighs_usage(&self) -> bool {
        self.rules
            .weights
            .is_some_and(|weights| weights.fair_share > 0)
    }

    /// The reservation that the job ran in, as a position among those of the rules, with its time.
    pub(crate) fn reservation_of<'o>(
        &self,
        logged: &LoggedJob,
        outages: &'o [Outage],
    ) -> Option<(usize, &'o Range<Time>)> {
        let name = self.log.reservations.get(logged.reservation);
        let mut all = self.rules.reservations.iter().zip(outages).enumerate();
        let (position, (_, outage)) = all
            .find(|(_, (own, outage))| own.name == name && outage.during.contains(&logged.start))?;
        Some((position, &outage.during))
    }

    /// Gives the job its queue, its priorities and its limits.
    pub(crate) fn rank(
        &mut self,
        job: &mut Job,
        logged: &LoggedJob,
        reservation: Option<ReservationId>,
        scheduler: &mut Scheduler,
    ) {
        let (account, qos) = self.names_of(logged);
        let owner = self.owner(logged, &account, &qos);
        let request = Request {
            owner,
            priority: None,
            held: held_by(logged),
            states_memory: true,
            time_limit: job.limit,
            licenses: &BTreeMap::new(),
            reservation,
            nice: 0,
        };
        if self.weighs_usage() {
            self.accounts.rank(owner, 0, job);
        }
        job.policy = self.accounts.policy(request, scheduler);
        // It ran at the site, so the limits were others then. Under these it would wait for ever.
        if let Some(policy) = &mut job.policy
            && self
                .accounts
                .check(request, 1, std::iter::empty(), None)
                .is_err()
        {
            policy.draws.clear();
        }
    }

    pub(crate) fn on_start(&mut self, index: usize, start: Time) {
        self.running.insert(index, start);
    }

    pub(crate) fn on_end(&mut self, now: Time, index: usize, scheduler: &mut Scheduler) {
        self.running.remove(&index);
        let logged = &self.log.jobs[index];
        let (account, qos) = self.names_of(logged);
        let run = Charge {
            owner: self.owner(logged, &account, &qos),
            held: held_by(logged),
            elapsed: logged.run,
        };
        self.accounts.charge(now, run, scheduler);
    }

    /// Tells the scheduler what each user has used, as often as Slurm works that out.
    pub(crate) fn report_usage(&mut self, now: Time, scheduler: &mut Scheduler) {
        let Some(weights) = self
            .rules
            .weights
            .filter(|_| self.weighs_usage() && now >= self.next_report)
        else {
            return;
        };
        self.next_report = now + weights.period;
        let runs = self
            .running
            .iter()
            .map(|(&index, &start)| (&self.log.jobs[index], now - start));
        let runs: Vec<_> = runs
            .map(|(logged, elapsed)| (logged, self.names_of(logged), elapsed))
            .collect();
        let charges = runs.iter().map(|(logged, (account, qos), elapsed)| Charge {
            owner: self.owner(logged, account, qos),
            held: held_by(logged),
            elapsed: *elapsed,
        });
        self.accounts
            .report_usage(now, charges, self.capacity, scheduler);
    }

    /// The job's account and QoS, which are its user's defaults where the log has none.
    fn names_of(&self, logged: &LoggedJob) -> (String, String) {
        let account = self.log.accounts.get(logged.account);
        let qos = self.log.qos.get(logged.qos);
        let admitted = self.accounts.admit(self.owner(logged, account, qos));
        admitted.unwrap_or_else(|_| (account.to_lowercase(), qos.to_lowercase()))
    }

    fn owner<'n>(&self, logged: &LoggedJob, account: &'n str, qos: &'n str) -> Owner<'n>
    where
        'a: 'n,
    {
        Owner {
            account,
            user: self.log.users.get(logged.user),
            qos,
            partition: self.log.partitions.get(logged.partition),
        }
    }
}

/// The usual time from the last end to the start of a job that has waited. It goes to epilogs, and
/// to the scheduler's next round. The longest gaps have other causes.
fn turnaround(log: &JobLog) -> Duration {
    let ends: Vec<Time> = log
        .jobs
        .iter()
        .map(LoggedJob::end)
        .sorted_unstable()
        .collect();
    let gap = |job: &LoggedJob| {
        let &last_end = ends[..ends.partition_point(|&end| end <= job.start)].last()?;
        (last_end > job.submit).then(|| job.start - last_end)
    };
    let mut gaps: Vec<Duration> = log.jobs.iter().filter_map(gap).sorted_unstable().collect();
    gaps.truncate((gaps.len() as f64 * USUAL_GAPS).ceil() as usize);
    let sum = gaps.iter().fold(Duration::ZERO, |sum, &gap| sum + gap);
    sum.scaled(1.0 / gaps.len().max(1) as f64)
        .min(LONGEST_TURNAROUND)
}

fn held_by(job: &LoggedJob) -> Amounts {
    Amounts {
        nodes: job.nodes.unwrap_or(1).into(),
        cpus: job.cores.into(),
        memory: job.memory,
        gpus: job.milligpus(),
    }
}
