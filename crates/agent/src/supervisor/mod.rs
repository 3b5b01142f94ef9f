//! The supervisor of one step on one node. It owns the tasks, their time limit and their output,
//! and needs neither its agent nor the controller to see them through.
//!
//! Its standard input is the step's journal, locked for as long as it lives. Its standard output is
//! the socket on which it takes instructions.

mod clock;
mod journal;
mod mpi;
mod owner;
mod placement;
mod recipe;
mod streams;
mod tasks;
mod usage;

use std::io;
use std::os::fd::AsFd;
use std::path::Path;
use std::time::Duration;

use anyhow::{Context, Result};
use ebbtide_host::processes;
use ebbtide_protocol::messages::instruction::Kind;
use ebbtide_protocol::messages::{
    BATCH_STEP, Confinement, Exit, Frame, Instruction, Launch, Output, State, StepResult,
    TaskUsage, exchange, frame,
};
use nix::sys::signal::Signal;
use prost::Message;
use tokio::io::{AsyncReadExt, AsyncWriteExt};
use tokio::net::{UnixListener, UnixStream};
use tokio::signal::unix::{SignalKind, signal};
use tokio::sync::{mpsc, oneshot};

use crate::freezer;
use clock::{Clock, Due};
use journal::OpenJournal;
use mpi::MpiServer;
use streams::Streams;
use tasks::Tasks;

/// How long the output of a step that was stopped waits for its reader.
const LINGER: Duration = Duration::from_secs(2);

/// Runs the step, and appends its result to the journal.
pub fn run() -> Result<()> {
    nix::unistd::setsid()?;
    // Whatever the tasks leave behind becomes its child, and so can be found.
    nix::sys::prctl::set_child_subreaper(true)?;
    let (journal, launch, confinement) = OpenJournal::begin()?;
    journal.end(ebbtide_host::block_on(supervise(&launch, &confinement))?);
    Ok(())
}

async fn supervise(launch: &Launch, confinement: &Confinement) -> Result<StepResult> {
    let mut children = signal(SignalKind::child())?;
    let mut terminations = signal(SignalKind::terminate())?;
    let streams = Streams::default();
    let oom_kills = || processes::cgroup_events(&confinement.oom_file, "oom_kill");
    let refused_forks = || processes::cgroup_events(&confinement.pids_file, "max");
    let earlier_kills = oom_kills();
    let earlier_refusals = refused_forks();
    let mut instructions = listen(&streams)?;
    let is_hook = launch.key().is_hook();
    let last_words = is_hook.then(|| tokio::spawn(streams.clone().last_words()));
    let mut step = Supervision {
        tasks: Tasks::new(launch, confinement, streams.clone()),
        clock: Clock::new(launch),
        result: StepResult::default(),
        freezer: Path::new(&confinement.freezer_file),
        is_frozen: false,
        launch,
    };
    if let Err(error) = step.tasks.start() {
        step.result.failure = format!("{error:#}");
        step.tasks.say(&format!("ebbtide: error: {error:#}"));
        processes::signal_descendants(Signal::SIGKILL);
    }

    while step.reap(&streams) {
        tokio::select! {
            _ = children.recv() => {}
            _ = terminations.recv() => step.stop(State::NodeFail),
            Some(call) = instructions.recv() => match call {
                Call::Obey(instruction) => step.obey(instruction),
                Call::Pause(length) => step.pause(length),
                Call::Measure(answer) => _ = answer.send(step.tasks.measure()),
            },
            () = has_news(step.tasks.mpi.as_ref()) => {}
            due = step.clock.next() => step.act_on(due),
        }
    }
    if refused_forks() > earlier_refusals {
        step.tasks.say(
            "ebbtide: error: the job was refused processes or threads, as it had its share of the node's",
        );
    }
    let mut result = step.finish(oom_kills() > earlier_kills);

    streams.close();
    let is_cut_short = result.stopped_for.is_some() || !result.failure.is_empty();
    let given_up = async {
        while !is_cut_short && !matches!(instructions.recv().await, Some(Call::Obey(Kind::Stop(_))))
        {
        }
        tokio::time::sleep(LINGER).await;
    };
    if let Some(last_words) = last_words {
        let heard = tokio::time::timeout(LINGER, last_words).await;
        result.output = heard.ok().and_then(Result::ok).unwrap_or_default();
    } else if launch.key().step != BATCH_STEP {
        tokio::select! {
            () = streams.drained() => {}
            () = given_up => {}
            _ = terminations.recv() => {}
        }
    }
    result.key = Some(launch.key());
    Ok(result)
}

