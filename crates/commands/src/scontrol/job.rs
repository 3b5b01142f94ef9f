//! A job, as `scontrol show job` describes it. Keys that have no meaning here have Slurm's
//! defaults.

use crate::jobs::Job;
use crate::printing::{self, Units, clock, or, time};

pub(super) fn lines(job: &Job) -> Vec<String> {
    let Job { spec, status, .. } = job;
    let amounts = job.amounts();
    let shape = spec.shape();
    let null = |text: &str| or(text, "(null)");
    let unknown = |instant| time(instant, "Unknown");
    let throttle = spec
        .array
        .as_ref()
        .filter(|array| array.throttle > 0)
        .map(|array| format!("ArrayTaskThrottle={} ", array.throttle));
    let part = match (status.task, job.component) {
        (Some(_), _) => format!(
            "ArrayJobId={} ArrayTaskId={} {}",
            status.submission,
            job.task_list(),
            throttle.unwrap_or_default()
        ),
        (_, Some(component)) => format!("HetJobId={} HetJobOffset={component} ", status.id),
        _ => String::new(),
    };
    let eligible = unknown(job.eligible().unwrap_or(0));
    let last_pause = status.suspensions.last().map_or(0, |pause| pause.until);
    let before_suspension = if status.suspended_since != 0 {
        status.elapsed(job.now) / 1000
    } else {
        0
    };
    let mut lines = vec![
        format!("JobId={} {part}JobName={}", job.raw_id(), spec.name),
        format!(
            "UserId={}({}) GroupId={}({}) MCS_label=N/A",
            spec.user,
            spec.uid,
            job.group(),
            spec.gid
        ),
        format!(
            "Priority={} Nice={} Account={} QOS={}",
            job.priority(),
            spec.nice,
            null(&spec.account),
            null(&spec.qos)
        ),
        format!(
            "JobState={} Reason={} Dependency={}",
            status.state().name(),
            job.reason().replace(' ', "_"),
            null(&job.dependency())
        ),
        format!(
            "Requeue={} Restarts={} BatchFlag={} Reboot=0 ExitCode={}",
            u8::from(spec.requeue),
            status.run,
            u8::from(!spec.interactive),
            status.exit()
        ),
        format!(
            "RunTime={} TimeLimit={} TimeMin=N/A",
            clock(status.elapsed(job.now)),
            status.limit.map_or("UNLIMITED".into(), clock)
        ),
        format!(
            "SubmitTime={} EligibleTime={eligible}",
            unknown(status.submitted)
        ),
        format!("AccrueTime={eligible}"),
        format!(
            "StartTime={} EndTime={} Deadline={}",
            unknown(job.start()),
            unknown(job.end()),
            time(spec.deadline, "N/A")
        ),
        format!(
            "SuspendTime={} SecsPreSuspend={before_suspension}",
            time(status.suspended_since.max(last_pause), "None")
        ),
        format!(
            "Partition={} AllocNode:Sid={}:0",
            job.partitions(),
            spec.submit_host
        ),
        format!(
            "ReqNodeList={} ExcNodeList={}",
            null(&shape.nodelist),
            null(&shape.exclude)
        ),
        format!("NodeList={}", status.node_list()),
    ];
    lines.extend(
        status
            .shares
            .first()
            .map(|share| format!("BatchHost={}", share.node)),
    );
    let memory = match shape.memory_per_cpu {
        0 => format!("MinMemoryNode={}", printing::memory(shape.memory_per_node)),
        each => format!("MinMemoryCPU={}", printing::memory(each)),
    };
    lines.extend([
        format!(
            "NumNodes={} NumCPUs={} NumTasks={} CPUs/Task={} ReqB:S:C:T=0:0:*:*",
            amounts.nodes,
            amounts.cpus,
            amounts.tasks,
            shape.cpus_per_task.max(1)
        ),
        format!(
            "TRES={}",
            printing::tres(job.tres(amounts, Units::default()))
        ),
        format!(
            "Socks/Node=* NtasksPerN:B:S:C={}:0:*:* CoreSpec=*",
            shape.tasks_per_node
        ),
        format!(
            "MinCPUsNode={} {memory} MinTmpDiskNode={}",
            job.least_cpus(),
            job.least_disk()
        ),
        format!("Features={} DelayBoot=00:00:00", null(&shape.constraint)),
    ]);
    if !spec.reservation.is_empty() {
        lines.push(format!("Reservation={}", spec.reservation));
    }
    lines.extend([
        format!(
            "OverSubscribe={} Contiguous=0 Licenses={} Network=(null)",
            job.oversubscribe(),
            null(&spec.license_list())
        ),
        format!("Command={}", null(&spec.command)),
        format!("WorkDir={}", spec.setting().work_dir),
    ]);
    if !spec.comment.is_empty() {
        lines.push(format!("Comment={} ", spec.comment));
    }
    if !spec.interactive {
        let streams = ["StdErr", "StdIn", "StdOut"].into_iter().zip(job.streams());
        lines.extend(streams.map(|(key, path)| format!("{key}={path}")));
    }
    lines.push("Power=".into());
    let percent = |thousandths: u32| format!("{}%", f64::from(thousandths) / 10.0);
    let given = [
        ("TresPerNode", job.gpus_per_node()),
        (
            "WCKey",
            Some(spec.wckey.clone()).filter(|key| !key.is_empty()),
        ),
        ("MaxDelay", spec.max_delay.map(clock)),
        ("PauseCost", spec.pause_cost.map(clock)),
        ("MaxSlowdown", spec.max_slowdown.map(percent)),
        (
            "Slowdown",
            job.status
                .pace
                .map(|own| own.slowdown)
                .filter(|&own| own > 0)
                .map(percent),
        ),
    ];
    // Slurm ends with an empty line too.
    lines.extend(
        given
            .into_iter()
            .filter_map(|(key, value)| Some(format!("{key}={}", value?)))
            .chain([String::new()]),
    );
    lines
}
