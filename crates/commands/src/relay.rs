//! Carries a step's streams and signals between `srun` and the step's nodes.

use std::collections::BTreeMap;
use std::fs::File;
use std::io::{self, Write};
use std::os::fd::{AsFd, AsRawFd};

use anyhow::{Context, Result};
use ebbtide_protocol::messages::control::Action;
use ebbtide_protocol::messages::request::Kind;
use ebbtide_protocol::messages::{
    Control, Exchange, Exit, Filter, Frame, Input, Part, Step, Target, Watch, Window, exchange,
    frame,
};
use ebbtide_protocol::{Client, Patience};
use nix::sys::signal::Signal;
use nix::sys::termios::{self, SetArg, Termios};
use tokio::io::AsyncReadExt;
use tokio::signal::unix::{SignalKind, signal};
use tokio::sync::mpsc;
use tokio::task::JoinSet;

use crate::tell;
use crate::verdict::Verdict;

/// A longer line is passed on in pieces.
const LONGEST_LINE: usize = 1 << 16;
const END_OF_TRANSMISSION: u8 = 4;

pub(crate) struct Relay<'a> {
    pub(crate) client: &'a Client,
    pub(crate) step: &'a Step,
    pub(crate) label: bool,
    /// Whether to hold back a task's unfinished line, so that no other task's output lands within
    /// it.
    pub(crate) by_line: bool,
}

/// The way to the step's supervisor on one node.
#[derive(Clone)]
pub(crate) struct Channel {
    client: Client,
    pub(crate) address: Exchange,
}

impl Relay<'_> {
    /// Returns the step as it ended. For each program, `files` take the place of standard output and
    /// standard error.
    pub(crate) async fn run(
        &self,
        files: Vec<[Option<File>; 2]>,
        forwards_input: bool,
        has_terminal: bool,
        verdict: &mut Verdict,
    ) -> Result<Step> {
        let channels = Channel::all(self.client, self.step);
        let mut readers = JoinSet::new();
        let mut others = JoinSet::new();
        let (sender, mut frames) = mpsc::channel(64);
        channels
            .iter()
            .for_each(|channel| _ = readers.spawn(channel.clone().read(sender.clone())));
        drop(sender);
        if has_terminal {
            others.spawn(channels[0].clone().follow_window());
        }
        if forwards_input {
            others.spawn(forward_input(channels, has_terminal));
        }
        others.spawn(forward_signals(self.client.clone(), self.target()));

        let writers = files
            .into_iter()
            .map(|own| Writer::new(own, self.label, self.by_line));
        let mut writers = writers.collect::<Result<Vec<_>, _>>()?;
        let programs: std::collections::BTreeMap<_, _> = self
            .step
            .parts
            .iter()
            .map(|part| (&part.node, part.component as usize))
            .collect();
        let mut failures = Vec::new();
        let raw_mode = has_terminal.then(RawMode::enter);
        let written = async {
            loop {
                let (node, frame) = tokio::select! {
                    next = frames.recv() => match next {
                        Some(next) => next,
                        None => break,
                    },
                    cause = verdict.given() => {
                        tell("srun", format_args!("error: {cause}, so the step is ended"));
                        others.spawn(control(self.client.clone(), self.target(), None));
                        continue;
                    }
                };
                verdict.note(&frame);
                let program = programs[&node].min(writers.len() - 1);
                writers[program].take(&frame)?;
                if let Some(frame::Kind::Exit(exit)) = frame.kind
                    && exit.status() != 0
                {
                    failures.push((frame.rank, node, exit));
                }
            }
            for mut writer in writers {
                writer.finish().context("cannot write the tasks' output")?;
            }
            readers.join_all().await.into_iter().collect::<Result<()>>()
        };
        let ended = self.client.call(
            Kind::Watch(Watch {
                target: Some(self.target()),
                attend: true,
                ..Watch::default()
            }),
            Patience::Endless,
        );
        let ((), ended) = tokio::try_join!(written, ended)?;
        drop(raw_mode);
        failures.sort_by_key(|&(rank, ..)| rank);
        failures.iter().for_each(|(rank, node, exit)| {
            tell(
                "srun",
                format_args!("error: {node}: task {rank}: {}", describe(*exit)),
            )
        });
        Ok(ended.step.unwrap_or_default())
    }

    pub(crate) async fn cancel(&self) -> Result<()> {
        control(self.client.clone(), self.target(), None).await
    }

    fn target(&self) -> Target {
        let key = self.step.key();
        Target {
            job: key.job,
            task: None,
            step: Some(key.step),
            run: Some(key.run),
        }
    }
}

