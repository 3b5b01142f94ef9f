//! What a step's tasks have used so far, for `sstat`.

use std::collections::BTreeMap;

use ebbtide_protocol::messages::TaskUsage;
use itertools::Itertools;
use procfs::process::{Process, all_processes};

/// `tasks` has the rank of each task's process.
pub(super) fn measure(tasks: &BTreeMap<i32, u32>) -> Vec<TaskUsage> {
    let all = all_processes().into_iter().flatten().flatten();
    let stats = all.filter_map(|process| process.stat().ok());
    let mut children = stats.map(|stat| (stat.ppid, stat.pid)).into_group_map();
    let mut usages = Vec::new();
    for (&task, &rank) in tasks {
        let mut usage = TaskUsage {
            rank,
            ..TaskUsage::default()
        };
        let mut next = vec![task];
        while let Some(process) = next.pop() {
            next.extend(children.remove(&process).unwrap_or_default());
            // It may have ended meanwhile.
            let _ = add(process, &mut usage);
        }
        usages.push(usage);
    }
    usages
}

/// With the children that it has waited for.
fn add(id: i32, usage: &mut TaskUsage) -> procfs::ProcResult<()> {
    let process = Process::new(id)?;
    let stat = process.stat()?;
    let ticks = (stat.utime + stat.stime) as i64 + stat.cutime + stat.cstime;
    usage.processes.push(id);
    usage.cpu_time += ticks * 1000 / procfs::ticks_per_second() as i64;
    usage.page_faults += stat.majflt + stat.cmajflt;
    usage.virtual_size += stat.vsize;
    let status = process.status()?;
    usage.rss += status.vmrss.unwrap_or(0) << 10;
    usage.max_rss += status.vmhwm.unwrap_or(0) << 10;
    let io = process.io()?;
    usage.read += io.rchar;
    usage.written += io.wchar;
    Ok(())
}
