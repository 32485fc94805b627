//! A visitor's session, as a handler sees it.
//!
//! From the first call of [`Request::session`] to the end of the request, the session is held in
//! the store. Nothing is stored, and no cookie is set, until a value is.
//!
//! The stored form is one byte, [`FORMAT`], and then a JSON object. No bytes at all is a session
//! that has not been saved yet.

use std::cell::RefMut;

use serde::Serialize;
use serde::de::DeserializeOwned;
use serde_json::{Map, Value};

use super::{Cookie, Request, Result, SessionStore};

const COOKIE: &str = "QSESSIONID";
const FORMAT: u8 = 1;

/// Apps at enclosing paths each add a cookie of the same name; ours is among the first.
const MAX_CANDIDATES: usize = 4;
const MAX_ID_LENGTH: usize = 128;

/// The session of a request, held until the handler returns: a `get` and then a `set` lose no
/// update, because the visitor's other requests wait their turn.
#[derive(Clone, Copy)]
pub struct Session<'a>(&'a Request);

/// The values of a session as last saved, to read only.
#[derive(Clone, Debug, Default)]
pub struct SessionView(Map<String, Value>);

#[derive(Default)]
pub(super) struct SessionState {
    /// The session that is held, if any.
    id: Option<String>,
    values: SessionView,
    is_changed: bool,
    /// Whether the client's cookie no longer matches `id`.
    is_cookie_stale: bool,
}

impl Request {
    /// Waits for the visitor's session and holds it. It is empty if there is none yet.
    pub fn session(&self) -> Result<Session<'_>> {
        if self.session.borrow().is_none() {
            *self.session.borrow_mut() = Some(Box::new(self.open_session()?));
        }
        Ok(Session(self))
    }

    /// Reads the visitor's session without waiting for, or holding up, their other requests.
    pub fn session_view(&self) -> Result<SessionView> {
        if let Some(state) = &*self.session.borrow() {
            return Ok(state.values.clone());
        }
        for id in self.session_ids() {
            if let Some(values) = self.store().peek(&id)?.as_deref().and_then(decode) {
                return Ok(values);
            }
        }
        Ok(SessionView::default())
    }

    fn open_session(&self) -> Result<SessionState> {
        for id in self.session_ids() {
            let Some(stored) = self.store().open(&id)? else { continue };
            match decode(&stored) {
                Some(values) => {
                    return Ok(SessionState { id: Some(id), values, ..SessionState::default() });
                }
                None => self.store().close(&id, None)?,
            }
        }
        Ok(SessionState::default())
    }

    /// Saves the session, lets go of it and brings the client's cookie up to date.
    pub(super) fn close_session(&mut self) -> Result<()> {
        let Some(state) = self.session.get_mut().take() else { return Ok(()) };
        let closed = state.id.as_ref().map_or(Ok(()), |id| {
            self.store().close(id, state.is_changed.then(|| encode(&state.values)).as_deref())
        });
        if state.is_cookie_stale {
            let cookie = state.id.map(|id| Cookie::new(COOKIE, id));
            self.set_cookie(cookie.unwrap_or_else(|| Cookie::removal(COOKIE)))?;
        }
        closed
    }

    fn session_ids(&self) -> impl Iterator<Item = String> {
        let ids = self.cookies().filter(|(name, id)| name == COOKIE && id.len() <= MAX_ID_LENGTH);
        ids.map(|(_, id)| id.into_owned()).take(MAX_CANDIDATES)
    }

    fn store(&self) -> &dyn SessionStore {
        &*self.context().environment.sessions
    }
}

impl Session<'_> {
    /// The value under this key. `None` if there is none, or if it is not a `T`, as may happen
    /// when an earlier version of the app stored it.
    pub fn get<T: DeserializeOwned>(&self, key: &str) -> Option<T> {
        self.state().values.get(key)
    }

    /// Stores a value, and starts a session if there was none. A 503 if the store is full.
    pub fn set(&self, key: &str, value: impl Serialize) -> Result<()> {
        let value = serde_json::to_value(value)?;
        let mut state = self.state();
        if state.id.is_none() {
            state.id = Some(self.0.store().create()?);
            state.is_cookie_stale = true;
        }
        state.values.0.insert(key.to_owned(), value);
        state.is_changed = true;
        Ok(())
    }

    /// Removes the value under this key.
    pub fn remove(&self, key: &str) {
        let mut state = self.state();
        state.is_changed |= state.values.0.remove(key).is_some();
    }

    /// Moves the session to a new id. Call it at login, so that an id known before is worthless.
    pub fn renew(&self) -> Result<()> {
        let mut state = self.state();
        if let Some(id) = &state.id {
            state.id = Some(self.0.store().renew(id)?);
            state.is_cookie_stale = true;
        }
        Ok(())
    }

    /// Ends the session and removes its cookie. A later `set` starts another.
    pub fn invalidate(&self) -> Result<()> {
        let mut state = self.state();
        let Some(id) = state.id.take() else { return Ok(()) };
        *state = SessionState { is_cookie_stale: true, ..SessionState::default() };
        self.0.store().destroy(&id)
    }

    fn state(&self) -> RefMut<'_, SessionState> {
        RefMut::map(self.0.session.borrow_mut(), |state| &mut **state.get_or_insert_default())
    }
}

impl SessionView {
    /// As [`Session::get`].
    pub fn get<T: DeserializeOwned>(&self, key: &str) -> Option<T> {
        T::deserialize(self.0.get(key)?).ok()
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
        log::warn!(target: "app", "ignoring a session whose stored form is damaged or too new");
    }
    values.map(SessionView)
}
