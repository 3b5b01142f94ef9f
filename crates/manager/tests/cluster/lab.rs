//! A manager with all that it needs around it, and short ways to describe jobs.

use std::collections::BTreeSet;
use std::fmt::{Debug, Display};
use std::io::Cursor;

use ebbtide_core::NodeId;
use ebbtide_energy::{Duration, KnownPrices, Time};
use ebbtide_formats::{Source, read_cluster};
use ebbtide_manager::model::{
    Array, ArrayRange, Caller, Exit, Filter, Hardware, Link, Run, Shape, Spec, State, StepKey,
    StepResult, Target,
};
use ebbtide_manager::refusal::Refusal;
use ebbtide_manager::{
    Action, Call, Effect, Failure, Handler, Instruction, Join, JoinToken, Manager, Outage, Site,
    Submit, Update,
};
use ebbtide_site::{Accounting, Stages};
use itertools::Itertools;

use crate::store::Store;

pub(crate) const NODES: &str = "name = 'lab'\n[[nodes]]\nnames = 'n[1-3]'\nresources = { cpu = 4, memory = '8GiB', gpu = 2 }\ngpu_model = 'a100'\n";
pub(crate) const START: Time = Time::from_seconds(1_800_000_000);

pub(crate) struct Lab {
    pub(crate) manager: Manager,
    pub(crate) store: Store,
    /// Who makes the requests.
    pub(crate) caller: Caller,
    /// The steps that are at work, each with its node.
    pub(crate) running: BTreeSet<(NodeId, StepKey)>,
    /// The answers that have come as effects.
    pub(crate) answers: Vec<Effect>,
    linked: BTreeSet<NodeId>,
    /// Those that a node has yet to deliver.
    results: Vec<(NodeId, StepResult)>,
    site: Site,
}

impl Lab {
    /// Three nodes that are in touch, and these further `settings`.
    pub(crate) fn new(settings: &str) -> Lab {
        let text = Cursor::new(format!("{NODES}{settings}"));
        let file = read_cluster(Source::new("cluster.toml", text).unwrap()).unwrap();
        let stages = Stages::live(&file);
        let site = Site::new(file, stages, "head".into()).unwrap();
        let store = Store::default();
        let mut lab = Lab {
            manager: recover(START, &site, &store),
            store,
            caller: user("root"),
            running: BTreeSet::new(),
            answers: Vec::new(),
            linked: BTreeSet::new(),
            results: Vec::new(),
            site,
        };
        for name in ["n1", "n2", "n3"] {
            lab.join(name, Hardware::default());
        }
        lab
    }

    pub(crate) fn now(&self) -> Time {
        self.manager.views().now()
    }

    /// One event in a batch of its own, and all that follows from it at that instant.
    pub(crate) fn handle<T>(&mut self, event: impl FnOnce(Handler, &Caller) -> T) -> T {
        let answer = event(self.manager.handler(&self.store), &self.caller);
        loop {
            self.manager.handler(&self.store).conclude();
            self.manager.take_changes(|change| self.store.save(change));
            for effect in self.manager.take_effects() {
                self.carry_out(effect);
            }
            let results = self
                .results
                .extract_if(.., |(node, _)| self.linked.contains(node))
                .collect_vec();
            if results.is_empty() && self.manager.next_wake_up() > self.now() {
                return answer;
            }
            for (node, result) in results {
                self.manager.handler(&self.store).step_ended(node, &result);
            }
        }
    }

    pub(crate) fn wait(&mut self, duration: Duration) {
        let until = self.now() + duration;
        while self.now() < until {
            self.manager.advance(self.manager.next_wake_up().min(until));
            self.handle(|_, _| ());
        }
    }

    /// A new manager takes over from the store alone.
    pub(crate) fn restart(&mut self) {
        self.manager = recover(self.now(), &self.site, &self.store);
        for node in self.linked.clone() {
            self.hello(node, "boot 1");
        }
        self.handle(|_, _| ());
    }

    pub(crate) fn join(&mut self, name: &str, hardware: Hardware) {
        let request = Join {
            name: name.into(),
            hardware,
            fingerprint: name.into(),
            token: JoinToken::ForAnyNode,
        };
        self.handle(|handler, _| handler.join(request)).unwrap();
        self.link(self.manager.views().site().node(name).unwrap());
    }

