//! Reservations, and partitions that are out of service.

use ebbtide_core::{NodeRange, NodeSet, ReservationId};
use ebbtide_formats::{PartitionState, hostlist};
use ebbtide_protocol::messages::user::Level;
use ebbtide_protocol::messages::{
    Availability, Caller, Reply, Reservation, SetPartition, SetReservation, Spec, State,
};
use tonic::Status;

use crate::store::Shelf;
use crate::{Alarm, Controller, instant, refusal};

pub(crate) const RECORD: &str = "arrangements";
const INVALID: &str = "Requested reservation is invalid";
const MOST_RESERVATIONS: usize = 1000;

impl Controller {
    pub(crate) fn reservation(&self, name: &str) -> Option<&Reservation> {
        self.arrangements
            .reservations
            .iter()
            .find(|own| own.name == name)
    }

    pub(crate) fn availability(&self, partition: &str) -> Availability {
        self.arrangements
            .get_partitions(partition)
            .unwrap_or_else(|| match self.site.partition_operation(partition).state {
                PartitionState::Up => Availability::Up,
                PartitionState::Down => Availability::Down,
                PartitionState::Drain => Availability::Drain,
                PartitionState::Inactive => Availability::Inactive,
            })
    }

    /// Whether the job's partition and reservation take it.
    pub(crate) fn check_arrangements(&self, spec: &Spec) -> Result<(), String> {
        if matches!(
            self.availability(&spec.partition),
            Availability::Drain | Availability::Inactive
        ) {
            return Err("Required partition not available (inactive or drain)".into());
        }
        if spec.reservation.is_empty() {
            return Ok(());
        }
        let own = self.reservation(&spec.reservation).ok_or(INVALID)?;
        self.may_use(own, spec)
            .then_some(())
            .ok_or("Access denied to requested reservation".into())
    }

    pub(crate) fn may_use(&self, own: &Reservation, spec: &Spec) -> bool {
        let directory = &self.site.directory;
        let above = directory
            .association(&spec.account, "")
            .into_iter()
            .flat_map(|account| directory.path(account));
        let mut accounts = above.map(|account| &account.account).chain([&spec.account]);
        (own.users.is_empty() || own.users.contains(&spec.user))
            && (own.accounts.is_empty() || accounts.any(|account| own.accounts.contains(account)))
    }

    pub(crate) fn set_partition(
        &mut self,
        caller: Caller,
        request: &SetPartition,
    ) -> Result<Reply, Status> {
        self.require(caller, Level::Administrator, "change a partition")?;
        self.site
            .partition(&request.name)
            .ok_or_else(|| refusal("Invalid partition name specified"))?;
        self.arrangements
            .insert_partitions(request.name.clone(), request.availability());
        self.save_arrangements(|spec| spec.partition == request.name);
        Ok(Reply::default())
    }

    /// Creates, replaces or deletes the one with this id. The reply's message is its name.
    pub(crate) fn set_reservation(
        &mut self,
        caller: Caller,
        request: SetReservation,
    ) -> Result<Reply, Status> {
        self.require(caller, Level::Operator, "change a reservation")?;
        let mut new = request.reservation.unwrap_or_default();
        let position = self
            .arrangements
            .reservations
            .iter()
            .position(|own| own.id == new.id);
        if request.deletes {
            if self.jobs.from(0).any(|(submission, job)| {
                submission.spec.reservation == new.name && !job.status.state().is_final()
            }) {
                return Err(refusal("Requested reservation is in use"));
            }
            self.arrangements
                .reservations
                .retain(|own| own.id != new.id);
        } else {
            if new.name.is_empty() {
                let owner = new
                    .accounts
                    .first()
                    .or(new.users.first())
                    .map_or("", String::as_str);
                let made_up = format!("{owner}_{}", self.arrangements.reservations_made + 1);
                new.name = position.map_or(made_up, |position| {
                    self.arrangements.reservations[position].name.clone()
                });
            }
            self.check_owners(&mut new)
                .and_then(|()| self.check_reservation(&mut new))
                .map_err(refusal)?;
            self.arrangements.reservations_made += u32::from(position.is_none());
            match position {
                Some(position) => self.arrangements.reservations[position] = new.clone(),
                None => self.arrangements.reservations.push(new.clone()),
            }
        }
        self.save_arrangements(|spec| spec.reservation == new.name);
        self.book_reservations();
        Ok(Reply {
            messages: vec![new.name],
            ..Reply::default()
        })
    }

    /// A misspelt name would keep the nodes from everybody.
    fn check_owners(&self, new: &mut Reservation) -> Result<(), String> {
        let directory = &self.site.directory;
        if directory.is_in_use() {
            for account in new.accounts.iter_mut() {
                *account = account.to_lowercase();
                directory
                    .association(account, "")
                    .ok_or_else(|| format!("Invalid account: {account}"))?;
            }
        }
        // A user without a name goes by their number.
        let is_known = |name: &str| {
            name.parse::<u32>().is_ok() || matches!(nix::unistd::User::from_name(name), Ok(Some(_)))
        };
        new.users
            .iter()
            .find(|name| !is_known(name))
            .map_or(Ok(()), |name| Err(format!("Invalid user id: {name}")))
    }

