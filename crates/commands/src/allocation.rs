//! An interactive job, which lasts for as long as the command that asked for it.

use std::time::Duration;

use anyhow::{Context, Result, bail};
use ebbtide_protocol::environment::Environment;
use ebbtide_protocol::messages::request::Kind;
use ebbtide_protocol::messages::watch::Until;
use ebbtide_protocol::messages::{
    Control, Exit, Filter, Finish, Reply, Spec, State, Status, Submit, Target, Watch,
};
use ebbtide_protocol::{Client, Patience};

use crate::{options, tell};

/// A job that starts within this is not worth a word.
const MOMENT: Duration = Duration::from_millis(500);

/// The option that `srun` and `salloc` share.
#[derive(clap::Args)]
pub(crate) struct Haste {
    /// Give up unless it starts within so many seconds [default: 1]
    #[arg(short = 'I', long, value_name = "SECONDS", num_args = 0..=1, require_equals = true, default_missing_value = "1")]
    immediate: Option<u32>,
}

impl Haste {
    pub(crate) fn patience(&self) -> Option<Duration> {
        self.immediate
            .map(|seconds| Duration::from_secs(seconds.max(1).into()))
    }
}

pub(crate) struct Allocation {
    client: Client,
    cluster: String,
    spec: Spec,
    pub(crate) job: Status,
}

impl Allocation {
    /// Waits until the job runs, or for as long as `patience`. If this process dies before [`Allocation::release`], the job is
    /// cancelled.
    pub(crate) async fn obtain(
        client: &Client,
        command: &str,
        spec: Spec,
        quiet: bool,
        patience: Option<Duration>,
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
        let started = async {
            let mut started = std::pin::pin!(attend(client, id, Until::Start));
            match tokio::time::timeout(MOMENT, &mut started).await {
                Ok(reply) => return reply,
                Err(_) if quiet => {}
                Err(_) => tell(
                    command,
                    format_args!("job {id} queued and waiting for resources"),
                ),
            }
            started.await
        };
        let Ok(reply) = tokio::time::timeout(patience.unwrap_or(Duration::MAX), started).await
        else {
            let cancel = Control {
                filter: Some(Filter::of(Target::job(id))),
                ..Control::default()
            };
            client.call(Kind::Control(cancel), Patience::Brief).await?;
            bail!("Unable to allocate resources: Requested nodes are busy");
        };
        let mut reply = reply?;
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
