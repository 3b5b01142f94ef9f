//! The backfill stage: who may pass a blocked job.

mod conservative;
mod easy;
mod gangs;
mod guard;
mod profile;
mod scouts;
mod timetable;
mod whole_nodes;

use ebbtide_energy::{Duration, Time};

use crate::order::{Head, Leave, OrderStage};
use crate::place::{Starter, View};
use crate::state::State;
use crate::state::lane::Lane;
use crate::state::layout::PoolId;
use crate::state::ticket::Ticket;
use conservative::Plan;
use easy::Shadow;
use guard::{Guard, Unguarded};
use scouts::Scouts;

/// Who may start while an earlier job of the same pool is blocked.
#[derive(
    Clone,
    Copy,
    Debug,
    Default,
    PartialEq,
    Eq,
    strum::Display,
    strum::EnumString,
    strum::VariantNames,
)]
#[strum(serialize_all = "kebab-case")]
pub enum Backfill {
    /// Nobody.
    None,
    /// Any job that fits. A wide job may starve.
    Greedy,
    /// Any job that cannot delay the first blocked job.
    #[default]
    Easy,
    /// Any job that cannot delay any earlier job.
    Conservative,
    /// The same as Slurm does it: an earlier job keeps whole nodes, even if it needs few cores.
    WholeNodes,
}

#[derive(Debug)]
pub(crate) struct BackfillStage {
    rule: Backfill,
    /// For each pool, EASY's shadow reservation from an earlier pass. The pool says whether it is
    /// [still right](crate::state::pool::Pool::keeps_shadow).
    shadows: Vec<Option<Shadow>>,
}

impl BackfillStage {
    pub(crate) fn new(rule: Backfill, state: &State) -> BackfillStage {
        BackfillStage {
            rule,
            shadows: state.pools().iter().map(|_| None).collect(),
        }
    }

    /// Starts the jobs that the rule lets pass the one that is `blocked`.
    pub(crate) fn let_jobs_pass(
        &mut self,
        blocked: Option<Ticket>,
        order: &mut OrderStage,
        starter: &mut Starter,
    ) {
        let pool = starter.pool;
        let view = starter.view();
        // Nobody passes a job that waits by choice.
        let is_by_choice = starter.place.chosen_wait(pool).is_some();
        if is_by_choice || !view.may_any_job_fit() {
            return;
        }
        match (self.rule, blocked) {
            (Backfill::Greedy, _) => start_greedily(order, starter),
            (Backfill::None, _) | (_, None) => {}
            (rule @ (Backfill::Conservative | Backfill::WholeNodes), Some(job)) => {
                let mut plan = Plan::new(&view, &job, rule == Backfill::WholeNodes);
                start_admitted(&mut plan, blocked, order, starter);
            }
            (Backfill::Easy, Some(job)) => {
                let kept = self.shadows[pool].take_if(|_| view.pool.keeps_shadow());
                let mut shadow = Shadow::for_job(&view, job, kept);
                start_admitted(&mut shadow, blocked, order, starter);
                starter.state.watch_shadow(pool, job.rank.id, shadow.time);
                self.shadows[pool] = Some(shadow);
            }
        }
    }

    /// When `job` will fit at the latest.
    pub(crate) fn shadow_time(&self, pool: PoolId, view: &View, job: Ticket) -> Time {
        Shadow::time_of(view, job, self.kept(pool, view))
    }

    /// Whether the shadow reservation that is kept for the pool is what a pass would work out.
    pub(crate) fn is_sound(&self, pool: PoolId, view: &View) -> bool {
        self.kept(pool, view).is_none_or(|kept| kept.is_sound(view))
    }

    fn kept(&self, pool: PoolId, view: &View) -> Option<&Shadow> {
        match view.pool.keeps_shadow() {
            true => self.shadows[pool].as_ref(),
            false => None,
        }
    }
}

fn start_greedily(order: &mut OrderStage, starter: &mut Starter) {
    let Some(gang) = gangs::overdue_gang(order, starter) else {
        return start_admitted(&mut Unguarded, None, order, starter);
    };
    let head = Head {
        since: starter.state.jobs()[&gang.rank.id].submitted,
        job: gang.rank.id,
    };
    start_admitted(&mut gangs::Overtakers(head), None, order, starter);
    // If it has started, the next round sees to the others.
    if starter.view().pool.backlog.contains(&gang) {
        order.keep_room_for(starter.pool, head.job);
        let mut shadow = Shadow::for_job(&starter.view(), gang, None);
        start_admitted(&mut shadow, Some(gang), order, starter);
    }
}

/// Offers `guard` each job that has a chance, in its turn, and starts those that it admits.
fn start_admitted(
    guard: &mut impl Guard,
    blocked: Option<Ticket>,
    order: &mut OrderStage,
    starter: &mut Starter,
) {
    let view = starter.view();
    let has_queues = view.tree().is_some();
    if has_queues && !is_any_turn_of_use(&view, order, guard) {
        return;
    }
    let families = view.pool.backlog.families().filter(|_| !has_queues);
    let mut scouts = families.map(|all| Scouts::new(&view, all, guard, blocked));
    let mut turns = if has_queues {
        // A queue is judged by its first job, even if that one cannot start.
        order.turns_of_all(&view)
    } else if scouts.is_some() {
        order.turns(&view, std::iter::empty())
    } else {
        let lanes = view.fitting_lanes();
        let firsts = lanes.filter_map(|lane| lane.next(None, guard.longest_limit(lane.key.tasks)));
        order.turns(&view, firsts)
    };
    loop {
        if let Some(scouts) = &mut scouts {
            scouts.report(&starter.view(), guard, &mut turns);
        }
        let Some((job, mut longest)) = turns.next(&starter.view()) else {
            return;
        };
        let leave = order.ask_leave(starter.state, starter.pool, &job);
        let view = starter.view();
        let is_blocked = Some(job) == blocked;
        let has_a_chance = leave == Leave::Granted && view.may_fit(&job) && !is_blocked;
        if has_a_chance
            && job.limit <= guard.longest_limit(job.tasks)
            && let Some(allocation) = guard.admit(&view, &job)
        {
            turns.come_back(starter.commit(&job, &allocation));
            order.on_moved(starter.state, job.rank.id);
            if has_queues && !is_any_turn_of_use(&starter.view(), order, guard) {
                return;
            }
        } else if leave == Leave::TooLong {
            longest = job.limit - Duration::MILLISECOND;
        } else if leave == Leave::Granted && (is_blocked && has_queues || guard.pass_over(&job)) {
            // The jobs behind it need their turn, to get a reservation.
        } else if has_a_chance {
            longest = guard.longest_limit_after_refusing(&job);
        } else {
            continue;
        }
        let longest = longest.min(guard.longest_limit(job.tasks));
        turns.continue_lane(&starter.view(), &job, longest);
    }
}

/// Dealing out turns by fair share costs far more than finding that nobody needs one.
fn is_any_turn_of_use(view: &View, order: &OrderStage, guard: &mut impl Guard) -> bool {
    let mut jobs = view.pool.backlog.lanes().map(Lane::shortest);
    jobs.any(|job| order.is_turn_of_use(view, job, || guard.gives_a_chance(view, job)))
}
