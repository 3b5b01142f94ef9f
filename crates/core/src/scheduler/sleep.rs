//! The power stage of a pass: switches idle nodes off, and wakes those that will soon be wanted.

use ebbtide_energy::{Duration, Time};

use super::pass::Pass;
use super::{Decision, Scheduler};
use crate::backfill::Reservation;
use crate::state::layout::ClassId;
use crate::state::nodes::{Kind, Nodes, Power};
use crate::state::transaction::Transaction;
use crate::{NodeRange, NodeSet};

/// How often it is asked whether a spare node is still wanted.
const SPARES_REVIEWED: Duration = Duration::from_seconds(300);

impl Pass<'_> {
    pub(super) fn switch_nodes(&mut self) {
        let (
            now,
            Scheduler {
                idle_timers: Some(timers),
                nodes,
                ..
            },
        ) = (self.now, &mut *self.scheduler)
        else {
            return;
        };
        let mut expired = timers.take_expired(now, nodes);
        if let Some(in_the_way) = self.idle_nodes_in_the_way() {
            expired.extend(in_the_way.ranges());
        } else if !self.scheduler.spares.is_empty() {
            expired = self.keep_spares(expired);
        }
        let Scheduler {
            idle_timers: Some(timers),
            nodes,
            changes,
            limiter,
            ..
        } = self.scheduler
        else {
            return;
        };
        let mut transaction = Transaction::begin(nodes, changes);
        timers
            .let_go(now, expired)
            .into_iter()
            .for_each(|range| transaction.switch_off(range));
        transaction.commit();
        self.decisions.extend(
            changes
                .iter()
                .map(|change| Decision::PowerOff(change.nodes)),
        );
        // What they drew is now free for a job.
        if let Some(limiter) = limiter
            && !changes.is_empty()
        {
            limiter.review = now;
        }
    }

    /// The idle nodes that must go off at once, because they alone break the cap or keep a job from
    /// starting.
    fn idle_nodes_in_the_way(&self) -> Option<NodeSet> {
        let Scheduler { nodes, limiter, .. } = &*self.scheduler;
        let now = self.now;
        let due = limiter
            .as_ref()?
            .earmark
            .as_ref()
            .filter(|earmark| earmark.during.start <= now);
        if due.is_none() && limiter.as_ref()?.bears(nodes, now, Duration::ZERO) {
            return None;
        }
        let idle =
            (0..nodes.layout.classes.len()).flat_map(|class| unused(nodes, class, Power::On));
        Some(
            idle.collect::<NodeSet>()
                .without(due.map_or(&NodeSet::EMPTY, |earmark| &earmark.nodes)),
        )
    }

    /// Wakes nodes for reservations, and returns those of `expired` that are not wanted as spares.
    fn keep_spares(&mut self, expired: Vec<NodeRange>) -> Vec<NodeRange> {
        let now = self.now;
        let mut expired = NodeSet::from_iter(expired);
        let reserved = self.soon_reserved();
        for (class, reserved) in reserved.into_iter().enumerate() {
            let Scheduler {
                idle_timers: Some(timers),
                nodes,
                spares,
                ..
            } = self.scheduler
            else {
                continue;
            };
            let [on, booting, off] = [Power::On, Power::Booting, Power::Off]
                .map(|power| NodeSet::from_iter(unused(nodes, class, power)));
            spares[class].count(now, on.count() + booting.count() + off.count());
            let wanted = spares[class].wanted().max(reserved);
            let staying = on.without(&expired);
            let kept = on
                .without(&staying)
                .lowest(wanted.saturating_sub(staying.count() + booting.count()));
            kept.ranges()
                .iter()
                .for_each(|&range| timers.expire_at(now + SPARES_REVIEWED, range));
            expired = expired.without(&kept);
            // Booting nodes only to have them spare costs more than it saves.
            self.wake(off.lowest(reserved.saturating_sub(on.count() + booting.count())));
        }
        expired.ranges().to_vec()
    }

    /// For each class, how many nodes a blocked job may take whose reservation is due by the time
    /// that they are up.
    fn soon_reserved(&mut self) -> Vec<u32> {
        let layout = self.scheduler.nodes.layout.clone();
        let mut reserved = vec![0; layout.classes.len()];
        let mut next = Time::NEVER;
        for pool in 0..layout.pools.len() {
            let view = self.view(pool);
            let Some(job) = view
                .pool
                .blocked
                .and_then(|id| self.scheduler.jobs.get(&id)?.ticket)
            else {
                continue;
            };
            let due = Reservation::time_of(&view, job);
            let shape = &view.pool.shapes[job.shape];
            for (id, class) in layout
                .classes
                .iter()
                .enumerate()
                .filter(|(_, class)| shape.suits(class))
            {
                let wake_at = due - class.group.boot;
                let each = shape.room(class, &class.vacant);
                if wake_at > self.now {
                    next = next.min(wake_at);
                } else if due > self.now && each > 0 {
                    reserved[id] = job.tasks.div_ceil(each);
                }
            }
        }
        self.scheduler.next_wake_ahead = next;
        reserved
    }

    /// Boots nodes for no job in particular, unless that would break the cap or take what it keeps
    /// for a job.
    fn wake(&mut self, asleep: NodeSet) {
        let Scheduler {
            nodes,
            changes,
            limiter,
            ..
        } = self.scheduler;
        let mut transaction = Transaction::begin(nodes, changes);
        transaction.update_all(asleep.ranges(), |kind, _| kind.power = Power::Booting);
        let now = self.now;
        if !asleep.is_empty()
            && limiter.as_ref().is_none_or(|limiter| {
                limiter.earmark.is_none() && limiter.bears(transaction.nodes(), now, Duration::HOUR)
            })
        {
            transaction.commit();
            self.decisions
                .extend(changes.iter().map(|change| Decision::PowerOn(change.nodes)));
        }
    }
}

fn unused(nodes: &Nodes, class: ClassId, power: Power) -> impl Iterator<Item = NodeRange> {
    let is_unused = move |kind: &Kind| {
        let class = nodes.class(kind);
        kind.power == power && kind.space == class.vacant && !kind.has_leavers && !class.is_closed
    };
    nodes
        .kinds_in(class)
        .filter(move |(kind, _)| is_unused(kind))
        .flat_map(|(_, members)| members.ranges())
        .copied()
}
