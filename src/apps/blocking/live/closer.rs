//! The one thread that sees ended connections through to their close callbacks.
//!
//! It only waits and submits. It is apart from the I/O threads because those may stop first, and
//! it starts with the first live connection.

use parking_lot::Mutex;
use std::{future, io, thread};

use tokio::runtime::{Builder, Handle};

/// Its runtime.
pub(super) fn runtime() -> io::Result<Handle> {
    static STARTED: Mutex<Option<Handle>> = Mutex::new(None);
    let mut started = STARTED.lock();
    if let Some(handle) = &*started {
        return Ok(handle.clone());
    }
    let (sender, receiver) = std::sync::mpsc::channel();
    thread::Builder::new().name("live-closer".into()).spawn(move || {
        let runtime = Builder::new_current_thread().enable_time().max_blocking_threads(8).build();
        let Ok(runtime) = runtime.map_err(|error| sender.send(Err(error))) else { return };
        let _ = sender.send(Ok(runtime.handle().clone()));
        runtime.block_on(future::pending::<()>());
    })?;
    Ok(started.insert(receiver.recv().map_err(io::Error::other)??).clone())
}
