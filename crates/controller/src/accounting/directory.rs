//! The accounts, users and qualities of service, checked and indexed.

use std::collections::BTreeSet;

use ebbtide_core::{Queue, QueueId, Regime, Resources, Sharing};
use ebbtide_protocol::messages::user::Level;
use ebbtide_protocol::messages::{Accounting, Association, Qos, Spec, User};
use rustc_hash::FxHashMap;

const MOST_ASSOCIATIONS: usize = 50_000;
const DEEPEST: usize = 32;
const LONGEST_NAME: usize = 64;
const NO_ACCOUNT: &str = "Invalid account or account/partition combination specified";

#[derive(Clone)]
pub(crate) struct Directory {
    pub(crate) accounting: Accounting,
    /// Positions in the associations, by account and then by user.
    associations: FxHashMap<String, FxHashMap<String, usize>>,
    users: FxHashMap<String, usize>,
    /// The qualities of service that another may preempt. A position here is the bit of a class.
    preemptible: Vec<String>,
}

impl Directory {
    pub(crate) fn new(mut accounting: Accounting) -> Result<Directory, String> {
        if accounting
            .associations
            .len()
            .max(accounting.users.len())
            .max(accounting.qos.len())
            > MOST_ASSOCIATIONS
        {
            return Err(format!(
                "there are at most {MOST_ASSOCIATIONS} associations"
            ));
        }
        // Root is no queue, so it goes last.
        accounting
            .associations
            .sort_by_key(|own| own.user.is_empty() && own.account == Accounting::ROOT);
        let mut associations = FxHashMap::<String, FxHashMap<String, usize>>::default();
        for (position, Association { account, user, .. }) in
            accounting.associations.iter().enumerate()
        {
            if associations
                .entry(account.clone())
                .or_default()
                .insert(user.clone(), position)
                .is_some()
            {
                return Err(format!(
                    "an association of the account {account} is listed twice"
                ));
            }
        }
        let preemptible: BTreeSet<&String> = accounting
            .qos
            .iter()
            .flat_map(|qos| &qos.preempts)
            .collect();
        let directory = Directory {
            associations,
            users: accounting
                .users
                .iter()
                .enumerate()
                .map(|(position, user)| (user.name.clone(), position))
                .collect(),
            preemptible: preemptible.into_iter().cloned().collect(),
            accounting,
        };
        directory.check().map(|()| directory)
    }

    fn check(&self) -> Result<(), String> {
        let Accounting {
            associations,
            users,
            qos,
            ..
        } = &self.accounting;
        let names = associations
            .iter()
            .map(|own| &own.account)
            .chain(users.iter().map(|user| &user.name));
        let is_odd = |letter: char| !letter.is_alphanumeric() && !"-_.@".contains(letter);
        if let Some(name) = names
            .chain(qos.iter().map(|qos| &qos.name))
            .find(|name| !(1..=LONGEST_NAME).contains(&name.len()) || name.contains(is_odd))
        {
            return Err(format!(
                "`{}` is not a name of up to {LONGEST_NAME} letters, digits and `-_.@`",
                name.escape_debug()
            ));
        }
        if self
            .association(Accounting::ROOT, Accounting::ROOT)
            .is_none()
            || self.qos(Accounting::NORMAL).is_none()
        {
            return Err("the user and account root and the QoS normal cannot be removed".into());
        }
        for own in associations {
            let top = self.path(own).take(DEEPEST).last().filter(|top| {
                top.account == Accounting::ROOT && top.user.is_empty() && top.parent.is_empty()
            });
            top.ok_or_else(|| {
                format!(
                    "the account {} is not under root, or is over {DEEPEST} deep",
                    own.account
                )
            })?;
            if !own.user.is_empty() && self.user(&own.user).is_none() {
                return Err(format!("there is no user {}", own.user));
            }
        }
        if let Some(user) = users.iter().find(|user| {
            self.association(&user.default_account, &user.name)
                .is_none()
        }) {
            return Err(format!(
                "the user {} is not in the default account {}; set another first",
                user.name, user.default_account
            ));
        }
        let named = associations.iter().flat_map(|own| {
            own.qos
                .iter()
                .chain([&own.default_qos])
                .filter(|name| !name.is_empty())
        });
        if let Some(name) = named
            .chain(&self.preemptible)
            .find(|name| self.qos(name).is_none())
        {
            return Err(format!("there is no QoS {name}"));
        }
        if self.preemptible.len() > 64 {
            return Err("at most 64 qualities of service can be preempted".into());
        }
        // What can preempt nothing that is left is no part of a cycle.
        let mut left: Vec<&Qos> = self
            .preemptible
            .iter()
            .filter_map(|name| self.qos(name))
            .collect();
        while let Some(last) = left
            .iter()
            .position(|qos| left.iter().all(|other| !qos.preempts.contains(&other.name)))
        {
            left.remove(last);
        }
        left.first().map_or(Ok(()), |qos| {
            Err(format!(
                "preemption goes in a circle from the QoS {}",
                qos.name
            ))
        })
    }

