//! Tells owners of their jobs, through the host's mail program.
//!
//! The program gets the subject and the addresses as arguments, and no shell sees them. No line of
//! the text begins with a user's words, which some programs would take for commands.

use std::path::{Path, PathBuf};
use std::process::Stdio;
use std::time::Duration;

use anyhow::{Result, ensure};
use ebbtide_energy::Time;
use ebbtide_formats::spell_clock;
use ebbtide_manager::Site;
use ebbtide_manager::model::{MailEvent, Notice, State};
use ebbtide_protocol::messages as wire;
use tokio::io::AsyncWriteExt;
use tokio::process::Command;
use tokio::sync::mpsc;

use crate::shared::Shared;
use crate::wire::Wire;

/// More messages than this are dropped, while the program is slow or hangs.
const MOST_WAITING: usize = 10_000;
const PATIENCE: Duration = Duration::from_secs(60);

pub(super) struct Mailer {
    program: PathBuf,
    cluster: String,
    outbox: mpsc::Sender<Message>,
}

struct Message {
    recipients: Vec<String>,
    subject: String,
    text: String,
}

impl Mailer {
    /// Messages go out one at a time.
    pub(super) fn start(shared: &Shared, site: &Site) -> Mailer {
        let words = site.file.operation.hooks.mail.clone();
        let program = ebbtide_host::tether::program_in(&shared.folder, &words[0]);
        let (outbox, mut messages) = mpsc::channel::<Message>(MOST_WAITING);
        let mailer = Mailer {
            program: program.clone(),
            cluster: shared.name.clone(),
            outbox,
        };
        tokio::spawn(async move {
            while let Some(message) = messages.recv().await {
                let sent = tokio::time::timeout(PATIENCE, message.send(&program, &words[1..]));
                if let Err(error) = sent.await.map_err(anyhow::Error::from).flatten() {
                    tracing::warn!("{}: {error:#}, for: {}", program.display(), message.subject);
                }
            }
        });
        mailer
    }

    pub(super) fn has_a_program(&self) -> bool {
        ebbtide_host::find_program(&self.program).is_some()
    }

    pub(super) fn send(&self, notice: &Notice, now: Time) {
        let message = Message::of(notice, &self.cluster, now);
        if self.has_a_program() && self.outbox.try_send(message).is_err() {
            tracing::warn!(
                "job {}: its mail is dropped, as {MOST_WAITING} others wait",
                notice.run.label()
            );
        }
    }
}

impl Message {
    /// The subject is Slurm's, by which people filter.
    fn of(Notice { event, spec, run }: &Notice, cluster: &str, now: Time) -> Message {
        let status: wire::Status = run.to_wire();
        let plain = |text: &str| text.replace(char::is_control, "?");
        let name = plain(&spec.name);
        let ran = spell_clock(run.elapsed(now).milliseconds());
        let state = status.state().name();
        let end = format!(
            "Run time {ran}, {state}, ExitCode {}",
            status.exit().status()
        );
        let news = match event {
            MailEvent::Begin => format!(
                "Began, Queued time {}",
                spell_clock((now - run.submitted).milliseconds())
            ),
            MailEvent::End => format!("Ended, {end}"),
            MailEvent::Fail => format!("Failed, {end}"),
            MailEvent::Requeue => format!("Requeued, Run time {ran}"),
            MailEvent::InvalidDepend => "Invalid dependency".into(),
            MailEvent::TimeLimit if run.state == State::Timeout => {
                format!("Reached time limit, {end}")
            }
            MailEvent::TimeLimit => format!(
                "Reached {}% of time limit, Run time {ran}",
                run.mailed_percentage
            ),
        };
        let job = match (
            run.task,
            spec.mail.as_ref().is_some_and(|own| own.is_by_task),
        ) {
            (None, _) => format!("Job_id={}", run.id),
            (Some(_), true) => format!("Array Task Job_id={} ({})", run.label(), run.id),
            (Some(_), false) => format!("Array Summary Job_id={0}_* ({0})", run.submission),
        };
        let mut text = format!(
            "Cluster: {cluster}\nJob: {}\nName: {name}\nState: {state}\nNodes: {}\nDirectory: {}\n",
            run.label(),
            status.node_list(),
            plain(&spec.setting.work_dir),
        );
        if let Some(own) = &run.energy {
            text += &format!("Energy: {:.3} kWh\n", own.energy.joules() / 3.6e6);
            text.extend(
                own.cost
                    .map(|cost| format!("Cost: {:.2} {}\n", cost.0, own.currency)),
            );
        }
        Message {
            recipients: spec
                .mail
                .iter()
                .flat_map(|own| own.recipients.clone())
                .collect(),
            subject: format!("Slurm {job} Name={name} {news}"),
            text,
        }
    }

    async fn send(&self, program: &Path, options: &[String]) -> Result<()> {
        let mut child = Command::new(program)
            .args(options)
            .args(["-s", &self.subject])
            .args(&self.recipients)
            .env_remove(ebbtide_host::DATABASE_VARIABLE)
            .stdin(Stdio::piped())
            .stdout(Stdio::null())
            .kill_on_drop(true)
            .spawn()?;
        if let Some(mut input) = child.stdin.take() {
            // A program may want only the subject.
            let _ = input.write_all(self.text.as_bytes()).await;
        }
        let status = child.wait().await?;
        ensure!(status.success(), "it has failed with {status}");
        Ok(())
    }
}
