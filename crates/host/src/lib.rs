//! What the daemons, the commands and steering all need of the Linux machine that they run on.

#![cfg(target_os = "linux")]

pub mod processes;
pub mod tether;

/// The variable that may hold the database's address, which keeps its password off the command
/// line.
pub const DATABASE_VARIABLE: &str = "EBBTIDE_DATABASE";

/// Runs `work` on this thread.
pub fn block_on<T>(work: impl Future<Output = anyhow::Result<T>>) -> anyhow::Result<T> {
    let runtime = tokio::runtime::Builder::new_current_thread()
        .enable_all()
        .build()?;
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
pub fn uptime() -> i64 {
    use nix::sys::time::TimeValLike;
    nix::time::clock_gettime(nix::time::ClockId::CLOCK_MONOTONIC)
        .map_or(0, |time| time.num_milliseconds())
}

/// The kernel's id of this boot.
pub fn boot_id() -> std::io::Result<String> {
    Ok(std::fs::read_to_string("/proc/sys/kernel/random/boot_id")?
        .trim()
        .into())
}

/// This machine's name, without its domain.
pub fn host_name() -> String {
    full_host_name()
        .split('.')
        .next()
        .unwrap_or_default()
        .into()
}

/// The same with its domain, if the kernel has that.
pub fn full_host_name() -> String {
    nix::unistd::gethostname()
        .unwrap_or_default()
        .to_string_lossy()
        .into()
}

/// The name of a user, or else the number.
pub fn user_name(uid: u32) -> String {
    nix::unistd::User::from_uid(uid.into())
        .ok()
        .flatten()
        .map_or(uid.to_string(), |user| user.name)
}

/// Where a command of this name would be found.
pub fn find_program(name: impl AsRef<std::ffi::OsStr>) -> Option<std::path::PathBuf> {
    which::which(name).ok()
}

/// A number that no other request has.
pub fn nonce() -> u64 {
    u64::from_le_bytes(random())
}

/// Resolves at the first SIGTERM or SIGINT after this call.
pub fn termination() -> std::io::Result<impl Future<Output = ()>> {
    use tokio::signal::unix::{SignalKind, signal};
    let mut terminate = signal(SignalKind::terminate())?;
    let mut interrupt = signal(SignalKind::interrupt())?;
    Ok(async move {
        tokio::select! {
            _ = terminate.recv() => {}
            _ = interrupt.recv() => {}
        }
    })
}

/// Tells systemd, if that has started this process, that it is ready.
pub fn report_readiness() {
    let _ = sd_notify::notify(&[sd_notify::NotifyState::Ready]);
}

/// Bytes that nobody can guess.
pub fn random<const BYTES: usize>() -> [u8; BYTES] {
    let mut bytes = [0; BYTES];
    ring::rand::SecureRandom::fill(&ring::rand::SystemRandom::new(), &mut bytes)
        .expect("the kernel has random numbers");
    bytes
}
