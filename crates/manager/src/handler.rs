//! Every event that changes anything: the requests of commands, and the reports of nodes.

use ebbtide_core::NodeId;
use ebbtide_energy::{Duration, KnownPrices, Target, Time};
use ebbtide_formats::PartitionState;
use ebbtide_site::Accounting;

use crate::dispatcher::Dispatcher;
use crate::meter;
use crate::model::{
    Caller, Exit, Filter, Link, NodeRecord, Reading, Reservation, Service, StepKey, StepRequest,
    StepResult, Transaction,
};
use crate::outbox::{Call, Failure, Lookup};
use crate::refusal::Refusal;
use crate::requests::accounts::{self, AccountsChanged};
use crate::requests::control::{Action, Sweeps};
use crate::requests::events::{self, Announcement};
use crate::requests::join::{self, Join, Joined};
use crate::requests::submit::{self, Submit, Submitted};
use crate::requests::update::{self, Update};
use crate::requests::watch::{self, Watch, Watcher, Watchers, Wish};
use crate::requests::{crontab, reconfigure, require_administrator, reservations};
use crate::site::Site;

/// Takes one event. Its answer must not be given before the batch's changes are on disk.
pub struct Handler<'a> {
    pub(crate) dispatcher: &'a mut Dispatcher,
    pub(crate) watchers: &'a mut Watchers,
    pub(crate) sweeps: &'a mut Sweeps,
    pub(crate) lookup: &'a dyn Lookup,
}

/// The next event must find each job where it belongs.
impl Drop for Handler<'_> {
    fn drop(&mut self) {
        self.dispatcher.review(self.lookup);
    }
}

