//! Builds the controller's memory from its store. A restart is the same as a first start.

use std::sync::Arc;

use anyhow::{Result, ensure};
use ebbtide_core::{NodeId, Scheduler};
use ebbtide_feeds::KnownPrices;
use ebbtide_protocol::messages::{Grant, NodeRecord, Spec, Status};
use itertools::Itertools;
use rustc_hash::FxHashMap;

use super::{Shelf, Store, restore};
use crate::accounting::{self as accounts, Books, Directory, overview};
use crate::jobs::{Jobs, ids_of};
use crate::nodes::{Node, arrangements};
use crate::site::Site;
use crate::{Controller, Surroundings, instant};

impl Controller {
    /// The core knows nothing until [`Controller::start_core`].
    pub(crate) fn recover(
        mut site: Site,
        prices: KnownPrices,
        store: Store,
        surroundings: Arc<Surroundings>,
    ) -> Result<Controller> {
        let now = instant(ebbtide_host::now());
        let mut records = FxHashMap::default();
        if let Some(accounting) = store.get(Shelf::Cluster, accounts::RECORD)? {
            site.set_directory(Directory::new(accounting).map_err(anyhow::Error::msg)?);
        }
        for (_, record) in store.all::<NodeRecord>(Shelf::Node)? {
            if let (None, Some(hardware)) = (site.node(&record.name), &record.joined_with) {
                site.add(&record.name, hardware);
            }
            records.insert(record.name.clone(), record);
        }
        // A node that the backup has no record of may have joined since.
        let is_unchecked = restore::has_been_restored(&store)?;
        let node = |(id, name): (NodeId, &String)| {
            let mut record = records.remove(name).unwrap_or_else(|| NodeRecord {
                name: name.clone(),
                is_unchecked,
                ..NodeRecord::default()
            });
            record.is_off &= site.file.operation.power_commands.is_some();
            Node::new(record, site.hardware(id).gpus, now)
        };
        let nodes: Vec<Node> = (0..).zip(&site.names).map(node).collect();
        // Other controllers have a certificate that is no node's.
        let peers = (
            ebbtide_protocol::authority::fingerprint(&surroundings.authority.peer_certificate()?),
            String::new(),
        );
        surroundings.roster.set(
            nodes
                .iter()
                .map(|node| (node.record.fingerprint.clone(), node.record.name.clone()))
                .chain([peers]),
        );
        let mut books = Books::default();
        books.usage.extend(store.all(Shelf::Usage)?);
        let scheduler = Scheduler::new(&site.cluster, site.config(prices.end().is_some()), now);
        let jobs = Jobs::default();
        let mut controller = Controller {
            books,
            arrangements: store
                .get(Shelf::Cluster, arrangements::RECORD)?
                .unwrap_or_default(),
            api_tokens: store
                .all::<Grant>(Shelf::ApiToken)?
                .into_iter()
                .map(|(_, grant)| (grant.digest.clone(), grant))
                .collect(),
            totals: store
                .get(Shelf::Cluster, overview::RECORD)?
                .unwrap_or_default(),
            metered: now,
            unchecked: (0..)
                .zip(&nodes)
                .filter(|(id, node)| node.record.is_unchecked && site.hardware(*id).cpus > 0)
                .map(|(id, _)| id)
                .collect(),
            unrecalled: crate::mirror::load_memory(&store)?,
            sweeps: Default::default(),
            surroundings,
            site,
            prices,
            store,
            scheduler,
            jobs,
            nodes,
            now,
            alarms: Default::default(),
            to_review: Vec::new(),
            watchers: FxHashMap::default(),
            exchanges: Default::default(),
            user_names: FxHashMap::default(),
            effects: Vec::new(),
            stalled: None,
        };
        controller.jobs.next_id = restore::next_id(&controller.store)?
            .max(controller.site.file.operation.first_job_id.into());
        let mut runs = controller.store.current_runs()?.into_iter().peekable();
        for (id, spec) in controller.store.current_submissions()? {
            controller.load(
                id,
                spec,
                runs.peeking_take_while(|run| run.submission == id)
                    .collect(),
                false,
            )?;
        }
        for step in controller
            .store
            .current_steps()?
            .into_iter()
            .filter(|step| step.ended == 0)
        {
            controller.jobs.get_mut(step.key().job).steps.push(step);
        }
        Ok(controller)
    }

    /// Drops every link and every call, and starts again from what has been committed.
    pub(crate) fn reload(self) -> Result<Controller> {
        let site = Site::of(self.site.file, &self.site.folder, self.site.stages)?;
        let mut controller = Controller::recover(site, self.prices, self.store, self.surroundings)?;
        controller.unrecalled = self.unrecalled.or_else(|| Some(self.scheduler.memory()));
        controller.start_core();
        Ok(controller)
    }

    /// Brings a job that has left memory back for a while.
    pub(crate) fn recall(&mut self, job: u64) -> Result<()> {
        if self.jobs.submission(job).is_none()
            && let Some((id, spec)) = self.store.submission_of(job)?
        {
            let runs = self.store.runs(ids_of(id, &spec))?;
            self.load(id, spec, runs, true)?;
        }
        Ok(())
    }

    fn load(&mut self, id: u64, spec: Spec, runs: Vec<Status>, is_recalled: bool) -> Result<()> {
        let ids = ids_of(id, &spec);
        let mut latest = runs
            .into_iter()
            .rev()
            .dedup_by(|one, earlier| one.id == earlier.id)
            .collect_vec();
        latest.reverse();
        ensure!(
            latest.iter().map(|run| run.id).eq(ids.clone()),
            "the controller's state lacks part of job {id}"
        );
        self.jobs.insert(self.now, spec, latest, is_recalled);
        for id in ids {
            self.track_strays(id);
            if self.jobs[id].status.state().is_active() {
                self.reoccupy(id);
            }
        }
        Ok(())
    }
}
