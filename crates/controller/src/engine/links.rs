//! Sends orders to the nodes that are in touch. One that finds no link is worked out again when
//! there is one.

use std::net::IpAddr;

use anyhow::Result;
use ebbtide_core::NodeId;
use ebbtide_energy::SpeedCurve;
use ebbtide_manager::model::{DeviceSpeed, NodeSpeeds, StepKey};
use ebbtide_manager::views::Views;
use ebbtide_manager::{Instruction, Site};
use ebbtide_protocol::exchange_tree;
use ebbtide_protocol::messages::{self as wire, Reply, instruction, order};
use rustc_hash::FxHashMap;
use tonic::Status;

use crate::shared::{Connection, Responder};
use crate::store::Store;
use crate::wire::Wire;

#[derive(Default)]
pub(super) struct Links {
    by_node: FxHashMap<NodeId, Link>,
    last_exchange: u64,
    /// They must not overtake the launches of this batch.
    unsent_exchanges: Vec<(NodeId, wire::Instruction)>,
    /// Where each node was last seen.
    addresses: FxHashMap<NodeId, IpAddr>,
}

struct Link {
    connection: Connection,
    /// Those that the node has yet to answer. If the link ends first, their callers ask again.
    exchanges: FxHashMap<u64, Responder>,
}

impl Links {
    pub(super) fn open(&mut self, site: &Site, node: NodeId, connection: Connection) {
        self.addresses
            .extend(connection.address.map(|own| (node, own)));
        self.by_node.insert(
            node,
            Link {
                connection,
                exchanges: FxHashMap::default(),
            },
        );
        self.welcome(site, node);
    }

    /// For a new cluster file. A node that it lacks loses its link.
    pub(super) fn renumber(&mut self, old: &Site, new: &Site) {
        let new_id = |id| new.node(old.name(id));
        let links = self.by_node.drain();
        self.by_node = links
            .filter_map(|(id, own)| Some((new_id(id)?, own)))
            .collect();
        let addresses = self.addresses.drain();
        self.addresses = addresses
            .filter_map(|(id, own)| Some((new_id(id)?, own)))
            .collect();
        for &node in self.by_node.keys() {
            self.welcome(new, node);
        }
    }

    /// It must come before any order, and depends on nothing that is yet to be committed.
    fn welcome(&self, site: &Site, node: NodeId) {
        let operation = &site.file.operation;
        let hooks = &operation.hooks;
        let welcome = wire::Welcome {
            cluster: site.file.name.clone(),
            hardware: site.hardware(node).to_wire(),
            gpu_devices: site.operation(node).gpu_devices.clone(),
            reports_logins: operation.power_commands.is_some(),
            health_check: (site.cores(node) > 0).then(|| wire::HealthCheck {
                words: hooks.health_check.clone(),
                interval: hooks.health_check_every.to_wire(),
                timeout: hooks.timeout.to_wire(),
            }),
        };
        self.send(node, order::Kind::Welcome(welcome));
    }

    pub(super) fn close(&mut self, node: NodeId) {
        self.by_node.remove(&node);
    }

    /// Whether the node's present connection has this number.
    pub(super) fn is_current(&self, node: NodeId, number: u64) -> bool {
        self.by_node
            .get(&node)
            .is_some_and(|link| link.connection.number == number)
    }

    /// Fails if the database has gone since the commit. Whoever leads next then sends the launch.
    pub(super) fn launch(
        &self,
        views: Views,
        store: &Store,
        key: StepKey,
        part: usize,
    ) -> Result<()> {
        let Some(launch) = views.launch(key, part) else {
            return Ok(());
        };
        let Some(link) = self.by_node.get(&launch.node) else {
            return Ok(());
        };
        let mut step: wire::Step = launch.step.to_wire();
        // An srun on the controller's machine is at the address by which the node knows that.
        if let Some(request) = &mut step.request
            && request.launch_address.is_empty()
        {
            request
                .launch_address
                .clone_from(&link.connection.own_address);
        }
        let file = &views.site().file;
        let node_of = |part: usize| views.site().node(&launch.step.parts.get(part)?.node);
        let parent = exchange_tree::parent_of(part).and_then(node_of);
        let children = exchange_tree::children_of(part).map_while(node_of);
        let own_addresses = children.filter_map(|child| self.address_of(launch.node, child));
        let spell =
            |address: Option<IpAddr>| address.map(|own| own.to_string()).unwrap_or_default();
        let order = wire::Launch {
            parent_address: spell(parent.and_then(|own| self.address_of(own, launch.node))),
            own_address: spell(own_addresses.min_by_key(IpAddr::is_loopback)),
            cluster: file.name.clone(),
            spec: launch.spec.to_wire(),
            status: launch.run.to_wire(),
            step: Some(step),
            part: part as u32,
            payload: match key.step {
                StepKey::BATCH => script(store, launch.run.submission)?,
                _ => None,
            },
            elapsed: launch.elapsed.to_wire(),
            may_pause: launch.may_pause,
            kill_wait: file.operation.kill_wait.to_wire(),
        };
        self.send(launch.node, order::Kind::Launch(order.into()));
        Ok(())
    }

