//! Lets a child use sessions that stay in the server's store.
//!
//! A session is held by the connection that opened it, which carries nothing else until it is let
//! go. So when a child dies, the end of each connection releases exactly what the child held.

use std::collections::HashMap;
use std::io;

use http::StatusCode;
use parking_lot::Mutex;

use super::ipc::{ChildMessage, Folder, IpcConnection};
use crate::api::{Error, ErrorParts, RemoteStore, Result, SessionOp, SessionStore};

/// Each connection that is kept for another request keeps a thread in the server.
const MAX_IDLE: usize = 64;

/// The id of the session that a connection holds after `operation` gave `result`.
fn held_after(operation: SessionOp<'_>, result: &Result<Option<Vec<u8>>>) -> Option<String> {
    use SessionOp::{Create, Open, Renew};
    match (operation, result) {
        (Open { id }, Ok(Some(_))) | (Renew { id }, Err(_)) => Some(id.into()),
        (Create | Renew { .. }, Ok(Some(id))) => Some(String::from_utf8_lossy(id).into()),
        _ => None,
    }
}

/// The session that one connection holds in the server. Dropping it lets go, with no change.
pub(super) struct SessionGuard<'a> {
    pub store: &'a dyn SessionStore,
    pub held: Option<String>,
}

impl SessionGuard<'_> {
    pub fn apply(&mut self, operation: SessionOp<'_>) -> Result<Option<Vec<u8>>> {
        let result = operation.apply(self.store);
        self.held = held_after(operation, &result);
        result
    }
}

impl Drop for SessionGuard<'_> {
    fn drop(&mut self) {
        if let Some(id) = &self.held {
            // It is let go even if this fails.
            let _ = self.store.close(id, None);
        }
    }
}

/// The server's store, as a child uses it. It connects only when a session is first used.
pub(super) fn remote_store(folder: Folder) -> impl SessionStore {
    let idle = Mutex::new(Vec::new());
    let by_held_id = Mutex::new(HashMap::new());
    RemoteStore(move |operation: SessionOp<'_>| {
        let mut connection = match operation {
            SessionOp::Open { .. } | SessionOp::Peek { .. } | SessionOp::Create => {
                let kept = idle.lock().pop();
                kept.map_or_else(|| folder.connect(), Ok).map_err(unreachable_store)?
            }
            SessionOp::Renew { id } | SessionOp::Close { id, .. } | SessionOp::Destroy { id } => {
                let holding = by_held_id.lock().remove(id);
                holding.ok_or_else(|| Error::internal("the session is not held"))?
            }
        };
        let result = call(&mut connection, operation).map_err(unreachable_store)?;
        if let Some(id) = held_after(operation, &result) {
            by_held_id.lock().insert(id, connection);
        } else if let mut idle = idle.lock()
            && idle.len() < MAX_IDLE
        {
            idle.push(connection);
        }
        result
    })
}

/// The outer error is the connection's, and the inner one the store's.
fn call(server: &mut IpcConnection, op: SessionOp<'_>) -> io::Result<Result<Option<Vec<u8>>>> {
    op.encode(|operation, id, data| {
        server.send(&ChildMessage::Session { operation, id: id.into() }, data)
    })?;
    let (result, data) = server.receive::<Result<(), ErrorParts>>()?;
    Ok(result.map(|()| data).map_err(Error::from))
}

fn unreachable_store(error: io::Error) -> Error {
    Error::new(StatusCode::SERVICE_UNAVAILABLE, "sessions cannot be reached").with_cause(error)
}
