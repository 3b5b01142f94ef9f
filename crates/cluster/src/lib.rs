//! The live system: a controller that drives the core, an agent on each node, and a supervisor for
//! each step. `docs/architecture.md` says how they keep from losing a job or running it twice.

#![cfg(target_os = "linux")]

pub mod agent;
mod authority;
mod client;
pub mod controller;
pub mod environment;
mod gateway;
mod journal;
pub mod limits;
pub mod pattern;
mod processes;
pub mod protocol;
mod state_dir;
pub mod supervisor;
pub mod tether;
pub mod up;

pub use client::{Client, Patience, Refusal, is_refusal};
pub use state_dir::{COMMANDS, STATE_VARIABLE, link_commands};

/// Runs `work` on this thread.
pub fn block_on<T>(work: impl Future<Output = anyhow::Result<T>>) -> anyhow::Result<T> {
    let runtime = tokio::runtime::Builder::new_current_thread().enable_all().build()?;
    let outcome = runtime.block_on(work);
    // A thread that waits for standard input would otherwise keep the process alive.
    runtime.shutdown_background();
    outcome
}

/// The wall clock, in Unix milliseconds.
pub fn now() -> i64 {
    jiff::Timestamp::now().as_millisecond()
}

/// The steady clock in milliseconds, which all processes of one boot share.
fn uptime() -> i64 {
    use nix::sys::time::TimeValLike;
    nix::time::clock_gettime(nix::time::ClockId::CLOCK_MONOTONIC).map_or(0, |time| time.num_milliseconds())
}

/// The kernel's id of this boot.
fn boot_id() -> std::io::Result<String> {
    Ok(std::fs::read_to_string("/proc/sys/kernel/random/boot_id")?.trim().into())
}

/// This machine's name, without its domain.
pub fn host_name() -> String {
    let name = nix::unistd::gethostname().unwrap_or_default();
    name.to_string_lossy().split('.').next().unwrap_or_default().into()
}

/// The name of a user, or else the number.
pub fn user_name(uid: u32) -> String {
    nix::unistd::User::from_uid(uid.into()).ok().flatten().map_or(uid.to_string(), |user| user.name)
}

/// A number that no other request has.
pub fn nonce() -> u64 {
    u64::from_le_bytes(authority::random())
}

/// Resolves at the first SIGTERM or SIGINT after this call.
pub fn termination() -> std::io::Result<impl Future<Output = ()>> {
    use tokio::signal::unix::{SignalKind, signal};
    let (mut terminate, mut interrupt) = (signal(SignalKind::terminate())?, signal(SignalKind::interrupt())?);
    Ok(async move {
        tokio::select! {
            _ = terminate.recv() => {}
            _ = interrupt.recv() => {}
        }
    })
}
