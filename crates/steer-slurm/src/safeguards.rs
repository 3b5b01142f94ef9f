//! What makes it safe to suspend a job in Slurm.
//!
//! Slurm gives a suspended job's cores to others, so a reservation closes its nodes. And nothing ends
//! a suspension, so an alarm in Slurm's controller resumes the job if steering does not. Slurm has no
//! plain timer. But a trigger can fire some time after a job has finished, so a job that is cancelled
//! at once stands for the present.
//!
//! Slurm no longer lists a trigger that is counting down. So each alarm has a receipt: a trigger that
//! does nothing and stays listed. Receipts tell a later run which suspensions and alarms are
//! steering's, and no job's owner can forge one.

use std::collections::{BTreeMap, BTreeSet, HashMap};
use std::path::PathBuf;

use anyhow::{Context, Result, bail};
use ebbtide_core::NodeSet;
use ebbtide_energy::{Duration, Time};
use itertools::Itertools;
use nix::unistd::{Uid, User, geteuid};

use crate::commands::{self, spelled};
use crate::inventory::Inventory;
use crate::queue::Listed;
use crate::settings::Settings;

const PREFIX: &str = "ebbtide_pauses_until_";
/// How the program of a receipt begins.
const RECEIPT: &str = "/bin/true ebbtide-has-paused ";
/// Steering has this long to resume a job by itself, or to prolong its pause.
const ALARM_LAG: Duration = Duration::from_seconds(20);
/// Slurm looks at its triggers every 15 seconds, and the nodes must stay closed until it has.
const RESERVATION_LAG: Duration = Duration::from_seconds(120);
/// A trigger's offset is at most 32,000 seconds. So the alarm of a longer pause is set for two of
/// these ahead, and moved on with each.
const ALARM_STRIDE: Duration = Duration::from_seconds(4 * 3600);
/// An argument is limited in length.
const JOBS_PER_COMMAND: usize = 1000;

pub(crate) struct Safeguards {
    /// As Slurm's controller is to run it.
    scontrol: PathBuf,
    /// Set if triggers must be set as that user, and not as oneself.
    slurm_user: Option<User>,
    /// The jobs that each alarm resumes, or `None` if that is not known.
    alarms: Option<BTreeMap<Time, Vec<String>>>,
    /// The nodes of each, by its name.
    reservations: BTreeMap<String, NodeSet>,
}

struct Receipt {
    /// Its own, as a trigger.
    id: String,
    /// The job from whose end its alarm counts.
    marker: String,
    until: Time,
    jobs: String,
}

impl Receipt {
    fn read(line: &str) -> Option<Receipt> {
        let (start, words) = line.split_once(RECEIPT)?;
        let (marker, until, jobs) = words.split_whitespace().collect_tuple()?;
        Some(Receipt {
            id: start.split_whitespace().next()?.into(),
            marker: marker.into(),
            until: commands::time(until)?,
            jobs: jobs.into(),
        })
    }

    /// Afterwards its alarm has gone off, and any suspension of its jobs is someone else's.
    fn holds(&self, now: Time) -> bool {
        now < self.until + RESERVATION_LAG
    }
}

pub(crate) fn is_safeguard(reservation: &Settings) -> bool {
    reservation.get("ReservationName").starts_with(PREFIX)
}

impl Safeguards {
    /// Takes over those of an earlier run. Returns the jobs that they are for too, each with the end of
    /// its pause.
    pub(crate) async fn find(settings: &Settings) -> Result<(Safeguards, HashMap<String, Time>)> {
        let paths = std::env::var_os("PATH").unwrap_or_default();
        let mut programs = std::env::split_paths(&paths).map(|folder| folder.join("scontrol"));
        let scontrol = programs.find(|path| path.is_absolute() && path.is_file());
        let reservations = Settings::ask_of_each("reservation").await?;
        let own = reservations.iter().filter(|each| is_safeguard(each));
        let safeguards = Safeguards {
            scontrol: scontrol.context("cannot find Slurm's scontrol")?,
            slurm_user: slurm_user(settings.get("SlurmUser"))?,
            alarms: None,
            reservations: own
                .map(|each| (each.get("ReservationName").into(), NodeSet::default()))
                .collect(),
        };
        let mut jobs = HashMap::new();
        for receipt in safeguards.receipts().await? {
            if receipt.holds(crate::now()) {
                jobs.extend(
                    receipt
                        .jobs
                        .split(',')
                        .map(|job| (job.into(), receipt.until)),
                );
            }
        }
        Ok((safeguards, jobs))
    }

    /// For these pauses and no others. The new ones are in force before the old ones go.
    pub(crate) async fn cover(
        &mut self,
        now: Time,
        pauses: &[(&Listed, Time)],
        inventory: &Inventory,
    ) -> Result<()> {
        let mut alarms: BTreeMap<Time, Vec<String>> = BTreeMap::new();
        let mut reservations: BTreeMap<String, (Time, NodeSet)> = BTreeMap::new();
        for &(job, until) in pauses {
            let until = until.min(now.floor(ALARM_STRIDE) + ALARM_STRIDE * 2);
            alarms.entry(until).or_default().push(job.id.clone());
            let name = format!("{PREFIX}{}", until.timestamp().as_second());
            let (_, nodes) = reservations
                .entry(name)
                .or_insert((until, NodeSet::default()));
            for &range in inventory.nodes(&job.nodes).ranges() {
                nodes.insert(range);
            }
        }
        for (name, (until, nodes)) in &reservations {
            self.reserve(name, *until, nodes, inventory).await?;
        }
        if self.alarms.as_ref() != Some(&alarms) {
            self.alarms = None;
            let outdated = self.receipts().await?;
            if let Some((job, _)) = pauses.first() {
                self.set_alarms(&alarms, &job.partitions).await?;
            }
            self.clear(outdated).await?;
            self.alarms = Some(alarms);
        }
        self.drop_reservations(|name| !reservations.contains_key(name))
            .await;
        Ok(())
    }

