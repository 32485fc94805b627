//! Where one app's sessions are kept.

use super::{Error, Result};

/// Keeps one app's sessions as opaque bytes, outside the app, so that they outlive it.
///
/// One request at a time holds a session, from `Open`, `Create` or `Renew` until `Close` or
/// `Destroy`: that is why concurrent requests lose no update. Any operation may block. A store that
/// is full, unreachable or kept waiting too long fails with a 503.
pub trait SessionStore: Send + Sync {
    /// Does one operation, and gives what that says. The others give `None`.
    fn apply(&self, operation: SessionOp<'_>) -> Result<Option<Vec<u8>>>;
}

/// What a [`SessionStore`] can do. Each but `Create` has the id of its session.
#[derive(Clone, Copy)]
pub enum SessionOp<'a> {
    /// Waits for the session, holds it and gives its data. `None` if it is unknown or has expired.
    Open(&'a str),
    /// Gives the data as last saved, without waiting or holding. It counts as use.
    Peek(&'a str),
    /// Makes an empty session, holds it and gives its unguessable id.
    Create,
    /// Moves a held session to a new id, which it gives, and forgets the old one.
    Renew(&'a str),
    /// Saves the data, if there is any, and lets go of a held session, even when saving fails.
    Close(&'a str, Option<&'a [u8]>),
    /// Ends a held session.
    Destroy(&'a str),
}

impl<'a> SessionOp<'a> {
    /// For a store that is elsewhere: gives `send` a number that never changes, the id and the data.
    pub fn encode<T>(self, send: impl FnOnce(u32, &'a str, Option<&'a [u8]>) -> T) -> T {
        match self {
            Self::Open(id) => send(0, id, None),
            Self::Peek(id) => send(1, id, None),
            Self::Create => send(2, "", None),
            Self::Renew(id) => send(3, id, None),
            Self::Close(id, changed) => send(4, id, changed),
            Self::Destroy(id) => send(5, id, None),
        }
    }

    /// The reverse of [`encode`](Self::encode).
    pub fn decode(number: u32, id: &'a str, changed: Option<&'a [u8]>) -> Result<Self> {
        Ok(match number {
            0 => Self::Open(id),
            1 => Self::Peek(id),
            2 => Self::Create,
            3 => Self::Renew(id),
            4 => Self::Close(id, changed),
            5 => Self::Destroy(id),
            _ => return Err(Error::internal("that session operation is too new for this server")),
        })
    }
}
