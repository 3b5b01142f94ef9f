//! Why a job waits. It is worked out when asked, so that a pass pays nothing for it.

use std::cmp::Reverse;
use std::collections::BTreeMap;

use ebbtide_energy::Time;
use itertools::Itertools;
use smallvec::smallvec;

use super::record::Record;
use super::{Scheduler, UnknownJob};
use crate::placement::{Site, Supply, Survey};
use crate::state::gang::{Part, Step};
use crate::state::sketch::Sketch;
use crate::{
    Backfill, Breach, DomainId, JobId, Misfit, Obstacle, Resources, Shortfall, WaitReason,
};

impl Scheduler {
    /// Why some of the job's tasks do not run, or `None` if all do.
    pub fn wait_reason(&self, id: JobId) -> Result<Option<WaitReason>, UnknownJob> {
        let record = self.jobs.get(&id).ok_or(UnknownJob(id))?;
        if record.held {
            let release = self
                .planner
                .as_ref()
                .and_then(|planner| planner.planned_release(record.pool, record.rank));
            return Ok(release.map(|release| WaitReason::HeldForPrice { release }));
        }
        if let Some(allowance) = self.allowances.lacking(record) {
            return Ok(Some(WaitReason::Lacks(allowance)));
        }
        Ok(match self.next_step(record) {
            Some(_) if self.is_shut_out(id) => Some(WaitReason::Booked),
            Some(step) => Some(self.why_unplaced(record, &step)),
            None if record.gang.has_too_few_tasks() => Some(WaitReason::TooFewTasks),
            None if !record.is_awaiting => None,
            None if self.nodes.boot_wait(record.placed.spans()).is_some() => {
                Some(WaitReason::NodesBooting)
            }
            None => Some(WaitReason::Pipelined),
        })
    }

    /// Where the job's next tasks run out of room, or `None` if they do not.
    pub fn shortfall(&self, id: JobId) -> Result<Option<Shortfall>, UnknownJob> {
        let record = self.jobs.get(&id).ok_or(UnknownJob(id))?;
        let site = self.site_of(record);
        let step = self.next_step(record);
        let Some(step) = step.filter(|step| site.place(step, Supply::Present, None).is_none())
        else {
            return Ok(None);
        };
        let Filling {
            room,
            stuck,
            sketch,
        } = Filling::of(site, &step);
        let has_rivals = self.pools[record.pool]
            .evictable
            .keys()
            .any(|&queue| queue != record.queue);
        let tree = if has_rivals { self.tree.as_ref() } else { None };
        let mut shortfall = Shortfall {
            beyond_share: tree.and_then(|tree| {
                tree.beyond_share(&record.claim(step.estimated_charge(site.shapes)))
            }),
            victims_protected_until: record
                .account
                .as_ref()
                .and_then(|account| account.more_victims_at),
            is_hopeless: !record.is_viable,
            needed: step.tasks(),
            room,
            group: step.parts[0].group.into(),
            obstacles: Vec::new(),
            required: None,
            domains: (0, Vec::new()),
        };
        match stuck {
            Some(part) => {
                shortfall.group = part.group.into();
                shortfall.obstacles = tally(site, part, &sketch);
                if step
                    .scopes
                    .iter()
                    .any(|(scope, _)| scope.locality.required.is_some())
                {
                    describe_topology(site, &step, &mut shortfall);
                }
            }
            None => describe_topology(site, &step, &mut shortfall),
        }
        Ok(Some(shortfall))
    }

    /// What keeps the first of the job's tasks that finds no node off each node of its partition.
    pub fn misfits(&self, id: JobId) -> Result<Vec<Misfit>, UnknownJob> {
        let record = self.jobs.get(&id).ok_or(UnknownJob(id))?;
        let (site, Some(step)) = (self.site_of(record), self.next_step(record)) else {
            return Ok(Vec::new());
        };
        let Filling {
            stuck: Some(part),
            sketch,
            ..
        } = Filling::of(site, &step)
        else {
            return Ok(Vec::new());
        };
        let shape = &site.shapes[part.shape];
        let nodes = self
            .nodes
            .layout
            .classes_of(shape.partition)
            .flat_map(|class| class.nodes.nodes());
        let misfit = |node| {
            let space = sketch.space(&self.nodes, node);
            Misfit {
                node,
                obstacles: shape.obstacles(self.nodes.class_of(node), &space),
                free: space.unshared(),
            }
        };
        Ok(nodes.sorted_unstable().map(misfit).collect())
    }

    fn why_unplaced(&self, record: &Record, step: &Step) -> WaitReason {
        let site = self.site_of(record);
        let pool = &self.pools[record.pool];
        let id = record.rank.id;
        if let Some(breach) = self.breach(record, || step.estimated_charge(site.shapes)) {
            return WaitReason::Capped(breach);
        }
        let Some(place) = site.place(step, Supply::Present, None) else {
            if !self.parked.is_empty() {
                return WaitReason::NodesParked;
            }
            return WaitReason::NoRoom {
                needed: step.tasks(),
                room: Filling::of(site, step).room,
            };
        };
        if let (Some(until), true) = (pool.resumes, pool.blocked == Some(id)) {
            return WaitReason::HeldForPrice { release: until };
        }
        let view = self.view(self.last_pass, record.pool);
        if record
            .ticket
            .is_some_and(|job| !view.can_power(&job, &place))
        {
            return WaitReason::PowerCapped;
        }
        let allowance = self.tree.as_ref().and_then(|tree| {
            tree.model_allowance(&tree.holdings, record.queue, record.preemptible)
        });
        if let Some(breach) = self.breach(record, || self.nodes.charge(site.shapes, place.spans()))
            && site.place(step, Supply::Present, allowance).is_none()
        {
            return WaitReason::Capped(breach);
        }
        let seniors = self.tree.iter().flat_map(|tree| {
            tree.path(record.queue)
                .filter_map(|queue| tree.seniors[queue.index()])
        });
        let at_caps = seniors
            .filter(|&senior| self.ticket_of(senior).is_some())
            .map(|senior| senior.job);
        if pool.changed {
            return WaitReason::AwaitingPass;
        }
        match (
            at_caps.chain(pool.blocked).find(|&job| job != id),
            self.config.backfill,
        ) {
            (None, _) | (_, Backfill::Greedy) => WaitReason::AwaitingPass,
            (Some(job), Backfill::None) => WaitReason::Behind { job },
            (Some(first), _) => WaitReason::WouldDelayReservation { first },
        }
    }

