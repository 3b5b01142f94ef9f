//! Accounts, users and qualities of service, as `sacctmgr` manages them.

/// All of them. It is replaced as a whole.
#[derive(Clone, Debug, PartialEq)]
pub struct Accounting {
    /// How often it has been changed.
    pub revision: u64,
    /// Chosen at random for the last change, so that a retry of that can be told from another.
    pub nonce: u64,
    /// The accounts, and each user's part in them.
    pub associations: Vec<Association>,
    /// The users.
    pub users: Vec<User>,
    /// The qualities of service.
    pub qos: Vec<Qos>,
}

/// An account or, with a user, that user's part in one.
#[derive(Clone, Debug, Default, PartialEq)]
pub struct Association {
    /// The account's name.
    pub account: String,
    /// The user's, unless this is the account itself.
    pub user: Option<String>,
    /// The account above an account. Only root has none.
    pub parent: Option<String>,
    /// For people.
    pub description: String,
    /// For people.
    pub organization: String,
    /// Its weight against its siblings, or [`Association::PARENTS_SHARE`].
    pub share: u32,
    /// They bind all that is under it.
    pub limits: Vec<Limit>,
    /// The qualities of service that its jobs may use. If empty, those of the account above.
    pub qos: Vec<String>,
    /// The one for a job that names none.
    pub default_qos: Option<String>,
    /// If there are any, the jobs under it may use only these, unless a nearer one has its own.
    pub partitions: Vec<PartitionAccess>,
    /// Whether nothing may be submitted under it.
    pub is_blocked: bool,
}

/// What holds for an association in one partition. It goes before the association's own.
#[derive(Clone, Debug, Default, PartialEq)]
pub struct PartitionAccess {
    /// `None` for all that have no entry.
    pub partition: Option<String>,
    /// They count only the jobs there.
    pub limits: Vec<Limit>,
    /// The qualities of service that may be used there.
    pub qos: Vec<String>,
    /// The one for a job that names none.
    pub default_qos: Option<String>,
}

/// Somebody who is in at least one account.
#[derive(Clone, Debug, PartialEq)]
pub struct User {
    /// Their login.
    pub name: String,
    /// For a job that names none.
    pub default_account: String,
    /// What they may do to others' jobs and to the cluster.
    pub level: Level,
}

/// Each may do all that those before it may.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, PartialOrd, Ord)]
pub enum Level {
    /// They manage their own jobs.
    #[default]
    None,
    /// They manage all jobs, accounts and reservations.
    Operator,
    /// They manage nodes, partitions and operators.
    Administrator,
}

/// A quality of service.
#[derive(Clone, Debug, Default, PartialEq)]
pub struct Qos {
    /// What jobs name it by.
    pub name: String,
    /// For people.
    pub description: String,
    /// What it adds to its jobs' priority.
    pub priority: u32,
    /// The qualities of service whose jobs its own may preempt.
    pub preempts: Vec<String>,
    /// They bind its jobs.
    pub limits: Vec<Limit>,
    /// What its jobs' usage is multiplied by.
    pub usage_factor: Option<f64>,
}

/// One of Slurm's limits, such as `GrpTRES=cpu=100` or `MaxWall=60`.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub struct Limit {
    /// Whose jobs count together.
    pub scope: Scope,
    /// What counts.
    pub measure: Measure,
    /// Whether that counts times minutes.
    pub is_timed: bool,
    /// How much is allowed.
    pub amount: u64,
}

/// Whose jobs count together against a limit.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Hash)]
pub enum Scope {
    /// All of them.
    #[default]
    Group,
    /// Each by itself.
    Job,
    /// Those of one user.
    User,
    /// Those of one account.
    Account,
}

/// What counts against a limit.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Hash)]
pub enum Measure {
    /// Jobs that run.
    #[default]
    Jobs,
    /// Cores.
    Cpus,
    /// MiB.
    Memory,
    /// GPUs.
    Gpus,
    /// Nodes.
    Nodes,
    /// Jobs that have not ended.
    Submitted,
}

/// Whom a job is charged to.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub struct Owner<'a> {
    /// Empty for a job in no account.
    pub account: &'a str,
    /// The login.
    pub user: &'a str,
    /// Empty while the site has no accounts.
    pub qos: &'a str,
    /// The job's, since rules may differ by partition.
    pub partition: &'a str,
}

/// What a job holds or asks for.
#[derive(Clone, Copy, Debug, Default, PartialEq)]
pub struct Amounts {
    /// Nodes.
    pub nodes: u64,
    /// Cores.
    pub cpus: u64,
    /// Bytes.
    pub memory: u64,
    /// Thousandths of a GPU.
    pub gpus: u64,
}

impl Limit {
    /// Whether they differ in their amounts at most.
    pub(super) fn is_like(self, other: Limit) -> bool {
        (self.scope, self.measure, self.is_timed) == (other.scope, other.measure, other.is_timed)
    }
}

impl Accounting {
    /// The account at the top, and its one first user.
    pub const ROOT: &str = "root";
    /// The QoS that is always there.
    pub const NORMAL: &str = "normal";
}

/// That of a new cluster.
impl Default for Accounting {
    fn default() -> Accounting {
        let root = || Accounting::ROOT.to_string();
        let account = Association {
            account: root(),
            description: "default root account".into(),
            organization: root(),
            share: 1,
            qos: vec![Accounting::NORMAL.into()],
            ..Association::default()
        };
        let member = Association {
            account: root(),
            user: Some(root()),
            share: 1,
            ..Association::default()
        };
        Accounting {
            revision: 0,
            nonce: 0,
            associations: vec![account, member],
            users: vec![User {
                name: root(),
                default_account: root(),
                level: Level::Administrator,
            }],
            qos: vec![Qos {
                name: Accounting::NORMAL.into(),
                description: "Normal QOS default".into(),
                ..Qos::default()
            }],
        }
    }
}

impl Association {
    /// The share of one that has its parent's fair share. It is Slurm's number for that.
    pub const PARENTS_SHARE: u32 = 0x7fff_ffff;

    pub(super) fn access(&self, partition: &str) -> Option<&PartitionAccess> {
        let mut all = self.partitions.iter();
        all.find(|own| own.partition.as_deref() == Some(partition))
    }

    /// The account that it is directly under.
    pub fn above(&self) -> Option<&str> {
        match self.user {
            Some(_) => Some(&self.account),
            None => self.parent.as_deref(),
        }
    }

    /// What its usage is kept under: `account/user`, or `account/`.
    pub(super) fn key(&self) -> String {
        format!("{}/{}", self.account, self.user.as_deref().unwrap_or(""))
    }

    pub(super) fn is_root(&self) -> bool {
        self.user.is_none() && self.account == Accounting::ROOT
    }
}