    /// Chooses its nodes, if it names none.
    fn check_reservation(&self, new: &mut Reservation) -> Result<(), String> {
        let others = || {
            self.arrangements
                .reservations
                .iter()
                .filter(|own| own.id != new.id)
        };
        if new.end <= new.start.max(self.now.milliseconds()) {
            return Err(
                "Invalid time specified: it must end after its start, and in the future".into(),
            );
        } else if new.users.is_empty() && new.accounts.is_empty() {
            return Err("Either Users or Accounts must be specified".into());
        } else if others().any(|own| own.name == new.name) {
            return Err("Duplicate reservation name".into());
        } else if others().count() >= MOST_RESERVATIONS
            || prost::Message::encoded_len(new) > 1 << 16
        {
            return Err(format!(
                "there are at most {MOST_RESERVATIONS} reservations, of at most 64 KiB"
            ));
        }
        let rivals = others().filter(|own| {
            own.start < new.end && new.start < own.end && !own.is_maintenance && !new.is_maintenance
        });
        let taken: NodeSet = rivals
            .flat_map(|own| self.nodes_of(own).ranges().to_vec())
            .collect();
        let is_busy = |node: u32| {
            let mut jobs = self.nodes[node as usize]
                .jobs
                .iter()
                .filter(|&&id| self.jobs.spec(id).reservation != new.name);
            let outlasts = |left: i64| self.now.milliseconds() + left > new.start;
            !new.ignores_jobs
                && jobs.any(|&id| {
                    self.jobs[id]
                        .status
                        .time_left(self.now)
                        .is_none_or(outlasts)
                })
        };
        let default = self
            .site
            .default_partition()
            .unwrap_or(&self.site.cluster.partitions[0].name);
        let partition = self.site.partition(if new.partition.is_empty() {
            default
        } else {
            &new.partition
        });
        let partition = &self.site.cluster.partitions
            [partition.ok_or("Invalid partition name specified")?.0 as usize];
        let nodes: Vec<u32> = match new.nodes.to_uppercase().as_str() {
            "" if new.node_count == 0 => return Err("Nodes or NodeCnt must be specified".into()),
            "" => {
                let free = partition.nodes.nodes().filter(|&node| {
                    self.nodes[node as usize].is_open && !taken.contains(node) && !is_busy(node)
                });
                free.take(new.node_count as usize).collect()
            }
            "ALL" if new.partition.is_empty() => (0..self.nodes.len() as u32)
                .filter(|&node| self.site.hardware(node).cpus > 0)
                .collect(),
            "ALL" => partition.nodes.nodes().collect(),
            _ => self.site.nodes(&new.nodes)?.nodes().collect(),
        };
        if nodes.iter().any(|&node| taken.contains(node)) {
            return Err("Requested reservation overlaps with another reservation".into());
        } else if nodes.len() < new.node_count as usize || nodes.iter().any(|&node| is_busy(node)) {
            return Err("Requested nodes are busy".into());
        }
        if new.node_count > 0 {
            new.partition = partition.name.clone();
        }
        new.nodes = hostlist::compress(
            nodes
                .iter()
                .map(|&node| self.site.names[node as usize].as_str()),
        );
        Ok(())
    }

    /// Those that the cluster still has.
    pub(crate) fn nodes_of(&self, reservation: &Reservation) -> NodeSet {
        let names = hostlist::expand(&reservation.nodes, ebbtide_formats::MAX_NODES as usize)
            .unwrap_or_default();
        names
            .iter()
            .filter_map(|name| self.site.node(name))
            .map(NodeRange::single)
            .collect()
    }

    pub(crate) fn book_reservations(&mut self) {
        let booking = |own: &Reservation| {
            ebbtide_core::Reservation::new(
                ReservationId(own.id),
                self.nodes_of(own),
                instant(own.start)..instant(own.end),
            )
        };
        let bookings: Vec<_> = self.arrangements.reservations.iter().map(booking).collect();
        self.alarms.extend(
            bookings
                .iter()
                .map(|booking| (booking.during.end, Alarm::Reservations)),
        );
        self.scheduler.set_reservations(self.now, bookings);
    }

    pub(crate) fn expire_reservations(&mut self) {
        let now = self.now.milliseconds();
        if self
            .arrangements
            .reservations
            .extract_if(.., |own| own.end <= now)
            .count()
            > 0
        {
            self.save_arrangements(|spec| !spec.reservation.is_empty());
        }
    }

    fn save_arrangements(&mut self, concerns: impl Fn(&Spec) -> bool) {
        self.store.put(Shelf::Cluster, RECORD, &self.arrangements);
        let pending = self.jobs.from(0).filter(|(submission, job)| {
            job.status.state() == State::Pending && concerns(&submission.spec)
        });
        self.to_review.extend(pending.map(|(_, job)| job.status.id));
    }
}