fn describe(exit: Exit) -> String {
    match Signal::try_from(exit.signal) {
        Err(_) => format!("Exited with exit code {}", exit.code),
        Ok(Signal::SIGTERM) => "Terminated".into(),
        Ok(signal) => format!("Killed by {signal}"),
    }
}

impl Channel {
    /// One for each of the step's parts.
    pub(crate) fn all(client: &Client, step: &Step) -> Vec<Channel> {
        let channel = |part: &Part| Channel {
            client: client.clone(),
            address: Exchange {
                key: step.key,
                node: part.node.clone(),
                kind: None,
            },
        };
        step.parts.iter().map(channel).collect()
    }

    pub(crate) async fn exchange(
        &self,
        kind: exchange::Kind,
    ) -> Result<ebbtide_protocol::messages::Output> {
        let request = Kind::Exchange(Exchange {
            kind: Some(kind),
            ..self.address.clone()
        });
        Ok(self
            .client
            .call(request, Patience::Endless)
            .await?
            .output
            .unwrap_or_default())
    }

    async fn read(self, frames: mpsc::Sender<(String, Frame)>) -> Result<()> {
        let mut next = 0;
        loop {
            let output = self.exchange(exchange::Kind::ReadFrom(next)).await?;
            next += output.frames.len() as u64;
            for frame in output.frames {
                frames.send((self.address.node.clone(), frame)).await?;
            }
            if output.over {
                return Ok(());
            }
        }
    }

    async fn follow_window(self) -> Result<()> {
        let mut changes = signal(SignalKind::window_change())?;
        while changes.recv().await.is_some() {
            self.exchange(exchange::Kind::Resize(window())).await?;
        }
        Ok(())
    }
}

/// Every task gets all of it.
async fn forward_input(mut channels: Vec<Channel>, has_terminal: bool) -> Result<()> {
    let mut input = tokio::io::stdin();
    let mut offset = 0;
    channels.truncate(if has_terminal { 1 } else { channels.len() });
    loop {
        let mut data = Vec::with_capacity(1 << 16);
        let is_over = input.read_buf(&mut data).await.unwrap_or(0) == 0;
        if is_over && has_terminal {
            data.push(END_OF_TRANSMISSION);
        }
        for channel in &channels {
            channel
                .exchange(exchange::Kind::Write(Input {
                    offset,
                    data: data.clone(),
                }))
                .await?;
        }
        if is_over {
            return Ok(());
        }
        offset += data.len() as u64;
    }
}

/// The first signal to end stops the tasks, whose last words are still relayed. A second ends
/// `srun` itself.
async fn forward_signals(client: Client, step: Target) -> Result<()> {
    let (sender, mut signals) = mpsc::unbounded_channel();
    for kind in [
        Signal::SIGINT,
        Signal::SIGTERM,
        Signal::SIGHUP,
        Signal::SIGUSR1,
        Signal::SIGUSR2,
    ] {
        let mut arrivals = signal(SignalKind::from_raw(kind as i32))?;
        let sender = sender.clone();
        tokio::spawn(async move {
            while arrivals.recv().await.is_some() && sender.send(kind).is_ok() {}
        });
    }
    let mut is_stopping = false;
    while let Some(kind) = signals.recv().await {
        let passed_on = matches!(kind, Signal::SIGUSR1 | Signal::SIGUSR2).then_some(kind);
        if passed_on.is_none() && std::mem::replace(&mut is_stopping, true) {
            std::process::exit(128 + kind as i32);
        }
        tokio::spawn(control(client.clone(), step, passed_on));
    }
    Ok(())
}

