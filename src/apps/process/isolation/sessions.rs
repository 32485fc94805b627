//! Lets a child use sessions that stay in the server's store.
//!
//! A session is held by the line that opened it, and that line carries nothing else until it is
//! let go. So when a child dies, the end of each line releases exactly what the child held.

use parking_lot::Mutex;
use std::collections::HashMap;
use std::io;

use http::StatusCode;
use serde::{Deserialize, Serialize};

use super::{Call, Folder, Line};
use crate::api::{Error, Result, SessionStore};

/// Each line that is kept for another request keeps a thread in the server.
const IDLE_LINES: usize = 64;

/// A method of [`SessionStore`], and the session's id.
#[derive(Serialize, Deserialize)]
pub enum SessionCall {
    Open(String),
    Peek(String),
    Create,
    Renew(String),
    Close { id: String, is_changed: bool },
    Destroy(String),
}

/// What the store said. The session's data, if it was found, comes with it.
#[derive(Serialize, Deserialize)]
struct Answer {
    /// What the line holds now.
    held: Option<String>,
    is_found: Result<bool, Refusal>,
}

/// An [`Error`] on its way.
#[derive(Serialize, Deserialize)]
struct Refusal {
    status: u16,
    message: Option<String>,
    cause: Option<String>,
}

impl Refusal {
    fn of(error: &Error) -> Self {
        Self {
            status: error.status().as_u16(),
            message: error.message().map(Into::into),
            cause: error.cause().map(|_| error.to_string()),
        }
    }

    fn into_error(self) -> Error {
        let status = StatusCode::from_u16(self.status).unwrap_or(StatusCode::BAD_GATEWAY);
        let error = match self.message {
            Some(message) => Error::new(status, message),
            None => Error::from_status(status),
        };
        self.cause.into_iter().fold(error, Error::with_cause)
    }
}

/// The server's end of one line. Dropping it lets go of the session, unchanged.
pub(super) struct Holder<'a> {
    store: &'a dyn SessionStore,
    held: Option<String>,
}

impl<'a> Holder<'a> {
    pub fn new(store: &'a dyn SessionStore) -> Self {
        Self { store, held: None }
    }

    pub fn answer(&mut self, call: SessionCall, data: &[u8], line: &mut Line) -> io::Result<()> {
        let found = self.perform(call, data);
        let is_found = found.as_ref().map(Option::is_some).map_err(Refusal::of);
        let answer = Answer { held: self.held.clone(), is_found };
        line.send(&answer, &found.ok().flatten().unwrap_or_default())
    }

    fn perform(&mut self, call: SessionCall, data: &[u8]) -> Result<Option<Vec<u8>>> {
        match call {
            SessionCall::Open(id) => {
                let found = self.store.open(&id)?;
                self.held = found.is_some().then_some(id);
                return Ok(found);
            }
            SessionCall::Peek(id) => return self.store.peek(&id),
            SessionCall::Create => self.held = Some(self.store.create()?),
            SessionCall::Renew(id) => self.held = Some(self.store.renew(&id)?),
            SessionCall::Close { id, is_changed } => {
                self.held = None;
                self.store.close(&id, is_changed.then_some(data))?;
            }
            SessionCall::Destroy(id) => {
                self.held = None;
                self.store.destroy(&id)?;
            }
        }
        Ok(None)
    }
}

impl Drop for Holder<'_> {
    fn drop(&mut self) {
        if let Some(id) = &self.held {
            // It is let go even if this fails.
            let _ = self.store.close(id, None);
        }
    }
}

/// The server's store, as a child uses it.
pub struct RemoteSessions {
    folder: Folder,
    lines: Mutex<Lines>,
}

#[derive(Default)]
struct Lines {
    idle: Vec<Line>,
    /// By the id of the session that each holds.
    holding: HashMap<String, Line>,
}

impl RemoteSessions {
    /// Connects only when a session is first used.
    pub fn new(folder: Folder) -> Self {
        Self { folder, lines: Mutex::default() }
    }

    fn free_line(&self) -> Result<Line> {
        let idle = self.lines.lock().idle.pop();
        idle.map_or_else(|| Line::open(&self.folder), Ok).map_err(unreachable_store)
    }

    fn line_holding(&self, id: &str) -> Result<Line> {
        let line = self.lines.lock().holding.remove(id);
        line.ok_or_else(|| Error::internal("the session is not held"))
    }

    /// Gives the id of the session that is now held, and the data that was found.
    fn call(
        &self,
        mut line: Line,
        call: SessionCall,
        data: &[u8],
    ) -> Result<(String, Option<Vec<u8>>)> {
        let answer = line.send(&Call::Session(call), data).and_then(|()| line.receive());
        let (Answer { held, is_found }, data) = answer.map_err(unreachable_store)?;
        let mut lines = self.lines.lock();
        match &held {
            Some(id) => drop(lines.holding.insert(id.clone(), line)),
            None if lines.idle.len() < IDLE_LINES => lines.idle.push(line),
            None => {}
        }
        Ok((held.unwrap_or_default(), is_found.map_err(Refusal::into_error)?.then_some(data)))
    }
}

impl SessionStore for RemoteSessions {
    fn open(&self, id: &str) -> Result<Option<Vec<u8>>> {
        Ok(self.call(self.free_line()?, SessionCall::Open(id.into()), &[])?.1)
    }

    fn peek(&self, id: &str) -> Result<Option<Vec<u8>>> {
        Ok(self.call(self.free_line()?, SessionCall::Peek(id.into()), &[])?.1)
    }

    fn create(&self) -> Result<String> {
        Ok(self.call(self.free_line()?, SessionCall::Create, &[])?.0)
    }

    fn renew(&self, id: &str) -> Result<String> {
        Ok(self.call(self.line_holding(id)?, SessionCall::Renew(id.into()), &[])?.0)
    }

    fn close(&self, id: &str, changed: Option<&[u8]>) -> Result<()> {
        let call = SessionCall::Close { id: id.into(), is_changed: changed.is_some() };
        self.call(self.line_holding(id)?, call, changed.unwrap_or_default()).map(drop)
    }

    fn destroy(&self, id: &str) -> Result<()> {
        self.call(self.line_holding(id)?, SessionCall::Destroy(id.into()), &[]).map(drop)
    }
}

fn unreachable_store(error: io::Error) -> Error {
    Error::new(StatusCode::SERVICE_UNAVAILABLE, "sessions cannot be reached").with_cause(error)
}
