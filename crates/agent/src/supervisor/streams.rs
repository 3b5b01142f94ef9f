//! The streams that go through `srun`. Output is kept until it has been acknowledged, so none is
//! lost while the controller is away. When the buffer is full, the tasks wait.

use std::collections::VecDeque;
use std::io;
use std::os::fd::{AsFd, AsRawFd, OwnedFd};
use std::sync::Arc;
use std::time::Duration;

use ebbtide_protocol::messages::{Exchange, Frame, Input, Output, Window, exchange, frame};
use nix::fcntl::{FcntlArg, OFlag, fcntl};
use nix::pty::Winsize;
use prost::Message;
use tokio::io::{AsyncReadExt, AsyncWriteExt};
use tokio::net::unix::pipe;
use tokio::sync::{Mutex, watch};

const BUFFER_BYTES: usize = 1 << 20;
/// How much of a hook's output reaches the controller's log.
const LAST_BYTES: usize = 4096;
/// A read with nothing to report is answered after this long, so that no link holds it for ever.
const LONGEST_WAIT: Duration = Duration::from_secs(20);

#[derive(Clone, Default)]
pub(super) struct Streams {
    buffer: Arc<watch::Sender<Buffer>>,
    inputs: Arc<Mutex<Inputs>>,
    terminal: Arc<std::sync::OnceLock<OwnedFd>>,
}

#[derive(Default)]
struct Buffer {
    frames: VecDeque<Frame>,
    /// The number of the first frame.
    first: u64,
    bytes: usize,
    /// The last of those that `srun` has had, for `sattach`.
    past: VecDeque<Frame>,
    past_bytes: usize,
    open_pipes: usize,
    is_closed: bool,
    is_drained: bool,
}

#[derive(Default)]
struct Inputs {
    offset: u64,
    pipes: Vec<pipe::Sender>,
}

impl Buffer {
    fn push(&mut self, frame: Frame) {
        self.bytes += frame.encoded_len();
        self.frames.push_back(frame);
    }

    fn keep(&mut self, frame: Frame) {
        self.past_bytes += frame.encoded_len();
        self.past.push_back(frame);
        while self.past_bytes > BUFFER_BYTES
            && let Some(oldest) = self.past.pop_front()
        {
            self.past_bytes -= oldest.encoded_len();
        }
    }

    fn is_over(&self) -> bool {
        self.is_closed && self.open_pipes == 0 && self.frames.is_empty()
    }
}

impl Streams {
    pub(super) fn collect(
        &self,
        source: OwnedFd,
        rank: u32,
        kind: fn(Vec<u8>) -> frame::Kind,
    ) -> io::Result<()> {
        let mut source = pipe::Receiver::from_owned_fd_unchecked(non_blocking(source)?)?;
        let buffer = self.buffer.clone();
        buffer.send_modify(|buffer| buffer.open_pipes += 1);
        tokio::spawn(async move {
            let mut changes = buffer.subscribe();
            let mut chunk = Vec::with_capacity(1 << 16);
            // A terminal ends with an error, where a pipe ends with nothing.
            while let Ok(1..) = source.read_buf(&mut chunk).await {
                buffer.send_modify(|buffer| {
                    buffer.push(Frame {
                        rank,
                        kind: Some(kind(chunk.clone())),
                        ..Frame::default()
                    })
                });
                chunk.clear();
                let _ = changes.wait_for(|buffer| buffer.bytes < BUFFER_BYTES).await;
            }
            buffer.send_modify(|buffer| buffer.open_pipes -= 1);
        });
        Ok(())
    }

    pub(super) fn feed(&self, sink: OwnedFd) -> io::Result<()> {
        let sink = pipe::Sender::from_owned_fd_unchecked(non_blocking(sink)?)?;
        self.inputs
            .try_lock()
            .map(|mut inputs| inputs.pipes.push(sink))
            .map_err(io::Error::other)
    }

    pub(super) fn attach_terminal(&self, master: OwnedFd, window: Window) -> io::Result<()> {
        self.collect(master.try_clone()?, 0, frame::Kind::Stdout)?;
        self.feed(master.try_clone()?)?;
        resize(self.terminal.get_or_init(|| master), window);
        Ok(())
    }

    pub(super) fn report(&self, frame: Frame) {
        self.buffer.send_modify(|buffer| buffer.push(frame));
    }

    /// No task is left.
    pub(super) fn close(&self) {
        self.buffer.send_modify(|buffer| buffer.is_closed = true);
    }

    pub(super) async fn drained(&self) {
        let _ = self
            .buffer
            .subscribe()
            .wait_for(|buffer| buffer.is_drained)
            .await;
    }

