//! Each record of the manager's, and its message.

use std::collections::{BTreeMap, HashMap};
use std::ops::Range;

use ebbtide_energy::{Time, Watts};
use ebbtide_formats::PartitionState;
use ebbtide_manager::model;
use ebbtide_protocol::messages as wire;
use ebbtide_site as site;

use super::convert::{Wire, absent_if_empty, choice, record};

record! {
    model::Spec = wire::Spec {
        uid, gid, user, nonce, name, partition, account, qos, comment, wckey, submit_host,
        submit_dir, command, setting, shape, components, portions, limit, begin, deadline,
        max_delay, pause_cost, dependency, array, warning, interactive, hold, requeue, nice,
        licenses, reservation, stored_bytes, cpu_frequency, gpu_frequency, other_partitions,
        least_limit, priority, mail, schedule, is_detached;
        least_speed = max_slowdown
    }
}
record! { model::Frequency = wire::Frequency { kilohertz, percent } }
record! { model::Mail = wire::Mail { recipients, events, percentages, is_by_task } }
choice! {
    model::MailEvent = wire::mail::Event { Begin, End, Fail, Requeue, InvalidDepend, TimeLimit }
}
record! { model::Schedule = wire::Schedule { times, zone } }
record! { model::Payload = wire::Payload { script, arguments, environment, launching } }
record! { model::Setting = wire::Setting { work_dir, stdin, stdout, stderr, append, umask } }
record! {
    model::Shape = wire::Shape {
        nodes, most_nodes, tasks, tasks_per_node, cpus_per_task, memory_per_node, memory_per_cpu,
        all_memory, gpus, gpus_per_node, gpus_per_task, gpu_model, hides_gpus, variables,
        exclusive, nodelist, exclude, constraint, preference, takes_fewest, threads_per_core,
        tasks_per_core, tasks_per_socket, anatomy, cpus_per_node, overcommits
    }
}
record! {
    model::Portion = wire::Portion {
        count, tasks, cpus, memory, gpus, distinct_nodes, listed, component, threads_per_cpu
    }
}
record! { model::Dependency = wire::Dependency { terms, any, singleton, kill_on_invalid } }
record! { model::DependencyTerm = wire::dependency::Term { kind, target } }
choice! {
    model::DependencyKind = wire::dependency::Kind {
        After, Afterany, Afterok, Afternotok, Aftercorr
    }
}
record! { model::Target = wire::Target { job, task, step, run } }
record! { model::Array = wire::Array { ranges, throttle } }
record! { model::ArrayRange = wire::array::Range { first, last, step } }
record! { model::Warning = wire::Warning { signal, lead, batch } }

record! {
    model::Run = wire::Status {
        id, submission, task, state, hold, dependency_met, submitted, eligible, started, ended,
        limit, has_own_limit, former_limit, suspended_since, suspended_for, suspensions, shares,
        steps_started, outcome, runs_again, has_begun_epilog, exit, derived_exit, cancelled_by,
        note, energy, held_since, held_for, is_urgent, paused_until, pause_costs, was_paused,
        strays, is_restored, awaits_nodes, pace, choice, mailed_percentage;
        number = run
    }
}
record! { model::Choice = wire::Choice { partition, portions } }
record! { model::Pace = wire::Pace { since, lost; speed = slowdown, slowest = most_slowdown } }
choice! {
    model::State = wire::State {
        Pending, Running, Suspended, Completing, Configuring, Completed, Failed, Cancelled, Timeout,
        NodeFail, Preempted, OutOfMemory, Deadline, Requeued
    }
}
absent_if_empty!(model::State = i32);
record! { model::Exit = wire::Exit { code, signal } }
record! { model::Stray = wire::Stray { node, run, over_by, is_undisturbed, is_beyond_agent } }
record! { Range<Time> = wire::Suspension { ; start = from, end = until } }
record! {
    model::Share = wire::Share {
        node, tasks, cpus, memory, gpus, portion, units, cpu_energy, gpu_energy
    }
}
record! { model::Metered = wire::Metered { duration; energy = joules } }
record! {
    model::JobEnergy = wire::Energy {
        cost, peak_cost, currency, saved;
        energy = joules, is_measured = measured, emissions = carbon_grams
    }
}

