//! The fields of `sacct`. Those that nothing here measures are empty.

use ebbtide_protocol::messages::{Amounts, Energy, State, Step};

use crate::jobs::Job;
use crate::printing::{self, Units, clock, or, time};

/// Slurm's, in its order.
pub(crate) const SLURM: &str = "Account:10 AdminComment:15 AllocCPUS:10 AllocNodes:10 AllocTRES:10 AssocID:7 AveCPU:10
    AveCPUFreq:10 AveDiskRead:14 AveDiskWrite:14 AvePages:10 AveRSS:10 AveVMSize:10 BlockID:16 Cluster:10 Comment:14
    Constraints:19 ConsumedEnergy:14 ConsumedEnergyRaw:17 Container:19 CPUTime:10 CPUTimeRAW:10 DBIndex:-10
    DerivedExitCode:15 Elapsed:10 ElapsedRaw:10 Eligible:19 End:19 ExitCode:8 Flags:19 GID:6 Group:9 JobID:-12
    JobIDRaw:-12 JobName:10 Layout:9 MaxDiskRead:12 MaxDiskReadNode:15 MaxDiskReadTask:15 MaxDiskWrite:12
    MaxDiskWriteNode:16 MaxDiskWriteTask:16 MaxPages:8 MaxPagesNode:12 MaxPagesTask:14 MaxRSS:10 MaxRSSNode:10
    MaxRSSTask:10 MaxVMSize:10 MaxVMSizeNode:14 MaxVMSizeTask:14 McsLabel:12 MinCPU:10 MinCPUNode:10 MinCPUTask:10
    NCPUS:10 NNodes:8 NodeList:15 NTasks:8 Partition:10 Priority:10 QOS:10 QOSRAW:6 Reason:22 ReqCPUFreq:10
    ReqCPUFreqGov:13 ReqCPUFreqMax:13 ReqCPUFreqMin:13 ReqCPUS:8 ReqMem:10 ReqNodes:8 ReqTRES:10 Reservation:20
    ReservationId:8 Reserved:10 ResvCPU:10 ResvCPURAW:10 Start:19 State:10 Submit:19 SubmitLine:20 Suspended:10
    SystemComment:15 SystemCPU:10 Timelimit:10 TimelimitRaw:10 TotalCPU:10 TRESUsageInAve:14 TRESUsageInMax:14
    TRESUsageInMaxNode:18 TRESUsageInMaxTask:18 TRESUsageInMin:14 TRESUsageInMinNode:18 TRESUsageInMinTask:18
    TRESUsageInTot:14 TRESUsageOutAve:15 TRESUsageOutMax:15 TRESUsageOutMaxNode:19 TRESUsageOutMaxTask:19
    TRESUsageOutMin:15 TRESUsageOutMinNode:19 TRESUsageOutMinTask:19 TRESUsageOutTot:15 UID:6 User:9 UserCPU:10 WCKey:10
    WCKeyID:10 WorkDir:20";
pub(super) const OWN: &str = "Carbon:10 Cost:12 Currency:8 EnergySource:12 HeldFor:10 PeakCost:12 Planned:10 Restarts:8 Saved:12";