    pub(super) async fn exchange(&self, exchange: Exchange) -> Output {
        match exchange.kind {
            Some(exchange::Kind::ReadFrom(first)) => return self.read(first).await,
            Some(exchange::Kind::Write(input)) => self.write(input).await,
            Some(exchange::Kind::Resize(window)) => self
                .terminal
                .get()
                .into_iter()
                .for_each(|terminal| resize(terminal, window)),
            Some(exchange::Kind::FollowFrom(first)) => return self.follow(first).await,
            Some(exchange::Kind::Interject(data)) => self.inputs.lock().await.pass_on(&data).await,
            Some(exchange::Kind::Measure(_)) | None => {}
        }
        Output::default()
    }

    async fn read(&self, first: u64) -> Output {
        self.buffer.send_modify(|buffer| {
            while buffer.first < first
                && let Some(frame) = buffer.frames.pop_front()
            {
                buffer.first += 1;
                buffer.bytes -= frame.encoded_len();
                buffer.keep(frame);
            }
        });
        let mut changes = self.buffer.subscribe();
        let _ = tokio::time::timeout(
            LONGEST_WAIT,
            changes.wait_for(|buffer| !buffer.frames.is_empty() || buffer.is_over()),
        )
        .await;
        let mut output = Output::default();
        self.buffer.send_modify(|buffer| {
            buffer.is_drained = buffer.is_over();
            output = Output {
                frames: one_reply(buffer.frames.iter()),
                over: buffer.is_drained,
                ..Output::default()
            };
        });
        output
    }

    /// Takes all the output, as nobody else reads it, and returns its end.
    pub(super) async fn last_words(self) -> String {
        let mut kept = Vec::new();
        let mut next = 0;
        loop {
            let output = self.read(next).await;
            next += output.frames.len() as u64;
            for kind in output.frames.into_iter().filter_map(|own| own.kind) {
                if let frame::Kind::Stdout(bytes) | frame::Kind::Stderr(bytes) = kind {
                    kept.extend(bytes);
                }
            }
            kept.drain(..kept.len().saturating_sub(LAST_BYTES));
            if output.over {
                return String::from_utf8_lossy(&kept).into();
            }
        }
    }

    /// One that has fallen far behind misses some.
    async fn follow(&self, first: u64) -> Output {
        let mut changes = self.buffer.subscribe();
        let end = |buffer: &Buffer| buffer.first + buffer.frames.len() as u64;
        let has_news = |buffer: &Buffer| end(buffer) > first || buffer.is_over();
        let _ = tokio::time::timeout(LONGEST_WAIT, changes.wait_for(has_news)).await;
        let buffer = self.buffer.borrow();
        let oldest = buffer.first - buffer.past.len() as u64;
        let kept = buffer.past.iter().chain(&buffer.frames);
        let frames = one_reply(kept.skip(first.saturating_sub(oldest) as usize));
        Output {
            over: frames.is_empty() && buffer.is_over(),
            next: first.max(oldest) + frames.len() as u64,
            frames,
            ..Output::default()
        }
    }

    async fn write(&self, Input { offset, data }: Input) {
        let mut inputs = self.inputs.lock().await;
        if offset == inputs.offset {
            inputs.offset += data.len() as u64;
            match data.is_empty() {
                true => inputs.pipes.clear(),
                false => inputs.pass_on(&data).await,
            }
        }
    }
}

impl Inputs {
    async fn pass_on(&mut self, data: &[u8]) {
        for mut sink in std::mem::take(&mut self.pipes) {
            if sink.write_all(data).await.is_ok() {
                self.pipes.push(sink);
            }
        }
    }
}

/// Each of many tasks may have added a chunk to a full buffer, and a reply has a limit.
fn one_reply<'a>(frames: impl Iterator<Item = &'a Frame>) -> Vec<Frame> {
    let mut bytes = 0;
    let fitting = frames.take_while(|frame| {
        bytes += frame.encoded_len();
        bytes - frame.encoded_len() < BUFFER_BYTES
    });
    fitting.cloned().collect()
}

fn non_blocking(descriptor: OwnedFd) -> io::Result<OwnedFd> {
    fcntl(descriptor.as_fd(), FcntlArg::F_SETFL(OFlag::O_NONBLOCK))?;
    Ok(descriptor)
}

#[allow(unsafe_code, reason = "an ioctl")]
fn resize(terminal: &OwnedFd, Window { rows, columns }: Window) {
    let size = Winsize {
        ws_row: rows as u16,
        ws_col: columns as u16,
        ws_xpixel: 0,
        ws_ypixel: 0,
    };
    // SAFETY: the request reads one `Winsize`, which outlives the call.
    unsafe { nix::libc::ioctl(terminal.as_raw_fd(), nix::libc::TIOCSWINSZ, &raw const size) };
}