    pub(crate) fn link(&mut self, node: NodeId) {
        self.hello(node, "boot 1");
        self.handle(|_, _| ());
    }

    /// What runs there goes on.
    pub(crate) fn cut_off(&mut self, node: NodeId) {
        self.linked.remove(&node);
        self.handle(|handler, _| handler.unlink(node));
    }

    pub(crate) fn reboot(&mut self, node: NodeId) {
        self.running.retain(|&(other, _)| other != node);
        self.hello(node, "reboot 1");
        self.handle(|_, _| ());
    }

    pub(crate) fn try_submit(&mut self, spec: Spec) -> Result<u64, Refusal> {
        let request = Submit {
            spec,
            ..Submit::default()
        };
        Ok(self
            .handle(|handler, caller| handler.submit(caller, request))?
            .job
            .unwrap())
    }

    pub(crate) fn submit(&mut self, spec: Spec) -> u64 {
        self.try_submit(spec).unwrap()
    }

    /// The job's script ends by itself.
    pub(crate) fn finish(&mut self, job: u64, code: i32) {
        let is_script =
            |(_, key): &&(NodeId, StepKey)| (key.job, key.step) == (job, StepKey::BATCH);
        let (node, key) = *self.running.iter().find(is_script).expect("it runs");
        self.running.remove(&(node, key));
        let exit = Exit { code, signal: 0 };
        let ended = Some(self.now());
        self.results.push((
            node,
            StepResult {
                key,
                exit,
                ended,
                ..StepResult::default()
            },
        ));
        self.handle(|_, _| ());
    }

    pub(crate) fn try_control(&mut self, action: Action, job: u64) -> Result<(), Refusal> {
        let filter = Filter {
            targets: vec![Target::job(job)],
            ..Filter::default()
        };
        self.handle(|handler, caller| handler.control(Call(0), caller, action, &filter));
        let answer = self
            .answers
            .extract_if(.., |own| matches!(own, Effect::Controlled(..)))
            .next();
        let Some(Effect::Controlled(_, failures)) = answer else {
            panic!("there is no answer");
        };
        failures
            .into_iter()
            .next()
            .map_or(Ok(()), |failure| Err(failure.cause))
    }

    pub(crate) fn control(&mut self, action: Action, job: u64) {
        self.try_control(action, job).unwrap();
    }

    pub(crate) fn update(
        &mut self,
        job: u64,
        change: impl FnOnce(&mut Spec),
    ) -> Result<(), Failure> {
        let mut spec = self.spec(job);
        change(&mut spec);
        let request = Update {
            target: Target::job(job),
            spec: Some(spec),
            limit: None,
        };
        self.handle(|handler, caller| handler.update(caller, request))
    }

    pub(crate) fn set_limit(&mut self, job: u64, limit: Option<Duration>) -> Result<(), Failure> {
        let request = Update {
            target: Target::job(job),
            spec: None,
            limit: Some(limit),
        };
        self.handle(|handler, caller| handler.update(caller, request))
    }

    pub(crate) fn sacctmgr(&mut self, change: impl FnOnce(&mut Accounting)) -> Result<(), Refusal> {
        let mut accounting = self.manager.views().accounting().clone();
        change(&mut accounting);
        self.handle(|handler, caller| handler.set_accounting(caller, accounting, &[]))
            .map(drop)
    }

    /// For each job that has not ended, its reason if it has one, and otherwise its state.
    pub(crate) fn queue(&self) -> Vec<String> {
        let everything = Filter::default();
        let rows = self
            .manager
            .views()
            .jobs(&everything, 0)
            .filter_map(|(_, row)| row);
        let live = rows.filter(|row| !row.state.is_final());
        live.map(|row| {
            row.reason
                .map_or(format!("{:?}", row.state), |reason| reason.to_string())
        })
        .collect()
    }

    /// The state of each of the job's runs, as stored.
    pub(crate) fn history(&self, job: u64) -> Vec<State> {
        let runs = self.store.runs.range((job, 0)..(job + 1, 0));
        runs.map(|(_, run)| run.state).collect()
    }

