//! The accounts, users and qualities of service, checked and indexed.

use std::collections::BTreeSet;

use ebbtide_core::{Queue, QueueId, Regime, Resources, Sharing};
use ebbtide_formats::PartitionRules;
use rustc_hash::FxHashMap;

use super::errors::{AccountingError, DEEPEST, LONGEST_NAME, MOST_ASSOCIATIONS, Violation};
use super::model::{Accounting, Association, Level, Owner, Qos, User};

/// An [`Accounting`] that makes sense.
#[derive(Clone, Debug)]
pub struct Directory {
    accounting: Accounting,
    accounts: FxHashMap<String, Members>,
    /// Positions among the users.
    users: FxHashMap<String, usize>,
    /// The qualities of service that another may preempt. A position here is the bit of a class.
    preemptible: Vec<String>,
    /// From the cluster file, by partition.
    pub(super) rules: FxHashMap<String, PartitionRules>,
}

/// Positions among the associations.
#[derive(Clone, Debug, Default)]
struct Members {
    itself: Option<usize>,
    users: FxHashMap<String, usize>,
}

impl Default for Directory {
    fn default() -> Directory {
        Directory::new(Accounting::default()).expect("a new cluster's accounts make sense")
    }
}

impl Directory {
    /// Checks and indexes it.
    pub fn new(mut accounting: Accounting) -> Result<Directory, AccountingError> {
        let counts = [
            accounting.associations.len(),
            accounting.users.len(),
            accounting.qos.len(),
        ];
        if counts.iter().any(|&count| count > MOST_ASSOCIATIONS) {
            return Err(AccountingError::TooMany);
        }
        // Root is no queue, so it goes last.
        accounting.associations.sort_by_key(Association::is_root);
        let mut accounts = FxHashMap::<String, Members>::default();
        for (position, own) in accounting.associations.iter().enumerate() {
            let members = accounts.entry(own.account.clone()).or_default();
            let earlier = match &own.user {
                Some(user) => members.users.insert(user.clone(), position),
                None => members.itself.replace(position),
            };
            if earlier.is_some() {
                return Err(AccountingError::ListedTwice(own.account.clone()));
            }
        }
        let preempted: BTreeSet<_> = accounting
            .qos
            .iter()
            .flat_map(|qos| &qos.preempts)
            .collect();
        let user_names = accounting.users.iter().map(|user| user.name.clone());
        let directory = Directory {
            accounts,
            users: user_names.zip(0..).collect(),
            preemptible: preempted.into_iter().cloned().collect(),
            rules: FxHashMap::default(),
            accounting,
        };
        directory.check_names()?;
        directory.check_tree()?;
        directory.check_qos()?;
        Ok(directory)
    }

    /// As it was given, with root's association last.
    pub fn accounting(&self) -> &Accounting {
        &self.accounting
    }

    /// Until something is added, accounts and qualities of service are only labels.
    pub fn is_in_use(&self) -> bool {
        self.accounting.revision > 0
    }

    /// The account of this name.
    pub fn account(&self, name: &str) -> Option<&Association> {
        Some(&self.accounting.associations[self.accounts.get(name)?.itself?])
    }

    /// The user's part in the account.
    pub fn membership(&self, account: &str, user: &str) -> Option<&Association> {
        Some(&self.accounting.associations[self.position(account, user)?])
    }

    /// The QoS of this name.
    pub fn qos(&self, name: &str) -> Option<&Qos> {
        self.accounting.qos.iter().find(|qos| qos.name == name)
    }

    /// What the user may do.
    pub fn level(&self, user: &str) -> Level {
        self.user(user).map_or(Level::None, |user| user.level)
    }

