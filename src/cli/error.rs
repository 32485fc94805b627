//! How a command ends early: by an error, which is only ever printed, or by a signal.

use std::fmt::Display;
use std::path::Path;
use std::sync::atomic::{AtomicBool, Ordering};
use std::thread;

use tokio::signal::unix::{SignalKind, signal};

static INTERRUPTED: AtomicBool = AtomicBool::new(false);

/// Why a command failed.
pub type Error = Box<dyn std::error::Error + Send + Sync>;
/// The result of a command, or of a step in one.
pub type Result<T = ()> = std::result::Result<T, Error>;

/// Formats an error as "cannot `verb` `path`: why".
pub(super) fn cannot<E: Display>(verb: &str, path: &Path) -> impl Fn(E) -> String {
    move |error| format!("cannot {verb} {}: {error}", path.display())
}

/// From now on, SIGINT, SIGTERM and SIGHUP make [`check_interrupt`] fail, and do not end the process.
pub fn catch_interrupts() -> Result {
    let runtime = tokio::runtime::Builder::new_current_thread().enable_io().build()?;
    let _context = runtime.enter();
    let mut interrupt = signal(SignalKind::interrupt())?;
    let mut terminate = signal(SignalKind::terminate())?;
    let mut hang_up = signal(SignalKind::hangup())?;
    thread::spawn(move || {
        runtime.block_on(async {
            tokio::select! {
                _ = interrupt.recv() => {}
                _ = terminate.recv() => {}
                _ = hang_up.recv() => {}
            }
        });
        INTERRUPTED.store(true, Ordering::Relaxed);
    });
    Ok(())
}

/// Fails once a signal has arrived.
pub fn check_interrupt() -> Result {
    if INTERRUPTED.load(Ordering::Relaxed) {
        return Err("interrupted".into());
    }
    Ok(())
}
