//! Turns the pods of one job into a draft.

use std::cmp::Reverse;

use ebbtide_core::{
    Existing, Job, JobId, NodeId, NodeRange, NodeSet, Resident, Resources, Slot, TaskGroup, Ties,
};
use ebbtide_energy::{Duration, Time};

use super::draft::Draft;
use super::excuse::{Excuse, INCOMPLETE, INVALID};
use super::inventory::OTHERS;
use super::tasks::{bare_task, is_share, shared, shared_task};
use super::terms::{Division, FOR_EVER, Sources, is_leader};
use super::{Driver, Key};
use crate::names;
use crate::objects::{Pod, Stage};
use crate::workload::Workload;

impl Driver<'_> {
    /// With a `fault`, or if its terms cannot be read, the pods that have a node are one plain job,
    /// and the others wait.
    pub(super) fn draft(&self, now: Time, id: JobId, fault: Option<String>) -> Draft {
        let entry = &self.jobs[&id];
        let mut pods: Vec<(&String, &Pod)> = entry
            .pods
            .iter()
            .map(|uid| (uid, &*self.objects.pods.items[uid]))
            .collect();
        pods.sort_by_key(|(_, pod)| (rank(pod), pod.created, pod.name.len(), &pod.name));
        let mut job = Job::new(id, Vec::new());
        let first = pods[0].1;
        let described = fault.map_or_else(|| self.describe(&entry.key, &pods, &mut job), Err);
        if described.is_err() {
            job = Job::new(id, Vec::new());
            // A slip in a label must neither free running pods from their queue, nor expose them to
            // eviction.
            job.queue = match self.sources(&entry.key, first).1.queue(&self.inventory) {
                Ok(queue) if first.spec.is_ours => queue,
                _ => OTHERS,
            };
            job.preemptible = job.queue != OTHERS
                && entry
                    .draft
                    .as_ref()
                    .is_some_and(|earlier| earlier.job.preemptible);
            job.max_delay = Some(Duration::ZERO);
        }
        job.preemptible &= entry.protected_until <= now;
        if first.spec.is_service {
            job.policy.get_or_insert_default().never_ends = true;
        }
        // Its victim's devices may only be waiting to be freed, and a second victim would gain nothing.
        if pods.iter().any(|(uid, _)| self.unfit.contains_key(*uid)) {
            job.policy.get_or_insert_default().never_evicts = true;
        }
        job.user = ebbtide_formats::user_id(&first.namespace);
        let existing = Existing {
            submitted: entry.submitted,
            started: now,
            ..Existing::default()
        };
        let mut draft = Draft {
            job,
            existing,
            subgroup_names: Vec::new(),
            waiting: Vec::new(),
            seated: Vec::new(),
            set_aside: Vec::new(),
            excused: 0,
            evicts_from: None,
        };
        let succeeded = pods
            .iter()
            .filter(|(_, pod)| pod.stage == Stage::Succeeded)
            .count() as u32;
        let on_record = self
            .workloads
            .of(first)
            .ok()
            .flatten()
            .map_or(0, |workload| workload.succeeded);
        draft.excused = entry.excused.max(on_record.saturating_sub(succeeded));

        let mut described = described;
        let mut first_of_rank = (rank(first), 0);
        for (uid, pod) in pods {
            if rank(pod) != first_of_rank.0 {
                first_of_rank = (rank(pod), draft.job.groups.len());
            }
            let place =
                described
                    .as_mut()
                    .map_err(|fault| fault.clone())
                    .and_then(|(division, pool)| {
                        Ok((division.subgroup_of(pod, &mut draft.job)?, pool.as_deref()))
                    });
            match self.seat_of(uid) {
                _ if pod.stage == Stage::Gated => {}
                Some(_) => self.add_seated(&mut draft, uid, place.ok(), first_of_rank.1),
                None if pod.stage == Stage::Succeeded => {}
                None => match self.task_to_place(now, uid, place) {
                    Ok(task) => {
                        let group = draft.group_of(task, first_of_rank.1);
                        draft.job.groups[group].count += 1;
                        draft.waiting[group].push(uid.clone());
                    }
                    Err(excuse) => draft.set_aside.push((uid.clone(), excuse)),
                },
            }
        }
        draft.waiting.iter_mut().for_each(|pods| pods.reverse());
        if let Ok((
            Division {
                names,
                least,
                patient_until,
                grace,
                roles,
                ..
            },
            _,
        )) = described
        {
            if patient_until > now {
                draft.job.policy.get_or_insert_default().never_evicts = true;
                draft.evicts_from = Some(patient_until).filter(|&time| time != Time::NEVER);
            }
            let usual_grace = self.inventory.cluster.sharing.stale_after;
            draft.existing.below_minimum_since = grace.map(|grace| now + grace - usual_grace);
            if entry.has_unseen_past && draft.seated.iter().any(|pods| !pods.is_empty()) {
                draft.excused = draft
                    .excused
                    .max(least.saturating_sub(entry.pods.len() as u32));
            }
            let present = draft.present(|_| true);
            let has_begun = draft.seated.iter().any(|pods| !pods.is_empty());
            let roles = roles.filter(|_| has_begun);
            if roles
                .as_ref()
                .is_some_and(|roles| roles.needs_its_latecomers())
                && present > 1
            {
                // The first pod must not be evicted because the others have no room yet.
                draft.job.min_subgroups = None;
                draft
                    .existing
                    .below_minimum_since
                    .get_or_insert(now + FOR_EVER);
            }
            if roles.is_some_and(|roles| roles.scales()) {
                draft.need_only_seated();
            } else if draft.excused > 0 && present + draft.excused >= least {
                draft.lower_minimums();
            } else if present < least {
                draft.set_all_aside(&(
                    INCOMPLETE,
                    format!("Its gang needs {least} pods, and {present} can be scheduled so far."),
                ));
            }
            draft.subgroup_names = names;
        }
        draft
    }

    /// With its node pool. The error is a sentence for the job's owner.
    fn describe(
        &self,
        key: &Key,
        pods: &[(&String, &Pod)],
        job: &mut Job,
    ) -> Result<(Division, Option<String>), String> {
        if !pods[0].1.spec.is_ours {
            return Err(String::new());
        }
        let (soundness, sources) = self.sources(key, pods[0].1);
        soundness?;
        let pods: Vec<&Pod> = pods.iter().map(|&(_, pod)| pod).collect();
        Ok((
            sources.describe(job, &pods, &self.inventory, &self.objects)?,
            sources.label(names::NODE_POOL).map(String::from),
        ))
    }

    /// Those that can be read, with the fault of any that cannot.
    pub(super) fn sources<'a>(
        &'a self,
        key: &Key,
        pod: &'a Pod,
    ) -> (Result<(), String>, Sources<'a>) {
        static NO_WORKLOAD: Workload = Workload::NONE;
        let group = |name: &String| {
            let object = self
                .objects
                .groups
                .items
                .get(name)
                .ok_or(format!("The PodGroup {name} does not exist."))?;
            Ok((
                object,
                object
                    .spec
                    .as_ref()
                    .map_err(|cause| format!("The PodGroup {name} is faulty: {cause}."))?,
            ))
        };
        let group: Result<_, String> = if let Key::Group(name) = key {
            group(name).map(Some)
        } else {
            Ok(None)
        };
        let workload = self.workloads.of(pod);
        let sources = Sources {
            group: group.clone().unwrap_or(None),
            workload: workload.clone().ok().flatten().unwrap_or(&NO_WORKLOAD),
            pod,
        };
        (group.and(workload).map(drop), sources)
    }

    /// `place` is its subgroup and its node pool.
    fn task_to_place(
        &self,
        now: Time,
        uid: &str,
        place: Result<(Option<u16>, Option<&str>), String>,
    ) -> Result<TaskGroup, Excuse> {
        let pod = &self.objects.pods.items[uid];
        let refusals = self.pods[uid].refusals.as_deref();
        if let Some(refusals) = refusals.filter(|refusals| refusals.retry_at > now) {
            return Err(("BindRefused", refusals.message.clone()));
        }
        let shunned = refusals
            .filter(|refusals| refusals.shunned_until > now)
            .map_or(&[][..], |refusals| &refusals.nodes);
        let (subgroup, pool) = place.map_err(|fault| (INVALID, fault))?;
        let mut task = self.waiting_task(uid, pod, pool, shunned)?;
        task.subgroup = subgroup;
        Ok(task)
    }

    fn add_seated(
        &self,
        draft: &mut Draft,
        uid: &String,
        place: Option<(Option<u16>, Option<&str>)>,
        first_of_rank: usize,
    ) {
        let (pod, Some((name, devices, since))) =
            (&self.objects.pods.items[uid], self.seat_of(uid))
        else {
            return;
        };
        let mut task =
            shared_task(pod, &self.inventory).unwrap_or_else(|_| bare_task(pod, &self.inventory));
        let mut resident = Resident::default();
        if is_share(&task) && devices.iter().count() == usize::from(task.devices) {
            resident.devices = devices;
        } else if is_share(&task) {
            // Nothing says which devices it is on, so it counts as having them whole.
            task.request[Slot::GPU] = u64::from(task.devices) * Resources::WHOLE;
            task.devices = 1;
            task.gpu_memory_mib = 0;
        }
        let is_overfilled = self.overfilled.contains(name);
        if self.shares.is_reservation_in_use(pod) {
            task.request[Slot::GPU] = 0;
        } else if !is_share(&task) {
            task.request[Slot::GPU] += self.claimed_gpus(uid, pod);
        }
        let ties = self.ties_of(pod);
        let is_tied = !ties.required.is_empty() || pod.claims().next().is_some();
        task.ties = shared(Ties {
            marks: ties.marks,
            ..Ties::default()
        });
        // Its room is not counted on such a node, but its marks matter to the rest of its zone.
        let counts_by_marks =
            is_overfilled && task.ties.is_some() && (place.is_some() || !pod.spec.is_ours);
        if counts_by_marks {
            task = TaskGroup {
                ties: task.ties,
                ..TaskGroup::anywhere(0, Resources::default())
            };
            resident = Resident::default();
        }
        if let Some((subgroup, pool)) = place {
            task.subgroup = subgroup;
            task.selector = self.selector(pod, pool);
            // Its replacement might not be able to go where consolidation would move it.
            if is_tied {
                let own = self
                    .inventory
                    .names
                    .get_index_of(name)
                    .map(|node| NodeRange::single(node as NodeId));
                task.selector = task.selector.excluding(
                    &NodeSet::from_iter(own).complement(self.inventory.names.len() as u32),
                );
            }
        }
        let group = draft.group_of(task, first_of_rank);
        let is_leaving = pod.stage == Stage::Terminating || self.pods[uid].is_evicted;
        let node = if pod.stage != Stage::Succeeded && (!is_overfilled || counts_by_marks) {
            self.inventory.names.get_index_of(name)
        } else {
            None
        };
        match node {
            Some(node) => {
                resident.group = group as u16;
                resident.node = node as NodeId;
                resident.tasks = 1;
                resident.leaving = is_leaving;
                draft.existing.residents.push(resident);
                if !is_leaving {
                    draft.job.groups[group].count += 1;
                    draft.seated[group].push(uid.clone());
                    draft.existing.started = draft.existing.started.min(since);
                }
            }
            // It takes no room that the core knows of, and still counts for its gang.
            None if !is_leaving => draft.existing.succeeded.push((group as u16, 1)),
            None => {}
        }
    }
}

/// A lower one gets its place first, and loses it last.
fn rank(pod: &Pod) -> Reverse<(bool, i32)> {
    Reverse((
        is_leader(pod),
        pod.spec
            .labels
            .get(names::TASK_PRIORITY)
            .and_then(|text| text.parse().ok())
            .unwrap_or(0),
    ))
}