    /// The association and those above it, up to root.
    pub fn path<'a>(
        &'a self,
        own: &'a Association,
    ) -> impl Iterator<Item = &'a Association> + Clone {
        std::iter::successors(Some(own), |own| self.account(own.above()?))
    }

    /// The position of what a job is charged to. The jobs of users who are in no account count as
    /// root's own.
    pub(super) fn payer(&self, owner: Owner) -> usize {
        let own = self.position(owner.account, owner.user);
        own.or(self.position(Accounting::ROOT, Accounting::ROOT))
            .expect("root is always there")
    }

    /// From the job's own association up to root.
    pub(super) fn payers(
        &self,
        owner: Owner,
    ) -> impl Iterator<Item = &Association> + Clone + use<'_> {
        self.path(&self.accounting.associations[self.payer(owner)])
    }

    /// The account and the QoS that a job gets, if it asks for these. Empty ones are not given.
    pub(super) fn admit(
        &self,
        asked: Owner,
        requires_account: bool,
    ) -> Result<(String, String), Violation> {
        let account = match self.user(asked.user) {
            Some(user) if asked.account.is_empty() => user.default_account.clone(),
            _ => asked.account.to_lowercase(),
        };
        let user = asked.user.to_string();
        if self.membership(&account, &user).is_none() {
            if !account.is_empty() {
                return Err(Violation::NotInAccount { user, account });
            } else if requires_account {
                return Err(Violation::InNoAccount { user });
            }
        }
        let owner = Owner {
            account: &account,
            ..asked
        };
        let allowed = self.allowed_qos(owner);
        let default = self.payers(owner).find_map(|own| {
            let in_partition = own
                .access(owner.partition)
                .and_then(|access| access.default_qos.as_deref());
            in_partition.or(own.default_qos.as_deref())
        });
        let qos = match (asked.qos, default, allowed) {
            ("", Some(default), _) => default,
            ("", None, [only]) => only,
            ("", None, _) => Accounting::NORMAL,
            (given, ..) => given,
        };
        let qos = qos.to_lowercase();
        if !allowed.contains(&qos) {
            return Err(Violation::InvalidQos {
                user,
                allowed: allowed.into(),
            });
        }
        Ok((account, qos))
    }

    /// Those of the nearest association that lists any.
    pub(super) fn allowed_qos(&self, owner: Owner) -> &[String] {
        let mut lists = self.payers(owner).flat_map(|own| {
            let in_partition = own.access(owner.partition).map(|access| &access.qos[..]);
            in_partition.into_iter().chain([&own.qos[..]])
        });
        lists.find(|names| !names.is_empty()).unwrap_or_default()
    }

    /// The partition's QoS, and then the job's own.
    pub(super) fn qualities_of(&self, owner: Owner) -> impl Iterator<Item = &Qos> + use<'_> {
        let rules = self.rules.get(owner.partition);
        let of_partition = rules.and_then(|rules| rules.qos.as_deref());
        let of_partition = of_partition.filter(|&name| name != owner.qos);
        let of_partition = of_partition.and_then(|name| self.qos(name));
        of_partition.into_iter().chain(self.qos(owner.qos))
    }

    /// What the owner's usage is multiplied by.
    pub(super) fn usage_factor(&self, owner: Owner) -> f64 {
        let factor = self.qos(owner.qos).and_then(|qos| qos.usage_factor);
        factor.unwrap_or(1.0)
    }

    /// The bit of the QoS's class, if another may preempt it.
    pub(super) fn class_of(&self, qos: &str) -> u64 {
        let bit = self
            .preemptible
            .binary_search_by(|own| own.as_str().cmp(qos));
        bit.map_or(0, |bit| 1 << bit)
    }

    /// A queue for each association but root, at its position.
    pub(super) fn sharing(&self) -> Sharing {
        let count = self.accounting.associations.len() - 1;
        let queue = |own: &Association| {
            let above = own.above().and_then(|name| self.accounts.get(name)?.itself);
            let follows_parent = own.share == Association::PARENTS_SHARE;
            let share = if follows_parent { 1 } else { own.share };
            Queue {
                follows_parent,
                parent: above
                    .filter(|&above| above < count)
                    .map(|above| QueueId(above as u32)),
                weight: Resources::all(u64::from(share) * Resources::WHOLE),
                ..Queue::new(own.user.as_ref().unwrap_or(&own.account))
            }
        };
        Sharing {
            regime: Regime::Accounts,
            queues: self.accounting.associations[..count]
                .iter()
                .map(queue)
                .collect(),
            ..Sharing::default()
        }
    }

    fn position(&self, account: &str, user: &str) -> Option<usize> {
        self.accounts.get(account)?.users.get(user).copied()
    }

    fn user(&self, name: &str) -> Option<&User> {
        Some(&self.accounting.users[*self.users.get(name)?])
    }

    fn check_names(&self) -> Result<(), AccountingError> {
        let accounts = self.accounting.associations.iter().map(|own| &own.account);
        let users = self.accounting.users.iter().map(|user| &user.name);
        let qos = self.accounting.qos.iter().map(|qos| &qos.name);
        let is_odd = |letter: char| !letter.is_alphanumeric() && !"-_.@".contains(letter);
        for name in accounts.chain(users).chain(qos) {
            if !(1..=LONGEST_NAME).contains(&name.len()) || name.contains(is_odd) {
                return Err(AccountingError::BadName(name.clone()));
            }
        }
        let root = self.membership(Accounting::ROOT, Accounting::ROOT);
        if root.is_none() || self.qos(Accounting::NORMAL).is_none() {
            return Err(AccountingError::RootRemoved);
        }
        Ok(())
    }

    fn check_tree(&self) -> Result<(), AccountingError> {
        for own in &self.accounting.associations {
            let top = self.path(own).take(DEEPEST).last();
            if !top.is_some_and(|top| top.is_root() && top.parent.is_none()) {
                return Err(AccountingError::NotUnderRoot(own.account.clone()));
            }
            if let Some(user) = &own.user
                && self.user(user).is_none()
            {
                return Err(AccountingError::UnknownUser(user.clone()));
            }
        }
        for user in &self.accounting.users {
            if self.membership(&user.default_account, &user.name).is_none() {
                return Err(AccountingError::NotInDefaultAccount {
                    user: user.name.clone(),
                    account: user.default_account.clone(),
                });
            }
        }
        Ok(())
    }

    fn check_qos(&self) -> Result<(), AccountingError> {
        let associations = self.accounting.associations.iter();
        let in_partitions = associations.clone().flat_map(|own| &own.partitions);
        let named = associations
            .flat_map(|own| own.qos.iter().chain(&own.default_qos))
            .chain(in_partitions.flat_map(|own| own.qos.iter().chain(&own.default_qos)));
        let is_odd = |qos: &&Qos| {
            qos.usage_factor
                .is_some_and(|own| !(0.0..=1e6).contains(&own))
        };
        if let Some(qos) = self.accounting.qos.iter().find(is_odd) {
            return Err(AccountingError::UsageFactor(qos.name.clone()));
        }
        if let Some(name) = named
            .chain(&self.preemptible)
            .find(|name| self.qos(name).is_none())
        {
            return Err(AccountingError::UnknownQos(name.clone()));
        }
        if self.preemptible.len() > 64 {
            return Err(AccountingError::TooManyPreempted);
        }
        // What can preempt nothing that is left is no part of a cycle.
        let mut left: Vec<&Qos> = self
            .preemptible
            .iter()
            .filter_map(|name| self.qos(name))
            .collect();
        let preempts_none =
            |qos: &Qos, left: &[&Qos]| left.iter().all(|other| !qos.preempts.contains(&other.name));
        while let Some(last) = left.iter().position(|qos| preempts_none(qos, &left)) {
            left.remove(last);
        }
        match left.first() {
            Some(qos) => Err(AccountingError::PreemptionCircle(qos.name.clone())),
            None => Ok(()),
        }
    }
}