    fn breach(&self, record: &Record, charge: impl FnOnce() -> Resources) -> Option<Breach> {
        self.tree
            .as_ref()
            .and_then(|tree| tree.breach(&tree.holdings, &record.claim(charge())))
    }

    fn next_step(&self, record: &Record) -> Option<Step> {
        record.next_step(&self.pools[record.pool].shapes, &self.nodes.layout.topology)
    }

    fn site_of(&self, record: &Record) -> Site<'_> {
        Site {
            avoids_leavers: false,
            ..self.view(Time::default(), record.pool).site()
        }
    }
}

/// A step placed part by part for as long as there is room, topology aside.
struct Filling<'a> {
    room: u32,
    /// The first part with a task that finds no node.
    stuck: Option<&'a Part>,
    sketch: Sketch,
}

impl Filling<'_> {
    fn of<'a>(site: Site, step: &'a Step) -> Filling<'a> {
        let mut filling = Filling {
            room: 0,
            stuck: None,
            sketch: Sketch::default(),
        };
        for part in &step.parts {
            let tasks = site
                .room(part, Supply::Sketched(&filling.sketch))
                .min(part.tasks.into()) as u32;
            let alone = Step {
                parts: smallvec![Part {
                    tasks,
                    scope: 0,
                    ..part.clone()
                }],
                ..Step::default()
            };
            let place = site
                .place(&alone, Supply::Sketched(&filling.sketch), None)
                .unwrap_or_default();
            assert!(
                filling.sketch.take(site.nodes, site.shapes, place.spans()),
                "placement offers only free room"
            );
            filling.room += place.task_count();
            if place.task_count() < part.tasks {
                return Filling {
                    stuck: Some(part),
                    ..filling
                };
            }
        }
        filling
    }
}

/// On how many nodes each obstacle stands, most first. It visits kinds of node, and the sketched
/// nodes.
fn tally(site: Site, part: &Part, sketch: &Sketch) -> Vec<(Obstacle, u32)> {
    let nodes = site.nodes;
    let shape = &site.shapes[part.shape];
    let mut counts = BTreeMap::<Obstacle, i64>::new();
    let present = nodes
        .census()
        .map(|(kind, count)| (kind, &kind.space, i64::from(count)));
    let changes = sketch.iter().flat_map(|(node, space)| {
        let kind = nodes.kind_of(node);
        [(kind, &kind.space, -1), (kind, space, 1)]
    });
    for (kind, space, count) in present
        .chain(changes)
        .filter(|(kind, ..)| nodes.class(kind).partitions.contains(&shape.partition))
    {
        shape
            .obstacles(nodes.class(kind), space)
            .into_iter()
            .for_each(|obstacle| *counts.entry(obstacle).or_default() += count);
    }
    *counts.entry(Obstacle::Selector).or_default() += i64::from(shape.excluded().count());
    let counts = counts
        .into_iter()
        .filter(|&(_, count)| count > 0)
        .map(|(obstacle, count)| (obstacle, count as u32));
    counts.sorted_by_key(|&(_, count)| Reverse(count)).collect()
}

/// For a step that no domain holds.
fn describe_topology(site: Site, step: &Step, shortfall: &mut Shortfall) {
    let topology = &site.nodes.layout.topology;
    let surveys = (0..)
        .zip(&step.scopes)
        .filter_map(|(index, (scope, anchor))| {
            let level = scope.locality.required?;
            let survey = Survey::new(site, step, index, Supply::Present, DomainId::ROOT);
            let domains = topology.domains().filter(|&domain| {
                topology.level_of(domain) == Some(level) && anchor.is_none_or(|own| own == domain)
            });
            let rooms: Vec<_> = domains
                .map(|domain| (domain, survey.room(domain) as u32))
                .sorted_by_key(|&(_, room)| Reverse(room))
                .collect();
            Some((level, index.checked_sub(1), survey.tasks() as u32, rooms))
        });
    // A scope that no domain holds says more than one that fails only together with others.
    match surveys
        .filter(|&(_, _, tasks, _)| tasks > 0)
        .min_by_key(|(_, _, tasks, rooms)| rooms.first().is_some_and(|(_, room)| room >= tasks))
    {
        Some((level, subgroup, tasks, rooms)) => {
            shortfall.required = Some((level, subgroup));
            shortfall.domains = (tasks, rooms);
        }
        None => {
            let outside = (0..site.nodes.count())
                .filter(|&node| topology.leaf(node).is_none())
                .count() as u32;
            shortfall
                .obstacles
                .extend((outside > 0).then_some((Obstacle::OutsideTopology, outside)));
        }
    }
}
