//! Builds the manager from what has been stored. A restart is the same as a first start.

use ebbtide_core::{Memory, Scheduler};
use ebbtide_energy::{Duration, GridRecord, KnownPrices, Time};
use ebbtide_site::{Accounting, Accounts, Directory, Usage};
use itertools::Itertools;
use rustc_hash::FxHashMap;

use crate::clock;
use crate::dispatcher::{Dispatcher, Grid};
use crate::jobs::dependencies::latest_runs;
use crate::meter::Meter;
use crate::model::{Arrangements, NodeRecord, Run, Spec, Step, Totals};
use crate::refusal::Refusal;
use crate::runner::Runner;
use crate::site::Site;

/// What the [changes](crate::Change) so far have left in the store. The default is a new cluster.
#[derive(Clone, Debug, Default)]
#[allow(missing_docs, reason = "each is as a change had it")]
pub struct Stored {
    pub accounting: Accounting,
    pub usage: Vec<(String, Usage)>,
    pub arrangements: Arrangements,
    pub totals: Totals,
    pub memory: Option<Memory>,
    /// In the order of their ids.
    pub events: Vec<GridRecord>,
    pub nodes: Vec<NodeRecord>,
    /// Those that have not been retired, in order.
    pub submissions: Vec<(u64, Spec)>,
    /// Every run of their jobs, in order.
    pub runs: Vec<Run>,
    /// The steps of those that have not ended.
    pub steps: Vec<Step>,
    /// No job has had this id, or a higher one.
    pub next_id: u64,
    /// Whether the store was ever made from a backup.
    pub is_restored: bool,
}

/// What is known of the time since the store was last written.
#[derive(Clone, Copy, Debug, Default, PartialEq)]
pub enum Outage {
    /// The clock has run true.
    #[default]
    Timed,
    /// The clock has been stepped by this much.
    Stepped(Duration),
    /// The clock says that it lasted this long, and nothing vouches for that.
    Doubtful(Duration),
}

pub(crate) fn recover(
    now: Time,
    mut site: Site,
    mut stored: Stored,
    outage: Outage,
    prices: KnownPrices,
) -> Result<Dispatcher, Refusal> {
    site.accounts = Accounts::new(&site.file, Directory::new(stored.accounting)?, stored.usage);
    site.make_queues_of_accounts();
    site.arrangements = stored.arrangements;
    site.add_unlisted_nodes(&stored.nodes);
    let mut runner = Runner {
        now,
        site,
        jobs: Default::default(),
        nodes: Default::default(),
        alarms: Default::default(),
        out: Default::default(),
    };
    load_nodes(&mut runner, stored.nodes, stored.is_restored);
    load_jobs(&mut runner, stored.submissions, stored.runs, stored.steps)?;
    runner.jobs.next_id = stored
        .next_id
        .max(runner.site.file.operation.first_job_id.into())
        .max(1);
    match outage {
        Outage::Timed => {}
        Outage::Stepped(step) => {
            clock::shift_jobs(&mut runner, step);
            stored.memory = stored.memory.map(|memory| memory.later_by(step));
        }
        Outage::Doubtful(length) => clock::distrust(&mut runner, length),
    }

    let site = &runner.site;
    let mut dispatcher = Dispatcher {
        scheduler: Scheduler::new(&site.cluster, site.config(prices.end().is_some()), now),
        unrecalled: stored.memory,
        prices,
        meter: Meter::new(stored.totals, &mut runner),
        grid: Grid::new(now, stored.events),
        unsaved: Default::default(),
        flexible: Default::default(),
        runner,
    };
    dispatcher.start_core();
    Ok(dispatcher)
}

fn load_nodes(runner: &mut Runner, records: Vec<NodeRecord>, is_restored: bool) {
    let mut by_name: FxHashMap<_, _> = records
        .into_iter()
        .map(|own| (own.name.clone(), own))
        .collect();
    for id in runner.site.node_ids() {
        let name = runner.site.name(id);
        // A node that a backup has no record of may have joined since.
        let mut record = by_name.remove(name).unwrap_or_else(|| NodeRecord {
            name: name.into(),
            is_unchecked: is_restored,
            ..NodeRecord::default()
        });
        record.is_off &= runner.site.stages.switches_nodes;
        runner.site.set_anatomy(id, record.anatomy);
        runner.nodes.push(runner.now, record, &runner.site);
    }
}

fn load_jobs(
    runner: &mut Runner,
    submissions: Vec<(u64, Spec)>,
    runs: Vec<Run>,
    steps: Vec<Step>,
) -> Result<(), Refusal> {
    let mut runs = runs.into_iter().peekable();
    for (id, spec) in submissions {
        let own = runs
            .peeking_take_while(|run| run.submission == id)
            .collect();
        let latest = latest_runs(id, &spec, own)?;
        for run in latest.iter().filter(|run| run.state.is_active()) {
            let chosen = run.choice.as_ref().map(|own| spec.as_chosen(own));
            runner
                .nodes
                .reoccupy(run, chosen.as_ref().unwrap_or(&spec), &runner.site);
        }
        let ids = spec.ids(id);
        runner.jobs.insert(runner.now, spec, latest, false);
        ids.for_each(|id| runner.track_strays(id));
    }
    for step in steps.into_iter().filter(|step| step.ended.is_none()) {
        runner.jobs.get_mut(step.key.job).steps.push(step);
    }
    Ok(())
}