pub(super) fn of_job(name: &str, job: &Job, units: Units) -> String {
    let Job { spec, status, .. } = job;
    let requested = job.spec.requested();
    let elapsed = status.elapsed(job.now);
    let cpus = job.amounts().cpus as i64;
    let is_over = status.state().is_final();
    let energy = |show: fn(&Energy) -> String| status.energy.as_ref().map(show).unwrap_or_default();
    let steps = |each: fn(&Step) -> i64| cpu_time(job.steps.iter().map(|step| each(step)).sum());
    let waited = || {
        job.eligible()
            .map_or(0, |eligible| {
                [status.started, status.ended, job.now]
                    .into_iter()
                    .find(|&time| time != 0)
                    .unwrap_or(0)
                    - eligible
            })
            .max(0)
    };
    let limit = |show: fn(i64) -> String| match status.limit {
        _ if spec.limit.is_none() && status.started == 0 && !status.has_own_limit => {
            "Partition_Limit".into()
        }
        limit => limit.map_or("UNLIMITED".into(), show),
    };
    match name {
        "Account" => spec.account.clone(),
        "AllocCPUS" | "NCPUS" => cpus.to_string(),
        "AllocNodes" => status.shares.len().to_string(),
        "AllocTRES" if !status.shares.is_empty() => {
            printing::sorted_tres(job.tres(job.amounts(), units))
        }
        "Carbon" => energy(|energy| {
            energy
                .carbon_grams
                .map(|grams| format!("{grams:.2}"))
                .unwrap_or_default()
        }),
        "Cluster" => job.cluster.into(),
        "Comment" => spec.comment.clone(),
        "Constraints" => spec.shape().constraint.clone(),
        "ConsumedEnergy" => energy(|energy| scaled(energy.joules)),
        "ConsumedEnergyRaw" => energy(|energy| format!("{:.0}", energy.joules)),
        "Cost" => energy(|energy| energy.cost.map(money).unwrap_or_default()),
        "CPUTime" => clock(elapsed / 1000 * 1000 * cpus),
        "CPUTimeRAW" => (elapsed / 1000 * cpus).to_string(),
        "Currency" => energy(|energy| energy.currency.clone()),
        "DerivedExitCode" => status.derived_exit().to_string(),
        "Elapsed" => clock(elapsed),
        "ElapsedRaw" => (elapsed / 1000).to_string(),
        "Eligible" => time(job.eligible().unwrap_or(0), "Unknown"),
        "End" => time(if is_over { status.ended } else { 0 }, "Unknown"),
        "EnergySource" => energy(|energy| {
            if energy.measured {
                "measured"
            } else {
                "estimated"
            }
            .into()
        }),
        "ExitCode" => status.exit().to_string(),
        "GID" => spec.gid.to_string(),
        "Group" => job.group(),
        "HeldFor" => clock(status.held_for),
        "JobID" => job.label(),
        "JobIDRaw" => job.raw_id().to_string(),
        "JobName" => spec.name.clone(),
        "NNodes" => job.amounts().nodes.to_string(),
        "NodeList" => or(&status.node_list(), "None assigned"),
        "PeakCost" => energy(|energy| {
            energy
                .cost
                .map(|_| money(energy.peak_cost))
                .unwrap_or_default()
        }),
        "Partition" => job.partitions(),
        "QOS" => spec.qos.clone(),
        "Reason" => or(&status.note, "None"),
        "ReqCPUS" => requested.cpus.to_string(),
        "ReqMem" => units.show(requested.memory),
        "ReqNodes" => requested.nodes.to_string(),
        "ReqTRES" => printing::sorted_tres(job.tres(requested, units)),
        "Reservation" => spec.reservation.clone(),
        "Reserved" | "Planned" => clock(waited()),
        "Restarts" => status.run.to_string(),
        "ResvCPU" => clock(waited() / 1000 * 1000 * requested.cpus as i64),
        "ResvCPURAW" => (waited() / 1000 * requested.cpus as i64).to_string(),
        "Saved" => energy(|energy| energy.cost.map(|_| money(energy.saved)).unwrap_or_default()),
        "Start" => time(status.started, if is_over { "None" } else { "Unknown" }),
        "State" => match status.cancelled_by {
            Some(uid) if status.state() == State::Cancelled => format!("CANCELLED by {uid}"),
            _ => state(job).name().into(),
        },
        "Submit" => time(status.submitted, "Unknown"),
        "Suspended" => clock(status.suspended_for),
        "SystemCPU" => steps(|step| step.system_time),
        "Timelimit" => limit(clock),
        "TimelimitRaw" => limit(|limit| printing::minutes(limit).to_string()),
        "TotalCPU" => steps(|step| step.cpu_time),
        "UID" => spec.uid.to_string(),
        "User" => spec.user.clone(),
        "UserCPU" => steps(|step| step.cpu_time - step.system_time),
        "WCKey" => spec.wckey.clone(),
        "WorkDir" => spec.setting().work_dir.clone(),
        _ => String::new(),
    }
}

