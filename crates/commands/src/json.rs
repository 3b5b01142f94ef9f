//! `--json`, with the keys of Slurm 22.05 that have a meaning here.

use anyhow::Result;
use ebbtide_protocol::messages::{Amounts, BATCH_STEP, ClusterView, Exit, Step};
use serde_json::{Value, json};

use crate::jobs::Job;
use crate::nodes;
use crate::printing::{self, Printer, Units};
use crate::sacct::fields;

/// A document whose one list is printed as its entries come.
pub(crate) struct Document {
    printer: Printer,
    is_empty: bool,
}

impl Document {
    /// `plugin` names the schema, and `key` the list.
    pub(crate) fn begin(plugin: &str, key: &str) -> Document {
        let slurm = json!({"version": {"major": 22, "micro": 8, "minor": 5}, "release": "22.05.8"});
        let meta = json!({"plugin": {"type": plugin, "name": "ebbtide"}, "Slurm": slurm});
        let whole = format!("{:#}", json!({"meta": meta, "errors": [], key: []}));
        Document {
            printer: Printer {
                text: whole.trim_end_matches([']', '\n', '}']).into(),
            },
            is_empty: true,
        }
    }

    pub(crate) fn push(&mut self, entry: &Value) -> Result<()> {
        let comma = if std::mem::take(&mut self.is_empty) {
            ""
        } else {
            ","
        };
        self.printer.text += &format!("{comma}\n{entry:#}").replace('\n', "\n    ");
        self.printer.spill()
    }

    pub(crate) fn finish(mut self) -> Result<i32> {
        self.printer.text += if self.is_empty {
            "]\n}\n"
        } else {
            "\n  ]\n}\n"
        };
        self.printer.finish()
    }
}

pub(crate) fn print(plugin: &str, key: &str, entries: Vec<Value>) -> Result<i32> {
    let mut document = Document::begin(plugin, key);
    entries.iter().try_for_each(|entry| document.push(entry))?;
    document.finish()
}

pub(crate) fn queued(job: &Job) -> Value {
    let Job { spec, status, .. } = job;
    let shape = job.spec.shape();
    let amounts = job.amounts();
    let mebibytes = |bytes: u64| (bytes > 0).then_some(bytes >> 20);
    let tres = |amounts| printing::tres(job.tres(amounts, Units::default()));
    json!({
        "account": spec.account,
        "array_job_id": status.task.map_or(0, |_| status.submission),
        "array_task_id": if job.is_merged() { None } else { status.task },
        "array_max_tasks": spec.array.as_ref().map_or(0, |array| array.throttle),
        "array_task_string": if job.is_merged() { job.task_list() } else { String::new() },
        "batch_flag": !spec.interactive,
        "batch_host": status.shares.first().map_or("", |share| &share.node),
        "cluster": job.cluster,
        "command": spec.command,
        "comment": spec.comment,
        "deadline": spec.deadline / 1000,
        "dependency": job.dependency(),
        "derived_exit_code": status.derived_exit().wait_status(),
        "eligible_time": job.eligible().unwrap_or(0) / 1000,
        "end_time": job.end() / 1000,
        "excluded_nodes": shape.exclude,
        "exit_code": status.exit().wait_status(),
        "features": shape.constraint,
        "group_id": spec.gid,
        "group_name": job.group(),
        "job_id": job.raw_id(),
        "job_state": status.state().name(),
        "licenses": spec.license_list(),
        "name": spec.name,
        "nodes": status.node_list(),
        "nice": (spec.nice > 0).then_some(spec.nice),
        "tasks_per_node": shape.tasks_per_node,
        "cpus": amounts.cpus,
        "node_count": amounts.nodes,
        "tasks": amounts.tasks,
        "het_job_id": job.component.map_or(0, |_| status.id),
        "het_job_offset": job.component.unwrap_or(0),
        "partition": spec.partition,
        "memory_per_node": mebibytes(shape.memory_per_node),
        "memory_per_cpu": mebibytes(shape.memory_per_cpu),
        "minimum_cpus_per_node": job.least_cpus(),
        "priority": job.priority(),
        "qos": spec.qos,
        "required_nodes": shape.nodelist,
        "requeue": spec.requeue,
        "restart_cnt": status.run,
        "resv_name": spec.reservation,
        "start_time": job.start() / 1000,
        "state_reason": job.reason(),
        "standard_error": spec.setting().stderr,
        "standard_input": printing::or(&spec.setting().stdin, "/dev/null"),
        "standard_output": spec.setting().stdout,
        "submit_time": status.submitted / 1000,
        "suspend_time": status.suspended_since / 1000,
        "time_limit": status.limit.map(printing::minutes),
        "tres_per_node": job.gpus_per_node().unwrap_or_default(),
        "tres_req_str": tres(spec.requested()),
        "tres_alloc_str": if status.shares.is_empty() { String::new() } else { tres(amounts) },
        "user_id": spec.uid,
        "user_name": spec.user,
        "wckey": spec.wckey,
        "current_working_directory": spec.setting().work_dir,
    })
}

