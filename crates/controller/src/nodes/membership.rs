//! Which machines belong to the cluster, and their links.

use std::sync::RwLock;

use ebbtide_core::NodeId;
use ebbtide_formats::hostlist;
use ebbtide_protocol::authority::fingerprint;
use ebbtide_protocol::messages::node_record::Service;
use ebbtide_protocol::messages::{
    HealthCheck, Hello, JoinRequest, NodeRecord, Order, Welcome, order, report,
};
use rustc_hash::FxHashMap;
use tokio::sync::mpsc::UnboundedSender;
use tonic::Status;

use super::Node;
use crate::{Controller, refusal};

/// The node that each certificate speaks for, by its fingerprint. The server reads it for every
/// call.
#[derive(Default)]
pub(crate) struct Roster(RwLock<FxHashMap<Vec<u8>, String>>);

impl Roster {
    pub(crate) fn node_of(&self, certificate: &[u8]) -> Option<String> {
        self.0
            .read()
            .expect("no thread panics")
            .get(&fingerprint(certificate))
            .cloned()
    }

    pub(crate) fn set(&self, records: impl Iterator<Item = (Vec<u8>, String)>) {
        *self.0.write().expect("no thread panics") = records.collect();
    }

    fn replace(&self, old: &[u8], record: &NodeRecord) {
        let mut names = self.0.write().expect("no thread panics");
        names.remove(old);
        names.insert(record.fingerprint.clone(), record.name.clone());
    }
}

pub(crate) struct Link {
    /// Tells it from the node's earlier links, whose last reports may still arrive.
    pub(crate) number: u64,
    pub(crate) orders: UnboundedSender<Result<Order, Status>>,
    pub(crate) host: String,
    /// The controller's, on this link.
    pub(crate) own_address: String,
    pub(crate) isolation: String,
    pub(crate) has_logins: bool,
}

impl Controller {
    /// Returns the node's certificate.
    pub(crate) fn enrol(&mut self, request: JoinRequest) -> Result<Vec<u8>, Status> {
        let name = &request.node;
        let hardware = request.hardware.unwrap_or_default();
        let fail = |error: anyhow::Error| Status::unavailable(format!("{error:#}"));
        if hostlist::expand(name, 1).ok().as_deref() != Some(std::slice::from_ref(name)) {
            return Err(refusal(
                "a node's name has only letters, digits, `-`, `_` and `.`",
            ));
        }
        let certificate = self
            .surroundings
            .authority
            .certify(name, &request.public_key)
            .map_err(fail)?;
        let known = self.site.node(name);
        let own = fingerprint(&certificate);
        let enrolled = known
            .map(|node| self.nodes[node as usize].record.fingerprint.clone())
            .unwrap_or_default();
        // The reply to an earlier try was lost. A certificate is of no use without its key.
        if enrolled == own {
            return Ok(certificate);
        }
        match self.node_token(&request.secret).map_err(fail)? {
            None => {
                return Err(Status::permission_denied(
                    "the token has been used, or is over a day old",
                ));
            }
            Some(only) if only.is_empty() && !enrolled.is_empty() => {
                return Err(refusal(format!(
                    "{name} has already joined; to replace it, use `ebbtide token {name}`"
                )));
            }
            Some(only) if !only.is_empty() && only != *name => {
                return Err(refusal(format!("the token is for {only}, not for {name}")));
            }
            Some(_)
                if known.is_none() && hardware.cpus > 0 && !self.site.takes_unlisted_nodes() =>
            {
                return Err(refusal(format!(
                    "the cluster file has no node {name}; add it there, or join with --name or --login"
                )));
            }
            Some(_) if hardware.gpus > 64 => return Err(refusal("a node has at most 64 GPUs")),
            Some(_) => self.spend_node_token(&request.secret),
        }
        let id = known.unwrap_or_else(|| {
            self.site.add(name, &hardware);
            let record = NodeRecord {
                name: name.clone(),
                joined_with: Some(hardware.clone()),
                ..NodeRecord::default()
            };
            self.nodes.push(Node::new(record, hardware.gpus, self.now));
            let id = self.nodes.len() as NodeId - 1;
            self.follow_site();
            self.introduce_node(id);
            id
        });
        self.unlink(id);
        let record = &mut self.nodes[id as usize].record;
        record.fingerprint = own;
        self.surroundings.roster.replace(&enrolled, record);
        self.store.put_node(record);
        tracing::info!("{name} has joined");
        Ok(certificate)
    }