impl Handler<'_> {
    /// Ends a batch: does what has come due, schedules, and answers those who wait.
    pub fn conclude(self) {
        self.sweeps.go_on(self.dispatcher, self.lookup);
        self.dispatcher.ring_alarms();
        self.watchers
            .call_the_roll(&mut self.dispatcher.runner, self.lookup);
        self.dispatcher.schedule(self.lookup);
        self.watchers
            .answer(&mut self.dispatcher.runner, self.lookup);
    }

    /// `sbatch`, and `salloc` or `srun` outside a job.
    pub fn submit(self, caller: &Caller, request: Submit) -> Result<Submitted, Refusal> {
        submit::submit(self.dispatcher, caller, request, self.lookup)
    }

    /// `scrontab`. An empty text removes the caller's.
    pub fn set_crontab(
        self,
        caller: &Caller,
        text: String,
        entries: Vec<(u32, Submit)>,
    ) -> Result<(), Refusal> {
        crontab::replace(self.dispatcher, caller, text, entries, self.lookup)
    }

    /// `scontrol update` of a job.
    pub fn update(self, caller: &Caller, request: Update) -> Result<(), Failure> {
        let target = request.target;
        let outcome = update::update(self.dispatcher, caller, request, self.lookup);
        outcome.map_err(|cause| Failure { target, cause })
    }

    /// `scancel`, and `scontrol hold` and the like. Many jobs take several batches.
    pub fn control(self, call: Call, caller: &Caller, action: Action, filter: &Filter) {
        self.sweeps
            .begin(self.dispatcher, call, caller, action, filter, self.lookup);
    }

    /// The answer comes when the job or the step has got that far.
    pub fn watch(self, call: Call, caller: &Caller, watch: Watch) {
        self.wait(call, caller, Wish::Progress(watch));
    }

    /// `srun` in a job. The answer comes when the job has room for the step.
    pub fn start_step(self, call: Call, caller: &Caller, request: StepRequest) {
        self.wait(call, caller, Wish::Room(request.into()));
    }

    /// An interactive job's command has ended.
    pub fn finish(self, caller: &Caller, job: u64, exit: Exit) -> Result<(), Refusal> {
        watch::finish(&mut self.dispatcher.runner, caller, job, exit)
    }

    /// `sacctmgr`. `resets` says whose usage goes back to nothing: each like `account/user`,
    /// `account/` or `qos`.
    pub fn set_accounting(
        self,
        caller: &Caller,
        accounting: Accounting,
        resets: &[String],
    ) -> Result<AccountsChanged, Refusal> {
        accounts::set_accounting(self.dispatcher, caller, accounting, resets)
    }

    /// Creates or replaces the one with this id, and returns its name.
    pub fn set_reservation(
        self,
        caller: &Caller,
        reservation: Reservation,
    ) -> Result<String, Refusal> {
        reservations::set_reservation(self.dispatcher, caller, reservation, self.lookup)
    }

    /// One that is not there is no error, since the request may be a repeat.
    pub fn delete_reservation(self, caller: &Caller, id: u64) -> Result<(), Refusal> {
        reservations::delete_reservation(self.dispatcher, caller, id)
    }

    /// Returns the id of the grid's new event.
    pub fn announce(self, caller: &Caller, request: Announcement) -> Result<u64, Refusal> {
        let Announcement { during, target, .. } = &request;
        let aim = match target {
            Target::Limit(watts) => format!("Limit={}kW", watts.0 / 1000.0),
            Target::Cut(share) => format!("Cut={}%", share * 100.0),
        };
        let info = format!("StartTime={} EndTime={} {aim}", during.start, during.end);
        let id = events::announce(self.dispatcher, caller, request)?;
        self.record(caller, "Add Grid Event", format!("event={id}"), info);
        Ok(id)
    }

    /// Calls one off, or ends it now.
    pub fn cancel_event(self, caller: &Caller, id: u64) -> Result<(), Refusal> {
        events::cancel(self.dispatcher, caller, id)?;
        self.record(caller, "Cancel Grid Event", format!("event={id}"), "");
        Ok(())
    }

    /// `scontrol update` of a partition.
    pub fn set_partition(
        self,
        caller: &Caller,
        name: &str,
        state: PartitionState,
    ) -> Result<(), Refusal> {
        reservations::set_partition(self.dispatcher, caller, name, state)?;
        let info = format!("State={}", format!("{state:?}").to_uppercase());
        self.record(
            caller,
            "Modify Partition",
            format!("partition={name}"),
            info,
        );
        Ok(())
    }

    /// `scontrol update` of the nodes of a host list.
    pub fn set_nodes(
        self,
        caller: &Caller,
        list: &str,
        service: Service,
        reason: &str,
    ) -> Result<(), Refusal> {
        let site = &self.dispatcher.runner.site;
        require_administrator(caller, site, "change a node")?;
        for node in site.nodes(list)?.nodes() {
            self.dispatcher
                .fleet()
                .set_service(node, service, reason, &caller.name);
        }
        self.dispatcher.flexible.note_room();
        let info = format!("State={} Reason={reason}", service.name());
        self.record(caller, "Modify Nodes", format!("nodes={list}"), info);
        Ok(())
    }

    /// The cluster file has changed, and nodes may have other ids after this. So it must be the
    /// first event of its batch. `stored` has the record of every node that there has been.
    pub fn reconfigure(
        self,
        site: Site,
        stored: Vec<NodeRecord>,
        prices: KnownPrices,
    ) -> Result<(), Refusal> {
        reconfigure::reconfigure(self.dispatcher, site, stored, prices)
    }

    /// A machine asks to be a node.
    pub fn join(self, request: Join) -> Result<Joined, Refusal> {
        join::join(self.dispatcher, request)
    }

    /// The node's agent has connected. `steps` are all that it has not been told to forget.
    pub fn link(self, node: NodeId, link: Link, incarnation: &str, steps: &[StepKey]) {
        self.dispatcher.fleet().link(node, link, incarnation, steps);
        self.dispatcher.flexible.note_room();
    }

    /// The node keeps cores or files for this run.
    pub fn has_tenant(self, node: NodeId, run: StepKey) {
        self.dispatcher.runner.check_tenant(node, run);
    }

    /// Its link has ended.
    pub fn unlink(self, node: NodeId) {
        self.dispatcher.runner.forget_speeds(node);
        self.dispatcher.fleet().unlink(node);
    }

    /// A step has ended on the node.
    pub fn step_ended(self, node: NodeId, result: &StepResult) {
        self.dispatcher
            .runner
            .record_result(node, result, self.lookup);
    }

    /// The node has read its meters.
    pub fn metered(self, node: NodeId, reading: &Reading) {
        let runner = &mut self.dispatcher.runner;
        meter::apportion(runner, node, reading);
        if reading.duration > Duration::ZERO {
            runner.nodes[node].reading = Some((runner.now, reading.clone()));
        }
    }

    /// The node's clock has just shown this.
    pub fn read_clock(self, node: NodeId, time: Time) {
        let runner = &mut self.dispatcher.runner;
        runner.nodes[node].clock_lead = Some(time - runner.now);
    }

    /// The site's health check has passed on the node, or failed as the text says.
    pub fn checked_health(self, node: NodeId, failure: Option<&str>) {
        self.dispatcher.fleet().note_health(node, failure);
    }

    /// Whether anyone is logged in to the node.
    pub fn logins_changed(self, node: NodeId, has_logins: bool) {
        self.dispatcher.fleet().set_logins(node, has_logins);
    }

    /// The command of an [`Effect::Switch`](crate::Effect::Switch) has ended, or failed as the text
    /// says.
    pub fn switched(self, node: NodeId, on: bool, failure: Option<&str>) {
        self.dispatcher.fleet().switched(node, on, failure);
    }

    fn record(self, caller: &Caller, action: &str, subject: String, info: impl ToString) {
        let transaction = Transaction::new(&caller.name, action, subject, info);
        self.dispatcher.runner.out.record(transaction);
    }

    fn wait(self, call: Call, caller: &Caller, wish: Wish) {
        let watcher = Watcher {
            call,
            caller: caller.clone(),
            wish,
        };
        self.watchers
            .add(&mut self.dispatcher.runner, watcher, self.lookup);
    }
}