async fn has_news(server: Option<&MpiServer>) {
    match server {
        Some(server) => server.has_news().await,
        None => std::future::pending().await,
    }
}

/// What has come over the socket.
enum Call {
    Obey(Kind),
    /// For so many milliseconds.
    Pause(i64),
    Measure(oneshot::Sender<Vec<TaskUsage>>),
}

struct Supervision<'a> {
    launch: &'a Launch,
    tasks: Tasks<'a>,
    clock: Clock,
    result: StepResult,
    /// Empty if there is none.
    freezer: &'a Path,
    is_frozen: bool,
}

impl Supervision<'_> {
    /// Returns whether any process is left.
    fn reap(&mut self, streams: &Streams) -> bool {
        let (ended, any_left) = processes::reap();
        if let Some(server) = &mut self.tasks.mpi {
            server.take_news(streams);
        }
        for (process, status) in ended {
            let exit = Exit::from(status);
            let Some(rank) = self.tasks.note_exit(process) else {
                continue;
            };
            streams.report(Frame {
                rank,
                kind: Some(frame::Kind::Exit(exit)),
                has_left_mpi: self
                    .tasks
                    .mpi
                    .as_ref()
                    .is_some_and(|own| own.has_left(rank)),
            });
            // Taken now, it leaves out the server for MPI.
            (_, _, self.result.max_rss) = processes::usage();
            self.result.exit = Some(self.result.exit.unwrap_or_default().worst(exit));
            if exit.status() != 0 && self.launch.step().request().kill_on_bad_exit {
                self.terminate(self.launch.kill_wait);
            }
        }
        // A process that was told to stop has its time to do so, even if the shell above it has
        // gone.
        if any_left && self.tasks.have_all_ended() && !self.clock.is_counting_down() {
            self.act_on(Due::Kill);
        }
        any_left
    }

    fn obey(&mut self, instruction: Kind) {
        match instruction {
            Kind::Stop(cause) => self.stop(State::try_from(cause).unwrap_or(State::Cancelled)),
            Kind::Signal(number) => Signal::try_from(number)
                .into_iter()
                .for_each(|signal| self.tasks.signal(signal)),
            Kind::SignalAll(number) => Signal::try_from(number)
                .into_iter()
                .for_each(processes::signal_descendants),
            Kind::Suspended(true) if self.clock.pause(None) => {
                processes::signal_descendants(Signal::SIGSTOP)
            }
            Kind::Suspended(false) if self.clock.resume() => self.go_on(),
            Kind::Slowdown(thousandths) => self.clock.set_slowdown(thousandths),
            Kind::Limit(limit) => self
                .clock
                .set_limit(self.launch, Some(limit).filter(|&limit| limit > 0)),
            Kind::Suspended(_) | Kind::Exchange(_) => {}
        }
    }

    fn pause(&mut self, length: i64) {
        if self.clock.pause(Some(length)) {
            self.is_frozen = freezer::set(self.freezer, true).is_ok();
            if !self.is_frozen {
                processes::signal_descendants(Signal::SIGSTOP);
            }
        }
    }

    fn go_on(&mut self) {
        if !self.thaw() {
            processes::signal_descendants(Signal::SIGCONT);
        }
    }

    /// Returns whether it was frozen.
    fn thaw(&mut self) -> bool {
        std::mem::take(&mut self.is_frozen) && freezer::set(self.freezer, false).is_ok()
    }

    fn act_on(&mut self, due: Due) {
        match due {
            Due::Warning(signal) => self.obey(Kind::Signal(signal)),
            Due::Limit => self.stop(State::Timeout),
            Due::Resumption => self.obey(Kind::Suspended(false)),
            Due::Kill => {
                processes::signal_descendants(Signal::SIGKILL);
                self.thaw();
                // One may have forked in the meantime.
                self.clock.kill_after(20);
            }
        }
    }

    fn stop(&mut self, cause: State) {
        // Its job is waiting to run again elsewhere.
        let wait = if cause == State::NodeFail {
            self.launch.kill_wait.min(2000)
        } else {
            self.launch.kill_wait
        };
        if self.result.stopped_for.is_none() {
            self.result.set_stopped_for(cause);
            self.tasks.announce_stop(cause);
        }
        self.terminate(wait);
    }

    fn terminate(&mut self, wait: i64) {
        if !self.clock.is_counting_down() {
            [Signal::SIGTERM, Signal::SIGCONT]
                .into_iter()
                .for_each(processes::signal_descendants);
        }
        self.thaw();
        self.clock.kill_after(wait);
    }

    fn finish(self, out_of_memory: bool) -> StepResult {
        self.tasks.clear_up();
        let (cpu_time, system_time, _) = processes::usage();
        let exit = if self.result.failure.is_empty() {
            self.result.exit
        } else {
            Some(Exit { code: 1, signal: 0 })
        };
        if out_of_memory {
            self.tasks
                .say("ebbtide: error: a process was killed, as the job went over its memory limit");
        }
        StepResult {
            exit,
            out_of_memory,
            ended: ebbtide_host::now(),
            boot: ebbtide_host::boot_id().unwrap_or_default(),
            uptime: ebbtide_host::uptime(),
            cpu_time,
            system_time,
            ..self.result
        }
    }
}

