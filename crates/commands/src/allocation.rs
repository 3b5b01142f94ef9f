//! An interactive job, which lasts for as long as the command that asked for it.

use std::time::Duration;

use anyhow::{Context, Result, bail};
use ebbtide_protocol::environment::Environment;
use ebbtide_protocol::messages::request::Kind;
use ebbtide_protocol::messages::watch::Until;
use ebbtide_protocol::messages::{Exit, Finish, Reply, Spec, State, Status, Submit, Target, Watch};
use ebbtide_protocol::{Client, Patience};

use crate::{options, tell};

/// A job that starts within this is not worth a word.
const MOMENT: Duration = Duration::from_millis(500);

pub(crate) struct Allocation {
    client: Client,
    cluster: String,
    spec: Spec,
    pub(crate) job: Status,
}

impl Allocation {
    /// Waits until the job runs. If this process dies before [`Allocation::release`], the job is
    /// cancelled.
    pub(crate) async fn obtain(
        client: &Client,
        command: &str,
        spec: Spec,
        quiet: bool,
    ) -> Result<Allocation> {
        let submit = Submit {
            spec: Some(Spec {
                interactive: true,
                ..spec
            }),
            ..Submit::default()
        };
        let reply = client
            .call(Kind::Submit(submit.into()), Patience::Brief)
            .await
            .context("Unable to allocate resources")?;
        reply
            .messages
            .iter()
            .for_each(|message| tell(command, format_args!("warning: {message}")));
        let id = reply.job;
        let mut started = std::pin::pin!(attend(client, reply.job, Until::Start));
        let mut reply = match tokio::time::timeout(MOMENT, &mut started).await {
            Ok(reply) => reply?,
            Err(_) if quiet => started.await?,
            Err(_) => {
                tell(
                    command,
                    format_args!("job {id} queued and waiting for resources"),
                );
                started.await?
            }
        };
        let job = reply
            .rows
            .pop()
            .and_then(|row| row.status)
            .unwrap_or_default();
        if !matches!(job.state(), State::Running | State::Suspended) {
            bail!("Job allocation {id} has been revoked: {}", ending(&job));
        }
        let cluster = reply.cluster.unwrap_or_default().name;
        let spec = reply.specs.remove(&id).unwrap_or_default();
        Ok(Allocation {
            client: client.clone(),
            cluster,
            spec,
            job,
        })
    }

    /// This process's, with the job's variables.
    pub(crate) fn environment(&self) -> Environment {
        let mut environment =
            Environment::inherit(&std::env::vars_os().map(options::entry).collect::<Vec<_>>());
        environment.describe_job(&self.cluster, &self.spec, &self.job, self.job.limit);
        environment
    }

    /// Resolves when the job has ended, and says how. Dropping it cancels the job.
    pub(crate) async fn ended(&self) -> Result<String> {
        Ok(attend(&self.client, self.job.id, Until::End)
            .await?
            .rows
            .first()
            .map(|row| ending(row.status()))
            .unwrap_or_default())
    }

    pub(crate) async fn release(&self, exit: Exit) -> Result<()> {
        self.client
            .call(
                Kind::Finish(Finish {
                    job: self.job.id,
                    exit: Some(exit),
                }),
                Patience::Endless,
            )
            .await
            .map(drop)
    }
}

async fn attend(client: &Client, job: u64, until: Until) -> Result<Reply> {
    client
        .call(
            Kind::Watch(Watch {
                target: Some(Target::job(job)),
                until: until.into(),
                attend: true,
            }),
            Patience::Endless,
        )
        .await
}

fn ending(job: &Status) -> String {
    let state = if job.state() == State::Completing {
        job.outcome()
    } else {
        job.state()
    };
    if job.note.is_empty() {
        state.name().into()
    } else {
        format!("{}, {}", state.name(), job.note)
    }
}