    /// By which `seeker` reaches `node`. One on the controller's machine is where the controller is.
    fn address_of(&self, node: NodeId, seeker: NodeId) -> Option<IpAddr> {
        match self.addresses.get(&node)? {
            address if !address.is_loopback() => Some(*address),
            _ => self
                .by_node
                .get(&seeker)?
                .connection
                .own_address
                .parse()
                .ok(),
        }
    }

    pub(super) fn instruct(&self, node: NodeId, key: StepKey, instruction: Instruction) {
        let kind = match instruction {
            Instruction::Stop(cause) => instruction::Kind::Stop(cause.to_wire()),
            Instruction::Signal(signal) => instruction::Kind::Signal(signal),
            Instruction::SignalAll(signal) => instruction::Kind::SignalAll(signal),
            Instruction::Suspended(is_suspended) => instruction::Kind::Suspended(is_suspended),
            Instruction::Pause(_) => instruction::Kind::Suspended(true),
            Instruction::Speed(speed) => instruction::Kind::Slowdown(speed.to_wire()),
            Instruction::Limit(limit) => instruction::Kind::Limit(limit.to_wire()),
        };
        let instruction = wire::Instruction {
            key: key.to_wire(),
            id: 0,
            kind: Some(kind),
            pause: match instruction {
                Instruction::Pause(length) => Some(length.to_wire()),
                _ => None,
            },
        };
        self.send(node, order::Kind::Instruction(instruction));
    }

    pub(super) fn set_speeds(&self, site: &Site, node: NodeId, speeds: &NodeSpeeds) {
        let power = &site.group(node).power;
        let setting = |curve: &SpeedCurve, own: &DeviceSpeed| wire::DeviceSetting {
            setting: curve.setting_for(own.speed),
            draw: curve.draw_at(own.speed),
            frequencies: own.frequencies.to_wire(),
        };
        let settings = wire::Settings {
            cores: Some(setting(&power.cpu_curve, &speeds.cores)),
            gpus: speeds
                .gpus
                .iter()
                .map(|own| setting(&power.gpu_curve, own))
                .collect(),
            reads_often: speeds.reads_often,
        };
        self.send(node, order::Kind::Settings(settings));
    }

    pub(super) fn forget(&self, node: NodeId, key: StepKey) {
        self.send(node, order::Kind::Forget(key.to_wire()));
    }

    pub(super) fn vacate(&self, node: NodeId, job: u64, run: u32) {
        self.send(
            node,
            order::Kind::Vacate(wire::StepKey { job, run, step: 0 }),
        );
    }

    /// Passes `srun`'s request on to the step's supervisor.
    pub(super) fn exchange(
        &mut self,
        node: NodeId,
        exchange: wire::Exchange,
        responder: Responder,
    ) {
        let Some(link) = self.by_node.get_mut(&node) else {
            let _ = responder.send(Err(Status::unavailable("the node is out of reach")));
            return;
        };
        self.last_exchange += 1;
        link.exchanges.insert(self.last_exchange, responder);
        let instruction = wire::Instruction {
            key: exchange.key,
            id: self.last_exchange,
            kind: Some(instruction::Kind::Exchange(exchange)),
            pause: None,
        };
        self.unsent_exchanges.push((node, instruction));
    }

    pub(super) fn pass_answer(&mut self, node: NodeId, answer: wire::Answer) {
        let link = self.by_node.get_mut(&node);
        if let Some(responder) = link.and_then(|link| link.exchanges.remove(&answer.id)) {
            let _ = responder.send(match answer.output {
                None => Err(Status::unavailable("the supervisor does not answer")),
                output => Ok(Reply {
                    output,
                    ..Reply::default()
                }),
            });
        }
    }

    pub(super) fn await_commit(&self) -> bool {
        !self.unsent_exchanges.is_empty()
    }

    pub(super) fn follow_commit(&mut self) {
        for (node, instruction) in std::mem::take(&mut self.unsent_exchanges) {
            self.send(node, order::Kind::Instruction(instruction));
        }
    }

    fn send(&self, node: NodeId, kind: order::Kind) {
        if let Some(link) = self.by_node.get(&node) {
            let _ = link
                .connection
                .orders
                .send(Ok(wire::Order { kind: Some(kind) }));
        }
    }
}

/// `None` if the store is there and the script is not. The step then fails on its node, and so ends
/// like any other.
fn script(store: &Store, submission: u64) -> Result<Option<wire::Payload>> {
    let payload = store.payload(submission);
    if let Err(error) = &payload {
        store.confirm()?;
        tracing::error!("the script of job {submission}: {error:#}");
    }
    Ok(payload.ok())
}
