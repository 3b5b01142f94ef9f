//! Each node's state, and what runs on it.

mod occupancy;

use std::collections::BTreeSet;
use std::mem;
use std::ops::{Index, IndexMut};

use ebbtide_core::NodeId;
use ebbtide_energy::{Duration, Time};
use rustc_hash::FxHashMap;

use crate::model::{Link, News, NodeRecord, NodeSpeeds, Reading, Service, StepKey};
use crate::site::Site;

pub(crate) struct Node {
    /// It is changed through [`Nodes::edit`].
    pub(crate) record: NodeRecord,
    pub(crate) link: Option<Link>,
    /// Since when it has been on and out of reach.
    pub(crate) silent_since: Time,
    pub(crate) power: Power,
    /// After the command to switch it off has failed, it is left on until then.
    pub(crate) spared_until: Time,
    /// Whether the core waits for it to boot.
    pub(crate) is_wanted: bool,
    /// What the core has been told.
    pub(crate) is_open: bool,
    pub(crate) jobs: BTreeSet<u64>,
    /// The jobs that have a stray here.
    pub(crate) strays: BTreeSet<u64>,
    /// The steps that its agent has been told to stop, because they are not known here, until their
    /// results come.
    pub(crate) unwanted: Vec<StepKey>,
    /// What its agent has been told.
    pub(crate) speeds: NodeSpeeds,
    /// Its last, with when that came.
    pub(crate) reading: Option<(Time, Reading)>,
    /// How far its clock was last ahead of the controller's.
    pub(crate) clock_lead: Option<Duration>,
    gpus: Vec<Gpu>,
}

#[derive(Clone, Copy, Debug, PartialEq)]
pub(crate) enum Power {
    On,
    /// The command to switch it off is running.
    Stopping,
    Off {
        since: Time,
    },
    Booting {
        until: Time,
        is_command_done: bool,
    },
}

/// By the core's ids.
#[derive(Default)]
pub(crate) struct Nodes {
    all: Vec<Node>,
    /// After a restore, those that have yet to say what they run.
    pub(crate) unchecked: BTreeSet<NodeId>,
    /// Those whose service has changed, which the core has yet to hear.
    pub(crate) to_review: Vec<NodeId>,
    /// Those whose devices may have to change their speeds.
    pub(crate) to_set: BTreeSet<NodeId>,
    /// Whether a grid event needs their readings every second.
    pub(crate) reads_often: bool,
    pub(crate) news: Vec<News>,
    unsaved: BTreeSet<NodeId>,
}

impl Node {
    /// Whether somebody works on it, or the controller does.
    pub(crate) fn is_in_use_by_people(&self, site: &Site) -> bool {
        let is_in_use = |link: &Link| link.has_logins || link.host.as_ref() == Some(&site.own_host);
        self.link.as_ref().is_some_and(is_in_use)
    }
}

impl Nodes {
    /// For the site's next node.
    pub(crate) fn push(&mut self, now: Time, record: NodeRecord, site: &Site) {
        let id = self.all.len() as NodeId;
        let hardware = site.hardware(id);
        if record.is_unchecked && hardware.cpus > 0 {
            self.unchecked.insert(id);
        }
        self.all.push(Node {
            link: None,
            silent_since: now,
            power: if record.is_off {
                Power::Off { since: now }
            } else {
                Power::On
            },
            spared_until: now,
            is_wanted: false,
            is_open: true,
            jobs: BTreeSet::new(),
            strays: BTreeSet::new(),
            unwanted: Vec::new(),
            speeds: NodeSpeeds::default(),
            reading: None,
            clock_lead: None,
            gpus: vec![Gpu::default(); hardware.gpus as usize],
            record,
        });
    }

    pub(crate) fn iter(&self) -> impl Iterator<Item = (NodeId, &Node)> {
        (0..).zip(&self.all)
    }

    /// It will be saved with this batch.
    pub(crate) fn edit(&mut self, id: NodeId) -> &mut NodeRecord {
        self.unsaved.insert(id);
        &mut self[id].record
    }

    pub(crate) fn take_unsaved(&mut self) -> impl Iterator<Item = &NodeRecord> {
        let ids = mem::take(&mut self.unsaved).into_iter();
        ids.map(|id| &self[id].record)
    }

    pub(crate) fn set_service(
        &mut self,
        now: Time,
        id: NodeId,
        service: Service,
        reason: &str,
        by: &str,
    ) {
        let record = self.edit(id);
        let has_changed = (record.service, record.reason.as_str()) != (service, reason);
        record.service = service;
        record.reason = reason.into();
        record.reason_by = by.into();
        record.reason_at = Some(now);
        if has_changed {
            let news = News::Service(record.clone().into());
            self.news.push(news);
        }
        self.to_review.push(id);
    }

    pub(crate) fn set_power(&mut self, id: NodeId, power: Power) {
        let before = mem::replace(&mut self[id].power, power);
        self.edit(id).is_off = power != Power::On;
        if mem::discriminant(&before) != mem::discriminant(&power) {
            let state = match power {
                Power::On => "on",
                Power::Stopping => "going off",
                Power::Off { .. } => "off",
                Power::Booting { .. } => "booting",
            };
            self.announce(id, state);
        }
    }

    pub(crate) fn announce(&mut self, id: NodeId, state: &'static str) {
        let news = News::Node(self[id].record.name.clone(), state);
        self.news.push(news);
    }

    /// Gives each node the id that it has in `site`, and returns the new ones. None that is gone or
    /// has fewer GPUs may have a job.
    pub(crate) fn renumber(
        &mut self,
        now: Time,
        site: &Site,
        mut record_of: impl FnMut(&str) -> NodeRecord,
    ) -> Vec<NodeId> {
        let old = mem::take(&mut self.all);
        let new_id = |id: NodeId| site.node(&old[id as usize].record.name);
        for ids in [&mut self.unchecked, &mut self.to_set, &mut self.unsaved] {
            *ids = ids.iter().copied().filter_map(new_id).collect();
        }
        self.to_review = site.node_ids().collect();
        let named = old.into_iter().map(|node| (node.record.name.clone(), node));
        let mut old: FxHashMap<String, Node> = named.collect();
        let mut added = Vec::new();
        for id in site.node_ids() {
            if let Some(mut node) = old.remove(site.name(id)) {
                node.gpus
                    .resize(site.hardware(id).gpus as usize, Gpu::default());
                self.all.push(node);
            } else {
                self.push(now, record_of(site.name(id)), site);
                added.push(id);
            }
        }
        added
    }

    pub(crate) fn is_kept_on(&self, now: Time, id: NodeId, site: &Site) -> bool {
        let node = &self[id];
        site.operation(id).keep_on
            || node.record.name == site.own_host
            || node.is_in_use_by_people(site)
            || now < node.spared_until
    }

    /// The jobs that have a share of any node, in order.
    pub(crate) fn active_jobs(&self) -> BTreeSet<u64> {
        self.all
            .iter()
            .flat_map(|node| &node.jobs)
            .copied()
            .collect()
    }
}

impl Index<NodeId> for Nodes {
    type Output = Node;

    fn index(&self, id: NodeId) -> &Node {
        &self.all[id as usize]
    }
}

impl IndexMut<NodeId> for Nodes {
    fn index_mut(&mut self, id: NodeId) -> &mut Node {
        &mut self.all[id as usize]
    }
}

#[derive(Clone, Copy, Default)]
pub(super) struct Gpu {
    holders: u32,
    /// The core numbers only the devices that are shared, and in its own way.
    shared_as: Option<u8>,
}
