//! A visitor's session, as a handler sees it, and the store that keeps it.
//!
//! From the first call of `Request::session` to the end of the request, the session is held in
//! the store. Nothing is stored, and no cookie is set, until a value is.
//!
//! The stored form is one byte, [`FORMAT`], and then a JSON object. No bytes at all is a session
//! that has not been saved yet.

use std::borrow::Cow;
use std::cell::RefCell;

use serde::Serialize;
use serde::de::DeserializeOwned;
use serde_json::{Map, Value};

use super::logging::container_logger;
use super::{Cookie, Error, Result};

/// The name of the cookie that holds a session's id.
pub const COOKIE: &str = "QSESSIONID";
const FORMAT: u8 = 1;

/// Apps at enclosing paths each add a cookie of the same name; ours is among the first.
const MAX_CANDIDATES: usize = 4;
const MAX_ID_LENGTH: usize = 128;

/// The session of a request, held until the handler returns: a `get` and then a `set` lose no
/// update, because the visitor's other requests wait their turn.
#[derive(Clone, Copy)]
pub struct Session<'a> {
    pub(super) state: &'a RefCell<SessionState>,
    pub(super) store: &'a dyn SessionStore,
}

/// The values of a session as last saved, to read only.
#[derive(Clone, Debug, Default)]
pub struct SessionView(Map<String, Value>);

#[derive(Default)]
pub(super) struct SessionState {
    /// The session that is held, if any.
    id: Option<String>,
    pub values: SessionView,
    is_changed: bool,
    /// Whether the client's cookie no longer matches `id`.
    is_cookie_stale: bool,
    /// Whether a panic may have left the changes half made.
    pub has_panicked: bool,
}

impl SessionState {
    /// Waits for the first of these sessions that exists, and holds it.
    pub fn open(store: &dyn SessionStore, ids: impl Iterator<Item = String>) -> Result<Self> {
        for id in ids {
            let Some(stored) = store.apply(SessionOp::Open(&id))? else { continue };
            match decode(&stored) {
                Some(values) => return Ok(Self { id: Some(id), values, ..Self::default() }),
                None => _ = store.apply(SessionOp::Close(&id, None))?,
            }
        }
        Ok(Self::default())
    }

    /// Saves the session, unless there was a panic, and lets go of it.
    pub fn close(&self, store: &dyn SessionStore) -> Result<()> {
        let Some(id) = &self.id else { return Ok(()) };
        let changed = (self.is_changed && !self.has_panicked).then(|| encode(&self.values));
        store.apply(SessionOp::Close(id, changed.as_deref())).map(drop)
    }

    /// Whether a session exists, so that storing a value asks nothing of the store.
    #[cfg(feature = "async")]
    pub fn is_held(&self) -> bool {
        self.id.is_some()
    }

    /// The cookie that brings the client up to date, if it needs one.
    pub fn cookie(&self) -> Option<Cookie> {
        self.is_cookie_stale.then(|| match &self.id {
            Some(id) => Cookie::new(COOKIE, id),
            None => Cookie::removal(COOKIE),
        })
    }
}

/// The ids among a request's cookies that are worth looking up.
pub(super) fn ids<'a>(
    cookies: impl Iterator<Item = (Cow<'a, str>, Cow<'a, str>)>,
) -> impl Iterator<Item = String> {
    let ids = cookies.filter(|(name, id)| name == COOKIE && id.len() <= MAX_ID_LENGTH);
    ids.map(|(_, id)| id.into_owned()).take(MAX_CANDIDATES)
}

impl Session<'_> {
    /// The value under this key. `None` if there is none, or if it is not a `T`, as may happen
    /// when an earlier version of the app stored it.
    pub fn get<T: DeserializeOwned>(&self, key: &str) -> Option<T> {
        self.state.borrow().values.get(key)
    }

    /// Stores a value, and starts a session if there was none. A 503 if the store is full.
    pub fn set(&self, key: &str, value: impl Serialize) -> Result<()> {
        let value = serde_json::to_value(value)?;
        let mut state = self.state.borrow_mut();
        if state.id.is_none() {
            state.id = Some(self.new_id(SessionOp::Create)?);
            state.is_cookie_stale = true;
        }
        state.values.0.insert(key.to_owned(), value);
        state.is_changed = true;
        Ok(())
    }

    /// Removes the value under this key.
    pub fn remove(&self, key: &str) {
        let mut state = self.state.borrow_mut();
        state.is_changed |= state.values.0.remove(key).is_some();
    }

    /// Moves the session to a new id. Call it at login, so that an id known before is worthless.
    pub fn renew(&self) -> Result<()> {
        let mut state = self.state.borrow_mut();
        if let Some(id) = &state.id {
            state.id = Some(self.new_id(SessionOp::Renew(id))?);
            state.is_cookie_stale = true;
        }
        Ok(())
    }

    /// Ends the session and removes its cookie. A later `set` starts another.
    pub fn invalidate(&self) -> Result<()> {
        let mut state = self.state.borrow_mut();
        let Some(id) = state.id.take() else { return Ok(()) };
        *state = SessionState { is_cookie_stale: true, ..SessionState::default() };
        self.store.apply(SessionOp::Destroy(&id)).map(drop)
    }

    fn new_id(&self, operation: SessionOp<'_>) -> Result<String> {
        Ok(String::from_utf8(self.store.apply(operation)?.unwrap_or_default())?)
    }
}

impl SessionView {
    /// The first of these sessions that exists, as last saved.
    pub(super) fn peek(
        store: &dyn SessionStore,
        ids: impl Iterator<Item = String>,
    ) -> Result<Self> {
        for id in ids {
            if let Some(values) = store.apply(SessionOp::Peek(&id))?.as_deref().and_then(decode) {
                return Ok(values);
            }
        }
        Ok(Self::default())
    }

    /// As [`Session::get`].
    pub fn get<T: DeserializeOwned>(&self, key: &str) -> Option<T> {
        T::deserialize(self.0.get(key)?).ok()
    }
}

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

fn encode(values: &SessionView) -> Vec<u8> {
    let mut stored = vec![FORMAT];
    serde_json::to_writer(&mut stored, &values.0).expect("JSON values always serialize");
    stored
}

/// `None` for a form that this version cannot read. That session is left as it is, and not used.
fn decode(stored: &[u8]) -> Option<SessionView> {
    let values = match stored {
        [] => Some(Map::new()),
        [FORMAT, json @ ..] => serde_json::from_slice(json).ok(),
        _ => None,
    };
    if values.is_none() {
        log::warn!(logger: container_logger(), target: "app", "ignoring a session whose stored form is damaged or too new");
    }
    values.map(SessionView)
}
