//! Where one app's sessions are kept, and how a store is called across a boundary.

use super::{Error, Result};

/// Keeps one app's sessions as opaque bytes, outside the app, so that they outlive it.
///
/// One request at a time holds a session, from `open`, `create` or `renew` until `close` or
/// `destroy`: that is why concurrent requests lose no update. Any method may block. A store that
/// is full, unreachable or kept waiting too long fails with a 503.
pub trait SessionStore: Send + Sync {
    /// Waits for the session, holds it and gives its data. `None` if it is unknown or has expired.
    fn open(&self, id: &str) -> Result<Option<Vec<u8>>>;

    /// Gives the data as last saved, without waiting or holding. It counts as use.
    fn peek(&self, id: &str) -> Result<Option<Vec<u8>>>;

    /// Makes an empty session, holds it and gives its unguessable id.
    fn create(&self) -> Result<String>;

    /// Moves a held session to a new id, and forgets the old one.
    fn renew(&self, id: &str) -> Result<String>;

    /// Saves `changed`, if given, and lets go of a held session, even when saving fails.
    fn close(&self, id: &str, changed: Option<&[u8]>) -> Result<()>;

    /// Ends a held session.
    fn destroy(&self, id: &str) -> Result<()>;
}

/// One call of a [`SessionStore`].
#[derive(Clone, Copy)]
#[expect(missing_docs, reason = "each is the method of that name")]
pub enum SessionOp<'a> {
    Open { id: &'a str },
    Peek { id: &'a str },
    Create,
    Renew { id: &'a str },
    Close { id: &'a str, changed: Option<&'a [u8]> },
    Destroy { id: &'a str },
}

impl<'a> SessionOp<'a> {
    /// Gives `send` its number, the id and the data. Released libraries use these numbers.
    pub fn encode<T>(self, send: impl FnOnce(u32, &'a str, Option<&'a [u8]>) -> T) -> T {
        match self {
            Self::Open { id } => send(0, id, None),
            Self::Peek { id } => send(1, id, None),
            Self::Create => send(2, "", None),
            Self::Renew { id } => send(3, id, None),
            Self::Close { id, changed } => send(4, id, changed),
            Self::Destroy { id } => send(5, id, None),
        }
    }

    /// The reverse of [`encode`](Self::encode).
    pub fn decode(number: u32, id: &'a str, changed: Option<&'a [u8]>) -> Result<Self> {
        Ok(match number {
            0 => Self::Open { id },
            1 => Self::Peek { id },
            2 => Self::Create,
            3 => Self::Renew { id },
            4 => Self::Close { id, changed },
            5 => Self::Destroy { id },
            _ => return Err(Error::internal("that session operation is too new for this server")),
        })
    }

    /// Calls `store`. Gives the data that was found, or the new id.
    pub fn apply(self, store: &dyn SessionStore) -> Result<Option<Vec<u8>>> {
        match self {
            Self::Open { id } => store.open(id),
            Self::Peek { id } => store.peek(id),
            Self::Create => Ok(Some(store.create()?.into())),
            Self::Renew { id } => Ok(Some(store.renew(id)?.into())),
            Self::Close { id, changed } => store.close(id, changed).map(|()| None),
            Self::Destroy { id } => store.destroy(id).map(|()| None),
        }
    }
}

/// A store beyond the ABI or a socket. The function has the far side [`apply`](SessionOp::apply)
/// each call.
pub struct RemoteStore<F>(pub F);

impl<F: Fn(SessionOp<'_>) -> Result<Option<Vec<u8>>> + Send + Sync> SessionStore
    for RemoteStore<F>
{
    fn open(&self, id: &str) -> Result<Option<Vec<u8>>> {
        self.0(SessionOp::Open { id })
    }

    fn peek(&self, id: &str) -> Result<Option<Vec<u8>>> {
        self.0(SessionOp::Peek { id })
    }

    fn create(&self) -> Result<String> {
        Ok(String::from_utf8(self.0(SessionOp::Create)?.unwrap_or_default())?)
    }

    fn renew(&self, id: &str) -> Result<String> {
        Ok(String::from_utf8(self.0(SessionOp::Renew { id })?.unwrap_or_default())?)
    }

    fn close(&self, id: &str, changed: Option<&[u8]>) -> Result<()> {
        self.0(SessionOp::Close { id, changed }).map(drop)
    }

    fn destroy(&self, id: &str) -> Result<()> {
        self.0(SessionOp::Destroy { id }).map(drop)
    }
}