    /// Until something is added, accounts and qualities of service are only labels.
    pub(crate) fn is_in_use(&self) -> bool {
        self.accounting.revision > 0
    }

    pub(crate) fn position(&self, account: &str, user: &str) -> Option<usize> {
        self.associations.get(account)?.get(user).copied()
    }

    pub(crate) fn association(&self, account: &str, user: &str) -> Option<&Association> {
        self.position(account, user)
            .map(|position| &self.accounting.associations[position])
    }

    pub(crate) fn user(&self, name: &str) -> Option<&User> {
        self.users
            .get(name)
            .map(|&position| &self.accounting.users[position])
    }

    pub(crate) fn qos(&self, name: &str) -> Option<&Qos> {
        self.accounting.qos.iter().find(|qos| qos.name == name)
    }

    pub(crate) fn level(&self, user: &str) -> Level {
        self.user(user).map_or(Level::None, User::level)
    }

    /// The association and those above it, up to root.
    pub(crate) fn path<'a>(
        &'a self,
        own: &'a Association,
    ) -> impl Iterator<Item = &'a Association> + Clone {
        std::iter::successors(Some(own), |own| self.association(own.above(), ""))
    }

    /// What a job is charged to. Those of users who are in no account count as root's own.
    pub(crate) fn payer(&self, account: &str, user: &str) -> usize {
        self.position(account, user)
            .or(self.position(Accounting::ROOT, Accounting::ROOT))
            .expect("root is always there")
    }

    /// Fills in the job's account and QoS, or says why its owner may not use them.
    pub(crate) fn admit(&self, spec: &mut Spec, requires_account: bool) -> Result<(), String> {
        if !self.is_in_use() && !requires_account {
            return Ok(());
        }
        let user = self.user(&spec.user);
        spec.account = match user {
            Some(user) if spec.account.is_empty() => user.default_account.clone(),
            _ => spec.account.to_lowercase(),
        };
        if self.association(&spec.account, &spec.user).is_none()
            && (requires_account || !spec.account.is_empty())
        {
            let account = if spec.account.is_empty() {
                "any account".into()
            } else {
                format!("the account {}", spec.account)
            };
            return Err(format!("{NO_ACCOUNT}: {} is not in {account}", spec.user));
        }
        let path = self.payers(&spec.account, &spec.user);
        let allowed = self.allowed_qos(spec);
        if spec.qos.is_empty() {
            let only = if allowed.len() == 1 {
                allowed.first()
            } else {
                None
            };
            let default = path
                .map(|own| &own.default_qos)
                .find(|name| !name.is_empty())
                .or(only);
            spec.qos = default.map_or(Accounting::NORMAL, String::as_str).into();
        }
        spec.qos = spec.qos.to_lowercase();
        let listed = || {
            format!(
                "Invalid qos specification: {} may use {}",
                spec.user,
                allowed.join(", ")
            )
        };
        allowed.contains(&spec.qos).then_some(()).ok_or_else(listed)
    }

    /// Those of the nearest association that lists any.
    pub(super) fn allowed_qos(&self, spec: &Spec) -> &[String] {
        let mut lists = self
            .payers(&spec.account, &spec.user)
            .map(|own| &own.qos[..]);
        lists.find(|names| !names.is_empty()).unwrap_or_default()
    }

    /// The bits of the classes with these names.
    pub(crate) fn classes<'a>(&self, names: impl IntoIterator<Item = &'a String>) -> u64 {
        names
            .into_iter()
            .filter_map(|name| self.preemptible.binary_search(name).ok())
            .fold(0, |bits, bit| bits | 1 << bit)
    }

    /// A queue for each association but root, at its position.
    pub(crate) fn sharing(&self) -> Sharing {
        let mut sharing = Sharing::default();
        let count = self.accounting.associations.len() - 1;
        sharing.regime = Regime::Accounts;
        for own in &self.accounting.associations[..count] {
            let mut queue = Queue::new(if own.user.is_empty() {
                &own.account
            } else {
                &own.user
            });
            queue.parent = self
                .position(own.above(), "")
                .filter(|&above| above < count)
                .map(|above| QueueId(above as u32));
            queue.weight = Resources::all(u64::from(own.share) * Resources::WHOLE);
            sharing.queues.push(queue);
        }
        sharing
    }
}
