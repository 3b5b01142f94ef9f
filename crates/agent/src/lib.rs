//! The agent of one machine. It dials the controller, starts supervisors, and lets commands in.
//!
//! It keeps nothing that matters in memory: a new agent finds its steps by their journals.

#![cfg(target_os = "linux")]

mod cgroups;
mod device_filter;
mod event;
mod freezer;
mod gpus;
mod hardware;
mod health;
mod helper;
mod join;
mod journal;
mod keeper;
mod link;
mod logins;
mod meter;
pub mod mpi;
mod processors;
mod speeds;
mod steps;
pub mod supervisor;
mod tenants;
pub mod wrapper;

use std::path::PathBuf;
use std::time::Duration;

use anyhow::{Result, ensure};
use ebbtide_protocol::gateway;
use ebbtide_protocol::messages::{
    Hardware, Hello, Order, Report, StepResult, Welcome, order, report,
};
use ebbtide_protocol::state_dir::StateDir;
use tokio::signal::unix::{SignalKind, signal};
use tokio::sync::mpsc;
use tokio::task::JoinSet;

use event::Event;
use meter::Meter;
use speeds::Speeds;
use steps::Steps;

pub use cgroups::claim_unified;
pub use hardware::Machine;
pub use helper::follow_speeds;
pub use join::{Membership, enrol, has_joined, joined_name};
pub use keeper::keep_jobs;
pub use logins::admit;

/// How often energy and logins are looked at.
const TICK: Duration = Duration::from_secs(5);
/// The same for energy, around one of the grid's events.
const QUICK_TICK: Duration = Duration::from_secs(1);
/// How often the controller is told the time here.
const CLOCK_TICK: Duration = Duration::from_secs(60);

/// How to run an agent.
#[derive(Clone, Debug, Default)]
pub struct Options {
    /// Its own state directory.
    pub state: PathBuf,
    /// The host and port of each controller, with commas between them. They are remembered.
    pub controller: Option<String>,
    /// From `ebbtide token`. It is needed only once.
    pub token: Option<String>,
    /// The name to join under, in place of the host's.
    pub name: Option<String>,
    /// Whether to join without resources.
    pub login: bool,
    /// Whether it is one of several nodes that this machine pretends to be. Then the machine's
    /// GPUs, meters and logins are not its own.
    pub emulated: bool,
}

/// Runs until SIGTERM or SIGINT, which leave its jobs running, or SIGUSR1, which stops them to be
/// requeued.
pub fn run(options: &Options) -> Result<()> {
    ensure!(
        !options.state.join("controller").exists(),
        "{} is a controller's directory; give the agent its own",
        options.state.display()
    );
    ebbtide_host::processes::keep_descriptors_from_children()?;
    let directory = StateDir::open(&options.state, "agent")?;
    ebbtide_host::block_on(async {
        let stop = ebbtide_host::termination()?;
        let mut stop_jobs = signal(SignalKind::user_defined1())?;
        let machine = if options.emulated {
            Machine::default()
        } else {
            Machine::detect()
        };
        let speeds = Speeds::open(&machine, &directory.path);
        let (events, inbox) = mpsc::unbounded_channel();
        let serve = async {
            let hardware = if options.login {
                Hardware::default()
            } else {
                machine.hardware()
            };
            let membership = join::resume_or_join(&directory, options, hardware).await?;
            directory.link_commands()?;
            let steps = Steps::find(
                &directory,
                &membership.name,
                options.emulated,
                events.clone(),
            )?;
            let controllers = membership.dial()?;
            let leader = link::Leader(tokio::sync::watch::Sender::new(controllers[0].clone()));
            let commands = gateway::serve(&directory.path, leader.clone())?;
            logins::listen(
                &directory.path,
                &membership.name,
                leader.clone(),
                events.clone(),
            )?;
            let incarnation = join::incarnation(&directory)?;
            let meter = Meter::new(&machine);
            let mut agent = Agent {
                options,
                machine: &machine,
                incarnation,
                steps,
                meter,
                speeds,
                reads_often: false,
                reports: None,
                welcome: None,
                has_logins: false,
                name: &membership.name,
                health_checks: JoinSet::new(),
                events,
            };
            let linked = link::maintain(controllers, leader, agent.events.clone());
            let mut inbox = inbox;
            let outcome = tokio::select! {
                outcome = commands => return outcome,
                // The controller has given up the jobs of a node that it turns away.
                outcome = linked => outcome,
                () = agent.serve(&mut inbox) => Ok(()),
                _ = stop_jobs.recv() => Ok(()),
            };
            agent.steps.stop_all(&mut inbox).await;
            outcome
        };
        tokio::select! {
            outcome = serve => outcome,
            () = stop => Ok(()),
        }
    })
}

struct Agent<'a> {
    options: &'a Options,
    machine: &'a Machine,
    incarnation: String,
    steps: Steps,
    meter: Meter<'a>,
    speeds: Speeds<'a>,
    reads_often: bool,
    reports: Option<mpsc::UnboundedSender<Report>>,
    welcome: Option<Welcome>,
    has_logins: bool,
    name: &'a str,
    health_checks: JoinSet<()>,
    events: mpsc::UnboundedSender<Event>,
}