pub(crate) fn accounted(job: &Job) -> Value {
    let Job { spec, status, .. } = job;
    let (total, system) = job.steps.iter().fold((0, 0), |(total, system), step| {
        (total + step.cpu_time, system + step.system_time)
    });
    let array = json!({
        "job_id": status.task.map_or(0, |_| status.submission),
        "limits": {"max": {"running": {"tasks": spec.array.as_ref().map_or(0, |array| array.throttle)}}},
        "task": job.is_merged().then(|| job.task_list()),
        "task_id": if job.is_merged() { None } else { status.task },
    });
    let time = json!({
        "elapsed": status.elapsed(job.now) / 1000,
        "eligible": job.eligible().unwrap_or(0) / 1000,
        "end": if status.state().is_final() { status.ended / 1000 } else { 0 },
        "start": status.started / 1000,
        "submission": status.submitted / 1000,
        "suspended": status.suspended_for / 1000,
        "system": cpu_time(system),
        "limit": status.limit.map(printing::minutes),
        "total": cpu_time(total),
        "user": cpu_time(total - system),
    });
    let energy = status.energy.as_ref().map(|energy| {
        json!({"joules": energy.joules, "measured": energy.measured, "cost": energy.cost, "currency": energy.currency, "carbon_grams": energy.carbon_grams, "saved": energy.saved})
    });
    json!({
        "account": spec.account,
        "comment": {"administrator": null, "job": Some(&spec.comment).filter(|text| !text.is_empty()), "system": null},
        "allocation_nodes": status.shares.len(),
        "array": array,
        "association": {"account": spec.account, "cluster": job.cluster, "partition": null, "user": spec.user},
        "cluster": job.cluster,
        "constraints": spec.shape().constraint,
        "derived_exit_code": exit(*status.derived_exit()),
        "time": time,
        "exit_code": exit(*status.exit()),
        "group": job.group(),
        "het": {"job_id": job.component.map_or(0, |_| status.id), "job_offset": job.component},
        "job_id": job.raw_id(),
        "name": spec.name,
        "nodes": printing::or(&status.node_list(), "None assigned"),
        "partition": spec.partition,
        "qos": spec.qos,
        "required": {"CPUs": spec.requested().cpus, "memory": spec.shape().memory_per_node.max(spec.shape().memory_per_cpu) >> 20},
        "kill_request_user": status.cancelled_by.map(ebbtide_host::user_name),
        "state": {"current": fields::state(job).name(), "reason": printing::or(&status.note, "None")},
        "steps": job.steps.iter().map(|own| step(job, own)).collect::<Vec<_>>(),
        "tres": {"allocated": if status.shares.is_empty() { Vec::new() } else { tres(job, job.amounts()) }, "requested": tres(job, spec.requested())},
        "user": spec.user,
        "wckey": {"wckey": spec.wckey, "flags": []},
        "working_directory": spec.setting().work_dir,
        "energy": energy,
    })
}