/// Without a signal, cancels the step.
async fn control(client: Client, step: Target, signal: Option<Signal>) -> Result<()> {
    let (action, signal) = signal.map_or((Action::Cancel, 0), |signal| {
        (Action::Signal, signal as i32)
    });
    let control = Control {
        action: action.into(),
        filter: Some(Filter::of(step)),
        signal,
        ..Control::default()
    };
    client
        .call(Kind::Control(control), Patience::Endless)
        .await
        .map(drop)
}

pub(crate) struct Writer {
    files: [File; 2],
    label: bool,
    by_line: bool,
    /// By stream and rank.
    unfinished: BTreeMap<(usize, u32), Vec<u8>>,
}

impl Writer {
    /// `files` take the place of standard output and standard error.
    pub(crate) fn new(
        [output, errors]: [Option<File>; 2],
        label: bool,
        by_line: bool,
    ) -> io::Result<Writer> {
        let own = |stream: &dyn AsFd| stream.as_fd().try_clone_to_owned().map(File::from);
        Ok(Writer {
            files: [
                output.map_or_else(|| own(&io::stdout()), Ok)?,
                errors.map_or_else(|| own(&io::stderr()), Ok)?,
            ],
            label,
            by_line,
            unfinished: BTreeMap::new(),
        })
    }

    pub(crate) fn take(&mut self, frame: &Frame) -> io::Result<()> {
        match &frame.kind {
            Some(frame::Kind::Stdout(bytes)) => self.write(0, frame.rank, bytes),
            Some(frame::Kind::Stderr(bytes)) => self.write(1, frame.rank, bytes),
            _ => Ok(()),
        }
    }

    fn write(&mut self, stream: usize, rank: u32, bytes: &[u8]) -> io::Result<()> {
        if !self.by_line {
            return self.files[stream].write_all(bytes);
        }
        let held = self.unfinished.entry((stream, rank)).or_default();
        held.extend(bytes);
        let whole = held
            .iter()
            .rposition(|&byte| byte == b'\n')
            .map_or(0, |last| last + 1);
        let rest = held.split_off(if held.len() - whole > LONGEST_LINE {
            held.len()
        } else {
            whole
        });
        let lines = std::mem::replace(held, rest);
        self.emit(stream, rank, &lines)
    }

    pub(crate) fn finish(&mut self) -> io::Result<()> {
        std::mem::take(&mut self.unfinished)
            .into_iter()
            .try_for_each(|((stream, rank), rest)| self.emit(stream, rank, &rest))
    }

    fn emit(&mut self, stream: usize, rank: u32, lines: &[u8]) -> io::Result<()> {
        if !self.label {
            return self.files[stream].write_all(lines);
        }
        let label = format!("{rank}: ");
        let mut labelled = Vec::new();
        for line in lines.split_inclusive(|&byte| byte == b'\n') {
            labelled.extend(
                [
                    label.as_bytes(),
                    line.strip_suffix(b"\n").unwrap_or(line),
                    b"\n",
                ]
                .concat(),
            );
        }
        self.files[stream].write_all(&labelled)
    }
}

/// The size of the terminal, or a usual one if there is none.
#[allow(unsafe_code, reason = "an ioctl")]
pub(crate) fn window() -> Window {
    let mut size = nix::pty::Winsize {
        ws_row: 24,
        ws_col: 80,
        ws_xpixel: 0,
        ws_ypixel: 0,
    };
    // SAFETY: the request writes one `Winsize`, or nothing.
    unsafe {
        nix::libc::ioctl(
            io::stdin().as_raw_fd(),
            nix::libc::TIOCGWINSZ,
            &raw mut size,
        )
    };
    Window {
        rows: size.ws_row.into(),
        columns: size.ws_col.into(),
    }
}

/// While it lives, every key goes to the task's terminal as it is typed.
pub(crate) struct RawMode(Option<Termios>);

impl RawMode {
    pub(crate) fn enter() -> RawMode {
        let before = termios::tcgetattr(io::stdin()).ok();
        if let Some(mut raw) = before.clone() {
            termios::cfmakeraw(&mut raw);
            let _ = termios::tcsetattr(io::stdin(), SetArg::TCSANOW, &raw);
        }
        RawMode(before)
    }
}

impl Drop for RawMode {
    fn drop(&mut self) {
        self.0
            .iter()
            .for_each(|before| _ = termios::tcsetattr(io::stdin(), SetArg::TCSANOW, before));
    }
}