record! { model::StepKey = wire::StepKey { job, run, step } }
record! {
    model::Step = wire::Step {
        key, name, nonce, state, started, ended, parts, stopping, exit, note, cpu_time, system_time,
        max_rss, request
    }
}
record! { model::Part = wire::Part { node, tasks, cpus, gpus, ended, ranks, component } }
record! {
    model::StepRequest = wire::StepRequest {
        job, run, nonce, name, shape, inherited, components, setting, payload, limit, overlap,
        is_exact, kill_on_bad_exit, terminal, launch_address, others, spread
    }
}
record! { model::StepComponent = wire::StepComponent { shape, components } }
record! { model::Spread = wire::Spread { plane, packs, follows_list, skips } }
record! { model::Window = wire::Window { rows, columns } }

record! {
    model::Anatomy = wire::Anatomy { sockets, cores_per_socket, threads_per_core, temporary_disk }
}
record! { model::Hardware = wire::Hardware { cpus, memory, gpus, gpu_model } }
record! {
    model::NodeRecord = wire::NodeRecord {
        name, fingerprint, joined_with, incarnation, service, reason, reason_by, reason_at, is_off,
        boots, is_unchecked, was_kept_on, anatomy
    }
}
choice! { model::Service = wire::node_record::Service { Up, Drain, Down, Lost } }
record! {
    model::Reservation = wire::Reservation {
        id, name, start, end, nodes, node_count, partition, users, accounts, is_maintenance,
        ignores_jobs, repeat, zone
    }
}
choice! {
    model::Repeat = wire::reservation::Repeat { Never, Hourly, Daily, Weekday, Weekend, Weekly }
}
record! {
    model::Arrangements = wire::Arrangements {
        reservations, reservations_made, partitions, crontabs
    }
}
choice! { PartitionState = wire::Availability { Up, Down, Drain, Inactive } }
record! {
    model::Totals = wire::Totals {
        since, cost, saved_by_sleep, saved_by_shifting, bill;
        energy = joules, unpriced = unpriced_joules, samples = watts
    }
}

record! { site::Accounting = wire::Accounting { revision, nonce, associations, users, qos } }
record! {
    site::Association = wire::Association {
        account, user, parent, description, organization, share, limits, qos, default_qos,
        partitions, is_blocked
    }
}
record! { site::PartitionAccess = wire::PartitionAccess { partition, limits, qos, default_qos } }
record! { site::User = wire::User { name, default_account, level } }
choice! { site::Level = wire::user::Level { None, Operator, Administrator } }
record! { site::Qos = wire::Qos { name, description, priority, preempts, limits, usage_factor } }
record! { site::Limit = wire::Limit { scope, measure, is_timed, amount } }
choice! { site::Scope = wire::limit::Scope { Group, Job, User, Account } }
choice! { site::Measure = wire::limit::Measure { Jobs, Cpus, Memory, Gpus, Nodes, Submitted } }
record! { site::Usage = wire::Usage { spent, decayed, decayed_at } }

impl Wire<i32> for Option<model::Hold> {
    fn to_wire(&self) -> i32 {
        i32::from(match self {
            None => wire::Hold::None,
            Some(model::Hold::User) => wire::Hold::User,
            Some(model::Hold::Admin) => wire::Hold::Admin,
        })
    }

    fn from_wire(number: i32) -> Self {
        match wire::Hold::try_from(number).unwrap_or_default() {
            wire::Hold::None => None,
            wire::Hold::User => Some(model::Hold::User),
            wire::Hold::Admin => Some(model::Hold::Admin),
        }
    }
}

impl Wire<wire::Sample> for (Time, Watts) {
    fn to_wire(&self) -> wire::Sample {
        let (time, Watts(value)) = *self;
        wire::Sample {
            time: time.to_wire(),
            value,
        }
    }

    fn from_wire(sample: wire::Sample) -> Self {
        (Time::from_wire(sample.time), Watts(sample.value))
    }
}

impl Wire<HashMap<String, i32>> for BTreeMap<String, PartitionState> {
    fn to_wire(&self) -> HashMap<String, i32> {
        self.iter()
            .map(|(name, state)| (name.clone(), state.to_wire()))
            .collect()
    }

    fn from_wire(states: HashMap<String, i32>) -> Self {
        states
            .into_iter()
            .map(|(name, state)| (name, Wire::from_wire(state)))
            .collect()
    }
}
