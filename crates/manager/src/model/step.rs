//! A step: the batch script, a site's hook, or what one `srun` starts.

use ebbtide_energy::{Duration, Time};

use super::run::{Exit, State};
use super::spec::{Payload, Setting, Shape};

#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, PartialOrd, Ord, Hash)]
pub struct StepKey {
    pub job: u64,
    pub run: u32,
    /// They count from 0, but for the three below.
    pub step: u32,
}

impl StepKey {
    pub const BATCH: u32 = u32::MAX;
    pub const PROLOG: u32 = u32::MAX - 1;
    pub const EPILOG: u32 = u32::MAX - 2;

    /// Whether it is the site's prolog or epilog, which no listing shows.
    pub fn is_hook(self) -> bool {
        [StepKey::PROLOG, StepKey::EPILOG].contains(&self.step)
    }
}

#[derive(Clone, Debug, Default, PartialEq)]
pub struct Step {
    pub key: StepKey,
    pub name: String,
    pub nonce: Option<u64>,
    pub state: State,
    pub started: Time,
    pub ended: Option<Time>,
    pub parts: Vec<Part>,
    /// Set once it has been told to stop.
    pub stopping: Option<State>,
    pub exit: Option<Exit>,
    pub note: Option<String>,
    pub cpu_time: Duration,
    /// The part of that which was in the kernel.
    pub system_time: Duration,
    pub max_rss: u64,
    /// Kept until it ends, and never listed. The batch step has none.
    pub request: Option<Box<StepRequest>>,
}

/// A step's tasks on one node.
#[derive(Clone, Debug, Default, PartialEq)]
pub struct Part {
    pub node: String,
    pub tasks: u32,
    pub cpus: u32,
    pub gpus: Vec<u32>,
    pub ended: bool,
    /// Of its tasks. Without any, they follow those of the part before.
    pub ranks: Vec<u32>,
    /// Of a step with several programs.
    pub component: u32,
}

#[derive(Clone, Debug, Default, PartialEq)]
pub struct StepRequest {
    pub job: u64,
    /// The run of the job that asks, if a job does.
    pub run: Option<u32>,
    pub nonce: Option<u64>,
    pub name: String,
    pub shape: Shape,
    /// What `srun`'s variables say of its size. Those that differ from the job's count as options.
    pub inherited: Option<Shape>,
    /// Those of a heterogeneous job on whose nodes it runs. Empty for the first.
    pub components: Vec<u32>,
    pub setting: Setting,
    pub payload: Payload,
    pub limit: Option<Duration>,
    /// Whether it may use the cores of other steps.
    pub overlap: bool,
    /// Whether it has asked for just its own cores, and so is told of no others.
    pub is_exact: bool,
    pub kill_on_bad_exit: bool,
    /// Set if the first task gets a terminal.
    pub terminal: Option<Window>,
    /// Of the machine on which `srun` runs, unless that is the controller's.
    pub launch_address: Option<String>,
    /// For `srun a : b`, the components after the first. Each has nodes of its own.
    pub others: Vec<StepComponent>,
    pub spread: Spread,
}

#[derive(Clone, Debug, Default, PartialEq)]
pub struct StepComponent {
    pub shape: Shape,
    pub components: Vec<u32>,
}

/// How a step's ranks go over its nodes. By default each node has one block of them.
#[derive(Clone, Copy, Debug, Default, PartialEq)]
pub struct Spread {
    /// They are dealt to the nodes so many at a time.
    pub plane: Option<u32>,
    /// Whether a node is filled before the next gets any.
    pub packs: bool,
    /// Whether its node list has a name for each rank.
    pub follows_list: bool,
    /// How many of the job's first nodes it leaves out.
    pub skips: u32,
}

#[derive(Clone, Copy, Debug, PartialEq)]
pub struct Window {
    pub rows: u32,
    pub columns: u32,
}

/// How a step has ended on one node.
#[derive(Clone, Debug, Default, PartialEq)]
pub struct StepResult {
    pub key: StepKey,
    /// Of the task that fared worst.
    pub exit: Exit,
    /// Set if the tasks were stopped, and did not end by themselves.
    pub stopped_for: Option<State>,
    pub out_of_memory: bool,
    /// Why the tasks could not start, or what became of their supervisor.
    pub failure: Option<String>,
    /// Whether the next job would fail there in the same way.
    pub is_node_at_fault: bool,
    /// Whether its journal is damaged, so that it may well have done its work.
    pub is_unknown: bool,
    /// By the controller's clock.
    pub ended: Option<Time>,
    pub cpu_time: Duration,
    pub system_time: Duration,
    pub max_rss: u64,
    /// The end of what a hook has printed.
    pub output: String,
}

impl Step {
    /// As anyone may see it.
    pub fn without_request(&self) -> Step {
        Step {
            request: None,
            ..self.clone()
        }
    }

    /// The position of its part on the node, unless that has ended.
    pub(crate) fn live_part_on(&self, node: &str) -> Option<usize> {
        self.parts
            .iter()
            .position(|part| part.node == node && !part.ended)
    }

    /// Adds one node's CPU time and memory.
    pub(crate) fn count_usage(&mut self, result: &StepResult) {
        self.cpu_time = self.cpu_time + result.cpu_time;
        self.system_time = self.system_time + result.system_time;
        self.max_rss = self.max_rss.max(result.max_rss);
    }

    /// Takes in the result of one node's part.
    pub(crate) fn absorb(&mut self, part: usize, result: &StepResult) {
        let exit = self.exit.unwrap_or_default().worst(result.exit);
        self.parts[part].ended = true;
        self.exit = Some(exit);
        self.count_usage(result);
        if self.note.is_none() {
            self.note.clone_from(&result.failure);
        }
        // The first part to fare badly says why. The others may only have been stopped for it.
        if self.state == State::Running {
            self.state = match result.stopped_for {
                Some(State::NodeFail) => State::NodeFail,
                Some(_) => State::Cancelled,
                None if result.out_of_memory => State::OutOfMemory,
                None if exit.signal != 0 => State::Cancelled,
                None if exit.code != 0 => State::Failed,
                None => State::Running,
            };
        }
    }

    /// Ends the step, whose last part has this result.
    pub(crate) fn conclude(&mut self, now: Time, last: &StepResult) {
        self.ended = Some(last.end_between(self.started, now));
        if self.state == State::Running {
            self.state = State::Completed;
        }
        self.request = None;
    }
}

impl StepRequest {
    pub(crate) fn shape_of(&self, part: &Part) -> &Shape {
        let other = part.component.checked_sub(1);
        other.map_or(&self.shape, |own| &self.others[own as usize].shape)
    }
}

impl StepResult {
    /// Of a step that its node has failed.
    pub(crate) fn lost(key: StepKey, failure: &str) -> StepResult {
        StepResult {
            key,
            stopped_for: Some(State::NodeFail),
            failure: Some(failure.into()),
            ..StepResult::default()
        }
    }

    /// The node says how long it ran while the controller was away, within reason.
    pub(crate) fn end_between(&self, started: Time, now: Time) -> Time {
        self.ended
            .map_or(now, |ended| ended.clamp(started.min(now), now))
    }

    /// Of a script that has ended by itself.
    pub(crate) fn outcome(&self) -> State {
        match self.exit.status() {
            _ if self.out_of_memory => State::OutOfMemory,
            0 => State::Completed,
            _ => State::Failed,
        }
    }
}