impl Agent<'_> {
    async fn serve(&mut self, inbox: &mut mpsc::UnboundedReceiver<Event>) {
        let mut ticks = tokio::time::interval(TICK);
        ticks.set_missed_tick_behavior(tokio::time::MissedTickBehavior::Delay);
        let mut quick_ticks = tokio::time::interval(QUICK_TICK);
        quick_ticks.set_missed_tick_behavior(tokio::time::MissedTickBehavior::Delay);
        let mut clock_ticks = tokio::time::interval(CLOCK_TICK);
        clock_ticks.set_missed_tick_behavior(tokio::time::MissedTickBehavior::Delay);
        loop {
            tokio::select! {
                _ = clock_ticks.tick() => self.report(report::Kind::Clock(ebbtide_host::now())),
                Some(event) = inbox.recv() => self.handle(event).await,
                _ = ticks.tick() => self.tick(),
                _ = quick_ticks.tick(), if self.reads_often => self.read_meter(),
            }
        }
    }

    async fn handle(&mut self, event: Event) {
        match event {
            Event::Linking(reports) => self.say_hello(reports).await,
            Event::Order(Order { kind: Some(order) }) => self.obey(order),
            Event::Order(_) => {}
            Event::Ended(key) => {
                self.read_meter();
                let result = self.steps.conclude(key);
                result
                    .into_iter()
                    .for_each(|result| self.report_result(result));
            }
            Event::Logins(has_logins) if has_logins != self.has_logins => {
                self.has_logins = has_logins;
                self.report(report::Kind::HasLogins(has_logins));
            }
            Event::Logins(_) => {}
            Event::Login(login) => {
                if let Some(run) = login.decide(self.name, &mut self.steps) {
                    self.report(report::Kind::Tenant(run));
                }
            }
            Event::Health(failure) => self.report(report::Kind::Health(failure)),
        }
    }

    async fn say_hello(&mut self, reports: mpsc::UnboundedSender<Report>) {
        self.reports = Some(reports);
        // Nobody would lift the last link's limits.
        self.speeds.restore();
        self.reads_often = false;
        if self.welcome.is_none() && !self.options.emulated {
            self.has_logins = hardware::has_logins().await;
        }
        self.report(report::Kind::Hello(Hello {
            incarnation: self.incarnation.clone(),
            host: if self.options.emulated {
                String::new()
            } else {
                ebbtide_host::host_name()
            },
            isolation: self.steps.isolation(),
            steps: self.steps.keys(),
            has_logins: self.has_logins,
            anatomy: Some(hardware::anatomy(
                &self.steps.tenants.machine,
                self.options.emulated,
            )),
            tenants: self.steps.tenants.iter().map(|(&key, _)| key).collect(),
        }));
        self.steps
            .results()
            .for_each(|result| self.report_result(result.clone()));
    }

    fn obey(&mut self, order: order::Kind) {
        match order {
            order::Kind::Welcome(welcome) => {
                self.report(report::Kind::Clock(ebbtide_host::now()));
                if self.welcome.as_ref() != Some(&welcome) && !self.options.emulated {
                    tracing::info!(
                        "in the cluster {}, with {}",
                        welcome.cluster,
                        self.steps.isolation()
                    );
                    self.machine
                        .warn_if_short_of(&welcome.hardware.clone().unwrap_or_default());
                }
                self.steps.gpus = gpus::Gpus::of(&self.machine.gpus, &welcome);
                self.steps.cpus = welcome
                    .hardware
                    .as_ref()
                    .map_or(0, |hardware| hardware.cpus);
                let check = welcome.health_check.clone().unwrap_or_default();
                self.health_checks = JoinSet::from_iter([health::watch(
                    check,
                    self.name.into(),
                    self.events.clone(),
                )]);
                self.welcome = Some(welcome);
            }
            order::Kind::Launch(launch) => {
                // What was used before now is not the new job's.
                self.read_meter();
                let failure = self.steps.launch(*launch);
                failure
                    .into_iter()
                    .for_each(|result| self.report_result(result));
            }
            order::Kind::Instruction(instruction) => {
                self.steps.instruct(instruction, self.reports.clone())
            }
            order::Kind::Forget(key) => self.steps.forget(key),
            order::Kind::Vacate(key) => self.steps.vacate(key),
            order::Kind::Settings(settings) => {
                self.reads_often = settings.reads_often;
                if !self.options.emulated {
                    self.speeds.apply(&settings, self.steps.gpus.uuids());
                }
            }
        }
    }

    fn tick(&mut self) {
        self.read_meter();
        if !self.options.emulated
            && self
                .welcome
                .as_ref()
                .is_some_and(|welcome| welcome.reports_logins)
        {
            let events = self.events.clone();
            tokio::spawn(async move {
                events
                    .send(Event::Logins(hardware::has_logins().await))
                    .is_ok()
            });
        }
    }

    fn read_meter(&mut self) {
        if let Some(reading) = self.meter.read(&self.steps.gpus)
            && self.steps.is_busy()
        {
            self.report(report::Kind::Reading(reading));
        }
    }

    fn report_result(&self, mut result: StepResult) {
        if self.incarnation.split(' ').next() == Some(&result.boot) {
            result.age = Some(ebbtide_host::uptime() - result.uptime);
        }
        self.report(report::Kind::Result(result));
    }

    /// What matters of a report that finds no link is in the next hello.
    fn report(&self, kind: report::Kind) {
        if let Some(reports) = &self.reports {
            let _ = reports.send(Report { kind: Some(kind) });
        }
    }
}