pub(super) fn of_step(name: &str, job: &Job, step: &Step, units: Units) -> String {
    let amounts = amounts_of(job, step);
    let seconds = job.step_elapsed(step) / 1000;
    match name {
        "Account" | "Cluster" => of_job(name, job, units),
        "AllocCPUS" | "NCPUS" | "ReqCPUS" => amounts.cpus.to_string(),
        "AllocNodes" | "NNodes" | "ReqNodes" => amounts.nodes.to_string(),
        "AllocTRES" => printing::sorted_tres(
            job.tres(amounts, units)
                .into_iter()
                .filter(|(name, _)| name != "billing")
                .collect(),
        ),
        "AveCPU" if step.ended != 0 => clock(step.cpu_time / amounts.tasks.max(1) as i64),
        "CPUTime" => clock(seconds * 1000 * amounts.cpus as i64),
        "CPUTimeRAW" => (seconds * amounts.cpus as i64).to_string(),
        "Elapsed" => clock(seconds * 1000),
        "ElapsedRaw" => seconds.to_string(),
        "Eligible" | "Start" | "Submit" => time(step.started, "Unknown"),
        "End" => time(step.ended, "Unknown"),
        "ExitCode" => step.exit().to_string(),
        "JobID" => format!("{}.{}", job.label(), step.key().step_name()),
        "JobIDRaw" => format!("{}.{}", job.raw_id(), step.key().step_name()),
        "JobName" => step.name.clone(),
        "MaxRSS" if step.ended != 0 => units.or('K').show(step.max_rss),
        "NodeList" => step.node_list(),
        "NTasks" => amounts.tasks.to_string(),
        "Reason" => step.note.clone(),
        "State" => step.state().name().into(),
        "Suspended" => clock(0),
        "SystemCPU" => cpu_time(step.system_time),
        "TotalCPU" => cpu_time(step.cpu_time),
        "UserCPU" => cpu_time(step.cpu_time - step.system_time),
        _ => String::new(),
    }
}

/// Tools take any state that they do not know for an end.
pub(crate) fn state(job: &Job) -> State {
    if job.status.state() == State::Completing {
        State::Running
    } else {
        job.status.state()
    }
}

/// A step may use all the memory that its job has on its nodes.
pub(crate) fn amounts_of(job: &Job, step: &Step) -> Amounts {
    step.parts
        .iter()
        .fold(Amounts::default(), |sum, part| Amounts {
            nodes: sum.nodes + 1,
            tasks: sum.tasks + u64::from(part.tasks),
            cpus: sum.cpus + u64::from(part.cpus),
            gpus: sum.gpus + 1000 * part.gpus.len() as u64,
            memory: sum.memory
                + job
                    .row
                    .status()
                    .shares
                    .iter()
                    .find(|share| share.node == part.node)
                    .map_or(0, |share| share.memory),
        })
}

/// Like `950`, `12.50K` or `3.20M`.
fn scaled(joules: f64) -> String {
    let unit = [(1e9, 'G'), (1e6, 'M'), (1e3, 'K')]
        .into_iter()
        .find(|&(size, _)| joules >= size);
    unit.map_or(format!("{joules:.0}"), |(size, letter)| {
        format!("{:.2}{letter}", joules / size)
    })
}

/// A short job costs a tiny amount, and many of them add up.
fn money(amount: f64) -> String {
    format!("{amount:.0$}", if amount.abs() < 1.0 { 8 } else { 4 })
}

fn cpu_time(milliseconds: i64) -> String {
    match clock(milliseconds).strip_prefix("00:") {
        Some(minutes) if milliseconds > 0 => format!("{minutes}.{:03}", milliseconds % 1000),
        _ => clock(milliseconds),
    }
}