    /// Once no job is paused any more.
    pub(crate) async fn remove(mut self) -> Result<()> {
        self.clear(self.receipts().await?).await?;
        self.drop_reservations(|_| true).await;
        Ok(())
    }

    async fn reserve(
        &mut self,
        name: &str,
        until: Time,
        nodes: &NodeSet,
        inventory: &Inventory,
    ) -> Result<()> {
        let subject = format!("ReservationName={name} Nodes={}", inventory.list(nodes));
        let line = match self.reservations.get(name) {
            Some(present) if present == nodes => return Ok(()),
            Some(_) => format!("update {subject}"),
            None => format!(
                "create {subject} StartTime=now EndTime={} Users=root Flags=OVERLAP,IGNORE_JOBS",
                spelled(until + RESERVATION_LAG)
            ),
        };
        // If someone has deleted it, the next try creates it.
        let outcome = commands::run("scontrol", &line.split(' ').collect_vec()).await;
        if outcome.is_err() {
            self.drop_reservation(name).await;
        }
        outcome?;
        self.reservations.insert(name.into(), nodes.clone());
        Ok(())
    }

    async fn drop_reservations(&mut self, is_needless: impl Fn(&str) -> bool) {
        let names = self.reservations.keys().filter(|name| is_needless(name));
        for name in names.cloned().collect_vec() {
            self.drop_reservation(&name).await;
        }
    }

    /// One that stays behind runs out.
    async fn drop_reservation(&mut self, name: &str) {
        self.reservations.remove(name);
        let _ = commands::run("scontrol", &["delete", &format!("ReservationName={name}")]).await;
    }

    async fn set_alarms(
        &self,
        alarms: &BTreeMap<Time, Vec<String>>,
        partition: &str,
    ) -> Result<()> {
        let options = format!(
            "--parsable --hold --job-name=ebbtide-alarm --partition={partition} --time=1 --chdir=/ --output=/dev/null --export=NIL --wrap=true"
        );
        let answer = commands::run("sbatch", &options.split(' ').collect_vec()).await?;
        let marker = answer.trim().split(';').next().unwrap_or_default();
        let set_all = async {
            for (&until, jobs) in alarms {
                let offset = (until + ALARM_LAG - crate::now()).as_seconds().max(0.0);
                for jobs in jobs.chunks(JOBS_PER_COMMAND) {
                    let jobs = jobs.join(",");
                    // Its event is a rare one, and does not remove it.
                    let receipt = format!("--program={RECEIPT}{marker} {} {jobs}", spelled(until));
                    self.strigger(&[
                        "--set",
                        "--primary_slurmctld_acct_buffer_full",
                        "--flags=PERM",
                        &receipt,
                    ])
                    .await?;
                    let program = format!(
                        "--program={} --quiet --local resume {jobs}",
                        self.scontrol.display()
                    );
                    self.strigger(&[
                        "--set",
                        "--fini",
                        &format!("--jobid={marker}"),
                        &format!("--offset={offset:.0}"),
                        &program,
                    ])
                    .await?;
                }
            }
            anyhow::Ok(())
        };
        let outcome = set_all.await;
        commands::run("scancel", &[marker]).await?;
        outcome
    }

    async fn receipts(&self) -> Result<Vec<Receipt>> {
        let owner = self.slurm_user.as_ref().map_or(geteuid(), |user| user.uid);
        let listing = self
            .strigger(&["--get", "--noheader", &format!("--user={owner}")])
            .await?;
        Ok(listing.lines().filter_map(Receipt::read).collect())
    }

    /// With their alarms. One that is overdue is left to go off, since Slurm may have been down.
    async fn clear(&self, receipts: Vec<Receipt>) -> Result<()> {
        let holding = receipts.iter().filter(|own| own.holds(crate::now()));
        let alarms: BTreeSet<String> = holding
            .map(|own| format!("--jobid={}", own.marker))
            .collect();
        let ids = receipts.iter().map(|own| format!("--id={}", own.id));
        for selection in alarms.into_iter().chain(ids) {
            // That option passes over one that has gone since.
            self.strigger(&["--clear", "--quiet", &selection]).await?;
        }
        Ok(())
    }

    async fn strigger(&self, arguments: &[&str]) -> Result<String> {
        commands::run_as(self.slurm_user.as_ref(), "strigger", arguments).await
    }
}

/// Only that user may set triggers, unless it is root. `setting` is like `slurm(64030)`.
fn slurm_user(setting: &str) -> Result<Option<User>> {
    let uid = setting
        .trim_end_matches(')')
        .rsplit('(')
        .next()
        .and_then(|uid| uid.parse().ok());
    let uid = Uid::from_raw(uid.with_context(|| format!("cannot read SlurmUser={setting}"))?);
    if uid.is_root() || uid == geteuid() {
        return Ok(None);
    }
    if !geteuid().is_root() {
        bail!(
            "pausing needs root or Slurm's own user, {setting}: nobody else can set the trigger that resumes jobs if steering dies"
        );
    }
    let user = User::from_uid(uid)?;
    user.map(Some)
        .with_context(|| format!("this machine does not know Slurm's own user, {setting}"))
}
