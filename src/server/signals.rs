//! Runs a server as a process of its own: limits, signals, and telling systemd.

use std::io::Write;
use std::sync::Arc;

use sd_notify::NotifyState;
use socket2::Socket;
use tokio::signal::unix::{SignalKind, signal};

use super::state::ServerState;
use super::{ServerError, banner};
use crate::{sys, telemetry};

/// `begin_start` is given the inherited sockets. Dropping the value that it gives stops the server.
pub(super) fn run<S: Send + 'static>(
    begin_start: impl FnOnce(Vec<Socket>) -> Result<(Arc<ServerState>, S), ServerError>,
) -> Result<(), ServerError> {
    let _ = sys::raise_descriptor_limit();

    tokio::runtime::Builder::new_current_thread().enable_io().build()?.block_on(async {
        // Listening before the start, so that an early signal still gets a clean stop.
        let mut terminate = signal(SignalKind::terminate())?;
        let mut interrupt = signal(SignalKind::interrupt())?;
        let mut hang_up = signal(SignalKind::hangup())?;
        // Past a file size limit, a write should fail and not end the process.
        let _too_large = signal(SignalKind::from_raw(libc::SIGXFSZ))?;
        let (state, server) =
            begin_start(sys::inherited_sockets()).inspect_err(|_| telemetry::SERVER_LOG.flush())?;
        let starting = state.clone();
        let mut start = tokio::task::spawn_blocking(move || starting.finish_start());
        let mut is_up = false;
        loop {
            tokio::select! {
                started = &mut start, if !is_up => {
                    telemetry::SERVER_LOG.flush();
                    started.map_err(std::io::Error::other)?;
                    is_up = true;
                    // Nobody may be reading, and that is no reason to stop.
                    let _ = std::io::stdout().write_all(banner::render(&state).as_bytes());
                    notify(&[NotifyState::Ready]);
                }
                _ = terminate.recv() => break,
                _ = interrupt.recv() => break,
                _ = hang_up.recv() => {
                    let state = state.clone();
                    tokio::task::spawn_blocking(move || reload(&state));
                }
            }
        }
        tracing::info!("draining; press Ctrl-C to stop at once");
        notify(&[NotifyState::Stopping]);
        tokio::select! {
            _ = tokio::task::spawn_blocking(move || drop(server)) => Ok(()),
            _ = interrupt.recv() => std::process::exit(130),
        }
    })
}

fn reload(server: &Arc<ServerState>) {
    if let Ok(now) = NotifyState::monotonic_usec_now() {
        notify(&[NotifyState::Reloading, now]);
    }
    // First, so that log rotation works even while the conf has a mistake.
    telemetry::SERVER_LOG.reopen();
    server.context.telemetry.access_log.writer.reopen();
    if let Err(error) = server.reload() {
        tracing::error!("not reloaded, and nothing has changed: {error}");
    }
    if !server.is_stopping() {
        notify(&[NotifyState::Ready]);
    }
}

fn notify(states: &[NotifyState]) {
    if let Err(error) = sd_notify::notify(states) {
        tracing::warn!("cannot notify systemd: {error}");
    }
}