    pub(crate) fn link(&mut self, name: &str, link: Link, hello: Hello) {
        let Some(id) = self.site.node(name) else {
            return;
        };
        self.drop_exchanges(id);
        let node = &mut self.nodes[id as usize];
        node.link = Some(link);
        let earlier = std::mem::replace(&mut node.record.incarnation, hello.incarnation.clone());
        let has_restarted = earlier != hello.incarnation;
        if has_restarted {
            self.store.put_node(&node.record);
            if earlier.split(' ').next() == hello.incarnation.split(' ').next() {
                self.follow_lost_journals(id, &hello.steps);
            } else {
                // Its record of a step may not have reached its disk, so what it lacks may have run
                // already.
                self.give_up_jobs(id, "it has been restarted");
                self.amend_strays(id, |_, stray| stray.is_beyond_agent = false);
            }
        }
        if self.nodes[id as usize].record.service() == Service::Lost {
            self.set_service(id, Service::Up, "", "");
        }
        let hooks = &self.site.file.operation.hooks;
        let welcome = Welcome {
            health_check: (self.site.hardware(id).cpus > 0).then(|| HealthCheck {
                words: hooks.health_check.clone(),
                interval: hooks.health_check_every.milliseconds(),
                timeout: hooks.timeout.milliseconds(),
            }),
            cluster: self.site.file.name.clone(),
            hardware: Some(self.site.hardware(id)),
            gpu_devices: self.site.operation(id).gpu_devices.clone(),
            reports_logins: self.site.file.operation.power_commands.is_some(),
        };
        // It must come before any order, and depends on nothing that is yet to be committed.
        self.nodes[id as usize].send(Order {
            kind: Some(order::Kind::Welcome(welcome)),
        });
        self.note_kept_on(id);
        self.reconcile(id, &hello.steps);
        self.notice_link(id, has_restarted);
        self.review_node(id);
    }

    pub(crate) fn hear(&mut self, name: &str, number: u64, report: Option<report::Kind>) {
        let Some(id) = self.site.node(name) else {
            return;
        };
        let Some(link) = self.nodes[id as usize]
            .link
            .as_mut()
            .filter(|link| link.number == number)
        else {
            return;
        };
        match report {
            None => self.unlink(id),
            Some(report::Kind::Hello(_)) => {}
            Some(report::Kind::Result(result)) => self.record_result(id, result),
            Some(report::Kind::Answer(answer)) => self.pass_answer(id, answer),
            Some(report::Kind::Reading(reading)) => self.apportion(id, &reading),
            Some(report::Kind::Health(failure)) => self.note_health(id, &failure),
            Some(report::Kind::HasLogins(has_logins)) => {
                link.has_logins = has_logins;
                self.note_kept_on(id);
                self.review_node(id);
            }
        }
    }

    /// It is stored, since it must be known of a node that is out of reach.
    fn note_kept_on(&mut self, id: NodeId) {
        let node = &mut self.nodes[id as usize];
        let is_kept_on = node
            .link
            .as_ref()
            .is_some_and(|link| link.has_logins || link.host == self.site.own_host);
        if node.record.was_kept_on != is_kept_on {
            node.record.was_kept_on = is_kept_on;
            self.store.put_node(&node.record);
        }
    }

    fn unlink(&mut self, id: NodeId) {
        let node = &mut self.nodes[id as usize];
        if node.link.take().is_some() {
            node.silent_since = self.now;
        }
        self.drop_exchanges(id);
        self.review_node(id);
    }
}
