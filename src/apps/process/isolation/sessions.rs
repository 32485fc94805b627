//! Lets a child use sessions that stay in the server's store.
//!
//! A session is held by the connection that opened it, which carries nothing else until it is let
//! go. So when a child dies, the end of each connection releases exactly what the child held.

use std::collections::HashMap;
use std::io;

use http::StatusCode;
use parking_lot::Mutex;

use super::ipc::{ChildMessage, Folder, IpcConnection};
use crate::api::SessionOp::{self, Close, Create, Destroy, Open, Peek, Renew};
use crate::api::{Error, ErrorParts, Result, SessionStore};

/// Each connection that is kept for another request keeps a thread in the server.
const MAX_IDLE: usize = 64;

/// The id of the session that a connection holds after `operation` gave `result`.
pub fn held_after(operation: SessionOp<'_>, result: &Result<Option<Vec<u8>>>) -> Option<String> {
    match (operation, result) {
        (Open(id), Ok(Some(_))) | (Renew(id), Err(_)) => Some(id.into()),
        (Create | Renew(_), Ok(Some(id))) => Some(String::from_utf8_lossy(id).into()),
        _ => None,
    }
}

/// The server's store, as a child uses it. It connects only when a session is first used.
pub(super) struct RemoteSessions {
    pub folder: Folder,
    pub idle: Mutex<Vec<IpcConnection>>,
    pub by_held_id: Mutex<HashMap<String, IpcConnection>>,
}

impl SessionStore for RemoteSessions {
    fn apply(&self, operation: SessionOp<'_>) -> Result<Option<Vec<u8>>> {
        let mut server = match operation {
            Open(_) | Peek(_) | Create => {
                let kept = self.idle.lock().pop();
                kept.map_or_else(|| self.folder.connect(), Ok).map_err(unreachable_store)?
            }
            Renew(id) | Close(id, _) | Destroy(id) => {
                let holding = self.by_held_id.lock().remove(id);
                holding.ok_or_else(|| Error::internal("the session is not held"))?
            }
        };
        let sent = operation.encode(|number, id, data| {
            server.send(&ChildMessage::Session { number, id: id.into() }, data)
        });
        let answer = sent.and_then(|()| server.receive::<Result<(), ErrorParts>>());
        let (result, data) = answer.map_err(unreachable_store)?;
        let result = result.map(|()| data).map_err(Error::from);
        let mut idle = self.idle.lock();
        match held_after(operation, &result) {
            Some(id) => _ = self.by_held_id.lock().insert(id, server),
            None if idle.len() < MAX_IDLE => idle.push(server),
            None => {}
        }
        result
    }
}

fn unreachable_store(error: io::Error) -> Error {
    Error::new(StatusCode::SERVICE_UNAVAILABLE, "sessions cannot be reached").with_cause(error)
}