    /// The job's latest, as stored.
    pub(crate) fn run(&self, job: u64) -> &Run {
        self.store
            .runs
            .range((job, 0)..(job + 1, 0))
            .next_back()
            .unwrap()
            .1
    }

    pub(crate) fn nodes_of(&self, job: u64) -> Vec<&str> {
        self.run(job)
            .shares
            .iter()
            .map(|share| share.node.as_str())
            .collect()
    }

    fn spec(&self, job: u64) -> Spec {
        let filter = Filter {
            targets: vec![Target::job(job)],
            ..Filter::default()
        };
        let mut rows = self.manager.views().jobs(&filter, 0);
        rows.find_map(|(_, row)| row).unwrap().spec.clone()
    }

    fn hello(&mut self, node: NodeId, incarnation: &str) {
        self.linked.insert(node);
        let ended = self
            .results
            .iter()
            .map(|(node, result)| (*node, result.key));
        let own = self
            .running
            .iter()
            .copied()
            .chain(ended)
            .filter(|&(other, _)| other == node);
        let steps = own.map(|(_, key)| key).collect_vec();
        self.manager
            .handler(&self.store)
            .link(node, Link::default(), incarnation, &steps);
    }

    /// An order for a node that is out of reach is lost.
    fn carry_out(&mut self, effect: Effect) {
        match effect {
            Effect::Launch(key, part) => {
                if let Some(launch) = self.manager.views().launch(key, part)
                    && self.linked.contains(&launch.node)
                {
                    self.running.insert((launch.node, key));
                }
            }
            Effect::Instruct(node, key, Instruction::Stop(cause)) => {
                if self.linked.contains(&node) && self.running.remove(&(node, key)) {
                    let stopped_for = Some(cause);
                    self.results.push((
                        node,
                        StepResult {
                            key,
                            stopped_for,
                            ..StepResult::default()
                        },
                    ));
                }
            }
            Effect::Instruct(..) | Effect::Forget(..) | Effect::Vacate(..) => {}
            answer => self.answers.push(answer),
        }
    }
}

fn recover(now: Time, site: &Site, store: &Store) -> Manager {
    Manager::new(
        now,
        site.clone(),
        store.load(),
        Outage::Timed,
        KnownPrices::default(),
    )
    .unwrap()
}

pub(crate) fn user(name: &str) -> Caller {
    let uid = ["root", "ann", "bob"]
        .iter()
        .position(|own| *own == name)
        .unwrap() as u32;
    Caller {
        uid,
        gid: uid,
        name: name.into(),
        is_root: uid == 0,
    }
}

pub(crate) fn minutes(count: i64) -> Duration {
    Duration::MINUTE * count
}

/// One core, and no time limit.
pub(crate) fn job() -> Spec {
    Spec {
        requeue: true,
        ..Spec::default()
    }
}

pub(crate) fn held() -> Spec {
    Spec {
        hold: true,
        ..job()
    }
}

pub(crate) fn timed(limit: i64) -> Spec {
    Spec {
        limit: Some(minutes(limit)),
        ..job()
    }
}

pub(crate) fn shaped(change: impl FnOnce(&mut Shape)) -> Spec {
    let mut spec = job();
    change(&mut spec.shape);
    spec
}

pub(crate) fn tasks(count: u32) -> Spec {
    shaped(|shape| shape.tasks = count)
}

pub(crate) fn on(nodes: &str) -> Spec {
    shaped(|shape| shape.nodelist = nodes.into())
}

pub(crate) fn array(count: u32, throttle: Option<u32>) -> Spec {
    let ranges = vec![ArrayRange {
        first: 1,
        last: count,
        step: 1,
    }];
    Spec {
        array: Some(Array { ranges, throttle }),
        ..job()
    }
}

#[track_caller]
pub(crate) fn assert_refused<T: Debug>(outcome: Result<T, impl Display>, cause: &str) {
    match outcome {
        Ok(answer) => panic!("it was accepted, with {answer:?}"),
        Err(refusal) => assert!(refusal.to_string().contains(cause), "{refusal}"),
    }
}