fn step(job: &Job, step: &Step) -> Value {
    let amounts = fields::amounts_of(job, step);
    let number = step.key().step;
    json!({
        "nodes": {"list": step.parts.iter().map(|part| &part.node).collect::<Vec<_>>(), "count": amounts.nodes, "range": step.node_list()},
        "tres": {"allocated": tres(job, amounts).into_iter().filter(|entry| entry["type"] != "billing").collect::<Vec<_>>()},
        "time": {
            "elapsed": job.step_elapsed(step) / 1000,
            "end": step.ended / 1000,
            "start": step.started / 1000,
            "system": cpu_time(step.system_time),
            "total": cpu_time(step.cpu_time),
            "user": cpu_time(step.cpu_time - step.system_time),
        },
        "exit_code": exit(*step.exit()),
        "tasks": {"count": amounts.tasks},
        "state": step.state().name(),
        "step": {"job_id": job.raw_id(), "id": if number == BATCH_STEP { json!("batch") } else { json!(number) }, "name": step.name},
    })
}

fn tres(job: &Job, amounts: Amounts) -> Vec<Value> {
    let entry = |(name, count): (String, String)| {
        let (kind, name) = name
            .split_once('/')
            .map_or((name.as_str(), None), |(kind, name)| (kind, Some(name)));
        let id = ["cpu", "mem", "energy", "node", "billing"]
            .iter()
            .position(|own| *own == kind)
            .map(|position| position + 1);
        let id = id.unwrap_or(if name == Some("gpu") { 1001 } else { 1002 });
        json!({"type": kind, "name": name, "id": id, "count": count.trim_end_matches('M').parse::<u64>().ok()})
    };
    job.tres(amounts, Units(Some('M')))
        .into_iter()
        .map(entry)
        .collect()
}

fn exit(exit: Exit) -> Value {
    match exit {
        Exit { signal: 0, code } => {
            json!({"status": if code == 0 { "SUCCESS" } else { "ERROR" }, "return_code": code})
        }
        Exit { signal, .. } => {
            json!({"status": "SIGNALED", "return_code": null, "signal": {"signal_id": signal}})
        }
    }
}

fn cpu_time(milliseconds: i64) -> Value {
    json!({"seconds": milliseconds / 1000, "microseconds": milliseconds % 1000 * 1000})
}

pub(crate) fn node(cluster: &ClusterView, position: usize) -> Value {
    let node = &cluster.nodes[position];
    let record = node.record();
    let hardware = node.hardware();
    let allocated = node.allocated();
    let (state, flags) = nodes::state_and_flags(node);
    json!({
        "cpus": hardware.cpus,
        "features": node.features.join(","),
        "active_features": node.features.join(","),
        "gres": if hardware.gpus > 0 { nodes::gres(node, hardware.gpus) } else { String::new() },
        "gres_used": if hardware.gpus > 0 { nodes::gres(node, allocated.gpus) } else { String::new() },
        "name": record.name,
        "hostname": record.name,
        "state": state.to_lowercase(),
        "state_flags": flags,
        "partitions": nodes::partitions_of(cluster, position),
        "real_memory": hardware.memory >> 20,
        "reason": record.reason,
        "reason_changed_at": if record.reason.is_empty() { 0 } else { record.reason_at / 1000 },
        "reason_set_by_user": (!record.reason.is_empty()).then_some(&record.reason_by),
        "sockets": nodes::layout(node)[0],
        "cores": nodes::layout(node)[1],
        "threads": nodes::layout(node)[2],
        "weight": 1,
        "tres": nodes::capacity([node].into_iter(), false),
        "alloc_memory": allocated.memory >> 20,
        "alloc_cpus": allocated.cpus,
        "idle_cpus": hardware.cpus.saturating_sub(allocated.cpus),
    })
}