/// Each connection carries one instruction. Those about streams are answered here.
fn listen(streams: &Streams) -> io::Result<mpsc::UnboundedReceiver<Call>> {
    let listener =
        std::os::unix::net::UnixListener::from(io::stdout().as_fd().try_clone_to_owned()?);
    listener.set_nonblocking(true)?;
    let listener = UnixListener::from_std(listener)?;
    let (sender, instructions) = mpsc::unbounded_channel();
    let streams = streams.clone();
    tokio::spawn(async move {
        loop {
            match listener.accept().await {
                Ok((connection, _)) => drop(tokio::spawn(serve(
                    connection,
                    streams.clone(),
                    sender.clone(),
                ))),
                Err(_) => tokio::time::sleep(Duration::from_millis(100)).await,
            }
        }
    });
    Ok(instructions)
}

async fn serve(
    mut connection: UnixStream,
    streams: Streams,
    sender: mpsc::UnboundedSender<Call>,
) -> Result<()> {
    let mut bytes = Vec::new();
    connection.read_to_end(&mut bytes).await?;
    let instruction = Instruction::decode(&*bytes)?;
    let exchange = match (
        instruction.kind.context("unknown instruction")?,
        instruction.pause,
    ) {
        (Kind::Exchange(exchange), _) => exchange,
        (_, Some(length)) => return Ok(sender.send(Call::Pause(length))?),
        (other, None) => return Ok(sender.send(Call::Obey(other))?),
    };
    let output = if let Some(exchange::Kind::Measure(_)) = exchange.kind {
        let (answer, usages) = oneshot::channel();
        sender.send(Call::Measure(answer))?;
        Output {
            usages: usages.await.unwrap_or_default(),
            ..Output::default()
        }
    } else {
        streams.exchange(exchange).await
    };
    Ok(connection
        .write_all(&output.encode_length_delimited_to_vec())
        .await?)
}
